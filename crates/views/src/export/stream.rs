//! Samples one by one and in time order, for the formats that keep each of them.

use std::io;

use base::text::printable;
use base::{Arch, Diagnostic};
use perfdata::Provenance;
use perfdata::SampleType;
use perfdata::wall::{Activity, Reason, State};
use profile::{
    Batch, CommId, Extractor, FrameId, OrderedAnalysis, Request, Reshaper, Resolver, Session,
    Summary, Visit, Window,
};

use super::names::{Namer, Names};
use super::timed::calls::{Branch, Calls};
use super::timed::states::{Change, ChangeSource, States, Stretch, WokenBy};
use super::timed::{Task, Thread};
use super::whereabouts::{Locator, Whereabouts};
use super::{EventLabel, Exporter, Options, host_of, nothing_exported};
use crate::command_lines::CommandLines;
use crate::frame_text::wait_text;
use crate::trace_text::{TraceText, kernel_names};

/// What the numbers in a [`Row`] stand for.
#[derive(Default)]
pub struct Legend {
    pub names: Names,
    pub events: Vec<EventLabel>,
    /// One for each recording so far. The rows are those of the last.
    pub hosts: Vec<String>,
    /// Likewise.
    pub provenances: Vec<Provenance>,
    /// Some recording has traced calls whose times only say in which order they came.
    pub has_untimed_calls: bool,
    /// These two are of the last recording.
    pub arch: Option<Arch>,
    pub(super) command_lines: CommandLines,
}

impl Legend {
    pub fn wait_text(&self, state: State, reason: Reason) -> String {
        wait_text(state, reason, self.arch)
    }

    pub fn waker_text(&self, waker: WokenBy) -> String {
        match waker {
            WokenBy::Thread(it) => format!("{} {}", self.names.get(it.comm).label(), it.tid),
            WokenBy::Interrupt => "an interrupt".into(),
            WokenBy::SoftInterrupt => "a soft interrupt".into(),
        }
    }
}

pub struct Row<'a> {
    pub event: usize,
    pub time: u64,
    pub period: u64,
    /// 1, but for a line of folded stacks.
    pub samples: u64,
    /// Each is -1 where it was not recorded.
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    /// The thread's name, as a function.
    pub comm: u32,
    pub leaf: FrameId,
    /// The function that the leaf is part of, which is never an inlined one.
    pub function: u32,
    /// From the leaf outward.
    pub stack: &'a [u32],
    /// Empty unless the sink wants it.
    pub whereabouts: Whereabouts,
    pub activity: Option<Activity>,
    pub woken_by: Option<WokenBy>,
    /// Its fields as `script` prints them, for a sink that [`Needs`] them.
    pub tracepoint: Option<&'a str>,
}

impl Row<'_> {
    pub fn thread(&self) -> Thread {
        Thread {
            pid: self.pid,
            tid: self.tid,
            comm: self.comm,
        }
    }

    /// The activity, unless the row stands for another thread's wait.
    pub fn spent(&self) -> Option<Activity> {
        self.activity.filter(|activity| activity.woken.is_none())
    }
}

/// What a sink takes besides plain rows.
pub struct Needs {
    pub calls: bool,
    pub states: bool,
    pub tracepoints: bool,
}

/// A format that keeps each sample. It is given the rows of each recording in time order, and the
/// legend has every entry that a row refers to by then.
pub trait Sink: Send {
    const NEEDS: Needs = Needs {
        calls: false,
        states: false,
        tracepoints: false,
    };

    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()>;

    fn wants_whereabouts(&self) -> bool {
        false
    }

    /// Some time after its end. Only those of one thread are in order.
    fn stretch(&mut self, _stretch: &Stretch, _legend: &Legend) -> io::Result<()> {
        Ok(())
    }

    /// A traced thread's stack from this time on, from the leaf outward; empty where its trace
    /// ends. Only the times of one thread are in order.
    fn calls(&mut self, _: Thread, _time: u64, _stack: &[u32], _: &Legend) -> io::Result<()> {
        Ok(())
    }

    /// What the user should know of the result.
    fn notes(&self, _legend: &Legend) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// After the last row of the last recording.
    fn finish(&mut self, _legend: &Legend) -> io::Result<()> {
        Ok(())
    }
}

/// The exporter that feeds a [`Sink`].
pub struct Streamed<'a, S> {
    options: &'a Options,
    pub legend: Legend,
    pub sink: S,
    /// Leaves are instructions, and not only functions.
    pub addresses: bool,
    rows: u64,
}

impl<'a, S: Sink> Streamed<'a, S> {
    pub fn new(options: &'a Options, sink: S) -> Self {
        Streamed {
            options,
            legend: Legend::default(),
            sink,
            addresses: false,
            rows: 0,
        }
    }

    pub fn warnings(&self) -> Vec<Diagnostic> {
        let mut warnings = self.sink.notes(&self.legend);
        warnings.extend(nothing_exported(self.rows == 0));
        warnings
    }
}

impl<S: Sink> Exporter for Streamed<'_, S> {
    fn read(&mut self, session: &Session, request: &Request) -> Result<Summary, profile::Error> {
        let options = self.options;
        let events = options.number_events(session, &mut self.legend.events);
        self.legend.hosts.push(host_of(session));
        self.legend.provenances.push(session.provenance.clone());
        let wants_whereabouts = self.sink.wants_whereabouts();

        self.legend.arch = session.header.features.arch();
        // A folder has the header of its newest file, whose pids were other processes' before.
        self.legend.command_lines = if session.is_series() {
            CommandLines::default()
        } else {
            CommandLines::of(&session.header)
        };

        let follows_calls =
            S::NEEDS.calls && session.trace.as_ref().is_some_and(|it| it.has_calls());
        self.legend.has_untimed_calls |=
            follows_calls && session.trace.as_ref().is_some_and(|it| !it.has_own_time());
        let changes = if S::NEEDS.states {
            ChangeSource::of(&session.header)
        } else {
            None
        };
        let traces = TraceText::new(&session.header);
        let prints_tracepoints =
            S::NEEDS.tracepoints && traces.by_event().iter().any(Option::is_some);

        let mut query = options.query();
        query.detail.addresses = self.addresses || prints_tracepoints;
        query.dimensions.cgroup = wants_whereabouts;
        let mut request = query.request(request.clone());
        if follows_calls || prints_tracepoints || changes.is_some() {
            request.fields |= SampleType::RAW;
        }
        request.other_records |= matches!(changes, Some(ChangeSource::Records));
        let mut writer = RowWriter {
            namer: Namer::new(session, &options.selection),
            session,
            export: self,
            stack: Vec::new(),
            reshaper: Reshaper::new(session, &options.reshaping),
            chain: Vec::new(),
            states: States::default(),
            calls: Calls::default(),
        };
        let (_, summary) = session.run_ordered(&request, &mut writer, || SampleExtractor {
            options,
            events: &events,
            locator: wants_whereabouts.then(|| Locator::new(options.inlines)),
            window: &request.window,
            follows_calls,
            changes: changes.clone(),
            traces: prints_tracepoints.then_some(&traces),
        })?;
        writer.finish().map_err(profile::Error::Output)?;
        Ok(summary)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<Diagnostic>> {
        self.sink.finish(&self.legend)?;
        Ok(self.warnings())
    }
}

enum Item {
    Sample(Resolved),
    Change(Task, u64, Change<Task>),
    Branch(Task, u64, Branch),
}

/// A sample whose addresses have become frames.
struct Resolved {
    /// An index into the legend's events.
    event: usize,
    time: u64,
    period: u64,
    pid: i32,
    tid: i32,
    cpu: i32,
    comm: CommId,
    leaf: FrameId,
    whereabouts: Whereabouts,
    activity: Option<Activity>,
    woken_by: Option<WokenBy<Task>>,
    tracepoint: Option<Box<str>>,
}

struct SampleExtractor<'a> {
    options: &'a Options,
    /// By the recording's index: the legend's index of each event that is exported.
    events: &'a [Option<usize>],
    locator: Option<Locator>,
    window: &'a Window,
    follows_calls: bool,
    changes: Option<ChangeSource>,
    traces: Option<&'a TraceText>,
}

impl SampleExtractor<'_> {
    fn tracepoint_text(&self, visit: &Visit, resolver: &mut Resolver) -> Option<Box<str>> {
        let tracepoint = self.traces?.tracepoint(visit.event)?;
        let mut text = Vec::new();
        tracepoint.print(visit.sample.raw, &mut kernel_names(resolver), &mut text);
        Some(printable(&text).into())
    }
}

/// `None` for an idle CPU, and for a thread that is not exported.
fn selected_task(tid: i32, options: &Options, resolver: &Resolver) -> Option<Task> {
    let task = Task::with_tid(tid, resolver);
    (tid > 0 && task.is_selected(&options.selection, resolver.timeline)).then_some(task)
}

impl Extractor for SampleExtractor<'_> {
    type Item = Item;

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Item>) {
        let sample = visit.sample;
        if let Some(change) = self.changes.as_ref().and_then(|it| it.in_record(visit))
            && self.window.admits_time(sample.time)
            && let Some(task) = selected_task(sample.tid, self.options, resolver)
        {
            batch.push(Item::Change(task, sample.time, change));
        }
    }

    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Item>) {
        let sample = visit.sample;
        if let Some(changes) = &mut self.changes {
            changes.in_sample(visit, resolver, |tid, change| {
                if let Some(task) = selected_task(tid, self.options, resolver) {
                    batch.push(Item::Change(task, sample.time, change));
                }
            });
        }
        if !self.options.selection.admits_sample(sample, resolver) {
            return;
        }
        if self.follows_calls
            && let Some(branch) = Branch::of(visit, resolver)
        {
            let task = Task {
                pid: sample.pid,
                tid: sample.tid,
                comm: resolver.comm(),
            };
            batch.push(Item::Branch(task, sample.time, branch));
        }
        let Some(event) = self.events[visit.event] else {
            return;
        };

        let activity = resolver.activity(sample);
        let waker = activity.and_then(|activity| activity.waker);
        let resolved = Resolved {
            event,
            time: sample.time,
            period: sample.period,
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu,
            comm: resolver.comm(),
            leaf: resolver.leaf(sample),
            whereabouts: match &mut self.locator {
                Some(locator) => locator.locate(sample, resolver),
                None => Whereabouts::default(),
            },
            activity,
            woken_by: waker.map(|waker| WokenBy::of(waker, resolver)),
            tracepoint: self.tracepoint_text(visit, resolver),
        };
        batch.push_with_stack(
            Item::Sample(resolved),
            sample,
            resolver,
            self.options.max_stack,
        );
    }
}

/// Numbers the functions in the order in which they appear, and hands the rows to the sink.
struct RowWriter<'a, 'b, S> {
    namer: Namer<'a>,
    session: &'a Session,
    export: &'a mut Streamed<'b, S>,
    reshaper: Reshaper<'a>,
    states: States,
    calls: Calls,
    /// These two are kept only to save allocations.
    chain: Vec<FrameId>,
    stack: Vec<u32>,
}

impl<S: Sink> OrderedAnalysis for RowWriter<'_, '_, S> {
    type Item = Item;

    fn apply(&mut self, item: Item, chain: &[FrameId]) -> io::Result<()> {
        match item {
            Item::Sample(sample) => self.write_row(sample, chain)?,
            Item::Change(task, time, change) => {
                let change = match change {
                    Change::IsWoken(waker) => Change::IsWoken(waker.named(|it| self.thread(it))),
                    Change::Enters(state) => Change::Enters(state),
                    Change::Ends => Change::Ends,
                };
                let thread = self.thread(task);
                self.states.change(thread, time, change);
            }
            Item::Branch(task, time, branch) => {
                let mut calls = std::mem::take(&mut self.calls);
                calls.add(task, time, branch, &mut |task, time, chain| {
                    self.write_calls(task, time, chain)
                })?;
                self.calls = calls;
            }
        }
        self.write_stretches()
    }
}

impl<S: Sink> RowWriter<'_, '_, S> {
    fn thread(&mut self, Task { pid, tid, comm }: Task) -> Thread {
        let comm = self.namer.thread(&mut self.export.legend.names, comm);
        Thread { pid, tid, comm }
    }

    /// Sets `stack` to the functions of the reshaped chain, and returns its leaf. `None` where
    /// nothing remains.
    #[inline]
    fn name_stack<'c>(
        &'c mut self,
        mut leaf: FrameId,
        mut chain: &'c [FrameId],
    ) -> Option<FrameId> {
        if !self.export.options.reshaping.is_empty() {
            chain.clone_into(&mut self.chain);
            leaf = self.reshaper.apply(leaf, &mut self.chain)?;
            chain = &self.chain;
        }
        let names = &mut self.export.legend.names;
        self.namer
            .stack(names, leaf, chain.iter().copied(), &mut self.stack);
        Some(leaf)
    }

    fn write_row(&mut self, sample: Resolved, chain: &[FrameId]) -> io::Result<()> {
        let Some(leaf) = self.name_stack(sample.leaf, chain) else {
            return Ok(());
        };
        let woken_by = sample.woken_by.map(|it| it.named(|task| self.thread(task)));
        let names = &mut self.export.legend.names;
        if !self.namer.selects(names, leaf) {
            return Ok(());
        }
        let row = Row {
            event: sample.event,
            time: sample.time,
            period: sample.period,
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu,
            comm: self.namer.thread(names, sample.comm),
            leaf,
            function: self.namer.functions(names, leaf)[0],
            stack: &self.stack,
            samples: self.session.weight_of(sample.period).samples,
            whereabouts: sample.whereabouts,
            activity: sample.activity,
            woken_by,
            tracepoint: sample.tracepoint.as_deref(),
        };
        self.export.sink.row(&row, &self.export.legend)?;
        self.export.rows += 1;

        if S::NEEDS.states
            && let Some(activity) = row.spent()
        {
            let is_running = activity.state == State::Running;
            let stretch = Stretch {
                thread: row.thread(),
                start: row.time.saturating_sub(row.period),
                end: row.time,
                state: activity.state,
                reason: if is_running {
                    Reason::default()
                } else {
                    activity.reason
                },
                woken_by,
                stack: if is_running {
                    Vec::new()
                } else {
                    row.stack.into()
                },
            };
            self.states.sample(stretch, &activity);
        }
        Ok(())
    }

    fn write_stretches(&mut self) -> io::Result<()> {
        for stretch in self.states.ended.drain(..) {
            self.export.sink.stretch(&stretch, &self.export.legend)?;
        }
        Ok(())
    }

    fn write_calls(&mut self, task: Task, time: u64, chain: &[FrameId]) -> io::Result<()> {
        let thread = self.thread(task);
        let leaf = chain.first().and_then(|&leaf| self.name_stack(leaf, chain));
        if leaf.is_none() {
            self.stack.clear();
        }
        let Streamed { sink, legend, .. } = self.export;
        // No branch marks where inlined code begins and ends.
        self.stack.retain(|&it| !legend.names.is_inlined(it));
        sink.calls(thread, time, &self.stack, legend)
    }

    /// At the end of a recording.
    fn finish(&mut self) -> io::Result<()> {
        let mut calls = std::mem::take(&mut self.calls);
        calls.finish(&mut |task, time, chain| self.write_calls(task, time, chain))?;
        self.states.finish();
        self.write_stretches()
    }
}
