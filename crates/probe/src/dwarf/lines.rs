//! From source lines to the places where their statements begin.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use gimli::{ColumnType, LineRow, UnitOffset};

use super::paths::path_ends_with;
use super::{Instance, Program, ScopeChain, Unit};
use crate::error::Result;

/// One place where the code of a line begins. It is passed once each time that the line runs.
pub(crate) struct Statement<'a> {
    pub address: u64,
    pub file: String,
    pub line: u64,
    /// Its innermost function is the one that holds the line.
    pub scopes: ScopeChain<'a>,
}

/// The paths of some files, by their index in a unit's line table.
type Files = BTreeMap<u64, String>;

/// A source line in one copy of its function.
#[derive(PartialEq, Eq, Hash)]
struct LineOfCopy<'f> {
    file: &'f str,
    line: u64,
    function: UnitOffset,
}

impl<'a> Unit<'a> {
    fn rows(&self) -> Result<Vec<LineRow>> {
        let Some(program) = self.inner.line_program.clone() else {
            return Ok(Vec::new());
        };
        let mut rows = program.rows();
        let mut all = Vec::new();
        while let Some((_, row)) = rows.next_row()? {
            all.push(*row);
        }
        Ok(all)
    }

    /// The first address at which an unoptimized function has stored its parameters.
    pub fn prologue_end(&self, function: &Instance) -> Result<Option<u64>> {
        let mut rows = self.rows()?;
        let Some(entry) = function.entry_address() else {
            return Ok(None);
        };
        rows.retain(|row| {
            row.address() > entry && !row.end_sequence() && function.contains(row.address())
        });
        let marked = rows.iter().find(|row| row.prologue_end());
        let first_statement = rows.iter().find(|row| row.is_stmt());
        Ok(marked.or(first_statement).map(LineRow::address))
    }

    /// The statements on these lines of each file that `is_wanted`, in the order of lines.
    pub fn statements(
        &'a self,
        is_wanted: impl Fn(&str) -> bool,
        lines: &RangeInclusive<u64>,
    ) -> Result<Vec<Statement<'a>>> {
        let files = self.files(is_wanted);
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let mut found = self.statements_in_table(&files, lines)?;
        found.sort_by_key(|statement| (statement.line, statement.address));
        found.dedup_by(|a, b| a.line == b.line && a.address == b.address && a.file == b.file);

        self.add_inlined_calls(&mut found, &files, lines)?;
        found.sort_by_key(|statement| statement.line);
        Ok(found)
    }

    fn files(&self, is_wanted: impl Fn(&str) -> bool) -> Files {
        let mut files = Files::new();
        let Some(program) = &self.inner.line_program else {
            return files;
        };
        // DWARF 5 counts files from 0, and older versions from 1.
        for index in 0..=program.header().file_names().len() as u64 {
            if let Some(path) = self.file_path(index)
                && is_wanted(&path)
            {
                files.insert(index, path);
            }
        }
        files
    }

    fn statements_in_table(
        &'a self,
        files: &Files,
        lines: &RangeInclusive<u64>,
    ) -> Result<Vec<Statement<'a>>> {
        let mut rows = self.rows()?;
        // Optimizing gcc marks only true starts of statements, so a second mark is a second copy
        // of the code. Other compilers mark every return to a line.
        let producer = self.root()?.text(gimli::DW_AT_producer).unwrap_or_default();
        let marks_are_exact = producer.starts_with(b"GNU") && rows.iter().any(|row| !row.is_stmt());
        rows.retain(|row| row.is_stmt() || row.end_sequence());
        rows.dedup_by(|row, previous| is_repeat(row, previous));

        let mut first_columns = HashMap::new();
        let mut found = Vec::new();
        for row in rows.iter().filter(|row| !row.end_sequence()) {
            let line = row.line().map_or(0, |line| line.get());
            if line == 0 || !lines.contains(&line) {
                continue;
            }
            let Some(file) = files.get(&row.file_index()) else {
                continue;
            };
            let Some(scopes) = self.scopes_at(row.address())? else {
                continue;
            };
            let scopes = scopes.around_line(file, line);
            let function = &scopes.innermost_function().entry;

            let key = LineOfCopy {
                file,
                line,
                function: function.offset(),
            };
            if let Some(&first_column) = first_columns.get(&key) {
                let is_copy = marks_are_exact
                    && row.column() == first_column
                    && first_column != ColumnType::LeftEdge;
                // gcc marks a function's opening line twice: at its entry, and after its prologue.
                let opens_function = function.declared_line() >= Some(line - 1);
                if !is_copy || opens_function {
                    continue;
                }
            } else {
                first_columns.insert(key, row.column());
            }
            found.push(Statement {
                address: row.address(),
                file: file.clone(),
                line,
                scopes,
            });
        }
        Ok(found)
    }

    /// A line that only calls an inlined function may have no row of its own.
    fn add_inlined_calls(
        &'a self,
        found: &mut Vec<Statement<'a>>,
        files: &Files,
        lines: &RangeInclusive<u64>,
    ) -> Result<()> {
        for (index, _) in self.functions()? {
            let call = self.instance(index)?;
            let Some(line) = call.entry.number(gimli::DW_AT_call_line) else {
                continue;
            };
            let file = call.entry.number(gimli::DW_AT_call_file);
            let Some(file) = file.and_then(|index| files.get(&index)) else {
                continue;
            };
            if !lines.contains(&line) {
                continue;
            }
            let Some(address) = call.entry_address() else {
                continue;
            };
            let Some(scopes) = call.chain()?.without_innermost_scope() else {
                continue;
            };

            let caller = &scopes.innermost_function().entry;
            let has_row = found.iter().any(|statement| {
                statement.line == line && statement.scopes.innermost_function().entry == *caller
            });
            if !has_row && !call.is_second_half()? {
                found.push(Statement {
                    address,
                    file: file.clone(),
                    line,
                    scopes,
                });
            }
        }
        Ok(())
    }
}

fn is_repeat(row: &LineRow, previous: &LineRow) -> bool {
    row.address() == previous.address()
        && row.line() == previous.line()
        && row.column() == previous.column()
        && row.file_index() == previous.file_index()
        && row.end_sequence() == previous.end_sequence()
}

impl<'a> ScopeChain<'a> {
    /// Cuts the chain at the function that holds a line. A statement may begin at the same address
    /// as a function that it calls and that is inlined.
    fn around_line(&self, file: &str, line: u64) -> ScopeChain<'a> {
        let mut holder = self.outermost();
        let mut holder_start = 0;
        for function in self.functions() {
            if let Some(start) = function.entry.declared_line()
                && (holder_start..=line).contains(&start)
                && function.entry.declared_file().as_deref() == Some(file)
            {
                holder = function;
                holder_start = start;
            }
        }
        self.up_to(holder)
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
