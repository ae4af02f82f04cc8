//! Samples one by one and in time order, for the formats that keep each of them.

use std::io;
use std::sync::{Mutex, PoisonError};

use base::Diagnostic;
use perfdata::Sample;
use profile::{
    CommId, Detail, Dimensions, FrameId, Order, Request, Resolver, Session, Summary, Visit, Visitor,
};

use super::names::{Namer, Names};
use super::{EventLabel, Exporter, Options, host_of, index_in, nothing_exported};

/// What the numbers in a [`Row`] stand for.
#[derive(Default)]
pub struct Legend {
    pub names: Names,
    pub events: Vec<EventLabel>,
    /// One for each recording so far. The rows are those of the last.
    pub hosts: Vec<String>,
}

pub struct Row<'a> {
    pub event: usize,
    pub time: u64,
    pub period: u64,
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
}

pub trait Sink: Send {
    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()>;

    /// After the last row of the last recording.
    fn finish(&mut self, _legend: &Legend) -> io::Result<()> {
        Ok(())
    }
}

pub struct Streamed<'a, S> {
    options: &'a Options,
    pub legend: Legend,
    pub sink: S,
    /// Leaves are instructions, and not only functions.
    pub addresses: bool,
    rows: u64,
}

impl<'a, S> Streamed<'a, S> {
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
        nothing_exported(self.rows == 0).into_iter().collect()
    }
}

impl<S: Sink> Exporter for Streamed<'_, S> {
    fn read(&mut self, session: &Session, request: &Request) -> Result<Summary, profile::Error> {
        let options = self.options;
        let events = options
            .events_of(session)
            .into_iter()
            .map(|label| Some(index_in(&mut self.legend.events, label?)));
        let events: Vec<_> = events.collect();
        self.legend.hosts.push(host_of(session));
        let request = Request {
            order: Order::Time,
            preload_depth: Some(options.max_stack),
            fields: Dimensions {
                stack_depth: options.max_stack,
                ..Dimensions::default()
            }
            .fields(),
            detail: Detail {
                inlines: options.inlines,
                addresses: self.addresses,
                merge_unmapped: true,
                lines: false,
            },
            ..request.clone()
        };
        let shared = Mutex::new((Namer::new(session, &options.selection), self));
        let batch = || Batch {
            options,
            events: &events,
            shared: &shared,
            samples: Vec::new(),
            frames: Vec::new(),
        };
        session.run(&request, batch).map(|(_, summary)| summary)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<Diagnostic>> {
        self.sink.finish(&self.legend).map(|()| self.warnings())
    }
}

struct Resolved {
    event: usize,
    time: u64,
    period: u64,
    ids: [i32; 3],
    comm: CommId,
    leaf: FrameId,
    depth: usize,
}

/// Workers resolve addresses side by side, and take turns to hand the samples over.
struct Batch<'a, 'b, 'c, S> {
    options: &'a Options,
    events: &'a [Option<usize>],
    shared: &'a Mutex<(Namer<'b>, &'b mut Streamed<'c, S>)>,
    samples: Vec<Resolved>,
    frames: Vec<FrameId>,
}

impl<S: Sink> Visitor for Batch<'_, '_, '_, S> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let (
            &Sample {
                time,
                period,
                pid,
                tid,
                cpu,
                ..
            },
            selection,
        ) = (visit.sample, &self.options.selection);
        let Some(event) = self.events[visit.event].filter(|_| selection.admits_thread(pid, tid))
        else {
            return;
        };
        let comm = resolver.comm();
        if !selection.comms.is_empty() && !selection.admits_comm(&resolver.timeline.comm_name(comm))
        {
            return;
        }
        let (leaf, before) = (resolver.leaf(visit.sample), self.frames.len());
        resolver.stack(visit.sample, self.options.max_stack, |_, frame| {
            self.frames.push(frame)
        });
        let depth = self.frames.len() - before;
        self.samples.push(Resolved {
            event,
            time,
            period,
            ids: [pid, tid, cpu],
            comm,
            leaf,
            depth,
        });
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let (namer, export) = &mut *self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut frames, mut stack) = (&self.frames[..], Vec::new());
        for Resolved {
            event,
            time,
            period,
            ids: [pid, tid, cpu],
            comm,
            leaf,
            depth,
        } in self.samples.drain(..)
        {
            let (names, chain) = (&mut export.legend.names, &frames[..depth]);
            frames = &frames[depth..];
            if namer.selects(names, leaf) {
                namer.stack(names, leaf, chain.iter().copied(), &mut stack);
                let (comm, function) = (namer.thread(names, comm), namer.functions(names, leaf)[0]);
                let row = Row {
                    event,
                    time,
                    period,
                    pid,
                    tid,
                    cpu,
                    comm,
                    leaf,
                    function,
                    stack: &stack,
                };
                export.sink.row(&row, &export.legend)?;
                export.rows += 1;
            }
        }
        self.frames.clear();
        Ok(())
    }
}
