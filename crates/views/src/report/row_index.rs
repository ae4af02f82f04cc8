//! Finding a row by the classes of its cells.

use hashbrown::HashMap;

use super::RowId;
use super::classes::HIDDEN;

/// The classes of a row's context, frame and branch target. A class is one combination of cells.
pub(super) type RowKey = [u32; 3];

/// Most frames make one row only, which is then found without hashing.
pub(super) struct RowIndex {
    /// By the class of a frame: the class of the context of its first row, and that row.
    first: Vec<(u32, RowId)>,
    others: HashMap<RowKey, RowId>,
}

impl RowIndex {
    pub fn new(frame_classes: usize) -> RowIndex {
        RowIndex {
            first: vec![(HIDDEN, RowId(0)); frame_classes],
            others: HashMap::new(),
        }
    }

    #[inline]
    pub fn get(&self, key @ [context, frame, target]: RowKey) -> Option<RowId> {
        match self.first.get(frame as usize)? {
            &(first, row) if first == context && target == 0 => Some(row),
            _ => self.others.get(&key).copied(),
        }
    }

    #[inline]
    pub fn get_or_insert(
        &mut self,
        key @ [context, frame, target]: RowKey,
        new: impl FnOnce() -> RowId,
    ) -> RowId {
        match &mut self.first[frame as usize] {
            &mut (first, row) if first == context && target == 0 => row,
            free @ (HIDDEN, _) if target == 0 => {
                *free = (context, new());
                free.1
            }
            _ => *self.others.entry(key).or_insert_with(new),
        }
    }
}
