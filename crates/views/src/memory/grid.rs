//! The tables of `c2c report`, whose columns stand in groups under a common title.

use std::io::{self, Write};

const GAP: &str = "  ";

pub(super) struct Column<'a, T> {
    heading: &'a str,
    width: usize,
    fit: Fit,
    cell: Box<dyn Fn(&T) -> String + 'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    /// At the right. The column grows for a long number.
    Number,
    /// At the left. The column grows for a long name.
    Name,
    /// The last column, which is as long as it is.
    Rest,
}

impl<'a, T> Column<'a, T> {
    pub fn new(heading: &'a str, width: usize, cell: impl Fn(&T) -> String + 'a) -> Self {
        Column {
            heading,
            width,
            fit: Fit::Number,
            cell: Box::new(cell),
        }
    }

    pub fn of_names(heading: &'a str, width: usize, cell: impl Fn(&T) -> String + 'a) -> Self {
        Column {
            fit: Fit::Name,
            ..Column::new(heading, width.max(heading.len()), cell)
        }
    }

    pub fn last(heading: &'a str, width: usize, cell: impl Fn(&T) -> String + 'a) -> Self {
        Column {
            fit: Fit::Rest,
            ..Column::new(heading, width, cell)
        }
    }
}

struct Group<'a, T> {
    title: &'a str,
    columns: Vec<Column<'a, T>>,
}

pub(super) struct Grid<'a, T> {
    groups: Vec<Group<'a, T>>,
}

impl<'a, T> Grid<'a, T> {
    pub fn new() -> Self {
        Grid { groups: Vec::new() }
    }

    pub fn add<const N: usize>(&mut self, title: &'a str, columns: [Column<'a, T>; N]) {
        self.groups.push(Group {
            title,
            columns: columns.into(),
        });
    }

    fn columns(&self) -> impl Iterator<Item = &Column<'a, T>> {
        self.groups.iter().flat_map(|group| &group.columns)
    }

    /// Makes a row's cells, and widens the columns for them.
    pub fn cells(&mut self, item: &T) -> Vec<String> {
        let mut cells = Vec::new();
        for column in self.groups.iter_mut().flat_map(|group| &mut group.columns) {
            let cell = (column.cell)(item);
            if column.fit != Fit::Rest {
                column.width = column.width.max(cell.chars().count());
            }
            cells.push(cell);
        }
        cells
    }

    pub fn write_headings(&self, out: &mut dyn Write) -> io::Result<()> {
        let titles: Vec<String> = self.groups.iter().map(Group::padded_title).collect();
        let mut headings = Vec::new();
        let mut dots = Vec::new();
        for &Column { heading, width, .. } in self.columns() {
            headings.push(format!("{heading:>width$}"));
            dots.push(".".repeat(width));
        }
        writeln!(out, "#")?;
        for line in [titles, headings, dots] {
            writeln!(out, "# {}", line.join(GAP))?;
        }
        writeln!(out, "#")
    }

    pub fn write_row(&self, out: &mut dyn Write, cells: &[String]) -> io::Result<()> {
        for (&Column { width, fit, .. }, cell) in self.columns().zip(cells) {
            match fit {
                Fit::Number => write!(out, "{GAP}{cell:>width$}")?,
                Fit::Name => write!(out, "{GAP}{cell:width$}")?,
                Fit::Rest => write!(out, "{GAP}{cell}")?,
            }
        }
        writeln!(out)
    }
}

impl<T> Group<'_, T> {
    fn padded_title(&self) -> String {
        let width = self
            .columns
            .iter()
            .map(|it| it.width + GAP.len())
            .sum::<usize>()
            - GAP.len();
        if self.columns.len() == 1 {
            return format!("{:>width$}", self.title);
        }
        // perf puts an odd dash at the left of three columns, and at the right of two.
        let dashes = width.saturating_sub(self.title.len() + 2);
        let left = (dashes + self.columns.len() % 2) / 2;
        format!(
            "{} {} {}",
            "-".repeat(left),
            self.title,
            "-".repeat(dashes - left)
        )
    }
}
