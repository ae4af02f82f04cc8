//! Whether two counts differ by more than two runs of the same program would.
//! `web/page/view.js` has the same rule.

use profile::Weight;

pub const DEFAULT_FLOOR: f64 = 0.05;
/// How often sampling alone may flag anything at all in a comparison.
const FALSE_ALARMS: f64 = 0.01;

/// Student's t for 1% on both sides, by degrees of freedom from 1.
const T_VALUES: [f64; 10] = [63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17];

/// In nanoseconds. See [`of_wait`].
const WAIT_PER_SAMPLE: u64 = 1_000_000;

/// A wait is timed, not sampled, so one long wait is as certain as the many samples that running
/// for as long would have left.
pub fn of_wait(weight: Weight) -> Weight {
    Weight {
        samples: weight.samples.max(weight.period / WAIT_PER_SAMPLE),
        ..weight
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// For sampling, in standard deviations.
    pub deviations: f64,
    /// As a share of the larger count.
    pub floor: f64,
}

/// What something weighs in one recording.
#[derive(Clone, Copy)]
pub struct Run {
    pub samples: u64,
    /// Its period, or what makes its share comparable.
    pub amount: f64,
}

impl From<Weight> for Run {
    fn from(weight: Weight) -> Run {
        Run {
            samples: weight.samples,
            amount: weight.period as f64,
        }
    }
}

pub fn mean(runs: &[Run]) -> f64 {
    runs.iter().map(|run| run.amount).sum::<f64>() / runs.len().max(1) as f64
}

/// Of the mean. A count of n samples has a variance of n, and each stands for its period.
fn sampling_variance(runs: &[Run]) -> f64 {
    let samples: u64 = runs.iter().map(|run| run.samples).sum();
    mean(runs).powi(2) / samples.max(1) as f64
}

fn squared_deviations(runs: &[Run]) -> f64 {
    let mean = mean(runs);
    runs.iter().map(|run| (run.amount - mean).powi(2)).sum()
}

/// How many standard errors the means of so many runs, on both sides together, may lie apart.
pub fn t_value(runs: usize) -> f64 {
    match runs.saturating_sub(2) {
        0 => 0.0,
        freedom @ 1..=10 => T_VALUES[freedom - 1],
        freedom => 2.576 + 5.9 / freedom as f64,
    }
}

impl Noise {
    /// The more `rows` are compared, the further one of them strays by chance.
    pub fn new(rows: usize, floor: f64) -> Noise {
        Noise {
            deviations: (2.0 * (rows.max(1) as f64 / FALSE_ALARMS).ln()).sqrt(),
            floor,
        }
    }

    /// The largest difference of the means that is still noise.
    pub fn allowance(&self, before: &[Run], after: &[Run]) -> f64 {
        let sampling = sampling_variance(before) + sampling_variance(after);
        let mut squared = self.deviations.powi(2) * sampling;

        let runs = before.len() + after.len();
        if runs > 2 && !before.is_empty() && !after.is_empty() {
            let pooled =
                (squared_deviations(before) + squared_deviations(after)) / (runs - 2) as f64;
            let measured = pooled * (1.0 / before.len() as f64 + 1.0 / after.len() as f64);
            squared += t_value(runs).powi(2) * measured;
        }
        squared.sqrt() + self.floor * mean(before).max(mean(after))
    }

    pub fn explains(&self, before: &[Run], after: &[Run]) -> bool {
        (mean(after) - mean(before)).abs() <= self.allowance(before, after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(counts: &[u64]) -> Vec<Run> {
        let weights = counts.iter().map(|&samples| Weight {
            samples,
            period: samples * 250_000,
        });
        weights.map(Run::from).collect()
    }

    fn explained(rows: usize, before: u64, after: u64) -> bool {
        Noise::new(rows, DEFAULT_FLOOR).explains(&runs(&[before]), &runs(&[after]))
    }

    #[test]
    fn runs_that_vary_widen_the_allowance() {
        let noise = Noise::new(10, 0.0);
        let steady = runs(&[100_000, 100_100, 99_900]);
        assert!(!noise.explains(&steady, &runs(&[103_000, 103_100, 102_900])));
        let unsteady = runs(&[80_000, 100_000, 120_000]);
        assert!(noise.explains(&unsteady, &runs(&[100_000, 120_000, 140_000])));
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
