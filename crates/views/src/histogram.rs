//! `report --histogram`: a table of the times between entries and returns, and bars for each row.

use std::io::{self, Write};

use analysis::pairs::Series;

use crate::distribution_text;
use crate::number::with_time_unit;

const PERCENTILES: [u64; 3] = [50, 90, 99];

pub fn write(out: &mut dyn Write, all: &[Series]) -> io::Result<()> {
    write!(out, "{:>10}", "calls")?;
    for heading in ["total", "min", "avg", "p50", "p90", "p99", "max"] {
        write!(out, " {heading:>10}")?;
    }
    writeln!(out, "   name\n")?;

    for series in all {
        let durations = &series.durations;
        let mut times = vec![durations.total, durations.min, durations.mean() as u64];
        for percent in PERCENTILES {
            let time = series.distribution.percentile(percent);
            times.push(time.clamp(durations.min, durations.max));
        }
        times.push(durations.max);

        write!(out, "{:10}", durations.count)?;
        for time in times {
            write!(out, " {:>10}", with_time_unit(time))?;
        }
        writeln!(out, "   {}", series.name)?;
    }
    for series in all {
        distribution_text::write(out, &series.name, &series.distribution)?;
    }
    Ok(())
}
