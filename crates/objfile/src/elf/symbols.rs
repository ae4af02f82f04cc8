//! `.symtab` and `.dynsym`.

use base::file::Bytes;
use base::{Arch, Endian, LinkAddress};

use super::dynamic::DynamicSymbols;
use super::{ET_REL, Elf, SHT_DYNSYM, SHT_SYMTAB, Section, symbol_size};
use crate::{Binding, Error, Reach, Result, SymbolTable, SymbolTableBuilder};

pub(super) const STT_NOTYPE: u8 = 0;
const STT_OBJECT: u8 = 1;
pub(super) const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const SHN_LORESERVE: u16 = 0xff00;

/// One entry of a symbol table, with the fields that ELF gives it.
#[derive(Clone, Copy, Debug, Default)]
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

    pub(crate) fn reach(&self) -> Reach {
        match self.size {
            0 if self.kind() == STT_NOTYPE && self.binding() == Binding::Local => Reach::Label,
            0 => Reach::Unsized,
            // Assembly often gives a function a size and no type.
            _ if self.kind() == STT_OBJECT => Reach::Data,
            _ => Reach::Function,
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
        symbol_size(self.word_size)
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

    /// Whether `symbol` is a function, a variable or a label that someone wrote.
    fn names_a_place(&self, symbol: &RawSymbol) -> bool {
        match symbol.kind() {
            _ if symbol.name_offset == 0 => false,
            STT_NOTYPE => !crate::is_mapping_symbol(self.name(symbol)),
            _ => symbol.is_code_or_data(),
        }
    }

    fn decode(&self, entry: &[u8]) -> Option<RawSymbol> {
        let endian = self.endian;
        let word = self.word_size;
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

    /// A file without section headers still has these, for the dynamic linker.
    pub fn dynsym(&self) -> Result<Option<SymbolSection>> {
        if self.has_sections() {
            return self.symbols_of_kind(SHT_DYNSYM);
        }
        let symbols = self
            .dynamic_symbols()
            .map(|DynamicSymbols { entries, strings }| SymbolSection {
                entries,
                strings,
                endian: self.endian,
                word_size: self.word_size,
            });
        Ok(symbols)
    }

    /// False for a file that was stripped, even if only of its local symbols.
    pub fn has_local_functions(&self) -> bool {
        let Ok(Some(symbols)) = self.symtab() else {
            return false;
        };
        symbols
            .iter()
            .any(|symbol| symbol.is_function() && symbol.binding() == Binding::Local)
    }

    fn symbols_of_kind(&self, kind: u32) -> Result<Option<SymbolSection>> {
        self.sections
            .iter()
            .find(|section| section.kind == kind)
            .map(|section| self.symbols_in(section))
            .transpose()
    }

    pub fn symbols_in(&self, section: &Section) -> Result<SymbolSection> {
        let strings = self
            .sections
            .get(section.link as usize)
            .ok_or(Error::NoStringTable)?;
        let strings = self.data(strings)?;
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
        Ok(match symbols {
            Some(symbols) if self.has_sections() => {
                self.table_builder(&symbols, |_| Some(0)).finish()
            }
            Some(symbols) => self.table_by_segments(&symbols),
            None => SymbolTable::default(),
        })
    }

    /// For a file without section headers. A symbol without a size ends with its segment at the
    /// latest.
    fn table_by_segments(&self, symbols: &SymbolSection) -> SymbolTable {
        let mut builder = symbols.builder();
        for symbol in symbols.iter() {
            let start = self.symbol_address(&symbol);
            if symbol.section_index().is_some()
                && symbols.names_a_place(&symbol)
                && let Some(segment) = self.segment_at(LinkAddress(start))
            {
                let region_end = segment.address.saturating_add(segment.file_size);
                builder.push_from_strings(
                    start,
                    symbol.size,
                    region_end,
                    symbol.binding(),
                    symbol.reach(),
                    symbol.name_offset,
                );
            }
        }
        builder.finish()
    }

    /// A table of `symbols`, to which more can be added. `shift` says what to add to the addresses
    /// of a section, or leaves the section out.
    pub fn table_builder(
        &self,
        symbols: &SymbolSection,
        shift: impl Fn(&Section) -> Option<u64>,
    ) -> SymbolTableBuilder {
        let shifts: Vec<Option<u64>> = self.sections.iter().map(shift).collect();
        let mut builder = symbols.builder();
        for symbol in symbols.iter() {
            if let Some(section) = self.section_of(&symbol)
                && section.is_loaded()
                && let Some(shift) = shifts[section.index]
                && symbols.names_a_place(&symbol)
            {
                let start = self.symbol_address(&symbol).wrapping_add(shift);
                let region_end = section.end().wrapping_add(shift);
                builder.push_from_strings(
                    start,
                    symbol.size,
                    region_end,
                    symbol.binding(),
                    symbol.reach(),
                    symbol.name_offset,
                );
            }
        }
        builder
    }

    /// Whether an arm kernel or module is built of Thumb code, which it is wholly or not at all.
    /// Its functions then have the Thumb bit, or in a table that has lost it, are aligned to two
    /// bytes only.
    pub fn is_thumb_kernel(&self) -> bool {
        if self.arch() != Some(Arch::Arm) {
            return false;
        }
        let Ok(Some(symbols)) = self.symtab() else {
            return false;
        };
        let mut in_code = 0;
        let mut unaligned = 0;
        for symbol in symbols.iter() {
            if let Some(section) = self.section_of(&symbol)
                && section.is_code()
                && (symbol.is_function() || section.contains(symbol.value))
            {
                in_code += 1;
                unaligned += usize::from(symbol.value % 4 != 0);
            }
        }
        unaligned * 20 > in_code
    }

    /// `None` for an undefined, absolute or common symbol.
    pub fn section_of(&self, symbol: &RawSymbol) -> Option<&Section> {
        self.sections.get(symbol.section_index()?)
    }

    /// A symbol's link address: without the Thumb bit, and in a relocatable file with its section's
    /// address.
    pub fn symbol_address(&self, symbol: &RawSymbol) -> u64 {
        let mut address = symbol.value;
        if symbol.is_function() && self.arch().is_some_and(|arch| arch.traits().thumb_bit) {
            address &= !1;
        }
        if self.kind == ET_REL
            && let Some(section) = self.section_of(symbol)
        {
            address = address.wrapping_add(section.address);
        }
        address
    }
}
