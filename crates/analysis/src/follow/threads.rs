//! The threads of a recording. A tid that is used again is another thread.

use std::ops::Index;

use base::text::{printable, until_nul};
use hashbrown::HashMap;

/// Numbers threads in the order in which they appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(u32);

#[derive(Debug)]
pub struct Thread {
    /// -1 where only a tracepoint's field has mentioned the thread.
    pub pid: i32,
    pub tid: i32,
    /// -1 where it is not known.
    pub parent_tid: i32,
    /// Its latest, and safe to print. As in perf, `:TID` stands in for one that is not known.
    pub name: Box<str>,
    is_named: bool,
}

const RECENT: usize = 1024;

pub struct Threads {
    all: Vec<Thread>,
    /// The latest thread of each tid.
    by_tid: HashMap<i32, ThreadId>,
    /// A cache of that, by the lowest bits of the tid: each event looks up one or two threads.
    recent: Box<[Option<ThreadId>; RECENT]>,
}

impl Default for Threads {
    fn default() -> Threads {
        Threads {
            all: Vec::new(),
            by_tid: HashMap::new(),
            recent: Box::new([None; RECENT]),
        }
    }
}

impl Threads {
    /// The thread that has this tid now. `pid` may be -1.
    #[inline]
    pub(crate) fn find(&mut self, pid: i32, tid: i32) -> ThreadId {
        let id = match self.recent[tid as usize % RECENT] {
            Some(id) if self[id].tid == tid => id,
            _ => self.look_up(pid, tid),
        };
        let thread = &mut self.all[id.0 as usize];
        if thread.pid == -1 {
            thread.pid = pid;
        }
        id
    }

    fn look_up(&mut self, pid: i32, tid: i32) -> ThreadId {
        let Some(&id) = self.by_tid.get(&tid) else {
            return self.add(pid, tid);
        };
        self.recent[tid as usize % RECENT] = Some(id);
        id
    }

    /// Like [`Threads::find`], with a name from a tracepoint for a thread that no record has named.
    #[inline]
    pub(crate) fn find_traced(&mut self, tid: i32, name: &[u8]) -> ThreadId {
        let id = self.find(-1, tid);
        if !self[id].is_named && !until_nul(name).is_empty() {
            self.rename(-1, tid, until_nul(name));
        }
        id
    }

    pub(super) fn rename(&mut self, pid: i32, tid: i32, name: &[u8]) {
        let id = self.find(pid, tid);
        let thread = &mut self.all[id.0 as usize];
        thread.name = printable(name).into();
        thread.is_named = true;
    }

    pub(super) fn fork(&mut self, pid: i32, tid: i32, parent: ThreadId) {
        let child = self.add(pid, tid).0 as usize;
        self.all[child].parent_tid = self[parent].tid;
        if self[parent].is_named {
            self.all[child].name = self[parent].name.clone();
            self.all[child].is_named = true;
        }
    }

    fn add(&mut self, pid: i32, tid: i32) -> ThreadId {
        let id = ThreadId(self.all.len() as u32);
        let is_idle = tid == 0;
        self.all.push(Thread {
            pid: if is_idle { 0 } else { pid },
            tid,
            parent_tid: -1,
            name: if is_idle {
                "swapper".into()
            } else {
                format!(":{tid}").into()
            },
            is_named: is_idle,
        });
        self.by_tid.insert(tid, id);
        self.recent[tid as usize % RECENT] = Some(id);
        id
    }
}

impl Index<ThreadId> for Threads {
    type Output = Thread;

    #[inline]
    fn index(&self, id: ThreadId) -> &Thread {
        &self.all[id.0 as usize]
    }
}

/// An analysis's own state for each thread.
#[derive(Default)]
pub(crate) struct ByThread<T>(Vec<T>);

impl<T: Default> ByThread<T> {
    #[inline]
    pub fn of(&mut self, id: ThreadId) -> &mut T {
        let index = id.0 as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, T::default);
        }
        &mut self.0[index]
    }

    pub fn into_entries(self) -> impl Iterator<Item = (ThreadId, T)> {
        (0..).map(ThreadId).zip(self.0)
    }
}
