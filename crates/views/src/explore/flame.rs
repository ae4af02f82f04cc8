//! All stacks of an event as one tree, for a flame graph.

use hashbrown::HashMap;
use profile::{FrameId, Profile, Session, Weight};

use crate::frame_text;
use crate::report::{CallOrder, Spec};

pub struct Flame {
    name: usize,
    /// `None` for the root and for a thread's name.
    pub frame: Option<FrameId>,
    pub parent: usize,
    pub depth: usize,
    pub weight: Weight,
    /// By name, so that a live graph stays in place.
    pub children: Vec<usize>,
}

pub struct Flames {
    /// The root is first.
    pub nodes: Vec<Flame>,
    names: Vec<String>,
}

impl Flames {
    /// Of the stacks that have a frame which the selection admits. `Caller` starts from the outermost frame.
    pub fn new(
        session: &Session,
        profile: &Profile,
        spec: &Spec,
        event: usize,
        order: CallOrder,
    ) -> Flames {
        let (timeline, catalog) = (session.timeline(), session.catalog());
        let (mut names, mut name_ids) = (vec!["all".to_owned()], HashMap::new());
        let mut name_id = |name: String| {
            *name_ids.entry(name).or_insert_with_key(|name| {
                names.push(name.clone());
                names.len() - 1
            })
        };
        let comm_name = |context: &profile::Context| {
            Some(name_id(timeline.comm_name(context.comm?).into_owned()))
        };
        let comms: Vec<Option<usize>> = profile.contexts().iter().map(comm_name).collect();
        let mut known: Vec<Option<(usize, bool)>> = vec![None; catalog.frames().len()];
        let mut describe = |id: FrameId| {
            *known[id.0 as usize].get_or_insert_with(|| {
                let frame = catalog.frame(id);
                let unnamed = || {
                    format!(
                        "[{}]",
                        catalog.short_name_of(frame).trim_matches(['[', ']'])
                    )
                };
                let name = catalog
                    .symbol_of(frame)
                    .map_or_else(unnamed, frame_text::name_and_mark);
                (name_id(name), spec.selection.admits_frame(&catalog, frame))
            })
        };

        let new = |name, frame, parent, depth| Flame {
            name,
            frame,
            parent,
            depth,
            weight: Weight::default(),
            children: Vec::new(),
        };
        let (mut nodes, mut edges, mut chain) =
            (vec![new(0, None, 0, 0)], HashMap::new(), Vec::new());
        for stack in profile.stacks() {
            let context = &profile.contexts()[stack.context];
            if context.event != event || context.hidden {
                continue;
            }
            chain.clear();
            chain.extend(
                stack
                    .chain()
                    .filter(|_| !spec.branches)
                    .flat_map(|frame| catalog.outward(frame)),
            );
            chain.extend(chain.is_empty().then_some(stack.leaf));
            if !chain.iter().any(|&frame| describe(frame).1) {
                continue;
            }
            if order == CallOrder::Caller {
                chain.reverse();
            }
            let comm = comms[stack.context]
                .filter(|_| order == CallOrder::Caller)
                .map(|name| (name, None));
            let mut at = 0;
            nodes[at].weight += stack.weight;
            for (name, frame) in comm
                .into_iter()
                .chain(chain.iter().map(|&frame| (describe(frame).0, Some(frame))))
            {
                at = *edges.entry((at, name)).or_insert_with(|| {
                    let index = nodes.len();
                    nodes.push(new(name, frame, at, nodes[at].depth + 1));
                    nodes[at].children.push(index);
                    index
                });
                nodes[at].weight += stack.weight;
            }
        }
        for index in 0..nodes.len() {
            let mut children = std::mem::take(&mut nodes[index].children);
            children.sort_unstable_by_key(|&child| &names[nodes[child].name]);
            nodes[index].children = children;
        }
        Flames { nodes, names }
    }

    pub fn name(&self, node: usize) -> &str {
        &self.names[self.nodes[node].name]
    }

    /// The node, its parent, and so on to the root.
    pub fn lineage(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| {
            (node != 0).then(|| self.nodes[node].parent)
        })
    }

    /// The node that has the names of `node` in `other`, or else the nearest below it.
    pub fn counterpart(&self, other: &Flames, node: usize) -> usize {
        let mut at = 0;
        for step in other
            .lineage(node)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .skip(1)
        {
            match self.nodes[at]
                .children
                .iter()
                .find(|&&child| self.name(child) == other.name(step))
            {
                Some(&child) => at = child,
                None => break,
            }
        }
        at
    }
}
