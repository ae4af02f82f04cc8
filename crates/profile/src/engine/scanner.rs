//! The one pass in file order: it finds the rounds and picks out the records that change the timeline.

use perfdata::{AttrFlags, Body, Chunk, Record, RecordKind, SampleType};

use super::annex::{Annex, Annexer};
use super::{Request, Session, Summary};
use crate::timeline::Moment;

/// How the records of one chunk get their moments.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    /// The timeline is settled up to here, so a record that claims an earlier time counts as of this one.
    floor: u64,
    order: u64,
    timed: bool,
}

impl Stamp {
    #[inline]
    pub fn moment(&self, time: u64, offset: usize) -> Moment {
        let time = if self.timed && time != u64::MAX {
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
    pub fn moment_of(&self, session: &Session, record: &Record, offset: usize) -> Moment {
        let events = &session.header.events;
        self.moment(
            if record.kind == RecordKind::SAMPLE {
                events.sample_time(record)
            } else {
                events.sample_id(record).time
            },
            offset,
        )
    }
}

/// What the scan learnt of a chunk.
pub(super) struct Scan {
    pub stamp: Stamp,
    /// Of the records that will be visited.
    pub first: Moment,
    pub last: Moment,
    pub annex: Annex,
}

pub(super) struct Scanner<'a> {
    session: &'a Session,
    request: &'a Request<'a>,
    has_rounds: bool,
    stamp: Stamp,
    newest: Moment,
    newest_before_round: Moment,
    /// No record that is yet to come is older.
    promised: Moment,
    /// The timeline is complete up to here.
    pub watermark: Moment,
    changes: Vec<(Moment, Box<[u8]>)>,
    last_forgetting: u64,
    pub annexer: Annexer,
    pub summary: Summary,
}

impl<'a> Scanner<'a> {
    pub fn new(session: &'a Session, request: &'a Request<'a>, has_rounds: bool) -> Scanner<'a> {
        // Without a time on the other records, the order in the file is all there is.
        let timed = session.header.events.iter().any(|event| {
            event.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL)
                && event.attr.sample_type.contains(SampleType::TIME)
        });
        Scanner {
            session,
            request,
            has_rounds,
            stamp: Stamp {
                floor: 0,
                order: 1,
                timed,
            },
            newest: Moment::default(),
            newest_before_round: Moment::default(),
            promised: Moment::default(),
            watermark: Moment::default(),
            changes: Vec::new(),
            last_forgetting: 0,
            annexer: Annexer::new(&session.header.events),
            summary: Summary::default(),
        }
    }

    /// `None` where the chunk holds nothing to visit.
    pub fn scan(&mut self, chunk: &Chunk) -> Option<Scan> {
        let (session, stamp) = (self.session, self.stamp);
        let mut scan = Scan {
            stamp,
            first: Moment::END,
            last: Moment::default(),
            annex: Annex::default(),
        };
        let (mut samples, has_annexes) = (0, self.annexer.is_needed());
        for (offset, record) in chunk.records() {
            let moment = stamp.moment_of(session, &record, offset);
            if record.kind == RecordKind::SAMPLE {
                samples += 1;
                if has_annexes {
                    self.annexer.note_sample(
                        &session.header.events,
                        &record,
                        offset,
                        &mut scan.annex,
                    );
                }
            } else {
                self.newest = self.newest.max(scan.last).max(moment);
                self.note(&record, moment, chunk.offset + offset as u64);
                if !self.request.other_records {
                    continue;
                }
            }
            (scan.first, scan.last) = (scan.first.min(moment), scan.last.max(moment));
        }
        self.newest = self.newest.max(scan.last);
        self.summary.count(RecordKind::SAMPLE, samples);
        self.stamp.order += chunk.bytes().len() as u64;
        (scan.first != Moment::END).then_some(scan)
    }

    fn note(&mut self, record: &Record, moment: Moment, offset: u64) {
        self.summary.count(record.kind, 1);
        match Body::parse(record) {
            None => {
                let (name, number) = (record.kind.name().unwrap_or("?"), record.kind.0);
                self.summary.remarks.add_damage(
                    offset,
                    format!("a record of type {name} ({number}) is too short"),
                );
            }
            Some(
                Body::Mmap(_)
                | Body::Comm(_)
                | Body::Fork(_)
                | Body::Exit(_)
                | Body::Ksymbol(_)
                | Body::Cgroup { .. },
            ) => {
                self.changes.push((moment, record.bytes.into()));
            }
            Some(Body::Switch(_)) if self.request.parallelism => {
                self.changes.push((moment, record.bytes.into()))
            }
            Some(Body::Lost { count, .. }) => {
                self.summary.lost_in_rings = self.summary.lost_in_rings.saturating_add(count)
            }
            Some(Body::LostSamples { count }) => {
                self.summary.lost_samples = self.summary.lost_samples.saturating_add(count)
            }
            Some(Body::BuildId(entry)) => self.session.add_build_id(&entry),
            Some(Body::DeferredChain { cookie, addresses }) => {
                self.annexer.note_chain(
                    self.session.header.events.sample_id(record).tid,
                    cookie,
                    addresses,
                    moment,
                );
            }
            // Every ring buffer has been read again, so whatever is older than the round before this one has come.
            Some(_) if record.kind == RecordKind::FINISHED_ROUND && self.has_rounds => {
                self.promised = std::mem::replace(&mut self.newest_before_round, self.newest);
            }
            Some(_) => {}
        }
    }

    /// Brings the timeline up to what the rounds have promised, or to the end. `false` where nothing moved.
    pub fn settle(&mut self, at_end: bool) -> bool {
        let watermark = if at_end { Moment::END } else { self.promised };
        if watermark <= self.watermark {
            return false;
        }
        (self.watermark, self.stamp.floor) = (watermark, watermark.time);
        self.changes.sort_by_key(|(moment, _)| *moment);
        let due = self
            .changes
            .partition_point(|(moment, _)| *moment <= watermark);
        if due > 0 {
            let mut timeline = self.session.timeline.write();
            for (moment, bytes) in self.changes.drain(..due) {
                let Some(record) = Record::first_of(&bytes, self.session.header.endian) else {
                    continue;
                };
                let Some(body) = Body::parse(&record) else {
                    continue;
                };
                timeline.apply(&body, moment, &self.session.symbolizer);
                if self.request.parallelism {
                    timeline.parallelism.apply(
                        &body,
                        self.session.header.events.sample_id(&record).tid,
                        moment.time,
                    );
                }
            }
            // A thread still runs in the kernel for a while after its exit record.
            const GRACE: u64 = 5_000_000_000;
            if self.request.forget_exited
                && !at_end
                && watermark.time - self.last_forgetting > GRACE
            {
                timeline.forget_exited(watermark.time - GRACE);
                self.last_forgetting = watermark.time;
            }
        }
        true
    }
}
