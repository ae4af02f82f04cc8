//! The annotated source and assembly of the hottest functions.

use annotate::{Annotation, Annotator, Count, Frame, Hits, Instruction, Routine, Row, Target};
use hashbrown::HashMap;
use profile::{Catalog, FrameId, Session, SymbolId};
use serde_json::{Value, json};
use symbols::Source;

use super::cells::Spot;
use super::redact;
use crate::annotation::{Spaces, routine_of};
use crate::frame_text::{self, base_name};

/// For each recording.
const MOST_FUNCTIONS: usize = 30;
/// A longer listing shows only the rows near those with samples, and no more than this.
const MOST_ROWS: usize = 1200;
const CONTEXT_ROWS: usize = 8;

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

fn listing(
    session: &Session,
    annotator: &mut Annotator,
    routine: &Routine,
    sampled: &[Sampled],
) -> Value {
    let mut hits = Hits::default();
    for Sampled { offset, spot } in sampled {
        let count = Count {
            samples: spot.weight.samples,
            period: spot.weight.period,
        };
        hits.add(*offset, spot.event, count);
    }

    let mut notes = Vec::new();
    let mut rows = Vec::new();
    match annotator.annotate(routine, &hits, &Spaces(session)) {
        Ok(annotation) => {
            notes.push(annotation.origin.to_string());
            notes.extend(annotation.diagnostics.iter().map(ToString::to_string));
            rows = rows_of(&annotation, sampled);
        }
        Err(error) => notes.push(error.to_string()),
    }
    if routine.object.kind().in_kernel() {
        for note in &mut notes {
            *note = redact::prose(note);
        }
    }
    json!({ "function": sampled[0].spot.function, "notes": notes, "rows": rows })
}

/// Each row is its kind, its place, its text and the numbers of its spots.
fn rows_of(annotation: &Annotation, sampled: &[Sampled]) -> Vec<Value> {
    let spots = spots_by_row(annotation, sampled);
    let samples: Vec<u64> = spots
        .iter()
        .map(|here| here.iter().map(|spot| spot.weight.samples).sum())
        .collect();
    let shown = shown_rows(&samples);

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
                json!(["source", line.to_string(), text, numbers])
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
