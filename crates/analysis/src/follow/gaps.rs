//! The stretches of time in which a CPU's events were lost.
//!
//! The kernel reports a loss only when it is over, and the other CPUs go on meanwhile. So items
//! wait in a queue, in which the start of a gap can still be marked when its end is read.

use std::collections::VecDeque;

/// A gap is known from its start if fewer items than this follow during it.
const LOOKAHEAD: usize = 1 << 15;
/// The kernel's own limit.
const MOST_CPUS: usize = 8192;

/// The records that name no CPU, or an impossible one, share a slot.
fn slot_of(cpu: i32) -> usize {
    (cpu as u32 as usize).min(MOST_CPUS)
}

#[derive(Default)]
pub struct Gaps {
    open: usize,
    last_end: Option<u64>,
}

impl Gaps {
    /// Whether events may be missing between `time` and now. The start and the end of something
    /// that spans a gap need not belong together.
    #[inline]
    pub fn since(&self, time: u64) -> bool {
        self.open > 0 || self.last_end.is_some_and(|end| end > time)
    }

    pub(super) fn open(&mut self) {
        self.open += 1;
    }

    pub(super) fn close(&mut self, time: u64) {
        self.open = self.open.saturating_sub(1);
        self.last_end = self.last_end.max(Some(time));
    }
}

pub(super) struct Waiting<T> {
    pub item: T,
    /// It is its CPU's last before a loss.
    pub gap_follows: bool,
}

pub(super) struct Lookahead<T> {
    queue: VecDeque<Waiting<T>>,
    /// How many items have left the queue.
    popped: usize,
    /// How many had been pushed at [`Lookahead::mark_end`].
    mark: usize,
    /// By CPU: the number of its last item, counted from the first that was ever pushed.
    last_of_cpu: Vec<Option<usize>>,
}

impl<T> Default for Lookahead<T> {
    fn default() -> Self {
        Lookahead {
            queue: VecDeque::new(),
            popped: 0,
            mark: 0,
            last_of_cpu: vec![None; MOST_CPUS + 1],
        }
    }
}

impl<T> Lookahead<T> {
    #[inline(always)]
    pub fn push(&mut self, cpu: i32, item: T) {
        self.last_of_cpu[slot_of(cpu)] = Some(self.popped + self.queue.len());
        self.queue.push_back(Waiting {
            item,
            gap_follows: false,
        });
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Waiting<T>> {
        let oldest = self.queue.pop_front()?;
        self.popped += 1;
        Some(oldest)
    }

    pub fn mark_end(&mut self) {
        self.mark = self.popped + self.queue.len();
    }

    pub fn has_items_before_mark(&self) -> bool {
        self.popped < self.mark
    }

    pub fn is_full(&self) -> bool {
        self.queue.len() == LOOKAHEAD
    }

    /// Notes that a gap follows the CPU's last item. Returns false if none of its items waits.
    pub fn mark_last_of(&mut self, cpu: i32) -> bool {
        let last = self.last_of_cpu[slot_of(cpu)];
        let Some(index) = last.and_then(|last| last.checked_sub(self.popped)) else {
            return false;
        };
        self.queue[index].gap_follows = true;
        true
    }
}
