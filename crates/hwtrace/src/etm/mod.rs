//! CoreSight instruction trace of A64 code: ETMv4 and ETE.
//!
//! Bytes become [`Packet`]s, packets become elements, elements wait until they are no longer
//! speculative, and then lead through the code.

mod config;
mod follow;
mod frames;
mod packet;
mod speculation;

use std::ops::Range;

pub use config::Config;
pub use frames::{Splitter, StreamPart};
pub use packet::{ALIGNMENT_SYNC, Atoms, Packet, Packets};

use crate::blocks::BlockCache;
use crate::listener::{Event, GapCause, Listener};
use follow::Follower;
use packet::{PROCESSOR_RESET, TRANSACTION_FAILURE};
use speculation::{Element, Exception, Speculation};

/// The first offset, from `from` on, at which a part can start. A trace with speculation has to be
/// decoded in one piece.
pub fn next_part(trace: &[u8], from: usize, config: &Config) -> Option<usize> {
    if config.speculation_depth() > 0 {
        return None;
    }
    Some(from + memchr::memmem::find(trace.get(from..)?, &ALIGNMENT_SYNC)?)
}

/// Decodes a part of one source's unbroken trace. Parts start at 0 or where [`next_part`] says, and
/// together they tell what the whole would. For that, a few packets past the part's end are read.
pub fn decode(
    trace: &[u8],
    part: Range<usize>,
    config: &Config,
    blocks: &mut BlockCache,
    listener: &mut impl Listener,
) {
    let mut decoder = Decoder {
        config: *config,
        follower: Follower::new(listener, blocks, config),
        speculation: Speculation::default(),
        awaiting_address: None,
        has_trace_info: false,
    };
    decoder.follower.continues = part.start > 0;
    let mut handover = Handover::default();
    let is_speculative = config.speculation_depth() > 0;
    for (offset, packet) in Packets::new(trace, part.start, *config) {
        let is_past_end = offset >= part.end;
        decoder.follower.offset = offset;
        // Most packets are these.
        if let Packet::Atoms(atoms) = packet
            && !is_past_end
            && !is_speculative
        {
            decoder.follower.atoms(atoms);
            continue;
        }
        if is_past_end && matches!(packet, Packet::Damage | Packet::Overflow) {
            return;
        }
        if matches!(packet, Packet::AlignmentSync) && !is_past_end {
            decoder.follower.listener.event(Event::Synchronization {
                offset,
                address: None,
            });
        }
        let completes = is_past_end && handover.is_completed_by(&packet);
        decoder.apply(packet);
        if completes {
            return;
        }
    }
    decoder.follower.stop();
}

/// Follows the next part's decoder, which takes over once it knows an address and a context.
#[derive(Default)]
struct Handover {
    has_context: bool,
    has_address: bool,
    is_in_exception: bool,
}

impl Handover {
    fn is_completed_by(&mut self, packet: &Packet) -> bool {
        match packet {
            Packet::Exception { .. } => self.is_in_exception = true,
            Packet::Address { context, .. } => {
                self.has_context |= context.is_some();
                self.has_address = !self.is_in_exception;
                self.is_in_exception = false;
            }
            Packet::Context(_) => self.has_context = true,
            Packet::Atoms(_) => self.has_address = false,
            _ => {}
        }
        self.has_context && self.has_address
    }
}

struct Decoder<'a, L> {
    config: Config,
    follower: Follower<'a, L>,
    speculation: Speculation,
    /// An element that the next address packet completes.
    awaiting_address: Option<Incomplete>,
    has_trace_info: bool,
}

enum Incomplete {
    Exception(Exception),
    Q { count: Option<u32> },
}

impl<L: Listener> Decoder<'_, L> {
    fn apply(&mut self, packet: Packet) {
        match packet {
            Packet::Atoms(atoms) => self.push_atoms(atoms),
            Packet::Address { address, context } => match self.awaiting_address.take() {
                Some(Incomplete::Exception(exception)) => {
                    let return_address = Some(address);
                    self.push(Element::Exception(Exception {
                        return_address,
                        context,
                        ..exception
                    }));
                }
                incomplete => {
                    if let Some(context) = context {
                        self.push(Element::Context(context));
                    }
                    match incomplete {
                        Some(Incomplete::Q { count }) => self.push(Element::Q { count, address }),
                        _ => self.push(Element::Address(address)),
                    }
                }
            },
            Packet::Context(context) => self.push(Element::Context(context)),
            Packet::SourceAddress(address) => self.push(Element::SourceAddress(address)),
            Packet::Exception {
                number,
                is_branch_target,
            } => {
                let exception = Exception {
                    number,
                    is_branch_target,
                    return_address: None,
                    context: None,
                };
                if self.config.is_ete && [PROCESSOR_RESET, TRANSACTION_FAILURE].contains(&number) {
                    self.push(Element::Exception(exception));
                } else {
                    self.awaiting_address = Some(Incomplete::Exception(exception));
                }
            }
            Packet::Q {
                count,
                address: Some(address),
            } => self.push(Element::Q { count, address }),
            Packet::Q {
                count,
                address: None,
            } => self.awaiting_address = Some(Incomplete::Q { count }),
            Packet::TraceInfo { uncommitted } => self.trace_info(uncommitted),
            Packet::TraceOn => self.push(Element::TraceOn),
            Packet::Timestamp { value, .. } => self.push(Element::Timestamp(value)),
            Packet::CycleCount { cycles, commit } => {
                self.speculation.commit(commit);
                self.push(Element::Cycles(cycles.unwrap_or(0)));
            }
            Packet::Commit(count) => self.speculation.commit(count),
            Packet::Cancel {
                atoms,
                count,
                mispredict,
            } => {
                self.push_atoms(atoms);
                self.speculation.cancel(count);
                if mispredict {
                    self.speculation.mispredict();
                }
            }
            Packet::TransactionStart => {
                let needs_commit = self.config.commits_transaction_starts();
                self.push(Element::TransactionStart { needs_commit });
            }
            Packet::TransactionCommit => self.push(Element::TransactionCommit),
            Packet::Discard => {
                self.discard();
                self.follower.stop();
            }
            Packet::Overflow => {
                self.discard();
                self.follower.lose_packets(GapCause::Overflow);
            }
            Packet::Damage => {
                self.discard();
                self.has_trace_info = false;
                self.follower.lose_packets(GapCause::Damage);
            }
            Packet::Unsynchronized
            | Packet::AlignmentSync
            | Packet::ExceptionReturn
            | Packet::Other(_) => {}
        }
        self.follow_committed();
    }

    fn trace_info(&mut self, uncommitted: u32) {
        if !self.has_trace_info {
            let unseen = uncommitted.min(self.config.speculation_depth());
            for _ in self.speculation.uncommitted()..unseen {
                self.push(Element::Unseen);
            }
        }
        self.has_trace_info = true;
        self.push(Element::TraceInfo);
    }

    fn push_atoms(&mut self, atoms: Atoms) {
        for taken in atoms.taken() {
            self.push(Element::Atom { taken });
        }
    }

    fn push(&mut self, element: Element) {
        match self.config.speculation_depth() {
            0 => self.follower.apply(element),
            depth => self.speculation.push(element, depth),
        }
    }

    fn follow_committed(&mut self) {
        while let Some(element) = self.speculation.pop() {
            self.follower.apply(element);
        }
    }

    fn discard(&mut self) {
        self.awaiting_address = None;
        self.speculation.cancel(u32::MAX);
        self.follow_committed();
    }
}
