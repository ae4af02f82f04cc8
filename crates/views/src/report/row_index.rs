//! Finding a row by the classes of its cells.

use hashbrown::HashMap;

use super::id_map::IdMap;
use super::ranks::HIDDEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowId(pub(super) u32);

/// The classes of a row's context, frame and branch target. Without branches, the last is 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RowKey {
    pub context: u32,
    pub frame: u32,
    pub target: u32,
}

#[derive(Clone, Copy)]
struct FirstRow {
    /// [`HIDDEN`] while the frame has no row.
    context: u32,
    row: RowId,
}

impl Default for FirstRow {
    fn default() -> FirstRow {
        FirstRow {
            context: HIDDEN,
            row: RowId(0),
        }
    }
}

/// Most frames make one row only, which is then found without hashing.
pub(super) struct RowIndex {
    /// By the class of a frame.
    first: IdMap<FirstRow>,
    others: HashMap<RowKey, RowId>,
}

impl RowIndex {
    /// `uses` is about how often it will be asked.
    pub fn new(frame_classes: usize, uses: usize) -> RowIndex {
        RowIndex {
            first: IdMap::new(frame_classes, uses),
            others: HashMap::new(),
        }
    }

    #[inline]
    pub fn get(&self, key: RowKey) -> Option<RowId> {
        let first = self.first.get(key.frame);
        if key.target == 0 && first.context == key.context && key.context != HIDDEN {
            return Some(first.row);
        }
        self.others.get(&key).copied()
    }

    #[inline]
    pub fn get_or_insert(&mut self, key: RowKey, new_row: impl FnOnce() -> RowId) -> RowId {
        let first = self.first.get_mut(key.frame);
        if key.target == 0 && first.context == key.context {
            return first.row;
        }
        if key.target == 0 && first.context == HIDDEN {
            *first = FirstRow {
                context: key.context,
                row: new_row(),
            };
            return first.row;
        }
        *self.others.entry(key).or_insert_with(new_row)
    }
}
