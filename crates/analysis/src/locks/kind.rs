//! The kinds of the kernel's locks, and the functions that implement them.

use base::glob;

const SPIN: u32 = 1;
const READ: u32 = 1 << 1;
const WRITE: u32 = 1 << 2;
const REAL_TIME: u32 = 1 << 3;
const PER_CPU: u32 = 1 << 4;
const MUTEX: u32 = 1 << 5;

/// By the flags of `lock:contention_begin`, with perf's names.
const KINDS: [(u32, &str); 13] = [
    (0, "semaphore"),
    (SPIN, "spinlock"),
    (SPIN | READ, "rwlock:R"),
    (SPIN | WRITE, "rwlock:W"),
    (READ, "rwsem:R"),
    (WRITE, "rwsem:W"),
    (REAL_TIME, "rt-mutex"),
    (REAL_TIME | READ, "rwlock-rt:R"),
    (REAL_TIME | WRITE, "rwlock-rt:W"),
    (PER_CPU | READ, "pcpu-sem:R"),
    (PER_CPU | WRITE, "pcpu-sem:W"),
    (MUTEX, "mutex"),
    (MUTEX | SPIN, "mutex"),
];

/// The locks' own code, and that of tracing, which some architectures leave in a call chain.
const LOCKING_CODE: &str = "
    *queued_*_lock_slowpath* raw_*_lock* raw_*_trylock* do_raw_* osq_lock arch_*_lock_* lock_acquire*
    lock_contended mutex_lock* mutex_trylock* ww_mutex_* rt_mutex_* rt_spin_lock* rt_read_lock*
    rt_write_lock* rtlock_* rwbase_* rwsem_* down down_read* down_write* down_common
    down_interruptible down_killable down_timeout percpu_down_* percpu_rwsem_*
    perf_trace_* perf_tp_event traceiter_* trace_contention_*";

/// Such as `rwsem:R`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(pub &'static str);

impl Kind {
    pub(super) const UNKNOWN: Kind = Kind("unknown");

    pub(super) fn of_flags(flags: u32) -> Kind {
        let row = KINDS.iter().find(|(its_flags, _)| *its_flags == flags);
        row.map_or(Kind::UNKNOWN, |(_, name)| Kind(name))
    }

    /// The kinds that a word stands for: `rwsem` is both `rwsem:R` and `rwsem:W`.
    pub fn named(word: &str) -> Vec<Kind> {
        let all = KINDS.iter().map(|(_, name)| Kind(name));
        all.filter(|kind| kind.0 == word || kind.family() == word)
            .collect()
    }

    pub fn families() -> Vec<&'static str> {
        let mut names: Vec<_> = KINDS.iter().map(|(_, name)| Kind(name).family()).collect();
        names.dedup();
        names
    }

    /// Without the way in which it was taken.
    pub fn family(self) -> &'static str {
        self.0.split(':').next().unwrap_or(self.0)
    }

    /// A mutex reports each change between spinning and sleeping as another beginning.
    pub(super) fn begins_repeatedly(self) -> bool {
        self.0 == "mutex"
    }
}

pub(super) fn is_locking_code(function: &str) -> bool {
    // The scheduler's wrapper says which lock it is, and perf shows it too.
    if function.starts_with("raw_spin_rq_") {
        return false;
    }
    let stem = function.trim_start_matches('_');
    let stem = stem.split('.').next().unwrap_or(stem);
    let mut patterns = LOCKING_CODE.split_ascii_whitespace();
    patterns.any(|pattern| glob::matches(pattern.as_bytes(), stem.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_of_locks_are_no_locking_code() {
        let locking = "native_queued_spin_lock_slowpath __pv_queued_spin_lock_slowpath \
            queued_read_lock_slowpath _raw_spin_lock_irqsave _raw_write_lock_irq \
            __mutex_lock.constprop.0 __mutex_lock_slowpath rwsem_down_write_slowpath __down \
            down_write_killable __percpu_down_read perf_trace_contention_begin";
        assert!(locking.split(' ').all(is_locking_code));
        let users = "pipe_write lock_mm_and_find_vma download_firmware raw_sendmsg lockref_get \
            raw_spin_rq_lock_nested folio_lruvec_lock_irqsave";
        assert!(!users.split(' ').any(is_locking_code));
    }
}
