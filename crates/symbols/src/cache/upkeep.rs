//! Listing the cache and taking entries out of it.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base::BuildId;

use super::{Cache, EntryKind, KCORES, LINKS, UNFINISHED};

/// Deeper than any path that a program is installed at.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: BuildId,
    /// Where the recorded machine had the file, or a name in brackets.
    pub origin: PathBuf,
    folder: PathBuf,
}

/// What files take up.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub bytes: u64,
    /// When one of them was last read or written.
    pub last_used: SystemTime,
}

impl Entry {
    pub fn usage(&self) -> Usage {
        Usage::of(&self.folder)
    }
}

impl Usage {
    pub(super) fn of(path: &Path) -> Usage {
        let mut usage = Usage {
            bytes: 0,
            last_used: SystemTime::UNIX_EPOCH,
        };
        // A saved kcore has a folder of its own in the entry's.
        usage.add(path, 2);
        usage
    }

    fn add(&mut self, path: &Path, depth: usize) {
        let Ok(found) = path.symlink_metadata() else {
            return;
        };
        if found.is_file() {
            self.bytes += found.len();
            for time in [found.accessed(), found.modified()].into_iter().flatten() {
                self.last_used = self.last_used.max(time);
            }
        } else if found.is_dir() && depth > 0 {
            for child in children(path) {
                self.add(&child, depth - 1);
            }
        }
    }
}

/// Sorted, without what is still being written.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        if !entry
            .file_name()
            .as_bytes()
            .starts_with(UNFINISHED.as_bytes())
        {
            paths.push(entry.path());
        }
    }
    paths.sort();
    paths
}

impl Cache {
    /// Every entry, by path. The cache's folder may be shared with other files, so an entry is only
    /// what has a link's build id for its name, or is the kernel's.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut folders = vec![(self.root.clone(), 0)];
        while let Some((folder, depth)) = folders.pop() {
            for path in children(&folder) {
                if path.is_symlink() || path.ends_with(LINKS) {
                    continue;
                }
                if let Some(entry) = self.entry_at(&path) {
                    entries.push(entry);
                } else if depth < MAX_DEPTH {
                    folders.push((path, depth + 1));
                }
            }
        }
        entries.sort_by(|a, b| a.folder.cmp(&b.folder));
        entries
    }

    fn entry_at(&self, folder: &Path) -> Option<Entry> {
        let id: BuildId = folder.file_name()?.to_str()?.parse().ok()?;
        let relative = folder.parent()?.strip_prefix(&self.root).ok()?;
        let origin = if relative.as_os_str().as_bytes().starts_with(b"[") {
            relative.to_owned()
        } else if self.holds_build(folder, &id) {
            Path::new("/").join(relative)
        } else {
            return None;
        };
        Some(Entry {
            id,
            origin,
            folder: folder.to_owned(),
        })
    }

    /// A folder of the recorded path may be named like an entry, as in Nix's and Bazel's stores.
    fn holds_build(&self, folder: &Path, id: &BuildId) -> bool {
        let has_files = EntryKind::ALL
            .iter()
            .any(|kind| folder.join(kind.file_name()).is_file());
        self.link(id).is_symlink() && (has_files || folder.is_file())
    }

    /// The entries of the file that the recorded machine had at `path`, whatever their build.
    pub fn entries_of(&self, path: &Path) -> Vec<Entry> {
        let folder = self.root.join(super::confined(path.as_os_str().as_bytes()));
        children(&folder)
            .iter()
            .filter_map(|entry| self.entry_at(entry))
            .collect()
    }

    pub fn remove(&self, entry: &Entry) -> io::Result<()> {
        if entry.folder.is_dir() {
            fs::remove_dir_all(&entry.folder)?;
        } else {
            fs::remove_file(&entry.folder)?;
        }
        let link = self.link(&entry.id);
        if link.is_symlink() && !link.exists() && entry.origin != Path::new(KCORES) {
            fs::remove_file(&link)?;
        }
        self.remove_empty_parents(&entry.folder);
        self.remove_empty_parents(&link);
        Ok(())
    }

    fn remove_empty_parents(&self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            // Removing a folder that still holds something fails.
            if folder == self.root || fs::remove_dir(folder).is_err() {
                break;
            }
        }
    }

    /// Removes the entries that were used longest ago until the rest fits into `size` bytes, and
    /// returns them. Indexes can be made again, so they get only the room that is left.
    pub fn trim(&self, size: u64) -> io::Result<Vec<Entry>> {
        let mut entries: Vec<_> = self
            .entries()
            .into_iter()
            .map(|it| (it.usage(), it))
            .collect();
        entries.sort_by_key(|(usage, _)| usage.last_used);
        let mut total: u64 = entries.iter().map(|(usage, _)| usage.bytes).sum();
        let mut removed = Vec::new();
        for (usage, entry) in entries {
            if total <= size {
                break;
            }
            self.remove(&entry)?;
            total -= usage.bytes;
            removed.push(entry);
        }
        self.indexes().trim(size - total)?;
        Ok(removed)
    }
}
