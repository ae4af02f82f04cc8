//! The one pass in file order: it finds the rounds, and picks out the records that change the
//! timeline.

use perfdata::{AttrFlags, Body, Chunk, Events, Record, RecordKind, SampleType};

use super::extras::{ChainKey, ExtrasTracker, SampleExtras};
use super::{Request, Summary};
use crate::session::Session;
use crate::timeline::{EXIT_GRACE, Moment};
use crate::trace::Synthesized;

/// How the records of one chunk get their moments.
#[derive(Clone, Copy)]
pub(super) struct ChunkClock {
    /// The timeline is complete up to here, so a record that claims an earlier time counts as of
    /// this one.
    floor: u64,
    /// That of the chunk's first byte.
    order: u64,
    /// Without a time on the records that are not samples, the order in the file is all there is.
    is_timed: bool,
}

impl ChunkClock {
    #[inline]
    pub fn moment(&self, time: u64, offset: usize) -> Moment {
        let time = if self.is_timed && time != u64::MAX {
            time.max(self.floor)
        } else {
            self.floor
        };
        Moment {
            time,
            order: self.order + offset as u64,
        }
    }

    #[inline]
    pub fn moment_of(&self, events: &Events, record: &Record, offset: usize) -> Moment {
        let time = if record.kind == RecordKind::SAMPLE {
            events.sample_time(record)
        } else {
            events.sample_id(record).time
        };
        self.moment(time, offset)
    }
}

/// What the scan learnt of a chunk.
pub(super) struct Scan {
    pub clock: ChunkClock,
    /// The earliest and the latest of the records that will be visited.
    pub first: Moment,
    pub last: Moment,
    pub extras: SampleExtras,
    /// It is in time order, and small enough to be one job.
    pub is_synthesized: bool,
}

/// A record that changes the timeline, and waits for the watermark.
struct Change {
    moment: Moment,
    record: Box<[u8]>,
}

pub(super) struct Scanner<'a> {
    session: &'a Session,
    request: &'a Request<'a>,
    has_rounds: bool,
    /// That of the next chunk.
    clock: ChunkClock,
    newest: Moment,
    newest_before_round: Moment,
    /// No record that is yet to come is older.
    promised: Moment,
    /// The timeline is complete up to here.
    pub watermark: Moment,
    changes: Vec<Change>,
    /// When exited threads were last dropped from the timeline.
    last_forgetting: u64,
    pub extras: Option<ExtrasTracker>,
    pub summary: Summary,
}

impl<'a> Scanner<'a> {
    pub fn new(session: &'a Session, request: &'a Request<'a>, has_rounds: bool) -> Scanner<'a> {
        let events = &session.header.events;
        let is_timed = events.iter().any(|event| {
            event.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL)
                && event.attr.sample_type.contains(SampleType::TIME)
        });
        Scanner {
            session,
            request,
            has_rounds,
            clock: ChunkClock {
                floor: 0,
                order: 1,
                is_timed,
            },
            newest: Moment::default(),
            newest_before_round: Moment::default(),
            promised: Moment::default(),
            watermark: Moment::default(),
            changes: Vec::new(),
            last_forgetting: 0,
            extras: ExtrasTracker::if_needed(events),
            summary: Summary::default(),
        }
    }

    /// For a chunk of samples that were made of hardware trace, and are in time order. They come
    /// after the timeline is complete, and keep their own times.
    pub fn scan_synthesized(&mut self, made: &Synthesized) -> Scan {
        let clock = ChunkClock {
            floor: 0,
            ..self.clock
        };
        self.clock.order += made.chunk.bytes().len() as u64;
        self.summary.count(RecordKind::SAMPLE, made.samples);
        Scan {
            clock,
            first: clock.moment(made.times.start, 0),
            last: clock.moment(made.times.end, made.chunk.bytes().len() - 1),
            extras: SampleExtras::default(),
            is_synthesized: true,
        }
    }

    /// `None` where the chunk holds nothing to visit.
    pub fn scan(&mut self, chunk: &Chunk) -> Option<Scan> {
        let events = &self.session.header.events;
        let clock = self.clock;
        let mut scan = Scan {
            clock,
            first: Moment::END,
            last: Moment::default(),
            extras: SampleExtras::default(),
            is_synthesized: false,
        };
        let mut samples = 0;
        for (offset, record) in chunk.records() {
            let moment = clock.moment_of(events, &record, offset);
            if record.kind == RecordKind::SAMPLE {
                samples += 1;
                if let Some(tracker) = &mut self.extras {
                    tracker.note_sample(events, &record, offset, &mut scan.extras);
                }
            } else {
                self.newest = self.newest.max(scan.last).max(moment);
                self.note_other_record(&record, moment, chunk.offset + offset as u64);
                if !self.request.other_records {
                    continue;
                }
            }
            scan.first = scan.first.min(moment);
            scan.last = scan.last.max(moment);
        }

        self.newest = self.newest.max(scan.last);
        self.summary.count(RecordKind::SAMPLE, samples);
        self.clock.order += chunk.bytes().len() as u64;
        if scan.first == Moment::END {
            return None;
        }
        Some(scan)
    }

    fn note_other_record(&mut self, record: &Record, moment: Moment, file_offset: u64) {
        let summary = &mut self.summary;
        summary.count(record.kind, 1);
        let Some(body) = Body::parse(record) else {
            let name = record.kind.name().unwrap_or("?");
            let cause = format!("a record of type {name} ({}) is too short", record.kind.0);
            return summary.remarks.add_damage(file_offset, cause);
        };
        match body {
            Body::Mmap(_)
            | Body::Comm(_)
            | Body::Fork(_)
            | Body::Exit(_)
            | Body::Ksymbol(_)
            | Body::Cgroup { .. } => self.changes.push(Change {
                moment,
                record: record.bytes.into(),
            }),
            Body::Lost { count, .. } => {
                summary.lost_in_rings = summary.lost_in_rings.saturating_add(count);
            }
            Body::LostSamples { count } => {
                summary.lost_samples = summary.lost_samples.saturating_add(count);
            }
            Body::BuildId(entry) => self.session.add_build_id(&entry),
            Body::DeferredChain { cookie, addresses } => {
                if let Some(tracker) = &mut self.extras {
                    let tid = self.session.header.events.sample_id(record).tid;
                    tracker.note_chain(ChainKey { tid, cookie }, addresses, moment);
                }
            }
            // Every ring buffer has been read again, so whatever is older than the round before
            // this one has come.
            _ if record.kind == RecordKind::FINISHED_ROUND && self.has_rounds => {
                self.promised = self.newest_before_round;
                self.newest_before_round = self.newest;
            }
            _ => {}
        }
    }

    /// Brings the timeline up to what the rounds have promised, or to the end. `false` where the
    /// watermark did not move. `unvisited` is the earliest record that waits or is being worked on.
    pub fn advance_watermark(&mut self, at_end: bool, unvisited: Moment) -> bool {
        let watermark = if at_end { Moment::END } else { self.promised };
        if watermark <= self.watermark {
            return false;
        }
        self.watermark = watermark;
        self.clock.floor = watermark.time;

        self.changes.sort_by_key(|change| change.moment);
        let due = self
            .changes
            .partition_point(|change| change.moment <= watermark);
        if due == 0 {
            return true;
        }

        let mut timeline = self.session.timeline.write();
        for change in self.changes.drain(..due) {
            if let Some(record) = Record::first_of(&change.record, self.session.header.endian)
                && let Some(body) = Body::parse(&record)
            {
                timeline.apply(&body, change.moment, &self.session.symbolizer);
            }
        }
        if self.request.forget_exited
            && !at_end
            && watermark.time - self.last_forgetting > EXIT_GRACE
        {
            timeline.forget_exited(watermark.time - EXIT_GRACE);
            self.last_forgetting = watermark.time;
        }
        // Hardware trace is decoded last, and may be of any moment.
        if !at_end && self.session.trace.is_none() && timeline.has_grown() {
            timeline.forget_spaces(unvisited.min(watermark).time);
        }
        true
    }
}
