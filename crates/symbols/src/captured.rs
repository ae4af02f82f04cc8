//! What the recorder holds on to, because it may be gone by the time that samples are named.

use std::path::PathBuf;

use base::BuildId;
use bstr::BString;
use objfile::kallsyms::ModuleSymbols;

/// A file that the recorder holds open, because its path may be gone or mean something else by now.
#[derive(Clone, Debug)]
pub struct CapturedFile {
    /// As in the map's record. For a perf map file, `/tmp/perf-PID.map` with the pid as recorded.
    pub path: BString,
    pub build_id: Option<BuildId>,
    pub inode: Option<u64>,
    /// Where it can be read now.
    pub local: PathBuf,
    /// For a perf map file, its length at some times, in order.
    pub growth: Vec<(u64, u64)>,
}

impl CapturedFile {
    /// Whether this is the file of a map. An inode that either side lacks speaks for nothing.
    pub(crate) fn is_at(&self, path: &[u8], inode: Option<u64>) -> bool {
        let is_other_inode = matches!((self.inode, inode), (Some(own), Some(it)) if own != it);
        self.path == path && !is_other_inode
    }
}

/// A module's symbols as the kernel listed them while it was loaded.
#[derive(Clone, Debug)]
pub struct LoadedModule {
    pub(crate) symbols: ModuleSymbols,
    pub(crate) build_id: Option<BuildId>,
}
