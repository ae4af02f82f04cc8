//! `--call-graph auto`: whole stacks in small files, for programs that keep no frame pointers.

use std::path::Path;

use anyhow::{Context, ensure};
use xtask::debian::{Dependencies, Suite};
use xtask::stacks::{self, Stack};
use xtask::{Flavour, Guest, Result, Run, Scratch};

use crate::pacing::TIMED;
use crate::runtimes::split;

const RECORD: &str = "record -e cpu-clock -F 999 --call-graph auto";
const LEAST_PERCENT_WHOLE: usize = 98;
const MOST_BYTES_A_SAMPLE: u64 = 400;

const CPP: &str = r#"
#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>
#define FUNCTION __attribute__((noipa))
static volatile long sink;
FUNCTION void fill_map() {
    std::map<std::string, int> map;
    for (int i = 0; i < 2000; i++) map[std::to_string(i * 7919)] = i;
    sink = map.size();
}
FUNCTION void sort_items() {
    std::vector<long> items(20000);
    for (long &item : items) item = sink = sink * 31 % 1000003 + 1;
    std::sort(items.begin(), items.end());
    sink = items[0];
}
FUNCTION void thrower() { throw std::runtime_error("no"); }
FUNCTION void catcher() { try { thrower(); } catch (const std::exception &) { sink = 1; } }
int main() {
    FOR_MILLISECONDS(400) fill_map();
    FOR_MILLISECONDS(400) sort_items();
    FOR_MILLISECONDS(200) for (int i = 0; i < 100; i++) catcher();
}
"#;

/// Its argument is the number of frames, each of about 200 bytes.
const RUST: &str = "
use std::hint::black_box;
#[inline(never)]
fn hot() { for i in 0..1_000_000_000u64 { black_box(i); } }
#[inline(never)]
fn descend(depth: u32) {
    let mut room = [0u8; 192];
    black_box(&mut room);
    if depth == 1 { hot() } else { descend(depth - 1) }
    black_box(&mut room);
}
fn main() { descend(std::env::args().nth(1).unwrap().parse().unwrap()) }
";

const UNTOUCHED: &str = r#"
static volatile long sink;
__attribute__((noipa)) void hot(char *buffer) { for (int i = 0; i < 1000000; i++) sink = !buffer; }
__attribute__((noipa)) void with_buffer(void) { char buffer[40000]; FOR_MILLISECONDS(700) hot(buffer); }
int main(void) { with_buffer(); return sink; }
"#;

const PLUGIN: &str = r#"
static volatile long sink;
__attribute__((noipa)) static void plugin_leaf(void) { for (int i = 0; i < 1000000; i++) sink = i; }
void plugin_work(void) { FOR_MILLISECONDS(500) plugin_leaf(); sink = 0; }
"#;

/// Deletes itself and its plugin before their code gets any sample.
const HOST: &str = r#"
#include <dlfcn.h>
#include <unistd.h>
int main(int count, char **words) {
    void (*work)(void) = dlsym(dlopen(words[count - 1], RTLD_NOW), "plugin_work");
    usleep(700000);
    if (unlink(words[0]) || unlink(words[count - 1])) return 1;
    work();
    return 0;
}
"#;

const FOR_GUEST: &str = r#"
#include <stdlib.h>
#include <unistd.h>
#define FUNCTION __attribute__((noipa))
static volatile long sink;
FUNCTION void leaf(void) { for (int i = 0; i < 100000; i++) sink = i; }
FUNCTION int compare(const void *a, const void *b) { leaf(); return a < b; }
FUNCTION void deep(int n) {
    volatile char room[1000];
    int items[4] = { 0 };
    room[0] = 1;
    if (n) deep(n - 1); else FOR_MILLISECONDS(3000) qsort(items, 4, sizeof *items, compare);
    sink = room[0];
}
FUNCTION void in_kernel(void) { for (int i = 0; i < 1000; i++) sink = getppid(); }
int main(void) { deep(40); FOR_MILLISECONDS(1500) in_kernel(); return 0; }
"#;

/// `script`'s stacks, of which nearly all must satisfy `is_whole`.
fn ensure_whole(script: &str, is_whole: fn(&Stack) -> bool) -> Result<Vec<Stack>> {
    let all = stacks::parse(script);
    let broken: Vec<&Stack> = all.iter().filter(|stack| !is_whole(stack)).collect();
    let whole = all.len() - broken.len();
    println!("{whole} of {} stacks are whole", all.len());
    ensure!(all.len() >= 200, "only {} samples", all.len());
    ensure!(
        100 * whole >= LEAST_PERCENT_WHOLE * all.len(),
        "{} of {} stacks are not whole, such as {:x?}",
        broken.len(),
        all.len(),
        broken[broken.len() / 2]
    );
    Ok(all)
}

/// Before `main` and after it, a whole stack ends in the loader or the C library's start-up.
fn reaches_start(stack: &Stack) -> bool {
    let outermost = stack.0.last();
    stack.has(&["__libc_start_main"]) || outermost.is_some_and(|it| it.object.contains("/ld-linux"))
}

fn ensure_seen(stacks: &[Stack], chain: &[&str]) -> Result {
    ensure!(
        stacks.iter().any(|stack| stack.has(chain)),
        "no stack has {chain:?}"
    );
    Ok(())
}

/// The whole file counts, with its header and its names.
fn ensure_small(here: &Scratch) -> Result {
    let samples = here.ferf("script -G -F tid")?.stdout.lines().count() as u64;
    let size = here.path("perf.data").metadata()?.len();
    println!("{} bytes a sample", size / samples);
    ensure!(
        size <= MOST_BYTES_A_SAMPLE * samples,
        "{size} bytes for {samples} samples"
    );
    Ok(())
}

#[test]
fn cpp_without_frame_pointers_as_ferf_and_both_perfs_read_it() -> Result {
    let here = Scratch::new()?;
    here.compile_with(
        "g++",
        "work",
        &[TIMED, CPP].concat(),
        "-O2 -fomit-frame-pointer",
    )?;
    here.ferf(&format!("{RECORD} ./work"))?;
    ensure_small(&here)?;

    for script in [
        here.ferf("script")?,
        here.perf("script")?,
        here.newest_perf("script")?,
    ] {
        ensure!(!script.stderr.contains("out of order"), "{}", script.stderr);
        let stacks = ensure_whole(&script.stdout, reaches_start)?;
        ensure_seen(&stacks, &["fill_map", "main"])?;
        ensure_seen(&stacks, &["sort_items", "main"])?;
        ensure_seen(&stacks, &["__cxa_throw", "thrower", "catcher", "main"])?;
    }
    Ok(())
}

#[test]
fn rust_40_kb_deep_is_whole_and_100_kb_deep_is_marked() -> Result {
    let here = Scratch::new()?;
    here.write("work.rs", RUST)?;
    // The rustc that cargo would use, which rustup finds through the real home folder.
    let mut rustc = std::process::Command::new("rustc");
    rustc
        .words("-O -C force-frame-pointers=no")
        .arg(here.path("work.rs"));
    rustc
        .arg("-o")
        .arg(here.path("work"))
        .current_dir(xtask::workspace())
        .ok()?;

    here.ferf(&format!("{RECORD} ./work 205"))?;
    ensure_small(&here)?;
    for script in [here.ferf("script")?, here.perf("script --max-stack 1000")?] {
        for stack in ensure_whole(&script.stdout, reaches_start)? {
            let depth = stack
                .0
                .iter()
                .filter(|it| it.function.contains("descend"))
                .count();
            ensure!(
                depth == 205 || !stack.has(&["work::hot"]),
                "{depth} frames of descend"
            );
        }
    }

    let too_small = "the stack copy of 65528 bytes is too small";
    here.ferf(&format!("{RECORD} ./work 500"))?
        .says(too_small)?;
    let script = here.ferf("script")?.says(too_small)?;
    ensure_whole(&script.stdout, |stack| {
        stack.has(&["hot", "descend", "[truncated]"])
    })?;
    let perfs = here.perf("script --max-stack 1000")?;
    ensure_whole(&perfs.stdout, |stack| {
        stack.has(&["hot", "descend", "[unknown]"])
    })?;
    Ok(())
}

#[test]
fn a_buffer_that_is_never_touched_cuts_only_the_first_stacks() -> Result {
    let here = Scratch::new()?;
    here.compile("work", &[TIMED, UNTOUCHED].concat(), "-O2")?;
    here.ferf(&format!("{RECORD} ./work"))?;
    let stacks = stacks::parse(&here.ferf("script")?.stdout);
    let whole = split::count(&stacks, &["hot", "with_buffer", "main"]);
    ensure!(2 * whole > stacks.len(), "{whole} of {}", stacks.len());
    Ok(())
}

#[test]
fn code_that_is_loaded_and_deleted_in_a_container() -> Result {
    let here = Scratch::new()?;
    let flags = "-O2 -fomit-frame-pointer";
    here.compile("host", HOST, flags)?;
    here.compile(
        "plugin",
        &[TIMED, PLUGIN].concat(),
        &format!("{flags} -shared -fPIC"),
    )?;
    let inside = "mkdir box; mount -t tmpfs none box; mv host plugin box; exec box/host box/plugin";
    here.write("inside.sh", inside)?;
    here.ferf(&format!("{RECORD} -N unshare -rmpf sh -e inside.sh"))?;

    let script = here.ferf("script --comms host")?;
    let stacks = ensure_whole(&script.stdout, reaches_start)?;
    ensure_seen(&stacks, &["plugin_leaf", "plugin_work", "main"])
}

#[test]
fn debians_redis_under_load() -> Result {
    let here = Scratch::new()?;
    // The program is a server when it has that name.
    std::os::unix::fs::symlink("/usr/bin/redis-check-rdb", here.path("redis-server"))?;
    let mut server = here.command(here.path("redis-server"));
    server
        .words("--port 0 --unixsocket socket --logfile log --save")
        .arg("");
    let server = server.start()?;
    here.sh("for try in $(seq 300); do [ -S socket ] && break; sleep 0.1; done")?;

    let load = "redis-benchmark -s socket -q -n 40000 -r 10000 -t set,get,lpush,zadd,hset";
    here.ferf(&format!("{RECORD} -p {} -- {load}", server.id()))?;
    ensure_small(&here)?;
    let stacks = ensure_whole(&here.ferf("script")?.stdout, Stack::reaches_main)?;
    ensure_seen(
        &stacks,
        &["processCommand", "readQueryFromClient", "aeMain", "main"],
    )?;

    // What -g makes of the same server, and what it says while the load still runs.
    let load = format!("{load} -l");
    here.sh(&format!(
        "$FERF record -e cpu-clock -g -p {} -- {load} > /dev/null 2> said & ferf=$!
         for try in $(seq 300); do grep -q 'call-graph auto' said && break; sleep 0.1; done
         cp said early; kill $ferf; wait $ferf || true",
        server.id()
    ))?;
    let early = here.text("early")?;
    ensure!(early.contains("most user stacks are breaking"), "{early}");
    Ok(())
}

#[test]
fn debians_postgresql_under_load() -> Result {
    let root =
        Suite::new("bookworm", "amd64").packages(&["postgresql-15"], Dependencies::Without)?;
    let here = Scratch::new()?;
    here.write("load.sh", postgresql_script(&root)?)?;
    // The server refuses to run as root. In a user namespace, whoever runs the test is not.
    here.ferf(&format!(
        "{RECORD} -- unshare --map-user 1000 --map-group 1000 sh -e load.sh"
    ))?;
    ensure_small(&here)?;

    let script = here.ferf("script --comms postgres")?;
    let stacks = ensure_whole(&script.stdout, reaches_start)?;
    ensure_seen(
        &stacks,
        &["ExecutorRun", "PostgresMain", "PostmasterMain", "main"],
    )
}

fn postgresql_script(root: &Path) -> Result<String> {
    let root = root.to_str().context("the cache's path is not text")?;
    Ok(format!(
        "PATH={root}/usr/lib/postgresql/15/bin:$PATH
         export PGHOST=$PWD PGUSER=test PGDATABASE=postgres PGDATA=data
         initdb --no-sync --no-locale -U test > /dev/null
         pg_ctl start -w -l log -o \"-k $PWD -c listen_addresses= -c fsync=off\"
         trap 'pg_ctl stop -w -m fast' EXIT
         pgbench -q -i
         pgbench -c 4 -t 1500"
    ))
}

/// From the first start of a round of `split.py` to the last.
fn whole_rounds(stacks: &[Stack]) -> Result<&[Stack]> {
    let mut starts = Vec::new();
    let mut is_in_last_part = false;
    for (index, stack) in stacks.iter().enumerate() {
        if stack.has(&["fifth"]) {
            is_in_last_part = true;
        } else if stack.has(&["half"]) && std::mem::take(&mut is_in_last_part) {
            starts.push(index);
        }
    }
    let [first, .., last] = starts[..] else {
        anyhow::bail!("no whole round in {} stacks", stacks.len());
    };
    Ok(&stacks[first..last])
}

#[test]
fn arm64_guest_with_native_code_and_python() -> Result {
    let here = Scratch::new()?;
    let source = [TIMED, FOR_GUEST].concat();
    let flags = "-O2 -static -fomit-frame-pointer -mbranch-protection=standard";
    let work = here.compile_with("aarch64-linux-gnu-gcc", "work", &source, flags)?;
    let python = Flavour::ARM64
        .suite
        .packages(&["python3.11-minimal"], Dependencies::With)?;
    let guest = Guest::new(Flavour::ARM64)
        .ferf()
        .file(work, "/usr/bin/work")
        .file(python, "/opt/python")
        .file(
            here.write("split.py", split::PYTHON)?,
            "/opt/python/split.py",
        );
    // An unoptimized ferf under emulation falls far behind, so Python has to outlive the recording.
    let boot = guest.boot(
        "record='ferf record -e cpu-clock -F 99 --call-graph auto'
         $record work
         chroot /opt/python python3.11 -S split.py 100000 150 > said & python=$!
         until grep -q ready said; do sleep 0.2; done
         $record -N -o python.data -p $python -- sh -ec '
             ticks() { set -- $(cat /proc/$0/stat); echo $((${14} + ${15})); }
             end=$(($(ticks) + 900))
             while [ $(ticks) -lt $end ]; do sleep 1; done' $python
         kill $python",
    )?;
    let stacks = split::stacks(&boot, "-i python.data")?;
    split::ensure_split(whole_rounds(&stacks)?, &["repeat", "rounds", "<module>"])?;

    let stacks = ensure_whole(&boot.ferf("script")?.stdout, |stack| stack.has(&["_start"]))?;
    ensure_seen(&stacks, &["leaf", "compare", "qsort", "deep", "main"])?;
    ensure_seen(&stacks, &["el0", "getppid", "in_kernel", "main"])
}

/// The newest kernel wants permission for kernel frames even from an event that has none.
#[test]
fn ordinary_users_get_call_chains_also_in_a_user_namespace() -> Result {
    const FLAGS: [&str; 6] = [
        "-g -e faults:u",
        "-g -e faults --all-user",
        "-g -e faults -D 1",
        "-g -e faults,cs --control fifo:ctl",
        "--call-graph dwarf -e faults:u",
        "--call-graph auto -e faults -D 1",
    ];
    let mut script = "sysctl -qw kernel.perf_event_paranoid=2; mkfifo -m 666 ctl\n".to_owned();
    for (index, flags) in FLAGS.iter().enumerate() {
        script += &format!("step {index} as_user ferf record {flags} -o /dev/null sleep 0.1\n");
    }
    script += "step stat as_user unshare -r ferf stat -e faults true
               step record as_user unshare -r ferf record -g -e faults -o /dev/null true
               step kernel as_user unshare -r ferf stat -e faults:k true";
    let boot = Guest::new(Flavour::X86_64_NEWEST).ferf().boot(&script)?;

    for index in 0..FLAGS.len() {
        boot.step(&index.to_string())?.ok()?.says("Captured")?;
    }
    boot.step("stat")?.ok()?.says("faults:u")?;
    boot.step("record")?
        .ok()?
        .says("kernel call chains are left out")?;
    boot.step("kernel")?
        .exits(1)?
        .says("outside this user namespace")?;
    Ok(())
}
