//! The symbols of a program or a library. One set of rules decides how far each reaches, whatever
//! table it came from.

use std::sync::OnceLock;

use base::LinkAddress;

use crate::elf::Elf;
use crate::unwind::UnwindTables;
use crate::{Reach, Symbol, SymbolTable, folded};

/// Code that several functions may share.
struct Shared {
    start: u64,
    /// `None` once it turns out that they are one function. Telling that takes demangling.
    folded_name: OnceLock<Option<Vec<u8>>>,
}

struct Table {
    symbols: SymbolTable,
    /// By address.
    shared: OnceLock<Vec<Shared>>,
}

/// All tables that name one binary.
pub struct BinarySymbols {
    /// Of those that give an address a symbol with a size, the first names it.
    tables: Vec<Table>,
    linker_can_fold: bool,
}

impl BinarySymbols {
    /// `elf` is the binary or its debug file.
    pub fn new(elf: &Elf, tables: Vec<SymbolTable>) -> BinarySymbols {
        let tables = tables.into_iter().map(|symbols| Table {
            symbols,
            shared: OnceLock::new(),
        });
        BinarySymbols {
            tables: tables.collect(),
            linker_can_fold: folded::linker_can_fold(elf),
        }
    }

    /// The function or variable at `address`. `unwinding` is asked only about a symbol without a
    /// size.
    pub fn find<'u>(
        &self,
        address: u64,
        unwinding: impl FnOnce() -> Option<&'u UnwindTables>,
    ) -> Option<Symbol<'_>> {
        let mut nearest: Option<(Symbol, Reach)> = None;
        for table in &self.tables {
            match table.symbols.owner_of(address) {
                Some((symbol, Reach::Function | Reach::Data)) => {
                    return Some(self.with_folded_names(table, symbol));
                }
                Some((symbol, reach))
                    if nearest.is_none_or(|(other, _)| symbol.start > other.start) =>
                {
                    nearest = Some((symbol, reach));
                }
                _ => {}
            }
        }

        let (mut symbol, reach) = nearest?;
        if let Some(unwinding) = unwinding() {
            symbol = self.fit_to_unwind_entries(symbol, reach, unwinding);
        } else {
            symbol = self.end_at_next_symbol(symbol);
        }
        (address - symbol.start < symbol.size).then_some(symbol)
    }

    /// Every symbol, aliases and labels included. One without a size reaches as far as
    /// [`BinarySymbols::find`] lets it.
    pub fn all<'u>(&self, unwinding: impl Fn() -> Option<&'u UnwindTables>) -> Vec<Symbol<'_>> {
        let mut all = Vec::new();
        for table in &self.tables {
            for (mut symbol, reach) in table.symbols.iter_with_reach() {
                if !reach.is_stated()
                    && let Some(found) = self.find(symbol.start, &unwinding)
                    && found.start == symbol.start
                {
                    symbol.size = found.size;
                }
                all.push(symbol);
            }
        }
        all
    }

    /// A function without a size ends with its unwind entry, or where the next one starts. A label
    /// inside an entry is part of that function.
    fn fit_to_unwind_entries<'a>(
        &'a self,
        symbol: Symbol<'a>,
        reach: Reach,
        unwinding: &UnwindTables,
    ) -> Symbol<'a> {
        let Some(entry) = unwinding.exact_function_at(LinkAddress(symbol.start)) else {
            let symbol = self.end_at_next_symbol(symbol);
            return match unwinding.next_function_after(LinkAddress(symbol.start)) {
                Some(LinkAddress(next)) => end_at(symbol, next),
                None => symbol,
            };
        };

        if let Some(function) = self.starting_at(entry.start.0) {
            let end = self
                .next_start_but_labels(function.start)
                .unwrap_or(u64::MAX)
                .min(entry.end.0);
            let is_the_function = symbol.start == function.start;
            if is_the_function || (reach == Reach::Label && symbol.start < end) {
                return Symbol {
                    size: end - function.start,
                    ..function
                };
            }
        }
        end_at(self.end_at_next_symbol(symbol), entry.end.0)
    }

    fn starting_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.tables
            .iter()
            .filter_map(|table| table.symbols.find(address))
            .find(|symbol| symbol.start == address)
    }

    /// Its own table has done so, but does not know the others.
    fn end_at_next_symbol<'a>(&self, mut symbol: Symbol<'a>) -> Symbol<'a> {
        for table in &self.tables {
            if let Some((next, _)) = table.symbols.starts_after(symbol.start).next() {
                symbol = end_at(symbol, next);
            }
        }
        symbol
    }

    fn next_start_but_labels(&self, address: u64) -> Option<u64> {
        let firsts = self.tables.iter().filter_map(|table| {
            table
                .symbols
                .starts_after(address)
                .find(|(_, reach)| *reach != Reach::Label)
        });
        firsts.map(|(start, _)| start).min()
    }

    fn with_folded_names<'a>(&self, table: &'a Table, symbol: Symbol<'a>) -> Symbol<'a> {
        if table.symbols.aliases_of(symbol).nth(1).is_none() {
            return symbol;
        }
        let shared = table.shared.get_or_init(|| {
            let starts = table.symbols.shared_starts();
            starts
                .map(|start| Shared {
                    start,
                    folded_name: OnceLock::new(),
                })
                .collect()
        });
        let Ok(index) = shared.binary_search_by_key(&symbol.start, |shared| shared.start) else {
            return symbol;
        };
        let name = shared[index]
            .folded_name
            .get_or_init(|| folded::name(table.symbols.aliases_of(symbol), self.linker_can_fold));
        Symbol {
            name: name.as_deref().unwrap_or(symbol.name),
            ..symbol
        }
    }
}

/// `end` lies after the symbol's start.
fn end_at(symbol: Symbol, end: u64) -> Symbol {
    Symbol {
        size: symbol.size.min(end - symbol.start),
        ..symbol
    }
}
