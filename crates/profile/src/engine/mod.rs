//! One pass over a recording: source -> scanner -> timeline and backlog -> workers -> visitors.
//!
//! ARCHITECTURE.md has the picture.

mod backlog;
mod extras;
mod ordered;
mod preload;
mod scanner;
mod scheduler;
mod series;
mod stack_copies;
mod summary;
mod worker;

use std::io;
use std::num::NonZero;
use std::thread;

use perfdata::{Record, Sample, SampleType};

use crate::catalog::Detail;
use crate::filter::Window;
use crate::resolver::Resolver;
use crate::session::Session;
pub use ordered::{Batch, Extractor, OrderedAnalysis};
use scheduler::Scheduler;
pub use summary::Summary;
use worker::{Finished, Worker};

/// Each worker has tables of its own, and more than this gain nothing: only one at a time scans.
const MAX_WORKERS: usize = 12;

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

/// Told the bytes read so far, and in all.
pub type Progress<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

/// What a view needs of a pass.
#[derive(Clone, Default)]
pub struct Request<'a> {
    pub order: Order,
    /// The fields of varying length, and those behind them, that are to be decoded.
    pub fields: SampleType,
    pub detail: Detail,
    /// Applies to samples. Other records are visited wherever they lie.
    pub window: Window,
    /// Records other than samples are visited too.
    pub other_records: bool,
    /// A sample that read a group of counters is visited once, and not once for each counter.
    pub whole_samples: bool,
    /// For a view that never ends: threads that have ended are dropped from the timeline.
    pub forget_exited: bool,
    /// The view will name each sample and this many addresses of its chain, so their symbols may
    /// be loaded ahead.
    pub preload_depth: Option<usize>,
    /// The visitor makes little of each record, so larger batches in time order still fit the
    /// processor's cache, and the workers wait for each other less often.
    pub large_batches: bool,
    /// By default, one for each CPU.
    pub workers: Option<NonZero<usize>>,
    pub progress: Option<Progress<'a>>,
}

impl Request<'_> {
    fn worker_count(&self) -> usize {
        let wanted = self
            .workers
            .or_else(|| thread::available_parallelism().ok());
        wanted.map_or(1, NonZero::get).min(MAX_WORKERS)
    }
}

/// One record, as a visitor is shown it.
pub struct Visit<'a> {
    /// An index into the header's events.
    pub event: usize,
    /// For another record, just the fields of its sample id.
    pub sample: &'a Sample<'a>,
    pub record: &'a Record<'a>,
    pub file_offset: u64,
    /// For an AUXTRACE record: the hardware trace that follows it.
    pub trace: Option<&'a perfdata::Stored>,
}

/// What a view does with samples that are independent of each other.
///
/// [`Session::run`] makes one visitor for each worker, and shows each record to exactly one of
/// them. Records come in batches: a worker calls `sample` or `other_record` for each record of a
/// batch, and then `end_batch`. Which visitor gets which batch differs from run to run, so a result
/// may depend only on the union of what they saw. State that follows time belongs in an
/// [`OrderedAnalysis`].
///
/// The resolver stands at the visited record: it gives the names and maps of that moment.
pub trait Visitor: Send {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver);

    /// Called only if the request asks for `other_records`.
    fn other_record(&mut self, _visit: &Visit, _resolver: &mut Resolver) {}

    /// The place to write output. Under [`Order::Time`] no two calls overlap, and they come in the
    /// order of their batches. An error ends the pass.
    fn end_batch(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The visitor that does nothing.
impl Visitor for () {
    #[inline]
    fn sample(&mut self, _: &Visit, _: &mut Resolver) {}
}

/// Two visitors that see the same records.
impl<A: Visitor, B: Visitor> Visitor for (A, B) {
    #[inline]
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.0.sample(visit, resolver);
        self.1.sample(visit, resolver);
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.0.other_record(visit, resolver);
        self.1.other_record(visit, resolver);
    }

    fn end_batch(&mut self) -> io::Result<()> {
        self.0.end_batch()?;
        self.1.end_batch()
    }
}

impl Session {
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
        match &self.series {
            Some(series) => series.run(self, request, new_visitor),
            None => self.run_alone(request, &new_visitor),
        }
    }

    pub(crate) fn run_alone<V: Visitor>(
        &self,
        request: &Request,
        new_visitor: &(dyn Fn() -> V + Sync),
    ) -> Result<(Vec<V>, Summary), Error> {
        let workers = request.worker_count();
        let scheduler = Scheduler::new(self, request, self.take_source(), workers);
        let results = on_threads(workers, || {
            Worker::new(self, request, new_visitor()).run(&scheduler, workers)
        });

        let mut summary = scheduler.into_summary();
        let mut visitors = Vec::new();
        let mut caches = Vec::new();
        for result in results {
            let Finished {
                visitor,
                remarks,
                cache,
            } = result?;
            visitors.push(visitor);
            summary.remarks.merge(remarks);
            caches.push(cache);
        }
        summary.remarks.damage.sort();
        summary.is_wall_clock = crate::wall::has(&self.header, perfdata::wall::Role::WallClock);
        summary.add_resolved(&self.catalog(), &caches, request.detail);
        Ok((visitors, summary))
    }
}

/// Runs `work` on `count` threads, this one among them. Where the system refuses more threads,
/// fewer run it.
fn on_threads<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let mut others = Vec::new();
        for _ in 1..count {
            if let Ok(other) = thread::Builder::new().spawn_scoped(scope, &work) {
                others.push(other);
            }
        }

        let mut results = vec![work()];
        for other in others {
            match other.join() {
                Ok(result) => results.push(result),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        results
    })
}
