//! Keeps the files that processes run open, so that names can be read after a file was deleted or
//! replaced, or its container has gone.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base::{BuildId, Diagnostic};
use bstr::BString;
use hashbrown::HashMap;
use perfdata::{FileIdentity, Mmap};
use rustix::fs::{MemfdFlags, memfd_create};
use symbols::{CapturedFile, is_jitdump};

use super::background::BackgroundQueue;
use crate::mapped_file::{MappedFile, path_of};

/// An open descriptor does not keep a file from being overwritten in place. That is likely only for
/// one that was built recently, and those are copied, up to this many bytes in all.
const COPY_BUDGET: u64 = 256 << 20;
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);
/// Larger files are copied in the background.
const QUICK_TO_COPY: u64 = 1 << 20;
const MAX_CONTAINER_PIDS: usize = 8;

pub(super) struct Binaries {
    open: HashMap<Key, Binary>,
    /// Processes that were seen to live in another mount namespace.
    container_pids: Vec<i32>,
    copy_budget: u64,
    /// Half of the limit on open files is left to the events and the readers.
    max_open: usize,
    is_full: bool,
}

/// A file as a map record names it.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    path: BString,
    identity: Identity,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    BuildId(BuildId),
    Inode(u64),
}

struct Binary {
    file: Arc<File>,
    inode: u64,
    build_id: Option<BuildId>,
    as_opened: Metadata,
    copy: Arc<OnceLock<File>>,
}

impl Binaries {
    pub fn new() -> Binaries {
        let limit = sys::process::open_files_limit().unwrap_or(u64::MAX);
        Binaries {
            open: HashMap::new(),
            container_pids: Vec::new(),
            copy_budget: COPY_BUDGET,
            max_open: usize::try_from(limit / 2).unwrap_or(usize::MAX),
            is_full: false,
        }
    }

    /// Returns the file's build id.
    pub fn capture(&mut self, map: &Mmap, background: &mut BackgroundQueue) -> Option<BuildId> {
        let key = Key::of(map)?;
        if let Some(binary) = self.open.get(&key) {
            // The same inode may hold another build by now.
            if matches!(key.identity, Identity::Inode(_)) && binary.was_overwritten() {
                return None;
            }
            return binary.build_id;
        }
        if self.open.len() >= self.max_open {
            self.is_full = true;
            return None;
        }

        let binary = Binary::new(MappedFile::open(map, &self.container_pids)?)?;
        self.note_container(map.pid);
        let size = binary.as_opened.len();
        if binary.is_recent() && !is_jitdump(map.path) && size <= self.copy_budget {
            self.copy_budget -= size;
            binary.start_copy(background);
        }

        let build_id = binary.build_id;
        self.open.insert(key, binary);
        build_id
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

    /// The paths are valid for as long as `self` lives. Call it once the background work is done.
    pub fn files(&self, notes: &mut Vec<Diagnostic>) -> Vec<CapturedFile> {
        if self.is_full {
            let message = format!(
                "only the first {} binaries were held open against their deletion",
                self.max_open
            );
            let remedy = "raise the limit on open files (`ulimit -Hn`)";
            notes.push(Diagnostic::note(message).with_remedy(remedy));
        }
        self.open
            .iter()
            .filter_map(|(key, binary)| binary.captured(&key.path))
            .collect()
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

impl Binary {
    fn new(mapped: MappedFile) -> Option<Binary> {
        Some(Binary {
            as_opened: mapped.file.metadata().ok()?,
            file: mapped.file.into(),
            inode: mapped.inode,
            build_id: mapped.build_id,
            copy: Arc::default(),
        })
    }

    fn is_recent(&self) -> bool {
        self.as_opened
            .modified()
            .is_ok_and(|time| time.elapsed().unwrap_or_default() < RECENT)
    }

    fn was_overwritten(&self) -> bool {
        !is_unchanged(&self.file, &self.as_opened)
    }

    fn start_copy(&self, background: &mut BackgroundQueue) {
        if self.as_opened.len() <= QUICK_TO_COPY {
            return copy_into(&self.copy, &self.file, &self.as_opened);
        }
        let slot = self.copy.clone();
        let file = self.file.clone();
        let as_opened = self.as_opened.clone();
        background.run(move || copy_into(&slot, &file, &as_opened));
    }

    /// `None` for a file that was overwritten and has no copy.
    fn captured(&self, path: &BString) -> Option<CapturedFile> {
        // A jitdump grows all the time.
        let file = if is_jitdump(path) || !self.was_overwritten() {
            &self.file
        } else {
            self.copy.get()?
        };
        Some(CapturedFile {
            path: path.clone(),
            build_id: self.build_id,
            inode: Some(self.inode),
            local: path_of(file),
            growth: Vec::new(),
        })
    }
}

fn mount_namespace(process: &str) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok()
}

fn is_unchanged(file: &File, before: &Metadata) -> bool {
    file.metadata().is_ok_and(|now| {
        now.len() == before.len()
            && now.mtime() == before.mtime()
            && now.mtime_nsec() == before.mtime_nsec()
    })
}

/// Leaves `slot` empty if the file changes meanwhile.
fn copy_into(slot: &OnceLock<File>, mut file: &File, as_opened: &Metadata) {
    let Ok(copy) = memfd_create("binary", MemfdFlags::CLOEXEC) else {
        return;
    };
    let mut copy = File::from(copy);
    let copied = std::io::copy(&mut file, &mut copy);
    if copied.is_ok() && is_unchanged(file, as_opened) {
        _ = slot.set(copy);
    }
}
