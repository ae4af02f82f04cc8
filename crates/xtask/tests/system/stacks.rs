//! Whole stacks from `--call-graph dwarf`, and the reasons given for those that are not.

use anyhow::ensure;
use xtask::stacks::{self, Stack};
use xtask::{Flavour, Guest, Ran, Result, Run, Scratch, programs};

/// C and C++ alike. Its time goes to every kind of frame: a signal handler, a callback from the C
/// library, the vDSO, a PLT stub, a realigned stack and a system call. Each gets as much, whatever
/// it costs on the machine.
const WORKLOAD: &str = r#"
#include <alloca.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#define FUNCTION static __attribute__((noinline, noclone))
#define AWHILE \
    for (clock_t end = clock() + atoi(words[1]) * (CLOCKS_PER_SEC / 1000) / 60; clock() < end;)
static volatile unsigned long sink;
static volatile int done;
static inline __attribute__((always_inline)) void inlined_mix(int i) { sink = sink * 31 + i; }
FUNCTION void leaf(int n) { for (int i = 0; i < n; i++) inlined_mix(i); }
FUNCTION void handler(int number) { leaf(200000); done = number; }
FUNCTION void interrupted(void) { done = 0; ualarm(100, 0); while (!done) sink = 1; }
FUNCTION int compare(const void *a, const void *b) { leaf(20000); return a < b; }
FUNCTION void through_library(void) {
    int items[6] = { 0 };
    qsort(items, 6, sizeof *items, compare);
    sink = items[0];
}
FUNCTION void in_vdso(void) {
    struct timespec t;
    for (int i = 0; i < 5000; i++) clock_gettime(CLOCK_MONOTONIC, &t);
}
FUNCTION void through_stub(void) { for (int i = 0; i < 200000; i++) sink = abs(i); }
FUNCTION void in_kernel(void) { for (int i = 0; i < 1000; i++) sink = getppid(); }
FUNCTION void realigned(int n) {
    volatile char block[64] __attribute__((aligned(64)));
    volatile char *more = (volatile char *)alloca(n);
    block[0] = more[0] = 1;
    leaf(100000 * block[0]);
    sink = more[0];
}
FUNCTION void deep(int n) {
    volatile char room[512];
    room[0] = 1;
    if (n) deep(n - 1); else leaf(50000000);
    sink = room[0];
}
int main(int count, char **words) {
    if (count > 2) deep(atoi(words[2]));
    signal(SIGALRM, handler);
    for (int round = 0; round < 10; round++) {
        AWHILE interrupted();
        AWHILE through_library();
        AWHILE in_vdso();
        AWHILE through_stub();
        AWHILE in_kernel();
        AWHILE realigned(count + 40);
    }
    return 0;
}
"#;

const RUST_WORKLOAD: &str = "
use std::hint::black_box;
#[inline(always)]
fn inlined_mix(sum: u64, item: u64) -> u64 { black_box(sum.wrapping_mul(31) ^ item) }
#[inline(never)]
fn sorted(count: u64) -> Vec<String> {
    let mut items: Vec<_> =
        (0..count).map(|item| format!(\"{}\", (0..99).fold(item, inlined_mix))).collect();
    items.sort();
    items
}
fn main() { (0..40).for_each(|_| drop(black_box(sorted(20_000)))) }
";

const RECORD: &str = "record -o perf.data -e cpu-clock -F 4000 --call-graph dwarf";

/// Without the start and the end of the process, which take many samples under emulation or with a
/// cold page cache.
fn during_main(stacks: &[Stack]) -> &[Stack] {
    let ends = stacks
        .iter()
        .position(Stack::reaches_main)
        .zip(stacks.iter().rposition(Stack::reaches_main));
    ends.map_or(&[], |(first, last)| &stacks[first..=last])
}

/// The percentage of stacks that the warnings count as broken.
fn ended_early(ran: &Ran) -> f64 {
    ran.stderr.lines().filter_map(share_ended_early).sum()
}

fn share_ended_early(warning: &str) -> Option<f64> {
    let (before, _) = warning.split_once("%) ended early")?;
    let (_, share) = before.rsplit_once('(')?;
    share.parse().ok()
}

/// The C functions of the 32-bit vDSO have no unwind table, nor has RISC-V's C library in a guest. A
/// stack must end in their prologues, and how many samples fall there is up to the emulator.
fn ends_without_a_table(stack: &Stack) -> bool {
    stack.0.last().is_some_and(|frame| {
        frame.object == "[vdso32]"
            || frame.object == "/lib/libc.so.6" && frame.function == "clock_gettime"
    })
}

/// While `main` runs, at least 97% of the stacks that can reach it do, and 90% of all.
fn ensure_whole(what: &str, all: &[Stack]) -> Result {
    let stacks = during_main(all);
    let broken: Vec<_> = stacks
        .iter()
        .filter(|stack| !stack.reaches_main())
        .collect();
    let excused = broken.iter().filter(|it| ends_without_a_table(it)).count();
    ensure!(
        stacks.len() >= 100,
        "{what}: only {} of {} samples during main",
        stacks.len(),
        all.len()
    );
    ensure!(
        100 * (broken.len() - excused) <= 3 * stacks.len() && 10 * broken.len() <= stacks.len(),
        "{what}: {} of {} stacks do not reach main, such as {:x?}",
        broken.len(),
        stacks.len(),
        broken[broken.len() / 2]
    );
    Ok(())
}

fn ensure_seen(what: &str, stacks: &[Stack], chains: &[&[&str]]) -> Result {
    for chain in chains {
        ensure!(
            stacks
                .iter()
                .any(|stack| stack.has(chain) && stack.reaches_main()),
            "{what}: no stack has {chain:?}"
        );
    }
    Ok(())
}

const EVERY_KIND: [&[&str]; 4] = [
    &["leaf", "handler", "interrupted"],
    &["leaf", "compare", "through_library"],
    &["leaf", "realigned"],
    &["clock_gettime", "in_vdso"],
];

#[test]
fn c_and_cpp_with_each_linker() -> Result {
    let scratch = Scratch::new()?;
    for linker in ["bfd", "lld", "mold"] {
        for (compiler, layout) in [
            ("gcc", "-pie -fPIE -Wl,-z,max-page-size=65536"),
            ("g++", "-no-pie -fcf-protection"),
        ] {
            let flags = format!(
                "-O2 -g -fno-builtin -fomit-frame-pointer -Wl,--build-id -fuse-ld={linker} {layout}"
            );
            scratch.compile_with(compiler, "work", WORKLOAD, &flags)?;
            scratch.ferf(&format!("{RECORD} ./work 300"))?;
            let what = format!("{compiler} {flags}");
            let script = scratch.ferf("script")?;
            let stacks = stacks::parse(&script.stdout);
            ensure_whole(&what, &stacks)?;
            ensure_seen(&what, &stacks, &EVERY_KIND)?;
            ensure_seen(
                &what,
                &stacks,
                &[&["inlined_mix", "leaf"], &["abs@plt", "through_stub"]],
            )?;
            // A warning takes 2% of the stacks, which a slow start can have.
            let outside = stacks.iter().filter(|stack| !stack.reaches_main()).count();
            ensure!(
                ended_early(&script) == 0.0 || 50 * outside >= stacks.len(),
                "{what}: {}",
                script.stderr
            );
        }
    }
    Ok(())
}

#[test]
fn rust_with_each_linker() -> Result {
    let scratch = Scratch::new()?;
    scratch.write("work.rs", RUST_WORKLOAD)?;
    for linker in ["bfd", "lld", "mold"] {
        // Not the scratch's command: rustup needs the real home folder.
        let mut rustc = std::process::Command::new("rustc");
        rustc
            .current_dir(scratch.root())
            .words(&format!("-O -g work.rs -C link-arg=-fuse-ld={linker}"))
            .ok()?;
        scratch.ferf(&format!("{RECORD},16384 ./work"))?;
        let stacks = stacks::parse(&scratch.ferf("script")?.stdout);
        ensure_whole(linker, &stacks)?;
        ensure_seen(
            linker,
            &stacks,
            &[&["work::inlined_mix", "work::sorted", "work::main"]],
        )?;
    }
    Ok(())
}

#[test]
fn tables_in_other_places() -> Result {
    let scratch = Scratch::new()?;
    for flags in [
        "-g -fno-asynchronous-unwind-tables",
        "-Wl,--no-eh-frame-hdr",
        "-static",
    ] {
        scratch.compile(
            "work",
            WORKLOAD,
            &format!("-O2 -fomit-frame-pointer {flags}"),
        )?;
        scratch.ferf(&format!("{RECORD} ./work 200"))?;
        ensure_whole(flags, &stacks::parse(&scratch.ferf("script")?.stdout))?;
    }
    Ok(())
}

/// The address and function of each frame in the workload itself.
fn own_frames(stack: &Stack) -> Vec<(u64, &str)> {
    let mut own = Vec::new();
    for frame in &stack.0 {
        // perf takes an instruction that a signal interrupted for a return address.
        if frame.object.ends_with("/work") && frame.function != "interrupted" {
            own.push((frame.address, &*frame.function));
        }
    }
    own
}

#[test]
fn the_same_addresses_as_perf() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile("work", WORKLOAD, "-O2 -g -fno-builtin")?;
    scratch.perf(&format!("{RECORD} ./work 200"))?;
    let line = "script --no-inline -F comm,ip,sym,dso";
    let ours = stacks::parse(&scratch.ferf(line)?.stdout);
    let perfs = stacks::parse(&scratch.perf(line)?.stdout);
    let both: Vec<_> = ours
        .iter()
        .zip(&perfs)
        .filter(|(_, perfs)| perfs.reaches_main())
        .collect();
    ensure!(
        ours.len() == perfs.len() && 2 * both.len() > ours.len(),
        "perf unwound {} of {}",
        both.len(),
        ours.len()
    );
    // While the kernel enters or leaves a signal handler the registers are half set, and no answer
    // is right.
    let pairs = both
        .iter()
        .map(|(ours, perfs)| (own_frames(ours), own_frames(perfs)));
    let different: Vec<_> = pairs.filter(|(ours, perfs)| ours != perfs).collect();
    ensure!(
        100 * different.len() <= both.len(),
        "of {} stacks, these differ: {different:x?}",
        both.len()
    );
    Ok(())
}

fn report_rows(scratch: &Scratch, flags: &str) -> Result<Vec<String>> {
    let report = scratch.ferf(&format!(
        "report --stdio -q -n --no-children -s comm,tid,dso,sym {flags}"
    ))?;
    let is_row = |line: &&str| line.contains(" [.] ") || line.contains(" [k] ");
    Ok(report
        .stdout
        .lines()
        .filter(is_row)
        .map(str::to_owned)
        .collect())
}

#[test]
fn a_flat_report_counts_the_same_without_reading_the_stacks() -> Result {
    let scratch = Scratch::new()?;
    scratch.ferf(
        "record -e cpu-clock --call-graph dwarf -- dd if=/dev/zero of=/dev/null count=300000",
    )?;
    assert!(report_rows(&scratch, "-g none")?.len() > 3);
    assert_eq!(
        report_rows(&scratch, "-g none")?,
        report_rows(&scratch, "-g graph")?
    );
    Ok(())
}

#[test]
fn a_stack_that_ends_in_a_main_without_a_table_is_whole() -> Result {
    const SOURCE: &str = "
        void work(void);
        #ifdef MAIN
        int main(void) { work(); return 0; }
        #else
        void work(void) { for (volatile int i = 0; i < 200000000; i++); }
        #endif";
    let scratch = Scratch::new()?;
    scratch.compile(
        "main.o",
        SOURCE,
        "-c -O2 -DMAIN -fno-asynchronous-unwind-tables",
    )?;
    let main = scratch.path("main.o");
    scratch.compile("work", SOURCE, &format!("-O2 {}", main.display()))?;
    scratch.ferf(&format!("{RECORD} ./work"))?;
    let script = scratch.ferf("script -v")?.prints(" main+")?;
    ensure!(
        !script.stderr.contains("no unwind table in work"),
        "{script}"
    );
    Ok(())
}

#[test]
fn stacks_that_end_early_say_why() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile("work", WORKLOAD, "-O2 -fomit-frame-pointer")?;
    scratch.ferf(&format!("{RECORD},4096 ./work 0 20"))?;
    scratch
        .ferf("report --stdio")?
        .says("stack copy of 4096 bytes is too small")?
        .says("--call-graph dwarf,16384")?;
    scratch.ferf(&format!("{RECORD},16384 -N ./work 0 20"))?;
    ensure!(!scratch.ferf("script")?.stderr.contains("too small"));

    scratch
        .command("sh")
        .args(["-c", "rm -r work .debug"])
        .ok()?;
    scratch
        .ferf("script")?
        .says("missing binary for work")?
        .says("--symfs")?;

    scratch.compile(
        "work",
        WORKLOAD,
        "-O2 -fomit-frame-pointer -fno-asynchronous-unwind-tables",
    )?;
    scratch.ferf(&format!("{RECORD} ./work 0 1"))?;
    scratch
        .ferf("script")?
        .says("no unwind table in work")?
        .says("-fasynchronous-unwind-tables")?;
    scratch.ferf("record -e cpu-clock -g ./work 0 1")?;
    let report = scratch
        .ferf("report --stdio")?
        .says("no frame pointers in work")?
        .says("--call-graph auto")?;
    ensure!(ended_early(&report) > 50.0, "{report}");

    scratch.compile("work", WORKLOAD, "-O0 -fno-omit-frame-pointer")?;
    scratch.ferf("record -e cpu-clock -g ./work 0 1")?;
    // The dynamic loader has no frame pointers either.
    let report = scratch.ferf("report --stdio")?;
    ensure!(ended_early(&report) < 20.0, "{report}");
    scratch.ferf("record -e cpu-clock -g ./work 0 200")?;
    scratch
        .ferf("report --stdio")?
        .says("kernel.perf_event_max_stack")?;
    Ok(())
}

/// Records a build for each of `flags` with the guest's perf, and reads that here. The workload's
/// own functions must never end a stack; `lacking` names a part of the system that has no unwind
/// table, and the chains that do without it.
fn in_guest(
    flavour: Flavour,
    compiler: &str,
    builds: &[&str],
    lacking: Option<(&str, &[&[&str]])>,
) -> Result {
    let scratch = Scratch::new()?;
    let mut guest = Guest::new(flavour).perf();
    let mut script = String::new();
    for (index, flags) in builds.iter().enumerate() {
        let name = format!("work{index}");
        guest = guest.file(
            scratch.compile_with(compiler, &name, WORKLOAD, &format!("-O2 {flags}"))?,
            format!("/usr/bin/{name}"),
        );
        script += &format!(
            "perf --buildid-dir /out/cache record -e cpu-clock -F 400 --call-graph dwarf \
             -o {name}.data {name} 1500\n"
        );
    }
    let boot = guest.boot(&script)?;
    for (index, flags) in builds.iter().enumerate() {
        let script = boot.ferf(&format!(
            "script -v -i work{index}.data --buildid-dir cache"
        ))?;
        let mut stacks = during_main(&stacks::parse(&script.stdout)).to_vec();
        if let Some((lacking, _)) = lacking {
            script.says(lacking)?;
            let is_own =
                |frame: &stacks::Frame| WORKLOAD.contains(&format!("void {}(", frame.function));
            stacks.retain(|stack| stack.reaches_main() || stack.0.last().is_some_and(is_own));
        }
        let what = format!("{compiler} {flags}");
        ensure_whole(&what, &stacks)?;
        ensure_seen(
            &what,
            &stacks,
            lacking.map_or(&EVERY_KIND, |(_, chains)| chains),
        )?;
    }
    Ok(())
}

#[test]
fn arm64_with_signed_return_addresses() -> Result {
    in_guest(
        Flavour::ARM64,
        "aarch64-linux-gnu-gcc",
        &["-static -mbranch-protection=standard -fomit-frame-pointer"],
        None,
    )
}

#[test]
fn arm_by_its_exception_index() -> Result {
    // Debian's C library has entries only for the functions that an exception can pass through.
    let builds = ["-static -funwind-tables", "-marm -g"];
    in_guest(
        Flavour::ARM,
        "arm-linux-gnueabihf-gcc",
        &builds,
        Some(("no unwind table in", &EVERY_KIND[..3])),
    )
}

#[test]
fn i386_on_both_kernels() -> Result {
    in_guest(Flavour::I386, "i686-linux-gnu-gcc", &[""], None)?;
    in_guest(
        Flavour::X86_64,
        "i686-linux-gnu-gcc",
        &["-static"],
        Some((
            "missing binary for [vdso32]",
            &[EVERY_KIND[2], &["getppid", "in_kernel"]],
        )),
    )
}

#[test]
fn ferf_keeps_the_32_bit_vdso_of_a_64_bit_kernel() -> Result {
    let scratch = Scratch::new()?;
    let work = scratch.compile_with("i686-linux-gnu-gcc", "work", WORKLOAD, "-O2 -static")?;
    let guest = Guest::new(Flavour::X86_64)
        .ferf()
        .file(work, "/usr/bin/work");
    let boot = guest.boot(
        "ferf --buildid-dir /out/cache record -e cpu-clock -F 400 --call-graph dwarf work 1500",
    )?;
    let stacks = stacks::parse(&boot.ferf("script --buildid-dir cache")?.stdout);
    ensure_whole("i386", during_main(&stacks))?;
    ensure_seen("i386", &stacks, &EVERY_KIND)?;
    ensure_seen("i386", &stacks, &[&["__kernel_vsyscall", "in_kernel"]])
}

#[test]
fn ppc64le() -> Result {
    in_guest(
        Flavour::PPC64LE,
        "powerpc64le-linux-gnu-gcc",
        &["-static"],
        None,
    )
}

#[test]
fn s390x() -> Result {
    in_guest(Flavour::S390X, "s390x-linux-gnu-gcc", &["-static"], None)
}

#[test]
fn riscv64() -> Result {
    in_guest(
        Flavour::RISCV64,
        "riscv64-linux-gnu-gcc",
        &["-fasynchronous-unwind-tables"],
        None,
    )
}

#[test]
#[ignore = "builds cargo flamegraph and inferno"]
fn cargo_flamegraph_and_inferno() -> Result {
    let flamegraph = programs::cargo_install("flamegraph", "--debug")?;
    let inferno = programs::cargo_install("inferno", "--debug")?;
    let scratch = Scratch::new()?;
    std::fs::create_dir(scratch.path("src"))?;
    scratch.write("src/main.rs", RUST_WORKLOAD)?;
    scratch.write(
        "Cargo.toml",
        "[package]\nname = \"work\"\nedition = \"2021\"\n[profile.release]\ndebug = true\n",
    )?;
    let mut cargo = std::process::Command::new(flamegraph.join("cargo-flamegraph"));
    cargo
        .current_dir(scratch.root())
        .env_remove("CARGO_TARGET_DIR")
        .env("PERF", programs::ferf()?);
    cargo
        .env("PERF_BUILDID_DIR", scratch.path(".debug"))
        .arg("flamegraph")
        .ok()?;
    let picture = scratch.text("flamegraph.svg")?;
    ensure!(
        ["work::main", "work::sorted", "work::inlined_mix"]
            .iter()
            .all(|name| picture.contains(name))
    );

    let script = scratch.ferf("script")?.stdout;
    scratch.write("script.txt", &script)?;
    let folded = scratch
        .command(inferno.join("inferno-collapse-perf"))
        .arg("script.txt")
        .ok()?;
    ensure!(folded.stderr.is_empty(), "{}", folded.stderr);
    let in_main: u64 = folded
        .stdout
        .lines()
        .filter(|line| line.contains(";work::main;"))
        .map(weight)
        .sum();
    ensure!(100 * in_main >= 97 * folded.stdout.lines().map(weight).sum::<u64>() && in_main > 0);
    Ok(())
}

/// Of a line of folded stacks.
fn weight(line: &str) -> u64 {
    let (_, weight) = line.rsplit_once(' ').unwrap();
    weight.parse().unwrap()
}
