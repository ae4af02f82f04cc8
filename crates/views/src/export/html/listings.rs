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

pub fn of_hottest(
    session: &Session,
    spots: &HashMap<FrameId, Spot>,
    options: annotate::Options,
) -> Vec<Value> {
    let (mut annotator, neighbours) = (
        Annotator::new(&session.symbolizer, options),
        Spaces(session),
    );
    let listing = |(routine, spots): (Routine, Vec<(u64, &Spot)>)| {
        let in_kernel = routine.object.kind().in_kernel();
        let mut hits = Hits::default();
        for (offset, spot) in &spots {
            hits.add(
                *offset,
                spot.event,
                Count {
                    samples: spot.weight.samples,
                    period: spot.weight.period,
                },
            );
        }
        let (notes, rows) = match annotator.annotate(&routine, &hits, &neighbours) {
            Ok(annotation) => {
                let notes = annotation.diagnostics.iter().map(ToString::to_string);
                (
                    [annotation.origin.to_string()]
                        .into_iter()
                        .chain(notes)
                        .collect(),
                    rows(&annotation, &spots),
                )
            }
            Err(error) => (vec![error.to_string()], Vec::new()),
        };
        let notes: Vec<String> = notes
            .into_iter()
            .map(|note| {
                if in_kernel {
                    redact::prose(&note)
                } else {
                    note
                }
            })
            .collect();
        json!({ "function": spots[0].1.function, "notes": notes, "rows": rows })
    };
    let hottest = hottest(&session.catalog(), spots);
    hottest.into_iter().map(listing).collect()
}

/// Each with its spots, and their offsets.
fn hottest<'a>(
    catalog: &Catalog,
    spots: &'a HashMap<FrameId, Spot>,
) -> Vec<(Routine, Vec<(u64, &'a Spot)>)> {
    let mut by_symbol = HashMap::<SymbolId, (FrameId, Vec<(u64, &Spot)>)>::new();
    for (&id, spot) in spots {
        let frame = catalog.frame(id);
        if let Some(symbol) = frame.symbol {
            by_symbol
                .entry(symbol)
                .or_insert((id, Vec::new()))
                .1
                .push((frame_text::offset(catalog, frame), spot));
        }
    }
    let mut all: Vec<_> = by_symbol.into_values().collect();
    all.iter_mut()
        .for_each(|(_, spots)| spots.sort_unstable_by_key(|(offset, spot)| (*offset, spot.number)));
    all.sort_by_cached_key(|(_, spots)| {
        let samples: u64 = spots.iter().map(|(_, spot)| spot.weight.samples).sum();
        (
            std::cmp::Reverse(samples),
            spots[0].1.function,
            spots[0].1.number,
        )
    });
    let routine = |(id, spots)| Some((routine_of(catalog, catalog.frame(id))?, spots));
    all.into_iter()
        .filter_map(routine)
        .take(MOST_FUNCTIONS)
        .collect()
}

/// Each row is its kind, its place, its text and its spots.
fn rows(annotation: &Annotation, spots: &[(u64, &Spot)]) -> Vec<Value> {
    let instructions = &annotation.instructions;
    let mut spots_at = vec![Vec::new(); instructions.len()];
    for (offset, spot) in spots {
        let index = instructions
            .partition_point(|instruction| instruction.offset <= *offset)
            .saturating_sub(1);
        spots_at
            .get_mut(index)
            .into_iter()
            .for_each(|here| here.push(spot));
    }
    let samples_of = |row: &Row| match row {
        Row::Instruction(index) => spots_at[*index]
            .iter()
            .map(|spot| spot.weight.samples)
            .sum(),
        _ => 0,
    };
    let shown = shown_rows(&annotation.rows.iter().map(samples_of).collect::<Vec<u64>>());
    let numbers = |row: &Row| match row {
        Row::Instruction(index) => spots_at[*index].iter().map(|spot| spot.number).collect(),
        _ => Vec::new(),
    };
    let (mut rows, rows_with_choice): (_, Vec<_>) =
        (Vec::new(), annotation.rows.iter().zip(shown).collect());
    for run in rows_with_choice.chunk_by(|a, b| !a.1 && !b.1) {
        let (kind, place, text) = match run[0] {
            (_, false) => ("gap", String::new(), format!("{} rows left out", run.len())),
            (Row::Scope { place, call }, _) => {
                ("scope", String::new(), scope(place, call.as_ref()))
            }
            (Row::Source { file, line, text }, _) => (
                "source",
                line.to_string(),
                text.clone()
                    .unwrap_or_else(|| format!("{}:{line}", base_name(file))),
            ),
            (Row::Instruction(index), _) => (
                "code",
                place(annotation, &instructions[*index]),
                code(annotation, &instructions[*index]),
            ),
        };
        rows.push(json!([
            kind,
            place,
            text,
            run.iter()
                .flat_map(|(row, _)| numbers(row))
                .collect::<Vec<u32>>()
        ]));
    }
    rows
}

fn shown_rows(samples: &[u64]) -> Vec<bool> {
    let mut shown = vec![samples.len() <= MOST_ROWS; samples.len()];
    let mut hottest: Vec<usize> = (0..samples.len()).filter(|&row| samples[row] > 0).collect();
    hottest.sort_by_key(|&row| std::cmp::Reverse(samples[row]));
    let mut count = 0;
    for row in hottest {
        for near in
            &mut shown[row.saturating_sub(CONTEXT_ROWS)..samples.len().min(row + CONTEXT_ROWS)]
        {
            count += usize::from(!std::mem::replace(near, true));
        }
        if count >= MOST_ROWS {
            break;
        }
    }
    shown
}

fn scope(place: &Frame, call: Option<&Frame>) -> String {
    let file = |frame: &Frame| frame.file.as_deref().map_or("?", base_name).to_owned();
    let mut text = format!(
        "{} in {}",
        place.function.as_deref().unwrap_or("?"),
        file(place)
    );
    text.extend(call.map(|call| format!(", inlined at {}:{}", file(call), call.line.unwrap_or(0))));
    text
}

fn place(annotation: &Annotation, instruction: &Instruction) -> String {
    match annotation.routine.object.kind().in_kernel() {
        true => format!("+{:#x}", instruction.offset),
        false => format!("{:x}", instruction.address),
    }
}

/// In the kernel, places go only by names and offsets.
fn code(annotation: &Annotation, instruction: &Instruction) -> String {
    let in_kernel = annotation.routine.object.kind().in_kernel();
    let name = |target: &Target| match (target.instruction, &target.name) {
        (Some(index), _) => place(annotation, &annotation.instructions[index]),
        (None, Some(name)) => format!("<{name}>"),
        (None, None) if in_kernel => "[address]".into(),
        (None, None) => target.to_string(),
    };
    let running = matches!(
        annotation.origin.source,
        Source::Kcore | Source::Record | Source::Embedded
    );
    let operands = match in_kernel {
        true => redact::operands(&instruction.operands, instruction.address.0, running),
        false => instruction.operands.clone(),
    };
    let target = instruction.target.as_ref().map(name).unwrap_or_default();
    let mut text = format!("{:7} {operands}{target}", instruction.mnemonic)
        .trim_end()
        .to_owned();
    text.extend(
        instruction
            .reference
            .as_ref()
            .map(|reference| format!("   # {}", name(reference))),
    );
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_listing_keeps_the_rows_around_its_samples() {
        let mut samples = vec![0; 5000];
        assert!(shown_rows(&samples[..MOST_ROWS]).iter().all(|shown| *shown));
        (samples[2], samples[4000]) = (1, 9);
        let shown: Vec<usize> = shown_rows(&samples)
            .iter()
            .zip(0..)
            .filter(|row| *row.0)
            .map(|row| row.1)
            .collect();
        assert_eq!(shown, (0..10).chain(3992..4008).collect::<Vec<_>>());
    }
}
