//! The draining thread of a feed. It hands each round to the engine, and starts a new session when
//! one has grown too large.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use base::Endian;
use perfdata::{Header, Records};
use profile::Session;
use record::sampling::{RecordSink, Sampler, mark_end_of_round};
use symbols::kernel::Running;
use views::explore::Gathered;
use views::report::Spec;

use super::late_kernel::{LateKernel, without_kernel_samples};
use super::shared::{Generation, Shared, lock};
use crate::rounds::Rounds;
use crate::{Error, this_machine};

/// While the engine reads a large symbol table, so many rounds wait for it. After that the kernel
/// counts losses.
const WAITING_ROUNDS: usize = 50;

/// A session keeps every object, function and thread name that it has met. Once it has gained so
/// many, `top` goes on in a new one, which is what bounds its memory on a machine that keeps making
/// new programs.
const MAX_NEW_OBJECTS: u32 = 2_000;
const MAX_FRAMES: usize = 200_000;
const SIZE_CHECK: Duration = Duration::from_secs(1);

/// What stays the same from one session to the next.
pub(super) struct Feeder {
    pub kernel: Arc<Running>,
    pub late_kernel: Option<LateKernel>,
    pub header: Arc<Header>,
    pub names: symbols::Options,
    pub spec: Spec,
}

impl Feeder {
    /// A session, and the queue from which it reads.
    pub fn new_generation(&self) -> Result<(Generation, SyncSender<Vec<u8>>), Error> {
        let symbolizer = this_machine::symbolizer(&self.header, self.names.clone())?;
        let (queue, rounds) = mpsc::sync_channel(WAITING_ROUNDS);
        let session = Session::new(
            "the live samples".into(),
            self.header.clone(),
            Box::new(Rounds(rounds)),
            symbolizer,
        );
        let generation = Generation {
            session: session.into(),
            fresh: Arc::default(),
        };
        Ok((generation, queue))
    }

    /// Runs until the feed is stopped or the tasks have ended. `queue` is that of the first
    /// session, and `existing` describes what it starts with.
    pub fn run(
        mut self,
        mut sampler: Sampler,
        shared: &Shared,
        mut queue: SyncSender<Vec<u8>>,
        mut existing: Vec<u8>,
    ) -> Result<(), Error> {
        loop {
            let Generation { session, fresh } = lock(&shared.generation).clone();
            let sink = EngineSink {
                shared,
                session: &session,
                queue,
                kernel: &self.kernel,
                late_kernel: &mut self.late_kernel,
                // Each object comes with a record, so the description has no more than this.
                known_objects: Records::new(&existing, Endian::NATIVE).count() as u32,
                round: existing,
                last_size_check: Instant::now(),
            };
            let end = std::thread::scope(|scope| {
                let engine = std::thread::Builder::new()
                    .spawn_scoped(scope, || Gathered::follow(&session, &self.spec, &fresh))?;
                let end = sink.feed(&mut sampler);
                engine
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                end.map_err(Error::Record)
            })?;
            if end == End::Over {
                return Ok(());
            }

            existing = self.describe_again(&mut sampler, &session);
            let (generation, its_queue) = self.new_generation()?;
            *lock(&shared.generation) = generation;
            queue = its_queue;
        }
    }

    fn describe_again(&self, sampler: &mut Sampler, old: &Session) -> Vec<u8> {
        let processes = if sampler.processes().is_none() {
            sys::procfs::processes()
        } else {
            // The children that inherited the events are known only to the session.
            let threads = old.timeline().threads();
            let pids: BTreeSet<i32> = threads.iter().map(|thread| thread.pid).collect();
            pids.into_iter().filter(|&pid| pid > 0).collect()
        };
        // Whatever there is to say was said the first time.
        let mut records = sampler.describe_kernel(&self.kernel, &mut Vec::new());
        records.extend(sampler.describe_processes(&processes, &mut Vec::new()));
        records
    }
}

#[derive(PartialEq)]
enum End {
    Over,
    SessionTooLarge,
}

/// Sends the rounds to one session.
struct EngineSink<'a> {
    shared: &'a Shared,
    session: &'a Session,
    queue: SyncSender<Vec<u8>>,
    kernel: &'a Running,
    late_kernel: &'a mut Option<LateKernel>,
    /// The records that have not been sent yet.
    round: Vec<u8>,
    known_objects: u32,
    last_size_check: Instant,
}

impl EngineSink<'_> {
    /// The queue closes with the sink, which is how the engine learns of the end.
    fn feed(mut self, sampler: &mut Sampler) -> record::Result<End> {
        sampler.run(&mut self)?;
        if self.shared.is_stopped.load(Relaxed) {
            return Ok(End::Over);
        }
        if !sampler.all_tasks_ended() && self.is_too_large() {
            self.send_round(sampler);
            return Ok(End::SessionTooLarge);
        }
        sampler.finish(&mut self)?;
        self.send_round(sampler);
        Ok(End::Over)
    }

    /// Returns whether the engine still listens.
    fn send_round(&mut self, sampler: &mut Sampler) -> bool {
        *lock(&self.shared.tally) = sampler.tally();
        if let Some(late) = self.late_kernel {
            self.round = without_kernel_samples(&self.round);
            if late.is_ready() {
                self.round
                    .extend(sampler.describe_kernel(self.kernel, &mut Vec::new()));
                *self.late_kernel = None;
                self.shared.lacks_kernel.store(false, Relaxed);
            }
        }

        mark_end_of_round(&mut self.round);
        let next = Vec::with_capacity(self.round.len());
        let round = std::mem::replace(&mut self.round, next);
        self.queue.send(round).is_ok()
    }

    fn is_too_large(&self) -> bool {
        let names = self.session.timeline().comm_count();
        let catalog = self.session.catalog();
        // Objects are numbered as they are mapped, whether they get samples or not.
        let ids = catalog.objects().iter().map(|entry| entry.object.id());
        ids.max().unwrap_or(0) > self.known_objects.saturating_add(MAX_NEW_OBJECTS)
            || catalog.frames().len() + names > MAX_FRAMES
    }
}

impl RecordSink for EngineSink<'_> {
    fn begin_round(&mut self, sampler: &Sampler) -> record::Result<ControlFlow<()>> {
        if self.shared.is_stopped.load(Relaxed) || sampler.all_tasks_ended() {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }

    fn records(&mut self, run: &[u8]) -> record::Result<()> {
        self.round.extend_from_slice(run);
        Ok(())
    }

    fn end_round(&mut self, sampler: &mut Sampler) -> record::Result<ControlFlow<()>> {
        if !self.send_round(sampler) {
            return Ok(ControlFlow::Break(()));
        }
        if self.last_size_check.elapsed() > SIZE_CHECK {
            self.last_size_check = Instant::now();
            if self.is_too_large() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
