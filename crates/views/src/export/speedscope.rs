//! speedscope's own format: for each thread and event, a profile of its distinct stacks.

use std::io;

use base::Diagnostic;
use serde_json::json;

use super::json::quoted;
use super::names::{Named, Numbered};
use super::stacks::Stacks;
use super::{Measure, Options, Output};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

pub fn write(mut stacks: Stacks, options: &Options, out: Output) -> io::Result<Vec<Diagnostic>> {
    let (measure, events) = (
        options.measure.unwrap_or(Measure::Samples),
        stacks.events.clone(),
    );
    let several_events = stacks.sampled_events().len() > 1;
    let sorted = stacks.sorted(|function| function);
    let several_hosts = sorted
        .tracks
        .iter()
        .any(|track| track.host != sorted.tracks[0].host);
    let total = |entries: &[super::stacks::Entry]| {
        entries.iter().fold(0u64, |sum, entry| {
            sum.saturating_add(measure.of(entry.weight))
        })
    };
    // speedscope opens the first one.
    let mut profiles: Vec<_> = sorted.entries.chunk_by(|a, b| a.track == b.track).collect();
    profiles.sort_by_cached_key(|entries| {
        (
            sorted.tracks[entries[0].track as usize].event,
            std::cmp::Reverse(total(entries)),
        )
    });

    let (exporter, title) = (
        concat!("ferf@", env!("CARGO_PKG_VERSION")),
        quoted(&options.title),
    );
    write!(
        out,
        r#"{{"$schema":"{SCHEMA}","exporter":"{exporter}","name":{title},"profiles":["#
    )?;
    let (mut frames, mut stack, mut text, mut digits) = (
        Numbered::default(),
        Vec::new(),
        String::new(),
        itoa::Buffer::new(),
    );
    for (index, entries) in profiles.into_iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        out.write_all(br#"{"type":"sampled","samples":["#)?;
        let mut comms = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            stack.extend(sorted.tree.outward(entry.node));
            comms.extend(stack.pop().filter(|comm| comms.last() != Some(comm)));
            text.clear();
            text.push_str(if index == 0 { "[" } else { ",[" });
            while let Some(label) = stack.pop() {
                text.push_str(digits.format(frames.number(label)));
                text.push(if stack.is_empty() { ']' } else { ',' });
            }
            out.write_all(text.as_bytes())?;
        }
        let track = &sorted.tracks[entries[0].track as usize];
        let (event, comms) = (
            &events[track.event],
            comms
                .iter()
                .map(|&comm| sorted.labels[comm as usize].label()),
        );
        let mut name = format!("{} ({})", comms.collect::<Vec<_>>().join(", "), track.tid);
        name.extend(several_hosts.then(|| format!(" on {}", track.host)));
        name.extend(several_events.then(|| format!(", {}", event.name)));
        let unit = if measure == Measure::Period && event.is_clock {
            "nanoseconds"
        } else {
            "none"
        };
        let (name, end) = (quoted(&name), total(entries));
        write!(
            out,
            r#"],"name":{name},"unit":"{unit}","startValue":0,"endValue":{end},"weights":"#
        )?;
        serde_json::to_writer(
            &mut *out,
            &entries
                .iter()
                .map(|entry| measure.of(entry.weight))
                .collect::<Vec<_>>(),
        )?;
        out.write_all(b"}")?;
    }
    out.write_all(b"\n],\"shared\":{\"frames\":[")?;
    for (index, &label) in frames.iter().enumerate() {
        let function: Named = sorted.labels[label as usize];
        let frame = json!({ "name": function.label(), "file": function.path() });
        write!(out, "{}\n{frame}", if index == 0 { "" } else { "," })?;
    }
    out.write_all(b"\n]}}\n").map(|()| Vec::new())
}
