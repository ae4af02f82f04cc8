//! From stacks to rows: each row's own weight, and its weight with everything that it calls.

use std::cmp::Ordering;
use std::hash::Hash;

use hashbrown::HashMap;
use perfdata::CpuMode;
use profile::{Catalog, FrameId, Profile, Session, Stack, Weight};

use super::cells::{Cell, Cells};
use super::columns::{Column, End, Key, Measure};
use super::{CallOrder, Spec, trace};

/// A row's numbers for one event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub own: Weight,
    pub with_children: u64,
    /// The own period in the kernel, in user space, and in each of those of a guest.
    by_mode: [u64; 4],
}

impl Totals {
    pub fn get(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Overhead | Measure::Period => self.own.period,
            Measure::Children => self.with_children,
            Measure::Samples => self.own.samples,
            Measure::System => self.by_mode[0],
            Measure::User => self.by_mode[1],
            Measure::GuestSystem => self.by_mode[2],
            Measure::GuestUser => self.by_mode[3],
        }
    }

    fn of(weight: Weight, mode: CpuMode) -> Totals {
        let modes = [CpuMode::Kernel, CpuMode::User, CpuMode::GuestKernel, CpuMode::GuestUser];
        Totals {
            own: weight,
            with_children: weight.period,
            by_mode: modes.map(|it| if it == mode { weight.period } else { 0 }),
        }
    }

    pub fn add(&mut self, other: &Totals) {
        self.own += other.own;
        self.with_children = self.with_children.saturating_add(other.with_children);
        self.by_mode.iter_mut().zip(other.by_mode).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowId(pub(super) u32);

/// The classes of a row's context, frame and branch target. A class is one combination of cells.
type RowKey = [u32; 3];

struct Row {
    key: RowKey,
    frame: FrameId,
    /// Its longest call chain; of two rows with the same total, this finds the caller.
    depth: u32,
    /// The last stack that counted here, so that recursion counts once.
    last_stack: u32,
}

/// The distinct combinations of some keys' cells, and which one each context or frame has.
struct Classes {
    of: Vec<u32>,
    cells: Vec<Vec<Cell>>,
}

const HIDDEN: u32 = u32::MAX;

impl Classes {
    fn new(items: impl Iterator<Item = Option<Vec<Cell>>>) -> Classes {
        let mut ids = HashMap::new();
        let of = items.map(|cells| cells.map_or(HIDDEN, |cells| intern(&mut ids, cells))).collect();
        let mut cells = vec![Vec::new(); ids.len()];
        ids.into_iter().for_each(|(key, id)| cells[id as usize] = key);
        Classes { of, cells }
    }
}

pub(super) fn intern<K: Hash + Eq>(ids: &mut HashMap<K, u32>, key: K) -> u32 {
    let next = ids.len() as u32;
    *ids.entry(key).or_insert(next)
}

/// The rows of one event, or of a group side by side.
pub struct Table {
    pub events: Vec<usize>,
    /// For each event, what percentages are of.
    pub totals: Vec<Weight>,
    /// In the order in which they are shown.
    pub rows: Vec<RowId>,
    all_rows: Vec<Row>,
    row_ids: HashMap<RowKey, RowId>,
    numbers: Vec<Totals>,
    /// Contexts, frames and branch targets.
    classes: [Classes; 3],
    /// For each key: which of the three it belongs to, and its place among that one's cells.
    cell_places: Vec<(usize, usize)>,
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
        let keys_of = |part| keys.iter().filter(move |key| part_of(key) == part);
        let context_slots: Vec<_> =
            profile.contexts().iter().map(|context| events.iter().position(|&event| event == context.event)).collect();
        let contexts = Classes::new(profile.contexts().iter().zip(&context_slots).map(|(context, slot)| {
            let mut labels = trace::parts(&context.label);
            let mut label = |key| if trace::is_label(key) { labels.next().unwrap_or_default() } else { &[] };
            (slot.is_some() && !context.hidden)
                .then(|| keys_of(0).map(|key| cells.of_context(key, context, label(key))).collect())
        }));
        let frames = |part| {
            Classes::new(catalog.frames().iter().map(|frame| {
                let cell = |key: &Key| {
                    if let Key::Frame(key, _) = key { cells.of_frame(*key, frame) } else { Cell::default() }
                };
                (part == 2 || spec.selection.admits_frame(&catalog, frame)).then(|| keys_of(part).map(cell).collect())
            }))
        };
        let targets = if spec.branches { frames(2) } else { Classes { of: Vec::new(), cells: vec![Vec::new()] } };
        let place =
            |(index, key)| (part_of(key), keys[..index].iter().filter(|other| part_of(other) == part_of(key)).count());
        let mut table = Table {
            totals: vec![Weight::default(); events.len()],
            events,
            rows: Vec::new(),
            all_rows: Vec::new(),
            row_ids: HashMap::new(),
            numbers: Vec::new(),
            classes: [contexts, frames(1), targets],
            cell_places: keys.iter().enumerate().map(place).collect(),
            context_slots,
            children: spec.columns.has_children() && !spec.branches,
        };
        table.fill(profile, &catalog, spec);
        table.rows = (0..table.all_rows.len() as u32).map(RowId).collect();
        table.sort(spec);
        table
    }

    fn fill(&mut self, profile: &Profile, catalog: &Catalog, spec: &Spec) {
        let (mut chain, width) = (Vec::new(), self.events.len());
        // The last row of each frame class. Stacks of one context tend to come together.
        let mut recent = vec![(HIDDEN, RowId(0)); self.classes[1].cells.len()];
        for (stack, number) in profile.stacks().zip(1..) {
            let Some(slot) = self.context_slots[stack.context] else { continue };
            let (key, weight) = (self.key_of(&stack), stack.weight);
            if key.is_some() || !spec.relative {
                self.totals[slot] += weight;
            }
            let context = self.classes[0].of[stack.context];
            if context == HIDDEN {
                continue;
            }
            chain.clear();
            if self.children {
                expand(&stack, catalog, spec.call_order, &mut chain);
            }
            if let Some(key) = key {
                let RowId(row) = self.row(key, stack.leaf);
                self.numbers[row as usize * width + slot]
                    .add(&Totals::of(weight, profile.contexts()[stack.context].mode));
                self.all_rows[row as usize].count(number, chain.len());
            }
            for (index, &frame) in chain.iter().enumerate() {
                let class = self.classes[1].of[frame.0 as usize];
                let Some(recent) = recent.get_mut(class as usize) else { continue };
                if recent.0 != context {
                    *recent = (context, self.row([context, class, 0], frame));
                }
                let row = recent.1.0 as usize;
                if self.all_rows[row].count(number, chain.len() - index) {
                    let sum = &mut self.numbers[row * width + slot].with_children;
                    *sum = sum.saturating_add(weight.period);
                }
            }
        }
    }

    fn key_of(&self, stack: &Stack) -> Option<RowKey> {
        let target = stack.chain().next().and_then(|target| self.classes[2].of.get(target.0 as usize));
        let key = [
            self.classes[0].of[stack.context],
            self.classes[1].of[stack.leaf.0 as usize],
            target.copied().unwrap_or(0),
        ];
        (!key.contains(&HIDDEN)).then_some(key)
    }

    fn row(&mut self, key: RowKey, frame: FrameId) -> RowId {
        *self.row_ids.entry(key).or_insert_with(|| {
            self.all_rows.push(Row { key, frame, depth: 0, last_stack: 0 });
            self.numbers.resize(self.all_rows.len() * self.events.len(), Totals::default());
            RowId(self.all_rows.len() as u32 - 1)
        })
    }

    fn sort(&mut self, spec: &Spec) {
        let mut rows = std::mem::take(&mut self.rows);
        let order: Vec<_> = spec
            .columns
            .order
            .iter()
            .map(|column| (column, column.key().and_then(|key| spec.columns.index_of(key))))
            .collect();
        rows.sort_unstable_by(|&a, &b| {
            let compare = |&(column, key): &(&Column, Option<usize>)| match (column, key) {
                (Column::Measure(measure), _) => {
                    compare_totals(self.numbers(a), self.numbers(b), *measure).then_with(|| {
                        let [a, b] = [a, b].map(|row| self.all_rows[row.0 as usize].depth);
                        match spec.call_order {
                            _ if *measure != Measure::Children => Ordering::Equal,
                            CallOrder::Caller => b.cmp(&a),
                            CallOrder::Callee => a.cmp(&b),
                        }
                    })
                }
                (_, key) => key.map_or(Ordering::Equal, |key| self.cell(a, key).cmp(self.cell(b, key))),
            };
            order.iter().map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        self.rows = rows;
    }

    /// `key` is an index into the columns' keys.
    pub fn cell(&self, row: RowId, key: usize) -> &Cell {
        let (part, index) = self.cell_places[key];
        &self.classes[part].cells[self.all_rows[row.0 as usize].key[part] as usize][index]
    }

    /// One for each event.
    pub fn numbers(&self, row: RowId) -> &[Totals] {
        &self.numbers[row.0 as usize * self.events.len()..][..self.events.len()]
    }

    /// One of the frames that make up the row.
    pub fn frame(&self, row: RowId) -> FrameId {
        self.all_rows[row.0 as usize].frame
    }

    /// The period that a row's call graph divides up: that of the first event.
    pub fn graph_period(&self, row: RowId) -> u64 {
        self.numbers(row)[0].with_children
    }

    /// The row of a stack's sampled frame; `None` where the stack is not of the first event, or is filtered out.
    pub(super) fn own_row(&self, stack: &Stack) -> Option<RowId> {
        self.row_ids.get(&self.key_of(stack).filter(|_| self.is_graphed(stack))?).copied()
    }

    pub(super) fn is_graphed(&self, stack: &Stack) -> bool {
        self.context_slots[stack.context] == Some(0) && self.classes[0].of[stack.context] != HIDDEN
    }

    /// The row that a frame of a stack's chain counts for.
    pub(super) fn caller_row(&self, stack: &Stack, frame: FrameId) -> Option<RowId> {
        self.row_ids.get(&[self.classes[0].of[stack.context], self.classes[1].of[frame.0 as usize], 0]).copied()
    }

    /// For each frame, whether it counts for one of these rows in some context.
    pub(super) fn frames_of(&self, rows: &[RowId]) -> Vec<bool> {
        let mut wanted = vec![false; self.classes[1].cells.len()];
        rows.iter().for_each(|row| wanted[self.all_rows[row.0 as usize].key[1] as usize] = self.children);
        self.classes[1].of.iter().map(|&class| wanted.get(class as usize) == Some(&true)).collect()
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

/// The larger first; the leader of a group decides before its members.
pub(super) fn compare_totals(a: &[Totals], b: &[Totals], measure: Measure) -> Ordering {
    b.iter().map(|totals| totals.get(measure)).cmp(a.iter().map(|totals| totals.get(measure)))
}

/// Sets `chain` to a stack's frames, inlined ones included, in the order in which a graph shows them.
pub(super) fn expand(stack: &Stack, catalog: &Catalog, order: CallOrder, chain: &mut Vec<FrameId>) {
    chain.clear();
    stack.chain().for_each(|frame| chain.extend(catalog.outward(frame)));
    if order == CallOrder::Caller {
        chain.reverse();
    }
}
