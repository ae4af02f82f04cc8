//! A function's instructions with their samples, jumps and source lines: one model for text,
//! browser and page.
//!
//! Give an [`Annotator`] a [`Routine`] and its [`Hits`], and get an [`Annotation`]. The views and
//! the browser do so once the engine has counted the samples. Bytes, names and lines come from
//! `symbols`, which has checked that they are the recorded ones; this crate opens only source
//! files.

mod annotator;
mod decode;
mod error;
mod explain;
mod model;
mod objdump;
mod options;
mod single;
mod source;
mod targets;

pub use annotator::Annotator;
pub use error::{Error, Reason};
pub use explain::{missing_sources_note, why_no_names};
pub use model::{
    Annotation, Count, Flow, Frame, Hits, HotLine, Instruction, Origin, Routine, Row, Target,
};
pub use options::{Options, Syntax};
pub use single::{SingleInstruction, instruction_at};
pub use source::find_source;
pub use targets::Neighbours;
