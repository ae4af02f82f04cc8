//! Differential flame graphs: the baseline against the last side, on the first event that
//! both have.

use std::borrow::Cow;
use std::io;

use base::text::counted;
use profile::Weight;
use serde_json::{Value, json};
use symbols::Position;

use super::noise::{Noise, Run, mean, of_wait, t_value};
use super::{Comparison, Recording};
use crate::export::html::document::{Cell, Document};
use crate::export::names::{Binary, Kind, Named};
use crate::export::stacks::{Sorted, Stacks, Track, Waits};
use crate::export::svg::{Colour, Flame, Label, MERGED_THREADS, blend, milliseconds};
use crate::export::{EventLabel, Output, html};
use crate::numbered::Numbered;
use crate::report::cells::CommonNames;

const UNCHANGED: Colour = [222, 224, 229];
const FAINT_RED: Colour = [252, 220, 217];
const RED: Colour = [244, 92, 82];
const FAINT_BLUE: Colour = [217, 231, 252];
const BLUE: Colour = [82, 148, 244];

/// A recording in a picture. Its index among them stands in the place of a track's event.
struct Drawn<'a> {
    recording: &'a Recording,
    event: usize,
    is_baseline: bool,
}

impl Drawn<'_> {
    fn label(&self) -> EventLabel {
        EventLabel::of(&self.recording.session.header.events[self.event])
    }
}

/// A function as it is in every recording.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CommonFunction<'a> {
    name: Option<Cow<'a, str>>,
    object: Option<&'a str>,
    kind: Kind,
    inlined: bool,
    stripped: Option<Position>,
}

impl<'a> CommonFunction<'a> {
    fn binary(&self) -> Option<Binary> {
        self.object.map(all_builds)
    }

    /// `binary` is [`CommonFunction::binary`].
    fn named<'b>(&'b self, binary: Option<&'b Binary>) -> Named<'b> {
        Named {
            name: self.name.as_deref(),
            binary,
            kind: self.kind,
            inlined: self.inlined,
            stripped: self.stripped,
            full_name: None,
            line: None,
        }
    }

    fn into_label(self) -> Label<'a> {
        let text = self.named(self.binary().as_ref()).label().into_owned();
        Label {
            text: text.into(),
            kind: self.kind,
            inlined: self.inlined,
        }
    }
}

/// Stands for all builds of a binary.
fn all_builds(name: &str) -> Binary {
    Binary {
        path: name.into(),
        short_name: name.into(),
        build_id: None,
    }
}

/// What each node of a flame graph weighs in each recording, with all that it calls.
struct Change {
    /// By run, then by node.
    before: Vec<Vec<Weight>>,
    after: Vec<Vec<Weight>>,
    absolute: bool,
    is_wall: bool,
    noise: Noise,
}

impl Change {
    fn new<K>(sorted: &Sorted<K>, drawn: &[Drawn], noise: Noise, absolute: bool) -> Change {
        let mut change = Change {
            before: Vec::new(),
            after: Vec::new(),
            absolute,
            is_wall: drawn.first().is_some_and(|run| run.label().is_wall),
            noise,
        };
        for (index, run) in drawn.iter().enumerate() {
            let mut weights = sorted.own_weights(|track| track.event == index);
            sorted.tree.accumulate(&mut weights);
            if run.is_baseline {
                change.before.push(weights);
            } else {
                change.after.push(weights);
            }
        }
        change
    }

    /// The root always has counts, since its share cannot change.
    fn runs(&self, side: &[Vec<Weight>], node: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        for weights in side {
            let mut run = Run::from(weights[node]);
            if !self.absolute && node != 0 {
                run.amount /= weights[0].period.max(1) as f64;
            }
            runs.push(run);
        }
        runs
    }

    /// In words: the samples of all runs, or the mean of their wall-clock time.
    fn amount(&self, side: &[Vec<Weight>], node: usize) -> String {
        let weight = sum(side, node);
        if self.is_wall {
            milliseconds(weight.period / side.len().max(1) as u64)
        } else {
            counted(weight.samples, "sample")
        }
    }

    /// As [`Change::amount`], where the word for samples has been said.
    fn second_amount(&self, side: &[Vec<Weight>], node: usize) -> String {
        if self.is_wall {
            self.amount(side, node)
        } else {
            sum(side, node).samples.to_string()
        }
    }

    /// A node's colour, and the figures of its tooltip.
    fn look_of(&self, node: usize) -> (Colour, String) {
        let before = self.runs(&self.before, node);
        let after = self.runs(&self.after, node);
        let old = mean(&before);
        let new = mean(&after);
        let total = if self.absolute || node == 0 {
            mean(&self.runs(&self.before, 0)).max(1.0)
        } else {
            1.0
        };
        let figures = format!(
            "{}, {} before, {:+.2}%",
            self.amount(&self.after, node),
            self.second_amount(&self.before, node),
            100.0 * (new - old) / total
        );

        if self.noise.explains(&before, &after) {
            return (UNCHANGED, figures + ", within noise");
        }
        let strength = (new - old).abs() / old.max(new);
        if new > old {
            (blend(FAINT_RED, RED, strength), figures)
        } else {
            (blend(FAINT_BLUE, BLUE, strength), figures)
        }
    }
}

/// Over the runs of one side.
fn sum(side: &[Vec<Weight>], node: usize) -> Weight {
    let mut sum = Weight::default();
    for weights in side {
        sum += weights[node];
    }
    sum
}

impl Comparison<'_> {
    /// The runs of the first and the last side, on the first event that both have.
    fn drawn(&self) -> Vec<Drawn<'_>> {
        let sides = self.sides();
        let baseline = &sides[0];
        let last = &sides[sides.len() - 1];
        let mut pairings = self.pairings.iter();
        let Some(pairing) = pairings.find(|it| it[last.clone()].iter().any(Option::is_some)) else {
            return Vec::new();
        };

        let mut drawn = Vec::new();
        for number in baseline.clone().chain(last.clone()) {
            if let Some(event) = pairing[number] {
                drawn.push(Drawn {
                    recording: &self.recordings[number],
                    event,
                    is_baseline: baseline.contains(&number),
                });
            }
        }
        drawn
    }

    fn stacks(&self, drawn: &[Drawn]) -> Stacks {
        let mut stacks = Stacks {
            waits: Waits::InFrames,
            ..Stacks::default()
        };
        for (index, run) in drawn.iter().enumerate() {
            let Recording {
                session, profile, ..
            } = run.recording;
            stacks.events.push(run.label());
            let track = stacks.tracks.number(Track {
                event: index,
                ..Track::default()
            });

            let mut tracks = Vec::new();
            for context in profile.contexts() {
                let is_drawn = context.event == run.event && self.admits(run.recording, context);
                tracks.push(is_drawn.then_some(track));
            }
            stacks.add(session, profile, &self.selection, |stack| {
                tracks[stack.context]
            });
        }

        for entry in &mut stacks.entries {
            let last = stacks.tree.nodes()[entry.node as usize].label;
            if let Kind::Wait(_) = stacks.names.get(last).kind {
                entry.weight = of_wait(entry.weight);
            }
        }
        stacks
    }

    fn identify<'a>(&'a self, function: Named<'a>) -> CommonFunction<'a> {
        let matching = &self.matching;
        let name = function.full_name.map(|name| match function.kind {
            Kind::Thread => matching.comm(name.name).into(),
            _ => matching.function_name(name),
        });
        let object = function.binary.map(|binary| &*binary.short_name);
        CommonFunction {
            name,
            object: object.map(|name| matching.object(name)),
            kind: function.kind,
            inlined: function.inlined,
            stripped: object.and_then(|name| matching.stripped_function(name, function.stripped)),
        }
    }

    fn noise<K>(&self, sorted: &Sorted<K>) -> Noise {
        Noise::new(sorted.labels.len(), self.spec.noise_floor)
    }

    /// A frame is as wide as it is after the change. Red ones grew, and blue ones shrank.
    pub fn write_svg(&self, title: &str, out: Output) -> io::Result<()> {
        let drawn = self.drawn();
        let mut stacks = self.stacks(&drawn);
        let is_merged = stacks.merge_threads(self.spec.merges_threads);
        let event = stacks.events.first().map(|event| event.name.clone());
        let sorted = stacks.sorted(|function| self.identify(function).into_label());
        let change = Change::new(&sorted, &drawn, self.noise(&sorted), self.spec.absolute);

        let basis = if self.spec.absolute {
            "event counts"
        } else {
            "shares of each total"
        };
        let subtitle = format!(
            "{}: {} before, {} after. Widths are those after; colours compare {basis}.",
            event.unwrap_or_default(),
            change.amount(&change.before, 0),
            change.second_amount(&change.after, 0)
        );
        let flame = Flame {
            title,
            subtitle: &subtitle,
            notice: if is_merged && self.spec.merges_threads.is_none() {
                MERGED_THREADS
            } else {
                ""
            },
            legend: &[("more", RED), ("less", BLUE), ("within noise", UNCHANGED)],
            tree: &sorted.tree,
            labels: &sorted.labels,
            width_of: &|node| sum(&change.after, node).period,
            look_of: &|node, _| change.look_of(node),
        };
        flame.draw(out)
    }

    pub fn write_html(&self, title: &str, out: Output) -> io::Result<()> {
        let drawn = self.drawn();
        let mut stacks = self.stacks(&drawn);
        let events: Value = stacks.events.iter().take(1).map(html::event).collect();
        let sorted = stacks.sorted(|function| self.identify(function));

        let mut cells = Vec::new();
        for entry in &sorted.entries {
            cells.push(Cell {
                track: entry.track,
                node: entry.node,
                spot: 0,
                weight: entry.weight,
                span_end: None,
            });
        }
        let mut document = Document::start(title, out)?;
        document.add_slice(0, &cells)?;
        let tables = self.page_tables(&sorted, &drawn, events);
        document.finish(&sorted.tree.nodes, Vec::new(), tables)
    }

    /// As `web/page/data.js` reads them.
    fn page_tables(
        &self,
        sorted: &Sorted<CommonFunction>,
        drawn: &[Drawn],
        events: Value,
    ) -> Value {
        let mut object_names = Numbered::default();
        let mut functions = Vec::new();
        for function in &sorted.labels {
            let object = function.object.map(|name| object_names.number(name));
            functions.push(html::function(
                function.named(function.binary().as_ref()),
                object,
            ));
        }
        let objects: Value = object_names
            .iter()
            .map(|name| html::object(&all_builds(name), &[]))
            .collect();
        let tracks: Value = sorted
            .tracks
            .iter()
            .map(|it| json!({ "input": it.event, "event": 0, "pid": 0, "tid": 0, "comm": 0 }))
            .collect();
        let mut warnings: Vec<String> = self.diagnostics.iter().map(html::remark).collect();
        let mut inputs = Vec::new();
        for Drawn { recording, .. } in drawn {
            warnings.extend(html::warnings(&recording.session, &recording.summary));
            inputs.push(html::describe(&recording.session));
        }

        let noise = self.noise(sorted);
        json!({
            "measure": "period",
            "comparison": {
                "baselineRuns": drawn.iter().filter(|run| run.is_baseline).count(),
                "t": t_value(drawn.len()),
                "deviations": noise.deviations,
                "floor": noise.floor,
            },
            "inputs": inputs,
            "mergesThreads": self.spec.merges_threads,
            "warnings": warnings,
            "events": events,
            "tracks": tracks,
            "slices": [],
            "objects": objects,
            "functions": functions,
            "listings": [],
        })
    }
}
