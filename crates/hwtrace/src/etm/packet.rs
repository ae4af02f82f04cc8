//! The packets of ETMv4 and ETE instruction trace, with their compression undone.

use std::fmt;

use super::config::Config;
use crate::input::{Input, replace_low_bits};
use crate::listener::Context;

pub const ALIGNMENT_SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
pub(super) const PROCESSOR_RESET: u16 = 0;
pub(super) const TRANSACTION_FAILURE: u16 = 0x18;

/// Whether each of some branches was taken. The oldest is the lowest bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Atoms {
    pub bits: u32,
    pub count: u8,
}

impl Atoms {
    pub(super) const fn new(bits: u32, count: u8) -> Atoms {
        Atoms { bits, count }
    }

    #[inline]
    pub(super) fn taken(self) -> impl Iterator<Item = bool> {
        (0..self.count).map(move |index| self.bits >> index & 1 == 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    /// Bytes before the first point of synchronization, or after damage.
    Unsynchronized,
    /// Bytes that are no packet, or one of data or conditional trace, which Linux never enables.
    Damage,
    AlignmentSync,
    /// `uncommitted` elements from before it are still to be committed or cancelled.
    TraceInfo {
        uncommitted: u32,
    },
    TraceOn,
    Discard,
    Overflow,
    Atoms(Atoms),
    Address {
        address: u64,
        context: Option<Context>,
    },
    Context(Context),
    /// The address of a branch that was taken. Those since the last element were not.
    SourceAddress(u64),
    /// The next packet has the address to return to. `is_branch_target` if that is also where the
    /// branch before it led.
    Exception {
        number: u16,
        is_branch_target: bool,
    },
    ExceptionReturn,
    /// Instructions whose path is not given, and where they led.
    Q {
        count: Option<u32>,
        address: Option<u64>,
    },
    Timestamp {
        value: u64,
        cycles: Option<u32>,
    },
    CycleCount {
        cycles: Option<u32>,
        commit: u32,
    },
    Commit(u32),
    /// Adds the atoms, drops the latest `count` elements, and may then invert the latest atom.
    Cancel {
        atoms: Atoms,
        count: u32,
        mispredict: bool,
    },
    TransactionStart,
    TransactionCommit,
    /// Says nothing about the path or the time.
    Other(&'static str),
}

/// Gives each packet with its offset. A last packet that is cut off is left out.
pub struct Packets<'a> {
    input: Input<'a>,
    config: Config,
    is_synchronized: bool,
    /// The latest first.
    addresses: [u64; 3],
    context: Context,
    timestamp: u64,
    cycle_threshold: u32,
}

impl Iterator for Packets<'_> {
    type Item = (usize, Packet);

    #[inline(always)]
    fn next(&mut self) -> Option<(usize, Packet)> {
        let offset = self.input.offset;
        if !self.is_synchronized {
            self.input.skip_to(&ALIGNMENT_SYNC);
            self.is_synchronized = true;
            if self.input.offset > offset {
                return Some((offset, Packet::Unsynchronized));
            }
        }
        let header = self.input.byte()?;
        if header >= FIRST_ATOMS {
            return Some((
                offset,
                Packet::Atoms(ATOMS[usize::from(header - FIRST_ATOMS)]),
            ));
        }
        let packet = self.parse(header)?;
        if matches!(packet, Packet::Damage) {
            self.input.offset = offset + 1;
            self.is_synchronized = false;
        }
        Some((offset, packet))
    }
}

/// Each header from here on is a whole packet of atoms.
const FIRST_ATOMS: u8 = 0xc0;
const ATOMS: [Atoms; 64] = {
    let mut all = [Atoms::new(0, 0); 64];
    let mut index = 0;
    while index < all.len() {
        all[index] = atoms(FIRST_ATOMS + index as u8);
        index += 1;
    }
    all
};

const fn atoms(header: u8) -> Atoms {
    let low = header as u32;
    match header {
        0xf6..=0xf7 => Atoms::new(low & 1, 1),
        0xd8..=0xdb => Atoms::new(low & 3, 2),
        0xf8..=0xff => Atoms::new(low & 7, 3),
        0xdc => Atoms::new(0b1110, 4),
        0xdd => Atoms::new(0b0000, 4),
        0xde => Atoms::new(0b1010, 4),
        0xdf => Atoms::new(0b0101, 4),
        0xf5 => Atoms::new(0b11110, 5),
        0xd5 => Atoms::new(0b00000, 5),
        0xd6 => Atoms::new(0b01010, 5),
        0xd7 => Atoms::new(0b10101, 5),
        // A run of taken branches, and one more that may not be.
        _ => {
            let run = (header & 31) + 3;
            let last = (header & 0x20 == 0) as u32;
            Atoms::new(last << run | ((1 << run) - 1), run + 1)
        }
    }
}

impl<'a> Packets<'a> {
    /// Starts at the first point of synchronization from `offset` on.
    pub fn new(trace: &'a [u8], offset: usize, config: Config) -> Packets<'a> {
        Packets {
            input: Input {
                bytes: trace,
                offset,
            },
            config,
            is_synchronized: false,
            addresses: [0; 3],
            context: Context::default(),
            timestamp: 0,
            cycle_threshold: 0,
        }
    }

    fn parse(&mut self, header: u8) -> Option<Packet> {
        let is_ete = self.config.is_ete;
        Some(match header {
            0x00 => self.extension()?,
            0x01 => self.trace_info()?,
            0x02 | 0x03 => self.timestamp(header & 1 == 1)?,
            0x04 => Packet::TraceOn,
            0x06 => self.exception()?,
            0x07 => Packet::ExceptionReturn,
            0x09 if is_ete => {
                self.input.byte()?;
                self.input.number(8)?;
                Packet::Other("I_ITE")
            }
            0x0a if is_ete => Packet::TransactionStart,
            0x0b if is_ete => Packet::TransactionCommit,
            0x0c..=0x1f => self.cycle_count(header)?,
            0x2d => Packet::Commit(self.count()?),
            0x2e..=0x3f => self.cancel(header)?,
            0x70 => Packet::Other("I_IGNORE"),
            0x71..=0x7f => Packet::Other("I_EVENT"),
            0x80 => Packet::Context(self.context),
            0x81 => Packet::Context(self.context()?),
            0x82 | 0x83 | 0x85 | 0x86 => {
                let size = if header < 0x85 { 4 } else { 8 };
                let address = self.long_address(size, header == 0x83 || header == 0x86)?;
                Packet::Address {
                    address,
                    context: Some(self.context()?),
                }
            }
            0x88 => Packet::Other("I_TS_MARKER"),
            0x90..=0x92 | 0x95 | 0x96 | 0x9a | 0x9b | 0x9d | 0x9e => Packet::Address {
                address: self.address(header & 15)?,
                context: None,
            },
            0xa0..=0xa2 | 0xa5 | 0xa6 | 0xaa | 0xab => {
                let address = Some(self.address(header & 15)?);
                Packet::Q {
                    address,
                    count: Some(self.count()?),
                }
            }
            0xac => Packet::Q {
                address: None,
                count: Some(self.count()?),
            },
            0xaf => Packet::Q {
                address: None,
                count: None,
            },
            0xb0..=0xb2 if is_ete => Packet::SourceAddress(self.address(header & 15)?),
            0xb4 | 0xb5 if is_ete => Packet::SourceAddress(self.short_address(header & 1 == 1)?),
            0xb6 | 0xb7 if is_ete => Packet::SourceAddress(self.long_address(4, header & 1 == 1)?),
            0xb8 | 0xb9 if is_ete => Packet::SourceAddress(self.long_address(8, header & 1 == 1)?),
            _ => Packet::Damage,
        })
    }

    fn extension(&mut self) -> Option<Packet> {
        match self.input.byte()? {
            0x03 => Some(Packet::Discard),
            0x05 => Some(Packet::Overflow),
            0x00 => {
                // Zeros also pad the end of a buffer.
                let zeros = self.input.rest().iter().position(|byte| *byte != 0)?;
                self.input.offset += zeros;
                let is_whole = self.input.byte()? == 0x80 && zeros + 3 >= ALIGNMENT_SYNC.len();
                Some(if is_whole {
                    Packet::AlignmentSync
                } else {
                    Packet::Damage
                })
            }
            _ => Some(Packet::Damage),
        }
    }

    fn trace_info(&mut self) -> Option<Packet> {
        let present = self.count()?;
        let mut sections = [0; 5];
        for (index, section) in sections.iter_mut().enumerate() {
            if present >> index & 1 == 1 {
                *section = self.count()?;
            }
        }
        let [_, _, uncommitted, cycle_threshold, _] = sections;
        self.cycle_threshold = cycle_threshold;
        self.addresses = [0; 3];
        self.timestamp = 0;
        Some(Packet::TraceInfo { uncommitted })
    }

    /// Seven bits a byte, the lowest first.
    fn count(&mut self) -> Option<u32> {
        let mut value = 0;
        for index in 0..5 {
            let byte = self.input.byte()?;
            value |= u32::from(byte & 127) << (7 * index);
            if byte < 128 {
                break;
            }
        }
        Some(value)
    }

    /// Only the bits that have changed are given.
    fn timestamp(&mut self, has_cycles: bool) -> Option<Packet> {
        let mut value = 0;
        let mut bits = 0;
        loop {
            let byte = self.input.byte()?;
            if bits == 56 {
                value |= u64::from(byte) << bits;
                bits = 64;
                break;
            }
            value |= u64::from(byte & 127) << bits;
            bits += 7;
            if byte < 128 {
                break;
            }
        }
        self.timestamp = replace_low_bits(self.timestamp, value, bits);
        let cycles = if has_cycles {
            Some(self.count()?)
        } else {
            None
        };
        Some(Packet::Timestamp {
            value: self.timestamp,
            cycles,
        })
    }

    fn exception(&mut self) -> Option<Packet> {
        let first = self.input.byte()?;
        let mut number = u16::from(first >> 1 & 31);
        if first >= 128 {
            number |= u16::from(self.input.byte()? & 31) << 5;
        }
        Some(Packet::Exception {
            number,
            is_branch_target: first & 0x41 == 0x40,
        })
    }

    fn cycle_count(&mut self, header: u8) -> Option<Packet> {
        let commits = self.config.cycle_counts_commit();
        let commit;
        let above_threshold;
        match header {
            0x0c | 0x0d => {
                let payload = u32::from(self.input.byte()?);
                commit = match header {
                    0x0c => (payload >> 4) + 1,
                    _ => ((payload >> 4) + self.config.speculation_depth()).saturating_sub(15),
                };
                above_threshold = Some(payload & 15);
            }
            0x0e | 0x0f => {
                commit = if commits { self.count()? } else { 0 };
                above_threshold = if header == 0x0e {
                    Some(self.count()?)
                } else {
                    None
                };
            }
            _ => {
                commit = u32::from(header >> 2 & 3) + 1;
                above_threshold = Some(u32::from(header & 3));
            }
        }
        Some(Packet::CycleCount {
            cycles: above_threshold.map(|cycles| cycles.saturating_add(self.cycle_threshold)),
            commit: if commits { commit } else { 0 },
        })
    }

    fn cancel(&mut self, header: u8) -> Option<Packet> {
        const ADDED: [Atoms; 4] = [
            Atoms::new(0, 0),
            Atoms::new(1, 1),
            Atoms::new(3, 2),
            Atoms::new(0, 1),
        ];
        let low = usize::from(header & 3);
        Some(match header {
            0x2e | 0x2f => Packet::Cancel {
                atoms: ADDED[0],
                count: self.count()?,
                mispredict: header == 0x2f,
            },
            0x30..=0x33 => Packet::Cancel {
                atoms: ADDED[low],
                count: 0,
                mispredict: true,
            },
            0x34..=0x37 => Packet::Cancel {
                atoms: ADDED[low],
                count: 1,
                mispredict: true,
            },
            _ => Packet::Cancel {
                atoms: ADDED[low & 1],
                count: u32::from(header >> 1 & 3) + 2,
                mispredict: true,
            },
        })
    }

    /// An id that is left out has not changed.
    fn context(&mut self) -> Option<Context> {
        let info = self.input.byte()?;
        self.context.exception_level = info & 3;
        self.context.is_64_bit = info & 0x10 != 0;
        self.context.is_secure = info & 0x20 == 0;
        if info & 0x40 != 0 {
            self.context.vm_id = Some(self.input.number(self.config.vm_id_size())? as u32);
        }
        if info & 0x80 != 0 {
            self.context.context_id =
                Some(self.input.number(self.config.context_id_size())? as u32);
        }
        Some(self.context)
    }

    /// `form` is the low half of an address packet's header.
    fn address(&mut self, form: u8) -> Option<u64> {
        match form {
            0..=2 => Some(self.remember(self.addresses[usize::from(form)])),
            5 | 6 => self.short_address(form == 6),
            10 | 11 => self.long_address(4, form == 11),
            _ => self.long_address(8, form == 14),
        }
    }

    fn short_address(&mut self, is_thumb: bool) -> Option<u64> {
        let shift = if is_thumb { 1 } else { 2 };
        let first = self.input.byte()?;
        let mut value = u64::from(first & 127);
        let mut bits = 7;
        if first >= 128 {
            value |= self.input.number(1)? << 7;
            bits += 8;
        }
        Some(self.remember(replace_low_bits(
            self.addresses[0],
            value << shift,
            bits + shift,
        )))
    }

    fn long_address(&mut self, size: usize, is_thumb: bool) -> Option<u64> {
        let raw = self.input.number(size)?;
        let low = if is_thumb {
            (raw & 127) << 1 | raw & 0xff00
        } else {
            (raw & 127) << 2 | (raw & 0x7f00) << 1
        };
        let value = replace_low_bits(raw, low, 16);
        Some(self.remember(replace_low_bits(self.addresses[0], value, 8 * size as u32)))
    }

    fn remember(&mut self, address: u64) -> u64 {
        self.addresses = [address, self.addresses[0], self.addresses[1]];
        address
    }
}

impl fmt::Display for Atoms {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for taken in self.taken() {
            f.write_str(if taken { "E" } else { "N" })?;
        }
        Ok(())
    }
}

fn write_context(f: &mut fmt::Formatter, context: &Context) -> fmt::Result {
    let width = if context.is_64_bit { 64 } else { 32 };
    let state = if context.is_secure { "S" } else { "NS" };
    write!(
        f,
        " Ctxt: AArch{width},EL{}, {state};",
        context.exception_level
    )?;
    if let Some(id) = context.context_id {
        write!(f, " CID={id:#010x};")?;
    }
    if let Some(id) = context.vm_id {
        write!(f, " VMID={id:#06x};")?;
    }
    Ok(())
}

/// With the names that perf's listing has, less the number of the format.
impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Packet::Unsynchronized => f.write_str("I_NOT_SYNC"),
            Packet::Damage => f.write_str("I_BAD_SEQUENCE"),
            Packet::AlignmentSync => f.write_str("I_ASYNC"),
            Packet::TraceInfo { uncommitted } => write!(f, "I_TRACE_INFO : Spec={uncommitted}"),
            Packet::TraceOn => f.write_str("I_TRACE_ON"),
            Packet::Discard => f.write_str("I_DISCARD"),
            Packet::Overflow => f.write_str("I_OVERFLOW"),
            Packet::Atoms(atoms) => write!(f, "I_ATOM : {atoms}"),
            Packet::Address {
                address,
                context: None,
            } => write!(f, "I_ADDR : Addr={address:#018X};"),
            Packet::Address {
                address,
                context: Some(context),
            } => {
                write!(f, "I_ADDR_CTXT : Addr={address:#018X};")?;
                write_context(f, context)
            }
            Packet::Context(context) => {
                f.write_str("I_CTXT :")?;
                write_context(f, context)
            }
            Packet::SourceAddress(address) => write!(f, "I_SRC_ADDR : Addr={address:#018X};"),
            Packet::Exception { number, .. } => write!(f, "I_EXCEPT : Type={number:#x}"),
            Packet::ExceptionReturn => f.write_str("I_EXCEPT_RTN"),
            Packet::Q { count, address } => {
                f.write_str("I_Q :")?;
                if let Some(count) = count {
                    write!(f, " Count({count});")?;
                }
                if let Some(address) = address {
                    write!(f, " Addr={address:#018X};")?;
                }
                Ok(())
            }
            Packet::Timestamp { value, .. } => write!(f, "I_TIMESTAMP : Updated val = {value:#x}"),
            Packet::CycleCount {
                cycles: Some(cycles),
                ..
            } => write!(f, "I_CCNT : Count={cycles:#x}"),
            Packet::CycleCount { cycles: None, .. } => f.write_str("I_CCNT : Count unknown"),
            Packet::Commit(count) => write!(f, "I_COMMIT : Commit({count})"),
            Packet::Cancel {
                atoms,
                count,
                mispredict,
            } => {
                let mispredict = if *mispredict { ", Mispredict" } else { "" };
                write!(f, "I_CANCEL : {atoms} Cancel({count}){mispredict}")
            }
            Packet::TransactionStart => f.write_str("I_TRANS_ST"),
            Packet::TransactionCommit => f.write_str("I_TRANS_COMMIT"),
            Packet::Other(name) => f.write_str(name),
        }
    }
}
