//! What a [`super::Ledger`] is told, and what it makes of that.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use base::Arch;
use perfdata::sample::marker;
use perfdata::wall::{Activity, State, Waker};
use perfdata::{Body, CpuMode, SampleId};

use super::cause::{Cause, Clue, Facts};
use crate::unwind::NO_STACK;

/// The innermost user frames, this many, are searched for a library's well-known functions.
pub(crate) const USER_FRAMES_SEARCHED: usize = 16;

/// A stack, and for that of a wait its cause.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub(super) mode: CpuMode,
    pub(super) ip: u64,
    /// With its markers, as in a sample.
    pub(super) chain: Vec<u64>,
    pub(super) cause: Cause,
    /// Equal for stacks with the same kernel part, which all wait in the same state.
    pub kernel_path: Option<u64>,
}

impl Place {
    pub fn running(mode: CpuMode, ip: u64, chain: Vec<u64>) -> Arc<Place> {
        Arc::new(Place {
            mode,
            ip,
            chain,
            cause: Cause::default(),
            kernel_path: None,
        })
    }

    /// For a wait whose stack cannot be had.
    pub fn without_stack(facts: Facts) -> Arc<Place> {
        Arc::new(Place {
            mode: CpuMode::User,
            ip: NO_STACK,
            chain: vec![marker::USER, NO_STACK],
            cause: Cause::deduce(&[], facts, None),
            kernel_path: None,
        })
    }

    /// `clue_at` is given a mode and an address within an instruction. `find_facts` is given the
    /// clues. `None` for a chain without addresses.
    pub fn waiting(
        mut chain: Vec<u64>,
        arch: Option<Arch>,
        mut clue_at: impl FnMut(CpuMode, u64) -> Clue,
        find_facts: impl FnOnce(&[Clue]) -> Facts,
    ) -> Option<Arc<Place>> {
        let user_start = chain.iter().position(|&word| word == marker::USER);
        let (kernel, user) = chain.split_at(user_start.unwrap_or(chain.len()));
        let kernel = kernel.strip_prefix(&[marker::KERNEL]).unwrap_or_default();
        let user = user.get(1..).unwrap_or_default();

        let mut clues = Vec::new();
        for (mode, addresses) in [
            (CpuMode::Kernel, kernel),
            (CpuMode::User, &user[..user.len().min(USER_FRAMES_SEARCHED)]),
        ] {
            for (index, address) in addresses.iter().enumerate() {
                clues.push(clue_at(mode, address.wrapping_sub((index > 0).into())));
            }
        }
        let mut kernel_path = None;
        if !kernel.is_empty() {
            kernel_path = Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(kernel));
        }

        // The leaf is then where the thread waits, as in `wchan`.
        let in_scheduler = clues
            .iter()
            .take_while(|&&it| it == Clue::Scheduler)
            .count();
        let (mode, ip, cut) = match (kernel.get(in_scheduler), user.first()) {
            (Some(&ip), _) => (CpuMode::Kernel, ip, 1..1 + in_scheduler),
            (None, Some(&ip)) => (CpuMode::User, ip, 0..user_start.unwrap_or(0)),
            (None, None) => (CpuMode::Kernel, *kernel.first()?, 0..0),
        };
        chain.drain(cut);
        Some(Arc::new(Place {
            mode,
            ip,
            chain,
            cause: Cause::deduce(&clues, find_facts(&clues), arch),
            kernel_path,
        }))
    }
}

/// A waker, and if that is a thread, its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub waker: Waker,
    pub pid: i32,
}

impl Source {
    /// Of a wakeup's tracepoint, which has these `common_flags`.
    pub fn of_wakeup(pid: i32, tid: i32, flags: u64) -> Source {
        const HARD_INTERRUPT: u64 = 0x08 | 0x40;
        const SOFT_INTERRUPT: u64 = 0x10;
        let waker = if flags & HARD_INTERRUPT != 0 {
            Waker::Interrupt
        } else if flags & SOFT_INTERRUPT != 0 {
            Waker::SoftInterrupt
        } else {
            return Source {
                waker: Waker::Thread(tid),
                pid,
            };
        };
        Source { waker, pid: 0 }
    }
}

/// Something that happened to one thread, or was found out about it.
#[derive(Clone, Debug)]
pub enum Step {
    /// It was there before the recording.
    Exists,
    Born,
    Exec,
    Exit,
    /// It no longer exists, though no record said so.
    Gone,
    SwitchedIn,
    SwitchedOut {
        preempted: bool,
    },
    /// A sample of its time on a CPU.
    Sampled(Arc<Place>),
    /// The stack with which it is about to be switched out.
    Leaving(Arc<Place>),
    /// With the waker's stack, if that was taken.
    Woken(Source, Option<Arc<Place>>),
    /// It was looked at from the time `since` on. That counts only if it did not run meanwhile.
    Seen {
        since: u64,
        state: State,
        place: Option<Arc<Place>>,
    },
    /// The kernel's sum of all its waits for a CPU.
    QueueTime(u64),
}

impl Step {
    /// What a record that is no sample says, and of which thread. `at` is its sample id.
    pub fn of_record(body: &Body, at: SampleId) -> Option<(SampleId, Step)> {
        let (pid, tid, step) = match body {
            Body::Switch(switch) if switch.out => {
                let preempted = switch.preempted;
                (at.pid, at.tid, Step::SwitchedOut { preempted })
            }
            Body::Switch(_) => (at.pid, at.tid, Step::SwitchedIn),
            // perf describes the tasks that exist already by forks without a time.
            Body::Fork(task) if !task.synthesized && at.time > 0 => {
                (task.pid, task.tid, Step::Born)
            }
            Body::Comm(comm) if comm.exec && at.time > 0 => (comm.pid, comm.tid, Step::Exec),
            Body::Exit(task) => (task.pid, task.tid, Step::Exit),
            _ => return None,
        };
        Some((SampleId { pid, tid, ..at }, step))
    }
}

/// One sample to be.
pub(super) struct Span {
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    pub end: u64,
    pub length: u64,
    pub activity: Activity,
    pub place: Option<Arc<Place>>,
}

/// What a recording holds, and what is to be made of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// Only the time from falling asleep to running again is wanted.
    pub only_off_cpu: bool,
    /// Some stacks come as [`Step::Leaving`].
    pub has_switch_stacks: bool,
    /// Every wakeup comes as [`Step::Woken`].
    pub has_all_wakeups: bool,
    /// The time between two samples, where those are taken only in user code.
    pub user_sample_period: Option<u64>,
}
