//! Folding samples into distinct stacks: what every table, tree and picture is made from.

use hashbrown::HashMap;
use perfdata::sample::Branch;
use perfdata::{CpuMode, SampleType};

use crate::stacks::{StackTable, Weight};
use crate::{
    Catalog, CommId, Error, FrameId, Request, Resolver, Selection, Session, Summary, Visit, Visitor,
};

/// Appends text that tells samples apart, such as the fields of a tracepoint.
pub type Labeler<'a> = &'a (dyn Fn(&Visit, &mut Resolver, &mut Vec<u8>) + Sync);

/// What is kept of a sample besides its event, its mode and its frame.
#[derive(Clone, Copy, Default)]
pub struct Dimensions<'a> {
    pub comm: bool,
    pub pid: bool,
    pub tid: bool,
    pub cpu: bool,
    pub parallelism: bool,
    /// The width of a slice of time, in nanoseconds.
    pub time_slice: Option<u64>,
    pub label: Option<Labeler<'a>>,
    /// How many addresses of a call chain are kept.
    pub stack_depth: usize,
    /// Each branch counts, in place of its sample: its source is the frame, and its target the stack.
    pub branches: bool,
}

/// The circumstances of a sample. What the dimensions leave out is at its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    pub event: usize,
    pub mode: CpuMode,
    /// The selection leaves this thread out, so the sample counts only towards the total.
    pub hidden: bool,
    pub comm: Option<CommId>,
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    /// How many threads were running.
    pub parallelism: u32,
    pub time: u64,
    /// Without its addresses.
    pub branch: Option<Branch>,
    /// Not just empty where it is not wanted: with AVX-512, comparing two empty vectors takes a hundred nanoseconds.
    pub label: Option<Vec<u8>>,
}

pub struct Stack<'a> {
    /// An index into [`Profile::contexts`].
    pub context: usize,
    pub leaf: FrameId,
    chain: &'a [u32],
    pub weight: Weight,
}

impl Stack<'_> {
    /// From the leaf outward, the innermost frame of each address; [`crate::Catalog::outward`] gives the rest.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = FrameId> + ExactSizeIterator {
        self.chain.iter().map(|&id| FrameId(id))
    }
}

/// Its order depends on the workers: a view sorts what it shows.
#[derive(Default)]
pub struct Profile {
    contexts: Vec<Context>,
    context_ids: HashMap<Context, u32>,
    /// Context, leaf, then the chain.
    table: StackTable,
}

impl Profile {
    pub fn collect(
        session: &Session,
        request: &Request,
        dimensions: Dimensions,
        selection: &Selection,
    ) -> Result<(Profile, Summary), Error> {
        let request = Request {
            fields: request.fields | dimensions.fields(),
            preload_depth: Some(dimensions.stack_depth),
            parallelism: dimensions.parallelism,
            ..request.clone()
        };
        let (collectors, summary) =
            session.run(&request, || Collector::new(dimensions, selection))?;
        let merged = collectors
            .into_iter()
            .map(|collector| collector.profile)
            .reduce(|mut all, other| {
                all.merge(&other, |weight| weight);
                all
            });
        Ok((merged.unwrap_or_default(), summary))
    }

    pub fn contexts(&self) -> &[Context] {
        &self.contexts
    }

    pub fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        self.table.iter().map(|(key, weight)| Stack {
            context: key[0] as usize,
            leaf: FrameId(key[1]),
            chain: &key[2..],
            weight,
        })
    }

    /// Adds the stacks of another profile of the same session. One whose weight `scale` takes to nothing is dropped.
    pub fn merge(&mut self, other: &Profile, scale: impl Fn(Weight) -> Weight) {
        let (mut contexts, mut key) = (vec![None; other.contexts.len()], Vec::new());
        for (theirs, weight) in other.table.iter().map(|(key, weight)| (key, scale(weight))) {
            if weight != Weight::default() {
                let context = theirs[0] as usize;
                theirs.clone_into(&mut key);
                key[0] = *contexts[context]
                    .get_or_insert_with(|| self.context_id(&other.contexts[context]));
                self.table.add(&key, weight);
            }
        }
    }

    /// Whether any frame of any stack passes the filters.
    pub fn admits_any(&self, selection: &Selection, catalog: &Catalog) -> bool {
        let admits = |id| {
            catalog
                .outward(id)
                .any(|id| selection.admits_frame(catalog, catalog.frame(id)))
        };
        self.stacks().any(|stack| {
            !self.contexts[stack.context].hidden && stack.chain().chain([stack.leaf]).any(admits)
        })
    }

    /// Leaves out more contexts, which then count only towards the total.
    pub fn hide(&mut self, is_hidden: impl Fn(&Context) -> bool) {
        self.contexts
            .iter_mut()
            .for_each(|context| context.hidden |= is_hidden(context));
        self.context_ids = self.contexts.iter().cloned().zip(0..).collect();
    }

    fn context_id(&mut self, context: &Context) -> u32 {
        self.context_ids.get(context).copied().unwrap_or_else(|| {
            self.contexts.push(context.clone());
            *self
                .context_ids
                .entry(context.clone())
                .or_insert(self.contexts.len() as u32 - 1)
        })
    }
}

impl Dimensions<'_> {
    /// The fields of a sample that have to be decoded.
    pub fn fields(&self) -> SampleType {
        let chains = SampleType::CALLCHAIN
            | SampleType::BRANCH_STACK
            | SampleType::REGS_USER
            | SampleType::STACK_USER;
        let wanted = [
            (self.stack_depth > 0, chains),
            (self.branches, SampleType::BRANCH_STACK),
            (self.label.is_some(), SampleType::all()),
        ];
        wanted
            .into_iter()
            .filter(|(wanted, _)| *wanted)
            .map(|(_, fields)| fields)
            .collect()
    }
}

/// The visitor that makes a profile.
pub struct Collector<'a> {
    dimensions: Dimensions<'a>,
    selection: &'a Selection,
    pub profile: Profile,
    context: Context,
    /// The id that the last sample of each mode had. Most samples are like the one before them.
    recent: [u32; 8],
    key: Vec<u32>,
}

impl<'a> Collector<'a> {
    pub fn new(dimensions: Dimensions<'a>, selection: &'a Selection) -> Collector<'a> {
        Collector {
            dimensions,
            selection,
            profile: Profile::default(),
            context: Context::default(),
            recent: [0; 8],
            key: Vec::new(),
        }
    }

    #[inline]
    fn context_id(&mut self) -> u32 {
        let recent = &mut self.recent[self.context.mode as usize];
        if self.profile.contexts.get(*recent as usize) != Some(&self.context) {
            *recent = self.profile.context_id(&self.context);
        }
        *recent
    }
}

impl Visitor for Collector<'_> {
    #[inline]
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let (sample, wanted, context) = (visit.sample, &self.dimensions, &mut self.context);
        let comm = (wanted.comm || !self.selection.comms.is_empty()).then(|| resolver.comm());
        context.hidden = !self.selection.admits_thread(sample.pid, sample.tid)
            || self.selection.hidden_modes.contains(&sample.mode)
            || !self.selection.comms.is_empty()
                && comm.is_some_and(|comm| {
                    !self
                        .selection
                        .admits_comm(&resolver.timeline.comm_name(comm))
                });
        (context.event, context.mode, context.comm) =
            (visit.event, sample.mode, comm.filter(|_| wanted.comm));
        context.pid = if wanted.pid { sample.pid } else { 0 };
        context.tid = if wanted.tid { sample.tid } else { 0 };
        context.cpu = if wanted.cpu { sample.cpu } else { 0 };
        if wanted.parallelism {
            context.parallelism = resolver.timeline.parallelism.at(sample.time);
            context.hidden |= !self.selection.admits_parallelism(context.parallelism);
        }
        context.time = wanted
            .time_slice
            .map_or(0, |slice| sample.time - sample.time % slice.max(1));
        if let Some(label) = wanted.label {
            let text = context.label.get_or_insert_default();
            text.clear();
            label(visit, resolver, text);
        }
        let has_stack = wanted.stack_depth > 0 && !context.hidden && !wanted.branches;
        let leaf = if has_stack {
            resolver.leaf_of_stack(sample)
        } else {
            resolver.leaf(sample)
        };
        if wanted.branches {
            for branch in sample.branches.iter() {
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
                self.profile.table.add(
                    &key,
                    Weight {
                        samples: 1,
                        period: 1,
                    },
                );
            }
            return;
        }
        let (depth, context) = (wanted.stack_depth, self.context_id());
        self.key.clear();
        self.key.extend([context, leaf.0]);
        if has_stack {
            resolver.stack(sample, depth, |_, frame| self.key.push(frame.0));
        }
        self.profile.table.add(
            &self.key,
            Weight {
                samples: 1,
                period: sample.period,
            },
        );
    }
}
