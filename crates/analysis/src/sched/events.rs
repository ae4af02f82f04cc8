//! From the scheduler's tracepoints to events.

use std::sync::Arc;

use bstr::ByteSlice;
use hashbrown::HashMap;
use perfdata::{Header, SampleType};
use profile::{Resolver, Visit};
use tracefmt::{NoNames, Tracepoint};

use super::Error;
use crate::follow::{Decoder, ThreadId, Threads};
use crate::tracepoints::{self, FieldReader};

/// The kernel's `TASK_COMM_LEN`.
const NAME_SIZE: usize = 16;

/// The state of a thread that leaves its CPU and could have gone on.
pub(super) const RUNNABLE: u8 = b'R';
pub(super) const UNINTERRUPTIBLE: u8 = b'D';

pub(super) enum Event {
    Switch(Switch),
    Wakeup(Task),
    /// CPU time, as the scheduler accounts it.
    Runtime {
        task: Task,
        nanoseconds: u64,
    },
    Migration {
        task: Task,
        from: i32,
        to: i32,
    },
}

pub(super) struct Switch {
    pub previous: Task,
    pub next: Task,
    /// The letter of the state in which `previous` leaves.
    pub state: u8,
}

/// A thread, as a tracepoint's fields describe it. The tid of the sample itself will not do: it is
/// -1 in a thread's last switch.
pub(super) struct Task {
    pub tid: i32,
    pub priority: i32,
    pub name: [u8; NAME_SIZE],
}

impl Task {
    #[inline]
    pub fn find_in(&self, threads: &mut Threads) -> ThreadId {
        threads.find_traced(self.tid, &self.name)
    }
}

#[derive(Clone)]
struct TaskFields {
    tid: FieldReader,
    priority: FieldReader,
    name: FieldReader,
}

impl TaskFields {
    fn new(tracepoint: &Tracepoint, prefix: &str) -> TaskFields {
        TaskFields {
            tid: FieldReader::new(tracepoint, &format!("{prefix}pid")),
            priority: FieldReader::new(tracepoint, &format!("{prefix}prio")),
            name: FieldReader::new(tracepoint, &format!("{prefix}comm")),
        }
    }

    #[inline(always)]
    fn read(&self, raw: &[u8]) -> Option<Task> {
        let traced = self.name.bytes(raw).unwrap_or_default();
        let mut name = [0; NAME_SIZE];
        match traced.first_chunk() {
            Some(whole) => name = *whole,
            None => name[..traced.len()].copy_from_slice(traced),
        }
        Some(Task {
            tid: self.tid.integer(raw)? as i32,
            priority: self.priority.integer(raw).unwrap_or(0) as i32,
            name,
        })
    }
}

#[derive(Clone)]
struct SwitchFields {
    tracepoint: Arc<Tracepoint>,
    previous: TaskFields,
    next: TaskFields,
    state: FieldReader,
    /// By the value of `prev_state`.
    letters: HashMap<u64, u8>,
}

impl SwitchFields {
    fn read(&mut self, raw: &[u8]) -> Option<Switch> {
        let value = self.state.integer(raw)?;
        let state = *self
            .letters
            .entry(value)
            .or_insert_with(|| state_letter(&self.tracepoint, raw, value));
        Some(Switch {
            previous: self.previous.read(raw)?,
            next: self.next.read(raw)?,
            state,
        })
    }
}

/// The bits of `prev_state` differ between kernels, so the recorded kernel's own text decides.
fn state_letter(tracepoint: &Tracepoint, raw: &[u8], value: u64) -> u8 {
    let mut text = Vec::new();
    tracepoint.print(raw, &mut NoNames, &mut text);
    // No thread's name is long enough to hold this.
    if let Some((before, _)) = text.split_once_str(" ==> next_comm=")
        && let Some((_, [letter @ (b'A'..=b'Z' | b'a'..=b'z'), ..])) = before.rsplit_once_str("=")
    {
        return *letter;
    }
    if value == 0 { RUNNABLE } else { b'?' }
}

#[derive(Clone)]
enum Fields {
    Switch(Box<SwitchFields>),
    Wakeup(TaskFields),
    Runtime {
        task: TaskFields,
        nanoseconds: FieldReader,
    },
    Migration {
        task: TaskFields,
        from: FieldReader,
        to: FieldReader,
    },
}

impl Fields {
    /// `wakeup` is the name of the one tracepoint that is to stand for a wakeup.
    fn of(tracepoint: &Arc<Tracepoint>, wakeup: &str) -> Option<Fields> {
        let task = TaskFields::new(tracepoint, "");
        Some(match tracepoint.name().strip_prefix("sched:")? {
            "sched_switch" => Fields::Switch(Box::new(SwitchFields {
                tracepoint: tracepoint.clone(),
                previous: TaskFields::new(tracepoint, "prev_"),
                next: TaskFields::new(tracepoint, "next_"),
                state: FieldReader::new(tracepoint, "prev_state"),
                letters: HashMap::new(),
            })),
            name if name == wakeup || name == "sched_wakeup_new" => Fields::Wakeup(task),
            "sched_stat_runtime" => Fields::Runtime {
                task,
                nanoseconds: FieldReader::new(tracepoint, "runtime"),
            },
            "sched_migrate_task" => Fields::Migration {
                task,
                from: FieldReader::new(tracepoint, "orig_cpu"),
                to: FieldReader::new(tracepoint, "dest_cpu"),
            },
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub(super) struct SchedDecoder {
    /// By event.
    fields: Vec<Option<Fields>>,
    /// For switches.
    stack_depth: usize,
}

impl SchedDecoder {
    pub fn new(header: &Header, stack_depth: usize) -> Result<SchedDecoder, Error> {
        let needed = SampleType::TIME | SampleType::CPU | SampleType::RAW;
        let tracepoints = tracepoints::usable(header, needed);
        if !tracepoints::has(&tracepoints, "sched:sched_switch") {
            return Err(Error::NoSwitches);
        }
        // It comes earlier than `sched_wakeup`, and in the waker's own context.
        let has_waking = tracepoints::has(&tracepoints, "sched:sched_waking");
        let wakeup = if has_waking {
            "sched_waking"
        } else {
            "sched_wakeup"
        };
        let fields = tracepoints
            .iter()
            .map(|tracepoint| Fields::of(tracepoint.as_ref()?, wakeup));
        Ok(SchedDecoder {
            fields: fields.collect(),
            stack_depth,
        })
    }

    /// The samples of `sched_stat_runtime` are the most numerous, and only `latency` needs them.
    pub fn without_runtime(mut self) -> SchedDecoder {
        for fields in &mut self.fields {
            if matches!(fields, Some(Fields::Runtime { .. })) {
                *fields = None;
            }
        }
        self
    }

    /// `event` is an index into the header's events, and `raw` is its sample's data.
    #[inline]
    pub fn read(&mut self, event: usize, raw: &[u8]) -> Option<Event> {
        Some(match self.fields[event].as_mut()? {
            Fields::Switch(fields) => Event::Switch(fields.read(raw)?),
            Fields::Wakeup(task) => Event::Wakeup(task.read(raw)?),
            Fields::Runtime { task, nanoseconds } => Event::Runtime {
                task: task.read(raw)?,
                nanoseconds: nanoseconds.integer(raw)?,
            },
            Fields::Migration { task, from, to } => Event::Migration {
                task: task.read(raw)?,
                from: from.integer(raw)? as i32,
                to: to.integer(raw)? as i32,
            },
        })
    }
}

impl Decoder for SchedDecoder {
    type Event = Event;

    #[inline]
    fn decode(&mut self, visit: &Visit, _: &mut Resolver) -> Option<Event> {
        self.read(visit.event, visit.sample.raw)
    }

    fn stack_depth(&self, event: &Event) -> usize {
        match event {
            Event::Switch(switch) if switch.previous.tid != 0 => self.stack_depth,
            _ => 0,
        }
    }
}
