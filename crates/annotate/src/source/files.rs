//! Finding a source file, and telling whether it is still the one that was compiled.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use base::file::open_stored;
use base::text::printable;
use bstr::ByteSlice;
use objfile::dwarf::SourceFile;
use symbols::{Need, Source};

use crate::{Options, Routine};

/// Several times SQLite's amalgamation.
const MAX_FILE_SIZE: u64 = 64 << 20;
/// For all files together, with their lists of lines: debug information can name one file in
/// countless ways.
const MAX_HELD: usize = 1 << 30;
/// Generated code can have a whole program on one line.
const MAX_LINE_LENGTH: usize = 1000;
const TAB_WIDTH: usize = 4;
/// A package gives all its files nearly the same time, in no order.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// A sign that a file is no longer the one that was compiled.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Change {
    #[error("has changed since the build (its checksum differs)")]
    Checksum,
    #[error("has changed since the build (its size differs)")]
    Size,
    #[error("is newer than the binary, and may have changed since the build")]
    Newer,
}

/// What the build left behind about its sources.
#[derive(Default)]
pub(super) struct Evidence {
    files: Vec<SourceFile>,
    /// When the file with the line table was written.
    built: Option<SystemTime>,
}

impl Evidence {
    pub fn of(routine: &Routine) -> Evidence {
        let trail = routine.object.trail();
        let built = match trail.accepted(Need::Lines) {
            // A download is as old as the day on which it was fetched, which proves nothing.
            Some(holder) if holder.source != Source::Debuginfod => holder
                .path
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok(),
            _ => None,
        };
        Evidence {
            files: routine.object.source_files(routine.start),
            built,
        }
    }

    fn change(&self, recorded_path: &[u8], content: &Content) -> Option<Change> {
        let mut compiled_at = self.built;
        if let Some(known) = self.files.iter().find(|file| file.path == recorded_path) {
            if let Some(md5) = known.md5 {
                // GNU as takes the checksum for a number, and so writes it backwards on a
                // little-endian machine.
                let actual = md5::compute(&content.bytes).0;
                if actual == md5 || actual.iter().rev().eq(&md5) {
                    return None;
                }
                return Some(Change::Checksum);
            }
            if known
                .size
                .is_some_and(|size| size != content.bytes.len() as u64)
            {
                return Some(Change::Size);
            }
            if let Some(seconds) = known.modified {
                compiled_at = SystemTime::UNIX_EPOCH
                    .checked_add(Duration::from_secs(seconds))
                    .or(self.built);
            }
        }
        let later = content.modified?.duration_since(compiled_at?).ok()?;
        (later > CLOCK_SLACK).then_some(Change::Newer)
    }
}

/// Paths are safe to print.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("source file {path} is missing")]
    Missing { path: String },
    #[error("cannot read source file {path}: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error("cannot read source file {path}: the others take over 1 GiB")]
    OverLimit { path: String },
}

pub(super) struct SourceText {
    /// Where it was found, safe to print.
    pub path: String,
    bytes: Vec<u8>,
    line_starts: Vec<usize>,
    pub change: Option<Change>,
}

impl SourceText {
    /// `held` is the memory that the files before it take.
    pub fn read(
        recorded_path: &[u8],
        archived: Option<PathBuf>,
        options: &Options,
        evidence: &Evidence,
        held: &mut usize,
    ) -> Result<SourceText, Failure> {
        if *held > MAX_HELD {
            return Err(Failure::OverLimit {
                path: printable(recorded_path).into(),
            });
        }
        let (path, content) = read_first(recorded_path, archived, options)?;
        let path = printable(path.as_os_str().as_bytes()).into_owned();
        let change = evidence.change(recorded_path, &content);

        let bytes = content.bytes;
        let mut line_starts = vec![0];
        line_starts.extend(bytes.find_iter("\n").map(|end| end + 1));
        *held += bytes.len() + size_of_val(&line_starts[..]);
        Ok(SourceText {
            path,
            bytes,
            line_starts,
            change,
        })
    }

    /// Lines count from 1. Tabs become spaces.
    pub fn line(&self, number: u32) -> Option<String> {
        let start = *self.line_starts.get((number as usize).checked_sub(1)?)?;
        let line = self.bytes[start..].lines().next()?.trim_ascii_end();
        let line = &line[..line.len().min(MAX_LINE_LENGTH)];

        let mut text = String::new();
        for (index, part) in line.split_str("\t").enumerate() {
            if index > 0 {
                let spaces = TAB_WIDTH - text.chars().count() % TAB_WIDTH;
                text.extend(std::iter::repeat_n(' ', spaces));
            }
            text.push_str(&printable(part));
        }
        Some(text)
    }
}

struct Content {
    bytes: Vec<u8>,
    modified: Option<SystemTime>,
}

/// The first of the places that can be read, with its path. One that is there but unreadable is the
/// failure to report.
fn read_first(
    recorded_path: &[u8],
    archived: Option<PathBuf>,
    options: &Options,
) -> Result<(PathBuf, Content), Failure> {
    let recorded = Path::new(OsStr::from_bytes(recorded_path));
    if options.prefix.is_none()
        && let Some(archived) = archived
        && let Ok(content) = read_limited(&archived)
    {
        // Its own path is in a temporary folder.
        return Ok((recorded.to_owned(), content));
    }
    let mut missing = printable(recorded_path).into_owned();
    let mut unreadable = None;
    for place in places(recorded, options) {
        let path = printable(place.as_os_str().as_bytes()).into_owned();
        match read_limited(&place) {
            Ok(content) => return Ok((place, content)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => missing = path,
            Err(cause) => {
                unreadable.get_or_insert(Failure::Unreadable { path, cause });
            }
        }
    }
    Err(unreadable.unwrap_or(Failure::Missing { path: missing }))
}

/// Where a listing would read the file that debug information calls `recorded_path`, or why it
/// would not.
pub fn find_source(recorded_path: &[u8], options: &Options) -> Result<PathBuf, String> {
    match read_first(recorded_path, None, options) {
        Ok((path, _)) => Ok(path),
        Err(failure) => Err(failure.to_string()),
    }
}

/// Where to look, in order. The last is the one to name when all are missing.
fn places(recorded: &Path, options: &Options) -> Vec<PathBuf> {
    // Only names count as parts: `..` has to stay, and a leading `/` or `./` is none.
    let parts: Vec<Component> = recorded
        .components()
        .filter(|part| !matches!(part, Component::RootDir | Component::CurDir))
        .collect();
    if let Some(prefix) = &options.prefix {
        let stripped = options.prefix_strip.min(parts.len().saturating_sub(1));
        return vec![prefix.join(PathBuf::from_iter(&parts[stripped..]))];
    }

    let mut places = Vec::new();
    if let Some(symfs) = &options.symfs {
        places.push(symfs.join(PathBuf::from_iter(&parts)));
    }
    places.push(recorded.to_owned());
    places
}

fn read_limited(path: &Path) -> io::Result<Content> {
    let file = open_stored(path)?;
    let metadata = file.metadata()?;
    if metadata.len() > MAX_FILE_SIZE {
        return Err(io::Error::other(format!(
            "it is larger than {} MiB",
            MAX_FILE_SIZE >> 20
        )));
    }
    let mut bytes = Vec::new();
    file.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(Content {
        bytes,
        modified: metadata.modified().ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_is_read_once_the_others_take_too_much() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "int a;").unwrap();
        let path = file.path().as_os_str().as_bytes();
        let options = Options::default();
        let evidence = Evidence::default();
        let mut held = MAX_HELD;

        let first = SourceText::read(path, None, &options, &evidence, &mut held).unwrap();
        assert_eq!(first.line(1).as_deref(), Some("int a;"));
        let second = SourceText::read(path, None, &options, &evidence, &mut held);
        assert!(matches!(second, Err(Failure::OverLimit { .. })));
    }
}
