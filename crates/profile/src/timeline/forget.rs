//! Dropping what no sample will ask about, so that memory does not grow with the number of
//! processes that have come and gone.

use base::MachineId;
use hashbrown::HashSet;

use super::space::SpaceId;
use super::{Moment, Timeline};

/// A thread still runs in the kernel for a while after its exit record, so it is kept this long.
pub(crate) const EXIT_GRACE: u64 = 5_000_000_000;
/// Fewer new spaces than this are not worth a search for unused ones.
const LEAST_GROWTH: usize = 1024;

/// A process whose last thread has ended.
pub(super) struct Exit {
    pub time: u64,
    pub pid: i32,
    pub space: SpaceId,
}

impl Timeline {
    /// Takes their maps from the processes that ended long before `now`. This depends only on the
    /// records, so a sample's names do not depend on when memory is freed.
    pub(super) fn expire_processes(&mut self, now: Moment) {
        while let Some(&Exit { time, pid, space }) = self.exits.front()
            && now.time.saturating_sub(time) > EXIT_GRACE
        {
            self.exits.pop_front();
            if !self.threads.has_living(pid)
                && let Some(history) = self.processes.get_mut(&(MachineId::HOST, pid))
                && history.at(Moment::END) == Some(Some(space))
            {
                history.push(now, None);
            }
        }
    }

    /// Whether enough has been added for [`Timeline::forget_spaces`] to pay off.
    pub(crate) fn has_grown(&self) -> bool {
        self.spaces.len() >= self.spaces_kept + LEAST_GROWTH.max(self.spaces_kept / 2)
    }

    /// No sample before `time` is left. What views ask after the pass keeps its answers.
    pub(crate) fn forget_spaces(&mut self, time: u64) {
        let mut firsts = Vec::new();
        for (&id, space) in &self.spaces {
            if space.is_first_with_an_object {
                firsts.push(id);
            }
        }
        self.drop_spaces_before(time, firsts);
    }

    /// For a view that never ends. Drops the threads that ended before `time`, and the spaces that
    /// only they used.
    pub(crate) fn forget_exited(&mut self, time: u64) {
        let living = self.threads.forget_exited(time);
        self.processes.retain(|(_, pid), _| living.contains(pid));
        self.mapped_objects.clear();
        self.drop_spaces_before(time, Vec::new());
    }

    /// Keeps the spaces in `wanted`, those that are in use from `time` on, and their ancestors.
    fn drop_spaces_before(&mut self, time: u64, mut wanted: Vec<SpaceId>) {
        wanted.extend(self.kernels.values());
        self.processes.retain(|_, history| {
            history.forget_before(time);
            let count = wanted.len();
            wanted.extend(history.values().flatten());
            wanted.len() > count
        });

        let mut used = HashSet::new();
        while let Some(id) = wanted.pop() {
            let is_new = used.insert(id);
            if is_new && let Some(origin) = self.spaces.get(&id).and_then(|space| space.origin) {
                wanted.push(origin.space);
            }
        }
        self.spaces.retain(|id, _| used.contains(id));
        self.spaces_kept = self.spaces.len();
    }
}
