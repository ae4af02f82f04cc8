//! A table's rows grouped by one key after another.

use std::cmp::Ordering;
use std::ops::Range;

use super::columns::{Column, Columns};
use super::row_index::RowId;
use super::table::Table;
use super::totals::Totals;

/// The rows that agree on this level's keys, and on those of the levels above it.
pub struct Level {
    /// One of those rows.
    pub row: RowId,
    /// Indices into the columns' keys.
    pub keys: Range<usize>,
    /// For each event, the sum over those rows.
    pub numbers: Vec<Totals>,
    pub below: Vec<Level>,
}

/// The outermost levels, the heaviest first.
pub fn hierarchy(table: &Table, columns: &Columns) -> Vec<Level> {
    group(table, columns, &mut table.rows.clone(), &columns.levels, 0)
}

/// `key_counts` says how many keys this level and each deeper one has.
fn group(
    table: &Table,
    columns: &Columns,
    rows: &mut [RowId],
    key_counts: &[usize],
    first_key: usize,
) -> Vec<Level> {
    let Some((count, deeper)) = key_counts.split_first() else {
        return Vec::new();
    };
    let keys = first_key..first_key + count;
    rows.sort_by(|&a, &b| compare_cells(table, &keys, a, b));

    let mut levels = Vec::new();
    for alike in rows.chunk_by_mut(|&a, &b| compare_cells(table, &keys, a, b).is_eq()) {
        levels.push(Level {
            row: alike[0],
            keys: keys.clone(),
            numbers: sum(table, alike),
            below: group(table, columns, alike, deeper, keys.end),
        });
    }
    levels.sort_by(|a, b| compare_numbers(columns, b, a));
    levels
}

fn sum(table: &Table, rows: &[RowId]) -> Vec<Totals> {
    let mut sums = vec![Totals::default(); table.events.len()];
    for &row in rows {
        for (sum, more) in sums.iter_mut().zip(table.numbers(row)) {
            sum.add(more);
        }
    }
    sums
}

fn compare_cells(table: &Table, keys: &Range<usize>, a: RowId, b: RowId) -> Ordering {
    let of_a = keys.clone().map(|key| table.rank(a, key));
    let of_b = keys.clone().map(|key| table.rank(b, key));
    of_a.cmp(of_b)
}

fn compare_numbers(columns: &Columns, a: &Level, b: &Level) -> Ordering {
    for measure in columns.order.iter().filter_map(Column::measure) {
        for (a, b) in a.numbers.iter().zip(&b.numbers) {
            let order = a.get(measure).cmp(&b.get(measure));
            if order.is_ne() {
                return order;
            }
        }
    }
    Ordering::Equal
}
