//! The line table of one unit.

use std::ops::Range;

use bstr::BString;

use super::budget::Tab;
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

struct Row {
    /// From the start of the sequence.
    offset: u32,
    file: u32,
    line: u32,
}

#[derive(Default)]
pub(super) struct LineTable {
    /// By their index in the table, which starts at 0 or at 1.
    files: Vec<Option<SourceFile>>,
    rows: Vec<Row>,
    sequences: RangeIndex<Range<usize>>,
}

impl LineTable {
    /// `unit` is as gimli parsed it, with its line program.
    pub fn parse(unit: UnitRef, mut tab: Tab) -> gimli::Result<LineTable> {
        let Some(program) = unit.line_program.clone() else {
            return Ok(LineTable::default());
        };
        let (mut rows, mut sequences) = (Vec::<Row>::new(), Vec::new());
        let (mut start, mut first_row) = (None, 0);
        tab.spend(program.header().unit_length().saturating_mul(2))?;
        let mut program = program.rows();
        while let Some((_, row)) = program.next_row()? {
            let sequence_start = *start.get_or_insert(row.address());
            if row.end_sequence() {
                sequences.push((sequence_start..row.address(), first_row..rows.len()));
                (start, first_row) = (None, rows.len());
            } else if let Ok(offset) = u32::try_from(row.address().wrapping_sub(sequence_start))
                && sequence_start != 0
            {
                let (file, line) = (
                    row.file_index() as u32,
                    row.line().map_or(0, |line| line.get() as u32),
                );
                // The last row of an address holds, and most rows change only the column.
                if rows[first_row..]
                    .last()
                    .is_some_and(|last| last.offset == offset)
                {
                    rows.pop();
                }
                if rows[first_row..]
                    .last()
                    .is_none_or(|last| (last.file, last.line) != (file, line))
                {
                    rows.push(Row { offset, file, line });
                }
            }
        }
        rows.shrink_to_fit();
        let header = program.header();
        let mut files = Vec::new();
        for index in 0..=header.file_names().len() as u64 {
            let file = header
                .file(index)
                .and_then(|file| describe(unit, header, file));
            tab.spend(size_of_val(&file) + file.as_ref().map_or(0, |file| file.path.capacity()))?;
            files.push(file);
        }
        Ok(LineTable {
            files,
            rows,
            sequences: RangeIndex::new(sequences),
        })
    }

    /// The file's index and the line, which is 0 for code that belongs to none.
    pub fn find(&self, address: u64) -> Option<(u32, u32)> {
        let (start, rows) = self.sequences.containing(address).next()?;
        let rows = &self.rows[rows.clone()];
        let row =
            rows[..rows.partition_point(|row| u64::from(row.offset) <= address - start)].last()?;
        Some((row.file, row.line))
    }

    pub fn file(&self, index: u32) -> Option<&SourceFile> {
        self.files.get(index as usize)?.as_ref()
    }

    pub fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.files.iter().flatten()
    }
}

fn describe<'a>(
    unit: UnitRef<'_, 'a>,
    header: &gimli::LineProgramHeader<Slice<'a>>,
    file: &gimli::FileEntry<Slice<'a>>,
) -> Option<SourceFile> {
    let folder = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let parts = [
        unit.comp_dir,
        folder,
        Some(unit.attr_string(file.path_name()).ok()?),
    ];
    Some(SourceFile {
        path: join(parts.iter().flatten().map(Slice::slice)),
        md5: Some(*file.md5()).filter(|md5| *md5 != [0; 16]),
        modified: Some(file.timestamp()).filter(|time| *time != 0),
        size: Some(file.size()).filter(|size| *size != 0),
    })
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
