//! Code, decoded once into blocks that end at a branch. All formats share this cache.

mod a64;
mod x86;

use hashbrown::HashMap;

use crate::listener::{BranchKind, Listener, Run};

/// Past this, everything is decoded anew. A kernel's working set is some ten thousand.
const MOST_BLOCKS: usize = 100_000;
/// In bytes. A longer stretch without a branch takes several blocks.
const LONGEST_BLOCK: usize = 256;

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
    /// Where its instructions' lengths start.
    lengths: u32,
    size: u16,
    count: u16,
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
}

impl Entry {
    #[inline]
    fn is_for(&self, key: Key) -> bool {
        self.block.start == key.start && self.space == key.space && self.set == key.set
    }
}

/// One for each thread that decodes. It is worth keeping from one piece of trace to the next.
///
/// Blocks lie in the order in which they first ran, and each points at those that followed it. So
/// decoding mostly walks through neighbouring memory, and seldom needs the hash table.
#[derive(Default)]
pub struct BlockCache {
    entries: Vec<Entry>,
    by_key: HashMap<Key, u32>,
    /// The entry that was asked for last.
    latest: u32,
    lengths: Vec<u8>,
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
            for index in latest.successors {
                let entry = &self.entries[index as usize];
                if entry.is_for(key) {
                    self.latest = index;
                    return entry.block;
                }
            }
        }
        self.look_up(listener, key)
    }

    #[inline(never)]
    fn look_up(&mut self, listener: &mut impl Listener, key: Key) -> Block {
        let index = match self.by_key.get(&key) {
            Some(&index) => index,
            None => self.add(listener, key),
        };
        let successors = &mut self.entries[self.latest as usize].successors;
        *successors = [index, successors[0]];
        self.latest = index;
        self.entries[index as usize].block
    }

    fn add(&mut self, listener: &mut impl Listener, key: Key) -> u32 {
        if self.entries.len() == MOST_BLOCKS {
            *self = BlockCache::default();
        }
        let index = self.entries.len() as u32;
        let block = self.decode(listener, key.set, key.start);
        self.entries.push(Entry {
            block,
            space: key.space,
            set: key.set,
            successors: [index; 2],
        });
        self.by_key.insert(key, index);
        index
    }

    fn decode(&mut self, listener: &mut impl Listener, set: InstructionSet, start: u64) -> Block {
        const LONGEST_INSTRUCTION: usize = 15;
        let mut buffer = [0; LONGEST_BLOCK + LONGEST_INSTRUCTION];
        let length = listener.code(start, &mut buffer);
        let code = &buffer[..length];

        let mut block = Block {
            start,
            target: 0,
            lengths: self.lengths.len() as u32,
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
            self.lengths.push(instruction.length);
            block.size += u16::from(instruction.length);
            block.count += 1;
            block.last_length = instruction.length;
            block.exit = instruction.exit;
            block.target = instruction.target;
        }
        block
    }

    #[inline]
    fn lengths(&self, block: &Block) -> &[u8] {
        &self.lengths[block.lengths as usize..][..block.count.into()]
    }

    /// Tells the listener that all of the block ran.
    #[inline(always)]
    pub(crate) fn run(&self, listener: &mut impl Listener, block: &Block) {
        if block.count > 0 {
            listener.ran(&Run {
                start: block.start,
                end: block.end(),
                lengths: self.lengths(block),
            });
        }
    }

    /// Tells the listener that the block ran up to `end`. `false`, and nothing is told, where no
    /// instruction starts there.
    pub(crate) fn run_until(&self, listener: &mut impl Listener, block: &Block, end: u64) -> bool {
        let lengths = self.lengths(block);
        let whole = Run {
            start: block.start,
            end: block.end(),
            lengths,
        };
        let Some(count) = whole.addresses().position(|address| address == end) else {
            return false;
        };
        if count > 0 {
            listener.ran(&Run {
                start: block.start,
                end,
                lengths: &lengths[..count],
            });
        }
        true
    }
}
