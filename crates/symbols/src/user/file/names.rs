//! The symbols of a binary, from the best table that can be found for it.

use base::file::Bytes;
use objfile::elf::Elf;
use objfile::{BinarySymbols, Binding, SymbolTable, SymbolTableBuilder, plt};

use super::FileObject;
use crate::evidence::Evidence;
use crate::gate::{Found, Offer};
use crate::object::Contents;
use crate::trail::{Need, Refusal, Source};

pub(super) struct Names {
    pub symbols: BinarySymbols,
    /// The file whose symbol table was read: the binary, or its debug file.
    pub elf: Elf,
    /// There is no full table, so most local functions have no name.
    pub stripped: bool,
}

impl FileObject {
    pub(super) fn load_names(&self) -> Option<Names> {
        let binary = self.binary_for(Need::Names);
        let full = self.find_full_table(binary);
        let main = full
            .or(binary)
            .or_else(|| self.local_debug_file_for(Need::Names))?;
        let mut tables = Vec::from_iter(self.read_table(main));
        let mut stripped = full.is_none();

        if let Some(binary) = binary {
            if stripped && let Some(locals) = self.mini_debug_info(binary) {
                tables.push(locals);
                stripped = false;
            }
            if stripped && let Some(go) = self.go_table() {
                tables.push(go.symbol_table());
            }
        }
        if !main.elf.has_local_functions()
            && let Some(functions) = self.functions_in_dwarf(main)
        {
            tables.push(functions);
            stripped = false;
        }
        // These come first, since mold has symbols of its own for them, such as `read$plt`.
        if let Some(binary) = binary
            && let Some(symbols) = tables.first()
        {
            tables.insert(0, plt_stubs(&binary.elf, symbols));
        }
        Some(Names {
            symbols: BinarySymbols::new(&main.elf, tables),
            elf: main.elf.clone(),
            stripped,
        })
    }

    /// The best file that has a `.symtab`.
    fn find_full_table<'a>(&'a self, binary: Option<&'a Found>) -> Option<&'a Found> {
        let own = binary.filter(has_symtab);
        // A binary that was stripped of its DWARF may have lost its local symbols with it.
        if own.is_some_and(|binary| binary.elf.has_dwarf()) {
            return own;
        }
        self.local_debug_file_for(Need::Names)
            .filter(has_symtab)
            .or(own)
            .or_else(|| {
                self.downloaded_debug_file_for(Need::Names)
                    .filter(has_symtab)
            })
    }

    /// `main` is the file with the best symbols. A debug file counts if the search for those has
    /// found one.
    fn functions_in_dwarf(&self, main: &Found) -> Option<SymbolTable> {
        let searches = [&self.local_debug_file, &self.downloaded_debug_file];
        let debug_files = searches
            .into_iter()
            .filter_map(|search| search.get()?.found.as_ref());
        if !debug_files.chain([main]).any(|found| found.elf.has_dwarf()) {
            return None;
        }
        let functions = self.debug_info()?.symbol_table();
        (!functions.is_empty()).then_some(functions)
    }

    fn read_table(&self, found: &Found) -> Option<SymbolTable> {
        match found.elf.symbol_table() {
            Ok(table) => Some(table),
            Err(error) => {
                self.gate(Need::Names, None)
                    .refuse(found.source, &found.path, error.into());
                None
            }
        }
    }

    /// Fedora and its relatives keep the local symbols in a compressed ELF file inside the binary.
    fn mini_debug_info(&self, binary: &Found) -> Option<SymbolTable> {
        let inner = binary.elf.data_of(".gnu_debugdata").transpose()?;
        let offer = inner.map_err(Refusal::from).and_then(offer_mini_debug_info);
        self.gate(Need::Names, None)
            .admit(Source::MiniDebugInfo, &binary.path, offer)
    }
}

fn has_symtab(found: &&Found) -> bool {
    found
        .elf
        .section(".symtab")
        .is_some_and(|section| section.has_bytes())
}

fn offer_mini_debug_info(bytes: Bytes) -> Result<Offer<SymbolTable>, Refusal> {
    let table = Elf::parse(bytes)?.symbol_table()?;
    if table.is_empty() {
        return Err(Refusal::lacking("it has no symbols"));
    }
    Ok(Offer {
        value: table,
        evidence: Evidence::PartOfBinary,
    })
}

fn plt_stubs(binary: &Elf, symbols: &SymbolTable) -> SymbolTable {
    let mut stubs = SymbolTableBuilder::default();
    for stub in plt::stubs(binary, symbols) {
        stubs.push(stub.start, stub.size, u64::MAX, Binding::Global, &stub.name);
    }
    stubs.finish()
}

/// Whether the 32-bit ARM code at `address` is Thumb, which bit 0 of its function's symbol says.
pub(super) fn is_thumb(elf: &Elf, address: u64) -> bool {
    if !elf.arch().is_some_and(|arch| arch.traits().thumb_bit) {
        return false;
    }
    nearest_function(elf, address).unwrap_or(elf.entry) & 1 == 1
}

/// The value of the last function symbol that starts at or before `address`.
fn nearest_function(elf: &Elf, address: u64) -> Option<u64> {
    let symbols = elf.symtab().ok().flatten().or_else(|| elf.dynsym().ok()?)?;
    symbols
        .iter()
        .filter(|symbol| symbol.is_function() && symbol.section_index().is_some())
        .map(|symbol| symbol.value)
        .filter(|value| value & !1 <= address)
        .max()
}
