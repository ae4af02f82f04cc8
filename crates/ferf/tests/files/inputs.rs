//! Recordings as people pass them around, and files that are none.

use std::fs;
use std::io::Write;

use perfdata::Compression;

use super::{READERS, SAMPLES, recording, sandbox};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .unwrap()
}

fn crc(part: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(part);
    crc.sum().to_le_bytes()
}

fn varint(size: usize) -> [u8; 3] {
    [
        size as u8 | 0x80,
        (size >> 7) as u8 | 0x80,
        (size >> 14) as u8,
    ]
}

/// One stored chunk, since ferf is built without an encoder.
fn xz(bytes: &[u8]) -> Vec<u8> {
    let checked = |part: &[u8]| [part, &crc(part)].concat();
    assert!((1 << 14..1 << 16).contains(&bytes.len()));
    let chunk = [
        &[1][..],
        &(bytes.len() as u16 - 1).to_be_bytes(),
        bytes,
        &[0],
    ]
    .concat();
    let mut block = [checked(&[2, 0, 0x21, 1, 16, 0, 0, 0]), chunk].concat();
    let index = checked(&[&[0, 1][..], &varint(block.len()), &varint(bytes.len())].concat());
    block.resize(block.len().next_multiple_of(4), 0);
    let footer = [2, 0, 0, 0, 0, 0];
    [
        &b"\xfd7zXZ\0"[..],
        &checked(&[0, 0]),
        &block,
        &index,
        &crc(&footer),
        &footer,
        b"YZ",
    ]
    .concat()
}

#[test]
fn every_wrapper_comes_in_every_way() {
    let sandbox = sandbox();
    let recording = recording();
    let expected = sandbox.ok("script");
    for bytes in [
        recording.file_bytes(Compression::None),
        recording.pipe_bytes(Compression::None),
    ] {
        let zstd = |part| zstd::encode_all(part, 1).unwrap();
        let (head, tail) = bytes.split_at(999);
        let padded = [gzip(head), gzip(tail), vec![0; 513]].concat();
        let parallel = [
            b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec(),
            zstd(head),
            zstd(tail),
        ]
        .concat();
        for wrapped in [
            padded,
            [xz(&bytes), vec![0; 3]].concat(),
            parallel,
            bytes.clone(),
        ] {
            sandbox.write("in", wrapped);
            for script in [
                "$0 script -i in",
                "$0 script -i - < in",
                "cat in | $0 script",
                "cat in | $0 script -i /dev/fd/9 9<&0 </dev/null",
                "mkdir -p folder; cp in folder/perf.data; $0 script -i folder",
                "mkdir -p case/perf.data; cp in case/perf.data/data; $0 script -i case",
                "$0 archive in -o packed; $0 script -i packed",
                "$0 script -i - < packed",
                "cat packed | $0 script",
                "cat packed | $0 inject -b | $0 script",
                "cat in | $0 inject -b | $0 script",
            ] {
                let ran = sandbox.shell(script);
                assert!(
                    ran.status == Some(0) && ran.stdout == expected,
                    "{script}: {}",
                    ran.stderr
                );
            }
        }
    }
}

#[test]
fn a_wrapper_that_is_cut_or_fails_its_checksum_gives_what_it_has() {
    let sandbox = sandbox();
    let recording = recording();
    let all = sandbox.ok("script -G -F ip");
    for bytes in [
        recording.file_bytes(Compression::None),
        recording.pipe_bytes(Compression::None),
    ] {
        let mut altered = gzip(&bytes);
        let checksum = altered.len() - 8;
        altered[checksum] ^= 1;
        let cut = |packed: Vec<u8>| packed[..packed.len() * 3 / 4].to_vec();
        for (wrapped, said, least) in [
            (cut(gzip(&bytes)), "its compression is cut off", SAMPLES / 4),
            (cut(xz(&bytes)), "its compression is cut off", SAMPLES / 2),
            (altered, "may be altered too", SAMPLES),
        ] {
            sandbox.write("in", wrapped);
            let ran = sandbox.run("script -G -F ip -i in");
            assert!(
                ran.status == Some(3) && ran.stderr.contains(said),
                "{ran:?}"
            );
            assert!(
                all.starts_with(&ran.stdout) && ran.stdout.lines().count() >= least,
                "{ran:?}"
            );
        }
    }
}

fn run_every_reader(sandbox: &testkit::Sandbox) {
    for line in READERS {
        sandbox.ok(line);
    }
}

#[test]
fn every_reader_takes_a_wrapper_a_folder_and_an_archive() {
    let sandbox = sandbox();
    let input = sandbox.root().join("in");
    let plain = sandbox.root().join("perf.data");
    sandbox.write("in", gzip(&fs::read(&plain).unwrap()));
    run_every_reader(&sandbox);
    sandbox.ok("archive -o in");
    run_every_reader(&sandbox);
    fs::remove_file(&input)
        .and_then(|()| fs::create_dir(&input))
        .unwrap();
    fs::copy(plain, input.join("perf.data")).unwrap();
    run_every_reader(&sandbox);
}

#[test]
fn every_reader_names_what_is_no_recording() {
    let sandbox = sandbox();
    let text = sandbox.ok("script");
    for (bytes, said) in [
        (text.as_bytes(), "is text"),
        (b"\x7fELF\x02\x01\x01\0", "ELF file"),
        (b"", "is empty"),
    ] {
        sandbox.write("in", bytes);
        // `buildid-list` takes an ELF file too.
        for line in READERS
            .iter()
            .filter(|line| !line.starts_with("buildid-list") || said != "ELF file")
        {
            assert!(sandbox.fails(1, line).contains(said), "{line}");
        }
    }
}
