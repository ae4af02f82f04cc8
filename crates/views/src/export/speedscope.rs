//! speedscope's own format: for each thread and event, a profile of its distinct stacks.

use std::io;

use base::Diagnostic;
use serde_json::json;

use super::json::quoted;
use super::names::Named;
use super::stacks::{Entry, Sorted, Stacks};
use super::{Measure, Options, Output};
use crate::numbered::Numbered;

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";
const EXPORTER: &str = concat!("ferf@", env!("CARGO_PKG_VERSION"));

pub fn write(mut stacks: Stacks, options: &Options, out: Output) -> io::Result<Vec<Diagnostic>> {
    let measure = options.measure.unwrap_or(stacks.usual_count());
    let events = stacks.events.clone();
    let several_events = stacks.sampled_events().len() > 1;
    let sorted = stacks.sorted(|function| function);
    let tracks = &sorted.tracks;
    let several_hosts = tracks.iter().any(|track| track.host != tracks[0].host);

    // speedscope opens the first one.
    let mut profiles: Vec<_> = sorted.entries.chunk_by(|a, b| a.track == b.track).collect();
    profiles.sort_by_cached_key(|entries| {
        let event = tracks[entries[0].track as usize].event;
        (event, std::cmp::Reverse(total(entries, measure)))
    });

    let title = quoted(&options.title);
    write!(
        out,
        r#"{{"$schema":"{SCHEMA}","exporter":"{EXPORTER}","name":{title},"profiles":["#
    )?;
    let mut frames = Numbered::default();
    for (index, entries) in profiles.into_iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        out.write_all(br#"{"type":"sampled","samples":["#)?;
        let comms = write_samples(out, &sorted, entries, &mut frames)?;

        let track = &tracks[entries[0].track as usize];
        let event = &events[track.event];
        let mut name = format!("{comms} ({})", track.tid);
        if several_hosts {
            name += &format!(" on {}", track.host);
        }
        if several_events {
            name += &format!(", {}", event.name);
        }
        let name = quoted(&name);
        let unit = if measure == Measure::Period && event.is_clock {
            "nanoseconds"
        } else {
            "none"
        };
        let end = total(entries, measure);
        write!(
            out,
            r#"],"name":{name},"unit":"{unit}","startValue":0,"endValue":{end},"weights":"#
        )?;

        let weights: Vec<u64> = entries.iter().map(|it| measure.of(it.weight)).collect();
        serde_json::to_writer(&mut *out, &weights)?;
        out.write_all(b"}")?;
    }

    out.write_all(b"\n],\"shared\":{\"frames\":[")?;
    for (index, &label) in frames.iter().enumerate() {
        let function = sorted.labels[label as usize];
        let frame = json!({ "name": function.label(), "file": function.path() });
        write!(out, "{}\n{frame}", if index == 0 { "" } else { "," })?;
    }
    out.write_all(b"\n]}}\n")?;
    Ok(Vec::new())
}

fn total(entries: &[Entry], measure: Measure) -> u64 {
    let weights = entries.iter().map(|entry| measure.of(entry.weight));
    weights.fold(0, u64::saturating_add)
}

/// Writes one thread's stacks as lists of indices into `frames`. Returns the names that it had.
fn write_samples(
    out: Output,
    sorted: &Sorted<Named>,
    entries: &[Entry],
    frames: &mut Numbered<u32>,
) -> io::Result<String> {
    let mut comms = Vec::new();
    let mut stack = Vec::new();
    let mut text = String::new();
    let mut digits = itoa::Buffer::new();
    for (index, entry) in entries.iter().enumerate() {
        stack.extend(sorted.tree.outward(entry.node));
        if let Some(comm) = stack.pop()
            && comms.last() != Some(&comm)
        {
            comms.push(comm);
        }
        text.clear();
        text.push_str(if index == 0 { "[" } else { ",[" });
        while let Some(label) = stack.pop() {
            text.push_str(digits.format(frames.number(label)));
            text.push(if stack.is_empty() { ']' } else { ',' });
        }
        out.write_all(text.as_bytes())?;
    }
    let names: Vec<_> = comms
        .iter()
        .map(|&comm| sorted.labels[comm as usize].label())
        .collect();
    Ok(names.join(", "))
}
