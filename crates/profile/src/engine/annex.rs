//! What a sample needs from other records: a call chain that comes later, or a counter's previous value.

use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::sample::read_values;
use perfdata::{AttrFlags, Events, ReadFormat, Record, SamplePlan, SampleType, Words};

use crate::timeline::Moment;

/// The words of a deferred call chain, which several samples may share.
type Chain = Arc<[u8]>;

/// Belongs to one chunk. Samples are known by their offset in it.
#[derive(Default)]
pub(super) struct Annex {
    /// Offset, tid and cookie.
    awaited: Vec<(usize, i32, u64)>,
    chains: HashMap<usize, Chain>,
    /// Offset, event and how far its counter has moved, in order.
    increments: Vec<(usize, usize, u64)>,
}

impl Annex {
    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Gives the number of samples that stay without their user stack.
    pub fn stop_waiting(&mut self) -> u64 {
        std::mem::take(&mut self.awaited).len() as u64
    }

    #[inline]
    pub fn chain(&self, offset: usize) -> Option<&[u8]> {
        if self.chains.is_empty() {
            None
        } else {
            self.chains.get(&offset).map(|chain| &**chain)
        }
    }

    pub fn increments(&self, offset: usize) -> impl Iterator<Item = (usize, u64)> {
        let from = &self.increments[self.increments.partition_point(|(at, ..)| *at < offset)..];
        from.iter()
            .take_while(move |(at, ..)| *at == offset)
            .map(|&(_, event, increment)| (event, increment))
    }
}

/// A sample of such an event stands for one sample of each counter that it read.
pub(super) fn reads_counters(attr: &perfdata::EventAttr) -> bool {
    attr.sample_type.contains(SampleType::READ) && attr.read_format.contains(ReadFormat::ID)
}

pub(super) struct Annexer {
    /// Empty where no event needs an annex.
    plans: Vec<SamplePlan>,
    chains: HashMap<(i32, u64), (Moment, Chain)>,
    /// By id, and by tid where each thread counts by itself.
    last_values: HashMap<(u64, i32), u64>,
}

impl Annexer {
    pub fn new(events: &Events) -> Annexer {
        let needed = events.iter().any(|event| {
            reads_counters(&event.attr) || event.attr.flags.contains(AttrFlags::DEFER_CALLCHAIN)
        });
        let plan = |event: &perfdata::Event| {
            SamplePlan::new(&event.attr, SampleType::READ | SampleType::CALLCHAIN)
        };
        Annexer {
            plans: events.iter().filter(|_| needed).map(plan).collect(),
            chains: HashMap::new(),
            last_values: HashMap::new(),
        }
    }

    pub fn is_needed(&self) -> bool {
        !self.plans.is_empty()
    }

    pub fn note_sample(
        &mut self,
        events: &Events,
        record: &Record,
        offset: usize,
        annex: &mut Annex,
    ) {
        let Some(event) = events.index_of(record) else {
            return;
        };
        let Some(sample) = self.plans[event].decode(record) else {
            return;
        };
        annex.awaited.extend(
            sample
                .deferred_cookie()
                .map(|cookie| (offset, sample.tid, cookie)),
        );
        let attr = &events[event].attr;
        if reads_counters(attr) {
            let thread = if attr.flags.contains(AttrFlags::INHERIT) {
                sample.tid
            } else {
                -1
            };
            for (id, value) in read_values(sample.read, attr.read_format) {
                let increment =
                    value.saturating_sub(self.last_values.insert((id, thread), value).unwrap_or(0));
                annex.increments.extend(
                    events
                        .index_of_id(id)
                        .filter(|_| increment > 0)
                        .map(|event| (offset, event, increment)),
                );
            }
        }
    }

    pub fn note_chain(&mut self, tid: i32, cookie: u64, addresses: Words, moment: Moment) {
        self.chains
            .insert((tid, cookie), (moment, addresses.as_bytes().into()));
    }

    /// Hands out the chains that have come, then drops those whose samples have all been seen.
    pub fn deliver<'a>(&mut self, annexes: impl Iterator<Item = &'a mut Annex>, watermark: Moment) {
        if self.chains.is_empty() {
            return;
        }
        for Annex {
            awaited, chains, ..
        } in annexes
        {
            awaited.retain(|&(offset, tid, cookie)| {
                self.chains
                    .get(&(tid, cookie))
                    .map(|(_, chain)| chains.insert(offset, chain.clone()))
                    .is_none()
            });
        }
        self.chains.retain(|_, (moment, _)| *moment > watermark);
    }
}
