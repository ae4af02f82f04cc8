//! Telling the recordings in an archive from its other files. It may be any tar of a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{RECORDING, joined};

pub(super) const MAGIC_SIZE: usize = 8;
const USUAL_NAME: &str = "perf.data";

pub(super) enum Role {
    /// With the path that opens it: its own, or its folder's.
    Main(PathBuf),
    /// Another file of a recording that is a folder.
    Part,
}

/// `parts` are those of a file's name, and `start` is that of its content.
pub(super) fn role(parts: &[&[u8]], start: &[u8]) -> Option<Role> {
    let is_recording = matches!(start, b"PERFILE2" | b"2ELIFREP");

    match parts {
        [top, _, ..] if *top == RECORDING.as_bytes() => Some(Role::Main(joined(&parts[..2]))),
        [folder @ .., b"data"] if is_recording => Some(Role::Main(joined(folder))),
        [.., name] if is_recording || has_usual_name(name) => Some(Role::Main(joined(parts))),
        [.., name] if name.strip_prefix(b"data.").is_some_and(is_number) => Some(Role::Part),
        [.., b"kcore_dir", _] => Some(Role::Part),
        _ => None,
    }
}

fn is_number(digits: &[u8]) -> bool {
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}

fn has_usual_name(name: &[u8]) -> bool {
    matches!(
        name.strip_prefix(USUAL_NAME.as_bytes()),
        Some(b"" | b".gz" | b".xz" | b".zst" | b".bz2")
    )
}

pub(super) fn is_inner_archive(name: &[u8]) -> bool {
    [".tar.bz2", ".tar.zst", ".tar.gz", ".tar.xz"]
        .iter()
        .any(|suffix| name.ends_with(suffix.as_bytes()))
}

/// The recordings that an archive has held so far.
#[derive(Default)]
pub(super) struct Recordings {
    pub paths: BTreeSet<PathBuf>,
    /// The name that a link called `perf.data` leads to.
    linked: Option<PathBuf>,
}

impl Recordings {
    pub fn note_link(&mut self, name: &Path, target: &Path) {
        if name.ends_with(USUAL_NAME) {
            self.linked = target.file_name().map(PathBuf::from);
        }
    }

    /// Of several, the first that `perf.data` stands for, or else the first.
    pub fn choose(&self) -> Option<&PathBuf> {
        let wanted = self.linked.as_deref().unwrap_or(USUAL_NAME.as_ref());
        self.paths.iter().min_by_key(|path| !path.ends_with(wanted))
    }
}
