//! What a processor can count: vendors' events and metrics, the formulas of those, and how events
//! fit on counters.
//!
//! [`load`] makes the [`Table`] of one kind of [`Core`] from what is built in and from files. The
//! caller says which core it has, and turns the table's terms into attributes: this crate knows
//! neither sysfs nor the kernel.

mod builtin;
pub mod counters;
mod cpu;
pub mod download;
mod folder;
pub mod formula;
mod mapfile;
pub mod read;
mod table;

pub use cpu::{Core, CpuId};
pub use folder::{FileError, Loaded, Places, load};
pub use table::{Event, Metric, Table};
