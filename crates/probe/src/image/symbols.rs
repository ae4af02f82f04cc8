//! The symbols of one kernel, module or program.
//!
//! `objfile`'s tables answer "what is this address called?" and keep nothing else. A probe also
//! needs each symbol's section, whether it is code, and its local entry.

use std::ops::Range;

use objfile::elf::{Elf, RawSymbol};
use objfile::is_mapping_symbol;

use crate::error::{Error, Result};
use crate::name::Role;

const STT_OBJECT: u8 = 1;
const STT_GNU_IFUNC: u8 = 10;
/// Names may overlap in the file, so its size does not bound their copies.
const MAX_NAME_BYTES: usize = 1 << 30;
/// Between invented addresses. No function is as long.
const INVENTED_DISTANCE: u64 = 1 << 24;

#[derive(Clone, Debug)]
pub(crate) struct Symbol {
    name: Range<u32>,
    /// See [`fingerprint`].
    fingerprint: u32,
    pub address: u64,
    /// 0 where it is not known.
    pub size: u64,
    /// Only symbols of one section keep their distance.
    pub section: usize,
    pub is_code: bool,
    /// It only chooses the function that is really called.
    pub is_indirect: bool,
    /// ppc64's distance from the global to the local entry, where the symbol says.
    pub local_entry: Option<u8>,
}

impl Symbol {
    /// With no more than kallsyms says.
    pub fn at(address: u64, is_code: bool) -> Symbol {
        Symbol {
            name: 0..0,
            fingerprint: 0,
            address,
            size: 0,
            section: 0,
            is_code,
            is_indirect: false,
            local_entry: None,
        }
    }

    /// `None` for a symbol that names no code or data in memory.
    fn from_elf(elf: &Elf, raw: &RawSymbol, section_addresses: Option<&[u64]>) -> Option<Symbol> {
        let section = elf.sections.get(raw.section_index()?)?;
        if !section.is_loaded() || !raw.is_code_or_data() || raw.name_offset == 0 {
            return None;
        }
        let address = elf.symbol_address(raw);
        let shift = match section_addresses {
            Some(addresses) => addresses[section.index].wrapping_sub(section.address),
            None => 0,
        };
        let is_in_code = section.is_code() && (section.address..section.end()).contains(&address);
        Some(Symbol {
            name: 0..0,
            fingerprint: 0,
            address: address.wrapping_add(shift),
            size: raw.size,
            section: section.index,
            is_code: is_in_code && raw.kind() != STT_OBJECT,
            is_indirect: raw.kind() == STT_GNU_IFUNC,
            local_entry: local_entry(elf, raw),
        })
    }
}

/// Tells most names apart without a visit to their text.
fn fingerprint(name: &[u8]) -> u32 {
    let [first, middle, last] = [0, name.len() / 2, name.len().wrapping_sub(1)]
        .map(|index| name.get(index).copied().unwrap_or(0));
    u32::from_ne_bytes([name.len() as u8, first, middle, last])
}

fn local_entry(elf: &Elf, raw: &RawSymbol) -> Option<u8> {
    if !elf.arch().is_some_and(|arch| arch.traits().local_entry) {
        return Some(0);
    }
    if !raw.is_function() {
        return None;
    }
    match raw.other >> 5 {
        power @ 2..=6 => Some(1 << power),
        _ => Some(0),
    }
}

#[derive(Clone, Default)]
pub(crate) struct Symbols {
    names: Vec<u8>,
    /// By address.
    list: Vec<Symbol>,
}

impl Symbols {
    /// `section_addresses` places the sections of a module.
    pub fn from_elf(elf: &Elf, section_addresses: Option<&[u64]>) -> Result<Symbols> {
        let mut symbols = Symbols::default();
        symbols.add_elf(elf, section_addresses)?;
        Ok(symbols)
    }

    pub fn add_elf(&mut self, elf: &Elf, section_addresses: Option<&[u64]>) -> Result<()> {
        let Some(table) = elf.symtab()?.or(elf.dynsym()?) else {
            return Ok(());
        };
        self.list.reserve(table.iter().size_hint().1.unwrap_or(0));
        for raw in table.iter() {
            if let Some(symbol) = Symbol::from_elf(elf, &raw, section_addresses) {
                self.push(table.name(&raw), symbol);
            }
            if self.names.len() > MAX_NAME_BYTES {
                return Err(Error::TooManyNames);
            }
        }
        self.sort();
        Ok(())
    }

    /// `sort` or `invent_addresses` has to follow.
    pub fn push(&mut self, name: &[u8], mut symbol: Symbol) {
        if is_mapping_symbol(name) {
            return;
        }
        symbol.name = self.names.len() as u32..(self.names.len() + name.len()) as u32;
        symbol.fingerprint = fingerprint(name);
        self.names.extend_from_slice(name);
        self.list.push(symbol);
    }

    pub fn sort(&mut self) {
        // Aliases keep their order, with no second list to sort in.
        self.list
            .sort_unstable_by_key(|symbol| (symbol.address, symbol.name.start));
    }

    /// Keeps apart symbols whose addresses are hidden.
    pub fn invent_addresses(&mut self) {
        for (symbol, number) in self.list.iter_mut().zip(1..) {
            symbol.address = number * INVENTED_DISTANCE;
        }
    }

    pub fn mark_as_code(&mut self, addresses: Range<u64>) {
        for symbol in &mut self.list {
            symbol.is_code |= addresses.contains(&symbol.address);
        }
    }

    /// Numbers the sections that begin at `starts`.
    pub fn set_sections(&mut self, starts: &[u64]) {
        for symbol in &mut self.list {
            symbol.section = starts.iter().filter(|it| **it <= symbol.address).count();
        }
    }

    pub fn name(&self, symbol: &Symbol) -> &[u8] {
        &self.names[symbol.name.start as usize..symbol.name.end as usize]
    }

    pub fn role(&self, symbol: &Symbol) -> Role {
        Role::of(self.name(symbol))
    }

    pub fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.list.iter().filter(|symbol| symbol.is_code)
    }

    pub fn named<'a>(&'a self, name: &[u8]) -> impl Iterator<Item = &'a Symbol> {
        let wanted = fingerprint(name);
        self.list
            .iter()
            .filter(move |symbol| symbol.fingerprint == wanted && self.name(symbol) == name)
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.named(name.as_bytes()).next()?.address)
    }

    pub fn between(&self, start: &str, end: &str) -> Option<Range<u64>> {
        Some(self.address_of(start)?..self.address_of(end)?)
    }

    fn index_after(&self, address: u64) -> usize {
        self.list
            .partition_point(|symbol| symbol.address <= address)
    }

    /// The symbols at or before `address`, the nearest first.
    pub fn before(&self, address: u64) -> impl Iterator<Item = &Symbol> {
        self.list[..self.index_after(address)].iter().rev()
    }

    /// A symbol without a size ends at the next one.
    pub fn end_of(&self, symbol: &Symbol) -> u64 {
        if symbol.size > 0 {
            return symbol.address.saturating_add(symbol.size);
        }
        let next = self.list.get(self.index_after(symbol.address));
        next.map_or(u64::MAX, |next| next.address)
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        // A label inside a function does not end it.
        let start = match self.before(address).find(|symbol| symbol.size > 0) {
            Some(sized) if self.is_code_around(sized, address) => sized.address,
            _ => self.before(address).next()?.address,
        };
        self.before(start)
            .take_while(|alias| alias.address == start)
            .filter(|alias| self.is_code_around(alias, address))
            .min_by_key(|alias| self.rank_among_aliases(alias))
    }

    fn is_code_around(&self, symbol: &Symbol, address: u64) -> bool {
        symbol.is_code && address < self.end_of(symbol)
    }

    /// A real function with a plain name is the least.
    fn rank_among_aliases(&self, symbol: &Symbol) -> impl Ord {
        let name = self.name(symbol);
        let is_label = symbol.size == 0;
        let is_fragment = Role::of(name) != Role::Entry;
        let underscores = name.iter().take_while(|byte| **byte == b'_').count();
        (
            is_label,
            is_fragment,
            underscores,
            name.contains(&b'.'),
            name,
        )
    }
}
