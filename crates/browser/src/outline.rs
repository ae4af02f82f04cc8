//! A table as lines that fold: rows, the levels of a hierarchy, and the call graphs under them.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;

use profile::{FrameId, Weight};
use views::number::percent;
use views::report::{
    CallGraphs, CallNode, GraphKind, Level, RowId, Table, Threshold, Totals, hierarchy,
};

use super::scene::Scene;

/// A row that is too light for the usual threshold still opens, down to this part of itself.
const LIGHT_ROW_PARTS: u64 = 20;

/// Follows from the text of a line and of those above it, so it lasts through zooms and refreshes.
pub type LineId = u64;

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
    /// Only the first call of an unbranched run has a weight, given with the period of what it branches from.
    Call {
        name: String,
        frame: FrameId,
        weight: Option<(Weight, u64)>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Closed,
    Open,
    /// With everything below.
    Deep,
}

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
            rest.iter()
                .take_while(|below| below.depth > entry.depth)
                .for_each(|below| _ = self.folds.remove(&below.id));
        }
        self.folds.insert(entry.id, fold);
    }

    pub fn set_all(&mut self, open: bool) {
        self.folds.clear();
        self.all_open = open;
    }

    /// After a change to the scene.
    pub fn forget_graphs(&mut self) {
        self.trees.clear();
    }

    pub fn build(&mut self, scene: &Scene) {
        let Some(table) = scene.table() else {
            return self.entries.clear();
        };
        let levels = scene
            .subject
            .layout
            .hierarchy
            .then(|| hierarchy(table, &scene.spec.columns));
        let (mut entries, lacking) = self.walk(scene, table, levels.as_deref());
        if !lacking.is_empty() {
            self.grow_trees(scene, table, &lacking);
            entries = self.walk(scene, table, levels.as_deref()).0;
        }
        self.entries = entries;
    }

    /// Also gives the open rows whose graphs are yet to be built.
    fn walk(
        &self,
        scene: &Scene,
        table: &Table,
        levels: Option<&[Level]>,
    ) -> (Vec<Entry>, Vec<RowId>) {
        let mut walk = Walk {
            outline: self,
            scene,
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
            None => {
                let limit = scene.subject.layout.row_limit.unwrap_or(usize::MAX);
                for &row in table
                    .rows
                    .iter()
                    .filter(|&&row| is_shown(scene, table, table.numbers(row)))
                    .take(limit)
                {
                    walk.row(row, 0..scene.spec.columns.keys.len(), Kind::Row, top);
                }
            }
        }
        (walk.entries, walk.lacking)
    }

    fn grow_trees(&mut self, scene: &Scene, table: &Table, rows: &[RowId]) {
        let graphs = CallGraphs::new(
            scene.profile(),
            &scene.session().catalog(),
            table,
            rows,
            &scene.spec,
            scene.order,
        );
        for &row in rows {
            let threshold = match scene.subject.layout.graph.threshold(table.totals[0].period) {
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

fn share(table: &Table, numbers: &[Totals]) -> f64 {
    percent(numbers[0].with_children, table.totals[0].period)
}

fn is_shown(scene: &Scene, table: &Table, numbers: &[Totals]) -> bool {
    share(table, numbers) >= scene.subject.layout.percent_limit
}

/// Where the lines under an open line go.
#[derive(Clone, Copy)]
struct Place {
    id: LineId,
    depth: usize,
    is_deep: bool,
}

struct Walk<'a> {
    outline: &'a Outline,
    scene: &'a Scene,
    table: &'a Table,
    entries: Vec<Entry>,
    lacking: Vec<RowId>,
}

impl Walk<'_> {
    /// `usually_open` is `None` for a line with nothing under it.
    fn push(
        &mut self,
        id: LineId,
        row: RowId,
        kind: Kind,
        usually_open: Option<bool>,
        place: Place,
    ) -> Option<Place> {
        let fold = self.outline.folds.get(&id).copied();
        let is_open = usually_open.map(|usual| fold.map_or(usual, |fold| fold != Fold::Closed));
        self.entries.push(Entry {
            id,
            depth: place.depth,
            is_open,
            row,
            kind,
        });
        is_open?.then_some(Place {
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

    fn levels(&mut self, levels: &[Level], place: Place) {
        for level in levels {
            let (row, keys) = (level.row, level.keys.clone());
            let kind = Kind::Level {
                keys: keys.clone(),
                numbers: level.numbers.clone(),
            };
            if !is_shown(self.scene, self.table, &level.numbers) {
                continue;
            } else if level.below.is_empty() {
                self.row(row, keys, kind, place);
            } else if let Some(below) = self.push(
                self.id_of(row, keys, place),
                row,
                kind,
                Some(place.is_deep),
                place,
            ) {
                self.levels(&level.below, below);
            }
        }
    }

    fn row(&mut self, row: RowId, keys: Range<usize>, kind: Kind, place: Place) {
        let (style, outline) = (self.scene.subject.layout.graph, self.outline);
        let has_graph = self.scene.spec.stack_depth > 0
            && style.kind != GraphKind::None
            && !self.scene.spec.branches;
        let is_heavy = share(self.table, self.table.numbers(row)) >= style.min_percent;
        let usually_open = has_graph.then_some(place.is_deep && is_heavy);
        let Some(below) = self.push(self.id_of(row, keys, place), row, kind, usually_open, place)
        else {
            return;
        };
        match outline.trees.get(&row) {
            Some(root) => self.branches(row, root, below),
            None => self.lacking.push(row),
        }
    }

    fn branches(&mut self, row: RowId, parent: &Branch, place: Place) {
        for branch in parent
            .children
            .iter()
            .take(self.scene.subject.layout.graph.limit.unwrap_or(usize::MAX))
        {
            let Some(((name, frame), rest)) = branch.calls.split_first() else {
                continue;
            };
            let kind = Kind::Call {
                name: name.clone(),
                frame: *frame,
                weight: Some((branch.total, parent.total.period)),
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
                self.push(
                    below.id,
                    row,
                    Kind::Call {
                        name: name.clone(),
                        frame: *frame,
                        weight: None,
                    },
                    None,
                    below,
                );
            }
            self.branches(row, branch, below);
        }
    }
}
