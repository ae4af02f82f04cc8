//! The time between an entry and its return: of system calls, and of pairs of probes or
//! tracepoints.

use std::io;

use base::text::printable;
use hashbrown::HashMap;
use perfdata::{Header, SampleType};
use profile::{Request, Selection, Session, Summary, Window};

use crate::follow::{Waiter, World};
use crate::syscalls::{self, Exit, Listener, Name, OtherEvent};
use crate::{Distribution, Durations, tracepoints};

/// In the name of an event that ends something, and in that of the one that starts it.
const ENDINGS: [(&str, &str); 7] = [
    ("__return", ""),
    ("_return", ""),
    ("_ret", ""),
    ("_exit", "_entry"),
    ("_exit", "_enter"),
    ("_end", "_begin"),
    ("_end", "_start"),
];

/// Entries whose returns are never seen must not pile up.
const DEEPEST_RECURSION: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Calls(#[from] syscalls::Error),
    #[error(
        "the recording has no entries with their returns; make one with `ferf trace record`, or \
         add probes with `ferf probe FUNCTION FUNCTION%return` and record both"
    )]
    NoPairs,
}

/// The durations of one system call, or of one pair of events.
#[derive(Default)]
pub struct Series {
    /// Safe to print.
    pub name: String,
    pub durations: Durations,
    pub distribution: Distribution,
}

impl Series {
    fn add(&mut self, duration: u64) {
        self.durations.add(duration);
        self.distribution.add(duration);
    }
}

pub struct Timings {
    /// The largest total first. None is empty.
    pub series: Vec<Series>,
    /// The returns that have no duration, since events were lost before them.
    pub unknown: u64,
}

/// Reads the whole recording. A duration counts if its end lies in the request's window.
pub fn collect(
    session: &Session,
    selection: Selection,
    mut request: Request,
) -> Result<(Timings, Summary), Error> {
    let mut timer = Timer::new(&session.header, std::mem::take(&mut request.window))?;
    let query = syscalls::Query {
        selection,
        ..syscalls::Query::default()
    };
    let (traced, summary) = syscalls::follow(session, &query, request, &mut timer)?;

    let mut series = timer.pairs;
    series.extend(timer.calls.into_values());
    series.retain(|it| it.durations.count > 0);
    series.sort_by(|a, b| (b.durations.total, &a.name).cmp(&(a.durations.total, &b.name)));
    let timings = Timings {
        series,
        unknown: traced.unknown + timer.unknown,
    };
    Ok((timings, summary))
}

/// The names that the event which `name` ends may have.
fn entry_names(name: &str) -> Vec<String> {
    if let Some(call) = name.strip_prefix("syscalls:sys_exit_") {
        return vec![format!("syscalls:sys_enter_{call}")];
    }
    // A mutex begins again and again before it ends once. `lock` knows that.
    if name == "lock:contention_end" {
        return Vec::new();
    }
    let mut names = Vec::new();
    for (ending, starting) in ENDINGS {
        if let Some(stem) = name.strip_suffix(ending) {
            names.push(format!("{stem}{starting}"));
        }
    }
    names
}

/// What an event means for the pair with this index.
#[derive(Clone, Copy)]
enum Role {
    Entry(usize),
    Return(usize),
}

struct Timer {
    window: Window,
    /// By event.
    roles: Vec<Option<Role>>,
    pairs: Vec<Series>,
    calls: HashMap<Name, Series>,
    /// By pair: the times of the entries that have not returned, the innermost last.
    open: HashMap<(usize, Waiter), Vec<u64>>,
    unknown: u64,
}

impl Timer {
    fn new(header: &Header, window: Window) -> Result<Timer, Error> {
        let tracepoints =
            tracepoints::usable(header, SampleType::TID | SampleType::TIME | SampleType::RAW);
        let mut events = HashMap::new();
        for (event, tracepoint) in tracepoints.iter().enumerate() {
            events.extend(tracepoint.as_ref().map(|it| (it.name(), event)));
        }

        let mut roles = vec![None; tracepoints.len()];
        let mut pairs = Vec::new();
        for (event, tracepoint) in tracepoints.iter().enumerate() {
            let Some(tracepoint) = tracepoint else {
                continue;
            };
            let mut names = entry_names(&tracepoint.name()).into_iter();
            if let Some(name) = names.find(|name| events.contains_key(name)) {
                roles[events[&name]] = Some(Role::Entry(pairs.len()));
                roles[event] = Some(Role::Return(pairs.len()));
                pairs.push(Series {
                    name: printable(name.as_bytes()).into_owned(),
                    ..Series::default()
                });
            }
        }
        if pairs.is_empty() {
            return Err(Error::NoPairs);
        }
        Ok(Timer {
            window,
            roles,
            pairs,
            calls: HashMap::new(),
            open: HashMap::new(),
            unknown: 0,
        })
    }
}

impl Listener for Timer {
    fn returned(&mut self, _: &World, exit: &Exit) -> io::Result<()> {
        if let Some(duration) = exit.duration()
            && exit.origin.is_in(&self.window)
        {
            let series = self.calls.entry(exit.name).or_insert_with(|| Series {
                name: exit.name.to_string(),
                ..Series::default()
            });
            series.add(duration);
        }
        Ok(())
    }

    fn other(&mut self, world: &World, event: &OtherEvent) -> io::Result<()> {
        let origin = event.origin;
        let waiter = Waiter::of(event.thread, origin);
        match self.roles[event.event] {
            Some(Role::Entry(pair)) => {
                let entries = self.open.entry((pair, waiter)).or_default();
                if entries.len() == DEEPEST_RECURSION {
                    entries.drain(..DEEPEST_RECURSION / 2);
                }
                entries.push(origin.time);
            }
            Some(Role::Return(pair)) => {
                let Some(start) = self.open.get_mut(&(pair, waiter)).and_then(Vec::pop) else {
                    return Ok(());
                };
                if world.gaps.since(start) {
                    self.unknown += 1;
                } else if let Some(duration) = origin.time.checked_sub(start)
                    && origin.is_in(&self.window)
                {
                    self.pairs[pair].add(duration);
                }
            }
            None => {}
        }
        Ok(())
    }
}
