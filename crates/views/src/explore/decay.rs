//! How `top` forgets: as in perf, each refresh keeps seven eighths of what came before.

use std::cell::Cell;

use profile::Weight;

use super::gathered::Gathered;

/// Most stacks have a single sample. Rounding down would drop them all at once, and fractions would
/// keep each for a hundred refreshes. So what rounding takes from one is carried to the next: whole
/// samples go, at the right rate.
#[derive(Default)]
pub struct Decay {
    of_stacks: Cell<u64>,
    of_spots: Cell<u64>,
}

impl Decay {
    /// `fresh`, with what is left of `old`.
    pub fn blend(&self, old: &Gathered, mut fresh: Gathered) -> Gathered {
        fresh.add(
            old,
            |weight| fade(weight, &self.of_stacks),
            |weight| fade(weight, &self.of_spots),
        );
        fresh
    }
}

fn fade(weight: Weight, eighths: &Cell<u64>) -> Weight {
    let kept = weight
        .samples
        .saturating_mul(7)
        .saturating_add(eighths.get());
    eighths.set(kept % 8);
    let samples = kept / 8;
    let period =
        u128::from(weight.period) * u128::from(samples) / u128::from(weight.samples.max(1));
    Weight {
        samples,
        period: period as u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_samples_fade_as_fast_as_gathered_ones() {
        let eighths = Cell::new(0);
        let one = Weight {
            samples: 1,
            period: 250,
        };
        assert_eq!(
            (0..800).map(|_| fade(one, &eighths).period).sum::<u64>(),
            700 * 250
        );
        assert_eq!(
            fade(
                Weight {
                    samples: 800,
                    period: 800 * 250
                },
                &eighths
            )
            .period,
            700 * 250
        );
    }

    #[test]
    fn a_last_sample_goes_too() {
        let eighths = Cell::new(7);
        let last = (0..8).fold(
            Weight {
                samples: 1,
                period: 9,
            },
            |weight, _| fade(weight, &eighths),
        );
        assert_eq!(last, Weight::default());
    }
}
