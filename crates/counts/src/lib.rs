//! Tables of counts, and the figures that `stat` derives from them.
//!
//! `record` fills a [`Table`] from the kernel's counters, and `views` prints it. This crate is only
//! data and arithmetic: it knows neither the machine nor the layout.

mod figures;
mod metric;
mod table;

pub use figures::{Figure, Style};
pub use metric::Metric;
pub use table::{Aggregation, Count, Event, Place, Row, Spread, Table, Value};
