//! Recordings that were killed, cut or partly overwritten.

use base::{BuildId, MachineId};
use perfdata::{BuildIdEntry, Compression, CpuMode};

use super::{READERS, SAMPLES, recording, sandbox};

/// Of a sample of [`recording`].
const SAMPLE_SIZE: usize = 80;

/// The file, and where its records end.
fn whole() -> (Vec<u8>, usize) {
    let mut recording = recording();
    let mode = CpuMode::User;
    let machine = MachineId::HOST;
    let id = BuildId::new(&[1; 20]);
    recording.features.set_build_ids([BuildIdEntry {
        mode,
        machine,
        id,
        path: b"/no/such/app",
    }]);
    let bytes = recording.file_bytes(Compression::None);
    let len = recording.records.len();
    let start = bytes
        .windows(len)
        .position(|window| window == recording.records)
        .unwrap();
    (bytes, start + len)
}

/// Each with the offset of the damage, and the number of whole samples.
fn damaged() -> [(Vec<u8>, usize, usize); 3] {
    let (bytes, end) = whole();
    let mut killed = bytes[..end - 1].to_vec();
    let mut overwritten = bytes.clone();
    // The size of the data, and the bitmap of features, are written last.
    killed[48..56].fill(0);
    killed[72..104].fill(0);
    overwritten[end - 50 * SAMPLE_SIZE..][..2 * SAMPLE_SIZE].fill(0);
    [
        (bytes[..end - 1].to_vec(), end - SAMPLE_SIZE, SAMPLES - 1),
        (killed, end - SAMPLE_SIZE, SAMPLES - 1),
        (overwritten, end - 50 * SAMPLE_SIZE, SAMPLES - 2),
    ]
}

#[test]
fn every_reader_gives_the_offset_and_status_3() {
    let sandbox = sandbox();
    for (bytes, offset, _) in damaged() {
        sandbox.write("in", bytes);
        for line in READERS.iter().chain(&["archive in"]) {
            let said = sandbox.fails(3, line);
            assert!(
                said.contains(&format!(
                    "in is damaged after {offset} bytes, at offset {offset:#x}:"
                )),
                "{line}: {said}"
            );
        }
    }
}

#[test]
fn the_loss_of_one_byte_is_seen_from_the_header_alone() {
    let sandbox = sandbox();
    let (bytes, _) = whole();
    sandbox.write("in", &bytes[..bytes.len() - 1]);
    for line in READERS.iter().chain(&[
        "evlist -i in",
        "buildid-list -i in",
        "report --header-only -i in",
    ]) {
        assert!(
            sandbox.fails(3, line).contains("in is damaged after "),
            "{line}"
        );
    }
}

#[test]
fn inject_keeps_every_whole_sample() {
    let sandbox = sandbox();
    for (bytes, _, samples) in damaged() {
        sandbox.write("in", bytes);
        sandbox.fails(3, "inject -i in -o mended");
        let mended = sandbox.ok("script -i mended -G -F time,ip");
        assert_eq!(
            (mended.lines().count(), &mended),
            (samples, &sandbox.run("script -i in -G -F time,ip").stdout)
        );
    }
}
