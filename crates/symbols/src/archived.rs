//! The names of an archive's files that a build-id cache has no place for.

use std::fmt;
use std::path::{Component, PathBuf};

use crate::checksum::Checksum;
use crate::map::as_path;

pub(crate) const ARCHIVED_FILES: &str = "[files]";
pub(crate) const ARCHIVED_SOURCES: &str = "[sources]";

/// A file under [`ARCHIVED_FILES`]. Each is named after what it is checked against when it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ArchivedFile {
    /// The versions of the binaries, and the JIT files that the recording lacks.
    Index,
    /// One that has no build id, or not one of its own.
    Binary(Checksum),
    /// By the CRC in the link to it.
    DebugFile(u32),
    /// A `.dwo`, by the id of its unit.
    SplitUnit(u64),
    /// A `.dwp`, by the CRC of its binary's recorded path and build id.
    SplitPackage(u32),
}

impl fmt::Display for ArchivedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ArchivedFile::Index => f.write_str("index"),
            ArchivedFile::Binary(checksum) => write!(f, "{checksum}.elf"),
            ArchivedFile::DebugFile(crc) => write!(f, "{crc:08x}.debug"),
            ArchivedFile::SplitUnit(id) => write!(f, "{id:016x}.dwo"),
            ArchivedFile::SplitPackage(crc) => write!(f, "{crc:08x}.dwp"),
        }
    }
}

/// The name under [`ARCHIVED_SOURCES`] of the file that debug information calls `recorded`. It
/// cannot lead out of that folder.
pub(crate) fn source_name(recorded: &[u8]) -> PathBuf {
    let mut name = PathBuf::new();
    for component in as_path(recorded).components() {
        match component {
            Component::Normal(part) => name.push(part),
            Component::ParentDir => name.push("[parent]"),
            _ => {}
        }
    }
    name
}
