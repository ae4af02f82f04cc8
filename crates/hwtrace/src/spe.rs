//! Arm's Statistical Profiling Extension: one record for each sampled operation.

use std::fmt;

use crate::input::{Input, sign_extend};

/// The events of an operation, by bit.
pub const EVENT_NAMES: [(u32, &str); 21] = [
    (0, "EXCEPTION-GEN"),
    (1, "RETIRED"),
    (2, "L1D-ACCESS"),
    (3, "L1D-REFILL"),
    (4, "TLB-ACCESS"),
    (5, "TLB-REFILL"),
    (6, "NOT-TAKEN"),
    (7, "MISPRED"),
    (8, "LLC-ACCESS"),
    (9, "LLC-REFILL"),
    (10, "REMOTE-ACCESS"),
    (11, "ALIGNMENT"),
    (16, "TXN"),
    (17, "SVE-PARTIAL-PRED"),
    (18, "SVE-EMPTY-PRED"),
    (19, "L2D-ACCESS"),
    (20, "L2D-MISS"),
    (21, "HITM"),
    (22, "LFB"),
    (23, "SNOOPED"),
    (24, "STREAMING-SVE"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Pad,
    End,
    Damage,
    Timestamp(u64),
    Pc(CodeAddress),
    Target(CodeAddress),
    PreviousTarget(CodeAddress),
    /// With its tag in the top byte.
    VirtualAddress(u64),
    /// With its attributes in the top byte.
    PhysicalAddress(u64),
    TotalLatency(u16),
    IssueLatency(u16),
    TranslationLatency(u16),
    Context {
        id: u32,
        exception_level: u8,
    },
    Operation(Operation),
    Events(u64),
    DataSource(u16),
    /// An address or a counter that only its maker knows.
    Other(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress {
    /// Its lowest 56 bits.
    low: u64,
    /// 0 is user space.
    pub exception_level: u8,
    pub is_secure: bool,
}

impl CodeAddress {
    fn new(payload: u64) -> CodeAddress {
        CodeAddress {
            low: payload << 8 >> 8,
            exception_level: (payload >> 61 & 3) as u8,
            is_secure: payload >> 63 == 0,
        }
    }

    pub fn address(&self) -> u64 {
        sign_extend(self.low, 56)
    }
}

/// Each kind with the packet's bits that tell more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Load(u8),
    Store(u8),
    Branch(u8),
    Other(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// In ticks of the architecture's counter.
    pub timestamp: Option<u64>,
    pub pc: Option<CodeAddress>,
    pub target: Option<CodeAddress>,
    pub previous_target: Option<CodeAddress>,
    pub virtual_address: Option<u64>,
    pub physical_address: Option<u64>,
    /// In cycles.
    pub total_latency: u16,
    pub issue_latency: u16,
    /// Linux puts the thread's id here.
    pub context_id: Option<u32>,
    pub operation: Option<Operation>,
    /// See [`EVENT_NAMES`].
    pub events: u64,
    /// Each maker numbers its sources in its own way.
    pub data_source: Option<u16>,
}

/// Gives each packet with its offset. A last packet that is cut off is left out.
pub struct Packets<'a> {
    input: Input<'a>,
}

impl<'a> Packets<'a> {
    pub fn new(trace: &'a [u8]) -> Packets<'a> {
        Packets {
            input: Input {
                bytes: trace,
                offset: 0,
            },
        }
    }

    fn parse(&mut self) -> Option<Packet> {
        let mut header = self.input.byte()?;
        let mut index = 0;
        if header & 0xfc == 0x20 {
            index = (header & 3) << 3;
            header = self.input.byte()?;
        }
        index |= header & 7;
        match header {
            0x00 => return Some(Packet::Pad),
            0x01 => return Some(Packet::End),
            0x02..0x40 => return Some(Packet::Damage),
            _ => {}
        }
        let payload = self.input.number(1 << (header >> 4 & 3))?;
        Some(match header {
            0x71 => Packet::Timestamp(payload),
            0x42 | 0x52 | 0x62 | 0x72 => Packet::Events(payload),
            0x43 | 0x53 => Packet::DataSource(payload as u16),
            0x64 | 0x65 => Packet::Context {
                id: payload as u32,
                exception_level: (header & 1) + 1,
            },
            0x48 => Packet::Operation(Operation::Other(payload as u8)),
            0x49 if payload & 1 == 0 => Packet::Operation(Operation::Load(payload as u8)),
            0x49 => Packet::Operation(Operation::Store(payload as u8)),
            0x4a => Packet::Operation(Operation::Branch(payload as u8)),
            0xb0..=0xb7 => match index {
                0 => Packet::Pc(CodeAddress::new(payload)),
                1 => Packet::Target(CodeAddress::new(payload)),
                2 => Packet::VirtualAddress(payload),
                3 => Packet::PhysicalAddress(payload),
                4 => Packet::PreviousTarget(CodeAddress::new(payload)),
                _ => Packet::Other(payload),
            },
            0x98..=0x9f => match index {
                0 => Packet::TotalLatency(payload as u16),
                1 => Packet::IssueLatency(payload as u16),
                2 => Packet::TranslationLatency(payload as u16),
                _ => Packet::Other(payload),
            },
            _ => Packet::Damage,
        })
    }
}

impl Iterator for Packets<'_> {
    type Item = (usize, Packet);

    fn next(&mut self) -> Option<(usize, Packet)> {
        let offset = self.input.offset;
        Some((offset, self.parse()?))
    }
}

/// A record in which some bytes were no packet, by the offset of the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged {
    pub offset: usize,
}

/// The records of a trace. One that is cut off at the end is left out.
pub fn records(trace: &[u8]) -> impl Iterator<Item = Result<Record, Damaged>> {
    let mut packets = Packets::new(trace);
    std::iter::from_fn(move || next_record(&mut packets))
}

/// The first offset, from `from` on, at which a record starts. One does at `start`.
pub fn next_part(trace: &[u8], start: usize, from: usize) -> Option<usize> {
    let mut packets = Packets::new(trace);
    packets.input.offset = start;
    while packets.input.offset < from {
        _ = next_record(&mut packets)?;
    }
    Some(packets.input.offset)
}

fn next_record(packets: &mut Packets) -> Option<Result<Record, Damaged>> {
    let mut record = Record::default();
    let mut damaged = None;
    loop {
        let (offset, packet) = packets.next()?;
        match packet {
            Packet::End => break,
            Packet::Timestamp(ticks) => {
                record.timestamp = Some(ticks);
                break;
            }
            Packet::Damage => damaged = damaged.or(Some(Damaged { offset })),
            Packet::Pc(address) => record.pc = Some(address),
            Packet::Target(address) => record.target = Some(address),
            Packet::PreviousTarget(address) => record.previous_target = Some(address),
            Packet::VirtualAddress(payload) => {
                record.virtual_address = Some(sign_extend(payload, 56))
            }
            Packet::PhysicalAddress(payload) => record.physical_address = Some(payload << 8 >> 8),
            Packet::TotalLatency(cycles) => record.total_latency = cycles,
            Packet::IssueLatency(cycles) => record.issue_latency = cycles,
            Packet::Context { id, .. } => record.context_id = Some(id),
            Packet::Operation(operation) => record.operation = Some(operation),
            Packet::Events(events) => record.events = events,
            Packet::DataSource(source) => record.data_source = Some(source),
            Packet::Pad | Packet::TranslationLatency(_) | Packet::Other(_) => {}
        }
    }
    Some(damaged.map_or(Ok(record), Err))
}

impl fmt::Display for CodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:#x} el{} ns={}",
            self.low,
            self.exception_level,
            u8::from(!self.is_secure)
        )
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Operation::Load(bits) => write!(f, "LD {}", access_name(bits)),
            Operation::Store(bits) => write!(f, "ST {}", access_name(bits)),
            Operation::Branch(bits) => {
                let conditional = if bits & 1 != 0 { " COND" } else { "" };
                let indirect = if bits & 2 != 0 { " IND" } else { "" };
                write!(f, "B{conditional}{indirect}")
            }
            Operation::Other(bits) if bits & 0x89 == 8 => f.write_str("SVE-OTHER"),
            Operation::Other(bits) if bits & 1 == 1 => f.write_str("OTHER COND-SELECT"),
            Operation::Other(_) => f.write_str("OTHER INSN-OTHER"),
        }
    }
}

fn access_name(bits: u8) -> &'static str {
    match bits & !1 {
        0x00 => "GP-REG",
        0x04 => "SIMD-FP",
        0x30 => "NV-SYSREG",
        _ if bits & 0xe2 == 0x02 => "AT",
        _ if bits & 0x0a == 0x08 => "SVE",
        _ => "UNSPEC-REG",
    }
}

/// As in perf's listing.
impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Packet::Pad => f.write_str("PAD"),
            Packet::End => f.write_str("END"),
            Packet::Damage => f.write_str("Bad packet!"),
            Packet::Timestamp(ticks) => write!(f, "TS {ticks}"),
            Packet::Pc(address) => write!(f, "PC {address}"),
            Packet::Target(address) => write!(f, "TGT {address}"),
            Packet::PreviousTarget(address) => write!(f, "PBT {address}"),
            Packet::VirtualAddress(address) => write!(f, "VA {address:#x}"),
            Packet::PhysicalAddress(payload) => {
                let address = payload << 8 >> 8;
                let attributes = payload >> 56;
                write!(
                    f,
                    "PA {address:#x} ns={} ch={} pat={:x}",
                    attributes >> 7,
                    attributes >> 6 & 1,
                    attributes & 15
                )
            }
            Packet::TotalLatency(cycles) => write!(f, "LAT {cycles} TOT"),
            Packet::IssueLatency(cycles) => write!(f, "LAT {cycles} ISSUE"),
            Packet::TranslationLatency(cycles) => write!(f, "LAT {cycles} XLAT"),
            Packet::Context {
                id,
                exception_level,
            } => write!(f, "CONTEXT {id:#x} el{exception_level}"),
            Packet::Operation(operation) => operation.fmt(f),
            Packet::Events(events) => {
                f.write_str("EV")?;
                for (bit, name) in EVENT_NAMES {
                    if events >> bit & 1 == 1 {
                        write!(f, " {name}")?;
                    }
                }
                Ok(())
            }
            Packet::DataSource(source) => write!(f, "DATA-SOURCE {source}"),
            Packet::Other(payload) => write!(f, "IMPDEF {payload:#x}"),
        }
    }
}
