//! What a sample says about a load or a store: where the data came from, and how long that took.

use bitflags::bitflags;

use crate::{EventAttr, Sample, SampleType};

/// The kernel's `union perf_mem_data_src`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataSource(pub u64);

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Operations: u64 {
        const UNKNOWN = 1;
        const LOAD = 1 << 1;
        const STORE = 1 << 2;
        const PREFETCH = 1 << 3;
        const EXECUTE = 1 << 4;
    }

    /// The older way to name a level. Newer kernels also give a [`DataSource::level_number`], and
    /// for some levels only that.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Levels: u64 {
        const UNKNOWN = 1;
        const HIT = 1 << 1;
        const MISS = 1 << 2;
        const L1 = 1 << 3;
        const FILL_BUFFER = 1 << 4;
        const L2 = 1 << 5;
        const L3 = 1 << 6;
        const LOCAL_RAM = 1 << 7;
        /// One bit for one hop, and one for two.
        const REMOTE_RAM = 3 << 8;
        const REMOTE_CACHE = 3 << 10;
        const IO = 1 << 12;
        const UNCACHED = 1 << 13;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Snoops: u64 {
        const UNKNOWN = 1;
        const NONE = 1 << 1;
        const HIT = 1 << 2;
        const MISS = 1 << 3;
        /// Another core had modified the line.
        const HIT_MODIFIED = 1 << 4;
        const FORWARD = 1 << 5;
        /// Another core had the line. Arm does not say whether it was modified.
        const PEER = 1 << 6;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Locks: u64 {
        const UNKNOWN = 1;
        const LOCKED = 1 << 1;
    }

    /// What of an earlier store a load had to wait for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Blocks: u64 {
        const UNKNOWN = 1;
        const DATA = 1 << 1;
        const ADDRESS = 1 << 2;
    }
}

impl DataSource {
    fn bits(self, first: u32, count: u32) -> u64 {
        self.0 >> first & ((1 << count) - 1)
    }

    pub fn operations(self) -> Operations {
        Operations::from_bits_retain(self.bits(0, 5))
    }

    pub fn levels(self) -> Levels {
        Levels::from_bits_retain(self.bits(5, 14))
    }

    /// A `PERF_MEM_LVLNUM`: 0 from an old kernel, and 15 where the level is not known.
    pub fn level_number(self) -> usize {
        self.bits(33, 4) as usize
    }

    /// As [`DataSource::levels`], with the flag of a local level that has only its number.
    pub fn all_levels(self) -> Levels {
        let flags = self.levels();
        let outcomes = Levels::UNKNOWN | Levels::HIT | Levels::MISS;
        if self.is_remote() || !outcomes.contains(flags) {
            return flags;
        }
        let level = match self.level_number() {
            1 => Levels::L1,
            2 => Levels::L2,
            3 => Levels::L3,
            8 => Levels::UNCACHED,
            10 => Levels::IO,
            12 => Levels::FILL_BUFFER,
            13 => Levels::LOCAL_RAM,
            _ => Levels::empty(),
        };
        flags | level
    }

    pub fn is_remote(self) -> bool {
        self.bits(37, 1) == 1
    }

    /// From 1 for another core of the same node to 4 for another board; 0 where it is not said.
    pub fn hops(self) -> usize {
        self.bits(43, 3) as usize
    }

    pub fn snoops(self) -> Snoops {
        Snoops::from_bits_retain(self.bits(19, 5) | self.bits(38, 2) << 5)
    }

    pub fn locks(self) -> Locks {
        Locks::from_bits_retain(self.bits(24, 2))
    }

    /// From the lowest bit: unknown, hit, miss, first level, second level, walker, fault.
    pub fn tlb(self) -> u64 {
        self.bits(26, 7)
    }

    pub fn blocks(self) -> Blocks {
        Blocks::from_bits_retain(self.bits(40, 3))
    }
}

/// The parts of a sample's weight, in cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    pub access: u64,
    /// Of the whole instruction.
    pub instruction: u16,
    /// On x86 the time to retire it, and on POWER that of a stage of the pipeline.
    pub pipeline: u16,
}

impl Latencies {
    pub fn of(sample: &Sample, attr: &EventAttr) -> Latencies {
        if !attr.sample_type.contains(SampleType::WEIGHT_STRUCT) {
            return Latencies {
                access: sample.weight,
                ..Latencies::default()
            };
        }
        Latencies {
            access: sample.weight & 0xffff_ffff,
            instruction: (sample.weight >> 32) as u16,
            pipeline: (sample.weight >> 48) as u16,
        }
    }
}
