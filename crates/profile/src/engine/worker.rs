//! One thread's loop: take a job, decode its samples, and show them to a visitor.

use perfdata::{Record, RecordKind, Remarks, Sample, SamplePlan, Words};

use super::annex::reads_counters;
use super::backlog::{Job, Loaded};
use super::feed::Feed;
use super::preload::{self, Surveyor};
use super::{Error, Order, Request, Session, Visit, Visitor};
use crate::Resolver;
use crate::describe::KeptPlace;
use crate::resolver::Memory;

pub(super) struct Worker<'a, V> {
    session: &'a Session,
    request: &'a Request<'a>,
    plans: Vec<SamplePlan>,
    pub visitor: V,
    pub remarks: Remarks,
}

/// Lets the other workers go when one ends by an error or a panic.
struct AbortUnlessDone<'a, 'b>(Option<&'a Feed<'b>>);

impl Drop for AbortUnlessDone<'_, '_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Feed::abort);
    }
}

impl<'a, V: Visitor> Worker<'a, V> {
    pub fn new(session: &'a Session, request: &'a Request<'a>, visitor: V) -> Worker<'a, V> {
        let plans = session
            .header
            .events
            .iter()
            .map(|event| SamplePlan::new(&event.attr, request.fields))
            .collect();
        Worker {
            session,
            request,
            plans,
            visitor,
            remarks: Remarks::default(),
        }
    }

    pub fn run(&mut self, feed: &Feed, workers: usize) -> Result<Memory, Error> {
        let mut guard = AbortUnlessDone(Some(feed));
        let mut memory = Memory::new(&self.session.header, self.request.detail);
        while let Some((number, job)) = feed.next_job()? {
            if let Some(stack_depth) = self
                .request
                .preload_depth
                .filter(|_| number == 0 && workers > 1)
            {
                preload::load(self.request, self.survey(&job, feed, stack_depth), workers);
            }
            self.work(&job, &mut memory);
            drop(job);
            match self.request.order {
                Order::Any => self.visitor.end_batch(),
                Order::Time => feed.in_turn(number, || self.visitor.end_batch()),
            }
            .map_err(Error::Output)?;
        }
        guard.0 = None;
        Ok(memory)
    }

    /// The places that the first samples hit.
    fn survey(&self, first: &Job, feed: &Feed, stack_depth: usize) -> Vec<KeptPlace> {
        let mut notes = Memory::new(&self.session.header, self.request.detail);
        notes.survey = Some(Vec::new());
        let mut surveyor = Worker::new(self.session, self.request, Surveyor::new(stack_depth));
        let mut look = |job: &Job| {
            surveyor.work(job, &mut notes);
            surveyor.visitor.wants_more()
        };
        if look(first) {
            feed.peek_while(look);
        }
        notes.survey.unwrap_or_default()
    }

    fn work(&mut self, job: &Job, memory: &mut Memory) {
        match job {
            Job::Whole(loaded) => self.visit_all(
                loaded
                    .chunk
                    .records()
                    .map(|(offset, record)| (&**loaded, offset, record)),
                memory,
            ),
            Job::Sequence { chunks, records } => {
                let find = |&(slot, offset): &(u32, u32)| {
                    let (loaded, offset) = (&*chunks[slot as usize], offset as usize);
                    Some((loaded, offset, loaded.chunk.record_at(offset)?))
                };
                self.visit_all(records.iter().filter_map(find), memory)
            }
        }
    }

    /// Lets the timeline grow between two records. What is added is later than all of them.
    fn visit_all<'j>(
        &mut self,
        mut records: impl Iterator<Item = (&'j Loaded, usize, Record<'j>)>,
        memory: &mut Memory,
    ) {
        let shared = &self.session.timeline;
        loop {
            let timeline = shared.read();
            let mut resolver = Resolver::new(self.session, &timeline, memory);
            let mut last = (0, Sample::default());
            loop {
                let Some((loaded, offset, record)) = records.next() else {
                    return;
                };
                self.visit(loaded, offset, &record, &mut last, &mut resolver);
                if shared.is_wanted() {
                    break;
                }
            }
        }
    }

    /// `last` is the previous sample with its event. It is overwritten in place, since it is large.
    #[inline]
    fn visit<'j>(
        &mut self,
        loaded: &'j Loaded,
        offset: usize,
        record: &Record<'j>,
        last: &mut (usize, Sample<'j>),
        resolver: &mut Resolver<'j>,
    ) {
        let (events, scan) = (&self.session.header.events, &loaded.scan);
        let file_offset = loaded.chunk.offset + offset as u64;
        let event = events.index_of(record);
        if record.kind != RecordKind::SAMPLE {
            if self.request.other_records {
                let id = events.sample_id(record);
                let sample = &Sample {
                    pid: id.pid,
                    tid: id.tid,
                    time: id.time,
                    id: id.id,
                    cpu: id.cpu,
                    mode: record.mode(),
                    ..Sample::default()
                };
                let event = event.unwrap_or(0);
                resolver.move_to(scan.stamp.moment(id.time, offset), event, sample, None);
                self.visitor.other_record(
                    &Visit {
                        event,
                        sample,
                        record,
                        file_offset,
                    },
                    resolver,
                );
            }
            return;
        }
        let Some(event) = event else {
            return self.remarks.add_damage(
                file_offset,
                "a sample belongs to none of the recording's events",
            );
        };
        if event != last.0 {
            *last = (event, Sample::default());
        }
        let sample = &mut last.1;
        if self.plans[event].decode_into(record, sample).is_none() {
            return self
                .remarks
                .add_damage(file_offset, "a sample is too short for its fields");
        }
        if !self.request.window.admits(sample) {
            return;
        }
        let deferred = scan
            .annex
            .chain(offset)
            .map(|chain| Words::new(chain, record.endian));
        resolver.move_to(
            scan.stamp.moment(sample.time, offset),
            event,
            sample,
            deferred,
        );
        if self.request.whole_samples || !reads_counters(&events[event].attr) {
            return self.visitor.sample(
                &Visit {
                    event,
                    sample,
                    record,
                    file_offset,
                },
                resolver,
            );
        }
        for (event, increment) in scan.annex.increments(offset) {
            sample.period = increment;
            self.visitor.sample(
                &Visit {
                    event,
                    sample,
                    record,
                    file_offset,
                },
                resolver,
            );
        }
    }
}
