//! Why guests leave for the host, and how long it takes until they go on: `kvm stat`.

mod events;

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::SampleType;
use profile::{FrameId, OrderedAnalysis, Request, Session, Summary};

use crate::{Durations, tracepoints};
use events::{EventKind, ExitExtractor};

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Every exit, until the next entry.
    Exit,
    Mmio,
    Port,
}

impl Cause {
    fn tracepoint(self) -> &'static str {
        match self {
            Cause::Exit => "kvm_exit",
            Cause::Mmio => "kvm_mmio",
            Cause::Port => "kvm_pio",
        }
    }
}

pub struct Query {
    pub cause: Cause,
    pub vcpu: Option<u64>,
    /// Empty for all.
    pub pids: Vec<i32>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] profile::Error),
    #[error("the recording has no kvm:{0} events; make one with `ferf kvm stat record`")]
    MissingEvent(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// As the recorded kernel names it.
    Exit(Arc<str>),
    MmioRead {
        address: u64,
    },
    MmioWrite {
        address: u64,
    },
    PortIn {
        port: u64,
    },
    PortOut {
        port: u64,
    },
}

/// The time that guests spent in the host, by reason.
pub type Exits = HashMap<Reason, Durations>;

/// Reads the whole recording. `request` gives the workers and the progress.
pub fn collect(
    session: &Session,
    query: &Query,
    request: Request,
) -> Result<(Exits, Summary), Error> {
    let tracepoints = tracepoints::by_event(&session.header);
    for needed in [query.cause.tracepoint(), "kvm_entry"] {
        let mut recorded = tracepoints.iter().flatten();
        if !recorded.any(|tracepoint| tracepoint.format.name == needed) {
            return Err(Error::MissingEvent(needed));
        }
    }
    let kinds: Vec<Option<EventKind>> = tracepoints
        .iter()
        .map(|tracepoint| EventKind::of(tracepoint.as_ref()?, query.cause))
        .collect();

    let request = Request {
        fields: SampleType::RAW,
        ..request
    };
    let mut timer = ExitTimer {
        only_vcpu: query.vcpu,
        ..ExitTimer::default()
    };
    let (_, summary) = session.run_ordered(&request, &mut timer, || {
        ExitExtractor::new(&kinds, &query.pids)
    })?;
    Ok((timer.exits, summary))
}

/// Something that the thread of a virtual CPU did.
struct Item {
    tid: i32,
    time: u64,
    step: Step,
}

enum Step {
    /// The timing starts. The reason of an MMIO read is known only at its end.
    Start(Option<Reason>),
    /// An MMIO read has its value.
    ReadDone(Option<Reason>),
    Entry {
        vcpu: Option<u64>,
    },
}

#[derive(Default)]
struct Vcpu {
    /// Known from its first entry on.
    id: Option<u64>,
    state: State,
}

#[derive(Default)]
enum State {
    /// In the guest, or in the host for something that is not timed.
    #[default]
    Untimed,
    InHost {
        since: u64,
        reason: Option<Reason>,
    },
}

#[derive(Default)]
struct ExitTimer {
    only_vcpu: Option<u64>,
    by_tid: HashMap<i32, Vcpu>,
    exits: Exits,
}

impl OrderedAnalysis for ExitTimer {
    type Item = Item;

    fn apply(&mut self, item: Item, _: &[FrameId]) -> io::Result<()> {
        let vcpu = self.by_tid.entry(item.tid).or_default();
        let late_reason = match item.step {
            Step::Start(reason) => {
                let since = item.time;
                vcpu.state = State::InHost { since, reason };
                return Ok(());
            }
            Step::ReadDone(reason) => reason,
            Step::Entry { vcpu: id } => {
                vcpu.id = id.or(vcpu.id);
                None
            }
        };

        let State::InHost { since, reason } = std::mem::take(&mut vcpu.state) else {
            return Ok(());
        };
        let is_wanted = self.only_vcpu.is_none() || self.only_vcpu == vcpu.id;
        if is_wanted && let Some(reason) = reason.or(late_reason) {
            let durations = self.exits.entry(reason).or_default();
            durations.add(item.time.saturating_sub(since));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Steps are a tid, a time and what happened.
    fn time(only_vcpu: Option<u64>, steps: Vec<(i32, u64, Step)>) -> Exits {
        let mut timer = ExitTimer {
            only_vcpu,
            ..ExitTimer::default()
        };
        for (tid, time, step) in steps {
            timer.apply(Item { tid, time, step }, &[]).unwrap();
        }
        timer.exits
    }

    #[test]
    fn each_thread_pairs_its_own_exits_and_entries() {
        let halt = Reason::Exit("HLT".into());
        for (only_vcpu, count, total) in [(None, 2, 35), (Some(1), 1, 5)] {
            let steps = vec![
                (7, 1, Step::Entry { vcpu: Some(0) }),
                (7, 10, Step::Start(Some(halt.clone()))),
                (8, 20, Step::Start(Some(halt.clone()))),
                (8, 25, Step::Entry { vcpu: Some(1) }),
                (7, 40, Step::Entry { vcpu: Some(0) }),
                (7, 50, Step::Start(Some(halt.clone()))),
            ];
            let durations = time(only_vcpu, steps)[&halt];
            assert_eq!((durations.count, durations.total), (count, total));
        }
    }

    #[test]
    fn a_read_lasts_from_the_exit_until_its_value_is_there() {
        let read = Reason::MmioRead { address: 0xfee0 };
        let steps = vec![
            (7, 10, Step::Start(None)),
            (7, 12, Step::Entry { vcpu: None }),
            (7, 20, Step::Start(None)),
            (7, 23, Step::ReadDone(Some(read.clone()))),
            (7, 30, Step::Entry { vcpu: None }),
        ];
        let exits = time(None, steps);
        assert_eq!(exits.len(), 1);
        assert_eq!(exits[&read].total, 3);
    }
}
