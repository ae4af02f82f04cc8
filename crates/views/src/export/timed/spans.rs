//! Laying one thread's wall-clock samples end to end.
//!
//! An exact sample says when its span was. A pooled one says only how long, and that it was lately.
//! So the exact ones keep their places, and the pooled ones fill the time between them in order.
//! No time is lost, and no two spans overlap.

use std::collections::VecDeque;

/// By now, every sample for a moment has come: long waits are cut, and pools emptied, three times
/// as often.
const SETTLED_AFTER: u64 = 300_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span<T> {
    pub start: u64,
    pub end: u64,
    pub what: T,
}

pub struct Spans<T> {
    exact: VecDeque<Span<T>>,
    pooled: VecDeque<Span<T>>,
    /// All before this has been given out.
    cursor: Option<u64>,
    /// Until then: the length of all samples, and the latest start that leaves room for them.
    length: u64,
    birth: u64,
}

impl<T> Default for Spans<T> {
    fn default() -> Spans<T> {
        Spans {
            exact: VecDeque::new(),
            pooled: VecDeque::new(),
            cursor: None,
            length: 0,
            birth: u64::MAX,
        }
    }
}

impl<T: Clone> Spans<T> {
    /// A sample, and then the spans whose places are settled.
    pub fn add(&mut self, time: u64, period: u64, is_pooled: bool, what: T) -> Vec<Span<T>> {
        self.length = self.length.saturating_add(period);
        self.birth = self.birth.min(time.saturating_sub(self.length));
        let span = Span {
            start: time.saturating_sub(period),
            end: time,
            what,
        };
        if is_pooled {
            self.pooled.push_back(span);
        } else {
            self.exact.push_back(span);
        }
        self.take_before(time.saturating_sub(SETTLED_AFTER))
    }

    /// After the last sample.
    pub fn finish(&mut self) -> Vec<Span<T>> {
        self.take_before(u64::MAX)
    }

    fn take_before(&mut self, limit: u64) -> Vec<Span<T>> {
        let mut placed = Vec::new();
        loop {
            let cursor = self.cursor.unwrap_or(self.birth);
            let next_exact = self.exact.front().map_or(u64::MAX, |span| span.start);
            let next_pooled = match self.pooled.front() {
                // Samples were left out, so the thread's time has a hole.
                Some(span) if span.start.saturating_sub(cursor) > SETTLED_AFTER => span.start,
                Some(_) => cursor,
                None => u64::MAX,
            };
            if next_exact.min(next_pooled) >= limit {
                return placed;
            }

            let span = if next_pooled < next_exact {
                self.take_pooled(next_pooled, next_exact)
            } else {
                self.take_exact(cursor)
            };
            if let Some(span) = span {
                self.cursor = Some(span.end);
                placed.push(span);
            }
        }
    }

    fn take_exact(&mut self, cursor: u64) -> Option<Span<T>> {
        let mut span = self.exact.pop_front()?;
        let delay = cursor.saturating_sub(span.start);
        span.start += delay;
        span.end = span.end.saturating_add(delay);
        Some(span)
    }

    /// As much of the first as fits from `start` to `limit`.
    fn take_pooled(&mut self, start: u64, limit: u64) -> Option<Span<T>> {
        let first = self.pooled.front_mut()?;
        let length = (first.end - first.start).min(limit - start);
        let span = Span {
            start,
            end: start + length,
            what: first.what.clone(),
        };
        first.start += length;
        if first.start == first.end {
            self.pooled.pop_front();
        }
        Some(span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is its time, its period and its name. A small letter is pooled.
    fn check(samples: &[(u64, u64, char)], expected: &[(u64, u64, char)]) {
        const MILLISECOND: u64 = 1_000_000;
        let mut spans = Spans::default();
        let mut placed = Vec::new();
        for &(time, period, name) in samples {
            let is_pooled = name.is_lowercase();
            placed.extend(spans.add(time * MILLISECOND, period * MILLISECOND, is_pooled, name));
        }
        placed.extend(spans.finish());
        let placed = placed.iter();
        let placed = placed.map(|it| (it.start / MILLISECOND, it.end / MILLISECOND, it.what));
        assert_eq!(placed.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn pooled_time_fills_the_holes_between_exact_waits() {
        check(
            &[
                (1030, 20, 'W'),
                (1090, 50, 'X'),
                (1100, 25, 'a'),
                (1100, 5, 'b'),
            ],
            &[
                (1000, 1010, 'a'),
                (1010, 1030, 'W'),
                (1030, 1040, 'a'),
                (1040, 1090, 'X'),
                (1090, 1095, 'a'),
                (1095, 1100, 'b'),
            ],
        );
    }

    #[test]
    fn time_without_samples_stays_empty() {
        check(
            &[(1010, 10, 'W'), (5000, 10, 'a'), (9000, 10, 'X')],
            &[(1000, 1010, 'W'), (4990, 5000, 'a'), (8990, 9000, 'X')],
        );
    }
}
