//! What all tables of one report share: the cells and the class of each context and frame.

use base::text::printable;
use profile::{Catalog, Profile, Session};

use super::cells::{Cell, Cells};
use super::keys::{End, Key, Source};
use super::ranks::{RankedCells, classes};
use super::{Spec, labels};

/// What of a stack a key looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Context,
    /// The sampled frame, a caller, or the source of a branch.
    Frame,
    /// The target of a branch.
    Target,
}

pub(super) struct KeyCells {
    pub part: Part,
    pub cells: RankedCells,
}

pub(super) struct Classified {
    pub keys: Vec<KeyCells>,
    pub contexts: Vec<u32>,
    pub frames: Vec<u32>,
    /// Empty unless branches are counted.
    pub targets: Vec<u32>,
}

impl Classified {
    pub fn new(session: &Session, profile: &Profile, spec: &Spec) -> Classified {
        // The workers of a live session take the two locks in this order.
        let timeline = session.timeline();
        let catalog = session.catalog();
        let mut cells = Cells::new(&catalog, &timeline);
        cells.arch = session.header.features.arch();
        cells.full_paths = spec.full_paths;
        cells.nanoseconds = spec.nanoseconds;
        let keys = key_cells(&spec.columns.keys, &cells, profile, &catalog);

        let shown_contexts = profile.contexts().iter().map(|context| !context.hidden);
        let shown_frames = catalog
            .frames()
            .iter()
            .map(|frame| spec.selection.admits_frame(&catalog, frame));
        let frame_count = catalog.frames().len();
        let targets = std::iter::repeat_n(true, if spec.branches { frame_count } else { 0 });
        Classified {
            contexts: classes(cells_of(&keys, Part::Context), shown_contexts),
            frames: classes(cells_of(&keys, Part::Frame), shown_frames),
            targets: classes(cells_of(&keys, Part::Target), targets),
            keys,
        }
    }
}

fn key_cells(keys: &[Key], cells: &Cells, profile: &Profile, catalog: &Catalog) -> Vec<KeyCells> {
    let contexts = profile.contexts();
    let mut all = Vec::new();
    let mut writer = 0;
    for key in keys {
        let part = match key.source {
            Source::Frame(_) if key.end == End::BranchTarget => Part::Target,
            Source::Frame(_) => Part::Frame,
            Source::Context(_) | Source::Sample(_) => Part::Context,
        };
        let cells = match key.source {
            Source::Frame(cell) => {
                RankedCells::new(catalog.frames(), key.sharing, |frame| cell(cells, frame))
            }
            Source::Context(cell) => {
                RankedCells::new(contexts, |_| None, |context| cell(cells, context))
            }
            Source::Sample(_) => {
                let ranked = RankedCells::new(
                    contexts,
                    |_| None,
                    |context| Cell::plain(printable(labels::text_of(context, writer))),
                );
                writer += 1;
                ranked
            }
        };
        all.push(KeyCells { part, cells });
    }
    all
}

fn cells_of(keys: &[KeyCells], part: Part) -> impl Iterator<Item = &RankedCells> {
    let of_part = keys.iter().filter(move |key| key.part == part);
    of_part.map(|key| &key.cells)
}
