//! The symbols of a binary, from the best table that can be found for it.

use objfile::elf::{Elf, SymbolSection};
use objfile::{Binding, Symbol, SymbolTable, SymbolTableBuilder, plt};

use super::file::{FileObject, Found};
use crate::gate::{Offer, Proof};
use crate::{Confidence, Fault, Need, Refusal, Source};

pub(super) struct Names {
    /// The first that covers an address names it.
    tables: Vec<SymbolTable>,
    /// The file that holds the first table.
    pub elf: Elf,
    /// There is no full table, so most local functions have no name.
    pub stripped: bool,
}

impl Names {
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        self.tables.iter().find_map(|table| table.find(address))
    }

    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.tables.iter().flat_map(SymbolTable::iter)
    }
}

fn has_symtab(found: &&Found) -> bool {
    found
        .elf
        .section(".symtab")
        .is_some_and(|section| section.has_bytes())
}

impl FileObject {
    pub(super) fn load_names(&self) -> Option<Names> {
        let binary = self.binary_for(Need::Names);
        // A binary that was stripped of its debug information may have lost its local symbols with it.
        let full = (binary
            .filter(has_symtab)
            .filter(|binary| binary.elf.has_dwarf()))
        .or_else(|| self.local_debug_file_for(Need::Names).filter(has_symtab))
        .or(binary.filter(has_symtab))
        .or_else(|| {
            self.downloaded_debug_file_for(Need::Names)
                .filter(has_symtab)
        });
        let first = full.or(binary)?;
        let mut tables = Vec::from_iter(self.read_table(first));
        let embedded = binary
            .filter(|_| full.is_none())
            .and_then(|binary| self.mini_debug_info(binary));
        let stripped = full.is_none() && embedded.is_none();
        tables.extend(embedded);
        if let Some((binary, own)) = binary.zip(tables.first()) {
            let mut stubs = SymbolTableBuilder::default();
            for stub in plt::stubs(&binary.elf, own) {
                stubs.push(stub.start, stub.size, u64::MAX, Binding::Global, &stub.name);
            }
            // mold has symbols of its own for them, such as `read$plt`.
            tables.insert(0, stubs.finish());
        }
        Some(Names {
            tables,
            elf: first.elf.clone(),
            stripped,
        })
    }

    fn read_table(&self, found: &Found) -> Option<SymbolTable> {
        let refuse = |error: objfile::Error| {
            self.gate(Need::Names, None)
                .admit::<()>(found.source, &found.path, Err(error.into()))
        };
        found.elf.symbol_table().map_err(refuse).ok()
    }

    /// Fedora and its relatives keep the local symbols in a compressed ELF file inside the binary.
    fn mini_debug_info(&self, binary: &Found) -> Option<SymbolTable> {
        let packed = binary.elf.data_of(".gnu_debugdata").transpose()?;
        let read = || {
            let table = Elf::parse(packed?)?.symbol_table()?;
            if table.is_empty() {
                return Err(Refusal::new(Fault::Lacking, "it has no symbols"));
            }
            Ok(Offer {
                value: table,
                proof: Proof::Other(Confidence::Verified, "part of the binary".into()),
            })
        };
        self.gate(Need::Names, None)
            .admit(Source::MiniDebugInfo, &binary.path, read())
    }
}

/// Whether the 32-bit ARM code at `address` is Thumb, which bit 0 of its function's symbol says.
pub(super) fn is_thumb(elf: &Elf, address: u64) -> bool {
    let nearest = |symbols: SymbolSection| {
        let functions = symbols
            .iter()
            .filter(|symbol| symbol.is_function() && symbol.section_index().is_some());
        functions
            .map(|symbol| symbol.value)
            .filter(|value| value & !1 <= address)
            .max()
    };
    let symbols = elf.symtab().ok().flatten().or_else(|| elf.dynsym().ok()?);
    elf.arch().is_some_and(|arch| arch.traits().thumb_bit)
        && symbols.and_then(nearest).unwrap_or(elf.entry) & 1 == 1
}
