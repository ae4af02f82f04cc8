//! Each thread's life as stretches of one state, from wall-clock samples, from the scheduler's
//! tracepoints, or from the kernel's records of switches.

use std::collections::BTreeMap;

use analysis::sched::transitions::{Transition, Transitions};
use perfdata::wall::{Activity, Reason, Role, State, Waker};
use perfdata::{AttrFlags, Body, Header};
use profile::{Resolver, Visit};

use super::spans::{Span, Spans};
use super::{Task, Thread};

/// A time in which a thread's state did not change.
#[derive(Clone)]
pub struct Stretch {
    pub thread: Thread,
    pub start: u64,
    pub end: u64,
    pub state: State,
    pub reason: Reason,
    pub woken_by: Option<WokenBy>,
    /// Where it waited, from the leaf outward. Empty where that is not known.
    pub stack: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WokenBy<T = Thread> {
    Thread(T),
    Interrupt,
    SoftInterrupt,
}

impl WokenBy<Task> {
    pub fn of(waker: Waker, resolver: &Resolver) -> WokenBy<Task> {
        match waker {
            Waker::Thread(tid) => WokenBy::Thread(Task::with_tid(tid, resolver)),
            Waker::Interrupt => WokenBy::Interrupt,
            Waker::SoftInterrupt => WokenBy::SoftInterrupt,
        }
    }

    pub fn named(self, name: impl FnOnce(Task) -> Thread) -> WokenBy {
        match self {
            WokenBy::Thread(task) => WokenBy::Thread(name(task)),
            WokenBy::Interrupt => WokenBy::Interrupt,
            WokenBy::SoftInterrupt => WokenBy::SoftInterrupt,
        }
    }
}

/// What happens to a thread.
#[derive(Clone, Copy)]
pub enum Change<T = Thread> {
    Enters(State),
    /// It becomes runnable, unless it runs already.
    IsWoken(WokenBy<T>),
    Ends,
}

/// Where a recording without wall-clock samples has its changes.
#[derive(Clone)]
pub enum ChangeSource {
    Tracepoints(Transitions),
    Records,
}

impl ChangeSource {
    pub fn of(header: &Header) -> Option<ChangeSource> {
        let mut attrs = header.events.iter().map(|event| &event.attr);
        if attrs.clone().any(|attr| Role::of(attr).is_some()) {
            return None;
        }
        if let Some(transitions) = Transitions::new(header) {
            return Some(ChangeSource::Tracepoints(transitions));
        }
        let has_records = attrs.any(|attr| attr.flags.contains(AttrFlags::CONTEXT_SWITCH));
        has_records.then_some(ChangeSource::Records)
    }

    /// Gives `found` the changes in a sample.
    pub fn in_sample(
        &mut self,
        visit: &Visit,
        resolver: &Resolver,
        mut found: impl FnMut(i32, Change<Task>),
    ) {
        let ChangeSource::Tracepoints(transitions) = self else {
            return;
        };
        match transitions.read(visit.event, visit.sample.raw) {
            Some(Transition::Switch {
                previous,
                state,
                next,
            }) => {
                found(previous, state.map_or(Change::Ends, Change::Enters));
                found(next, Change::Enters(State::Running));
            }
            Some(Transition::Wakeup { woken }) => {
                // An idle CPU runs nothing but interrupts.
                let waker = match visit.sample.tid {
                    0 => Waker::Interrupt,
                    tid => Waker::Thread(tid),
                };
                found(woken, Change::IsWoken(WokenBy::of(waker, resolver)));
            }
            None => {}
        }
    }

    /// The change in another record, for the thread of that record.
    pub fn in_record(&self, visit: &Visit) -> Option<Change<Task>> {
        if !matches!(self, ChangeSource::Records) {
            return None;
        }
        match Body::parse(visit.record)? {
            Body::Switch(switch) if !switch.out => Some(Change::Enters(State::Running)),
            Body::Switch(switch) if switch.preempted => Some(Change::Enters(State::Runnable)),
            Body::Switch(_) => Some(Change::Enters(State::Sleeping)),
            // A workload is running already when its exec turns the events on.
            Body::Comm(comm) if comm.exec => Some(Change::Enters(State::Running)),
            Body::Exit(_) => Some(Change::Ends),
            _ => None,
        }
    }
}

/// Both are by tid.
#[derive(Default)]
pub struct States {
    /// Each thread's last stretch, which may go on.
    open: BTreeMap<i32, Stretch>,
    /// Their stretches have no times yet.
    samples: BTreeMap<i32, Spans<Stretch>>,
    last_change: Option<u64>,
    /// For the caller to take. Those of one thread are in order.
    pub ended: Vec<Stretch>,
}

impl States {
    pub fn change(&mut self, thread: Thread, time: u64, change: Change) {
        self.last_change = self.last_change.max(Some(time));
        let current = self.open.get(&thread.tid).map(|open| open.state);
        let (state, woken_by) = match change {
            Change::Enters(state) if current == Some(state) => return,
            Change::IsWoken(_) if current.is_some_and(|state| !state.is_blocked()) => return,
            Change::Enters(state) => (Some(state), None),
            Change::IsWoken(waker) => (Some(State::Runnable), Some(waker)),
            Change::Ends => (None, None),
        };

        let mut start = time;
        if let Some(open) = self.open.remove(&thread.tid) {
            start = time.max(open.start);
            self.ended.push(Stretch {
                thread,
                end: start,
                woken_by,
                ..open
            });
        }
        if let Some(state) = state {
            let stretch = Stretch {
                thread,
                start,
                end: start,
                state,
                reason: Reason::default(),
                woken_by: None,
                stack: Vec::new(),
            };
            self.open.insert(thread.tid, stretch);
        }
    }

    /// A wall-clock sample, whose span is from `stretch.start` to `stretch.end`.
    pub fn sample(&mut self, stretch: Stretch, activity: &Activity) {
        let spans = self.samples.entry(stretch.thread.tid).or_default();
        let period = stretch.end - stretch.start;
        for span in spans.add(stretch.end, period, activity.is_pooled, stretch) {
            self.place(span);
        }
    }

    /// Joins the pieces of a wait that was cut, and the samples of a run.
    fn place(&mut self, span: Span<Stretch>) {
        let next = Stretch {
            start: span.start,
            end: span.end,
            ..span.what
        };
        if let Some(open) = self.open.get_mut(&next.thread.tid)
            && open.end == next.start
            && open.state == next.state
            && open.reason == next.reason
            && open.stack == next.stack
            && open.woken_by.is_none()
        {
            *open = Stretch {
                start: open.start,
                ..next
            };
            return;
        }
        self.ended.extend(self.open.insert(next.thread.tid, next));
    }

    /// At the end of a recording.
    pub fn finish(&mut self) {
        for mut spans in std::mem::take(&mut self.samples).into_values() {
            for span in spans.finish() {
                self.place(span);
            }
        }
        for mut open in std::mem::take(&mut self.open).into_values() {
            open.end = self.last_change.unwrap_or(open.end);
            self.ended.push(open);
        }
    }
}
