//! Sorting rows by many numbers. As many as fit are packed into one, so one sort mostly does.

use super::row_index::RowId;

pub(super) struct RowSorter {
    /// As of the last real sort.
    rows: Vec<RowId>,
    /// By row: the numbers that are still to be sorted by, the latest in the highest bits.
    packed: Vec<u128>,
    bits: u32,
}

impl RowSorter {
    pub fn new(count: usize) -> RowSorter {
        RowSorter {
            rows: (0..count as u32).map(RowId).collect(),
            packed: vec![0; count],
            bits: 0,
        }
    }

    /// Has the effect of a stable sort.
    pub fn sort_upward(&mut self, number_of: impl Fn(RowId) -> u64) {
        let numbers: Vec<u64> = (0..self.rows.len() as u32)
            .map(RowId)
            .map(number_of)
            .collect();
        let least = numbers.iter().copied().min().unwrap_or(0);
        let mut used_bits = 0;
        for number in &numbers {
            used_bits |= number - least;
        }
        if used_bits == 0 {
            return;
        }

        let width = used_bits.ilog2() + 1;
        // The lowest 32 bits are for the row's place so far.
        if self.bits + width > u128::BITS - 32 {
            self.sort();
        }
        for (packed, number) in self.packed.iter_mut().zip(numbers) {
            *packed |= u128::from(number - least) << self.bits;
        }
        self.bits += width;
    }

    fn sort(&mut self) {
        let mut keys = std::mem::take(&mut self.packed);
        for (row, place) in self.rows.iter().zip(0..) {
            let key = &mut keys[row.0 as usize];
            *key = *key << 32 | place;
        }
        keys.sort_unstable();
        self.rows = keys
            .iter()
            .map(|&key| self.rows[key as u32 as usize])
            .collect();
        keys.fill(0);
        self.packed = keys;
        self.bits = 0;
    }

    pub fn finish(mut self) -> Vec<RowId> {
        self.sort();
        self.rows
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded(64))]

        #[test]
        fn it_is_one_stable_sort_after_another(
            table in prop::collection::vec(prop::array::uniform5(0..4u64), 0..40),
            shifts in prop::array::uniform5(0..62u32),
        ) {
            let mut sorter = RowSorter::new(table.len());
            let mut expected: Vec<RowId> = (0..table.len() as u32).map(RowId).collect();
            for (column, shift) in shifts.into_iter().enumerate() {
                let number_of = |row: RowId| table[row.0 as usize][column] << shift;
                sorter.sort_upward(number_of);
                expected.sort_by_key(|&row| number_of(row));
            }
            prop_assert_eq!(sorter.finish(), expected);
        }
    }
}
