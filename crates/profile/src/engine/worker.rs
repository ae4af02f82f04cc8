//! One thread's loop: take a job, decode its samples, and show them to a visitor.

use hwtrace::BlockCache;
use perfdata::wall::{Activity, Role};
use perfdata::{Record, RecordKind, Remarks, Sample, SamplePlan, Words};

use super::backlog::{Job, Loaded};
use super::extras::reads_counters;
use super::preload::{self, Surveyor};
use super::scheduler::{NumberedJob, Scheduler};
use super::{Error, Order, Request, Visit, Visitor};
use crate::describe::OwnedPlace;
use crate::resolver::{Resolver, ResolverCache};
use crate::session::Session;

pub(super) struct Worker<'a, V> {
    session: &'a Session,
    request: &'a Request<'a>,
    /// By event.
    plans: Vec<SamplePlan>,
    visitor: V,
    remarks: Remarks,
}

/// What a worker leaves behind.
pub(super) struct Finished<V> {
    pub visitor: V,
    pub remarks: Remarks,
    pub cache: ResolverCache,
}

/// A record of a job.
struct JobRecord<'j> {
    loaded: &'j Loaded,
    /// In its chunk.
    offset: usize,
    record: Record<'j>,
}

impl<'j> JobRecord<'j> {
    #[inline]
    fn file_offset(&self) -> u64 {
        self.loaded.chunk.offset + self.offset as u64
    }

    #[inline]
    fn visit<'v>(&'v self, event: usize, sample: &'v Sample) -> Visit<'v> {
        Visit {
            event,
            sample,
            record: &self.record,
            file_offset: self.file_offset(),
            trace: self.loaded.chunk.trace.as_ref(),
        }
    }
}

/// A sample is large, so the next one with the same fields is decoded over it.
#[derive(Default)]
struct LastSample<'j> {
    event: usize,
    sample: Sample<'j>,
}

/// Lets the other workers go when one ends by an error or a panic.
struct AbortGuard<'a, 'b> {
    scheduler: &'a Scheduler<'b>,
    is_done: bool,
}

impl Drop for AbortGuard<'_, '_> {
    fn drop(&mut self) {
        if !self.is_done {
            self.scheduler.abort();
        }
    }
}

impl<'a, V: Visitor> Worker<'a, V> {
    pub fn new(session: &'a Session, request: &'a Request<'a>, visitor: V) -> Worker<'a, V> {
        let events = session.header.events.iter();
        Worker {
            session,
            request,
            plans: events
                .map(|event| match Role::of(&event.attr) {
                    Some(_) => SamplePlan::new(&event.attr, request.fields | Role::FIELD),
                    None => SamplePlan::new(&event.attr, request.fields),
                })
                .collect(),
            visitor,
            remarks: Remarks::default(),
        }
    }

    pub fn run(mut self, scheduler: &Scheduler, workers: usize) -> Result<Finished<V>, Error> {
        let mut guard = AbortGuard {
            scheduler,
            is_done: false,
        };
        let mut cache = ResolverCache::new(&self.session.header, self.request.detail);
        let mut blocks = BlockCache::default();
        while let Some(NumberedJob { number, job }) = scheduler.next_job(&mut blocks)? {
            if number == 0
                && workers > 1
                && let Some(stack_depth) = self.request.preload_depth
            {
                let places = self.survey(&job, scheduler, stack_depth);
                preload::load(places, self.request.detail, workers);
            }
            self.work(&job, &mut cache);
            drop(job);
            scheduler.finish(number);

            let ended = match self.request.order {
                Order::Any => self.visitor.end_batch(),
                Order::Time => scheduler.in_turn(number, || self.visitor.end_batch()),
            };
            ended.map_err(Error::Output)?;
        }
        guard.is_done = true;
        Ok(Finished {
            visitor: self.visitor,
            remarks: self.remarks,
            cache,
        })
    }

    /// The places that the first samples hit.
    fn survey(&self, first: &Job, scheduler: &Scheduler, stack_depth: usize) -> Vec<OwnedPlace> {
        let mut cache = ResolverCache::new(&self.session.header, self.request.detail);
        cache.survey = Some(Vec::new());
        let mut surveyor = Worker::new(self.session, self.request, Surveyor::new(stack_depth));
        surveyor.work(first, &mut cache);
        if surveyor.visitor.wants_more() {
            scheduler.peek_while(|job| {
                surveyor.work(job, &mut cache);
                surveyor.visitor.wants_more()
            });
        }
        cache.survey.unwrap_or_default()
    }

    fn work(&mut self, job: &Job, cache: &mut ResolverCache) {
        match job {
            Job::Whole(loaded) => {
                let records = loaded.chunk.records().map(|(offset, record)| JobRecord {
                    loaded,
                    offset,
                    record,
                });
                self.visit_all(records, cache);
            }
            Job::Sequence(sequence) => {
                let records = sequence.records.iter().filter_map(|place| {
                    let loaded = &sequence.chunks[place.chunk as usize];
                    let offset = place.offset as usize;
                    Some(JobRecord {
                        loaded,
                        offset,
                        record: loaded.chunk.record_at(offset)?,
                    })
                });
                self.visit_all(records, cache);
            }
        }
    }

    /// Lets the timeline grow between two records. What is added is later than all of them.
    fn visit_all<'j>(
        &mut self,
        mut records: impl Iterator<Item = JobRecord<'j>>,
        cache: &mut ResolverCache,
    ) {
        let shared = &self.session.timeline;
        loop {
            let timeline = shared.read();
            let mut resolver = Resolver::new(self.session, &timeline, cache);
            let mut last = LastSample::default();
            loop {
                let Some(record) = records.next() else {
                    return;
                };
                if record.record.kind == RecordKind::SAMPLE {
                    self.visit_sample(&record, &mut last, &mut resolver);
                } else if self.request.other_records {
                    self.visit_other_record(&record, &mut resolver);
                }
                if shared.is_wanted() {
                    break;
                }
            }
        }
    }

    #[inline(always)]
    fn visit_sample<'j>(
        &mut self,
        at: &JobRecord<'j>,
        last: &mut LastSample<'j>,
        resolver: &mut Resolver<'j>,
    ) {
        let events = &self.session.header.events;
        let Some(event) = events.index_of(&at.record) else {
            let cause = "a sample belongs to none of the recording's events";
            return self.remarks.add_damage(at.file_offset(), cause);
        };
        if !self.plans[event].overwrites(&self.plans[last.event]) {
            last.sample = Sample::default();
        }
        last.event = event;
        let sample = &mut last.sample;
        if self.plans[event].decode_into(&at.record, sample).is_none() {
            let cause = "a sample is too short for its fields";
            return self.remarks.add_damage(at.file_offset(), cause);
        }
        let scan = &at.loaded.scan;
        let moment = scan.clock.moment(sample.time, at.offset);
        let is_admitted = match Activity::of(&events[event].attr, sample) {
            Some(activity) => {
                self.session.wall_filter.admits(sample, &activity)
                    && crate::wall::clip(sample, &self.request.window)
            }
            None => self.request.window.admits(sample),
        };
        if !is_admitted {
            return;
        }

        let deferred_chain = scan.extras.chain(at.offset);
        let deferred_chain = deferred_chain.map(|chain| Words::new(chain, at.record.endian));
        resolver.move_to(moment, event, sample, deferred_chain);
        self.shift_time(sample);

        if self.request.whole_samples || !reads_counters(&events[event].attr) {
            return self.visitor.sample(&at.visit(event, sample), resolver);
        }
        for increment in scan.extras.increments(at.offset) {
            sample.period = increment.amount;
            self.visitor
                .sample(&at.visit(increment.event, sample), resolver);
        }
    }

    #[inline]
    fn shift_time(&self, sample: &mut Sample) {
        if let Some(offset) = self.session.shift_to_utc
            && sample.time != 0
        {
            sample.time = sample.time.saturating_add_signed(offset);
        }
    }

    fn visit_other_record(&mut self, at: &JobRecord, resolver: &mut Resolver) {
        let events = &self.session.header.events;
        let event = events.index_of(&at.record).unwrap_or(0);
        let id = events.sample_id(&at.record);
        let mut sample = Sample {
            pid: id.pid,
            tid: id.tid,
            time: id.time,
            id: id.id,
            cpu: id.cpu,
            mode: at.record.mode(),
            ..Sample::default()
        };
        let moment = at.loaded.scan.clock.moment(id.time, at.offset);
        resolver.move_to(moment, event, &sample, None);
        self.shift_time(&mut sample);
        self.visitor
            .other_record(&at.visit(event, &sample), resolver);
    }
}
