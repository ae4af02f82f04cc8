//! `--wall` and `--off-cpu`: the events that show when and where threads wait.
//!
//! Their records never reach the sink. The [`super::Unwinder`] turns them into samples that are
//! weighted by time.

mod events;
mod level;
mod pace;

pub use events::WallEvents;
pub(super) use events::{add_events, adjust, check_room, describe};
pub(super) use pace::Pace;
pub use pace::Pulse;
