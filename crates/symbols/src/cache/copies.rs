//! Storing files, of which several may have one build id.
//!
//! A build has one link, which stays with the first file. Another file with that id goes into the
//! folder of its own path, as perf puts it. One that it displaces there stays as `elf.SIZE-CRC`.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base::BuildId;
use base::file::{Bytes, open_regular};
use objfile::elf::Elf;

use super::upkeep::children;
use super::{Cache, EntryKind, build_id_in, fill_atomically};
use crate::identity::{checksum_of_tables, is_unstripped_copy};

/// The binaries that a cache holds for a build id, the likeliest first.
pub(crate) struct Copies {
    pub of_path: Vec<PathBuf>,
    pub of_other_path: Vec<PathBuf>,
}

impl Cache {
    /// `recorded` is when `path` held the file that is wanted.
    pub(crate) fn copies(&self, path: &[u8], id: &BuildId, recorded: Option<SystemTime>) -> Copies {
        let own = self.root.join(Cache::folder_name(path, id));
        let link = self.link(id);
        if own
            .canonicalize()
            .is_ok_and(|own| link.canonicalize().is_ok_and(|it| it == own))
        {
            return Copies {
                of_path: versions_in(&link, recorded),
                of_other_path: Vec::new(),
            };
        }
        Copies {
            of_path: versions_in(&own, recorded),
            of_other_path: versions_in(&link, recorded),
        }
    }

    /// Copies an ELF file, which the recorded machine had at `path`, unless a good copy is there.
    pub fn add_file(
        &self,
        path: &[u8],
        id: &BuildId,
        kind: EntryKind,
        file: &File,
    ) -> io::Result<PathBuf> {
        let Some(linked) = self.find_valid(id, kind) else {
            return self.add(path, id, kind, |copy| copy_into(copy, file, id));
        };
        if kind != EntryKind::Elf {
            return Ok(linked);
        }

        let folder = self.root.join(Cache::folder_name(path, id));
        let own = folder.join(kind.file_name());
        let present = if own.is_file() { own.clone() } else { linked };
        if stands_in_for(&present, file) {
            return Ok(present);
        }
        make_room(&folder, &own)?;
        fill_atomically(&own, |copy| copy_into(copy, file, id))?;
        Ok(own)
    }
}

fn versions_in(folder: &Path, recorded: Option<SystemTime>) -> Vec<PathBuf> {
    // Before perf 4.8 an entry was the file itself.
    if folder.is_file() {
        return vec![folder.to_owned()];
    }
    let mut versions = children(folder);
    versions.retain(|path| path.file_stem().is_some_and(|stem| stem == "elf"));
    // A copy has the date of its original, so one from after the recording is a later file.
    versions.sort_by_cached_key(|path| {
        let modified = path.metadata().and_then(|it| it.modified()).ok();
        let is_later = recorded.is_some() && modified > recorded;
        let is_displaced = path.extension().is_some();
        (is_later, is_displaced, Reverse(modified))
    });
    versions
}

fn parse(file: &File) -> Option<Elf> {
    Elf::parse(Bytes::map(file).ok()?).ok()
}

/// Whether a cached file is `file`, or `file` before it was stripped.
fn stands_in_for(cached: &Path, file: &File) -> bool {
    let Ok(cached) = open_regular(cached) else {
        return false;
    };
    let (Some(copy), Some(original)) = (parse(&cached), parse(file)) else {
        return false;
    };
    if checksum_of_tables(&copy) != checksum_of_tables(&original) {
        return is_unstripped_copy(&copy, &original);
    }
    // A linker can be told to give any code any id. The dates spare reading large files each time.
    let [copied, modified] =
        [&cached, file].map(|it| it.metadata().and_then(|it| it.modified()).ok());
    copied == modified || **copy.bytes() == **original.bytes()
}

/// Keeps what is at `own` for the recordings that were made of it.
fn make_room(folder: &Path, own: &Path) -> io::Result<()> {
    if folder.is_file() {
        return fs::remove_file(folder);
    }
    if let Ok(present) = open_regular(own)
        && let Some(elf) = parse(&present)
    {
        let displaced = own.with_extension(checksum_of_tables(&elf).to_string());
        // Another recorder may have been quicker. At worst the old recordings lose their lines.
        _ = fs::hard_link(own, displaced);
    }
    Ok(())
}

fn copy_into(copy: &mut File, mut original: &File, id: &BuildId) -> io::Result<()> {
    let metadata = original.metadata()?;
    original.rewind()?;
    io::copy(&mut original, copy)?;
    // The original may have been rewritten while it was copied.
    if !build_id_in(copy)?.matches(id) {
        return Err(io::Error::other(format!("its build id is no longer {id}")));
    }
    copy.set_modified(metadata.modified()?)?;
    copy.set_permissions(fs::Permissions::from_mode(
        metadata.permissions().mode() & 0o755 | 0o600,
    ))
}
