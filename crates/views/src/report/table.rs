//! From stacks to rows: each row's own weight, and its weight with everything that it calls.

use std::sync::Arc;

use profile::{Catalog, FrameId, Profile, Stack, Weight};

use super::cells::Cell;
use super::classified::{Classified, KeyCells, Part};
use super::columns::Column;
use super::id_map::IdMap;
use super::ranks::HIDDEN;
use super::row_index::{RowId, RowIndex, RowKey};
use super::row_sorter::RowSorter;
use super::totals::{Measure, Totals};
use super::{CallOrder, Spec};
use crate::number::percent;

/// What one table is made of.
pub(super) struct Share {
    /// In ascending order.
    pub events: Vec<usize>,
    /// Those of these events, as indices into the profile's.
    pub stacks: Vec<u32>,
    /// How many addresses those have.
    pub addresses: usize,
}

struct Row {
    /// By [`Part`]: a context, a frame and a branch target that have the row's cells.
    items: [u32; 3],
    /// Its longest call chain. Of two rows with the same total, this finds the caller.
    depth: u32,
    /// The number of the last stack that counted here, so that recursion counts once.
    last_stack: u32,
}

/// The rows of one event, or of a group side by side. A *slot* is an index into `events`.
pub struct Table {
    pub events: Vec<usize>,
    /// By slot: what percentages are of.
    pub totals: Vec<Weight>,
    /// By slot: what percentages of latency are of.
    latencies: Vec<u64>,
    /// In the order in which they are shown.
    pub rows: Vec<RowId>,
    all_rows: Vec<Row>,
    row_ids: RowIndex,
    /// By row, then by slot.
    numbers: Vec<Totals>,
    classified: Arc<Classified>,
    /// As in [`Share`].
    stacks: Vec<u32>,
    addresses: usize,
    counts_children: bool,
}

impl Table {
    pub(super) fn new(
        catalog: &Catalog,
        profile: &Profile,
        spec: &Spec,
        classified: Arc<Classified>,
        share: &Share,
    ) -> Table {
        let mut table = Table {
            totals: vec![Weight::default(); share.events.len()],
            latencies: vec![0; share.events.len()],
            events: share.events.clone(),
            rows: Vec::new(),
            all_rows: Vec::new(),
            row_ids: RowIndex::new(classified.frames.len(), share.addresses),
            numbers: Vec::new(),
            classified,
            stacks: share.stacks.clone(),
            addresses: share.addresses,
            counts_children: spec.columns.has_children() && !spec.branches,
        };
        table.fill(profile, &share.stacks, catalog, spec);
        table.rows = table.sorted_rows(spec);
        table
    }

    fn fill(&mut self, profile: &Profile, stacks: &[u32], catalog: &Catalog, spec: &Spec) {
        let mut chain = Vec::new();
        for (&index, stack_number) in stacks.iter().zip(1..) {
            let stack = profile.stack(index as usize);
            let context = &profile.contexts()[stack.context];
            let slot = self.events.partition_point(|&event| event < context.event);
            let weight = stack.weight;
            let threads = u64::from(context.parallelism);
            let latency = weight.period.checked_div(threads).unwrap_or(0);

            let own_key = self.own_key(&stack);
            if own_key.is_some() || !spec.relative {
                self.totals[slot] += weight;
                self.latencies[slot] = self.latencies[slot].saturating_add(latency);
            }
            if self.classified.contexts[stack.context] == HIDDEN {
                continue;
            }

            if self.counts_children {
                expand_addresses(stack.addresses(), catalog, spec.call_order, &mut chain);
            }
            if let Some(key) = own_key {
                let row = self.find_or_add_row(key, &stack, stack.leaf);
                self.all_rows[row.0 as usize].note_stack(stack_number, chain.len());
                let own = Totals::own(weight, latency, context.mode);
                self.numbers_mut(row, slot).add(&own);
            }
            for (index, &frame) in chain.iter().enumerate() {
                let key = self.caller_key(&stack, frame);
                if key.frame == HIDDEN {
                    continue;
                }
                let id = self.find_or_add_row(key, &stack, frame);
                let row = &mut self.all_rows[id.0 as usize];
                if row.last_stack != stack_number {
                    row.note_stack(stack_number, chain.len() - index);
                    self.numbers_mut(id, slot)
                        .add_callee(weight.period, latency);
                }
            }
        }
    }

    /// That of the row in which a stack's samples fell. `None` where they are filtered out.
    fn own_key(&self, stack: &Stack) -> Option<RowKey> {
        let mut key = self.caller_key(stack, stack.leaf);
        if let Some(target) = stack.chain().next()
            && let Some(&class) = self.classified.targets.get(target.0 as usize)
        {
            key.target = class;
        }
        if key.context == HIDDEN || key.frame == HIDDEN {
            return None;
        }
        Some(key)
    }

    #[inline]
    fn caller_key(&self, stack: &Stack, frame: FrameId) -> RowKey {
        RowKey {
            context: self.classified.contexts[stack.context],
            frame: self.classified.frames[frame.0 as usize],
            target: 0,
        }
    }

    #[inline]
    fn find_or_add_row(&mut self, key: RowKey, stack: &Stack, frame: FrameId) -> RowId {
        self.row_ids.get_or_insert(key, || {
            let target = stack.chain().next().map_or(0, |target| target.0);
            self.all_rows.push(Row {
                items: [stack.context as u32, frame.0, target],
                depth: 0,
                last_stack: 0,
            });
            let count = self.all_rows.len() * self.events.len();
            self.numbers.resize(count, Totals::default());
            RowId(self.all_rows.len() as u32 - 1)
        })
    }

    #[inline]
    fn numbers_mut(&mut self, row: RowId, slot: usize) -> &mut Totals {
        &mut self.numbers[row.0 as usize * self.events.len() + slot]
    }

    /// In no particular order.
    pub(super) fn row_ids(&self) -> impl Iterator<Item = RowId> + use<> {
        (0..self.all_rows.len() as u32).map(RowId)
    }

    /// Sorts by one column after another, from the last to the first. Equal rows keep their order.
    fn sorted_rows(&self, spec: &Spec) -> Vec<RowId> {
        let mut rows = RowSorter::new(self.all_rows.len());
        for column in spec.columns.order.iter().rev() {
            match column {
                Column::Key(key) => {
                    if let Some(key) = spec.columns.index_of(key) {
                        rows.sort_upward(|row| self.rank(row, key).into());
                    }
                }
                Column::Measure(measure) => {
                    if measure.includes_children() {
                        rows.sort_upward(|row| self.place_in_chain(row, spec.call_order));
                    }
                    for slot in (0..self.events.len()).rev() {
                        rows.sort_upward(|row| u64::MAX - self.numbers(row)[slot].get(*measure));
                    }
                }
            }
        }
        rows.finish()
    }

    /// Lower for a caller than for what it calls.
    fn place_in_chain(&self, row: RowId, order: CallOrder) -> u64 {
        let depth = u64::from(self.all_rows[row.0 as usize].depth);
        match order {
            CallOrder::Caller => u64::MAX - depth,
            CallOrder::Callee => depth,
        }
    }

    /// Rows compare by a key as their ranks do.
    pub(super) fn rank(&self, row: RowId, key: usize) -> u32 {
        let KeyCells { part, cells } = &self.classified.keys[key];
        let item = self.all_rows[row.0 as usize].items[*part as usize];
        cells.ranks[item as usize]
    }

    /// `key` is an index into the columns' keys.
    pub fn cell(&self, row: RowId, key: usize) -> &Cell {
        self.classified.keys[key].cells.cell(self.rank(row, key))
    }

    /// Brings rows into the processor's cache. In sorted order they lie all over memory, and
    /// here, unlike between the branches of formatting, the waits for them overlap.
    pub(super) fn read_ahead(&self, rows: &[RowId]) {
        let mut mixed = 0;
        for &row in rows {
            let totals = &self.numbers(row)[0];
            mixed ^= totals.own.period ^ totals.with_children;
        }
        for key in 0..self.classified.keys.len() {
            for &row in rows {
                mixed ^= self.cell(row, key).width() as u64;
            }
        }
        std::hint::black_box(mixed);
    }

    /// The width of a key's widest cell.
    pub fn widest(&self, key: usize) -> usize {
        let ranks = self.row_ids().map(|row| self.rank(row, key));
        let cells = &self.classified.keys[key].cells;
        cells.widest(ranks, self.all_rows.len())
    }

    /// What a measure's percentages are of.
    pub fn whole(&self, slot: usize, measure: Measure) -> u64 {
        if measure.is_latency() {
            self.latencies[slot]
        } else {
            self.totals[slot].period
        }
    }

    /// The sum of the periods of all events.
    pub fn event_count(&self) -> u64 {
        let periods = self.totals.iter().map(|total| total.period);
        periods.fold(0, u64::saturating_add)
    }

    /// The percentage that `--percent-limit` looks at, of a row or a level with these numbers.
    pub fn share(&self, numbers: &[Totals]) -> f64 {
        percent(numbers[0].with_children, self.totals[0].period)
    }

    /// By slot.
    pub fn numbers(&self, row: RowId) -> &[Totals] {
        let slots = self.events.len();
        &self.numbers[row.0 as usize * slots..][..slots]
    }

    /// One of the contexts that make up the row, as an index into the profile's.
    pub fn context(&self, row: RowId) -> usize {
        self.all_rows[row.0 as usize].items[Part::Context as usize] as usize
    }

    /// One of the frames that make up the row.
    pub fn frame(&self, row: RowId) -> FrameId {
        FrameId(self.all_rows[row.0 as usize].items[Part::Frame as usize])
    }

    /// The period that a row's call graph divides up: that of the first event.
    pub fn graph_period(&self, row: RowId) -> u64 {
        self.numbers(row)[0].with_children
    }

    /// Call graphs show the stacks of the first event that the filters of threads admit.
    pub(super) fn graphed<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = Stack<'a>> {
        let stacks = self.stacks.iter();
        stacks
            .map(|&index| profile.stack(index as usize))
            .filter(|stack| {
                profile.contexts()[stack.context].event == self.events[0]
                    && self.classified.contexts[stack.context] != HIDDEN
            })
    }

    /// For a value of each frame, or class of frames, that the table's stacks have.
    pub(super) fn frame_map<T: Copy + Default>(&self) -> IdMap<T> {
        IdMap::new(self.classified.frames.len(), self.addresses)
    }

    /// The row of a stack's sampled frame, unless that is filtered out.
    pub(super) fn own_row(&self, stack: &Stack) -> Option<RowId> {
        self.row_ids.get(self.own_key(stack)?)
    }

    /// The row that a frame of a stack's chain counts for.
    pub(super) fn caller_row(&self, stack: &Stack, frame: FrameId) -> Option<RowId> {
        self.row_ids.get(self.caller_key(stack, frame))
    }

    /// Whether a row also counts what it calls.
    pub(super) fn counts_children(&self) -> bool {
        self.counts_children
    }

    /// Tells whether a frame counts for one of these rows in some context.
    pub(super) fn frames_of(&self, rows: &[RowId]) -> impl Fn(FrameId) -> bool {
        let classes = &self.classified.frames;
        let mut is_wanted = self.frame_map();
        for &row in rows {
            *is_wanted.get_mut(classes[self.frame(row).0 as usize]) = true;
        }
        move |frame| is_wanted.get(classes[frame.0 as usize])
    }
}

impl Row {
    #[inline]
    fn note_stack(&mut self, number: u32, depth: usize) {
        self.last_stack = number;
        self.depth = self.depth.max(depth as u32);
    }
}

/// Sets `chain` to the frames of some of a stack's addresses, inlined ones included, in the order of
/// a call graph.
pub(super) fn expand_addresses(
    addresses: &[u32],
    catalog: &Catalog,
    order: CallOrder,
    chain: &mut Vec<FrameId>,
) {
    chain.clear();
    for &address in addresses {
        for frame in catalog.outward(FrameId(address)) {
            chain.push(frame);
        }
    }
    if order == CallOrder::Caller {
        chain.reverse();
    }
}
