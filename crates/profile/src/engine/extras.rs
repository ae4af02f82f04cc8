//! What a sample needs from other records: a call chain that comes later, or a counter's previous
//! value.

use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::sample::read_values;
use perfdata::{
    AttrFlags, EventAttr, Events, ReadFormat, Record, Sample, SamplePlan, SampleType, Words,
};

use crate::timeline::Moment;

/// The words of a deferred call chain, which several samples may share.
type Chain = Arc<[u8]>;

/// Ties a deferred call chain to its samples.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ChainKey {
    pub tid: i32,
    pub cookie: u64,
}

/// How far one counter has moved since the sample before.
pub(super) struct Increment {
    offset: usize,
    pub event: usize,
    pub amount: u64,
}

/// The extras of one chunk's samples, which are known by their offset in it.
#[derive(Default)]
pub(super) struct SampleExtras {
    awaited_chains: Vec<(usize, ChainKey)>,
    chains: HashMap<usize, Chain>,
    /// In the order of their offsets.
    increments: Vec<Increment>,
}

impl SampleExtras {
    pub fn is_waiting(&self) -> bool {
        !self.awaited_chains.is_empty()
    }

    /// Gives the number of samples that stay without their user stack.
    pub fn stop_waiting(&mut self) -> u64 {
        std::mem::take(&mut self.awaited_chains).len() as u64
    }

    #[inline]
    pub fn chain(&self, offset: usize) -> Option<&[u8]> {
        if self.chains.is_empty() {
            return None;
        }
        self.chains.get(&offset).map(|chain| &**chain)
    }

    pub fn increments(&self, offset: usize) -> impl Iterator<Item = &Increment> {
        let first = self.increments.partition_point(|it| it.offset < offset);
        self.increments[first..]
            .iter()
            .take_while(move |it| it.offset == offset)
    }
}

/// A sample of such an event stands for one sample of each counter that it read.
#[inline]
pub(super) fn reads_counters(attr: &EventAttr) -> bool {
    attr.sample_type.contains(SampleType::READ) && attr.read_format.contains(ReadFormat::ID)
}

/// The scanner's state for making [`SampleExtras`].
pub(super) struct ExtrasTracker {
    /// By event.
    plans: Vec<SamplePlan>,
    /// Chains that have come, and whose samples may not all have been scanned.
    chains: HashMap<ChainKey, (Moment, Chain)>,
    /// By the counter's id, and by tid where each thread counts by itself.
    last_values: HashMap<(u64, i32), u64>,
}

impl ExtrasTracker {
    /// `None` where no event has extras.
    pub fn if_needed(events: &Events) -> Option<ExtrasTracker> {
        let is_needed = events.iter().any(|event| {
            reads_counters(&event.attr) || event.attr.flags.contains(AttrFlags::DEFER_CALLCHAIN)
        });
        if !is_needed {
            return None;
        }
        let fields = SampleType::READ | SampleType::CALLCHAIN;
        Some(ExtrasTracker {
            plans: events
                .iter()
                .map(|event| SamplePlan::new(&event.attr, fields))
                .collect(),
            chains: HashMap::new(),
            last_values: HashMap::new(),
        })
    }

    pub fn note_sample(
        &mut self,
        events: &Events,
        record: &Record,
        offset: usize,
        extras: &mut SampleExtras,
    ) {
        let Some(event) = events.index_of(record) else {
            return;
        };
        let Some(sample) = self.plans[event].decode(record) else {
            return;
        };
        if let Some(cookie) = sample.deferred_cookie() {
            let tid = sample.tid;
            extras
                .awaited_chains
                .push((offset, ChainKey { tid, cookie }));
        }
        let attr = &events[event].attr;
        if reads_counters(attr) {
            self.note_counters(events, attr, &sample, offset, extras);
        }
    }

    fn note_counters(
        &mut self,
        events: &Events,
        attr: &EventAttr,
        sample: &Sample,
        offset: usize,
        extras: &mut SampleExtras,
    ) {
        let counts_by_thread = attr.flags.contains(AttrFlags::INHERIT);
        let thread = if counts_by_thread { sample.tid } else { -1 };
        for (id, value) in read_values(sample.read, attr.read_format) {
            let last_value = self.last_values.insert((id, thread), value).unwrap_or(0);
            if value > last_value
                && let Some(event) = events.index_of_id(id)
            {
                extras.increments.push(Increment {
                    offset,
                    event,
                    amount: value - last_value,
                });
            }
        }
    }

    pub fn note_chain(&mut self, key: ChainKey, addresses: Words, moment: Moment) {
        self.chains
            .insert(key, (moment, addresses.as_bytes().into()));
    }

    /// Gives a chunk's samples the chains that have come for them.
    pub fn deliver(&self, extras: &mut SampleExtras) {
        if self.chains.is_empty() {
            return;
        }
        for (offset, key) in std::mem::take(&mut extras.awaited_chains) {
            match self.chains.get(&key) {
                Some((_, chain)) => _ = extras.chains.insert(offset, chain.clone()),
                None => extras.awaited_chains.push((offset, key)),
            }
        }
    }

    /// Drops the chains whose samples have all been scanned.
    pub fn forget_chains(&mut self, watermark: Moment) {
        self.chains.retain(|_, (moment, _)| *moment > watermark);
    }
}
