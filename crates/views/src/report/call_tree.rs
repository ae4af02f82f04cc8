//! The call graphs under a table's rows. They are built only for the rows that are asked for, and
//! only down to a threshold.

use profile::{Catalog, FrameId, Profile, Weight};

use super::chains::{Chains, ENDED, Tail};
use super::row_index::RowId;
use super::table::Table;
use super::{CallOrder, Spec};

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
struct Walker {
    /// Its first step, or [`ENDED`].
    step: u32,
    rest: Tail,
}

/// The chains of some rows of one table, from which [`CallGraphs::tree`] builds each row's graph.
pub struct CallGraphs {
    chains: Chains,
}

impl CallGraphs {
    pub fn new(
        profile: &Profile,
        catalog: &Catalog,
        table: &Table,
        rows: &[RowId],
        spec: &Spec,
        order: CallOrder,
    ) -> CallGraphs {
        CallGraphs {
            chains: Chains::new(profile, catalog, table, rows, spec, order),
        }
    }

    pub fn has(&self, row: RowId) -> bool {
        self.chains.has(row)
    }

    pub fn name(&self, step: u32) -> &str {
        &self.chains.steps[step as usize].name
    }

    /// One of the frames that a step stands for.
    pub fn frame(&self, step: u32) -> FrameId {
        self.chains.steps[step as usize].frame
    }

    pub fn tree(&self, row: RowId, threshold: Threshold) -> CallNode {
        let tails = self.chains.tails_of(row);
        let mut walkers: Vec<Walker> = tails.map(|tail| self.walker(tail)).collect();
        self.node(Vec::new(), self.sum(&walkers), &mut walkers, threshold)
    }

    #[inline]
    fn walker(&self, mut rest: Tail) -> Walker {
        let step = self.chains.next_step(&mut rest);
        Walker { step, rest }
    }

    fn sum(&self, walkers: &[Walker]) -> Weight {
        let mut sum = Weight::default();
        for walker in walkers {
            sum += self.chains.weights[walker.rest.weight as usize];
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
                *walker = self.walker(walker.rest);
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
