//! Counts, sizes, templates and paths that a recording brings.

use base::Endian;
use perfdata::{Compression, CpuMode, EventAttr, RecordKind, Sample, SampleType, attr, features};
use testkit::little_endian::u64s;
use testkit::recording::{PERIOD, event};
use testkit::{Recording, Sandbox};

use super::{CODE, FERF, GIB, SMALL, capped, sampled_in, says, with_data, with_recording, zstd};

#[test]
fn counts_and_sizes_in_a_header() {
    let plain = sampled_in("/absent", 0).file_bytes(Compression::None);
    let with_word =
        |at: usize, value: u64| [&plain[..at], &u64s(&[value]), &plain[at + 8..]].concat();
    says(
        &with_data(with_word(32, 1 << 60)),
        SMALL,
        "report",
        1,
        "reaches past the end of the file",
    );
    let word = |at| Endian::Little.u64_at(&plain, at).unwrap() as usize;
    says(
        &with_data(with_word(word(40) + word(48) + 8, 1 << 60)),
        SMALL,
        "report",
        3,
        "feature sections are cut off",
    );

    // Each of 2,000 events claims the whole file as its list of ids.
    let attr = EventAttr::default().encode(64, Endian::Little);
    let len = 1 << 20;
    let mut shared = u64s(&[
        word(0) as u64,
        104,
        80,
        104,
        80 * 2000,
        len,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
    ]);
    shared.extend([attr.clone(), u64s(&[0, len])].concat().repeat(2000));
    shared.resize(len as usize, 0);
    says(
        &with_data(shared),
        SMALL,
        "report",
        1,
        "twice the file's size",
    );

    let mut pipe = Recording::with_chains();
    for _ in 0..1 << 16 {
        pipe.raw(RecordKind::ATTR, &attr);
    }
    says(
        &with_data(pipe.pipe_bytes(Compression::None)),
        SMALL,
        "report",
        1,
        "perf.data: it has over 65536 events, which is past ferf's limit",
    );

    let mut pipe = Recording::with_chains();
    pipe.raw(RecordKind::TRACING_DATA, &u64s(&[GIB]));
    let formats = zstd(&pipe.pipe_bytes(Compression::None), 0, GIB);
    says(
        &with_data(formats),
        SMALL,
        "report",
        3,
        "cannot be read whole",
    );
}

#[test]
fn many_small_parts_take_no_quadratic_time() {
    let mut recording = Recording::with_chains();
    recording.events[0].ids = (1..500_000).collect();
    for _ in 0..200_000 {
        recording.raw(RecordKind::EVENT_UPDATE, &u64s(&[2, 0, b'x'.into()]));
    }
    assert_eq!(
        capped(&with_recording(&recording), SMALL, "evlist").stdout,
        "cpu-clock\n"
    );

    let mut recording = sampled_in("/absent", 0);
    recording.features.set(
        features::FERF,
        [u64s(&[1]), vec![0; 8 << 20], vec![1]].concat(),
    );
    says(
        &with_recording(&recording),
        SMALL,
        "report",
        0,
        "the names in the recording are not used: it is damaged",
    );
}

#[test]
fn a_print_template_that_nests_prints_its_fields() {
    let mut event = event("test:deep", 1, SampleType::RAW);
    (event.attr.kind, event.attr.config) = (attr::TYPE_TRACEPOINT, 7);
    let mut data = tracefmt::TracingData::new(4096, Vec::new(), Vec::new(), Vec::new());
    let value = format!("{}REC->n{}", "(".repeat(400_000), ")".repeat(400_000));
    let format = format!(
        "name: deep\nID: 7\nfield:u8 n; offset:0; size:1; signed:0;\nprint fmt: \"got %d\", {value}"
    );
    data.add(b"test", format.into());
    let mut recording = Recording::new(Endian::Little, vec![event]);
    recording
        .features
        .set(features::TRACING_DATA, data.to_bytes());
    recording.sample_of(
        0,
        Sample {
            mode: CpuMode::User,
            period: PERIOD,
            raw: &[42],
            ..Sample::default()
        },
    );
    assert_eq!(
        capped(&with_recording(&recording), SMALL, "script -F trace")
            .stdout
            .trim(),
        "n=42"
    );
}

#[test]
fn fifos_devices_and_the_kernels_files_are_not_opened() {
    let sandbox = Sandbox::new(FERF);
    sandbox.prepare("mkfifo fifo jit-10.dump wheel.ko");
    let path = |name| sandbox.root().join(name).display().to_string();
    let mut recording = Recording::with_chains();
    let paths = [
        path("fifo"),
        "/dev/full".into(),
        "/proc/self/pagemap".into(),
        path("jit-10.dump"),
        "//anon".into(),
    ];
    for (start, path) in (CODE..).step_by(0x1000).zip(&paths) {
        recording
            .mmap(10, start, 0x1000, 0, path)
            .sample(10, 10, &[], &[start]);
    }
    recording
        .mmap(-1, 0xffff_0000, 0x1000, 0, path("wheel.ko"))
        .sample(10, 10, &[0xffff_0000], &[]);
    recording.save(sandbox.root());
    let said = capped(&sandbox, SMALL, "report -v").stderr;
    for path in paths[..4].iter().chain([&path("wheel.ko")]) {
        assert!(
            said.contains(&format!(" {path}: not a regular file")),
            "{path}: {said}"
        );
    }
    for line in [
        "script -F +srcline",
        "archive -o packed",
        "inject -i perf.data -b --jit -o out.data",
    ] {
        says(&sandbox, SMALL, line, 0, "");
    }
}
