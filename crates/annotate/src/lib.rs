//! A function's instructions with their samples, jumps and source lines: one model for text, browser and page.
//!
//! Give an [`Annotator`] a [`Routine`] and its [`Hits`], and get an [`Annotation`].

mod annotator;
mod decode;
mod explain;
mod model;
mod objdump;
mod source;
mod targets;

pub use annotator::{Annotator, Neighbours, Options, Syntax};
pub use explain::{Error, missing_sources_note, why_no_names};
pub use model::{
    Annotation, Count, Flow, Frame, Hits, HotLine, Instruction, Origin, Routine, Row, Target,
};
