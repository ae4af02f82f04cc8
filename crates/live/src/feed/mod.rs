//! Live samples for `top`. One thread drains the ring buffers, and another runs the engine on what
//! it brings.

mod engine_sink;
mod late_kernel;
mod shared;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use base::{Diagnostic, Endian};
use perfdata::{CpuMode, Form, Header};
use profile::Session;
use record::sampling::{Sampler, Tally};
use symbols::LocalHost;
use symbols::kernel::Running;
use views::explore::{Decay, Gathered};
use views::number::percent;
use views::report::Spec;

use self::engine_sink::Feeder;
use self::late_kernel::LateKernel;
use self::shared::{Shared, lock};
use crate::Error;

/// The first refresh comes early, whatever the delay.
const FIRST_DELAY: Duration = Duration::from_millis(700);

/// What happened between two refreshes.
#[derive(Clone, Copy, Default)]
pub struct Activity {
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

/// Samples that keep coming. Its user waits until [`Feed::due`] and calls [`Feed::refresh`].
pub struct Feed {
    shared: Arc<Shared>,
    /// `None` once it has ended.
    draining_thread: Option<JoinHandle<Result<(), Error>>>,
    decay: Decay,
    delay: Duration,
    last_refresh: Instant,
    next_refresh: Instant,
    /// Refreshes change nothing but the activity.
    pub is_frozen: bool,
    /// Each refresh starts from nothing.
    pub zeroes: bool,
    pub activity: Activity,
}

/// The header that a recording of these events would have.
pub fn header(sampler: &Sampler) -> record::Result<Arc<Header>> {
    let events = sampler.events().clone();
    let features = sampler.features()?;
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
    ) -> Result<Feed, Error> {
        // An event that also tracks maps is on already.
        let started = Instant::now();
        let kernel = Arc::new(Running::new(Arc::new(LocalHost), names.clone()));
        let mut late_kernel = None;
        if sampler.sees_kernel() {
            late_kernel = LateKernel::unless_quick(&kernel)?;
        }
        let lacks_kernel = late_kernel.is_some();
        let mut existing = Vec::new();
        if !lacks_kernel {
            existing = sampler.describe_kernel(&kernel, notes);
        }
        existing.extend(sampler.describe_tasks(notes));

        let feeder = Feeder {
            kernel,
            late_kernel,
            header,
            names,
            spec,
        };
        let (generation, queue) = feeder.new_generation()?;
        let shared = Arc::new(Shared {
            generation: Mutex::new(generation),
            tally: Mutex::default(),
            is_stopped: false.into(),
            lacks_kernel: lacks_kernel.into(),
        });
        sampler.enable()?;
        let theirs = shared.clone();
        let draining_thread = std::thread::Builder::new()
            .spawn(move || feeder.run(sampler, &theirs, queue, existing))?;

        Ok(Feed {
            shared,
            draining_thread: Some(draining_thread),
            decay: Decay::default(),
            delay,
            last_refresh: started,
            next_refresh: Instant::now() + delay.min(FIRST_DELAY),
            is_frozen: false,
            zeroes: false,
            activity: Activity::default(),
        })
    }

    pub fn session(&self) -> Arc<Session> {
        lock(&self.shared.generation).session.clone()
    }

    /// When the next refresh is wanted, if ever.
    pub fn due(&self) -> Option<Instant> {
        if self.activity.has_ended {
            return None;
        }
        Some(self.next_refresh)
    }

    /// Fades `gathered` and adds the new samples. They may belong to a new session, which then
    /// replaces the old.
    pub fn refresh(
        &mut self,
        session: &mut Arc<Session>,
        gathered: &mut Gathered,
    ) -> Result<(), Error> {
        if let Some(thread) = self.draining_thread.take_if(|thread| thread.is_finished()) {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        let generation = lock(&self.shared.generation).clone();
        let fresh = std::mem::take(&mut *lock(&generation.fresh));
        let lacked_kernel = self.activity.lacks_kernel;
        let now = Instant::now();
        self.activity = self.measure(&fresh, now - self.last_refresh);
        self.last_refresh = now;
        self.next_refresh = now + self.delay;

        // The last picture is better than an empty one.
        let is_new_session = !Arc::ptr_eq(session, &generation.session);
        let would_be_empty =
            count_samples(&fresh, None) == 0 && (is_new_session || self.activity.has_ended);
        if self.is_frozen || would_be_empty {
            return Ok(());
        }
        *gathered = if is_new_session || self.zeroes || lacked_kernel {
            fresh
        } else {
            self.decay.blend(gathered, fresh)
        };
        *session = generation.session;
        Ok(())
    }

    fn measure(&self, fresh: &Gathered, elapsed: Duration) -> Activity {
        let before = self.activity.tally;
        let tally = *lock(&self.shared.tally);
        let new_samples = tally.samples - before.samples;
        let all = count_samples(fresh, None);
        Activity {
            samples_a_second: new_samples as f64 / elapsed.as_secs_f64().max(1e-3),
            kernel: percent(count_samples(fresh, Some(CpuMode::Kernel)), all),
            user: percent(count_samples(fresh, Some(CpuMode::User)), all),
            guest_kernel: percent(count_samples(fresh, Some(CpuMode::GuestKernel)), all),
            guest_user: percent(count_samples(fresh, Some(CpuMode::GuestUser)), all),
            lost: tally.all_lost() - before.all_lost(),
            tally,
            has_ended: self.draining_thread.is_none(),
            lacks_kernel: self.shared.lacks_kernel.load(Relaxed),
        }
    }
}

/// In one mode, or in all.
fn count_samples(gathered: &Gathered, mode: Option<CpuMode>) -> u64 {
    let contexts = gathered.profile.contexts();
    let stacks = gathered.profile.stacks();
    stacks
        .filter(|stack| mode.is_none_or(|mode| contexts[stack.context].mode == mode))
        .map(|stack| stack.weight.samples)
        .sum()
}

impl Drop for Feed {
    /// The threads are not waited for: the engine may be in the middle of a download.
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Relaxed);
    }
}
