//! The line table of one unit.

use std::ops::Range;
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::budget::Meter;
use super::ranges::RangeIndex;
use super::{Slice, UnitRef};

/// A source file as a line table describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: BString,
    pub md5: Option<[u8; 16]>,
    /// Seconds since 1970.
    pub modified: Option<u64>,
    pub size: Option<u64>,
}

/// A line of a source file, as a unit refers to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    /// An index into the unit's table of files.
    pub file: u32,
    /// 0 for code that belongs to none.
    pub line: u32,
}

struct Row {
    /// From the start of the sequence.
    offset: u32,
    place: Place,
}

#[derive(Default)]
pub(super) struct LineTable {
    /// By their index in the table, which starts at 0 or at 1.
    files: Vec<Option<SourceFile>>,
    rows: Vec<Row>,
    /// Each run of contiguous code, with its part of `rows`.
    sequences: RangeIndex<Range<usize>>,
}

impl LineTable {
    /// `unit` is as gimli parsed it, with its line program.
    pub fn parse(unit: UnitRef, mut meter: Meter) -> gimli::Result<LineTable> {
        let Some(program) = unit.line_program.clone() else {
            return Ok(LineTable::default());
        };
        meter.spend(program.header().unit_length().saturating_mul(2))?;

        let mut rows = Vec::new();
        let mut sequences = Vec::new();
        let mut sequence_start = None;
        let mut first_row = 0;
        let mut program = program.rows();
        while let Some((_, row)) = program.next_row()? {
            let start = *sequence_start.get_or_insert(row.address());
            if row.end_sequence() {
                sequences.push((start..row.address(), first_row..rows.len()));
                sequence_start = None;
                first_row = rows.len();
            } else if start != 0
                && let Ok(offset) = u32::try_from(row.address().wrapping_sub(start))
            {
                let place = Place {
                    file: row.file_index() as u32,
                    line: row.line().map_or(0, |line| line.get() as u32),
                };
                push_row(&mut rows, first_row, Row { offset, place });
            }
        }
        rows.shrink_to_fit();

        Ok(LineTable {
            files: read_files(unit, program.header(), &mut meter)?,
            rows,
            sequences: RangeIndex::new(sequences),
        })
    }

    pub fn find(&self, address: u64) -> Option<Place> {
        let (start, rows) = self.sequences.containing(address).next()?;
        let rows = &self.rows[rows.clone()];
        let after = rows.partition_point(|row| u64::from(row.offset) <= address - start);
        Some(rows[..after].last()?.place)
    }

    pub fn file(&self, index: u32) -> Option<&SourceFile> {
        self.files.get(index as usize)?.as_ref()
    }

    pub fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.files.iter().flatten()
    }
}

/// The paths of a unit's files, by their index, as [`crate::Declaration`] has them. No rows are
/// read.
pub(super) fn declaration_paths(
    unit: UnitRef,
    mut meter: Meter,
) -> gimli::Result<Vec<Option<Arc<[u8]>>>> {
    let Some(program) = &unit.line_program else {
        return Ok(Vec::new());
    };
    let files = read_files(unit, program.header(), &mut meter)?;
    Ok(files
        .iter()
        .map(|file| Some(normalize(&file.as_ref()?.path)))
        .collect())
}

/// Units in different folders reach one header by different ways.
fn normalize(path: &[u8]) -> Arc<[u8]> {
    let mut parts: Vec<&[u8]> = Vec::new();
    for part in path.split_str("/") {
        match (part, parts.last()) {
            (b".", _) | (b"", Some(_)) => {}
            (b"..", Some(&last)) if !matches!(last, b"" | b"..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    bstr::join("/", parts).into()
}

/// Adds to the sequence that starts at `first_row`. The last row of an address holds, and most rows
/// change only the column.
fn push_row(rows: &mut Vec<Row>, first_row: usize, row: Row) {
    if rows[first_row..]
        .last()
        .is_some_and(|last| last.offset == row.offset)
    {
        rows.pop();
    }
    if rows[first_row..]
        .last()
        .is_none_or(|last| last.place != row.place)
    {
        rows.push(row);
    }
}

fn read_files<'a>(
    unit: UnitRef<'_, 'a>,
    header: &gimli::LineProgramHeader<Slice<'a>>,
    meter: &mut Meter,
) -> gimli::Result<Vec<Option<SourceFile>>> {
    let mut files = Vec::new();
    for index in 0..=header.file_names().len() as u64 {
        let file = header
            .file(index)
            .and_then(|file| describe(unit, header, file));
        meter.spend(size_of_val(&file) + file.as_ref().map_or(0, |file| file.path.capacity()))?;
        files.push(file);
    }
    Ok(files)
}

fn describe<'a>(
    unit: UnitRef<'_, 'a>,
    header: &gimli::LineProgramHeader<Slice<'a>>,
    file: &gimli::FileEntry<Slice<'a>>,
) -> Option<SourceFile> {
    let name = unit.attr_string(file.path_name()).ok()?;
    // Directory 0 is that of the compilation.
    let directory = match file.directory(header) {
        Some(directory) if file.directory_index() != 0 => unit.attr_string(directory).ok(),
        _ => None,
    };
    let parts = [unit.comp_dir, directory, Some(name)];
    Some(SourceFile {
        path: join(parts.iter().flatten().map(Slice::slice)),
        md5: unless_zero(*file.md5()),
        modified: unless_zero(file.timestamp()),
        size: unless_zero(file.size()),
    })
}

/// A line table gives zero for what it does not know.
fn unless_zero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// An absolute part replaces those before it.
pub fn join<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> BString {
    let mut path = Vec::new();
    for part in parts {
        if part.starts_with(b"/") {
            path.clear();
        } else if path.last().is_some_and(|last| *last != b'/') {
            path.push(b'/');
        }
        path.extend_from_slice(part);
    }
    path.into()
}
