//! Where a recording goes, and what it holds beside its records.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use perfdata::Compression;

use super::output::Destination;
use crate::Error;

pub struct Options {
    pub destination: Destination,
    pub compression: Compression,
    /// Whether build ids and names go into the recording.
    pub names: bool,
    /// The command line of each process is kept.
    pub command_lines: bool,
    /// List every mapped binary, and not only those with samples.
    pub all_build_ids: bool,
    /// The build-id cache to fill.
    pub cache: Option<PathBuf>,
    pub kcore: bool,
    pub rotation: Option<Rotation>,
    /// The recording ends when its records take this many bytes.
    pub max_size: Option<u64>,
    pub realtime_priority: Option<i32>,
    /// The destination is the folder of a continuous recording, with these bounds.
    pub retention: Option<Retention>,
    /// Only so much is kept, in memory, until it is asked for.
    pub window: Option<Window>,
    /// The names of the events whose samples ask for the next file.
    pub trigger_events: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// Of the recordings, and the Parquet files in the folder.
    pub size: u64,
    /// Of those, and of what the cache has not been asked for.
    pub age: Duration,
    pub cache_size: u64,
}

/// The least that the flight recorder keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Bytes(usize),
    Time(Duration),
}

/// Without a trigger, there is one file, named with the time at its end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rotation {
    pub trigger: Option<Trigger>,
    /// Older files of this recording are removed.
    pub max_files: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// SIGUSR2.
    Signal,
    Size(u64),
    Time(Duration),
}

impl Options {
    /// Whether there may be more than one file.
    pub(super) fn may_switch(&self) -> bool {
        self.window.is_some()
            || self
                .rotation
                .as_ref()
                .is_some_and(|it| it.trigger.is_some())
    }

    /// The error for a recording that did not start.
    pub(super) fn cannot(&self, verb: &str, cause: io::Error) -> Error {
        Error::Io {
            what: format!("cannot {verb} {}", self.destination),
            cause,
        }
    }

    /// The error for one that had started.
    pub(super) fn stopped(&self, cause: io::Error) -> Error {
        let what = format!(
            "the recording ends here, and can be read this far; cannot write more to {}",
            self.destination
        );
        Error::Io { what, cause }
    }
}
