//! Cells as small numbers, so that rows are found and sorted without comparing text.

use hashbrown::HashMap;

use super::cells::Cell;

/// The class of a context or frame that makes no row.
pub(super) const HIDDEN: u32 = u32::MAX;

/// The cells that one key has for all contexts, or for all frames.
pub(super) struct Values {
    /// For each item, the place of its cell among the distinct ones, in order.
    pub ranks: Vec<u32>,
    /// Indices into `cells`, which are too large to move.
    by_rank: Vec<u32>,
    cells: Vec<Cell>,
}

impl Values {
    /// Items of the same `likeness` have the same cell, which is made once. `None` is like no other.
    pub fn new<T>(
        items: impl Iterator<Item = T>,
        likeness: impl Fn(&T) -> Option<u64>,
        cell: impl Fn(&T) -> Cell,
    ) -> Values {
        let (mut ids, mut made) = (HashMap::new(), Vec::new());
        let mut ranks: Vec<u32> = items
            .map(|item| {
                let mut make = || {
                    made.push(cell(&item));
                    made.len() as u32 - 1
                };
                match likeness(&item) {
                    Some(likeness) => *ids.entry(likeness).or_insert_with(make),
                    None => make(),
                }
            })
            .collect();
        drop(ids);
        let mut order: Vec<_> = made.iter().map(|cell| cell.rank).zip(0u32..).collect();
        order.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0)
                .then_with(|| made[a.1 as usize].cmp(&made[b.1 as usize]))
        });
        let (mut by_rank, mut rank_of) = (Vec::with_capacity(made.len()), vec![0; made.len()]);
        for equal in order.chunk_by(|a, b| a.0 == b.0 && made[a.1 as usize] == made[b.1 as usize]) {
            equal
                .iter()
                .for_each(|(_, id)| rank_of[*id as usize] = by_rank.len() as u32);
            by_rank.push(equal[0].1);
        }
        ranks
            .iter_mut()
            .for_each(|rank| *rank = rank_of[*rank as usize]);
        Values {
            ranks,
            by_rank,
            cells: made,
        }
    }

    pub fn cell(&self, rank: u32) -> &Cell {
        &self.cells[self.by_rank[rank as usize] as usize]
    }

    /// The width of the widest cell of these ranks.
    pub fn widest(&self, ranks: impl Iterator<Item = u32>) -> usize {
        let mut used = vec![false; self.cells.len()];
        ranks.for_each(|rank| used[self.by_rank[rank as usize] as usize] = true);
        self.cells
            .iter()
            .zip(used)
            .filter(|(_, used)| *used)
            .map(|(cell, _)| cell.width())
            .max()
            .unwrap_or(0)
    }
}

/// Items with the same cells for all keys are of one class. Classes are numbered below the number of items.
pub(super) fn classes<'a>(
    keys: impl Iterator<Item = &'a Values>,
    is_shown: impl Iterator<Item = bool>,
) -> Vec<u32> {
    let mut classes: Vec<u32> = is_shown
        .map(|shown| if shown { 0 } else { HIDDEN })
        .collect();
    for values in keys {
        // Most cells come with one class only, which then needs no hashing.
        let (mut first, mut others, mut count) =
            (vec![(HIDDEN, 0); values.by_rank.len()], HashMap::new(), 0);
        let mut fresh = || {
            count += 1;
            count - 1
        };
        for (class, &rank) in classes
            .iter_mut()
            .zip(&values.ranks)
            .filter(|(class, _)| **class != HIDDEN)
        {
            let first = &mut first[rank as usize];
            if first.0 == HIDDEN {
                *first = (*class, fresh());
            }
            *class = if first.0 == *class {
                first.1
            } else {
                *others.entry((*class, rank)).or_insert_with(&mut fresh)
            };
        }
    }
    classes
}
