//! From stacks to rows: each row's own weight, and its weight with everything that it calls.

use base::text::printable;
use profile::{Catalog, FrameId, Profile, Session, Stack, Weight};

use super::cells::{Cell, Cells};
use super::columns::Column;
use super::keys::{End, Key, Source};
use super::ranks::{HIDDEN, RankedCells, classes};
use super::row_index::{RowId, RowIndex, RowKey};
use super::totals::{Measure, Totals};
use super::{CallOrder, Spec, labels};
use crate::number::percent;

/// What of a stack a key looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Context,
    /// The sampled frame, a caller, or the source of a branch.
    Frame,
    /// The target of a branch.
    Target,
}

struct KeyCells {
    part: Part,
    cells: RankedCells,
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
    keys: Vec<KeyCells>,
    context_classes: Vec<u32>,
    frame_classes: Vec<u32>,
    /// Empty unless branches are counted.
    target_classes: Vec<u32>,
    /// By context; `None` for one of another table.
    context_slots: Vec<Option<usize>>,
    counts_children: bool,
}

impl Table {
    pub fn new(session: &Session, profile: &Profile, spec: &Spec, events: Vec<usize>) -> Table {
        // The workers of a live session take the two locks in this order.
        let timeline = session.timeline();
        let catalog = session.catalog();
        let mut cells = Cells::new(&catalog, &timeline);
        cells.arch = session.header.features.arch();
        cells.full_paths = spec.full_paths;
        cells.nanoseconds = spec.nanoseconds;
        let keys = key_cells(&spec.columns.keys, &cells, profile, &catalog);

        let contexts = profile.contexts();
        let context_slots: Vec<_> = contexts
            .iter()
            .map(|context| events.iter().position(|&event| event == context.event))
            .collect();
        let shown_contexts = contexts
            .iter()
            .zip(&context_slots)
            .map(|(context, slot)| slot.is_some() && !context.hidden);
        let shown_frames = catalog
            .frames()
            .iter()
            .map(|frame| spec.selection.admits_frame(&catalog, frame));
        let frame_count = catalog.frames().len();
        let targets = std::iter::repeat_n(true, if spec.branches { frame_count } else { 0 });

        let mut table = Table {
            totals: vec![Weight::default(); events.len()],
            latencies: vec![0; events.len()],
            events,
            rows: Vec::new(),
            all_rows: Vec::new(),
            row_ids: RowIndex::new(frame_count),
            numbers: Vec::new(),
            context_classes: classes(cells_of(&keys, Part::Context), shown_contexts),
            frame_classes: classes(cells_of(&keys, Part::Frame), shown_frames),
            target_classes: classes(cells_of(&keys, Part::Target), targets),
            keys,
            context_slots,
            counts_children: spec.columns.has_children() && !spec.branches,
        };
        table.fill(profile, &catalog, spec);
        table.rows = table.sorted_rows(spec);
        table
    }

    fn fill(&mut self, profile: &Profile, catalog: &Catalog, spec: &Spec) {
        let mut chain = Vec::new();
        for (stack, stack_number) in profile.stacks().zip(1..) {
            let Some(slot) = self.context_slots[stack.context] else {
                continue;
            };
            let context = &profile.contexts()[stack.context];
            let weight = stack.weight;
            let threads = u64::from(context.parallelism);
            let latency = weight.period.checked_div(threads).unwrap_or(0);

            let own_key = self.own_key(&stack);
            if own_key.is_some() || !spec.relative {
                self.totals[slot] += weight;
                self.latencies[slot] = self.latencies[slot].saturating_add(latency);
            }
            if self.context_classes[stack.context] == HIDDEN {
                continue;
            }

            if self.counts_children {
                expand(&stack, catalog, spec.call_order, &mut chain);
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
            && let Some(&class) = self.target_classes.get(target.0 as usize)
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
            context: self.context_classes[stack.context],
            frame: self.frame_classes[frame.0 as usize],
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

    fn row_ids(&self) -> impl Iterator<Item = RowId> + use<> {
        (0..self.all_rows.len() as u32).map(RowId)
    }

    /// Sorts by one column after another, from the last to the first. Equal rows keep their order.
    fn sorted_rows(&self, spec: &Spec) -> Vec<RowId> {
        let mut rows: Vec<(u64, RowId)> = self.row_ids().map(|row| (0, row)).collect();
        for column in spec.columns.order.iter().rev() {
            match column {
                Column::Key(key) => {
                    if let Some(key) = spec.columns.index_of(key) {
                        sort_upward(&mut rows, |row| self.rank(row, key).into());
                    }
                }
                Column::Measure(measure) => {
                    if measure.includes_children() {
                        sort_upward(&mut rows, |row| self.place_in_chain(row, spec.call_order));
                    }
                    for slot in (0..self.events.len()).rev() {
                        sort_upward(&mut rows, |row| {
                            u64::MAX - self.numbers(row)[slot].get(*measure)
                        });
                    }
                }
            }
        }
        rows.into_iter().map(|(_, row)| row).collect()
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
        let KeyCells { part, cells } = &self.keys[key];
        let item = self.all_rows[row.0 as usize].items[*part as usize];
        cells.ranks[item as usize]
    }

    /// `key` is an index into the columns' keys.
    pub fn cell(&self, row: RowId, key: usize) -> &Cell {
        self.keys[key].cells.cell(self.rank(row, key))
    }

    /// Brings rows into the processor's cache. In sorted order they lie all over memory, and
    /// here, unlike between the branches of formatting, the waits for them overlap.
    pub(super) fn read_ahead(&self, rows: &[RowId]) {
        let mut mixed = 0;
        for &row in rows {
            let totals = &self.numbers(row)[0];
            mixed ^= totals.own.period ^ totals.with_children;
        }
        for key in 0..self.keys.len() {
            for &row in rows {
                mixed ^= self.cell(row, key).width() as u64;
            }
        }
        std::hint::black_box(mixed);
    }

    /// The width of a key's widest cell.
    pub fn widest(&self, key: usize) -> usize {
        let ranks = self.row_ids().map(|row| self.rank(row, key));
        self.keys[key].cells.widest(ranks)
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
    pub(super) fn is_graphed(&self, stack: &Stack) -> bool {
        self.context_slots[stack.context] == Some(0)
            && self.context_classes[stack.context] != HIDDEN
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

    /// For each frame, whether it counts for one of these rows in some context.
    pub(super) fn frames_of(&self, rows: &[RowId]) -> Vec<bool> {
        let mut is_wanted = vec![false; self.frame_classes.len()];
        for &row in rows {
            let class = self.frame_classes[self.frame(row).0 as usize];
            is_wanted[class as usize] = true;
        }
        self.frame_classes
            .iter()
            .map(|&class| class != HIDDEN && is_wanted[class as usize])
            .collect()
    }
}

impl Row {
    #[inline]
    fn note_stack(&mut self, number: u32, depth: usize) {
        self.last_stack = number;
        self.depth = self.depth.max(depth as u32);
    }
}

fn key_cells(keys: &[Key], cells: &Cells, profile: &Profile, catalog: &Catalog) -> Vec<KeyCells> {
    let contexts = profile.contexts();
    let mut all = Vec::new();
    let mut writer = 0;
    for key in keys {
        let part = match key.source {
            Source::Frame(_) if key.end == End::BranchTarget => Part::Target,
            Source::Frame(_) => Part::Frame,
            Source::Context(_) | Source::Sample(_) => Part::Context,
        };
        let cells = match key.source {
            Source::Frame(cell) => {
                RankedCells::new(catalog.frames(), key.sharing, |frame| cell(cells, frame))
            }
            Source::Context(cell) => {
                RankedCells::new(contexts, |_| None, |context| cell(cells, context))
            }
            Source::Sample(_) => {
                let ranked = RankedCells::new(
                    contexts,
                    |_| None,
                    |context| Cell::plain(printable(labels::text_of(context, writer))),
                );
                writer += 1;
                ranked
            }
        };
        all.push(KeyCells { part, cells });
    }
    all
}

fn cells_of(keys: &[KeyCells], part: Part) -> impl Iterator<Item = &RankedCells> {
    let of_part = keys.iter().filter(move |key| key.part == part);
    of_part.map(|key| &key.cells)
}

/// A stable sort. Each row's number is computed once, and kept beside it.
fn sort_upward(rows: &mut [(u64, RowId)], number_of: impl Fn(RowId) -> u64) {
    for (number, row) in rows.iter_mut() {
        *number = number_of(*row);
    }
    rows.sort_by_key(|(number, _)| *number);
}

/// Sets `chain` to a stack's frames, inlined ones included, in the order of a call graph.
pub(super) fn expand(stack: &Stack, catalog: &Catalog, order: CallOrder, chain: &mut Vec<FrameId>) {
    chain.clear();
    for frame in stack.chain() {
        chain.extend(catalog.outward(frame));
    }
    if order == CallOrder::Caller {
        chain.reverse();
    }
}
