//! What becomes of a closed file: it gets its names and its place. The recording may go on
//! meanwhile, so this runs on any thread.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use base::Diagnostic;
use perfdata::series::Member;
use perfdata::{ChunkSource, Reader};
use symbols::LocalHost;
use symbols::kernel::Running;

use super::evidence::HeldEvidence;
use super::flight::Dump;
use super::folder::{Folder, remove_if_present};
use super::options::Options;
use super::output::{Destination, Output};
use super::segment::{Namer, Segment, Written};

/// Writes the whole recording at a path in another form too. It is also given the start of its
/// member.
pub type Publisher<'a> = dyn Fn(&Path, i64) -> Result<(), String> + Sync + 'a;

/// Where a complete file goes.
pub(super) enum Place {
    /// Where its output was opened.
    Same,
    Renamed(PathBuf),
    InFolder {
        open: Member,
        end: i64,
    },
}

pub(super) struct Completion<'a> {
    pub options: &'a Options,
    pub namer: &'a Namer<'a>,
    pub publisher: &'a Publisher<'a>,
    pub folder: Option<Folder>,
    /// Naming takes most of the recorder's memory, so one file has it at a time.
    pub turn: Mutex<()>,
}

impl Completion<'_> {
    /// `now` is the time of the newest record.
    pub fn complete(
        &self,
        segment: Segment,
        now: u64,
        place: Place,
        is_last: bool,
    ) -> io::Result<Written> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let name = match &place {
            Place::Renamed(name) => Some(name.clone()),
            Place::Same | Place::InFolder { .. } => None,
        };
        let mut written = segment.complete(now, self.options, self.namer, is_last, name)?;
        if let Place::InFolder { open, end } = place {
            self.seal(&mut written, &open, end)?;
        }
        if !is_last {
            self.remember_kernel(&written);
            sys::process::release_free_memory();
        }
        Ok(written)
    }

    fn seal(&self, written: &mut Written, open: &Member, end: i64) -> io::Result<()> {
        let (Some(folder), Some(whole)) = (&self.folder, &written.path) else {
            return Ok(());
        };
        // This comes first, so that it is made up for if the recorder is killed now.
        if let Err(cause) = (self.publisher)(whole, open.start) {
            written.diagnostics.push(Diagnostic::warning(cause));
        }
        written.path = Some(folder.seal(whole, open, end)?);
        folder.keep_in_cache(&written.build_ids);
        written.diagnostics.extend(self.prune());
        Ok(())
    }

    fn prune(&self) -> Option<Diagnostic> {
        let cause = self.folder.as_ref()?.prune().err()?;
        let place = &self.options.destination;
        Some(Diagnostic::warning(format!(
            "cannot remove old files from {place}: {cause}"
        )))
    }

    /// Brings the cache's list up to date with the modules, for a file whose recorder is killed.
    fn remember_kernel(&self, written: &Written) {
        if written.has_kernel {
            let cache = symbols::Options {
                buildid_dir: self.options.cache.clone(),
                ..symbols::Options::default()
            };
            // A failure was told at the start.
            _ = Running::new(Arc::new(LocalHost), cache).remember();
        }
    }

    /// Writes a dump of the flight recorder into a file, and closes that.
    pub fn write_dump(
        &self,
        output: Output,
        header: &perfdata::Header,
        dump: Dump,
    ) -> io::Result<Segment> {
        let mut features = header.features.clone();
        if let Some(lines) = &dump.command_lines {
            features.set_process_command_lines(lines);
        }
        if self.options.kcore
            && let Some(folder) = output.kcore_dir()
        {
            Running::new(Arc::new(LocalHost), symbols::Options::default()).save_kcore(&folder)?;
        }
        let mut segment = Segment::of_copy(output, &header.events, features, self.options)?;
        segment.diagnostics = dump.diagnostics;
        segment.held_evidence = dump.evidence;
        segment.begin_with(&dump.description)?;
        for block in dump.blocks {
            segment.copy(&block)?;
        }
        segment.close_copy()?;
        Ok(segment)
    }

    /// Completes the files that a killed recorder has left. This has to come before the cache gets
    /// the kernel's symbols of the present boot.
    pub fn repair_folder(&self) -> io::Result<Vec<Diagnostic>> {
        let Some(folder) = &self.folder else {
            return Ok(Vec::new());
        };
        let mut notes = Vec::from_iter(self.prune());
        for member in folder.unfinished()? {
            let name = member.path.display();
            match self.repair(&member) {
                Ok(None) => {}
                Ok(Some(written)) => {
                    let message = format!("completed {name}, whose recorder was killed");
                    notes.push(Diagnostic::note(message));
                    notes.extend(written.diagnostics);
                }
                Err(cause) => {
                    let message = format!("cannot complete {name}: {cause}");
                    let remedy = "it stays as it is; remove it if it is of no use";
                    notes.push(Diagnostic::warning(message).with_remedy(remedy));
                }
            }
        }
        Ok(notes)
    }

    /// `None` for a file of which nothing reached the disk.
    fn repair(&self, open: &Member) -> io::Result<Option<Written>> {
        let metadata = open.path.metadata()?;
        if metadata.len() == 0 {
            remove_if_present(&open.path)?;
            remove_if_present(&open.header_path())?;
            return Ok(None);
        }
        let mut reader = Reader::open(&open.path).map_err(io::Error::other)?;
        let header = reader.header().clone();
        let features = header.features.clone();
        let provenance = features.provenance();

        // The copy keeps a hidden name, and so the original stays, until it is sealed.
        let output = Output::open(&Destination::Path(open.path.clone()), false)?;
        let mut segment = Segment::of_copy(output, &header.events, features, self.options)?;
        while let Some(chunk) = reader.next_chunk().map_err(io::Error::other)? {
            segment.copy(chunk.bytes())?;
        }
        segment.close_copy()?;
        segment.output.keep_hidden();
        // A recorder that was killed a moment later had stored the names already.
        if self.options.names && header.features.get(perfdata::features::FERF).is_none() {
            let mut evidence = HeldEvidence::new(None);
            evidence.evidence.is_from_the_past = true;
            segment.held_evidence = Some(evidence);
        }
        // Whether a file was changed after the recording is judged by this time.
        segment.output.file.set_modified(metadata.modified()?)?;

        let last = segment.copied_times().map(|(_, last)| last);
        let place = Place::InFolder {
            open: open.clone(),
            end: last.and_then(|time| provenance.utc(time)).unwrap_or(0),
        };
        self.complete(segment, 0, place, true).map(Some)
    }
}
