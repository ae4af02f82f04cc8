//! Samples that stand for a span of a thread's life, running or waiting.
//!
//! They are ordinary samples, so perf reads them: the period is the span in nanoseconds, and the
//! time is its end. What the thread did is one word, an [`Activity`], in the field that other
//! events use for transactions. Raw data would not do: perf gives that a layout of its own in
//! `offcpu-time`.

use base::Arch;

use crate::attr::{SW_BPF_OUTPUT, SW_CPU_CLOCK, TYPE_SOFTWARE};
use crate::{AttrFlags, Event, EventAttr, Sample, SampleType};

/// `ferf` and version 1 of the activity's layout, in the attribute's `config1`. The role is added.
const MARK: u64 = 0x6665_7266_0001_0000;

/// What an event of such samples accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Each thread's whole life.
    WallClock = 1,
    /// The time from falling asleep to running again, as perf's `offcpu-time`.
    OffCpu = 2,
    /// A sample has the thread and the stack that ended a wait, and the length of that wait.
    Wakeups = 3,
}

impl Role {
    pub const FIELD: SampleType = SampleType::TRANSACTION;

    /// `None` for any other event, and for one of a later version.
    #[inline]
    pub fn of(attr: &EventAttr) -> Option<Role> {
        let role = match attr.config1.wrapping_sub(MARK) {
            1 => Role::WallClock,
            2 => Role::OffCpu,
            3 => Role::Wakeups,
            _ => return None,
        };
        (attr.kind == TYPE_SOFTWARE).then_some(role)
    }

    pub fn event_name(self) -> &'static str {
        match self {
            Role::WallClock => "wall-clock",
            Role::OffCpu => "offcpu-time",
            Role::Wakeups => "wakeups",
        }
    }

    /// An event whose records can stand in one file with those of `like`.
    pub fn event(self, like: &EventAttr, ids: Vec<u64>) -> Event {
        let shared = SampleType::IDENTIFIER
            | SampleType::ID
            | SampleType::STREAM_ID
            | SampleType::CPU
            | SampleType::CALLCHAIN;
        let own = SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::PERIOD;
        let flags = AttrFlags::SAMPLE_ID_ALL | AttrFlags::USE_CLOCKID | AttrFlags::INHERIT;
        let attr = EventAttr {
            kind: TYPE_SOFTWARE,
            config: match self {
                Role::OffCpu => SW_BPF_OUTPUT,
                Role::WallClock | Role::Wakeups => SW_CPU_CLOCK,
            },
            config1: MARK + self as u64,
            sample_period: 1,
            sample_type: like.sample_type & shared | own | Role::FIELD,
            read_format: like.read_format,
            flags: like.flags & flags,
            clockid: like.clockid,
            ..EventAttr::default()
        };
        Event {
            attr,
            ids,
            name: self.event_name().into(),
            group: None,
        }
    }
}

/// Recordings depend on this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    Running,
    /// Waiting for a CPU.
    Runnable,
    Sleeping,
    Uninterruptible,
    /// Records were lost.
    #[default]
    Unknown,
}

impl State {
    pub const ALL: [State; 5] = [
        State::Running,
        State::Runnable,
        State::Sleeping,
        State::Uninterruptible,
        State::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            State::Running => "running",
            State::Runnable => "runnable",
            State::Sleeping => "sleeping",
            State::Uninterruptible => "uninterruptible",
            State::Unknown => "unknown",
        }
    }

    /// It waits for something other than a CPU.
    pub fn is_blocked(self) -> bool {
        matches!(self, State::Sleeping | State::Uninterruptible)
    }
}

/// Recordings depend on this order; add to its end only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// There is nothing to explain, or no more is known than the system call.
    #[default]
    None,
    Lock,
    Disk,
    Network,
    Pipe,
    /// A call that watches descriptors of any type.
    NetworkOrPipe,
    Timer,
    /// A process or a thread that is to end.
    Child,
    PageFault,
    Signal,
    Terminal,
    /// The thread was runnable, since it had lost its CPU.
    Preempted,
    /// The thread was runnable, since it was new or had been woken.
    Woken,
    /// The thread ran where this user gets no samples, which is mostly in the kernel.
    Unsampled,
    /// No stack was taken in this wait, nor in any like it.
    Unseen,
}

impl Kind {
    const ALL: [(Kind, &str); 15] = [
        (Kind::None, ""),
        (Kind::Lock, "lock"),
        (Kind::Disk, "disk"),
        (Kind::Network, "network"),
        (Kind::Pipe, "pipe"),
        (Kind::NetworkOrPipe, "network or pipe"),
        (Kind::Timer, "timer"),
        (Kind::Child, "child"),
        (Kind::PageFault, "page fault"),
        (Kind::Signal, "signal"),
        (Kind::Terminal, "terminal"),
        (Kind::Preempted, "preempted"),
        (Kind::Woken, "woken"),
        (Kind::Unsampled, "not sampled"),
        (Kind::Unseen, "not seen"),
    ];

    pub fn name(self) -> &'static str {
        Kind::ALL[self as usize].1
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reason {
    pub kind: Kind,
    /// The number of the system call, on the recording's architecture.
    pub call: Option<u16>,
}

impl Reason {
    pub fn of(kind: Kind) -> Reason {
        Reason { kind, call: None }
    }

    /// Such as `lock: futex`. Empty where there is nothing to say.
    pub fn text(self, arch: Option<Arch>) -> String {
        let Some(number) = self.call else {
            return self.kind.name().into();
        };
        let kind = match self.kind {
            Kind::None => "other",
            kind => kind.name(),
        };
        match arch.and_then(|arch| base::syscall::name(arch, number.into())) {
            Some(call) => format!("{kind}: {call}"),
            None => format!("{kind}: system call {number}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Waker {
    /// By its tid.
    Thread(i32),
    /// A timer or a device.
    Interrupt,
    /// Mostly the network.
    SoftInterrupt,
}

/// What a thread did during one sample's span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Activity {
    pub state: State,
    pub reason: Reason,
    /// Who ended the wait, where that was traced.
    pub waker: Option<Waker>,
    /// In a sample of [`Role::Wakeups`]: the tid of the thread that waited.
    pub woken: Option<i32>,
    /// The span is a sum of shorter ones, which lay before the sample's time with others between.
    pub is_pooled: bool,
    /// It is a wait of the sort in which a thread without work rests.
    pub is_restful: bool,
}

/// Some bits of an activity's word.
struct Field {
    shift: u32,
    width: u32,
}

impl Field {
    const STATE: Field = Field::at(0, 4);
    const KIND: Field = Field::at(4, 6);
    const IS_POOLED: Field = Field::at(10, 1);
    const IS_RESTFUL: Field = Field::at(11, 1);
    /// 0 for none, and then the variants of [`Waker`].
    const WAKER: Field = Field::at(12, 4);
    /// One more than the number, or 0.
    const CALL: Field = Field::at(16, 16);
    /// Of the other thread: the waker or the woken.
    const TID: Field = Field::at(32, 32);

    const fn at(shift: u32, width: u32) -> Field {
        Field { shift, width }
    }

    #[inline]
    fn get(self, word: u64) -> u64 {
        word >> self.shift & ((1 << self.width) - 1)
    }

    fn holding(self, value: u64) -> u64 {
        (value & ((1 << self.width) - 1)) << self.shift
    }
}

impl Activity {
    /// `None` for a sample of any other event. [`Role::FIELD`] has to be decoded.
    #[inline]
    pub fn of(attr: &EventAttr, sample: &Sample) -> Option<Activity> {
        let role = Role::of(attr)?;
        let word = sample.transaction;
        let tid = Field::TID.get(word) as i32;
        let state = State::ALL.get(Field::STATE.get(word) as usize);
        let kind = Kind::ALL.get(Field::KIND.get(word) as usize);
        let mut activity = Activity {
            state: state.copied().unwrap_or(State::Unknown),
            reason: Reason {
                kind: kind.map_or(Kind::None, |(kind, _)| *kind),
                call: (Field::CALL.get(word) as u16).checked_sub(1),
            },
            waker: match Field::WAKER.get(word) {
                1 => Some(Waker::Thread(tid)),
                2 => Some(Waker::Interrupt),
                3 => Some(Waker::SoftInterrupt),
                _ => None,
            },
            woken: None,
            is_pooled: Field::IS_POOLED.get(word) == 1,
            is_restful: Field::IS_RESTFUL.get(word) == 1,
        };
        if role == Role::Wakeups {
            activity.waker = Some(Waker::Thread(sample.tid));
            activity.woken = Some(tid);
        }
        Some(activity)
    }

    /// The value of the sample's `transaction`.
    pub fn word(&self) -> u64 {
        let (waker, waker_tid) = match self.waker {
            None => (0, 0),
            Some(Waker::Thread(tid)) => (1, tid),
            Some(Waker::Interrupt) => (2, 0),
            Some(Waker::SoftInterrupt) => (3, 0),
        };
        let call = self.reason.call.map_or(0, |call| u64::from(call) + 1);
        Field::STATE.holding(self.state as u64)
            | Field::KIND.holding(self.reason.kind as u64)
            | Field::IS_POOLED.holding(self.is_pooled.into())
            | Field::IS_RESTFUL.holding(self.is_restful.into())
            | Field::WAKER.holding(waker)
            | Field::CALL.holding(call)
            | Field::TID.holding(self.woken.unwrap_or(waker_tid) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_word() {
        let attr = EventAttr {
            kind: TYPE_SOFTWARE,
            config1: 0x6665_7266_0001_0001,
            ..EventAttr::default()
        };
        let sample = Sample {
            transaction: 0x0000_04d2_00cb_1812,
            ..Sample::default()
        };
        let activity = Activity {
            state: State::Sleeping,
            reason: Reason {
                kind: Kind::Lock,
                call: Some(202),
            },
            waker: Some(Waker::Thread(1234)),
            is_restful: true,
            ..Activity::default()
        };
        assert_eq!(Activity::of(&attr, &sample), Some(activity));
        assert_eq!(activity.word(), sample.transaction);
        assert_eq!(activity.reason.text(Some(Arch::X86_64)), "lock: futex");
    }

    #[test]
    fn kinds_are_listed_by_their_numbers() {
        for (number, (kind, _)) in Kind::ALL.iter().enumerate() {
            assert_eq!(*kind as usize, number);
        }
    }
}
