//! Collects synthesized samples into chunks of ordinary records.

use std::ops::Range;

use base::Endian;
use perfdata::record::misc;
use perfdata::{Chunk, CpuMode, Event, RecordKind, Sample, SampleType, Sink};

use super::events::{TraceDetails, TraceEvent};
use super::plan::Plan;
use super::side_band::Thread;

/// Small enough to stay in the processor's cache until a worker reads it.
const CHUNK_SIZE: usize = 96 << 10;

/// Samples in time order.
pub(crate) struct Synthesized {
    pub chunk: Chunk,
    pub samples: u64,
    /// From the first sample's to the last's.
    pub times: Range<u64>,
}

pub(super) struct BranchSample {
    pub mode: CpuMode,
    pub from: u64,
    pub to: u64,
    pub thread: Thread,
    pub time: u64,
    pub cpu: i32,
}

pub(super) struct Output<'a> {
    /// By [`TraceEvent`].
    events: [Option<&'a Event>; TraceEvent::COUNT],
    endian: Endian,
    /// Those that are still to be left out.
    skip: u64,
    records: Vec<u8>,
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
            samples: 0,
            times: 0..0,
            finished: Vec::new(),
        }
    }

    pub fn endian(&self) -> Endian {
        self.endian
    }

    /// Does nothing for an event that was not asked for.
    pub fn add(&mut self, kind: TraceEvent, sample: &Sample, details: TraceDetails) {
        let Some(event) = self.admit(kind, sample.time) else {
            return;
        };
        let sample = Sample {
            id: event.ids[0],
            raw: &details.encode(self.endian),
            ..sample.clone()
        };
        let mut sink = Sink::new(&mut self.records, self.endian);
        sample.encode_marked(&mut sink, &event.attr, misc::SYNTHESIZED);
    }

    /// The same for a branch, in a tenth of the time. [`TraceEvent::describe`] gives its fields.
    #[inline(always)]
    pub fn add_branch(&mut self, branch: &BranchSample, details: &TraceDetails) {
        const LARGEST: usize = 88;
        let Some(event) = self.admit(TraceEvent::Branches, branch.time) else {
            return;
        };
        let endian = self.endian;
        let fields = event.attr.sample_type;
        let has_time = fields.contains(SampleType::TIME);
        let has_cpu = fields.contains(SampleType::CPU);
        let size = LARGEST - 8 * usize::from(!has_time) - 8 * usize::from(!has_cpu);

        let start = self.records.len();
        self.records.extend_from_slice(&[0; LARGEST]);
        let record = &mut self.records[start..][..LARGEST];
        let mut end = 0;
        let mut put = |bytes: &[u8]| {
            record[end..end + bytes.len()].copy_from_slice(bytes);
            end += bytes.len();
        };
        put(&endian.u32_bytes(RecordKind::SAMPLE.0));
        put(&endian.u16_bytes(misc::SYNTHESIZED | branch.mode as u16));
        put(&endian.u16_bytes(size as u16));
        put(&endian.u64_bytes(event.ids[0]));
        put(&endian.u64_bytes(branch.from));
        put(&endian.u32_bytes(branch.thread.pid as u32));
        put(&endian.u32_bytes(branch.thread.tid as u32));
        if has_time {
            put(&endian.u64_bytes(branch.time));
        }
        put(&endian.u64_bytes(branch.to));
        if has_cpu {
            put(&endian.u32_bytes(branch.cpu as u32));
            put(&[0; 4]);
        }
        put(&endian.u64_bytes(1));
        let raw = details.encode(endian);
        put(&endian.u32_bytes(raw.len() as u32));
        put(&raw);
        self.records.truncate(start + size);
    }

    /// Counts a sample that is about to be written. `None` for one that is left out.
    #[inline(always)]
    fn admit(&mut self, kind: TraceEvent, time: u64) -> Option<&'a Event> {
        let event = self.events[kind as usize]?;
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        if self.records.len() >= CHUNK_SIZE {
            self.finish_chunk();
        }
        if self.samples == 0 {
            self.records.reserve(CHUNK_SIZE + 256);
            self.times.start = time;
        }
        self.samples += 1;
        self.times.end = time;
        Some(event)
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
