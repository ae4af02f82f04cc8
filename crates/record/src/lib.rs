//! Event syntax, opening events, and the recording and counting loops.
//!
//! A [`event::Catalog`] turns names into events. [`recording::record`] samples them into a file, through a
//! [`sampling::Sampler`], which a live view can also use on its own. [`counting::count`] only counts them.

mod control;
pub mod counting;
mod error;
pub mod event;
mod mapped_file;
mod open;
pub mod recording;
pub mod sampling;
mod supervisor;
mod synthesize;
mod target;

pub use control::Control;
pub use error::{Error, Result};
pub use supervisor::{Delay, Ending, Notice, Plan};
pub use synthesize::GuestKernel;
pub use target::{Target, Tasks, Thread};
