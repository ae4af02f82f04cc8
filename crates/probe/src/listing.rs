//! Which source lines take probes: `probe -L`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use base::Diagnostic;

use crate::error::{Error, Result};
use crate::name::Name;
use crate::sites::Finder;
use crate::source::SourceFile;
use crate::syntax::LineRange;
use crate::target::Target;

/// How far after a function's last statement its closing brace is looked for.
const LINES_TO_CLOSING_BRACE: usize = 8;

/// Lines of one source file.
#[derive(Debug, PartialEq, Eq)]
pub struct Listing {
    pub function: Option<String>,
    pub path: PathBuf,
    /// The number of the first line; in a function, counted from its declaration.
    pub first: u64,
    pub lines: Vec<ListedLine>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ListedLine {
    pub text: String,
    pub takes_probe: bool,
}

/// A function, or a whole file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Passage {
    file: String,
    /// The line from which the others are counted.
    origin: u64,
    function: Option<String>,
}

/// The lines that take probes, counted from their passage's origin.
type ProbeLines = BTreeMap<Passage, BTreeSet<u64>>;

impl Target {
    /// One listing for each function or file that answers to the name.
    pub fn lines(
        &self,
        range: &LineRange,
        folder: Option<&Path>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Listing>> {
        let name = range.function.as_deref().map(Name::new);
        self.in_images(name.as_ref(), notes, |finder, _| {
            let passages = match (&name, range.file.as_deref()) {
                (Some(name), file) => lines_of_functions(finder, name, file)?,
                (None, Some(file)) => lines_of_files(finder, file)?,
                (None, None) => ProbeLines::new(),
            };
            let mut listings = Vec::new();
            for (passage, probe_lines) in passages {
                let source = SourceFile::find(&*self.settings.host, &passage.file, folder)?;
                listings.push(list(passage, &probe_lines, source, &range.lines)?);
            }
            Ok(listings)
        })
    }
}

fn lines_of_functions(finder: &Finder, name: &Name, file: Option<&str>) -> Result<ProbeLines> {
    let mut all = ProbeLines::new();
    for function in finder.definitions(name, file)? {
        let entry = &function.entry;
        let Some((file, origin)) = entry.declared_file().zip(entry.declared_line()) else {
            continue;
        };
        let passage = Passage {
            file,
            origin,
            function: Some(entry.plain_name()),
        };
        let lines = all.entry(passage).or_default();
        lines.insert(0);
        for statement in finder.statements_of(&function, 0..=u64::MAX)? {
            lines.insert(statement.line - origin);
        }
    }
    Ok(all)
}

fn lines_of_files(finder: &Finder, file: &str) -> Result<ProbeLines> {
    let mut all = ProbeLines::new();
    for statement in finder.statements_in(file, 0..=u64::MAX)? {
        let passage = Passage {
            file: statement.file,
            origin: 0,
            function: None,
        };
        all.entry(passage).or_default().insert(statement.line);
    }
    if all.is_empty() {
        return Err(Error::NoCodeFromFile {
            image: finder.image.title(),
            file: file.into(),
        });
    }
    Ok(all)
}

fn list(
    passage: Passage,
    probe_lines: &BTreeSet<u64>,
    source: SourceFile,
    wanted: &RangeInclusive<u64>,
) -> Result<Listing> {
    let last_statement = passage.origin + probe_lines.last().unwrap_or(&0);
    if last_statement > source.lines.len() as u64 {
        return Err(Error::SourceTooShort {
            path: source.path,
            line: last_statement,
        });
    }
    let mut first = *wanted.start();
    let mut last = *wanted.end();
    if passage.function.is_some() {
        last = last.min(closing_line(&source.lines, last_statement) - passage.origin);
    } else {
        first = first.max(1);
    }

    let mut lines = Vec::new();
    for (text, absolute) in source.lines.into_iter().zip(1_u64..) {
        if let Some(line) = absolute.checked_sub(passage.origin)
            && (first..=last).contains(&line)
        {
            let takes_probe = probe_lines.contains(&line);
            lines.push(ListedLine { text, takes_probe });
        }
    }
    Ok(Listing {
        function: passage.function,
        path: source.path,
        first,
        lines,
    })
}

/// Optimized code has no statement at a function's closing brace.
fn closing_line(lines: &[String], last_statement: u64) -> u64 {
    let numbered = lines.iter().zip(1..);
    let from_statement = numbered.skip(last_statement.saturating_sub(1) as usize);
    for (text, line) in from_statement.take(LINES_TO_CLOSING_BRACE) {
        if text.trim() == "}" {
            return line;
        }
    }
    last_statement
}
