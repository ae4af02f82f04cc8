//! `record`

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use testkit::Sandbox;

use super::{Running, with_events};

/// Every page fault is a sample.
pub const RECORD: &str = "record -e faults -c 1";

fn samples_in(script: &str, function: &str) -> usize {
    script
        .lines()
        .filter(|line| line.split_whitespace().last() == Some(function))
        .count()
}

/// The samples in `touch`.
pub fn touches(sandbox: &Sandbox, file: &str) -> usize {
    samples_in(
        &sandbox.ok(&format!("script -G -F ip,sym -i {file}")),
        "touch",
    )
}

pub fn files_starting(sandbox: &Sandbox, prefix: &str) -> Vec<String> {
    let names = fs::read_dir(sandbox.root())
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.filter(|name| name.starts_with(prefix)).collect();
    names.sort();
    names
}

#[test]
fn every_event_arrives_whatever_the_layout() {
    with_events(|sandbox| {
        for flags in [
            "",
            "-g -d -W --sample-cpu",
            "-z3 -k monotonic",
            "--per-thread",
            "-B",
            "--call-graph dwarf,64 -R",
        ] {
            sandbox.ok(&format!("{RECORD} {flags} ./work touch 1000"));
            assert_eq!(touches(sandbox, "perf.data"), 1000, "{flags}");
        }
        assert_eq!(
            fs::metadata(sandbox.root().join("perf.data"))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    });
}

#[test]
fn threads_inherit_unless_told_not_to() {
    with_events(|sandbox| {
        for (flags, expected) in [("", 500), ("-i", 200), ("--per-thread", 200)] {
            sandbox.ok(&format!("{RECORD} {flags} ./work touch 200 thread 300"));
            assert_eq!(touches(sandbox, "perf.data"), expected, "{flags}");
        }
    });
}

#[test]
fn running_tasks_are_described() {
    with_events(|sandbox| {
        let running = Running::start(sandbox);
        for (flag, expected) in [("-p", [true, true]), ("-t", [true, false])] {
            sandbox.ok(&format!("{RECORD} {flag} {} sleep 0.5", running.0.id()));
            let script = sandbox.ok("script -F comm,ip,sym");
            let has = |name| {
                script
                    .lines()
                    .any(|line| line.contains(name) && line.ends_with("touch"))
            };
            assert_eq!(["first", "second"].map(has), expected, "{flag}: {script}");
        }
    });
}

#[test]
fn a_recording_of_a_process_ends_with_it() {
    with_events(|sandbox| {
        // ferf must not describe the process in the middle of its exec.
        let start = "mkfifo up; ./work say up control go touch 70 > up & read line < up";
        let record = format!("\"$0\" {RECORD} -p $! --control fifo:ctl,ack");
        let script = format!("{start}; {record} || {{ kill $!; exit 1; }}");
        let ran = sandbox.shell(&script);
        assert!(
            ran.status == Some(0) && ran.stderr.contains("`go` is not a control command"),
            "{ran:?}"
        );
        assert_eq!(touches(sandbox, "perf.data"), 70);
    });
}

#[test]
fn a_pipe_gets_the_recording_and_not_the_commands_output() {
    with_events(|sandbox| {
        let ran = sandbox.shell(&format!(
            "\"$0\" {RECORD} -z -o - ./work say hello touch 400 | \"$0\" script -i - -F ip,sym"
        ));
        assert!(ran.stderr.contains("hello"), "{ran:?}");
        assert_eq!(samples_in(&ran.stdout, "touch"), 400);
    });
}

#[test]
fn statuses_and_signals_are_passed_on() {
    with_events(|sandbox| {
        assert_eq!(sandbox.fails(7, "record -q ./work exit 7"), "");
        sandbox.write("die", "kill -9 $$");
        assert!(sandbox.fails(137, "record sh die").contains("SIGKILL"));
        let stopped = sandbox
            .command(&format!(
                "{RECORD} ./work touch 90 signal-parent 15 sleep 600000"
            ))
            .output()
            .unwrap();
        assert_eq!(stopped.status.signal(), Some(15));
        assert_eq!(touches(sandbox, "perf.data"), 90);
    });
}

#[test]
fn a_failed_start_leaves_the_previous_recording() {
    with_events(|sandbox| {
        let path = sandbox.write("perf.data", "previous");
        assert!(
            sandbox
                .fails(1, "record ./missing")
                .contains("cannot run ./missing")
        );
        assert!(
            sandbox
                .fails(1, "record -p 2147483647")
                .contains("no process")
        );
        assert!(
            sandbox
                .fails(1, "record -o no/folder ./work say ran")
                .contains("cannot create no/folder")
        );
        assert_eq!(
            sandbox
                .shell("ulimit -f 0; \"$0\" record -N ./work say ran")
                .status,
            Some(1)
        );
        fs::create_dir(sandbox.root().join("perf.data.old")).unwrap();
        let ran = sandbox.run("record ./work say ran");
        assert!(
            ran.stdout.is_empty() && ran.stderr.contains("perf.data.old is in the way"),
            "{ran:?}"
        );
        assert_eq!(fs::read_to_string(path).unwrap(), "previous");
        assert!(files_starting(sandbox, ".perf").is_empty());
    });
}

#[test]
fn control_commands_gate_the_samples() {
    with_events(|sandbox| {
        let steps =
            "./work touch 1000 control ping control enable touch 300 control disable touch 1000";
        sandbox.ok(&format!(
            "{RECORD} -D -1 --control fifo:ctl,ack {steps} control stop sleep 600000"
        ));
        assert_eq!(touches(sandbox, "perf.data"), 300);
        let ran = sandbox.shell(&format!(
            "\"$0\" {RECORD} --delay=-1 --control=fd:8,9 {steps} 8<>ctl 9<>ack"
        ));
        assert!(
            ran.status == Some(0) && ran.stderr.contains("Events enabled"),
            "{ran:?}"
        );
        assert_eq!(touches(sandbox, "perf.data"), 300);
        sandbox.ok(&format!("{RECORD} -D 600000 ./work touch 50"));
        assert_eq!(touches(sandbox, "perf.data"), 0);
    });
}

fn touches_by_file(sandbox: &Sandbox, prefix: &str) -> Vec<usize> {
    files_starting(sandbox, prefix)
        .iter()
        .map(|file| touches(sandbox, file))
        .collect::<Vec<_>>()
}

#[test]
fn each_switched_file_is_whole_and_has_its_names() {
    with_events(|sandbox| {
        // The second answer shows that the round in which the signal was seen is over.
        let switch = "signal-parent 12 control ping control ping";
        let steps = format!("./work touch 100 {switch} touch 200 {switch} touch 300");
        sandbox.ok(&format!(
            "{RECORD} --switch-output --control fifo:ctl,ack -o a {steps}"
        ));
        sandbox.ok(&format!(
            "{RECORD} --switch-output --switch-max-files 2 --control fifo:ctl,ack -o b {steps}"
        ));
        fs::remove_file(sandbox.root().join("work")).unwrap();
        fs::remove_dir_all(sandbox.root().join(".debug")).unwrap();
        assert_eq!(
            [
                touches_by_file(sandbox, "a."),
                touches_by_file(sandbox, "b.")
            ],
            [vec![100, 200, 300], vec![200, 300]]
        );
    });
}

#[test]
fn losses_are_counted_to_the_last() {
    with_events(|sandbox| {
        let message = sandbox
            .run(&format!(
                "{RECORD} -m 1 ./work signal-parent 19 touch 5000 \
                 signal-parent 18 sleep 200 touch 1"
            ))
            .stderr;
        let lost: usize = message
            .split("lost ")
            .nth(1)
            .and_then(|rest| rest.split(' ').next()?.parse().ok())
            .expect(&message);
        assert!(
            (5000..5300).contains(&(lost + touches(sandbox, "perf.data"))),
            "{message}"
        );
    });
}

#[test]
fn a_killed_recorder_leaves_its_samples_and_the_build_ids() {
    with_events(|sandbox| {
        for flags in ["", "-z", "--no-buildid-mmap"] {
            let steps = "./work touch 250 control ping control ping signal-parent 9";
            assert_eq!(
                sandbox
                    .run(&format!("{RECORD} {flags} --control fifo:ctl,ack {steps}"))
                    .status,
                None
            );
            let script = sandbox.run("script -F ip,sym");
            assert_eq!(
                (script.status, samples_in(&script.stdout, "touch")),
                (Some(3), 250),
                "{flags}"
            );
            assert!(
                sandbox.run("buildid-list").stdout.contains("/work\n"),
                "{flags}"
            );
            assert!(
                sandbox.run("report -D").stdout.contains("BUILD_ID"),
                "the vDSO has no id in its map: {flags}"
            );
        }
    });
}

#[test]
fn a_file_size_limit_ends_the_recording_with_what_fits() {
    with_events(|sandbox| {
        for flags in ["", "-z"] {
            // With a ring for each CPU, the maps can come after the cut.
            let ran = sandbox.shell(&format!(
                "ulimit -f 64; \"$0\" {RECORD} {flags} --per-thread -N ./work forever x"
            ));
            assert!(
                ran.status == Some(1) && ran.stderr.contains("File too large"),
                "{flags}: {ran:?}"
            );
            let script = sandbox.run("script -F ip,sym");
            assert!(
                script.status == Some(3) && samples_in(&script.stdout, "touch") > 500,
                "{}",
                script.stderr
            );
        }
        // The command gets the signal as it would without ferf.
        assert_eq!(
            sandbox
                .shell("\"$0\" record -qN sh -c 'ulimit -f 0; echo > big'")
                .status,
            Some(128 + 25)
        );
        assert!(
            sandbox
                .run(&format!("{RECORD} --max-size 8K ./work forever x"))
                .stderr
                .contains("size limit reached")
        );
        assert!(touches(sandbox, "perf.data") > 0);
    });
}

#[test]
fn names_outlive_a_binary_that_is_overwritten_during_the_recording() {
    with_events(|sandbox| {
        sandbox.write(
            "steps",
            "./work control ping control ping touch 60; cat /bin/sh > work",
        );
        sandbox.ok(&format!("{RECORD} -N --control fifo:ctl,ack sh steps"));
        assert_eq!(touches(sandbox, "perf.data"), 60);
        assert!(!sandbox.root().join(".debug").exists());
    });
}
