//! Address ranges, which may overlap, searched by an address.

use std::ops::Range;

struct Entry<T> {
    start: u64,
    end: u64,
    /// The greatest end in the block that ends with this entry; see [`block_start`].
    reach: u64,
    value: T,
}

/// The blocks are those of a Fenwick tree, so that many short ranges inside a long one are passed
/// in few steps.
fn block_start(last: usize) -> usize {
    last & (last + 1)
}

pub(super) struct RangeIndex<T>(Box<[Entry<T>]>);

impl<T> RangeIndex<T> {
    /// Linkers leave the ranges of discarded code at address 0, where they would cover real code.
    pub fn new(ranges: Vec<(Range<u64>, T)>) -> RangeIndex<T> {
        let mut entries: Vec<_> = ranges
            .into_iter()
            .filter(|(range, _)| range.start != 0 && !range.is_empty())
            .map(|(range, value)| Entry {
                start: range.start,
                end: range.end,
                reach: 0,
                value,
            })
            .collect();
        // Of ranges that start together, the one listed first is found first.
        entries.reverse();
        entries.sort_by_key(|entry| entry.start);
        for last in 0..entries.len() {
            let mut reach = entries[last].end;
            let mut rest = last;
            while rest > block_start(last) {
                reach = reach.max(entries[rest - 1].reach);
                rest = block_start(rest - 1);
            }
            entries[last].reach = reach;
        }
        RangeIndex(entries.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &T)> {
        self.0
            .iter()
            .map(|entry| (entry.start..entry.end, &entry.value))
    }

    /// The start and the value of each range that holds `address`, the nearest start first.
    pub fn containing(&self, address: u64) -> impl Iterator<Item = (u64, &T)> {
        let mut rest = self.0.partition_point(|entry| entry.start <= address);
        std::iter::from_fn(move || {
            loop {
                let last = rest.checked_sub(1)?;
                let entry = &self.0[last];
                rest = if entry.reach > address {
                    last
                } else {
                    block_start(last)
                };
                if entry.end > address {
                    return Some((entry.start, &entry.value));
                }
            }
        })
    }
}

impl<T> Default for RangeIndex<T> {
    fn default() -> RangeIndex<T> {
        RangeIndex(Box::default())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded(64))]

        #[test]
        fn all_ranges_around_an_address_are_found(
            spans in prop::collection::vec((1..200u64, 1..60u64), 0..70),
        ) {
            let ranges = spans.iter().map(|&(start, len)| (start..start + len, len));
            let index = RangeIndex::new(ranges.collect());
            for address in 0..260 {
                let mut expected = spans.clone();
                expected.retain(|&(start, len)| (start..start + len).contains(&address));
                expected.sort_by_key(|&(start, _)| std::cmp::Reverse(start));
                let found = index.containing(address).map(|(start, len)| (start, *len));
                prop_assert_eq!(found.collect::<Vec<_>>(), expected);
            }
        }
    }
}
