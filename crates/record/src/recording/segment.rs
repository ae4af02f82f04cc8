//! One file of a recording, from its header to the names at its end. `--switch-output` makes several.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use base::text::printable;
use base::{Diagnostic, Endian, MachineId};
use perfdata::{
    Body, BuildIdEntry, CpuMode, Events, Features, Record, RecordKind, Writer, features,
};
use symbols::cache::{Cache, EntryKind};
use symbols::{CapturedFile, Embedding, ListedBuildId};

use super::Options;
use super::capture::{Capture, Evidence};
use super::output::{Form, Output};
use crate::mapped_file::path_of;
use crate::sampling::{Consumer, Tally};

pub(super) struct Segment {
    pub output: Output,
    writer: Writer,
    features: Features,
    events: Events,
    /// `None` where no build ids are wanted.
    capture: Option<Capture>,
    /// The processes that the records have shown, and that may still run.
    pub processes: BTreeSet<i32>,
    /// A reader holds a round's records back until the next round ends, so a round with records is followed by one more.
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

impl Consumer for Segment {
    fn records(&mut self, run: &[u8]) -> io::Result<()> {
        self.rounds_owed = 2;
        self.writer.write(run)
    }

    fn side_band(&mut self, record: &Record) {
        if matches!(
            record.kind,
            RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE
        ) {
            return;
        }
        match (Body::parse(record), &mut self.capture) {
            (Some(Body::Fork(task)), _) => _ = self.processes.insert(task.pid),
            (Some(body), Some(capture)) => capture.see(record, &body, &self.events),
            _ => {}
        }
    }
}

impl Segment {
    pub fn new(
        output: Output,
        events: &Events,
        features: Features,
        options: &Options,
        capture: Option<Capture>,
    ) -> io::Result<Segment> {
        let (file, list) = (output.file.try_clone()?, events.to_vec());
        let writer = match output.form {
            Form::Pipe => Writer::to_pipe(Box::new(file), list, &features, options.compression)?,
            Form::File | Form::Device => {
                Writer::to_file(file, Endian::NATIVE, list, options.compression)?
            }
        };
        Ok(Segment {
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
        perfdata::Records::new(records, Endian::NATIVE)
            .for_each(|(_, record)| self.side_band(&record));
        self.writer.write_plain(records)?;
        self.announce()?;
        self.writer.flush()
    }

    /// Hands the round to the kernel, where it survives the death of this process.
    pub fn end_round(&mut self, now: u64) -> io::Result<()> {
        self.capture
            .iter_mut()
            .for_each(|capture| capture.end_round(now));
        if self.rounds_owed == 0 {
            return Ok(());
        }
        self.rounds_owed -= 1;
        self.announce()?;
        self.writer.finish_round()
    }

    fn announce(&mut self) -> io::Result<()> {
        match &mut self.capture {
            Some(capture) => self
                .writer
                .write_plain(&std::mem::take(&mut capture.announcements)),
            None => Ok(()),
        }
    }

    pub fn size(&self) -> u64 {
        self.writer.data_size()
    }

    /// Makes the file whole, though without names yet.
    pub fn close(&mut self, tally: Tally) -> io::Result<()> {
        if let Some((first, last)) = tally.sample_times {
            self.features.set_sample_times(first, last);
        }
        self.writer.finish(&self.features)
    }

    /// Adds names and build ids to a closed file. Where that fails, the file stays whole without them.
    pub fn complete(
        mut self,
        now: u64,
        options: &Options,
        namer: impl FnOnce(&Path, Evidence) -> Result<Embedding, String>,
        name: Option<PathBuf>,
    ) -> io::Result<Written> {
        let mut diagnostics = Vec::new();
        if let Some(mut capture) = self
            .capture
            .take()
            .filter(|_| self.output.form == Form::File)
        {
            let evidence = capture.evidence(now, &mut diagnostics);
            let mapped = if options.all_build_ids {
                evidence.files.clone()
            } else {
                Vec::new()
            };
            let embedded = namer(&path_of(&self.output.file), evidence).and_then(|mut carry| {
                diagnostics.append(&mut carry.diagnostics);
                // Tools take the kernel's build id from the table, even where it has no samples.
                if let Some(id) = capture
                    .kernel_build_id()
                    .filter(|id| carry.build_ids.iter().all(|it| it.id != *id))
                {
                    let path = symbols::kernel::KERNEL_NAME.into();
                    carry.build_ids.insert(
                        0,
                        ListedBuildId {
                            machine: MachineId::HOST,
                            path,
                            id,
                            in_kernel: true,
                        },
                    );
                }
                add_mapped(
                    &mapped,
                    &mut carry.build_ids,
                    options.cache.as_deref(),
                    &mut diagnostics,
                );
                self.embed(carry.section, &carry.build_ids)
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
        let (size, compressed) = (self.size(), self.writer.compressed_sizes());
        Ok(Written {
            path: self.output.place().map(Path::to_owned),
            size,
            compressed,
            diagnostics,
        })
    }

    fn embed(&mut self, section: Vec<u8>, build_ids: &[ListedBuildId]) -> io::Result<()> {
        let mut features = self.features.clone();
        features.set(features::FERF, section);
        features.set_build_ids(build_ids.iter().map(|listed| {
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
        }));
        self.writer.finish(&features)
    }
}

/// Lists and caches the binaries that no sample is known to have hit.
fn add_mapped(
    files: &[CapturedFile],
    listed: &mut Vec<ListedBuildId>,
    cache: Option<&Path>,
    notes: &mut Vec<Diagnostic>,
) {
    let mut cache = cache.map(|root| Cache::new(root.into()));
    for (file, id) in files.iter().filter_map(|file| Some((file, file.build_id?))) {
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
        let store = |cache: &Cache| {
            cache.add_file(
                &file.path,
                &id,
                EntryKind::Elf,
                &std::fs::File::open(&file.local)?,
            )
        };
        if let Some(Err(error)) = cache.as_ref().map(store) {
            let path = printable(&file.path);
            notes.push(Diagnostic::warning(format!(
                "cannot put {path} into the build-id cache: {error}"
            )));
            cache = None;
        }
    }
}
