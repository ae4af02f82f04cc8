//! `stat`'s counts as text, separated fields or JSON, column for column as perf 6.1 prints them.

mod labels;
mod metric_only;
mod numbers;
mod row;
mod top_down;

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use counts::{Aggregation, Derived, Metric, Spread, Table};

pub use numbers::Numbers;
use row::Line;
pub use top_down::bottleneck_line;

const INTERVALS_PER_HEADING: u64 = 25;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Syntax {
    Text,
    Separated(String),
    Json,
}

/// Writes each table with one call, so that a reader who follows the output sees only whole ones.
pub struct Printer {
    pub out: Box<dyn Write>,
    pub syntax: Syntax,
    pub numbers: Numbers,
    pub aggregation: Aggregation,
    /// Totals after intervals have `summary` where those have the time.
    pub marks_summary: bool,
    pub clears_screen: bool,
    pub lists_runs: bool,
    pub shows_raw: bool,
    /// With `--metric-only`: the metrics that were asked for, or none for all.
    pub metric_only: Option<Vec<&'static Metric>>,
    /// Those from tables.
    pub metrics: Vec<Derived>,
    /// The totals, where they are text, are top-down's tree.
    pub draws_tree: bool,
    /// How many have been printed.
    pub intervals: u64,
}

/// The CPU time of the workload.
#[derive(Clone, Copy)]
pub struct CpuTimes {
    pub user: Duration,
    pub system: Duration,
}

impl Printer {
    pub fn interval(&mut self, time: Duration, table: &Table) -> io::Result<()> {
        let mut text = String::new();
        if self.clears_screen {
            text += "\x1b[H\x1b[2J";
        }
        if self.syntax == Syntax::Text && self.metric_only.is_none() && self.wants_heading() {
            text += &self.interval_heading(table);
        }
        text += &self.rows(table, Some(time));
        self.intervals += 1;
        self.out.write_all(text.as_bytes())
    }

    /// `runs` holds the time of each run, where `table` is a mean.
    pub fn totals(
        &mut self,
        subject: &str,
        table: &Table,
        runs: &[Duration],
        cpu_times: Option<CpuTimes>,
    ) -> io::Result<()> {
        let mut text = String::new();
        if self.shows_raw {
            for row in &table.rows {
                let name = &table.events[row.event].name;
                let count = row.counted().unwrap_or(0.0);
                _ = writeln!(text, "{name}: {count:.0} {} {}", row.enabled, row.running);
            }
        }
        if self.syntax != Syntax::Text {
            text += &self.rows(table, None);
            return self.out.write_all(text.as_bytes());
        }

        _ = write!(text, "\n Performance counter stats for {subject}");
        if !runs.is_empty() {
            _ = write!(text, " ({} runs)", runs.len());
        }
        text += ":\n\n";
        if self.draws_tree {
            text += &top_down::tree(&self.numbers, &self.metrics, table);
        } else {
            text += &self.rows(table, None);
        }
        if !table.events.is_empty() {
            text += "\n";
        }
        if runs.is_empty() {
            text += &self.times(table.elapsed, cpu_times);
        } else {
            text += &self.mean_time(runs);
        }
        text += "\n\n";
        self.out.write_all(text.as_bytes())
    }

    fn wants_heading(&self) -> bool {
        match self.syntax {
            Syntax::Text => {
                self.clears_screen || self.intervals.is_multiple_of(INTERVALS_PER_HEADING)
            }
            _ => self.intervals == 0,
        }
    }

    fn interval_heading(&self, table: &Table) -> String {
        let place = match self.aggregation {
            Aggregation::Whole => "",
            Aggregation::Cpu => " CPU       ",
            Aggregation::Core => " core            cpus",
            Aggregation::Cache(_) => " cache            cpus",
            Aggregation::Cluster => " cluster          cpus",
            Aggregation::Die => " die          cpus",
            Aggregation::Socket => " socket cpus",
            Aggregation::Node => " node   cpus",
            Aggregation::Thread => "             comm-pid     ",
        };
        let width = unit_width(table);
        format!(
            "#           time{place}             counts {:>width$} events\n",
            "unit"
        )
    }

    fn times(&self, elapsed: Duration, cpu_times: Option<CpuTimes>) -> String {
        let mut text = format!("{} time elapsed", self.seconds(elapsed));
        if let Some(CpuTimes { user, system }) = cpu_times {
            _ = write!(
                text,
                "\n\n{} user\n{} sys\n",
                self.seconds(user),
                self.seconds(system)
            );
        }
        text
    }

    fn seconds(&self, time: Duration) -> String {
        format!(" {:>17} seconds", self.numbers.plain(time.as_secs_f64(), 9))
    }

    fn mean_time(&self, runs: &[Duration]) -> String {
        let times: Vec<f64> = runs.iter().map(Duration::as_secs_f64).collect();
        let spread = Spread::of(&times);
        // Enough for three digits of the error.
        let decimals = 2 + (-spread.error.log10()).ceil().clamp(0.0, 7.0) as usize;

        let mut text = String::new();
        if self.lists_runs {
            text += &self.list_of_runs(&times, spread.mean, decimals);
        }
        let mean = self.numbers.plain(spread.mean, decimals);
        let error = self.numbers.plain(spread.error, decimals);
        _ = write!(text, " {mean:>17} +- {error} seconds time elapsed");
        text + &self.numbers.spread(spread.percent())
    }

    fn list_of_runs(&self, times: &[f64], mean: f64, decimals: usize) -> String {
        let indent = " ".repeat(16 - decimals);
        let mut text = format!("{indent}# Table of individual measurements:\n");
        for &time in times {
            let offset = time - mean;
            let bar = "#".repeat(1 + (20.0 * offset.abs() / time.max(1e-9)).min(60.0) as usize);
            let sign = if offset < 0.0 { "" } else { "+" };
            let time = self.numbers.plain(time, decimals);
            let offset = self.numbers.plain(offset, decimals);
            _ = writeln!(text, " {time:>17} ({sign}{offset}) {bar}");
        }
        _ = writeln!(text, "\n{indent}# Final result:");
        text
    }

    fn rows(&self, table: &Table, time: Option<Duration>) -> String {
        if let Some(metrics) = &self.metric_only {
            return metric_only::rows(self, metrics, table, time);
        }
        let has_cgroups = table.events.iter().any(|event| event.cgroup.is_some());
        let unit_width = unit_width(table);
        let is_summary = self.marks_summary && self.intervals > 0;

        let mut text = String::new();
        let derived = table.derive(&self.metrics);
        for ((row, mut figures), derived) in table.rows.iter().zip(table.figures()).zip(derived) {
            let event = &table.events[row.event];
            if event.tag.is_some() {
                figures.clear();
            }
            for (index, outcome) in derived {
                figures.push(self.metrics[index].figure(&outcome));
            }
            let line = Line {
                time,
                row,
                event,
                cgroup: has_cgroups.then_some(event.cgroup.as_deref().unwrap_or_default()),
                figures: &figures,
            };
            text += &match &self.syntax {
                Syntax::Text => line.text(&self.numbers, unit_width),
                Syntax::Separated(separator) => line.separated(separator, is_summary),
                Syntax::Json => line.json(),
            };
            text += "\n";
        }
        text
    }
}

fn unit_width(table: &Table) -> usize {
    let widths = table.events.iter().map(|event| event.unit.len());
    widths.fold("unit".len(), usize::max)
}

#[cfg(test)]
mod tests {
    use counts::{Event, Place, Row, Value};

    use super::*;

    fn print(syntax: Syntax) -> Vec<String> {
        print_with(syntax, None)
    }

    /// Hardware counts with multiplexing, which a virtual machine cannot produce.
    fn multiplexed() -> Table {
        let mut table = Table {
            events: Vec::new(),
            rows: Vec::new(),
            elapsed: Duration::ZERO,
        };
        for (name, config, value, running) in [
            ("cycles", 0, Value::Counted(4e6), 500),
            ("instructions", 1, Value::Counted(5e6), 1000),
            ("branches", 4, Value::Counted(2e5), 1000),
            ("branch-misses", 5, Value::Counted(3e3), 1000),
            ("ref-cycles", 9, Value::NotCounted, 0),
        ] {
            table.rows.push(Row {
                value,
                enabled: 1000,
                running,
                ..Row::new(table.events.len(), Place::Whole)
            });
            table.events.push(Event {
                name: name.into(),
                attr: perfdata::EventAttr {
                    config,
                    ..Default::default()
                },
                ..Event::default()
            });
        }
        table
    }

    fn print_with(syntax: Syntax, metric_only: Option<Vec<&'static Metric>>) -> Vec<String> {
        let printer = Printer {
            out: Box::new(io::sink()),
            syntax,
            numbers: Numbers {
                thousands: ",".into(),
                point: ".".into(),
            },
            aggregation: Aggregation::Whole,
            marks_summary: false,
            clears_screen: false,
            lists_runs: false,
            shows_raw: false,
            metric_only,
            metrics: Vec::new(),
            draws_tree: false,
            intervals: 0,
        };
        let text = printer.rows(&multiplexed(), None);
        text.lines()
            .map(|line| line.trim_end().to_owned())
            .collect()
    }

    #[test]
    fn text() {
        let expected = [
            &format!("         4,000,000      cycles{:63}(50.00%)", ""),
            "         5,000,000      instructions                     #    1.25  insn per cycle",
            "           200,000      branches",
            "             3,000      branch-misses                    #    1.50% of all branches",
            &format!("     <not counted>      ref-cycles{:52}(0.00%)", ""),
        ];
        assert_eq!(print(Syntax::Text), expected);
    }

    #[test]
    fn only_the_figures() {
        let all = print_with(Syntax::Separated(";".into()), Some(Vec::new()));
        assert_eq!(
            all,
            [
                "cycles_frequency;insn_per_cycle;branch_frequency;branch_miss_rate;",
                ";1.25;;1.50;"
            ]
        );
        let asked = Some(vec![Metric::named("insn_per_cycle").unwrap()]);
        assert_eq!(
            print_with(Syntax::Json, asked.clone()),
            [r#"{"insn_per_cycle" : "1.25"}"#]
        );
        assert_eq!(
            print_with(Syntax::Text, asked),
            ["     insn_per_cycle", "               1.25"]
        );
    }

    #[test]
    fn separated_fields_and_json() {
        let lines = print(Syntax::Separated(";".into()));
        assert_eq!(
            lines[..2],
            [
                "4000000;;cycles;500;50.00;;",
                "5000000;;instructions;1000;100.00;1.25;insn per cycle"
            ]
        );
        assert_eq!(lines[4], "<not counted>;;ref-cycles;0;0.00;;");
        let objects: Vec<serde_json::Value> = print(Syntax::Json)
            .iter()
            .map(|line| line.parse().unwrap())
            .collect();
        assert_eq!(objects[0]["pcnt-running"], 50.0);
        assert_eq!(objects[3]["metric-value"], 1.5);
    }
}
