//! From source lines to the places where their statements begin.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gimli::{ColumnType, LineRow};

use super::{Instance, Nest, Program, Unit};
use crate::error::Result;

/// One place where the code of a line begins. It is passed once each time that the line runs.
pub(crate) struct Statement<'a> {
    pub address: u64,
    pub file: String,
    pub line: u64,
    /// Its innermost function is the one that holds the line.
    pub nest: Nest<'a>,
}

/// Whether `typed` is the whole of `path`, or its last parts.
pub(crate) fn path_ends_with(path: &str, typed: &str) -> bool {
    let typed = normalized(typed);
    path.strip_suffix(&typed)
        .is_some_and(|before| before.is_empty() || before.ends_with('/'))
        || (!path.starts_with('/')
            && typed
                .strip_suffix(path)
                .is_some_and(|before| before.ends_with('/')))
}

fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    format!(
        "{}{}",
        if path.starts_with('/') { "/" } else { "" },
        parts.join("/")
    )
}

impl<'a> Unit<'a> {
    pub(super) fn file_path(&self, index: u64) -> Option<String> {
        let header = self.inner.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let text = |value| self.home.dwarf.attr_string(&self.inner, value).ok();
        let folder = file
            .directory(header)
            .filter(|_| file.directory_index() != 0)
            .and_then(text);
        let parts = [self.inner.comp_dir, folder, text(file.path_name())];
        Some(normalized(
            &objfile::dwarf::join_path(parts.iter().flatten().map(|part| part.slice())).to_string(),
        ))
    }

    /// The file that was compiled.
    pub fn source_name(&self) -> Option<String> {
        Some(normalized(&self.inner.name?.to_string_lossy()))
    }

    /// Without the folders that `path` shares with the one in which the compiler ran.
    pub fn short_path(&self, path: &str) -> String {
        let folder = normalized(
            &self
                .inner
                .comp_dir
                .map(|folder| folder.to_string_lossy())
                .unwrap_or_default(),
        );
        let shared = path
            .split('/')
            .zip(folder.split('/'))
            .take_while(|(a, b)| a == b)
            .count();
        path.split('/')
            .skip(if shared > 1 { shared } else { 0 })
            .collect::<Vec<_>>()
            .join("/")
    }

    fn rows(&self) -> Result<Vec<LineRow>> {
        let mut all = Vec::new();
        if let Some(mut rows) = self
            .inner
            .line_program
            .clone()
            .map(|program| program.rows())
        {
            while let Some((_, row)) = rows.next_row()? {
                all.push(*row);
            }
        }
        Ok(all)
    }

    /// The first address at which an unoptimized function has stored its parameters.
    pub fn prologue_end(&self, function: &Instance) -> Result<Option<u64>> {
        let (Some(entry), rows) = (function.entry_address(), self.rows()?) else {
            return Ok(None);
        };
        let is_inside = |row: &&LineRow| {
            function
                .ranges()
                .iter()
                .any(|range| range.contains(&row.address()))
        };
        let later = || {
            rows.iter()
                .filter(is_inside)
                .filter(|row| row.address() > entry && !row.end_sequence())
        };
        Ok(later()
            .find(|row| row.prologue_end())
            .or(later().find(|row| row.is_stmt()))
            .map(LineRow::address))
    }

    /// The statements on these lines of each file that `is_wanted`, in the order of lines.
    pub fn statements(
        &'a self,
        is_wanted: impl Fn(&str) -> bool,
        lines: &RangeInclusive<u64>,
    ) -> Result<Vec<Statement<'a>>> {
        let file_count = self
            .inner
            .line_program
            .as_ref()
            .map_or(0, |program| program.header().file_names().len());
        let files =
            (0..=file_count as u64).filter_map(|index| Some((index, self.file_path(index)?)));
        let files: BTreeMap<u64, String> = files.filter(|(_, path)| is_wanted(path)).collect();
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.rows()?;
        // Optimizing gcc marks only true starts of statements, so a second mark is a second copy of the code.
        // Other compilers mark every return to a line.
        let producer = self.root()?.text(gimli::DW_AT_producer).unwrap_or_default();
        let marks_are_exact = producer.starts_with(b"GNU") && rows.iter().any(|row| !row.is_stmt());

        let mut first_columns = BTreeMap::<_, ColumnType>::new();
        let (mut found, mut previous) = (Vec::<Statement>::new(), None);
        for row in rows
            .iter()
            .filter(|row| row.is_stmt() || row.end_sequence())
        {
            let place = row
                .line()
                .filter(|_| !row.end_sequence())
                .map(|line| (row.file_index(), line.get()));
            let repeats = previous.replace((place, row.address(), row.column()))
                == Some((place, row.address(), row.column()));
            let Some((file, line)) = place.and_then(|(file, line)| Some((files.get(&file)?, line)))
            else {
                continue;
            };
            if repeats || !lines.contains(&line) {
                continue;
            }
            let Some(nest) = self.nest_at(row.address())? else {
                continue;
            };
            let nest = nest.around_line(file, line);
            let key = (file, line, nest.innermost()[0].entry.offset());
            let is_copy = |column: &ColumnType| {
                marks_are_exact && *column == row.column() && *column != ColumnType::LeftEdge
            };
            // gcc marks a function's opening line twice: at its entry, and after its prologue.
            let opens_function =
                nest.innermost()[0].entry.declared_line() >= Some(line.saturating_sub(1));
            if first_columns
                .get(&key)
                .is_none_or(|column| is_copy(column) && !opens_function)
            {
                first_columns.entry(key).or_insert(row.column());
                found.push(Statement {
                    address: row.address(),
                    file: file.clone(),
                    line,
                    nest,
                });
            }
        }
        found.sort_by_key(|statement| (statement.line, statement.address));
        found.dedup_by(|a, b| (a.line, a.address, &a.file) == (b.line, b.address, &b.file));
        self.add_inlined_calls(&mut found, &files, lines)?;
        Ok(found)
    }

    /// A line that only calls an inlined function may have no row of its own.
    fn add_inlined_calls(
        &'a self,
        found: &mut Vec<Statement<'a>>,
        files: &BTreeMap<u64, String>,
        lines: &RangeInclusive<u64>,
    ) -> Result<()> {
        for (index, _) in self.functions()? {
            let call = self.instance(index)?;
            let file = call
                .entry
                .number(gimli::DW_AT_call_file)
                .and_then(|file| files.get(&file));
            let line = call
                .entry
                .number(gimli::DW_AT_call_line)
                .filter(|line| lines.contains(line));
            let (Some(file), Some(line), Some(address)) = (file, line, call.entry_address()) else {
                continue;
            };
            let mut nest = call.nest()?;
            nest.0.pop();
            let Some(caller) = nest.functions().next_back() else {
                continue;
            };
            if !found
                .iter()
                .any(|it| it.line == line && it.nest.innermost()[0].entry == caller.entry)
                && !call.is_second_half()?
            {
                found.push(Statement {
                    address,
                    file: file.clone(),
                    line,
                    nest,
                });
            }
        }
        found.sort_by_key(|statement| statement.line);
        Ok(())
    }
}

impl<'a> Nest<'a> {
    /// A statement may begin at the same address as a function that it calls and that is inlined.
    fn around_line(&self, file: &str, line: u64) -> Nest<'a> {
        let start = |function: &Instance| {
            function.entry.declared_line().filter(|start| {
                *start <= line && function.entry.declared_file().as_deref() == Some(file)
            })
        };
        let holder = self
            .functions()
            .filter(|function| start(function).is_some())
            .max_by_key(|function| start(function));
        self.up_to(holder.unwrap_or(&self.0[0]))
    }
}

impl<'a> Program<'a> {
    /// The statements on these lines of each file whose path ends in `file`.
    pub fn statements(
        &'a self,
        file: &str,
        lines: &RangeInclusive<u64>,
    ) -> Result<Vec<Statement<'a>>> {
        self.search_units(None, |unit| {
            unit.statements(|path| path_ends_with(path, file), lines)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_match_by_whole_parts() {
        assert_eq!(normalized("/a/./b/../c//d.c"), "/a/c/d.c");
        let typed = ["d.c", "./c/d.c", "/a/c/d.c", "/c/d.c", ".c", "b/d.c"];
        assert_eq!(
            typed.map(|typed| path_ends_with("/a/c/d.c", typed)),
            [true, true, true, false, false, false]
        );
        assert!(path_ends_with("c/d.c", "/source/c/d.c"));
    }
}
