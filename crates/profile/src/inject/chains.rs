//! Replacing each sample's copy of the stack by the call chain that it unwinds to.

use std::fs::File;
use std::io;

use perfdata::sample::marker;
use perfdata::{AttrFlags, Event, SampleType, Sink, Words};

use super::rewrite::{SharedWriter, all_records, is_made_by_writer};
use crate::{Error, Resolver, Session, Summary, Visit, Visitor};

const STACK_COPY: SampleType = SampleType::REGS_USER.union(SampleType::STACK_USER);
/// The usual value of `kernel.perf_event_max_stack`, past which perf takes a chain for damaged.
const MOST_CALLERS: usize = 127;

pub fn has_stack_copies(event: &Event) -> bool {
    event.attr.sample_type.contains(STACK_COPY)
}

/// Writes the whole recording, in the order of time, to the empty `file`.
pub fn unwind_into(session: &Session, file: File) -> Result<Summary, Error> {
    let header = &session.header;
    let events: Vec<Event> = header.events.iter().cloned().map(with_chains).collect();
    let writer = SharedWriter::new(session, file, events.clone())?;
    let converter = || Converter {
        events: &events,
        writer: &writer,
        records: Vec::new(),
        chain: Vec::new(),
    };
    let (_, summary) = session.run(&all_records(), converter)?;
    writer.finish(&header.features)?;
    Ok(summary)
}

fn with_chains(mut event: Event) -> Event {
    if has_stack_copies(&event) {
        let attr = &mut event.attr;
        attr.sample_type = (attr.sample_type - STACK_COPY) | SampleType::CALLCHAIN;
        attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_USER;
        attr.sample_regs_user = 0;
        attr.sample_stack_user = 0;
    }
    event
}

struct Converter<'a> {
    /// As they are written.
    events: &'a [Event],
    writer: &'a SharedWriter,
    records: Vec<u8>,
    chain: Vec<u8>,
}

impl Visitor for Converter<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        if !has_stack_copies(&resolver.session.header.events[visit.event]) {
            return self.other_record(visit, resolver);
        }
        let endian = visit.record.endian;
        self.chain.clear();
        let mut chain = Sink::new(&mut self.chain, endian);
        let recorded = visit.sample.callchain.iter();
        chain.words(recorded.take_while(|&address| address != marker::USER));
        let callers = resolver.unwound(visit.sample);
        if !callers.is_empty() {
            chain.u64(marker::USER);
        }
        for caller in callers.iter().take(MOST_CALLERS) {
            chain.u64(caller.address.0);
        }

        let mut sample = visit.sample.clone();
        sample.callchain = Words::new(&self.chain, endian);
        let mut sink = Sink::new(&mut self.records, endian);
        let attr = &self.events[visit.event].attr;
        let fits = sample.encode(&mut sink, attr);
        // Only a made-up sample is so large that it has no room for its chain.
        if !fits {
            sample.callchain = Words::default();
            sample.encode(&mut sink, attr);
        }
    }

    fn other_record(&mut self, visit: &Visit, _: &mut Resolver) {
        if !is_made_by_writer(visit.record.kind) {
            self.records.extend_from_slice(visit.record.bytes);
        }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        self.writer.write_round(&mut self.records)
    }
}
