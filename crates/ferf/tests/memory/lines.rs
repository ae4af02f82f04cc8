//! `c2c report`

use std::fs::File;

use base::Endian;
use perfdata::sample::marker;
use perfdata::{Sample, Words};
use testkit::Ran;
use testkit::memory::{Access, source};
use testkit::recording::word_bytes;
use testkit::text::{assert_has, rows};

use crate::{PID, Process};

/// One thread writes `stats.misses`, and two others read `stats.hits` beside it.
fn false_sharing() -> Process {
    let mut process = Process::new();
    process.recording.fork(PID, PID, 101).fork(PID, PID, 102);
    let near = Access {
        tid: 101,
        cpu: 1,
        cycles: 100,
        ..process.access("reader", "stats", 0, source::LOCAL_HITM)
    };
    let far = Access {
        tid: 102,
        cpu: 2,
        cycles: 300,
        source: source::REMOTE_HITM,
        ..near
    };
    process.add(6, near);
    process.add(2, far);
    process.add(
        4,
        Access {
            source: source::L1,
            cycles: 40,
            ..near
        },
    );
    process.add(5, process.access("writer", "stats", 8, source::STORE_MISS));
    process.add(9, process.access("main", "big", 0, source::L2));
    process
}

#[track_caller]
fn total(text: &str, label: &str) -> u64 {
    let line = text
        .lines()
        .find(|line| line.trim_start().starts_with(label));
    line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

/// The rows of the table under this title.
#[track_caller]
fn table(text: &str, title: &str) -> Vec<String> {
    let (_, rest) = text.split_once(title).unwrap();
    let mut rows = rows(rest).split_off(1);
    rows.truncate(
        rows.iter()
            .position(|row| row.starts_with('='))
            .unwrap_or(rows.len()),
    );
    rows.retain(|row| !row.starts_with('-'));
    rows
}

#[test]
fn a_contended_line_has_its_readers_writers_and_fields() {
    let process = false_sharing();
    let text = process.ok("c2c report");
    let totals = [
        "Total records",
        "Load Local HITM",
        "Load Remote HITM",
        "Load L2D hit",
        "Total Shared Cache",
    ];
    assert_eq!(totals.map(|label| total(&text, label)), [26, 6, 2, 9, 1]);

    let [line, reader, writer] = ["stats", "reader", "writer"].map(|it| process.image.address(it));
    assert_eq!(
        table(&text, "Cache Line Table"),
        [format!(
            "0 {line:#x} 0 1 100.00% 8 6 2 19 14 5 0 5 0 0 4 0 0 6 0 2 0 2"
        )]
    );
    assert_eq!(
        table(&text, "Pareto"),
        [
            format!("0 2 6 0 5 0 {line:#x}"),
            format!(
                "100.00% 100.00% 0.00% 0.00% 0.00% 0x0 0 1 {reader:#x} 300 100 40 14 2 [.] reader data \
                 data.c:18 stats.hits 0 1"
            ),
            format!(
                "0.00% 0.00% 0.00% 100.00% 0.00% 0x8 0 1 {writer:#x} 0 0 0 5 1 [.] writer data \
                 data.c:19 stats.misses 0"
            ),
        ]
    );
    assert_has(
        &process.sandbox.run("c2c report").stderr,
        "2 loads that a remote cache answered",
    );
}

#[test]
fn flags_choose_the_rows_and_their_details() {
    let process = false_sharing();
    let by_thread = table(&process.ok("c2c report -c tid"), "Pareto");
    assert_has(&by_thread[1], "0x0 0 1 101:data 0 100 40 10 1 stats.hits 0");
    assert_has(&by_thread[2], "0x0 0 1 102:data 300 0 0 4 1 stats.hits 1");
    assert_eq!(
        table(&process.ok("c2c report -c tid -d rmt"), "Pareto").len(),
        3
    );
    assert_eq!(
        table(&process.ok("c2c report -c tid -d rmt --show-all"), "Pareto").len(),
        4
    );
    assert_has(
        &process.ok("c2c report -N"),
        " 0{ 1  75.0%    n/a}  1{ 1  25.0%    n/a}\n",
    );
    assert_has(&process.ok("c2c report -NN"), " 0{1}  1{2}\n");
    assert!(!process.ok("c2c report --stats").contains("Pareto"));
    assert!(!process.ok("c2c report --no-source").contains("data.c"));
    assert_has(&process.sandbox.run("c2c report -d peer").stderr, "-d tot");
}

#[test]
fn neighbouring_lines_can_be_taken_for_one() {
    let mut process = Process::new();
    for offset in [0, 64] {
        process.add(
            1,
            process.access("reader", "big", offset, source::LOCAL_HITM),
        );
    }
    assert_eq!(total(&process.ok("c2c report"), "Total Shared Cache"), 2);
    assert_eq!(
        total(&process.ok("c2c report --double-cl"), "Total Shared Cache"),
        1
    );
}

#[test]
fn processes_share_a_line_only_through_a_shared_map() {
    let mut process = Process::new();
    process.recording.fork(PID, 200, 200);
    let private = process.access("reader", "stats", 0, source::LOCAL_HITM);
    for (pid, start) in [(PID, 0x1000_0000), (200, 0x2000_0000)] {
        process
            .recording
            .data_map(pid, start, 4096, 0, "/dev/shm/ring");
        process.add(
            1,
            Access {
                pid,
                tid: pid,
                ..private
            },
        );
        process.add(
            5,
            Access {
                pid,
                tid: pid,
                address: start + 0x48,
                ..private
            },
        );
    }
    let lines = table(&process.ok("c2c report"), "Cache Line Table");
    let hitms: Vec<&str> = lines
        .iter()
        .map(|row| row.split(' ').nth(5).unwrap())
        .collect();
    assert_eq!(hitms, ["10", "1", "1"]);
    assert!(lines[0].starts_with("0 0x10000040 "), "{lines:?}");
}

#[test]
fn call_chains_stand_under_their_row() {
    let mut process = Process::new();
    let load = process.access("reader", "stats", 0, source::LOCAL_HITM);
    for caller in ["main", "main", "main", "writer"] {
        let chain = word_bytes(&[marker::USER, load.ip, process.image.address(caller) + 1]);
        let callchain = Words::new(&chain, Endian::NATIVE);
        process.recording.sample_of(
            0,
            Sample {
                callchain,
                ..load.sample()
            },
        );
    }
    assert_eq!(
        table(&process.ok("c2c report"), "Pareto")[2..],
        ["|- 75.00% reader <- main", "|- 25.00% reader <- writer"]
    );
    assert!(!process.ok("c2c report -g none").contains("<-"));
}

#[test]
fn a_pipe_and_any_number_of_workers_give_the_same() {
    let process = false_sharing();
    let text = process.ok("c2c report --workers 1");
    assert_eq!(process.ok("c2c report --workers 4"), text);
    let bytes = process.recording.pipe_bytes(perfdata::Compression::None);
    let pipe = File::open(process.sandbox.write("pipe", bytes)).unwrap();
    assert_eq!(
        Ran::of(process.sandbox.command("c2c report -i -").stdin(pipe)).stdout,
        text
    );
}
