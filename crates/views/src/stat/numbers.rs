//! Numbers as the user's locale writes them.

use counts::{Figure, Style};

pub struct Numbers {
    /// Empty where digits are not grouped.
    pub thousands: String,
    pub point: String,
}

/// As programs read them.
impl Default for Numbers {
    fn default() -> Numbers {
        Numbers {
            thousands: String::new(),
            point: ".".into(),
        }
    }
}

fn decimals(style: Style) -> usize {
    match style {
        Style::Rate | Style::FinePercent => 3,
        Style::Ratio | Style::Percent => 2,
        Style::Metric { decimals } => decimals,
    }
}

impl Numbers {
    /// The standard error of a mean, unless it is zero.
    pub(super) fn spread(&self, percent: f64) -> String {
        if percent > 0.0 {
            format!("  ( +-{:>6}% )", self.plain(percent, 2))
        } else {
            String::new()
        }
    }

    /// One that has no value is `nan`, as in perf.
    pub(super) fn figure(&self, figure: &Figure) -> String {
        if figure.value.is_nan() {
            return "nan".into();
        }
        self.plain(figure.value, decimals(figure.style))
    }

    pub(super) fn plain(&self, value: f64, decimals: usize) -> String {
        format!("{value:.decimals$}").replace('.', &self.point)
    }

    pub(super) fn grouped(&self, value: f64, decimals: usize) -> String {
        let text = self.plain(value, decimals);
        let (whole, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let groups: Vec<_> = whole
            .as_bytes()
            .rchunks(3)
            .rev()
            .map(String::from_utf8_lossy)
            .collect();
        groups.join(&self.thousands) + rest
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn digits_are_grouped_from_the_point() {
        let german = super::Numbers {
            thousands: ".".into(),
            point: ",".into(),
        };
        assert_eq!(
            [german.grouped(1234567.891, 2), german.grouped(999.0, 0)],
            ["1.234.567,89", "999"]
        );
    }
}
