//! The browser's flame graph: one event's stacks in a flame tree, with the frames behind its names.

use hashbrown::HashMap;
use perfdata::wall::Role;
use profile::{Catalog, FrameId, Profile, Selection, Session, Stack, Weight};

use crate::flame_tree::{CallTree, ROOT, SortedTree, are_too_many_threads};
use crate::frame_text;
use crate::numbered::{Numbered, ranked};
use crate::report::{CallOrder, Spec};

/// Children are sorted by name, so that a live graph stays in place.
pub struct Flames {
    tree: SortedTree,
    /// By label.
    names: Vec<String>,
    /// These three are by node, and the first two count all that lies under it too.
    weights: Vec<Weight>,
    sizes: Vec<u32>,
    frames: Vec<Option<FrameId>>,
    merges_threads: bool,
    is_wall_clock: bool,
}

impl Flames {
    /// Of the stacks that have a frame which the selection admits. `Caller` starts from the
    /// outermost frame. Unless `merges_threads` says, [`are_too_many_threads`] decides.
    pub fn new(
        session: &Session,
        profile: &Profile,
        spec: &Spec,
        event: usize,
        order: CallOrder,
        merges_threads: Option<bool>,
    ) -> Flames {
        let merges_threads = merges_threads.unwrap_or_else(|| has_too_many_threads(profile, event));
        let timeline = session.timeline();
        let catalog = session.catalog();
        let mut builder = Builder::new(&catalog, &spec.selection);

        // Only a graph that starts from the callers has the threads' names, as its first level.
        let mut comms = vec![None; profile.contexts().len()];
        if order == CallOrder::Caller && !merges_threads {
            for (label, context) in comms.iter_mut().zip(profile.contexts()) {
                if let Some(comm) = context.comm {
                    *label = Some(builder.names.number(timeline.comm_name(comm).into_owned()));
                }
            }
        }

        let arch = session.header.features.arch();
        let mut waits = Vec::new();
        for context in profile.contexts() {
            let label = context
                .activity
                .and_then(|it| frame_text::wait_label(&it, arch));
            waits.push(label.map(|label| builder.names.number(label)));
        }

        let mut chain = Vec::new();
        for stack in profile.stacks() {
            let context = &profile.contexts()[stack.context];
            if context.event != event || context.hidden {
                continue;
            }
            chain.clear();
            if !spec.branches {
                chain.extend(stack.chain().flat_map(|frame| catalog.outward(frame)));
            }
            if chain.is_empty() {
                chain.push(stack.leaf);
            }
            if order == CallOrder::Caller {
                chain.reverse();
                builder.add(&stack, comms[stack.context], &chain, waits[stack.context]);
            } else {
                builder.add(&stack, waits[stack.context], &chain, None);
            }
        }
        let role = Role::of(&session.header.events[event].attr);
        builder.finish(merges_threads, role.is_some())
    }

    pub fn merges_threads(&self) -> bool {
        self.merges_threads
    }

    pub fn name(&self, node: u32) -> &str {
        match node {
            ROOT => "all",
            _ => &self.names[self.tree.nodes[node as usize].label as usize],
        }
    }

    /// The rule of `web/names.js`: a search is literal, minds the case, and looks only at the name.
    pub fn matches(&self, node: u32, text: &str) -> bool {
        let name = self.name(node);
        let name = name.strip_suffix(frame_text::INLINED).unwrap_or(name);
        node != ROOT && !text.is_empty() && name.contains(text)
    }

    /// Its periods are spans of running or waiting, which differ too much in length to be counted.
    pub fn is_wall_clock(&self) -> bool {
        self.is_wall_clock
    }

    /// With its callees.
    pub fn weight(&self, node: u32) -> Weight {
        self.weights[node as usize]
    }

    /// One of the frames that have the node's name. The root, a thread's name and a wait have none.
    pub fn frame(&self, node: u32) -> Option<FrameId> {
        self.frames[node as usize]
    }

    /// The root is its own.
    pub fn parent(&self, node: u32) -> u32 {
        self.tree.nodes[node as usize].parent
    }

    pub fn depth(&self, node: u32) -> usize {
        self.tree.outward(node).count()
    }

    pub fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        // In depth-first order, a node's next sibling comes right after all that lies under it.
        let end = node + self.sizes[node as usize];
        std::iter::successors(Some(node + 1), |&child| {
            Some(child + self.sizes.get(child as usize)?)
        })
        .take_while(move |&child| child < end)
    }

    /// The node, its parent, and so on to the root.
    pub fn lineage(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |&node| match node {
            ROOT => None,
            _ => Some(self.parent(node)),
        })
    }

    /// The node that has the names of `node` in `other`, or else its nearest caller that is here.
    pub fn counterpart(&self, other: &Flames, node: u32) -> u32 {
        let lineage: Vec<u32> = other.lineage(node).collect();
        let mut found = ROOT;
        for &step in lineage.iter().rev().skip(1) {
            let name = other.name(step);
            match self.children(found).find(|&child| self.name(child) == name) {
                Some(child) => found = child,
                None => break,
            }
        }
        found
    }
}

fn has_too_many_threads(profile: &Profile, event: usize) -> bool {
    let mut by_name = HashMap::<_, Weight>::new();
    for stack in profile.stacks() {
        let context = &profile.contexts()[stack.context];
        if context.event == event && !context.hidden {
            *by_name.entry(context.comm).or_default() += stack.weight;
        }
    }
    are_too_many_threads(by_name.into_values())
}

#[derive(Clone, Copy)]
struct Description {
    label: u32,
    is_selected: bool,
}

struct Builder<'a> {
    catalog: &'a Catalog,
    selection: &'a Selection,
    names: Numbered<String>,
    /// By frame id, once the frame was met.
    descriptions: Vec<Option<Description>>,
    tree: CallTree,
    /// By node, of the stacks that end there.
    weights: Vec<Weight>,
    /// By node.
    frames: Vec<Option<FrameId>>,
    /// Of the current stack.
    labels: Vec<u32>,
}

impl<'a> Builder<'a> {
    fn new(catalog: &'a Catalog, selection: &'a Selection) -> Builder<'a> {
        Builder {
            catalog,
            selection,
            names: Numbered::default(),
            descriptions: vec![None; catalog.frames().len()],
            tree: CallTree::default(),
            weights: vec![Weight::default()],
            frames: vec![None],
            labels: Vec::new(),
        }
    }

    fn describe(&mut self, id: FrameId) -> Description {
        *self.descriptions[id.0 as usize].get_or_insert_with(|| {
            let frame = self.catalog.frame(id);
            let name = match self.catalog.symbol_of(frame) {
                Some(symbol) => frame_text::name_and_mark(self.catalog, symbol),
                None => {
                    let object = self.catalog.short_name_of(frame);
                    frame_text::unnamed_label(object, frame.stripped_function())
                }
            };
            Description {
                label: self.names.number(name),
                is_selected: self.selection.admits_frame(self.catalog, frame),
            }
        })
    }

    /// `chain` starts at the root. `first` and `last` are the labels of a thread's name or a wait
    /// around it.
    fn add(&mut self, stack: &Stack, first: Option<u32>, chain: &[FrameId], last: Option<u32>) {
        self.labels.clear();
        self.labels.extend(first);
        let mut is_selected = false;
        for &frame in chain {
            let description = self.describe(frame);
            self.labels.push(description.label);
            is_selected |= description.is_selected;
        }
        if !is_selected {
            return;
        }

        self.labels.extend(last);
        let leaf = self.tree.insert(self.labels.iter().copied());
        // The new nodes are the stack's last ones.
        let added = self.tree.node_count() - self.frames.len();
        let frames = first.map(|_| None).into_iter();
        let frames = frames.chain(chain.iter().copied().map(Some));
        let frames = frames.chain(last.map(|_| None));
        self.frames.extend(frames.skip(self.labels.len() - added));
        self.weights.resize(self.frames.len(), Weight::default());
        self.weights[leaf as usize] += stack.weight;
    }

    fn finish(self, merges_threads: bool, is_wall_clock: bool) -> Flames {
        let (names, ranks) = ranked(self.names.into_values().into_iter());
        let (tree, moved) = SortedTree::new(&self.tree.into_nodes(), |label| ranks[label as usize]);
        let mut weights = vec![Weight::default(); tree.nodes.len()];
        let mut frames = vec![None; tree.nodes.len()];
        for (old, new) in moved.into_iter().enumerate() {
            weights[new as usize] = self.weights[old];
            frames[new as usize] = self.frames[old];
        }
        let mut sizes = vec![1; tree.nodes.len()];
        tree.accumulate(&mut weights);
        tree.accumulate(&mut sizes);
        Flames {
            tree,
            names,
            weights,
            sizes,
            frames,
            merges_threads,
            is_wall_clock,
        }
    }
}
