//! The records that a trace is read by: where its bytes lie, who ran when, and what was patched.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use perfdata::{
    Body, Chunk, Cursor, Events, Record, RecordKind, Sample, SampleId, SamplePlan, SampleType,
    Spool, Stored,
};

use super::format::TraceClock;
use super::pokes::{Poke, Pokes};

/// Flags of an AUX record.
const TRUNCATED: u64 = 1;
const OVERWRITTEN: u64 = 2;
const UNFORMATTED: u64 = 0x100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Thread {
    pub pid: i32,
    pub tid: i32,
}

impl Thread {
    pub const UNKNOWN: Thread = Thread { pid: -1, tid: -1 };
}

/// What the recorder copied out of one ring at one time.
pub(super) struct Buffer {
    pub bytes: Stored,
    /// In all that was ever written to the ring.
    pub offset: u64,
    /// The trace's clock at about that time, or 0.
    pub reference: u64,
    pub ring: u32,
    /// -1 in a recording of threads.
    pub cpu: i32,
    pub tid: i32,
}

/// What the kernel put into a ring at one time.
pub(super) struct Fragment {
    pub range: Range<u64>,
    /// The ring was full, and trace after it is lost.
    pub is_truncated: bool,
    /// The ring was one for snapshots, so most of what went into it was never copied out.
    pub is_overwritten: bool,
    pub is_formatted: bool,
    pub writer: SampleId,
}

/// The trace that led up to a sample, from `record --aux-sample`.
pub(super) struct Excerpt {
    pub bytes: Stored,
    pub thread: Thread,
    pub cpu: i32,
    pub time: u64,
}

/// The id that the kernel gave a CPU's trace unit for this recording.
pub(super) struct AssignedId {
    pub cpu: i32,
    pub trace_id: u8,
    pub sink: u32,
}

#[derive(Default)]
pub(super) struct SideBand {
    pub buffers: Vec<Buffer>,
    pub fragments: Vec<Fragment>,
    pub assigned_ids: Vec<AssignedId>,
    pub clock: TraceClock,
    pub excerpts: Vec<Excerpt>,
    pub pokes: Pokes,
    /// Of the latest record.
    pub last_time: u64,
    spool: Spool,
    /// For each CPU, who ran from which time on.
    switches: BTreeMap<i32, Vec<(u64, Thread)>>,
}

impl SideBand {
    pub fn note(&mut self, chunk: &Chunk, events: &Events) -> io::Result<()> {
        for (_, record) in chunk.records() {
            if record.kind == RecordKind::SAMPLE {
                self.note_sample(&record, events)?;
                continue;
            }
            let time = events.sample_id(&record).time;
            if time != u64::MAX {
                self.last_time = self.last_time.max(time);
            }
            // A record that is too short leaves its trace out, or without a thread.
            self.note_record(&record, chunk, events);
        }
        Ok(())
    }

    fn note_sample(&mut self, record: &Record, events: &Events) -> io::Result<()> {
        let Some(attr) = events.index_of(record).map(|event| &events[event].attr) else {
            return Ok(());
        };
        if !attr.sample_type.contains(SampleType::AUX) {
            return Ok(());
        }
        let mut sample = Sample::default();
        let decoded = SamplePlan::new(attr, SampleType::all()).decode_into(record, &mut sample);
        if decoded.is_some() && !sample.aux.is_empty() {
            self.excerpts.push(Excerpt {
                bytes: self.spool.store(sample.aux)?,
                thread: Thread {
                    pid: sample.pid,
                    tid: sample.tid,
                },
                cpu: sample.cpu,
                time: sample.time,
            });
        }
        Ok(())
    }

    fn note_record(&mut self, record: &Record, chunk: &Chunk, events: &Events) -> Option<()> {
        let mut fields = Cursor::new(record.payload(), record.endian);
        match record.kind {
            RecordKind::AUXTRACE => {
                let _size = fields.u64()?;
                self.buffers.push(Buffer {
                    bytes: chunk.trace.clone()?,
                    offset: fields.u64()?,
                    reference: fields.u64()?,
                    ring: fields.u32()?,
                    tid: fields.i32()?,
                    cpu: fields.i32()?,
                });
            }
            RecordKind::AUX => {
                let offset = fields.u64()?;
                let size = fields.u64()?;
                let flags = fields.u64()?;
                // In a ring that is overwritten, the offset is that of the end.
                let start = if flags & OVERWRITTEN != 0 {
                    offset.saturating_sub(size)
                } else {
                    offset
                };
                self.fragments.push(Fragment {
                    range: start..start.checked_add(size)?,
                    is_truncated: flags & TRUNCATED != 0,
                    is_overwritten: flags & OVERWRITTEN != 0,
                    is_formatted: flags & UNFORMATTED == 0,
                    writer: events.sample_id(record),
                });
            }
            RecordKind::AUX_OUTPUT_HW_ID => {
                let id = fields.u64()?;
                let cpu = events.sample_id(record).cpu;
                self.assigned_ids.push(AssignedId {
                    cpu,
                    trace_id: id as u8,
                    sink: (id >> 8) as u32,
                });
            }
            RecordKind::ITRACE_START => {
                let thread = Thread {
                    pid: fields.i32()?,
                    tid: fields.i32()?,
                };
                self.switch(&events.sample_id(record), thread);
            }
            RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE => {
                let Body::Switch(switch) = Body::parse(record)? else {
                    return None;
                };
                let id = events.sample_id(record);
                // After a traced thread has left, nothing is traced until the next one has come.
                let (pid, tid) = if switch.out {
                    switch.other?
                } else {
                    (id.pid, id.tid)
                };
                self.switch(&id, Thread { pid, tid });
            }
            RecordKind::TEXT_POKE => {
                let address = fields.u64()?;
                let old_length = fields.u16()?;
                let new_length = fields.u16()?;
                self.pokes.add(Poke {
                    time: events.sample_id(record).time,
                    address,
                    old: fields.bytes(old_length.into())?.to_vec(),
                    new: fields.bytes(new_length.into())?.to_vec(),
                });
            }
            RecordKind::TIME_CONV => self.clock = TraceClock::parse(record)?,
            _ => {}
        }
        Some(())
    }

    fn switch(&mut self, id: &SampleId, thread: Thread) {
        self.switches
            .entry(id.cpu)
            .or_default()
            .push((id.time, thread));
    }

    /// After the last record.
    pub fn sort(&mut self) {
        self.pokes.sort();
        self.excerpts.sort_by_key(|excerpt| excerpt.time);
        for switches in self.switches.values_mut() {
            switches.sort_by_key(|(time, _)| *time);
        }
    }

    /// The last traced thread that came to a CPU. The first one that is known there also stands for
    /// the moments before its record.
    pub fn thread_on(
        &self,
        cpu: i32,
        time: u64,
        is_traced: impl Fn(Thread) -> bool,
    ) -> Option<Thread> {
        /// Trace lies within a few switches of its thread's.
        const MOST_SKIPPED: usize = 64;
        let switches = self.switches.get(&cpu)?;
        let passed = switches.partition_point(|(since, _)| *since <= time);
        let earlier = switches[..passed.max(1)].iter().rev().take(MOST_SKIPPED);
        earlier
            .map(|(_, thread)| *thread)
            .find(|thread| is_traced(*thread))
    }
}
