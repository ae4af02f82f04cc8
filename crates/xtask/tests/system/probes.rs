//! Probes in real kernels: a workload makes a known number of calls, and each must come back with
//! its values.

use std::path::PathBuf;

use xtask::{Boot, Flavour, Guest, Result, Run, Scratch};

/// The marker is spelt out as <sys/sdt.h> would.
const C_PROGRAM: &str = r#"#include <fcntl.h>
#include <unistd.h>
struct order { long id; unsigned low : 2, high : 3; short sizes[3]; const char *label; };
volatile int total = 1000;
volatile unsigned short armed __attribute__((section(".probes")));
static inline __attribute__((always_inline)) void add(int amount) {
    total += amount;
}
__attribute__((noipa)) int serve(struct order *order, int turn) {
    int twice = 2 * turn;
    add(twice);
    if (armed)
        __asm__ volatile("990: nop\n.pushsection .note.stapsdt,\"?\",\"note\"\n.balign 4\n"
            ".4byte 8, 992f-991f, 3\n.asciz \"stapsdt\"\n991: .8byte 990b, 0, armed\n"
            ".asciz \"shop\", \"served\", \"-4@%0 8@%1\"\n992: .balign 4\n.popsection"
            :: "r"(-turn), "m"(order->id));
    return twice + order->id;
}
static void writes(const char *path, const char *text, int len, int count) {
    int file = open(path, O_WRONLY);
    while (count--)
        if (write(file, text, len) < 0)
            continue;
}
int main(void) {
    struct order order = { 40, 1, 5, { 7, -8, 9 }, "tea" };
    for (int turn = 1; turn <= 3; turn++)
        serve(&order, turn);
    writes("/dev/null", "hello", 6, 5);
    writes("/sys/block/zram0/compact", "12", 2, 4);
    writes("/sys/devices/system/node/node0/compact", "1", 1, 2);
    return 0;
}
"#;

const CPP_PROGRAM: &str = "namespace shop {
struct Base { int rate = 3; };
template <class T> struct Till : Base {
    __attribute__((noipa)) int charge(T cents) { return cents * rate; }
    __attribute__((noipa)) int charge(const char *name) { return name[0]; }
};
}
int main() {
    shop::Till<long> till;
    return till.charge(5L) + till.charge(6L) + till.charge(\"x\") == 0;
}
";

const RUST_PROGRAM: &str = "mod shop {
    pub trait Open { fn open(&self, hour: u32) -> u32; }
    pub struct Door { pub width: u32 }
    impl Open for Door { #[inline(never)] fn open(&self, hour: u32) -> u32 { self.width + hour } }
}
fn main() {
    for hour in [8, 9] { std::hint::black_box(shop::Open::open(&shop::Door { width: 90 }, hour)); }
}
";

const ADD_AND_RECORD: &str = r#"
T=/sys/kernel/tracing
step kernel ferf probe -a 'vfs_write count file->f_flags buf:ustring' \
    -a 'vfs_write%return $retval:s64' -a compact_store -a 'finish_task_switch' -a vp_reset -a del_vq
step module ferf probe -m zram 'in_module=compact_store len'
step c ferf probe -x /usr/bin/calls \
    -a 'serve turn order->id:u64 order->high order->sizes[1] order->label:string total' \
    -a 'serve%return $retval:s32' -a 'serve:2 twice' -a 'add amount' -a %shop:served
step plain ferf probe -x /usr/bin/plain -a 'serve $params' -a 'serve_line=plain.c:11 twice'
step cpp ferf probe -x /usr/bin/till -a 'shop::Till::charge' \
    -a 'long=shop::Till<long>::charge(long) cents this->rate'
step rust ferf probe -x /usr/bin/door 'Door::open hour self->width'
step list ferf probe -l
cat /sys/kernel/debug/kprobes/list > armed
grep -E ' (vp_reset|del_vq)([^._a-z]|$)' /proc/kallsyms > resets
ferf record -q -R -e 'probe:*write*' -e 'probe:*compact*' -e probe:in_module \
    -e 'probe_*:*' -e 'sdt_shop:*' -- sh -c 'calls; plain; till; door'
ferf record -q -o filtered.data -e probe:vfs_write --filter 'count == 2' calls
step events ferf script -F comm,event,trace
step tracepoints ferf list 'probe:*'

cat $T/kprobe_events > before
step half ferf probe -a vfs_read -a 'vfs_open %nonsense'
step again ferf probe vfs_write
step dry ferf probe -n -d '*' -a vfs_read
cat $T/kprobe_events > after
step blacklisted ferf probe do_int3
step freed ferf probe start_kernel
step delete ferf probe -d vfs_write -d 'probe_*:*'
cat $T/kprobe_events $T/uprobe_events > left

step new-return ferf probe 'compact_store%return'
cat $T/kprobe_events > returns
sed '/place (kretprobe)/d' $T/README > /tmp/README; mount --bind /tmp/README $T/README
step old-return ferf probe -D 'compact_store%return'
"#;

fn guest(flavour: Flavour, scratch: &Scratch) -> Result<Guest> {
    scratch.write("door.rs", RUST_PROGRAM)?;
    scratch
        .command("rustc")
        .env("HOME", std::env::var("HOME")?)
        .args(["-g", "door.rs"])
        .run()?
        .ok()?;
    Ok(Guest::new(flavour)
        .ferf()
        .modules(&["zram", "virtio_pci"])
        .program(scratch.compile("calls", C_PROGRAM, "-O2 -g")?)
        .program(scratch.compile("plain", C_PROGRAM, "-O0 -g")?)
        .program(scratch.compile_with("g++", "till", CPP_PROGRAM, "-O1 -g")?)
        .program(scratch.path("door")))
}

/// The fields of each `event` that `comm` raised, without the probe's address.
fn fields(script: &str, comm: &str, event: &str) -> Vec<String> {
    let mut all = Vec::new();
    for line in script.lines() {
        if let Some((before, after)) = line.split_once(&format!(" {event}: "))
            && before.trim() == comm
        {
            let fields = after.split_once(')').map_or(after, |(_, fields)| fields);
            all.push(fields.trim().to_owned());
        }
    }
    all
}

/// A value for each of the workload's writes, given one for each of its three files.
fn each_write(values: [&str; 3]) -> Vec<&str> {
    [vec![values[0]; 5], vec![values[1]; 4], vec![values[2]; 2]].concat()
}

fn check_kernel_events(boot: &Boot, script: &str) -> Result {
    // O_WRONLY | O_LARGEFILE
    let writes = [("0x6", "hello"), ("0x2", "12"), ("0x1", "1")]
        .map(|(count, text)| format!("count={count} f_flags=0x8001 buf=\"{text}\""));
    assert_eq!(
        fields(script, "calls", "probe:vfs_write"),
        each_write([&writes[0], &writes[1], &writes[2]])
    );
    assert_eq!(
        fields(script, "calls", "probe:vfs_write__return"),
        each_write(["arg1=6", "arg1=-22", "arg1=1"])
    );
    assert_eq!(fields(script, "calls", "probe:compact_store").len(), 4 + 2);
    assert_eq!(fields(script, "calls", "probe:in_module"), ["len=0x2"; 4]);
    assert_eq!(
        boot.ferf("script -i filtered.data")?.stdout.lines().count(),
        4
    );

    let armed = boot.text("armed")?;
    let resets = boot.text("resets")?;
    assert_eq!(resets.lines().count(), 4);
    // The kernel moves a probe past a function's `endbr64`, which changes only the last digit.
    for address in resets.lines().map(|line| &line[..15]) {
        assert!(armed.contains(address), "{address} is not in {armed}");
    }
    assert!(armed.contains("finish_task_switch.isra.0+0x0"), "{armed}");
    Ok(())
}

fn check_user_events(script: &str) {
    let serve =
        |turn, total| format!("turn={turn} id=40 high=5 sizes=-8 label=\"tea\" total={total}");
    assert_eq!(
        fields(script, "calls", "probe_calls:serve"),
        [serve(1, 1000), serve(2, 1002), serve(3, 1006)]
    );
    assert_eq!(
        fields(script, "calls", "probe_calls:serve__return"),
        ["arg1=42", "arg1=44", "arg1=46"]
    );
    assert_eq!(
        fields(script, "calls", "probe_calls:serve_L2"),
        ["twice=2", "twice=4", "twice=6"]
    );
    assert_eq!(
        fields(script, "calls", "probe_calls:add"),
        ["amount=2", "amount=4", "amount=6"]
    );
    assert_eq!(
        fields(script, "calls", "sdt_shop:served"),
        ["arg1=-1 arg2=40", "arg1=-2 arg2=40", "arg1=-3 arg2=40"]
    );
    let turns: Vec<_> = fields(script, "plain", "probe_plain:serve")
        .iter()
        .filter_map(|it| Some(it.split_once(' ')?.1.to_owned()))
        .collect();
    assert_eq!(turns, ["turn=1", "turn=2", "turn=3"]);
    assert_eq!(
        fields(script, "plain", "probe_plain:serve_line"),
        ["twice=2", "twice=4", "twice=6"]
    );
    assert_eq!(
        fields(script, "till", "probe_till:shop_Till_charge").len(),
        3
    );
    let mut charges = fields(script, "till", "probe_till:long");
    charges.sort();
    assert_eq!(charges, ["cents=5 rate=3", "cents=6 rate=3"]);
    assert_eq!(
        fields(script, "door", "probe_door:Door_open"),
        ["hour=0x8 width=0x5a", "hour=0x9 width=0x5a"]
    );
}

fn check_management(boot: &Boot) -> Result {
    let list = boot
        .step("list")?
        .ok()?
        .prints("  probe:vfs_write      (on vfs_write with count f_flags buf)\n")?;
    list.prints("(on compact_store)\n")?
        .prints("(on serve:4@calls.c in /usr/bin/calls with arg1 arg2)\n")?;
    boot.step("tracepoints")?
        .prints("probe:vfs_write__return")?;
    boot.step("half")?
        .exits(1)?
        .says("Invalid register name; nothing was added")?;
    boot.step("again")?
        .exits(1)?
        .says("probe:vfs_write already exists")?;
    boot.step("dry")?.ok()?.says("Would add")?;
    assert_eq!(boot.text("before")?, boot.text("after")?);
    boot.step("blacklisted")?.exits(1)?.says("blacklisted")?;
    boot.step("freed")?.exits(1)?.says("init code")?;
    let left = boot.text("left")?;
    assert!(
        !left.contains("/vfs_write ") && !left.contains("probe_calls"),
        "{left}"
    );
    assert!(
        left.contains("/vfs_write__return ") && left.contains("sdt_shop/served"),
        "{left}"
    );
    let returns = boot.text("returns")?;
    assert!(
        returns.contains("/compact_store__return _text+")
            && returns.contains("__return zram:compact_store"),
        "{returns}"
    );
    boot.step("old-return")?
        .prints("r:probe/compact_store__return compact_store\n")?
        .says("is ambiguous")?;
    Ok(())
}

/// Returns what `script` printed.
fn check(guest: Guest, before: &str) -> Result<String> {
    let boot = guest.boot(&format!(
        "modprobe zram; grep -q vp_reset /proc/kallsyms || modprobe virtio_pci
         {before}\n{ADD_AND_RECORD}"
    ))?;
    for step in [
        "kernel",
        "module",
        "c",
        "plain",
        "cpp",
        "rust",
        "delete",
        "new-return",
    ] {
        boot.step(step)?.ok()?;
    }
    let script = boot.step("events")?.ok()?.stdout;
    check_kernel_events(&boot, &script)?;
    check_user_events(&script);
    check_management(&boot)?;
    // perf loses the sign of a 16-bit value.
    assert_eq!(
        boot.perf("script -f -F comm,event,trace")?
            .stdout
            .replace("sizes=65528", "sizes=-8"),
        script
    );
    Ok(script)
}

fn debug_module(flavour: Flavour) -> Result<PathBuf> {
    let kernel = flavour.kernel()?;
    let modules = kernel
        .debug_root()?
        .join(format!("usr/lib/debug/lib/modules/{}", kernel.release));
    Ok(modules.join("kernel/drivers/block/zram/zram.ko"))
}

/// A vmlinux is too large to boot with, so its probes are defined outside, as for any machine
/// without one.
fn check_with_debug_package(flavour: Flavour) -> Result {
    let scratch = Scratch::new()?;
    let vmlinux = flavour.kernel()?.debug_vmlinux()?;
    let define = |probe: &str| {
        scratch
            .command(xtask::programs::ferf()?)
            .args(["probe", "-D", probe, "-k"])
            .arg(&vmlinux)
            .run()?
            .ok()
    };
    // The first statement of `vfs_write`, and a function that is only inlined.
    let inlined = define("write_inlined=file_ppos")?.stdout;
    let in_write = inlined
        .lines()
        .find(|line| line.contains(" ksys_write+"))
        .unwrap_or_default();
    let definitions = format!(
        "{}{in_write}\n",
        define("write_line=vfs_write:6 count")?.stdout
    );
    let guest = guest(flavour, &scratch)?
        .file(debug_module(flavour)?, "/zram.ko")
        .file(scratch.write("lines", definitions)?, "/lines");
    let before = "cat /lines >> /sys/kernel/tracing/kprobe_events
                  ferf probe -m /zram.ko 'compact_line=compact_store:5 len'";
    let script = check(guest, before)?;
    let counts = each_write(["count=0x6", "count=0x2", "count=0x1"]);
    assert_eq!(fields(&script, "calls", "probe:write_line"), counts);
    assert_eq!(
        fields(&script, "calls", "probe:write_inlined").len(),
        counts.len()
    );
    assert_eq!(
        fields(&script, "calls", "probe:compact_line"),
        ["len=0x2"; 4]
    );
    Ok(())
}

#[test]
fn every_call_is_counted_on_linux_6_1() -> Result {
    check_with_debug_package(Flavour::X86_64)
}

#[test]
fn every_call_is_counted_on_the_newest_linux() -> Result {
    check(guest(Flavour::X86_64_NEWEST, &Scratch::new()?)?, "").map(drop)
}

#[test]
#[ignore = "downloads another debug kernel"]
fn kernel_lines_are_counted_on_the_newest_linux() -> Result {
    check_with_debug_package(Flavour::X86_64_NEWEST)
}

#[test]
#[ignore = "downloads another debug kernel"]
fn a_ppc64le_vmlinux_gets_local_entries_and_both_duplicates() -> Result {
    let scratch = Scratch::new()?;
    let vmlinux = Flavour::PPC64LE.kernel()?.debug_vmlinux()?;
    let symbols = scratch
        .command("readelf")
        .arg("-sW")
        .arg(&vmlinux)
        .run()?
        .ok()?
        .stdout;
    let addresses = |name: &str| -> Vec<u64> {
        let lines = symbols
            .lines()
            .filter(|line| line.ends_with(&format!(" {name}")));
        lines
            .filter_map(|line| u64::from_str_radix(line.split_whitespace().nth(1)?, 16).ok())
            .collect()
    };
    let offsets: Vec<u64> = addresses("read_mem")
        .iter()
        .map(|address| address - addresses("_text")[0] + 8)
        .collect();
    assert_eq!(offsets.len(), 2);
    let line = format!(
        "probe -k {} --no-inlines -D read_mem -D read_mem%return -D rb_first -D vfs_read",
        vmlinux.display()
    );
    let mut printed = scratch
        .ferf(&line)?
        .prints(" rb_first+0\n")?
        .prints(" vfs_read+8\n")?;
    for offset in offsets {
        printed = printed
            .prints(&format!("p:probe/read_mem _text+{offset}\n"))?
            .prints(&format!("__return _text+{offset}\n"))?;
    }
    Ok(())
}
