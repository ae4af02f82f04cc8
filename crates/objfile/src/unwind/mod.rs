//! Unwind tables: for each instruction, how to find the frame of its caller.
//!
//! Every kind of table is turned into one compact [`Rule`], which is applied to [`Registers`] and a
//! copied [`Stack`].

mod cfi;
mod exidx;
mod expression;
mod linkage;
mod registers;
mod rule;
mod stubs;
mod tables;
#[cfg(test)]
mod tests;

pub use linkage::{Linkage, ReturnAddress};
pub use registers::{Registers, Stack, StepError};
pub use rule::{Caller, Rule};
pub use tables::UnwindTables;

use base::file::Bytes;

/// A table and the address that its relative pointers count from.
#[derive(Clone, Debug)]
struct Table {
    address: u64,
    bytes: Bytes,
}
