//! pprof's profile.proto, compressed with gzip.

use std::io::{self, Write};

use base::Diagnostic;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::names::{Kind, Named, Numbered};
use super::stacks::Stacks;
use super::tree::ranked;
use super::{Measure, Options, Output};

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
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// Without a system name beside it, pprof shows this as it is.
    #[prost(int64, tag = "2")]
    name: i64,
}

const SAMPLES_PER_PART: usize = 1024;

struct Strings(Numbered<String>);

impl Strings {
    fn id(&mut self, text: &str) -> i64 {
        self.0.number(text.into()).into()
    }
}

pub fn write(mut stacks: Stacks, options: &Options, out: Output) -> io::Result<Vec<Diagnostic>> {
    let (sampled, events) = (stacks.sampled_events(), stacks.events.clone());
    let sorted = stacks.sorted(|function| function);
    let (mut out, mut strings) = (
        GzEncoder::new(out, Compression::new(4)),
        Strings(Numbered::default()),
    );
    strings.id("");
    let mut locations = Numbered::<Vec<u32>>::default();
    // By function: the location that holds only it, which is the common case.
    let mut plain_locations = vec![None; sorted.labels.len()];
    for entries in sorted.entries.chunks(SAMPLES_PER_PART) {
        let mut part = Profile::default();
        for entry in entries {
            let track = &sorted.tracks[entry.track as usize];
            let signed = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
            let periods = sampled.iter().map(|&event| {
                if event == track.event {
                    entry.weight.period
                } else {
                    0
                }
            });
            let values = [entry.weight.samples]
                .into_iter()
                .chain(periods)
                .map(signed)
                .collect();
            let (mut sample, mut inlined, mut comm) = (
                Sample {
                    values,
                    ..Sample::default()
                },
                Vec::new(),
                "",
            );
            for label in sorted.tree.outward(entry.node) {
                let function = sorted.labels[label as usize];
                if function.kind == Kind::Thread {
                    comm = function.name.unwrap_or_default();
                } else if function.inlined {
                    inlined.push(label);
                } else if inlined.is_empty() {
                    let location = plain_locations[label as usize]
                        .get_or_insert_with(|| locations.number(vec![label]));
                    sample.locations.push(u64::from(*location) + 1);
                } else {
                    inlined.push(label);
                    sample
                        .locations
                        .push(u64::from(locations.number(std::mem::take(&mut inlined))) + 1);
                }
            }
            let (pid, tid, event) = (
                track.pid.to_string(),
                track.tid.to_string(),
                &events[track.event].name,
            );
            let labels = [
                ("host", &*track.host),
                ("event", event),
                ("comm", comm),
                ("pid", &pid),
                ("tid", &tid),
            ];
            let labels = labels.into_iter().filter(|(_, text)| !text.is_empty());
            sample.labels = labels
                .map(|(key, text)| Label {
                    key: strings.id(key),
                    text: strings.id(text),
                })
                .collect();
            part.samples.push(sample);
        }
        out.write_all(&part.encode_to_vec())?;
    }

    let mut tables = tables(&sorted.labels, &locations, &mut strings);
    let periods = sampled.iter().map(|&event| &events[event]);
    let periods = periods.map(|event| {
        (
            &*event.name,
            if event.is_clock {
                "nanoseconds"
            } else {
                "count"
            },
        )
    });
    let types = [("samples", "count")].into_iter().chain(periods);
    tables.sample_types = types
        .map(|(name, unit)| ValueType {
            name: strings.id(name),
            unit: strings.id(unit),
        })
        .collect();
    let shown = if options.measure == Some(Measure::Samples) {
        0
    } else {
        sampled.len().min(1)
    };
    tables.default_sample_type = tables.sample_types[shown].name;
    tables.strings = strings.0.into_values();
    out.write_all(&tables.encode_to_vec())?;
    out.finish().map(|_| Vec::new())
}

/// The ids of the format start at 1.
fn tables(functions: &[Named], locations: &[Vec<u32>], strings: &mut Strings) -> Profile {
    let real = |location: &Vec<u32>| functions[location[location.len() - 1] as usize];
    // pprof names the profile after its first mapping, so programs come before libraries and the kernel.
    let is_program = |function: Named| {
        function.kind == Kind::User
            && function.path().starts_with('/')
            && !function.path().contains(".so")
    };
    let (binaries, mappings) = ranked(
        locations
            .iter()
            .map(real)
            .map(|function| (!is_program(function), function.path(), function.build_id())),
    );
    let mut profile = Profile::default();
    for ((_, path, build_id), id) in binaries.into_iter().zip(1..) {
        let (file, build_id) = (strings.id(path), strings.id(&build_id.unwrap_or_default()));
        profile.mappings.push(Mapping {
            id,
            file,
            build_id,
            has_functions: true,
        });
    }
    let mut used = vec![false; functions.len()];
    for ((location, mapping), id) in locations.iter().zip(mappings).zip(1..) {
        location
            .iter()
            .for_each(|&label| used[label as usize] = true);
        let lines = location
            .iter()
            .map(|&label| Line {
                function: u64::from(label) + 1,
            })
            .collect();
        profile.locations.push(Location {
            id,
            mapping: u64::from(mapping) + 1,
            lines,
        });
    }
    let used = functions
        .iter()
        .zip(1..)
        .zip(used)
        .filter(|(_, used)| *used);
    profile.functions = used
        .map(|((function, id), _)| Function {
            id,
            name: strings.id(&function.label()),
        })
        .collect();
    profile
}
