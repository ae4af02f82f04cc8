//! Cells as small numbers, so that rows are found and sorted without comparing text.

use std::hash::Hash;

use hashbrown::HashMap;

use super::cells::Cell;

/// The class of a context or frame that makes no row.
pub(super) const HIDDEN: u32 = u32::MAX;

/// The cells that one key has for all contexts, or for all frames.
pub(super) struct Values {
    /// For each item, an index into `cells`.
    pub ranks: Vec<u32>,
    /// Distinct and in order.
    pub cells: Vec<Cell>,
}

impl Values {
    /// Items of the same `likeness` have the same cell, which is made once.
    pub fn new<T, L: Hash + Eq>(
        items: impl Iterator<Item = T>,
        likeness: impl Fn(&T) -> L,
        cell: impl Fn(&T) -> Cell,
    ) -> Values {
        let (mut ids, mut made) = (HashMap::with_capacity(items.size_hint().0), Vec::new());
        let mut ranks: Vec<u32> = items
            .map(|item| {
                *ids.entry(likeness(&item)).or_insert_with(|| {
                    made.push(cell(&item));
                    made.len() as u32 - 1
                })
            })
            .collect();
        drop(ids);
        let mut order: Vec<_> = made.iter().map(|cell| cell.rank).zip(0u32..).collect();
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| made[a.1 as usize].cmp(&made[b.1 as usize])));
        let (mut cells, mut rank_of) = (Vec::with_capacity(made.len()), vec![0; made.len()]);
        for (_, id) in order {
            let cell = std::mem::take(&mut made[id as usize]);
            if cells.last() != Some(&cell) {
                cells.push(cell);
            }
            rank_of[id as usize] = cells.len() as u32 - 1;
        }
        ranks.iter_mut().for_each(|rank| *rank = rank_of[*rank as usize]);
        Values { ranks, cells }
    }
}

/// Items with the same cells for all keys are of one class. Classes are numbered below the number of items.
pub(super) fn classes<'a>(keys: impl Iterator<Item = &'a Values>, is_shown: impl Iterator<Item = bool>) -> Vec<u32> {
    let mut classes: Vec<u32> = is_shown.map(|shown| if shown { 0 } else { HIDDEN }).collect();
    for values in keys {
        // Most cells come with one class only, which then needs no hashing.
        let (mut first, mut others, mut count) = (vec![(HIDDEN, 0); values.cells.len()], HashMap::new(), 0);
        let mut fresh = || {
            count += 1;
            count - 1
        };
        for (class, &rank) in classes.iter_mut().zip(&values.ranks).filter(|(class, _)| **class != HIDDEN) {
            let first = &mut first[rank as usize];
            if first.0 == HIDDEN {
                *first = (*class, fresh());
            }
            *class = if first.0 == *class { first.1 } else { *others.entry((*class, rank)).or_insert_with(&mut fresh) };
        }
    }
    classes
}
