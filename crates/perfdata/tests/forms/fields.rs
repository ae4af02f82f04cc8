//! Samples with any combination of fields.

use base::Endian;
use perfdata::sample::{Branches, Registers};
use perfdata::{
    BranchSampleType, Compression, CpuMode, EventAttr, ReadFormat, Record, Sample, SamplePlan,
    SampleType, Sink, Words,
};
use proptest::prelude::*;
use testkit::Recording;
use testkit::recording::event;

use super::{open, read_all, set_size};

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
