//! Tables, trees, script text and exports.

pub mod annotation;
pub mod census;
pub mod diff;
pub mod dump;
pub mod event_text;
pub mod exits;
pub mod explore;
pub mod export;
pub mod flame_tree;
pub mod frame_text;
pub mod header_text;
pub mod number;
mod numbered;
mod record_text;
pub mod report;
pub mod script;
pub mod trace_text;
