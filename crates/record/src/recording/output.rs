//! Where a recording goes. The previous one stays in place until the new one has started.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const DATA: &str = "data";
const KCORE_DIR: &str = "kcore_dir";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    StandardOutput,
    Path(PathBuf),
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Destination::StandardOutput => f.write_str("standard output"),
            Destination::Path(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    File,
    Pipe,
    /// Such as /dev/null: it takes the file form, but cannot be read back.
    Device,
}

pub(crate) struct Output {
    pub file: File,
    pub form: Form,
    /// The file or folder that holds the recording. `None` for a pipe or a device.
    place: Option<PathBuf>,
    unstarted: Option<Unstarted>,
}

enum Unstarted {
    /// `place` is a hidden name beside this one.
    Beside(PathBuf),
    /// The file was there, and empty.
    InPlace,
}

impl Output {
    /// `as_folder` makes room for a copy of kcore.
    pub fn open(destination: &Destination, as_folder: bool) -> io::Result<Output> {
        let Destination::Path(path) = destination else {
            let stdout = io::stdout().as_fd().try_clone_to_owned()?;
            return Output::unnamed(stdout.into(), Form::Pipe, as_folder);
        };
        // A link stays, and what it leads to is replaced.
        let target = if path.is_symlink() {
            path.canonicalize().unwrap_or_else(|_| path.clone())
        } else {
            path.clone()
        };

        match path.metadata() {
            Ok(found) if found.file_type().is_fifo() => {
                Output::unnamed(open_existing(path)?, Form::Pipe, as_folder)
            }
            Ok(found) if found.is_dir() && !is_recording_folder(path) => {
                Err(io::ErrorKind::IsADirectory.into())
            }
            Ok(found) if !found.is_dir() && !found.is_file() => {
                Output::unnamed(open_existing(path)?, Form::Device, as_folder)
            }
            // Whoever made an empty file for the recording may hold it open.
            Ok(found) if found.len() == 0 && found.is_file() && !as_folder => {
                Output::in_place(open_existing(path)?, target)
            }
            _ => Output::beside(target, as_folder),
        }
    }

    fn unnamed(file: File, form: Form, as_folder: bool) -> io::Result<Output> {
        if as_folder {
            return Err(io::Error::other(
                "--kcore makes a folder, which a pipe or a device cannot hold",
            ));
        }
        Ok(Output {
            file,
            form,
            place: None,
            unstarted: None,
        })
    }

    fn in_place(file: File, target: PathBuf) -> io::Result<Output> {
        file.set_permissions(Permissions::from_mode(0o600))?;
        Ok(Output {
            file,
            form: Form::File,
            place: Some(target),
            unstarted: Some(Unstarted::InPlace),
        })
    }

    /// Makes the recording under a hidden name, which it keeps until `start`.
    fn beside(target: PathBuf, as_folder: bool) -> io::Result<Output> {
        let old = with_suffix(&target, ".old");
        if target.exists()
            && old.symlink_metadata().is_ok_and(|found| found.is_dir())
            && !is_recording_folder(&old)
        {
            return Err(io::Error::other(format!(
                "the folder {} is in the way of the previous one",
                old.display()
            )));
        }

        let mut name = OsString::from(".");
        name.push(target.file_name().ok_or(io::ErrorKind::InvalidFilename)?);
        name.push(format!(
            ".{}-{}",
            std::process::id(),
            since_epoch().subsec_nanos()
        ));
        let hidden = target.with_file_name(name);

        let data = if as_folder {
            DirBuilder::new()
                .mode(0o700)
                .recursive(true)
                .create(hidden.join(KCORE_DIR))?;
            hidden.join(DATA)
        } else {
            hidden.clone()
        };
        Ok(Output {
            file: File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(data)?,
            form: Form::File,
            place: Some(hidden),
            unstarted: Some(Unstarted::Beside(target)),
        })
    }

    pub fn place(&self) -> Option<&Path> {
        self.place.as_deref()
    }

    pub fn kcore_dir(&self) -> Option<PathBuf> {
        Some(self.place()?.join(KCORE_DIR))
    }

    /// Takes the final name. What had it becomes `NAME.old`.
    pub fn start(&mut self) -> io::Result<()> {
        if let Some(Unstarted::Beside(target)) = &self.unstarted {
            let target = target.clone();
            let old = with_suffix(&target, ".old");
            if target.exists() {
                if is_recording_folder(&old) || target.is_dir() && old.is_file() {
                    remove(&old)?;
                }
                fs::rename(&target, old)?;
            }
            self.rename(target)?;
        }
        self.unstarted = None;
        Ok(())
    }

    /// It keeps the hidden name that it has before `start`.
    pub fn keep_hidden(&mut self) {
        self.unstarted = None;
    }

    pub fn rename(&mut self, to: PathBuf) -> io::Result<()> {
        if let Some(place) = &mut self.place {
            fs::rename(&place, &to)?;
            *place = to;
        }
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        match (&self.unstarted, &self.place) {
            (Some(Unstarted::InPlace), _) => _ = self.file.set_len(0),
            (Some(Unstarted::Beside(_)), Some(hidden)) => _ = remove(hidden),
            _ => {}
        }
    }
}

/// Removes a recording. Of a folder, it removes only what a recording consists of.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(KCORE_DIR) && entry.file_type()?.is_dir() {
            for file in ["kcore", "kallsyms", "modules"] {
                _ = fs::remove_file(entry.path().join(file));
            }
            fs::remove_dir(entry.path())?;
        } else if is_data_file(&name) {
            fs::remove_file(entry.path())?;
        }
    }
    fs::remove_dir(path)
}

/// `data`, or one of the `data.N` that perf's `--threads` writes.
fn is_data_file(name: &str) -> bool {
    match name.strip_prefix("data.") {
        Some(number) => number.parse::<u32>().is_ok(),
        None => name == DATA,
    }
}

fn open_existing(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path)
}

pub fn is_recording_folder(path: &Path) -> bool {
    perfdata::is_recording(&path.join(DATA))
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.components().as_path().as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn since_epoch() -> std::time::Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn names(folder: &Path) -> Vec<String> {
        let mut names: Vec<_> = folder
            .read_dir()
            .unwrap()
            .map(|e| e.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    fn write(path: &Path, as_folder: bool, content: &str) -> Output {
        let mut output = Output::open(&Destination::Path(path.into()), as_folder).unwrap();
        output.file.write_all(content.as_bytes()).unwrap();
        output
    }

    #[test]
    fn only_a_started_recording_replaces_the_previous_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "first").unwrap();
        drop(write(&path, false, "failed"));
        assert_eq!(names(folder.path()), ["out"]);
        write(&path, false, "second").start().unwrap();
        assert_eq!(
            ["out", "out.old"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap()),
            ["second", "first"]
        );
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn folders_and_files_replace_each_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        for as_folder in [false, true, true, true, false, false] {
            write(&path, as_folder, "PERFILE2").start().unwrap();
            assert_eq!(path.is_dir(), as_folder);
        }
        assert_eq!(names(folder.path()), ["out", "out.old"]);
        let foreign = Output::open(&Destination::Path(folder.path().into()), false);
        assert_eq!(foreign.err().unwrap().kind(), io::ErrorKind::IsADirectory);
    }
}
