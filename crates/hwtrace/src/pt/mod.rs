//! Intel Processor Trace.

mod clock;
mod follow;
mod packet;

use std::ops::Range;

pub use clock::{Clock, Ratios};
pub use packet::{Ip, Packet, Packets, Tnt};

use crate::blocks::{BlockCache, InstructionSet};
use crate::listener::{BranchKind, Event, GapCause, Listener, Power};
use follow::Follower;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub ratios: Ratios,
    pub depth: Depth,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    /// Every instruction.
    #[default]
    Full,
    /// No code is read. The addresses in the packets are told as [`Event::Reached`].
    Addresses,
    /// The same, but only the address at each PSB.
    Synchronization,
}

/// The first offset, from `from` on, at which a part can start.
pub fn next_part(trace: &[u8], from: usize) -> Option<usize> {
    let mut start = from + memchr::memmem::find(trace.get(from..)?, &packet::PSB)?;
    // The packet before a PSB may end in the same two bytes.
    while trace[start + packet::PSB.len()..].starts_with(&packet::PSB[..2]) {
        start += 2;
    }
    Some(start)
}

/// Decodes a part of one processor's or thread's unbroken trace. Parts start at 0 or where
/// [`next_part`] says, and together they tell what the whole would. For that, the packets up to
/// the first PSBEND past the part's end are read.
pub fn decode(
    trace: &[u8],
    part: Range<usize>,
    config: &Config,
    blocks: &mut BlockCache,
    listener: &mut impl Listener,
) {
    let mut decoder = Decoder {
        follower: Follower::new(listener, blocks),
        depth: config.depth,
        clock: Clock::new(config.ratios),
        status: None,
        fup: Fup::Asynchronous(BranchKind::Interrupt),
        interrupted: None,
        next_set: None,
        bus_ratio: None,
        continues: part.start > 0,
    };
    let mut packets = Packets::new(trace, part.start);
    for (offset, packet) in packets.by_ref() {
        if offset >= part.end {
            break;
        }
        decoder.follower.offset = offset;
        match packet {
            Packet::Tnt(tnt) => decoder.follower.outcomes(tnt),
            _ => decoder.apply(packet),
        }
    }
    for (_, packet) in packets {
        match packet {
            Packet::Fup(Ip {
                address: Some(address),
                ..
            }) => _ = decoder.follower.run_to(address),
            Packet::PsbEnd | Packet::Overflow | Packet::Damage => break,
            _ => {}
        }
    }
}

/// What the next FUP packet means.
#[derive(Clone, Copy)]
enum Fup {
    /// The source of a branch that is not in the code. A TIP packet follows.
    Asynchronous(BranchKind),
    /// The place of an event, which may be one to tell.
    Place(Option<Event>),
    /// Where tracing resumes after an overflow.
    Resumption,
}

/// The packets from a PSB to its PSBEND, which restate what is known and change nothing.
struct Status {
    offset: usize,
    address: Option<u64>,
    bus_ratio: Option<u8>,
    time: Option<u64>,
}

struct Decoder<'a, L> {
    follower: Follower<'a, L>,
    depth: Depth,
    clock: Clock,
    status: Option<Status>,
    fup: Fup,
    /// A branch whose source a FUP packet has given.
    interrupted: Option<(BranchKind, u64)>,
    /// Takes effect with the next address.
    next_set: Option<InstructionSet>,
    bus_ratio: Option<u8>,
    /// The first address goes on from the part of the trace before, and is no beginning.
    continues: bool,
}

impl<L: Listener> Decoder<'_, L> {
    fn apply(&mut self, packet: Packet) {
        if let Some(time) = self.clock.advance(&packet) {
            match &mut self.status {
                Some(status) => status.time = Some(time),
                None => self.tell(Event::Timestamp(time)),
            }
        }
        match packet {
            Packet::Psb => {
                let offset = self.follower.offset;
                self.status = Some(Status {
                    offset,
                    address: None,
                    bus_ratio: None,
                    time: None,
                });
            }
            Packet::PsbEnd => self.end_status(),
            Packet::Fup(ip) => self.fup(ip.address),
            Packet::Tip(Ip {
                address: Some(address),
                ..
            }) => self.tip(address),
            Packet::TipEnable(Ip {
                address: Some(address),
                ..
            }) => {
                self.fup = Fup::Asynchronous(BranchKind::Interrupt);
                self.switch_set();
                self.begin(address);
            }
            Packet::TipDisable(ip) => self.disable(ip.address),
            Packet::ModeExec { bits, .. } => self.next_set = Some(InstructionSet::X86 { bits }),
            Packet::ModeTsx {
                is_active,
                is_abort,
            } if self.status.is_none() => {
                let event = Event::Transaction { is_active };
                if is_abort {
                    self.tell(event);
                    self.fup = Fup::Asynchronous(BranchKind::TransactionAbort);
                } else {
                    self.tell_at_fup(event, true);
                }
            }
            Packet::Cyc(cycles) => self.tell(Event::Cycles(cycles)),
            Packet::Cbr(ratio) => match &mut self.status {
                Some(status) => status.bus_ratio = Some(ratio),
                None => self.set_bus_ratio(ratio),
            },
            Packet::Ptwrite { payload, has_ip } => self.tell_at_fup(
                Event::Ptwrite {
                    payload,
                    is_exact: has_ip,
                },
                has_ip,
            ),
            Packet::ExecutionStop { has_ip } => {
                self.tell_at_fup(
                    Event::Power(Power::ExecutionStopped { is_exact: has_ip }),
                    has_ip,
                );
            }
            Packet::Mwait(payload) => self.tell(Event::Power(Power::Mwait(payload))),
            Packet::PowerEntry(payload) => self.tell(Event::Power(Power::Entry(payload))),
            Packet::PowerExit(payload) => self.tell(Event::Power(Power::Exit(payload))),
            Packet::Other { has_ip: true, .. } => self.fup = Fup::Place(None),
            Packet::Overflow => {
                self.end_status();
                self.lose(GapCause::Overflow);
                self.fup = Fup::Resumption;
            }
            Packet::Damage => self.lose(GapCause::Damage),
            _ => {}
        }
    }

    fn tell(&mut self, event: Event) {
        self.follower.listener.event(event);
    }

    fn tell_at_fup(&mut self, event: Event, has_fup: bool) {
        if has_fup {
            self.fup = Fup::Place(Some(event));
        } else {
            self.tell(event);
        }
    }

    fn lose(&mut self, cause: GapCause) {
        self.follower.lose(cause);
        self.status = None;
        self.interrupted = None;
        self.fup = Fup::Asynchronous(BranchKind::Interrupt);
    }

    fn set_bus_ratio(&mut self, ratio: u8) {
        if self.bus_ratio.replace(ratio) != Some(ratio) {
            self.tell(Event::Power(Power::CoreBusRatio(ratio)));
        }
    }

    fn switch_set(&mut self) {
        if let Some(set) = self.next_set.take() {
            self.follower.set = set;
        }
    }

    fn begin(&mut self, address: u64) {
        match self.depth {
            Depth::Full => self.follower.begin(address),
            Depth::Addresses => self.tell(Event::Reached(address)),
            Depth::Synchronization => {}
        }
    }

    fn end_status(&mut self) {
        let Some(status) = self.status.take() else {
            return;
        };
        let is_on_path = status
            .address
            .is_some_and(|address| self.follower.run_to(address));
        self.follower.forget_calls();
        self.switch_set();
        if let Some(time) = status.time {
            self.tell(Event::Timestamp(time));
        }
        if let Some(address) = status.address {
            if self.depth != Depth::Full {
                self.tell(Event::Reached(address));
            } else if self.continues {
                self.follower.continue_at(address);
            } else if !is_on_path {
                self.follower.begin(address);
            }
        }
        self.tell(Event::Synchronization {
            offset: status.offset,
            address: status.address,
        });
        if let Some(ratio) = status.bus_ratio {
            // The part before has told this one.
            if self.continues {
                self.bus_ratio = Some(ratio);
            }
            self.set_bus_ratio(ratio);
        }
        self.continues = false;
    }

    fn fup(&mut self, address: Option<u64>) {
        if let Some(status) = &mut self.status {
            status.address = address;
            return;
        }
        let meaning = std::mem::replace(&mut self.fup, Fup::Asynchronous(BranchKind::Interrupt));
        let Some(address) = address else {
            return;
        };
        match meaning {
            Fup::Asynchronous(_) if self.depth != Depth::Full => self.begin(address),
            Fup::Asynchronous(kind) => self.interrupted = Some((kind, address)),
            Fup::Resumption => {
                self.switch_set();
                self.begin(address);
            }
            Fup::Place(event) => {
                if !self.follower.run_to(address) {
                    self.begin(address);
                }
                if let Some(event) = event {
                    self.tell(event);
                }
            }
        }
    }

    fn tip(&mut self, address: u64) {
        let interrupted = self.interrupted.take();
        if self.depth != Depth::Full {
            return self.begin(address);
        }
        match interrupted {
            Some((kind, from)) => self.follower.divert(kind, from, Some(address)),
            None => self.follower.target(address),
        }
        self.switch_set();
        self.follower.resume();
    }

    fn disable(&mut self, target: Option<u64>) {
        match self.interrupted.take() {
            Some((BranchKind::Interrupt, from)) if self.depth == Depth::Full => {
                self.follower.divert(BranchKind::Asynchronous, from, None)
            }
            Some((kind, from)) if self.depth == Depth::Full => {
                self.follower.divert(kind, from, None)
            }
            _ => self.follower.leave(target),
        }
    }
}
