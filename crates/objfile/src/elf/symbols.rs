//! `.symtab` and `.dynsym`.

use base::Endian;
use base::file::Bytes;

use super::{Elf, SHT_DYNSYM, SHT_SYMTAB, Section};
use crate::{Binding, Error, Result, SymbolTable, SymbolTableBuilder};

const STT_NOTYPE: u8 = 0;
const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const SHN_LORESERVE: u16 = 0xff00;

#[derive(Clone, Copy, Debug)]
pub struct RawSymbol {
    pub name_offset: u32,
    pub value: u64,
    pub size: u64,
    pub info: u8,
    pub other: u8,
    pub section: u16,
}

impl RawSymbol {
    pub fn kind(&self) -> u8 {
        self.info & 0xf
    }

    pub fn is_function(&self) -> bool {
        matches!(self.kind(), STT_FUNC | STT_GNU_IFUNC)
    }

    /// Not a file's name, a section or thread-local storage.
    pub fn is_code_or_data(&self) -> bool {
        matches!(self.kind(), STT_NOTYPE | STT_OBJECT) || self.is_function()
    }

    pub fn binding(&self) -> Binding {
        match self.info >> 4 {
            0 => Binding::Local,
            2 => Binding::Weak,
            _ => Binding::Global,
        }
    }

    /// `None` for an undefined, absolute or common symbol.
    pub fn section_index(&self) -> Option<usize> {
        (1..SHN_LORESERVE)
            .contains(&self.section)
            .then_some(self.section.into())
    }
}

/// One symbol table as it lies in the file.
#[derive(Clone, Debug)]
pub struct SymbolSection {
    entries: Bytes,
    strings: Bytes,
    endian: Endian,
    word_size: usize,
}

impl SymbolSection {
    fn entry_size(&self) -> usize {
        8 + 2 * self.word_size
    }

    /// A builder whose symbols can take their names from this section's strings.
    pub(crate) fn builder(&self) -> SymbolTableBuilder {
        SymbolTableBuilder::with_strings(self.strings.clone())
    }

    pub fn get(&self, index: usize) -> Option<RawSymbol> {
        self.decode(self.entries.get(index.checked_mul(self.entry_size())?..)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = RawSymbol> {
        self.entries
            .chunks_exact(self.entry_size())
            .filter_map(|entry| self.decode(entry))
    }

    pub fn name(&self, symbol: &RawSymbol) -> &[u8] {
        crate::table::first_name(
            self.strings
                .get(symbol.name_offset as usize..)
                .unwrap_or_default(),
        )
    }

    fn decode(&self, entry: &[u8]) -> Option<RawSymbol> {
        let (endian, word) = (self.endian, self.word_size);
        let (value_at, info_at) = if word == 8 { (8, 4) } else { (4, 12) };
        Some(RawSymbol {
            name_offset: endian.u32_at(entry, 0)?,
            value: endian.word_at(entry, value_at, word)?,
            size: endian.word_at(entry, value_at + word, word)?,
            info: *entry.get(info_at)?,
            other: *entry.get(info_at + 1)?,
            section: endian.u16_at(entry, info_at + 2)?,
        })
    }
}

impl Elf {
    pub fn symtab(&self) -> Result<Option<SymbolSection>> {
        self.symbols_of_kind(SHT_SYMTAB)
    }

    pub fn dynsym(&self) -> Result<Option<SymbolSection>> {
        self.symbols_of_kind(SHT_DYNSYM)
    }

    fn symbols_of_kind(&self, kind: u32) -> Result<Option<SymbolSection>> {
        self.sections
            .iter()
            .find(|section| section.kind == kind)
            .map(|section| self.symbols_in(section))
            .transpose()
    }

    pub fn symbols_in(&self, section: &Section) -> Result<SymbolSection> {
        let strings = self.sections.get(section.link as usize);
        let strings =
            self.data(strings.ok_or_else(|| Error::new("its symbol table has no string table"))?)?;
        Ok(SymbolSection {
            entries: self.data(section)?,
            strings,
            endian: self.endian,
            word_size: self.word_size,
        })
    }

    /// The functions, labels and data of `.symtab`, or else of `.dynsym`, by link address.
    pub fn symbol_table(&self) -> Result<SymbolTable> {
        let symbols = match self.symtab()? {
            Some(symbols) => Some(symbols),
            None => self.dynsym()?,
        };
        Ok(symbols
            .map(|symbols| self.table_builder(&symbols, |_| Some(0)).finish())
            .unwrap_or_default())
    }

    /// A table of `symbols`, to which more can be added. `shift` says what to add to the addresses of a section,
    /// or leaves the section out.
    pub fn table_builder(
        &self,
        symbols: &SymbolSection,
        shift: impl Fn(&Section) -> Option<u64>,
    ) -> SymbolTableBuilder {
        let shifts: Vec<_> = self
            .sections
            .iter()
            .map(|it| it.is_loaded().then(|| shift(it)).flatten())
            .collect();
        let mut builder = symbols.builder();
        for symbol in symbols.iter().filter(|symbol| symbol.name_offset != 0) {
            let Some(section) = symbol
                .section_index()
                .and_then(|index| self.sections.get(index))
            else {
                continue;
            };
            let wanted = match symbol.kind() {
                STT_NOTYPE => !crate::is_mapping_symbol(symbols.name(&symbol)),
                _ => symbol.is_code_or_data(),
            };
            if let Some(shift) = shifts[section.index].filter(|_| wanted) {
                let start = self.symbol_address(&symbol).wrapping_add(shift);
                let region_end = section.end().wrapping_add(shift);
                builder.push_from_strings(
                    start,
                    symbol.size,
                    region_end,
                    symbol.binding(),
                    symbol.name_offset,
                );
            }
        }
        builder
    }

    /// Whether an arm kernel or module is built of Thumb code, which it is wholly or not at all. Its functions then
    /// have the Thumb bit, or in a table that has lost it, are aligned to two bytes only.
    pub fn is_thumb_kernel(&self) -> bool {
        let symbols = self
            .symtab()
            .ok()
            .flatten()
            .filter(|_| self.arch() == Some(base::Arch::Arm));
        let in_code = |symbol: &RawSymbol| {
            let section = symbol
                .section_index()
                .and_then(|index| self.sections.get(index));
            section.is_some_and(|it| {
                it.is_code()
                    && (symbol.is_function() || (it.address..it.end()).contains(&symbol.value))
            })
        };
        let values: Vec<u64> = symbols
            .iter()
            .flat_map(SymbolSection::iter)
            .filter(in_code)
            .map(|it| it.value)
            .collect();
        values.iter().filter(|value| *value % 4 != 0).count() * 20 > values.len()
    }

    /// A symbol's link address: without the Thumb bit, and in a relocatable file with its section's address.
    pub fn symbol_address(&self, symbol: &RawSymbol) -> u64 {
        let thumb = symbol.is_function() && self.arch().is_some_and(|arch| arch.traits().thumb_bit);
        let section = symbol
            .section_index()
            .filter(|_| self.kind == super::ET_REL);
        let base = section
            .and_then(|index| self.sections.get(index))
            .map_or(0, |section| section.address);
        (symbol.value & !u64::from(thumb)).wrapping_add(base)
    }
}
