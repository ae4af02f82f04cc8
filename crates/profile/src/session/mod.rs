//! What all workers share while a recording is read, and what views look things up in afterwards.

pub mod series;
mod shared;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use base::MachineId;
use perfdata::{BuildIdEntry, ChunkSource, Header, Provenance};
use symbols::Symbolizer;

use crate::catalog::Catalog;
use crate::stacks::Weight;
use crate::timeline::Timeline;
use crate::trace;
use series::Series;
use shared::Shared;

/// A recording that is being read. It is read once: a second pass panics.
pub struct Session {
    /// What messages call the recording. It need not be a file.
    pub path: PathBuf,
    pub header: Arc<Header>,
    pub symbolizer: Symbolizer,
    source: Mutex<Option<Box<dyn ChunkSource>>>,
    pub(crate) timeline: Arc<Shared<Timeline>>,
    catalog: Arc<RwLock<Catalog>>,
    /// Present where hardware trace is to be decoded.
    pub trace: Option<trace::Plan>,
    pub wall_filter: crate::wall::Filter,
    pub provenance: Provenance,
    /// It was made of folded stacks: it has no real thread, and a period is a number of samples.
    pub is_folded: bool,
    /// The files that are read in its place.
    pub(crate) series: Option<Series>,
    /// For one of those: what is added to the times that visitors see.
    pub(crate) shift_to_utc: Option<i64>,
}

impl Session {
    /// For records that are in no file. [`crate::Input`] opens those that are.
    pub fn new(
        path: PathBuf,
        header: Arc<Header>,
        source: Box<dyn ChunkSource>,
        symbolizer: Symbolizer,
    ) -> Session {
        let session = Session {
            path,
            provenance: header.features.provenance(),
            is_folded: false,
            series: None,
            shift_to_utc: None,
            header,
            symbolizer,
            source: Mutex::new(Some(source)),
            timeline: Arc::default(),
            catalog: Arc::default(),
            trace: None,
            wall_filter: crate::wall::Filter::default(),
        };
        for entry in session.header.features.build_ids() {
            session.add_build_id(&entry);
        }
        session
    }

    /// Whether it stands for the files of a continuous recording. Its times are then in UTC.
    pub fn is_series(&self) -> bool {
        self.series.is_some()
    }

    /// Makes it the next part of `whole`.
    pub(crate) fn join(&mut self, whole: &Session, utc_offset: i64) {
        self.shift_to_utc = Some(utc_offset);
        self.symbolizer.continue_after(&whole.symbolizer);
        self.timeline = whole.timeline.clone();
        self.catalog = whole.catalog.clone();
        self.timeline.write().start_next_file();
        self.catalog_mut().start_next_file();
    }

    #[inline]
    pub fn weight_of(&self, period: u64) -> Weight {
        let samples = if self.is_folded { period } else { 1 };
        Weight { samples, period }
    }

    /// A visitor uses its resolver's `timeline` instead: it holds this lock already.
    pub fn timeline(&self) -> RwLockReadGuard<'_, Timeline> {
        self.timeline.read()
    }

    /// A visitor lets go of this before it asks its resolver for another frame.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn catalog_mut(&self) -> RwLockWriteGuard<'_, Catalog> {
        self.catalog.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add_build_id(&self, entry: &BuildIdEntry) {
        let Some(id) = entry.id else {
            return;
        };
        let machine = if entry.mode.is_guest() {
            entry.machine
        } else {
            MachineId::HOST
        };
        self.symbolizer
            .add_build_id(machine, entry.path, id, entry.mode.is_kernel());
    }

    /// For a program that is about to end: spares it the freeing of each map, frame and symbol.
    pub fn leak(&self) {
        if !self.symbolizer.has_temporary_files() {
            std::mem::forget(self.timeline.clone());
            std::mem::forget(self.catalog.clone());
        }
    }

    pub(crate) fn take_source(&self) -> Box<dyn ChunkSource> {
        let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        source.take().expect("a session is read once")
    }
}
