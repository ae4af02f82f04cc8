//! Code, decoded once into blocks that end at a branch. All formats share this cache.

mod a64;
mod x86;

use crate::listener::{BranchKind, Listener, Run};

/// 1.25 MiB of blocks. A kernel's working set is some ten thousand.
const SLOT_BITS: u32 = 15;
/// In bytes. A longer stretch without a branch takes several blocks.
const LONGEST_BLOCK: usize = 256;
/// In instructions. Past this, everything is decoded anew.
const MOST_LENGTHS: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    space: u64,
    /// Where its instructions' lengths start.
    lengths: u32,
    size: u16,
    count: u16,
    last_length: u8,
    pub exit: Exit,
    /// `None` in a slot that is free.
    set: Option<InstructionSet>,
}

impl Block {
    const FREE: Block = Block {
        start: 0,
        target: 0,
        space: 0,
        lengths: 0,
        size: 0,
        count: 0,
        last_length: 0,
        exit: Exit::NoCode,
        set: None,
    };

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

/// One for each thread that decodes. It is worth keeping from one piece of trace to the next.
pub struct BlockCache {
    slots: Box<[Block]>,
    lengths: Vec<u8>,
}

impl Default for BlockCache {
    fn default() -> BlockCache {
        BlockCache {
            slots: vec![Block::FREE; 1 << SLOT_BITS].into(),
            lengths: Vec::new(),
        }
    }
}

impl BlockCache {
    /// The block is valid until the next call.
    #[inline]
    pub(crate) fn block(
        &mut self,
        listener: &mut impl Listener,
        set: InstructionSet,
        start: u64,
    ) -> Block {
        let space = listener.space(start);
        let hash = (start ^ space.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (64 - SLOT_BITS)) as usize;
        let known = &self.slots[slot];
        if known.start != start || known.space != space || known.set != Some(set) {
            self.slots[slot] = Block {
                space,
                ..self.decode(listener, set, start)
            };
        }
        self.slots[slot]
    }

    #[inline(never)]
    fn decode(&mut self, listener: &mut impl Listener, set: InstructionSet, start: u64) -> Block {
        const LONGEST_INSTRUCTION: usize = 15;
        if self.lengths.len() > MOST_LENGTHS {
            *self = BlockCache::default();
        }
        let mut buffer = [0; LONGEST_BLOCK + LONGEST_INSTRUCTION];
        let length = listener.code(start, &mut buffer);
        let code = &buffer[..length];

        let mut block = Block {
            start,
            lengths: self.lengths.len() as u32,
            exit: Exit::Continues,
            set: Some(set),
            ..Block::FREE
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
    #[inline]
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
