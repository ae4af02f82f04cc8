//! `--wall` and `--off-cpu` on real programs, held against what those measure themselves.

mod servers;
mod split;

use anyhow::ensure;
use split::{Profile, SOURCE, Truth};
use xtask::{Boot, Flavour, Guest, Result, Run, Scratch};

/// On this machine only the test's own processes are watched, which rules out the wakers.
const RECORD: &str = "record --wall --wall-level switches";

/// Each is a user, and the level that it has to get.
const USERS: [(&str, &str); 3] = [("root", "wakers"), ("1", "stacks"), ("2", "switches")];
const BUILDS: [(&str, &str); 2] = [
    ("plain", "-fomit-frame-pointer"),
    ("framed", "-fno-omit-frame-pointer"),
];

/// `arguments` make the waits long beside the emulator's delays, and `rate` leaves it time.
fn known_split_for_each_user(
    flavour: Flavour,
    compiler: &str,
    rate: u32,
    arguments: &str,
) -> Result<Boot> {
    let here = Scratch::new()?;
    let mut guest = Guest::new(flavour).ferf();
    for (build, flag) in BUILDS {
        let flags = format!("-O2 -pthread {flag}");
        guest = guest.program(here.compile_with(compiler, build, SOURCE, &flags)?);
    }

    let mut script = String::new();
    for (user, _) in USERS {
        let mut ferf = "ferf";
        if user != "root" {
            script += &format!("echo {user} > /proc/sys/kernel/perf_event_paranoid\n");
            ferf = "as_user ferf";
        }
        for (build, _) in BUILDS {
            let name = format!("{user}-{build}");
            script += &format!(
                "step {name} {ferf} record --wall -F {rate} -o {name} {build} {arguments}\n"
            );
        }
    }
    script += &format!(
        "step traced ferf record -a -g -e sched:sched_switch,sched:sched_waking -o traced \
             framed {arguments}
         ferf record -q -g -e sched:sched_switch -o own framed 2 1000
         ferf record -q --wall -a -F 19 -o all sleep 1"
    );
    let boot = guest.boot(&script)?;

    for (user, level) in USERS {
        for (build, _) in BUILDS {
            let name = format!("{user}-{build}");
            let ran = boot.step(&name)?.ok()?.says(&format!("level `{level}`"))?;
            let truth = Truth::parse(&ran.stdout)?;
            let profile = Profile::of(&boot, &name, &truth)?;
            profile.ensure_split(&truth)?;
            profile.ensure_stacks()?;
            split::ensure_lifetimes(&boot, &name)?;
            ensure!(
                profile.has("pipe_read") == (level != "switches"),
                "{profile}"
            );
            ensure!(
                profile.has("lock: futex];[woken by helper]") == (level == "wakers"),
                "{profile}"
            );
        }
    }
    boot.ferf("report -i root-plain -q -g none -c helper -s reason,woken,site")?
        .prints("release_lock")?;

    let truth = Truth::parse(&boot.step("traced")?.ok()?.stdout)?;
    Profile::of(&boot, "traced", &truth)?.ensure_split(&truth)?;
    let mut report = boot.command(xtask::programs::ferf()?);
    let refusal = report.words("report --wall -i own").run()?;
    refusal.exits(1)?.says("only for some threads")?;

    Ok(boot)
}

/// The thread fell asleep long before the recording.
fn ensure_stack_of_kernel_thread(boot: Boot) -> Result {
    boot.ferf("export -i all --format folded -c oom_reaper")?
        .prints("kthread;oom_reaper;[sleeping]")?;
    Ok(())
}

#[test]
fn known_split_on_the_newest_kernel() -> Result {
    known_split_for_each_user(Flavour::X86_64_NEWEST, "gcc", 199, "4 40000")
        .and_then(ensure_stack_of_kernel_thread)
}

#[test]
#[ignore = "another guest"]
fn known_split_on_linux_5_10() -> Result {
    known_split_for_each_user(Flavour::X86_64_5_10, "gcc", 199, "4 40000")
        .and_then(ensure_stack_of_kernel_thread)
}

#[test]
#[ignore = "a guest that runs an unoptimized ferf"]
fn known_split_on_arm64() -> Result {
    known_split_for_each_user(Flavour::ARM64, "aarch64-linux-gnu-gcc", 19, "3 400000 6").map(drop)
}

fn with_split() -> Result<Scratch> {
    let here = Scratch::new()?;
    here.compile("split", SOURCE, "-O2 -pthread")?;
    Ok(here)
}

#[test]
fn a_recording_of_perf_gives_the_known_split() -> Result {
    let here = with_split()?;
    let ran = here.perf(
        "record -q --switch-events --call-graph dwarf -m 2048 -F 499 -e cpu-clock \
         -e context-switches/period=1/ -o perf.data ./split 4 20000",
    )?;
    let truth = Truth::parse(&ran.stdout)?;
    let profile = Profile::of(&here, "perf.data", &truth)?;
    profile.ensure_stacks()?;
    // Without wakeups, the wait for a CPU that follows a sleep counts as part of that sleep.
    profile.ensure_share(&truth, "running")
}

/// The words of each row, in an order that does not depend on ties.
fn shares(report: &str) -> Vec<Vec<&str>> {
    let rows = report.lines().filter(|line| line.contains('%'));
    let mut rows: Vec<Vec<&str>> = rows.map(|row| row.split_whitespace().collect()).collect();
    rows.sort();
    rows
}

#[test]
fn both_perfs_read_the_same_times() -> Result {
    let here = with_split()?;
    for (line, event) in [
        (RECORD, "wall-clock"),
        ("record --off-cpu --wall-level stacks", "offcpu-time"),
    ] {
        here.ferf(&format!("{line} ./split 3 10000"))?;
        let report = "report --stdio -q --no-children -g none -s comm";
        let ours = here.ferf(report)?.prints("spare-1")?;
        for theirs in [here.perf(report)?, here.newest_perf(report)?] {
            assert_eq!(shares(&ours.stdout), shares(&theirs.stdout), "{line}");
        }
        for theirs in [here.perf("script")?, here.newest_perf("script")?] {
            theirs.prints(event)?.prints("wait_for_lock")?;
        }
    }
    Ok(())
}

#[test]
fn threads_that_sleep_throughout_have_their_stacks() -> Result {
    let here = with_split()?;
    let mut command = here.command(here.path("split"));
    let running = command.words("10000 20000").start()?;
    let pid = running.id();
    here.sh(&format!(
        "for try in $(seq 300); do grep -q subject /proc/{pid}/task/*/comm && break; sleep 0.1; done"
    ))?;
    here.ferf(&format!("{RECORD} -p {pid} -- sleep 1"))?;

    here.ferf("export --format folded -c spare-2")?
        .prints("spare;wait_for_work;")?
        .prints("[sleeping, pipe: read]")?;
    here.ferf("report --stdio")?.prints("spare-* (idle)")?;
    let busy = here.ferf("report --stdio --hide-idle")?.prints("subject")?;
    ensure!(!busy.stdout.contains("spare"), "{}", busy.stdout);
    Ok(())
}

#[test]
fn a_stalled_recorder_invents_no_waits() -> Result {
    let here = with_split()?;
    // The program stops the recorder, and lets it go on when it has done.
    here.write(
        "stall.sh",
        "kill -STOP $PPID; ./split 200 200; kill -CONT $PPID; sleep 0.2",
    )?;
    here.ferf(&format!("{RECORD} -m 2 sh stall.sh"))?
        .says("their time is shown as unknown")?;
    let report = here.ferf("report -q -g none -c sh --percentage relative -s state")?;
    let first = report.stdout.lines().next().unwrap_or_default();
    ensure!(first.contains("unknown"), "{}", report.stdout);
    Ok(())
}

const PYTHON: &str = "
import queue, threading, time
def take_job(): queue.Queue().get()
def nap(): time.sleep(1)
threading.Thread(target=take_job, daemon=True).start()
nap()
";

const JAVA: &str = "
import java.util.concurrent.locks.ReentrantLock;
public class Waits {
    static final ReentrantLock LOCK = new ReentrantLock();
    static void nap() throws Exception { Thread.sleep(1500); }
    static void enter() { LOCK.lock(); }
    public static void main(String[] words) throws Exception {
        LOCK.lock();
        Thread blocked = new Thread(Waits::enter, \"blocked\");
        blocked.setDaemon(true);
        blocked.start();
        nap();
    }
}
";

/// Fails unless one line has all of `parts`.
fn ensure_row(text: &str, parts: &[&str]) -> Result {
    let mut lines = text.lines();
    let is_there = lines.any(|line| parts.iter().all(|part| line.contains(part)));
    ensure!(is_there, "no row with {parts:?} in\n{text}");
    Ok(())
}

#[test]
fn python_and_java_wait_in_their_own_functions() -> Result {
    let here = Scratch::new()?;
    here.write("waits.py", PYTHON)?;
    here.ferf(&format!("{RECORD} /usr/bin/python3 waits.py"))?;
    let stacks = here.ferf("export --format folded")?.stdout;
    ensure_row(&stacks, &["<module>;nap;", "[sleeping, timer"])?;
    ensure_row(&stacks, &["take_job;Queue.get;", "[sleeping, lock"])?;

    here.write("Waits.java", JAVA)?;
    here.command("javac").arg("Waits.java").ok()?;
    here.ferf(&format!("{RECORD} java Waits"))?;
    let all = here.ferf("report -q -g none")?.stdout;
    ensure_row(&all, &["timer: futex", "Waits.nap"])?;
    // It does nothing but wait, though not for work.
    let busy = here.ferf("report -q -g none --hide-idle")?.stdout;
    ensure_row(&busy, &["blocked", "lock: futex", "Waits.enter"])
}
