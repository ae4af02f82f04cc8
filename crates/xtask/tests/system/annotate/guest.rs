//! Every source of kernel code, on a kernel that has moved. The truth is the boot's kallsyms and
//! the raw addresses.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};
use xtask::{Boot, Flavour, Guest, Ran, Result, Run, Scratch};

use super::Listing;

const SCRIPT: &str = r#"
mount -t bpf bpf /sys/fs/bpf
sysctl -qw kernel.kptr_restrict=0 net.core.bpf_jit_enable=1 net.core.bpf_jit_kallsyms=1
modprobe brd
cat > /tmp/work <<'END'
dd if=/dev/zero of=/dev/null bs=1 count=250000
for round in 1 2 3 4; do dd if=/dev/zero of=/dev/ram0 bs=1M count=16 oflag=direct; done
work work /sys/fs/bpf/burn /sys/fs/bpf/burn /sys/fs/bpf/burn
END
ferf record -N -F 997 -o perf.data -- sh -e /tmp/work
sort /proc/kallsyms > kallsyms
annotate() {
    name=$1; shift; rm -rf /root/.debug
    step $name ferf annotate -i perf.data --stdio -n "$@"
}
hide() { mkdir -p /tmp/empty; mount --bind /tmp/empty $1; }

annotate bpf $(grep -o 'bpf_prog_.*_burn' kallsyms)
annotate module brd_do_bvec
hide /lib/modules
annotate module-kcore brd_do_bvec
touch /tmp/nothing; mount --bind /tmp/nothing /proc/kcore
annotate image vfs_read
hide /boot
annotate nothing vfs_read
umount /proc/kcore
annotate kcore vfs_read
umount /boot /lib/modules
"#;

struct Truth {
    symbols: Vec<(u64, String)>,
    addresses: Vec<u64>,
}

fn parse_hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word, 16).ok()
}

fn parse_symbol(line: &str) -> Option<(u64, String)> {
    let words: Vec<&str> = line.split_whitespace().collect();
    Some((parse_hex(words.first()?)?, words.get(2)?.to_string()))
}

impl Truth {
    fn of(boot: &Boot) -> Result<Truth> {
        let script = boot.perf("script -i perf.data -F ip")?.stdout;
        Ok(Truth {
            symbols: boot
                .text("kallsyms")?
                .lines()
                .filter_map(parse_symbol)
                .collect(),
            addresses: script.split_whitespace().filter_map(parse_hex).collect(),
        })
    }

    /// A BPF program is known by the end of its name.
    fn start(&self, function: &str) -> Result<u64> {
        for (start, name) in &self.symbols {
            if name == function || (name.starts_with("bpf_prog_") && name.ends_with(function)) {
                return Ok(*start);
            }
        }
        bail!("kallsyms has no {function}")
    }

    /// Fails unless `ran` shows exactly the function's samples.
    fn check(&self, ran: Ran, function: &str) -> Result<(Ran, Listing)> {
        let ran = ran.ok()?;
        let start = self.start(function)?;
        let next = self
            .symbols
            .iter()
            .map(|(address, _)| *address)
            .find(|address| *address > start);
        let end = next.unwrap_or(start + 0x10000);
        let mut expected = BTreeMap::new();
        for address in self
            .addresses
            .iter()
            .filter(|address| (start..end).contains(address))
        {
            *expected.entry(address - start).or_default() += 1;
        }
        let listing = Listing::parse(&ran.stdout);
        ensure!(
            !expected.is_empty(),
            "the workload left no samples in {function}"
        );
        ensure!(
            listing.samples()? == expected,
            "{}: expected {expected:x?} in\n{}",
            ran.command,
            ran.stdout
        );
        Ok((ran, listing))
    }
}

#[test]
fn kernel_code_comes_from_every_source() -> Result {
    let scratch = Scratch::new()?;
    let work = scratch.compile("work", include_str!("../kernels/work.c"), "-O1 -static")?;
    let boot = Guest::new(Flavour::X86_64)
        .ferf()
        .boot_image()
        .program(work)
        .modules(&["brd"])
        .boot(SCRIPT)?;
    let truth = Truth::of(&boot)?;
    let vmlinux = boot.kernel.debug_vmlinux()?;
    check_core_kernel(&boot, &truth, &vmlinux)?;
    check_without_source(&boot)?;
    check_module_and_bpf(&boot, &truth)
}

fn check_core_kernel(boot: &Boot, truth: &Truth, vmlinux: &Path) -> Result {
    let symbols = Command::new("nm")
        .arg("--no-sort")
        .arg(vmlinux)
        .ok()?
        .stdout;
    let linked = symbols
        .lines()
        .find_map(|line| line.strip_suffix(" T vfs_read"))
        .context("no vfs_read")?;
    let linked = u64::from_str_radix(linked, 16)?;
    let check_kernel = |ran: Ran, heading: &str, is_file: bool| {
        let (ran, listing) = truth.check(ran, "vfs_read")?;
        ensure!(
            listing.start()? == linked,
            "not at its link address {linked:x}:\n{}",
            ran.stdout
        );
        ensure!(
            ran.stdout.contains("may have patched") == is_file,
            "{}",
            ran.stdout
        );
        ran.prints(heading)?.prints("<rw_verify_area>")
    };

    check_kernel(boot.step("kcore")?, "Code from kcore /proc/kcore", false)?;
    check_kernel(
        boot.step("image")?,
        "Code from boot image /boot/vmlinuz-",
        true,
    )?;
    let root = boot.kernel.root.display();
    check_kernel(
        boot.ferf(&format!("annotate -n vfs_read --symfs {root}"))?,
        "Disassembly of vmlinuz-",
        true,
    )?;
    std::os::unix::fs::symlink(vmlinux, boot.path("any.name"))?;
    let ran = check_kernel(
        boot.ferf("annotate -n -l vfs_read -k any.name")?,
        "Disassembly of any.name",
        true,
    )?;
    ran.prints(", inlined at read_write.c:")?
        .prints(" // read_write.c:")?
        .says("fs/read_write.c")?;
    Ok(())
}

fn check_without_source(boot: &Boot) -> Result {
    let failed = boot
        .step("nothing")?
        .exits(1)?
        .says("cannot annotate vfs_read")?
        .says("with build id")?;
    let failed = failed
        .says(" /boot/vmlinux-")?
        .says("kcore /proc/kcore")?
        .says("boot image /boot/vmlinuz-")?;
    ensure!(
        failed.stderr.matches("ferf: ").count() == 1,
        "more than one message:\n{}",
        failed.stderr
    );
    failed.says("with -k")?;
    Ok(())
}

fn check_module_and_bpf(boot: &Boot, truth: &Truth) -> Result {
    for (step, heading) in [
        ("module", "Code from module file"),
        ("module-kcore", "Code from kcore"),
    ] {
        let (ran, listing) = truth.check(boot.step(step)?, "brd_do_bvec")?;
        for text in listing.instructions() {
            if text.starts_with("call") && !text.contains('*') {
                ensure!(
                    text.ends_with('>') && !text.contains("<brd_do_bvec+"),
                    "{}",
                    ran.stdout
                );
            }
        }
        ran.prints(heading)?.prints("<__rcu_read_lock>")?;
    }

    let (ran, listing) = truth.check(boot.step("bpf")?, "_burn")?;
    let multiplications = listing
        .instructions()
        .filter(|text| text.starts_with("imul"))
        .count();
    ensure!(
        multiplications == 499,
        "the program has 499 multiplications:\n{}",
        ran.stdout
    );
    ran.prints("Code from the recording").map(drop)
}
