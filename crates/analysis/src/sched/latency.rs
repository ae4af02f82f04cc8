//! How long threads wait for a CPU once they could run.

use std::io;

use profile::{FrameId, Request, Session, Summary, Window};

use super::Error;
use super::events::{Event, RUNNABLE, SchedDecoder, Switch};
use crate::Distribution;
use crate::follow::{self, ByThread, Follower, Origin, ThreadId, Threads, World};

/// Of the linear histogram, in nanoseconds.
pub const STEP: u64 = 100_000;
const STEPS: usize = 22;

#[derive(Default)]
pub struct Query {
    /// A delay counts where and when it ends.
    pub window: Window,
    /// Fills in [`Delays::distribution`].
    pub keeps_distribution: bool,
}

/// Of one thread, or of several together. Times are in nanoseconds.
#[derive(Clone, Default)]
pub struct Delays {
    /// CPU time.
    pub runtime: u64,
    pub count: u64,
    pub total: u64,
    pub longest: u64,
    /// When the longest began.
    pub longest_start: u64,
    pub distribution: Distribution,
}

impl Delays {
    pub fn mean(&self) -> u64 {
        self.total / self.count.max(1)
    }

    pub fn merge(&mut self, other: &Delays) {
        self.runtime = self.runtime.saturating_add(other.runtime);
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.note_longest(other.longest_start, other.longest);
        self.distribution.merge(&other.distribution);
    }

    fn note_longest(&mut self, start: u64, delay: u64) {
        if delay > self.longest {
            self.longest = delay;
            self.longest_start = start;
        }
    }
}

pub struct Latencies {
    pub threads: Threads,
    /// Of each thread that the scheduler mentioned, but for the idle one.
    pub delays: Vec<(ThreadId, Delays)>,
    /// The delays that are left out, since events were lost during them.
    pub unknown: u64,
    /// How many delays took so many whole [`STEP`]s. The last also has those that took more.
    pub by_step: [u64; STEPS],
}

/// Reads the whole recording. `request` gives the workers and the progress.
pub fn collect(
    session: &Session,
    query: &Query,
    request: Request,
) -> Result<(Latencies, Summary), Error> {
    let decoder = SchedDecoder::new(&session.header, 0)?;
    let mut timer = DelayTimer {
        query,
        by_thread: ByThread::default(),
        unknown: 0,
        by_step: [0; STEPS],
    };
    let (world, summary) = follow::run(session, request, &decoder, &mut timer)?;

    let mut delays = Vec::new();
    for (id, thread) in timer.by_thread.into_entries() {
        if thread.state != State::Unseen && world.threads[id].tid != 0 {
            delays.push((id, thread.delays));
        }
    }
    let latencies = Latencies {
        threads: world.threads,
        delays,
        unknown: timer.unknown,
        by_step: timer.by_step,
    };
    Ok((latencies, summary))
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unseen,
    Sleeping,
    Runnable {
        since: u64,
    },
    Running,
}

#[derive(Default)]
struct Timed {
    state: State,
    delays: Delays,
}

struct DelayTimer<'a> {
    query: &'a Query,
    by_thread: ByThread<Timed>,
    unknown: u64,
    by_step: [u64; STEPS],
}

impl DelayTimer<'_> {
    fn switch(&mut self, world: &mut World, origin: Origin, switch: &Switch) {
        let previous = self
            .by_thread
            .of(switch.previous.find_in(&mut world.threads));
        previous.state = match switch.state {
            RUNNABLE => State::Runnable { since: origin.time },
            _ => State::Sleeping,
        };

        let next = self.by_thread.of(switch.next.find_in(&mut world.threads));
        let since = match std::mem::replace(&mut next.state, State::Running) {
            State::Runnable { since } => since,
            // As in perf, a thread that is first seen here has a switch without delay.
            State::Unseen => origin.time,
            // Its wakeup was not recorded, or came while it was still on its CPU.
            State::Sleeping | State::Running => return,
        };
        if switch.next.tid == 0 || !origin.is_in(&self.query.window) {
            return;
        }
        if world.gaps.since(since) {
            self.unknown += 1;
            return;
        }
        let Some(delay) = origin.time.checked_sub(since) else {
            return;
        };

        self.by_step[(delay / STEP).min(STEPS as u64 - 1) as usize] += 1;
        let delays = &mut next.delays;
        delays.count += 1;
        delays.total = delays.total.saturating_add(delay);
        delays.note_longest(since, delay);
        if self.query.keeps_distribution {
            delays.distribution.add(delay);
        }
    }
}

impl Follower for DelayTimer<'_> {
    type Event = Event;

    fn event(
        &mut self,
        world: &mut World,
        origin: Origin,
        event: Event,
        _: &[FrameId],
    ) -> io::Result<()> {
        match event {
            Event::Switch(switch) => self.switch(world, origin, &switch),
            Event::Wakeup(task) => {
                let thread = self.by_thread.of(task.find_in(&mut world.threads));
                if matches!(thread.state, State::Unseen | State::Sleeping) {
                    thread.state = State::Runnable { since: origin.time };
                }
            }
            Event::Runtime { task, nanoseconds } => {
                let thread = self.by_thread.of(task.find_in(&mut world.threads));
                if thread.state == State::Unseen {
                    thread.state = State::Running;
                }
                if origin.is_in(&self.query.window) {
                    thread.delays.runtime = thread.delays.runtime.saturating_add(nanoseconds);
                }
            }
            Event::Migration { .. } => {}
        }
        Ok(())
    }
}
