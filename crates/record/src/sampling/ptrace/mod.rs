//! Samples without perf events: running threads are stopped with ptrace, one moment at a time.
//!
//! A clock thread looks at every watched thread in `/proc` at the sampling rate (`watcher`), and
//! hands those that run to a pool of tracers (`tracers`). Each of these attaches to one thread,
//! takes a `snapshot`, and detaches. The clock thread turns the snapshots into the records that the
//! kernel would have written (`records`), and [`super::Sampler`] drains them like a ring buffer.
//!
//! Nothing stays attached between samples. A tracer that did would see every fork and `exec`, but
//! would also stop the target at each signal, wake its sleeping threads for signals that it
//! ignores, and lock out debuggers. So new threads and children are found in `/proc` (`discovery`).

mod discovery;
mod event;
mod permission;
mod records;
mod registers;
mod snapshot;
mod tracers;
mod watcher;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use perfdata::EventAttr;

pub(super) use self::event::complete_event;
use self::watcher::Watcher;
use super::tally::Tally;
use crate::error::IoContext;
use crate::target::Scope;
use crate::{Result, Target};

/// What the clock thread and the draining thread share.
#[derive(Default)]
struct Shared {
    /// Whole records that wait to be drained, in time order.
    records: Mutex<Vec<u8>>,
    must_stop: AtomicBool,
    all_tasks_ended: AtomicBool,
}

impl Shared {
    fn records(&self) -> MutexGuard<'_, Vec<u8>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The samples that CPU time called for, and that were not taken.
#[derive(Clone, Copy, Default)]
struct Shortfall {
    /// ptrace was refused.
    untraceable: u64,
    /// The thread was not running whenever the clock looked.
    unobserved: u64,
}

pub(super) struct PtraceSampler {
    shared: Arc<Shared>,
    /// Until `start`.
    watcher: Option<Watcher>,
    clock: Option<JoinHandle<Shortfall>>,
}

impl PtraceSampler {
    pub const CAPACITY: usize = records::MAX_BACKLOG;

    /// Samples are taken while `is_enabled` is set. `workload` is this process's child.
    pub fn new(
        attr: &EventAttr,
        target: &Target,
        scope: &Scope,
        workload: Option<i32>,
        is_enabled: Arc<AtomicBool>,
    ) -> Result<PtraceSampler> {
        let threads = permission::traceable_threads(scope)?;
        let shared = Arc::new(Shared::default());
        let watcher = Watcher::new(attr, &target.tasks, &threads, workload, is_enabled)?;
        Ok(PtraceSampler {
            shared,
            watcher: Some(watcher),
            clock: None,
        })
    }

    /// Call it once the workload runs its command. Later calls do nothing.
    pub fn start(&mut self) -> Result<()> {
        let Some(watcher) = self.watcher.take() else {
            return Ok(());
        };
        let shared = self.shared.clone();
        let builder = thread::Builder::new().name("ptrace-clock".into());
        let clock = builder.spawn(move || watcher.run(&shared));
        self.clock = Some(clock.context(|| "cannot start the sampling thread".into())?);
        Ok(())
    }

    /// Ends the sampling for good, and counts what it fell short by.
    pub fn stop(&mut self, tally: &mut Tally) {
        self.shared.must_stop.store(true, Relaxed);
        if let Some(clock) = self.clock.take() {
            let shortfall = clock.join().expect("the clock thread does not panic");
            tally.untraceable = shortfall.untraceable;
            tally.unobserved = shortfall.unobserved;
        }
    }

    /// Returns how many bytes there were.
    pub fn drain(&mut self, sink: impl FnOnce(&[u8]) -> Result<()>) -> Result<usize> {
        let records = std::mem::take(&mut *self.shared.records());
        if !records.is_empty() {
            sink(&records)?;
        }
        Ok(records.len())
    }

    pub fn all_tasks_ended(&self) -> bool {
        self.shared.all_tasks_ended.load(Relaxed)
    }
}

impl Drop for PtraceSampler {
    fn drop(&mut self) {
        self.shared.must_stop.store(true, Relaxed);
    }
}
