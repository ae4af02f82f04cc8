//! Event syntax, opening events, and the recording and counting loops.
//!
//! An [`event::Catalog`] turns names into events. A [`sampling::Sampler`] opens them and drains
//! their ring buffers into a [`sampling::RecordSink`]: a file in [`recording::record`], or the
//! engine in the `live` crate. [`counting::count`] only counts them.
//!
//! This crate always speaks of the machine that it runs on. It reads no recording, so it does not
//! know which symbols the samples hit, and it prints nothing: it hands over [`Notice`]s.

mod control;
pub mod counting;
mod delay;
mod error;
pub mod event;
mod features;
mod mapped_file;
mod memory_features;
mod open;
mod process_tree;
pub mod recording;
mod sample_options;
pub mod sampling;
pub mod self_test;
mod streaming;
mod supervisor;
mod synthesize;
mod target;

pub use control::Control;
pub use delay::Delay;
pub use error::{Error, Result};
pub use open::{Exemption, why_perf_events_are_forbidden};
pub use process_tree::UnwatchedChildren;
pub use streaming::Streaming;
pub use supervisor::{Ending, Notice, Plan};
pub use synthesize::GuestKernel;
pub use target::{Target, Tasks, Thread};
