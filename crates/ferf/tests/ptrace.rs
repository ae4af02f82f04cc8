//! Sampling with ptrace, as an ordinary user under a filter that forbids perf events.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use testkit::{Ran, Sandbox};

const FERF: &str = env!("CARGO_BIN_EXE_ferf");
const RECORD: &str = "record --sampler ptrace -F 1000";
/// With which `target` ends.
const STATUS: Option<i32> = Some(7);

const BUILD: &str = "
    cc() { command cc -Wall -Wextra -Werror -O1 -Wl,--build-id \"$@\"; }
    cc confine.c -o confine
    cc target.c -o target -fno-omit-frame-pointer -pthread -ldl";

struct Container(Sandbox);

impl Container {
    /// `more` builds further programs.
    fn new(more: &str) -> Container {
        let sandbox = Sandbox::new(FERF);
        sandbox.write("confine.c", include_str!("ptrace/confine.c"));
        sandbox.write("target.c", include_str!("ptrace/target.c"));
        sandbox.prepare(&format!("{BUILD}\n{more}\nchmod -R a+rwX ."));
        Container(sandbox)
    }

    /// `forbidden` is `perf` or `both`.
    fn command(&self, forbidden: &str, program: &str, line: &str) -> Command {
        let root = self.0.root();
        let mut command = Command::new(root.join("confine"));
        command.args([forbidden, program]).args(line.split(' '));
        command.current_dir(root).env_clear().env("HOME", root);
        command
    }

    fn ferf(&self, line: &str) -> Ran {
        Ran::of(&mut self.command("perf", FERF, line))
    }

    #[track_caller]
    fn record(&self, line: &str) {
        let ran = self.ferf(&format!("{RECORD} {line}"));
        assert_eq!(ran.status, STATUS, "{ran:?}");
    }

    #[track_caller]
    fn script(&self, flags: &str) -> String {
        let ran = self.ferf(&format!("script {flags}"));
        assert_eq!(ran.status, Some(0), "{ran:?}");
        ran.stdout
    }

    fn start_fragile_target(&self) -> Running {
        let mut command = self.command("perf", "target", "fragile 0");
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        Running(child)
    }
}

struct Running(Child);

impl Running {
    fn end_with(mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn count(script: &str, words: &[&str]) -> usize {
    let lines = script.lines();
    lines
        .filter(|line| words.iter().all(|word| line.contains(word)))
        .count()
}

#[test]
fn samples_follow_cpu_time() {
    let container = Container::new("");
    container.record("./target split 800");
    let script = container.script("-F ip,sym");
    let heavy = count(&script, &[" heavy"]);
    let light = count(&script, &[" light"]);
    // However long the target waits for a CPU, it has used 800 ms of it.
    assert!((100..=850).contains(&(heavy + light)), "{heavy} {light}");
    assert!((2 * light..5 * light).contains(&heavy), "{heavy} {light}");
}

#[test]
fn every_kind_of_call_graph_is_whole() {
    let container = Container::new("cc target.c -o bare -fomit-frame-pointer -pthread -ldl");
    for line in [
        "-g ./target",
        "--call-graph dwarf,32768 ./bare",
        "--call-graph auto ./bare",
    ] {
        container.record(&format!("{line} split 200"));
        let script = container.script("-F ip,sym --no-inline");
        let stacks = script.split("\n\n").filter(|it| it.contains(" heavy\n"));
        let stacks: Vec<&str> = stacks.collect();
        assert!(stacks.len() > 10, "{line}: {script}");
        let whole = stacks
            .iter()
            .filter(|it| it.contains(" split\n") && it.contains(" main\n"));
        // A sample in a prologue has no frame pointer yet.
        assert!(whole.count() * 100 >= stacks.len() * 95, "{line}: {script}");
    }
}

#[test]
fn new_threads_children_libraries_and_programs_are_followed() {
    let container = Container::new(
        "cc target.c -o one.so -shared -fPIC -DLIBRARY=in_one
         cc target.c -o two.so -shared -fPIC -DLIBRARY=in_two
         cp target successor",
    );
    container.record("./target changes 150");
    let script = container.script("-F comm,ip,sym,dso");
    for words in [
        ["worker", "in_thread", "/target)"],
        ["target", "in_child", "/target)"],
        ["target", "in_one", "/one.so)"],
        ["target", "in_two", "/two.so)"],
        ["successor", "after_exec", "/successor)"],
    ] {
        assert!(
            (10..200).contains(&count(&script, &words)),
            "{words:?}: {script}"
        );
        assert_eq!(count(&script, &words[1..2]), count(&script, &words));
    }
    assert!(script.rfind("in_one") < script.find("in_two"), "{script}");

    container.record("--no-inherit ./target changes 50");
    let script = container.script("-F ip,sym");
    assert!(count(&script, &["in_one"]) > 0, "{script}");
    assert_eq!(
        count(&script, &["in_thread"]) + count(&script, &["in_child"]),
        0
    );
}

#[test]
fn a_target_keeps_its_sleep_and_its_signals_even_if_ferf_is_killed() {
    let container = Container::new("");
    let target = container.start_fragile_target();
    let pid = target.0.id();
    for signal in [Signal::KILL; 8].into_iter().chain([Signal::INT]) {
        let file = container.0.root().join("perf.data");
        _ = std::fs::remove_file(&file);
        let line = format!("{RECORD} -q -B --call-graph dwarf -p {pid}");
        let mut ferf = Running(container.command("perf", FERF, &line).spawn().unwrap());
        while file.metadata().map_or(0, |file| file.len()) < 200_000 {
            assert_eq!(ferf.0.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(5));
        }
        ferf.end_with(signal);
    }

    let script = container.script("-G -F tid");
    assert!(script.lines().count() > 10);
    assert!(
        script.lines().all(|tid| tid.trim() == pid.to_string()),
        "{script}"
    );
    assert_eq!(target.end_with(Signal::TERM), Some(0));
}

#[test]
fn profile_falls_back_and_says_so() {
    let container = Container::new("");
    let ran = container.ferf("profile -g ./target split 300");
    assert!(
        ran.status == STATUS && ran.stdout.contains("[.] heavy"),
        "{ran:?}"
    );
    for text in ["ptrace", "no kernel frames", "99 Hz", "EINTR"] {
        assert!(ran.stderr.contains(text), "{text}: {ran:?}");
    }
    assert!(
        ran.stderr.contains("--cap-add") || ran.stderr.contains("sysctl"),
        "{ran:?}"
    );

    for line in [
        "profile --sampler perf",
        "profile -e faults",
        "profile -a",
        "record",
    ] {
        let ran = container.ferf(&format!("{line} ./target split 0"));
        assert_eq!(ran.status, Some(1), "{line}: {ran:?}");
        assert_eq!(
            ran.stderr.contains("--sampler ptrace"),
            line == "record",
            "{ran:?}"
        );
    }
}

#[test]
fn refusals_name_their_cause() {
    let container = Container::new("");
    let ran = Ran::of(&mut container.command("both", FERF, "profile ./target split 0"));
    assert!(
        ran.status == Some(1) && ran.stderr.contains("SYS_PTRACE"),
        "{ran:?}"
    );

    for (flags, cause) in [
        ("-e faults", "any event but"),
        ("-a", "watch CPUs"),
        ("--all-kernel", "the kernel"),
        ("--switch-events", "context switches"),
        ("-d", "more than"),
        ("-m 8", "no ring buffers"),
        ("-F 5000 --strict-freq", "2000 Hz"),
    ] {
        let ran = container.ferf(&format!("record --sampler ptrace {flags} ./target split 0"));
        assert!(
            ran.status == Some(2) && ran.stderr.contains(cause),
            "{ran:?}"
        );
    }
}

#[test]
fn a_delay_holds_the_samples_back() {
    let container = Container::new("");
    container.record("-D -1 ./target split 100");
    let ran = container.ferf("script");
    assert_eq!(ran.stdout, "");
}
