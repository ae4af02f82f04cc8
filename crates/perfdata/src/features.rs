//! Feature sections: what a recording says about its machine and its making.

use std::collections::BTreeMap;

use base::{Arch, Endian};

use crate::{BuildIdEntry, Cursor, Records, Sink};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feature(pub u8);

macro_rules! features {
    ($($name:ident = $number:literal,)*) => {
        $(pub const $name: Feature = Feature($number);)*

        impl Feature {
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

features! {
    TRACING_DATA = 1,
    BUILD_ID = 2,
    HOSTNAME = 3,
    OSRELEASE = 4,
    VERSION = 5,
    ARCH = 6,
    NRCPUS = 7,
    CPUDESC = 8,
    CPUID = 9,
    TOTAL_MEM = 10,
    CMDLINE = 11,
    EVENT_DESC = 12,
    CPU_TOPOLOGY = 13,
    NUMA_TOPOLOGY = 14,
    BRANCH_STACK = 15,
    PMU_MAPPINGS = 16,
    GROUP_DESC = 17,
    AUXTRACE = 18,
    STAT = 19,
    CACHE = 20,
    SAMPLE_TIME = 21,
    MEM_TOPOLOGY = 22,
    CLOCKID = 23,
    DIR_FORMAT = 24,
    BPF_PROG_INFO = 25,
    BPF_BTF = 26,
    COMPRESSED = 27,
    CPU_PMU_CAPS = 28,
    CLOCK_DATA = 29,
    HYBRID_TOPOLOGY = 30,
    PMU_CAPS = 31,
    // ferf's own data. Its number is far from perf's, and its content starts with a version.
    FERF = 200,
    FERF_COMMAND_LINES = 201,
    FERF_PROVENANCE = 210,
}

/// The sections as bytes, so that unknown ones survive a copy. A getter gives `None` for a
/// malformed one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Features {
    endian: Endian,
    sections: BTreeMap<Feature, Vec<u8>>,
}

impl Features {
    pub fn new(endian: Endian) -> Features {
        Features {
            endian,
            sections: BTreeMap::new(),
        }
    }

    pub fn endian(&self) -> Endian {
        self.endian
    }

    pub fn iter(&self) -> impl Iterator<Item = (Feature, &[u8])> {
        self.sections
            .iter()
            .map(|(feature, bytes)| (*feature, bytes.as_slice()))
    }

    pub fn get(&self, feature: Feature) -> Option<&[u8]> {
        self.sections.get(&feature).map(Vec::as_slice)
    }

    pub fn set(&mut self, feature: Feature, bytes: Vec<u8>) {
        self.sections.insert(feature, bytes);
    }

    pub fn remove(&mut self, feature: Feature) -> Option<Vec<u8>> {
        self.sections.remove(&feature)
    }

    pub fn cursor(&self, feature: Feature) -> Option<Cursor<'_>> {
        Some(Cursor::new(self.get(feature)?, self.endian))
    }

    /// Sets a section to what `fill` writes.
    pub fn build(&mut self, feature: Feature, fill: impl FnOnce(&mut Sink)) {
        let mut bytes = Vec::new();
        fill(&mut Sink::new(&mut bytes, self.endian));
        self.set(feature, bytes);
    }

    /// HOSTNAME, OSRELEASE, VERSION, ARCH, CPUDESC or CPUID.
    pub fn string(&self, feature: Feature) -> Option<&[u8]> {
        self.cursor(feature)?.string()
    }

    pub fn set_string(&mut self, feature: Feature, text: &[u8]) {
        self.build(feature, |sink| _ = sink.string(text));
    }

    pub fn arch(&self) -> Option<Arch> {
        Arch::from_uname(self.string(ARCH)?)
    }

    pub fn command_line(&self) -> Option<Vec<&[u8]>> {
        self.cursor(CMDLINE)?.list(Cursor::string)
    }

    pub fn set_command_line<W: AsRef<[u8]>>(&mut self, words: &[W]) {
        self.build(CMDLINE, |sink| {
            sink.u32(words.len() as u32);
            for word in words {
                sink.string(word.as_ref());
            }
        });
    }

    /// The numbers of available and of online CPUs.
    pub fn cpu_counts(&self) -> Option<(u32, u32)> {
        let mut cursor = self.cursor(NRCPUS)?;
        Some((cursor.u32()?, cursor.u32()?))
    }

    pub fn set_cpu_counts(&mut self, available: u32, online: u32) {
        self.build(NRCPUS, |sink| _ = sink.u32(available).u32(online));
    }

    /// Each PMU's `type` and name.
    pub fn pmus(&self) -> Option<Vec<(u32, &[u8])>> {
        self.cursor(PMU_MAPPINGS)?
            .list(|cursor| Some((cursor.u32()?, cursor.string()?)))
    }

    pub fn set_pmus<N: AsRef<[u8]>>(&mut self, pmus: &[(u32, N)]) {
        self.build(PMU_MAPPINGS, |sink| {
            sink.u32(pmus.len() as u32);
            for (kind, name) in pmus {
                sink.u32(*kind).string(name.as_ref());
            }
        });
    }

    /// The times of the first and the last sample.
    pub fn sample_times(&self) -> Option<(u64, u64)> {
        let mut cursor = self.cursor(SAMPLE_TIME)?;
        Some((cursor.u64()?, cursor.u64()?))
    }

    pub fn set_sample_times(&mut self, first: u64, last: u64) {
        self.build(SAMPLE_TIME, |sink| _ = sink.u64(first).u64(last));
    }

    pub fn build_ids(&self) -> impl Iterator<Item = BuildIdEntry<'_>> {
        Records::new(self.get(BUILD_ID).unwrap_or_default(), self.endian)
            .filter_map(|(_, record)| BuildIdEntry::parse(&record))
    }

    pub fn set_build_ids<'a>(&mut self, entries: impl IntoIterator<Item = BuildIdEntry<'a>>) {
        self.build(BUILD_ID, |sink| {
            for entry in entries {
                entry.encode(sink);
            }
        });
    }
}
