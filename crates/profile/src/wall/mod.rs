//! Wall-clock profiles: each thread's whole life as samples that are weighted by time.
//!
//! ```text
//! switches, stacks, wakeups -> Step -> Ledger (a Thread and its Account each) -> samples
//! ```
//!
//! The switches give each thread's time in each state exactly. Stacks only decide how that time is
//! shared, so they may be thinned or lost. `live` feeds the ledger while recording, and
//! [`Converted`] does so for a recording that was made otherwise.

mod account;
mod cause;
mod convert;
mod extract;
mod filter;
mod ledger;
mod pools;
mod step;
mod thread;

use perfdata::Header;
use perfdata::wall::Role;

pub use cause::{Clue, Facts, call_in};
pub use convert::{ConvertError, Converted};
pub(crate) use filter::clip;
pub use filter::{Filter, IdleThreads, Rest, idle_threads};
pub use ledger::Ledger;
pub(crate) use step::USER_FRAMES_SEARCHED;
pub use step::{Place, Rules, Source, Step};

/// Whether some event of the recording has this role.
pub fn has(header: &Header, role: Role) -> bool {
    let mut events = header.events.iter();
    events.any(|event| Role::of(&event.attr) == Some(role))
}

/// Whether some samples of the recording say what their thread did.
pub fn has_states(header: &Header) -> bool {
    has(header, Role::WallClock) || has(header, Role::OffCpu)
}
