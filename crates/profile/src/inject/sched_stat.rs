//! Giving each delay that the scheduler reports the stack with which its thread left the CPU.

use std::fs::File;
use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::attr::TYPE_TRACEPOINT;
use perfdata::{Compression, Header, Record, Sample, SamplePlan, SampleType, Sink, Writer};
use tracefmt::Tracepoint;

use super::rewrite::is_made_by_writer;
use crate::{
    Batch, Error, Extractor, FrameId, OrderedAnalysis, Request, Resolver, Session, Summary, Visit,
};

/// Readers sort between two ends of rounds, so this bounds their memory.
const RECORDS_PER_ROUND: u64 = 10_000;

/// What the samples of an event are for.
#[derive(Clone)]
enum Part {
    Switch,
    Exit,
    Delay(Arc<Tracepoint>),
    Other,
}

/// What `inject -s` has to find in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Missing {
    #[error("has no sched:sched_switch with thread ids, times and periods")]
    Switches,
    #[error("has no sched:sched_stat_* events with their fields")]
    Delays,
}

pub struct SchedStat {
    /// By event.
    parts: Vec<Part>,
}

/// How many delays there were.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    pub merged: u64,
    /// Their threads were not seen to leave a CPU.
    pub dropped: u64,
}

impl SchedStat {
    pub fn new(header: &Header) -> Result<SchedStat, Missing> {
        let formats = crate::tracepoints(header).ok().flatten();
        let mut parts = Vec::new();
        for event in header.events.iter() {
            let fields = event.attr.sample_type;
            let tracepoint = match &formats {
                Some(formats) if event.attr.kind == TYPE_TRACEPOINT => {
                    formats.get(event.attr.config)
                }
                _ => None,
            };
            let Some(tracepoint) = tracepoint else {
                parts.push(Part::Other);
                continue;
            };
            let needed = SampleType::TID | SampleType::TIME | SampleType::PERIOD;
            parts.push(match tracepoint.name().to_string().as_str() {
                "sched:sched_switch" if fields.contains(needed) => Part::Switch,
                "sched:sched_process_exit" => Part::Exit,
                name if name.starts_with("sched:sched_stat_")
                    && fields.contains(needed | SampleType::RAW) =>
                {
                    Part::Delay(tracepoint.clone())
                }
                _ => Part::Other,
            });
        }
        if !parts.iter().any(|part| matches!(part, Part::Switch)) {
            return Err(Missing::Switches);
        }
        if !parts.iter().any(|part| matches!(part, Part::Delay(_))) {
            return Err(Missing::Delays);
        }
        Ok(SchedStat { parts })
    }

    /// Writes the recording to the empty `file`. Each delay becomes a copy of its thread's last
    /// switch, with the delay's time and with its length as the period. The switches themselves are
    /// left out.
    pub fn merge_into(&self, session: &Session, file: File) -> Result<(Delays, Summary), Error> {
        let header = &session.header;
        let events = header.events.to_vec();
        let writer = Writer::to_file(file, header.endian, events, Compression::None);
        let mut merger = Merger {
            header,
            writer: writer.map_err(Error::Output)?,
            switches: HashMap::new(),
            delays: Delays::default(),
            written: 0,
        };
        let request = Request {
            fields: SampleType::all(),
            other_records: true,
            whole_samples: true,
            ..Request::default()
        };
        let (_, summary) = session.run_ordered(&request, &mut merger, || self)?;
        let writer = &mut merger.writer;
        writer
            .finish_round()
            .and_then(|()| writer.finish(&header.features))
            .map_err(Error::Output)?;
        Ok((merger.delays, summary))
    }
}

pub enum Step {
    Copy(Vec<u8>),
    Switch { tid: i32, switch: Switch },
    Exit { tid: i32 },
    Delay { tid: i32, time: u64, length: u64 },
}

pub struct Switch {
    event: usize,
    record: Vec<u8>,
}

impl Extractor for &SchedStat {
    type Item = Step;

    fn sample(&mut self, visit: &Visit, _: &mut Resolver, batch: &mut Batch<Step>) {
        let sample = visit.sample;
        batch.push(match &self.parts[visit.event] {
            Part::Switch => Step::Switch {
                tid: sample.tid,
                switch: Switch {
                    event: visit.event,
                    record: visit.record.bytes.to_vec(),
                },
            },
            Part::Exit => Step::Exit { tid: sample.tid },
            Part::Delay(tracepoint) => {
                let format = &tracepoint.format;
                let tid = format.integer_field("pid", sample.raw, tracepoint.layout);
                Step::Delay {
                    tid: tid.map_or(-1, |tid| tid as i32),
                    time: sample.time,
                    length: sample.period,
                }
            }
            Part::Other => Step::Copy(visit.record.bytes.to_vec()),
        });
    }

    fn other_record(&mut self, visit: &Visit, _: &mut Resolver, batch: &mut Batch<Step>) {
        if !is_made_by_writer(visit.record.kind) {
            batch.push(Step::Copy(visit.record.bytes.to_vec()));
        }
    }
}

struct Merger<'a> {
    header: &'a Header,
    writer: Writer,
    /// The last of each thread.
    switches: HashMap<i32, Switch>,
    delays: Delays,
    written: u64,
}

impl Merger<'_> {
    fn merged(&self, tid: i32, time: u64, length: u64) -> Option<Vec<u8>> {
        let switch = self.switches.get(&tid)?;
        let attr = &self.header.events[switch.event].attr;
        let record = Record::first_of(&switch.record, self.header.endian)?;
        let mut sample = Sample::default();
        SamplePlan::new(attr, SampleType::all()).decode_into(&record, &mut sample)?;
        sample.time = time;
        sample.period = length;
        let mut bytes = Vec::new();
        sample.encode(&mut Sink::new(&mut bytes, self.header.endian), attr);
        Some(bytes)
    }

    fn write(&mut self, record: &[u8]) -> io::Result<()> {
        self.writer.write(record)?;
        self.written += 1;
        if self.written.is_multiple_of(RECORDS_PER_ROUND) {
            self.writer.finish_round()?;
        }
        Ok(())
    }
}

impl OrderedAnalysis for Merger<'_> {
    type Item = Step;

    fn apply(&mut self, step: Step, _: &[FrameId]) -> io::Result<()> {
        match step {
            Step::Copy(record) => self.write(&record)?,
            Step::Switch { tid, switch } => _ = self.switches.insert(tid, switch),
            Step::Exit { tid } => _ = self.switches.remove(&tid),
            Step::Delay { tid, time, length } => match self.merged(tid, time, length) {
                Some(record) => {
                    self.delays.merged += 1;
                    self.write(&record)?;
                }
                None => self.delays.dropped += 1,
            },
        }
        Ok(())
    }
}
