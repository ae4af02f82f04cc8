//! The engine that every command reads through: source -> scanner -> timeline and backlog -> workers -> visitors.

mod annex;
mod backlog;
mod feed;
mod preload;
mod scanner;
mod shared;
mod slim;
mod summary;
mod worker;

use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use feed::Feed;
use hashbrown::HashMap;
use perfdata::{
    AttrFlags, BuildIdEntry, ChunkSource, Header, Reader, Record, Sample, SampleType, features,
};
use shared::Shared;
pub use summary::Summary;
use symbols::{Host, ObjectUsage, Recorded, Symbolizer};
use worker::Worker;

use crate::{Catalog, Detail, Frame, Resolver, Timeline, Window};

/// Each worker has tables of its own, and more than this gain nothing: the scan is done by one at a time.
const MAX_WORKERS: usize = 12;
const CLOCK_MONOTONIC: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] perfdata::Error),
    #[error("cannot write the output")]
    Output(#[source] io::Error),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// The fastest: each visitor gets some of the samples, in no order.
    #[default]
    Any,
    /// Each batch is in time order, and the batches end in that order, one at a time.
    Time,
}

/// What a view needs of a pass.
#[derive(Clone, Default)]
pub struct Request<'a> {
    pub order: Order,
    /// The fields of varying length, and those behind them, that are to be decoded.
    pub fields: SampleType,
    pub detail: Detail,
    pub window: Window,
    /// Records other than samples are visited too.
    pub other_records: bool,
    /// A sample that read a group of counters is visited once, and not once for each counter.
    pub whole_samples: bool,
    /// For a view that never ends: threads that have ended are dropped from the timeline.
    pub forget_exited: bool,
    /// The view asks how many threads ran at once, which takes memory for each context switch.
    pub parallelism: bool,
    /// The view will name each sample and this many addresses of its chain, so their symbols may be loaded ahead.
    pub preload_depth: Option<usize>,
    /// By default, one for each CPU.
    pub workers: Option<NonZero<usize>>,
    /// Told the bytes read so far, and in all.
    pub progress: Option<&'a (dyn Fn(u64, Option<u64>) + Sync)>,
}

pub struct Visit<'a> {
    /// An index into the header's events.
    pub event: usize,
    /// For another record, just the fields of its sample id.
    pub sample: &'a Sample<'a>,
    pub record: &'a Record<'a>,
    pub file_offset: u64,
}

/// Each worker has one.
pub trait Visitor: Send {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver);

    fn other_record(&mut self, _visit: &Visit, _resolver: &mut Resolver) {}

    /// The place to write output. An error ends the pass.
    fn end_batch(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A recording that is being read. It is read once.
pub struct Session {
    pub path: PathBuf,
    pub header: Arc<Header>,
    pub symbolizer: Symbolizer,
    source: Mutex<Option<Box<dyn ChunkSource>>>,
    timeline: Shared<Timeline>,
    catalog: RwLock<Catalog>,
}

/// What a header says of its machine.
pub fn recorded(header: &Header) -> Recorded {
    let code = |function: &perfdata::BpfFunction| {
        let tag: String = function
            .tag
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        symbols::KernelCode {
            start: function.start,
            name: format!("bpf_prog_{tag}").into(),
            bytes: function.code.into(),
        }
    };
    Recorded {
        arch: header.features.arch(),
        release: header.features.string(features::OSRELEASE).map(Into::into),
        cpu_id: header.features.string(features::CPUID).map(Into::into),
        embedded: header.features.get(features::FERF).map(Into::into),
        kernel_code: header.features.bpf_functions().iter().map(code).collect(),
        monotonic_clock: header.events.iter().any(|event| {
            event.attr.flags.contains(AttrFlags::USE_CLOCKID)
                && event.attr.clockid == CLOCK_MONOTONIC
        }),
        ..Recorded::default()
    }
}

impl Session {
    pub fn open(
        reader: Reader,
        host: Arc<dyn Host>,
        options: symbols::Options,
    ) -> Result<Session, symbols::Error> {
        let (path, header) = (reader.path().to_owned(), reader.header().clone());
        let written = path
            .metadata()
            .ok()
            .filter(|file| file.is_file())
            .and_then(|file| file.modified().ok());
        let symbolizer = Symbolizer::new(
            host,
            options,
            Recorded {
                written,
                ..recorded(&header)
            },
        )?;
        Ok(Session::new(path, header, Box::new(reader), symbolizer))
    }

    /// `path` is only for messages.
    pub fn new(
        path: PathBuf,
        header: Arc<Header>,
        source: Box<dyn ChunkSource>,
        symbolizer: Symbolizer,
    ) -> Session {
        let (source, timeline, catalog) = (
            Mutex::new(Some(source)),
            Shared::default(),
            RwLock::default(),
        );
        let session = Session {
            path,
            header,
            symbolizer,
            source,
            timeline,
            catalog,
        };
        session
            .header
            .features
            .build_ids()
            .for_each(|entry| session.add_build_id(&entry));
        session
    }

    fn add_build_id(&self, entry: &BuildIdEntry) {
        let machine = if entry.mode.is_guest() {
            entry.machine
        } else {
            base::MachineId::HOST
        };
        entry.id.into_iter().for_each(|id| {
            self.symbolizer
                .add_build_id(machine, entry.path, id, entry.mode.is_kernel())
        });
    }

    /// A visitor uses its resolver's `timeline` instead: it holds this lock already.
    pub fn timeline(&self) -> RwLockReadGuard<'_, Timeline> {
        self.timeline.read()
    }

    /// A visitor lets go of this before it asks its resolver for another frame.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn catalog_mut(&self) -> RwLockWriteGuard<'_, Catalog> {
        self.catalog.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_source(&self) -> Box<dyn ChunkSource> {
        self.source
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .expect("a session is read once")
    }

    /// In place of a pass, for a view of the header alone: what is known to be damaged without one.
    pub fn skip(&self) -> Summary {
        Summary {
            remarks: self.take_source().remarks(),
            ..Summary::default()
        }
    }

    /// Reads the whole recording, and gives back the visitors.
    pub fn run<V: Visitor>(
        &self,
        request: &Request,
        new_visitor: impl Fn() -> V + Sync,
    ) -> Result<(Vec<V>, Summary), Error> {
        let source = self.take_source();
        let count = request
            .workers
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, NonZero::get)
            .min(MAX_WORKERS);
        let feed = Feed::new(self, request, source, count);
        let work = || {
            let mut worker = Worker::new(self, request, new_visitor());
            worker
                .run(&feed, count)
                .map(|memory| (worker.visitor, worker.remarks, memory))
        };
        let results: Result<Vec<_>, Error> = std::thread::scope(|scope| {
            // Where the system refuses more threads, fewer do the same work.
            let others: Vec<_> = (1..count)
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let joined = others.into_iter().map(|other| {
                other
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            std::iter::once(work()).chain(joined).collect()
        });
        let (mut visitors, mut leaf_counts, mut summary) =
            (Vec::new(), Vec::new(), feed.into_summary());
        for (visitor, remarks, memory) in results? {
            visitors.push(visitor);
            summary.endings.merge(&memory.unwinder.endings);
            memory.tails.judge(&self.catalog(), &mut summary.endings);
            leaf_counts.push(memory.leaf_counts);
            summary.remarks.merge(remarks);
        }
        summary.remarks.damage.sort();
        let catalog = self.catalog();
        summary.usage = usage(&catalog, &leaf_counts, |frame| frame.symbol.is_none());
        if request.detail.lines {
            let lacking = usage(&catalog, &leaf_counts, |frame| {
                frame.symbol.is_some() && frame.line.is_none()
            });
            let worst = lacking
                .iter()
                .rev()
                .filter(|used| used.unnamed > 0)
                .max_by_key(|used| used.unnamed);
            summary.without_lines = worst.and_then(|worst| {
                Some((
                    worst.object.clone()?,
                    lacking.iter().map(|used| used.unnamed).sum(),
                ))
            });
        }
        Ok((visitors, summary))
    }
}

/// The samples whose frames `lacks` something are counted as `unnamed`.
fn usage(
    catalog: &Catalog,
    leaf_counts: &[Vec<u64>],
    lacks: impl Fn(&Frame) -> bool,
) -> Vec<ObjectUsage> {
    let mut by_object = HashMap::new();
    for (index, frame) in catalog.frames().iter().enumerate() {
        let samples: u64 = leaf_counts
            .iter()
            .filter_map(|counts| counts.get(index))
            .sum();
        let object = || frame.object.map(|id| catalog.object(id).object.clone());
        let used = by_object
            .entry(frame.object)
            .or_insert_with(|| ObjectUsage {
                object: object(),
                samples: 0,
                unnamed: 0,
            });
        used.samples += samples;
        used.unnamed += if lacks(frame) { samples } else { 0 };
    }
    let mut usage: Vec<ObjectUsage> = by_object.into_values().collect();
    usage.sort_by_cached_key(|used| {
        (
            std::cmp::Reverse(used.samples),
            used.object
                .as_ref()
                .map(|object| (object.path().to_vec(), object.id())),
        )
    });
    usage
}
