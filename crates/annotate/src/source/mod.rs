//! Source lines between the instructions.

mod files;

use std::cell::LazyCell;
use std::sync::Arc;

use base::Diagnostic;
use base::text::printable;
use bstr::BString;
pub use files::find_source;
use files::{Evidence, Failure, SourceText};
use hashbrown::{HashMap, HashSet};
use symbols::{Position, Symbolizer};

use crate::{Frame, Instruction, Options, Routine, Row};

/// How many lines that have no code of their own, such as a signature, are shown before one that
/// has.
const CONTEXT_LINES: usize = 5;

/// The names and source files that an annotator has met.
#[derive(Default)]
pub(crate) struct Sources {
    /// Demangled, by their raw names.
    functions: HashMap<BString, Arc<str>>,
    shown_paths: HashMap<BString, Arc<str>>,
    recorded_paths: HashMap<Arc<str>, BString>,
    /// By object and path.
    texts: HashMap<(u32, Arc<str>), Result<SourceText, Failure>>,
    /// The memory that `texts` takes.
    held: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Line<'a> {
    file: &'a Arc<str>,
    number: u32,
}

impl Line<'_> {
    /// The innermost one.
    fn of(instruction: &Instruction) -> Option<Line<'_>> {
        let frame = instruction.frames.first()?;
        Some(Line {
            file: frame.file.as_ref()?,
            number: frame.line?,
        })
    }
}

impl Sources {
    pub fn add_frames(
        &mut self,
        symbolizer: &Symbolizer,
        routine: &Routine,
        instructions: &mut [Instruction],
    ) {
        for instruction in instructions {
            let position = Position(routine.start.0.wrapping_add(instruction.offset));
            for frame in routine.object.source_frames_at(position, routine.time) {
                instruction.frames.push(Frame {
                    function: frame
                        .function
                        .map(|raw| self.show_function(symbolizer, raw)),
                    file: frame.file.map(|path| self.show_path(path)),
                    line: frame.line.filter(|line| *line != 0),
                });
            }
        }
    }

    fn show_function(&mut self, symbolizer: &Symbolizer, raw: BString) -> Arc<str> {
        let entry = self.functions.entry(raw);
        entry
            .or_insert_with_key(|raw| printable(&symbolizer.display_name(raw)).into())
            .clone()
    }

    fn show_path(&mut self, path: BString) -> Arc<str> {
        if let Some(shown) = self.shown_paths.get(&path) {
            return shown.clone();
        }
        let shown: Arc<str> = printable(&path).into();
        self.recorded_paths.insert(shown.clone(), path.clone());
        self.shown_paths.insert(path, shown.clone());
        shown
    }

    /// Reads the instructions' files, and returns those that are missing.
    pub fn load(
        &mut self,
        symbolizer: &Symbolizer,
        options: &Options,
        routine: &Routine,
        instructions: &[Instruction],
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<String> {
        let evidence = LazyCell::new(|| Evidence::of(routine));
        let mut seen = HashSet::new();
        let mut missing = Vec::new();
        for Line { file, .. } in instructions.iter().filter_map(Line::of) {
            let is_new = seen.insert(file);
            if !is_new {
                continue;
            }
            let key = (routine.object.id(), file.clone());
            let text = self.texts.entry(key).or_insert_with(|| {
                SourceText::read(
                    &self.recorded_paths[file],
                    symbolizer.archived_source(&self.recorded_paths[file]),
                    options,
                    &evidence,
                    &mut self.held,
                )
            });
            match text {
                Ok(SourceText {
                    path,
                    change: Some(change),
                    ..
                }) => {
                    diagnostics.push(Diagnostic::warning(format!("source file {path} {change}")));
                }
                Ok(_) => {}
                Err(Failure::Missing { path }) => missing.push(path.clone()),
                Err(failure) => diagnostics.push(Diagnostic::warning(failure.to_string())),
            }
        }
        missing
    }

    /// The rows of a listing with source. [`Sources::load`] must have been called for these
    /// instructions.
    pub fn interleave(&self, routine: &Routine, instructions: &[Instruction]) -> Vec<Row> {
        // Lines that have code, or were shown as the context of one that has.
        let mut used: HashSet<Line> = instructions.iter().filter_map(Line::of).collect();
        let mut rows = Vec::new();
        let mut previous: &[Frame] = &[];
        for (index, instruction) in instructions.iter().enumerate() {
            let frames = &instruction.frames[..];
            if let [place, callers @ ..] = frames
                && frames != previous
            {
                if !is_same_scope(previous, frames) {
                    rows.push(Row::Scope {
                        place: place.clone(),
                        call: callers.first().cloned(),
                    });
                }
                if let Some(line) = Line::of(instruction) {
                    let text = &self.texts[&(routine.object.id(), line.file.clone())];
                    push_source(
                        &mut rows,
                        text.as_ref().ok(),
                        line,
                        callers.is_empty(),
                        &mut used,
                    );
                }
                previous = frames;
            }
            rows.push(Row::Instruction(index));
        }
        rows
    }
}

/// Whether two lists of frames differ at most in their innermost line.
fn is_same_scope(one: &[Frame], other: &[Frame]) -> bool {
    let ([one, one_callers @ ..], [other, other_callers @ ..]) = (one, other) else {
        return false;
    };
    one.function == other.function && one.file == other.file && one_callers == other_callers
}

fn push_source<'a>(
    rows: &mut Vec<Row>,
    text: Option<&SourceText>,
    line: Line<'a>,
    with_context: bool,
    used: &mut HashSet<Line<'a>>,
) {
    let first = match text {
        Some(text) if with_context => claim_context(text, line, used),
        _ => line.number,
    };
    for number in first..=line.number {
        rows.push(Row::Source {
            file: line.file.clone(),
            line: number,
            text: text.and_then(|text| text.line(number)),
        });
    }
}

/// Marks the lines that lead up to `line` as used, and returns the number of the first. A blank
/// line, the end of another function or a line that is already used ends them.
fn claim_context<'a>(text: &SourceText, line: Line<'a>, used: &mut HashSet<Line<'a>>) -> u32 {
    let mut first = line.number;
    for number in (1..line.number).rev().take(CONTEXT_LINES) {
        let earlier = Line { number, ..line };
        let content = text.line(number).unwrap_or_default();
        if content.trim().is_empty() || content == "}" || used.contains(&earlier) {
            break;
        }
        used.insert(earlier);
        first = number;
    }
    first
}
