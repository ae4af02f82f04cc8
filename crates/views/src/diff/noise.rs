//! Whether two counts differ by more than two runs of the same program would.
//! `web/page/view.js` has the same rule.

use profile::Weight;

pub const DEFAULT_FLOOR: f64 = 0.05;
/// How often sampling alone may flag anything at all in a comparison.
const FALSE_ALARMS: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// In standard deviations.
    pub deviations: f64,
    /// As a share of the larger count.
    pub floor: f64,
}

impl Noise {
    /// The more `rows` are compared, the further one of them strays by chance.
    pub fn new(rows: usize, floor: f64) -> Noise {
        Noise {
            deviations: (2.0 * (rows.max(1) as f64 / FALSE_ALARMS).ln()).sqrt(),
            floor,
        }
    }

    /// `scale` multiplies `after`, which makes shares comparable.
    pub fn explains(&self, before: Weight, after: Weight, scale: f64) -> bool {
        let old = before.period as f64;
        let new = after.period as f64 * scale;
        // A count of n samples has a variance of n, and each stands for its period.
        let variance =
            old.powi(2) / before.samples.max(1) as f64 + new.powi(2) / after.samples.max(1) as f64;
        (new - old).abs() <= self.deviations * variance.sqrt() + self.floor * old.max(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained(rows: usize, before: u64, after: u64) -> bool {
        let weight = |samples| Weight {
            samples,
            period: samples * 250_000,
        };
        Noise::new(rows, DEFAULT_FLOOR).explains(weight(before), weight(after), 1.0)
    }

    #[test]
    fn few_samples_prove_little() {
        assert!(explained(50, 0, 12) && explained(50, 10, 30) && explained(50, 1000, 1150));
        assert!(!explained(50, 0, 30) && !explained(50, 1000, 1300) && !explained(50, 1300, 1000));
    }

    #[test]
    fn many_samples_still_leave_the_floor() {
        assert!(explained(50, 1_000_000, 1_050_000) && !explained(50, 1_000_000, 1_070_000));
    }

    #[test]
    fn more_rows_need_more_evidence() {
        assert!(!explained(2, 100, 170) && explained(5000, 100, 170));
    }
}
