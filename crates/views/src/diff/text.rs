//! A comparison in perf's layout.

use std::io::{self, Write};
use std::str::FromStr;

use base::text::printable;
use profile::Weight;

use super::Comparison;
use super::table::{Row, Table};
use crate::report::{Column, Key};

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
        let weights = |list: &str| {
            let (baseline, other) = list.split_once(',')?;
            Some(Compute::WeightedDiff(
                baseline.parse().ok()?,
                other.parse().ok()?,
            ))
        };
        match text.split_once(':').unwrap_or((text, "")) {
            ("delta", "") => Ok(Compute::Delta),
            ("delta-abs", "") => Ok(Compute::DeltaAbs),
            ("ratio", "") => Ok(Compute::Ratio),
            ("wdiff", "") => Ok(Compute::WeightedDiff(1, 1)),
            ("wdiff", list) => {
                weights(list).ok_or("wdiff takes two whole numbers, as in wdiff:1,2".into())
            }
            ("cycles", "") => Err("ferf does not compare the cycles of basic blocks".into()),
            _ => Err("the choices are delta, delta-abs, ratio and wdiff:W1,W2".into()),
        }
    }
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
    Verdict,
}

struct Printer<'a> {
    table: &'a Table,
    layout: &'a Layout,
    absolute: bool,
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
        };
        if !layout.quiet {
            writeln!(
                out,
                "{}# Event '{}'\n#",
                if index > 0 { "\n" } else { "" },
                table.event
            )?;
            printer.write_preamble(out, comparison)?;
        }
        printer.write_rows(out, comparison)?;
    }
    Ok(())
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
        let name = |number: usize| {
            printable(
                comparison.recordings[number]
                    .session
                    .path
                    .as_os_str()
                    .as_encoded_bytes(),
            )
        };
        let count = comparison.recordings.len();
        if count > 2 {
            writeln!(out, "# Data files:")?;
            (0..count).try_for_each(|at| {
                writeln!(
                    out,
                    "#  [{at}] {} {}",
                    name(at),
                    if at == 0 { "(Baseline)" } else { "" }
                )
            })?;
            writeln!(out, "#")?;
        }
        if self.absolute {
            let sums = self.table.sums();
            for number in (1..count).filter(|&number| self.table.totals[number].is_some()) {
                let (before, after) = (sums[0].period, sums[number].period);
                writeln!(
                    out,
                    "# Event count: {before} in {}, {after} in {} ({})",
                    name(0),
                    name(number),
                    change(sums[0], sums[number])
                )?;
            }
            writeln!(out, "#")?;
        }
        Ok(())
    }

    /// Each with the recording that it is about.
    fn figures(&self) -> Vec<(Figure, usize)> {
        let periods = self.layout.periods || self.absolute;
        let first = [(Figure::Baseline, true), (Figure::BasePeriod, periods)];
        let each = [
            (Figure::Computed, true),
            (Figure::Formula, self.layout.formulas),
            (Figure::Period, periods),
            (Figure::Change, self.absolute),
            (Figure::Verdict, self.absolute),
        ];
        let others =
            (1..self.table.totals.len()).flat_map(|number| each.map(|figure| (figure, number)));
        let all = first.into_iter().map(|figure| (figure, 0)).chain(others);
        all.filter(|((_, shown), _)| *shown)
            .map(|((figure, _), number)| (figure, number))
            .collect()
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
            (Figure::Verdict, _) => ("Verdict", 0),
        };
        format!(
            "{:>width$}",
            if self.table.totals.len() > 2 {
                format!("{name}/{number}")
            } else {
                name.into()
            }
        )
    }

    /// As in perf, a row that a recording lacks has no figures there. Counts are another matter: it went to zero.
    fn has(&self, row: &Row, number: usize) -> bool {
        self.table.totals[number].is_some()
            && row.weights[number].samples + u64::from(self.absolute) * row.weights[0].samples > 0
    }

    /// `None` where it needs a baseline, and the row has none.
    fn computed(&self, row: &Row, number: usize) -> Option<f64> {
        let (before, after) = (
            row.weights[0].period as f64,
            row.weights[number].period as f64,
        );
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
        let (before, after) = (row.weights[0].period, row.weights[number].period);
        let total = |number: usize| self.table.totals[number].unwrap_or_default().period;
        match self.layout.compute {
            Compute::Ratio => format!("{after} / {before}"),
            Compute::WeightedDiff(old, new) => format!("({after} * {new}) - ({before} * {old})"),
            _ => format!(
                "({after} * 100 / {}) - ({before} * 100 / {})",
                total(if self.absolute { 0 } else { number }),
                total(0)
            ),
        }
    }

    fn figure(&self, row: &Row, figure: Figure, number: usize) -> String {
        let (before, after) = (row.weights[0], row.weights[number]);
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
            Figure::Verdict if self.table.noise.explains(before, after, 1.0) => "noise".into(),
            Figure::Verdict => if after.period > before.period {
                "slower"
            } else {
                "faster"
            }
            .into(),
        }
    }

    fn sorted_rows(&self) -> Vec<&Row> {
        let (order, count) = (self.layout.order, self.table.totals.len());
        let is_paired = |row: &&Row| {
            row.weights[0].samples > 0 && (1..count).any(|number| self.has(row, number))
        };
        let mut rows: Vec<&Row> = self
            .table
            .rows
            .iter()
            .filter(|row| !self.layout.baseline_only || is_paired(row))
            .collect();
        let rank = |row: &Row| {
            let is_there = order > 0 && self.has(row, order);
            let computed = self.computed(row, order).filter(|_| is_there);
            let computed = computed.map(|value| {
                if self.layout.compute == Compute::DeltaAbs {
                    value.abs()
                } else {
                    value
                }
            });
            (
                is_there,
                computed,
                row.weights[0].period,
                row.weights[order.max(1)].period,
            )
        };
        rows.sort_by(|a, b| {
            rank(b)
                .partial_cmp(&rank(a))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        rows
    }

    fn write_rows(&self, out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
        let (figures, keys, selection) = (
            self.figures(),
            &comparison.spec.keys,
            &comparison.spec.selection,
        );
        // A filter with one value makes its column say nothing.
        let lists = [
            (Key::Comm, &selection.comms),
            (Key::OBJECT, &selection.objects),
            (Key::SYMBOL, &selection.symbols),
        ];
        let is_constant = |key: &Key| {
            lists
                .iter()
                .any(|(filtered, list)| filtered == key && list.len() == 1)
        };
        let shown: Vec<usize> = (0..keys.len())
            .filter(|&at| !is_constant(&keys[at]) || keys.iter().all(is_constant))
            .collect();

        let headings = figures
            .iter()
            .map(|&(figure, number)| self.heading(figure, number));
        let headings: Vec<String> = headings
            .chain(
                shown
                    .iter()
                    .map(|&at| Column::Key(keys[at].clone()).heading().into()),
            )
            .collect();
        let separator = self.layout.separator.as_deref();
        let cell = |text: &String| {
            separator
                .filter(|it| !it.is_empty())
                .map_or_else(|| text.clone(), |it| text.replace(it, "."))
        };
        let line = |row: &Row| -> Vec<String> {
            let figures = figures
                .iter()
                .map(|&(figure, number)| self.figure(row, figure, number));
            figures
                .chain(shown.iter().map(|&at| cell(&row.cells[at])))
                .collect()
        };
        let lines: Vec<Vec<String>> = self.sorted_rows().into_iter().map(line).collect();
        let width = |column: usize| {
            lines
                .iter()
                .chain([&headings])
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<usize> = (0..headings.len()).map(width).collect();

        let mut write_line = |start: &str, cells: &[String], pad_last: bool| {
            out.write_all(start.as_bytes())?;
            for (column, text) in cells.iter().enumerate() {
                let is_last = column + 1 == cells.len();
                let padding = " ".repeat(if is_last && !pad_last {
                    0
                } else {
                    widths[column] - text.chars().count()
                });
                let end = if is_last {
                    "\n"
                } else {
                    separator.unwrap_or("  ")
                };
                match column < figures.len() && separator.is_none() {
                    true => write!(out, "{padding}{text}{end}")?,
                    false => write!(out, "{text}{padding}{end}")?,
                }
            }
            io::Result::Ok(())
        };
        if !self.layout.quiet {
            write_line("# ", &headings, true)?;
            if separator.is_none() {
                write_line(
                    "# ",
                    &widths
                        .iter()
                        .map(|width| ".".repeat(*width))
                        .collect::<Vec<_>>(),
                    true,
                )?;
                write_line("#\n", &[], true)?;
            }
        }
        lines.iter().try_for_each(|line| {
            write_line(if separator.is_some() { "" } else { "  " }, line, false)
        })
    }
}
