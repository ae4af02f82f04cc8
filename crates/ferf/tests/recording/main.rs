//! `record`, `stat`, `profile` and `list` on this machine's kernel, with workloads whose page
//! faults are known.

mod always_on;
mod auto;
mod moved;
mod namesakes;
mod record;
mod stat;
mod targets;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use testkit::Sandbox;

fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf"))
}

/// Runs `test` beside the program `work` and the FIFOs `ctl` and `ack`.
fn with_events(test: impl FnOnce(&Sandbox)) {
    let sandbox = sandbox();
    if !testkit::may_record(&sandbox) {
        return;
    }
    sandbox.write("work.c", include_str!("work.c"));
    let script = "cc -Wall -Wextra -Werror -O1 -fno-omit-frame-pointer -pthread \
                  -Wl,--build-id work.c -o work; mkfifo ctl ack";
    sandbox.prepare(script);
    test(&sandbox);
}

/// A process with the threads `first` and `second`, which fault pages in until it is dropped.
struct Running(Child);

impl Running {
    fn start(sandbox: &Sandbox) -> Running {
        let mut command = Command::new(sandbox.root().join("work"));
        command
            .args("background second say ready forever first".split(' '))
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        let running = Running(child);
        while running.names() != ["first\n", "second\n"] {
            std::thread::yield_now();
        }
        running
    }

    fn names(&self) -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
        threads
            .map(|thread| std::fs::read_to_string(thread.unwrap().path().join("comm")).unwrap())
            .collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn the_demonstration_shows_its_own_functions() {
    let report = sandbox().ok("profile --demo");
    assert!(
        report.contains("count_primes") && report.contains("longest_collatz_chain"),
        "{report}"
    );
}

#[test]
fn the_bundled_recording_carries_its_names() {
    let sandbox = sandbox();
    sandbox.write(
        "demo.data",
        include_bytes!("../../src/commands/profile/demo.data"),
    );
    let report = sandbox.ok("report -i demo.data --stdio --symfs .");
    assert!(
        report.contains("count_primes") && report.contains("[k] clear_page"),
        "{report}"
    );
}

#[test]
fn profile_records_reports_and_passes_the_status_on() {
    with_events(|sandbox| {
        let ran = sandbox.run("profile -g -- ./work spin 50 exit 6");
        assert!(
            ran.status == Some(6) && ran.stdout.contains("[.] spin"),
            "{ran:?}"
        );
    });
}

#[test]
fn list_and_version() {
    let sandbox = sandbox();
    assert_eq!(
        sandbox.ok("list task-clock"),
        format!("  {:<50} [Software event]\n", "task-clock")
    );
    let listed: serde_json::Value = sandbox.ok("list --json page-faults").parse().unwrap();
    assert_eq!(
        (&listed[0]["EventName"], &listed[0]["EventAlias"]),
        (&"page-faults".into(), &"faults".into())
    );
    assert!(sandbox.ok("list sw").contains("  page-faults OR faults  "));
    assert!(
        sandbox
            .ok("version --build-options")
            .contains("zstd: [ on  ]")
    );
    assert!(sandbox.ok("record --help").contains("--sample-cpu"));
}

#[test]
fn wrong_usage_is_named() {
    let sandbox = sandbox();
    for (line, expected) in [
        ("record -e cylces true", "did you mean `cycles`?"),
        ("record --group true", "does not support perf's --group"),
        ("record -e sdt_no:such true", "buildid-cache --add"),
        ("stat record -r 2 true", "excludes -r"),
        ("stat -M tma_nothing true", "no metric or group"),
        ("report --gtk", "does not support perf's --gtk"),
        ("stat --iostat true", "does not support perf's --iostat"),
        ("record --no-such-flag true", "--no-such-flag"),
        ("record -F 0 true", "samples a second"),
        ("record --call-graph dwarf,70000 true", "65528"),
        ("record -p 1 -t 1", "only one of"),
        ("record -C 60000 true", "CPU 60000 is not online"),
        ("record -e duration_time true", "ferf stat"),
        ("stat -A true", "need -a or -C"),
        ("stat --control pipe:1 true", "fifo:CTL"),
        ("profile", "--demo"),
    ] {
        let message = sandbox.fails(2, line);
        assert!(message.contains(expected), "{line}: {message}");
    }
    assert_eq!(std::fs::read_dir(sandbox.root()).unwrap().count(), 0);
}

#[test]
fn top_names_the_event_of_each_table() {
    with_events(|sandbox| {
        let work = Running::start(sandbox);
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferf"));
        command
            .args(format!("top --stdio -d 0.1 -e cpu-clock,faults -p {}", work.0.id()).split(' '));
        command
            .env("HOME", sandbox.root())
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let mut top = Running(command.spawn().unwrap());
        let mut lines = BufReader::new(top.0.stdout.take().unwrap())
            .lines()
            .take(2000)
            .map(Result::unwrap);
        for title in ["of event 'cpu-clock", "of event 'faults"] {
            assert!(lines.any(|line| line.contains(title)), "{title}");
        }
    });
}
