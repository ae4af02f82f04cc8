//! Differential flame graphs: the baseline against the last recording, on the first event that both have.

use std::borrow::Cow;
use std::io;

use base::text::counted;
use serde_json::{Value, json};

use super::matching::stable_name;
use super::noise::Noise;
use super::{Comparison, Recording};
use crate::export::html::document::{Cell, Document};
use crate::export::names::{Binary, Function, Kind, Named};
use crate::export::stacks::{Sorted, Stacks, Track};
use crate::export::svg::{Colour, Flame, Label, blend};
use crate::export::{EventLabel, Output, html};
use crate::numbered::Numbered;

const UNCHANGED: Colour = [222, 224, 229];
const MORE: [Colour; 2] = [[252, 220, 217], [244, 92, 82]];
const LESS: [Colour; 2] = [[217, 231, 252], [82, 148, 244]];

/// The tracks stand for the recordings.
const BEFORE: usize = 0;
const AFTER: usize = 1;

impl Comparison<'_> {
    fn sides(&self) -> [&Recording; 2] {
        [
            &self.recordings[0],
            &self.recordings[self.recordings.len() - 1],
        ]
    }

    fn stacks(&self) -> Stacks {
        let mut stacks = Stacks::default();
        let Some(events) = self
            .pairings
            .iter()
            .find_map(|pairing| Some([pairing[0]?, (*pairing.last()?)?]))
        else {
            return stacks;
        };
        for (side, (recording, event)) in self.sides().into_iter().zip(events).enumerate() {
            stacks
                .events
                .push(EventLabel::of(&recording.session.header.events[event]));
            let track = stacks.tracks.number(Track {
                event: side,
                host: String::new(),
                pid: 0,
                tid: 0,
            });
            let contexts = recording.profile.contexts().iter();
            let wanted: Vec<bool> = contexts
                .map(|context| context.event == event && self.admits(recording, context))
                .collect();
            stacks.add(
                &recording.session,
                &recording.profile,
                &self.selection,
                |stack| wanted[stack.context].then_some(track),
            );
        }
        stacks
    }

    /// A function's name and its binary's, as they are in every recording.
    fn identify<'a>(&'a self, function: Named<'a>) -> (Option<Cow<'a, str>>, Option<&'a str>) {
        let name = |name| {
            if function.kind == Kind::Thread {
                self.renames.comm(name).into()
            } else {
                stable_name(name)
            }
        };
        (
            function.name.map(name),
            function
                .binary
                .map(|binary| self.renames.object(&binary.short_name)),
        )
    }

    fn noise<K>(&self, sorted: &Sorted<K>) -> Noise {
        Noise::new(sorted.labels.len(), self.spec.noise_floor)
    }

    /// A frame is as wide as it is after the change. Red ones grew, and blue ones shrank.
    pub fn write_svg(&self, title: &str, out: Output) -> io::Result<()> {
        let mut stacks = self.stacks();
        let event = stacks
            .events
            .first()
            .map(|event| event.name.clone())
            .unwrap_or_default();
        let sorted = stacks.sorted(|function| {
            let (name, object) = self.identify(function);
            let unnamed = || {
                Named {
                    binary: object.map(binary).as_ref(),
                    ..function
                }
                .label()
                .into_owned()
                .into()
            };
            Label {
                text: name.unwrap_or_else(unnamed),
                kind: function.kind,
                inlined: function.inlined,
            }
        });
        let [before, after] = [BEFORE, AFTER].map(|side| {
            let mut weights = sorted.own_weights(|track| track.event == side);
            sorted.tree.accumulate(&mut weights);
            weights
        });
        let (noise, total) = (self.noise(&sorted), before[0].period.max(1) as f64);
        let scale = if self.spec.absolute {
            1.0
        } else {
            total / after[0].period.max(1) as f64
        };
        let look_of = |node: usize, _: &Label| {
            let (old, new) = (
                before[node].period as f64,
                after[node].period as f64 * scale,
            );
            let (is_noise, [faint, strong]) = (
                noise.explains(before[node], after[node], scale),
                if new > old { MORE } else { LESS },
            );
            let colour = if is_noise {
                UNCHANGED
            } else {
                blend(faint, strong, (new - old).abs() / old.max(new))
            };
            let (samples, remark) = (
                counted(after[node].samples, "sample"),
                if is_noise { ", within noise" } else { "" },
            );
            (
                colour,
                format!(
                    "{samples}, {} before, {:+.2}%{remark}",
                    before[node].samples,
                    100.0 * (new - old) / total
                ),
            )
        };
        let basis = if self.spec.absolute {
            "event counts"
        } else {
            "shares of each total"
        };
        let (old, new) = (counted(before[0].samples, "sample"), after[0].samples);
        let flame = Flame {
            title,
            subtitle: &format!(
                "{event}: {old} before, {new} after. Widths are those after; colours compare {basis}."
            ),
            legend: &[
                ("more", MORE[1]),
                ("less", LESS[1]),
                ("within noise", UNCHANGED),
            ],
            tree: &sorted.tree,
            labels: &sorted.labels,
            width_of: &|node| after[node].period,
            look_of: &look_of,
        };
        flame.draw(out)
    }

    pub fn write_html(&self, title: &str, out: Output) -> io::Result<()> {
        let mut stacks = self.stacks();
        let events: Value = stacks.events.iter().take(1).map(html::event).collect();
        let sorted =
            stacks.sorted(|function| (self.identify(function), function.kind, function.inlined));
        let mut document = Document::start(title, out)?;
        let cells = sorted.entries.iter().map(|entry| Cell {
            track: entry.track,
            node: entry.node,
            spot: 0,
            weight: entry.weight,
        });
        document.add_slice(0, &cells.collect::<Vec<_>>())?;

        let mut objects = Numbered::default();
        let functions = sorted
            .labels
            .iter()
            .map(|&((ref name, object), kind, inlined)| {
                let (name, binary) = (
                    name.as_deref().map(Into::into),
                    object.map(|object| objects.number(object)),
                );
                html::function(&Function {
                    name,
                    binary,
                    kind,
                    inlined,
                })
            });
        let (functions, noise): (Value, _) = (functions.collect(), self.noise(&sorted));
        let track = |track: &Track| json!({ "input": track.event, "event": 0, "pid": 0, "tid": 0, "comm": 0 });
        let remarks = self
            .sides()
            .into_iter()
            .flat_map(|side| html::warnings(&side.session, &side.summary));
        let tables = json!({
            "measure": "period",
            "comparison": { "absolute": self.spec.absolute, "deviations": noise.deviations, "floor": noise.floor },
            "inputs": self.sides().map(|side| html::describe(&side.session)),
            "warnings": self.diagnostics.iter().map(html::remark).chain(remarks).collect::<Value>(),
            "events": events,
            "tracks": sorted.tracks.iter().map(track).collect::<Value>(),
            "slices": [],
            "objects": objects.iter().map(|name| html::object(&binary(name), &[])).collect::<Value>(),
            "functions": functions,
            "listings": [],
        });
        document.finish(&sorted.tree.nodes, tables)
    }
}

/// All builds of a binary together.
fn binary(name: &str) -> Binary {
    Binary {
        path: name.into(),
        short_name: name.into(),
        build_id: None,
    }
}
