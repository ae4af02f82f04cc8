//! From stacks to rows: each row's own weight, and its weight with everything that it calls.

use perfdata::CpuMode;
use profile::{Catalog, Context, FrameId, Profile, Session, Stack, Weight};

use super::cells::{Cell, Cells};
use super::classes::{HIDDEN, Values, classes};
use super::columns::{Column, End, Key, Measure};
use super::row_index::{RowIndex, RowKey};
use super::{CallOrder, Spec, trace};

/// A row's numbers for one event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub own: Weight,
    pub with_children: u64,
    /// The own period in the kernel, in user space, and in each of those of a guest.
    by_mode: [u64; 4],
    latency: u64,
    latency_with_children: u64,
}

impl Totals {
    pub fn get(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Overhead | Measure::Period => self.own.period,
            Measure::Children => self.with_children,
            Measure::Samples => self.own.samples,
            Measure::Latency => self.latency,
            Measure::ChildrenLatency => self.latency_with_children,
            Measure::System => self.by_mode[0],
            Measure::User => self.by_mode[1],
            Measure::GuestSystem => self.by_mode[2],
            Measure::GuestUser => self.by_mode[3],
        }
    }

    fn of(weight: Weight, latency: u64, mode: CpuMode) -> Totals {
        let modes = [
            CpuMode::Kernel,
            CpuMode::User,
            CpuMode::GuestKernel,
            CpuMode::GuestUser,
        ];
        Totals {
            own: weight,
            with_children: weight.period,
            latency,
            latency_with_children: latency,
            by_mode: modes.map(|it| if it == mode { weight.period } else { 0 }),
        }
    }

    pub fn add(&mut self, other: &Totals) {
        self.own += other.own;
        self.latency = self.latency.saturating_add(other.latency);
        self.add_callee(other.with_children, other.latency_with_children);
        self.by_mode
            .iter_mut()
            .zip(other.by_mode)
            .for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }

    #[inline]
    fn add_callee(&mut self, period: u64, latency: u64) {
        self.with_children = self.with_children.saturating_add(period);
        self.latency_with_children = self.latency_with_children.saturating_add(latency);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowId(pub(super) u32);

struct Row {
    /// A context, a frame and a branch target that have the row's cells.
    items: [u32; 3],
    /// Its longest call chain; of two rows with the same total, this finds the caller.
    depth: u32,
    /// The last stack that counted here, so that recursion counts once.
    last_stack: u32,
}

/// The rows of one event, or of a group side by side.
pub struct Table {
    pub events: Vec<usize>,
    /// For each event, what percentages are of.
    pub totals: Vec<Weight>,
    latencies: Vec<u64>,
    /// In the order in which they are shown.
    pub rows: Vec<RowId>,
    all_rows: Vec<Row>,
    row_ids: RowIndex,
    numbers: Vec<Totals>,
    /// Contexts, frames and branch targets.
    classes: [Vec<u32>; 3],
    /// For each key: which of those three it belongs to, and its cells.
    values: Vec<(usize, Values)>,
    /// For each context, the place of its event in `events`.
    context_slots: Vec<Option<usize>>,
    children: bool,
}

fn part_of(key: &Key) -> usize {
    match key {
        Key::Frame(_, End::BranchTarget) => 2,
        Key::Frame(..) => 1,
        _ => 0,
    }
}

impl Table {
    pub fn new(session: &Session, profile: &Profile, spec: &Spec, events: Vec<usize>) -> Table {
        // In this order, as the workers of a live session take them.
        let (timeline, catalog) = (session.timeline(), session.catalog());
        let cells = Cells::new(&catalog, &timeline, spec.full_paths, spec.nanoseconds);
        let keys = &spec.columns.keys;
        let slot = |context: &Context| events.iter().position(|&event| event == context.event);
        let context_slots: Vec<_> = profile.contexts().iter().map(slot).collect();
        let values_of = |(index, key): (usize, &Key)| match key {
            Key::Frame(key, _) => cells.of_frames(*key),
            _ => {
                let labels_before = keys[..index]
                    .iter()
                    .filter(|key| trace::is_label(key))
                    .count();
                let cell = |context: &&Context| {
                    cells.of_context(key, context, trace::part(context, labels_before))
                };
                Values::new(profile.contexts().iter(), |_| None, cell)
            }
        };
        let values: Vec<_> = keys
            .iter()
            .map(part_of)
            .zip(keys.iter().enumerate().map(values_of))
            .collect();
        let keys_of = |wanted| {
            values
                .iter()
                .filter(move |(part, _)| *part == wanted)
                .map(|(_, values)| values)
        };
        let (contexts, frames) = (
            profile.contexts().iter().zip(&context_slots),
            catalog.frames().iter(),
        );
        let classes = [
            classes(
                keys_of(0),
                contexts.map(|(context, slot)| slot.is_some() && !context.hidden),
            ),
            classes(
                keys_of(1),
                frames
                    .clone()
                    .map(|frame| spec.selection.admits_frame(&catalog, frame)),
            ),
            classes(keys_of(2), frames.filter(|_| spec.branches).map(|_| true)),
        ];
        let mut table = Table {
            totals: vec![Weight::default(); events.len()],
            latencies: vec![0; events.len()],
            events,
            rows: Vec::new(),
            all_rows: Vec::new(),
            row_ids: RowIndex::new(classes[1].len()),
            numbers: Vec::new(),
            classes,
            values,
            context_slots,
            children: spec.columns.has_children() && !spec.branches,
        };
        table.fill(profile, &catalog, spec);
        table.rows = table.sorted_rows(spec);
        table
    }

    fn fill(&mut self, profile: &Profile, catalog: &Catalog, spec: &Spec) {
        let (mut chain, width) = (Vec::new(), self.events.len());
        for (stack, number) in profile.stacks().zip(1..) {
            let Some(slot) = self.context_slots[stack.context] else {
                continue;
            };
            let (key, weight) = (self.key_of(&stack), stack.weight);
            let Context {
                mode, parallelism, ..
            } = profile.contexts()[stack.context];
            let latency = weight.period.checked_div(parallelism.into()).unwrap_or(0);
            if key.is_some() || !spec.relative {
                self.totals[slot] += weight;
                self.latencies[slot] = self.latencies[slot].saturating_add(latency);
            }
            let context = self.classes[0][stack.context];
            if context == HIDDEN {
                continue;
            }
            chain.clear();
            if self.children {
                expand(&stack, catalog, spec.call_order, &mut chain);
            }
            if let Some(key) = key {
                let RowId(row) = self.row(key, &stack, stack.leaf);
                self.numbers[row as usize * width + slot].add(&Totals::of(weight, latency, mode));
                self.all_rows[row as usize].count(number, chain.len());
            }
            for (index, &frame) in chain.iter().enumerate() {
                let class = self.classes[1][frame.0 as usize];
                if class == HIDDEN {
                    continue;
                }
                let row = self.row([context, class, 0], &stack, frame).0 as usize;
                if self.all_rows[row].count(number, chain.len() - index) {
                    self.numbers[row * width + slot].add_callee(weight.period, latency);
                }
            }
        }
    }

    fn key_of(&self, stack: &Stack) -> Option<RowKey> {
        let target = stack
            .chain()
            .next()
            .and_then(|target| self.classes[2].get(target.0 as usize));
        let key = [
            self.classes[0][stack.context],
            self.classes[1][stack.leaf.0 as usize],
            target.copied().unwrap_or(0),
        ];
        (!key.contains(&HIDDEN)).then_some(key)
    }

    #[inline]
    fn row(&mut self, key: RowKey, stack: &Stack, frame: FrameId) -> RowId {
        self.row_ids.get_or_insert(key, || {
            let items = [
                stack.context as u32,
                frame.0,
                stack.chain().next().map_or(0, |target| target.0),
            ];
            self.all_rows.push(Row {
                items,
                depth: 0,
                last_stack: 0,
            });
            self.numbers
                .resize(self.all_rows.len() * self.events.len(), Totals::default());
            RowId(self.all_rows.len() as u32 - 1)
        })
    }

    /// Sorts by one column after another, from the last to the first, each time keeping the order of equal rows.
    fn sorted_rows(&self, spec: &Spec) -> Vec<RowId> {
        let mut rows: Vec<(u64, RowId)> = (0..self.all_rows.len() as u32)
            .map(|row| (0, RowId(row)))
            .collect();
        let mut sort_by = |number: &dyn Fn(RowId) -> u64| {
            rows.iter_mut().for_each(|(key, row)| *key = number(*row));
            rows.sort_by_key(|(key, _)| *key);
        };
        for column in spec.columns.order.iter().rev() {
            if let Some(key) = column.key().and_then(|key| spec.columns.index_of(key)) {
                sort_by(&|row| self.rank(row, key).into());
            }
            if matches!(
                column,
                Column::Measure(Measure::Children | Measure::ChildrenLatency)
            ) {
                let callers_first = if spec.call_order == CallOrder::Caller {
                    u32::MAX
                } else {
                    0
                };
                sort_by(&|row| (self.all_rows[row.0 as usize].depth ^ callers_first).into());
            }
            if let Column::Measure(measure) = column {
                (0..self.events.len())
                    .rev()
                    .for_each(|event| sort_by(&|row| !self.numbers(row)[event].get(*measure)));
            }
        }
        rows.into_iter().map(|(_, row)| row).collect()
    }

    /// Rows compare by a key as their ranks do.
    pub(super) fn rank(&self, row: RowId, key: usize) -> u32 {
        let (part, values) = &self.values[key];
        values.ranks[self.all_rows[row.0 as usize].items[*part] as usize]
    }

    /// `key` is an index into the columns' keys.
    pub fn cell(&self, row: RowId, key: usize) -> &Cell {
        self.values[key].1.cell(self.rank(row, key))
    }

    /// Brings rows into the processor's cache. In sorted order they lie all over memory, and here, unlike between
    /// the branches of formatting, the waits for them overlap.
    pub(super) fn read_ahead(&self, rows: &[RowId]) {
        let numbers = rows
            .iter()
            .map(|&row| &self.numbers(row)[0])
            .map(|totals| totals.own.period ^ totals.with_children);
        let cells = (0..self.values.len()).flat_map(|key| {
            rows.iter()
                .map(move |&row| self.cell(row, key).width() as u64)
        });
        std::hint::black_box(numbers.chain(cells).fold(0, |all, one| all ^ one));
    }

    /// The width of a key's widest cell.
    pub fn widest(&self, key: usize) -> usize {
        self.values[key]
            .1
            .widest((0..self.all_rows.len() as u32).map(|row| self.rank(RowId(row), key)))
    }

    /// What a measure's percentages are of, for the event in this place of `events`.
    pub fn whole(&self, slot: usize, measure: Measure) -> u64 {
        match measure {
            Measure::Latency | Measure::ChildrenLatency => self.latencies[slot],
            _ => self.totals[slot].period,
        }
    }

    /// One for each event.
    pub fn numbers(&self, row: RowId) -> &[Totals] {
        &self.numbers[row.0 as usize * self.events.len()..][..self.events.len()]
    }

    /// One of the frames that make up the row.
    pub fn frame(&self, row: RowId) -> FrameId {
        FrameId(self.all_rows[row.0 as usize].items[1])
    }

    /// The period that a row's call graph divides up: that of the first event.
    pub fn graph_period(&self, row: RowId) -> u64 {
        self.numbers(row)[0].with_children
    }

    /// The row of a stack's sampled frame; `None` where the stack is not of the first event, or is filtered out.
    pub(super) fn own_row(&self, stack: &Stack) -> Option<RowId> {
        self.row_ids
            .get(self.key_of(stack).filter(|_| self.is_graphed(stack))?)
    }

    pub(super) fn is_graphed(&self, stack: &Stack) -> bool {
        self.context_slots[stack.context] == Some(0) && self.classes[0][stack.context] != HIDDEN
    }

    /// The row that a frame of a stack's chain counts for.
    pub(super) fn caller_row(&self, stack: &Stack, frame: FrameId) -> Option<RowId> {
        self.row_ids.get([
            self.classes[0][stack.context],
            self.classes[1][frame.0 as usize],
            0,
        ])
    }

    /// Whether a row also counts what it calls.
    pub(super) fn has_children(&self) -> bool {
        self.children
    }

    /// For each frame, whether it counts for one of these rows in some context.
    pub(super) fn frames_of(&self, rows: &[RowId]) -> Vec<bool> {
        let mut wanted = vec![false; self.classes[1].len()];
        rows.iter()
            .for_each(|row| wanted[self.classes[1][self.frame(*row).0 as usize] as usize] = true);
        self.classes[1]
            .iter()
            .map(|&class| wanted.get(class as usize) == Some(&true))
            .collect()
    }
}

impl Row {
    /// `false` where this stack has counted already.
    #[inline]
    fn count(&mut self, stack: u32, depth: usize) -> bool {
        let is_new = std::mem::replace(&mut self.last_stack, stack) != stack;
        if is_new {
            self.depth = self.depth.max(depth as u32);
        }
        is_new
    }
}

/// Sets `chain` to a stack's frames, inlined ones included, in the order in which a graph shows them.
pub(super) fn expand(stack: &Stack, catalog: &Catalog, order: CallOrder, chain: &mut Vec<FrameId>) {
    chain.clear();
    stack
        .chain()
        .for_each(|frame| chain.extend(catalog.outward(frame)));
    if order == CallOrder::Caller {
        chain.reverse();
    }
}
