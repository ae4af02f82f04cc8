//! From a sample to its key in a profile.

use perfdata::Sample;
use perfdata::memory::Latencies;
use perfdata::sample::Branch;

use super::{Context, Profile, history};
use crate::catalog::FrameId;
use crate::engine::{Visit, Visitor};
use crate::query::Query;
use crate::resolver::Resolver;
use crate::stacks::{StackId, StackTable, Weight};

/// A span is spread over at most this many slices of time, of which the earliest gets the rest.
const MOST_SLICES: usize = 10_000;

/// The visitor that makes a profile. It sees samples in no order, so it leaves the parallelism of
/// each context at 0; [`Profile::collect`] fills that in.
pub struct Collector<'a> {
    query: &'a Query,
    pub profile: Profile,
    /// That of the current sample. Like `key`, it is kept only to save an allocation.
    context: Context,
    /// The context that the last sample of each mode had. Most samples are like the one before.
    recent_context_ids: [u32; 8],
    /// By frame id: the last stack that had only that frame.
    recent_leaves: Vec<Option<RecentLeaf>>,
    key: Vec<u32>,
}

#[derive(Clone, Copy)]
struct RecentLeaf {
    context: u32,
    stack: StackId,
}

impl<'a> Collector<'a> {
    pub fn new(query: &'a Query) -> Collector<'a> {
        Collector {
            query,
            profile: Profile::default(),
            context: Context::default(),
            recent_context_ids: [0; 8],
            recent_leaves: Vec::new(),
            key: Vec::new(),
        }
    }

    /// Interns the sample's stack, or each of its branches, and leaves the weighing to `weigh`.
    #[inline]
    pub(super) fn intern(
        &mut self,
        visit: &Visit,
        resolver: &mut Resolver,
        mut weigh: impl FnMut(&mut StackTable, StackId, Weight),
    ) {
        let sample = visit.sample;
        self.fill_context(visit, resolver);
        if self.context.activity.is_some()
            && let Some(slice) = self.query.dimensions.time_slice
        {
            return self.intern_across_slices(sample, slice.max(1), resolver, weigh);
        }
        if !self.query.dimensions.branches {
            let stack = self.intern_stack(sample, resolver);
            let mut weight = resolver.session.weight_of(sample.period);
            if self.query.dimensions.latencies {
                let attr = &resolver.session.header.events[visit.event].attr;
                weight.period = Latencies::of(sample, attr).access.max(1);
            }
            return weigh(&mut self.profile.table, stack, weight);
        }

        // The warnings about missing names count samples, also where a table counts branches.
        resolver.leaf(sample);
        for branch in sample.branches.iter() {
            let stack = self.intern_branch(branch, resolver);
            weigh(&mut self.profile.table, stack, Weight::of_sample(1));
        }
    }

    /// Gives each slice of time its part of a span, from the last backward.
    #[cold]
    fn intern_across_slices(
        &mut self,
        sample: &Sample,
        slice: u64,
        resolver: &mut Resolver,
        mut weigh: impl FnMut(&mut StackTable, StackId, Weight),
    ) {
        let mut end = sample.time;
        let mut left = sample.period;
        for number in 1..=MOST_SLICES {
            let last = end.saturating_sub(1);
            self.context.time = last - last % slice;
            let mut period = left.min(end - self.context.time);
            if number == MOST_SLICES || self.context.time == 0 {
                period = left;
            }
            let stack = self.intern_stack(sample, resolver);
            weigh(&mut self.profile.table, stack, Weight::of_sample(period));
            left -= period;
            end = self.context.time;
            if left == 0 {
                break;
            }
        }
    }

    #[inline(always)]
    fn fill_context(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        let wanted = &self.query.dimensions;
        let context = &mut self.context;

        context.event = visit.event;
        context.mode = sample.mode;
        context.activity = resolver.activity(sample);
        context.hidden = !self.query.selection.admits_sample(sample, resolver);
        if wanted.comm {
            context.comm = Some(resolver.comm());
        }
        if wanted.pid {
            context.pid = sample.pid;
        }
        if wanted.tid {
            context.tid = sample.tid;
        }
        if resolver.session.shift_to_utc.is_some() {
            context.process_name = wanted.pid.then(|| resolver.comm_of(sample.pid));
            context.thread_name = wanted.tid.then(|| resolver.comm());
        }
        if wanted.cgroup {
            context.cgroup = resolver.timeline.find_cgroup(sample.cgroup);
        }
        if wanted.cpu {
            context.cpu = sample.cpu;
        }
        if let Some(slice) = wanted.time_slice {
            context.time = sample.time - sample.time % slice.max(1);
        }
        if let Some(write_label) = &self.query.labeler {
            let label = context.label.get_or_insert_default();
            label.clear();
            write_label(visit, resolver, label);
        }
    }

    #[inline]
    fn intern_stack(&mut self, sample: &Sample, resolver: &mut Resolver) -> StackId {
        let context = self.context_id();
        let depth = self.query.dimensions.stack_depth;
        if depth == 0 || self.context.hidden {
            return self.intern_leaf(context, resolver.leaf(sample));
        }
        self.key.clear();
        if self.query.dimensions.branch_history {
            self.key.extend([context, resolver.leaf_of_stack(sample).0]);
            history::push_frames(sample, depth, resolver, &mut self.key);
        } else {
            self.key.extend([context, resolver.leaf_of_stack(sample).0]);
            resolver.stack(sample, depth, |_, frame| self.key.push(frame.0));
        }
        self.profile.table.intern(&self.key)
    }

    #[inline]
    fn intern_leaf(&mut self, context: u32, FrameId(leaf): FrameId) -> StackId {
        if self.recent_leaves.len() <= leaf as usize {
            self.recent_leaves.resize(leaf as usize + 1, None);
        }
        let recent = &mut self.recent_leaves[leaf as usize];
        if let Some(known) = recent
            && known.context == context
        {
            return known.stack;
        }
        let stack = self.profile.table.intern(&[context, leaf]);
        *recent = Some(RecentLeaf { context, stack });
        stack
    }

    fn intern_branch(&mut self, branch: Branch, resolver: &mut Resolver) -> StackId {
        self.context.branch = Some(Branch {
            from: 0,
            to: 0,
            ..branch
        });
        let key = [
            self.context_id(),
            resolver.frame_in_any_space(branch.from).0,
            resolver.frame_in_any_space(branch.to).0,
        ];
        self.profile.table.intern(&key)
    }

    #[inline]
    fn context_id(&mut self) -> u32 {
        let recent = &mut self.recent_context_ids[self.context.mode as usize];
        if self.profile.contexts.get(*recent as usize) != Some(&self.context) {
            *recent = self.profile.context_id(&self.context);
        }
        *recent
    }
}

impl Visitor for Collector<'_> {
    #[inline]
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.intern(visit, resolver, StackTable::add_weight);
    }
}
