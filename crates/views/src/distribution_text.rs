//! A distribution of durations as bars, in the layout of `perf sched latency --histogram`.

use std::io::{self, Write};

use analysis::Distribution;

use crate::number::percent;

const RULE_WIDTH: usize = 67;
/// Of a bar that stands for all durations.
const FULL_BAR: u64 = 40;

pub fn write(out: &mut dyn Write, title: &str, distribution: &Distribution) -> io::Result<()> {
    let counts = distribution.by_power_of_two().into_iter();
    write_bars(
        out,
        title,
        &Vec::from_iter(counts.map(|(power, count)| (range(power), count))),
    )
}

/// `counts` are by whole `step`s of nanoseconds, and the last is of all that took more.
pub fn write_linear(out: &mut dyn Write, title: &str, step: u64, counts: &[u64]) -> io::Result<()> {
    let mut bars = Vec::new();
    for (index, &count) in counts.iter().enumerate() {
        let from = index as u64 * step / 1000;
        let to = from + step / 1000;
        let range = match from {
            _ if index + 1 == counts.len() => format!(">= {:.1} ms", from as f64 / 1e3),
            0 => format!("< {to} us"),
            1..1000 => format!("{from} - {to} us"),
            _ => format!("{:.1} - {:.1} ms", from as f64 / 1e3, to as f64 / 1e3),
        };
        if count > 0 {
            bars.push((range, count));
        }
    }
    write_bars(out, title, &bars)
}

/// Each bar has its range and its count, which is not 0.
fn write_bars(out: &mut dyn Write, title: &str, bars: &[(String, u64)]) -> io::Result<()> {
    let total: u64 = bars.iter().map(|(_, count)| count).sum();
    writeln!(out, "\n {title} (total samples: {total})")?;
    writeln!(out, " {:-<RULE_WIDTH$}", "")?;
    writeln!(
        out,
        "  Latency Range    |      Count |    Pct | Histogram Graph"
    )?;
    writeln!(out, " {:-<RULE_WIDTH$}", "")?;
    for (range, count) in bars {
        let bar = "#".repeat((count * FULL_BAR / total).max(1) as usize);
        let share = percent(*count, total);
        writeln!(out, "  {range:16} | {count:10} | {share:5.1}% | {bar}")?;
    }
    writeln!(out, " {:-<RULE_WIDTH$}", "")
}

/// The microseconds below 2 to this power. As in perf, a unit is 1024 of the one before.
fn range(power: u32) -> String {
    let (unit, power) = match power {
        0 => return "< 1 us".into(),
        1..=10 => ("us", power),
        11..=20 => ("ms", power - 10),
        _ => ("s", power - 20),
    };
    format!("{} - {} {unit}", 1u64 << (power - 1), 1u64 << power)
}
