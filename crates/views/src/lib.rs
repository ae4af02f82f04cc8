//! Everything that shows a recording: tables, call graphs, script text, comparisons and exports.
//!
//! The commands of `ferf` and the terminal browser call this crate. Each view takes an open
//! [`profile::Session`] and plain options, says in a [`profile::Query`] what it needs of the
//! engine, and writes to a writer that it is given. It knows nothing of flags or terminals and
//! prints nothing by itself: what the user should know comes back as diagnostics.

pub mod annotation;
mod command_lines;
pub mod diff;
pub mod distribution_text;
pub mod dump;
pub mod event_text;
pub mod exits;
pub mod explore;
pub mod export;
pub mod flame_tree;
pub mod frame_text;
pub mod header_text;
pub mod histogram;
pub mod locks;
pub mod memory;
pub mod memory_maps;
pub mod number;
mod numbered;
pub mod perf_json;
pub mod record_counts;
mod record_text;
pub mod report;
mod sample_text;
pub mod sched;
pub mod script;
pub mod stat;
pub mod syscalls;
pub mod task_tree;
pub mod thread_counts;
pub mod trace_text;
pub mod wall;
