//! `--call-graph auto`: the step between the rings and the sink that turns stack copies into call
//! chains. This is its side on the draining thread; the `live` crate does the work.

use std::time::{Duration, Instant};

use perfdata::{AttrFlags, EventAttr, Events, SampleType};

use super::options::Sampling;
use super::wall::{Pulse, WallEvents};
use crate::Result;
use crate::event::Event;
use crate::open::{OpenEvent, kernel_knows};

/// The draining thread lets samples gather for at most this long.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// However often the rings are drained, the sink gets a round about this often.
const DELIVERY_INTERVAL: Duration = Duration::from_millis(80);

/// Replaces each sample's copy of the stack by its call chain, on a thread of its own.
///
/// The [`super::Sampler`] calls it on the draining thread: `push` for what each ring holds, then
/// `submit`, and now and then `take`. Every record comes out again, and the batches keep their
/// order.
pub trait Unwinder: Send {
    /// Records for processes that exist already. These do not come out again.
    fn describe(&mut self, records: &[u8]);

    /// Adds whole records to the batch. They are copied, since the kernel wants the ring back.
    fn push(&mut self, records: &[u8]);

    /// Goes with the batch, which then counts even if it is empty. Only where waits are recorded.
    fn pulse(&mut self, pulse: Pulse);

    /// Ends the batch. It waits only if the memory for batches is used up.
    fn submit(&mut self);

    /// Waits until every batch is finished.
    fn flush(&mut self);

    /// The records of the batches that were finished since the last call.
    fn take(&mut self) -> Vec<u8>;

    /// Whether some batch is not finished.
    fn is_busy(&self) -> bool;

    /// How soon each sample should be submitted, where unwinding it reads memory that keeps
    /// changing.
    fn patience(&self) -> Option<Duration>;
}

/// The events on either side of an [`Unwinder`]. They have the same order and the same ids.
#[derive(Clone)]
pub struct Layouts {
    /// As the kernel writes their samples.
    pub sampled: Events,
    /// As the sink gets them. Those to unwind have [`EventAttr::has_unwound_chains`].
    pub delivered: Events,
    /// Where waits are recorded, there is one more step, and the sink gets other events.
    pub wall: Option<WallEvents>,
}

/// Called only if some event needs one.
pub type StartUnwinder<'a> = dyn Fn(Layouts) -> Result<Box<dyn Unwinder>> + 'a;

/// In a sample of an exiting task, Debian's Linux 6.1 writes one word too many for the empty copy of
/// the stack. That pushes the last field out of the record, so a spare one has to follow the cgroup.
/// The unwinder looks there, and drops it.
pub(super) fn protect_cgroups(events: &mut [Event]) {
    for event in events {
        if event.is_unwound_live()
            && event.attr.sample_type.contains(SampleType::CGROUP)
            && kernel_knows(|attr| attr.sample_type = SampleType::DATA_PAGE_SIZE)
        {
            event.attr.sample_type |= SampleType::DATA_PAGE_SIZE;
        }
    }
}

/// The attribute of an event's samples once they are unwound.
pub(super) fn as_delivered(mut attr: EventAttr, sampling: &Sampling) -> EventAttr {
    attr.sample_type -= SampleType::STACK_USER;
    attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_USER;
    attr.wakeup_events = 0;
    if !sampling.fields.contains(SampleType::DATA_PAGE_SIZE) {
        attr.sample_type -= SampleType::DATA_PAGE_SIZE;
    }
    if sampling.user_registers == 0 {
        attr.sample_type -= SampleType::REGS_USER;
        attr.sample_regs_user = 0;
    }
    attr
}

pub(super) struct Unwinding {
    pub unwinder: Box<dyn Unwinder>,
    safe_pause: Duration,
    last_delivery: Instant,
}

impl Unwinding {
    pub fn new(unwinder: Box<dyn Unwinder>, safe_pause: Duration) -> Unwinding {
        Unwinding {
            unwinder,
            safe_pause,
            last_delivery: Instant::now(),
        }
    }

    /// How long to leave the rings alone after draining them. The kernel signals each sample, and
    /// waking two threads for each would cost more than unwinding it.
    pub fn pause(&self) -> Duration {
        let patience = self.unwinder.patience().unwrap_or(Duration::MAX);
        patience.min(self.safe_pause)
    }

    /// For when samples come faster than the events' rates have promised.
    pub fn shorten_pause(&mut self) {
        self.safe_pause /= 2;
    }

    /// The records of the sink's next round, or `None` if it is too early for one.
    pub fn next_round(&mut self, rings_were_idle: bool) -> Option<Vec<u8>> {
        if !rings_were_idle && self.last_delivery.elapsed() < DELIVERY_INTERVAL {
            return None;
        }
        let records = self.unwinder.take();
        // An empty round would promise a reader that nothing older is still to come.
        if records.is_empty() && self.unwinder.is_busy() {
            return None;
        }
        self.last_delivery = Instant::now();
        Some(records)
    }
}

/// The time in which the events fill a quarter of a ring; zero if their rate is not known.
pub(super) fn safe_pause(opened: &[OpenEvent], ring_size: usize) -> Duration {
    let mut bytes_a_second = 0.0;
    for OpenEvent { event, .. } in opened {
        let attr = &event.attr;
        if attr.is_dummy() || attr.sample_period == 0 {
            continue;
        }
        let hertz = if attr.flags.contains(AttrFlags::FREQ) {
            attr.sample_period as f64
        } else if event.is_clock() {
            1e9 / attr.sample_period as f64
        } else {
            return Duration::ZERO;
        };
        bytes_a_second += hertz * f64::from(attr.sample_stack_user.max(1024));
    }
    let seconds = ring_size as f64 / 4.0 / bytes_a_second;
    Duration::from_secs_f64(seconds.min(LONGEST_PAUSE.as_secs_f64()))
}
