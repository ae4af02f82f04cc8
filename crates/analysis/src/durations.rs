//! Statistics of a series of durations, in constant memory.

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Durations {
    pub count: u64,
    /// Both 0 while there are none.
    pub min: u64,
    pub max: u64,
    pub total: u64,
    /// The sum of the squared distances from the mean, by Welford's method.
    squares: f64,
}

impl Durations {
    pub fn add(&mut self, duration: u64) {
        let distance_before = duration as f64 - self.mean();
        if self.count == 0 || duration < self.min {
            self.min = duration;
        }
        self.max = self.max.max(duration);
        self.count += 1;
        self.total = self.total.saturating_add(duration);
        self.squares += distance_before * (duration as f64 - self.mean());
    }

    pub fn mean(&self) -> f64 {
        self.total as f64 / self.count.max(1) as f64
    }

    /// The standard error of the mean, in percent of the mean: what perf prints after `+-`.
    pub fn relative_error(&self) -> f64 {
        if self.count < 2 || self.total == 0 {
            return 0.0;
        }
        let count = self.count as f64;
        let variance = self.squares / (count - 1.0);
        100.0 * (variance / count).sqrt() / self.mean()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_the_standard_error_of_the_mean() {
        let mut durations = Durations::default();
        durations.add(3000);
        durations.add(1000);
        assert_eq!(durations.min, 1000);
        assert_eq!(durations.max, 3000);
        assert_eq!(durations.mean(), 2000.0);
        assert_eq!(durations.relative_error(), 50.0);
    }
}
