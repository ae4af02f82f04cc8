//! A report in perf's `--stdio` layout.

use std::borrow::Cow;
use std::io::{self, Write};

use base::text::printable;
use perfdata::Events;
use profile::{Profile, Session};

use super::call_tree::CallGraphs;
use super::columns::{Column, End, FrameKey, Key, Measure};
use super::graph_text::{GraphKind, GraphStyle, GraphText};
use super::hierarchy::{Level, hierarchy};
use super::lanes::map_in_order;
use super::table::{RowId, Table, Totals};
use super::{Cell, Spec};
use crate::number::{self, percent};

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// No comment lines.
    pub quiet: bool,
    /// Even when quiet, each table has a line that names its events.
    pub keeps_titles: bool,
    pub separator: Option<String>,
    /// For the first columns; 0 leaves one as it is.
    pub widths: Vec<usize>,
    pub percent_limit: f64,
    pub graph: GraphStyle,
    pub hierarchy: bool,
    /// The user's sort keys start with the symbol.
    pub symbol_leads: bool,
    /// The most rows of a table.
    pub row_limit: Option<usize>,
}

const LEVEL_INDENT: usize = 3;
/// Rows are formatted side by side, in blocks of about this many.
const BLOCK_COST: usize = 4096;
const READ_AHEAD: usize = 128;

pub fn write(
    out: &mut dyn Write,
    session: &Session,
    profile: &Profile,
    spec: &Spec,
    layout: &Layout,
    lost: u64,
) -> io::Result<()> {
    let constants = constant_columns(spec);
    if !layout.quiet {
        constants.iter().try_for_each(|(_, name, value)| {
            writeln!(out, "# {name}: {}", printable(value.as_bytes()))
        })?;
        writeln!(out, "#\n# Total Lost Samples: {lost}\n#")?;
    }
    let is_constant =
        |column: &&Column| constants.iter().any(|(key, ..)| column.key() == Some(key));
    let shown: Vec<&Column> = spec
        .columns
        .shown
        .iter()
        .filter(|column| layout.hierarchy || !is_constant(column))
        .collect();
    for table in spec.tables(session, profile) {
        let least = layout.graph.threshold(table.totals[0].period);
        let is_shown = |row: &RowId| share(&table, table.numbers(*row)) >= layout.percent_limit;
        let rows: Vec<RowId> = table
            .rows
            .iter()
            .copied()
            .filter(is_shown)
            .take(layout.row_limit.unwrap_or(usize::MAX))
            .collect();
        let can_show = |row: &RowId| !matches!(least, super::Threshold::Period(least) if table.graph_period(*row) < least);
        let graphs = (spec.stack_depth > 0 && layout.graph.kind != GraphKind::None).then(|| {
            let rows: Vec<RowId> = rows.iter().copied().filter(can_show).collect();
            CallGraphs::new(
                profile,
                &session.catalog(),
                &table,
                &rows,
                spec,
                spec.call_order,
            )
        });
        let columns = shown
            .iter()
            .enumerate()
            .map(|(index, column)| Fitted::new(column, &table, spec, layout.widths.get(index)))
            .collect();
        let text = TableText {
            table: &table,
            spec,
            layout,
            columns,
            graphs,
        };
        if !layout.quiet {
            let total = table
                .totals
                .iter()
                .fold(0u64, |sum, total| sum.saturating_add(total.period));
            writeln!(
                out,
                "# {}\n# Event count (approx.): {total}\n#",
                title(&table, &session.header.events)
            )?;
        } else if layout.keeps_titles {
            writeln!(out, "{}", title(&table, &session.header.events))?;
        }
        if layout.hierarchy {
            text.write_hierarchy(out)?
        } else {
            text.write_flat(out, &rows)?
        }
        writeln!(out, "\n")?;
    }
    Ok(())
}

/// A filter that admits one value makes its column useless, unless no key would be left.
fn constant_columns(spec: &Spec) -> Vec<(Key, &'static str, &str)> {
    let lists = [
        (Key::Comm, "comm", &spec.selection.comms),
        (Key::OBJECT, "dso", &spec.selection.objects),
    ];
    let single = lists
        .into_iter()
        .filter(|(key, _, list)| list.len() == 1 && spec.columns.index_of(key).is_some());
    let constants: Vec<_> = single
        .map(|(key, name, list)| (key, name, list[0].as_str()))
        .collect();
    if constants.len() == spec.columns.keys.len() {
        Vec::new()
    } else {
        constants
    }
}

/// `Samples: 4K of event 'cycles'`
pub fn title(table: &Table, events: &Events) -> String {
    let (mut count, mut unit) = (
        table.totals.iter().map(|total| total.samples).sum::<u64>(),
        ' ',
    );
    for larger in ['K', 'M', 'G'] {
        if count > 1000 {
            (count, unit) = (count / 1000, larger);
        }
    }
    let names = table
        .events
        .iter()
        .map(|&event| printable(&events[event].name))
        .collect::<Vec<_>>()
        .join(", ");
    match &events[table.events[0]].group {
        _ if table.events.len() == 1 => format!("Samples: {count}{unit} of event '{names}'"),
        None => format!("Samples: {count}{unit} of events '{names}'"),
        Some((name, _)) => {
            let name = if name.is_empty() || name == "{anon_group}" {
                "anon group".into()
            } else {
                printable(name)
            };
            format!("Samples: {count}{unit} of events '{name} {{ {names} }}'")
        }
    }
}

/// The percentage that `--percent-limit` looks at.
fn share(table: &Table, numbers: &[Totals]) -> f64 {
    percent(numbers[0].with_children, table.totals[0].period)
}

struct Fitted<'a> {
    column: &'a Column,
    /// Its index among the keys.
    key: Option<usize>,
    /// Of a measure, that of one event's number.
    width: usize,
    heading: &'a str,
}

impl<'a> Fitted<'a> {
    fn new(column: &'a Column, table: &Table, spec: &Spec, chosen: Option<&usize>) -> Fitted<'a> {
        let (key, heading) = (
            column.key().and_then(|key| spec.columns.index_of(key)),
            spec.columns.heading(column),
        );
        let width = match (column, key) {
            (Column::Measure(Measure::Samples | Measure::Period), _) => 12,
            (Column::Measure(_), _) => heading.len().max(8),
            (Column::Key(Key::Cpu), _) => 3,
            (Column::Key(Key::Time), _) => {
                if spec.nanoseconds {
                    16
                } else {
                    12
                }
            }
            (_, key) => key.map_or(0, |key| table.widest(key)).max(heading.len()),
        };
        Fitted {
            column,
            key,
            width: chosen.copied().filter(|&width| width > 0).unwrap_or(width),
            heading,
        }
    }

    fn full_width(&self, table: &Table) -> usize {
        self.width
            * if self.key.is_some() {
                1
            } else {
                table.events.len()
            }
    }
}

struct TableText<'a> {
    table: &'a Table,
    spec: &'a Spec,
    layout: &'a Layout,
    columns: Vec<Fitted<'a>>,
    graphs: Option<CallGraphs>,
}

impl TableText<'_> {
    fn gap(&self) -> &str {
        self.layout.separator.as_deref().unwrap_or("  ")
    }

    fn headings<'b>(&self, columns: impl Iterator<Item = &'b Fitted<'b>>) -> String {
        let heading = |column: &Fitted| {
            let width = column.full_width(self.table);
            let text: String = column.heading.chars().take(width).collect();
            let padding = " ".repeat(width - text.chars().count());
            if column
                .column
                .key()
                .is_some_and(|key| !matches!(key, Key::Field(_)))
            {
                text + &padding
            } else {
                padding + &text
            }
        };
        columns.map(heading).collect::<Vec<_>>().join(self.gap())
    }

    fn write_flat(&self, out: &mut dyn Write, rows: &[RowId]) -> io::Result<()> {
        if !self.layout.quiet {
            writeln!(out, "# {}", self.headings(self.columns.iter()))?;
            if self.layout.separator.is_none() {
                let dots: Vec<_> = self
                    .columns
                    .iter()
                    .map(|column| ".".repeat(column.full_width(self.table)))
                    .collect();
                writeln!(out, "# {}\n#", dots.join("  "))?;
            }
        }
        // A graph costs about as much as a few hundred rows.
        let cost = |row: &RowId| {
            if self.graphs.as_ref().is_some_and(|graphs| graphs.has(*row)) {
                256
            } else {
                1
            }
        };
        let mut spent = 0;
        let blocks: Vec<&[RowId]> = (rows.split_inclusive(|row| {
            spent = if spent >= BLOCK_COST { 0 } else { spent } + cost(row);
            spent >= BLOCK_COST
        }))
        .collect();
        map_in_order(&blocks, &|rows| self.block(rows), |text| {
            out.write_all(&text?)
        })
    }

    fn block(&self, rows: &[RowId]) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        for (position, &row) in rows.iter().enumerate() {
            if position % READ_AHEAD == 0 {
                self.table
                    .read_ahead(&rows[position..rows.len().min(position + READ_AHEAD)]);
            }
            for (index, column) in self.columns.iter().enumerate() {
                if index > 0 || self.layout.separator.is_none() {
                    text.extend_from_slice(self.gap().as_bytes());
                }
                self.write_column(
                    &mut text,
                    column,
                    row,
                    self.table.numbers(row),
                    index + 1 == self.columns.len(),
                );
            }
            text.push(b'\n');
            self.write_graph(&mut text, row)?;
        }
        Ok(text)
    }

    fn write_hierarchy(&self, out: &mut dyn Write) -> io::Result<()> {
        let (measures, levels) = (
            self.columns.iter().filter(|column| column.key.is_none()),
            &self.spec.columns.levels,
        );
        if !self.layout.quiet {
            let indent = LEVEL_INDENT * levels.len().saturating_sub(1);
            let mut keys = 0..;
            let levels: Vec<Vec<&Fitted>> = levels
                .iter()
                .map(|&count| {
                    keys.by_ref()
                        .take(count)
                        .filter_map(|key| self.key_column(key))
                        .collect()
                })
                .collect();
            let names = levels.iter().map(|level| {
                level
                    .iter()
                    .map(|column| column.heading.trim())
                    .collect::<Vec<_>>()
                    .join("+")
            });
            let (numbers, names) = (
                self.headings(measures),
                names.collect::<Vec<_>>().join(" / "),
            );
            writeln!(
                out,
                "# {}{numbers}{}{names}",
                " ".repeat(indent),
                self.gap()
            )?;
            let width = |(depth, level): (usize, &Vec<&Fitted>)| {
                LEVEL_INDENT * depth + level.iter().map(|column| column.width + 1).sum::<usize>()
                    - 1
            };
            let widest = levels.iter().enumerate().map(width).max().unwrap_or(0);
            writeln!(
                out,
                "# {}  {}\n#",
                ".".repeat(indent + numbers.len()),
                ".".repeat(widest)
            )?;
        }
        self.write_levels(out, &hierarchy(self.table, &self.spec.columns), 0)
    }

    fn key_column(&self, key: usize) -> Option<&Fitted<'_>> {
        self.columns.iter().find(|column| column.key == Some(key))
    }

    fn write_levels(&self, out: &mut dyn Write, levels: &[Level], depth: usize) -> io::Result<()> {
        let is_shown =
            |level: &&Level| share(self.table, &level.numbers) >= self.layout.percent_limit;
        if depth > 0 && !levels.is_empty() && !levels.iter().any(|level| is_shown(&level)) {
            writeln!(
                out,
                "{}  no entry >= {:.2}%",
                " ".repeat(LEVEL_INDENT * depth),
                self.layout.percent_limit
            )?;
        }
        for level in levels.iter().filter(is_shown) {
            let mut line = vec![b' '; LEVEL_INDENT * depth];
            for column in self.columns.iter().filter(|column| column.key.is_none()) {
                line.extend_from_slice(self.gap().as_bytes());
                self.write_column(&mut line, column, level.row, &level.numbers, false);
            }
            number::pad(
                &mut line,
                LEVEL_INDENT * (self.spec.columns.levels.len() - 1),
            );
            for column in level.keys.clone().filter_map(|key| self.key_column(key)) {
                let mut cell = Vec::new();
                self.write_column(&mut cell, column, level.row, &level.numbers, true);
                line.extend([self.gap().as_bytes(), cell.trim_ascii_start()].concat());
            }
            line.push(b'\n');
            out.write_all(&line)?;
            if level.below.is_empty() {
                self.write_graph(out, level.row)?
            } else {
                self.write_levels(out, &level.below, depth + 1)?
            }
        }
        Ok(())
    }

    fn write_column(
        &self,
        line: &mut Vec<u8>,
        column: &Fitted,
        row: RowId,
        numbers: &[Totals],
        is_last: bool,
    ) {
        match (column.column, column.key) {
            (Column::Measure(measure), _) => {
                self.write_numbers(line, *measure, column.width, numbers)
            }
            (Column::Key(key), Some(index)) => self.write_cell(
                line,
                key,
                self.table.cell(row, index),
                column.width,
                is_last,
            ),
            (Column::Key(_), None) => {}
        }
    }

    fn write_numbers(
        &self,
        line: &mut Vec<u8>,
        measure: Measure,
        width: usize,
        numbers: &[Totals],
    ) {
        let (start, room) = (
            line.len(),
            if self.layout.separator.is_some() {
                0
            } else {
                width
            },
        );
        for (slot, totals) in numbers.iter().enumerate() {
            line.push(b' ');
            if matches!(measure, Measure::Samples | Measure::Period) {
                number::decimal(line, totals.get(measure), room.saturating_sub(1));
            } else {
                let share = percent(totals.get(measure), self.table.whole(slot, measure));
                number::two_decimals(line, share, room.saturating_sub(2));
                line.push(b'%');
            }
        }
        number::pad(
            line,
            (width * numbers.len()).saturating_sub(line.len() - start),
        );
    }

    fn write_cell(&self, line: &mut Vec<u8>, key: &Key, cell: &Cell, width: usize, is_last: bool) {
        let text = match self.layout.separator.as_deref() {
            // A separator inside a name would forge a column.
            Some(separator) if !separator.trim().is_empty() => {
                Cow::Owned(cell.text.replace(separator, "."))
            }
            _ => Cow::Borrowed(cell.text.as_str()),
        };
        let (start, mut own_width) = (line.len(), cell.width());
        if matches!(key, Key::Field(_)) && own_width < width {
            number::pad(line, width - own_width);
            own_width = width;
        }
        cell.level
            .into_iter()
            .for_each(|level| line.extend([b'[', level as u8, b']', b' ']));
        line.extend_from_slice(text.as_bytes());
        if own_width > width && !matches!(key, Key::Cpu | Key::Time) {
            let kept = String::from_utf8_lossy(&line[start..])
                .chars()
                .take(width)
                .map(char::len_utf8)
                .sum::<usize>();
            line.truncate(start + kept);
        }
        let is_ragged = matches!(key, Key::Trace)
            || matches!(key, Key::Frame(key, End::Sampled) if *key != FrameKey::Object);
        if !(is_last && is_ragged) {
            number::pad(line, width.saturating_sub(own_width));
        }
    }

    fn write_graph(&self, out: &mut dyn Write, row: RowId) -> io::Result<()> {
        let Some(graphs) = self.graphs.as_ref().filter(|graphs| graphs.has(row)) else {
            return Ok(());
        };
        let (style, total) = (self.layout.graph, self.table.totals[0].period);
        let root = graphs.tree(row, style.threshold(total));
        // The first frame may be an inlined one, or the outermost caller.
        let symbol = self
            .spec
            .columns
            .index_of(&Key::SYMBOL)
            .map(|key| self.table.cell(row, key).text.as_str());
        let skip_first = self.layout.symbol_leads
            && root
                .children
                .first()
                .map(|first| graphs.name(first.frames[0]))
                == symbol;
        let separator = self.layout.separator.as_deref().unwrap_or(";");
        GraphText {
            graphs,
            style,
            total,
            skip_first,
            separator,
        }
        .write(out, &root, self.table.graph_period(row))
    }
}
