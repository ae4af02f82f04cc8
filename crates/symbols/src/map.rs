//! What a recording says of one mapping.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) use base::text::base_name;
use base::{BuildId, MachineId, RuntimeAddress};

/// One MMAP or MMAP2 record.
#[derive(Clone, Copy, Debug)]
pub struct MapInfo<'a> {
    pub machine: MachineId,
    pub pid: i32,
    pub start: RuntimeAddress,
    pub len: u64,
    pub offset: u64,
    pub path: &'a [u8],
    pub build_id: Option<BuildId>,
    /// The device's major and minor number, the inode and its generation.
    pub inode: Option<(u32, u32, u64, u64)>,
    pub executable: bool,
    pub time: u64,
}

impl MapInfo<'_> {
    pub fn end(&self) -> RuntimeAddress {
        RuntimeAddress(self.start.0.saturating_add(self.len))
    }

    /// `None` also for 0, which memory without a file has.
    pub(crate) fn inode_number(&self) -> Option<u64> {
        match self.inode? {
            (_, _, 0, _) => None,
            (_, _, number, _) => Some(number),
        }
    }
}

/// The rest of a path, with its last slash.
pub(crate) fn folder_of(path: &[u8]) -> &[u8] {
    &path[..path.len() - base_name(path).len()]
}

/// The kernel marks the path of a file that was deleted before it was mapped or listed.
pub(crate) fn without_deleted_mark(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// A recorded path without its leading slashes, to be joined to a root.
pub(crate) fn as_relative_path(path: &[u8]) -> &Path {
    let slashes = path.iter().take_while(|&&byte| byte == b'/').count();
    as_path(&path[slashes..])
}
