//! What threads did between their samples, for the formats that draw time: their states, and the
//! calls that hardware trace shows.

pub mod calls;
pub mod spans;
pub mod states;

use profile::{CommId, Resolver, Selection, Timeline};

/// A thread, with the name that it had at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread<Name = u32> {
    pub pid: i32,
    pub tid: i32,
    /// For a sink, a function of its legend.
    pub comm: Name,
}

/// A thread as the engine's workers know it.
pub type Task = Thread<CommId>;

impl Task {
    /// At the visited record. Unless its process is known, it stands for one of its own.
    pub fn with_tid(tid: i32, resolver: &Resolver) -> Task {
        Task {
            pid: resolver.timeline.process_of(tid).unwrap_or(tid),
            tid,
            comm: resolver.comm_of(tid),
        }
    }

    pub fn is_selected(&self, selection: &Selection, timeline: &Timeline) -> bool {
        (selection.pids.is_empty() || selection.pids.contains(&self.pid))
            && (selection.tids.is_empty() || selection.tids.contains(&self.tid))
            && (selection.comms.is_none() || selection.admits_comm(&timeline.comm_name(self.comm)))
    }
}
