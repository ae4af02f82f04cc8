//! The rows of a comparison: what they are called, and what they weigh in each recording.

use std::collections::BTreeMap;

use base::text::printable;
use hashbrown::HashMap;
use perfdata::wall::State;
use profile::Weight;

use super::events::Pairing;
use super::noise::{Noise, Run, of_wait};
use super::{Comparison, Recording};
use crate::report::cells::{Cells, CommonNames};
use crate::report::{Cell, Key};

pub(super) struct Row {
    /// One for each key.
    pub cells: Vec<String>,
    /// One for each side: the samples of all its runs, and their mean period.
    pub weights: Vec<Weight>,
    /// By side, for those of its recordings that have the event.
    pub runs: Vec<Vec<Run>>,
}

impl Row {
    /// `weights` is by recording, and `sides` has the recordings of each side.
    fn new(cells: Vec<String>, weights: &[Weight], sides: &[Vec<usize>]) -> Row {
        let mut row = Row {
            cells,
            weights: Vec::new(),
            runs: Vec::new(),
        };
        for recordings in sides {
            let mut sum = Weight::default();
            let mut runs = Vec::new();
            for &recording in recordings {
                sum += weights[recording];
                runs.push(weights[recording].into());
            }
            sum.period /= runs.len().max(1) as u64;
            row.weights.push(sum);
            row.runs.push(runs);
        }
        row
    }
}

pub struct Table {
    pub(super) event: String,
    /// In the order of their cells.
    pub(super) rows: Vec<Row>,
    /// All rows together.
    pub(super) sum: Row,
    /// By side: what percentages are of, or `None` if it lacks the event.
    pub(super) totals: Vec<Option<Weight>>,
    pub(super) noise: Noise,
}

/// A row, or all rows together, that grew by more than noise.
pub struct Regression {
    pub event: String,
    pub what: String,
    /// For [`Comparison::side_name`].
    pub side: usize,
    /// In percent of the baseline's total.
    pub growth: f64,
}

/// What makes a row the same in every recording.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RowKey {
    cells: Vec<String>,
    /// For a function that is known by its position: its binary, which may have no column.
    binary: Option<String>,
}

/// The weights of one recording's rows.
struct Weighed {
    rows: HashMap<RowKey, Weight>,
    total: Weight,
}

fn weigh(comparison: &Comparison, recording: &Recording, event: usize) -> Weighed {
    let contexts = recording.profile.contexts();
    let is_admitted: Vec<bool> = contexts
        .iter()
        .map(|context| comparison.admits(recording, context))
        .collect();
    let mut by_context_and_leaf = HashMap::<_, Weight>::new();
    for stack in recording.profile.stacks() {
        let context = &contexts[stack.context];
        if context.event != event {
            continue;
        }
        let mut weight = stack.weight;
        if context
            .activity
            .is_some_and(|it| it.state != State::Running)
        {
            weight = of_wait(weight);
        }
        let key = (stack.context, stack.leaf);
        *by_context_and_leaf.entry(key).or_default() += weight;
    }

    let timeline = recording.session.timeline();
    let catalog = recording.session.catalog();
    let mut cells = Cells::new(&catalog, &timeline);
    cells.arch = recording.session.header.features.arch();
    cells.common_names = Some(&comparison.matching);

    let keys = &comparison.spec.columns.keys;
    let shows_functions = keys.iter().any(Key::names_one_function);
    let matching = &comparison.matching;
    let mut rows = HashMap::<_, Weight>::new();
    let mut total = Weight::default();
    for ((context, leaf), weight) in by_context_and_leaf {
        let frame = catalog.frame(leaf);
        let is_shown = is_admitted[context] && comparison.selection.admits_frame(&catalog, frame);
        if is_shown {
            let mut row = RowKey {
                cells: Vec::new(),
                binary: None,
            };
            for key in keys {
                let cell = key.cell(&cells, &contexts[context], frame);
                row.cells.push(cell_text(cell.unwrap_or_default()));
            }
            let binary = catalog.short_name_of(frame);
            let position = matching.stripped_function(binary, frame.stripped_function());
            if shows_functions && position.is_some() {
                row.binary = Some(matching.object(binary).into());
            }
            *rows.entry(row).or_default() += weight;
        }
        if is_shown || !comparison.spec.relative {
            total += weight;
        }
    }
    Weighed { rows, total }
}

/// Rows are matched by this alone, since the rest of a cell holds places in one recording.
fn cell_text(cell: Cell) -> String {
    match cell.level {
        Some(level) => format!("[{level}] {}", cell.text),
        None => cell.text.into(),
    }
}

impl Table {
    pub(super) fn new(comparison: &Comparison, pairing: &Pairing) -> Table {
        let none = vec![Weight::default(); pairing.len()];
        let mut rows = BTreeMap::new();
        let mut totals = none.clone();
        let mut sums = none.clone();
        for (number, recording) in comparison.recordings.iter().enumerate() {
            let Some(event) = pairing[number] else {
                continue;
            };
            let weighed = weigh(comparison, recording, event);
            totals[number] = weighed.total;
            for (key, weight) in weighed.rows {
                rows.entry(key).or_insert_with(|| none.clone())[number] = weight;
                sums[number] += weight;
            }
        }

        let mut sides = Vec::new();
        for recordings in comparison.sides() {
            sides.push(Vec::from_iter(
                recordings.filter(|&it| pairing[it].is_some()),
            ));
        }
        let totals = Row::new(Vec::new(), &totals, &sides).weights;
        let events = &comparison.recordings[0].session.header.events;
        let event = pairing[0].map(|index| printable(&events[index].name));
        Table {
            event: event.unwrap_or_default().into(),
            noise: Noise::new(rows.len(), comparison.spec.noise_floor),
            rows: rows
                .into_iter()
                .map(|(key, weights)| Row::new(key.cells, &weights, &sides))
                .collect(),
            sum: Row::new(vec!["the total".into()], &sums, &sides),
            totals: std::iter::zip(totals, &sides)
                .map(|(total, recordings)| (!recordings.is_empty()).then_some(total))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The sides besides the baseline that have the event.
    pub(super) fn others(&self) -> impl Iterator<Item = usize> {
        (1..self.totals.len()).filter(|&recording| self.totals[recording].is_some())
    }

    pub(super) fn total_period(&self, recording: usize) -> u64 {
        self.totals[recording].map_or(0, |total| total.period)
    }

    /// In percent of a recording's total.
    pub(super) fn percent(&self, period: f64, recording: usize) -> f64 {
        100.0 * period / self.total_period(recording).max(1) as f64
    }

    /// In percent of the baseline's total.
    pub(super) fn growth(&self, weights: &[Weight], recording: usize) -> f64 {
        self.percent(
            weights[recording].period as f64 - weights[0].period as f64,
            0,
        )
    }

    pub(super) fn is_noise(&self, row: &Row, side: usize) -> bool {
        self.noise.explains(&row.runs[0], &row.runs[side])
    }

    /// The rows whose counts grew by more than `percent` of the baseline's total, the worst first.
    /// Where no single row did, all together may have.
    pub fn regressions(&self, percent: f64) -> Vec<Regression> {
        let mut found = Vec::new();
        for side in self.others() {
            let before = found.len();
            for row in &self.rows {
                found.extend(self.regression(row, side, percent));
            }
            if found.len() == before {
                found.extend(self.regression(&self.sum, side, percent));
            }
        }
        found.sort_by(|a, b| b.growth.total_cmp(&a.growth));
        found
    }

    fn regression(&self, row: &Row, side: usize, percent: f64) -> Option<Regression> {
        let growth = self.growth(&row.weights, side);
        if growth <= percent || self.is_noise(row, side) {
            return None;
        }
        Some(Regression {
            event: self.event.clone(),
            what: row.cells.join(" "),
            side,
            growth,
        })
    }
}
