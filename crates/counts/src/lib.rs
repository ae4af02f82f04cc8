//! Tables of counts, and the figures that `stat` derives from them.
//!
//! `record` fills a [`Table`] from the kernel's counters, or a [`Replay`] from a recording, and
//! `views` prints it. This crate is only data and arithmetic: it knows neither the machine nor
//! the layout.

mod derived;
mod figures;
mod metric;
mod replay;
mod table;
mod top_down;

pub use derived::{Derived, Gap, Operand, Outcome};
pub use figures::Figure;
pub use metric::{Metric, Style};
pub use replay::{Reading, Replay, ReplayError, Round};
pub use table::{Aggregation, Count, Event, Place, Row, Spread, Table, Value};
pub use top_down::{Bottleneck, Share};
