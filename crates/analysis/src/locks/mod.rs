//! How long threads wait for the kernel's locks.

mod events;
mod kind;

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::SampleType;
use profile::{FrameId, Request, Resolver, Session, Summary};

use crate::Durations;
use crate::follow::{self, Follower, Origin, ThreadId, Threads, Waiter, World};
pub use events::event_pairs;
use events::{Begin, Event, LockDecoder};
pub use kind::Kind;

/// A call chain starts with no more frames of the locking code than this.
pub const LOCKING_FRAMES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] profile::Error),
    #[error(
        "the recording has no lock:contention_begin and lock:contention_end events; make one with \
         `ferf lock record`"
    )]
    NoLockEvents,
    #[error(
        "the recording has no call chains, so no callers; record with `ferf lock record`, or use \
         -t or -l"
    )]
    NoChains,
    #[error("the recording has no cgroups; record with `ferf lock record --all-cgroups`")]
    NoCgroups,
}

/// What makes a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Caller,
    /// The caller, and all that called it.
    Stack,
    Thread,
    Lock,
    /// Locks of one name share a row, and so do those without one.
    Name,
    Cgroup,
}

/// An empty filter passes everything.
#[derive(Default)]
pub struct Query {
    pub grouping: Grouping,
    pub kinds: Vec<Kind>,
    /// A lock passes by its address or by its name.
    pub addresses: Vec<u64>,
    pub names: Vec<String>,
    /// Parts of the names of functions, one of which has to be in the stack.
    pub functions: Vec<String>,
    pub cgroups: Vec<String>,
    /// So many frames are passed over, even if they are no locking code.
    pub skipped_frames: usize,
    /// From the caller outward.
    pub stack_depth: usize,
}

impl Query {
    pub fn needs_stacks(&self) -> bool {
        matches!(self.grouping, Grouping::Caller | Grouping::Stack) || !self.functions.is_empty()
    }

    pub fn needs_cgroups(&self) -> bool {
        self.grouping == Grouping::Cgroup || !self.cgroups.is_empty()
    }

    /// How many addresses of a call chain are looked at.
    pub fn chain_depth(&self) -> usize {
        if self.needs_stacks() {
            self.stack_depth + self.skipped_frames.max(LOCKING_FRAMES)
        } else {
            0
        }
    }

    fn admits_lock(&self, begin: &Begin) -> bool {
        if !self.kinds.is_empty() && !self.kinds.contains(&begin.kind) {
            return false;
        }
        (self.addresses.is_empty() && self.names.is_empty())
            || self.addresses.contains(&begin.address)
            || self
                .names
                .iter()
                .any(|name| begin.name.as_deref() == Some(name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// From the caller outward; empty where the caller is not known.
    Stack(Box<[FrameId]>, Kind),
    Thread(ThreadId),
    Lock(u64),
    Name(Option<Arc<str>>),
    Cgroup(u64),
}

pub struct Row {
    pub key: Key,
    /// These two are of the row's first wait.
    pub kind: Kind,
    pub name: Option<Arc<str>>,
    /// The waits that began.
    pub contended: u64,
    /// Those whose end was seen too, with no events lost between.
    pub waits: Durations,
}

pub struct Contention {
    pub threads: Threads,
    /// In the order of their first waits.
    pub rows: Vec<Row>,
    /// The waits that have no duration, since events were lost during them.
    pub unknown: u64,
    /// The waits whose caller is not known, since their frames have no names.
    pub without_caller: u64,
    /// Those of [`Query::names`] that no wait had, if some were for locks without a name.
    pub doubtful_names: Vec<String>,
}

/// Reads the whole recording. `request` gives the workers and the progress.
pub fn collect(
    session: &Session,
    query: &Query,
    mut request: Request,
) -> Result<(Contention, Summary), Error> {
    let header = &session.header;
    let names_locks =
        matches!(query.grouping, Grouping::Lock | Grouping::Name) || !query.names.is_empty();
    let decoder =
        LockDecoder::new(header, names_locks, query.chain_depth()).ok_or(Error::NoLockEvents)?;

    let recorded: SampleType = header.events.iter().map(|it| it.attr.sample_type).collect();
    if query.needs_stacks() {
        if !recorded.contains(SampleType::CALLCHAIN) {
            return Err(Error::NoChains);
        }
        request.fields |= Resolver::STACK_FIELDS;
        request.detail.addresses = true;
    }
    if query.needs_cgroups() {
        if !recorded.contains(SampleType::CGROUP) {
            return Err(Error::NoCgroups);
        }
        request.fields |= SampleType::CGROUP;
    }

    let mut timer = WaitTimer {
        session,
        query,
        frames: HashMap::new(),
        waits: HashMap::new(),
        rows: Vec::new(),
        row_indices: HashMap::new(),
        unknown: 0,
        without_caller: 0,
        unmet_names: query.names.clone(),
        has_met_unnamed_lock: false,
    };
    let (world, mut summary) = follow::run(session, request, &decoder, &mut timer)?;
    summary.forget_stack_endings();
    if !timer.has_met_unnamed_lock {
        timer.unmet_names.clear();
    }
    let contention = Contention {
        threads: world.threads,
        rows: timer.rows,
        unknown: timer.unknown,
        without_caller: timer.without_caller,
        doubtful_names: timer.unmet_names,
    };
    Ok((contention, summary))
}

#[derive(Clone, Copy)]
struct FrameTraits {
    is_named: bool,
    is_locking_code: bool,
    /// Its name passes [`Query::functions`].
    is_sought: bool,
}

struct Wait {
    since: u64,
    /// `None` where a filter leaves it out.
    row: Option<usize>,
}

struct WaitTimer<'a> {
    session: &'a Session,
    query: &'a Query,
    frames: HashMap<FrameId, FrameTraits>,
    /// By the lock's address too: an interrupt may wait for one lock during a wait for another.
    waits: HashMap<(Waiter, u64), Wait>,
    rows: Vec<Row>,
    row_indices: HashMap<Key, usize>,
    unknown: u64,
    without_caller: u64,
    unmet_names: Vec<String>,
    has_met_unnamed_lock: bool,
}

impl WaitTimer<'_> {
    fn traits(&mut self, frame: FrameId) -> FrameTraits {
        *self.frames.entry(frame).or_insert_with(|| {
            let catalog = self.session.catalog();
            let name = catalog.symbol_of(catalog.frame(frame)).map(|it| &*it.name);
            let mut sought = self.query.functions.iter();
            FrameTraits {
                is_named: name.is_some(),
                is_locking_code: name.is_some_and(kind::is_locking_code),
                is_sought: name.is_some_and(|name| sought.any(|part| name.contains(part))),
            }
        })
    }

    /// The stack from the first function outside the locking code. A frame without a name may be
    /// either, so the stack is then empty.
    fn callers<'s>(&mut self, stack: &'s [FrameId], most: usize) -> &'s [FrameId] {
        for index in self.query.skipped_frames..stack.len() {
            let traits = self.traits(stack[index]);
            if !traits.is_named {
                break;
            }
            if !traits.is_locking_code {
                return &stack[index..stack.len().min(index + most)];
            }
        }
        self.without_caller += 1;
        &[]
    }

    fn admits(&mut self, begin: &Begin, stack: &[FrameId]) -> bool {
        let query = self.query;
        if !query.admits_lock(begin) {
            return false;
        }
        if !query.cgroups.is_empty() {
            let timeline = self.session.timeline();
            let path = timeline.cgroup_path(begin.cgroup);
            if !query.cgroups.iter().any(|it| Some(&**it) == path) {
                return false;
            }
        }
        query.functions.is_empty() || stack.iter().any(|&frame| self.traits(frame).is_sought)
    }

    fn count_beginning(&mut self, thread: ThreadId, begin: Begin, stack: &[FrameId]) -> usize {
        let key = match self.query.grouping {
            Grouping::Caller => Key::Stack(self.callers(stack, 1).into(), begin.kind),
            Grouping::Stack => Key::Stack(
                self.callers(stack, self.query.stack_depth).into(),
                begin.kind,
            ),
            Grouping::Thread => Key::Thread(thread),
            Grouping::Lock => Key::Lock(begin.address),
            Grouping::Name => Key::Name(begin.name.clone()),
            Grouping::Cgroup => Key::Cgroup(begin.cgroup),
        };
        let index = *self.row_indices.entry(key).or_insert_with_key(|key| {
            self.rows.push(Row {
                key: key.clone(),
                kind: begin.kind,
                name: begin.name,
                contended: 0,
                waits: Durations::default(),
            });
            self.rows.len() - 1
        });
        self.rows[index].contended += 1;
        index
    }

    fn begin(
        &mut self,
        world: &World,
        origin: Origin,
        thread: ThreadId,
        begin: Begin,
        stack: &[FrameId],
    ) {
        let key = (Waiter::of(thread, origin), begin.address);
        if let Some(earlier) = self.waits.get(&key) {
            if world.gaps.since(earlier.since) {
                if earlier.row.is_some() {
                    self.unknown += 1;
                }
            } else if begin.kind.begins_repeatedly() {
                return;
            }
        }
        match &begin.name {
            Some(name) => self.unmet_names.retain(|unmet| **unmet != **name),
            None => self.has_met_unnamed_lock = true,
        }
        let mut row = None;
        if self.admits(&begin, stack) {
            row = Some(self.count_beginning(thread, begin, stack));
        }
        let since = origin.time;
        self.waits.insert(key, Wait { since, row });
    }

    fn end(&mut self, world: &World, origin: Origin, thread: ThreadId, address: u64) {
        let wait = self.waits.remove(&(Waiter::of(thread, origin), address));
        let Some(Wait {
            since,
            row: Some(row),
        }) = wait
        else {
            return;
        };
        if world.gaps.since(since) {
            self.unknown += 1;
        } else if let Some(duration) = origin.time.checked_sub(since) {
            self.rows[row].waits.add(duration);
        }
    }
}

impl Follower for WaitTimer<'_> {
    type Event = Event;

    fn event(
        &mut self,
        world: &mut World,
        origin: Origin,
        event: Event,
        stack: &[FrameId],
    ) -> io::Result<()> {
        let thread = world.threads.find(origin.pid, origin.tid);
        match event {
            Event::Begin(begin) => self.begin(world, origin, thread, begin, stack),
            Event::End { address } => self.end(world, origin, thread, address),
        }
        Ok(())
    }
}
