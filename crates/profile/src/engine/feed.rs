//! Handing out jobs. There is no reader thread: whichever worker finds the queue low reads and scans for a turn.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use perfdata::{ChunkSource, Problem};

use super::backlog::{Backlog, Job};
use super::scanner::Scanner;
use super::{Error, Order, Request, Session, Summary, slim};
use crate::timeline::Moment;

/// Changing the timeline makes every worker pause, so a turn scans this much before it does.
const TURN_BYTES: usize = 2 << 20;
/// How long, in the recording's time, a live view waits for the user part of a call chain.
const LIVE_PATIENCE: u64 = 2_000_000_000;

struct Intake<'a> {
    source: Box<dyn ChunkSource>,
    scanner: Scanner<'a>,
    backlog: Backlog,
    at_end: bool,
    jobs_made: u64,
}

pub(super) struct Feed<'a> {
    session: &'a Session,
    request: &'a Request<'a>,
    intake: Mutex<Intake<'a>>,
    queue: Mutex<VecDeque<(u64, Job)>>,
    low_water: usize,
    slims: bool,
    exhausted: AtomicBool,
    aborted: AtomicBool,
    /// The number of the job whose output is next.
    turn: Mutex<u64>,
    turn_passed: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Feed<'a> {
    pub fn new(
        session: &'a Session,
        request: &'a Request<'a>,
        mut source: Box<dyn ChunkSource>,
        workers: usize,
    ) -> Feed<'a> {
        // A live source can block, and no job may be left waiting for that.
        let low_water = if source.is_live() || workers == 1 {
            1
        } else {
            8 * workers
        };
        let scanner = Scanner::new(session, request, source.has_rounds());
        let slims = slim::pays(&session.header, request) && !scanner.annexer.is_needed();
        if slims {
            source.allow_short_samples();
        }
        Feed {
            slims,
            session,
            request,
            intake: Mutex::new(Intake {
                source,
                scanner,
                backlog: Backlog::default(),
                at_end: false,
                jobs_made: 0,
            }),
            queue: Mutex::default(),
            low_water,
            exhausted: AtomicBool::new(false),
            aborted: AtomicBool::new(false),
            turn: Mutex::new(0),
            turn_passed: Condvar::new(),
        }
    }

    /// A job with its number. `None` when all are taken, or another worker has failed.
    pub fn next_job(&self) -> Result<Option<(u64, Job)>, Error> {
        while !self.aborted.load(Ordering::Relaxed) {
            let exhausted = self.exhausted.load(Ordering::Acquire);
            let queued = lock(&self.queue).len();
            if !exhausted && queued < self.low_water {
                let intake = if queued == 0 {
                    Some(lock(&self.intake))
                } else {
                    self.intake.try_lock().ok()
                };
                if let Some(mut intake) =
                    intake.filter(|_| lock(&self.queue).len() < self.low_water)
                {
                    self.take_turn(&mut intake)?;
                }
            }
            let job = lock(&self.queue).pop_front();
            if job.is_some() || exhausted {
                return Ok(job);
            }
        }
        Ok(None)
    }

    /// Shows the queued jobs, and leaves them there.
    pub fn peek_while(&self, mut look: impl FnMut(&Job) -> bool) {
        lock(&self.queue).iter().all(|(_, job)| look(job));
    }

    fn take_turn(&self, intake: &mut Intake) -> Result<(), Error> {
        if self.queue_jobs(intake)? > 0 {
            return Ok(());
        }
        if intake.at_end {
            self.exhausted.store(true, Ordering::Release);
            return Ok(());
        }
        self.read(intake)?;
        self.queue_jobs(intake).map(drop)
    }

    fn read(&self, intake: &mut Intake) -> Result<(), Error> {
        let Intake {
            source,
            scanner,
            backlog,
            at_end,
            ..
        } = intake;
        let (mut scanned, budget) = (0, if source.is_live() { 1 } else { TURN_BYTES });
        let header = &self.session.header;
        while scanned < budget && !*at_end {
            match source.next_chunk()? {
                Some(chunk) => {
                    scanned += chunk.bytes().len().max(1);
                    let chunk = if self.slims {
                        slim::slim(chunk, header)
                    } else {
                        chunk
                    };
                    if let Some(scan) = scanner.scan(&chunk) {
                        backlog
                            .add(chunk, scan)
                            .map_err(|error| self.problem(Problem::Spool(error)))?;
                    }
                }
                None => *at_end = true,
            }
        }
        if scanner.settle(*at_end) && scanner.annexer.is_needed() {
            let watermark = scanner.watermark;
            scanner
                .annexer
                .deliver(backlog.annexes().map(|(_, annex)| annex), watermark);
            let hopeless = |last: Moment| {
                *at_end
                    || self.request.forget_exited
                        && last.time.saturating_add(LIVE_PATIENCE) < watermark.time
            };
            let abandoned = backlog
                .annexes()
                .filter(|(last, _)| hopeless(*last))
                .map(|(_, annex)| annex.stop_waiting());
            scanner.summary.missing_user_chains += abandoned.sum::<u64>();
        }
        if let Some(report) = self.request.progress {
            let (done, total) = source.progress();
            report(done, total);
        }
        Ok(())
    }

    fn queue_jobs(&self, intake: &mut Intake) -> Result<usize, Error> {
        let watermark = intake.scanner.watermark;
        for count in 0..2 * self.low_water {
            let job = match self.request.order {
                Order::Any => intake.backlog.next_whole(watermark),
                Order::Time => intake.backlog.next_sequence(
                    watermark,
                    self.session,
                    self.request.other_records,
                ),
            };
            let reread = |error| {
                self.problem(
                    io::Error::other(format!("the file changed while it was read ({error})"))
                        .into(),
                )
            };
            let Some(job) = job.map_err(reread)? else {
                return Ok(count);
            };
            lock(&self.queue).push_back((intake.jobs_made, job));
            intake.jobs_made += 1;
        }
        Ok(2 * self.low_water)
    }

    fn problem(&self, problem: Problem) -> Error {
        perfdata::Error {
            path: self.session.path.clone(),
            problem,
        }
        .into()
    }

    /// Runs `output` once that of every earlier job has run.
    pub fn in_turn(&self, job: u64, output: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let waiting = |turn: &mut u64| *turn != job && !self.aborted.load(Ordering::Relaxed);
        let turn = *self
            .turn_passed
            .wait_while(lock(&self.turn), waiting)
            .unwrap_or_else(PoisonError::into_inner);
        if turn == job {
            output()?;
            *lock(&self.turn) += 1;
            self.turn_passed.notify_all();
        }
        Ok(())
    }

    pub fn abort(&self) {
        let _turn = lock(&self.turn);
        self.aborted.store(true, Ordering::Relaxed);
        self.turn_passed.notify_all();
    }

    pub fn into_summary(self) -> Summary {
        let Intake {
            source, scanner, ..
        } = self
            .intake
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        let mut summary = scanner.summary;
        summary.remarks.merge(source.remarks());
        summary
    }
}
