//! The call graphs under a table's rows. They are built only for the rows asked for, down to a threshold.

use compact_str::{CompactString, format_compact};
use hashbrown::HashMap;
use perfdata::CpuMode;
use profile::{Catalog, Frame, FrameId, Profile, Weight};

use super::table::{RowId, Table, expand};
use super::{CallOrder, Spec};
use crate::frame_text;

/// A run of frames that all its chains pass through.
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

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    Period(u64),
    /// A share, from 0 to 1, of what goes on below the parent.
    ShareOfParent(f64),
}

/// The rest of one chain: a range of the arena.
#[derive(Clone, Copy)]
struct Tail {
    /// A copy of the frame at `start`, to sort by.
    next: u32,
    start: u32,
    end: u32,
    stack: u32,
}

pub struct CallGraphs {
    /// A function, or with `by_line` a line, under one id.
    steps: Vec<(CompactString, FrameId)>,
    arena: Vec<u32>,
    weights: Vec<Weight>,
    tails: HashMap<RowId, Vec<Tail>>,
}

impl CallGraphs {
    /// A row gets the whole chain of each of its own samples. Where the table counts children, it also gets the
    /// rest of each chain that passes through it.
    pub fn new(
        profile: &Profile,
        catalog: &Catalog,
        table: &Table,
        rows: &[RowId],
        spec: &Spec,
        order: CallOrder,
    ) -> CallGraphs {
        let tails = rows.iter().map(|&row| (row, Vec::new())).collect();
        let mut graphs = CallGraphs {
            steps: Vec::new(),
            arena: Vec::new(),
            weights: Vec::new(),
            tails,
        };
        let (mut step_ids, mut step_of) = (HashMap::new(), vec![None; catalog.frames().len()]);
        let (wanted, mut chain) = (table.frames_of(rows), Vec::new());
        for stack in profile.stacks().filter(|stack| table.is_graphed(stack)) {
            expand(&stack, catalog, order, &mut chain);
            let own = wanted[stack.leaf.0 as usize]
                .then(|| table.own_row(&stack))
                .flatten();
            let (start, number) = (graphs.arena.len() as u32, graphs.weights.len() as u32);
            let (end, mut used) = (start + chain.len() as u32, false);
            let passing = chain
                .iter()
                .zip(start..)
                .filter(|(frame, _)| table.has_children() && wanted[frame.0 as usize]);
            for (row, start) in [(own, start)]
                .into_iter()
                .chain(passing.map(|(&frame, at)| (table.caller_row(&stack, frame), at)))
            {
                let tails = row.and_then(|row| graphs.tails.get_mut(&row));
                if let Some(tails) =
                    tails.filter(|tails| tails.last().is_none_or(|tail| tail.stack != number))
                {
                    tails.push(Tail {
                        next: 0,
                        start,
                        end,
                        stack: number,
                    });
                    used = true;
                }
            }
            if used {
                graphs.weights.push(stack.weight);
                graphs.arena.extend(chain.iter().map(|&id| {
                    *step_of[id.0 as usize].get_or_insert_with(|| {
                        let frame = catalog.frame(id);
                        let line = spec
                            .graph_lines
                            .then(|| frame_text::source_line(catalog, frame, spec.full_paths));
                        let fresh = graphs.steps.len() as u32;
                        // Broken chains have very many stray addresses, and each is one frame already.
                        let step = match frame.object.is_none() && frame.mode == CpuMode::User {
                            true => fresh,
                            false => *step_ids
                                .entry((catalog.function_key(frame), line.clone()))
                                .or_insert(fresh),
                        };
                        if step == fresh {
                            graphs.steps.push((step_name(catalog, frame, line), id));
                        }
                        step
                    })
                }));
            }
        }
        graphs
    }

    pub fn has(&self, row: RowId) -> bool {
        self.tails.contains_key(&row)
    }

    pub fn name(&self, step: u32) -> &str {
        &self.steps[step as usize].0
    }

    /// One of the frames that a step stands for.
    pub fn frame(&self, step: u32) -> FrameId {
        self.steps[step as usize].1
    }

    pub fn tree(&self, row: RowId, threshold: Threshold) -> CallNode {
        let mut tails = self.tails.get(&row).cloned().unwrap_or_default();
        self.node(Vec::new(), self.sum(&tails), &mut tails, threshold)
    }

    fn sum(&self, tails: &[Tail]) -> Weight {
        let mut sum = Weight::default();
        tails
            .iter()
            .for_each(|tail| sum += self.weights[tail.stack as usize]);
        sum
    }

    /// Splits chains by their next frame. Light branches are never entered, which is what keeps this quick.
    fn node(
        &self,
        frames: Vec<u32>,
        total: Weight,
        tails: &mut [Tail],
        threshold: Threshold,
    ) -> CallNode {
        const ENDED: u32 = u32::MAX;
        let rest = |tail: &Tail| &self.arena[tail.start as usize..tail.end as usize];
        tails
            .iter_mut()
            .for_each(|tail| tail.next = rest(tail).first().copied().unwrap_or(ENDED));
        tails.sort_unstable_by_key(|tail| tail.next);
        let (going_on, ended) =
            tails.split_at_mut(tails.partition_point(|tail| tail.next != ENDED));
        let own = self.sum(ended);
        let least = match threshold {
            Threshold::Period(period) => period,
            Threshold::ShareOfParent(share) => {
                (total.period.saturating_sub(own.period) as f64 * share).ceil() as u64
            }
        };
        let mut children = Vec::new();
        for branch in going_on.chunk_by_mut(|a, b| a.next == b.next) {
            let total = self.sum(branch);
            if total.period >= least {
                let mut shared = rest(&branch[0]);
                for tail in &branch[1..] {
                    shared = &shared[..shared
                        .iter()
                        .zip(rest(tail))
                        .take_while(|(a, b)| a == b)
                        .count()];
                    if shared.len() == 1 {
                        break;
                    }
                }
                branch
                    .iter_mut()
                    .for_each(|tail| tail.start += shared.len() as u32);
                children.push(self.node(shared.to_vec(), total, branch, threshold));
            }
        }
        children.sort_by(|a, b| {
            b.total
                .period
                .cmp(&a.total.period)
                .then_with(|| self.outline(a).cmp(&self.outline(b)))
        });
        CallNode {
            frames,
            total,
            own,
            children,
        }
    }

    /// All that is shown of a node, to order those of equal weight.
    fn outline(&self, node: &CallNode) -> Vec<(&str, u64)> {
        let own = node
            .frames
            .iter()
            .map(|&step| (self.name(step), node.total.period));
        own.chain(node.children.iter().flat_map(|child| self.outline(child)))
            .collect()
    }
}

fn step_name(catalog: &Catalog, frame: &Frame, line: Option<String>) -> CompactString {
    match (catalog.symbol_of(frame), line) {
        (Some(symbol), Some(line)) => {
            format_compact!(
                "{} {line}{}",
                symbol.name,
                if symbol.inlined {
                    frame_text::INLINED
                } else {
                    ""
                }
            )
        }
        (Some(symbol), None) => frame_text::name_and_mark(symbol).into(),
        (None, _) if frame.position.0 == 0 => "0".into(),
        (None, _) => format_compact!("{:#x}", frame_text::link_address(catalog, frame)),
    }
}
