//! `report`'s keys, filters and lists.

use base::Endian;
use perfdata::{Body, CpuMode, Sample, SampleType};
use testkit::Recording;
use testkit::recording::{PERIOD, event};
use testkit::text::single_spaced;

use super::{LEAF, MAIN, WORK, check, sandbox, ten_samples, with_functions};

#[test]
fn keys_and_filters() {
    let sandbox = sandbox(&ten_samples());
    let report = |flags, expected| {
        check(
            &sandbox,
            &format!("report -q -g none --no-children {flags}"),
            expected,
        )
    };
    report(
        "-s tid",
        "    80.00%       10:app\n    20.00%       11:helper",
    );
    report("-s tgid -t ,", " 100.00%,     10:app");
    report(
        "-s sym --tid 11",
        "    10.00%  [k] leaf\n    10.00%  [k] main",
    );
    report(
        "-s sym -c helper --symbol-filter ea",
        "    10.00%  [k] leaf",
    );
    report(
        "-s sym --time 3,4.5",
        "    66.67%  [k] work\n    33.33%  [k] leaf",
    );
    report("-s sym --time 90%-100%", "   100.00%  [k] main");
    report(
        "-F time,sample --time-quantum 2s",
        "  2.000000                 8\n  4.000000                 2",
    );
    report(
        "-s comm,sym -H --percent-limit 15",
        "
    80.00%     app
       60.00%     [k] leaf
       20.00%     [k] work
    20.00%     helper
     no entry >= 15.00%",
    );
    assert!(
        sandbox
            .fails(0, "report -S absent")
            .contains("no sample of perf.data passes the filters")
    );
    assert!(sandbox.fails(1, "report -C 0").contains("--sample-cpu"));
    assert!(
        sandbox
            .fails(2, "report -s sybmol")
            .contains("did you mean `symbol`")
    );
    assert!(sandbox.fails(2, "report -g sideways").contains("sideways"));
    assert!(
        sandbox
            .fails(2, "report --total-cycles")
            .contains("--total-cycles")
    );
}

#[test]
fn groups_stand_side_by_side() {
    let events = vec![
        event("one", 1, SampleType::empty()),
        event("two", 2, SampleType::empty()),
    ];
    let mut recording = with_functions(Recording::new(Endian::Little, events));
    for (event, ip) in [(0, MAIN), (1, MAIN), (1, LEAF)] {
        recording.sample_of(
            event,
            Sample {
                mode: CpuMode::Kernel,
                ip,
                pid: 10,
                tid: 10,
                period: PERIOD,
                ..Sample::default()
            },
        );
    }
    let sandbox = sandbox(&recording);
    check(
        &sandbox,
        "report -q -s sym --group",
        "   100.00%  50.00%  [k] main\n     0.00%  50.00%  [k] leaf",
    );
    check(
        &sandbox,
        "report -q -s sym",
        "   100.00%  [k] main\n    50.00%  [k] leaf\n    50.00%  [k] main",
    );
    check(
        &sandbox,
        "evlist -F",
        "one: sample_period=1000\ntwo: sample_period=1000",
    );
}

#[test]
fn kvm_says_when_no_sample_is_a_guests() {
    let mut recording = Recording::with_chains();
    recording.exec(7, "program").sample(7, 7, &[], &[0x1000]);
    let sandbox = sandbox(&recording);
    assert!(
        sandbox
            .run("kvm report -i perf.data")
            .stderr
            .contains("perf.data has no samples of a guest")
    );
    assert!(
        !sandbox
            .run("kvm --host report -i perf.data")
            .stderr
            .contains("no samples")
    );
}

fn switch(out: bool) -> Body<'static> {
    Body::Switch(perfdata::Switch {
        out,
        preempted: false,
        other: None,
    })
}

/// `work` has six samples on two threads at once, and then `leaf` two on one.
#[test]
fn latency_is_the_share_of_wall_clock_time() {
    let mut recording = with_functions(Recording::with_chains());
    assert!(
        sandbox(&recording)
            .fails(1, "report --latency")
            .contains("record with --latency")
    );
    recording.events[0].attr.flags |= perfdata::AttrFlags::CONTEXT_SWITCH;
    recording
        .features
        .set_command_line(&["ferf", "record", "--latency"]);
    recording
        .body(10, 10, &switch(false))
        .body(10, 11, &switch(false));
    for tid in [10, 11].repeat(3) {
        recording.sample(10, tid, &[WORK, MAIN], &[]);
    }
    recording
        .body(10, 11, &switch(true))
        .body(10, 11, &switch(false))
        .exit(10, 11);
    recording
        .sample(10, 10, &[LEAF, MAIN], &[])
        .sample(10, 10, &[LEAF, MAIN], &[]);
    let sandbox = sandbox(&recording);
    for (flags, expected) in [
        (
            "--no-children -s sym",
            "75.00% 60.00% [k] work 25.00% 40.00% [k] leaf",
        ),
        (
            "--latency -s sym -S main",
            "100.00% 100.00% 0.00% 0.00% [k] main",
        ),
        ("--no-children -s latency,parallelism", "60.00% 2 40.00% 1"),
        ("-F sample,sym --parallelism 2-4", "6 [k] work"),
    ] {
        let table = sandbox.ok(&format!("report -q -g none {flags}"));
        assert_eq!(single_spaced(&table), expected, "{flags}");
    }
}

#[test]
fn an_empty_list_selects_nothing() {
    let sandbox = sandbox(&ten_samples());
    sandbox.write("empty", "");
    sandbox.write("blank", "\u{feff}\r\n  \n");
    for flag in ["--symbols", "--dsos", "--comms"] {
        for list in ["file://empty", "file://blank", ","] {
            for command in [
                "report -q",
                "script",
                "export --format folded",
                "export --format json",
            ] {
                check(&sandbox, &format!("{command} {flag} {list}"), "");
            }
            check(
                &sandbox,
                &format!("diff -q perf.data perf.data {flag} {list}"),
                "",
            );
        }
    }
    let said = sandbox.fails(0, "report -S file://empty");
    assert!(
        said.contains("no sample of perf.data passes the filters"),
        "{said}"
    );
    let with_one_more = "report -q -s sym -g none --no-children -S file://empty,leaf";
    check(&sandbox, with_one_more, "    70.00%  [k] leaf");
}

#[test]
fn command_lines_tell_processes_of_one_name_apart() {
    let mut recording = with_functions(Recording::with_chains());
    let said = sandbox(&recording).fails(1, "report -s cmdline");
    assert!(said.contains("`cmdline` needs command lines"), "{said}");

    // Process 20 runs two programs, and 21 ended before its command line was read.
    for (second, pid, samples) in [(2, 20, 5), (3, 20, 3), (4, 21, 2)] {
        recording.at(second * 1_000_000_000).exec(pid, "cc1");
        for _ in 0..samples {
            recording.sample(pid, pid, &[MAIN], &[]);
        }
    }
    let line = |during, arguments: &[u8]| perfdata::CommandLine {
        pid: 20,
        during,
        arguments: arguments.to_vec(),
    };
    recording.features.set_process_command_lines(&[
        line(2_000_000_000..3_000_000_000, b"cc1\0a.c\0"),
        line(3_000_000_000..u64::MAX, b"cc1\0b\n.c\0\0\0"),
    ]);

    let sandbox = sandbox(&recording);
    check(
        &sandbox,
        "report -q -g none --no-children -s cmdline",
        "    50.00%  cc1 a.c\n    30.00%  cc1 b\\x0a.c\n    20.00%  [cc1]",
    );
    let tasks = sandbox.ok("report --tasks");
    assert!(
        tasks.contains("|cc1  cc1 b\\x0a.c\n") && tasks.contains("|cc1\n"),
        "{tasks}"
    );
}

#[test]
fn maps_are_inherited_covered_and_dropped_by_exec() {
    let mut recording = Recording::with_chains();
    recording.comm(10, 10, "app");
    recording.mmap(10, 0x1000, 0x3000, 0, "/wide");
    recording.fork(10, 20, 20).fork(10, 30, 30).exec(30, "new");
    recording.mmap(10, 0x2000, 0x1000, 0x500, "/narrow");

    let text = sandbox(&recording).ok("report --mmaps");
    let lines: Vec<&str> = text.lines().skip(2).map(str::trim).collect();
    assert_eq!(
        lines,
        [
            "10       10       -1 |app",
            "1000-2000 r-xp 00000000 0 /wide",
            "2000-3000 r-xp 00000500 0 /narrow",
            "3000-4000 r-xp 00002000 0 /wide",
            "20       20       10 | app",
            "1000-4000 r-xp 00000000 0 /wide",
            "30       30       10 | new",
        ]
    );
}
