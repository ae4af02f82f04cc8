//! Ranges of addresses that are sorted and do not overlap.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Piece<T> {
    pub range: Range<u64>,
    pub value: T,
}

/// The first piece that has an address of `range`.
#[inline]
pub(super) fn first_within<'a, T>(
    pieces: &'a [Piece<T>],
    range: &Range<u64>,
) -> Option<&'a Piece<T>> {
    let before = pieces.partition_point(|piece| piece.range.end <= range.start);
    pieces
        .get(before)
        .filter(|piece| piece.range.start < range.end)
}

/// The starts and ends of the last `count` pieces that start at or below `address`.
pub(super) fn edges_below<T>(
    pieces: &[Piece<T>],
    address: u64,
    count: usize,
) -> impl Iterator<Item = u64> {
    let below = pieces.partition_point(|piece| piece.range.start <= address);
    let nearest = &pieces[below.saturating_sub(count)..below];
    nearest
        .iter()
        .flat_map(|piece| [piece.range.start, piece.range.end])
}

/// All of `upper`, and what it leaves uncovered of `lower`.
pub(super) fn overlay<T: Clone>(upper: &[Piece<T>], lower: &[Piece<T>]) -> Vec<Piece<T>> {
    let mut both = Vec::with_capacity(upper.len() + lower.len());
    let mut upper = upper.iter().peekable();
    let mut covered_to = 0;
    for below in lower {
        let end = below.range.end;
        let mut start = below.range.start.max(covered_to);
        while let Some(above) = upper.next_if(|above| above.range.start < end) {
            if start < above.range.start {
                both.push(Piece {
                    range: start..above.range.start,
                    value: below.value.clone(),
                });
            }
            both.push(above.clone());
            covered_to = above.range.end;
            start = start.max(covered_to);
        }
        if start < end {
            both.push(Piece {
                range: start..end,
                value: below.value.clone(),
            });
        }
    }
    both.extend(upper.cloned());
    both
}
