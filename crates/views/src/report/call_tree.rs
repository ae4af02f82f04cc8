//! The call graphs under a table's rows. They are built only for the rows that are asked for, and
//! only down to a threshold.
//!
//! A graph is made of *steps*. All frames of one function are one step; in a graph of source
//! lines, all frames of one line are.

use compact_str::{CompactString, format_compact};
use hashbrown::HashMap;
use perfdata::CpuMode;
use profile::{Catalog, Frame, FrameId, FunctionKey, Profile, Weight};

use super::id_map::IdMap;
use super::row_index::RowId;
use super::table::{Table, expand};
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

/// The part of one chain that is not in the tree yet: a range of [`CallGraphs::chains`].
#[derive(Clone, Copy)]
struct Tail {
    /// A copy of the step at `start`, to sort by, or [`ENDED`].
    next: u32,
    start: u32,
    end: u32,
    /// An index into [`CallGraphs::weights`].
    stack: u32,
}

const ENDED: u32 = u32::MAX;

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
pub struct CallGraphs {
    steps: Vec<Step>,
    /// The steps of all chains, one chain after another.
    chains: Vec<u32>,
    /// One for each chain.
    weights: Vec<Weight>,
    tails: HashMap<RowId, Vec<Tail>>,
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
            steps: Vec::new(),
            chains: Vec::new(),
            weights: Vec::new(),
            tails: rows.iter().map(|&row| (row, Vec::new())).collect(),
        };
        let mut finder = StepFinder {
            catalog,
            spec,
            steps: Vec::new(),
            by_frame: table.frame_map(),
            by_function_and_line: HashMap::new(),
        };
        let is_wanted = table.frames_of(rows);

        let mut chain = Vec::new();
        for stack in table.graphed(profile) {
            expand(&stack, catalog, order, &mut chain);
            let whole = Tail {
                next: 0,
                start: graphs.chains.len() as u32,
                end: (graphs.chains.len() + chain.len()) as u32,
                stack: graphs.weights.len() as u32,
            };

            let mut is_used = false;
            if is_wanted(stack.leaf) {
                is_used |= graphs.add_tail(table.own_row(&stack), whole);
            }
            if table.counts_children() {
                for (&frame, start) in chain.iter().zip(whole.start..) {
                    if is_wanted(frame) {
                        let row = table.caller_row(&stack, frame);
                        is_used |= graphs.add_tail(row, Tail { start, ..whole });
                    }
                }
            }

            if is_used {
                let steps = chain.iter().map(|&frame| finder.step_of(frame));
                graphs.chains.extend(steps);
                graphs.weights.push(stack.weight);
            }
        }
        graphs.steps = finder.steps;
        graphs
    }

    /// Says whether the row took it. A row takes one tail of a stack, so recursion counts once.
    #[inline]
    fn add_tail(&mut self, row: Option<RowId>, tail: Tail) -> bool {
        let Some(tails) = row.and_then(|row| self.tails.get_mut(&row)) else {
            return false;
        };
        if tails.last().is_some_and(|last| last.stack == tail.stack) {
            return false;
        }
        tails.push(tail);
        true
    }

    pub fn has(&self, row: RowId) -> bool {
        self.tails.contains_key(&row)
    }

    pub fn name(&self, step: u32) -> &str {
        &self.steps[step as usize].name
    }

    /// One of the frames that a step stands for.
    pub fn frame(&self, step: u32) -> FrameId {
        self.steps[step as usize].frame
    }

    pub fn tree(&self, row: RowId, threshold: Threshold) -> CallNode {
        let mut tails = self.tails.get(&row).cloned().unwrap_or_default();
        self.node(Vec::new(), self.sum(&tails), &mut tails, threshold)
    }

    fn sum(&self, tails: &[Tail]) -> Weight {
        let mut sum = Weight::default();
        for tail in tails {
            sum += self.weights[tail.stack as usize];
        }
        sum
    }

    fn steps_of(&self, tail: &Tail) -> &[u32] {
        &self.chains[tail.start as usize..tail.end as usize]
    }

    /// Splits chains by their next step. Light branches are never entered, which keeps this quick.
    fn node(
        &self,
        frames: Vec<u32>,
        total: Weight,
        tails: &mut [Tail],
        threshold: Threshold,
    ) -> CallNode {
        for tail in tails.iter_mut() {
            tail.next = self.steps_of(tail).first().copied().unwrap_or(ENDED);
        }
        tails.sort_unstable_by_key(|tail| tail.next);
        let first_ended = tails.partition_point(|tail| tail.next != ENDED);
        let (going_on, ended) = tails.split_at_mut(first_ended);

        let own = self.sum(ended);
        let least = match threshold {
            Threshold::Period(period) => period,
            Threshold::ShareOfParent(share) => {
                (total.period.saturating_sub(own.period) as f64 * share).ceil() as u64
            }
        };

        let mut children = Vec::new();
        for branch in going_on.chunk_by_mut(|a, b| a.next == b.next) {
            let weight = self.sum(branch);
            if weight.period < least {
                continue;
            }
            let shared = self.shared_steps(branch);
            for tail in branch.iter_mut() {
                tail.start += shared.len() as u32;
            }
            children.push(self.node(shared.to_vec(), weight, branch, threshold));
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

    /// The steps that all tails of a branch start with. There is at least one.
    fn shared_steps(&self, branch: &[Tail]) -> &[u32] {
        let mut shared = self.steps_of(&branch[0]);
        for tail in &branch[1..] {
            if shared.len() == 1 {
                break;
            }
            let pairs = shared.iter().zip(self.steps_of(tail));
            shared = &shared[..pairs.take_while(|(a, b)| a == b).count()];
        }
        shared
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
