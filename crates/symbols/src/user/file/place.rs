//! Where a mapped binary may be found.

use std::path::PathBuf;

use crate::trail::Source;

/// What speaks for a file before it is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The recording's archive has it for this path.
    Archived,
    /// A cache has it for this path, perhaps from another recording.
    CachedForPath,
    /// A cache has it under this build id, from another path.
    CachedElsewhere,
    AtPath,
}

pub(super) struct Place {
    pub path: PathBuf,
    pub standing: Standing,
}

impl Place {
    pub fn source(&self) -> Source {
        if self.standing == Standing::AtPath {
            Source::Binary
        } else {
            Source::Cache
        }
    }
}
