//! Threads, and the names that they have had.

use std::borrow::Cow;
use std::sync::Arc;

use base::text::printable;
use hashbrown::{HashMap, HashSet};
use perfdata::Task;

use super::history::{History, Lasting, Moment};

/// A thread's name, or its tid where the recording gives none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CommId {
    Named(u32),
    Unnamed(i32),
}

#[derive(Clone, Debug)]
pub struct ThreadInfo {
    pub pid: i32,
    pub tid: i32,
    pub parent_tid: i32,
    /// Its last name.
    pub comm: CommId,
}

/// All threads that have had one tid. But for the names, it describes the last.
struct Thread {
    pid: i32,
    parent_tid: i32,
    comms: History<CommId>,
    exit_time: Option<u64>,
}

pub(super) struct Threads {
    by_tid: HashMap<i32, Thread>,
    /// By pid: how many threads have not ended. It is never 0.
    living: HashMap<i32, u32>,
    names: Vec<Arc<str>>,
    name_ids: HashMap<Arc<str>, u32>,
}

impl Default for Threads {
    fn default() -> Threads {
        let mut threads = Threads {
            by_tid: HashMap::new(),
            living: HashMap::new(),
            names: Vec::new(),
            name_ids: HashMap::new(),
        };
        threads.rename(0, 0, b"swapper", Moment::default());
        threads
    }
}

impl Threads {
    /// Every [`CommId`] keeps its meaning.
    pub fn forget_all(&mut self) {
        self.by_tid.clear();
        self.living.clear();
        self.rename(0, 0, b"swapper", Moment::default());
    }

    /// Notes that a thread exists.
    fn mention(&mut self, pid: i32, tid: i32) {
        if !self.by_tid.contains_key(&tid) {
            self.revive(pid, tid);
        }
    }

    /// Notes that a thread runs, even if the record of its birth was lost.
    pub fn see_running(&mut self, pid: i32, tid: i32) {
        let known = self.by_tid.get(&tid);
        if known.is_none_or(|thread| thread.exit_time.is_some()) {
            self.revive(pid, tid);
        }
    }

    pub fn rename(&mut self, pid: i32, tid: i32, name: &[u8], moment: Moment) {
        let comm = self.intern(name);
        let pid = self.process_of(tid).unwrap_or(pid);
        self.revive(pid, tid).comms.push(moment, comm);
    }

    pub fn fork(&mut self, task: &Task, moment: Moment) {
        let comm = match self.comm_at(task.parent_tid, moment) {
            CommId::Unnamed(_) => CommId::Unnamed(task.tid),
            inherited => inherited,
        };
        self.mention(task.parent_pid, task.parent_tid);

        let thread = self.revive(task.pid, task.tid);
        thread.parent_tid = task.parent_tid;
        thread.comms.push(moment, comm);
    }

    pub fn exit(&mut self, tid: i32, time: u64) {
        if let Some(thread) = self.by_tid.get_mut(&tid)
            && thread.exit_time.replace(time).is_none()
            && let Some(count) = self.living.get_mut(&thread.pid)
        {
            *count -= 1;
            if *count == 0 {
                self.living.remove(&thread.pid);
            }
        }
    }

    /// Whether a process has a thread that has not ended.
    pub fn has_living(&self, pid: i32) -> bool {
        self.living.contains_key(&pid)
    }

    /// Drops the threads that ended before `time`, and gives the pids of the others.
    pub fn forget_exited(&mut self, time: u64) -> HashSet<i32> {
        self.by_tid
            .retain(|_, thread| thread.exit_time.is_none_or(|exit| exit >= time));
        let mut living = HashSet::new();
        for thread in self.by_tid.values_mut() {
            thread.comms.forget_before(time);
            living.insert(thread.pid);
        }
        living
    }

    pub fn comm_at(&self, tid: i32, moment: Moment) -> CommId {
        self.comm_around(tid, moment).value
    }

    pub fn comm_around(&self, tid: i32, moment: Moment) -> Lasting<CommId> {
        let comm = match self.by_tid.get(&tid) {
            Some(thread) => thread.comms.around(moment),
            None => Lasting::always(None),
        };
        comm.and_then(|comm| Lasting::always(comm.unwrap_or(CommId::Unnamed(tid))))
    }

    pub fn name(&self, comm: CommId) -> Cow<'_, str> {
        match comm {
            CommId::Named(id) => Cow::Borrowed(&self.names[id as usize]),
            CommId::Unnamed(tid) => Cow::Owned(format!(":{tid}")),
        }
    }

    pub fn process_of(&self, tid: i32) -> Option<i32> {
        self.by_tid.get(&tid).map(|thread| thread.pid)
    }

    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    /// By tid.
    pub fn list(&self) -> Vec<ThreadInfo> {
        let mut list = Vec::new();
        for (&tid, thread) in &self.by_tid {
            list.push(ThreadInfo {
                pid: thread.pid,
                tid,
                parent_tid: thread.parent_tid,
                comm: self.comm_at(tid, Moment::END),
            });
        }
        list.sort_by_key(|thread| thread.tid);
        list
    }

    /// Makes `tid` a living thread of `pid`, whatever it was before.
    fn revive(&mut self, pid: i32, tid: i32) -> &mut Thread {
        self.exit(tid, 0);
        *self.living.entry(pid).or_default() += 1;
        let thread = self.by_tid.entry(tid).or_insert_with(|| Thread {
            pid,
            parent_tid: -1,
            comms: History::default(),
            exit_time: None,
        });
        thread.pid = pid;
        thread.exit_time = None;
        thread
    }

    fn intern(&mut self, name: &[u8]) -> CommId {
        let name = printable(name);
        if let Some(&id) = self.name_ids.get(&*name) {
            return CommId::Named(id);
        }
        let id = self.names.len() as u32;
        let name = Arc::<str>::from(name);
        self.names.push(name.clone());
        self.name_ids.insert(name, id);
        CommId::Named(id)
    }
}
