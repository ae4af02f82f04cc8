//! Finding a row by the classes of its cells.

use hashbrown::HashMap;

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

/// Most frames make one row only, which is then found without hashing.
pub(super) struct RowIndex {
    /// By the class of a frame.
    first: Vec<FirstRow>,
    others: HashMap<RowKey, RowId>,
}

impl RowIndex {
    pub fn new(frame_classes: usize) -> RowIndex {
        let none = FirstRow {
            context: HIDDEN,
            row: RowId(0),
        };
        RowIndex {
            first: vec![none; frame_classes],
            others: HashMap::new(),
        }
    }

    #[inline]
    pub fn get(&self, key: RowKey) -> Option<RowId> {
        let first = self.first.get(key.frame as usize)?;
        if key.target == 0 && first.context == key.context {
            return Some(first.row);
        }
        self.others.get(&key).copied()
    }

    #[inline]
    pub fn get_or_insert(&mut self, key: RowKey, new_row: impl FnOnce() -> RowId) -> RowId {
        let first = &mut self.first[key.frame as usize];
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
