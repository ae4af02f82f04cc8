//! Views of loads and stores. The table of `mem report` is an ordinary [report](crate::report).

mod grid;
mod lines;
pub(crate) mod place;
mod samples;
mod totals;

pub use lines::{NodeDetail, Style, write_lines};
pub use samples::{SampleLayout, write_samples};
pub use totals::{remarks, write_totals};
