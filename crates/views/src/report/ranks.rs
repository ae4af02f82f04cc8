//! Cells as small numbers, so that rows are found and sorted without comparing text.
//!
//! An *item* is a context or a frame. Its *rank* for a key is the place of its cell among that
//! key's distinct cells. Its *class* stands for its ranks for all keys together.

use hashbrown::HashMap;

use super::cells::Cell;

/// The class of an item that makes no row.
pub(super) const HIDDEN: u32 = u32::MAX;

/// The cells that one key has for all contexts, or for all frames.
pub(super) struct RankedCells {
    /// By item.
    pub ranks: Vec<u32>,
    /// Indices into `cells`, which are too large to move.
    by_rank: Vec<u32>,
    cells: Vec<Cell>,
}

impl RankedCells {
    /// Items with the same number from `sharing` have the same cell, which is made once.
    pub fn new<T>(
        items: &[T],
        sharing: impl Fn(&T) -> Option<u64>,
        make_cell: impl Fn(&T) -> Cell,
    ) -> RankedCells {
        let mut cells = Vec::new();
        let mut cell_of_item = Vec::with_capacity(items.len());
        let mut shared = HashMap::new();
        for item in items {
            let next = cells.len() as u32;
            let index = match sharing(item) {
                Some(number) => *shared.entry(number).or_insert(next),
                None => next,
            };
            if index == next {
                cells.push(make_cell(item));
            }
            cell_of_item.push(index);
        }
        drop(shared);

        // Each index has its cell's order beside it, which spares most comparisons a visit there.
        let mut sorted: Vec<_> = cells.iter().map(|cell| cell.order).zip(0u32..).collect();
        sorted.sort_unstable_by(|&(a_order, a), &(b_order, b)| {
            let by_order = a_order.cmp(&b_order);
            by_order.then_with(|| cells[a as usize].cmp(&cells[b as usize]))
        });
        let runs = sorted.chunk_by(|&(a_order, a), &(b_order, b)| {
            a_order == b_order && cells[a as usize] == cells[b as usize]
        });

        let mut by_rank = Vec::with_capacity(cells.len());
        let mut rank_of_cell = vec![0; cells.len()];
        for equal in runs {
            for &(_, index) in equal {
                rank_of_cell[index as usize] = by_rank.len() as u32;
            }
            let (_, first) = equal[0];
            by_rank.push(first);
        }

        let mut ranks = cell_of_item;
        for rank in &mut ranks {
            *rank = rank_of_cell[*rank as usize];
        }
        RankedCells {
            ranks,
            by_rank,
            cells,
        }
    }

    pub fn cell(&self, rank: u32) -> &Cell {
        &self.cells[self.by_rank[rank as usize] as usize]
    }

    /// The width of the widest cell of these `count` ranks.
    pub fn widest(&self, ranks: impl Iterator<Item = u32>, count: usize) -> usize {
        if count < self.cells.len() / 8 {
            return ranks.map(|rank| self.cell(rank).width()).max().unwrap_or(0);
        }
        // Marking first lets the cells be read in the order in which they lie in memory.
        let mut is_used = vec![false; self.cells.len()];
        for rank in ranks {
            is_used[self.by_rank[rank as usize] as usize] = true;
        }

        let mut widest = 0;
        for (cell, is_used) in self.cells.iter().zip(is_used) {
            if is_used {
                widest = widest.max(cell.width());
            }
        }
        widest
    }
}

/// The class of each item. Classes are numbered below the number of items.
pub(super) fn classes<'a>(
    keys: impl Iterator<Item = &'a RankedCells>,
    is_shown: impl Iterator<Item = bool>,
) -> Vec<u32> {
    let mut classes: Vec<u32> = is_shown
        .map(|shown| if shown { 0 } else { HIDDEN })
        .collect();
    for key in keys {
        split_classes(&mut classes, key);
    }
    classes
}

/// Numbers the classes anew, so that their items also agree on one more key.
fn split_classes(classes: &mut [u32], key: &RankedCells) {
    #[derive(Clone, Copy)]
    struct Renumbered {
        old: u32,
        new: u32,
    }

    // Most ranks come with one class only, which then needs no hashing.
    let unseen = Renumbered {
        old: HIDDEN,
        new: 0,
    };
    let mut first_by_rank = vec![unseen; key.by_rank.len()];
    let mut others = HashMap::new();
    let mut count = 0;
    for (class, &rank) in classes.iter_mut().zip(&key.ranks) {
        if *class == HIDDEN {
            continue;
        }
        let first = &mut first_by_rank[rank as usize];
        if first.old == HIDDEN {
            *first = Renumbered {
                old: *class,
                new: count,
            };
        }
        *class = if first.old == *class {
            first.new
        } else {
            *others.entry((*class, rank)).or_insert(count)
        };
        count = count.max(*class + 1);
    }
}
