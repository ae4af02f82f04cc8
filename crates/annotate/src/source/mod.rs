//! Source lines between the instructions.

mod files;

use std::sync::Arc;

use base::Diagnostic;
use base::text::printable;
use bstr::BString;
use files::{Evidence, Failure, SourceText};
use hashbrown::{HashMap, HashSet};
use symbols::{Position, Symbolizer};

use crate::{Frame, Instruction, Options, Routine, Row};

/// How many lines that have no code of their own, such as a signature, are shown before one that has.
const CONTEXT_LINES: usize = 5;

#[derive(Default)]
pub(crate) struct Sources {
    functions: HashMap<BString, Arc<str>>,
    shown_paths: HashMap<BString, Arc<str>>,
    recorded_paths: HashMap<Arc<str>, BString>,
    /// By object and path.
    texts: HashMap<(u32, Arc<str>), Result<SourceText, Failure>>,
    held: usize,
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
                let demangled = |raw: &BString| printable(&symbolizer.display_name(raw)).into();
                let function = frame.function.map(|raw| {
                    self.functions
                        .entry(raw)
                        .or_insert_with_key(demangled)
                        .clone()
                });
                let file = frame.file.map(|path| self.show_path(path));
                instruction.frames.push(Frame {
                    function,
                    file,
                    line: frame.line.filter(|line| *line != 0),
                });
            }
        }
    }

    fn show_path(&mut self, path: BString) -> Arc<str> {
        let shown = self.shown_paths.entry(path).or_insert_with_key(|path| {
            let shown: Arc<str> = printable(path).into();
            self.recorded_paths.insert(shown.clone(), path.clone());
            shown
        });
        shown.clone()
    }

    /// The files have been loaded.
    pub fn interleave(&self, routine: &Routine, instructions: &[Instruction]) -> Vec<Row> {
        let mut taken: HashSet<_> = lines_of(instructions).collect();
        let (mut rows, mut previous) = (Vec::new(), &[][..]);
        for (index, Instruction { frames, .. }) in instructions.iter().enumerate() {
            if let Some((place, callers)) = frames.split_first().filter(|_| frames != previous) {
                let same_scope = |(old, old_callers): (&Frame, _)| {
                    (&old.function, &old.file, old_callers)
                        == (&place.function, &place.file, callers)
                };
                if !previous.split_first().is_some_and(same_scope) {
                    rows.push(Row::Scope {
                        place: place.clone(),
                        call: callers.first().cloned(),
                    });
                }
                if let Some((file, line)) = line_of(place) {
                    let source = self.texts[&(routine.object.id(), file.clone())]
                        .as_ref()
                        .ok();
                    let text = |line| source?.line(line);
                    // A blank line or the end of another function ends the context.
                    let belongs = |line: &u32| {
                        text(*line).is_some_and(|it| !it.trim().is_empty() && it != "}")
                    };
                    let before =
                        (1..line)
                            .rev()
                            .take(if callers.is_empty() { CONTEXT_LINES } else { 0 });
                    let first = before
                        .take_while(|line| belongs(line) && taken.insert((file, *line)))
                        .last();
                    let row = |line| Row::Source {
                        file: file.clone(),
                        line,
                        text: text(line),
                    };
                    rows.extend((first.unwrap_or(line)..=line).map(row));
                }
                previous = frames;
            }
            rows.push(Row::Instruction(index));
        }
        rows
    }

    /// Reads the instructions' files, and returns those that are missing.
    pub fn load(
        &mut self,
        options: &Options,
        routine: &Routine,
        instructions: &[Instruction],
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<String> {
        let (mut seen, mut evidence, mut missing) = (HashSet::new(), None, Vec::new());
        for (file, _) in lines_of(instructions).filter(|(file, _)| seen.insert(*file)) {
            let text = self
                .texts
                .entry((routine.object.id(), file.clone()))
                .or_insert_with(|| {
                    let evidence = evidence.get_or_insert_with(|| Evidence::of(routine));
                    SourceText::read(
                        &self.recorded_paths[file],
                        options,
                        evidence,
                        &mut self.held,
                    )
                });
            match text {
                Ok(text) => diagnostics.extend(text.change.iter().map(Diagnostic::warning)),
                Err(Failure::Unreadable(reason)) => {
                    diagnostics.push(Diagnostic::warning(&**reason))
                }
                Err(Failure::Missing(path)) => missing.push(path.clone()),
            }
        }
        missing
    }
}

fn lines_of(instructions: &[Instruction]) -> impl Iterator<Item = (&Arc<str>, u32)> {
    instructions
        .iter()
        .filter_map(|instruction| line_of(instruction.frames.first()?))
}

fn line_of(frame: &Frame) -> Option<(&Arc<str>, u32)> {
    frame.file.as_ref().zip(frame.line)
}
