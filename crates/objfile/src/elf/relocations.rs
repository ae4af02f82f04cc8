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

impl Elf {
    /// The entries of one `SHT_REL` or `SHT_RELA` section.
    pub fn relocations_in(&self, section: &Section) -> Result<Vec<Relocation>> {
        let (endian, word) = (self.endian, self.word_size);
        let entry_size = if section.kind == SHT_RELA {
            3 * word
        } else {
            2 * word
        };
        let decode = |entry: &[u8]| {
            let info = endian.word_at(entry, word, word)?;
            let (symbol, kind) = if word == 8 {
                (info >> 32, info as u32)
            } else {
                (info >> 8, info as u32 & 0xff)
            };
            let signed = |addend: u64| {
                if word == 8 {
                    addend as i64
                } else {
                    i64::from(addend as i32)
                }
            };
            let addend = endian.word_at(entry, 2 * word, word).map(signed);
            Some(Relocation {
                offset: endian.word_at(entry, 0, word)?,
                kind,
                symbol: symbol as u32,
                addend,
            })
        };
        Ok(self
            .data(section)?
            .chunks_exact(entry_size)
            .filter_map(decode)
            .collect())
    }

    /// The entries that apply to `target`, in a relocatable file such as a module.
    pub fn relocations_for(&self, target: &Section) -> Result<Vec<Relocation>> {
        let applies = |table: &&Section| {
            matches!(table.kind, SHT_REL | SHT_RELA) && table.info as usize == target.index
        };
        let tables: Result<Vec<_>> = self
            .sections
            .iter()
            .filter(applies)
            .map(|it| self.relocations_in(it))
            .collect();
        Ok(tables?.concat())
    }
}
