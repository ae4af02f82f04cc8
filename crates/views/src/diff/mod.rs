//! `diff`: what changed from a baseline to one or more other recordings.

mod events;
mod matching;
mod noise;
mod picture;
mod table;
mod text;

use base::Diagnostic;
use profile::{Context, Detail, Dimensions, Profile, Request, Selection, Session, Summary};

use crate::report::{Choice, Columns, End, FrameKey, Key};
use events::Pairing;
use matching::Renames;
pub use noise::DEFAULT_FLOOR;
pub use table::{Regression, Table};
pub use text::{Compute, Layout, write};

#[derive(Clone, Debug)]
pub struct Spec {
    pub keys: Vec<Key>,
    pub selection: Selection,
    /// Percentages are of the samples that the selection admits.
    pub relative: bool,
    /// Event counts are compared, and not shares of each total.
    pub absolute: bool,
    /// The share by which a count may differ between two runs of the same program, beyond sampling noise.
    pub noise_floor: f64,
    /// How many addresses of a call chain are kept; only a picture needs any.
    pub stack_depth: usize,
    pub inlines: bool,
}

/// The keys of `-s`. Those that mean nothing in another recording are refused.
pub fn parse_keys(sort: Option<&str>) -> Result<Vec<Key>, String> {
    use FrameKey::{Object, SourceFile, SourceLine, Symbol};
    let keys = Columns::choose(
        &Choice {
            sort,
            default_sort: "dso,symbol",
            ..Choice::default()
        },
        &|_| false,
    )?
    .keys;
    let is_comparable = |key: &Key| {
        matches!(key, Key::Comm | Key::Pid | Key::Tid | Key::Tgid | Key::Cpu)
            || matches!(
                key,
                Key::Frame(Object | Symbol | SourceLine | SourceFile, End::Sampled)
            )
    };
    if keys.is_empty() || !keys.iter().all(is_comparable) {
        let sort = sort.unwrap_or_default();
        return Err(format!(
            "cannot compare by `{sort}`; the keys are comm, pid, tid, tgid, cpu, dso, sym, srcline and srcfile"
        ));
    }
    Ok(keys)
}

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
    /// `request` gives the window and the progress.
    pub fn read(&self, session: Session, request: Request) -> Result<Recording, profile::Error> {
        let has = |is_it: fn(&Key) -> bool| self.keys.iter().any(is_it);
        let lines = has(|key| {
            matches!(
                key,
                Key::Frame(FrameKey::SourceLine | FrameKey::SourceFile, _)
            )
        });
        let detail = Detail {
            inlines: self.inlines && self.stack_depth > 0,
            lines,
            merge_unmapped: true,
            addresses: false,
        };
        let dimensions = Dimensions {
            comm: true,
            pid: has(|key| *key == Key::Tgid),
            tid: has(|key| matches!(key, Key::Pid | Key::Tid)),
            cpu: has(|key| *key == Key::Cpu),
            stack_depth: self.stack_depth,
            ..Dimensions::default()
        };
        // Commands are chosen once it is known which were renamed.
        let threads = Selection {
            comms: Vec::new(),
            ..self.selection.clone()
        };
        let (profile, summary) = Profile::collect(
            &session,
            &Request { detail, ..request },
            dimensions,
            &threads,
        )?;
        Ok(Recording {
            session,
            summary,
            profile,
        })
    }
}

pub struct Comparison<'a> {
    spec: &'a Spec,
    /// The baseline comes first.
    recordings: &'a [Recording],
    renames: Renames,
    /// The spec's, where a renamed object or command goes by all of its names.
    selection: Selection,
    pairings: Vec<Pairing>,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> Comparison<'a> {
    /// `recordings` is the baseline and at least one other.
    pub fn new(spec: &'a Spec, recordings: &'a [Recording]) -> Comparison<'a> {
        let empty = recordings.iter().filter(|recording| recording.is_empty());
        let mut diagnostics: Vec<_> = empty
            .map(|it| Diagnostic::warning(format!("{} has no samples", it.session.path.display())))
            .collect();
        let pairings = events::pair(recordings, &mut diagnostics);
        let renames = Renames::find(recordings, &mut diagnostics);
        Comparison {
            spec,
            recordings,
            selection: renames.widen(&spec.selection),
            renames,
            pairings,
            diagnostics,
        }
    }

    /// Whether some event is compared with another for want of its like.
    pub fn mixes_events(&self) -> bool {
        self.diagnostics
            .iter()
            .any(|line| line.message.starts_with(events::DIFFERENT))
    }

    /// One for each event of the baseline that has a counterpart.
    pub fn tables(&self) -> Vec<Table> {
        self.pairings
            .iter()
            .map(|pairing| Table::new(self, pairing))
            .collect()
    }

    fn admits(&self, recording: &Recording, context: &Context) -> bool {
        let comm = || {
            context.comm.is_some_and(|comm| {
                self.selection
                    .admits_comm(&recording.session.timeline().comm_name(comm))
            })
        };
        !context.hidden && (self.selection.comms.is_empty() || comm())
    }
}
