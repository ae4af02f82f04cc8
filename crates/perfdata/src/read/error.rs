//! What can be wrong with a recording: errors that stop the reading, and damage that does not.

use std::fmt;
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{}{}", .0, io_remedy(.0))]
    Io(#[from] io::Error),
    #[error("not a perf.data recording: at offset 0 it {found}; {remedy}")]
    Foreign {
        found: &'static str,
        remedy: &'static str,
    },
    #[error(
        "damaged after {offset} bytes, at offset {offset:#x}: {cause}; copy the file again, or record again"
    )]
    Malformed { offset: u64, cause: String },
    #[error("cannot keep data in a temporary file: {0}; point TMPDIR at a folder with more room")]
    Spool(io::Error),
    #[error(
        "its compression needs more memory than ferf allows ({0}); unpack it first, as with `zstd -d --long=31`"
    )]
    Greedy(io::Error),
}

fn io_remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::NotFound => "; make a recording with `ferf record`, or name one with -i",
        io::ErrorKind::PermissionDenied => {
            "; a recording is private to its owner, so read it as that user"
        }
        _ => "",
    }
}

impl Problem {
    pub(crate) fn malformed(offset: u64, cause: impl Into<String>) -> Problem {
        Problem::Malformed {
            offset,
            cause: cause.into(),
        }
    }
}

/// A part of a recording that could not be used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Damage {
    /// The file of a recording's folder, where it is not the main one.
    pub file: Option<PathBuf>,
    pub offset: u64,
    pub cause: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "after {0} bytes, at offset {0:#x}", self.offset)?;
        self.file
            .iter()
            .try_for_each(|file| write!(f, " of {}", file.display()))?;
        write!(f, ": {}", self.cause)
    }
}

/// What a reader passed over.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    /// The first places; `damaged_places` counts all.
    pub damage: Vec<Damage>,
    pub damaged_places: u64,
    pub hardware_trace_bytes: u64,
    pub compressed_records: u64,
}

impl Remarks {
    const LISTED: usize = 8;

    pub fn add_damage(&mut self, offset: u64, cause: impl Into<String>) {
        self.damaged_places += 1;
        if self.damage.len() < Self::LISTED {
            self.damage.push(Damage {
                file: None,
                offset,
                cause: cause.into(),
            });
        }
    }

    pub fn merge(&mut self, other: Remarks) {
        self.damage.extend(other.damage);
        self.damage.truncate(Self::LISTED);
        self.damaged_places += other.damaged_places;
        self.hardware_trace_bytes += other.hardware_trace_bytes;
        self.compressed_records += other.compressed_records;
    }
}
