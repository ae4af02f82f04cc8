//! The runtime's `moduledata`, found by its first two words: the addresses of the table and of its
//! names.

use std::ops::RangeInclusive;

use hashbrown::HashMap;

use crate::elf::{Elf, SHF_WRITE};

/// Indexes of words.
const MAX_PC: usize = 21;
const TEXT: usize = 22;
/// `gofunc` is word 38 in Go 1.18 and word 40 from 1.20 on. Fields are still being added before it.
const FUNCTION_DATA: RangeInclusive<usize> = 38..=47;

pub(super) struct ModuleData {
    words: Vec<u64>,
}

impl ModuleData {
    pub fn find(elf: &Elf, table: u64, names_offset: u64) -> Option<ModuleData> {
        let first_words = [table, table.wrapping_add(names_offset)];
        ModuleData::find_stored(elf, first_words)
            .or_else(|| ModuleData::find_relocated(elf, first_words))
    }

    fn find_stored(elf: &Elf, first_words: [u64; 2]) -> Option<ModuleData> {
        let mut pattern = Vec::new();
        let mut out =
            base::bytes::Sink::new(&mut pattern, elf.endian).with_word_size(elf.word_size);
        out.word(first_words[0]).word(first_words[1]);

        let writable = elf
            .sections
            .iter()
            .filter(|section| section.flags & SHF_WRITE != 0);
        writable
            .filter_map(|section| elf.data(section).ok())
            .find_map(|data| {
                let start = memchr::memmem::find(&data, &pattern)?;
                let words = data[start..]
                    .chunks_exact(elf.word_size)
                    .take(FUNCTION_DATA.end() + 1)
                    .filter_map(|word| elf.endian.word_at(word, 0, elf.word_size));
                Some(ModuleData {
                    words: words.collect(),
                })
            })
    }

    /// In a position-independent program, some linkers leave the addresses to the relocations
    /// alone.
    fn find_relocated(elf: &Elf, first_words: [u64; 2]) -> Option<ModuleData> {
        let word_size = elf.word_size as u64;
        let stored: HashMap<u64, u64> = elf
            .dynamic_relocations()
            .filter(|relocation| relocation.symbol == 0)
            .filter_map(|relocation| Some((relocation.offset, relocation.addend? as u64)))
            .collect();
        let starts = stored.iter().filter(|&(place, value)| {
            *value == first_words[0]
                && stored.get(&place.wrapping_add(word_size)) == Some(&first_words[1])
        });
        let start = starts.map(|(place, _)| *place).min()?;

        let places =
            (0..=*FUNCTION_DATA.end() as u64).map(|index| start.wrapping_add(index * word_size));
        let words = places.map(|place| stored.get(&place).copied().unwrap_or(0));
        Some(ModuleData {
            words: words.collect(),
        })
    }

    /// `None` unless the code is as long as the table says. It is longer where a linker has put
    /// something between its parts, and the table's distances then do not hold.
    pub fn text_start(&self, text_len: u32) -> Option<u64> {
        let start = *self.words.get(TEXT)?;
        let end = *self.words.get(MAX_PC)?;
        (end.wrapping_sub(start) == u64::from(text_len)).then_some(start)
    }

    pub fn possible_function_data(&self) -> impl Iterator<Item = u64> {
        FUNCTION_DATA.filter_map(|index| self.words.get(index).copied())
    }
}
