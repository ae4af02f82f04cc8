//! A module's file, with its code at the addresses of one load.

mod layout;
mod link;

use std::ops::Range;

use base::file::Bytes;
use base::{Arch, LinkAddress};
use bstr::{BString, ByteSlice};

use self::layout::Layout;
pub use self::layout::Loader;
pub use self::link::LinkedModule;
use crate::elf::{self, Elf, Relocation, Section, SymbolSection};
use crate::{Error, Result, Symbol, SymbolTable};

/// The stubs after a module's code are taken to end within this; the loader alone knows.
const STUBS_REACH: u64 = 8192;
/// The kernel's loader takes their number from 16 bits of the header.
const MAX_SECTIONS: usize = 0xffff;

/// A module's code at the addresses of one load.
pub struct PlacedModule {
    pub elf: Elf,
    layout: Layout,
    table: SymbolTable,
}

/// A value of the module's `.modinfo`.
pub fn modinfo(elf: &Elf, key: &str) -> Option<BString> {
    let info = elf.data_of(".modinfo").ok()??;
    let prefix = format!("{key}=");
    let value = info
        .split_str("\0")
        .find_map(|entry| entry.strip_prefix(prefix.as_bytes()))?;
    Some(value.into())
}

impl PlacedModule {
    /// `start` is where the module's map starts: its base, but on s390x its `.text`, which follows
    /// a GOT and a PLT.
    pub fn new(elf: Elf, start: u64, loader: Loader) -> Result<PlacedModule> {
        if elf.kind != elf::ET_REL {
            return Err(Error::NotModule);
        }
        if elf.sections.len() > MAX_SECTIONS {
            return Err(Error::TooManySections {
                limit: MAX_SECTIONS,
            });
        }
        let layout = layout::lay_out(&elf, start, loader).ok_or(Error::DamagedModule)?;
        let table = match elf.symtab()? {
            Some(symbols) => elf
                .table_builder(&symbols, |section| layout.shift(section))
                .finish(),
            None => SymbolTable::default(),
        };
        Ok(PlacedModule { elf, layout, table })
    }

    fn placed(&self) -> impl Iterator<Item = (&Section, u64)> {
        self.elf
            .sections
            .iter()
            .zip(&self.layout.addresses)
            .filter_map(|(section, address)| Some((section, (*address)?)))
    }

    /// The end of the code that could be placed.
    pub fn end(&self) -> Option<u64> {
        self.placed()
            .map(|(section, address)| address + section.size)
            .max()
    }

    /// The section that holds a runtime address, and the offset in it.
    fn locate(&self, address: u64) -> Option<(&Section, u64)> {
        let mut offsets = self
            .placed()
            .map(|(section, start)| (section, address.wrapping_sub(start)));
        offsets.find(|(section, offset)| *offset < section.size)
    }

    pub fn table(&self) -> &SymbolTable {
        &self.table
    }

    /// Whether the addresses rest on counting the loader's stubs, so that the kernel's own list is
    /// surer.
    pub fn is_estimated(&self) -> bool {
        self.layout.is_estimated
    }

    /// As the kernel would: what follows a function, up to the next one, counts for it. That
    /// includes the stubs after the last.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        if self.locate(address).is_some()
            && let Some(symbol) = self
                .table
                .at_or_before(address)
                .or_else(|| self.table.find(address))
        {
            return Some(symbol);
        }
        let stubs = if self.layout.ends_in_stubs {
            STUBS_REACH
        } else {
            0
        };
        let end = self.end()?.saturating_add(stubs);
        let last = self.table.find(self.table.iter().next_back()?.start)?;
        if !(last.start..end).contains(&address) {
            return None;
        }
        Some(Symbol {
            size: end - last.start,
            ..last
        })
    }

    /// The address that objdump shows.
    pub fn link_address(&self, address: u64) -> Option<LinkAddress> {
        self.locate(address)
            .map(|(section, offset)| LinkAddress(section.address.wrapping_add(offset)))
    }

    /// Every section's runtime address, by index; 0 for one that has none.
    pub fn section_addresses(&self) -> Vec<u64> {
        self.layout
            .addresses
            .iter()
            .map(|address| address.unwrap_or(0))
            .collect()
    }

    /// The bytes at `range`, up to the end of their section, before relocation.
    pub fn code(&self, range: Range<u64>) -> Option<Bytes> {
        let (section, offset) = self.locate(range.start)?;
        let len = range
            .end
            .checked_sub(range.start)?
            .min(section.size - offset);
        elf::slice(&self.elf.data(section).ok()?, offset, len)
    }

    /// The fields in `range` that the loader fills in, by link address, each with the name of what
    /// it refers to.
    pub fn references(&self, range: Range<u64>) -> Result<Vec<(LinkAddress, BString)>> {
        let Some(symbols) = self.elf.symtab()? else {
            return Ok(Vec::new());
        };
        let Some((section, offset)) = self.locate(range.start) else {
            return Ok(Vec::new());
        };
        let code = self.elf.data(section)?;
        let len = range.end.saturating_sub(range.start);

        let mut references = Vec::new();
        for relocation in self.elf.relocations_for(section)? {
            if relocation.offset.wrapping_sub(offset) < len
                && let Some(name) = self.target_name(&relocation, &symbols, &code)
            {
                let place = LinkAddress(section.address.wrapping_add(relocation.offset));
                references.push((place, name));
            }
        }
        references.sort_by_key(|(place, _)| *place);
        Ok(references)
    }

    fn target_name(
        &self,
        relocation: &Relocation,
        symbols: &SymbolSection,
        code: &[u8],
    ) -> Option<BString> {
        let symbol = symbols.get(relocation.symbol as usize)?;
        let name = symbols.name(&symbol);
        if !name.is_empty() && !crate::is_mapping_symbol(name) {
            return Some(name.into());
        }

        // A local target is given as a section or a label, and an offset.
        let section = self.elf.section_of(&symbol)?;
        let Some(distance) = self.distance(relocation, code) else {
            return Some(name_plus_offset(&section.name, 0));
        };
        let offset = symbol.value.wrapping_add_signed(distance);
        if let Some(start) = self.layout.addresses[section.index] {
            let address = start.wrapping_add(offset);
            if let Some(function) = self.table.find(address) {
                return Some(name_plus_offset(function.name, address - function.start));
            }
        }
        Some(name_plus_offset(&section.name, offset))
    }

    /// How far the target lies from the relocation's symbol.
    fn distance(&self, relocation: &Relocation, code: &[u8]) -> Option<i64> {
        // 32-bit files keep the addend in the instruction.
        let stored = usize::try_from(relocation.offset)
            .ok()
            .and_then(|offset| self.elf.endian.u32_at(code, offset))
            .map(|word| word as i32);
        // The addend of a relative branch also makes up for where the CPU counts from.
        match (self.elf.arch()?, relocation.kind) {
            // PC32 and PLT32
            (Arch::X86_64, 2 | 4) => relocation.addend?.checked_add(4),
            (Arch::I386, 2 | 4) => Some(i64::from(stored?) + 4),
            // An absolute address
            (Arch::I386, 1) | (Arch::Arm, 2) => Some(stored?.into()),
            // PC24, CALL and JUMP24: a signed number of words in 24 bits
            (Arch::Arm, 1 | 28 | 29) => Some(i64::from(stored? << 8 >> 6) + 8),
            // PC16DBL to PLT32DBL
            (Arch::S390x, 17..=20) => relocation.addend?.checked_sub(2),
            _ => relocation.addend,
        }
    }
}

fn name_plus_offset(name: &[u8], offset: u64) -> BString {
    let mut text = BString::from(name);
    if offset != 0 {
        text.extend_from_slice(format!("+{offset:#x}").as_bytes());
    }
    text
}
