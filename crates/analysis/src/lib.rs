//! State machines over a recording's events, in time order.
//!
//! Each analysis is a [`profile::Extractor`], which reduces records to small items on all workers,
//! and a [`profile::OrderedAnalysis`], which applies them. A command calls it with a session that
//! has not been read, and hands the figures to `views`: nothing here knows how they are printed.

mod distribution;
mod durations;
pub mod exits;
pub mod follow;
pub mod locks;
pub mod pairs;
pub mod sched;
pub mod sharing;
pub mod syscalls;
pub mod tracepoints;

pub use distribution::Distribution;
pub use durations::Durations;
