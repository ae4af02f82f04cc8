//! A reader that is allowed to shorten samples loses nothing else.

use base::Endian;
use perfdata::{Compression, RecordKind};
use proptest::prelude::*;
use testkit::Recording;

use super::{open, read_all, read_short, samples, set_size};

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
