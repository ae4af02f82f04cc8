//! Code, decoded once into blocks that end at a branch. All formats share this cache.

mod a64;
mod x86;

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::listener::{Branch, BranchKind, Listener, Run};

/// Past this, everything is decoded anew. A kernel's working set is some ten thousand.
const MOST_BLOCKS: usize = 100_000;
/// A block's instructions start within this many bytes, as many as [`Run::starts`] has bits. A
/// longer stretch without a branch takes several blocks.
const LONGEST_BLOCK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum InstructionSet {
    /// Trace units differ in whether instructions that wait count as branches.
    A64 {
        traces_waits: bool,
    },
    X86 {
        bits: u8,
    },
}

/// What the last instruction of a block does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Nothing: the block is as long as a block can be.
    Continues,
    /// Nothing, and the next instruction's bytes are missing.
    NoCode,
    /// It branches to the block's target.
    Direct(BranchKind),
    Indirect(BranchKind),
    /// It does not branch, but the trace notes it as if it did.
    Waypoint,
}

pub(crate) struct Instruction {
    pub length: u8,
    /// [`Exit::Continues`] for most.
    pub exit: Exit,
    pub target: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub start: u64,
    /// Of a direct branch.
    pub target: u64,
    /// These three are as in a [`Run`].
    starts: u64,
    size: u8,
    count: u8,
    last_length: u8,
    pub exit: Exit,
}

impl Block {
    #[inline]
    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.size.into())
    }

    /// The address of its last instruction.
    #[inline]
    pub fn last(&self) -> u64 {
        self.end().wrapping_sub(self.last_length.into())
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size.into()
    }
}

/// What decides which code a block has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    start: u64,
    space: u64,
    set: InstructionSet,
}

struct Entry {
    block: Block,
    space: u64,
    set: InstructionSet,
    /// The two entries that were last asked for after this one. They are hints, and are checked.
    successors: [u32; 2],
    /// The low half of the first one's address, by which one is chosen without a branch.
    first_start: u32,
}

impl Entry {
    #[inline]
    fn key(&self) -> Key {
        Key {
            start: self.block.start,
            space: self.space,
            set: self.set,
        }
    }
}

/// One for each thread that decodes. It is worth keeping from one piece of trace to the next.
///
/// Blocks lie in the order in which they first ran, and each points at those that followed it. So
/// decoding mostly walks through neighbouring memory, and seldom needs the hash table.
#[derive(Default)]
pub struct BlockCache {
    entries: Vec<Entry>,
    by_key: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The entry that was asked for last.
    latest: u32,
}

impl BlockCache {
    /// The block is valid until the next call.
    #[inline(always)]
    pub(crate) fn block(
        &mut self,
        listener: &mut impl Listener,
        set: InstructionSet,
        start: u64,
    ) -> Block {
        let space = listener.space(start);
        let key = Key { start, space, set };
        if let Some(latest) = self.entries.get(self.latest as usize) {
            let index = latest.successors[usize::from(latest.first_start != start as u32)];
            let entry = &self.entries[index as usize];
            if entry.key() == key {
                self.latest = index;
                return entry.block;
            }
        }
        let index = self.look_up(listener, key);
        self.entries[index].block
    }

    #[inline(never)]
    fn look_up(&mut self, listener: &mut impl Listener, key: Key) -> usize {
        let hash = self.hasher.hash_one(key);
        let is_wanted = |&index: &u32| self.entries[index as usize].key() == key;
        let index = match self.by_key.find(hash, is_wanted) {
            Some(&index) => index,
            None => self.add(listener, key),
        };
        let latest = &mut self.entries[self.latest as usize];
        latest.successors = [index, latest.successors[0]];
        latest.first_start = key.start as u32;
        self.latest = index;
        index as usize
    }

    fn add(&mut self, listener: &mut impl Listener, key: Key) -> u32 {
        if self.entries.len() == MOST_BLOCKS {
            *self = BlockCache::default();
        }
        let index = self.entries.len() as u32;
        self.entries.push(Entry {
            block: Block::decode(listener, key.set, key.start),
            space: key.space,
            set: key.set,
            successors: [index; 2],
            first_start: key.start as u32,
        });
        let hash_of = |&index: &u32| self.hasher.hash_one(self.entries[index as usize].key());
        self.by_key.insert_unique(hash_of(&index), index, hash_of);
        index
    }
}

impl Block {
    fn decode(listener: &mut impl Listener, set: InstructionSet, start: u64) -> Block {
        const LONGEST_INSTRUCTION: usize = 15;
        let mut buffer = [0; LONGEST_BLOCK + LONGEST_INSTRUCTION];
        let length = listener.code(start, &mut buffer);
        let code = &buffer[..length];

        let mut block = Block {
            start,
            target: 0,
            starts: 0,
            size: 0,
            count: 0,
            last_length: 0,
            exit: Exit::Continues,
        };
        while block.exit == Exit::Continues && usize::from(block.size) < LONGEST_BLOCK {
            let rest = &code[block.size.into()..];
            let instruction = match set {
                InstructionSet::A64 { traces_waits } => {
                    a64::decode(rest, block.end(), traces_waits)
                }
                InstructionSet::X86 { bits } => x86::decode(rest, block.end(), bits),
            };
            let Some(instruction) = instruction else {
                block.exit = Exit::NoCode;
                break;
            };
            block.starts |= 1 << block.size;
            block.size += instruction.length;
            block.count += 1;
            block.last_length = instruction.length;
            block.exit = instruction.exit;
            block.target = instruction.target;
        }
        block
    }

    /// Tells the listener that all of it ran.
    #[inline(always)]
    pub fn run(&self, listener: &mut impl Listener) {
        if self.count > 0 {
            listener.ran(Run {
                start: self.start,
                starts: self.starts,
                size: self.size,
                count: self.count,
            });
        }
    }

    /// Tells the listener that it ran up to `end`. `false`, and nothing is told, where no
    /// instruction starts there.
    pub fn run_until(&self, listener: &mut impl Listener, end: u64) -> bool {
        let size = end.wrapping_sub(self.start);
        if size >= LONGEST_BLOCK as u64 || self.starts >> size & 1 == 0 {
            return false;
        }
        let starts = self.starts & ((1 << size) - 1);
        let part = Block {
            starts,
            size: size as u8,
            count: starts.count_ones() as u8,
            ..*self
        };
        part.run(listener);
        true
    }

    /// Takes the conditional branch at its end or not, and gives the next address. Which way it
    /// goes is as hard to predict here as it was when it ran, so little depends on that.
    #[inline(always)]
    pub fn decide(&self, listener: &mut impl Listener, is_taken: bool) -> u64 {
        if listener.wants_branches() && is_taken {
            listener.branched(Branch {
                kind: BranchKind::ConditionalJump,
                from: Some(self.last()),
                to: Some(self.target),
            });
        }
        std::hint::select_unpredictable(is_taken, self.target, self.end())
    }
}
