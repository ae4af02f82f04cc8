//! The symbols of the core kernel. One set of rules makes the names the same whatever file they
//! came from.

use base::bytes::Sink;
use bstr::ByteSlice;

use crate::elf::{Elf, Section, SymbolSection};
use crate::index::{IndexReader, Indexed, write_optional};
use crate::{Binding, Symbol, SymbolTable, SymbolTableBuilder};

/// The symbols that say where the kernel's parts begin and end.
const LANDMARKS: [&str; 9] = [
    "_text",
    "_stext",
    "_etext",
    "_sinittext",
    "_einittext",
    "_edata",
    "_end",
    "__bss_stop",
    "_entry_trampoline",
];
/// Nothing lies in these; they end what comes before.
const ENDS: [&str; 6] = [
    "_etext",
    "_einittext",
    "_edata",
    "_end",
    "__bss_stop",
    "__init_end",
];

fn landmark_index(name: &[u8]) -> Option<usize> {
    LANDMARKS
        .iter()
        .position(|landmark| landmark.as_bytes() == name)
}

pub(crate) fn is_landmark(name: &[u8]) -> bool {
    landmark_index(name).is_some()
}

/// From the type letter that `nm` and kallsyms give a symbol.
pub(crate) fn binding_of(letter: u8) -> Binding {
    match letter {
        b'w' | b'W' | b'v' | b'V' => Binding::Weak,
        b'A'..=b'Z' => Binding::Global,
        _ => Binding::Local,
    }
}

/// The linker script's name for a place, such as `__sched_text_start`, which a function there
/// should win over.
pub fn is_marker(name: &[u8]) -> bool {
    const PREFIXES: [&[u8]; 3] = [b"__start_", b"__stop_", b"__end_"];
    const SUFFIXES: [&[u8]; 3] = [b"_start", b"_end", b"_begin"];
    if !name.starts_with(b"_") {
        return false;
    }
    is_landmark(name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Linker stubs and labels, which the kernel leaves out of its own table too.
fn is_unlisted(name: &[u8]) -> bool {
    let prefixes = [
        "__crc_",
        "__efistub_",
        "__kcfi_typeid_",
        "__AArch64ADRPThunk_",
        "__pi_$",
        "__kvm_nvhe_$",
    ];
    let stub = name.first().is_some_and(u8::is_ascii_digit) && name.contains_str("_branch");
    stub || name.ends_with(b"_veneer")
        || prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// The table of the core kernel, from a vmlinux, a boot image or a list. Its addresses are those of
/// its source.
pub struct KernelSymbols {
    table: SymbolTable,
    landmarks: [Option<u64>; LANDMARKS.len()],
}

impl KernelSymbols {
    pub fn from_elf(elf: &Elf, symbols: &SymbolSection) -> KernelSymbols {
        let mut builder = KernelSymbolsBuilder {
            table: symbols.builder(),
            landmarks: Default::default(),
        };
        for symbol in symbols.iter().filter(|symbol| symbol.is_code_or_data()) {
            let name = symbols.name(&symbol);
            let is_loaded = elf.section_of(&symbol).is_some_and(Section::is_loaded);
            let is_listed = is_loaded && !name.is_empty() && !is_unlisted(name);
            if !is_listed && !is_landmark(name) {
                continue;
            }
            let address = elf.symbol_address(&symbol);
            if let Some(binding) = builder.classify(address, symbol.binding(), name) {
                builder.table.push_from_strings(
                    address,
                    symbol.size,
                    u64::MAX,
                    binding,
                    symbol.reach(),
                    symbol.name_offset,
                );
            }
        }
        builder.finish()
    }

    /// The symbol that the kernel itself would name: the last one at or before `address`. Padding,
    /// and code that was moved out of line, therefore count for the function before them.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        self.table
            .at_or_before(address)
            .filter(|symbol| !ENDS.iter().any(|end| end.as_bytes() == symbol.name))
    }

    pub fn address_of(&self, name: &[u8]) -> Option<u64> {
        match landmark_index(name) {
            Some(index) => self.landmarks[index],
            None => self.table.named(name).map(|symbol| symbol.start),
        }
    }

    /// Where the code begins.
    pub fn text_start(&self) -> Option<u64> {
        self.address_of(b"_text")
            .or_else(|| self.address_of(b"_stext"))
    }

    pub fn table(&self) -> &SymbolTable {
        &self.table
    }
}

impl Indexed for KernelSymbols {
    fn write_index(&self, index: &mut Sink) {
        self.table.write_index(index);
        for landmark in self.landmarks {
            write_optional(index, landmark);
        }
    }

    fn read_index(index: &mut IndexReader) -> Option<KernelSymbols> {
        let table = SymbolTable::from_index(index)?;
        let mut landmarks = [None; LANDMARKS.len()];
        for landmark in &mut landmarks {
            *landmark = index.optional()?;
        }
        Some(KernelSymbols { table, landmarks })
    }
}

pub struct KernelSymbolsBuilder {
    table: SymbolTableBuilder,
    landmarks: [Option<u64>; LANDMARKS.len()],
}

impl KernelSymbolsBuilder {
    pub fn with_capacity(symbols: usize) -> KernelSymbolsBuilder {
        KernelSymbolsBuilder {
            table: SymbolTableBuilder::with_capacity(symbols),
            landmarks: Default::default(),
        }
    }

    pub fn push(&mut self, address: u64, size: u64, binding: Binding, name: &[u8]) {
        if let Some(binding) = self.classify(address, binding, name) {
            self.table.push(address, size, u64::MAX, binding, name);
        }
    }

    /// Notes a landmark, and gives the symbol's rank among aliases. `None` for one that is left
    /// out.
    fn classify(&mut self, address: u64, binding: Binding, name: &[u8]) -> Option<Binding> {
        if crate::is_mapping_symbol(name) {
            return None;
        }
        if !is_marker(name) {
            return Some(binding);
        }
        if let Some(index) = landmark_index(name) {
            self.landmarks[index].get_or_insert(address);
        }
        Some(Binding::Marker)
    }

    pub fn finish(self) -> KernelSymbols {
        KernelSymbols {
            table: self.table.finish(),
            landmarks: self.landmarks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_wins_over_a_marker_and_nothing_lies_past_an_end() {
        let mut builder = KernelSymbolsBuilder::with_capacity(0);
        for (address, size, letter, name) in [
            (0x100, 0, b'T', "__sched_text_start"),
            (0x100, 8, b't', "__schedule"),
            (0x104, 0, b't', "$x"),
            (0x120, 0, b'T', "_etext"),
            (0x200, 0, b'T', "last"),
        ] {
            builder.push(address, size, binding_of(letter), name.as_bytes());
        }
        let symbols = builder.finish();
        let found = |address| {
            symbols
                .find(address)
                .map(|symbol| (symbol.name.to_str().unwrap(), symbol.size))
        };
        assert_eq!(
            [0x104, 0x110, 0x120, 0x200].map(found),
            [
                Some(("__schedule", 8)),
                Some(("__schedule", 32)),
                None,
                None
            ]
        );
    }
}
