//! The symbols of one kernel, module or program, with what probes need to know of each.

use std::ops::Range;

use objfile::elf::Elf;
use objfile::is_mapping_symbol;

use crate::error::{Result, fail};
use crate::name::{Role, source_name};

const STT_OBJECT: u8 = 1;
const STT_GNU_IFUNC: u8 = 10;
/// Names may overlap in the file, so its size does not bound their copies.
const MAX_NAME_BYTES: usize = 1 << 30;

#[derive(Clone, Debug)]
pub(crate) struct Symbol {
    name: Range<usize>,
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
        let table = elf.symtab()?.or(elf.dynsym()?);
        let has_local_entries = elf.arch().is_some_and(|arch| arch.traits().local_entry);
        for (table, raw) in table
            .iter()
            .flat_map(|table| table.iter().map(move |raw| (table, raw)))
        {
            let section = raw
                .section_index()
                .and_then(|index| elf.sections.get(index))
                .filter(|it| it.is_loaded());
            let Some(section) = section.filter(|_| raw.is_code_or_data() && raw.name_offset != 0)
            else {
                continue;
            };
            let shift = section_addresses.map_or(0, |addresses| {
                addresses[section.index].wrapping_sub(section.address)
            });
            let local_entry = match raw.other >> 5 {
                _ if !has_local_entries => Some(0),
                _ if !raw.is_function() => None,
                power @ 2..=6 => Some(1 << power),
                _ => Some(0),
            };
            let address = elf.symbol_address(&raw);
            let is_code = section.is_code()
                && raw.kind() != STT_OBJECT
                && (section.address..section.end()).contains(&address);
            if let Some(symbol) = self.push(table.name(&raw), address.wrapping_add(shift), is_code)
            {
                (symbol.size, symbol.section, symbol.local_entry) =
                    (raw.size, section.index, local_entry);
                symbol.is_indirect = raw.kind() == STT_GNU_IFUNC;
            }
            if self.names.len() > MAX_NAME_BYTES {
                return fail!("the names of its symbols take over 1 GiB");
            }
        }
        self.sort();
        Ok(())
    }

    /// `sort` has to follow.
    pub fn push(&mut self, name: &[u8], address: u64, is_code: bool) -> Option<&mut Symbol> {
        if is_mapping_symbol(name) {
            return None;
        }
        let start = self.names.len();
        self.names.extend_from_slice(name);
        let name = start..self.names.len();
        self.list.push(Symbol {
            name,
            address,
            size: 0,
            section: 0,
            is_code,
            is_indirect: false,
            local_entry: None,
        });
        self.list.last_mut()
    }

    pub fn sort(&mut self) {
        self.list.sort_by_key(|symbol| symbol.address);
    }

    pub fn mark_as_code(&mut self, addresses: Range<u64>) {
        self.list
            .iter_mut()
            .for_each(|symbol| symbol.is_code |= addresses.contains(&symbol.address));
    }

    pub fn set_sections(&mut self, section_of: impl Fn(u64) -> usize) {
        self.list
            .iter_mut()
            .for_each(|symbol| symbol.section = section_of(symbol.address));
    }

    pub fn name(&self, symbol: &Symbol) -> &[u8] {
        &self.names[symbol.name.clone()]
    }

    pub fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.list.iter().filter(|symbol| symbol.is_code)
    }

    pub fn named<'a>(&'a self, name: &[u8]) -> impl Iterator<Item = &'a Symbol> {
        self.list
            .iter()
            .filter(move |symbol| symbol.name.len() == name.len() && self.name(symbol) == name)
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.named(name.as_bytes())
            .next()
            .map(|symbol| symbol.address)
    }

    /// The symbols at or before `address`, the nearest first.
    pub fn before(&self, address: u64) -> impl Iterator<Item = &Symbol> {
        self.list[..self
            .list
            .partition_point(|symbol| symbol.address <= address)]
            .iter()
            .rev()
    }

    /// A symbol without a size ends at the next one.
    pub fn end_of(&self, symbol: &Symbol) -> u64 {
        let next = || {
            self.list.get(
                self.list
                    .partition_point(|other| other.address <= symbol.address),
            )
        };
        if symbol.size > 0 {
            symbol.address.saturating_add(symbol.size)
        } else {
            next().map_or(u64::MAX, |it| it.address)
        }
    }

    /// Among aliases and labels, a real function with a plain name comes first.
    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        let covers = |symbol: &&Symbol| symbol.is_code && address < self.end_of(symbol);
        let nearest = self.before(address).next()?.address;
        let sized = self
            .before(address)
            .find(|symbol| symbol.size > 0)
            .filter(covers);
        let start = sized.map_or(nearest, |symbol| symbol.address);
        let aliases = self
            .before(start)
            .take_while(|symbol| symbol.address == start)
            .filter(covers);
        aliases.min_by_key(|symbol| {
            let name = self.name(symbol);
            let underscores = name.iter().take_while(|byte| **byte == b'_').count();
            (
                symbol.size == 0,
                source_name(name).1 != Role::Entry,
                underscores,
                name.contains(&b'.'),
                name,
            )
        })
    }
}
