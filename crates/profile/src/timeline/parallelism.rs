//! How many threads were running at each moment, from the records of context switches.

use hashbrown::HashSet;
use perfdata::Body;

#[derive(Default)]
pub(crate) struct Parallelism {
    /// A set and not a count, so that a lost record misleads only until its thread's next switch.
    running: HashSet<i32>,
    /// Each time at which the number changed, with the new number.
    history: Vec<(u64, u32)>,
}

impl Parallelism {
    /// `tid` is the thread of the record's sample id.
    pub fn apply(&mut self, body: &Body, tid: i32, time: u64) {
        match body {
            Body::Switch(switch) if switch.out => _ = self.running.remove(&tid),
            Body::Switch(_) if tid > 0 => _ = self.running.insert(tid),
            // A workload is running already when its exec turns the events on.
            Body::Comm(comm) if comm.exec => _ = self.running.insert(comm.tid),
            // No switch follows an exit.
            Body::Exit(task) => _ = self.running.remove(&task.tid),
            _ => return,
        }
        let count = self.running.len().max(1) as u32;
        if count != self.at(time) {
            self.history.push((time, count));
        }
    }

    /// At least 1: the sampled thread.
    pub fn at(&self, time: u64) -> u32 {
        self.history[..self.history.partition_point(|(since, _)| *since <= time)]
            .last()
            .map_or(1, |(_, count)| *count)
    }
}
