//! A distribution of durations as bars, in the layout of `perf sched latency --histogram`.

use std::io::{self, Write};

use analysis::Distribution;

use crate::number::percent;

const RULE_WIDTH: usize = 67;
/// Of a bar that stands for all durations.
const FULL_BAR: u64 = 40;

pub fn write(out: &mut dyn Write, title: &str, distribution: &Distribution) -> io::Result<()> {
    let total = distribution.count();
    writeln!(out, "\n {title} (total samples: {total})")?;
    writeln!(out, " {:-<RULE_WIDTH$}", "")?;
    writeln!(
        out,
        "  Latency Range    |      Count |    Pct | Histogram Graph"
    )?;
    writeln!(out, " {:-<RULE_WIDTH$}", "")?;
    for (power, count) in distribution.by_power_of_two() {
        let bar = "#".repeat((count * FULL_BAR / total).max(1) as usize);
        let share = percent(count, total);
        writeln!(
            out,
            "  {:16} | {count:10} | {share:5.1}% | {bar}",
            range(power)
        )?;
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
