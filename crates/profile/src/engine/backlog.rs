//! Chunks that wait for the watermark, and the jobs that are made of them.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};
use std::io;
use std::sync::Arc;

use perfdata::{Chunk, Events, ParkedChunk, RecordKind, Spool};

use super::Request;
use super::scanner::Scan;
use crate::timeline::Moment;

/// Beyond this, waiting chunks are read again later. Only huge rounds, or none, come to that.
const MEMORY_LIMIT: usize = 48 << 20;
/// A job in time order is about this many bytes of records, so that its text stays in the
/// processor's cache.
const JOB_BYTES: usize = 48 << 10;
const LARGE_JOB_BYTES: usize = 192 << 10;
const JOB_MIN_RECORDS: usize = 32;

/// A chunk in memory, with what the scanner learnt of it.
pub(super) struct Loaded {
    pub chunk: Chunk,
    pub scan: Scan,
}

/// What a worker takes at a time.
pub(super) enum Job {
    /// One chunk, in the order of the file.
    Whole(Box<Loaded>),
    Sequence(Sequence),
}

impl Job {
    /// None of its records is earlier.
    pub fn first(&self) -> Moment {
        match self {
            Job::Whole(loaded) => loaded.scan.first,
            Job::Sequence(sequence) => {
                let firsts = sequence.chunks.iter().map(|loaded| loaded.scan.first);
                firsts.min().unwrap_or(Moment::END)
            }
        }
    }
}

/// Records of several chunks, in time order.
#[derive(Default)]
pub(super) struct Sequence {
    pub chunks: Vec<Arc<Loaded>>,
    pub records: Vec<RecordPlace>,
    /// How many more bytes of records it is to get.
    room: usize,
}

#[derive(Clone, Copy)]
pub(super) struct RecordPlace {
    /// An index into [`Sequence::chunks`].
    pub chunk: u32,
    pub offset: u32,
}

impl Sequence {
    fn is_full(&self) -> bool {
        self.room == 0 && self.records.len() >= JOB_MIN_RECORDS
    }

    #[inline]
    fn push(&mut self, run: &mut Run, record: Pending) {
        let known = self.chunks.get(run.place_in_sequence);
        if !known.is_some_and(|it| Arc::ptr_eq(it, &run.loaded)) {
            run.place_in_sequence = self.chunks.len();
            self.chunks.push(run.loaded.clone());
        }
        self.records.push(RecordPlace {
            chunk: run.place_in_sequence as u32,
            offset: record.offset,
        });
        self.room = self.room.saturating_sub(record.size.into());
    }
}

enum Stored {
    InMemory(Chunk),
    Parked(ParkedChunk),
}

struct Waiting {
    stored: Stored,
    scan: Scan,
}

/// A record that is not yet in a job.
#[derive(Clone, Copy)]
struct Pending {
    moment: Moment,
    offset: u32,
    size: u16,
}

/// The rest of a chunk that is being merged.
struct Run {
    loaded: Arc<Loaded>,
    /// In time order. Never empty.
    records: std::vec::IntoIter<Pending>,
    /// Its index among the chunks of the last sequence that took one of its records.
    place_in_sequence: usize,
}

/// A run's next record, by which the runs are merged.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    moment: Moment,
    /// An index into [`Backlog::runs`].
    run: usize,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// By the moment of each one's first record.
    waiting: BTreeMap<Moment, Waiting>,
    /// What the waiting chunks take.
    memory: usize,
    spool: Spool,
    heads: BinaryHeap<Reverse<Head>>,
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
        self.waiting.insert(scan.first, Waiting { stored, scan });
        Ok(())
    }

    /// That of the earliest record that is in no job yet.
    pub fn first(&self) -> Moment {
        let waiting = self.waiting.keys().next().copied();
        let merging = self.heads.peek().map(|Reverse(head)| head.moment);
        let both = waiting.into_iter().chain(merging);
        both.min().unwrap_or(Moment::END)
    }

    /// Those of the waiting chunks.
    pub fn scans(&mut self) -> impl Iterator<Item = &mut Scan> {
        self.waiting.values_mut().map(|waiting| &mut waiting.scan)
    }

    /// Any chunk that lies wholly behind the watermark.
    pub fn next_whole(&mut self, watermark: Moment) -> io::Result<Option<Job>> {
        let ready = self
            .waiting
            .range(..=watermark)
            .map(|(_, waiting)| &waiting.scan)
            .find(|scan| scan.last <= watermark && !scan.extras.is_waiting());
        let Some(scan) = ready else {
            return Ok(None);
        };
        let loaded = self.load(scan.first)?;
        Ok(Some(Job::Whole(Box::new(loaded))))
    }

    /// The next records in time. A chunk is loaded only once its first record is due.
    pub fn next_sequence(
        &mut self,
        watermark: Moment,
        events: &Events,
        request: &Request,
    ) -> io::Result<Option<Job>> {
        let mut sequence = Sequence {
            room: if request.large_batches {
                LARGE_JOB_BYTES
            } else {
                JOB_BYTES
            },
            ..Sequence::default()
        };
        while !sequence.is_full() {
            if let Some(scan) = self.chunk_before_all_runs() {
                if scan.first > watermark || scan.extras.is_waiting() {
                    break;
                }
                if scan.is_synthesized && scan.last <= watermark && self.is_first_alone() {
                    if !sequence.records.is_empty() {
                        break;
                    }
                    let loaded = self.load(scan.first)?;
                    return Ok(Some(Job::Whole(Box::new(loaded))));
                }
                let loaded = self.load(scan.first)?;
                self.start_run(loaded, events, request.other_records);
            } else if !self.move_earliest_records(watermark, &mut sequence) {
                break;
            }
        }
        if sequence.records.is_empty() {
            return Ok(None);
        }
        Ok(Some(Job::Sequence(sequence)))
    }

    /// Takes out the waiting chunk that starts at `first`.
    fn load(&mut self, first: Moment) -> io::Result<Loaded> {
        let Waiting { stored, scan } = self.waiting.remove(&first).expect("the chunk is waiting");
        let chunk = match stored {
            Stored::Parked(parked) => parked.load()?,
            Stored::InMemory(chunk) => {
                self.memory -= chunk.footprint();
                chunk
            }
        };
        Ok(Loaded { chunk, scan })
    }

    /// The waiting chunk that has the earliest record of all, unless a run has that.
    fn chunk_before_all_runs(&self) -> Option<&Scan> {
        let (&first, waiting) = self.waiting.first_key_value()?;
        match self.heads.peek() {
            Some(Reverse(head)) if head.moment <= first => None,
            _ => Some(&waiting.scan),
        }
    }

    /// Whether all records of the first waiting chunk come before any other.
    fn is_first_alone(&self) -> bool {
        let mut scans = self.waiting.values().map(|waiting| &waiting.scan);
        let Some(first) = scans.next() else {
            return false;
        };
        let merging = self.heads.peek().map(|Reverse(head)| head.moment);
        let mut others = scans
            .next()
            .map(|next| next.first)
            .into_iter()
            .chain(merging);
        others.all(|other| first.last < other)
    }

    /// Merges runs until a waiting chunk is due or the sequence is full. `false` where no run has a
    /// record behind the watermark.
    fn move_earliest_records(&mut self, watermark: Moment, sequence: &mut Sequence) -> bool {
        let mut limit = watermark;
        if let Some((&first, _)) = self.waiting.first_key_value() {
            limit = limit.min(first);
        }
        let before = sequence.records.len();
        while !sequence.is_full() && self.move_earliest_record(limit, sequence) {}
        sequence.records.len() > before
    }

    /// `false` where no run has a record up to `limit`.
    #[inline]
    fn move_earliest_record(&mut self, limit: Moment, sequence: &mut Sequence) -> bool {
        let Some(mut head) = self.heads.peek_mut() else {
            return false;
        };
        if head.0.moment > limit {
            return false;
        }
        let index = head.0.run;
        let run = self.runs[index].as_mut().expect("a head has its run");
        let record = run.records.next().expect("a run is never empty");
        sequence.push(run, record);

        match run.records.as_slice().first() {
            Some(next) => head.0.moment = next.moment,
            None => {
                PeekMut::pop(head);
                self.runs[index] = None;
                self.free_runs.push(index);
            }
        }
        true
    }

    fn start_run(&mut self, loaded: Loaded, events: &Events, other_records: bool) {
        let mut records = Vec::new();
        for (offset, record) in loaded.chunk.records() {
            if other_records || record.kind == RecordKind::SAMPLE {
                records.push(Pending {
                    moment: loaded.scan.clock.moment_of(events, &record, offset),
                    offset: offset as u32,
                    size: record.bytes.len() as u16,
                });
            }
        }
        records.sort_by_key(|record| record.moment);
        let Some(&Pending { moment, .. }) = records.first() else {
            return;
        };

        let index = self.free_runs.pop().unwrap_or(self.runs.len());
        if index == self.runs.len() {
            self.runs.push(None);
        }
        self.runs[index] = Some(Run {
            loaded: Arc::new(loaded),
            records: records.into_iter(),
            place_in_sequence: 0,
        });
        self.heads.push(Reverse(Head { moment, run: index }));
    }
}
