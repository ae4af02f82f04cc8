//! The call chains of some rows of a table, as lists of steps.
//!
//! A chain's *head* is what comes before the first frame that has a graph, and its *body* the rest.
//! Without frame pointers, very many chains differ only in a stray address at their head, so each
//! body is stored once.

use profile::{Catalog, FrameId, Profile, Stack, StackTable, Weight};

use super::row_index::RowId;
use super::steps::{Step, StepFinder};
use super::table::{Table, expand_addresses};
use super::{CallOrder, Spec};

/// In place of a step: the end of a chain.
pub(super) const ENDED: u32 = u32::MAX;
/// The chain goes on at the place that the next word gives.
const JUMP: u32 = u32::MAX - 1;
const NO_GRAPH: u32 = u32::MAX;
/// In words: a line of the processor's cache.
const BLOCK: usize = 16;

/// A chain from one of its steps on.
#[derive(Clone, Copy)]
pub(super) struct Tail {
    /// An index into [`Chains::words`].
    pub place: u32,
    /// An index into [`Chains::weights`].
    pub weight: u32,
}

#[derive(Default)]
pub(super) struct Chains {
    pub steps: Vec<Step>,
    /// The steps of all chains, one chain after another.
    words: Vec<u32>,
    pub weights: Vec<Weight>,
    /// By row: the number of its graph.
    graphs: Vec<u32>,
    /// For each block of words: how many chains end before it. A chain's number is that of its weight.
    ends_before: Vec<u32>,
    /// The places of the tails of each graph in turn.
    tails: Vec<u32>,
    /// By graph, and one more: where its tails start.
    tail_starts: Vec<usize>,
}

impl Chains {
    /// A row gets the whole chain of each of its own samples. Where the table counts children, it
    /// also gets the rest of each chain that passes through it.
    pub fn new(
        profile: &Profile,
        catalog: &Catalog,
        table: &Table,
        rows: &[RowId],
        spec: &Spec,
        order: CallOrder,
    ) -> Chains {
        let mut graphs = vec![NO_GRAPH; table.rows.len()];
        for (row, graph) in rows.iter().zip(0..) {
            graphs[row.0 as usize] = graph;
        }
        let mut builder = Builder {
            chains: Chains {
                graphs,
                ..Chains::default()
            },
            finder: StepFinder::new(catalog, spec, table.frame_map()),
            catalog,
            table,
            order,
            may_have_graph: table.frames_of(rows),
            bodies: StackTable::default(),
            whole_bodies: Vec::new(),
            owners: Vec::new(),
            last_taken: vec![None; rows.len()],
            key: Vec::new(),
            frames: Vec::new(),
        };
        for stack in table.graphed(profile) {
            builder.add_stack(&stack);
        }
        builder.finish()
    }

    pub fn has(&self, row: RowId) -> bool {
        self.graphs[row.0 as usize] != NO_GRAPH
    }

    pub fn tails_of(&self, row: RowId) -> impl Iterator<Item = Tail> {
        let mut places = &[][..];
        if self.has(row) {
            let graph = self.graphs[row.0 as usize] as usize;
            places = &self.tails[self.tail_starts[graph]..self.tail_starts[graph + 1]];
        }
        places.iter().map(|&place| {
            let block = place as usize / BLOCK;
            let ends = count_ends(&self.words[block * BLOCK..place as usize]);
            Tail {
                place,
                weight: self.ends_before[block] + ends,
            }
        })
    }

    /// Takes the first step off a tail. After [`ENDED`] it must not be used again.
    #[inline]
    pub fn next_step(&self, tail: &mut Tail) -> u32 {
        let mut place = tail.place as usize;
        if self.words[place] == JUMP {
            place = self.words[place + 1] as usize;
        }
        tail.place = place as u32 + 1;
        self.words[place]
    }
}

/// Each chain has one such word, and no tail starts after it.
#[inline]
fn count_ends(words: &[u32]) -> u32 {
    words
        .iter()
        .map(|&word| u32::from(matches!(word, ENDED | JUMP)))
        .sum()
}

struct Builder<'a, F> {
    chains: Chains,
    finder: StepFinder<'a>,
    catalog: &'a Catalog,
    table: &'a Table,
    order: CallOrder,
    /// Whether a frame's row has a graph in some context.
    may_have_graph: F,
    /// A key is a context, the graph that has the whole chain, and a body's addresses.
    bodies: StackTable,
    /// By the index of a body.
    whole_bodies: Vec<Tail>,
    /// For each word of the chains: the graph that has the tail from there on.
    owners: Vec<u32>,
    /// By graph: the last body of which it has a tail. It takes only one, so recursion counts once.
    last_taken: Vec<Option<u32>>,
    /// These two are kept only to save allocations.
    key: Vec<u32>,
    frames: Vec<FrameId>,
}

impl<F: Fn(FrameId) -> bool> Builder<'_, F> {
    fn graph_of(&self, row: Option<RowId>) -> u32 {
        row.map_or(NO_GRAPH, |row| self.chains.graphs[row.0 as usize])
    }

    fn add_stack(&mut self, stack: &Stack) {
        let mut own_graph = NO_GRAPH;
        if (self.may_have_graph)(stack.leaf) {
            own_graph = self.graph_of(self.table.own_row(stack));
        }
        if own_graph == NO_GRAPH && !self.table.counts_children() {
            return;
        }

        let (head, body) = self.split(stack.addresses());
        let whole_body = if head.is_empty() {
            // The profile has each whole chain only once.
            self.add_body(stack, body, own_graph)
        } else {
            self.find_or_add_body(stack, body, own_graph)
        };
        self.chains.weights[whole_body.weight as usize] += stack.weight;

        if own_graph != NO_GRAPH {
            let place = self
                .add_chain(head, &[JUMP, whole_body.place], stack.weight)
                .place;
            self.owners[place as usize] = own_graph;
        }
    }

    /// `addresses` go from the leaf outward. Gives the head and the body.
    fn split<'s>(&self, addresses: &'s [u32]) -> (&'s [u32], &'s [u32]) {
        let may_have_graph = |&address: &u32| {
            let mut frames = self.catalog.outward(FrameId(address));
            frames.any(&self.may_have_graph)
        };
        match self.order {
            CallOrder::Callee => {
                let first = addresses.iter().position(may_have_graph);
                addresses.split_at(first.unwrap_or(addresses.len()))
            }
            CallOrder::Caller => {
                let last = addresses.iter().rposition(may_have_graph);
                let (body, head) = addresses.split_at(last.map_or(0, |last| last + 1));
                (head, body)
            }
        }
    }

    /// It leaves the addresses' frames in `frames`.
    fn add_chain(&mut self, addresses: &[u32], ending: &[u32], weight: Weight) -> Tail {
        let chains = &mut self.chains;
        let whole = Tail {
            place: chains.words.len() as u32,
            weight: chains.weights.len() as u32,
        };
        expand_addresses(addresses, self.catalog, self.order, &mut self.frames);
        let steps = self.frames.iter().map(|&frame| self.finder.step_of(frame));
        chains.words.extend(steps);
        chains.words.extend_from_slice(ending);
        chains.weights.push(weight);
        self.owners.resize(chains.words.len(), NO_GRAPH);
        whole
    }

    fn find_or_add_body(&mut self, stack: &Stack, body: &[u32], own_graph: u32) -> Tail {
        self.key.clear();
        self.key.extend([stack.context as u32, own_graph]);
        self.key.extend_from_slice(body);
        let index = self.bodies.intern(&self.key).0 as usize;
        if index == self.whole_bodies.len() {
            let whole = self.add_body(stack, body, own_graph);
            self.whole_bodies.push(whole);
        }
        self.whole_bodies[index]
    }

    fn add_body(&mut self, stack: &Stack, body: &[u32], own_graph: u32) -> Tail {
        let whole = self.add_chain(body, &[ENDED], Weight::default());
        if !self.table.counts_children() {
            return whole;
        }
        for (&frame, place) in self.frames.iter().zip(whole.place as usize..) {
            if !(self.may_have_graph)(frame) {
                continue;
            }
            let graph = self.graph_of(self.table.caller_row(stack, frame));
            if graph == NO_GRAPH || graph == own_graph {
                continue;
            }
            let last_taken = &mut self.last_taken[graph as usize];
            if *last_taken != Some(whole.place) {
                *last_taken = Some(whole.place);
                self.owners[place] = graph;
            }
        }
        whole
    }

    /// Deals the tails out to their graphs, by a counting sort.
    fn finish(self) -> Chains {
        let mut chains = self.chains;
        chains.steps = self.finder.steps;
        drop(self.bodies);

        let mut ends = vec![0; self.last_taken.len() + 1];
        for &owner in &self.owners {
            if owner != NO_GRAPH {
                ends[owner as usize] += 1;
            }
        }
        let mut count = 0;
        for end in &mut ends {
            count += *end;
            *end = count;
        }

        chains.tails = vec![0; count];
        for (&owner, place) in self.owners.iter().zip(0..) {
            if owner != NO_GRAPH {
                ends[owner as usize] -= 1;
                chains.tails[ends[owner as usize]] = place;
            }
        }
        chains.tail_starts = ends;

        let mut ended = 0;
        for block in chains.words.chunks(BLOCK) {
            chains.ends_before.push(ended);
            ended += count_ends(block);
        }
        chains
    }
}
