//! A table as lines that fold: rows, the levels of a hierarchy, and the call graphs under them.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;

use profile::{FrameId, Weight};
use views::report::{
    CallGraphs, CallNode, GraphKind, Level, RowId, Table, Threshold, Totals, hierarchy,
};

use crate::state::BrowserState;

/// A row that is too light for the usual threshold still opens, down to this part of itself.
const LIGHT_ROW_PARTS: u64 = 20;

/// A hash of a line's text and of those that it lies under, so it lasts through zooms and
/// refreshes.
pub type LineId = u64;

/// One line.
pub struct Entry {
    pub id: LineId,
    pub depth: usize,
    /// `None` where there is nothing to open.
    pub is_open: Option<bool>,
    pub row: RowId,
    pub kind: Kind,
}

pub enum Kind {
    Row,
    Level {
        keys: Range<usize>,
        numbers: Vec<Totals>,
    },
    Call {
        name: String,
        frame: FrameId,
        /// Only the first call of an unbranched run has one.
        weight: Option<CallWeight>,
    },
}

#[derive(Clone, Copy)]
pub struct CallWeight {
    pub own: Weight,
    /// The period of what the call branches from.
    pub parent_period: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Closed,
    Open,
    /// With everything below.
    Deep,
}

/// A run of calls without a fork, and the runs that fork from its end.
struct Branch {
    calls: Vec<(String, FrameId)>,
    total: Weight,
    children: Vec<Branch>,
}

#[derive(Default)]
pub struct Outline {
    pub entries: Vec<Entry>,
    folds: HashMap<LineId, Fold>,
    all_open: bool,
    trees: HashMap<RowId, Branch>,
}

fn line_id(above: LineId, text: impl Hash) -> LineId {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((above, text))
}

impl Outline {
    pub fn set_fold(&mut self, index: usize, fold: Fold) {
        let Some((entry, rest)) = self.entries.get(index..).and_then(<[Entry]>::split_first) else {
            return;
        };
        if fold != Fold::Open {
            for below in rest.iter().take_while(|below| below.depth > entry.depth) {
                self.folds.remove(&below.id);
            }
        }
        self.folds.insert(entry.id, fold);
    }

    pub fn set_all(&mut self, open: bool) {
        self.folds.clear();
        self.all_open = open;
    }

    /// After a change to the state.
    pub fn forget_graphs(&mut self) {
        self.trees.clear();
    }

    pub fn build(&mut self, state: &BrowserState) {
        let Some(table) = state.table() else {
            return self.entries.clear();
        };
        let mut levels = None;
        if state.subject.layout.hierarchy {
            levels = Some(hierarchy(table, &state.spec.columns));
        }
        let mut walk = self.walk(state, table, levels.as_deref());
        if !walk.lacking.is_empty() {
            let lacking = walk.lacking;
            self.grow_trees(state, table, &lacking);
            walk = self.walk(state, table, levels.as_deref());
        }
        self.entries = walk.entries;
    }

    fn walk<'a>(
        &'a self,
        state: &'a BrowserState,
        table: &'a Table,
        levels: Option<&[Level]>,
    ) -> Walk<'a> {
        let mut walk = Walk {
            outline: self,
            state,
            table,
            entries: Vec::new(),
            lacking: Vec::new(),
        };
        let top = Place {
            id: 0,
            depth: 0,
            is_deep: self.all_open,
        };
        match levels {
            Some(levels) => walk.levels(levels, top),
            None => walk.rows(top),
        }
        walk
    }

    fn grow_trees(&mut self, state: &BrowserState, table: &Table, rows: &[RowId]) {
        let graphs = CallGraphs::new(
            state.profile(),
            &state.session().catalog(),
            table,
            rows,
            &state.spec,
            state.order,
        );
        for &row in rows {
            let threshold = match state.subject.layout.graph.threshold(table.totals[0].period) {
                Threshold::Period(least) => {
                    Threshold::Period(least.min(table.graph_period(row) / LIGHT_ROW_PARTS))
                }
                share => share,
            };
            self.trees
                .insert(row, Branch::new(&graphs.tree(row, threshold), &graphs));
        }
    }
}

impl Branch {
    fn new(node: &CallNode, graphs: &CallGraphs) -> Branch {
        Branch {
            calls: node
                .frames
                .iter()
                .map(|&step| (graphs.name(step).into(), graphs.frame(step)))
                .collect(),
            total: node.total,
            children: node
                .children
                .iter()
                .map(|child| Branch::new(child, graphs))
                .collect(),
        }
    }
}

fn is_shown(state: &BrowserState, table: &Table, numbers: &[Totals]) -> bool {
    table.share(numbers) >= state.subject.layout.percent_limit
}

/// Where the lines under an open line go.
#[derive(Clone, Copy)]
struct Place {
    id: LineId,
    depth: usize,
    is_deep: bool,
}

/// One pass over the table, which lists the lines that the folds leave in sight.
struct Walk<'a> {
    outline: &'a Outline,
    state: &'a BrowserState,
    table: &'a Table,
    entries: Vec<Entry>,
    /// The open rows whose graphs are yet to be built.
    lacking: Vec<RowId>,
}

impl Walk<'_> {
    /// Adds a line, and if it is open, says where the lines under it go. `usually_open` is `None`
    /// for a line with nothing under it.
    fn push(
        &mut self,
        id: LineId,
        row: RowId,
        kind: Kind,
        usually_open: Option<bool>,
        place: Place,
    ) -> Option<Place> {
        let fold = self.outline.folds.get(&id).copied();
        let is_open = match (usually_open, fold) {
            (Some(_), Some(fold)) => Some(fold != Fold::Closed),
            _ => usually_open,
        };
        self.entries.push(Entry {
            id,
            depth: place.depth,
            is_open,
            row,
            kind,
        });
        if is_open != Some(true) {
            return None;
        }
        Some(Place {
            id,
            depth: place.depth + 1,
            is_deep: place.is_deep || fold == Some(Fold::Deep),
        })
    }

    fn id_of(&self, row: RowId, keys: Range<usize>, place: Place) -> LineId {
        keys.fold(place.id, |id, key| {
            line_id(id, &self.table.cell(row, key).text)
        })
    }

    fn rows(&mut self, place: Place) {
        let Walk { state, table, .. } = *self;
        let shown = table
            .rows
            .iter()
            .filter(|&&row| is_shown(state, table, table.numbers(row)));
        for &row in shown.take(state.subject.layout.row_limit.unwrap_or(usize::MAX)) {
            self.row(row, 0..state.spec.columns.keys.len(), Kind::Row, place);
        }
    }

    fn levels(&mut self, levels: &[Level], place: Place) {
        for level in levels {
            if !is_shown(self.state, self.table, &level.numbers) {
                continue;
            }
            let kind = Kind::Level {
                keys: level.keys.clone(),
                numbers: level.numbers.clone(),
            };
            if level.below.is_empty() {
                self.row(level.row, level.keys.clone(), kind, place);
                continue;
            }
            let id = self.id_of(level.row, level.keys.clone(), place);
            if let Some(below) = self.push(id, level.row, kind, Some(place.is_deep), place) {
                self.levels(&level.below, below);
            }
        }
    }

    fn row(&mut self, row: RowId, keys: Range<usize>, kind: Kind, place: Place) {
        let style = self.state.subject.layout.graph;
        let has_graph = self.state.spec.stack_depth > 0
            && style.kind != GraphKind::None
            && !self.state.spec.branches;
        let is_heavy = self.table.share(self.table.numbers(row)) >= style.min_percent;
        let usually_open = has_graph.then_some(place.is_deep && is_heavy);
        let Some(below) = self.push(self.id_of(row, keys, place), row, kind, usually_open, place)
        else {
            return;
        };
        match self.outline.trees.get(&row) {
            Some(root) => self.branches(row, root, below),
            None => self.lacking.push(row),
        }
    }

    fn branches(&mut self, row: RowId, parent: &Branch, place: Place) {
        let limit = self.state.subject.layout.graph.limit;
        for branch in parent.children.iter().take(limit.unwrap_or(usize::MAX)) {
            let Some(((name, frame), rest)) = branch.calls.split_first() else {
                continue;
            };
            let kind = Kind::Call {
                name: name.clone(),
                frame: *frame,
                weight: Some(CallWeight {
                    own: branch.total,
                    parent_period: parent.total.period,
                }),
            };
            let has_more = !rest.is_empty() || !branch.children.is_empty();
            let usually_open = has_more.then_some(place.is_deep || parent.children.len() == 1);
            let Some(mut below) =
                self.push(line_id(place.id, name), row, kind, usually_open, place)
            else {
                continue;
            };
            for (name, frame) in rest {
                below.id = line_id(below.id, name);
                let kind = Kind::Call {
                    name: name.clone(),
                    frame: *frame,
                    weight: None,
                };
                self.push(below.id, row, kind, None, below);
            }
            self.branches(row, branch, below);
        }
    }
}
