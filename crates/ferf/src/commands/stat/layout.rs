//! Counts as text, separated fields or JSON, column for column as perf 6.1 prints them.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use base::text::printable;
use record::counting::{Figure, Grain, Metric, Place, Row, Spread, Style, Table, Value};
use record::event::Event;
use sys::workload::Ended;

use super::numbers::Numbers;

/// The width of `# 1.23  insn per cycle`, and of the space where there is no figure.
const FIGURE_WIDTH: usize = 35;
const INTERVALS_PER_HEADING: u64 = 25;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Syntax {
    Text,
    Separated(String),
    Json,
}

pub struct Printer {
    pub out: Box<dyn Write>,
    pub syntax: Syntax,
    pub numbers: Numbers,
    pub grain: Grain,
    /// Totals after intervals have `summary` where those have the time.
    pub marks_summary: bool,
    pub clears_screen: bool,
    pub lists_runs: bool,
    pub shows_raw: bool,
    /// With `--metric-only`: the metrics that were asked for, or none for all.
    pub only_figures: Option<Vec<&'static Metric>>,
    pub intervals: u64,
}

/// A row with all that is printed beside it.
struct Line<'a> {
    time: Option<Duration>,
    row: &'a Row,
    event: &'a Event,
    figures: &'a [Figure],
}

impl Line<'_> {
    /// The count in the event's unit and the decimals that suit it, or why there is none.
    fn value(&self) -> Result<(f64, usize), &'static str> {
        let scale = self.event.scale.unwrap_or(1.0);
        match self.row.value {
            Value::Counted(count) => Ok((count * scale, if scale.fract() == 0.0 { 0 } else { 2 })),
            Value::NotCounted => Err("<not counted>"),
            Value::NotSupported => Err("<not supported>"),
        }
    }

    fn percent_running(&self) -> f64 {
        let Row {
            running, enabled, ..
        } = *self.row;
        if running >= enabled {
            100.0
        } else {
            100.0 * running as f64 / enabled as f64
        }
    }
}

/// The place's key in JSON, its name, and whether the number of its CPUs follows.
pub fn describe(place: &Place) -> Option<(&'static str, String, bool)> {
    Some(match place {
        Place::Whole => return None,
        Place::Cpu(cpu) => ("cpu", format!("CPU{cpu}"), false),
        Place::Core { socket, die, core } => ("core", format!("S{socket}-D{die}-C{core}"), true),
        Place::Cache {
            socket,
            die,
            level,
            id,
        } => ("cache", format!("S{socket}-D{die}-L{level}-ID{id}"), true),
        Place::Cluster {
            socket,
            die,
            cluster,
        } => ("cluster", format!("S{socket}-D{die}-CLS{cluster}"), true),
        Place::Die { socket, die } => ("die", format!("S{socket}-D{die}"), true),
        Place::Socket(socket) => ("socket", format!("S{socket}"), true),
        Place::Node(node) => ("node", format!("N{node}"), true),
        Place::Thread { tid, name } => ("thread", format!("{}-{tid}", printable(name)), false),
    })
}

pub fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The members that say when and where.
pub fn json_labels(time: Option<Duration>, row: &Row) -> Vec<(&'static str, String)> {
    let mut labels =
        Vec::from_iter(time.map(|time| ("interval", timestamp(time).trim_start().to_owned())));
    if let Some((key, name, has_cpus)) = describe(&row.place) {
        labels.push((
            key,
            json_string(if key == "cpu" {
                &name["CPU".len()..]
            } else {
                &name
            }),
        ));
        labels.extend(has_cpus.then(|| ("counters", row.cpus.to_string())));
    }
    labels
}

pub fn timestamp(time: Duration) -> String {
    format!("{:6}.{:09}", time.as_secs(), time.subsec_nanos())
}

pub fn decimals(style: Style) -> usize {
    if matches!(style, Style::Rate | Style::FinePercent) {
        3
    } else {
        2
    }
}

impl Printer {
    pub fn interval(&mut self, time: Duration, table: &Table) -> io::Result<()> {
        let mut text = String::from(if self.clears_screen {
            "\x1b[H\x1b[2J"
        } else {
            ""
        });
        if self.syntax == Syntax::Text && self.only_figures.is_none() && self.wants_heading() {
            let place = match self.grain {
                Grain::Whole => "",
                Grain::Cpu => " CPU       ",
                Grain::Core => " core            cpus",
                Grain::Cache(_) => " cache            cpus",
                Grain::Cluster => " cluster          cpus",
                Grain::Die => " die          cpus",
                Grain::Socket => " socket cpus",
                Grain::Node => " node   cpus",
                Grain::Thread => "             comm-pid     ",
            };
            _ = writeln!(
                text,
                "#           time{place}             counts {:>1$} events",
                "unit",
                unit_width(table)
            );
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
        usage: Option<Ended>,
    ) -> io::Result<()> {
        let mut text = String::new();
        for row in table.rows.iter().filter(|_| self.shows_raw) {
            let (name, count) = (&table.events[row.event].name, row.counted().unwrap_or(0.0));
            _ = writeln!(text, "{name}: {count:.0} {} {}", row.enabled, row.running);
        }
        if self.syntax == Syntax::Text {
            let count = if runs.is_empty() {
                String::new()
            } else {
                format!(" ({} runs)", runs.len())
            };
            _ = writeln!(text, "\n Performance counter stats for {subject}{count}:\n");
        }
        text += &self.rows(table, None);
        if self.syntax == Syntax::Text {
            text += if table.events.is_empty() { "" } else { "\n" };
            text += &if runs.is_empty() {
                self.times(table.elapsed, usage)
            } else {
                self.mean_time(runs)
            };
            text += "\n\n";
        }
        self.out.write_all(text.as_bytes())
    }

    pub fn wants_heading(&self) -> bool {
        match self.syntax {
            Syntax::Text => {
                self.clears_screen || self.intervals.is_multiple_of(INTERVALS_PER_HEADING)
            }
            _ => self.intervals == 0,
        }
    }

    fn times(&self, elapsed: Duration, usage: Option<Ended>) -> String {
        let seconds =
            |time: Duration| format!(" {:>17} seconds", self.numbers.plain(time.as_secs_f64(), 9));
        let usage = usage.map(|used| {
            format!(
                "\n\n{} user\n{} sys\n",
                seconds(used.user_time),
                seconds(used.system_time)
            )
        });
        format!(
            "{} time elapsed{}",
            seconds(elapsed),
            usage.unwrap_or_default()
        )
    }

    fn mean_time(&self, runs: &[Duration]) -> String {
        let times: Vec<f64> = runs.iter().map(Duration::as_secs_f64).collect();
        let spread = Spread::of(&times);
        // Enough for three digits of the error.
        let decimals = 2 + (-spread.error.log10()).ceil().clamp(0.0, 7.0) as usize;
        let number = |value| self.numbers.plain(value, decimals);
        let mut text = String::new();
        if self.lists_runs {
            let indent = " ".repeat(16 - decimals);
            _ = writeln!(text, "{indent}# Table of individual measurements:");
            for &time in &times {
                let offset = time - spread.mean;
                let bar = "#".repeat(1 + (20.0 * offset.abs() / time.max(1e-9)).min(60.0) as usize);
                let sign = if offset < 0.0 { "" } else { "+" };
                _ = writeln!(
                    text,
                    " {:>17} ({sign}{}) {bar}",
                    number(time),
                    number(offset)
                );
            }
            _ = writeln!(text, "\n{indent}# Final result:");
        }
        let (mean, error) = (number(spread.mean), number(spread.error));
        format!(
            "{text} {mean:>17} +- {error} seconds time elapsed{}",
            self.spread(Some(spread.percent()))
        )
    }

    fn spread(&self, percent: Option<f64>) -> String {
        let shown = percent.filter(|&percent| percent > 0.0);
        shown
            .map(|percent| format!("  ( +-{:>6}% )", self.numbers.plain(percent, 2)))
            .unwrap_or_default()
    }

    fn rows(&self, table: &Table, time: Option<Duration>) -> String {
        if let Some(metrics) = &self.only_figures {
            return super::figures_only::rows(self, metrics, table, time);
        }
        let has_cgroups = table.events.iter().any(|event| event.cgroup.is_some());
        let unit_width = unit_width(table);
        let mut text = String::new();
        for (row, figures) in table.rows.iter().zip(table.figures()) {
            let line = Line {
                time,
                row,
                event: &table.events[row.event],
                figures: &figures,
            };
            let cgroup = has_cgroups.then(|| line.event.cgroup.as_deref().unwrap_or_default());
            text += &match &self.syntax {
                Syntax::Text => self.text(&line, cgroup, unit_width),
                Syntax::Separated(separator) => self.separated(&line, cgroup, separator),
                Syntax::Json => json(&line, cgroup),
            };
            text += "\n";
        }
        text
    }

    fn text(&self, line: &Line, cgroup: Option<&str>, unit_width: usize) -> String {
        let mut start = line
            .time
            .map(|time| timestamp(time) + " ")
            .unwrap_or_default();
        if let Some((_, name, has_cpus)) = describe(&line.row.place) {
            _ = match &line.row.place {
                Place::Thread { tid, name } => write!(start, "{:>16}-{tid:<8} ", printable(name)),
                Place::Cache { .. } | Place::Cluster { .. } => write!(start, "{name:<16} "),
                Place::Core { .. } => write!(start, "{name:<15} "),
                Place::Die { .. } => write!(start, "{name:<12} "),
                Place::Cpu(_) => write!(start, "{name:<10} "),
                _ => write!(start, "{name:<6} "),
            };
            start.extend(has_cpus.then(|| format!("{:4} ", line.row.cpus)));
        }
        let (value, name_width) = match line.value() {
            Ok((value, decimals)) => (self.numbers.grouped(value, decimals), 32),
            Err(reason) => (reason.to_owned(), 25),
        };
        let Event { unit, name, .. } = line.event;
        let mut text = format!("{start}{value:>18} {unit:<unit_width$} {name:<name_width$}");
        text.extend(cgroup.map(|name| format!(" {name}")));
        let indent = text.chars().count() - start.chars().count();
        for (index, figure) in line.figures.iter().enumerate() {
            let number = self.numbers.plain(figure.value, decimals(figure.style));
            let number = match figure.style {
                Style::Rate => format!("{number:>8}"),
                Style::Ratio => format!("{number:>7} "),
                Style::Percent => format!("{number:>7}%"),
                Style::FinePercent => format!("{number:>8} %"),
            };
            text.extend((index > 0).then(|| format!("\n{start}{:indent$}", "")));
            _ = write!(
                text,
                "{:<FIGURE_WIDTH$}",
                format!(" # {number} {}", figure.unit)
            );
        }
        text.extend(line.figures.is_empty().then(|| " ".repeat(FIGURE_WIDTH)));
        text += &self.spread(line.row.spread);
        if line.row.running < line.row.enabled {
            _ = write!(
                text,
                "  ({}%)",
                self.numbers.plain(line.percent_running(), 2)
            );
        }
        text
    }

    fn separated(&self, line: &Line, cgroup: Option<&str>, separator: &str) -> String {
        let summary = self.marks_summary && self.intervals > 0;
        let mut fields = Vec::from_iter(
            line.time
                .map(timestamp)
                .or(summary.then(|| format!("{:>16}", "summary"))),
        );
        if let Some((_, name, has_cpus)) = describe(&line.row.place) {
            fields.push(name);
            fields.extend(has_cpus.then(|| line.row.cpus.to_string()));
        }
        let labels = fields.len();
        fields.push(
            line.value()
                .map_or_else(str::to_owned, |(value, decimals)| {
                    format!("{value:.decimals$}")
                }),
        );
        fields.extend(
            [&*line.event.unit, &line.event.name]
                .into_iter()
                .chain(cgroup)
                .map(str::to_owned),
        );
        fields.extend(line.row.spread.map(|percent| format!("{percent:.2}%")));
        fields.extend([
            line.row.running.to_string(),
            format!("{:.2}", line.percent_running()),
        ]);
        let figure = |figure: &Figure| {
            format!(
                "{:.*}{separator}{}",
                decimals(figure.style),
                figure.value,
                figure.unit
            )
        };
        let mut figures = line.figures.iter().map(figure);
        let mut text =
            fields.join(separator) + separator + &figures.next().unwrap_or(separator.into());
        // A further figure has a line of its own, with the count's fields empty.
        fields[labels..].fill(String::new());
        text.extend(
            figures.map(|figure| format!("\n{}{separator}{figure}", fields.join(separator))),
        );
        text
    }
}

fn unit_width(table: &Table) -> usize {
    table
        .events
        .iter()
        .map(|event| event.unit.len())
        .fold("unit".len(), usize::max)
}

fn json(line: &Line, cgroup: Option<&str>) -> String {
    let (string, labels) = (json_string, json_labels(line.time, line.row));
    let mut counts = vec![
        (
            "counter-value",
            string(
                &line
                    .value()
                    .map_or_else(str::to_owned, |(value, _)| format!("{value:.6}")),
            ),
        ),
        ("unit", string(&line.event.unit)),
        ("event", string(&line.event.name)),
    ];
    counts.extend(cgroup.map(|name| ("cgroup", string(name))));
    counts.extend(
        line.row
            .spread
            .map(|percent| ("variance", format!("{percent:.2}"))),
    );
    counts.push(("event-runtime", line.row.running.to_string()));
    counts.push(("pcnt-running", format!("{:.2}", line.percent_running())));
    let object = |counts: &[(&str, String)], figure: Option<&Figure>| {
        let (value, unit) = figure.map_or((0.0, ""), |figure| (figure.value, figure.unit));
        let figure = [
            ("metric-value", format!("{value:.6}")),
            ("metric-unit", string(unit)),
        ];
        let members = labels
            .iter()
            .chain(counts)
            .chain(&figure)
            .map(|(key, value)| format!("\"{key}\" : {value}"));
        format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
    };
    let further = line
        .figures
        .iter()
        .skip(1)
        .map(|figure| format!("\n{}", object(&[], Some(figure))));
    object(&counts, line.figures.first()) + &further.collect::<String>()
}

#[cfg(test)]
mod tests {
    use record::event::Catalog;

    use super::*;

    fn print(syntax: Syntax) -> Vec<String> {
        print_with(syntax, None)
    }

    /// Hardware counts with multiplexing, which a virtual machine cannot produce.
    fn print_with(syntax: Syntax, only_figures: Option<Vec<&'static Metric>>) -> Vec<String> {
        let catalog = Catalog::new(&sys::sysfs::Sysfs::at("/nowhere"), None);
        let events = catalog
            .parse("cycles,instructions,branches,branch-misses,ref-cycles")
            .unwrap();
        let counts = [(4e6, 500), (5e6, 1000), (2e5, 1000), (3e3, 1000), (0.0, 0)];
        let row = |(event, (count, running)): (usize, (f64, u64))| {
            let value = if running > 0 {
                Value::Counted(count)
            } else {
                Value::NotCounted
            };
            Row {
                event,
                place: Place::Whole,
                cpus: 1,
                value,
                enabled: 1000,
                running,
                spread: None,
            }
        };
        let table = Table {
            events,
            rows: counts.into_iter().enumerate().map(row).collect(),
            elapsed: Duration::ZERO,
        };
        let printer = Printer {
            out: Box::new(io::sink()),
            syntax,
            numbers: Numbers {
                thousands: ",".into(),
                point: ".".into(),
            },
            grain: Grain::Whole,
            marks_summary: false,
            clears_screen: false,
            lists_runs: false,
            shows_raw: false,
            only_figures,
            intervals: 0,
        };
        printer
            .rows(&table, None)
            .lines()
            .map(|line| line.trim_end().to_owned())
            .collect()
    }

    #[test]
    fn text() {
        let expected = [
            "         4,000,000      cycles                                                               (50.00%)",
            "         5,000,000      instructions                     #    1.25  insn per cycle",
            "           200,000      branches",
            "             3,000      branch-misses                    #    1.50% of all branches",
            "     <not counted>      ref-cycles                                                    (0.00%)",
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
