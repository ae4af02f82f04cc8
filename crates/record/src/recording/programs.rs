//! When each pid passed to another program, by a fork or an `exec`.

use std::ops::Range;

use hashbrown::HashMap;
use sys::procfs;

/// A process outlives its first thread if it has others.
pub(super) fn has_ended(pid: i32) -> bool {
    !procfs::is_running(pid) && procfs::threads(pid).len() <= 1
}

/// It takes records in any order.
#[derive(Default)]
pub(super) struct Programs {
    /// By pid, in order.
    starts: HashMap<i32, Vec<u64>>,
    /// The pids and times of the exits in this round, and in the one before.
    exits: [Vec<(i32, u64)>; 2],
}

impl Programs {
    pub fn start(&mut self, pid: i32, time: u64) {
        let starts = self.starts.entry(pid).or_default();
        starts.insert(starts.partition_point(|&start| start < time), time);
    }

    pub fn exit(&mut self, pid: i32, time: u64) {
        self.exits[0].push((pid, time));
    }

    /// From the start of the program that had a pid at `time` to that of the next.
    pub fn life_at(&self, pid: i32, time: u64) -> Range<u64> {
        let starts = self.starts.get(&pid).map_or(&[][..], Vec::as_slice);
        let (begun, later) = starts.split_at(starts.partition_point(|&start| start <= time));
        begun.last().copied().unwrap_or(0)..later.first().copied().unwrap_or(u64::MAX)
    }

    /// Forgets the processes whose records have all come, unless their pid `is_wanted`.
    pub fn end_round(&mut self, is_wanted: impl Fn(i32) -> bool) {
        self.exits.swap(0, 1);
        for (pid, time) in std::mem::take(&mut self.exits[0]) {
            if !is_wanted(pid) && self.life_at(pid, time).end == u64::MAX {
                self.starts.remove(&pid);
            }
        }
    }
}
