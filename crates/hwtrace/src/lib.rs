//! Decodes CoreSight, Intel PT and Arm SPE trace into what was executed.
//!
//! A trace of instructions holds only what the code does not say: which way each branch went. The
//! decoders in [`etm`] and [`pt`] follow the code with it, and tell a [`Listener`] what ran. Where
//! the code is missing or does not fit the trace, they report a [`Gap`] and go on from the next
//! address that the trace gives. [`spe`] holds samples, and needs no code.
//!
//! The crate knows neither perf.data nor names, threads or clocks. Trace is hostile input: the work
//! for each byte of it is bounded, and memory does not depend on its length.

mod blocks;
pub mod etm;
mod input;
mod listener;
pub mod pt;
pub mod spe;

pub use blocks::BlockCache;
pub use listener::{Branch, BranchKind, Context, Event, Gap, GapCause, Listener, Power, Run};
