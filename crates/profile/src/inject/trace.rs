//! Replacing hardware trace by the samples that are made of it.

use std::fs::File;
use std::io;

use perfdata::{Event, Record, RecordKind, SampleId, SampleType, Sink, features, record};

use super::rewrite::{SharedWriter, all_records, is_made_by_writer};
use crate::trace::{Plan, TraceDetails, TraceEvent};
use crate::{Error, Resolver, Session, Summary, Visit, Visitor};

/// These mean nothing without the trace.
const DROPPED: [RecordKind; 6] = [
    RecordKind::AUXTRACE,
    RecordKind::AUXTRACE_INFO,
    RecordKind::AUX,
    RecordKind::AUX_OUTPUT_HW_ID,
    RecordKind::ITRACE_START,
    RecordKind::ID_INDEX,
];
/// What `--strip` keeps besides the new samples: the records that name threads and code.
const NAMING: [RecordKind; 7] = [
    RecordKind::MMAP,
    RecordKind::MMAP2,
    RecordKind::COMM,
    RecordKind::FORK,
    RecordKind::EXIT,
    RecordKind::KSYMBOL,
    RecordKind::BUILD_ID,
];

/// Writes the recording, in the order of time, to the empty `file`. With `strip`, the events that
/// `plan` makes are its only ones.
pub fn synthesize_into(
    session: &Session,
    plan: &Plan,
    strip: bool,
    file: File,
) -> Result<Summary, Error> {
    let header = &session.header;
    let mut by_index = Vec::new();
    for (index, event) in header.events.iter().enumerate() {
        by_index.push(as_written(event, plan.event(index), strip));
    }
    let events: Vec<Event> = by_index.iter().flatten().cloned().collect();
    let Some(first) = events.first().cloned() else {
        return Err(Error::Output(io::Error::other(
            "--itrace asks for no samples that this trace can give",
        )));
    };

    let mut features = header.features.clone();
    features.remove(features::AUXTRACE);
    features.remove(features::SAMPLE_TIME);
    if plan.synthesis.branch_stack > 0 {
        features.set(features::BRANCH_STACK, Vec::new());
    }
    let writer = SharedWriter::new(session, file, events)?;
    let (_, summary) = session.run(&all_records(), || Injector {
        plan,
        strip,
        events: &by_index,
        first: &first,
        writer: &writer,
        records: Vec::new(),
    })?;
    writer.finish(&features)?;
    Ok(summary)
}

/// Only an identifier tells apart the records of events with different fields.
fn as_written(event: &Event, made: Option<TraceEvent>, strip: bool) -> Option<Event> {
    let mut event = event.clone();
    let fields = &mut event.attr.sample_type;
    *fields |= SampleType::IDENTIFIER;
    match made {
        None if strip => return None,
        None => *fields -= SampleType::AUX,
        // perf has no event for these, and the summary tells of them.
        Some(TraceEvent::Error) => return None,
        Some(made) => fields.set(SampleType::RAW, made.has_payload()),
    }
    Some(event)
}

struct Injector<'a> {
    plan: &'a Plan,
    strip: bool,
    /// By their index in the session, as they are written.
    events: &'a [Option<Event>],
    /// It takes over the other records of an event that is left out.
    first: &'a Event,
    writer: &'a SharedWriter,
    records: Vec<u8>,
}

impl Injector<'_> {
    /// Writes a record of the kernel with the sample id of its new event.
    fn write_with_new_id(&mut self, visit: &Visit, session: &Session) {
        let events = &session.header.events;
        let Record {
            kind, misc, endian, ..
        } = *visit.record;
        let mut id = events.sample_id(visit.record);
        let event = self.events[visit.event].as_ref().unwrap_or(self.first);
        if !event.ids.contains(&id.id) {
            id.id = event.ids.first().copied().unwrap_or(0);
        }
        let payload = visit.record.payload();
        let size = SampleId::size(&events[visit.event].attr);
        let body = &payload[..payload.len().saturating_sub(size)];
        record::append(
            &mut Sink::new(&mut self.records, endian),
            kind,
            misc,
            |sink| id.encode(sink.bytes(body), &event.attr),
        );
    }
}

impl Visitor for Injector<'_> {
    fn sample(&mut self, visit: &Visit, _: &mut Resolver) {
        let Some(event) = &self.events[visit.event] else {
            return;
        };
        let endian = visit.record.endian;
        let mut sample = visit.sample.clone();
        let mut payload = Vec::new();
        if let Some(made) = self.plan.event(visit.event)
            && made.has_payload()
        {
            let details = TraceDetails::parse(sample.raw, endian).unwrap_or_default();
            let mut sink = Sink::new(&mut payload, endian);
            made.write_perf_payload(details.payload, &self.plan.info.format, &mut sink);
            sample.raw = &payload;
        }
        if sample.id == 0 {
            sample.id = event.ids.first().copied().unwrap_or(0);
        }
        sample.encode(&mut Sink::new(&mut self.records, endian), &event.attr);
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let kind = visit.record.kind;
        let is_stripped = self.strip && !NAMING.contains(&kind);
        if is_made_by_writer(kind) || DROPPED.contains(&kind) || is_stripped {
            return;
        }
        if kind.is_from_kernel() {
            self.write_with_new_id(visit, resolver.session);
        } else {
            self.records.extend_from_slice(visit.record.bytes);
        }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        self.writer.write_round(&mut self.records)
    }
}
