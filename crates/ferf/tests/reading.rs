//! `report`, `script` and `evlist` on made-up recordings, whose answers are known.

use std::io::Write;
use std::process::Stdio;

use base::Endian;
use perfdata::sample::Branches;
use perfdata::{
    Body, BranchSampleType, Compression, CpuMode, RecordKind, Sample, SampleType, Words,
};
use testkit::recording::{PERIOD, event, word_bytes};
use testkit::{Recording, Sandbox};

const MAIN: u64 = 0xffff_1004;
const WORK: u64 = 0xffff_2008;
const LEAF: u64 = 0xffff_300c;

fn sandbox(recording: &Recording) -> Sandbox {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    recording.save(sandbox.root());
    sandbox
}

fn with_functions(mut recording: Recording) -> Recording {
    recording
        .comm(10, 10, "app")
        .fork(10, 10, 11)
        .comm(10, 11, "helper");
    recording
        .ksymbol(0xffff_1000, 64, "main")
        .ksymbol(0xffff_2000, 64, "work")
        .ksymbol(0xffff_3000, 64, "leaf");
    recording
}

/// Of ten samples, six are in main > work > leaf, two in main > work, one in main > leaf and one in
/// main.
fn ten_samples() -> Recording {
    let mut recording = with_functions(Recording::with_chains());
    let stacks: [(usize, i32, &[u64]); 4] = [
        (6, 10, &[LEAF, WORK, MAIN]),
        (2, 10, &[WORK, MAIN]),
        (1, 11, &[LEAF, MAIN]),
        (1, 11, &[MAIN]),
    ];
    for (index, (count, tid, stack)) in stacks.into_iter().enumerate() {
        recording.at((2 + index as u64) * 1_000_000_000);
        for _ in 0..count {
            recording.sample(10, tid, stack, &[]);
        }
    }
    recording
        .features
        .set_sample_times(2_000_000_000, 5_000_000_000);
    recording
}

fn tidy(text: &str) -> String {
    text.lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Compares without blank lines and the spaces at the ends of lines.
#[track_caller]
fn check(sandbox: &Sandbox, line: &str, expected: &str) {
    let found = tidy(&sandbox.ok(line));
    assert!(found == tidy(expected), "ferf {line}:\n{found}");
}

#[test]
fn children_and_their_graphs() {
    let expected = "
   100.00%    10.00%  [k] main
            |
            ---main
               |
               |--80.00%--work
               |          |
               |           --60.00%--leaf
               |
                --10.00%--leaf
    80.00%    20.00%  [k] work
            |
            |--60.00%--work
            |          leaf
            |
             --20.00%--main
                       work
    70.00%    70.00%  [k] leaf
            |
            ---main
               |
               |--60.00%--work
               |          leaf
               |
                --10.00%--leaf";
    check(
        &sandbox(&ten_samples()),
        "report -q -F overhead_children,overhead,sym",
        expected,
    );
}

#[test]
fn graph_styles_and_thresholds() {
    let sandbox = sandbox(&ten_samples());
    let report = |flags, expected| {
        check(
            &sandbox,
            &format!("report -q -s sym -S leaf {flags}"),
            expected,
        )
    };
    report(
        "--no-children -g folded,count",
        "    70.00%  [k] leaf\n6 leaf;work;main\n1 leaf;main",
    );
    report(
        "--no-children -g folded,20,caller",
        "    70.00%  [k] leaf\n60.00% main;work;leaf",
    );
    report(
        "--no-children -g folded,period --max-stack 1",
        "    70.00%  [k] leaf\n7000 leaf",
    );
    report(
        "--no-children -g none --percentage relative -n",
        "   100.00%             7  [k] leaf",
    );
    report("--percent-limit 71", "");
}

#[test]
fn recursion_counts_once() {
    let mut recording = with_functions(Recording::with_chains());
    recording
        .sample(10, 10, &[LEAF, WORK, WORK, WORK, MAIN], &[])
        .sample(10, 10, &[MAIN], &[]);
    check(
        &sandbox(&recording),
        "report -q -s sym -g none -S work",
        "    50.00%     0.00%  [k] work",
    );
}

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
fn script_layouts() {
    let sandbox = sandbox(&ten_samples());
    let expected = "helper    11     4.000000:       1000 cpu-clock: \n\
        \t        ffff300c leaf+0xc (leaf)\n\
        \t        ffff1004 main+0x4 (main)\n\n";
    assert_eq!(sandbox.ok("script --time 4,4.5"), expected);
    check(
        &sandbox,
        "script -G -S main -F +pid -F -period,-dso --ns",
        "          helper    10/11        5.000000000: cpu-clock:          ffff1004 main+0x4",
    );
    check(
        &sandbox,
        "script -F tid,ip,sym --max-stack 1 -c helper",
        "   11\n\t        ffff300c leaf\n   11\n\t        ffff1004 main",
    );
    check(
        &sandbox,
        "script -F time --tid 11 --reltime",
        "    0.000000:\n    1.000000:",
    );
    let tasks = "
             app PERF_RECORD_COMM: app:10/10
             app PERF_RECORD_FORK(10:11):(10:10)
          helper PERF_RECORD_COMM: helper:10/11";
    check(
        &sandbox,
        "script -F comm --show-task-events --pid 99",
        tasks,
    );
    assert!(sandbox.fails(1, "script -F cpu").contains("have no `cpu`"));
    assert!(
        sandbox
            .fails(2, "script -F smy")
            .contains("did you mean `sym`")
    );
}

#[test]
fn a_return_address_at_the_end_of_a_function_is_still_its_callers() {
    let mut recording = Recording::with_chains();
    recording
        .comm(10, 10, "app")
        .mmap(10, 0x1000, 0x1000, 0, "//anon");
    // The last instruction of `dies` calls a function that does not return.
    recording.sample(10, 10, &[], &[0x1020, 0x1010]);
    let sandbox = sandbox(&recording);
    std::fs::create_dir(sandbox.root().join("tmp")).unwrap();
    sandbox.write(
        "tmp/perf-10.map",
        "1000 10 dies\n1010 10 bystander\n1020 10 abort\n",
    );
    check(
        &sandbox,
        "script -F ip,sym --symfs .",
        "\t            1020 abort\n\t            1010 dies",
    );
}

#[test]
fn branches_in_either_byte_order() {
    for (endian, flags) in [
        (Endian::Little, 1 | 7 << 4),
        (Endian::Big, 1 << 63 | 7 << 44),
    ] {
        let mut recording = with_functions(Recording::new(
            endian,
            vec![event("cycles", 1, SampleType::BRANCH_STACK)],
        ));
        recording.events[0].attr.branch_sample_type = BranchSampleType::ANY;
        let words = word_bytes(&[WORK, LEAF, flags, MAIN, WORK, 0]);
        let branches = Branches {
            hardware_index: 0,
            entries: Words::new(&words, Endian::NATIVE),
        };
        recording.sample_of(
            0,
            Sample {
                mode: CpuMode::Kernel,
                ip: LEAF,
                pid: 10,
                tid: 10,
                period: PERIOD,
                branches,
                ..Sample::default()
            },
        );
        let sandbox = sandbox(&recording);
        check(
            &sandbox,
            "script -F pid,brstack",
            "   10  0xffff2008/0xffff300c/M/-/-/7/  0xffff1004/0xffff2008/-/-/-/0/",
        );
        let rows = "
    50.00%  [k] main       [k] work       N/A
    50.00%  [k] work       [k] leaf       Y";
        check(
            &sandbox,
            "report -q -s symbol_from,symbol_to,mispredict",
            rows,
        );
        check(
            &sandbox,
            "report -q -s sym --no-branch-stack",
            "   100.00%  [k] leaf",
        );
    }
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
fn what_is_passed_over_or_lost_is_said_once() {
    let mut recording = ten_samples();
    recording
        .raw(RecordKind(150), &[0; 8])
        .raw(RecordKind(151), &[])
        .body(10, 10, &Body::Lost { id: 1, count: 30 });
    let ran = sandbox(&recording).run("report");
    assert_eq!(ran.status, Some(0));
    assert!(ran.stdout.contains("# Total Lost Samples: 30"));
    assert_eq!(
        ran.stderr
            .matches("2 records of unknown type (150, 151)")
            .count(),
        1,
        "{}",
        ran.stderr
    );
    assert!(
        ran.stderr.contains("lost 30 samples (75.00%)"),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_cut_file_gives_its_whole_samples_and_status_3() {
    let recording = ten_samples();
    let sandbox = sandbox(&ten_samples());
    let bytes = recording.file_bytes(Compression::None);
    let data_end = bytes
        .windows(recording.records.len())
        .position(|window| window == recording.records)
        .unwrap()
        + recording.records.len();
    sandbox.write("cut.data", &bytes[..data_end - 1]);
    let ran = sandbox.run("script -i cut.data -F tid");
    assert_eq!((ran.status, ran.stdout.lines().count()), (Some(3), 9));
    let place = format!(
        "cut.data is damaged after {0} bytes, at offset {0:#x}:",
        data_end - 72
    );
    assert!(ran.stderr.contains(&place), "{}", ran.stderr);
    sandbox.write("text.data", "app 10 1.0: cycles:\n");
    assert!(
        sandbox
            .fails(1, "report -i text.data")
            .contains("text.data: not a perf.data recording")
    );
    assert!(
        sandbox
            .fails(1, "report -i absent.data")
            .contains("absent.data: No such file")
    );
}

#[test]
fn standard_input_takes_either_form() {
    let recording = ten_samples();
    let sandbox = sandbox(&ten_samples());
    let expected = sandbox.ok("script");
    for bytes in [
        recording.pipe_bytes(Compression::Zstd { level: 1 }),
        recording.file_bytes(Compression::None),
    ] {
        let mut child = sandbox
            .command("script -i -")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        assert_eq!(
            String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(),
            expected
        );
    }
}

/// The same numbers on every run.
fn noise(mut state: u64) -> impl FnMut() -> u64 {
    move || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        state >> 33
    }
}

#[test]
fn output_does_not_depend_on_the_number_of_workers() {
    let mut recording = Recording::with_chains();
    let mut next = noise(1);
    for index in 0..40 {
        _ = recording.ksymbol(0xffff_0000 + index * 64, 64, format!("f{}", index % 30))
    }
    for index in 0..30_000 {
        let stack: Vec<u64> = (0..1 + next() % 4)
            .map(|_| 0xffff_0000 + next() % (42 * 64))
            .collect();
        recording.sample(1 + index % 3, 1 + index % 3, &stack, &[]);
        if index % 5000 == 0 {
            recording.round();
        }
    }
    let sandbox = sandbox(&recording);
    for line in ["report -g graph,0.05", "script"] {
        assert!(
            sandbox.ok(&format!("{line} --workers 1"))
                == sandbox.ok(&format!("{line} --workers 4")),
            "{line}"
        );
    }
}

#[test]
fn no_mutation_of_a_recording_crashes_a_command() {
    let mut recording = ten_samples();
    let mut next = noise(2);
    recording
        .mmap(
            -1,
            0xffff_8000,
            0x1000,
            0xffff_8000,
            "[kernel.kallsyms]_text",
        )
        .mmap(10, 0x1000, 0x1000, 0, "/no/such/file");
    recording
        .round()
        .sample(10, 10, &[0xffff_8010], &[0x1010])
        .exit(10, 10);
    let sandbox = sandbox(&recording);
    let originals = [
        recording.file_bytes(Compression::None),
        recording.pipe_bytes(Compression::None),
        recording.file_bytes(Compression::Zstd { level: 1 }),
    ];
    let lines = [
        "report --header -I",
        "script --show-mmap-events",
        "report -D",
        "report --tasks",
        "inject -o out.data",
    ];
    for round in 0..300 {
        let mut bytes = originals[round % originals.len()].clone();
        for _ in 0..1 + next() % 6 {
            let at = next() as usize % bytes.len();
            let len = [1, 1, 2, 8][next() as usize % 4];
            let value = [0, 0xff, 0x7f, next() as u8][next() as usize % 4];
            for byte in bytes.iter_mut().skip(at).take(len) {
                *byte = value;
            }
        }
        sandbox.write("perf.data", bytes);
        let ran = sandbox.run(lines[round % lines.len()]);
        assert!(
            matches!(ran.status, Some(0 | 1 | 3)),
            "round {round}: {:?} {}",
            ran.status,
            ran.stderr
        );
    }
}

#[test]
fn kvm_says_when_no_sample_is_a_guests() {
    let sandbox = testkit::Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let mut recording = Recording::with_chains();
    recording
        .exec(7, "program")
        .sample(7, 7, &[], &[0x1000])
        .save(sandbox.root());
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
fn latency_is_the_share_of_the_time_on_the_clock() {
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
        assert_eq!(
            table.split_whitespace().collect::<Vec<_>>().join(" "),
            expected,
            "{flags}"
        );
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
fn parents_and_ignored_callees() {
    let sandbox = sandbox(&ten_samples());
    for (flags, expected) in [
        (
            "-s parent -p ^(work|leaf) --no-children",
            "70.00% leaf 20.00% work 10.00% [other]",
        ),
        (
            "-F overhead,parent -p ^(work|leaf)",
            "80.00% work 10.00% leaf 10.00% [other]",
        ),
        (
            "-s sym -p ork -x --no-children",
            "60.00% [k] leaf work 20.00% [k] work work",
        ),
        ("-s sym -p ork -x -S main", "80.00% 0.00% [k] main work"),
        ("-s parent --no-children", "100.00% [other]"),
        (
            "-s sym --ignore-callees work",
            "100.00% 10.00% [k] main 80.00% 80.00% [k] work 10.00% 10.00% [k] leaf",
        ),
        (
            "-s sym --ignore-callees work|main --no-children -g folded,count",
            "100.00% [k] main 10 main",
        ),
    ] {
        let table = sandbox.ok(&format!("report -q -g none {flags}"));
        let words: Vec<&str> = table.split_whitespace().collect();
        assert_eq!(words.join(" "), expected, "{flags}");
    }
    assert!(sandbox.fails(2, "report -p (").contains("--parent"));

    let flat = Recording::new(Endian::Little, vec![event("e", 1, SampleType::empty())]);
    flat.save(sandbox.root());
    assert!(sandbox.fails(1, "report -x").contains("record with -g"));
}

#[test]
fn unresolved_samples_and_frames_can_be_left_out() {
    const STRAY: u64 = 0xffff_9000;
    let mut recording = with_functions(Recording::with_chains());
    recording.sample(10, 10, &[LEAF, STRAY, MAIN], &[]);
    recording.sample(10, 10, &[STRAY, MAIN], &[]);
    check(
        &sandbox(&recording),
        "report -q -U -s sym --no-children -g folded,count",
        "   100.00%  [k] leaf\n1 leaf;main",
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

#[test]
fn the_one_script_of_perf_that_ferf_has() {
    let sandbox = sandbox(&ten_samples());
    let page = sandbox.ok("export --format html");
    for (line, file) in [
        ("script report flamegraph", "flamegraph.html"),
        ("script report flamegraph -i perf.data -- -o other", "other"),
    ] {
        sandbox.ok(line);
        assert!(std::fs::read_to_string(sandbox.root().join(file)).unwrap() == page);
    }
    assert!(
        sandbox
            .fails(2, "script report syscall-counts")
            .contains("ferf export")
    );
    assert!(
        sandbox
            .fails(2, "script -s x.py")
            .contains("perf's --script (-s)")
    );
}

#[test]
fn a_branch_history_leads_back_from_the_sample() {
    const START: u64 = 0xffff_4004;
    let mut sampled = event(
        "cycles",
        1,
        SampleType::CALLCHAIN | SampleType::BRANCH_STACK,
    );
    sampled.attr.branch_sample_type = BranchSampleType::ANY;
    let mut recording = with_functions(Recording::new(Endian::NATIVE, vec![sampled]));
    recording.ksymbol(0xffff_4000, 64, "start");
    // main calls work, which turns a loop and calls leaf. The newest branch is first.
    let chain = word_bytes(&[
        perfdata::sample::marker::KERNEL,
        LEAF,
        WORK + 37,
        MAIN + 5,
        START,
    ]);
    for turns in [2, 5] {
        let mut branches = vec![WORK + 32, LEAF - 12, 0];
        branches.extend([WORK + 16, WORK, 0].repeat(turns));
        branches.extend([MAIN, WORK - 8, 0]);
        let entries = word_bytes(&branches);
        let sample = Sample {
            mode: CpuMode::Kernel,
            ip: LEAF,
            pid: 10,
            tid: 10,
            period: PERIOD,
            callchain: Words::new(&chain, Endian::NATIVE),
            branches: Branches {
                hardware_index: 0,
                entries: Words::new(&entries, Endian::NATIVE),
            },
            ..Sample::default()
        };
        recording.sample_of(0, sample);
    }
    let report = sandbox(&recording).ok("report -q --branch-history -g folded,count,function");
    let history = "2 leaf;leaf;work;work;work;work;main;start";
    assert!(report.lines().any(|line| line == history), "{report}");

    let without = sandbox(&ten_samples()).fails(1, "report --branch-history");
    assert!(without.contains("record with -b"), "{without}");
}

#[test]
fn a_recording_converts_to_perfs_json() {
    let sandbox = sandbox(&ten_samples());
    sandbox.ok("data convert --to-json out.json");
    assert!(
        sandbox
            .fails(1, "data convert --to-json out.json")
            .contains("--force")
    );
    for (flags, count) in [("", 10), ("--time 4,", 2), ("--time 9,", 0)] {
        let text = sandbox.ok(&format!("data convert --to-json - {flags}"));
        let document: serde_json::Value = serde_json::from_str(&text).unwrap();
        let samples = document["samples"].as_array().unwrap();
        assert_eq!(samples.len(), count, "{flags}");
        if let [.., sample, _] = &samples[..] {
            assert_eq!(sample["comm"], "helper");
            assert_eq!(sample["callchain"][0]["ip"], "0xffff300c");
            assert_eq!(sample["callchain"][1]["symbol"], "main");
        }
    }
}
