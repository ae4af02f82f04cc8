//! Holds on to the files that processes run, so that names can be read after a file was deleted or replaced, or its
//! container has gone.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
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

use super::errands::Errands;
use crate::synthesize::MappedFile;

/// An open descriptor does not keep a file from being overwritten in place. That is likely only for one that was
/// built lately, and those are copied, up to this many bytes in all.
const COPY_BUDGET: u64 = 256 << 20;
const QUICK_TO_COPY: u64 = 1 << 20;
const LATELY: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_NEIGHBOURS: usize = 8;

struct Binary {
    file: Arc<File>,
    inode: u64,
    build_id: Option<BuildId>,
    as_opened: Metadata,
    copy: Arc<OnceLock<File>>,
}

pub(super) struct Binaries {
    /// By path, and build id or inode, as the map gave them.
    held: HashMap<(BString, Result<BuildId, u64>), Binary>,
    /// Processes that were seen to live in another mount namespace.
    neighbours: Vec<i32>,
    copy_budget: u64,
    /// Half of the limit on open files is left to the events and the readers.
    most: usize,
    is_full: bool,
}

pub(super) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Binaries {
    pub fn new() -> Binaries {
        let most = sys::process::open_files_limit().map_or(usize::MAX, |limit| {
            (limit / 2).try_into().unwrap_or(usize::MAX)
        });
        Binaries {
            held: HashMap::new(),
            neighbours: Vec::new(),
            copy_budget: COPY_BUDGET,
            most,
            is_full: false,
        }
    }

    /// Returns the file's build id.
    pub fn capture(&mut self, map: &Mmap, errands: &mut Errands) -> Option<BuildId> {
        let identity = match map.identity? {
            FileIdentity::BuildId(id) => Ok(id?),
            FileIdentity::Inode { inode: 0, .. } => return None,
            FileIdentity::Inode { inode, .. } => Err(inode),
        };
        let key = (BString::from(map.path), identity);
        if let Some(binary) = self.held.get(&key) {
            // The same inode may hold another build by now.
            return binary
                .build_id
                .filter(|_| identity.is_ok() || !binary.was_overwritten());
        }
        if self.held.len() >= self.most {
            self.is_full = true;
            return None;
        }
        let MappedFile {
            file,
            inode,
            build_id,
        } = MappedFile::open(map, &self.neighbours)?;
        self.meet(map.pid);
        let binary = Binary {
            as_opened: file.metadata().ok()?,
            file: file.into(),
            inode,
            build_id,
            copy: Arc::default(),
        };
        let is_fresh = binary
            .as_opened
            .modified()
            .is_ok_and(|time| time.elapsed().unwrap_or_default() < LATELY);
        if is_fresh && !is_jitdump(map.path) && binary.as_opened.len() <= self.copy_budget {
            self.copy_budget -= binary.as_opened.len();
            let (file, as_opened, copy) = (
                binary.file.clone(),
                binary.as_opened.clone(),
                binary.copy.clone(),
            );
            let keep = move || {
                _ = copy_of(&file)
                    .filter(|_| is_unchanged(&file, &as_opened))
                    .map(|file| copy.set(file))
            };
            if binary.as_opened.len() <= QUICK_TO_COPY {
                keep()
            } else {
                errands.run(keep)
            }
        }
        self.held.insert(key, binary);
        build_id
    }

    fn meet(&mut self, pid: i32) {
        let namespace = |who: &str| std::fs::read_link(format!("/proc/{who}/ns/mnt")).ok();
        if !self.neighbours.contains(&pid)
            && namespace(&pid.to_string()).is_some_and(|its| Some(its) != namespace("self"))
        {
            self.neighbours
                .retain(|&neighbour| sys::procfs::is_running(neighbour));
            self.neighbours.truncate(MOST_NEIGHBOURS - 1);
            self.neighbours.push(pid);
        }
    }

    /// The paths are valid for as long as `self` lives. Call it once the errands are done.
    pub fn files(&self, notes: &mut Vec<Diagnostic>) -> Vec<CapturedFile> {
        if self.is_full {
            let message = format!(
                "only the first {} binaries were held open against their deletion",
                self.most
            );
            notes.push(
                Diagnostic::note(message)
                    .with_remedy("raise the limit on open files (`ulimit -Hn`)"),
            );
        }
        let captured = |((path, _), binary): (&(BString, _), &Binary)| {
            let intact = is_jitdump(path) || !binary.was_overwritten();
            let file = if intact {
                &binary.file
            } else {
                binary.copy.get()?
            };
            let (path, build_id, inode) = (path.clone(), binary.build_id, Some(binary.inode));
            Some(CapturedFile {
                path,
                build_id,
                inode,
                local: path_of(file),
                growth: Vec::new(),
            })
        };
        self.held.iter().filter_map(captured).collect()
    }
}

impl Binary {
    fn was_overwritten(&self) -> bool {
        !is_unchanged(&self.file, &self.as_opened)
    }
}

fn is_unchanged(file: &File, before: &Metadata) -> bool {
    let stamp = |metadata: &Metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
    file.metadata()
        .is_ok_and(|now| stamp(&now) == stamp(before))
}

fn copy_of(mut file: &File) -> Option<File> {
    let mut copy = File::from(memfd_create("binary", MemfdFlags::CLOEXEC).ok()?);
    std::io::copy(&mut file, &mut copy).ok().map(|_| copy)
}
