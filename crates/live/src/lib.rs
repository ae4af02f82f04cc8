//! Joins recording and analysis.
//!
//! `record` knows nothing of the engine, and `profile` nothing of this machine. What needs both is
//! here: the [`Feed`] of `top`, and [`find_names`] at the end of a recording. The commands of
//! `ferf` call it. It knows no flags, and prints nothing.

mod error;
mod feed;
mod names;

pub use error::Error;
pub use feed::{Activity, Feed, header};
pub use names::find_names;
