//! The thread that drains the ring buffers into the engine, and starts a new session when one has grown too large.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use base::Endian;
use perfdata::{Chunk, ChunkSource, Header, RecordKind, Sink};
use profile::Session;
use record::sampling::Sampler;
use symbols::kernel::Running;
use symbols::{LocalHost, Recorded, Symbolizer};
use views::explore::Gathered;
use views::report::Spec;

use super::late_kernel::{LateKernel, without_kernel_samples};
use super::{Generation, Shared, lock};

const ROUND: Duration = Duration::from_millis(100);
/// While the engine reads a large symbol table, so many rounds wait for it. After that the kernel counts losses.
const WAITING_ROUNDS: usize = 50;

/// A session keeps every object, function and thread name that it has met. Once it has gained so many, `top` goes on
/// in a new one, which is what bounds its memory on a machine that keeps making new programs.
const MOST_NEW_OBJECTS: u32 = 2_000;
const MOST_FRAMES: usize = 200_000;

struct Rounds(Receiver<Vec<u8>>);

impl ChunkSource for Rounds {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, perfdata::Error> {
        Ok(self
            .0
            .recv()
            .ok()
            .map(|records| Chunk::new(records, Endian::NATIVE, 0)))
    }
}

type Inlet = mpsc::SyncSender<Vec<u8>>;

pub struct Pump {
    pub sampler: Sampler,
    pub kernel: Arc<Running>,
    pub late_kernel: Option<LateKernel>,
    pub header: Arc<Header>,
    pub names: symbols::Options,
    pub spec: Spec,
}

impl Pump {
    pub(super) fn new_generation(&self) -> Result<(Generation, Inlet), symbols::Error> {
        let recorded = Recorded {
            live: true,
            ..profile::recorded(&self.header)
        };
        let symbolizer = Symbolizer::new(Arc::new(LocalHost), self.names.clone(), recorded)?;
        let (inlet, rounds) = mpsc::sync_channel(WAITING_ROUNDS);
        let session = Session::new(
            "the live samples".into(),
            self.header.clone(),
            Box::new(Rounds(rounds)),
            symbolizer,
        );
        Ok((
            Generation {
                session: session.into(),
                fresh: Arc::default(),
            },
            inlet,
        ))
    }

    pub(super) fn run(
        mut self,
        shared: &Shared,
        mut inlet: Inlet,
        mut existing: Vec<u8>,
    ) -> anyhow::Result<()> {
        loop {
            let (Generation { session, fresh }, spec) =
                (lock(&shared.generation).clone(), self.spec.clone());
            let is_crowded = std::thread::scope(|scope| {
                let follow = || Gathered::follow(&session, &spec, &fresh);
                let engine = std::thread::Builder::new().spawn_scoped(scope, follow)?;
                let is_crowded = self.pump(shared, &session, inlet, existing);
                engine
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                anyhow::Ok(is_crowded?)
            })?;
            if !is_crowded {
                return Ok(());
            }
            existing = self.describe_again(&session);
            (*lock(&shared.generation), inlet) = self.new_generation()?;
        }
    }

    /// Ends with `true` when the session has grown too large.
    fn pump(
        &mut self,
        shared: &Shared,
        session: &Session,
        inlet: Inlet,
        mut records: Vec<u8>,
    ) -> std::io::Result<bool> {
        // Each object comes with a record, so those of the description cannot be more than this.
        let known_objects = perfdata::Records::new(&records, Endian::NATIVE).count() as u32;
        let mut last_look = Instant::now();
        while !shared.is_stopped.load(Relaxed) {
            let has_ended = self.sampler.all_tasks_ended();
            self.sampler.drain(&mut records)?;
            *lock(&shared.tally) = self.sampler.tally();
            if let Some(late) = &self.late_kernel {
                records = without_kernel_samples(&records);
                if late.is_ready() {
                    records.extend(self.sampler.describe_kernel(&self.kernel, &mut Vec::new()));
                    self.late_kernel = None;
                    shared.lacks_kernel.store(false, Relaxed);
                }
            }
            let sink = &mut Sink::new(&mut records, Endian::NATIVE);
            perfdata::record::append(sink, RecordKind::FINISHED_ROUND, 0, |_| ());
            let next = Vec::with_capacity(records.len());
            if inlet.send(std::mem::replace(&mut records, next)).is_err() || has_ended {
                break;
            }
            if last_look.elapsed() > 10 * ROUND {
                last_look = Instant::now();
                if is_crowded(session, known_objects) {
                    return Ok(true);
                }
            }
            self.sampler.wait(ROUND);
        }
        Ok(false)
    }

    /// The children that inherited the events are known only to the session.
    fn describe_again(&mut self, old: &Session) -> Vec<u8> {
        let processes = match self.sampler.processes() {
            None => sys::procfs::processes(),
            Some(_) => {
                let threads = old.timeline().threads();
                let pids: BTreeSet<i32> = threads
                    .iter()
                    .map(|thread| thread.pid)
                    .filter(|pid| *pid > 0)
                    .collect();
                pids.into_iter().collect()
            }
        };
        // Whatever there is to say was said the first time.
        let mut records = self.sampler.describe_kernel(&self.kernel, &mut Vec::new());
        records.extend(self.sampler.describe_processes(&processes, &mut Vec::new()));
        records
    }
}

fn is_crowded(session: &Session, known_objects: u32) -> bool {
    let names = session.timeline().comm_count();
    let catalog = session.catalog();
    // Objects are numbered as they are mapped, whether they get samples or not.
    let objects = catalog
        .objects()
        .iter()
        .map(|entry| entry.object.id())
        .max()
        .unwrap_or(0);
    objects > known_objects.saturating_add(MOST_NEW_OBJECTS)
        || catalog.frames().len() + names > MOST_FRAMES
}
