//! Finding a process's perf map file and jitdumps, and following them while they grow.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use base::file::Bytes;
use bstr::{BString, ByteSlice};
use objfile::jit::JitCode;

use super::{JitObject, map_path};
use crate::gate::{Gate, Offer, Proof};
use crate::object::base_name;
use crate::user::kept::Kept;
use crate::user::{as_path, seen_by, without_deleted_mark};
use crate::{Confidence, Fault, MapInfo, Need, Refusal, Source};

/// A file, or what was added to one since it was last read.
pub(super) struct Part {
    pub code: JitCode,
    pub source: Source,
    /// Empty for a file that is kept in the recording.
    pub path: PathBuf,
    /// Its times can be compared with those of the samples.
    pub is_dated: bool,
    growth: Vec<(u64, u64)>,
}

impl Part {
    pub fn title(&self) -> String {
        self.source.title(&self.path)
    }
}

/// A list that grows while names that were borrowed from it are in use.
#[derive(Default)]
pub(super) struct Parts(OnceLock<Box<(Part, Parts)>>);

impl Parts {
    pub fn iter(&self) -> impl Iterator<Item = &Part> {
        std::iter::successors(self.0.get(), |link| link.1.0.get()).map(|link| &link.0)
    }

    /// Only called under the lock of the search.
    fn push(&self, part: Part) {
        let mut end = self;
        while let Some(link) = end.0.get() {
            end = &link.1;
        }
        end.0.get_or_init(|| Box::new((part, Parts::default())));
    }
}

/// No process has this many, and each costs every lookup.
const MOST_FILES: usize = 64;

struct Wanted {
    source: Source,
    recorded_path: BString,
    inode: Option<u64>,
    /// Where it was found, and how much of it has been read.
    found: Option<(PathBuf, usize)>,
    is_tried: bool,
}

#[derive(Default)]
pub(super) struct Search {
    dumps: Vec<Wanted>,
    map: Option<Wanted>,
    /// In a live session, when to look again.
    next: Option<Instant>,
}

impl Search {
    pub fn add_dump(&mut self, map: &MapInfo) {
        if self.dumps.len() < MOST_FILES
            && self
                .dumps
                .iter()
                .all(|known| known.recorded_path != map.path)
        {
            let inode = map.inode.map(|(_, _, inode, _)| inode);
            self.dumps.push(Wanted {
                source: Source::JitDump,
                recorded_path: map.path.into(),
                inode,
                found: None,
                is_tried: false,
            });
        }
    }
}

impl JitObject {
    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        if !self.is_searched.load(Ordering::Acquire) {
            self.search_files(&mut self.search.lock().expect("no panic under the lock"));
        }
        self.parts.iter()
    }

    fn search_files(&self, search: &mut Search) {
        let is_live = self.context.recorded.live;
        let is_due = is_live && search.next.is_none_or(|next| next <= Instant::now());
        if search.map.is_none() {
            self.read_kept_files();
        }
        let recorded_path = || map_path(self.pid);
        let map = search.map.get_or_insert_with(|| Wanted {
            source: Source::PerfMap,
            recorded_path: recorded_path(),
            inode: None,
            found: None,
            is_tried: false,
        });
        for wanted in search
            .dumps
            .iter_mut()
            .chain([map])
            .filter(|wanted| is_due || !wanted.is_tried)
        {
            wanted.is_tried = true;
            if !self
                .parts
                .iter()
                .any(|part| part.source == wanted.source && part.path.as_os_str().is_empty())
            {
                self.read_file(wanted);
            }
        }
        if is_due {
            // Every part costs memory and time for good, so a file that never stops growing is read ever less often.
            search.next = Some(
                Instant::now()
                    + Duration::from_millis(500 + 100 * self.parts.iter().count() as u64),
            );
        }
        self.is_searched.store(!is_live, Ordering::Release);
    }

    fn read_kept_files(&self) {
        for file in self
            .kept
            .jit_files(self.pid)
            .filter(|_| self.machine.is_host())
            .take(MOST_FILES)
        {
            let proof = Proof::Other(Confidence::Verified, "kept in the recording".into());
            self.admit(
                file.source,
                Path::new(""),
                file.unpack().map_err(Refusal::from),
                &file.growth,
                0,
                proof,
            );
        }
    }

    fn read_file(&self, wanted: &mut Wanted) {
        let host = &self.context.host;
        let captured = self.context.options.captured.iter().find(|file| {
            file.path == wanted.recorded_path
                && file
                    .inode
                    .zip(wanted.inode)
                    .is_none_or(|(one, other)| one == other)
        });
        let (places, from) = match (&wanted.found, captured) {
            // A captured file is read when the recording has ended, so what it gains later is of no use.
            (Some((path, read)), None)
                if host
                    .metadata(path)
                    .is_ok_and(|now| now.len() > *read as u64) =>
            {
                (vec![path.clone()], *read)
            }
            (Some(_), _) => return,
            (None, Some(file)) => (vec![file.local.clone()], 0),
            (None, None) => (self.places(wanted), 0),
        };
        let growth = captured.map_or(&[][..], |file| &file.growth);
        let found = places.into_iter().find_map(|path| {
            let proof = match captured {
                Some(_) => {
                    Proof::Other(Confidence::Verified, "opened while its process ran".into())
                }
                None => Proof::Other(Confidence::Inferred, "named after the process".into()),
            };
            let read = self.admit(
                wanted.source,
                &path,
                host.stored_bytes(&path).map_err(Refusal::from),
                growth,
                from,
                proof,
            )?;
            Some((path, read))
        });
        wanted.found = found.or(wanted.found.take());
    }

    fn places(&self, wanted: &Wanted) -> Vec<PathBuf> {
        let path = without_deleted_mark(&wanted.recorded_path);
        let inner_path = match wanted.source {
            Source::PerfMap => self.pid_in_own_namespace().map(map_path),
            _ => self.pid_in_own_namespace().map(|_| path.into()),
        };
        let inside =
            inner_path.and_then(|path| seen_by(&self.context, self.machine, self.pid, &path));
        // A jitdump is often copied along with the recording.
        let here = (wanted.source == Source::JitDump).then(|| as_path(base_name(path)).to_owned());
        [inside, self.context.rooted(self.machine, path), here]
            .into_iter()
            .flatten()
            .collect()
    }

    /// `None` unless the recorded process still runs.
    fn pid_in_own_namespace(&self) -> Option<i32> {
        let read = |name: &str| {
            self.context
                .host
                .bytes(Path::new(&format!("/proc/{}/{name}", self.pid)))
                .ok()
        };
        let memory = self.memory.get()?.0;
        let holds_memory = |line: &[u8]| {
            let mut bounds = line
                .fields_with(char::is_whitespace)
                .next()?
                .split_str("-")
                .map(|it| u64::from_str_radix(it.to_str().ok()?, 16).ok());
            (bounds.next()??..bounds.next()??)
                .contains(&memory)
                .then_some(())
        };
        if !self.context.recorded.live {
            read("maps")?.lines().find_map(holds_memory)?;
        }
        read("status")?
            .lines()
            .find(|line| line.starts_with(b"NSpid:"))?
            .fields_with(char::is_whitespace)
            .last()?
            .to_str()
            .ok()?
            .parse()
            .ok()
    }

    /// Adds what the file holds from `from` on, and returns how far that reached.
    fn admit(
        &self,
        source: Source,
        path: &Path,
        bytes: Result<Bytes, Refusal>,
        growth: &[(u64, u64)],
        from: usize,
        proof: Proof,
    ) -> Option<usize> {
        let recorded = &self.context.recorded;
        let gate = Gate {
            host: &*self.context.host,
            log: &self.log,
            need: Need::Names,
            build_id: None,
            arch: recorded.arch,
        };
        let offer = bytes.and_then(|bytes| {
            if source == Source::PerfMap {
                // A last line without its end is still being written.
                let end = if recorded.live {
                    bytes.rfind_byte(b'\n').map_or(0, |at| at + 1)
                } else {
                    bytes.len()
                };
                let added = bytes.slice(from..end).unwrap_or_default();
                let code = JitCode::parse_map(added, growth);
                return Ok(Offer {
                    value: (code, !growth.is_empty() || recorded.live, end),
                    proof,
                });
            }
            let code = JitCode::parse_dump(bytes, from)
                .map_err(|error| Refusal::new(Fault::Damaged, error.to_string()))?
                .or_for(recorded.arch);
            let is_dated = recorded.monotonic_clock
                && code
                    .header()
                    .is_some_and(|header| !header.uses_cycle_counter);
            let end = code.read_up_to();
            Ok(Offer {
                value: (code, is_dated, end),
                proof,
            })
        });
        let (code, is_dated, end) = gate.admit(source, path, offer)?;
        if from == 0 || !code.functions().is_empty() {
            self.parts.push(Part {
                code,
                source,
                path: path.to_owned(),
                is_dated,
                growth: growth.to_vec(),
            });
        }
        Some(end)
    }

    pub(in crate::user) fn keep(&self, kept: &mut Kept) {
        for part in self
            .parts()
            .filter(|part| !part.code.functions().is_empty())
        {
            kept.add_jit_file(
                self.pid,
                part.source,
                part.growth.clone(),
                part.code.bytes(),
            );
        }
    }
}
