//! Folding samples into distinct stacks: what every table, tree and picture is made from.

mod collector;
mod history;
mod latency;
mod rules;
mod sites;

use hashbrown::HashMap;
use perfdata::CpuMode;
use perfdata::sample::Branch;
use perfdata::wall::Activity;

use crate::catalog::{Catalog, FrameId, SymbolId};
use crate::engine::{Error, Request, Summary, Visit, Visitor};
use crate::filter::Selection;
use crate::query::Query;
use crate::reshape::{Reshaper, Reshaping};
use crate::resolver::Resolver;
use crate::session::Session;
use crate::stacks::{StackTable, Weight};
use crate::timeline::{CgroupId, CommId};
pub use collector::Collector;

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
    /// Only in a series, where an id may be that of several tasks: the names of the two.
    pub process_name: Option<CommId>,
    pub thread_name: Option<CommId>,
    pub cpu: i32,
    pub cgroup: Option<CgroupId>,
    /// How many threads were running.
    pub parallelism: u32,
    pub time: u64,
    /// The caller that the query's [`crate::ParentRule`] found.
    pub parent: Option<SymbolId>,
    /// Where a wait was asked for, and else the leaf. See [`crate::StackRules::finds_sites`].
    pub site: Option<FrameId>,
    /// Without its addresses.
    pub branch: Option<Branch>,
    /// Of a wall-clock profile, whatever the dimensions.
    pub activity: Option<Activity>,
    /// Not just empty where it is not wanted: with AVX-512, comparing two empty vectors takes a
    /// hundred nanoseconds.
    pub label: Option<Vec<u8>>,
}

pub struct Stack<'a> {
    /// An index into [`Profile::contexts`].
    pub context: usize,
    pub leaf: FrameId,
    chain: &'a [u32],
    pub weight: Weight,
}

impl<'a> Stack<'a> {
    /// As [`Stack::chain`], as the numbers of the frames.
    pub fn addresses(&self) -> &'a [u32] {
        self.chain
    }

    /// From the leaf outward, the innermost frame of each address. [`Catalog::outward`] gives the
    /// rest.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = FrameId> + ExactSizeIterator {
        self.chain.iter().map(|&id| FrameId(id))
    }
}

/// The places in a key of [`Profile::table`].
const CONTEXT: usize = 0;
const LEAF: usize = 1;
const CHAIN: usize = 2;

/// The distinct stacks of a recording, each with its context and its weight.
///
/// Their order depends on the workers: a view sorts what it shows.
#[derive(Default)]
pub struct Profile {
    contexts: Vec<Context>,
    context_ids: HashMap<Context, u32>,
    /// A key is a context's id, the leaf, and then the chain.
    table: StackTable,
}

impl Profile {
    /// Reads the whole recording. `request` gives the window, the workers and the progress.
    pub fn collect(
        session: &Session,
        query: &Query,
        request: Request,
    ) -> Result<(Profile, Summary), Error> {
        let (profile, _, summary) = Profile::collect_with(session, query, request, || ())?;
        Ok((profile, summary))
    }

    /// The same, while each worker also shows its records to a visitor of the caller's. That
    /// visitor's `end_batch` is not called.
    pub fn collect_with<V: Visitor>(
        session: &Session,
        query: &Query,
        request: Request,
        new_visitor: impl Fn() -> V + Sync,
    ) -> Result<(Profile, Vec<V>, Summary), Error> {
        let (mut profile, visitors, summary) = Profile::fold(session, query, request, new_visitor)?;
        if !query.rules.has_only_reshaping() {
            profile = rules::apply(&query.rules, &profile, &session.catalog());
        }
        if query.rules.finds_sites {
            profile = sites::find(&profile, &session.catalog());
        }
        if !query.rules.reshaping.is_empty() {
            profile = profile.reshaped(&query.rules.reshaping, session);
        }
        Ok((profile, visitors, summary))
    }

    fn fold<V: Visitor>(
        session: &Session,
        query: &Query,
        request: Request,
        new_visitor: impl Fn() -> V + Sync,
    ) -> Result<(Profile, Vec<V>, Summary), Error> {
        let request = query.request(request);
        let new_worker = || CollectorAnd {
            collector: Collector::new(query),
            visitor: new_visitor(),
        };
        if query.needs_parallelism() {
            return latency::collect(session, &request, &query.selection, new_worker);
        }

        let (workers, summary) = session.run(&request, new_worker)?;
        let mut profile = Profile::default();
        let mut visitors = Vec::new();
        for worker in workers {
            if profile.table.is_empty() {
                profile = worker.collector.profile;
            } else {
                profile.merge(&worker.collector.profile, |weight| weight);
            }
            visitors.push(worker.visitor);
        }
        Ok((profile, visitors, summary))
    }

    pub fn contexts(&self) -> &[Context] {
        &self.contexts
    }

    pub fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        (0..self.table.len()).map(|index| self.stack(index))
    }

    /// `index` is its place among [`Profile::stacks`].
    #[inline]
    pub fn stack(&self, index: usize) -> Stack<'_> {
        let (key, weight) = self.table.get(index);
        Stack {
            context: key[CONTEXT] as usize,
            leaf: FrameId(key[LEAF]),
            chain: &key[CHAIN..],
            weight,
        }
    }

    /// Adds the stacks of another profile of the same session. One whose weight `scale` takes to
    /// nothing is dropped.
    pub fn merge(&mut self, other: &Profile, scale: impl Fn(Weight) -> Weight) {
        let mut own_context_ids = vec![None; other.contexts.len()];
        let mut own_key = Vec::new();
        for (key, weight) in other.table.iter() {
            let weight = scale(weight);
            if weight == Weight::default() {
                continue;
            }
            let context = key[CONTEXT] as usize;
            key.clone_into(&mut own_key);
            own_key[CONTEXT] = *own_context_ids[context]
                .get_or_insert_with(|| self.context_id(&other.contexts[context]));
            self.table.add(&own_key, weight);
        }
    }

    /// A stack of which nothing remains gets a hidden context. The caller must not hold the catalog.
    pub fn reshaped(&self, reshaping: &Reshaping, session: &Session) -> Profile {
        let mut reshaper = Reshaper::new(session, reshaping);
        let mut reshaped = Profile::default();
        let mut chain = Vec::new();
        let mut key = Vec::new();
        for stack in self.stacks() {
            let mut context = self.contexts[stack.context].clone();
            chain.clear();
            chain.extend(stack.chain());
            let leaf = reshaper.apply(stack.leaf, &mut chain);
            if leaf.is_none() {
                context.hidden = true;
                chain.clear();
            }

            key.clear();
            key.extend([reshaped.context_id(&context), leaf.unwrap_or(stack.leaf).0]);
            key.extend(chain.iter().map(|frame| frame.0));
            reshaped.table.add(&key, stack.weight);
        }
        drop(reshaper);
        if self.contexts.iter().any(|context| context.site.is_some()) {
            return sites::find(&reshaped, &session.catalog());
        }
        reshaped
    }

    /// Gives each stack of a wall-clock profile as many samples as one in each `interval` would.
    /// Its own number says nothing of how well its time is known: a long wait is one sample.
    pub fn recount_spans(&mut self, interval: u64) {
        let mut table = StackTable::default();
        for (key, mut weight) in self.table.iter() {
            if self.contexts[key[CONTEXT] as usize].activity.is_some() {
                weight.samples = weight.period.div_ceil(interval);
            }
            table.add(key, weight);
        }
        self.table = table;
    }

    /// Whether any frame of any stack passes the filters.
    pub fn admits_any(&self, selection: &Selection, catalog: &Catalog) -> bool {
        self.stacks()
            .filter(|stack| !self.contexts[stack.context].hidden)
            .any(|stack| {
                let addresses = stack.chain().chain([stack.leaf]);
                let mut frames = addresses.flat_map(|innermost| catalog.outward(innermost));
                frames.any(|frame| selection.admits_frame(catalog, catalog.frame(frame)))
            })
    }

    /// Leaves out more contexts, which then count only towards the total.
    pub fn hide(&mut self, is_hidden: impl Fn(&Context) -> bool) {
        for context in &mut self.contexts {
            context.hidden |= is_hidden(context);
        }
        self.context_ids = self.contexts.iter().cloned().zip(0..).collect();
    }

    fn context_id(&mut self, context: &Context) -> u32 {
        if let Some(&id) = self.context_ids.get(context) {
            return id;
        }
        let id = self.contexts.len() as u32;
        self.contexts.push(context.clone());
        self.context_ids.insert(context.clone(), id);
        id
    }
}

/// What one worker of [`Profile::collect_with`] shows its samples to.
struct CollectorAnd<'a, V> {
    collector: Collector<'a>,
    visitor: V,
}

impl<V: Visitor> Visitor for CollectorAnd<'_, V> {
    #[inline]
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.collector.sample(visit, resolver);
        self.visitor.sample(visit, resolver);
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.visitor.other_record(visit, resolver);
    }
}
