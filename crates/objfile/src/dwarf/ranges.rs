//! Address ranges, which may overlap, searched by an address.

use std::ops::Range;

struct Entry<T> {
    start: u64,
    end: u64,
    /// The greatest end of this entry and all before it.
    reach: u64,
    value: T,
}

pub(super) struct RangeIndex<T>(Box<[Entry<T>]>);

impl<T> RangeIndex<T> {
    /// Linkers leave the ranges of discarded code at address 0, where they would cover real code.
    pub fn new(ranges: Vec<(Range<u64>, T)>) -> RangeIndex<T> {
        let mut entries: Vec<_> = ranges
            .into_iter()
            .filter(|(range, _)| range.start != 0 && !range.is_empty())
            .map(|(range, value)| Entry { start: range.start, end: range.end, reach: 0, value })
            .collect();
        // Of ranges that start together, the one listed first is found first.
        entries.reverse();
        entries.sort_by_key(|entry| entry.start);
        let mut reach = 0;
        for entry in &mut entries {
            reach = entry.end.max(reach);
            entry.reach = reach;
        }
        RangeIndex(entries.into())
    }

    /// The start and the value of each range that holds `address`, the nearest start first.
    pub fn containing(&self, address: u64) -> impl Iterator<Item = (u64, &T)> {
        self.0[..self.0.partition_point(|entry| entry.start <= address)]
            .iter()
            .rev()
            .take_while(move |entry| entry.reach > address)
            .filter(move |entry| entry.end > address)
            .map(|entry| (entry.start, &entry.value))
    }
}

impl<T> Default for RangeIndex<T> {
    fn default() -> RangeIndex<T> {
        RangeIndex(Box::default())
    }
}
