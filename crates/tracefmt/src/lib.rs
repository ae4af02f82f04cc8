//! Tracepoint formats and their print templates.
//!
//! `record` copies tracefs's format files into a [`TracingData`]. Readers turn that into
//! [`Tracepoints`], each of which reads and prints the raw data of its samples. The crate opens no
//! file, and trusts neither the formats nor the samples: what cannot be read prints as missing.

mod error;
mod field;
mod format;
mod integer;
mod names;
mod template;
mod tracepoint;
mod tracing_data;

pub use error::{Error, FormatFault, TemplateError, TracingDataFault};
pub use field::{Field, Shape};
pub use format::Format;
pub use integer::Layout;
pub use names::{KernelNames, NoNames};
pub use tracepoint::{Tracepoint, Tracepoints};
pub use tracing_data::TracingData;
