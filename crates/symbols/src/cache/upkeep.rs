//! Listing the cache and taking entries out of it.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base::BuildId;

use super::{Cache, KCORES, LINKS, UNFINISHED};

/// Deeper than any path that a program is installed at.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: BuildId,
    /// Where the recorded machine had the file, or a name in brackets.
    pub origin: PathBuf,
    folder: PathBuf,
}

impl Entry {
    /// Its size in bytes, and when it was last read or written.
    pub fn usage(&self) -> (u64, SystemTime) {
        usage(&self.folder, 2)
    }
}

fn usage(path: &Path, depth: usize) -> (u64, SystemTime) {
    let never = (0, SystemTime::UNIX_EPOCH);
    match path.symlink_metadata() {
        Ok(found) if found.is_file() => (
            found.len(),
            found
                .accessed()
                .ok()
                .max(found.modified().ok())
                .unwrap_or(never.1),
        ),
        Ok(found) if found.is_dir() && depth > 0 => children(path)
            .iter()
            .map(|child| usage(child, depth - 1))
            .fold(never, |a, b| (a.0 + b.0, a.1.max(b.1))),
        _ => never,
    }
}

/// Sorted, without what is still being written.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let finished = entries.filter(|entry| {
        !entry
            .file_name()
            .as_bytes()
            .starts_with(UNFINISHED.as_bytes())
    });
    let mut paths: Vec<PathBuf> = finished.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

impl Cache {
    /// Every entry, by path. The cache's folder may be shared with other files, so an entry is only what a link leads
    /// to, or has a link's build id for its name, or is the kernel's.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut folders = vec![(self.root.clone(), 0)];
        while let Some((folder, depth)) = folders.pop() {
            for path in children(&folder)
                .into_iter()
                .filter(|path| !path.is_symlink() && !path.ends_with(LINKS))
            {
                match self.entry_at(&path) {
                    Some(entry) => entries.push(entry),
                    None if depth < MAX_DEPTH => folders.push((path, depth + 1)),
                    None => {}
                }
            }
        }
        entries.sort_by(|a, b| a.folder.cmp(&b.folder));
        entries
    }

    fn entry_at(&self, folder: &Path) -> Option<Entry> {
        let id: BuildId = folder.file_name()?.to_str()?.parse().ok()?;
        let origin = folder.parent()?.strip_prefix(&self.root).ok()?;
        let is_pseudo = origin.as_os_str().as_bytes().starts_with(b"[");
        let origin = if is_pseudo {
            origin.to_owned()
        } else {
            Path::new("/").join(origin)
        };
        // A folder of the recorded path may be named like an entry, as in Nix's and Bazel's stores.
        let holds_files = || {
            super::EntryKind::ALL
                .iter()
                .any(|kind| folder.join(kind.file_name()).is_file())
        };
        let is_linked = self.link(&id).is_symlink();
        (is_pseudo || (is_linked && (folder.is_file() || holds_files()))).then(|| Entry {
            id,
            origin,
            folder: folder.to_owned(),
        })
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
        let link = self.link(&entry.id);
        if entry.folder.is_dir() {
            fs::remove_dir_all(&entry.folder)
        } else {
            fs::remove_file(&entry.folder)
        }?;
        if link.is_symlink() && !link.exists() && entry.origin != Path::new(KCORES) {
            fs::remove_file(&link)?;
        }
        for emptied in [&entry.folder, &link] {
            // Removing a folder that still holds something fails, which ends the climb.
            _ = emptied
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != self.root)
                .try_for_each(fs::remove_dir);
        }
        Ok(())
    }

    /// Removes the entries that were used longest ago until the rest fits into `size` bytes, and returns them.
    pub fn trim(&self, size: u64) -> io::Result<Vec<Entry>> {
        let mut entries: Vec<_> = self
            .entries()
            .into_iter()
            .map(|entry| (entry.usage(), entry))
            .collect();
        entries.sort_by_key(|((_, used), _)| *used);
        let mut total: u64 = entries.iter().map(|((len, _), _)| len).sum();
        let mut removed = Vec::new();
        for ((len, _), entry) in entries {
            if total <= size {
                break;
            }
            self.remove(&entry)?;
            total -= len;
            removed.push(entry);
        }
        Ok(removed)
    }
}
