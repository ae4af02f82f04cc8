//! From a point in the source to addresses in one image.

use std::collections::HashSet;

use base::Diagnostic;
use base::text::counted;
use bstr::ByteSlice;

use crate::dwarf::{Instance, Nest, Program, Statement, path_ends_with};
use crate::error::{Result, fail};
use crate::image::Image;
use crate::image::symbols::Symbol;
use crate::name::{Fit, Name, Role, source_name};
use crate::syntax::{Within, parse_number};

/// How far to look for a line to suggest in place of one without code.
const NEAR_LINES: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SiteKind {
    /// Where a function is called.
    Entry,
    /// Where an inlined copy of it begins.
    Inlined,
    Inside,
}

pub(crate) struct Site<'a> {
    pub address: u64,
    pub kind: SiteKind,
    /// The function that was asked for, perhaps mangled.
    pub name: String,
    /// The symbol that holds the address.
    pub symbol: Option<&'a Symbol>,
    pub nest: Option<Nest<'a>>,
}

impl<'a> Site<'a> {
    pub fn at(address: u64, image: &'a Image) -> Site<'a> {
        Site {
            address,
            kind: SiteKind::Inside,
            name: String::new(),
            symbol: image.symbols.function_at(address),
            nest: None,
        }
    }
}

pub(crate) struct Finder<'a> {
    pub image: &'a Image,
    pub program: Option<&'a Program<'a>>,
    pub with_inlined: bool,
}

/// The functions that answer best to a name.
struct Matches<'a> {
    symbols: Vec<&'a Symbol>,
    instances: Vec<Instance<'a>>,
}

impl<'a> Finder<'a> {
    fn require_program(&self, need: &str) -> Result<&'a Program<'a>> {
        self.program.map_or_else(
            || {
                fail!(
                    "{need} needs DWARF, and {}",
                    self.image.lacks_debug_information()
                )
            },
            Ok,
        )
    }

    fn symbol_name(&self, symbol: &Symbol) -> &'a [u8] {
        self.image.symbols.name(symbol)
    }

    /// The linker leaves the addresses of code that it discarded at 0, or near it.
    fn is_code(&self, address: u64) -> bool {
        self.image.symbols.function_at(address).is_some()
    }

    fn matches(&self, name: &Name, file: Option<&str>) -> Result<Matches<'a>> {
        let fit = |symbol: &'a Symbol| {
            let whole = self.symbol_name(symbol);
            if whole == name.typed.as_bytes() {
                return Some((Fit::Whole, symbol));
            }
            let (source, role) = source_name(whole);
            Some((name.fit(source).filter(|_| role != Role::NoEntry)?, symbol))
        };
        let mut symbols: Vec<(Fit, &Symbol)> =
            self.image.symbols.functions().filter_map(fit).collect();
        let mut instances = self
            .program
            .map(|program| program.instances(name))
            .transpose()?
            .unwrap_or_default();
        instances.retain(|(_, instance)| {
            instance
                .entry_address()
                .is_some_and(|address| self.is_code(address))
        });
        if let Some(file) = file {
            self.require_program("`@FILE`")?;
            let is_in_file = |instance: &Instance| {
                let paths = [
                    instance.entry.declared_file(),
                    instance.entry.unit.source_name(),
                ];
                paths
                    .iter()
                    .flatten()
                    .any(|path| path_ends_with(path, file))
            };
            instances.retain(|(_, instance)| is_in_file(instance));
            symbols.retain(|(_, symbol)| {
                self.own_nest(symbol.address)
                    .ok()
                    .flatten()
                    .is_some_and(|it| is_in_file(&it.0[0]))
            });
        }
        let best = symbols
            .iter()
            .map(|(fit, _)| *fit)
            .chain(instances.iter().map(|(fit, _)| *fit))
            .min();
        Ok(Matches {
            symbols: symbols
                .into_iter()
                .filter(|(fit, _)| Some(*fit) == best)
                .map(|(_, symbol)| symbol)
                .collect(),
            instances: instances
                .into_iter()
                .filter(|(fit, _)| Some(*fit) == best)
                .map(|(_, found)| found)
                .collect(),
        })
    }

    /// The scopes of the function that was compiled to this address, without what is inlined into it.
    fn own_nest(&self, address: u64) -> Result<Option<Nest<'a>>> {
        let nest = self
            .program
            .map(|program| program.nest_at(address))
            .transpose()?
            .flatten();
        Ok(nest.map(|nest| nest.up_to(&nest.0[0])))
    }

    /// Empty if this image has no such function.
    pub fn function(
        &self,
        name: &Name,
        file: Option<&str>,
        within: Within,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Site<'a>>> {
        if let Some(offset) = parse_number(name.typed).filter(|_| name.typed.starts_with("0x")) {
            if file.is_some() || !matches!(within, Within::Entry | Within::Return) {
                return fail!("an address takes no @FILE, +OFFSET or :LINE");
            }
            return Ok(vec![self.at_file_offset(
                offset,
                within == Within::Return,
                notes,
            )?]);
        }
        let matches = self.matches(name, file)?;
        if let Within::Line(line) = within {
            return self.relative_line(name, &matches, line);
        }
        let mut inlined = Vec::new();
        for instance in matches
            .instances
            .iter()
            .filter(|instance| instance.is_inlined())
        {
            if let Some(address) = instance
                .entry_address()
                .filter(|_| instance.is_second_half() == Ok(false))
            {
                let (name, symbol) = (
                    instance.entry.plain_name(),
                    self.image.symbols.function_at(address),
                );
                inlined.push(Site {
                    address,
                    kind: SiteKind::Inlined,
                    name,
                    symbol,
                    nest: Some(instance.nest()?),
                });
            }
        }
        let mut sites = Vec::new();
        for (symbol, found_as) in self.entries(name, &matches, !inlined.is_empty(), notes) {
            sites.push(self.in_function(symbol, found_as, within, notes)?);
        }
        let why_not = match within {
            Within::Return => "a return probe needs a real call",
            Within::Offset(_) => "an offset counts from a function's own copy",
            _ if !self.with_inlined => "--no-inlines leaves those out",
            _ => {
                sites.append(&mut inlined);
                ""
            }
        };
        let (name, places) = (name.typed, counted(inlined.len() as u64, "place"));
        if !inlined.is_empty() && sites.is_empty() {
            return fail!("`{name}` is only inlined, at {places}, and {why_not}");
        } else if !inlined.is_empty() && within == Within::Return {
            notes.push(Diagnostic::warning(format!(
                "`{name}` is also inlined at {places}, whose returns are not seen"
            )));
        }
        let mut seen = HashSet::new();
        sites.retain(|site| seen.insert((site.address, site.name.clone())));
        Ok(sites)
    }

    /// The functions' own copies, each with the name under which it was found.
    fn entries(
        &self,
        name: &Name,
        matches: &Matches<'a>,
        is_inlined: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Vec<(&'a Symbol, String)> {
        let named = |symbol: &&'a Symbol| {
            (
                *symbol,
                source_name(self.symbol_name(symbol))
                    .0
                    .to_str_lossy()
                    .into_owned(),
            )
        };
        let role = |symbol: &Symbol| source_name(self.symbol_name(symbol)).1;
        let is_entry = |symbol: &&&Symbol| {
            role(symbol) == Role::Entry || self.symbol_name(symbol) == name.typed.as_bytes()
        };
        let mut entries: Vec<_> = matches.symbols.iter().filter(is_entry).map(named).collect();
        // A symbol can have another name than the source: an alias, or a label given in assembly.
        for instance in matches
            .instances
            .iter()
            .filter(|instance| !instance.is_inlined())
        {
            let starts = instance
                .ranges()
                .iter()
                .filter_map(|range| self.image.symbols.function_at(range.start));
            entries.extend(
                starts
                    .filter(|it| role(it) == Role::Entry)
                    .take(1)
                    .map(|it| (it, instance.entry.plain_name())),
            );
        }
        let remainders: Vec<_> = matches
            .symbols
            .iter()
            .filter(|it| !is_entry(it) && role(it) == Role::Remainder)
            .collect();
        if let Some(first) = remainders
            .first()
            .filter(|_| !is_inlined && !name.is_pattern && self.program.is_none())
        {
            let message = format!(
                "the first lines of `{}` are inlined into some callers, so {} (the rest is `{}`)",
                name.typed,
                if entries.is_empty() {
                    "calls that end in them are not seen"
                } else {
                    "their calls are not seen"
                },
                self.symbol_name(first).as_bstr(),
            );
            notes.push(
                Diagnostic::warning(message).with_remedy(self.image.lacks_debug_information()),
            );
        }
        if entries.is_empty() && !is_inlined {
            entries.extend(remainders.into_iter().map(named));
        }
        let mut seen = HashSet::new();
        entries.retain(|(symbol, _)| seen.insert(symbol.address));
        for (_, name) in entries.iter().filter(|(symbol, _)| symbol.is_indirect) {
            let message = format!(
                "`{name}` only chooses a function for this CPU when the program loads, and is not called again"
            );
            notes.push(Diagnostic::warning(message).with_remedy(format!(
                "`-F '*{name}*'` lists the functions to choose from"
            )));
        }
        entries
    }

    fn at_file_offset(
        &self,
        offset: u64,
        on_return: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Site<'a>> {
        let (name, (address, start)) = (format!("{offset:#x}"), self.image.code_at_offset(offset)?);
        self.image.check_boundary(&name, start, address, notes)?;
        let site = Site::at(address, self.image);
        let is_entry = site
            .symbol
            .is_some_and(|symbol| self.image.entry_of(symbol) == Ok(address));
        if on_return && !is_entry && start.is_some_and(|start| start != address) {
            return fail!(
                "a return probe needs the entry of a function, and `{name}` lies inside one"
            );
        }
        Ok(Site { name, ..site })
    }

    fn in_function(
        &self,
        symbol: &'a Symbol,
        name: String,
        within: Within,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Site<'a>> {
        let whole = self.symbol_name(symbol).as_bstr();
        let (address, kind) = match within {
            Within::Offset(offset)
                if offset >= self.image.symbols.end_of(symbol) - symbol.address =>
            {
                return fail!(
                    "`{whole}` is only {} long",
                    counted(self.image.symbols.end_of(symbol) - symbol.address, "byte")
                );
            }
            Within::Offset(offset) => {
                let address = symbol.address + offset;
                self.image.check_boundary(
                    &format!("{whole}+{offset}"),
                    Some(symbol.address),
                    address,
                    notes,
                )?;
                (address, SiteKind::Inside)
            }
            _ if source_name(whole).1 == Role::NoEntry => {
                return fail!("`{whole}` is cold code or padding, not the entry of a function");
            }
            _ => (self.image.entry_of(symbol)?, SiteKind::Entry),
        };
        Ok(Site {
            address,
            kind,
            name,
            symbol: Some(symbol),
            nest: None,
        })
    }

    /// Finds the scopes of a site whose variables are wanted. In unoptimized code they are right only after the
    /// prologue, so with `may_move` the site goes there.
    pub fn prepare_variables(&self, site: &mut Site<'a>, may_move: bool) -> Result<()> {
        if site.nest.is_none() {
            site.nest = self.own_nest(site.address)?;
        }
        let Some(function) = site.nest.as_ref().map(|nest| &nest.0[0]) else {
            return Ok(());
        };
        let is_start =
            site.kind == SiteKind::Entry || function.entry_address() == Some(site.address);
        if may_move
            && is_start
            && function.stores_parameters()?
            && let Some(address) = function.entry.unit.prologue_end(function)?
        {
            (site.address, site.kind, site.nest) =
                (address, SiteKind::Inside, self.own_nest(address)?);
        }
        Ok(())
    }

    /// One copy of each function that answers to `name`, for each unit that has it.
    pub fn definitions(&self, name: &Name, file: Option<&str>) -> Result<Vec<Instance<'a>>> {
        self.definitions_of(&self.matches(name, file)?)
    }

    fn definitions_of(&self, matches: &Matches<'a>) -> Result<Vec<Instance<'a>>> {
        if !matches.symbols.is_empty() {
            self.require_program("a line")?;
        }
        let mut all = matches.instances.clone();
        for symbol in &matches.symbols {
            all.extend(self.own_nest(symbol.address)?.map(|nest| nest.0[0].clone()));
        }
        let mut distinct = Vec::<Instance>::new();
        for instance in all {
            if !distinct.iter().any(|it| {
                std::ptr::eq(it.entry.unit, instance.entry.unit) && it.same_function(&instance)
            }) {
                distinct.push(instance);
            }
        }
        if distinct.is_empty() && !matches.symbols.is_empty() {
            return fail!(
                "a line needs DWARF, and {}",
                self.image.lacks_debug_information()
            );
        }
        Ok(distinct)
    }

    /// The statements of a function within `lines`, which are counted from its declaration.
    pub fn statements_of(
        &self,
        function: &Instance<'a>,
        lines: (u64, u64),
    ) -> Result<Vec<Statement<'a>>> {
        let (Some(file), Some(start)) = (
            function.entry.declared_file(),
            function.entry.declared_line(),
        ) else {
            return Ok(Vec::new());
        };
        let lines = start.saturating_add(lines.0)..=start.saturating_add(lines.1);
        let mut statements = function
            .entry
            .unit
            .statements(|path| path == file, &lines)?;
        statements.retain(|it| {
            self.is_code(it.address) && it.nest.innermost()[0].same_function(function)
        });
        Ok(statements)
    }

    fn relative_line(
        &self,
        name: &Name,
        matches: &Matches<'a>,
        line: u64,
    ) -> Result<Vec<Site<'a>>> {
        let functions = self.definitions_of(matches)?;
        let mut statements = Vec::new();
        for function in &functions {
            statements.extend(self.statements_of(function, (line, line))?);
        }
        if let Some(function) = functions.first().filter(|_| statements.is_empty()) {
            let start = function.entry.declared_line().unwrap_or(0);
            let others = self.statements_of(function, (0, u64::MAX))?;
            let hint = nearest_lines(others.iter().map(|statement| statement.line - start), line);
            return fail!("no code begins at line {line} of `{}`{hint}", name.typed);
        }
        self.at_statements(statements)
    }

    /// The statements on some lines of a file.
    pub fn statements_in(&self, file: &str, lines: (u64, u64)) -> Result<Vec<Statement<'a>>> {
        let mut statements = self
            .require_program("a line")?
            .statements(file, &(lines.0..=lines.1))?;
        statements.retain(|statement| self.is_code(statement.address));
        Ok(statements)
    }

    pub fn line(&self, file: &str, line: u64) -> Result<Vec<Site<'a>>> {
        let statements = self.statements_in(file, (line, line))?;
        if statements.is_empty() {
            let near = self.statements_in(
                file,
                (
                    line.saturating_sub(NEAR_LINES),
                    line.saturating_add(NEAR_LINES),
                ),
            )?;
            let hint = nearest_lines(near.iter().map(|statement| statement.line), line);
            return fail!(
                "no code of {} begins at line {line} of a file called {file}{hint}",
                self.image.title()
            );
        }
        self.at_statements(statements)
    }

    fn at_statements(&self, statements: Vec<Statement<'a>>) -> Result<Vec<Site<'a>>> {
        let mut sites = Vec::<Site>::new();
        for Statement {
            mut address, nest, ..
        } in statements
        {
            let function = &nest.innermost()[0];
            let (symbol, mut kind) = (self.image.symbols.function_at(address), SiteKind::Inside);
            if let Some(symbol) = symbol.filter(|it| {
                it.address == address && source_name(self.symbol_name(it)).1 != Role::NoEntry
            }) {
                (address, kind) = (self.image.entry_of(symbol)?, SiteKind::Entry);
            }
            if (self.with_inlined || !function.is_inlined())
                && sites.iter().all(|site| site.address != address)
            {
                sites.push(Site {
                    address,
                    kind,
                    name: function.entry.plain_name(),
                    symbol,
                    nest: Some(nest),
                });
            }
        }
        Ok(sites)
    }
}

fn nearest_lines(lines: impl Iterator<Item = u64> + Clone, wanted: u64) -> String {
    let around = [
        lines.clone().filter(|line| *line < wanted).max(),
        lines.filter(|line| *line > wanted).min(),
    ];
    let around: Vec<String> = around.iter().flatten().map(u64::to_string).collect();
    if around.is_empty() {
        String::new()
    } else {
        format!("; try line {}", around.join(" or "))
    }
}
