//! Finding a sample's callers, and judging whether all of them were found.

mod code;
mod endings;
mod frame_pointers;
mod link_register;
pub(crate) mod lost_registers;
mod thread_starts;
mod unwinder;

pub(crate) use code::{CodeAddress, CodeInspector, Locate};
pub use endings::FramePointerStacks;
pub(crate) use endings::{Ending, Endings, NO_STACK};
pub(crate) use frame_pointers::{ChainEnd, ChainEnds, Link};
pub(crate) use link_register::{add_arm64_caller, drop_stale_power_frames};
pub(crate) use thread_starts::is_near_start;
pub use unwinder::GeneratedStepError;
pub(crate) use unwinder::{Chain, Unwinder, Verdict};
