//! One file of a recording, from its header to the names at its end. `--switch-output` makes
//! several.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base::text::printable;
use base::{BuildId, Diagnostic, Endian, MachineId};
use perfdata::{
    Body, BuildIdEntry, Compression, CpuMode, Events, Features, Provenance, Record, RecordKind,
    Records, TracePiece, Writer, features,
};
use symbols::cache::{Cache, EntryKind};
use symbols::{Captured, CapturedFile, Embedding, ListedBuildId};
use sys::procfs::path_of;

use super::capture::{Capture, Evidence};
use super::command_lines::CommandLines;
use super::evidence::HeldEvidence;
use super::inventory::{Description, Inventory};
use super::options::Options;
use super::output::{Form, Output};
use super::spans::Spans;
use crate::sampling::Tally;

/// Finds the names that the finished recording at a path is to embed; only the engine knows what
/// its samples hit. The flag is set for the last file, which the user waits for; the others are
/// named while the recording goes on.
pub type Namer<'a> = dyn Fn(&Path, Evidence, bool) -> Result<Embedding, String> + Sync + 'a;

/// Where the draining loop puts its rounds: a file, or the flight recorder's memory.
pub(super) trait Store {
    /// Takes note of a record that is not a sample, as soon as it is drained.
    fn see(&mut self, record: &Record);

    fn write(&mut self, records: &[u8]) -> io::Result<()>;

    /// Only a file takes hardware trace.
    fn write_trace(&mut self, _piece: &TracePiece) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn end_round(&mut self, tally: Tally) -> io::Result<()>;

    /// The bytes of records in its file.
    fn size(&self) -> u64;

    /// Whether the loop should pause, though no file is due.
    fn wants_renewal(&self) -> bool {
        false
    }
}

/// Shows a record that is not a sample to those of a store's parts that gather what naming needs.
pub(super) fn note_for_naming(
    record: &Record,
    events: &Events,
    capture: Option<&mut Capture>,
    command_lines: Option<&mut CommandLines>,
) {
    // There may be very many of these, and they are not worth parsing.
    if matches!(
        record.kind,
        RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE
    ) {
        return;
    }
    let Some(body) = Body::parse(record) else {
        return;
    };
    if let Some(lines) = command_lines {
        lines.see(record, &body, events);
    }
    if let Some(capture) = capture {
        capture.see(record, &body, events);
    }
}

pub(super) struct Segment {
    pub output: Output,
    writer: Writer,
    features: Features,
    events: Events,
    /// `None` where no build ids are wanted.
    pub capture: Option<Capture>,
    /// `None` where they are not wanted, and for a pipe, which cannot carry them.
    command_lines: Option<CommandLines>,
    /// In place of a capture, for a copy.
    pub held_evidence: Option<HeldEvidence>,
    /// Only where another file may follow.
    pub inventory: Option<Inventory>,
    /// perf leaves those records uncompressed, but they are most of a minute at a low rate.
    compresses_tasks: bool,
    copied: Tally,
    pub diagnostics: Vec<Diagnostic>,
    /// A reader holds a round's records back until the next round ends, so a round with records is
    /// followed by one more.
    rounds_owed: u8,
}

/// A file that is complete.
#[derive(Debug)]
pub struct Written {
    /// `None` for a pipe or a device.
    pub path: Option<PathBuf>,
    /// Of the records.
    pub size: u64,
    /// The bytes that went into compression, and that came out.
    pub compressed: Option<(u64, u64)>,
    pub diagnostics: Vec<Diagnostic>,
    pub(super) build_ids: Vec<BuildId>,
    pub(super) has_kernel: bool,
    /// 0 for a file that was written as the samples came.
    pub(super) copied_samples: u64,
}

impl Segment {
    pub fn new(
        output: Output,
        events: &Events,
        features: Features,
        options: &Options,
        capture: Option<Capture>,
    ) -> io::Result<Segment> {
        let file = output.file.try_clone()?;
        let list = events.to_vec();
        let writer = match output.form {
            Form::Pipe => Writer::to_pipe(Box::new(file), list, &features, options.compression)?,
            Form::File | Form::Device => {
                Writer::to_file(file, Endian::NATIVE, list, options.compression)?
            }
        };
        let mut command_lines = None;
        if output.form == Form::File && options.command_lines {
            command_lines = Some(CommandLines::default());
        }
        Ok(Segment {
            command_lines,
            output,
            writer,
            features,
            events: events.clone(),
            capture,
            held_evidence: None,
            inventory: None,
            compresses_tasks: options.retention.is_some(),
            copied: Tally::default(),
            diagnostics: Vec::new(),
            rounds_owed: 0,
        })
    }

    /// For records that were drained earlier, and come through `copy`.
    pub fn of_copy(
        output: Output,
        events: &Events,
        features: Features,
        options: &Options,
    ) -> io::Result<Segment> {
        let mut segment = Segment::new(output, events, features, options, None)?;
        segment.command_lines = None;
        Ok(segment)
    }

    /// Writes the header into a file of its own, for those who read this one before it is closed.
    pub fn write_header_to(&self, path: &Path) -> io::Result<()> {
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(true).mode(0o600);
        let events = self.events.to_vec();
        Writer::to_file(file.open(path)?, Endian::NATIVE, events, Compression::None)?
            .finish(&self.features)
    }

    /// Writes records that describe what exists already.
    pub fn begin_with(&mut self, existing: &Description) -> io::Result<()> {
        for part in [&existing.kernel, &existing.tasks] {
            for (_, record) in Records::new(part, Endian::NATIVE) {
                self.see(&record);
            }
        }
        self.writer.write_plain(&existing.kernel)?;
        if self.compresses_tasks {
            self.writer.write(&existing.tasks)?;
        } else {
            self.writer.write_plain(&existing.tasks)?;
        }
        self.announce(0)?;
        self.writer.flush()
    }

    /// Takes whole records, with the ends of their rounds among them.
    pub fn copy(&mut self, records: &[u8]) -> io::Result<()> {
        let spans = Spans::of(&self.events);
        for (_, record) in Records::new(records, Endian::NATIVE) {
            match record.kind {
                RecordKind::FINISHED_ROUND => self.writer.finish_round()?,
                RecordKind::BUILD_ID => self.writer.write_plain(record.bytes)?,
                RecordKind::MMAP2 | RecordKind::MMAP if record.mode().is_kernel() => {
                    self.writer.write_plain(record.bytes)?;
                }
                RecordKind::SAMPLE => {
                    self.copied.samples += 1;
                    let time = self.events.sample_time(&record);
                    let start = spans.start_of(&record);
                    let (first, last) = self.copied.sample_times.unwrap_or((start, time));
                    self.copied.sample_times = Some((first.min(start), last.max(time)));
                    self.writer.write(record.bytes)?;
                }
                _ => self.writer.write(record.bytes)?,
            }
        }
        Ok(())
    }

    pub fn copied_times(&self) -> Option<(u64, u64)> {
        self.copied.sample_times
    }

    pub fn close_copy(&mut self) -> io::Result<()> {
        self.close(self.copied)
    }

    /// Writes the records that the capture has made.
    fn announce(&mut self, until: u64) -> io::Result<()> {
        let Some(capture) = &mut self.capture else {
            return Ok(());
        };
        let due = capture.take_announcements(until, &self.events);
        if let Some(inventory) = &mut self.inventory {
            inventory.add(&due, &self.events);
        }
        self.writer.write_plain(&due)
    }

    pub fn set_provenance(&mut self, provenance: &Provenance) {
        self.features.set_provenance(provenance);
    }

    pub fn utc_of(&self, time: u64) -> Option<i64> {
        self.features.provenance().utc(time)
    }

    /// Makes the file whole, though without names yet.
    pub fn close(&mut self, tally: Tally) -> io::Result<()> {
        self.announce(u64::MAX)?;
        if let Some((first, last)) = tally.sample_times {
            self.features.set_sample_times(first, last);
        }
        if let Some(lines) = &mut self.command_lines {
            self.features.set_process_command_lines(&lines.take());
        }
        self.writer.finish(&self.features)
    }

    /// Adds names and build ids to a closed file, and renames it to `name`. Where the first fails,
    /// the file stays whole without them.
    pub fn complete(
        mut self,
        now: u64,
        options: &Options,
        namer: &Namer,
        is_last: bool,
        name: Option<PathBuf>,
    ) -> io::Result<Written> {
        let mut diagnostics = std::mem::take(&mut self.diagnostics);
        let mut build_ids = Vec::new();
        let mut has_kernel = false;
        diagnostics.extend(self.command_lines.as_ref().and_then(CommandLines::warning));
        if self.output.form == Form::File
            && let Some((evidence, kernel_id)) = self.evidence(now, &mut diagnostics)
        {
            let mapped = if options.all_build_ids {
                evidence.files.clone()
            } else {
                Vec::new()
            };
            let names = namer(&path_of(&self.output.file), evidence, is_last);
            let embedded = names.and_then(|mut names| {
                diagnostics.append(&mut names.diagnostics);
                has_kernel = names.build_ids.iter().any(|listed| listed.in_kernel);
                list_kernel(kernel_id, &mut names.build_ids);
                let cache = options.cache.as_deref();
                list_mapped(&mapped, &mut names.build_ids, cache, &mut diagnostics);
                build_ids.extend(names.build_ids.iter().map(|listed| listed.id));
                self.embed(names.section, &names.build_ids)
                    .map_err(|error| error.to_string())
            });
            if let Err(cause) = embedded {
                self.writer.finish(&self.features)?;
                diagnostics.push(Diagnostic::warning(format!(
                    "the recording carries no names of its own: {cause}"
                )));
            }
        }

        self.output.start()?;
        if let Some(name) = name {
            self.output.rename(name)?;
        }
        Ok(Written {
            path: self.output.place().map(Path::to_owned),
            size: self.size(),
            compressed: self.writer.compressed_sizes(),
            diagnostics,
            build_ids,
            has_kernel,
            copied_samples: self.copied.samples,
        })
    }

    /// With the kernel's build id. Its files stay open for as long as the segment lives.
    fn evidence(
        &mut self,
        now: u64,
        notes: &mut Vec<Diagnostic>,
    ) -> Option<(Evidence, Option<BuildId>)> {
        if let Some(held) = &mut self.held_evidence {
            return Some((std::mem::take(&mut held.evidence), held.kernel_build_id));
        }
        let capture = self.capture.as_mut()?;
        Some((capture.evidence(now, notes), capture.kernel_build_id()))
    }

    fn embed(&mut self, section: Vec<u8>, build_ids: &[ListedBuildId]) -> io::Result<()> {
        let mut features = self.features.clone();
        features.set(features::FERF, section);
        features.set_build_ids(build_ids.iter().map(table_entry));
        self.writer.finish(&features)
    }
}

impl Store for Segment {
    fn see(&mut self, record: &Record) {
        let capture = self.capture.as_mut();
        let command_lines = self.command_lines.as_mut();
        note_for_naming(record, &self.events, capture, command_lines);
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        self.rounds_owed = 2;
        if let Some(inventory) = &mut self.inventory {
            inventory.add(records, &self.events);
        }
        self.writer.write(records)
    }

    fn write_trace(&mut self, piece: &TracePiece) -> io::Result<()> {
        self.rounds_owed = 2;
        self.writer.write_trace(piece)
    }

    /// Hands the round to the kernel, where it survives the death of this process.
    fn end_round(&mut self, tally: Tally) -> io::Result<()> {
        if let Some(capture) = &mut self.capture {
            capture.end_round(tally.newest, &self.events);
        }
        if let Some(lines) = &mut self.command_lines {
            lines.end_round();
        }
        if self.rounds_owed == 0 {
            return Ok(());
        }
        self.rounds_owed -= 1;
        self.announce(tally.newest_delivered)?;
        if let Some(inventory) = &mut self.inventory {
            inventory.end_round();
        }
        self.writer.finish_round()
    }

    fn size(&self) -> u64 {
        self.writer.data_size()
    }
}

fn table_entry(listed: &ListedBuildId) -> BuildIdEntry<'_> {
    let mode = match (listed.machine == MachineId::HOST, listed.in_kernel) {
        (true, true) => CpuMode::Kernel,
        (true, false) => CpuMode::User,
        (false, true) => CpuMode::GuestKernel,
        (false, false) => CpuMode::GuestUser,
    };
    BuildIdEntry {
        mode,
        machine: listed.machine,
        id: Some(listed.id),
        path: &listed.path,
    }
}

/// Tools take the kernel's build id from the table, even where it has no samples.
fn list_kernel(id: Option<BuildId>, listed: &mut Vec<ListedBuildId>) {
    let Some(id) = id else { return };
    if listed.iter().any(|known| known.id == id) {
        return;
    }
    let kernel = ListedBuildId {
        machine: MachineId::HOST,
        path: symbols::kernel::KERNEL_NAME.into(),
        id,
        in_kernel: true,
    };
    listed.insert(0, kernel);
}

/// Lists and caches the binaries that no sample is known to have hit.
fn list_mapped(
    files: &[CapturedFile],
    listed: &mut Vec<ListedBuildId>,
    cache: Option<&Path>,
    notes: &mut Vec<Diagnostic>,
) {
    let mut cache = cache.map(|root| Cache::new(root.into()));
    for file in files {
        let Some(id) = file.build_id else { continue };
        if listed
            .iter()
            .any(|known| known.id == id && known.path == file.path)
        {
            continue;
        }
        listed.push(ListedBuildId {
            machine: MachineId::HOST,
            path: file.path.clone(),
            id,
            in_kernel: false,
        });

        let Some(usable) = &cache else { continue };
        if matches!(file.content, Captured::Lost) {
            continue;
        }
        let stored = file
            .open()
            .and_then(|local| usable.add_file(&file.path, &id, EntryKind::Elf, &local));
        if let Err(error) = stored {
            let path = printable(&file.path);
            notes.push(Diagnostic::warning(format!(
                "cannot put {path} into the build-id cache: {error}"
            )));
            cache = None;
        }
    }
}
