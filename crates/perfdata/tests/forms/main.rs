//! Every form of a recording gives back the records that went into it, and damage costs only what
//! it hit.

mod damage;
mod fields;
mod short_samples;
mod sound;

use base::Endian;
use perfdata::{ChunkSource, Compression, Reader, Remarks, SampleType, features};
use testkit::Recording;
use testkit::recording::event;

const ZSTD: Compression = Compression::Zstd { level: 1 };

fn open(bytes: &[u8]) -> Result<Reader, perfdata::Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Reader::open(file.path())
}

/// The records of the kernel's kinds.
fn read_all(mut reader: Reader) -> (Vec<u8>, Remarks) {
    let mut records = Vec::new();
    while let Some(chunk) = reader.next_chunk().unwrap() {
        for (_, record) in chunk.records() {
            if record.kind.is_from_kernel() {
                records.extend(record.bytes);
            }
        }
    }
    (records, reader.remarks())
}

#[track_caller]
fn assert_whole(bytes: &[u8], recording: &Recording) {
    let reader = open(bytes).unwrap();
    assert_eq!(&reader.header().events[..], recording.events);
    assert_eq!(
        reader.header().features.string(features::OSRELEASE),
        Some(&b"0.0.0-made-up"[..])
    );
    let (records, remarks) = read_all(reader);
    assert_eq!(remarks.damage, []);
    assert!(
        records == recording.records,
        "{} bytes in place of {}",
        records.len(),
        recording.records.len()
    );
}

const SAMPLE_SIZE: usize = 80;

/// `count` samples that do not compress well.
fn samples(endian: Endian, count: u64) -> Recording {
    let mut recording = Recording::new(
        endian,
        vec![
            event("a", 1, SampleType::CALLCHAIN),
            event("b", 2, SampleType::CPU),
        ],
    );
    recording.events[0].group = Some(("pair".into(), 2));
    for index in 0..count {
        let noise = index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1;
        recording.sample(7, 7, &[], &[noise, noise.rotate_left(9) >> 1]);
    }
    assert_eq!(recording.records.len(), count as usize * SAMPLE_SIZE);
    recording
}

fn read_short(bytes: &[u8]) -> (Vec<u8>, Remarks) {
    let mut reader = open(bytes).unwrap();
    reader.allow_short_samples();
    read_all(reader)
}

/// Overwrites the size of the record at `offset`.
fn set_size(recording: &mut Recording, offset: usize, size: usize) {
    let size = recording
        .features
        .endian()
        .u16_bytes(size.try_into().unwrap());
    recording.records[offset + 6..][..2].copy_from_slice(&size);
}
