//! Chunks that wait for the watermark, and the jobs that are made of them.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};
use std::io;
use std::sync::Arc;

use perfdata::{Chunk, ParkedChunk, RecordKind, Spool};

use super::Session;
use super::annex::Annex;
use super::scanner::Scan;
use crate::timeline::Moment;

/// Beyond this, waiting chunks are read again later. Only huge rounds, or none at all, come to that.
const MEMORY_LIMIT: usize = 48 << 20;
/// A job in time order is about this many bytes of records, so that its text stays in the processor's cache.
const JOB_BYTES: usize = 48 << 10;
const JOB_MIN_RECORDS: usize = 32;

enum Stored {
    InMemory(Chunk),
    Parked(ParkedChunk),
}

pub(super) struct Loaded {
    pub chunk: Chunk,
    pub scan: Scan,
}

pub(super) enum Job {
    Whole(Box<Loaded>),
    /// Records in time order, each as an index into `chunks` and an offset.
    Sequence {
        chunks: Vec<Arc<Loaded>>,
        records: Vec<(u32, u32)>,
    },
}

/// The records of a chunk that are not yet in a job, the earliest last.
struct Run {
    loaded: Arc<Loaded>,
    records: Vec<(Moment, u32, u16)>,
}

#[derive(Default)]
pub(super) struct Backlog {
    waiting: BTreeMap<Moment, (Stored, Scan)>,
    memory: usize,
    spool: Spool,
    /// The next moment of each run, with its index in `runs`.
    heads: BinaryHeap<Reverse<(Moment, usize)>>,
    runs: Vec<Option<Run>>,
    free_runs: Vec<usize>,
}

impl Backlog {
    pub fn add(&mut self, chunk: Chunk, scan: Scan) -> io::Result<()> {
        let stored = if self.memory + chunk.footprint() > MEMORY_LIMIT {
            Stored::Parked(chunk.park(&mut self.spool)?)
        } else {
            self.memory += chunk.footprint();
            Stored::InMemory(chunk)
        };
        self.waiting.insert(scan.first, (stored, scan));
        Ok(())
    }

    /// With the moment of each one's last record.
    pub fn annexes(&mut self) -> impl Iterator<Item = (Moment, &mut Annex)> {
        self.waiting
            .values_mut()
            .map(|(_, scan)| (scan.last, &mut scan.annex))
    }

    fn load(&mut self, first: Moment) -> io::Result<Option<Loaded>> {
        let Some((stored, scan)) = self.waiting.remove(&first) else {
            return Ok(None);
        };
        let chunk = match stored {
            Stored::Parked(parked) => parked.load()?,
            Stored::InMemory(chunk) => {
                self.memory -= chunk.footprint();
                chunk
            }
        };
        Ok(Some(Loaded { chunk, scan }))
    }

    /// Any chunk that lies wholly behind the watermark.
    pub fn next_whole(&mut self, watermark: Moment) -> io::Result<Option<Job>> {
        let mut candidates = self.waiting.range(..=watermark).map(|(_, (_, scan))| scan);
        match candidates.find(|scan| scan.last <= watermark && !scan.annex.is_waiting()) {
            Some(scan) => Ok(self
                .load(scan.first)?
                .map(|loaded| Job::Whole(Box::new(loaded)))),
            None => Ok(None),
        }
    }

    /// The next records in time. A chunk is loaded only once its first record is due.
    pub fn next_sequence(
        &mut self,
        watermark: Moment,
        session: &Session,
        other_records: bool,
    ) -> io::Result<Option<Job>> {
        let (mut chunks, mut records, mut bytes) = (Vec::<Arc<Loaded>>::new(), Vec::new(), 0);
        while bytes < JOB_BYTES || records.len() < JOB_MIN_RECORDS {
            let head = self.heads.peek().map(|Reverse((moment, _))| *moment);
            if let Some((&first, (_, scan))) = self.waiting.first_key_value()
                && head.is_none_or(|head| first < head)
            {
                if first > watermark || scan.annex.is_waiting() {
                    break;
                }
                self.load(first)?
                    .into_iter()
                    .for_each(|loaded| self.start_run(loaded, session, other_records));
                continue;
            }
            let Some(mut head) = self.heads.peek_mut().filter(|head| head.0.0 <= watermark) else {
                break;
            };
            let index = head.0.1;
            let run = self.runs[index].as_mut().expect("a head has its run");
            let (_, offset, size) = run.records.pop().expect("a run with a head has a record");
            let slot = chunks
                .iter()
                .rposition(|chunk| Arc::ptr_eq(chunk, &run.loaded))
                .unwrap_or_else(|| {
                    chunks.push(run.loaded.clone());
                    chunks.len() - 1
                });
            records.push((slot as u32, offset));
            bytes += usize::from(size);
            match run.records.last() {
                Some((next, ..)) => head.0.0 = *next,
                None => {
                    PeekMut::pop(head);
                    self.runs[index] = None;
                    self.free_runs.push(index);
                }
            }
        }
        Ok((!records.is_empty()).then_some(Job::Sequence { chunks, records }))
    }

    fn start_run(&mut self, loaded: Loaded, session: &Session, other_records: bool) {
        let mut records: Vec<_> = (loaded.chunk.records())
            .filter(|(_, record)| other_records || record.kind == RecordKind::SAMPLE)
            .map(|(offset, record)| {
                (
                    loaded.scan.stamp.moment_of(session, &record, offset),
                    offset as u32,
                    record.bytes.len() as u16,
                )
            })
            .collect();
        records.sort_by_key(|(moment, ..)| Reverse(*moment));
        let Some(&(first, ..)) = records.last() else {
            return;
        };
        let index = self.free_runs.pop().unwrap_or_else(|| {
            self.runs.push(None);
            self.runs.len() - 1
        });
        self.runs[index] = Some(Run {
            loaded: Arc::new(loaded),
            records,
        });
        self.heads.push(Reverse((first, index)));
    }
}
