//! `diff`: what changed from a baseline to one or more other recordings.
//!
//! [`Spec::read`] folds each recording. A [`Comparison`] then pairs their events, binaries and
//! functions, and gives tables and pictures.

mod events;
mod matching;
mod noise;
mod picture;
mod stable_name;
mod stripped;
mod table;
mod text;

use std::ops::Range;

use base::Diagnostic;
use profile::{Context, Profile, Query, Request, Selection, Session, Summary};

use crate::report::{self, Choice, Column, Columns, Key};
use crate::trace_text::TraceText;
use events::Pairing;
use matching::Matching;
pub use noise::DEFAULT_FLOOR;
pub use table::{Regression, Table};
pub use text::{Compute, Layout, write};

/// Wall-clock time is judged as if it had been sampled this often, in nanoseconds.
const WALL_INTERVAL: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Spec {
    /// From [`parse_keys`].
    pub columns: Columns,
    pub selection: Selection,
    /// Percentages are of the samples that the selection admits.
    pub relative: bool,
    /// Event counts are compared, and not shares of each total.
    pub absolute: bool,
    /// The share by which two runs of one program may differ, beyond sampling noise.
    pub noise_floor: f64,
    /// So many recordings are runs of the baseline, and the rest are runs of the other side. With
    /// `None`, each recording is a side of its own.
    pub baseline_runs: Option<usize>,
    /// For pictures, as in [`crate::export::Options`].
    pub merges_threads: Option<bool>,
    /// How many addresses of a call chain are kept; only a picture needs any.
    pub stack_depth: usize,
    pub inlines: bool,
}

/// The names of the keys that `diff` takes, for help and error messages.
pub fn key_names() -> Vec<&'static str> {
    Key::comparable_keys().map(Key::name).collect()
}

/// The keys of `-s`. Those that mean nothing in another recording are refused.
pub fn parse_keys(sort: Option<&str>, is_wall_clock: bool) -> Result<Columns, String> {
    let choice = Choice {
        sort,
        default_sort: if is_wall_clock {
            "state,reason,site"
        } else {
            "dso,symbol"
        },
        ..Choice::default()
    };
    let mut columns = Columns::choose(&choice, &|_| false)?;
    let keys = &columns.keys;
    if keys.is_empty() || !keys.iter().all(Key::is_comparable) {
        return Err(format!(
            "cannot compare by `{}`; the keys are {}",
            sort.unwrap_or_default(),
            key_names().join(", ")
        ));
    }
    // A comparison has figures of its own.
    columns.shown = keys.iter().cloned().map(Column::Key).collect();
    Ok(columns)
}

/// A recording that has been read.
pub struct Recording {
    pub session: Session,
    pub summary: Summary,
    profile: Profile,
}

impl Recording {
    pub fn is_empty(&self) -> bool {
        self.profile.contexts().is_empty()
    }
}

impl Spec {
    /// `request` gives the window, the workers and the progress.
    pub fn read(&self, session: Session, request: Request) -> Result<Recording, profile::Error> {
        let query = self.query(&TraceText::new(&session.header));
        let (mut profile, summary) = Profile::collect(&session, &query, request)?;
        if profile::wall::has_states(&session.header) {
            profile.recount_spans(WALL_INTERVAL);
        }
        Ok(Recording {
            session,
            summary,
            profile,
        })
    }

    /// That of a report with the same keys.
    fn query(&self, traces: &TraceText) -> Query {
        let report = report::Spec {
            selection: self.selection.clone(),
            stack_depth: self.stack_depth,
            inlines: self.inlines,
            ..report::Spec::new(self.columns.clone())
        };
        let mut query = report.query(traces);
        query.detail.merge_unmapped = true;
        // Commands are filtered later, once it is known which were renamed.
        query.dimensions.comm = true;
        query.selection.comms = None;
        query
    }
}

pub struct Comparison<'a> {
    spec: &'a Spec,
    /// The baseline comes first.
    recordings: &'a [Recording],
    matching: Matching,
    /// The spec's, where a renamed object or command goes by all of its names.
    selection: Selection,
    pairings: Vec<Pairing>,
    /// Some event is compared with a different one, since the recordings share none.
    pub mixes_events: bool,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> Comparison<'a> {
    /// `recordings` is the baseline and at least one other.
    pub fn new(spec: &'a Spec, recordings: &'a [Recording]) -> Comparison<'a> {
        let mut diagnostics = Vec::new();
        for empty in recordings.iter().filter(|recording| recording.is_empty()) {
            let path = empty.session.path.display();
            diagnostics.push(Diagnostic::warning(format!("{path} has no samples")));
        }
        let paired = events::pair(recordings, &mut diagnostics);
        let matching = Matching::find(recordings, &mut diagnostics);

        Comparison {
            spec,
            recordings,
            selection: matching.widen(&spec.selection),
            matching,
            pairings: paired.pairings,
            mixes_events: paired.mixes_events,
            diagnostics,
        }
    }

    /// One for each event of the baseline that has a counterpart.
    pub fn tables(&self) -> Vec<Table> {
        self.pairings
            .iter()
            .map(|pairing| Table::new(self, pairing))
            .collect()
    }

    /// The recordings of each side. The baseline comes first.
    fn sides(&self) -> Vec<Range<usize>> {
        let count = self.recordings.len();
        match self.spec.baseline_runs {
            Some(runs) => vec![0..runs, runs..count],
            None => (0..count).map(|number| number..number + 1).collect(),
        }
    }

    /// Its recording's path, or that of the first of its runs.
    pub fn side_name(&self, side: usize) -> String {
        let runs = self.sides().swap_remove(side);
        let path = &self.recordings[runs.start].session.path;
        let name = base::text::printable(path.as_os_str().as_encoded_bytes());
        match runs.len() - 1 {
            0 => name.into(),
            more => format!("{name} and {more} more"),
        }
    }

    /// Whether a context passes the filters, now also that of commands.
    fn admits(&self, recording: &Recording, context: &Context) -> bool {
        let timeline = recording.session.timeline();
        let comm = context.comm.map(|comm| timeline.comm_name(comm));
        !context.hidden && self.selection.admits_comm(&comm.unwrap_or_default())
    }
}
