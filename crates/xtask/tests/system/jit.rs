//! Names for the code of real just-in-time compilers, and `inject` as perf reads it.

use anyhow::ensure;
use xtask::stacks::{self, Stack};
use xtask::{Ran, Result, Run, Scratch, programs};

use crate::pacing::{TIMED, catch_up};

/// This and [`PYTHON`] run several times as long as their start took, which is long with a cold
/// page cache.
const JAVASCRIPT: &str = "function hotLeaf(n) {
  let sum = 0;
  for (let i = 0; i < n; i++) sum = (sum * 31 + i) | 0;
  return sum;
}
function hotCaller() {
  let sum = 0;
  for (let i = 0; i < 300; i++) sum += hotLeaf(100000);
  return sum;
}
const used = () => process.cpuUsage().user + process.cpuUsage().system;
for (let rounds = 10, end = 5 * used(); rounds-- > 0 || used() < end; ) hotCaller();
";

/// Otherwise the caller is inlined, or runs in the interpreter under its name.
const NODE_FLAGS: &str = "--no-turbo-inlining --interpreted-frames-native-stack";

const PYTHON: &str = "from time import process_time
def hot_leaf(n: int) -> int:
    return sum([i * i for i in range(n)])
def hot_caller() -> None:
    rounds, end = 500, max(5 * process_time(), 0.4)
    while (rounds := rounds - 1) > 0 or process_time() < end:
        hot_leaf(10000)
hot_caller()
";

/// A compiler that puts one function after another at the same address, after many that never run.
/// Its arguments are the choice between a perf map file and a jitdump, the number of those, and
/// optionally a word that makes it wait for the recorder after each function.
const COMPILER: &str = r#"
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
static const unsigned char loop[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
static FILE *out;
static int is_dump;
static void describe(unsigned char *code, const char *name, uint64_t index) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct {
        uint32_t kind, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t address, code, length, index;
    } load = {
        0, sizeof load + strlen(name) + 1 + sizeof loop, now.tv_sec * 1000000000ull + now.tv_nsec,
        getpid(), getpid(), (uintptr_t)code, (uintptr_t)code, sizeof loop, index };
    if (!is_dump) { fprintf(out, "%lx %zx %s\n", (unsigned long)code, sizeof loop, name); return; }
    fwrite(&load, sizeof load, 1, out);
    fwrite(name, strlen(name) + 1, 1, out);
    fwrite(loop, sizeof loop, 1, out);
}
int main(int count, char **words) {
    char name[64];
    int idle = atoi(words[2]);
    is_dump = count > 1 && !strcmp(words[1], "dump");
    snprintf(name, sizeof name, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    out = fopen(name, "w+");
    uint32_t header[10] = { 0x4a695444, 1, 40, 62, 0, getpid() };
    if (is_dump) {
        fwrite(header, sizeof header, 1, out);
        mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0);
    }
    unsigned char *code = mmap(0, 16 * (idle + 1), PROT_READ | PROT_WRITE | PROT_EXEC,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 1; i <= idle; i++) {
        snprintf(name, sizeof name, "idle_%d", i);
        describe(code + 16 * i, name, i + 2);
    }
    memcpy(code, loop, sizeof loop);
    for (int i = 0; i < 3; i++) {
        describe(code, i == 1 ? "second_tenant" : "first_tenant", i);
        fflush(out);
        FOR_MILLISECONDS(100) ((void (*)(long))code)(1000000);
        usleep(is_dump ? 0 : 400000);
        if (count > 3 && system("sh catch-up")) return 1;
    }
    return 0;
}
"#;

/// Runs `command` in a new pid namespace, with a /tmp of its own. The scratch is still its working
/// folder.
fn record_contained(scratch: &Scratch, flags: &str, command: &str) -> Result<Ran> {
    scratch.sh(&format!(
        "$FERF record -e cpu-clock -F 2000 {flags} \
             unshare -rmpf sh -c 'mount -c -t tmpfs none /tmp; exec {command}'"
    ))
}

fn ensure_mostly(stacks: &[Stack], chain: &[&str]) -> Result {
    let found = stacks.iter().filter(|stack| stack.has(chain)).count();
    ensure!(
        2 * found > stacks.len(),
        "{found} of {} stacks have {chain:?}: {:x?}",
        stacks.len(),
        stacks.get(stacks.len() / 2)
    );
    Ok(())
}

/// The tenants of the one address, in the order in which they were sampled.
fn tenants(script: &Ran) -> Vec<&str> {
    let mut names: Vec<_> = script
        .stdout
        .split_whitespace()
        .filter(|word| word.ends_with("_tenant"))
        .collect();
    names.dedup();
    names
}

const TENANTS: [&str; 3] = ["first_tenant", "second_tenant", "first_tenant"];

#[test]
fn a_reused_address_is_named_by_time() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile("compiler", &[TIMED, COMPILER].concat(), "-O1")?;
    let flags = format!("-k mono {}", catch_up(&scratch)?);
    for kind in ["map", "dump"] {
        record_contained(&scratch, &flags, &format!("./compiler {kind} 10 wait"))?;
        scratch.sh("rm -rf jit-*.dump .debug")?;
        assert_eq!(
            tenants(&scratch.ferf("script -F ip,sym")?),
            TENANTS,
            "{kind}"
        );
    }
    scratch.perf("record -o perf.data -e cpu-clock ./compiler dump 10")?;
    assert_eq!(
        tenants(&scratch.ferf("script -F ip,sym")?.says("-k mono")?),
        [""; 0]
    );
    Ok(())
}

#[test]
fn two_hundred_thousand_functions_are_injected() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile("compiler", &[TIMED, COMPILER].concat(), "-O1")?;
    scratch.perf("record -o perf.data -N -e cpu-clock -k 1 ./compiler dump 200000")?;
    assert_eq!(tenants(&scratch.ferf("script -F ip,sym")?), TENANTS);
    scratch.ferf("inject --jit -i perf.data -o jitted.data")?;
    scratch.sh("rm jit-*.dump; ls .debug/?jit?/*/jitted-*-1.so")?;
    let line = "script -i jitted.data -F ip,sym";
    for script in [
        scratch.ferf(line)?,
        scratch.perf(line)?,
        scratch.newest_perf(line)?,
    ] {
        assert_eq!(tenants(&script), TENANTS, "{}", script.command);
    }
    Ok(())
}

#[test]
fn node() -> Result {
    let scratch = Scratch::new()?;
    scratch.write("hot.js", JAVASCRIPT)?;
    let script = |flags| {
        Ok::<_, anyhow::Error>(stacks::parse(
            &scratch.ferf(&format!("script {flags}"))?.stdout,
        ))
    };
    record_contained(
        &scratch,
        "-g",
        &format!("node {NODE_FLAGS} --perf-basic-prof - < hot.js"),
    )?;
    ensure_mostly(&script("")?, &["hotLeaf", "hotCaller", "node::Start"])?;

    scratch.ferf(&format!(
        "record -e cpu-clock -F 1000 -k 1 --call-graph dwarf,32768 \
         node {NODE_FLAGS} --perf-prof hot.js"
    ))?;
    scratch.sh("rm jit-*.dump")?;
    ensure_mostly(&script("")?, &["hotLeaf", "hotCaller", "node::Start"])?;
    let lines = scratch
        .ferf("report --stdio -q --no-children -g none -s srcline")?
        .stdout;
    ensure!(
        lines
            .trim_start()
            .lines()
            .next()
            .is_some_and(|row| row.contains("hot.js:3")),
        "{lines}"
    );

    scratch.ferf("inject -j -i perf.data -o jitted.data")?;
    ensure_mostly(&script("-i jitted.data")?, &["hotLeaf", "hotCaller"])?;
    // perf is slow to find lines, so it gets few samples. A fixed part of the time may have none.
    let samples = scratch
        .ferf("script -i jitted.data -G -F time,ip,sym")?
        .stdout;
    let hot = samples.lines().filter(|line| line.contains("hotLeaf"));
    let times: Vec<&str> = hot
        .filter_map(|line| Some(line.split_once(':')?.0.trim()))
        .collect();
    let window = format!("{},{}", times[times.len() / 2], times[times.len() / 2 + 10]);
    let line = format!("script -i jitted.data -G -F ip,sym,srcline --time {window}");
    scratch.perf(&line)?.prints("hotLeaf")?.prints("hot.js:3")?;
    Ok(())
}

#[test]
fn python() -> Result {
    let scratch = Scratch::new()?;
    let python = programs::conda(&["python=3.13"])?.join("python3");
    let python = python.display();
    let chain = ["py::hot_leaf", "py::hot_caller", "Py_RunMain"];
    scratch.write("hot.py", PYTHON)?;
    record_contained(
        &scratch,
        "-F 500 --call-graph dwarf,32768",
        &format!("{python} -X perf - < hot.py"),
    )?;
    let script = scratch.ferf("script")?;
    ensure_mostly(&stacks::parse(&script.stdout), &chain)?;

    record_contained(
        &scratch,
        "-F 500 -k 1 --call-graph dwarf,65528",
        &format!("{python} -X perf_jit - < hot.py"),
    )?;
    ensure_mostly(&stacks::parse(&scratch.ferf("script")?.stdout), &chain)?;

    // The recipe of Python's manual.
    let flags = "--no-buildid --no-buildid-cache -e cpu-clock -g --call-graph=dwarf,65528 \
                 -F99 -k1 -o perf.data";
    let pid = scratch
        .sh(&format!(
            "$FERF record {flags} -- sh -c 'echo $$; exec {python} -X perf_jit hot.py'"
        ))?
        .stdout;
    let check = || {
        scratch.ferf("inject --jit -i perf.data -o jitted.data")?;
        let line = "script --no-inline -i jitted.data";
        ensure_mostly(&stacks::parse(&scratch.ferf(line)?.stdout), &chain)?;
        ensure_mostly(&stacks::parse(&scratch.perf(line)?.stdout), &chain)
    };
    let result = check();
    scratch.sh(&format!("rm -f /tmp/jit-{}.dump", pid.trim()))?;
    result
}

#[test]
fn inject_turns_stack_copies_into_chains_that_perf_shows() -> Result {
    let scratch = Scratch::new()?;
    let source = "__attribute__((noinline)) void spin(void)
                  { for (volatile int i = 0; i < 500000; i = i + 1) {} }
                  int main(void) { FOR_MILLISECONDS(150) spin(); return 0; }";
    scratch.compile(
        "spin",
        &[TIMED, source].concat(),
        "-O2 -fomit-frame-pointer",
    )?;
    scratch.ferf("record -e cpu-clock --call-graph dwarf ./spin")?;
    scratch.ferf("inject --convert-callchain -i perf.data -o chains.data")?;
    let stacks = |file: &str| scratch.ferf(&format!("export --format folded -o - -i {file}"));
    assert_eq!(
        stacks("chains.data")?.prints("main;spin")?.stdout,
        stacks("perf.data")?.stdout
    );
    scratch
        .perf("report -i chains.data --stdio --no-children -g folded,0,caller")?
        .prints(";main;spin")?;
    let size = |file| scratch.path(file).metadata().map(|metadata| metadata.len());
    assert!(size("chains.data")? * 10 < size("perf.data")?);
    let mut again = scratch.command(programs::ferf()?);
    again
        .words("inject --convert-callchain -i chains.data -o again.data")
        .run()?
        .exits(1)?
        .says("no stack copies")?;
    Ok(())
}

#[test]
fn inject_copies_mends_and_adds_build_ids() -> Result {
    let scratch = Scratch::new()?;
    let id = "0123456789abcdef0123456789abcdef01234567";
    let spin = "int main(void) {
                    FOR_MILLISECONDS(150) for (volatile int i = 0; i < 500000; i = i + 1) {}
                }";
    // Without the usual constructors, in which a sample could land.
    let idle = scratch.compile(
        "libidle.so",
        "void idle(void) {}",
        "-shared -nostdlib -Wl,--build-id",
    )?;
    let flags = format!("-Wl,--build-id=0x{id},--no-as-needed {}", idle.display());
    scratch.compile("spin", &[TIMED, spin].concat(), &flags)?;
    scratch.perf("record -o perf.data -B -N -z -e cpu-clock -g ./spin")?;
    let samples = "script -F pid,time,ip,sym --no-inline -G";
    let ids = |file| scratch.perf(&format!("buildid-list -i {file}"));
    let expected = scratch.perf(samples)?.stdout;
    for (flags, has_unused) in [
        ("", None),
        ("-b", Some(false)),
        ("--buildid-all", Some(true)),
    ] {
        scratch.sh(&format!(
            "$FERF inject {flags} -i perf.data -o file.data
                 $FERF inject {flags} -i perf.data | $FERF inject > pipe.data"
        ))?;
        for file in ["file.data", "pipe.data"] {
            assert_eq!(
                scratch.perf(&format!("{samples} -i {file}"))?.stdout,
                expected,
                "{flags} {file}"
            );
            assert_eq!(
                scratch
                    .newest_perf(&format!("{samples} -i {file}"))?
                    .stdout
                    .lines()
                    .count(),
                expected.lines().count()
            );
        }
        if let Some(has_unused) = has_unused {
            ensure!(
                ids("file.data")?.prints(id)?.stdout.contains("libidle") == has_unused,
                "{flags}"
            );
        }
    }
    for (flags, has_unused) in [("-B", false), ("--mmap2-buildid-all", true)] {
        scratch.ferf(&format!("inject {flags} -i perf.data -o file.data"))?;
        let maps = scratch
            .perf("script -i file.data --show-mmap-events")?
            .prints(&format!("<{id}>"))?;
        ensure!(maps.stdout.contains("libidle") == has_unused, "{flags}");
        assert_eq!(
            scratch.perf(&format!("{samples} -i file.data"))?.stdout,
            expected,
            "{flags}"
        );
    }
    scratch.sh("$PERF record -e cpu-clock -o - ./spin | $FERF inject -b -o piped.data")?;
    ids("piped.data")?.prints(id)?;

    // With a ring for each CPU, the maps can come after the cut.
    scratch.perf("record -e cpu-clock --per-thread -o whole.data ./spin")?;
    let whole = std::fs::read(scratch.path("whole.data"))?;
    let data_start = u64::from_le_bytes(whole[40..48].try_into()?) as usize;
    let data_size = u64::from_le_bytes(whole[48..56].try_into()?) as usize;
    scratch.write("cut.data", &whole[..data_start + data_size * 3 / 4 + 3])?;
    scratch
        .command(programs::ferf()?)
        .words("inject -i cut.data -o mended.data")
        .run()?
        .exits(3)?
        .says("offset")?;
    for report in [Scratch::ferf, Scratch::perf, Scratch::newest_perf] {
        report(&scratch, "report --stdio -i mended.data")?.prints("main")?;
    }
    Ok(())
}
