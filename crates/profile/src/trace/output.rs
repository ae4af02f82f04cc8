//! Collects synthesized samples into chunks of ordinary records.

use std::ops::Range;

use base::Endian;
use perfdata::record::misc;
use perfdata::{Chunk, Event, Sample, Sink};

use super::events::{TraceDetails, TraceEvent};
use super::plan::Plan;

/// Small enough to stay in the processor's cache until a worker reads it.
const CHUNK_SIZE: usize = 96 << 10;

/// Samples in time order.
pub(crate) struct Synthesized {
    pub chunk: Chunk,
    pub samples: u64,
    /// From the first sample's to the last's.
    pub times: Range<u64>,
}

pub(super) struct Output<'a> {
    /// By [`TraceEvent`].
    events: [Option<&'a Event>; TraceEvent::COUNT],
    endian: Endian,
    /// Those that are still to be left out.
    skip: u64,
    records: Vec<u8>,
    details: Vec<u8>,
    samples: u64,
    times: Range<u64>,
    pub finished: Vec<Synthesized>,
}

impl<'a> Output<'a> {
    pub fn new(plan: &'a Plan, endian: Endian) -> Output<'a> {
        let mut events = [None; TraceEvent::COUNT];
        for (kind, event) in &plan.events {
            events[*kind as usize] = Some(event);
        }
        Output {
            events,
            endian,
            skip: plan.synthesis.skip,
            records: Vec::new(),
            details: Vec::new(),
            samples: 0,
            times: 0..0,
            finished: Vec::new(),
        }
    }

    pub fn endian(&self) -> Endian {
        self.endian
    }

    /// Does nothing for an event that was not asked for.
    #[inline]
    pub fn add(&mut self, kind: TraceEvent, sample: &Sample, details: TraceDetails) {
        let Some(event) = self.events[kind as usize] else {
            return;
        };
        if self.skip > 0 {
            self.skip -= 1;
            return;
        }
        if self.samples == 0 {
            self.records.reserve(CHUNK_SIZE + 256);
            self.times.start = sample.time;
        }
        self.samples += 1;
        self.times.end = sample.time;

        self.details.clear();
        details.encode(&mut Sink::new(&mut self.details, self.endian));
        let sample = Sample {
            id: event.ids[0],
            raw: &self.details,
            ..sample.clone()
        };
        let mut sink = Sink::new(&mut self.records, self.endian);
        sample.encode_marked(&mut sink, &event.attr, misc::SYNTHESIZED);
        if self.records.len() >= CHUNK_SIZE {
            self.finish_chunk();
        }
    }

    pub fn finish_chunk(&mut self) {
        if self.records.is_empty() {
            return;
        }
        self.finished.push(Synthesized {
            chunk: Chunk::new(std::mem::take(&mut self.records), self.endian, 0),
            samples: std::mem::take(&mut self.samples),
            times: self.times.clone(),
        });
    }
}
