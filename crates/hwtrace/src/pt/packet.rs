//! The packets of Intel PT.

use std::fmt;

use crate::input::{Input, replace_low_bits, sign_extend};

pub(super) const PSB: [u8; 16] = [
    2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82,
];

/// Whether each of some branches was taken. The oldest is the highest of `count` bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tnt {
    pub bits: u64,
    pub count: u32,
}

impl Tnt {
    /// The highest bit that is set marks the start.
    #[inline]
    fn from_marked(bits: u64) -> Option<Tnt> {
        Some(Tnt {
            bits,
            count: bits.checked_ilog2()?,
        })
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<bool> {
        self.count = self.count.checked_sub(1)?;
        Some(self.bits >> self.count & 1 == 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    /// `None` where the packet suppresses it.
    pub address: Option<u64>,
    /// The low bytes that the packet holds.
    pub payload: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    /// Bytes before the first PSB, or after damage.
    Unsynchronized,
    Damage,
    Pad,
    Psb,
    PsbEnd,
    Overflow,
    TraceStop,
    Tnt(Tnt),
    Tip(Ip),
    TipEnable(Ip),
    TipDisable(Ip),
    Fup(Ip),
    ModeExec {
        bits: u8,
        interrupts: bool,
    },
    ModeTsx {
        is_active: bool,
        is_abort: bool,
    },
    Pip(u64),
    Vmcs(u64),
    Tsc(u64),
    Tma {
        ctc: u16,
        fast_counter: u16,
    },
    Mtc(u8),
    Cyc(u64),
    Cbr(u8),
    Ptwrite {
        payload: u64,
        has_ip: bool,
    },
    ExecutionStop {
        has_ip: bool,
    },
    Mwait(u64),
    PowerEntry(u64),
    PowerExit(u64),
    /// Says nothing about the path or the time. With `has_ip`, the next FUP belongs to it.
    Other {
        name: &'static str,
        payload: u64,
        has_ip: bool,
    },
}

/// Gives each packet with its offset. A last packet that is cut off is left out.
pub struct Packets<'a> {
    input: Input<'a>,
    is_synchronized: bool,
    last_ip: u64,
    /// In a block of PEBS data: the size of its items.
    item_size: Option<usize>,
}

impl Iterator for Packets<'_> {
    type Item = (usize, Packet);

    #[inline(always)]
    fn next(&mut self) -> Option<(usize, Packet)> {
        let offset = self.input.offset;
        if !self.is_synchronized {
            self.input.skip_to(&PSB);
            self.is_synchronized = true;
            if self.input.offset > offset {
                return Some((offset, Packet::Unsynchronized));
            }
        }
        let header = self.input.byte()?;
        if header & 1 == 0 && header > 2 && self.item_size.is_none() {
            return Some((
                offset,
                Packet::Tnt(Tnt::from_marked(u64::from(header >> 1))?),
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

impl<'a> Packets<'a> {
    /// Starts at the first PSB from `offset` on.
    pub fn new(trace: &'a [u8], offset: usize) -> Packets<'a> {
        Packets {
            input: Input {
                bytes: trace,
                offset,
            },
            is_synchronized: false,
            last_ip: 0,
            item_size: None,
        }
    }

    fn parse(&mut self, header: u8) -> Option<Packet> {
        if let Some(size) = self.item_size
            && header & 7 == 4
        {
            return self.other("BIP", size, false);
        }
        Some(match header {
            0x00 => Packet::Pad,
            0x02 => self.extended()?,
            0x19 => Packet::Tsc(self.input.number(7)?),
            0x59 => Packet::Mtc(self.input.byte()?),
            0x99 => mode(self.input.byte()?),
            _ if header & 3 == 3 => self.cycles(header)?,
            _ => match header & 31 {
                0x0d => self.ip(header, Packet::Tip)?,
                0x11 => self.ip(header, Packet::TipEnable)?,
                0x01 => self.ip(header, Packet::TipDisable)?,
                0x1d => self.ip(header, Packet::Fup)?,
                _ => Packet::Damage,
            },
        })
    }

    fn extended(&mut self) -> Option<Packet> {
        let header = self.input.byte()?;
        let has_ip = header >= 0x80;
        Some(match header {
            0x82 => {
                if self.input.rest().get(..14)? != &PSB[2..] {
                    return Some(Packet::Damage);
                }
                self.input.offset += 14;
                self.last_ip = 0;
                self.item_size = None;
                Packet::Psb
            }
            0x23 => Packet::PsbEnd,
            0xf3 => {
                self.item_size = None;
                Packet::Overflow
            }
            0x83 => Packet::TraceStop,
            0xa3 => Tnt::from_marked(self.input.number(6)?).map_or(Packet::Damage, Packet::Tnt),
            0x43 => Packet::Pip(self.input.number(6)?),
            0xc8 => Packet::Vmcs(self.input.number(5)?),
            0x03 => Packet::Cbr(self.input.number(2)? as u8),
            0x73 => {
                let payload = self.input.number(5)?;
                Packet::Tma {
                    ctc: payload as u16,
                    fast_counter: (payload >> 24) as u16 & 511,
                }
            }
            0x12 | 0x92 => Packet::Ptwrite {
                payload: self.input.number(4)?,
                has_ip,
            },
            0x32 | 0xb2 => Packet::Ptwrite {
                payload: self.input.number(8)?,
                has_ip,
            },
            0x62 | 0xe2 => Packet::ExecutionStop { has_ip },
            0xc2 => Packet::Mwait(self.input.number(8)?),
            0x22 => Packet::PowerEntry(self.input.number(2)?),
            0xa2 => Packet::PowerExit(self.input.number(5)?),
            0xc3 => {
                self.input.byte()?;
                self.other("MNT", 8, false)?
            }
            0x63 => {
                let payload = self.input.number(1)?;
                self.item_size = Some(if payload >= 0x80 { 4 } else { 8 });
                Packet::Other {
                    name: "BBP",
                    payload,
                    has_ip: false,
                }
            }
            0x33 | 0xb3 => {
                self.item_size = None;
                self.other("BEP", 0, has_ip)?
            }
            // Its FUP is that of the interrupt or the return that it describes.
            0x13 => self.other("CFE", 2, false)?,
            0x53 => {
                self.input.byte()?;
                self.other("EVD", 8, false)?
            }
            _ => Packet::Damage,
        })
    }

    fn other(&mut self, name: &'static str, size: usize, has_ip: bool) -> Option<Packet> {
        Some(Packet::Other {
            name,
            payload: self.input.number(size)?,
            has_ip,
        })
    }

    fn cycles(&mut self, header: u8) -> Option<Packet> {
        let mut cycles = u64::from(header >> 3);
        let mut goes_on = header & 4 != 0;
        let mut shift = 5;
        while goes_on {
            if shift >= 64 {
                return Some(Packet::Damage);
            }
            let byte = self.input.byte()?;
            cycles |= u64::from(byte >> 1) << shift;
            goes_on = byte & 1 == 1;
            shift += 7;
        }
        Some(Packet::Cyc(cycles))
    }

    fn ip(&mut self, header: u8, packet: fn(Ip) -> Packet) -> Option<Packet> {
        let form = header >> 5;
        let size = match form {
            0 => {
                return Some(packet(Ip {
                    address: None,
                    payload: 0,
                }));
            }
            1 => 2,
            2 => 4,
            3 | 4 => 6,
            6 => 8,
            _ => return Some(Packet::Damage),
        };
        let payload = self.input.number(size)?;
        self.last_ip = match form {
            3 => sign_extend(payload, 48),
            _ => replace_low_bits(self.last_ip, payload, 8 * size as u32),
        };
        Some(packet(Ip {
            address: Some(self.last_ip),
            payload,
        }))
    }
}

fn mode(payload: u8) -> Packet {
    let interrupts = payload & 4 != 0;
    match (payload >> 5, payload & 3) {
        (0, 0) => Packet::ModeExec {
            bits: 16,
            interrupts,
        },
        (0, 1) => Packet::ModeExec {
            bits: 64,
            interrupts,
        },
        (0, 2) => Packet::ModeExec {
            bits: 32,
            interrupts,
        },
        (1, state @ 0..=2) => Packet::ModeTsx {
            is_active: state == 1,
            is_abort: state == 2,
        },
        _ => Packet::Damage,
    }
}

impl fmt::Display for Ip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.address {
            Some(_) => write!(f, "{:#x}", self.payload),
            None => f.write_str("no ip"),
        }
    }
}

/// As in perf's listing.
impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Packet::Unsynchronized | Packet::Damage => f.write_str("Bad packet!"),
            Packet::Pad => f.write_str("PAD"),
            Packet::Psb => f.write_str("PSB"),
            Packet::PsbEnd => f.write_str("PSBEND"),
            Packet::Overflow => f.write_str("OVF"),
            Packet::TraceStop => f.write_str("TraceSTOP"),
            Packet::Tnt(mut tnt) => {
                let count = tnt.count;
                f.write_str("TNT ")?;
                while let Some(taken) = tnt.pop() {
                    f.write_str(if taken { "T" } else { "N" })?;
                }
                write!(f, " ({count})")
            }
            Packet::Tip(ip) => write!(f, "TIP {ip}"),
            Packet::TipEnable(ip) => write!(f, "TIP.PGE {ip}"),
            Packet::TipDisable(ip) => write!(f, "TIP.PGD {ip}"),
            Packet::Fup(ip) => write!(f, "FUP {ip}"),
            Packet::ModeExec { bits, interrupts } => {
                write!(f, "MODE.Exec IF:{} {bits}", u8::from(interrupts))
            }
            Packet::ModeTsx {
                is_active,
                is_abort,
            } => {
                write!(
                    f,
                    "MODE.TSX TXAbort:{} InTX:{}",
                    u8::from(is_abort),
                    u8::from(is_active)
                )
            }
            Packet::Pip(payload) => write!(f, "PIP {:#x} (NR={})", payload >> 1, payload & 1),
            Packet::Vmcs(payload) => write!(f, "VMCS {payload:#x}"),
            Packet::Tsc(ticks) => write!(f, "TSC {ticks:#x}"),
            Packet::Tma { ctc, fast_counter } => write!(f, "TMA CTC {ctc:#x} FC {fast_counter:#x}"),
            Packet::Mtc(ticks) => write!(f, "MTC {ticks:#x}"),
            Packet::Cyc(cycles) => write!(f, "CYC {cycles:#x}"),
            Packet::Cbr(ratio) => write!(f, "CBR {ratio:#x}"),
            Packet::Ptwrite { payload, has_ip } => {
                write!(f, "PTWRITE {payload:#x} IP:{}", u8::from(has_ip))
            }
            Packet::ExecutionStop { has_ip } => write!(f, "EXSTOP IP:{}", u8::from(has_ip)),
            Packet::Mwait(payload) => write!(f, "MWAIT {payload:#x}"),
            Packet::PowerEntry(payload) => write!(f, "PWRE {payload:#x}"),
            Packet::PowerExit(payload) => write!(f, "PWRX {payload:#x}"),
            Packet::Other { name, payload, .. } => write!(f, "{name} {payload:#x}"),
        }
    }
}
