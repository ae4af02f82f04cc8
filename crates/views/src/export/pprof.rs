//! pprof's profile.proto, compressed with gzip.

use std::io::{self, Write};

use base::Diagnostic;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::names::{Kind, Named};
use super::stacks::{Entry, Sorted, Stacks};
use super::{EventLabel, Measure, Options, Output, saturating_i64};
use crate::numbered::{Numbered, ranked};

/// Encoded messages add up when they are joined, so a profile is written in parts.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    file: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    /// The inlined functions, and last the one that they lie in.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    number: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// Without a system name beside it, pprof shows this as it is.
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

const SAMPLES_PER_PART: usize = 1024;

struct Strings(Numbered<String>);

impl Strings {
    fn id(&mut self, text: &str) -> i64 {
        self.0.number(text.into()).into()
    }
}

pub fn write(mut stacks: Stacks, options: &Options, out: Output) -> io::Result<Vec<Diagnostic>> {
    let sampled = stacks.sampled_events();
    let events = stacks.events.clone();
    let sorted = stacks.sorted(|function| function);
    let mut encoder = Encoder {
        sorted: &sorted,
        events: &events,
        sampled: &sampled,
        strings: Strings(Numbered::default()),
        locations: Numbered::default(),
        plain_locations: vec![None; sorted.labels.len()],
    };
    // The format wants this one first.
    encoder.strings.id("");

    let mut out = GzEncoder::new(out, Compression::new(4));
    for entries in sorted.entries.chunks(SAMPLES_PER_PART) {
        let part = Profile {
            samples: entries.iter().map(|entry| encoder.sample(entry)).collect(),
            ..Profile::default()
        };
        out.write_all(&part.encode_to_vec())?;
    }
    out.write_all(&encoder.into_tables(options.measure).encode_to_vec())?;
    out.finish()?;
    Ok(Vec::new())
}

/// Makes samples, and collects what they refer to.
struct Encoder<'a> {
    sorted: &'a Sorted<Named<'a>>,
    events: &'a [EventLabel],
    /// The events that have samples. Each gets a value in every sample, after the count.
    sampled: &'a [usize],
    strings: Strings,
    /// Each is the labels of inlined functions, and last of the one that they lie in.
    locations: Numbered<Vec<u32>>,
    /// By label: the location that holds only it, which is the common case.
    plain_locations: Vec<Option<u32>>,
}

/// The ids of the format start at 1.
fn id_of(index: u32) -> u64 {
    u64::from(index) + 1
}

impl Encoder<'_> {
    fn sample(&mut self, entry: &Entry) -> Sample {
        let sorted = self.sorted;
        let track = &sorted.tracks[entry.track as usize];
        let mut sample = Sample::default();
        sample.values.push(saturating_i64(entry.weight.samples));
        for &event in self.sampled {
            let period = if event == track.event {
                entry.weight.period
            } else {
                0
            };
            sample.values.push(saturating_i64(period));
        }

        let mut comm = "";
        let mut inlined = Vec::new();
        for label in sorted.tree.outward(entry.node) {
            let function = sorted.labels[label as usize];
            if function.kind == Kind::Thread {
                comm = function.name.unwrap_or_default();
            } else if function.inlined {
                inlined.push(label);
            } else {
                let location = self.location(std::mem::take(&mut inlined), label);
                sample.locations.push(id_of(location));
            }
        }

        for (key, text) in [
            ("host", track.host.as_str()),
            ("event", &self.events[track.event].name),
            ("comm", comm),
            ("pid", &track.pid.to_string()),
            ("tid", &track.tid.to_string()),
            ("state", track.state),
            ("reason", &track.reason),
            ("waker", &track.waker),
        ] {
            if !text.is_empty() {
                sample.labels.push(Label {
                    key: self.strings.id(key),
                    text: self.strings.id(text),
                });
            }
        }
        sample
    }

    fn location(&mut self, mut inlined: Vec<u32>, label: u32) -> u32 {
        if inlined.is_empty() {
            return *self.plain_locations[label as usize]
                .get_or_insert_with(|| self.locations.number(vec![label]));
        }
        inlined.push(label);
        self.locations.number(inlined)
    }

    /// Everything but the samples.
    fn into_tables(mut self, measure: Option<Measure>) -> Profile {
        let mut profile = Profile::default();
        self.add_locations(&mut profile);

        profile
            .sample_types
            .push(self.value_type("samples", "count"));
        for &event in self.sampled {
            let event = &self.events[event];
            let unit = if event.is_clock {
                "nanoseconds"
            } else {
                "count"
            };
            profile
                .sample_types
                .push(self.value_type(&event.name, unit));
        }
        let shows_count = measure == Some(Measure::Samples) || self.sampled.is_empty();
        let shown = if shows_count { 0 } else { 1 };
        profile.default_sample_type = profile.sample_types[shown].name;

        profile.strings = self.strings.0.into_values();
        profile
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType {
            name: self.strings.id(name),
            unit: self.strings.id(unit),
        }
    }

    /// With their functions, and the mappings that they lie in.
    fn add_locations(&mut self, profile: &mut Profile) {
        // pprof names the profile after its first mapping, so programs come before libraries and
        // the kernel.
        let (binaries, mappings) = ranked(self.locations.iter().map(|labels| {
            let function = self.sorted.labels[labels[labels.len() - 1] as usize];
            (
                !is_in_program(function),
                function.path(),
                function.build_id(),
            )
        }));
        for ((_, path, build_id), index) in binaries.into_iter().zip(0..) {
            profile.mappings.push(Mapping {
                id: id_of(index),
                file: self.strings.id(path),
                build_id: self.strings.id(&build_id.unwrap_or_default()),
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
            });
        }

        // Each is its name and its file.
        let mut functions = Numbered::<(i64, i64)>::default();
        for (labels, index) in self.locations.iter().zip(0..) {
            let mut lines = Vec::new();
            for &label in labels {
                let named = self.sorted.labels[label as usize];
                let name = self.strings.id(&named.label());
                let file = self.strings.id(named.line.map_or("", |line| &line.file));
                lines.push(Line {
                    function: id_of(functions.number((name, file))),
                    number: named.line.map_or(0, |line| line.number.into()),
                });
            }
            profile.locations.push(Location {
                id: id_of(index),
                mapping: id_of(mappings[index as usize]),
                lines,
            });
        }
        for (&(name, file), index) in functions.iter().zip(0..) {
            profile.functions.push(Function {
                id: id_of(index),
                name,
                file,
            });
        }
    }
}

fn is_in_program(function: Named) -> bool {
    let path = function.path();
    function.kind == Kind::User && path.starts_with('/') && !path.contains(".so")
}
