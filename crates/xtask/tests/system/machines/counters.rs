//! ferf on arm64, with the one hardware counter that QEMU emulates exactly.

use anyhow::{Context, ensure};
use xtask::{Flavour, Guest, Result, Scratch};

const ROUNDS: u64 = 5_000_000;

/// `thrice` runs three times as many instructions as `once`: 40 million in all. With an argument
/// it loads a BPF program instead, which lives until the command that follows has ended.
const WORK: &str = r#"
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOOP(name, rounds) __attribute__((noipa)) void name(void) { \
	long left = rounds; \
	asm volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(left) : : "cc"); }
LOOP(once, ROUNDS)
LOOP(thrice, 3 * ROUNDS)

int main(int argc, char **argv)
{
	if (argc > 1) {
		static struct bpf_insn code[] = {
			{ .code = BPF_ALU64 | BPF_MOV | BPF_K }, { .code = BPF_JMP | BPF_EXIT },
		};
		static union bpf_attr load = {
			.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 2, .prog_name = "kept",
		};
		load.insns = (long)code;
		load.license = (long)"GPL";
		int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
		return program < 0 || dup(program) < 0 || execvp(argv[1], argv + 1);
	}
	once();
	thrice();
	return 0;
}
"#;

const SCRIPT: &str = "
step stat ferf stat -x, -e instructions:u,cycles:u work
step record ferf record -B -e instructions:u -c 100000 -o instructions.data work
step default ferf record -B -o default.data work
step self-test ferf doctor --self-test
modprobe brd
step kcore work ferf record -B --kcore -e instructions:u -o kcore.data true
";

#[test]
#[ignore = "an unoptimized ferf takes minutes in a guest that counts instructions"]
fn an_emulated_arm_core_counts_and_samples_every_instruction() -> Result {
    let here = Scratch::new()?;
    let flags = format!("-O2 -static -DROUNDS={ROUNDS}L");
    let work = here.compile_with("aarch64-linux-gnu-gcc", "work", WORK, &flags)?;
    let guest = Guest::new(Flavour::ARM64_COUNTING)
        .cpus(1)
        .ferf()
        .program(&work)
        .modules(&["brd"]);
    let boot = guest.boot(SCRIPT)?;

    // The C library starts and ends in a few thousand instructions.
    let stat = boot.step("stat")?.ok()?;
    let (count, _) = stat
        .stderr
        .split_once(",,instructions:u")
        .context("no count")?;
    let count: u64 = count.trim().parse()?;
    ensure!(
        (8 * ROUNDS..8 * ROUNDS + 100_000).contains(&count),
        "{stat}"
    );

    boot.step("record")?.ok()?;
    std::fs::create_dir_all(boot.path("usr/bin"))?;
    std::fs::copy(&work, boot.path("usr/bin/work"))?;
    // Under QEMU, most samples of instructions come only with the next tick. Those of cycles are on
    // time, and it counts one for each instruction.
    boot.ferf("script -i instructions.data --symfs . -F ip,sym")?
        .prints("thrice")?;
    let line = "script -i default.data --symfs . -F period,ip,sym";
    for listing in [boot.ferf(line)?, boot.perf(line)?] {
        for (name, expected) in [("once", 2 * ROUNDS), ("thrice", 6 * ROUNDS)] {
            let mut cycles = 0;
            for line in listing.stdout.lines().filter(|line| line.ends_with(name)) {
                let period = line.split_whitespace().next().context("no period")?;
                cycles += period.parse::<u64>()?;
            }
            ensure!(
                cycles.abs_diff(expected) <= ROUNDS / 5,
                "{cycles} cycles in {name}"
            );
        }
    }
    boot.step("default")?.ok()?;
    boot.ferf("evlist -i default.data")?.prints("cycles")?;
    boot.step("self-test")?
        .ok()?
        .prints("ok        instructions:u")?;

    boot.step("kcore")?.ok()?;
    let symbols = boot.text("kcore.data/kcore_dir/kallsyms")?;
    let kcore = std::fs::read(boot.path("kcore.data/kcore_dir/kcore"))?;
    ensure!(
        kcore.len() < 24 << 20,
        "the copy of kcore has {} bytes",
        kcore.len()
    );
    let kcore = objfile::elf::Elf::parse(kcore.into())?;
    for name in ["_kept\t[bpf]", " brd_submit_bio\t[brd]", " vfs_read"] {
        let line = symbols
            .lines()
            .find(|line| line.ends_with(name))
            .context(name)?;
        let address = base::LinkAddress(u64::from_str_radix(&line[..16], 16)?);
        ensure!(
            kcore.bytes_at(address, 16).is_some(),
            "the copy lacks {line}"
        );
    }
    Ok(())
}
