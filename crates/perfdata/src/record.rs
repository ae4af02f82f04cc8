//! The header that every record starts with.

use base::Endian;

use crate::Sink;

pub const HEADER_SIZE: usize = 8;
const SIZE_OFFSET: usize = 6;
pub const MAX_SIZE: usize = u16::MAX as usize;

/// Bits of a header's `misc`. One bit means different things in different kinds of record.
pub mod misc {
    /// ferf's own, and in no file: a sample of one of [`crate::Events::with_synthesized`].
    pub const SYNTHESIZED: u16 = 1 << 11;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    /// A synthesized fork, whose child gets its maps from the records that follow.
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const EXACT_IP: u16 = 1 << 14;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKind(pub u32);

macro_rules! record_kinds {
    ($($name:ident = $number:literal,)*) => {
        impl RecordKind {
            $(pub const $name: RecordKind = RecordKind($number);)*

            /// The name without `PERF_RECORD_`; `None` for a kind that ferf does not know.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

record_kinds! {
    MMAP = 1,
    LOST = 2,
    COMM = 3,
    EXIT = 4,
    THROTTLE = 5,
    UNTHROTTLE = 6,
    FORK = 7,
    READ = 8,
    SAMPLE = 9,
    MMAP2 = 10,
    AUX = 11,
    ITRACE_START = 12,
    LOST_SAMPLES = 13,
    SWITCH = 14,
    SWITCH_CPU_WIDE = 15,
    NAMESPACES = 16,
    KSYMBOL = 17,
    BPF_EVENT = 18,
    CGROUP = 19,
    TEXT_POKE = 20,
    AUX_OUTPUT_HW_ID = 21,
    CALLCHAIN_DEFERRED = 22,
    ATTR = 64,
    EVENT_TYPE = 65,
    TRACING_DATA = 66,
    BUILD_ID = 67,
    FINISHED_ROUND = 68,
    ID_INDEX = 69,
    AUXTRACE_INFO = 70,
    AUXTRACE = 71,
    AUXTRACE_ERROR = 72,
    THREAD_MAP = 73,
    CPU_MAP = 74,
    STAT_CONFIG = 75,
    STAT = 76,
    STAT_ROUND = 77,
    EVENT_UPDATE = 78,
    TIME_CONV = 79,
    FEATURE = 80,
    COMPRESSED = 81,
    FINISHED_INIT = 82,
    COMPRESSED2 = 83,
    BPF_METADATA = 84,
}

impl RecordKind {
    /// The kernel's kinds end with a sample id; those that perf itself defines do not.
    #[inline]
    pub fn is_from_kernel(self) -> bool {
        self.0 < Self::ATTR.0
    }

    /// Android's simpleperf numbers its own kinds from 32768, and has used about a dozen.
    pub(crate) fn is_from_simpleperf(self) -> bool {
        (32768..32768 + 64).contains(&self.0)
    }
}

/// Where the processor was. This decides between kernel and user code; the address never does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuMode {
    #[default]
    Unknown = 0,
    Kernel = 1,
    User = 2,
    Hypervisor = 3,
    GuestKernel = 4,
    GuestUser = 5,
}

impl CpuMode {
    #[inline]
    pub fn from_misc(misc: u16) -> CpuMode {
        use CpuMode::*;
        [
            Unknown,
            Kernel,
            User,
            Hypervisor,
            GuestKernel,
            GuestUser,
            Unknown,
            Unknown,
        ][usize::from(misc & 7)]
    }

    pub fn is_kernel(self) -> bool {
        matches!(self, CpuMode::Kernel | CpuMode::GuestKernel)
    }

    pub fn is_guest(self) -> bool {
        matches!(self, CpuMode::GuestKernel | CpuMode::GuestUser)
    }

    /// The letter in a report's `[k]`.
    pub fn letter(self) -> char {
        ['?', 'k', '.', 'H', 'g', 'u'][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: RecordKind,
    pub misc: u16,
    /// The whole record, header included.
    pub bytes: &'a [u8],
    pub endian: Endian,
}

impl<'a> Record<'a> {
    /// Of a sample: its header, and every field that comes before those of varying length.
    pub const FIXED_SIZE: usize = HEADER_SIZE + 9 * 8;

    /// Appends a sample of at least that size as one of just that size.
    pub fn append_fixed_part(&self, out: &mut Vec<u8>) {
        let size = self.endian.u16_bytes(Self::FIXED_SIZE as u16);
        out.extend_from_slice(&self.bytes[..SIZE_OFFSET]);
        out.extend_from_slice(&size);
        out.extend_from_slice(&self.bytes[HEADER_SIZE..Self::FIXED_SIZE]);
    }

    #[inline]
    pub(crate) fn new(header: RecordHeader, bytes: &'a [u8], endian: Endian) -> Record<'a> {
        Record {
            kind: header.kind,
            misc: header.misc,
            bytes,
            endian,
        }
    }

    /// The record that `bytes` starts with, if all of it is there.
    #[inline]
    pub fn first_of(bytes: &'a [u8], endian: Endian) -> Option<Record<'a>> {
        let header = RecordHeader::parse(bytes, endian)?;
        if header.size < HEADER_SIZE {
            return None;
        }
        Some(Record::new(header, bytes.get(..header.size)?, endian))
    }

    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_SIZE..]
    }

    #[inline]
    pub fn mode(&self) -> CpuMode {
        CpuMode::from_misc(self.misc)
    }
}

/// `struct perf_event_header`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordHeader {
    pub kind: RecordKind,
    pub misc: u16,
    /// Of the whole record.
    pub size: usize,
}

impl RecordHeader {
    #[inline]
    pub fn parse(bytes: &[u8], endian: Endian) -> Option<RecordHeader> {
        let [a, b, c, d, e, f, g, h] = *bytes.first_chunk()?;
        Some(RecordHeader {
            kind: RecordKind(endian.u32([a, b, c, d])),
            misc: endian.u16([e, f]),
            size: endian.u16([g, h]).into(),
        })
    }
}

/// Appends a record whose payload `fill` writes. One that would not fit its size field is left out,
/// and `false` is returned.
pub fn append(sink: &mut Sink, kind: RecordKind, misc: u16, fill: impl FnOnce(&mut Sink)) -> bool {
    let start = sink.buffer.len();
    fill(sink.u32(kind.0).u16(misc).u16(0));

    let Ok(size) = u16::try_from(sink.buffer.len() - start) else {
        sink.buffer.truncate(start);
        return false;
    };
    sink.buffer[start + SIZE_OFFSET..][..2].copy_from_slice(&sink.endian.u16_bytes(size));
    true
}

/// The whole records at the start of some bytes, each with its offset in them.
#[derive(Clone)]
pub struct Records<'a> {
    bytes: &'a [u8],
    offset: usize,
    endian: Endian,
}

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8], endian: Endian) -> Records<'a> {
        Records {
            bytes,
            offset: 0,
            endian,
        }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = (usize, Record<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.offset;
        let record = Record::first_of(&self.bytes[offset..], self.endian)?;
        self.offset += record.bytes.len();
        Some((offset, record))
    }
}
