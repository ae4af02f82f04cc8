//! One HTML file that shows a profile and loads nothing. Its script lies in `web/page`.

mod cells;
mod charts;
pub mod document;
mod listings;
mod processes;
mod redact;
mod waits;

use std::collections::BTreeMap;
use std::io;

use base::Diagnostic;
use base::text::printable;
use hashbrown::{HashMap, HashSet};
use perfdata::features;
use profile::{Request, Session, Summary};
use serde_json::{Value, json};
use symbols::{Need, Object};

use super::names::{Binary, Named};
use super::stream::Streamed;
use super::{EventLabel, Exporter, Measure, Options, Output, host_of};
use cells::Cells;
use document::{Document, kind_number};

pub struct Page<'a> {
    options: &'a Options,
    samples: Streamed<'a, Cells<'a>>,
    inputs: Vec<Value>,
    listings: Vec<Value>,
    /// By binary: the verdict on each file that was tried for it.
    trails: BTreeMap<u32, Vec<Value>>,
    warnings: Vec<String>,
}

impl<'a> Page<'a> {
    pub fn new(options: &'a Options, out: Output<'a>) -> io::Result<Page<'a>> {
        let mut samples = Streamed::new(options, Cells::new(Document::start(&options.title, out)?));
        samples.addresses = true;
        Ok(Page {
            options,
            samples,
            inputs: Vec::new(),
            listings: Vec::new(),
            trails: BTreeMap::new(),
            warnings: Vec::new(),
        })
    }

    fn keep_trails(&mut self, session: &Session) {
        let catalog = session.catalog();
        let ids: HashSet<_> = catalog.frames().iter().filter_map(|it| it.object).collect();
        let mut objects: Vec<_> = ids.into_iter().map(|id| catalog.object(id)).collect();
        objects.sort_by_key(|entry| entry.object.id());

        let binaries = &self.samples.legend.names.binaries;
        let numbers: HashMap<&Binary, u32> = binaries.iter().zip(0..).collect();
        for entry in objects {
            if let Some(&binary) = numbers.get(&Binary::of(entry)) {
                let known = self.trails.entry(binary).or_default();
                let mut new = trail(&entry.object);
                new.retain(|line| !known.contains(line));
                known.extend(new);
            }
        }
    }
}

impl Exporter for Page<'_> {
    fn read(&mut self, session: &Session, request: &Request) -> Result<Summary, profile::Error> {
        let is_traced = session.trace.as_ref().is_some_and(|it| it.has_calls());
        self.samples
            .sink
            .start_recording(expected_length(session, request), is_traced);
        let summary = self.samples.read(session, request)?;

        let source = annotate::Options {
            symfs: self.options.symfs.clone(),
            ..annotate::Options::default()
        };
        self.listings.extend(listings::of_hottest(
            session,
            &self.samples.sink.spots,
            source,
        ));
        self.keep_trails(session);
        let cells = &self.samples.sink;
        let mut input = describe(session);
        let times = [cells.first_time.unwrap_or(0), cells.last_time];
        input["times"] = json!(times.map(|time| time.to_string()));
        // That of the session may be a file within the folder that was named.
        input["path"] = json!(self.options.input_paths.get(self.inputs.len()));
        if let Some(plan) = &session.trace {
            input["itrace"] = json!(plan.picture_letters);
            input["hasUntimedCalls"] = json!(!plan.has_own_time());
        }
        self.inputs.push(input);
        self.warnings.extend(warnings(session, &summary));
        Ok(summary)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<Diagnostic>> {
        self.samples.sink.close_slice()?;
        self.samples.sink.charts.close();
        let warnings = self.samples.warnings();
        let mut legend = self.samples.legend;
        legend.names.tell_all_apart();
        let cells = self.samples.sink;

        let mut tracks = Vec::new();
        for (track, comm) in cells.tracks.iter().zip(&cells.comms) {
            tracks.push(json!({
                "input": track.input,
                "event": track.event,
                "pid": track.pid,
                "tid": track.tid,
                "comm": comm,
            }));
        }
        let mut slices = Vec::new();
        for slice in &cells.slices {
            // A time can be too large for a number of JavaScript.
            slices.push(json!([slice.input, slice.start.to_string(), slice.width]));
        }
        let mut objects = Vec::new();
        for (binary, number) in legend.names.binaries.iter().zip(0..) {
            let trail = self.trails.remove(&number).unwrap_or_default();
            objects.push(object(binary, &trail));
        }
        let mut functions = Vec::new();
        for (named, numbered) in legend.names.iter().zip(legend.names.functions.iter()) {
            functions.push(function(named, numbered.binary));
        }
        let mut nodes = cells.tree.into_nodes();
        cells.waits.append(&mut functions, &mut nodes);
        let measure = match self.options.measure {
            Some(Measure::Samples) => "samples",
            Some(Measure::Period) | None => "period",
        };

        let tables = json!({
            "measure": measure,
            "inputs": self.inputs,
            "warnings": self.warnings,
            "events": legend.events.iter().map(event).collect::<Value>(),
            "tracks": tracks,
            "processes": cells.processes.into_table(),
            "slices": slices,
            "charts": cells.charts.table(),
            "grain": cells.charts.grain,
            "isThinned": cells.charts.is_thinned,
            "reportFlags": self.options.report_flags,
            "mergesThreads": self.options.merges_threads,
            "objects": objects,
            "functions": functions,
            "listings": self.listings,
        });
        cells
            .document
            .finish(&nodes, cells.charts.numbers(), tables)?;
        Ok(warnings)
    }
}

/// The nanoseconds that the requested samples span, or 0 if the recording does not say.
fn expected_length(session: &Session, request: &Request) -> u64 {
    let (first, last) = session.header.features.sample_times().unwrap_or_default();
    let ranges = &request.window.times;
    let start = ranges.iter().map(|range| *range.start()).min().unwrap_or(0);
    let end = ranges
        .iter()
        .map(|range| *range.end())
        .max()
        .unwrap_or(u64::MAX);
    last.min(end).saturating_sub(first.max(start))
}

pub fn event(event: &EventLabel) -> Value {
    json!({ "name": redact::prose(&event.name), "isClock": event.is_clock, "isWall": event.is_wall })
}

pub fn object(binary: &Binary, trail: &[Value]) -> Value {
    let build_id = binary.build_id.map(|id| id.to_string());
    json!({ "name": binary.short_name, "path": binary.path, "buildId": build_id, "trail": trail })
}

/// `object` is an index into the page's objects.
pub fn function(function: Named, object: Option<u32>) -> Value {
    let mut row = vec![
        json!(function.name),
        json!(object),
        json!(kind_number(function.kind)),
        json!(u8::from(function.inlined)),
    ];
    if function.stripped.is_some() {
        row.push(json!(function.label()));
    }
    Value::Array(row)
}

/// What the head of the page says of a recording.
pub fn describe(session: &Session) -> Value {
    let features = &session.header.features;
    let [release, architecture, cpu] = [features::OSRELEASE, features::ARCH, features::CPUDESC]
        .map(|feature| printable(features.string(feature).unwrap_or_default()));

    let mut words = features.command_line().unwrap_or_default();
    if let Some(program) = words.first_mut() {
        // The recorder's own path says nothing of the profile.
        *program = program
            .rsplit(|&byte| byte == b'/')
            .next()
            .unwrap_or_default();
    }
    let words: Vec<_> = words.into_iter().map(printable).collect();
    let command = words.join(" ");

    json!({
        "name": printable(session.path.file_name().unwrap_or_default().as_encoded_bytes()),
        "host": host_of(session),
        "system": format!("{release} {architecture}").trim(),
        "cpu": cpu,
        "command": redact::prose(&command),
    })
}

/// What standard error says too. Whoever gets the page has not seen that.
pub fn warnings(session: &Session, summary: &Summary) -> Vec<String> {
    let mut warnings = Vec::new();
    if summary.is_partial() {
        warnings.push("a part of the recording is damaged or missing".to_owned());
    }
    let mut diagnostics = summary.diagnostics(false);
    diagnostics.extend(session.symbolizer.diagnostics(&summary.usage, false));
    diagnostics.extend(summary.stack_diagnostics(false));
    warnings.extend(diagnostics.iter().map(remark));
    warnings
}

pub fn remark(diagnostic: &Diagnostic) -> String {
    redact::prose(&printable(diagnostic.to_string().as_bytes()))
}

/// The candidates that were tried for names, and those that were used for anything else.
fn trail(object: &Object) -> Vec<Value> {
    let mut lines = Vec::new();
    for candidate in &object.trail().candidates {
        if candidate.need != Need::Names && candidate.confidence().is_none() {
            continue;
        }
        let mut text = printable(candidate.to_string().as_bytes()).into_owned();
        if object.kind().in_kernel() {
            text = redact::prose(&text);
        }
        lines.push(json!({
            "need": candidate.need.name(),
            "source": candidate.source.name(),
            "confidence": candidate.confidence().map(|confidence| confidence.name()),
            "text": text,
        }));
    }
    lines
}
