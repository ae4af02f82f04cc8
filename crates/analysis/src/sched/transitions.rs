//! The scheduler's tracepoints as changes of threads' states, for the exports that draw those.

use perfdata::Header;
use perfdata::wall::State;

use super::events::{Event, RUNNABLE, SchedDecoder, UNINTERRUPTIBLE};

/// Threads go by their tids. That of an idle CPU is 0.
pub enum Transition {
    Switch {
        previous: i32,
        /// In which `previous` leaves. `None` if it has ended.
        state: Option<State>,
        next: i32,
    },
    Wakeup {
        woken: i32,
    },
}

#[derive(Clone)]
pub struct Transitions(SchedDecoder);

impl Transitions {
    /// `None` for a recording without `sched:sched_switch`.
    pub fn new(header: &Header) -> Option<Transitions> {
        let decoder = SchedDecoder::new(header, 0).ok()?;
        Some(Transitions(decoder.without_runtime()))
    }

    /// `event` is an index into the header's events, and `raw` is its sample's data.
    pub fn read(&mut self, event: usize, raw: &[u8]) -> Option<Transition> {
        match self.0.read(event, raw)? {
            Event::Switch(switch) => Some(Transition::Switch {
                previous: switch.previous.tid,
                state: match switch.state {
                    RUNNABLE => Some(State::Runnable),
                    UNINTERRUPTIBLE => Some(State::Uninterruptible),
                    b'X' | b'x' | b'Z' => None,
                    _ => Some(State::Sleeping),
                },
                next: switch.next.tid,
            }),
            Event::Wakeup(task) => Some(Transition::Wakeup { woken: task.tid }),
            _ => None,
        }
    }
}
