//! Files, pipes and folders that are whole.

use base::Endian;
use perfdata::{ChunkSource, Compression, Reader, RecordKind};
use std::io::Write;

use super::{SAMPLE_SIZE, ZSTD, assert_whole, open, read_all, samples};

#[test]
fn files_and_pipes_in_either_order_compressed_or_not() {
    for recording in [
        samples(Endian::Little, 20_000),
        samples(Endian::Big, 100),
        samples(Endian::Little, 0),
    ] {
        for compression in [Compression::None, ZSTD] {
            assert_whole(&recording.file_bytes(compression), &recording);
            assert_whole(&recording.pipe_bytes(compression), &recording);
        }
    }
}

#[test]
fn compression_around_the_file() {
    let recording = samples(Endian::Little, 100);
    for bytes in [
        recording.file_bytes(Compression::None),
        recording.pipe_bytes(Compression::None),
    ] {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&bytes).unwrap();
        assert_whole(&gzip.finish().unwrap(), &recording);
        assert_whole(&zstd::encode_all(&bytes[..], 1).unwrap(), &recording);
    }
}

#[test]
fn one_zstd_stream_cut_anywhere_into_both_kinds_of_record() {
    let plain = samples(Endian::Little, 9000);
    let mut packed = samples(Endian::Little, 0);
    for (index, piece) in zstd::encode_all(&plain.records[..], 1)
        .unwrap()
        .chunks(30_001)
        .enumerate()
    {
        let mut padded = [&(piece.len() as u64).to_le_bytes(), piece].concat();
        padded.resize(padded.len().next_multiple_of(8), 0);
        if index % 2 == 0 {
            packed.raw(RecordKind::COMPRESSED, piece)
        } else {
            packed.raw(RecordKind::COMPRESSED2, &padded)
        }
        .round();
    }
    assert_whole(&packed.file_bytes(Compression::None), &plain);
}

#[test]
fn hardware_trace_and_unknown_records_are_passed_over() {
    let plain = samples(Endian::Little, 2);
    let mut mixed = samples(Endian::Little, 0);
    mixed
        .raw(
            RecordKind::AUXTRACE,
            &[&1_000_000u64.to_le_bytes()[..], &[0; 32]].concat(),
        )
        .records
        .extend(vec![9; 1_000_000]);
    mixed
        .raw(RecordKind(200), &[1; 8])
        .raw(RecordKind(0x7fff_0000), &[1; 4])
        .records
        .extend(&plain.records);
    let bytes = mixed.file_bytes(Compression::None);
    assert_whole(&bytes, &plain);
    assert_eq!(
        read_all(open(&bytes).unwrap()).1.hardware_trace_bytes,
        1_000_000
    );
}

#[test]
fn a_folder_gives_the_records_of_all_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let recording = samples(Endian::Little, 3);
    let mut main = samples(Endian::Little, 0).file_bytes(Compression::None);
    // The writer never makes a folder, so the bit of GROUP_DESC, the last section, becomes that of
    // DIR_FORMAT.
    main[72 + 2] &= !(1 << 1);
    main[72 + 3] |= 1;
    std::fs::write(folder.path().join("data"), main).unwrap();
    for (number, part) in [0, 2, 10]
        .into_iter()
        .zip(recording.records.chunks(SAMPLE_SIZE))
    {
        std::fs::write(folder.path().join(format!("data.{number}")), part).unwrap();
    }
    let reader = Reader::open(folder.path()).unwrap();
    assert!(!reader.has_rounds());
    let (records, remarks) = read_all(reader);
    assert_eq!(
        (&records, &*remarks.damage[0].cause),
        (&recording.records, "its part data.1 is missing")
    );
    std::fs::rename(folder.path().join("data.2"), folder.path().join("data.1")).unwrap();
    std::fs::rename(folder.path().join("data.10"), folder.path().join("data.2")).unwrap();
    let (records, remarks) = read_all(Reader::open(&folder.path().join("data")).unwrap());
    assert_eq!((records, remarks.damage), (recording.records, Vec::new()));
}

#[test]
fn the_last_update_names_an_event_of_a_pipe() {
    let mut recording = samples(Endian::Little, 0);
    for (id, name) in [
        (2u64, b"first\0\0\0"),
        (9, b"nobody\0\0"),
        (2, b"last\0\0\0\0"),
    ] {
        recording.raw(
            RecordKind::EVENT_UPDATE,
            &[2u64.to_le_bytes(), id.to_le_bytes(), *name].concat(),
        );
    }
    let reader = open(&recording.pipe_bytes(Compression::None)).unwrap();
    assert_eq!(
        reader
            .header()
            .events
            .iter()
            .map(|event| &event.name)
            .collect::<Vec<_>>(),
        ["a", "last"]
    );
}
