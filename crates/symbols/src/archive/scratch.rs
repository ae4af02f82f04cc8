//! The folder that an archive is unpacked into for one run.
//!
//! A process that is killed cannot remove it. So its owner holds a lock in it, and the next run
//! removes those whose lock is free.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::{NamedTempFile, TempDir};

use crate::cache::children;

const PREFIX: &str = "ferf-archive-";
const LOCK: &str = "ferf-lock";

pub struct Scratch {
    folder: TempDir,
    _lock: Option<File>,
}

impl Scratch {
    pub fn new_in(parent: &Path) -> io::Result<Scratch> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = lock_in(folder.path())?;

        let user = folder.path().metadata()?.uid();
        for other in children(parent) {
            if other != folder.path() && is_abandoned(&other, user) {
                // Another run may be removing it too.
                _ = fs::remove_dir_all(other);
            }
        }
        Ok(Scratch {
            folder,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// The lock gets its name only once it is held. Where the file system has no locks there is none,
/// and no other run removes the folder.
fn lock_in(folder: &Path) -> io::Result<Option<File>> {
    let lock = NamedTempFile::new_in(folder)?;
    if lock.as_file().try_lock().is_err() {
        return Ok(None);
    }
    Ok(Some(lock.persist(folder.join(LOCK))?))
}

fn is_abandoned(path: &Path, user: u32) -> bool {
    let is_scratch = path
        .file_name()
        .unwrap_or_default()
        .as_bytes()
        .starts_with(PREFIX.as_bytes());
    if !is_scratch
        || !path
            .symlink_metadata()
            .is_ok_and(|it| it.is_dir() && it.uid() == user)
    {
        return false;
    }
    match File::options().read(true).write(true).open(path.join(LOCK)) {
        Ok(lock) => lock.try_lock().is_ok(),
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_whose_run_has_died_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let running = Scratch::new_in(parent.path()).unwrap();
        let Scratch {
            folder,
            _lock: lock,
        } = Scratch::new_in(parent.path()).unwrap();
        let dead = folder.keep();
        let foreign = parent.path().join("ferf-archive-notes");
        drop(lock);
        fs::create_dir(&foreign).unwrap();
        drop(Scratch::new_in(parent.path()).unwrap());
        assert_eq!(
            [running.path(), &foreign, &dead].map(Path::exists),
            [true, true, false]
        );
        assert_eq!(children(parent.path()).len(), 2);
    }
}
