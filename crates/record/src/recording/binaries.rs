//! Keeps the files that processes run open, so that names can be read after a file was deleted or
//! replaced, or its container has gone. Where one path holds several in turn, it notes when.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use base::{BuildId, Diagnostic};
use bstr::BString;
use hashbrown::HashMap;
use perfdata::{FileIdentity, Mmap};
use symbols::{Captured, CapturedFile};
use sys::procfs::path_of;

use super::background::BackgroundQueue;
use super::copies::{Copies, MappedCopies};
use super::record_clock::RecordClock;
use crate::mapped_file::{MappedFile, may_hold};

/// An open descriptor does not keep a file from being overwritten in place. That is likely only for
/// one that was built recently, and those are copied, up to this many bytes in all.
const COPY_BUDGET: u64 = 256 << 20;
/// Where a new capture starts every minute for weeks, the copies would wear out the disk.
const REPEATED_COPY_BUDGET: u64 = 4 << 20;
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);
/// Larger files are copied in the background.
const QUICK_TO_COPY: u64 = 1 << 20;
const MAX_CONTAINER_PIDS: usize = 8;

pub(super) struct Binaries {
    /// Each in the order in which they were found.
    versions: HashMap<Key, Vec<Binary>>,
    /// The keys that have gained a version in this round.
    undated: Vec<Key>,
    /// Processes that were seen to live in another mount namespace.
    container_pids: Vec<i32>,
    copies: Arc<Copies>,
    copy_budget: u64,
    /// Some file could be neither held nor copied.
    is_full: bool,
}

/// A file as a map record names it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    path: BString,
    identity: Identity,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    BuildId(BuildId),
    Inode(u64),
}

/// What changes when a file is replaced or written to.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    device: u64,
    inode: u64,
    len: u64,
    modified: Option<SystemTime>,
}

/// One version of a file.
struct Binary {
    /// `None` where no descriptor could be spared, and once it is overwritten.
    file: Option<Arc<File>>,
    build_id: Option<BuildId>,
    as_opened: Stamp,
    /// What this process found at the path then. In a container that is another file.
    at_path: Option<Stamp>,
    copy: Arc<OnceLock<Range<u64>>>,
    /// The times of the maps that were seen while it was there.
    seen: Range<u64>,
    /// When it came to its path, until the end of the round turns that into `since`.
    arrived: Option<SystemTime>,
    /// Earlier maps are of another version.
    since: u64,
    /// A map was seen that may be of a later version, which could not be opened.
    is_superseded: bool,
}

impl Binaries {
    pub fn new() -> Binaries {
        Binaries {
            versions: HashMap::new(),
            undated: Vec::new(),
            container_pids: Vec::new(),
            copies: Arc::default(),
            copy_budget: COPY_BUDGET,
            is_full: false,
        }
    }

    pub fn copy_little(&mut self) {
        self.copy_budget = REPEATED_COPY_BUDGET;
    }

    /// Returns the file's build id.
    pub fn capture(
        &mut self,
        map: &Mmap,
        time: u64,
        background: &mut BackgroundQueue,
    ) -> Option<BuildId> {
        let key = Key::of(map)?;
        let at_path = Stamp::at(map.path);
        let mut last = self.versions.get_mut(&key).and_then(|all| all.last_mut());
        if let Some(last) = &mut last {
            if last.was_overwritten() {
                last.file = None;
            } else if last.at_path == at_path
                && (last.file.is_some() || at_path == Some(last.as_opened))
            {
                return last.see(time);
            }
        }

        let Some(mapped) = MappedFile::open(map, &self.container_pids) else {
            if let Some(last) = last {
                // Only a build id vouches for a map whose file has been replaced.
                last.is_superseded |=
                    at_path.is_some() && matches!(key.identity, Identity::Inode(_));
            }
            return None;
        };
        let metadata = mapped.file.metadata().ok()?;
        let arrived = match last {
            Some(last) if last.as_opened == Stamp::of(&metadata) => return last.see(time),
            // `cp -p` and `mv` keep a file's date, but not that of its inode.
            Some(_) => date_of_inode(&metadata),
            // That also changes with each new link to the file.
            None => metadata.modified().ok(),
        };
        self.note_container(map.pid);

        let mut binary = Binary {
            file: None,
            build_id: mapped.build_id,
            as_opened: Stamp::of(&metadata),
            at_path,
            copy: Arc::default(),
            seen: time..time.saturating_add(1),
            arrived,
            since: 0,
            is_superseded: false,
        };
        if !self.keep(&mut binary, mapped.file, background) {
            self.is_full = true;
            if !self.versions.contains_key(&key) {
                return mapped.build_id;
            }
        }
        self.undated.push(key.clone());
        self.versions.entry(key).or_default().push(binary);
        mapped.build_id
    }

    /// Holds the file, copies it, or both. Returns whether it did either.
    fn keep(&mut self, binary: &mut Binary, file: File, background: &mut BackgroundQueue) -> bool {
        let is_held = may_hold(&file);
        let file = Arc::new(file);
        binary.file = is_held.then(|| file.clone());

        let stamp = binary.as_opened;
        let is_quick = stamp.len <= QUICK_TO_COPY;
        // Without a build id, no cache or server has it either.
        let is_wanted = if is_held {
            stamp.is_recent() || binary.build_id.is_none()
        } else {
            is_quick
        };
        if !is_wanted || stamp.len > self.copy_budget {
            return is_held;
        }
        self.copy_budget -= stamp.len;

        let slot = binary.copy.clone();
        let copies = self.copies.clone();
        let copy = move || {
            if let Ok(copy) = copies.add(&file, 0..stamp.len)
                && Stamp::of_file(&file) == Some(stamp)
            {
                _ = slot.set(copy);
            }
        };
        if is_quick {
            copy();
        } else {
            background.run(copy);
        }
        true
    }

    fn note_container(&mut self, pid: i32) {
        if self.container_pids.contains(&pid) {
            return;
        }
        let namespace = mount_namespace(&pid.to_string());
        if namespace.is_none() || namespace == mount_namespace("self") {
            return;
        }
        self.container_pids
            .retain(|&other| sys::procfs::is_running(other));
        self.container_pids.truncate(MAX_CONTAINER_PIDS - 1);
        self.container_pids.push(pid);
    }

    /// A file is opened some time after it was mapped, and may be a later one by then.
    pub fn end_round(&mut self, clock: &RecordClock) {
        for key in self.undated.drain(..) {
            let mut earlier_end = None;
            for binary in self.versions.get_mut(&key).into_iter().flatten() {
                if let Some(arrived) = binary.arrived.take() {
                    let arrived = clock.time_of(arrived).map_or(0, |time| *time.start());
                    binary.since = match earlier_end {
                        Some(end) => arrived.max(binary.seen.start.min(end)),
                        // A map with time 0 was there before the recording began.
                        None if binary.seen.start == 0 || arrived <= binary.seen.start => 0,
                        None => arrived,
                    };
                }
                earlier_end = Some(binary.seen.end);
            }
        }
    }

    /// The paths are valid until the next capture. Call it once the background work is done.
    pub fn files(&self, notes: &mut Vec<Diagnostic>) -> Vec<CapturedFile> {
        if self.is_full {
            let message = "some binaries could not be held open against their deletion";
            let remedy = "raise the limit on open files (`ulimit -Hn`)";
            notes.push(Diagnostic::note(message).with_remedy(remedy));
        }
        let copies = self.copies.map();
        let mut files = Vec::new();
        for (key, versions) in &self.versions {
            for (index, binary) in versions.iter().enumerate() {
                let is_last = index + 1 == versions.len() && !binary.is_superseded;
                files.push(CapturedFile {
                    path: key.path.clone(),
                    build_id: binary.build_id,
                    inode: Some(binary.as_opened.inode),
                    content: binary.content(&copies),
                    during: binary.since..if is_last { u64::MAX } else { binary.seen.end },
                    growth: Vec::new(),
                });
            }
        }
        files
    }
}

impl Key {
    /// `None` for a map of no file.
    fn of(map: &Mmap) -> Option<Key> {
        let identity = match map.identity? {
            FileIdentity::BuildId(id) => Identity::BuildId(id?),
            FileIdentity::Inode { inode: 0, .. } => return None,
            FileIdentity::Inode { inode, .. } => Identity::Inode(inode),
        };
        Some(Key {
            path: map.path.into(),
            identity,
        })
    }
}

impl Stamp {
    fn of(metadata: &Metadata) -> Stamp {
        Stamp {
            device: metadata.dev(),
            inode: metadata.ino(),
            len: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }

    fn of_file(file: &File) -> Option<Stamp> {
        Some(Stamp::of(&file.metadata().ok()?))
    }

    fn at(path: &[u8]) -> Option<Stamp> {
        Some(Stamp::of(
            &Path::new(OsStr::from_bytes(path)).metadata().ok()?,
        ))
    }

    fn is_recent(&self) -> bool {
        self.modified
            .is_some_and(|time| time.elapsed().unwrap_or_default() < RECENT)
    }
}

impl Binary {
    /// Returns its build id.
    fn see(&mut self, time: u64) -> Option<BuildId> {
        self.seen = self.seen.start.min(time)..self.seen.end.max(time.saturating_add(1));
        self.build_id
    }

    fn was_overwritten(&self) -> bool {
        self.file
            .as_ref()
            .is_some_and(|file| Stamp::of_file(file) != Some(self.as_opened))
    }

    fn content(&self, copies: &MappedCopies) -> Captured {
        if let Some(file) = &self.file
            && !self.was_overwritten()
        {
            return Captured::Open(path_of(file));
        }
        match self.copy.get().and_then(|copy| copies.get(copy)) {
            Some(bytes) => Captured::Copy(bytes),
            None => Captured::Lost,
        }
    }
}

fn date_of_inode(metadata: &Metadata) -> Option<SystemTime> {
    let seconds = metadata.ctime().try_into().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(
        seconds,
        metadata.ctime_nsec().try_into().ok()?,
    ))
}

fn mount_namespace(process: &str) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok()
}
