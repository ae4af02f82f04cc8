//! What the threads of a feed share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profile::Session;
use record::sampling::Tally;
use views::explore::Gathered;

/// One session, and its samples that no refresh has taken yet.
#[derive(Clone)]
pub(super) struct Generation {
    pub session: Arc<Session>,
    pub fresh: Arc<Mutex<Gathered>>,
}

pub(super) struct Shared {
    pub generation: Mutex<Generation>,
    pub tally: Mutex<Tally>,
    pub is_stopped: AtomicBool,
    pub lacks_kernel: AtomicBool,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
