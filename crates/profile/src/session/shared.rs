//! A lock whose readers make way for a writer.
//!
//! With a plain `RwLock`, a worker that ends one job starts the next before the woken writer has
//! run. The writer then waits until the queue is empty, and half of the work is done on one thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

#[derive(Default)]
pub(crate) struct Shared<T> {
    value: RwLock<T>,
    /// Held by a writer while it waits.
    turnstile: Mutex<()>,
    wanted: AtomicBool,
}

impl<T> Shared<T> {
    /// A reader that sees this should let go soon.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.wanted.load(Ordering::Relaxed)
    }

    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        if self.is_wanted() {
            drop(self.turnstile.lock());
        }
        self.value.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        let _first_in_line = self.turnstile.lock();
        self.wanted.store(true, Ordering::Relaxed);
        let value = self.value.write().unwrap_or_else(PoisonError::into_inner);
        self.wanted.store(false, Ordering::Relaxed);
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_comes_straight_back_waits_for_the_writer() {
        let shared = Shared::<u32>::default();
        for round in 1..=100 {
            let reading = shared.read();
            std::thread::scope(|scope| {
                scope.spawn(|| *shared.write() += 1);
                while !shared.is_wanted() {
                    std::thread::yield_now();
                }
                drop(reading);
                assert_eq!(*shared.read(), round);
            });
        }
    }
}
