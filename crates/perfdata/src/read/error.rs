//! What can be wrong with a recording: errors that stop the reading, and damage that does not.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use base::decompress::Fault;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

impl Error {
    pub(super) fn new(path: &Path, problem: impl Into<Problem>) -> Error {
        Error {
            path: path.into(),
            problem: problem.into(),
        }
    }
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
        "damaged after {offset} bytes, at offset {offset:#x}: {cause}; copy the file again, or \
         record again"
    )]
    Malformed { offset: u64, cause: String },
    #[error("cannot keep data in a temporary file: {0}; point TMPDIR at a folder with more room")]
    Spool(io::Error),
    #[error(
        "its compression needs more memory than ferf allows or than is free ({0}); unpack it \
         first, as with `zstd -d --long=31`"
    )]
    Greedy(io::Error),
    /// The recording may well be sound.
    #[error("{0}, which is past ferf's limit")]
    Limit(String),
    /// With what the memory was needed for.
    #[error("there is not enough memory for {0}")]
    Memory(String),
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
    /// The part may well be sound, but is over a limit or needs more memory than there is.
    pub is_limit: bool,
}

impl Damage {
    /// What to say between the recording's name and this place.
    pub fn verdict(&self) -> &'static str {
        if self.is_limit {
            "cannot be read whole"
        } else {
            "is damaged"
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "after {0} bytes, at offset {0:#x}", self.offset)?;
        if let Some(file) = &self.file {
            write!(f, " of {}", file.display())?;
        }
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
        self.add(offset, cause.into(), false);
    }

    /// For a part that is left out though it may be sound.
    pub fn add_limit(&mut self, offset: u64, cause: impl Into<String>) {
        self.add(offset, cause.into(), true);
    }

    /// For the end of decompression at `offset`.
    pub fn add_fault(&mut self, offset: u64, fault: &Fault) {
        self.add(offset, fault.to_string(), fault.is_limit());
    }

    fn add(&mut self, offset: u64, cause: String, is_limit: bool) {
        self.damaged_places += 1;
        if self.damage.len() < Self::LISTED {
            self.damage.push(Damage {
                file: None,
                offset,
                cause,
                is_limit,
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
