//! Which spans of a wall-clock profile a session shows.

use hashbrown::{HashMap, HashSet};
use perfdata::Sample;
use perfdata::wall::{Activity, Kind, State};

use crate::engine::{Error, Request, Visit, Visitor};
use crate::filter::Window;
use crate::resolver::Resolver;
use crate::session::Session;

/// A thread is idle if it spent less than one part in this many on anything but resting.
const IDLE_BELOW_ONE_IN: u64 = 100;

/// What it leaves out is not part of the profile, nor of its total.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// An empty list admits all.
    pub states: Vec<State>,
    pub hidden_threads: HashSet<i32>,
}

impl Filter {
    pub(crate) fn admits(&self, sample: &Sample, activity: &Activity) -> bool {
        let tid = activity.woken.unwrap_or(sample.tid);
        (self.states.is_empty() || self.states.contains(&activity.state))
            && !self.hidden_threads.contains(&tid)
    }
}

/// Cuts a span down to its part in the window. `false` where it has none.
pub(crate) fn clip(sample: &mut Sample, window: &Window) -> bool {
    if !window.admits_cpu(sample.cpu) {
        return false;
    }
    if window.times.is_empty() {
        return true;
    }

    let start = sample.time.saturating_sub(sample.period);
    let mut inside: u64 = 0;
    let mut end = 0;
    for range in &window.times {
        let until = sample.time.min(range.end().saturating_add(1));
        let overlap = until.saturating_sub(start.max(*range.start()));
        if overlap > 0 {
            inside = inside.saturating_add(overlap);
            end = end.max(until);
        }
    }
    // Ranges may overlap each other.
    sample.period = sample.period.min(inside);
    sample.time = end;
    inside > 0
}

/// How much of some thread's time went on waiting for work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rest {
    /// Running or blocked. How long it waited for a CPU says more about the machine.
    all: u64,
    resting: u64,
    /// The samples in which it waited for one pipe or socket.
    transfers: u64,
}

impl Rest {
    pub fn add(&mut self, activity: &Activity, length: u64) {
        if matches!(activity.state, State::Runnable | State::Unknown) {
            return;
        }
        self.merge(Rest {
            all: length,
            resting: if activity.is_restful { length } else { 0 },
            transfers: matches!(activity.reason.kind, Kind::Pipe | Kind::Network).into(),
        });
    }

    pub fn merge(&mut self, other: Rest) {
        self.all = self.all.saturating_add(other.all);
        self.resting = self.resting.saturating_add(other.resting);
        self.transfers += other.transfers;
    }

    /// A thread that keeps getting answers from a slow peer is at work, however little it runs.
    pub fn is_idle(self) -> bool {
        // One long wait is a sample each second, and a few more as the recording ends.
        let gets_answers = self.transfers > 3 + self.all / 1_000_000_000;
        !gets_answers && self.all.saturating_sub(self.resting) < self.all / IDLE_BELOW_ONE_IN
    }
}

#[derive(Default)]
struct RestByThread(HashMap<i32, Rest>);

impl Visitor for RestByThread {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        if let Some(activity) = resolver.activity(sample)
            && activity.woken.is_none()
        {
            let rest = self.0.entry(sample.tid).or_default();
            rest.add(&activity, sample.period);
        }
    }
}

/// Those that only waited for work.
pub struct IdleThreads {
    pub tids: HashSet<i32>,
    /// The recording has no other thread.
    pub are_all: bool,
}

/// Reads the whole recording.
pub fn idle_threads(session: &Session, request: &Request) -> Result<IdleThreads, Error> {
    let (visitors, _) = session.run(request, RestByThread::default)?;
    let mut all = HashMap::<i32, Rest>::new();
    for (tid, rest) in visitors.into_iter().flat_map(|visitor| visitor.0) {
        all.entry(tid).or_default().merge(rest);
    }
    let count = all.len();
    all.retain(|_, rest| rest.is_idle());
    Ok(IdleThreads {
        are_all: count > 0 && all.len() == count,
        tids: all.into_keys().collect(),
    })
}
