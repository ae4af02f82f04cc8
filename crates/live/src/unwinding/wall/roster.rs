//! The threads that are followed, and which of them are worth looking at.
//!
//! It goes by the newest records, which the ledger has yet to put in order. A look that comes too
//! late is only wasted: the ledger checks each against the switches.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use perfdata::SampleId;
use profile::wall::Step;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Stack,
    /// The kernel has given the stack, but no thread was seen to wait on that path yet.
    State,
}

/// A thread to look at.
#[derive(Clone, Copy)]
pub(super) struct Look {
    pub pid: i32,
    pub tid: i32,
    pub need: Need,
}

/// What is missing of a wait, and the time from which a look for it is worth it.
#[derive(Clone, Copy)]
struct Wanted {
    need: Need,
    from: u64,
}

struct Member {
    pid: i32,
    last_switch: u64,
    /// What will be missing of its next wait.
    next_need: Option<Need>,
    /// It has an entry in [`Roster::due`].
    wanted: Option<Wanted>,
}

#[derive(Default)]
pub(super) struct Roster {
    members: HashMap<i32, Member>,
    /// Tids, by the time from which a look is worth it.
    due: BTreeSet<(u64, i32)>,
    /// Those that have had a CPU again since this was last taken.
    woken: HashSet<i32>,
    /// Where the kernel takes stacks, short waits get theirs from it, and a look is only for those
    /// that last this long. Otherwise it is 0, and a thread that sleeps often is looked at whatever
    /// its last record says: by now it may be in a wait that is over before its records come.
    pub shortest_read: u64,
}

impl Roster {
    pub fn process_of(&self, tid: i32) -> Option<i32> {
        self.members.get(&tid).map(|member| member.pid)
    }

    pub fn see(&mut self, at: SampleId, step: &Step) {
        if at.tid <= 0 {
            return;
        }
        match step {
            Step::Exit | Step::Gone => {
                self.cancel_look(at.tid);
                self.members.remove(&at.tid);
                self.woken.remove(&at.tid);
            }
            Step::Born | Step::Exec | Step::Exists => {
                self.member(at).pid = at.pid;
                self.woken.insert(at.tid);
            }
            Step::SwitchedIn | Step::SwitchedOut { .. } => self.switch(at, step),
            _ => {}
        }
    }

    /// The kernel has taken the stack of the thread's next wait.
    pub fn note_stack(&mut self, at: SampleId, is_state_known: bool) {
        if let Some(member) = self.members.get_mut(&at.tid) {
            member.next_need = if is_state_known {
                None
            } else {
                Some(Need::State)
            };
        }
    }

    fn member(&mut self, at: SampleId) -> &mut Member {
        self.members.entry(at.tid).or_insert(Member {
            pid: at.pid,
            last_switch: 0,
            next_need: Some(Need::Stack),
            wanted: None,
        })
    }

    fn switch(&mut self, at: SampleId, step: &Step) {
        let member = self.member(at);
        if at.time < member.last_switch {
            return;
        }
        member.last_switch = at.time;
        let need = member.next_need.replace(Need::Stack);
        match (step, need) {
            (Step::SwitchedOut { preempted: false }, Some(Need::Stack)) => {
                self.want(at.tid, Need::Stack, at.time + self.shortest_read);
            }
            (Step::SwitchedOut { preempted: false }, Some(Need::State)) => {
                self.want(at.tid, Need::State, at.time);
            }
            _ if self.shortest_read > 0 => self.cancel_look(at.tid),
            _ => {}
        }
        if matches!(step, Step::SwitchedIn) {
            self.woken.insert(at.tid);
        }
    }

    /// It replaces what was wanted of the thread before.
    fn want(&mut self, tid: i32, need: Need, from: u64) {
        let Some(member) = self.members.get_mut(&tid) else {
            return;
        };
        if let Some(earlier) = member.wanted.replace(Wanted { need, from }) {
            self.due.remove(&(earlier.from, tid));
        }
        self.due.insert((from, tid));
    }

    fn cancel_look(&mut self, tid: i32) {
        if let Some(member) = self.members.get_mut(&tid)
            && let Some(wanted) = member.wanted.take()
        {
            self.due.remove(&(wanted.from, tid));
        }
    }

    /// For when their stacks are not known, whatever their switches have said.
    pub fn want_all(&mut self) {
        let tids: Vec<i32> = self.members.keys().copied().collect();
        for tid in tids {
            self.want(tid, Need::Stack, 0);
        }
    }

    /// The one that has waited longest.
    pub fn next_look(&mut self, now: u64) -> Option<Look> {
        let &(from, tid) = self.due.first()?;
        if from > now {
            return None;
        }
        self.due.pop_first();
        let member = self.members.get_mut(&tid)?;
        let need = member.wanted.take()?.need;
        Some(Look {
            pid: member.pid,
            tid,
            need,
        })
    }

    pub fn take_woken(&mut self, most: usize) -> Vec<i32> {
        self.woken.extract_if(|_| true).take(most).collect()
    }
}
