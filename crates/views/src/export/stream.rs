//! Samples one by one and in time order, for the formats that keep each of them.

use std::io;

use base::Diagnostic;
use perfdata::Provenance;
use profile::{
    Batch, CommId, Extractor, FrameId, OrderedAnalysis, Request, Resolver, Session, Summary, Visit,
};

use super::names::{Namer, Names};
use super::whereabouts::{Locator, Whereabouts};
use super::{EventLabel, Exporter, Options, host_of, index_in, nothing_exported};

/// What the numbers in a [`Row`] stand for.
#[derive(Default)]
pub struct Legend {
    pub names: Names,
    pub events: Vec<EventLabel>,
    /// One for each recording so far. The rows are those of the last.
    pub hosts: Vec<String>,
    /// Likewise.
    pub provenances: Vec<Provenance>,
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
}

/// A format that keeps each sample. It is given the rows of each recording in time order, and the
/// legend has every entry that a row refers to by then.
pub trait Sink: Send {
    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()>;

    fn wants_whereabouts(&self) -> bool {
        false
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
        let mut events = Vec::new();
        for label in options.events_of(session) {
            events.push(label.map(|label| index_in(&mut self.legend.events, label)));
        }
        self.legend.hosts.push(host_of(session));
        self.legend.provenances.push(session.provenance.clone());
        let wants_whereabouts = self.sink.wants_whereabouts();

        let mut query = options.query();
        query.detail.addresses = self.addresses;
        query.dimensions.cgroup = wants_whereabouts;
        let request = query.request(request.clone());
        let mut writer = RowWriter {
            namer: Namer::new(session, &options.selection),
            session,
            export: self,
            stack: Vec::new(),
        };
        let (_, summary) = session.run_ordered(&request, &mut writer, || SampleExtractor {
            options,
            events: &events,
            locator: wants_whereabouts.then(|| Locator::new(options.inlines)),
        })?;
        Ok(summary)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<Diagnostic>> {
        self.sink.finish(&self.legend)?;
        Ok(self.warnings())
    }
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
}

struct SampleExtractor<'a> {
    options: &'a Options,
    /// By the recording's index: the legend's index of each event that is exported.
    events: &'a [Option<usize>],
    locator: Option<Locator>,
}

impl Extractor for SampleExtractor<'_> {
    type Item = Resolved;

    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Resolved>) {
        let sample = visit.sample;
        let Some(event) = self.events[visit.event] else {
            return;
        };
        if !self.options.selection.admits_sample(sample, resolver) {
            return;
        }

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
        };
        batch.push_with_stack(resolved, sample, resolver, self.options.max_stack);
    }
}

/// Numbers the functions in the order in which they appear, and hands the rows to the sink.
struct RowWriter<'a, 'b, S> {
    namer: Namer<'a>,
    session: &'a Session,
    export: &'a mut Streamed<'b, S>,
    /// Kept only to save an allocation.
    stack: Vec<u32>,
}

impl<S: Sink> OrderedAnalysis for RowWriter<'_, '_, S> {
    type Item = Resolved;

    fn apply(&mut self, sample: Resolved, chain: &[FrameId]) -> io::Result<()> {
        let names = &mut self.export.legend.names;
        if !self.namer.selects(names, sample.leaf) {
            return Ok(());
        }
        self.namer
            .stack(names, sample.leaf, chain.iter().copied(), &mut self.stack);
        let row = Row {
            event: sample.event,
            time: sample.time,
            period: sample.period,
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu,
            comm: self.namer.thread(names, sample.comm),
            leaf: sample.leaf,
            function: self.namer.functions(names, sample.leaf)[0],
            stack: &self.stack,
            samples: self.session.weight_of(sample.period).samples,
            whereabouts: sample.whereabouts,
        };
        self.export.sink.row(&row, &self.export.legend)?;
        self.export.rows += 1;
        Ok(())
    }
}
