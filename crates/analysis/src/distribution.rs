//! How a series of durations is spread, in bounded memory.

use std::collections::BTreeMap;

/// A duration keeps this many of its highest bits, so a percentile is right within 0.4%.
const SIGNIFICANT_BITS: u32 = 8;

#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// By nanoseconds, rounded down to their significant bits. A whole power of two of microseconds
    /// has seven, so no bucket lies across one.
    counts: BTreeMap<u64, u64>,
}

fn dropped_bits(duration: u64) -> u32 {
    (u64::BITS - duration.leading_zeros()).saturating_sub(SIGNIFICANT_BITS)
}

impl Distribution {
    pub fn add(&mut self, duration: u64) {
        let dropped = dropped_bits(duration);
        *self
            .counts
            .entry(duration >> dropped << dropped)
            .or_default() += 1;
    }

    pub fn merge(&mut self, other: &Distribution) {
        for (&duration, count) in &other.counts {
            *self.counts.entry(duration).or_default() += count;
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    /// The duration that `percent` of all do not exceed, or 0 if there are none.
    pub fn percentile(&self, percent: u64) -> u64 {
        let rank = (self.count() * percent).div_ceil(100);
        let mut seen = 0;
        for (&duration, count) in &self.counts {
            seen += count;
            if seen >= rank {
                let half_of_bucket = (1 << dropped_bits(duration)) / 2;
                return duration + half_of_bucket;
            }
        }
        0
    }

    /// Counts by the power of two of microseconds that the durations are below: 0 is for those
    /// under 1 µs, 1 for those from 1 to 2 µs, and so on.
    pub fn by_power_of_two(&self) -> BTreeMap<u32, u64> {
        let mut counts = BTreeMap::new();
        for (duration, count) in &self.counts {
            let power = u64::BITS - (duration / 1000).leading_zeros();
            *counts.entry(power).or_default() += count;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_close_at_every_scale() {
        for unit in [1, 977, 1_000_003, u64::MAX / 1000] {
            let mut distribution = Distribution::default();
            for step in 1..=1000 {
                distribution.add(step * unit);
            }
            for percent in [1, 50, 90, 99, 100] {
                let exact = 10 * percent * unit;
                assert!(distribution.percentile(percent).abs_diff(exact) <= exact / 250);
            }
        }
    }

    #[test]
    fn powers_of_two_are_exact_at_their_edges() {
        let mut distribution = Distribution::default();
        for duration in [999, 1000, 1999, 2000, 1_023_999, 1_024_000] {
            distribution.add(duration);
        }
        let counts = Vec::from_iter(distribution.by_power_of_two());
        assert_eq!(counts, [(0, 1), (1, 2), (2, 1), (10, 1), (11, 1)]);
    }
}
