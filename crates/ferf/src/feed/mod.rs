//! Live samples for `top`. One thread drains the ring buffers, and another runs the engine on what it brings.

mod late_kernel;
mod pump;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use base::{Diagnostic, Endian};
use late_kernel::LateKernel;
use perfdata::{CpuMode, Form, Header};
use profile::Session;
use pump::Pump;
use record::sampling::{Sampler, Tally};
use symbols::LocalHost;
use symbols::kernel::Running;
use views::explore::{Decay, Gathered};
use views::report::Spec;

/// The first refresh comes early, whatever the delay.
const FIRST_DELAY: Duration = Duration::from_millis(700);
pub const LACKS_KERNEL: &str = "user samples only, until kallsyms is read";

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
    /// The kernel's samples are left out so far.
    pub lacks_kernel: bool,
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
    lacks_kernel: AtomicBool,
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
    Ok(Arc::new(Header {
        endian: Endian::NATIVE,
        form: Form::Pipe,
        events,
        attr_size,
        features,
    }))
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
        // An event that also tracks maps is on already.
        let last = Instant::now();
        let kernel = Arc::new(Running::new(Arc::new(LocalHost), names.clone()));
        let late_kernel = if sampler.sees_kernel() {
            LateKernel::unless_quick(&kernel)?
        } else {
            None
        };
        let existing = match late_kernel {
            Some(_) => sampler.describe_tasks(notes),
            None => sampler.describe(&kernel, notes),
        };
        let lacks_kernel = late_kernel.is_some().into();
        let pump = Pump {
            sampler,
            kernel,
            late_kernel,
            header,
            names,
            spec,
        };
        let (generation, rounds) = pump.new_generation()?;
        let (tally, is_stopped) = Default::default();
        let shared = Arc::new(Shared {
            generation: Mutex::new(generation),
            tally,
            is_stopped,
            lacks_kernel,
        });
        pump.sampler.enable()?;
        let theirs = shared.clone();
        let pump =
            std::thread::Builder::new().spawn(move || pump.run(&theirs, rounds, existing))?;
        let (decay, pulse) = (Decay::default(), Pulse::default());
        let next = Instant::now() + delay.min(FIRST_DELAY);
        Ok(Feed {
            shared,
            pump: Some(pump),
            decay,
            delay,
            last,
            next,
            is_frozen: false,
            zeroes: false,
            pulse,
        })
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
    pub fn refresh(
        &mut self,
        session: &mut Arc<Session>,
        gathered: &mut Gathered,
    ) -> anyhow::Result<()> {
        if let Some(pump) = self.pump.take_if(|pump| pump.is_finished()) {
            pump.join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        let generation = lock(&self.shared.generation).clone();
        let (fresh, tally) = (
            std::mem::take(&mut *lock(&generation.fresh)),
            *lock(&self.shared.tally),
        );
        let (now, before, has_ended) = (Instant::now(), self.pulse.tally, self.pump.is_none());
        let lacked_kernel = self.pulse.lacks_kernel;
        let count = |is_it: &dyn Fn(CpuMode) -> bool| -> u64 {
            let stacks = fresh
                .profile
                .stacks()
                .filter(|stack| is_it(fresh.profile.contexts()[stack.context].mode));
            stacks.map(|stack| stack.weight.samples).sum()
        };
        let all = count(&|_| true);
        let share = |wanted| views::number::percent(count(&|mode| mode == wanted), all);
        self.pulse = Pulse {
            samples_a_second: (tally.samples - before.samples) as f64
                / (now - self.last).as_secs_f64().max(1e-3),
            kernel: share(CpuMode::Kernel),
            user: share(CpuMode::User),
            guest_kernel: share(CpuMode::GuestKernel),
            guest_user: share(CpuMode::GuestUser),
            lost: (tally.lost + tally.dropped) - (before.lost + before.dropped),
            tally,
            has_ended,
            lacks_kernel: self.shared.lacks_kernel.load(Relaxed),
        };
        (self.last, self.next) = (now, now + self.delay);
        let is_new = !Arc::ptr_eq(session, &generation.session);
        if self.is_frozen || all == 0 && (is_new || has_ended) {
            return Ok(());
        }
        *gathered = if is_new || self.zeroes || lacked_kernel {
            fresh
        } else {
            self.decay.blend(gathered, fresh)
        };
        *session = generation.session;
        Ok(())
    }

    /// For a status line.
    pub fn status(&self) -> String {
        let Pulse {
            samples_a_second,
            lost,
            tally,
            has_ended,
            ..
        } = self.pulse;
        let state = match (has_ended, self.is_frozen) {
            (true, _) => "the tasks have ended".into(),
            (_, true) => "frozen (f)".into(),
            _ if self.pulse.lacks_kernel => LACKS_KERNEL.into(),
            _ => format!(
                "{samples_a_second:.0}/s{}",
                if self.zeroes { " [z]" } else { "" }
            ),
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
