//! Differential flame graphs: the baseline against the last recording, on the first event that
//! both have.

use std::borrow::Cow;
use std::io;

use base::text::counted;
use profile::Weight;
use serde_json::{Value, json};
use symbols::Position;

use super::noise::Noise;
use super::{Comparison, Recording};
use crate::export::html::document::{Cell, Document};
use crate::export::names::{Binary, Kind, Named};
use crate::export::stacks::{Sorted, Stacks, Track};
use crate::export::svg::{Colour, Flame, Label, blend};
use crate::export::{EventLabel, Output, html};
use crate::numbered::Numbered;
use crate::report::cells::CommonNames;

const UNCHANGED: Colour = [222, 224, 229];
const FAINT_RED: Colour = [252, 220, 217];
const RED: Colour = [244, 92, 82];
const FAINT_BLUE: Colour = [217, 231, 252];
const BLUE: Colour = [82, 148, 244];

/// The two recordings stand in the place of a track's event.
const BEFORE: usize = 0;
const AFTER: usize = 1;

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

/// What each node of a flame graph weighs in the two recordings, with all that it calls.
struct Change {
    before: Vec<Weight>,
    after: Vec<Weight>,
    /// Multiplies the later weights, which makes shares comparable.
    scale: f64,
    noise: Noise,
}

impl Change {
    fn new<K>(sorted: &Sorted<K>, noise: Noise, absolute: bool) -> Change {
        let [before, after] = [BEFORE, AFTER].map(|side| {
            let mut weights = sorted.own_weights(|track| track.event == side);
            sorted.tree.accumulate(&mut weights);
            weights
        });
        let scale = if absolute {
            1.0
        } else {
            total(&before) / total(&after)
        };
        Change {
            before,
            after,
            scale,
            noise,
        }
    }

    /// A node's colour, and the figures of its tooltip.
    fn look_of(&self, node: usize) -> (Colour, String) {
        let before = self.before[node];
        let after = self.after[node];
        let old = before.period as f64;
        let new = after.period as f64 * self.scale;
        let samples = counted(after.samples, "sample");
        let growth = 100.0 * (new - old) / total(&self.before);
        let figures = format!("{samples}, {} before, {growth:+.2}%", before.samples);

        if self.noise.explains(before, after, self.scale) {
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

/// The period of the root, and never 0.
fn total(weights: &[Weight]) -> f64 {
    weights[0].period.max(1) as f64
}

impl Comparison<'_> {
    fn sides(&self) -> [&Recording; 2] {
        let last = self.recordings.len() - 1;
        [&self.recordings[0], &self.recordings[last]]
    }

    /// For each side, the index of the first event that both have.
    fn drawn_events(&self) -> Option<[usize; 2]> {
        let last = self.recordings.len() - 1;
        let mut pairings = self.pairings.iter();
        pairings.find_map(|pairing| Some([pairing[0]?, pairing[last]?]))
    }

    fn stacks(&self) -> Stacks {
        let mut stacks = Stacks::default();
        let Some(events) = self.drawn_events() else {
            return stacks;
        };

        for (side, recording) in self.sides().into_iter().enumerate() {
            let Recording {
                session, profile, ..
            } = recording;
            let event = events[side];
            let label = EventLabel::of(&session.header.events[event]);
            stacks.events.push(label);
            let track = stacks.tracks.number(Track {
                event: side,
                host: String::new(),
                pid: 0,
                tid: 0,
            });

            let mut tracks = Vec::new();
            for context in profile.contexts() {
                let is_drawn = context.event == event && self.admits(recording, context);
                tracks.push(is_drawn.then_some(track));
            }
            stacks.add(session, profile, &self.selection, |stack| {
                tracks[stack.context]
            });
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
        let mut stacks = self.stacks();
        let event = stacks.events.first().map(|event| event.name.clone());
        let sorted = stacks.sorted(|function| self.identify(function).into_label());
        let change = Change::new(&sorted, self.noise(&sorted), self.spec.absolute);

        let basis = if self.spec.absolute {
            "event counts"
        } else {
            "shares of each total"
        };
        let subtitle = format!(
            "{}: {} before, {} after. Widths are those after; colours compare {basis}.",
            event.unwrap_or_default(),
            counted(change.before[0].samples, "sample"),
            change.after[0].samples
        );
        let flame = Flame {
            title,
            subtitle: &subtitle,
            legend: &[("more", RED), ("less", BLUE), ("within noise", UNCHANGED)],
            tree: &sorted.tree,
            labels: &sorted.labels,
            width_of: &|node| change.after[node].period,
            look_of: &|node, _| change.look_of(node),
        };
        flame.draw(out)
    }

    pub fn write_html(&self, title: &str, out: Output) -> io::Result<()> {
        let mut stacks = self.stacks();
        let events: Value = stacks.events.iter().take(1).map(html::event).collect();
        let sorted = stacks.sorted(|function| self.identify(function));

        let mut cells = Vec::new();
        for entry in &sorted.entries {
            cells.push(Cell {
                track: entry.track,
                node: entry.node,
                spot: 0,
                weight: entry.weight,
            });
        }
        let mut document = Document::start(title, out)?;
        document.add_slice(0, &cells)?;
        document.finish(&sorted.tree.nodes, self.page_tables(&sorted, events))
    }

    /// As `web/page/data.js` reads them.
    fn page_tables(&self, sorted: &Sorted<CommonFunction>, events: Value) -> Value {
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
        for side in self.sides() {
            warnings.extend(html::warnings(&side.session, &side.summary));
        }

        let noise = self.noise(sorted);
        json!({
            "measure": "period",
            "comparison": {
                "absolute": self.spec.absolute,
                "deviations": noise.deviations,
                "floor": noise.floor,
            },
            "inputs": self.sides().map(|side| html::describe(&side.session)),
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
