//! The sites of `FUNC:LINE` and `FILE:LINE`.

use std::ops::RangeInclusive;

use super::{Finder, Matches, Site, SiteKind};
use crate::dwarf::{Instance, Statement};
use crate::error::{Error, NearLines, Result};
use crate::name::{Name, Role};

/// How far to look for a line to suggest in place of one without code.
const NEAR_LINES: u64 = 50;

impl<'a> Finder<'a> {
    /// One copy of each function that answers to `name`, for each unit that has it.
    pub fn definitions(&self, name: &Name, file: Option<&str>) -> Result<Vec<Instance<'a>>> {
        self.definitions_of(&self.matches(name, file)?)
    }

    fn definitions_of(&self, matches: &Matches<'a>) -> Result<Vec<Instance<'a>>> {
        let mut all = matches.instances.clone();
        for symbol in &matches.symbols {
            if let Some(scopes) = self.own_scopes(symbol.address)? {
                all.push(scopes.outermost().clone());
            }
        }
        if all.is_empty() && !matches.symbols.is_empty() {
            return Err(self.needs_dwarf("a line"));
        }

        let mut distinct = Vec::<Instance>::new();
        for instance in all {
            let is_known = distinct.iter().any(|known| {
                known.entry.is_in_unit_of(&instance.entry) && known.same_function(&instance)
            });
            if !is_known {
                distinct.push(instance);
            }
        }
        Ok(distinct)
    }

    /// The statements of a function within `lines`, which are counted from its declaration.
    pub fn statements_of(
        &self,
        function: &Instance<'a>,
        lines: RangeInclusive<u64>,
    ) -> Result<Vec<Statement<'a>>> {
        let entry = &function.entry;
        let Some((file, start)) = entry.declared_file().zip(entry.declared_line()) else {
            return Ok(Vec::new());
        };
        let lines = start.saturating_add(*lines.start())..=start.saturating_add(*lines.end());
        let mut statements = entry.unit.statements(|path| path == file, &lines)?;
        statements.retain(|statement| {
            self.is_code(statement.address)
                && statement
                    .scopes
                    .innermost_function()
                    .same_function(function)
        });
        Ok(statements)
    }

    pub(super) fn relative_line(
        &self,
        name: &Name,
        matches: &Matches<'a>,
        line: u64,
    ) -> Result<Vec<Site<'a>>> {
        let functions = self.definitions_of(matches)?;
        let mut statements = Vec::new();
        for function in &functions {
            statements.extend(self.statements_of(function, line..=line)?);
        }
        if statements.is_empty()
            && let Some(function) = functions.first()
        {
            let start = function.entry.declared_line().unwrap_or(0);
            let others = self.statements_of(function, 0..=u64::MAX)?;
            return Err(Error::NoCodeAtFunctionLine {
                function: name.typed.into(),
                line,
                near: NearLines::new(line, others.iter().map(|other| other.line - start)),
            });
        }
        self.at_statements(statements)
    }

    /// The statements on some lines of a file.
    pub fn statements_in(
        &self,
        file: &str,
        lines: RangeInclusive<u64>,
    ) -> Result<Vec<Statement<'a>>> {
        let program = self.program.ok_or_else(|| self.needs_dwarf("a line"))?;
        let mut statements = program.statements(file, &lines)?;
        statements.retain(|statement| self.is_code(statement.address));
        Ok(statements)
    }

    pub fn line(&self, file: &str, line: u64) -> Result<Vec<Site<'a>>> {
        let statements = self.statements_in(file, line..=line)?;
        if statements.is_empty() {
            let around = line.saturating_sub(NEAR_LINES)..=line.saturating_add(NEAR_LINES);
            let others = self.statements_in(file, around)?;
            return Err(Error::NoCodeAtFileLine {
                image: self.image.title(),
                file: file.into(),
                line,
                near: NearLines::new(line, others.iter().map(|other| other.line)),
            });
        }
        self.at_statements(statements)
    }

    fn at_statements(&self, statements: Vec<Statement<'a>>) -> Result<Vec<Site<'a>>> {
        let mut sites = Vec::<Site>::new();
        for statement in statements {
            let mut site = Site::at(statement.address, self.image);
            if let Some(symbol) = site.symbol
                && symbol.address == site.address
                && self.image.symbols.role(symbol) != Role::NoEntry
            {
                site.address = self.image.entry_of(symbol)?;
                site.kind = SiteKind::Entry;
            }

            let function = statement.scopes.innermost_function();
            let is_unwanted = function.is_inlined() && !self.with_inlined;
            if is_unwanted || sites.iter().any(|other| other.address == site.address) {
                continue;
            }
            site.name = function.entry.plain_name();
            site.scopes = Some(statement.scopes);
            sites.push(site);
        }
        Ok(sites)
    }
}
