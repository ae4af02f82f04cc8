//! The call graphs under a table's rows. They are built only for the rows that are asked for, and
//! only down to a threshold.
//!
//! A graph is made of *steps*. All frames of one function are one step; in a graph of source
//! lines, all frames of one line are.

use compact_str::{CompactString, format_compact};
use hashbrown::HashMap;
use perfdata::CpuMode;
use profile::{Catalog, Frame, FrameId, FunctionKey, Profile, Stack, StackTable, Weight};

use super::id_map::IdMap;
use super::row_index::RowId;
use super::table::{Table, expand_addresses};
use super::{CallOrder, Spec};
use crate::frame_text;

/// A run of steps that all its chains pass through.
#[derive(Debug, Default)]
pub struct CallNode {
    /// Empty at the root. [`CallGraphs::name`] gives their text.
    pub frames: Vec<u32>,
    pub total: Weight,
    /// Of the chains that end here.
    pub own: Weight,
    /// The heaviest first, without those under the threshold.
    pub children: Vec<CallNode>,
}

/// The least weight of a branch that is shown.
#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    Period(u64),
    /// A share, from 0 to 1, of what goes on below the parent.
    ShareOfParent(f64),
}

impl Threshold {
    /// The period under which nothing is shown, whatever its parent weighs.
    pub(super) fn least_period(self) -> u64 {
        match self {
            Threshold::Period(period) => period,
            Threshold::ShareOfParent(_) => 0,
        }
    }
}

/// The part of one chain that is not in the tree yet.
#[derive(Clone, Copy)]
struct Tail {
    /// Where its first step lies in [`CallGraphs::chains`].
    place: u32,
    /// An index into [`CallGraphs::weights`].
    weight: u32,
}

/// A tail while its node is split.
#[derive(Clone, Copy)]
struct Walker {
    /// A copy of the step at the tail's place, to sort by, or [`ENDED`].
    step: u32,
    tail: Tail,
}

/// In [`CallGraphs::chains`]: the end of a chain.
const ENDED: u32 = u32::MAX;
/// There too: the chain goes on at the place that the next word gives.
const JUMP: u32 = u32::MAX - 1;
const NO_ROW: u32 = u32::MAX;

struct Step {
    name: CompactString,
    /// One of the frames that it stands for.
    frame: FrameId,
}

/// Gives each frame its step.
struct StepFinder<'a> {
    catalog: &'a Catalog,
    spec: &'a Spec,
    steps: Vec<Step>,
    by_frame: IdMap<Option<u32>>,
    by_function_and_line: HashMap<(FunctionKey<'a>, Option<String>), u32>,
}

impl StepFinder<'_> {
    #[inline]
    fn step_of(&mut self, id: FrameId) -> u32 {
        if let Some(step) = self.by_frame.get(id.0) {
            return step;
        }
        let step = self.find_or_add(id);
        *self.by_frame.get_mut(id.0) = Some(step);
        step
    }

    fn find_or_add(&mut self, id: FrameId) -> u32 {
        let catalog = self.catalog;
        let frame = catalog.frame(id);
        let mut line = None;
        if self.spec.graph_lines {
            let full_paths = self.spec.full_paths;
            line = Some(frame_text::source_line(catalog, frame, full_paths));
        }

        let next = self.steps.len() as u32;
        // Broken chains have very many stray addresses, and each is one frame already.
        let is_stray = frame.object.is_none() && frame.mode == CpuMode::User;
        if !is_stray {
            let key = (catalog.function_key(frame), line.clone());
            let step = *self.by_function_and_line.entry(key).or_insert(next);
            if step != next {
                return step;
            }
        }
        self.steps.push(Step {
            name: step_name(catalog, frame, line),
            frame: id,
        });
        next
    }
}

fn step_name(catalog: &Catalog, frame: &Frame, line: Option<String>) -> CompactString {
    match (catalog.symbol_of(frame), line) {
        (Some(symbol), Some(line)) => {
            let name = catalog.distinct_name(symbol);
            format_compact!("{name} {line}{}", frame_text::mark(symbol))
        }
        (Some(symbol), None) => frame_text::name_and_mark(catalog, symbol).into(),
        (None, _) if frame.position.0 == 0 => "0".into(),
        (None, _) => format_compact!("{:#x}", catalog.function_key(frame).place),
    }
}

/// The chains of some rows of one table, from which [`CallGraphs::tree`] builds each row's graph.
#[derive(Default)]
pub struct CallGraphs {
    steps: Vec<Step>,
    /// The steps of all chains, one chain after another.
    chains: Vec<u32>,
    weights: Vec<Weight>,
    /// By row, for those that have a graph: an index into `tails`.
    rows: Vec<Option<u32>>,
    tails: Vec<Vec<Tail>>,
}

/// Makes a [`CallGraphs`].
///
/// A chain's *head* is what comes before the first frame that has a graph, and its *body* the rest.
/// Without frame pointers, very many chains differ only in a stray address at their head, so each
/// body is stored once.
struct Builder<'a, F> {
    graphs: CallGraphs,
    finder: StepFinder<'a>,
    table: &'a Table,
    order: CallOrder,
    has_graph: F,
    /// A key is a context, the row that has the whole chain, and a body's addresses.
    bodies: StackTable,
    /// By the index of a body: its place in the chains.
    body_places: Vec<u32>,
    /// And that of its weight, which is known only at the end.
    body_weights: Vec<u32>,
    /// These two are kept only to save allocations.
    key: Vec<u32>,
    frames: Vec<FrameId>,
}

impl<F: Fn(FrameId) -> bool> Builder<'_, F> {
    fn add_stack(&mut self, stack: &Stack) {
        let mut own_row = None;
        if (self.has_graph)(stack.leaf) {
            own_row = self
                .table
                .own_row(stack)
                .filter(|&row| self.graphs.has(row));
        }
        if own_row.is_none() && !self.table.counts_children() {
            return;
        }

        let (head, body) = self.split(stack.addresses());
        self.key.clear();
        self.key
            .extend([stack.context as u32, own_row.map_or(NO_ROW, |row| row.0)]);
        self.key.extend_from_slice(body);
        let id = self.bodies.intern(&self.key);
        self.bodies.add_weight(id, stack.weight);
        if id.0 as usize == self.body_places.len() {
            self.add_body(stack, body, own_row);
        }

        if let Some(row) = own_row {
            let place = self.add_steps(head);
            let body_place = self.body_places[id.0 as usize];
            self.graphs.chains.extend([JUMP, body_place]);
            let weight = self.graphs.weights.len() as u32;
            self.graphs.weights.push(stack.weight);
            self.graphs.add_tail(row, Tail { place, weight });
        }
    }

    /// `addresses` go from the leaf outward. Gives the head and the body.
    fn split<'s>(&self, addresses: &'s [u32]) -> (&'s [u32], &'s [u32]) {
        let has_graph = |&address: &u32| {
            let mut frames = self.finder.catalog.outward(FrameId(address));
            frames.any(&self.has_graph)
        };
        match self.order {
            CallOrder::Callee => {
                let first = addresses.iter().position(has_graph);
                addresses.split_at(first.unwrap_or(addresses.len()))
            }
            CallOrder::Caller => {
                let last = addresses.iter().rposition(has_graph);
                let (body, head) = addresses.split_at(last.map_or(0, |last| last + 1));
                (head, body)
            }
        }
    }

    /// Leaves the addresses' frames in `frames`, and gives the place of their steps.
    fn add_steps(&mut self, addresses: &[u32]) -> u32 {
        let place = self.graphs.chains.len() as u32;
        expand_addresses(addresses, self.finder.catalog, self.order, &mut self.frames);
        let steps = self.frames.iter().map(|&frame| self.finder.step_of(frame));
        self.graphs.chains.extend(steps);
        place
    }

    fn add_body(&mut self, stack: &Stack, body: &[u32], own_row: Option<RowId>) {
        let start = self.add_steps(body);
        self.graphs.chains.push(ENDED);
        self.body_places.push(start);
        let weight = self.graphs.weights.len() as u32;
        self.body_weights.push(weight);
        self.graphs.weights.push(Weight::default());
        if !self.table.counts_children() {
            return;
        }
        for (&frame, place) in self.frames.iter().zip(start..) {
            if (self.has_graph)(frame)
                && let Some(row) = self.table.caller_row(stack, frame)
                && Some(row) != own_row
            {
                self.graphs.add_tail(row, Tail { place, weight });
            }
        }
    }

    fn finish(mut self) -> CallGraphs {
        for ((_, weight), &index) in self.bodies.iter().zip(&self.body_weights) {
            self.graphs.weights[index as usize] = weight;
        }
        self.graphs.steps = self.finder.steps;
        self.graphs
    }
}

impl CallGraphs {
    /// A row gets the whole chain of each of its own samples. Where the table counts children, it
    /// also gets the rest of each chain that passes through it.
    pub fn new(
        profile: &Profile,
        catalog: &Catalog,
        table: &Table,
        rows: &[RowId],
        spec: &Spec,
        order: CallOrder,
    ) -> CallGraphs {
        let mut graphs = CallGraphs {
            rows: vec![None; table.rows.len()],
            tails: vec![Vec::new(); rows.len()],
            ..CallGraphs::default()
        };
        for (row, index) in rows.iter().zip(0..) {
            graphs.rows[row.0 as usize] = Some(index);
        }
        let mut builder = Builder {
            graphs,
            finder: StepFinder {
                catalog,
                spec,
                steps: Vec::new(),
                by_frame: table.frame_map(),
                by_function_and_line: HashMap::new(),
            },
            table,
            order,
            has_graph: table.frames_of(rows),
            bodies: StackTable::default(),
            body_places: Vec::new(),
            body_weights: Vec::new(),
            key: Vec::new(),
            frames: Vec::new(),
        };
        for stack in table.graphed(profile) {
            builder.add_stack(&stack);
        }
        builder.finish()
    }

    /// A row takes one tail of a chain, so recursion counts once.
    #[inline]
    fn add_tail(&mut self, row: RowId, tail: Tail) {
        if let Some(index) = self.rows[row.0 as usize] {
            let tails = &mut self.tails[index as usize];
            if tails.last().is_none_or(|last| last.weight != tail.weight) {
                tails.push(tail);
            }
        }
    }

    pub fn has(&self, row: RowId) -> bool {
        self.rows[row.0 as usize].is_some()
    }

    pub fn name(&self, step: u32) -> &str {
        &self.steps[step as usize].name
    }

    /// One of the frames that a step stands for.
    pub fn frame(&self, step: u32) -> FrameId {
        self.steps[step as usize].frame
    }

    pub fn tree(&self, row: RowId, threshold: Threshold) -> CallNode {
        let mut walkers = Vec::new();
        if let Some(index) = self.rows[row.0 as usize] {
            walkers.extend(
                self.tails[index as usize]
                    .iter()
                    .map(|&tail| self.walker(tail)),
            );
        }
        self.node(Vec::new(), self.sum(&walkers), &mut walkers, threshold)
    }

    #[inline]
    fn walker(&self, mut tail: Tail) -> Walker {
        if self.chains[tail.place as usize] == JUMP {
            tail.place = self.chains[tail.place as usize + 1];
        }
        let step = self.chains[tail.place as usize];
        Walker { step, tail }
    }

    fn sum(&self, walkers: &[Walker]) -> Weight {
        let mut sum = Weight::default();
        for walker in walkers {
            sum += self.weights[walker.tail.weight as usize];
        }
        sum
    }

    /// Splits chains by their next step. Light branches are never entered, which keeps this quick.
    fn node(
        &self,
        frames: Vec<u32>,
        total: Weight,
        walkers: &mut [Walker],
        threshold: Threshold,
    ) -> CallNode {
        walkers.sort_unstable_by_key(|walker| walker.step);
        let first_ended = walkers.partition_point(|walker| walker.step != ENDED);
        let (going_on, ended) = walkers.split_at_mut(first_ended);

        let own = self.sum(ended);
        let least = match threshold {
            Threshold::Period(period) => period,
            Threshold::ShareOfParent(share) => {
                (total.period.saturating_sub(own.period) as f64 * share).ceil() as u64
            }
        };

        let mut children = Vec::new();
        for branch in going_on.chunk_by_mut(|a, b| a.step == b.step) {
            let weight = self.sum(branch);
            if weight.period < least {
                continue;
            }
            let shared = self.pass_shared_steps(branch);
            children.push(self.node(shared, weight, branch, threshold));
        }
        children.sort_by(|a, b| {
            let by_weight = b.total.period.cmp(&a.total.period);
            by_weight.then_with(|| self.outline(a).cmp(&self.outline(b)))
        });

        CallNode {
            frames,
            total,
            own,
            children,
        }
    }

    /// Moves the walkers of a branch past the steps that all of them take. There is at least one.
    fn pass_shared_steps(&self, branch: &mut [Walker]) -> Vec<u32> {
        let mut shared = Vec::new();
        loop {
            shared.push(branch[0].step);
            for walker in branch.iter_mut() {
                walker.tail.place += 1;
                *walker = self.walker(walker.tail);
            }
            let next = branch[0].step;
            if next == ENDED || branch.iter().any(|walker| walker.step != next) {
                return shared;
            }
        }
    }

    /// All names and weights that are shown of a node, to order nodes of equal weight.
    fn outline(&self, node: &CallNode) -> Vec<(&str, u64)> {
        let mut lines = Vec::new();
        for &step in &node.frames {
            lines.push((self.name(step), node.total.period));
        }
        for child in &node.children {
            lines.extend(self.outline(child));
        }
        lines
    }
}
