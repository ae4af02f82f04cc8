//! Live samples for `top`. One thread drains the ring buffers, and another runs the engine on what it brings.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use base::{Diagnostic, Endian};
use perfdata::{Chunk, ChunkSource, CpuMode, Form, Header, RecordKind, Sink};
use profile::Session;
use record::sampling::{Sampler, Tally};
use symbols::kernel::Running;
use symbols::{LocalHost, Recorded, Symbolizer};
use views::explore::{Decay, Gathered};
use views::report::Spec;

const ROUND: Duration = Duration::from_millis(100);
/// While the engine reads a large symbol table, so many rounds wait for it. After that the kernel counts losses.
const WAITING_ROUNDS: usize = 50;
/// The first refresh comes early, whatever the delay.
const FIRST_DELAY: Duration = Duration::from_millis(700);

/// A session keeps every object, function and thread name that it has met. Once it has gained so many, `top` goes on
/// in a new one, which is what bounds its memory on a machine that keeps making new programs.
const MOST_NEW_OBJECTS: u32 = 2_000;
const MOST_FRAMES: usize = 200_000;

/// What happened between two refreshes.
#[derive(Clone, Copy, Default)]
pub struct Pulse {
    pub samples_a_second: f64,
    /// Percent of the new samples.
    pub kernel: f64,
    pub user: f64,
    pub guest_kernel: f64,
    pub guest_user: f64,
    pub lost: u64,
    /// Since the start.
    pub tally: Tally,
    /// All watched tasks have ended, and this refresh has their last samples.
    pub has_ended: bool,
}

/// One session, and its samples that no refresh has taken yet.
#[derive(Clone)]
struct Generation {
    session: Arc<Session>,
    fresh: Arc<Mutex<Gathered>>,
}

struct Shared {
    generation: Mutex<Generation>,
    tally: Mutex<Tally>,
    is_stopped: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Feed {
    shared: Arc<Shared>,
    pump: Option<JoinHandle<anyhow::Result<()>>>,
    decay: Decay,
    delay: Duration,
    last: Instant,
    next: Instant,
    is_frozen: bool,
    /// Each refresh starts from nothing.
    pub zeroes: bool,
    pub pulse: Pulse,
}

/// The header that a recording of these events would have.
pub fn header(sampler: &Sampler) -> record::Result<Arc<Header>> {
    let (events, features) = (sampler.events().clone(), sampler.features()?);
    let attr_size = events[0].attr.size();
    Ok(Arc::new(Header { endian: Endian::NATIVE, form: Form::Pipe, events, attr_size, features }))
}

impl Feed {
    /// Starts the sampler.
    pub fn start(
        mut sampler: Sampler,
        header: Arc<Header>,
        names: symbols::Options,
        spec: Spec,
        delay: Duration,
        notes: &mut Vec<Diagnostic>,
    ) -> anyhow::Result<Feed> {
        let kernel = Running::new(Arc::new(LocalHost), names.clone());
        let existing = sampler.describe(&kernel, notes);
        // Saves the engine from having the kernel format its list again.
        _ = kernel.remember();
        let pump = Pump { sampler, kernel, header, names, spec };
        let (generation, rounds) = pump.new_generation()?;
        let (tally, is_stopped) = Default::default();
        let shared = Arc::new(Shared { generation: Mutex::new(generation), tally, is_stopped });
        pump.sampler.enable()?;
        let theirs = shared.clone();
        let pump = std::thread::Builder::new().spawn(move || pump.run(&theirs, rounds, existing))?;
        let (last, decay, pulse) = (Instant::now(), Decay::default(), Pulse::default());
        let next = last + delay.min(FIRST_DELAY);
        Ok(Feed { shared, pump: Some(pump), decay, delay, last, next, is_frozen: false, zeroes: false, pulse })
    }

    pub fn session(&self) -> Arc<Session> {
        lock(&self.shared.generation).session.clone()
    }

    /// When the next refresh is wanted, if ever.
    pub fn due(&self) -> Option<Instant> {
        (!self.pulse.has_ended).then_some(self.next)
    }

    pub fn is_due(&self) -> bool {
        self.due().is_some_and(|due| due <= Instant::now())
    }

    pub fn toggle_frozen(&mut self) {
        self.is_frozen ^= true;
    }

    /// Fades `gathered` and adds the new samples. They may belong to a new session, which then replaces the old.
    pub fn refresh(&mut self, session: &mut Arc<Session>, gathered: &mut Gathered) -> anyhow::Result<()> {
        if let Some(pump) = self.pump.take_if(|pump| pump.is_finished()) {
            pump.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        let generation = lock(&self.shared.generation).clone();
        let (fresh, tally) = (std::mem::take(&mut *lock(&generation.fresh)), *lock(&self.shared.tally));
        let (now, before, has_ended) = (Instant::now(), self.pulse.tally, self.pump.is_none());
        let count = |is_it: &dyn Fn(CpuMode) -> bool| -> u64 {
            let stacks = fresh.profile.stacks().filter(|stack| is_it(fresh.profile.contexts()[stack.context].mode));
            stacks.map(|stack| stack.weight.samples).sum()
        };
        let all = count(&|_| true);
        let share = |wanted| views::number::percent(count(&|mode| mode == wanted), all);
        self.pulse = Pulse {
            samples_a_second: (tally.samples - before.samples) as f64 / (now - self.last).as_secs_f64().max(1e-3),
            kernel: share(CpuMode::Kernel),
            user: share(CpuMode::User),
            guest_kernel: share(CpuMode::GuestKernel),
            guest_user: share(CpuMode::GuestUser),
            lost: (tally.lost + tally.dropped) - (before.lost + before.dropped),
            tally,
            has_ended,
        };
        (self.last, self.next) = (now, now + self.delay);
        let is_new = !Arc::ptr_eq(session, &generation.session);
        if self.is_frozen || all == 0 && (is_new || has_ended) {
            return Ok(());
        }
        *gathered = if is_new || self.zeroes { fresh } else { self.decay.blend(gathered, fresh) };
        *session = generation.session;
        Ok(())
    }

    /// For a status line.
    pub fn status(&self) -> String {
        let Pulse { samples_a_second, lost, tally, has_ended, .. } = self.pulse;
        let state = match (has_ended, self.is_frozen) {
            (true, _) => "the tasks have ended".into(),
            (_, true) => "frozen (f)".into(),
            _ => format!("{samples_a_second:.0}/s{}", if self.zeroes { " [z]" } else { "" }),
        };
        format!("{state} · lost: {lost}/{}", tally.lost + tally.dropped)
    }
}

impl Drop for Feed {
    /// The threads are not waited for: the engine may be in the middle of a download.
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Relaxed);
    }
}

struct Rounds(Receiver<Vec<u8>>);

impl ChunkSource for Rounds {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, perfdata::Error> {
        Ok(self.0.recv().ok().map(|records| Chunk::new(records, Endian::NATIVE, 0)))
    }
}

type Inlet = mpsc::SyncSender<Vec<u8>>;

struct Pump {
    sampler: Sampler,
    kernel: Running,
    header: Arc<Header>,
    names: symbols::Options,
    spec: Spec,
}

impl Pump {
    fn new_generation(&self) -> Result<(Generation, Inlet), symbols::Error> {
        let recorded = Recorded { live: true, ..profile::recorded(&self.header) };
        let symbolizer = Symbolizer::new(Arc::new(LocalHost), self.names.clone(), recorded)?;
        let (inlet, rounds) = mpsc::sync_channel(WAITING_ROUNDS);
        let session =
            Session::new("the live samples".into(), self.header.clone(), Box::new(Rounds(rounds)), symbolizer);
        Ok((Generation { session: session.into(), fresh: Arc::default() }, inlet))
    }

    fn run(mut self, shared: &Shared, mut inlet: Inlet, mut existing: Vec<u8>) -> anyhow::Result<()> {
        loop {
            let (Generation { session, fresh }, spec) = (lock(&shared.generation).clone(), self.spec.clone());
            let is_crowded = std::thread::scope(|scope| {
                let follow = || Gathered::follow(&session, &spec, &fresh);
                let engine = std::thread::Builder::new().spawn_scoped(scope, follow)?;
                let is_crowded = self.pump(shared, &session, inlet, existing);
                engine.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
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
                let pids: BTreeSet<i32> = threads.iter().map(|thread| thread.pid).filter(|pid| *pid > 0).collect();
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
    let objects = catalog.objects().iter().map(|entry| entry.object.id()).max().unwrap_or(0);
    objects > known_objects.saturating_add(MOST_NEW_OBJECTS) || catalog.frames().len() + names > MOST_FRAMES
}
