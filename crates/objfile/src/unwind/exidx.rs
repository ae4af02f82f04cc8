//! The exception index of 32-bit ARM (`.ARM.exidx` and `.ARM.extab`).
//!
//! An entry describes the body of its function only. In a prologue or an epilogue it gives a wrong frame.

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
        (self.word(entry * ENTRY_SIZE + 4)? != CANNOT_UNWIND)
            .then_some(self.start(entry)?..self.start(entry + 1)?)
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
        Some(u64::from(
            (self.index.address as u32)
                .wrapping_add(offset as u32)
                .wrapping_add_signed(distance),
        ))
    }

    fn start(&self, entry: usize) -> Option<u64> {
        Some(self.target(entry * ENTRY_SIZE)? & !1)
    }

    fn entry_at(&self, address: u64) -> Option<usize> {
        let (mut low, mut high) = (0, self.index.bytes.len() / ENTRY_SIZE);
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
        let table = self
            .long_entries
            .as_ref()
            .filter(|_| word != CANNOT_UNWIND)?;
        let offset = usize::try_from(
            self.target(entry * ENTRY_SIZE + 4)?
                .checked_sub(table.address)?,
        )
        .ok()?;
        let mut words = table
            .bytes
            .get(offset..)?
            .as_chunks()
            .0
            .iter()
            .map(|word| self.endian.u32(*word).to_be_bytes());
        let (mut code, more_words) = match words.next()? {
            [0x80, code @ ..] => (code.to_vec(), 0),
            [0x81 | 0x82, count, code @ ..] => (code.to_vec(), count),
            // The address of a personality routine. Those of GCC and LLVM are followed by the same instructions.
            [..0x80, ..] => words
                .next()
                .map(|[count, code @ ..]| (code.to_vec(), count))?,
            _ => return None,
        };
        code.extend(words.take(more_words.into()).flatten());
        Some(code)
    }
}

/// The instructions move a virtual stack pointer, which here is `base` plus `offset`.
fn interpret(code: &[u8]) -> Option<Rule> {
    let (mut base, mut offset) = (SP, 0i64);
    let mut popped = [None; 16];
    let mut code = code.iter().copied();
    while let Some(operation) = code.next() {
        let low = |bits: u8| i64::from(operation & bits);
        let mut mask = 0u16;
        match operation {
            0x00..=0x3f => offset += 4 * low(0x3f) + 4,
            0x40..=0x7f => offset -= 4 * low(0x3f) + 4,
            0x80..=0x8f => {
                mask = Some(u16::from_be_bytes([operation, code.next()?]) << 4)
                    .filter(|mask| *mask != 0)?
            }
            0x90..=0x9f if popped == [None; 16] => (base, offset) = (operation & 0xf, 0),
            0xa0..=0xaf => mask = ((2 << low(7)) - 1) << 4 | u16::from(operation & 8) << 11,
            0xb0 => break,
            0xb1 => mask = u16::from(code.next()? & 0xf),
            0xb2 => {
                let mut words = 0;
                for (shift, byte) in (0..28).step_by(7).zip(&mut code) {
                    words |= i64::from(byte & 0x7f) << shift;
                    if byte < 0x80 {
                        break;
                    }
                }
                offset += 0x204 + 4 * words;
            }
            // Floating-point and coprocessor registers only take up room.
            0xb3 => offset += 8 * i64::from(code.next()? & 0xf) + 12,
            0xb8..=0xbf => offset += 8 * low(7) + 12,
            0xc0..=0xc5 | 0xd0..=0xd7 => offset += 8 * low(7) + 8,
            0xc6 | 0xc8 | 0xc9 => offset += 8 * i64::from(code.next()? & 0xf) + 8,
            0xc7 => offset += 4 * i64::from((code.next()? & 0xf).count_ones()),
            _ => return None,
        }
        for register in (0..16).filter(|register| mask >> register & 1 == 1) {
            popped[register] = Some(offset);
            offset += 4;
        }
    }
    let saved = |slot: Slot| popped[usize::from(slot)].map(|place| Saved::At(place - offset));
    // Only the return from a signal restores both.
    let kind = if saved(PC).and(saved(SP)).is_some() {
        FrameKind::Signal
    } else {
        FrameKind::Call
    };
    Some(Rule {
        cfa: Cfa::Register(base, offset),
        return_address: saved(PC).or(saved(LR)).unwrap_or(Saved::In(LR)),
        registers: (0..PC)
            .filter_map(|slot| Some((slot, saved(slot)?)))
            .collect(),
        kind,
    })
}
