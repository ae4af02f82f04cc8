//! The text of a table's lines, in columns that are fitted to the screen.

use profile::Weight;
use ratatui::prelude::{Line, Span};
use views::number::percent;
use views::report::{Column, FrameKey, GraphKind, GraphValue, Key, Measure, RowId, Table, Totals};

use super::outline::{Entry, Kind};
use super::paint;
use super::scene::Scene;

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
    key: Option<usize>,
    width: usize,
}

pub struct TableText<'a> {
    scene: &'a Scene,
    table: &'a Table,
    columns: Vec<Fitted<'a>>,
    width: usize,
}

fn holds_names(column: &Column) -> bool {
    matches!(
        column.key(),
        Some(Key::Frame(FrameKey::Symbol | FrameKey::Address, _))
    )
}

impl<'a> TableText<'a> {
    pub fn new(
        scene: &'a Scene,
        table: &'a Table,
        entries: &[Entry],
        width: usize,
    ) -> TableText<'a> {
        let (all, layout) = (&scene.spec.columns, &scene.subject.layout);
        let rows = entries
            .iter()
            .filter(|entry| entry.depth == 0)
            .take(ROWS_MEASURED);
        let natural = |(index, column): (usize, &'a Column)| {
            let (key, heading) = (
                column.key().and_then(|key| all.index_of(key)),
                all.heading(column).len(),
            );
            let width = match (column, key) {
                (Column::Measure(measure), _) => {
                    let widest = |total: &Weight| match measure {
                        Measure::Samples => total.samples.to_string().len(),
                        Measure::Period => total.period.to_string().len(),
                        _ => "100.00%".len(),
                    };
                    let each = table.totals.iter().map(widest).max().unwrap_or(0);
                    each.max(heading / table.events.len().max(1))
                }
                (_, Some(key)) => rows
                    .clone()
                    .map(|entry| table.cell(entry.row, key).width())
                    .fold(heading, usize::max),
                (_, None) => heading,
            };
            Fitted {
                column,
                key,
                width: layout
                    .widths
                    .get(index)
                    .copied()
                    .filter(|it| *it > 0)
                    .unwrap_or(width),
            }
        };
        let columns = all.shown.iter().enumerate().map(natural).collect();
        let mut text = TableText {
            scene,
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
        let limit = |column: &Fitted, cap: usize| match column.column.key() {
            None => self.full_width(column),
            Some(key) if holds_names(column.column) || *key == Key::Trace => {
                column.width.min(cap * NAME_SHARE)
            }
            Some(_) => column.width.min(cap + 8),
        };
        let room = (self.width + GAP.len())
            .saturating_sub(SIGN_WIDTH + 1 + GAP.len() * self.columns.len());
        let used = |cap| {
            self.columns
                .iter()
                .map(|column| limit(column, cap))
                .sum::<usize>()
        };
        let cap = (1..=self.width)
            .take_while(|&cap| used(cap) <= room)
            .last()
            .unwrap_or(1);
        let (spare, widths) = (
            room.saturating_sub(used(cap)),
            self.columns.iter().map(|column| limit(column, cap)),
        );
        let widths: Vec<usize> = widths.collect();
        self.columns
            .iter_mut()
            .zip(widths)
            .filter(|(it, _)| it.key.is_some())
            .for_each(|(it, width)| it.width = width);
        if let Some(last) = self.columns.last_mut().filter(|last| last.key.is_some()) {
            last.width += spare;
        }
    }

    pub fn headings(&self) -> Line<'static> {
        let all = &self.scene.spec.columns;
        let heading = |column: &Fitted| match column.key {
            Some(_) => paint::fit(all.heading(column.column), column.width),
            None => format!(
                "{:>1$}",
                all.heading(column.column),
                self.full_width(column).min(self.width)
            ),
        };
        let parts: Vec<String> = if self.scene.subject.layout.hierarchy {
            let keys = all
                .keys
                .iter()
                .map(|key| Column::Key(key.clone()).heading().trim().to_owned());
            let measures = self.columns.iter().filter(|column| column.key.is_none());
            measures
                .map(heading)
                .chain([keys.collect::<Vec<_>>().join(" / ")])
                .collect()
        } else {
            self.columns.iter().map(heading).collect()
        };
        Line::styled(
            format!("{:SIGN_WIDTH$} {}", "", parts.join(GAP)),
            paint::heading(),
        )
    }

    /// `outdent` is how many levels of a deep call graph lie off the screen's left edge.
    pub fn line(&self, entry: &Entry, outdent: usize) -> Line<'static> {
        let sign = entry
            .is_open
            .map_or(' ', |is_open| if is_open { '-' } else { '+' });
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
                    Some((weight, parent)) => self.call_figure(*weight, *parent),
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

    fn call_figure(&self, weight: Weight, parent: u64) -> Span<'static> {
        let style = self.scene.subject.layout.graph;
        let whole = if style.kind == GraphKind::Fractal {
            parent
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
                    let (value, width) = (totals.get(*measure), width + usize::from(index > 0));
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
            (_, key) => line.extend(
                key.map(|key| Span::raw(self.cell(row, key, width, holds_names(column.column)))),
            ),
        }
    }

    fn cell(&self, row: RowId, key: usize, width: usize, is_name: bool) -> String {
        let cell = self.table.cell(row, key);
        let level = cell
            .level
            .map(|level| format!("[{level}] "))
            .unwrap_or_default();
        let fit = if is_name { paint::fit_name } else { paint::fit };
        paint::fit(
            &(level.clone() + &fit(&cell.text, width.saturating_sub(level.len()))),
            width,
        )
    }
}
