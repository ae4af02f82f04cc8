//! A comparison in perf's layout.

use std::cmp::Ordering;
use std::io::{self, Write};
use std::str::FromStr;

use profile::Weight;

use super::Comparison;
use super::table::{Row, Table};
use crate::report::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compute {
    Delta,
    /// Shows the same, and sorts without regard to the sign.
    DeltaAbs,
    Ratio,
    /// The weights of the baseline and of the other recording.
    WeightedDiff(i64, i64),
}

impl FromStr for Compute {
    type Err = String;

    fn from_str(text: &str) -> Result<Compute, String> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("delta", "") => Ok(Compute::Delta),
            ("delta-abs", "") => Ok(Compute::DeltaAbs),
            ("ratio", "") => Ok(Compute::Ratio),
            ("wdiff", "") => Ok(Compute::WeightedDiff(1, 1)),
            ("wdiff", list) => {
                parse_weights(list).ok_or("wdiff takes two whole numbers, as in wdiff:1,2".into())
            }
            ("cycles", "") => Err("ferf does not compare the cycles of basic blocks".into()),
            _ => Err("the choices are delta, delta-abs, ratio and wdiff:W1,W2".into()),
        }
    }
}

fn parse_weights(list: &str) -> Option<Compute> {
    let (baseline, other) = list.split_once(',')?;
    Some(Compute::WeightedDiff(
        baseline.parse().ok()?,
        other.parse().ok()?,
    ))
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub compute: Compute,
    /// The recording whose column orders the rows.
    pub order: usize,
    pub periods: bool,
    pub formulas: bool,
    pub baseline_only: bool,
    pub separator: Option<String>,
    pub quiet: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Figure {
    Baseline,
    BasePeriod,
    Computed,
    Formula,
    Period,
    Change,
    /// How large a change would still be noise.
    Noise,
    Verdict,
}

struct Printer<'a> {
    table: &'a Table,
    layout: &'a Layout,
    absolute: bool,
    has_runs: bool,
}

pub fn write(
    out: &mut dyn Write,
    comparison: &Comparison,
    tables: &[Table],
    layout: &Layout,
) -> io::Result<()> {
    for (index, table) in tables.iter().enumerate() {
        let printer = Printer {
            table,
            layout,
            absolute: comparison.spec.absolute,
            has_runs: comparison.spec.baseline_runs.is_some(),
        };
        if !layout.quiet {
            if index > 0 {
                writeln!(out)?;
            }
            writeln!(out, "# Event '{}'\n#", table.event)?;
            printer.write_preamble(out, comparison)?;
        }
        printer.write_rows(out, comparison)?;
    }
    Ok(())
}

/// The indices of the keys that get a column. A filter with one value makes its column say
/// nothing, unless no key would be left.
fn shown_keys(comparison: &Comparison) -> Vec<usize> {
    let selection = &comparison.spec.selection;
    let filters = [
        (Key::COMM, &selection.comms),
        (Key::OBJECT, &selection.objects),
        (Key::SYMBOL, &selection.symbols),
    ];
    let mut constant = Vec::new();
    for (key, list) in filters {
        if let Some([_]) = list.as_deref() {
            constant.push(key);
        }
    }

    let keys = &comparison.spec.columns.keys;
    let mut shown: Vec<usize> = (0..keys.len()).collect();
    if !keys.iter().all(|key| constant.contains(key)) {
        shown.retain(|&index| !constant.contains(&keys[index]));
    }
    shown
}

fn change(before: Weight, after: Weight) -> String {
    match before.period {
        0 if after.period == 0 => String::new(),
        0 => "new".into(),
        _ => format!(
            "{:+.1}%",
            100.0 * (after.period as f64 / before.period as f64 - 1.0)
        ),
    }
}

impl Printer<'_> {
    fn write_preamble(&self, out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
        let count = self.table.totals.len();
        if count > 2 {
            writeln!(out, "# Data files:")?;
            for number in 0..count {
                let role = if number == 0 { "(Baseline)" } else { "" };
                writeln!(out, "#  [{number}] {} {role}", comparison.side_name(number))?;
            }
            writeln!(out, "#")?;
        }

        if self.absolute {
            let sums = &self.table.sum.weights;
            for number in self.table.others() {
                writeln!(
                    out,
                    "# Event count: {} in {}, {} in {} ({})",
                    sums[0].period,
                    comparison.side_name(0),
                    sums[number].period,
                    comparison.side_name(number),
                    change(sums[0], sums[number])
                )?;
            }
            if self.has_runs {
                writeln!(out, "# Counts are the means of the runs")?;
            }
            writeln!(out, "#")?;
        }
        Ok(())
    }

    /// Each with the recording that it is about.
    fn figures(&self) -> Vec<(Figure, usize)> {
        let shows_periods = self.layout.periods || self.absolute;
        let mut figures = vec![(Figure::Baseline, 0)];
        if shows_periods {
            figures.push((Figure::BasePeriod, 0));
        }
        for number in 1..self.table.totals.len() {
            figures.push((Figure::Computed, number));
            if self.layout.formulas {
                figures.push((Figure::Formula, number));
            }
            if shows_periods {
                figures.push((Figure::Period, number));
            }
            if self.absolute {
                figures.push((Figure::Change, number));
                if self.has_runs {
                    figures.push((Figure::Noise, number));
                }
                figures.push((Figure::Verdict, number));
            }
        }
        figures
    }

    fn heading(&self, figure: Figure, number: usize) -> String {
        let (name, width) = match (figure, self.layout.compute) {
            (Figure::Baseline, _) => ("Baseline", 0),
            (Figure::BasePeriod, _) => ("Base period", 14),
            (Figure::Computed, Compute::Delta) => ("Delta", 7),
            (Figure::Computed, Compute::DeltaAbs) => ("Delta Abs", 0),
            (Figure::Computed, Compute::Ratio) => ("Ratio", 14),
            (Figure::Computed, Compute::WeightedDiff(..)) => ("Weighted diff", 14),
            (Figure::Formula, _) => ("Formula", 70),
            (Figure::Period, _) => ("Period", 14),
            (Figure::Change, _) => ("Change", 8),
            (Figure::Noise, _) => ("Noise", 8),
            (Figure::Verdict, _) => ("Verdict", 0),
        };
        if self.table.totals.len() > 2 {
            format!("{:>width$}", format!("{name}/{number}"))
        } else {
            format!("{name:>width$}")
        }
    }

    /// Whether a row has figures for a recording. As in perf, it has none where the recording
    /// lacks the row. Counts are another matter: there, the row went to zero.
    fn has(&self, row: &Row, number: usize) -> bool {
        let went_to_zero = self.absolute && row.weights[0].samples > 0;
        self.table.totals[number].is_some() && (row.weights[number].samples > 0 || went_to_zero)
    }

    /// `None` where it needs a baseline, and the row has none.
    fn computed(&self, row: &Row, number: usize) -> Option<f64> {
        let before = row.weights[0].period as f64;
        let after = row.weights[number].period as f64;
        match self.layout.compute {
            Compute::Delta | Compute::DeltaAbs if self.absolute => {
                Some(self.table.growth(&row.weights, number))
            }
            Compute::Delta | Compute::DeltaAbs => {
                Some(self.table.percent(after, number) - self.table.percent(before, 0))
            }
            _ if before == 0.0 => None,
            Compute::Ratio => Some(after / before),
            Compute::WeightedDiff(old, new) => Some(after * new as f64 - before * old as f64),
        }
    }

    fn formula(&self, row: &Row, number: usize) -> String {
        let before = row.weights[0].period;
        let after = row.weights[number].period;
        match self.layout.compute {
            Compute::Ratio => format!("{after} / {before}"),
            Compute::WeightedDiff(old, new) => format!("({after} * {new}) - ({before} * {old})"),
            Compute::Delta | Compute::DeltaAbs => {
                let old_total = self.table.total_period(0);
                let new_total = if self.absolute {
                    old_total
                } else {
                    self.table.total_period(number)
                };
                format!("({after} * 100 / {new_total}) - ({before} * 100 / {old_total})")
            }
        }
    }

    fn figure(&self, row: &Row, figure: Figure, number: usize) -> String {
        let before = row.weights[0];
        let after = row.weights[number];
        match figure {
            Figure::BasePeriod => before.period.to_string(),
            _ if !self.has(row, number) => String::new(),
            Figure::Baseline => {
                let sign = if self.layout.separator.is_some() {
                    ""
                } else {
                    "%"
                };
                format!("{:.2}{sign}", self.table.percent(before.period as f64, 0))
            }
            Figure::Computed => match (self.computed(row, number), self.layout.compute) {
                (None, _) => "N/A".into(),
                (Some(ratio), Compute::Ratio) => format!("{ratio:14.6}"),
                (Some(difference), Compute::WeightedDiff(..)) => format!("{difference:14.0}"),
                (Some(delta), _) => format!("{delta:+.2}%"),
            },
            Figure::Formula => self.formula(row, number),
            Figure::Period => after.period.to_string(),
            Figure::Change => change(before, after),
            Figure::Noise if before.period == 0 => String::new(),
            Figure::Noise => {
                let allowance = self.table.noise.allowance(&row.runs[0], &row.runs[number]);
                format!("±{:.1}%", 100.0 * allowance / before.period as f64)
            }
            Figure::Verdict if self.table.is_noise(row, number) => "noise".into(),
            Figure::Verdict if after.period > before.period => "slower".into(),
            Figure::Verdict => "faster".into(),
        }
    }

    fn is_paired(&self, row: &Row) -> bool {
        row.weights[0].samples > 0 && self.table.others().any(|number| self.has(row, number))
    }

    fn importance(&self, row: &Row) -> Importance {
        let order = self.layout.order;
        let has_figures = order > 0 && self.has(row, order);
        let mut computed = None;
        if has_figures {
            computed = self.computed(row, order);
        }
        if self.layout.compute == Compute::DeltaAbs {
            computed = computed.map(f64::abs);
        }
        Importance {
            has_figures,
            computed,
            baseline_period: row.weights[0].period,
            other_period: row.weights[order.max(1)].period,
        }
    }

    fn sorted_rows(&self) -> Vec<&Row> {
        let mut rows: Vec<&Row> = self.table.rows.iter().collect();
        if self.layout.baseline_only {
            rows.retain(|row| self.is_paired(row));
        }
        rows.sort_by(|a, b| {
            let order = self.importance(b).partial_cmp(&self.importance(a));
            order.unwrap_or(Ordering::Equal)
        });
        rows
    }

    fn write_rows(&self, out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
        let figures = self.figures();
        let keys = shown_keys(comparison);
        let separator = self.layout.separator.as_deref();

        let mut headings = Vec::new();
        for &(figure, number) in &figures {
            headings.push(self.heading(figure, number));
        }
        for &key in &keys {
            headings.push(comparison.spec.columns.keys[key].heading().into());
        }

        let mut lines = Vec::new();
        for row in self.sorted_rows() {
            let mut line = Vec::new();
            for &(figure, number) in &figures {
                line.push(self.figure(row, figure, number));
            }
            for &key in &keys {
                line.push(match separator {
                    // A separator inside a name would forge a column.
                    Some(it) if !it.is_empty() => row.cells[key].replace(it, "."),
                    _ => row.cells[key].clone(),
                });
            }
            lines.push(line);
        }

        let grid = Grid::new(&headings, &lines, figures.len(), separator);
        if !self.layout.quiet {
            grid.write_headings(out, &headings)?;
        }
        for line in &lines {
            grid.write_row(out, line)?;
        }
        Ok(())
    }
}

/// Rows are ordered by these in turn, downward.
#[derive(PartialEq, PartialOrd)]
struct Importance {
    has_figures: bool,
    computed: Option<f64>,
    baseline_period: u64,
    other_period: u64,
}

/// Columns that are as wide as their widest texts.
struct Grid<'a> {
    widths: Vec<usize>,
    /// So many columns at the left hold figures.
    figure_count: usize,
    separator: Option<&'a str>,
}

impl<'a> Grid<'a> {
    fn new(
        headings: &[String],
        lines: &[Vec<String>],
        figure_count: usize,
        separator: Option<&'a str>,
    ) -> Grid<'a> {
        let mut widths: Vec<usize> = headings.iter().map(|it| it.chars().count()).collect();
        for line in lines {
            for (width, text) in widths.iter_mut().zip(line) {
                *width = text.chars().count().max(*width);
            }
        }
        Grid {
            widths,
            figure_count,
            separator,
        }
    }

    fn padded(&self, texts: &[String]) -> Vec<String> {
        let mut padded = Vec::new();
        for (column, text) in texts.iter().enumerate() {
            let padding = " ".repeat(self.widths[column] - text.chars().count());
            if column < self.figure_count && self.separator.is_none() {
                padded.push(padding + text);
            } else {
                padded.push(text.clone() + &padding);
            }
        }
        padded
    }

    fn gap(&self) -> &str {
        self.separator.unwrap_or("  ")
    }

    fn write_headings(&self, out: &mut dyn Write, headings: &[String]) -> io::Result<()> {
        writeln!(out, "# {}", self.padded(headings).join(self.gap()))?;
        if self.separator.is_none() {
            let dots: Vec<String> = self.widths.iter().map(|&it| ".".repeat(it)).collect();
            writeln!(out, "# {}\n#", dots.join(self.gap()))?;
        }
        Ok(())
    }

    /// Its last column is not padded.
    fn write_row(&self, out: &mut dyn Write, texts: &[String]) -> io::Result<()> {
        let Some((last, others)) = texts.split_last() else {
            return Ok(());
        };
        let indent = if self.separator.is_some() { "" } else { "  " };
        let others = self.padded(others).join(self.gap());
        writeln!(out, "{indent}{others}{}{last}", self.gap())
    }
}
