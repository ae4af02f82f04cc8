//! A table's rows grouped by one key after another.

use std::cmp::Ordering;
use std::ops::Range;

use super::columns::{Column, Columns};
use super::table::{RowId, Table, Totals};

pub struct Level {
    /// One of the rows below; its cells for `keys` are this level's.
    pub row: RowId,
    pub keys: Range<usize>,
    pub numbers: Vec<Totals>,
    pub below: Vec<Level>,
}

pub fn hierarchy(table: &Table, columns: &Columns) -> Vec<Level> {
    group(table, columns, &mut table.rows.clone(), &columns.levels, 0)
}

fn group(
    table: &Table,
    columns: &Columns,
    rows: &mut [RowId],
    levels: &[usize],
    first_key: usize,
) -> Vec<Level> {
    let Some((count, deeper)) = levels.split_first() else {
        return Vec::new();
    };
    let keys = first_key..first_key + count;
    let cells = |row: RowId| keys.clone().map(move |key| table.rank(row, key));
    rows.sort_by(|&a, &b| cells(a).cmp(cells(b)));
    let level = |rows: &mut [RowId]| {
        let mut numbers = vec![Totals::default(); table.events.len()];
        rows.iter().for_each(|&row| {
            numbers
                .iter_mut()
                .zip(table.numbers(row))
                .for_each(|(sum, more)| sum.add(more))
        });
        Level {
            row: rows[0],
            keys: keys.clone(),
            numbers,
            below: group(table, columns, rows, deeper, keys.end),
        }
    };
    let mut groups: Vec<Level> = rows
        .chunk_by_mut(|&a, &b| cells(a).eq(cells(b)))
        .map(level)
        .collect();
    groups.sort_by(|a, b| {
        let compare = |column: &Column| match column {
            Column::Measure(measure) => {
                let [a, b] =
                    [a, b].map(|level| level.numbers.iter().map(|totals| totals.get(*measure)));
                b.cmp(a)
            }
            Column::Key(_) => Ordering::Equal,
        };
        columns
            .order
            .iter()
            .map(compare)
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    });
    groups
}
