//! Input that is piped, cut, damaged or read by several workers.

use perfdata::{Body, Compression, RecordKind};
use std::io::Write;
use std::process::Stdio;
use testkit::Recording;

use super::{sandbox, ten_samples};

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
