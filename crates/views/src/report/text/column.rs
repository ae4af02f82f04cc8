//! One column of the text: its width, its heading, and how it writes a row's value.

use std::borrow::Cow;

use super::Layout;
use crate::number::{self, percent};
use crate::report::keys::Content;
use crate::report::{Cell, Column, Key, Measure, RowId, Spec, Table, Totals};

const COUNT_WIDTH: usize = 12;
const PERCENT_WIDTH: usize = 8;

#[derive(Clone, Copy)]
enum Value<'a> {
    Measure(Measure),
    /// With its index among the table's keys.
    Key(&'a Key, usize),
}

pub(super) struct FittedColumn<'a> {
    table: &'a Table,
    value: Value<'a>,
    separator: Option<&'a str>,
    /// Of a measure, that of one event's number.
    pub width: usize,
    pub heading: &'a str,
}

impl<'a> FittedColumn<'a> {
    /// `place` counts the columns to its left.
    pub fn new(
        column: &'a Column,
        place: usize,
        table: &'a Table,
        spec: &Spec,
        layout: &'a Layout,
    ) -> FittedColumn<'a> {
        let heading = spec.columns.heading(column);
        let value = match column {
            Column::Measure(measure) => Value::Measure(*measure),
            Column::Key(key) => {
                let index = spec.columns.index_of(key);
                Value::Key(key, index.expect("each key that is shown has cells"))
            }
        };
        let width = match (layout.widths.get(place), value) {
            (Some(&chosen), _) if chosen > 0 => chosen,
            (_, Value::Measure(measure)) if measure.is_count() => COUNT_WIDTH,
            (_, Value::Measure(_)) => heading.len().max(PERCENT_WIDTH),
            (_, Value::Key(key, index)) => match key.fixed_width {
                Some(width) => width(spec),
                None => table.widest(index).max(heading.len()),
            },
        };
        FittedColumn {
            table,
            value,
            separator: layout.separator.as_deref(),
            width,
            heading,
        }
    }

    /// Its index among the table's keys; `None` for a measure.
    pub fn key_index(&self) -> Option<usize> {
        match self.value {
            Value::Key(_, index) => Some(index),
            Value::Measure(_) => None,
        }
    }

    /// With the numbers of all events.
    pub fn full_width(&self) -> usize {
        match self.value {
            Value::Key(..) => self.width,
            Value::Measure(_) => self.width * self.table.events.len(),
        }
    }

    pub fn padded_heading(&self) -> String {
        let width = self.full_width();
        let text: String = self.heading.chars().take(width).collect();
        let padding = " ".repeat(width - text.chars().count());
        match self.value {
            Value::Key(key, _) if key.content != Content::Field => text + &padding,
            _ => padding + &text,
        }
    }

    /// `numbers` are those of the row, or of the level of a hierarchy that it stands for.
    #[inline]
    pub fn write(&self, line: &mut Vec<u8>, row: RowId, numbers: &[Totals], is_last: bool) {
        match self.value {
            Value::Measure(measure) => self.write_numbers(line, measure, numbers),
            Value::Key(key, index) => {
                self.write_cell(line, key, self.table.cell(row, index), is_last);
            }
        }
    }

    fn write_numbers(&self, line: &mut Vec<u8>, measure: Measure, numbers: &[Totals]) {
        let start = line.len();
        let room = match self.separator {
            Some(_) => 0,
            None => self.width,
        };
        for (slot, totals) in numbers.iter().enumerate() {
            line.push(b' ');
            let value = totals.get(measure);
            if measure.is_count() {
                number::decimal(line, value, room.saturating_sub(1));
            } else {
                let share = percent(value, self.table.whole(slot, measure));
                number::two_decimals(line, share, room.saturating_sub(2));
                line.push(b'%');
            }
        }
        let written = line.len() - start;
        number::pad(line, self.full_width().saturating_sub(written));
    }

    fn write_cell(&self, line: &mut Vec<u8>, key: &Key, cell: &Cell, is_last: bool) {
        let text = match self.separator {
            // A separator inside a name would forge a column.
            Some(separator) if !separator.trim().is_empty() => {
                Cow::Owned(cell.text.replace(separator, "."))
            }
            _ => Cow::Borrowed(cell.text.as_str()),
        };
        let start = line.len();
        let cell_width = cell.width();
        let spare = self.width.saturating_sub(cell_width);
        let is_right_aligned = key.content == Content::Field;

        if is_right_aligned {
            number::pad(line, spare);
        }
        if let Some(level) = cell.level {
            line.extend([b'[', level as u8, b']', b' ']);
        }
        line.extend_from_slice(text.as_bytes());
        if cell_width > self.width && key.fixed_width.is_none() {
            let written = String::from_utf8_lossy(&line[start..]);
            let kept: usize = written.chars().take(self.width).map(char::len_utf8).sum();
            line.truncate(start + kept);
        }
        if !is_right_aligned && (key.is_padded || !is_last) {
            number::pad(line, spare);
        }
    }
}
