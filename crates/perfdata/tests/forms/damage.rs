//! Damage costs only what it hit, and what is merely unusual is not called damage.

use base::Endian;
use perfdata::{Compression, Form, Reader, RecordKind, SampleType};
use testkit::Recording;
use testkit::recording::event;

use super::{SAMPLE_SIZE, ZSTD, assert_whole, open, read_all, read_short, samples, set_size};

fn data_offset(bytes: &[u8]) -> usize {
    let Form::File { data_offset, .. } = open(bytes).unwrap().header().form else {
        panic!("not the file form")
    };
    data_offset as usize
}

fn every_form(recording: &Recording) -> [Vec<u8>; 3] {
    [
        recording.file_bytes(Compression::None),
        recording.file_bytes(ZSTD),
        recording.pipe_bytes(Compression::None),
    ]
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_records() {
    let recording = samples(Endian::Little, 4);
    let bytes = recording.file_bytes(Compression::None);
    let start = data_offset(&bytes);
    for len in (0..bytes.len()).step_by(7).chain([bytes.len() - 1]) {
        match open(&bytes[..len]) {
            Err(error) => assert!(
                len < start && error.to_string().contains("at offset"),
                "{len}: {error}"
            ),
            Ok(reader) => {
                let (records, remarks) = read_all(reader);
                assert_eq!(
                    records,
                    recording.records[..((len - start) / SAMPLE_SIZE).min(4) * SAMPLE_SIZE],
                    "{len}"
                );
                assert!(remarks.damaged_places > 0, "{len}");
            }
        }
    }
}

#[test]
fn a_killed_recorder_leaves_all_that_it_wrote() {
    let recording = samples(Endian::Little, 50);
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = perfdata::Writer::to_file(
        file.reopen().unwrap(),
        Endian::Little,
        recording.events.clone(),
        ZSTD,
    )
    .unwrap();
    writer
        .write(&recording.records)
        .and_then(|()| writer.finish_round())
        .unwrap();
    let (records, remarks) = read_all(Reader::open(file.path()).unwrap());
    assert_eq!(records, recording.records);
    assert!(
        remarks.damage[0].cause.contains("did not finish"),
        "{remarks:?}"
    );
}

#[test]
fn reading_goes_on_after_a_hole() {
    let recording = samples(Endian::Little, 20_000);
    for (filler, lost) in [(0, 3), (0xff, 3), (0x41, 9000), (b' ', 9000)] {
        let mut bytes = recording.file_bytes(Compression::None);
        let hole = data_offset(&bytes) + 10 * SAMPLE_SIZE;
        bytes[hole..hole + lost * SAMPLE_SIZE - 5].fill(filler);
        let (records, remarks) = read_all(open(&bytes).unwrap());
        assert!(
            records
                == [
                    &recording.records[..10 * SAMPLE_SIZE],
                    &recording.records[(10 + lost) * SAMPLE_SIZE..]
                ]
                .concat()
        );
        assert_eq!(
            remarks
                .damage
                .iter()
                .map(|damage| damage.offset)
                .collect::<Vec<_>>(),
            [hole as u64]
        );
    }
}

#[test]
fn damage_to_one_frame_costs_no_other() {
    let recording = samples(Endian::Little, 20_000);
    let mut bytes = recording.file_bytes(ZSTD);
    let frame = data_offset(&bytes) + 8;
    bytes[frame] ^= 1;
    let (records, remarks) = read_all(open(&bytes).unwrap());
    assert_eq!(remarks.damaged_places, 1);
    assert!(records.len() > recording.records.len() / 2 && recording.records.ends_with(&records));
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for (bytes, what) in [
        (&b""[..], "is empty"),
        (b"\x7fELF\x02\x01\x01", "ELF file"),
        (b"sh 12 1.0: cycles:\n", "is text"),
        (&[1; 99], "PERFILE2"),
    ] {
        let message = open(bytes).err().unwrap().to_string();
        assert!(
            message.contains(what) && message.contains("offset 0"),
            "{message}"
        );
    }
}

#[test]
fn runs_of_unknown_records_are_no_damage() {
    let plain = samples(Endian::Little, 3);
    for (kind, len) in [
        (32775, 64),
        (32769, 13),
        (32773, 65_000),
        (1000, 4),
        (0xdead_0001, 40),
    ] {
        for count in [1, 2, 3, 9] {
            let mut mixed = samples(Endian::Little, 0);
            for sample in plain.records.chunks(SAMPLE_SIZE) {
                mixed.records.extend(sample);
                for _ in 0..count {
                    mixed.raw(RecordKind(kind), &vec![0; len]);
                }
            }
            for bytes in every_form(&mixed) {
                assert_whole(&bytes, &plain);
            }
        }
    }
}

#[test]
fn reading_goes_on_after_a_hole_among_simpleperfs_records() {
    let plain = samples(Endian::Little, 20);
    let mut mixed = samples(Endian::Little, 0);
    for sample in plain.records.chunks(SAMPLE_SIZE) {
        mixed.records.extend(sample);
        mixed.raw(RecordKind(32775), &[0; 64]);
    }
    mixed.records[..SAMPLE_SIZE].fill(0);

    let (records, remarks) = read_all(open(&mixed.file_bytes(Compression::None)).unwrap());
    assert!(records == plain.records[SAMPLE_SIZE..]);
    assert_eq!(remarks.damaged_places, 1);
}

#[test]
fn a_sample_that_swallows_others_costs_only_itself() {
    let sound = samples(Endian::Little, 12_000);
    for index in [0, 10, 11_000] {
        let at = index * SAMPLE_SIZE;
        let mut damaged = sound.clone();
        set_size(&mut damaged, at, 100 * SAMPLE_SIZE);
        let others = [&sound.records[..at], &sound.records[at + SAMPLE_SIZE..]].concat();

        for bytes in every_form(&damaged) {
            for (records, remarks) in [read_all(open(&bytes).unwrap()), read_short(&bytes)] {
                assert!(records == others, "sample {index}");
                assert_eq!(remarks.damaged_places, 1);
                let cause = "a sample has 8000 bytes, but its event's fields take 80";
                assert_eq!(remarks.damage[0].cause, cause);
            }
        }
    }
}

/// Flips one bit of the first event's `sample_type`, in its first copy.
fn flip_sample_type(bytes: &mut [u8], recording: &Recording, bit: usize) {
    let sample_type = recording.events[0].attr.sample_type.bits().to_le_bytes();
    let at = bytes.windows(8).position(|word| word == sample_type);
    bytes[at.unwrap() + bit / 8] ^= 1 << (bit % 8);
}

#[test]
fn every_damaged_bit_of_a_sample_type_is_noticed() {
    let recording = samples(Endian::Little, 50);
    for bit in 0..25 {
        for compression in [Compression::None, ZSTD] {
            let mut bytes = recording.file_bytes(compression);
            flip_sample_type(&mut bytes, &recording, bit);
            let (records, remarks) = read_all(open(&bytes).unwrap());
            assert!(
                remarks.damage[0].cause.contains("the sample_type of a is"),
                "bit {bit}"
            );
            assert!(records == recording.records, "bit {bit}");
        }

        let mut bytes = recording.pipe_bytes(Compression::None);
        flip_sample_type(&mut bytes, &recording, bit);
        let (_, remarks) = read_all(open(&bytes).unwrap());
        assert_eq!(remarks.damaged_places, 50, "bit {bit}");
    }
}

#[test]
fn a_sample_may_be_longer_where_a_kernel_makes_it_so() {
    let with_newer_field = event("a", 1, SampleType::from_bits_retain(1 << 40));
    let mut without_raw_data = event("a", 1, SampleType::empty());
    without_raw_data.attr.kind = perfdata::attr::TYPE_TRACEPOINT;

    for event in [with_newer_field, without_raw_data] {
        let mut recording = Recording::new(Endian::Little, vec![event]);
        // The room after its fields holds what looks like another record.
        recording.sample(7, 7, &[], &[0x1000]).comm(7, 7, "stale");
        let size = recording.records.len();
        set_size(&mut recording, 0, size);
        assert_whole(&recording.file_bytes(Compression::None), &recording);
    }
}

#[test]
fn a_window_over_the_limit_is_not_called_damage() {
    let mut recording = samples(Endian::Little, 1);
    recording.raw(RecordKind::COMPRESSED, b"\x28\xb5\x2f\xfd\x00\xa8\x08\0\0x");
    let (_, remarks) = read_all(open(&recording.file_bytes(Compression::None)).unwrap());
    assert_eq!(remarks.damage[0].verdict(), "cannot be read whole");
}
