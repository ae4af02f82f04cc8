//! The rows of a comparison: what they are called, and what they weigh in each recording.

use std::collections::BTreeMap;

use base::text::printable;
use hashbrown::HashMap;
use profile::{Catalog, Context, Frame, Timeline, UNKNOWN, Weight};

use super::Comparison;
use super::events::Pairing;
use super::matching::{Renames, stable_name};
use super::noise::Noise;
use crate::frame_text;
use crate::report::{FrameKey, Key};

pub(super) struct Row {
    /// One for each key.
    pub cells: Vec<String>,
    /// One for each recording.
    pub weights: Vec<Weight>,
}

pub struct Table {
    pub(super) event: String,
    /// In the order of their cells.
    pub(super) rows: Vec<Row>,
    /// By recording: what percentages are of, or `None` if it lacks the event.
    pub(super) totals: Vec<Option<Weight>>,
    pub(super) noise: Noise,
}

/// A row, or all rows together, that grew by more than noise.
pub struct Regression {
    pub event: String,
    pub what: String,
    /// An index into the recordings.
    pub recording: usize,
    /// In percent of the baseline's total.
    pub growth: f64,
}

struct Cells<'a> {
    catalog: &'a Catalog,
    timeline: &'a Timeline,
    renames: &'a Renames,
}

impl Cells<'_> {
    /// No text holds an address, which would differ after a rebuild or a reboot.
    fn text(&self, key: &Key, context: &Context, frame: &Frame) -> String {
        let comm = |comm| self.renames.comm(&self.timeline.comm_name(comm)).to_owned();
        let task = |id: i32| format!("{id:7}:{}", comm(self.timeline.last_comm(id)));
        let function = || {
            self.catalog
                .symbol_of(frame)
                .map_or(UNKNOWN.into(), |symbol| stable_name(&symbol.name))
        };
        match (key, &frame.line) {
            (Key::Pid | Key::Tid, _) => task(context.tid),
            (Key::Tgid, _) => task(context.pid),
            (Key::Cpu, _) if context.cpu < 0 => "-001".into(),
            (Key::Cpu, _) => format!("{:03}", context.cpu),
            (Key::Frame(FrameKey::Object, _), _) => self
                .renames
                .object(self.catalog.short_name_of(frame))
                .into(),
            (Key::Frame(FrameKey::SourceLine, _), Some(_)) => {
                frame_text::source_line(self.catalog, frame, false)
            }
            (Key::Frame(FrameKey::SourceLine, _), None) => function().into(),
            (Key::Frame(FrameKey::SourceFile, _), line) => line
                .as_ref()
                .map_or("", |line| frame_text::file_name(line, false))
                .into(),
            (Key::Frame(..), _) => format!("[{}] {}", frame.mode.letter(), function()),
            _ => context.comm.map(comm).unwrap_or_default(),
        }
    }
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn new(comparison: &Comparison, pairing: &Pairing) -> Table {
        let (mut rows, mut totals) = (BTreeMap::new(), Vec::new());
        for (number, (recording, event)) in comparison.recordings.iter().zip(pairing).enumerate() {
            let (contexts, mut places) =
                (recording.profile.contexts(), HashMap::<_, Weight>::new());
            for stack in recording
                .profile
                .stacks()
                .filter(|stack| Some(contexts[stack.context].event) == *event)
            {
                *places.entry((stack.context, stack.leaf)).or_default() += stack.weight;
            }
            let admitted: Vec<bool> = contexts
                .iter()
                .map(|context| comparison.admits(recording, context))
                .collect();
            let (catalog, timeline, mut total) = (
                recording.session.catalog(),
                recording.session.timeline(),
                Weight::default(),
            );
            let cells = Cells {
                catalog: &catalog,
                timeline: &timeline,
                renames: &comparison.renames,
            };
            for ((context, leaf), weight) in places {
                let frame = catalog.frame(leaf);
                let is_shown =
                    admitted[context] && comparison.selection.admits_frame(&catalog, frame);
                if is_shown {
                    let texts = comparison
                        .spec
                        .keys
                        .iter()
                        .map(|key| cells.text(key, &contexts[context], frame));
                    rows.entry(texts.collect())
                        .or_insert_with(|| vec![Weight::default(); pairing.len()])[number] +=
                        weight;
                }
                if is_shown || !comparison.spec.relative {
                    total += weight;
                }
            }
            totals.push(event.map(|_| total));
        }
        let events = &comparison.recordings[0].session.header.events;
        Table {
            event: pairing[0]
                .map(|index| printable(&events[index].name).into())
                .unwrap_or_default(),
            noise: Noise::new(rows.len(), comparison.spec.noise_floor),
            rows: rows
                .into_iter()
                .map(|(cells, weights)| Row { cells, weights })
                .collect(),
            totals,
        }
    }

    /// In percent of a recording's total.
    pub(super) fn percent(&self, period: f64, recording: usize) -> f64 {
        100.0 * period
            / self.totals[recording]
                .map_or(0, |total| total.period)
                .max(1) as f64
    }

    /// In percent of the baseline's total.
    pub(super) fn growth(&self, weights: &[Weight], recording: usize) -> f64 {
        self.percent(
            weights[recording].period as f64 - weights[0].period as f64,
            0,
        )
    }

    /// By recording: all rows together.
    pub(super) fn sums(&self) -> Vec<Weight> {
        let mut sums = vec![Weight::default(); self.totals.len()];
        self.rows.iter().for_each(|row| {
            sums.iter_mut()
                .zip(&row.weights)
                .for_each(|(sum, weight)| *sum += *weight)
        });
        sums
    }

    /// Those whose counts grew by more than `percent` of the baseline's total, the worst first. Where no single row
    /// did, all together may have.
    pub fn regressions(&self, percent: f64) -> Vec<Regression> {
        let (mut found, sums) = (Vec::new(), self.sums());
        for recording in
            (1..self.totals.len()).filter(|&recording| self.totals[recording].is_some())
        {
            let check = |what: String, weights: &[Weight]| {
                let (growth, is_noise) = (
                    self.growth(weights, recording),
                    self.noise.explains(weights[0], weights[recording], 1.0),
                );
                (growth > percent && !is_noise).then(|| Regression {
                    event: self.event.clone(),
                    what,
                    recording,
                    growth,
                })
            };
            let rows: Vec<_> = self
                .rows
                .iter()
                .filter_map(|row| check(row.cells.join(" "), &row.weights))
                .collect();
            found.extend(check("the total".into(), &sums).filter(|_| rows.is_empty()));
            found.extend(rows);
        }
        found.sort_by(|a, b| b.growth.total_cmp(&a.growth));
        found
    }
}
