//! The exception index of 32-bit ARM (`.ARM.exidx` and `.ARM.extab`).
//!
//! An entry describes the body of its function only. In a prologue or an epilogue it gives a wrong
//! frame.

use std::ops::Range;

use base::Endian;

use super::Table;
use super::registers::Slot;
use super::rule::{Cfa, FrameKind, Rule, Saved};

const ENTRY_SIZE: usize = 8;
const CANNOT_UNWIND: u32 = 1;
/// Set in a word that holds instructions, clear in one that points elsewhere.
const COMPACT: u32 = 1 << 31;
const SP: Slot = 13;
const LR: Slot = 14;
const PC: Slot = 15;

pub(super) struct Exidx {
    pub endian: Endian,
    pub index: Table,
    pub long_entries: Option<Table>,
}

impl Exidx {
    /// The linker merges neighbours that unwind alike, so this may span several functions.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.entry_at(address)?;
        if self.word(entry * ENTRY_SIZE + 4)? == CANNOT_UNWIND {
            return None;
        }
        Some(self.start(entry)?..self.start(entry + 1)?)
    }

    pub fn next_start(&self, address: u64) -> Option<u64> {
        self.start(self.entry_at(address).map_or(0, |entry| entry + 1))
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        interpret(&self.instructions(self.entry_at(address)?)?)
    }

    fn word(&self, offset: usize) -> Option<u32> {
        self.endian.u32_at(&self.index.bytes, offset)
    }

    /// Follows the 31-bit relative pointer at `offset`.
    fn target(&self, offset: usize) -> Option<u64> {
        let distance = (self.word(offset)? << 1) as i32 >> 1;
        let place = (self.index.address as u32).wrapping_add(offset as u32);
        Some(place.wrapping_add_signed(distance).into())
    }

    fn start(&self, entry: usize) -> Option<u64> {
        Some(self.target(entry * ENTRY_SIZE)? & !1)
    }

    fn entry_at(&self, address: u64) -> Option<usize> {
        let mut low = 0;
        let mut high = self.index.bytes.len() / ENTRY_SIZE;
        while low < high {
            let middle = low.midpoint(high);
            if self.start(middle)? <= address {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low.checked_sub(1)
    }

    fn instructions(&self, entry: usize) -> Option<Vec<u8>> {
        let word = self.word(entry * ENTRY_SIZE + 4)?;
        if word & COMPACT != 0 {
            return Some(word.to_be_bytes()[1..].to_vec());
        }
        if word == CANNOT_UNWIND {
            return None;
        }

        let table = self.long_entries.as_ref()?;
        let address = self.target(entry * ENTRY_SIZE + 4)?;
        let offset = usize::try_from(address.checked_sub(table.address)?).ok()?;
        let (words, _) = table.bytes.get(offset..)?.as_chunks();
        let mut words = words
            .iter()
            .map(|word| self.endian.u32(*word).to_be_bytes());
        let (mut code, more_words) = match words.next()? {
            [0x80, code @ ..] => (code.to_vec(), 0),
            [0x81 | 0x82, count, code @ ..] => (code.to_vec(), count),
            // The address of a personality routine. Those of GCC and LLVM are followed by the same
            // instructions.
            [..0x80, ..] => words
                .next()
                .map(|[count, code @ ..]| (code.to_vec(), count))?,
            _ => return None,
        };
        code.extend(words.take(more_words.into()).flatten());
        Some(code)
    }
}

/// The instructions move a virtual stack pointer, which is the register `base` plus `offset`.
struct VirtualStack {
    base: Slot,
    offset: i64,
    /// For each register, the `offset` at which it was popped.
    popped: [Option<i64>; 16],
}

impl VirtualStack {
    /// `mask` has a bit for each register.
    fn pop(&mut self, mask: u16) {
        for (register, place) in self.popped.iter_mut().enumerate() {
            if mask >> register & 1 == 1 {
                *place = Some(self.offset);
                self.offset += 4;
            }
        }
    }

    /// Runs one instruction, and takes its operands from `code`. `None` for one that cannot be
    /// followed.
    fn run(&mut self, operation: u8, code: &mut impl Iterator<Item = u8>) -> Option<()> {
        let low_three = i64::from(operation & 7);
        match operation {
            0x00..=0x3f => self.offset += 4 * i64::from(operation & 0x3f) + 4,
            0x40..=0x7f => self.offset -= 4 * i64::from(operation & 0x3f) + 4,
            // r4 to r15 by a mask, which is empty in code that refuses to be unwound.
            0x80..=0x8f => match u16::from_be_bytes([operation, code.next()?]) << 4 {
                0 => return None,
                mask => self.pop(mask),
            },
            0x90..=0x9f if self.popped == [None; 16] => {
                self.base = operation & 0xf;
                self.offset = 0;
            }
            // A run from r4 on, and perhaps the link register.
            0xa0..=0xaf => {
                let run = ((2 << low_three) - 1) << 4;
                let link = u16::from(operation & 8 != 0) << LR;
                self.pop(run | link);
            }
            0xb1 => self.pop((code.next()? & 0xf).into()),
            0xb2 => self.offset += 0x204 + 4 * read_uleb128(code),
            // Floating-point and coprocessor registers only take up room.
            0xb3 => self.offset += 8 * i64::from(code.next()? & 0xf) + 12,
            0xb8..=0xbf => self.offset += 8 * low_three + 12,
            0xc0..=0xc5 | 0xd0..=0xd7 => self.offset += 8 * low_three + 8,
            0xc6 | 0xc8 | 0xc9 => self.offset += 8 * i64::from(code.next()? & 0xf) + 8,
            0xc7 => self.offset += 4 * i64::from((code.next()? & 0xf).count_ones()),
            _ => return None,
        }
        Some(())
    }

    fn saved(&self, slot: Slot) -> Option<Saved> {
        let place = self.popped[usize::from(slot)]?;
        Some(Saved::At(place - self.offset))
    }
}

fn read_uleb128(code: &mut impl Iterator<Item = u8>) -> i64 {
    let mut value = 0;
    for (shift, byte) in (0..28).step_by(7).zip(code) {
        value |= i64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    value
}

fn interpret(code: &[u8]) -> Option<Rule> {
    const FINISH: u8 = 0xb0;
    let mut stack = VirtualStack {
        base: SP,
        offset: 0,
        popped: [None; 16],
    };
    let mut code = code.iter().copied();
    while let Some(operation) = code.next()
        && operation != FINISH
    {
        stack.run(operation, &mut code)?;
    }

    // Only the return from a signal restores both.
    let is_signal = stack.saved(PC).is_some() && stack.saved(SP).is_some();
    Some(Rule {
        cfa: Cfa::Register(stack.base, stack.offset),
        return_address: stack.saved(PC).or(stack.saved(LR)).unwrap_or(Saved::In(LR)),
        registers: (0..PC)
            .filter_map(|slot| Some((slot, stack.saved(slot)?)))
            .collect(),
        kind: if is_signal {
            FrameKind::Signal
        } else {
            FrameKind::Call
        },
    })
}
