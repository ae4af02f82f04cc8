//! Relocation entries. What each kind means is left to the reader that knows its architecture.

use super::{Elf, SHT_REL, SHT_RELA, Section};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// In a relocatable file, from the start of the section; else a link address.
    pub offset: u64,
    pub kind: u32,
    /// The index of the symbol in the table that the relocation section links to.
    pub symbol: u32,
    /// `None` where the addend lies in the relocated bytes.
    pub addend: Option<i64>,
}

impl Section {
    fn holds_relocations(&self) -> bool {
        matches!(self.kind, SHT_REL | SHT_RELA)
    }
}

impl Elf {
    /// The entries of one `SHT_REL` or `SHT_RELA` section.
    pub fn relocations_in(&self, section: &Section) -> Result<Vec<Relocation>> {
        let words = if section.kind == SHT_RELA { 3 } else { 2 };
        let bytes = self.data(section)?;
        let entries = bytes.chunks_exact(words * self.word_size);
        Ok(entries
            .filter_map(|entry| self.decode_relocation(entry))
            .collect())
    }

    /// The entries that apply to `target`, in a relocatable file such as a module.
    pub fn relocations_for(&self, target: &Section) -> Result<Vec<Relocation>> {
        let mut relocations = Vec::new();
        for section in &self.sections {
            if section.holds_relocations() && section.info as usize == target.index {
                relocations.extend(self.relocations_in(section)?);
            }
        }
        Ok(relocations)
    }

    /// The entries that the dynamic linker applies. A damaged section costs only its own.
    pub fn dynamic_relocations(&self) -> impl Iterator<Item = Relocation> {
        self.sections
            .iter()
            .filter(|section| section.holds_relocations() && section.is_loaded())
            .flat_map(|section| self.relocations_in(section).unwrap_or_default())
    }

    fn decode_relocation(&self, entry: &[u8]) -> Option<Relocation> {
        let word = self.word_size;
        let offset = self.endian.word_at(entry, 0, word)?;
        let info = self.endian.word_at(entry, word, word)?;
        let addend = self.endian.word_at(entry, 2 * word, word);
        Some(if word == 8 {
            Relocation {
                offset,
                kind: info as u32,
                symbol: (info >> 32) as u32,
                addend: addend.map(|addend| addend as i64),
            }
        } else {
            Relocation {
                offset,
                kind: info as u32 & 0xff,
                symbol: (info >> 8) as u32,
                addend: addend.map(|addend| i64::from(addend as i32)),
            }
        })
    }
}
