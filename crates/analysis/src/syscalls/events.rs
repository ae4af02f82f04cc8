//! From the tracepoints of system calls, and the probes that catch their paths, to events.

use base::text::until_nul;
use base::{Endian, syscall};
use perfdata::{Body, Header, SampleType};
use profile::{Resolver, Selection, Visit};
use tracefmt::Tracepoint;

use crate::follow::Decoder;
use crate::tracepoints::{self, FieldReader};

pub(super) enum Event {
    Entry {
        number: i64,
        arguments: [u64; 6],
        cgroup: u64,
    },
    Exit {
        number: i64,
        value: i64,
        cgroup: u64,
    },
    /// The kernel starts to copy a path from this address.
    PathPointer(u64),
    /// The path that it has copied; `None` if that failed.
    Path(Option<Box<[u8]>>),
    /// Any other tracepoint.
    Other {
        event: usize,
        raw: Box<[u8]>,
    },
    Process(ProcessChange),
}

pub(super) enum ProcessChange {
    Fork {
        parent: i32,
        pid: i32,
    },
    Exec {
        pid: i32,
    },
    /// It has mapped what the kernel gives only to 32-bit programs.
    Is32Bit {
        pid: i32,
    },
}

#[derive(Clone)]
enum Fields {
    Entry {
        number: FieldReader,
        arguments: FieldReader,
        endian: Endian,
    },
    Exit {
        number: FieldReader,
        value: FieldReader,
    },
    PathPointer(FieldReader),
    Path(FieldReader),
    Other,
}

impl Fields {
    fn of(tracepoint: &Tracepoint) -> Fields {
        let field = |name| FieldReader::new(tracepoint, name);
        let name = &tracepoint.format.name;
        let is_raw = tracepoint.system == "raw_syscalls";
        if is_raw && name == "sys_enter" {
            Fields::Entry {
                number: field("id"),
                arguments: field("args"),
                endian: tracepoint.layout.endian,
            }
        } else if is_raw && name == "sys_exit" {
            Fields::Exit {
                number: field("id"),
                value: field("ret"),
            }
        } else if name == syscall::PATH_POINTER_EVENT {
            Fields::PathPointer(field("pointer"))
        } else if name == syscall::PATH_EVENT {
            Fields::Path(field("pathname"))
        } else {
            Fields::Other
        }
    }
}

/// Six words of the kernel's size.
fn read_arguments(bytes: &[u8], endian: Endian) -> Option<[u64; 6]> {
    let word_size = if bytes.len() < 48 { 4 } else { 8 };
    let mut arguments = [0; 6];
    for (index, argument) in arguments.iter_mut().enumerate() {
        *argument = endian.word_at(bytes, index * word_size, word_size)?;
    }
    Some(arguments)
}

#[derive(Clone)]
pub(super) struct SyscallDecoder<'a> {
    /// By event.
    fields: Vec<Option<Fields>>,
    selection: &'a Selection,
    ignored_pids: &'a [i32],
    stack_depth: usize,
}

impl<'a> SyscallDecoder<'a> {
    pub fn new(
        header: &Header,
        selection: &'a Selection,
        ignored_pids: &'a [i32],
        stack_depth: usize,
    ) -> SyscallDecoder<'a> {
        let needed = SampleType::TID | SampleType::TIME | SampleType::RAW;
        let tracepoints = tracepoints::usable(header, needed);
        let fields = tracepoints.iter().map(|it| it.as_deref().map(Fields::of));
        SyscallDecoder {
            fields: fields.collect(),
            selection,
            ignored_pids,
            stack_depth,
        }
    }

    pub fn has_tracepoints(&self) -> bool {
        self.fields.iter().any(Option::is_some)
    }
}

impl Decoder for SyscallDecoder<'_> {
    type Event = Event;

    fn decode(&mut self, visit: &Visit, resolver: &mut Resolver) -> Option<Event> {
        let sample = visit.sample;
        if self.ignored_pids.contains(&sample.pid)
            || !self.selection.admits_sample(sample, resolver)
        {
            return None;
        }
        let raw = sample.raw;
        Some(match self.fields[visit.event].as_ref()? {
            Fields::Entry {
                number,
                arguments,
                endian,
            } => Event::Entry {
                number: number.integer(raw)? as i64,
                arguments: read_arguments(arguments.bytes(raw)?, *endian)?,
                cgroup: sample.cgroup,
            },
            Fields::Exit { number, value } => Event::Exit {
                number: number.integer(raw)? as i64,
                value: value.integer(raw)? as i64,
                cgroup: sample.cgroup,
            },
            Fields::PathPointer(pointer) => Event::PathPointer(pointer.integer(raw)?),
            Fields::Path(path) => match path.bytes(raw)? {
                // Even an empty path has its NUL.
                [] => Event::Path(None),
                bytes => Event::Path(Some(until_nul(bytes).into())),
            },
            Fields::Other => Event::Other {
                event: visit.event,
                raw: raw.into(),
            },
        })
    }

    fn decode_other(&mut self, body: &Body) -> Option<Event> {
        let change = match body {
            Body::Fork(task) if task.pid == task.tid && !task.synthesized => ProcessChange::Fork {
                parent: task.parent_pid,
                pid: task.pid,
            },
            Body::Comm(comm) if comm.exec => ProcessChange::Exec { pid: comm.pid },
            Body::Mmap(map)
                if matches!(map.path, b"[vdso]" | b"[sigpage]") && map.start >> 32 == 0 =>
            {
                ProcessChange::Is32Bit { pid: map.pid }
            }
            _ => return None,
        };
        Some(Event::Process(change))
    }

    fn stack_depth(&self, event: &Event) -> usize {
        match event {
            Event::Exit { .. } | Event::Other { .. } => self.stack_depth,
            _ => 0,
        }
    }
}
