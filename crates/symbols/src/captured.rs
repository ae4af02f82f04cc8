//! What the recorder holds on to, because it may be gone by the time that samples are named.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use base::BuildId;
use base::file::{Bytes, open_regular};
use bstr::{BStr, BString};
use hashbrown::HashMap;
use objfile::elf::Elf;
use objfile::kallsyms::ModuleSymbols;

use crate::identity::{Fingerprint, Version};
use crate::trail::Refusal;

/// One version of a file, as the recorder has it. Its path may be gone or mean something else by
/// now.
#[derive(Clone, Debug)]
pub struct CapturedFile {
    /// As in the map's record. For a perf map file, `/tmp/perf-PID.map` with the pid as recorded.
    pub path: BString,
    pub build_id: Option<BuildId>,
    pub inode: Option<u64>,
    pub content: Captured,
    /// For a binary, the times of the maps that are of this version. For a JIT file, the life of
    /// the program that wrote it.
    pub during: Range<u64>,
    /// For a perf map file, its length at some times, in order.
    pub growth: Vec<(u64, u64)>,
}

#[derive(Clone, Debug)]
pub enum Captured {
    /// It can be read here, on this machine.
    Open(PathBuf),
    Copy(Bytes),
    /// What is at its path is known to be another file: a later one, or for a perf map an earlier one.
    Lost,
}

impl CapturedFile {
    pub const ALWAYS: Range<u64> = 0..u64::MAX;

    /// An inode that either side lacks speaks for nothing.
    pub(crate) fn may_have_inode(&self, inode: Option<u64>) -> bool {
        self.inode.is_none() || inode.is_none() || self.inode == inode
    }

    pub(crate) fn is_lost(&self) -> bool {
        matches!(self.content, Captured::Lost)
    }

    /// The content as a file, which is temporary for a copy.
    pub fn open(&self) -> io::Result<File> {
        match &self.content {
            Captured::Open(local) => open_regular(local),
            Captured::Copy(bytes) => temporary_file_of(bytes),
            Captured::Lost => Err(io::Error::other("it was overwritten")),
        }
    }

    pub(crate) fn bytes(&self) -> io::Result<Bytes> {
        match &self.content {
            Captured::Copy(bytes) => Ok(bytes.clone()),
            _ => Bytes::map(&self.open()?),
        }
    }

    pub(crate) fn elf(&self) -> Result<Elf, Refusal> {
        Ok(Elf::parse(self.bytes()?)?)
    }

    fn version(&self) -> Version {
        match self.bytes() {
            Ok(bytes) => Version::Known(Fingerprint::of_bytes(bytes)),
            Err(_) => Version::Overwritten,
        }
    }
}

pub(crate) fn temporary_file_of(bytes: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    Ok(file)
}

struct Held {
    file: Arc<CapturedFile>,
    /// Worked out when it is first asked for.
    version: OnceLock<Version>,
}

/// The captured files, by path.
pub(crate) struct CapturedFiles(HashMap<BString, Vec<Held>>);

impl CapturedFiles {
    pub fn new(files: Vec<CapturedFile>) -> CapturedFiles {
        let mut by_path: HashMap<BString, Vec<Held>> = HashMap::new();
        for file in files {
            let versions = by_path.entry(file.path.clone()).or_default();
            versions.push(Held {
                file: Arc::new(file),
                version: OnceLock::new(),
            });
        }
        CapturedFiles(by_path)
    }

    fn held_at(&self, path: &[u8]) -> &[Held] {
        self.0.get(BStr::new(path)).map_or(&[], Vec::as_slice)
    }

    pub fn at(&self, path: &[u8]) -> impl Iterator<Item = &Arc<CapturedFile>> + use<'_> {
        self.held_at(path).iter().map(|held| &held.file)
    }

    pub fn version_of(&self, file: &Arc<CapturedFile>) -> Version {
        let mut versions = self.held_at(&file.path).iter();
        match versions.find(|held| Arc::ptr_eq(&held.file, file)) {
            Some(held) => *held.version.get_or_init(|| file.version()),
            None => file.version(),
        }
    }
}

/// A module's symbols as the kernel listed them while it was loaded.
#[derive(Clone, Debug)]
pub struct LoadedModule {
    pub(crate) symbols: ModuleSymbols,
    pub(crate) build_id: Option<BuildId>,
}
