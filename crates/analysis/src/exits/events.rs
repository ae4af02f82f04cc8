//! From KVM's tracepoints to the steps of a virtual CPU.

use std::sync::Arc;

use base::text::printable;
use hashbrown::HashMap;
use profile::{Batch, Extractor, Resolver, Visit};
use tracefmt::{NoNames, Tracepoint};

use super::{Cause, Item, Reason, Step};
use crate::tracepoints::FieldReader;

/// The `type` of a `kvm_mmio` event. A read is traced when its value is there, a write when it is
/// made.
const MMIO_READ: u64 = 1;
const MMIO_WRITE: u64 = 2;
/// The `rw` of a `kvm_pio` event.
const PORT_IN: u64 = 0;

/// The fields that an exit's reason is made from. x86 has the first two, and arm64 the others.
const REASON_FIELDS: [&str; 4] = ["exit_reason", "isa", "ret", "esr_ec"];
type ReasonValues = [Option<u64>; REASON_FIELDS.len()];

/// What one of the recording's events means for the cause that is timed.
pub(super) enum EventKind {
    Exit {
        tracepoint: Arc<Tracepoint>,
        reason: Box<[FieldReader; REASON_FIELDS.len()]>,
    },
    /// An exit that may turn out to be for an MMIO read.
    AnyExit,
    Mmio {
        direction: FieldReader,
        address: FieldReader,
    },
    Port {
        direction: FieldReader,
        port: FieldReader,
    },
    Entry {
        vcpu: FieldReader,
    },
}

impl EventKind {
    pub fn of(tracepoint: &Arc<Tracepoint>, cause: Cause) -> Option<EventKind> {
        Some(match (&tracepoint.format.name[..], cause) {
            (b"kvm_exit", Cause::Exit) => EventKind::Exit {
                tracepoint: tracepoint.clone(),
                reason: Box::new(REASON_FIELDS.map(|name| FieldReader::new(tracepoint, name))),
            },
            (b"kvm_exit", Cause::Mmio) => EventKind::AnyExit,
            (b"kvm_mmio", Cause::Mmio) => EventKind::Mmio {
                direction: FieldReader::new(tracepoint, "type"),
                address: FieldReader::new(tracepoint, "gpa"),
            },
            (b"kvm_pio", Cause::Port) => EventKind::Port {
                direction: FieldReader::new(tracepoint, "rw"),
                port: FieldReader::new(tracepoint, "port"),
            },
            (b"kvm_entry", _) => EventKind::Entry {
                vcpu: FieldReader::new(tracepoint, "vcpu_id"),
            },
            _ => return None,
        })
    }
}

pub(super) struct ExitExtractor<'a> {
    /// By event.
    kinds: &'a [Option<EventKind>],
    /// Empty for all.
    pids: &'a [i32],
    reason_names: HashMap<ReasonValues, Arc<str>>,
}

impl<'a> ExitExtractor<'a> {
    pub fn new(kinds: &'a [Option<EventKind>], pids: &'a [i32]) -> ExitExtractor<'a> {
        ExitExtractor {
            kinds,
            pids,
            reason_names: HashMap::new(),
        }
    }

    fn step(&mut self, kind: &EventKind, raw: &[u8]) -> Option<Step> {
        Some(match kind {
            EventKind::Exit { tracepoint, reason } => {
                let values = reason.each_ref().map(|field| field.integer(raw));
                let name = self
                    .reason_names
                    .entry(values)
                    .or_insert_with(|| reason_name(tracepoint, raw, values).into());
                Step::Start(Some(Reason::Exit(name.clone())))
            }
            EventKind::AnyExit => Step::Start(None),
            EventKind::Mmio { direction, address } => {
                let address = address.integer(raw);
                match direction.integer(raw)? {
                    MMIO_WRITE => Step::Start(address.map(|address| Reason::MmioWrite { address })),
                    MMIO_READ => {
                        Step::ReadDone(address.map(|address| Reason::MmioRead { address }))
                    }
                    _ => return None,
                }
            }
            EventKind::Port { direction, port } => {
                let port = port.integer(raw);
                match direction.integer(raw) {
                    Some(PORT_IN) => Step::Start(port.map(|port| Reason::PortIn { port })),
                    _ => Step::Start(port.map(|port| Reason::PortOut { port })),
                }
            }
            EventKind::Entry { vcpu } => Step::Entry {
                vcpu: vcpu.integer(raw),
            },
        })
    }
}

impl Extractor for ExitExtractor<'_> {
    type Item = Item;

    fn sample(&mut self, visit: &Visit, _: &mut Resolver, batch: &mut Batch<Item>) {
        let sample = visit.sample;
        if !self.pids.is_empty() && !self.pids.contains(&sample.pid) {
            return;
        }
        if let Some(kind) = &self.kinds[visit.event]
            && let Some(step) = self.step(kind, sample.raw)
        {
            batch.push(Item {
                tid: sample.tid,
                time: sample.time,
                step,
            });
        }
    }
}

/// The recorded kernel's own name for it, so no table here can be out of date.
fn reason_name(tracepoint: &Tracepoint, raw: &[u8], values: ReasonValues) -> String {
    let mut text = Vec::new();
    tracepoint.print(raw, &mut NoNames, &mut text);
    if let Some(name) = reason_in(&printable(&text)) {
        return name.into();
    }
    match values.into_iter().flatten().next() {
        Some(number) => format!("{number:#x}"),
        None => "UNKNOWN".into(),
    }
}

/// `text` is the event as the kernel prints it.
fn reason_in(text: &str) -> Option<&str> {
    match text.split_once(": HSR_EC") {
        Some(("TRAP", _)) => between(text, "(", ")"),
        Some((kind, _)) => Some(kind),
        None => between(text, "reason ", " rip "),
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(start)?;
    let (inside, _) = rest.split_once(end)?;
    Some(inside)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_are_found_in_the_text_of_each_architecture() {
        for (text, reason) in [
            ("vcpu 0 reason DE excp rip 0x10 info1 0x0", "DE excp"),
            ("reason EPT_VIOLATION rip 0x10 info 0 0", "EPT_VIOLATION"),
            ("TRAP: HSR_EC: 0x0024 (DABT_LOW), PC: 0x10", "DABT_LOW"),
            ("IRQ: HSR_EC: 0x0000 (UNKNOWN), PC: 0x10", "IRQ"),
        ] {
            assert_eq!(reason_in(text), Some(reason));
        }
        assert_eq!(reason_in("exit_reason=12 guest_rip=0x10"), None);
    }
}
