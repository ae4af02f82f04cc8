//! Joins recording and analysis.
//!
//! `record` knows nothing of the engine, and `profile` nothing of this machine. What needs both is
//! here: the [`Feed`] of `top`, [`Unwinding`] for `--call-graph auto`, [`judge_chains`] for the
//! early warning of `-g`, and [`find_names`] at the end of a recording. The commands of `ferf` call
//! it. It knows no flags, and prints nothing.

mod chain_check;
mod error;
mod feed;
mod names;
mod rounds;
mod this_machine;
mod unwinding;
mod watch;

pub use chain_check::judge_chains;
pub use error::Error;
pub use feed::{Activity, Feed, header};
pub use names::find_names;
pub use unwinding::Unwinding;
pub use watch::{Watch, Watched};
