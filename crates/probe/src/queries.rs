//! What can be probed, and what an installed probe is on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base::{Diagnostic, FileOffset, LinkAddress};
use bstr::ByteSlice;
use objfile::demangle::demangle;
use sys::tracefs::ProbeKind;

use crate::arguments::{Context, Visible};
use crate::definition::Definition;
use crate::dwarf::Program;
use crate::error::{Result, fail};
use crate::image::Image;
use crate::name::{Name, Role, source_name};
use crate::plan::site_name;
use crate::syntax::{Description, Filter, LineRange, Point, Within, parse_number};
use crate::target::{Settings, Subject, Target};

pub struct VisibleAt {
    /// `SYMBOL+OFFSET`
    pub site: String,
    pub variables: Vec<Visible>,
}

/// Lines of one source file.
#[derive(Debug, PartialEq, Eq)]
pub struct Listing {
    pub function: Option<String>,
    pub path: PathBuf,
    /// The number of the first line; in a function, counted from its declaration.
    pub first: u64,
    /// Each with whether it takes a probe.
    pub lines: Vec<(bool, String)>,
}

impl Target {
    /// Sorted.
    pub fn functions(&self, filter: &Filter) -> Vec<String> {
        let symbols = &self.image.symbols;
        let entries = symbols
            .functions()
            .filter(|symbol| source_name(symbols.name(symbol)).1 != Role::NoEntry);
        let names = entries
            .filter(|symbol| self.image.bar_at(symbol.address).is_none())
            .map(|symbol| {
                let name = symbols
                    .name(symbol)
                    .split_str("@")
                    .next()
                    .unwrap_or_default();
                if self.settings.symbols.demangle {
                    demangle(name)
                } else {
                    name.into()
                }
                .to_str_lossy()
                .into_owned()
            });
        names
            .filter(|name| filter.accepts(name))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn variables(
        &self,
        description: &Description,
        with_globals: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<VisibleAt>> {
        let may_move = !matches!(
            description.point,
            Point::Function {
                within: Within::Offset(_) | Within::Return,
                ..
            }
        );
        self.at_sites(&description.point, notes, |finder, mut sites, _| {
            let mut found = Vec::new();
            for site in &mut sites {
                finder.prepare_variables(site, may_move)?;
                let (image, program) = (finder.image, finder.program);
                let context = Context {
                    image,
                    program,
                    site,
                    on_return: false,
                    features: self.features(),
                };
                found.push(VisibleAt {
                    site: site_name(image, site),
                    variables: context.visible(with_globals)?,
                });
            }
            Ok(found)
        })
    }

    /// One listing for each function or file that answers to the name.
    pub fn lines(
        &self,
        range: &LineRange,
        folder: Option<&Path>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Listing>> {
        let name = range.function.as_deref().map(Name::new);
        let (first, last) = (*range.lines.start(), *range.lines.end());
        self.in_images(name.as_ref(), notes, |finder, _| {
            // The lines that take probes, by file, line from which they are counted, and function.
            let mut open = BTreeMap::<(String, u64, Option<String>), BTreeSet<u64>>::new();
            if let Some(name) = &name {
                for function in finder.definitions(name, range.file.as_deref())? {
                    let Some((file, start)) = function
                        .entry
                        .declared_file()
                        .zip(function.entry.declared_line())
                    else {
                        continue;
                    };
                    let lines = finder
                        .statements_of(&function, (0, u64::MAX))?
                        .into_iter()
                        .map(|it| it.line - start);
                    open.entry((file, start, Some(function.entry.plain_name())))
                        .or_default()
                        .extend(lines.chain([0]));
                }
            } else if let Some(file) = &range.file {
                for statement in finder.statements_in(file, (0, u64::MAX))? {
                    open.entry((statement.file, 0, None))
                        .or_default()
                        .insert(statement.line);
                }
                if open.is_empty() {
                    return fail!(
                        "{} has no code from a file called {file}",
                        finder.image.title()
                    );
                }
            }
            let listing = |((file, start, function), open): (
                (String, u64, Option<String>),
                BTreeSet<u64>,
            )| {
                let (path, text) = crate::source::read(&*self.settings.host, &file, folder)?;
                let last_open = start + open.last().unwrap_or(&0);
                if last_open > text.len() as u64 {
                    return fail!(
                        "{} has no line {last_open}, so it is not the file that was compiled",
                        path.display()
                    );
                }
                // Optimized code has no statement at a function's closing brace.
                let closing = text
                    .iter()
                    .zip(1..)
                    .skip(last_open.saturating_sub(1) as usize)
                    .take(8)
                    .find(|it| it.0.trim() == "}");
                let end = closing.map_or(last_open, |(_, line)| line) - start;
                let (first, last) = if function.is_some() {
                    (first, last.min(end))
                } else {
                    (first.max(1), last)
                };
                let numbered = text
                    .into_iter()
                    .zip(1_u64..)
                    .filter_map(|(text, line)| Some((line.checked_sub(start)?, text)));
                let lines = numbered
                    .filter(|(line, _)| (first..=last).contains(line))
                    .map(|(line, text)| (open.contains(&line), text));
                Ok(Listing {
                    function,
                    path,
                    first,
                    lines: lines.collect(),
                })
            };
            open.into_iter().map(listing).collect()
        })
    }

    /// What each installed probe is on, as perf words it. A place that no symbol explains is shown as it is.
    pub fn summarize(definitions: &[Definition], settings: &Settings) -> Vec<String> {
        let mut targets = BTreeMap::new();
        let summarize = |definition: &Definition| {
            let (qualifier, place) = definition
                .place
                .rsplit_once(':')
                .map_or((None, &definition.place[..]), |(it, place)| {
                    (Some(it), place)
                });
            let subject = match (definition.kind, qualifier) {
                (ProbeKind::User, path) => Subject::Program(path.unwrap_or_default().into()),
                (ProbeKind::Kernel, Some(module)) => Subject::Module(module.into()),
                (ProbeKind::Kernel, None) => Subject::Kernel,
            };
            let open = || {
                Target::open(&subject, settings.clone())
                    .ok()
                    .filter(|target| target.check_running().is_ok())
            };
            let image = targets
                .entry(qualifier.map(String::from))
                .or_insert_with(open)
                .as_ref()
                .map(|target| &target.image);
            let point = image.and_then(|image| point_at(image, place, definition.on_return));
            let point = point.unwrap_or_else(|| {
                format!(
                    "{place}{}",
                    if definition.on_return { "%return" } else { "" }
                )
            });
            summary(
                &point,
                qualifier,
                definition
                    .fetches
                    .iter()
                    .map(|fetch| fetch.name.as_deref().unwrap_or(&fetch.source)),
            )
        };
        definitions.iter().map(summarize).collect()
    }
}

pub(crate) fn summary<'a>(
    point: &str,
    qualifier: Option<&str>,
    arguments: impl Iterator<Item = &'a str>,
) -> String {
    let (mut text, arguments) = (point.to_owned(), arguments.collect::<Vec<_>>());
    text.extend(qualifier.map(|qualifier| format!(" in {qualifier}")));
    text.extend((!arguments.is_empty()).then(|| format!(" with {}", arguments.join(" "))));
    text
}

/// `FUNC[+OFFSET|:LINE|%return][@FILE]` for a place in the kernel's syntax.
fn point_at(image: &Image, place: &str, on_return: bool) -> Option<String> {
    let address = if image.is_user() {
        image
            .linked_file()?
            .address_of(FileOffset(parse_number(place.split('(').next()?)?))?
            .0
    } else {
        let (anchor, offset) = place.split_once('+').unwrap_or((place, "0"));
        image
            .symbols
            .address_of(anchor)?
            .checked_add(parse_number(offset)?)?
    };
    let symbol = image.symbols.function_at(address)?;
    let is_entry = address == symbol.address || image.entry_of(symbol) == Ok(address);
    let in_source = || {
        let program = Program::new(image.debug_info()?).ok()?;
        let nest = program.nest_at(address).ok()??;
        let function = if is_entry {
            &nest.0[0]
        } else {
            &nest.innermost()[0]
        };
        let line = image
            .debug_info()?
            .frames(LinkAddress(address))
            .first()?
            .line?;
        let is_start =
            is_entry || (function.is_inlined() && function.entry_address() == Some(address));
        let line = if is_start {
            0
        } else {
            u64::from(line).checked_sub(function.entry.declared_line()?)?
        };
        Some((
            function.entry.plain_name(),
            line,
            function
                .entry
                .unit
                .short_path(&function.entry.declared_file()?),
        ))
    };
    let suffix = |mark, number| {
        if on_return {
            "%return".into()
        } else if number == 0 {
            String::new()
        } else {
            format!("{mark}{number}")
        }
    };
    Some(match in_source() {
        Some((function, line, file)) => format!("{function}{}@{file}", suffix(':', line)),
        None => {
            let offset = if is_entry {
                0
            } else {
                address - symbol.address
            };
            format!(
                "{}{}",
                demangle(image.symbols.name(symbol)).as_bstr(),
                suffix('+', offset)
            )
        }
    })
}
