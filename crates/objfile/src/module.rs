//! A module's file, laid out as the kernel's loader does it.
//!
//! The loader ignores the sections' own addresses. It puts the code sections one after the other in the order of the
//! section table, each at its alignment, and leaves out those that are freed once the module has started.

use std::ops::Range;

use base::file::Bytes;
use base::{Arch, LinkAddress};
use bstr::{BString, ByteSlice};

use crate::elf::{self, Elf, Relocation, Section, SymbolSection};
use crate::{Error, Result, Symbol, SymbolTable};

/// The loader decides how large these are, partly by the CPU's errata, so what follows them cannot be placed.
const SIZED_BY_THE_LOADER: [&str; 5] = [".plt", ".text.ftrace_trampoline", ".stubs", ".ftrace.tramp", ".got.plt"];

/// A module's code at the addresses of one load.
pub struct PlacedModule {
    pub elf: Elf,
    /// By section index.
    addresses: Vec<Option<u64>>,
    table: SymbolTable,
}

/// A value of the module's `.modinfo`.
pub fn modinfo(elf: &Elf, key: &str) -> Option<BString> {
    let info = elf.data_of(".modinfo").ok()??;
    info.split_str("\0").find_map(|entry| Some(entry.strip_prefix(key.as_bytes())?.strip_prefix(b"=")?.into()))
}

impl PlacedModule {
    /// `start` is where the module's map starts: its base, but on s390x its `.text`, which follows a GOT and a PLT.
    pub fn new(elf: Elf, start: u64) -> Result<PlacedModule> {
        if elf.kind != elf::ET_REL {
            return Err(Error::new("not a kernel module"));
        }
        let addresses = lay_out(&elf, start).ok_or_else(|| Error::new("its sections do not fit in memory"))?;
        let shift = |section: &Section| Some(addresses[section.index]?.wrapping_sub(section.address));
        let table = elf.symtab()?.map(|symbols| elf.table_builder(&symbols, shift).finish()).unwrap_or_default();
        Ok(PlacedModule { elf, addresses, table })
    }

    fn placed(&self) -> impl Iterator<Item = (&Section, u64)> {
        self.elf.sections.iter().zip(&self.addresses).filter_map(|(section, address)| Some((section, (*address)?)))
    }

    /// The end of the code that could be placed.
    pub fn end(&self) -> Option<u64> {
        self.placed().map(|(section, address)| address + section.size).max()
    }

    /// The section that holds a runtime address, and the offset in it.
    fn locate(&self, address: u64) -> Option<(&Section, u64)> {
        let mut offsets = self.placed().map(|(section, start)| (section, address.wrapping_sub(start)));
        offsets.find(|(section, offset)| *offset < section.size)
    }

    pub fn table(&self) -> &SymbolTable {
        &self.table
    }

    /// As the kernel would: what lies between two functions counts for the first.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        self.locate(address)?;
        self.table.at_or_before(address).or_else(|| self.table.find(address))
    }

    /// The address that objdump shows.
    pub fn link_address(&self, address: u64) -> Option<LinkAddress> {
        self.locate(address).map(|(section, offset)| LinkAddress(section.address.wrapping_add(offset)))
    }

    /// Every section's runtime address, by index; 0 for one that has none.
    pub fn section_addresses(&self) -> Vec<u64> {
        self.addresses.iter().map(|address| address.unwrap_or(0)).collect()
    }

    /// The bytes at `range`, up to the end of their section, before relocation.
    pub fn code(&self, range: Range<u64>) -> Option<Bytes> {
        let (section, offset) = self.locate(range.start)?;
        let len = range.end.checked_sub(range.start)?.min(section.size - offset);
        elf::slice(&self.elf.data(section).ok()?, offset, len)
    }

    /// The fields in `range` that the loader fills in, by link address, each with the name of what it refers to.
    pub fn references(&self, range: Range<u64>) -> Result<Vec<(LinkAddress, BString)>> {
        let (Some((section, offset)), Some(symbols)) = (self.locate(range.start), self.elf.symtab()?) else {
            return Ok(Vec::new());
        };
        let (code, len) = (self.elf.data(section)?, range.end.saturating_sub(range.start));
        let inside = |relocation: &&Relocation| relocation.offset.wrapping_sub(offset) < len;
        let named = |relocation: &Relocation| {
            let place = LinkAddress(section.address.wrapping_add(relocation.offset));
            Some((place, self.target_name(relocation, &symbols, &code)?))
        };
        let mut references: Vec<_> =
            self.elf.relocations_for(section)?.iter().filter(inside).filter_map(named).collect();
        references.sort_by_key(|(place, _)| *place);
        Ok(references)
    }

    fn target_name(&self, relocation: &Relocation, symbols: &SymbolSection, code: &[u8]) -> Option<BString> {
        let symbol = symbols.get(relocation.symbol as usize)?;
        let name = symbols.name(&symbol);
        if !name.is_empty() && !crate::is_mapping_symbol(name) {
            return Some(name.into());
        }
        // A local target is given as a section or a label, and an offset.
        let section = self.elf.sections.get(symbol.section_index()?)?;
        let offset = self.distance(relocation, code).map(|distance| symbol.value.wrapping_add_signed(distance));
        let address = self.addresses[section.index].zip(offset).map(|(start, offset)| start.wrapping_add(offset));
        let (name, offset) = match address.and_then(|address| Some((self.table.find(address)?, address))) {
            Some((function, address)) => (function.name, address - function.start),
            None => (&section.name[..], offset.unwrap_or(0)),
        };
        Some(if offset == 0 { name.into() } else { [name, format!("+{offset:#x}").as_bytes()].concat().into() })
    }

    /// How far the target lies from the relocation's symbol.
    fn distance(&self, relocation: &Relocation, code: &[u8]) -> Option<i64> {
        let stored = || self.elf.endian.u32_at(code, usize::try_from(relocation.offset).ok()?).map(|word| word as i32);
        // The addend of a relative branch also makes up for where the CPU counts from.
        match (self.elf.arch()?, relocation.kind) {
            (Arch::X86_64, 2 | 4) => relocation.addend?.checked_add(4),
            (Arch::I386, 2 | 4) => Some(i64::from(stored()?) + 4),
            (Arch::I386, 1) | (Arch::Arm, 2) => Some(stored()?.into()),
            (Arch::Arm, 1 | 28 | 29) => Some(i64::from(stored()? << 8 >> 6) + 8),
            (Arch::S390x, 17..=20) => relocation.addend?.checked_sub(2),
            _ => relocation.addend,
        }
    }
}

fn lay_out(elf: &Elf, start: u64) -> Option<Vec<Option<u64>>> {
    let can_unload = modinfo(elf, "vermagic").is_none_or(|magic| magic.contains_str("mod_unload"));
    let is_freed = |section: &Section| {
        let init = section.name.starts_with(b".init") && elf.arch() != Some(Arch::Ppc64);
        init || (section.name.starts_with(b".exit") && !can_unload)
    };
    let sized_later = |section: &Section| SIZED_BY_THE_LOADER.iter().any(|name| *section.name == *name.as_bytes());
    let first = elf.section(".text").filter(|_| elf.arch() == Some(Arch::S390x)).map_or(0, |text| text.index);
    let mut addresses = vec![None; elf.sections.len()];
    let mut next = start;
    for section in elf.sections[first..].iter().take_while(|section| !sized_later(section)) {
        if section.is_code() && !is_freed(section) {
            let address = next.checked_next_multiple_of(section.align.max(1))?;
            addresses[section.index] = Some(address);
            next = address.checked_add(section.size)?;
        }
    }
    Some(addresses)
}
