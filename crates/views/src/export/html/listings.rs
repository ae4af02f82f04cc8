//! The annotated source and assembly of the hottest functions.

use std::ops::Range;

use annotate::{Annotation, Annotator, Count, Frame, Hits, Instruction, Routine, Row, Target};
use base::text::printable;
use hashbrown::HashMap;
use profile::{Catalog, FrameId, Session, SymbolId};
use serde_json::{Value, json};
use symbols::{Position, Source};

use super::cells::Spot;
use super::redact;
use crate::annotation::{Spaces, routine_of};
use crate::frame_text::{self, base_name};

/// For each recording.
const MOST_FUNCTIONS: usize = 30;
/// A longer listing shows only the rows near those with samples, and no more than this.
const MOST_ROWS: usize = 1200;
const CONTEXT_ROWS: usize = 8;
/// Of a function with more bytes, only pieces are disassembled. Each starts at one of the hottest
/// instructions, which is the only way to know where an instruction starts.
const LARGEST_WHOLE: u64 = 64 << 10;
const MOST_PIECES: usize = 60;
const PIECE_SIZE: u64 = 64;
/// Of any architecture. The last bytes of a piece may be a part of one.
const LONGEST_INSTRUCTION: u64 = 15;

/// A sampled instruction, at its offset from its function's start.
struct Sampled<'a> {
    offset: u64,
    spot: &'a Spot,
}

struct Function<'a> {
    /// Any of its frames.
    frame: FrameId,
    /// By offset, and never empty.
    sampled: Vec<Sampled<'a>>,
}

pub fn of_hottest(
    session: &Session,
    spots: &HashMap<FrameId, Spot>,
    options: annotate::Options,
) -> Vec<Value> {
    let hottest = hottest(&session.catalog(), spots);
    let mut annotator = Annotator::new(&session.symbolizer, options);
    let mut listings = Vec::new();
    for (routine, sampled) in hottest {
        listings.push(listing(session, &mut annotator, &routine, &sampled));
    }
    listings
}

fn hottest<'a>(
    catalog: &Catalog,
    spots: &'a HashMap<FrameId, Spot>,
) -> Vec<(Routine, Vec<Sampled<'a>>)> {
    let mut by_symbol = HashMap::<SymbolId, Function>::new();
    for (&id, spot) in spots {
        let frame = catalog.frame(id);
        let Some(symbol) = frame.symbol else {
            continue;
        };
        let function = by_symbol.entry(symbol).or_insert(Function {
            frame: id,
            sampled: Vec::new(),
        });
        let offset = frame_text::offset(catalog, frame);
        function.sampled.push(Sampled { offset, spot });
    }

    let mut functions: Vec<Function> = by_symbol.into_values().collect();
    for function in &mut functions {
        function
            .sampled
            .sort_unstable_by_key(|it| (it.offset, it.spot.number));
    }
    functions.sort_by_cached_key(|function| {
        let samples: u64 = function
            .sampled
            .iter()
            .map(|it| it.spot.weight.samples)
            .sum();
        let first = function.sampled[0].spot;
        (std::cmp::Reverse(samples), first.function, first.number)
    });
    functions
        .into_iter()
        .filter_map(|it| Some((routine_of(catalog, catalog.frame(it.frame))?, it.sampled)))
        .take(MOST_FUNCTIONS)
        .collect()
}

/// The offsets of the parts of a function that are disassembled, in order.
fn pieces(size: u64, sampled: &[Sampled]) -> Vec<Range<u64>> {
    let mut pieces = Vec::<Range<u64>>::new();
    if size <= LARGEST_WHOLE {
        pieces.push(0..u64::MAX);
        return pieces;
    }
    let mut hottest: Vec<&Sampled> = sampled.iter().collect();
    hottest.sort_by_key(|it| std::cmp::Reverse(it.spot.weight.samples));
    hottest.truncate(MOST_PIECES);
    hottest.sort_by_key(|it| it.offset);
    for Sampled { offset, .. } in hottest {
        let end = offset.saturating_add(PIECE_SIZE);
        match pieces.last_mut() {
            Some(last) if *offset <= last.end => last.end = end,
            _ => pieces.push(*offset..end),
        }
    }
    pieces
}

/// The source lines that have samples, whether their instructions are shown or not.
#[derive(Default)]
struct Lines {
    /// By file and number.
    indices: HashMap<(String, u32), usize>,
    /// By index: the numbers of its spots.
    spots: Vec<Vec<u32>>,
}

impl Lines {
    fn of(routine: &Routine, sampled: &[Sampled]) -> Lines {
        let mut lines = Lines::default();
        for Sampled { offset, spot } in sampled {
            let position = Position(routine.start.0.wrapping_add(*offset));
            let frames = routine.object.source_frames_at(position, routine.time);
            if let Some(innermost) = frames.first()
                && let (Some(file), Some(number)) = (&innermost.file, innermost.line)
            {
                let key = (printable(file).into_owned(), number);
                let index = *lines.indices.entry(key).or_insert(lines.spots.len());
                lines.spots.resize(lines.indices.len(), Vec::new());
                lines.spots[index].push(spot.number);
            }
        }
        lines
    }
}

fn listing(
    session: &Session,
    annotator: &mut Annotator,
    routine: &Routine,
    sampled: &[Sampled],
) -> Value {
    let lines = Lines::of(routine, sampled);
    let mut notes = Vec::new();
    let mut rows = Vec::new();
    let mut rest = sampled;
    let mut shown_until = 0;
    for piece in pieces(routine.size, sampled) {
        let (before, from_start) =
            rest.split_at(rest.partition_point(|it| it.offset < piece.start));
        let (within, after) =
            from_start.split_at(from_start.partition_point(|it| it.offset < piece.end));
        rest = after;
        let mut new_notes = Vec::new();
        match annotate_piece(session, annotator, routine, &piece, within) {
            Ok(annotation) => {
                new_notes.push(annotation.origin.to_string());
                new_notes.extend(annotation.diagnostics.iter().map(ToString::to_string));
                rows.extend(bytes_left_out(shown_until..piece.start, before));
                rows.extend(rows_of(&annotation, within, &lines));
                shown_until = piece.end;
            }
            Err(error) => new_notes.push(error.to_string()),
        }
        new_notes.retain(|note| !notes.contains(note));
        notes.extend(new_notes);
    }
    if !rows.is_empty() {
        rows.extend(bytes_left_out(shown_until..routine.size, rest));
    }

    if routine.object.kind().in_kernel() {
        for note in &mut notes {
            *note = redact::prose(note);
        }
    }
    let function = sampled[0].spot.function;
    json!({ "function": function, "notes": notes, "rows": rows, "lines": lines.spots })
}

/// The offsets of its instructions are from the start of the whole function.
fn annotate_piece(
    session: &Session,
    annotator: &mut Annotator,
    routine: &Routine,
    piece: &Range<u64>,
    sampled: &[Sampled],
) -> Result<Annotation, annotate::Error> {
    let mut hits = Hits::default();
    for Sampled { offset, spot } in sampled {
        let count = Count {
            samples: spot.weight.samples,
            period: spot.weight.period,
        };
        hits.add(offset - piece.start, spot.event, count);
    }
    let end = piece.end.saturating_add(LONGEST_INSTRUCTION);
    let part = Routine {
        start: Position(routine.start.0.wrapping_add(piece.start)),
        size: end.min(routine.size).saturating_sub(piece.start),
        ..routine.clone()
    };
    let mut annotation = annotator.annotate(&part, &hits, &Spaces(session))?;

    let instructions = &mut annotation.instructions;
    for instruction in instructions.iter_mut() {
        instruction.offset += piece.start;
    }
    let is_within =
        |row: &Row| matches!(row, Row::Instruction(it) if instructions[*it].offset < piece.end);
    let last = annotation.rows.iter().rposition(is_within);
    annotation.rows.truncate(last.map_or(0, |last| last + 1));
    Ok(annotation)
}

fn bytes_left_out(offsets: Range<u64>, sampled: &[Sampled]) -> Option<Value> {
    if offsets.is_empty() {
        return None;
    }
    let text = format!("about {} bytes left out", offsets.end - offsets.start);
    let numbers: Vec<u32> = sampled.iter().map(|it| it.spot.number).collect();
    Some(json!(["gap", "", text, numbers]))
}

/// By row: its samples, and for a source line those of the instructions under it.
fn heat_by_row(annotation: &Annotation, spots: &[Vec<&Spot>]) -> Vec<u64> {
    let mut heat = vec![0; spots.len()];
    let mut source_row = None;
    for (index, row) in annotation.rows.iter().enumerate() {
        if let Row::Source { .. } = row {
            source_row = Some(index);
        }
        let samples: u64 = spots[index].iter().map(|spot| spot.weight.samples).sum();
        for warmed in source_row.into_iter().chain([index]) {
            heat[warmed] += samples;
        }
    }
    heat
}

/// Each row is its kind, its place, its text and the numbers of its spots. A source line with
/// samples also has its index among the `lines`.
fn rows_of(annotation: &Annotation, sampled: &[Sampled], lines: &Lines) -> Vec<Value> {
    let spots = spots_by_row(annotation, sampled);
    let shown = shown_rows(&heat_by_row(annotation, &spots));

    let mut rows = Vec::new();
    let mut first = 0;
    // A shown row is a run of its own, and the rows of a gap are one together.
    for run in shown.chunk_by(|a, b| !a && !b) {
        let in_run = spots[first..first + run.len()].iter().flatten();
        let numbers: Vec<u32> = in_run.map(|spot| spot.number).collect();
        rows.push(match &annotation.rows[first] {
            _ if !run[0] => json!(["gap", "", format!("{} rows left out", run.len()), numbers]),
            Row::Scope { place, call } => {
                json!(["scope", "", scope(place, call.as_ref()), numbers])
            }
            Row::Source { file, line, text } => {
                let text = text
                    .clone()
                    .unwrap_or_else(|| format!("{}:{line}", base_name(file)));
                match lines.indices.get(&(file.to_string(), *line)) {
                    Some(index) => json!(["source", line.to_string(), text, numbers, index]),
                    None => json!(["source", line.to_string(), text, numbers]),
                }
            }
            Row::Instruction(index) => {
                let instruction = &annotation.instructions[*index];
                let place = place(annotation, instruction);
                json!(["code", place, code(annotation, instruction), numbers])
            }
        });
        first += run.len();
    }
    rows
}

fn spots_by_row<'a>(annotation: &Annotation, sampled: &[Sampled<'a>]) -> Vec<Vec<&'a Spot>> {
    let instructions = &annotation.instructions;
    let mut by_instruction = vec![Vec::new(); instructions.len()];
    for Sampled { offset, spot } in sampled {
        let after = instructions.partition_point(|instruction| instruction.offset <= *offset);
        if let Some(here) = by_instruction.get_mut(after.saturating_sub(1)) {
            here.push(*spot);
        }
    }
    let by_row = annotation.rows.iter().map(|row| match row {
        Row::Instruction(index) => std::mem::take(&mut by_instruction[*index]),
        _ => Vec::new(),
    });
    by_row.collect()
}

fn shown_rows(samples: &[u64]) -> Vec<bool> {
    let mut shown = vec![samples.len() <= MOST_ROWS; samples.len()];
    let mut hottest: Vec<usize> = (0..samples.len()).filter(|&row| samples[row] > 0).collect();
    hottest.sort_by_key(|&row| std::cmp::Reverse(samples[row]));
    let mut count = 0;
    for row in hottest {
        let near =
            &mut shown[row.saturating_sub(CONTEXT_ROWS)..samples.len().min(row + CONTEXT_ROWS)];
        count += near.iter().filter(|is_shown| !**is_shown).count();
        near.fill(true);
        if count >= MOST_ROWS {
            break;
        }
    }
    shown
}

fn scope(place: &Frame, call: Option<&Frame>) -> String {
    let function = place.function.as_deref().unwrap_or("?");
    let mut text = format!("{function} in {}", file_name(place));
    if let Some(call) = call {
        let line = call.line.unwrap_or(0);
        text += &format!(", inlined at {}:{line}", file_name(call));
    }
    text
}

fn file_name(frame: &Frame) -> &str {
    frame.file.as_deref().map_or("?", base_name)
}

fn is_kernel_code(annotation: &Annotation) -> bool {
    annotation.routine.object.kind().in_kernel()
}

/// In the kernel, places go only by names and offsets.
fn place(annotation: &Annotation, instruction: &Instruction) -> String {
    if is_kernel_code(annotation) {
        format!("+{:#x}", instruction.offset)
    } else {
        format!("{:x}", instruction.address)
    }
}

fn target_name(annotation: &Annotation, target: &Target) -> String {
    match (target.instruction, &target.name) {
        (Some(index), _) => place(annotation, &annotation.instructions[index]),
        (None, Some(name)) => format!("<{name}>"),
        (None, None) if is_kernel_code(annotation) => redact::HIDDEN.into(),
        (None, None) => target.to_string(),
    }
}

fn code(annotation: &Annotation, instruction: &Instruction) -> String {
    let mut operands = instruction.operands.clone();
    if is_kernel_code(annotation) {
        let running = matches!(
            annotation.origin.source,
            Source::Kcore | Source::Record | Source::Embedded
        );
        operands = redact::operands(&operands, instruction.address.0, running);
    }
    if let Some(target) = &instruction.target {
        operands += &target_name(annotation, target);
    }

    let mut text = format!("{:7} {operands}", instruction.mnemonic);
    text.truncate(text.trim_end().len());
    if let Some(reference) = &instruction.reference {
        text += &format!("   # {}", target_name(annotation, reference));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_listing_keeps_the_rows_around_its_samples() {
        let mut samples = vec![0; 5000];
        assert!(shown_rows(&samples[..MOST_ROWS]).iter().all(|shown| *shown));
        samples[2] = 1;
        samples[4000] = 9;
        let shown: Vec<usize> = shown_rows(&samples)
            .iter()
            .zip(0..)
            .filter(|row| *row.0)
            .map(|row| row.1)
            .collect();
        assert_eq!(shown, (0..10).chain(3992..4008).collect::<Vec<_>>());
    }
}
