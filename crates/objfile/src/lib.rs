//! Parses the files that describe code: ELF, DWARF, kallsyms, boot images, kcore, BTF and JIT maps.

pub mod boot;
pub mod btf;
pub mod demangle;
pub mod dwarf;
pub mod elf;
mod error;
pub mod jit;
pub mod kallsyms;
pub mod kcore;
mod kernel_symbols;
pub mod module;
pub mod plt;
mod table;
pub mod unwind;

pub use error::{Error, Result};
pub use kernel_symbols::KernelSymbols;
pub use table::{Binding, Symbol, SymbolTable, SymbolTableBuilder, is_mapping_symbol};
