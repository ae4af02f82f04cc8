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
/// For all files together, with their lists of lines: debug information can name one file in countless ways.
const MAX_HELD: usize = 1 << 30;
/// Generated code can have a whole program on one line.
const MAX_LINE_LENGTH: usize = 1000;
const TAB_WIDTH: usize = 4;
/// A package gives all its files nearly the same time, in no order.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// What the build left behind about its sources.
pub(super) struct Evidence {
    files: Vec<SourceFile>,
    /// When the file with the line table was written.
    built: Option<SystemTime>,
}

impl Evidence {
    pub fn of(routine: &Routine) -> Evidence {
        let (object, trail) = (&routine.object, routine.object.trail());
        // A download is as old as the day on which it was fetched, which proves nothing.
        let holder = trail
            .accepted(Need::Lines)
            .filter(|holder| holder.source != Source::Debuginfod);
        let built = holder.and_then(|holder| holder.path.metadata().ok()?.modified().ok());
        Evidence {
            files: object.source_files(routine.start),
            built,
        }
    }

    fn change(
        &self,
        recorded: &[u8],
        bytes: &[u8],
        modified: Option<SystemTime>,
    ) -> Option<&'static str> {
        let known = self.files.iter().find(|file| file.path == recorded);
        if let Some(md5) = known.and_then(|file| file.md5) {
            // GNU as takes the checksum for a number, and so writes it backwards on a little-endian machine.
            let actual = md5::compute(bytes).0;
            let is_same = actual == md5 || actual.iter().rev().eq(&md5);
            return (!is_same).then_some("has changed since the build (its checksum differs)");
        }
        if known
            .and_then(|file| file.size)
            .is_some_and(|size| size != bytes.len() as u64)
        {
            return Some("has changed since the build (its size differs)");
        }
        let stamped = known.and_then(|file| {
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(file.modified?))
        });
        let later = modified?.duration_since(stamped.or(self.built)?).ok()?;
        (later > CLOCK_SLACK)
            .then_some("is newer than the binary, and may have changed since the build")
    }
}

pub(super) enum Failure {
    /// The path.
    Missing(String),
    /// The message.
    Unreadable(String),
}

pub(super) struct SourceText {
    bytes: Vec<u8>,
    line_starts: Vec<usize>,
    /// Why it may not be what was compiled.
    pub change: Option<String>,
}

impl SourceText {
    /// `held` is the memory that the files before it take.
    pub fn read(
        recorded: &[u8],
        options: &Options,
        evidence: &Evidence,
        held: &mut usize,
    ) -> Result<SourceText, Failure> {
        if *held > MAX_HELD {
            let shown = printable(recorded);
            return Err(Failure::Unreadable(format!(
                "cannot read source file {shown}: the others take over 1 GiB"
            )));
        }
        let mut failure = Failure::Missing(printable(recorded).into());
        for path in places(Path::new(OsStr::from_bytes(recorded)), options) {
            let shown = printable(path.as_os_str().as_bytes());
            match read_limited(&path) {
                Ok((bytes, modified)) => {
                    let change = evidence
                        .change(recorded, &bytes, modified)
                        .map(|it| format!("source file {shown} {it}"));
                    let line_starts: Vec<_> = [0]
                        .into_iter()
                        .chain(bytes.find_iter("\n").map(|end| end + 1))
                        .collect();
                    *held += bytes.len() + size_of_val(&line_starts[..]);
                    return Ok(SourceText {
                        bytes,
                        line_starts,
                        change,
                    });
                }
                Err(_) if matches!(failure, Failure::Unreadable(_)) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    failure = Failure::Missing(shown.into())
                }
                Err(error) => {
                    failure =
                        Failure::Unreadable(format!("cannot read source file {shown}: {error}"))
                }
            }
        }
        Err(failure)
    }

    /// Lines count from 1.
    pub fn line(&self, number: u32) -> Option<String> {
        let start = *self.line_starts.get((number as usize).checked_sub(1)?)?;
        let line = self.bytes[start..].lines().next()?.trim_ascii_end();
        let mut text = String::new();
        for (index, part) in line[..line.len().min(MAX_LINE_LENGTH)]
            .split_str("\t")
            .enumerate()
        {
            let spaces = if index == 0 {
                0
            } else {
                TAB_WIDTH - text.chars().count() % TAB_WIDTH
            };
            text.extend(std::iter::repeat_n(' ', spaces));
            text.push_str(&printable(part));
        }
        Some(text)
    }
}

/// Where to look, in order. The last is the one to name when all are missing.
fn places(recorded: &Path, options: &Options) -> Vec<PathBuf> {
    // Only names count as parts: `..` has to stay, and a leading `/` or `./` is none.
    let parts = || {
        recorded
            .components()
            .filter(|part| !matches!(part, Component::RootDir | Component::CurDir))
    };
    match &options.prefix {
        Some(prefix) => {
            let stripped = options.prefix_strip.min(parts().count().saturating_sub(1));
            vec![prefix.join(parts().skip(stripped).collect::<PathBuf>())]
        }
        None => {
            let under_symfs = options
                .symfs
                .iter()
                .map(|root| root.join(parts().collect::<PathBuf>()));
            under_symfs.chain([recorded.to_owned()]).collect()
        }
    }
}

fn read_limited(path: &Path) -> io::Result<(Vec<u8>, Option<SystemTime>)> {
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
    Ok((bytes, metadata.modified().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_is_read_once_the_others_take_too_much() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "int a;").unwrap();
        let (evidence, mut held) = (
            Evidence {
                files: Vec::new(),
                built: None,
            },
            MAX_HELD,
        );
        let mut read = || {
            SourceText::read(
                file.path().as_os_str().as_bytes(),
                &Options::default(),
                &evidence,
                &mut held,
            )
        };
        assert_eq!(
            read().ok().and_then(|text| text.line(1)).as_deref(),
            Some("int a;")
        );
        assert!(
            matches!(read(), Err(Failure::Unreadable(message)) if message.ends_with("over 1 GiB"))
        );
    }
}
