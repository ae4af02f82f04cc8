//! One HTML file that shows a profile and loads nothing. Its script lies in `web/page`.

mod cells;
pub mod document;
mod listings;
mod redact;

use std::collections::BTreeMap;
use std::io;

use base::Diagnostic;
use base::text::printable;
use hashbrown::HashSet;
use perfdata::features;
use profile::{Request, Session, Summary};
use serde_json::{Value, json};
use symbols::{Need, Object};

use super::names::{Binary, Function, Kind};
use super::stream::Streamed;
use super::{EventLabel, Exporter, Measure, Options, Output, host_of};
use cells::Cells;
use document::Document;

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
        let (inputs, listings, trails, warnings) = Default::default();
        Ok(Page {
            options,
            samples,
            inputs,
            listings,
            trails,
            warnings,
        })
    }

    fn keep_trails(&mut self, session: &Session) {
        let (catalog, mut seen) = (session.catalog(), HashSet::new());
        let binaries = &self.samples.legend.names.binaries;
        let numbers: hashbrown::HashMap<&Binary, u32> = binaries.iter().zip(0..).collect();
        let objects = catalog
            .frames()
            .iter()
            .filter_map(|frame| frame.object)
            .filter(|id| seen.insert(*id));
        let mut objects: Vec<_> = objects.map(|id| catalog.object(id)).collect();
        objects.sort_by_key(|entry| entry.object.id());
        for entry in objects {
            if let Some(&binary) = numbers.get(&Binary::of(entry)) {
                let known = self.trails.entry(binary).or_default();
                let new: Vec<_> = trail(&entry.object)
                    .into_iter()
                    .filter(|line| !known.contains(line))
                    .collect();
                known.extend(new);
            }
        }
    }
}

impl Exporter for Page<'_> {
    fn read(&mut self, session: &Session, request: &Request) -> Result<Summary, profile::Error> {
        let (first, last) = session.header.features.sample_times().unwrap_or_default();
        let times = &request.window.times;
        let first = first.max(times.iter().map(|range| *range.start()).min().unwrap_or(0));
        let last = last.min(
            times
                .iter()
                .map(|range| *range.end())
                .max()
                .unwrap_or(u64::MAX),
        );
        self.samples
            .sink
            .start_recording(last.saturating_sub(first));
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
        self.inputs.push(describe(session));
        self.warnings.extend(warnings(session, &summary));
        Ok(summary)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<Diagnostic>> {
        self.samples.sink.close_slice()?;
        let (warnings, legend, cells) = (
            self.samples.warnings(),
            self.samples.legend,
            self.samples.sink,
        );
        let track = |(track, comm): (&cells::Track, _)| json!({ "input": track.input, "event": track.event, "pid": track.pid, "tid": track.tid, "comm": comm });
        let object = |(binary, number): (&Binary, u32)| {
            object(binary, &self.trails.remove(&number).unwrap_or_default())
        };
        let tables = json!({
            "measure": if self.options.measure == Some(Measure::Samples) { "samples" } else { "period" },
            "inputs": self.inputs,
            "warnings": self.warnings,
            "events": legend.events.iter().map(event).collect::<Value>(),
            "tracks": cells.tracks.iter().zip(&cells.comms).map(track).collect::<Value>(),
            // A time can be too large for a number of JavaScript.
            "slices": cells.slices.iter().map(|slice| json!([slice.input, slice.start.to_string(), slice.width])).collect::<Value>(),
            "objects": legend.names.binaries.iter().zip(0..).map(object).collect::<Value>(),
            "functions": legend.names.functions.iter().map(function).collect::<Value>(),
            "listings": self.listings,
        });
        cells
            .document
            .finish(&cells.tree.into_nodes(), tables)
            .map(|()| warnings)
    }
}

pub fn event(event: &EventLabel) -> Value {
    json!({ "name": redact::prose(&event.name), "isClock": event.is_clock })
}

pub fn object(binary: &Binary, trail: &[Value]) -> Value {
    let build_id = binary.build_id.map(|id| id.to_string());
    json!({ "name": binary.short_name, "path": binary.path, "buildId": build_id, "trail": trail })
}

pub fn function(function: &Function) -> Value {
    let kind = [Kind::Thread, Kind::User, Kind::Kernel, Kind::Jit]
        .iter()
        .position(|kind| *kind == function.kind);
    json!([
        function.name,
        function.binary,
        kind,
        u8::from(function.inlined)
    ])
}

/// What the head of the page says of a recording.
pub fn describe(session: &Session) -> Value {
    let features = &session.header.features;
    let text = |feature| printable(features.string(feature).unwrap_or_default());
    let words = features.command_line().unwrap_or_default();
    // The recorder's own path says nothing of the profile.
    let program = words
        .first()
        .and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    let command = program
        .into_iter()
        .chain(words.iter().skip(1).copied())
        .map(printable)
        .collect::<Vec<_>>()
        .join(" ");
    json!({
        "name": printable(session.path.file_name().unwrap_or_default().as_encoded_bytes()),
        "host": host_of(session),
        "system": format!("{} {}", text(features::OSRELEASE), text(features::ARCH)).trim(),
        "cpu": text(features::CPUDESC),
        "command": redact::prose(&command),
    })
}

/// What standard error says too. Whoever gets the page has not seen that.
pub fn warnings(session: &Session, summary: &Summary) -> Vec<String> {
    let names = session.symbolizer.diagnostics(&summary.usage, false);
    let all = summary
        .diagnostics()
        .into_iter()
        .chain(names)
        .chain(summary.stack_diagnostics(false));
    let damage = summary
        .is_partial()
        .then(|| "a part of the recording is damaged or missing".to_owned());
    damage
        .into_iter()
        .chain(all.map(|line| remark(&line)))
        .collect()
}

pub fn remark(diagnostic: &Diagnostic) -> String {
    redact::prose(&printable(diagnostic.to_string().as_bytes()))
}

fn trail(object: &Object) -> Vec<Value> {
    let trail = object.trail();
    let safe = |text: String| {
        let text = printable(text.as_bytes()).into_owned();
        if object.kind().in_kernel() {
            redact::prose(&text)
        } else {
            text
        }
    };
    let telling = trail
        .candidates
        .iter()
        .filter(|candidate| candidate.need == Need::Names || candidate.confidence().is_some());
    let line = |candidate: &symbols::Candidate| {
        json!({
            "need": candidate.need.name(),
            "source": candidate.source.name(),
            "confidence": candidate.confidence().map(|confidence| confidence.name()),
            "text": safe(candidate.to_string()),
        })
    };
    telling.map(line).collect()
}
