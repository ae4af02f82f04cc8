//! From the tracepoints of locks to events.

use std::sync::Arc;

use base::text::{printable, until_nul};
use perfdata::{Header, SampleType};
use profile::{Resolver, Visit};
use tracefmt::Tracepoint;

use super::kind::Kind;
use crate::follow::Decoder;
use crate::tracepoints::{self, FieldReader};

pub(super) enum Event {
    Begin(Begin),
    End { address: u64 },
}

pub(super) struct Begin {
    pub address: u64,
    pub kind: Kind,
    pub name: Option<Arc<str>>,
    pub cgroup: u64,
}

#[derive(Clone)]
struct Fields {
    is_end: bool,
    address: FieldReader,
    flags: FieldReader,
    name: FieldReader,
}

/// The tracepoints of a wait's two ends, and their field for the lock.
struct Family {
    begin: &'static str,
    end: &'static str,
    address: &'static str,
}

/// Those of every kernel from 5.19, and those of one with `CONFIG_LOCK_STAT`.
const FAMILIES: [Family; 2] = [
    Family {
        begin: "lock:contention_begin",
        end: "lock:contention_end",
        address: "lock_addr",
    },
    Family {
        begin: "lock:lock_contended",
        end: "lock:lock_acquired",
        address: "lockdep_addr",
    },
];

/// The events that will do, as `-e` takes them, the better ones first.
pub fn event_pairs() -> impl Iterator<Item = [&'static str; 2]> {
    FAMILIES.iter().map(|family| [family.begin, family.end])
}

impl Fields {
    fn of(tracepoint: &Tracepoint, family: &Family) -> Option<Fields> {
        let is_end = tracepoint.name() == family.end;
        if !is_end && tracepoint.name() != family.begin {
            return None;
        }
        Some(Fields {
            is_end,
            address: FieldReader::new(tracepoint, family.address),
            flags: FieldReader::new(tracepoint, "flags"),
            name: FieldReader::new(tracepoint, "name"),
        })
    }
}

#[derive(Clone)]
pub(super) struct LockDecoder {
    /// By event.
    fields: Vec<Option<Fields>>,
    names_locks: bool,
    stack_depth: usize,
}

impl LockDecoder {
    /// `None` for a recording without both ends of waits.
    pub fn new(header: &Header, names_locks: bool, stack_depth: usize) -> Option<LockDecoder> {
        let needed = SampleType::TID | SampleType::TIME | SampleType::RAW;
        let all = tracepoints::usable(header, needed);
        let family = FAMILIES
            .iter()
            .find(|it| tracepoints::has(&all, it.begin) && tracepoints::has(&all, it.end))?;
        let fields = all.iter().map(|it| Fields::of(it.as_ref()?, family));
        Some(LockDecoder {
            fields: fields.collect(),
            names_locks,
            stack_depth,
        })
    }
}

/// For a lock that is a global variable, or a part of one.
fn variable_name(resolver: &Resolver, address: u64) -> Option<Arc<str>> {
    let place = resolver.kernel_data(address);
    let variable = place.variable()?;
    let name = printable(variable.name);
    Some(match variable.offset {
        0 => name.into(),
        offset => format!("{name}+{offset:#x}").into(),
    })
}

impl Decoder for LockDecoder {
    type Event = Event;

    fn decode(&mut self, visit: &Visit, resolver: &mut Resolver) -> Option<Event> {
        let raw = visit.sample.raw;
        let fields = self.fields[visit.event].as_ref()?;
        let address = fields.address.integer(raw)?;
        if fields.is_end {
            return Some(Event::End { address });
        }

        let name = match fields.name.bytes(raw) {
            _ if !self.names_locks => None,
            Some(name) => Some(printable(until_nul(name)).into()),
            None => variable_name(resolver, address),
        };
        Some(Event::Begin(Begin {
            address,
            kind: fields
                .flags
                .integer(raw)
                .map_or(Kind::UNKNOWN, |flags| Kind::of_flags(flags as u32)),
            name,
            cgroup: visit.sample.cgroup,
        }))
    }

    fn stack_depth(&self, event: &Event) -> usize {
        match event {
            Event::Begin(_) => self.stack_depth,
            Event::End { .. } => 0,
        }
    }
}
