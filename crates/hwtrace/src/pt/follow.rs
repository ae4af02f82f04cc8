//! Following x86 code along the packets of a trace.

use std::collections::VecDeque;

use super::packet::Tnt;
use crate::blocks::{Block, BlockCache, Exit, InstructionSet};
use crate::listener::{Branch, BranchKind, Event, Gap, GapCause, Listener};

/// The calls that a processor remembers, to leave their return addresses out of the trace.
const RETURN_STACK_DEPTH: usize = 64;
/// The most blocks between two branches that need a packet. More means an endless loop.
const MOST_SILENT_BLOCKS: usize = 16384;

pub(super) struct Follower<'a, L> {
    pub listener: &'a mut L,
    blocks: &'a mut BlockCache,
    pub set: InstructionSet,
    /// The next instruction.
    ip: Option<u64>,
    /// A processor may write a TIP packet after the outcomes of later branches. Those wait here.
    waiting: Tnt,
    returns: VecDeque<u64>,
    /// Of the latest packet.
    pub offset: usize,
}

impl<'a, L: Listener> Follower<'a, L> {
    pub fn new(listener: &'a mut L, blocks: &'a mut BlockCache) -> Follower<'a, L> {
        Follower {
            listener,
            blocks,
            set: InstructionSet::X86 { bits: 64 },
            ip: None,
            waiting: Tnt::default(),
            returns: VecDeque::new(),
            offset: 0,
        }
    }

    /// The path is lost until the trace gives an address.
    #[cold]
    pub fn lose(&mut self, cause: GapCause) {
        self.listener.event(Event::Gap(Gap {
            cause,
            address: self.ip,
            offset: self.offset,
        }));
        self.ip = None;
        self.waiting = Tnt::default();
        self.returns.clear();
    }

    /// Tracing begins, or resumes after a gap.
    pub fn begin(&mut self, address: u64) {
        self.listener.branched(Branch {
            kind: BranchKind::Tracing,
            from: None,
            to: Some(address),
        });
        self.continue_at(address);
    }

    pub fn continue_at(&mut self, address: u64) {
        self.ip = Some(address);
        self.waiting = Tnt::default();
    }

    /// No return is compressed across a PSB.
    pub fn forget_calls(&mut self) {
        self.returns.clear();
    }

    #[inline]
    pub fn outcomes(&mut self, tnt: Tnt) {
        if self.waiting.count > 0 {
            self.lose(GapCause::Mismatch);
        }
        self.waiting = tnt;
        self.follow_waiting();
    }

    #[inline]
    fn follow_waiting(&mut self) {
        while self.waiting.count > 0 {
            let Some(block) = self.run_to_decision(None) else {
                self.waiting = Tnt::default();
                return;
            };
            match block.exit {
                Exit::Direct(_) => {
                    block.run(self.listener);
                    let is_taken = self.waiting.pop() == Some(true);
                    self.ip = Some(block.decide(self.listener, is_taken));
                }
                Exit::Indirect(BranchKind::Return) => self.compressed_return(&block),
                _ => return,
            }
        }
    }

    /// A return to where its call was made, which the trace notes as a taken branch.
    #[inline(always)]
    fn compressed_return(&mut self, block: &Block) {
        if self.waiting.pop() != Some(true) {
            return self.lose(GapCause::Mismatch);
        }
        match self.returns.pop_back() {
            Some(address) => self.take(block, BranchKind::Return, Some(address)),
            None => {
                block.run(self.listener);
                self.ip = Some(block.last());
                self.lose(GapCause::UnknownReturn);
            }
        }
    }

    /// Runs a block, and takes the branch at its end.
    #[inline(always)]
    fn take(&mut self, block: &Block, kind: BranchKind, to: Option<u64>) {
        block.run(self.listener);
        self.listener.branched(Branch {
            kind,
            from: Some(block.last()),
            to,
        });
        self.ip = to;
        // A call of the next instruction only fetches its address, and is not remembered.
        if kind == BranchKind::Call
            && (block.exit != Exit::Direct(kind) || block.target != block.end())
        {
            if self.returns.len() == RETURN_STACK_DEPTH {
                self.returns.pop_front();
            }
            self.returns.push_back(block.end());
        }
    }

    /// Follows the code as far as it needs no packet, or to the block that holds or leads to
    /// `limit`. That block has not run yet.
    #[inline(always)]
    fn run_to_decision(&mut self, limit: Option<Limit>) -> Option<Block> {
        for _ in 0..MOST_SILENT_BLOCKS {
            let block = self.blocks.block(self.listener, self.set, self.ip?);
            if limit.is_some_and(|limit| limit.is_met_by(&block)) {
                return Some(block);
            }
            match block.exit {
                Exit::Direct(BranchKind::ConditionalJump) | Exit::Indirect(_) => {
                    return Some(block);
                }
                Exit::Direct(kind) => self.take(&block, kind, Some(block.target)),
                Exit::Continues | Exit::Waypoint | Exit::NoCode => {
                    block.run(self.listener);
                    self.ip = Some(block.end());
                    if block.exit == Exit::NoCode {
                        self.lose(GapCause::NoCode);
                    }
                }
            }
        }
        self.lose(GapCause::Mismatch);
        None
    }

    /// The target of the next indirect branch.
    pub fn target(&mut self, address: u64) {
        match self.run_to_decision(None) {
            Some(
                block @ Block {
                    exit: Exit::Indirect(kind),
                    ..
                },
            ) => {
                // A return that goes elsewhere, as a retpoline's does, still uses up its call.
                if kind == BranchKind::Return {
                    self.returns.pop_back();
                }
                self.take(&block, kind, Some(address));
            }
            Some(_) => {
                self.lose(GapCause::Mismatch);
                self.begin(address);
            }
            None => self.begin(address),
        }
    }

    /// Goes on with the outcomes that came before a TIP packet.
    pub fn resume(&mut self) {
        self.follow_waiting();
    }

    /// Runs up to `address`, where something happened that is no branch in the code. Says whether
    /// the path to it is known.
    pub fn run_to(&mut self, address: u64) -> bool {
        if self.waiting.count > 0 {
            self.lose(GapCause::Mismatch);
        }
        if self.ip == Some(address) {
            return true;
        }
        let Some(block) = self.run_to_decision(Some(Limit::Inside(address))) else {
            return false;
        };
        if block.start != address && !block.run_until(self.listener, address) {
            self.lose(GapCause::Mismatch);
            return false;
        }
        self.ip = Some(address);
        true
    }

    /// An interrupt, a fault or an abort at `from`.
    pub fn divert(&mut self, kind: BranchKind, from: u64, to: Option<u64>) {
        self.run_to(from);
        self.listener.branched(Branch {
            kind,
            from: Some(from),
            to,
        });
        self.ip = to;
    }

    /// The next branch leaves what is traced, for `target` if the trace says where.
    pub fn leave(&mut self, target: Option<u64>) {
        let Some(block) = self.run_to_decision(target.map(Limit::Before)) else {
            return;
        };
        if let Exit::Direct(kind) | Exit::Indirect(kind) = block.exit {
            if kind == BranchKind::Return {
                self.returns.pop_back();
            }
            self.take(&block, kind, None);
        }
        self.ip = None;
    }
}

#[derive(Clone, Copy)]
enum Limit {
    /// The block that holds this address.
    Inside(u64),
    /// The block that branches to it.
    Before(u64),
}

impl Limit {
    fn is_met_by(self, block: &Block) -> bool {
        match self {
            Limit::Inside(address) => block.start == address || block.contains(address),
            Limit::Before(address) => {
                matches!(block.exit, Exit::Direct(_)) && block.target == address
            }
        }
    }
}
