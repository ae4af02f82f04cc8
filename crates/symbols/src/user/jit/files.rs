//! Finding a process's perf map file and jitdumps, and following them while they grow.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use base::file::Bytes;
use bstr::{BString, ByteSlice};
use objfile::jit::JitCode;

use super::parts::Part;
use super::{JitObject, map_path, ownership};
use crate::captured::CapturedFile;
use crate::embedded::{EmbeddedJitFile, UserFiles};
use crate::evidence::Evidence;
use crate::gate::Offer;
use crate::map::{MapInfo, as_path, base_name, without_deleted_mark};
use crate::trail::{Fault, Need, Refusal, Source};
use crate::user::proc_maps::mapped_range;

/// No process has this many, and each costs every lookup.
const MAX_FILES: usize = 64;

/// A file that the process may have written.
struct Wanted {
    source: Source,
    recorded_path: BString,
    inode: Option<u64>,
    progress: Progress,
}

enum Progress {
    Untried,
    NotFound,
    /// It is complete: the recorder's files are read when the recording has ended.
    Done,
    /// It may grow.
    Following {
        path: PathBuf,
        read: usize,
    },
}

pub(super) struct Search {
    /// The jitdumps, and last the perf map file.
    wanted: Vec<Wanted>,
    has_begun: bool,
    /// In a live session, when to look again.
    next: Option<Instant>,
}

impl Search {
    pub fn new(pid: i32) -> Search {
        let perf_map = Wanted {
            source: Source::PerfMap,
            recorded_path: map_path(pid),
            inode: None,
            progress: Progress::Untried,
        };
        Search {
            wanted: vec![perf_map],
            has_begun: false,
            next: None,
        }
    }

    pub fn add_dump(&mut self, map: &MapInfo) {
        let is_known = self
            .wanted
            .iter()
            .any(|known| known.recorded_path == map.path);
        if is_known || self.wanted.len() > MAX_FILES {
            return;
        }
        let dump = Wanted {
            source: Source::JitDump,
            recorded_path: map.path.into(),
            inode: map.inode_number(),
            progress: Progress::Untried,
        };
        self.wanted.insert(self.wanted.len() - 1, dump);
    }
}

/// One attempt to read a file.
struct Reading<'a> {
    source: Source,
    path: &'a Path,
    evidence: Evidence,
    growth: &'a [(u64, u64)],
    /// How much of it was read before.
    from: usize,
}

struct Parsed {
    code: JitCode,
    is_dated: bool,
    /// Where the next reading starts.
    end: usize,
}

impl JitObject {
    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        if !self.is_searched.load(Ordering::Acquire) {
            self.search_files(&mut self.search.lock().expect("no panic under the lock"));
        }
        self.parts.iter()
    }

    fn search_files(&self, search: &mut Search) {
        if !search.has_begun {
            search.has_begun = true;
            self.read_embedded_files();
        }

        let is_live = self.context.recorded.live;
        let is_due = is_live && search.next.is_none_or(|next| next <= Instant::now());
        for wanted in &mut search.wanted {
            // What the files gain from now on is the successor's.
            let may_have_grown = is_due && !self.has_successor.load(Ordering::Relaxed);
            if may_have_grown || matches!(wanted.progress, Progress::Untried) {
                self.advance(wanted);
            }
        }
        if is_due {
            // Every part costs memory and time for good, so a file that never stops growing is
            // read ever less often.
            let pause = Duration::from_millis(500 + 100 * self.parts.iter().count() as u64);
            search.next = Some(Instant::now() + pause);
        }
        self.is_searched.store(!is_live, Ordering::Release);
    }

    fn read_embedded_files(&self) {
        if !self.machine.is_host() {
            return;
        }
        let files = self
            .context
            .embedded
            .user_files
            .jit_files(self.pid, self.started);
        for file in files.filter(|file| !file.is_stale_map()).take(MAX_FILES) {
            let reading = Reading {
                source: file.source,
                path: Path::new(""),
                evidence: Evidence::EmbeddedInRecording,
                growth: &file.growth,
                from: 0,
            };
            self.admit(reading, file.content());
        }
    }

    /// Looks for a file, or reads what it has gained.
    fn advance(&self, wanted: &mut Wanted) {
        match &mut wanted.progress {
            Progress::Untried | Progress::NotFound => wanted.progress = self.find_file(wanted),
            Progress::Following { path, read } => {
                let metadata = self.context.host.metadata(path);
                if metadata.is_ok_and(|now| now.len() > *read as u64)
                    && let Some(end) = self.read_by_name(wanted.source, path, *read)
                {
                    *read = end;
                }
            }
            Progress::Done => {}
        }
    }

    fn find_file(&self, wanted: &Wanted) -> Progress {
        if self
            .parts
            .iter()
            .any(|part| part.source == wanted.source && part.is_embedded())
        {
            return Progress::Done;
        }

        if let Some(file) = self.captured(&wanted.recorded_path, wanted.inode) {
            let path = as_path(&file.path);
            if file.is_lost() {
                self.refuse(wanted.source, path, ownership::lost(wanted.source));
                return Progress::Done;
            }
            let reading = Reading {
                source: wanted.source,
                path,
                evidence: Evidence::OpenedWhileRunning,
                growth: &file.growth,
                from: 0,
            };
            self.admit(reading, file.bytes().map_err(Refusal::from));
            return Progress::Done;
        }

        for path in self.places(wanted) {
            if let Err(refusal) = self.check_owner(wanted.source, &wanted.recorded_path, &path) {
                self.refuse(wanted.source, &path, refusal);
            } else if let Some(read) = self.read_by_name(wanted.source, &path, 0) {
                return Progress::Following { path, read };
            }
        }
        Progress::NotFound
    }

    fn refuse(&self, source: Source, path: &Path, refusal: Refusal) {
        self.context
            .gate(&self.log, Need::Names, None)
            .refuse(source, path, refusal);
    }

    fn places(&self, wanted: &Wanted) -> Vec<PathBuf> {
        let path = without_deleted_mark(&wanted.recorded_path);
        let mut places = Vec::new();
        if let Some(inner_pid) = self.pid_in_own_namespace() {
            let inner_path = match wanted.source {
                Source::PerfMap => map_path(inner_pid),
                _ => path.into(),
            };
            places.extend(self.context.seen_by(self.machine, self.pid, &inner_path));
        }
        places.extend(self.context.rooted(self.machine, path));
        // A jitdump is often copied along with the recording.
        if wanted.source == Source::JitDump {
            places.push(as_path(base_name(path)).to_owned());
        }
        places
    }

    /// `None` unless the recorded process still runs.
    fn pid_in_own_namespace(&self) -> Option<i32> {
        let memory = self.memory.get()?.0;
        let folder = PathBuf::from(format!("/proc/{}", self.pid));
        if !self.context.recorded.live {
            if !self.context.has_file_of_process(&folder) {
                return None;
            }
            let maps = self.context.host.bytes(&folder.join("maps")).ok()?;
            if !maps
                .lines()
                .filter_map(mapped_range)
                .any(|range| range.contains(&memory))
            {
                return None;
            }
        }
        let status = self.context.host.bytes(&folder.join("status")).ok()?;
        let pids = status
            .lines()
            .find_map(|line| line.strip_prefix(b"NSpid:"))?;
        pids.to_str().ok()?.split_whitespace().last()?.parse().ok()
    }

    fn read_by_name(&self, source: Source, path: &Path, from: usize) -> Option<usize> {
        let reading = Reading {
            source,
            path,
            evidence: Evidence::NamedAfterProcess,
            growth: &[],
            from,
        };
        let bytes = self.context.host.stored_bytes(path);
        self.admit(reading, bytes.map_err(Refusal::from))
    }

    /// Adds what is new in a file, and returns how far that reached.
    fn admit(&self, reading: Reading, bytes: Result<Bytes, Refusal>) -> Option<usize> {
        let parsed = bytes.and_then(|bytes| match reading.source {
            Source::PerfMap => Ok(self.parse_map(bytes, &reading)),
            _ => self.parse_dump(bytes, reading.from),
        });
        let offer = parsed.map(|value| Offer {
            value,
            evidence: reading.evidence,
        });
        let gate = self.context.gate(&self.log, Need::Names, None);
        let parsed = gate.admit(reading.source, reading.path, offer)?;

        if reading.from == 0 || !parsed.code.functions().is_empty() {
            self.parts.push(Part {
                code: parsed.code,
                source: reading.source,
                path: reading.path.to_owned(),
                is_dated: parsed.is_dated,
                growth: reading.growth.to_vec(),
            });
        }
        Some(parsed.end)
    }

    fn parse_map(&self, bytes: Bytes, reading: &Reading) -> Parsed {
        if !self.context.recorded.live {
            return Parsed {
                end: bytes.len(),
                code: JitCode::parse_map(bytes, reading.growth),
                is_dated: !reading.growth.is_empty(),
            };
        }
        // A last line without its end is still being written.
        let end = bytes.rfind_byte(b'\n').map_or(0, |at| at + 1);
        let added = bytes.slice(reading.from..end).unwrap_or_default();
        Parsed {
            code: JitCode::parse_map(added, reading.growth),
            is_dated: true,
            end,
        }
    }

    fn parse_dump(&self, bytes: Bytes, from: usize) -> Result<Parsed, Refusal> {
        let recorded = &self.context.recorded;
        let code = JitCode::parse_dump(bytes, from)
            .map_err(|error| Refusal::new(Fault::Damaged, error.to_string()))?
            .or_for(recorded.arch);
        let is_monotonic = code
            .header()
            .is_some_and(|header| !header.uses_cycle_counter);
        Ok(Parsed {
            is_dated: recorded.monotonic_clock && is_monotonic,
            end: code.read_up_to(),
            code,
        })
    }

    /// Adds the files that the recording does not hold yet.
    pub fn embed_files(&self, embedded: &mut UserFiles) {
        for part in self.parts() {
            if part.is_embedded() || part.code.functions().is_empty() {
                continue;
            }
            let growth = part.growth.clone();
            match EmbeddedJitFile::new(self.started, part.source, growth, part.code.bytes()) {
                Some(file) => embedded.add_jit_file(self.pid, file),
                None => embedded.left_out.push(part.source.title(&part.path)),
            }
        }
        if self
            .captured(&map_path(self.pid), None)
            .is_some_and(CapturedFile::is_lost)
        {
            embedded.add_jit_file(self.pid, EmbeddedJitFile::stale_map(self.started));
        }
    }
}
