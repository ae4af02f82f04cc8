//! What the views of a wall-clock profile share.

mod split;

use std::borrow::Cow;

use perfdata::wall::Waker;
use profile::Timeline;

pub use split::Split;

/// A thread goes by its name, so that the threads of a pool are one waker.
pub fn waker_text(waker: Waker, timeline: &Timeline) -> Cow<'_, str> {
    match waker {
        Waker::Thread(tid) => timeline.comm_name(timeline.last_comm(tid)),
        Waker::Interrupt => "[interrupt]".into(),
        Waker::SoftInterrupt => "[softirq]".into(),
    }
}
