//! The text of a table's lines, in columns that are fitted to the screen.

use ratatui::prelude::{Line, Span};
use views::number::percent;
use views::report::{Column, GraphKind, GraphValue, Key, Measure, RowId, Table, Totals};

use crate::outline::{CallWeight, Entry, Kind};
use crate::paint;
use crate::state::BrowserState;

const GAP: &str = "  ";
/// The sign that says whether a line is open.
const SIGN_WIDTH: usize = 1;
const INDENT: usize = 2;
/// So many of the first rows decide on the widths, so that a rare long name does not.
const ROWS_MEASURED: usize = 200;
/// How much more of a narrow screen a column of functions gets than another.
const NAME_SHARE: usize = 4;

struct Fitted<'a> {
    column: &'a Column,
    /// Its index among the sort keys. A column of figures has none.
    key: Option<usize>,
    width: usize,
}

pub struct TableText<'a> {
    state: &'a BrowserState,
    table: &'a Table,
    columns: Vec<Fitted<'a>>,
    width: usize,
}

fn holds_names(column: &Column) -> bool {
    column.key().is_some_and(Key::holds_names)
}

/// As wide as its heading and its cells need.
fn measure_column<'a>(
    state: &BrowserState,
    table: &Table,
    entries: &[Entry],
    column: &'a Column,
) -> Fitted<'a> {
    let all = &state.spec.columns;
    let key = column.key().and_then(|key| all.index_of(key));
    let mut width = all.heading(column).len();
    if let Column::Measure(measure) = column {
        // The heading stands over the figures of all events.
        width /= table.events.len().max(1);
        for total in &table.totals {
            width = width.max(match measure {
                Measure::Samples => total.samples.to_string().len(),
                Measure::Period => total.period.to_string().len(),
                _ => "100.00%".len(),
            });
        }
    } else if let Some(key) = key {
        let rows = entries.iter().filter(|entry| entry.depth == 0);
        for entry in rows.take(ROWS_MEASURED) {
            width = width.max(table.cell(entry.row, key).width());
        }
    }
    Fitted { column, key, width }
}

impl<'a> TableText<'a> {
    pub fn new(
        state: &'a BrowserState,
        table: &'a Table,
        entries: &[Entry],
        width: usize,
    ) -> TableText<'a> {
        let mut columns = Vec::new();
        for (index, column) in state.spec.columns.shown.iter().enumerate() {
            let mut fitted = measure_column(state, table, entries, column);
            if let Some(&given @ 1..) = state.subject.layout.widths.get(index) {
                fitted.width = given;
            }
            columns.push(fitted);
        }
        let mut text = TableText {
            state,
            table,
            columns,
            width,
        };
        text.squeeze();
        text
    }

    fn full_width(&self, column: &Fitted) -> usize {
        if column.key.is_some() {
            column.width
        } else {
            (column.width + 1) * self.table.events.len() - 1
        }
    }

    /// Narrows the widest columns until all fit. What is left over goes to the last.
    fn squeeze(&mut self) {
        let margins = SIGN_WIDTH + 1 + GAP.len() * self.columns.len();
        let room = (self.width + GAP.len()).saturating_sub(margins);
        let mut cap = 1;
        while cap < self.width && self.total_width(cap + 1) <= room {
            cap += 1;
        }

        let spare = room.saturating_sub(self.total_width(cap));
        for index in 0..self.columns.len() {
            if self.columns[index].key.is_some() {
                self.columns[index].width = self.capped_width(&self.columns[index], cap);
            }
        }
        if let Some(last) = self.columns.last_mut()
            && last.key.is_some()
        {
            last.width += spare;
        }
    }

    fn total_width(&self, cap: usize) -> usize {
        self.columns
            .iter()
            .map(|column| self.capped_width(column, cap))
            .sum()
    }

    /// Figures are never cut.
    fn capped_width(&self, column: &Fitted, cap: usize) -> usize {
        match column.column.key() {
            None => self.full_width(column),
            Some(key) if key.is_wide() => column.width.min(cap * NAME_SHARE),
            Some(_) => column.width.min(cap + 8),
        }
    }

    pub fn headings(&self) -> Line<'static> {
        let all = &self.state.spec.columns;
        let is_hierarchy = self.state.subject.layout.hierarchy;
        let mut parts = Vec::new();
        for column in &self.columns {
            let heading = all.heading(column.column);
            if column.key.is_none() {
                let width = self.full_width(column).min(self.width);
                parts.push(format!("{heading:>width$}"));
            } else if !is_hierarchy {
                parts.push(paint::fit(heading, column.width));
            }
        }
        if is_hierarchy {
            let mut keys = Vec::new();
            for key in &all.keys {
                keys.push(Column::Key(key.clone()).heading().trim().to_owned());
            }
            parts.push(keys.join(" / "));
        }
        let text = format!("{:SIGN_WIDTH$} {}", "", parts.join(GAP));
        Line::styled(text, paint::heading())
    }

    /// `outdent` is how many levels of a deep call graph lie off the screen's left edge.
    pub fn line(&self, entry: &Entry, outdent: usize) -> Line<'static> {
        let sign = match entry.is_open {
            Some(true) => '-',
            Some(false) => '+',
            None => ' ',
        };
        let depth = if entry.depth == 0 {
            0
        } else {
            entry.depth.saturating_sub(outdent).max(1)
        };
        let mut line = Line::from(format!(
            "{}{sign} ",
            " ".repeat(INDENT * depth.min(self.width))
        ));
        match &entry.kind {
            Kind::Row => {
                for column in &self.columns {
                    self.column(&mut line, column, entry.row, self.table.numbers(entry.row));
                    line.push_span(GAP);
                }
            }
            Kind::Level { keys, numbers } => {
                for column in self.columns.iter().filter(|column| column.key.is_none()) {
                    self.column(&mut line, column, entry.row, numbers);
                    line.push_span(GAP);
                }
                for key in keys.clone() {
                    let width = self.width.saturating_sub(line.width());
                    line.push_span(self.cell(entry.row, key, width, true).trim().to_owned() + GAP);
                }
            }
            Kind::Call { name, weight, .. } => {
                // The rest of a run stands under the name of its first call.
                line.push_span(match weight {
                    Some(weight) => self.call_figure(*weight),
                    None => Span::raw(" ".repeat("99.99% ".len() - INDENT)),
                });
                line.push_span(paint::fit_name(
                    name,
                    self.width.saturating_sub(line.width()),
                ));
            }
        }
        line
    }

    fn call_figure(&self, call: CallWeight) -> Span<'static> {
        let weight = call.own;
        let style = self.state.subject.layout.graph;
        let whole = if style.kind == GraphKind::Fractal {
            call.parent_period
        } else {
            self.table.totals[0].period
        };
        let share = percent(weight.period, whole);
        let text = match style.value {
            GraphValue::Percent if share >= 99.995 => "100.0% ".into(),
            GraphValue::Percent => format!("{share:5.2}% "),
            GraphValue::Period => format!("{:6} ", weight.period),
            GraphValue::Count => format!("{:6} ", weight.samples),
        };
        Span::styled(text, paint::heat(share))
    }

    fn column(&self, line: &mut Line<'static>, column: &Fitted, row: RowId, numbers: &[Totals]) {
        let width = column.width.min(self.width);
        match (column.column, column.key) {
            (Column::Measure(measure), _) => {
                for (index, totals) in numbers.iter().enumerate() {
                    let value = totals.get(*measure);
                    let width = width + usize::from(index > 0);
                    let share = percent(value, self.table.whole(index, *measure));
                    line.push_span(match measure {
                        Measure::Samples | Measure::Period => Span::raw(format!("{value:width$}")),
                        _ => Span::styled(
                            format!("{:>width$}", format!("{share:.2}%")),
                            paint::heat(share),
                        ),
                    });
                }
            }
            (_, Some(key)) => {
                line.push_span(self.cell(row, key, width, holds_names(column.column)))
            }
            (_, None) => {}
        }
    }

    fn cell(&self, row: RowId, key: usize, width: usize, is_name: bool) -> String {
        let cell = self.table.cell(row, key);
        let level = cell
            .level
            .map(|level| format!("[{level}] "))
            .unwrap_or_default();
        let room = width.saturating_sub(level.len());
        let text = if is_name {
            paint::fit_name(&cell.text, room)
        } else {
            paint::fit(&cell.text, room)
        };
        paint::fit(&(level + &text), width)
    }
}
