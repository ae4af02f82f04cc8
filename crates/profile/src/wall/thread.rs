//! One thread's state machine. Every moment from its start to its end goes to its account once.

use std::sync::Arc;

use perfdata::wall::State;

use super::account::{Account, Books, Departure, Wait, Wake};
use super::step::{Place, Step};

/// A wait that goes on is cut into samples of this length.
const LONGEST_PIECE: u64 = 1_000_000_000;
/// Only the last piece can name the waker, so they are longer where there is one.
const LONGEST_PIECE_WITH_WAKER: u64 = 10_000_000_000;
/// A switch that is repeated within this time was reported by two events.
const ECHO: u64 = 10_000;
/// A thread may be woken while it is still on its way to sleep, which takes less than this.
const FALLING_ASLEEP: u64 = 1_000_000;
/// The map of states is bounded by the kernel's code, unless its stacks are garbage.
const MOST_KERNEL_PATHS: usize = 1 << 16;

/// Why no switches are coming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blackout {
    /// The events are off, and the time does not count.
    Paused,
    /// The time counts as unknown.
    Lost,
}

enum Phase {
    Dark(Blackout),
    /// It has not switched since it came into view. Its next step shows what it was doing.
    Unseen {
        is_runnable: bool,
    },
    Running,
    Waiting(Wait),
}

pub(super) struct Thread {
    pub account: Account,
    phase: Phase,
    /// The account has all time before this.
    since: u64,
    leaving: Option<Arc<Place>>,
    early_wake: Option<Wake>,
    queued_by_switches: u64,
    /// By how much the kernel's sum of time on a run queue has exceeded that.
    highest_surplus: Option<i128>,
}

impl Thread {
    pub fn new(pid: i32, tid: i32, since: u64, blackout: Option<Blackout>) -> Thread {
        Thread {
            account: Account::new(pid, tid),
            phase: Phase::after(blackout),
            since,
            leaving: None,
            early_wake: None,
            queued_by_switches: 0,
            highest_surplus: None,
        }
    }

    /// Times never go back. The ledger itself deals with a thread's end.
    pub fn take(&mut self, step: Step, now: u64, books: &mut Books) {
        if matches!(self.phase, Phase::Dark(_)) {
            return;
        }
        match step {
            Step::Born => {
                self.highest_surplus = Some(0);
                self.phase = self.waiting(Departure::New);
            }
            Step::SwitchedIn => self.switch_in(now, books),
            Step::SwitchedOut { preempted } => self.switch_out(preempted, now, books),
            Step::Sampled(place) => {
                self.is_running();
                self.account.add_sample(now, place);
            }
            Step::Leaving(place) => self.leaving = Some(place),
            Step::Woken(source, place) => self.wake(Wake {
                time: now,
                source,
                place,
            }),
            Step::Seen {
                since,
                state,
                place,
            } => self.see(since, state, place, books),
            Step::QueueTime(by_kernel) => self.compare_queue_times(by_kernel),
            Step::Exec | Step::Exit => self.is_running(),
            Step::Exists | Step::Gone => {}
        }
    }

    fn waiting(&self, departure: Departure) -> Phase {
        Phase::Waiting(Wait {
            departure,
            start: self.since,
            cpu: self.account.cpu,
            place: None,
            wake: None,
        })
    }

    /// A sample may fall between a switch and its record, so it ends no wait.
    fn is_running(&mut self) {
        if matches!(self.phase, Phase::Unseen { .. }) {
            self.phase = Phase::Running;
        }
    }

    fn switch_in(&mut self, now: u64, books: &mut Books) {
        if let Phase::Unseen { is_runnable } = self.phase {
            self.phase = self.waiting(match is_runnable {
                true => Departure::Preempted,
                false => Departure::Blocked,
            });
        }
        match std::mem::replace(&mut self.phase, Phase::Running) {
            Phase::Waiting(mut wait) => {
                if wait.departure != Departure::Blocked {
                    self.queued_by_switches += now - wait.start;
                } else if wait.wake.is_none() && books.rules.has_all_wakeups {
                    let early = self.early_wake.take();
                    wait.wake = early.filter(|it| wait.start.abs_diff(it.time) < FALLING_ASLEEP);
                }
                self.account.add_wait(wait, self.since, now, true);
            }
            _ if now - self.since < ECHO => return,
            _ => self.account.add_unknown(self.since, now, books),
        }
        self.since = now;
        self.early_wake = None;
        self.leaving = None;
    }

    fn switch_out(&mut self, preempted: bool, now: u64, books: &mut Books) {
        match self.phase {
            Phase::Waiting(_) if now - self.since < ECHO => return,
            Phase::Waiting(_) => self.account.add_unknown(self.since, now, books),
            _ => self.account.add_run(self.since, now),
        }
        self.since = now;
        self.phase = self.waiting(match preempted {
            true => Departure::Preempted,
            false => Departure::Blocked,
        });
        if let Phase::Waiting(wait) = &mut self.phase {
            wait.place = self.leaving.take();
        }
    }

    fn wake(&mut self, wake: Wake) {
        if matches!(self.phase, Phase::Unseen { .. }) {
            self.phase = self.waiting(Departure::Blocked);
        }
        let known = match &mut self.phase {
            Phase::Waiting(wait) if wait.departure == Departure::Blocked => &mut wait.wake,
            _ => &mut self.early_wake,
        };
        match known {
            // One event has every wakeup, and another the stacks of some.
            Some(first) if first.source == wake.source && wake.time - first.time < ECHO * 100 => {
                first.place = wake.place.or(first.place.take());
            }
            _ => *known = Some(wake),
        }
    }

    fn see(&mut self, since: u64, state: State, place: Option<Arc<Place>>, books: &mut Books) {
        if let Phase::Unseen { is_runnable } = &mut self.phase
            && self.since <= since
        {
            *is_runnable = !state.is_blocked();
            if state.is_blocked() {
                self.phase = self.waiting(Departure::Blocked);
            }
        }
        let Phase::Waiting(wait) = &mut self.phase else {
            return;
        };
        if wait.departure != Departure::Blocked || wait.start > since || !state.is_blocked() {
            return;
        }
        match &wait.place {
            None => wait.place = place,
            Some(known) => {
                if let Some(path) = known.kernel_path
                    && books.states.len() < MOST_KERNEL_PATHS
                {
                    books.states.insert(path, state);
                }
            }
        }
    }

    fn compare_queue_times(&mut self, by_kernel: u64) {
        let surplus = i128::from(by_kernel) - i128::from(self.queued_by_switches);
        // The two sums take a wait at slightly different moments, so the surplus also falls.
        let highest = self.highest_surplus.unwrap_or(surplus);
        self.highest_surplus = Some(highest.max(surplus));
        let latency = u64::try_from(surplus - highest).unwrap_or(0);
        self.account.deduct_wakeup_latency(latency);
    }

    /// Ends a slice. With `all`, every moment up to `now` is in some span afterwards.
    pub fn settle(&mut self, now: u64, all: bool, books: &mut Books) {
        self.cut(now, all, books);
        self.account.settle(now, all, books);
    }

    /// Gives the account the current phase so far, if that is due.
    fn cut(&mut self, now: u64, all: bool, books: &mut Books) {
        let longest = match books.rules.has_all_wakeups {
            true => LONGEST_PIECE_WITH_WAKER,
            false => LONGEST_PIECE,
        };
        match &self.phase {
            Phase::Running => self.account.add_run(self.since, now),
            // The events may not follow it at all.
            Phase::Waiting(wait) if wait.departure == Departure::New => return,
            Phase::Waiting(wait) if all || wait.wake.is_some() || now - self.since >= longest => {
                self.account.add_wait(wait.clone(), self.since, now, false);
            }
            Phase::Unseen { .. } if all => self.account.add_unknown(self.since, now, books),
            Phase::Dark(Blackout::Lost) => self.account.add_unknown(self.since, now, books),
            Phase::Dark(Blackout::Paused) => {}
            Phase::Waiting(_) | Phase::Unseen { .. } => return,
        }
        self.since = now;
    }

    /// The start or the end of a blackout.
    pub fn change_view(&mut self, blackout: Option<Blackout>, now: u64, books: &mut Books) {
        self.cut(now, true, books);
        self.since = now;
        self.phase = Phase::after(blackout);
        self.leaving = None;
        self.highest_surplus = None;
    }

    /// Nothing says when it ended, so its last phase is left out.
    pub fn vanish(&mut self, now: u64, books: &mut Books) {
        self.account.settle(now, true, books);
    }

    /// For a stack that would have no names from now on.
    pub fn forget_stack(&mut self, is_stale: impl Fn(&Place) -> bool) {
        if let Phase::Waiting(wait) = &mut self.phase {
            wait.place.take_if(|place| is_stale(place));
        }
    }
}

impl Phase {
    fn after(blackout: Option<Blackout>) -> Phase {
        match blackout {
            Some(blackout) => Phase::Dark(blackout),
            None => Phase::Unseen { is_runnable: false },
        }
    }
}
