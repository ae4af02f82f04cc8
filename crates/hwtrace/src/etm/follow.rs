//! Following A64 code along the elements of a trace.

use std::collections::VecDeque;

use super::config::Config;
use super::packet::{Atoms, PROCESSOR_RESET, TRANSACTION_FAILURE};
use super::speculation::{Element, Exception};
use crate::blocks::{Block, BlockCache, Exit, InstructionSet};
use crate::listener::{Branch, BranchKind, Context, Event, Gap, GapCause, Listener};

/// As many as the architecture allows a trace unit.
const RETURN_STACK_DEPTH: usize = 16;
/// In bytes: the most code that one element is taken to stand for.
const LONGEST_RUN: u64 = 1 << 20;
const SYSTEM_CALL: u16 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    /// The next instruction.
    At(u64),
    /// A branch whose target is still to come. `link` is the address that a call returns to.
    Leaving {
        kind: BranchKind,
        from: u64,
        link: Option<u64>,
    },
    Unknown,
}

pub(super) struct Follower<'a, L> {
    pub listener: &'a mut L,
    blocks: &'a mut BlockCache,
    set: InstructionSet,
    has_return_stack: bool,
    position: Position,
    context: Option<Context>,
    returns: VecDeque<u64>,
    /// The first address goes on from the part of the trace before, and is no beginning.
    pub continues: bool,
    /// Of the latest packet.
    pub offset: usize,
}

impl<'a, L: Listener> Follower<'a, L> {
    pub fn new(
        listener: &'a mut L,
        blocks: &'a mut BlockCache,
        config: &Config,
    ) -> Follower<'a, L> {
        Follower {
            listener,
            blocks,
            set: InstructionSet::A64 {
                traces_waits: config.traces_waits(),
            },
            has_return_stack: config.has_return_stack(),
            position: Position::Unknown,
            context: None,
            returns: VecDeque::new(),
            continues: false,
            offset: 0,
        }
    }

    pub fn apply(&mut self, element: Element) {
        match element {
            Element::Atom { taken } => self.atoms(Atoms::new(taken.into(), 1)),
            Element::SourceAddress(source) => self.source_address(source),
            Element::Q { count, address } => self.counted_run(count, address),
            Element::Exception(exception) => self.exception(&exception),
            Element::TransactionStart { .. } => {
                self.listener.event(Event::Transaction { is_active: true })
            }
            Element::TransactionCommit => {
                self.listener.event(Event::Transaction { is_active: false })
            }
            Element::Address(address) => self.arrive(address),
            Element::Context(context) => self.set_context(context),
            Element::TraceInfo => self.returns.clear(),
            Element::TraceOn => self.stop(),
            Element::Timestamp(ticks) => self.listener.event(Event::Timestamp(ticks)),
            Element::Cycles(cycles) => self.listener.event(Event::Cycles(cycles.into())),
            Element::Unseen => {}
        }
    }

    /// Tracing ends here, or was off for a while.
    pub fn stop(&mut self) {
        match self.position {
            Position::At(address) => {
                self.listener.branched(Branch {
                    kind: BranchKind::Tracing,
                    from: Some(address),
                    to: None,
                });
            }
            Position::Leaving { kind, from, .. } => {
                self.listener.branched(Branch {
                    kind,
                    from: Some(from),
                    to: None,
                });
            }
            Position::Unknown => {}
        }
        self.position = Position::Unknown;
        self.returns.clear();
    }

    /// The path is lost until the trace gives an address.
    #[cold]
    pub fn lose(&mut self, cause: GapCause) {
        let address = match self.position {
            Position::At(address) | Position::Leaving { from: address, .. } => Some(address),
            Position::Unknown => None,
        };
        self.listener.event(Event::Gap(Gap {
            cause,
            address,
            offset: self.offset,
        }));
        self.position = Position::Unknown;
        self.returns.clear();
    }

    /// After packets were lost, the context is not known either.
    pub fn lose_packets(&mut self, cause: GapCause) {
        self.lose(cause);
        self.context = None;
    }

    fn set_context(&mut self, context: Context) {
        let previous = self.context.replace(context);
        if previous == Some(context) {
            return;
        }
        self.listener.event(Event::Context(context));
        if !context.is_64_bit && previous.is_none_or(|previous| previous.is_64_bit) {
            self.lose(GapCause::Arm32);
        }
    }

    fn arrive(&mut self, address: u64) {
        if self.context.is_some_and(|context| !context.is_64_bit) {
            return;
        }
        match self.position {
            Position::Leaving { kind, from, link } => {
                self.listener.branched(Branch {
                    kind,
                    from: Some(from),
                    to: Some(address),
                });
                self.push_return(link);
            }
            Position::Unknown if !self.continues => {
                self.listener.branched(Branch {
                    kind: BranchKind::Tracing,
                    from: None,
                    to: Some(address),
                });
            }
            Position::At(_) | Position::Unknown => {}
        }
        self.continues = false;
        self.position = Position::At(address);
    }

    #[inline]
    fn push_return(&mut self, link: Option<u64>) {
        if self.has_return_stack
            && let Some(link) = link
        {
            if self.returns.len() == RETURN_STACK_DEPTH {
                self.returns.pop_front();
            }
            self.returns.push_back(link);
        }
    }

    /// Where the instructions of the next element start, if that is known.
    #[inline(always)]
    fn start(&mut self) -> Option<u64> {
        if let Position::At(address) = self.position
            && self.context.is_some()
        {
            return Some(address);
        }
        if !matches!(self.position, Position::Leaving { .. }) {
            self.position = Position::Unknown;
            return None;
        }
        // No address has come, so the branch went where the trace unit's return stack said.
        let Some(address) = self.returns.pop_back() else {
            self.lose(if self.has_return_stack {
                GapCause::UnknownReturn
            } else {
                GapCause::Mismatch
            });
            return None;
        };
        self.arrive(address);
        Some(address)
    }

    pub fn atoms(&mut self, atoms: Atoms) {
        for taken in atoms.taken() {
            self.atom(taken);
        }
    }

    #[inline(always)]
    fn atom(&mut self, taken: bool) {
        let Some(start) = self.start() else {
            return;
        };
        let mut block = self.blocks.block(self.listener, self.set, start);
        while block.exit == Exit::Continues && block.start.wrapping_sub(start) < LONGEST_RUN {
            block.run(self.listener);
            block = self.blocks.block(self.listener, self.set, block.end());
        }
        block.run(self.listener);
        self.leave(&block, taken);
    }

    /// Goes on from a block that has run.
    #[inline(always)]
    fn leave(&mut self, block: &Block, taken: bool) {
        if block.exit == Exit::Direct(BranchKind::ConditionalJump) {
            self.position = Position::At(block.decide(self.listener, taken));
            return;
        }
        self.position = Position::At(block.end());
        match block.exit {
            Exit::Direct(kind) if taken => {
                self.listener.branched(Branch {
                    kind,
                    from: Some(block.last()),
                    to: Some(block.target),
                });
                if kind == BranchKind::Call {
                    self.push_return(Some(block.end()));
                }
                self.position = Position::At(block.target);
            }
            Exit::Indirect(kind) if taken => {
                let link = if kind == BranchKind::Call {
                    Some(block.end())
                } else {
                    None
                };
                self.position = Position::Leaving {
                    kind,
                    from: block.last(),
                    link,
                };
            }
            Exit::Waypoint => {}
            Exit::NoCode => self.lose(GapCause::NoCode),
            Exit::Direct(_) | Exit::Indirect(_) => {
                self.listener.event(Event::Contradiction(block.last()))
            }
            Exit::Continues => self.lose(GapCause::Mismatch),
        }
    }

    /// Runs the code up to `end`, in which no branch was taken. Gives the block at which it stops,
    /// none of which has run.
    fn run_to_block_of(&mut self, start: u64, end: u64) -> Option<Block> {
        if end.wrapping_sub(start) > LONGEST_RUN {
            self.lose(GapCause::Mismatch);
            return None;
        }
        let mut address = start;
        loop {
            let block = self.blocks.block(self.listener, self.set, address);
            if block.contains(end) || address == end {
                return Some(block);
            }
            block.run(self.listener);
            address = block.end();
            self.position = Position::At(address);
            if block.exit == Exit::NoCode && address != end {
                self.lose(GapCause::NoCode);
                return None;
            }
        }
    }

    fn source_address(&mut self, source: u64) {
        let start = self.start().unwrap_or(source);
        if self.context.is_none_or(|context| !context.is_64_bit) {
            return;
        }
        self.arrive(start);
        let Some(block) = self.run_to_block_of(start, source) else {
            return;
        };
        if block.last() != source && block.exit != Exit::NoCode {
            return self.lose(GapCause::Mismatch);
        }
        block.run(self.listener);
        self.leave(&block, true);
    }

    /// The path is known only if it has no branch before its last instruction.
    fn counted_run(&mut self, count: Option<u32>, next: u64) {
        if let Some(start) = self.start() {
            match count {
                Some(count) if self.is_straight(start, count, next) => {
                    let end = start.wrapping_add(4 * u64::from(count));
                    let Some(block) = self.run_to_block_of(start, end.wrapping_sub(4)) else {
                        return self.arrive(next);
                    };
                    if block.end() != end {
                        block.run_until(self.listener, end);
                    } else {
                        block.run(self.listener);
                        self.leave(
                            &block,
                            next != end
                                || !matches!(block.exit, Exit::Direct(BranchKind::ConditionalJump)),
                        );
                    }
                }
                _ => self.lose(GapCause::Uncounted),
            }
        }
        self.arrive(next);
    }

    fn is_straight(&mut self, start: u64, count: u32, next: u64) -> bool {
        let size = 4 * u64::from(count);
        if size == 0 || size > LONGEST_RUN {
            return false;
        }
        let end = start.wrapping_add(size);
        let mut block = self.blocks.block(self.listener, self.set, start);
        while !block.contains(end.wrapping_sub(4)) {
            if !matches!(block.exit, Exit::Continues | Exit::Waypoint) {
                return false;
            }
            block = self.blocks.block(self.listener, self.set, block.end());
        }
        let ends_in_branch =
            block.end() == end && matches!(block.exit, Exit::Direct(_) | Exit::Indirect(_));
        ends_in_branch || next == end
    }

    fn exception(&mut self, exception: &Exception) {
        if exception.number == TRANSACTION_FAILURE {
            self.listener.event(Event::Transaction { is_active: false });
        }
        let Some(return_address) = exception.return_address else {
            if exception.number == PROCESSOR_RESET || exception.number == TRANSACTION_FAILURE {
                self.stop();
            }
            return;
        };
        if let Some(context) = exception.context {
            self.set_context(context);
        }
        if exception.is_branch_target {
            self.arrive(return_address);
        }
        let Some(start) = self.start() else {
            return;
        };
        let Some(block) = self.run_to_block_of(start, return_address) else {
            return;
        };
        if block.start != return_address && !block.run_until(self.listener, return_address) {
            return self.lose(GapCause::Mismatch);
        }
        self.position = match exception.number {
            SYSTEM_CALL => Position::Leaving {
                kind: BranchKind::SystemCall,
                from: return_address.wrapping_sub(4),
                link: None,
            },
            _ => Position::Leaving {
                kind: BranchKind::Interrupt,
                from: return_address,
                link: None,
            },
        };
    }
}
