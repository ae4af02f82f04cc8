//! Tracepoint formats and their print templates.

mod field;
mod format;
mod template;
mod tracepoint;
mod tracing_data;

pub use field::{Field, Shape};
pub use format::Format;
pub use tracepoint::{KernelNames, NoNames, Tracepoint, Tracepoints};
pub use tracing_data::{Layout, TracingData};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the tracepoint formats are damaged at their byte {offset}: {cause}")]
    TracingData { offset: usize, cause: &'static str },
    #[error("line {line} of a tracepoint's format: {cause}")]
    Format { line: usize, cause: &'static str },
}
