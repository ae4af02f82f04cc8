//! The headings and rows of one table, flat or as a hierarchy.

use std::io::{self, Write};

use super::Layout;
use super::column::FittedColumn;
use crate::number;
use crate::report::graph_text::GraphText;
use crate::report::parallel_map::map_in_order;
use crate::report::{CallGraphs, Key, Level, RowId, Spec, Table, hierarchy};

const LEVEL_INDENT: usize = 3;
/// Rows are formatted on several threads, in blocks of about this many.
const BLOCK_COST: usize = 4096;
/// A row with a call graph costs about as much as this many without.
const GRAPH_COST: usize = 256;
const READ_AHEAD: usize = 128;

pub(super) struct TableText<'a> {
    pub table: &'a Table,
    pub spec: &'a Spec,
    pub layout: &'a Layout,
    pub columns: Vec<FittedColumn<'a>>,
    pub graphs: Option<CallGraphs>,
}

impl<'a> TableText<'a> {
    fn gap(&self) -> &str {
        self.layout.separator.as_deref().unwrap_or("  ")
    }

    fn graphs_with(&self, row: RowId) -> Option<&CallGraphs> {
        self.graphs.as_ref().filter(|graphs| graphs.has(row))
    }

    fn measure_columns(&self) -> impl Iterator<Item = &FittedColumn<'a>> {
        let columns = self.columns.iter();
        columns.filter(|column| column.key_index().is_none())
    }

    fn key_column(&self, key: usize) -> Option<&FittedColumn<'a>> {
        let mut columns = self.columns.iter();
        columns.find(|column| column.key_index() == Some(key))
    }

    pub fn write_flat(&self, out: &mut dyn Write, rows: &[RowId]) -> io::Result<()> {
        if !self.layout.quiet {
            self.write_flat_headings(out)?;
        }
        let blocks = self.blocks(rows);
        map_in_order(&blocks, &|rows| self.block_text(rows), |text| {
            out.write_all(&text?)
        })
    }

    fn write_flat_headings(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut headings = Vec::new();
        let mut dots = Vec::new();
        for column in &self.columns {
            headings.push(column.padded_heading());
            dots.push(".".repeat(column.full_width()));
        }

        writeln!(out, "# {}", headings.join(self.gap()))?;
        if self.layout.separator.is_none() {
            writeln!(out, "# {}\n#", dots.join(self.gap()))?;
        }
        Ok(())
    }

    /// Cuts the rows into runs of about equal cost.
    fn blocks<'r>(&self, rows: &'r [RowId]) -> Vec<&'r [RowId]> {
        let mut blocks = Vec::new();
        let mut start = 0;
        let mut cost = 0;
        for (index, &row) in rows.iter().enumerate() {
            cost += self.graphs_with(row).map_or(1, |_| GRAPH_COST);
            if cost >= BLOCK_COST || index + 1 == rows.len() {
                blocks.push(&rows[start..=index]);
                start = index + 1;
                cost = 0;
            }
        }
        blocks
    }

    fn block_text(&self, rows: &[RowId]) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        for next_rows in rows.chunks(READ_AHEAD) {
            self.table.read_ahead(next_rows);
            for &row in next_rows {
                self.write_row(&mut text, row);
                self.write_graph(&mut text, row)?;
            }
        }
        Ok(text)
    }

    fn write_row(&self, text: &mut Vec<u8>, row: RowId) {
        for (index, column) in self.columns.iter().enumerate() {
            if index > 0 || self.layout.separator.is_none() {
                text.extend_from_slice(self.gap().as_bytes());
            }
            let is_last = index + 1 == self.columns.len();
            column.write(text, row, self.table.numbers(row), is_last);
        }
        text.push(b'\n');
    }

    pub fn write_hierarchy(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.layout.quiet {
            self.write_hierarchy_headings(out)?;
        }
        self.write_levels(out, &hierarchy(self.table, &self.spec.columns), 0)
    }

    /// The indentation of the deepest level.
    fn deepest_indent(&self) -> usize {
        LEVEL_INDENT * self.spec.columns.levels.len().saturating_sub(1)
    }

    fn write_hierarchy_headings(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut level_names = Vec::new();
        let mut widest = 0;
        let mut first_key = 0;
        for (depth, &count) in self.spec.columns.levels.iter().enumerate() {
            let mut names = Vec::new();
            let mut width = LEVEL_INDENT * depth;
            for column in (first_key..first_key + count).filter_map(|key| self.key_column(key)) {
                names.push(column.heading.trim());
                width += column.width + 1;
            }
            level_names.push(names.join("+"));
            widest = widest.max(width.saturating_sub(1));
            first_key += count;
        }

        let measures = self.measure_columns().map(FittedColumn::padded_heading);
        let measures = measures.collect::<Vec<_>>().join(self.gap());
        let numbers = " ".repeat(self.deepest_indent()) + &measures;
        writeln!(out, "# {numbers}{}{}", self.gap(), level_names.join(" / "))?;
        let number_dots = ".".repeat(numbers.len());
        writeln!(out, "# {number_dots}  {}\n#", ".".repeat(widest))
    }

    fn write_levels(&self, out: &mut dyn Write, levels: &[Level], depth: usize) -> io::Result<()> {
        let limit = self.layout.percent_limit;
        let shown: Vec<&Level> = levels
            .iter()
            .filter(|level| self.table.share(&level.numbers) >= limit)
            .collect();
        if depth > 0 && shown.is_empty() {
            let indent = " ".repeat(LEVEL_INDENT * depth);
            writeln!(out, "{indent}  no entry >= {limit:.2}%")?;
        }

        for level in shown {
            out.write_all(&self.level_line(level, depth))?;
            if level.below.is_empty() {
                self.write_graph(out, level.row)?;
            } else {
                self.write_levels(out, &level.below, depth + 1)?;
            }
        }
        Ok(())
    }

    fn level_line(&self, level: &Level, depth: usize) -> Vec<u8> {
        let gap = self.gap().as_bytes();
        let mut line = vec![b' '; LEVEL_INDENT * depth];
        for column in self.measure_columns() {
            line.extend_from_slice(gap);
            column.write(&mut line, level.row, &level.numbers, false);
        }
        number::pad(&mut line, self.deepest_indent());

        for column in level.keys.clone().filter_map(|key| self.key_column(key)) {
            let mut cell = Vec::new();
            column.write(&mut cell, level.row, &level.numbers, true);
            line.extend_from_slice(gap);
            line.extend_from_slice(cell.trim_ascii_start());
        }
        line.push(b'\n');
        line
    }

    fn write_graph(&self, out: &mut dyn Write, row: RowId) -> io::Result<()> {
        let Some(graphs) = self.graphs_with(row) else {
            return Ok(());
        };
        let style = self.layout.graph;
        let total = self.table.totals[0].period;
        let root = graphs.tree(row, style.threshold(total));

        // The graph may start with something else: an inlined call, or the outermost caller.
        let mut skip_first = false;
        if self.layout.symbol_leads
            && let Some(key) = self.spec.columns.index_of(&Key::SYMBOL)
            && let Some(first) = root.children.first()
        {
            skip_first = self.table.cell(row, key).text == graphs.name(first.frames[0]);
        }

        let text = GraphText {
            graphs,
            style,
            total,
            skip_first,
            separator: self.layout.separator.as_deref().unwrap_or(";"),
        };
        text.write(out, &root, self.table.graph_period(row))
    }
}
