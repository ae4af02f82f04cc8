//! Handing out jobs. There is no reader thread: whichever worker finds the queue low reads and
//! scans for a turn.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use hwtrace::BlockCache;
use perfdata::{ChunkSource, Problem};

use super::backlog::{Backlog, Job};
use super::scanner::Scanner;
use super::{Error, Order, Request, Summary, stack_copies};
use crate::session::Session;
use crate::timeline::Moment;
use crate::trace::{Decoders, TraceReader};

/// Changing the timeline makes every worker pause, so a turn scans this much before it does.
const TURN_BYTES: usize = 1 << 20;
/// The same of the file, of which little is scanned where samples are shortened.
const TURN_FILE_BYTES: u64 = 8 << 20;
/// How long, in the recording's time, a live view waits for the user part of a call chain.
const LIVE_PATIENCE: u64 = 2_000_000_000;

pub(super) struct NumberedJob {
    /// Jobs count from 0, in the order in which they were made.
    pub number: u64,
    pub job: Job,
}

/// What only the worker whose turn it is may touch.
struct Reading<'a> {
    source: Box<dyn ChunkSource>,
    scanner: Scanner<'a>,
    backlog: Backlog,
    at_end: bool,
    /// Hardware trace is decoded after all else is read, when the timeline is complete.
    trace: Option<TraceReader<'a>>,
    jobs_made: u64,
}

pub(super) struct Scheduler<'a> {
    session: &'a Session,
    request: &'a Request<'a>,
    reading: Mutex<Reading<'a>>,
    /// The pieces of hardware trace that a worker without a job decodes.
    decoders: Option<Arc<Decoders<'a>>>,
    queue: Mutex<VecDeque<NumberedJob>>,
    /// By number: where each job starts that is queued or being worked on.
    unfinished: Mutex<BTreeMap<u64, Moment>>,
    /// With fewer jobs than this in the queue, a worker reads.
    low_water: usize,
    drops_stack_copies: bool,
    /// No more jobs will be queued.
    exhausted: AtomicBool,
    aborted: AtomicBool,
    /// The number of the job whose output is next.
    next_output: Mutex<u64>,
    output_done: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Scheduler<'a> {
    pub fn new(
        session: &'a Session,
        request: &'a Request<'a>,
        mut source: Box<dyn ChunkSource>,
        workers: usize,
    ) -> Scheduler<'a> {
        // A live source can block, and no job may be left waiting for that.
        let low_water = match request.order {
            _ if source.is_live() || workers == 1 => 1,
            Order::Time if session.trace.is_none() => 8 * workers,
            // These jobs are larger.
            _ => 2 * workers,
        };
        let trace = session
            .trace
            .as_ref()
            .map(|plan| TraceReader::new(session, plan, workers));
        let scanner = Scanner::new(session, request, source.has_rounds() && trace.is_none());
        let drops_stack_copies = stack_copies::are_unused(&session.header, request)
            && scanner.extras.is_none()
            && trace.is_none();
        if drops_stack_copies {
            source.allow_short_samples();
        }
        Scheduler {
            session,
            request,
            decoders: trace.as_ref().map(TraceReader::decoders),
            reading: Mutex::new(Reading {
                source,
                scanner,
                backlog: Backlog::default(),
                at_end: false,
                trace,
                jobs_made: 0,
            }),
            queue: Mutex::default(),
            unfinished: Mutex::default(),
            low_water,
            drops_stack_copies,
            exhausted: AtomicBool::new(false),
            aborted: AtomicBool::new(false),
            next_output: Mutex::new(0),
            output_done: Condvar::new(),
        }
    }

    /// `None` when all jobs are taken, or another worker has failed.
    pub fn next_job(&self, blocks: &mut BlockCache) -> Result<Option<NumberedJob>, Error> {
        while !self.aborted.load(Ordering::Relaxed) {
            let exhausted = self.exhausted.load(Ordering::Acquire);
            let mut has_advanced = false;
            if !exhausted {
                has_advanced = self.refill_if_low()?;
            }
            let job = lock(&self.queue).pop_front();
            if job.is_some() || exhausted {
                return Ok(job);
            }
            if let Some(decoders) = &self.decoders
                && !decoders.decode_one(blocks)
                && !has_advanced
            {
                decoders.wait_for_one();
            }
        }
        Ok(None)
    }

    /// The job will ask the timeline nothing more.
    pub fn finish(&self, job: u64) {
        lock(&self.unfinished).remove(&job);
    }

    /// Shows the queued jobs for as long as `look` returns `true`, and leaves them there.
    pub fn peek_while(&self, mut look: impl FnMut(&Job) -> bool) {
        for queued in lock(&self.queue).iter() {
            if !look(&queued.job) {
                break;
            }
        }
    }

    /// Runs `output` once that of every earlier job has run.
    pub fn in_turn(&self, job: u64, output: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let next = *self
            .output_done
            .wait_while(lock(&self.next_output), |next| {
                *next != job && !self.aborted.load(Ordering::Relaxed)
            })
            .unwrap_or_else(PoisonError::into_inner);
        if next == job {
            output()?;
            *lock(&self.next_output) += 1;
            self.output_done.notify_all();
        }
        Ok(())
    }

    pub fn abort(&self) {
        // With the lock held, no waiter is between its check and its sleep.
        let _next_output = lock(&self.next_output);
        self.aborted.store(true, Ordering::Relaxed);
        self.output_done.notify_all();
    }

    pub fn into_summary(self) -> Summary {
        let reading = self
            .reading
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        let mut summary = reading.scanner.summary;
        summary.remarks.merge(reading.source.remarks());
        summary.trace = reading.trace.map(TraceReader::into_losses);
        summary
    }

    /// A worker waits for another's turn to end only if it has nothing else to do. Says whether it
    /// took a turn that got anywhere.
    fn refill_if_low(&self) -> Result<bool, Error> {
        let queued = lock(&self.queue).len();
        if queued >= self.low_water {
            return Ok(false);
        }
        let can_decode = self.decoders.as_ref().is_some_and(|it| it.has_work());
        let mut reading = if queued == 0 && !can_decode {
            lock(&self.reading)
        } else if let Ok(reading) = self.reading.try_lock() {
            reading
        } else {
            return Ok(false);
        };

        let is_still_low = lock(&self.queue).len() < self.low_water;
        if !is_still_low || self.queue_jobs(&mut reading)? > 0 {
            return Ok(true);
        }
        if reading.at_end {
            return self.synthesize(&mut reading);
        }
        self.read(&mut reading)?;
        Ok(true)
    }

    fn read(&self, reading: &mut Reading) -> Result<(), Error> {
        self.read_chunks(reading)?;
        let mut unvisited = reading.backlog.first();
        for &first in lock(&self.unfinished).values() {
            unvisited = unvisited.min(first);
        }
        if reading.scanner.advance_watermark(reading.at_end, unvisited) {
            self.deliver_chains(reading);
        }
        if let Some(report) = self.request.progress {
            let (done, total) = reading.source.progress();
            report(done, total);
        }
        self.queue_jobs(reading)?;
        Ok(())
    }

    /// The turns after the last chunk has been read. `false` where the next piece of trace is not
    /// decoded yet.
    fn synthesize(&self, reading: &mut Reading) -> Result<bool, Error> {
        let Some(trace) = reading.trace.as_mut().filter(|trace| !trace.has_ended()) else {
            self.exhausted.store(true, Ordering::Release);
            return Ok(true);
        };
        let has_advanced = trace.advance().map_err(|error| self.error(error.into()))?;
        for made in trace.take_chunks() {
            let scan = reading.scanner.scan_synthesized(&made);
            let added = reading.backlog.add(made.chunk, scan);
            added.map_err(|error| self.error(Problem::Spool(error)))?;
        }
        if let Some(report) = self.request.progress {
            let (done, total) = trace.progress();
            report(done, Some(total));
        }
        self.queue_jobs(reading)?;
        Ok(has_advanced)
    }

    fn read_chunks(&self, reading: &mut Reading) -> Result<(), Error> {
        let budget = if reading.source.is_live() {
            1
        } else {
            TURN_BYTES
        };
        let mut scanned = 0;
        let (start, _) = reading.source.progress();
        while scanned < budget && reading.source.progress().0 < start + TURN_FILE_BYTES {
            let Some(mut chunk) = reading.source.next_chunk()? else {
                reading.at_end = true;
                break;
            };
            scanned += chunk.bytes().len().max(1);
            if let Some(trace) = &mut reading.trace {
                let noted = trace.note(&chunk);
                noted.map_err(|error| self.error(Problem::Spool(error)))?;
            }
            if self.drops_stack_copies {
                chunk = stack_copies::drop_from(chunk, &self.session.header);
            }
            if let Some(scan) = reading.scanner.scan(&chunk) {
                let added = reading.backlog.add(chunk, scan);
                added.map_err(|error| self.error(Problem::Spool(error)))?;
            }
        }
        Ok(())
    }

    /// Joins deferred call chains to the waiting samples, and gives up on those that will not come.
    fn deliver_chains(&self, reading: &mut Reading) {
        let scanner = &mut reading.scanner;
        let Some(tracker) = &mut scanner.extras else {
            return;
        };
        for scan in reading.backlog.scans() {
            tracker.deliver(&mut scan.extras);
            let is_overdue = scan.last.time.saturating_add(LIVE_PATIENCE) < scanner.watermark.time;
            if reading.at_end || (self.request.forget_exited && is_overdue) {
                scanner.summary.missing_user_chains += scan.extras.stop_waiting();
            }
        }
        tracker.forget_chains(scanner.watermark);
    }

    /// Gives the number of jobs that it queued.
    fn queue_jobs(&self, reading: &mut Reading) -> Result<usize, Error> {
        let mut watermark = reading.scanner.watermark;
        if let Some(trace) = &reading.trace
            && self.request.order == Order::Time
        {
            watermark = watermark.min(trace.watermark());
        }
        let events = &self.session.header.events;
        let mut queued = 0;
        while queued < 2 * self.low_water {
            let backlog = &mut reading.backlog;
            let job = match self.request.order {
                Order::Any => backlog.next_whole(watermark),
                Order::Time => backlog.next_sequence(watermark, events, self.request),
            };
            let Some(job) = job.map_err(|error| self.file_changed(error))? else {
                break;
            };
            let number = reading.jobs_made;
            lock(&self.unfinished).insert(number, job.first());
            lock(&self.queue).push_back(NumberedJob { number, job });
            reading.jobs_made += 1;
            queued += 1;
        }
        Ok(queued)
    }

    fn file_changed(&self, cause: io::Error) -> Error {
        let message = format!("the file changed while it was read ({cause})");
        self.error(io::Error::other(message).into())
    }

    fn error(&self, problem: Problem) -> Error {
        let path = self.session.path.clone();
        perfdata::Error { path, problem }.into()
    }
}
