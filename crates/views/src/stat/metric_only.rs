//! `--metric-only`: a line for each place, with the figures as its columns.

use std::collections::BTreeMap;
use std::time::Duration;

use counts::{Figure, Metric, Place, Row, Table};

use super::labels::{JsonObject, PlaceLabel, timestamp};
use super::numbers::decimals;
use super::{Printer, Syntax};

const MIN_WIDTH: usize = 18;

struct Column {
    event: usize,
    heading: String,
}

struct Line<'a> {
    /// Any row of the place.
    row: &'a Row,
    /// By event.
    figures: Vec<Option<Figure>>,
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
    let columns = columns(asked, table);
    let is_text_total = time.is_none() && printer.syntax == Syntax::Text;
    let wants_heading = is_text_total || printer.wants_heading();

    let mut text = String::new();
    for line in lines(table) {
        let figures = columns.iter().map(|column| Cell {
            heading: &column.heading,
            value: line.figures[column.event]
                .map(|figure| printer.numbers.plain(figure.value, decimals(figure.style))),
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

/// They follow from the events alone, so that every interval has the same ones.
fn columns(asked: &[&'static Metric], table: &Table) -> Vec<Column> {
    let mut columns = Vec::new();
    for (index, event) in table.events.iter().enumerate() {
        let Some(metric) = Metric::of_event(&event.name) else {
            continue;
        };
        if !asked.is_empty() && !asked.contains(&metric) {
            continue;
        }
        let mut words = vec![metric.name];
        if event.name.contains([':', '/']) {
            words.push(&event.name);
        }
        words.extend(event.cgroup.as_deref());
        columns.push(Column {
            event: index,
            heading: words.join(" "),
        });
    }
    columns
}

fn lines(table: &Table) -> impl Iterator<Item = Line<'_>> {
    let mut lines: BTreeMap<&Place, Line> = BTreeMap::new();
    for (row, figures) in table.rows.iter().zip(table.figures()) {
        let line = lines.entry(&row.place).or_insert_with(|| Line {
            row,
            figures: vec![None; table.events.len()],
        });
        line.figures[row.event] = figures.first().map(|figure| figure.without_prefix());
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
