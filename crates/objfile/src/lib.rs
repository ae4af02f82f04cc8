//! Parses the files that describe code: ELF, DWARF, Go's tables, kallsyms, boot images, kcore, BTF
//! and JIT maps.
//!
//! It is given bytes and opens nothing. `symbols` finds the files and decides whether one is the
//! recorded one; `annotate` and `probe` then read more of the files that it accepted.
//!
//! A parser assumes nothing about its bytes. Every count and size is checked, work and memory are
//! bounded by stated limits, and byte order and word size come from the file. Damage gives an
//! [`Error`] or costs only the answers that depend on it.

mod binary_symbols;
pub mod boot;
pub mod btf;
pub mod demangle;
pub mod dwarf;
pub mod elf;
mod error;
pub mod folded;
pub mod go;
pub mod index;
pub mod jit;
pub mod kallsyms;
pub mod kcore;
mod kernel_symbols;
pub mod module;
pub mod patches;
pub mod plt;
mod rebuilt;
mod source;
mod table;
pub mod unwind;
pub mod zip;

pub use binary_symbols::BinarySymbols;
pub use error::{Error, Result, SectionFault};
pub use kernel_symbols::{KernelSymbols, is_marker as is_kernel_marker};
pub use source::{Declaration, SourceFrame};
use table::{Alias, Reach};
pub use table::{Binding, Symbol, SymbolTable, SymbolTableBuilder, is_mapping_symbol};
