//! `--metric-only`: a line for each place, with the figures as its columns.

use std::collections::BTreeMap;
use std::time::Duration;

use counts::{Derived, Figure, Metric, Place, Row, Table};

use super::labels::{JsonObject, PlaceLabel, timestamp};
use super::{Printer, Syntax};

const MIN_WIDTH: usize = 18;

/// The event in whose row a figure stands, and for one from a table, its index among those.
type Source = (usize, Option<usize>);

struct Column {
    source: Source,
    heading: String,
}

struct Line<'a> {
    /// Any row of the place.
    row: &'a Row,
    figures: BTreeMap<Source, Figure>,
}

struct Cell<'a> {
    heading: &'a str,
    value: Option<String>,
}

pub(super) fn rows(
    printer: &Printer,
    asked: &[&'static Metric],
    table: &Table,
    time: Option<Duration>,
) -> String {
    let mut columns = Vec::new();
    if !asked.is_empty() || printer.metrics.is_empty() {
        columns = plain_columns(asked, table);
    }
    columns.extend(derived_columns(&printer.metrics, table));
    let is_text_total = time.is_none() && printer.syntax == Syntax::Text;
    let wants_heading = is_text_total || printer.wants_heading();

    let mut text = String::new();
    for line in lines(&printer.metrics, table) {
        let figures = columns.iter().map(|column| Cell {
            heading: &column.heading,
            value: line
                .figures
                .get(&column.source)
                .map(|figure| number(printer, figure)),
        });
        if printer.syntax == Syntax::Json {
            let mut object = JsonObject::labelled(time, line.row);
            for cell in figures {
                object.string(cell.heading, cell.value.as_deref().unwrap_or("none"));
            }
            text += &(object.finish() + "\n");
            continue;
        }

        let mut cells = labels(printer, line.row, time);
        cells.extend(figures);
        if text.is_empty() && wants_heading {
            text += &join(&printer.syntax, &cells, |cell| cell.heading);
        }
        text += &join(&printer.syntax, &cells, |cell| {
            cell.value.as_deref().unwrap_or_default()
        });
    }
    text
}

/// In text, an estimate is marked.
fn number(printer: &Printer, figure: &Figure) -> String {
    let number = printer.numbers.figure(figure);
    if printer.syntax == Syntax::Text && figure.caveat.is_some() && !figure.value.is_nan() {
        return format!("~{number}");
    }
    number
}

fn derived_columns(metrics: &[Derived], table: &Table) -> Vec<Column> {
    let mut columns = Vec::new();
    for (index, metric) in metrics.iter().enumerate() {
        let mut cgroups = Vec::new();
        for (event, anchor) in table.events.iter().enumerate() {
            if anchor.tag == Some(metric.anchor) && !cgroups.contains(&&anchor.cgroup) {
                cgroups.push(&anchor.cgroup);
                let mut words = vec![metric.heading()];
                words.extend(anchor.cgroup.clone());
                columns.push(Column {
                    source: (event, Some(index)),
                    heading: words.join(" "),
                });
            }
        }
    }
    columns
}

/// They follow from the events alone, so that every interval has the same ones.
fn plain_columns(asked: &[&'static Metric], table: &Table) -> Vec<Column> {
    let mut columns = Vec::new();
    for (index, event) in table.events.iter().enumerate() {
        let Some(metric) = Metric::of_event(&event.name) else {
            continue;
        };
        if event.tag.is_some() || !asked.is_empty() && !asked.contains(&metric) {
            continue;
        }
        let mut words = vec![metric.name];
        if event.name.contains([':', '/']) {
            words.push(&event.name);
        }
        words.extend(event.cgroup.as_deref());
        columns.push(Column {
            source: (index, None),
            heading: words.join(" "),
        });
    }
    columns
}

fn lines<'a>(metrics: &[Derived], table: &'a Table) -> impl Iterator<Item = Line<'a>> {
    let mut lines: BTreeMap<&Place, Line> = BTreeMap::new();
    for ((row, figures), derived) in table
        .rows
        .iter()
        .zip(table.figures())
        .zip(table.derive(metrics))
    {
        let line = lines.entry(&row.place).or_insert_with(|| Line {
            row,
            figures: BTreeMap::new(),
        });
        if let Some(figure) = figures.into_iter().next() {
            line.figures
                .insert((row.event, None), figure.without_prefix());
        }
        for (index, outcome) in derived {
            line.figures
                .insert((row.event, Some(index)), metrics[index].figure(&outcome));
        }
    }
    lines.into_values()
}

fn labels<'a>(printer: &Printer, row: &Row, time: Option<Duration>) -> Vec<Cell<'a>> {
    let mut cells = Vec::new();
    if let Some(time) = time {
        cells.push(Cell {
            heading: "time",
            value: Some(timestamp(time)),
        });
    } else if printer.intervals > 0 {
        cells.push(Cell {
            heading: "time",
            value: Some("summary".into()),
        });
    }
    if let Some(label) = PlaceLabel::of(row) {
        cells.push(Cell {
            heading: label.key,
            value: Some(label.name),
        });
        if let Some(cpus) = label.cpus {
            cells.push(Cell {
                heading: "cpus",
                value: Some(cpus.to_string()),
            });
        }
    }
    cells
}

/// One line, with what `content` takes from each cell.
fn join<'a>(syntax: &Syntax, cells: &'a [Cell], content: impl Fn(&'a Cell) -> &'a str) -> String {
    let mut text = String::new();
    for cell in cells {
        let width = cell.heading.len().max(MIN_WIDTH);
        text += &match syntax {
            Syntax::Separated(separator) => format!("{}{separator}", content(cell)),
            _ => format!(" {:>width$}", content(cell)),
        };
    }
    text + "\n"
}
