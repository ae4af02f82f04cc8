//! Every form of a recording gives back the records that went into it, and damage costs only what
//! it hit.

use std::io::Write;

use base::Endian;
use perfdata::sample::{Branches, Registers};
use perfdata::{
    BranchSampleType, ChunkSource, Compression, CpuMode, EventAttr, Form, ReadFormat, Reader,
    Record, RecordKind, Remarks, Sample, SamplePlan, SampleType, Sink, Words, features,
};
use proptest::prelude::*;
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

fn data_offset(bytes: &[u8]) -> usize {
    let Form::File { data_offset, .. } = open(bytes).unwrap().header().form else {
        panic!("not the file form")
    };
    data_offset as usize
}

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

fn attr_with(bits: u64, with_branch_index: bool) -> EventAttr {
    let mut sample_type = SampleType::from_bits_retain(bits);
    if sample_type.contains(SampleType::WEIGHT_STRUCT) {
        sample_type.remove(SampleType::WEIGHT);
    }
    let branch_sample_type = if with_branch_index {
        BranchSampleType::HW_INDEX | BranchSampleType::COUNTERS
    } else {
        BranchSampleType::ANY
    };
    EventAttr {
        sample_type,
        read_format: ReadFormat::ID | ReadFormat::LOST,
        branch_sample_type,
        sample_regs_user: 0b10101,
        sample_regs_intr: 0b111,
        ..EventAttr::default()
    }
}

/// A sample with every field, for an attribute of [`attr_with`].
fn full_sample(numbers: [u32; 8], bytes: &[u8; 28], endian: Endian) -> Sample<'_> {
    let words = Words::new(bytes, endian);
    let large = numbers.map(|number| u64::from(number) << 20);
    Sample {
        mode: CpuMode::User,
        exact_ip: true,
        ip: large[0],
        pid: numbers[1] as i32,
        tid: numbers[2] as i32,
        time: large[3],
        addr: large[4],
        id: 5,
        stream_id: 6,
        cpu: 7,
        period: 8,
        read: words,
        callchain: words,
        raw: bytes,
        branches: Branches {
            hardware_index: 1,
            entries: words,
        },
        user_registers: Registers {
            abi: 2,
            mask: 0b10101,
            values: words,
        },
        user_stack: &bytes[..13],
        weight: large[5],
        data_source: large[6],
        transaction: 9,
        interrupt_registers: Registers {
            abi: 1,
            mask: 0b111,
            values: words,
        },
        physical_addr: large[7],
        cgroup: 10,
        data_page_size: 11,
        code_page_size: 12,
        aux: &bytes[..8],
    }
}

fn encoded(sample: &Sample, attr: &EventAttr, endian: Endian) -> Vec<u8> {
    let mut record = Vec::new();
    assert!(sample.encode(&mut Sink::new(&mut record, endian), attr));
    record
}

proptest! {
    #![proptest_config(testkit::seeded(300))]

    #[test]
    fn every_combination_of_sample_fields(
        bits in 0u64..1 << 25,
        big: bool,
        with_branch_index: bool,
        numbers: [u32; 8],
        bytes: [u8; 28],
    ) {
        let endian = if big { Endian::Big } else { Endian::Little };
        let attr = attr_with(bits, with_branch_index);
        let bytes = encoded(&full_sample(numbers, &bytes, endian), &attr, endian);
        let record = Record::first_of(&bytes, endian).unwrap();

        let plan = SamplePlan::new(&attr, SampleType::all());
        prop_assert_eq!(&encoded(&plan.decode(&record).unwrap(), &attr, endian), &bytes);
        if bytes.len() > 8 {
            let cut = Record { bytes: &bytes[..bytes.len() - 1], ..record };
            prop_assert_eq!(plan.decode(&cut), None);
        }

        // The reader knows the size of such a sample, and so finds the one that it swallowed.
        let mut recording = Recording::new(endian, vec![event("a", 5, SampleType::empty())]);
        recording.events[0].attr = attr;
        recording.records = bytes.repeat(3);
        set_size(&mut recording, 0, 2 * bytes.len());
        let (records, remarks) = read_all(open(&recording.pipe_bytes(Compression::None)).unwrap());
        prop_assert_eq!(records, bytes.repeat(2));
        prop_assert_eq!(remarks.damaged_places, 1);
    }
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

/// `records` as a reader that shortens every sample would give them.
fn shortened(records: &[u8], endian: Endian) -> Vec<u8> {
    let mut shortened = Vec::new();
    for (_, record) in perfdata::Records::new(records, endian) {
        if record.kind == RecordKind::SAMPLE {
            record.append_fixed_part(&mut shortened);
        } else {
            shortened.extend(record.bytes);
        }
    }
    shortened
}

fn read_short(bytes: &[u8]) -> (Vec<u8>, Remarks) {
    let mut reader = open(bytes).unwrap();
    reader.allow_short_samples();
    read_all(reader)
}

proptest! {
    #![proptest_config(testkit::seeded(24))]

    #[test]
    fn shortened_samples_lose_nothing_else(
        lengths in prop::collection::vec(2..1500usize, 100..300),
        cut in 0..30_000usize,
    ) {
        let mut recording = samples(Endian::Big, 1);
        for &length in &lengths {
            recording.sample(7, 7, &[], &vec![length as u64; length]);
            for _ in 0..length % 3 {
                recording.comm(7, 7, "between");
            }
        }
        let bytes = recording.pipe_bytes(Compression::None);
        let bytes = &bytes[..bytes.len() - cut];

        let (whole, whole_remarks) = read_all(open(bytes).unwrap());
        let (short, short_remarks) = read_short(bytes);
        prop_assert!(short.len() < whole.len());
        prop_assert!(shortened(&short, Endian::Big) == shortened(&whole, Endian::Big));
        prop_assert_eq!(short_remarks.damage, whole_remarks.damage);
    }
}

/// Overwrites the size of the record at `offset`.
fn set_size(recording: &mut Recording, offset: usize, size: usize) {
    let size = recording
        .features
        .endian()
        .u16_bytes(size.try_into().unwrap());
    recording.records[offset + 6..][..2].copy_from_slice(&size);
}

fn every_form(recording: &Recording) -> [Vec<u8>; 3] {
    [
        recording.file_bytes(Compression::None),
        recording.file_bytes(ZSTD),
        recording.pipe_bytes(Compression::None),
    ]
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

#[test]
fn a_large_sample_that_swallows_others_is_not_hopped_over() {
    let mut recording = Recording::with_chains();
    for _ in 0..200 {
        recording.sample(7, 7, &[], &[0x1000; 1000]);
    }
    let size = recording.records.len() / 200;
    set_size(&mut recording, 150 * size, 3 * size);

    let (records, remarks) = read_short(&recording.file_bytes(Compression::None));
    assert_eq!(
        perfdata::Records::new(&records, Endian::Little).count(),
        199
    );
    assert_eq!(remarks.damaged_places, 1);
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
