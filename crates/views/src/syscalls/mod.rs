//! The text of `trace`, in perf's layout.

mod arguments;
mod constants;
mod lines;
mod signatures;
pub mod summary;

pub use lines::{Layout, Printer};
pub use signatures::shows_paths;
