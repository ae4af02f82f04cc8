//! System calls: each return with its entry, its paths and its files.

mod call;
mod choice;
mod descriptors;
mod events;
mod totals;

use std::io;

use base::Arch;
use hashbrown::HashMap;
use perfdata::SampleType;
use profile::{FrameId, Request, Resolver, Selection, Session, Summary, Window};

use crate::follow::{self, Follower, Origin, ThreadId, Threads, World};
pub use call::{Entry, Exit, Listener, OtherEvent};
pub use choice::{Choice, Name};
use choice::{Kind, Table};
use descriptors::Effect;
pub use descriptors::{Descriptors, Path};
use events::{Event, ProcessChange, SyscallDecoder};
pub use totals::{CallTotals, Group, GroupTotals, Grouping, Totals};

/// The number with which `rt_sigreturn` and its kin return.
const REGISTERS_RESTORED: i64 = -1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] profile::Error),
    #[error(
        "the recording has no tracepoints with their fields; make one with `ferf trace record`"
    )]
    NoTracepoints,
    #[error("ferf does not know the system calls of the recording's architecture")]
    UnknownArchitecture,
}

#[derive(Default)]
pub struct Query {
    pub choice: Choice,
    pub selection: Selection,
    /// A call counts where and when it returns.
    pub window: Window,
    pub ignored_pids: Vec<i32>,
    /// Fills in [`Traced::totals`].
    pub grouping: Option<Grouping>,
    pub stack_depth: usize,
    /// Only for events that include every `close` of every thread of their processes.
    pub names_descriptors: bool,
    /// By pid: what was open at the start.
    pub open_files: HashMap<i32, Descriptors>,
}

pub struct Traced {
    pub threads: Threads,
    pub totals: Totals,
    /// The calls that have no duration, since events were lost during them.
    pub unknown: u64,
}

/// Reads the whole recording. `request` gives the workers and the progress.
pub fn follow(
    session: &Session,
    query: &Query,
    mut request: Request,
    listener: &mut impl Listener,
) -> Result<(Traced, Summary), Error> {
    let header = &session.header;
    let decoder = SyscallDecoder::new(
        header,
        &query.selection,
        &query.ignored_pids,
        query.stack_depth,
    );
    if !decoder.has_tracepoints() {
        return Err(Error::NoTracepoints);
    }
    if query.stack_depth > 0 {
        request.fields |= Resolver::STACK_FIELDS;
    }
    if query.grouping == Some(Grouping::Cgroup) {
        request.fields |= SampleType::CGROUP;
    }

    let arch = header.features.arch().ok_or(Error::UnknownArchitecture)?;
    let mut tracker = Tracker::new(query, arch, listener);
    let (world, summary) = follow::run(session, request, &decoder, &mut tracker)?;
    tracker
        .announce_latest(&world)
        .map_err(profile::Error::Output)?;
    let traced = Traced {
        threads: world.threads,
        totals: tracker.totals,
        unknown: tracker.unknown,
    };
    Ok((traced, summary))
}

#[derive(Clone, Default)]
struct Process {
    is_32_bit: bool,
    descriptors: Descriptors,
}

/// A call that has not returned.
struct Pending {
    entry: Entry,
    kind: Kind,
    /// Where the kernel is copying a path from.
    path_pointer: Option<u64>,
}

struct Tracker<'a, L> {
    query: &'a Query,
    listener: &'a mut L,
    native: Table,
    compat: Table,
    /// By pid.
    processes: HashMap<i32, Process>,
    pending: HashMap<ThreadId, Pending>,
    /// The thread of the last wanted entry, until that returns or is announced.
    latest: Option<ThreadId>,
    has_begun: bool,
    /// No wanted call has started since the last pause.
    is_quiet: bool,
    totals: Totals,
    unknown: u64,
}

impl<'a, L: Listener> Tracker<'a, L> {
    fn new(query: &'a Query, arch: Arch, listener: &'a mut L) -> Self {
        let mut processes: HashMap<i32, Process> = HashMap::new();
        for (&pid, descriptors) in &query.open_files {
            processes.entry(pid).or_default().descriptors = descriptors.clone();
        }
        Tracker {
            query,
            listener,
            native: Table::new(arch, &query.choice),
            compat: Table::new(arch.compat(), &query.choice),
            processes,
            pending: HashMap::new(),
            latest: None,
            has_begun: false,
            is_quiet: true,
            totals: Totals::new(),
            unknown: 0,
        }
    }

    fn table_of(&self, pid: i32) -> &Table {
        match self.processes.get(&pid) {
            Some(process) if process.is_32_bit => &self.compat,
            _ => &self.native,
        }
    }

    fn totals_of(&mut self, thread: ThreadId, cgroup: u64) -> Option<&mut GroupTotals> {
        let group = match self.query.grouping? {
            Grouping::Thread => Group::Thread(thread),
            Grouping::Cgroup => Group::Cgroup(cgroup),
            Grouping::Total => Group::Total,
        };
        Some(self.totals.entry(group).or_default())
    }

    fn announce_latest(&mut self, world: &World) -> io::Result<()> {
        if let Some(thread) = self.latest.take()
            && let Some(pending) = self.pending.get_mut(&thread)
        {
            self.listener.unfinished(world, &pending.entry)?;
            pending.entry.is_announced = true;
        }
        Ok(())
    }

    fn change_process(&mut self, change: ProcessChange) {
        match change {
            ProcessChange::Fork { parent, pid } => match self.processes.get(&parent).cloned() {
                Some(process) => _ = self.processes.insert(pid, process),
                None => _ = self.processes.remove(&pid),
            },
            ProcessChange::Exec { pid } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.is_32_bit = false;
                    process.descriptors.exec();
                }
            }
            ProcessChange::Is32Bit { pid } => {
                self.processes.entry(pid).or_default().is_32_bit = true
            }
        }
    }

    fn enter(
        &mut self,
        world: &World,
        mut entry: Entry,
        kind: Kind,
        cgroup: u64,
    ) -> io::Result<()> {
        let origin = entry.origin;
        let thread = entry.thread;
        if let Some(process) = self.processes.get_mut(&origin.pid) {
            if !world.gaps.since(origin.time) {
                entry.files = process.descriptors.look_up(&entry.arguments);
            }
            process
                .descriptors
                .begin_call(kind.effect, &entry.arguments);
            if kind.name == Name::Known("exit_group") {
                process.descriptors = Descriptors::default();
            }
        }

        let is_shown = kind.is_wanted && origin.is_in(&self.query.window);
        if is_shown || self.latest == Some(thread) {
            self.announce_latest(world)?;
        }
        if is_shown {
            if let Some(totals) = self.totals_of(thread, cgroup) {
                totals.events += 1;
            }
            self.is_quiet = false;
            if entry.never_returns() {
                self.pending.remove(&thread);
                return self.listener.unfinished(world, &entry);
            }
            self.latest = Some(thread);
        }
        let pending = Pending {
            entry,
            kind,
            path_pointer: None,
        };
        self.pending.insert(thread, pending);
        Ok(())
    }

    /// Takes the thread's pending call, if a return with this number is certain to be its own.
    fn take_entry(
        &mut self,
        world: &World,
        thread: ThreadId,
        name: Name,
    ) -> io::Result<Option<Pending>> {
        let Some(pending) = self.pending.get(&thread) else {
            return Ok(None);
        };
        let is_same_call = name == pending.kind.name || name == Name::Unknown(REGISTERS_RESTORED);
        let spans_gap = world.gaps.since(pending.entry.origin.time);
        if spans_gap && pending.kind.is_wanted {
            self.unknown += 1;
        }

        let belongs = is_same_call && !spans_gap;
        if self.latest == Some(thread) {
            if !belongs {
                self.announce_latest(world)?;
            }
            self.latest = None;
        }
        let pending = self.pending.remove(&thread);
        Ok(if belongs { pending } else { None })
    }

    fn note_new_descriptor(&mut self, Pending { entry, kind, .. }: &Pending, value: i64) {
        let Ok(descriptor) = u32::try_from(value) else {
            return;
        };
        let path = if kind.effect == Effect::Open {
            entry.paths.iter().flatten().next().cloned()
        } else if kind.effect.duplicates(&entry.arguments) {
            entry.files[0].clone()
        } else {
            return;
        };
        let process = self.processes.entry(entry.origin.pid).or_default();
        process.descriptors.set(descriptor, path);
    }

    fn leave(&mut self, world: &World, exit: Exit, kind: Kind, cgroup: u64) -> io::Result<()> {
        let pending = self.take_entry(world, exit.thread, kind.name)?;
        let restores_registers = kind.name == Name::Unknown(REGISTERS_RESTORED);
        let kind = match &pending {
            Some(pending) => pending.kind,
            None if restores_registers => return Ok(()),
            None => kind,
        };
        let exit = Exit {
            name: kind.name,
            value: if restores_registers { None } else { exit.value },
            entry: pending.as_ref().map(|pending| &pending.entry),
            ..exit
        };
        if self.query.names_descriptors
            && let (Some(pending), Some(value)) = (&pending, exit.value)
        {
            self.note_new_descriptor(pending, value);
        }

        if !kind.is_wanted || !exit.origin.is_in(&self.query.window) {
            return Ok(());
        }
        if let Some(totals) = self.totals_of(exit.thread, cgroup) {
            totals.events += 1;
            let call = totals.calls.entry(exit.name).or_default();
            call.add(exit.duration(), exit.value);
        }
        self.listener.returned(world, &exit)
    }

    /// A path belongs to the arguments that hold the very address that it was copied from.
    fn note_path(&mut self, world: &World, thread: ThreadId, path: Option<Box<[u8]>>) {
        if let Some(Pending {
            entry,
            path_pointer,
            ..
        }) = self.pending.get_mut(&thread)
            && let Some(pointer) = path_pointer.take()
            && let Some(path) = path.map(Path::from)
            && !world.gaps.since(entry.origin.time)
        {
            for (argument, its_path) in entry.arguments.iter().zip(&mut entry.paths) {
                if *argument == pointer {
                    *its_path = Some(path.clone());
                }
            }
        }
    }
}

impl<L: Listener> Follower for Tracker<'_, L> {
    type Event = Event;

    fn event(
        &mut self,
        world: &mut World,
        origin: Origin,
        event: Event,
        stack: &[FrameId],
    ) -> io::Result<()> {
        if let Event::Process(change) = event {
            self.change_process(change);
            return Ok(());
        }
        if !self.has_begun {
            self.has_begun = true;
            self.listener.begin(origin.time);
        }

        let thread = world.threads.find(origin.pid, origin.tid);
        let table = self.table_of(origin.pid);
        match event {
            Event::Entry {
                number,
                arguments,
                cgroup,
            } => {
                let kind = table.kind(number);
                let entry = Entry {
                    origin,
                    thread,
                    name: kind.name,
                    arch: table.arch,
                    arguments,
                    files: Default::default(),
                    paths: Default::default(),
                    is_announced: false,
                };
                self.enter(world, entry, kind, cgroup)?;
            }
            Event::Exit {
                number,
                value,
                cgroup,
            } => {
                let kind = table.kind(number);
                let exit = Exit {
                    origin,
                    thread,
                    name: kind.name,
                    arch: table.arch,
                    value: Some(value),
                    entry: None,
                    stack,
                };
                self.leave(world, exit, kind, cgroup)?;
            }
            Event::PathPointer(pointer) => {
                if let Some(pending) = self.pending.get_mut(&thread) {
                    pending.path_pointer = Some(pointer);
                }
            }
            Event::Path(path) => self.note_path(world, thread, path),
            Event::Other { event, raw } if origin.is_in(&self.query.window) => {
                self.announce_latest(world)?;
                let other = OtherEvent {
                    origin,
                    thread,
                    event,
                    raw: &raw,
                    stack,
                };
                self.listener.other(world, &other)?;
            }
            Event::Other { .. } | Event::Process(_) => {}
        }
        Ok(())
    }

    fn lost(&mut self, world: &World, _: Origin, count: u64) -> io::Result<()> {
        // Any descriptor may have been closed meanwhile.
        for process in self.processes.values_mut() {
            process.descriptors = Descriptors::default();
        }
        self.announce_latest(world)?;
        self.listener.lost(count)
    }

    fn pause(&mut self, world: &World) -> io::Result<()> {
        // A call that blocks is shown while it does.
        if self.is_quiet {
            self.announce_latest(world)?;
        }
        self.is_quiet = true;
        self.listener.pause()
    }
}
