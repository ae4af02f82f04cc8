//! One file of a recording, from its header to the names at its end. `--switch-output` makes
//! several.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use base::text::printable;
use base::{BuildId, Diagnostic, Endian, MachineId};
use perfdata::{
    Body, BuildIdEntry, CpuMode, Events, Features, Record, RecordKind, Writer, features,
};
use symbols::cache::{Cache, EntryKind};
use symbols::{Captured, CapturedFile, Embedding, ListedBuildId};

use super::capture::{Capture, Evidence};
use super::command_lines::CommandLines;
use super::options::Options;
use super::output::{Form, Output};
use crate::mapped_file::path_of;
use crate::sampling::Tally;

/// Finds the names that the finished recording at a path is to embed; only the engine knows what
/// its samples hit. The flag is set for the last file, which the user waits for; the others are
/// named while the recording goes on.
pub type Namer<'a> = dyn Fn(&Path, Evidence, bool) -> Result<Embedding, String> + Sync + 'a;

pub(super) struct Segment {
    pub output: Output,
    writer: Writer,
    features: Features,
    events: Events,
    /// `None` where no build ids are wanted.
    capture: Option<Capture>,
    /// `None` where they are not wanted, and for a pipe, which cannot carry them.
    command_lines: Option<CommandLines>,
    /// The processes that the records have shown, and that may still run.
    pub processes: BTreeSet<i32>,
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
            processes: BTreeSet::new(),
            rounds_owed: 0,
        })
    }

    /// Writes records that describe what exists already. They stay uncompressed, as perf's do.
    pub fn begin_with(&mut self, records: &[u8]) -> io::Result<()> {
        for (_, record) in perfdata::Records::new(records, Endian::NATIVE) {
            self.see(&record);
        }
        self.writer.write_plain(records)?;
        self.announce(0)?;
        self.writer.flush()
    }

    /// Takes note of a record that is not a sample.
    pub fn see(&mut self, record: &Record) {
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
        if let Body::Fork(task) = &body {
            self.processes.insert(task.pid);
        }
        if let Some(lines) = &mut self.command_lines {
            lines.see(record, &body, &self.events);
        }
        if let Some(capture) = &mut self.capture {
            capture.see(record, &body, &self.events);
        }
    }

    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        self.rounds_owed = 2;
        self.writer.write(records)
    }

    /// Hands the round to the kernel, where it survives the death of this process.
    pub fn end_round(&mut self, tally: Tally) -> io::Result<()> {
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
        self.writer.finish_round()
    }

    /// Writes the records that the capture has made. One that corrects a map has that map's time,
    /// and waits until the map itself has passed the unwinder.
    fn announce(&mut self, until: u64) -> io::Result<()> {
        let Some(capture) = &mut self.capture else {
            return Ok(());
        };
        let all = std::mem::take(&mut capture.announcements);
        let mut due = Vec::new();
        for (_, record) in perfdata::Records::new(&all, Endian::NATIVE) {
            if self.events.sample_id(&record).time <= until {
                due.extend_from_slice(record.bytes);
            } else {
                capture.announcements.extend_from_slice(record.bytes);
            }
        }
        self.writer.write_plain(&due)
    }

    pub fn size(&self) -> u64 {
        self.writer.data_size()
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
        let mut diagnostics = Vec::new();
        diagnostics.extend(self.command_lines.as_ref().and_then(CommandLines::warning));
        if self.output.form == Form::File
            && let Some(mut capture) = self.capture.take()
        {
            let evidence = capture.evidence(now, &mut diagnostics);
            let mapped = if options.all_build_ids {
                evidence.files.clone()
            } else {
                Vec::new()
            };
            let names = namer(&path_of(&self.output.file), evidence, is_last);
            let embedded = names.and_then(|mut names| {
                diagnostics.append(&mut names.diagnostics);
                list_kernel(capture.kernel_build_id(), &mut names.build_ids);
                let cache = options.cache.as_deref();
                list_mapped(&mapped, &mut names.build_ids, cache, &mut diagnostics);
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

        if let Some(name) = name {
            self.output.rename(name)?;
        }
        Ok(Written {
            path: self.output.place().map(Path::to_owned),
            size: self.size(),
            compressed: self.writer.compressed_sizes(),
            diagnostics,
        })
    }

    fn embed(&mut self, section: Vec<u8>, build_ids: &[ListedBuildId]) -> io::Result<()> {
        let mut features = self.features.clone();
        features.set(features::FERF, section);
        features.set_build_ids(build_ids.iter().map(table_entry));
        self.writer.finish(&features)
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
