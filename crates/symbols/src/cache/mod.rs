//! The build-id cache, in the layout of perf's `~/.debug`.
//!
//! An entry is the folder `PATH/BUILD-ID`, with a link to it at `.build-id/XX/REST`. Files are copied, never linked,
//! so overwriting the original changes nothing; they appear whole or not at all; and they are checked when used.

mod copies;
mod indexes;
mod upkeep;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use base::BuildId;
use base::file::{Bytes, open_regular};
pub use indexes::Indexes;
use objfile::elf::Elf;
pub(crate) use upkeep::children;
pub use upkeep::{Entry, Usage};

/// The kernel's name in recordings and in the cache.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";
/// Beside a saved kallsyms: the /proc/modules of its boot.
pub(crate) const MODULES_FILE: &str = "modules";
/// Beside a kallsyms that ferf saved: the build id of each module, and the kernel's under the name
/// `vmlinux`.
pub(crate) const BUILD_IDS_FILE: &str = "build-ids";
pub(crate) const KALLSYMS_COMPANIONS: [&str; 2] = [MODULES_FILE, BUILD_IDS_FILE];
/// Where distributions install debug files.
pub(crate) const DEBUG_ROOT: &str = "/usr/lib/debug";

const LINKS: &str = ".build-id";
pub(crate) const KCORES: &str = "[kernel.kcore]";
/// Files and folders that are still being written start with this.
const UNFINISHED: &str = ".ferf-";

/// The files that an entry may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Elf,
    Debug,
    Vdso,
    Kallsyms,
    /// The vmlinux that ferf made of a boot image.
    Image,
}

impl EntryKind {
    pub const ALL: [EntryKind; 5] = [
        EntryKind::Elf,
        EntryKind::Debug,
        EntryKind::Vdso,
        EntryKind::Kallsyms,
        EntryKind::Image,
    ];

    pub fn file_name(self) -> &'static str {
        match self {
            EntryKind::Elf => "elf",
            EntryKind::Debug => "debug",
            EntryKind::Vdso => "vdso",
            EntryKind::Kallsyms => "kallsyms",
            EntryKind::Image => "image",
        }
    }

    /// These are found by the kernel's name, since the link may lead to a vmlinux.
    pub(crate) fn is_filed_under_kernel(self) -> bool {
        matches!(self, EntryKind::Kallsyms | EntryKind::Image)
    }
}

/// Where distributions put the debug file of a build.
pub fn debug_file_by_id(id: &BuildId) -> String {
    let hex = id.to_string();
    format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", &hex[..2], &hex[2..])
}

/// The build id of the ELF file at `path`, if it is whole.
pub fn build_id_of(path: &Path) -> io::Result<BuildId> {
    build_id_in(&open_regular(path)?)
}

pub(crate) fn build_id_in(file: &File) -> io::Result<BuildId> {
    Elf::parse(Bytes::map(file)?)
        .map_err(io::Error::other)?
        .build_id()
        .ok_or_else(|| io::Error::other("it has no build id"))
}

/// Only its owner can read the file, since kernel addresses are a secret.
pub(crate) fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    fill_atomically(path, |file| file.write_all(content))
}

pub(crate) fn fill_atomically(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .tempfile_in(folder)?;
    fill(file.as_file_mut())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// A recorded path as a relative one that cannot leave the cache, or meet its links.
fn confined(path: &[u8]) -> PathBuf {
    let is_name = |part: &Component| matches!(part, Component::Normal(name) if *name != LINKS);
    let confined: PathBuf = Path::new(OsStr::from_bytes(path))
        .components()
        .filter(is_name)
        .collect();
    if confined.as_os_str().is_empty() {
        "[unknown]".into()
    } else {
        confined
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn new(root: PathBuf) -> Cache {
        Cache { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Relative to the root.
    pub(crate) fn link_name(id: &BuildId) -> PathBuf {
        let hex = id.to_string();
        Path::new(LINKS).join(&hex[..2]).join(&hex[2..])
    }

    /// Relative to the root.
    pub(crate) fn folder_name(path: &[u8], id: &BuildId) -> PathBuf {
        confined(path).join(id.to_string())
    }

    fn link(&self, id: &BuildId) -> PathBuf {
        self.root.join(Self::link_name(id))
    }

    /// Where the file lies, if there is one. Its content is checked by whoever uses it.
    pub fn find(&self, id: &BuildId, kind: EntryKind) -> Option<PathBuf> {
        let under_kernel = self
            .root
            .join(Self::folder_name(KERNEL_NAME.as_bytes(), id));
        let folders = kind
            .is_filed_under_kernel()
            .then(|| under_kernel.clone())
            .into_iter()
            .chain([self.link(id)]);
        // Before perf 4.8 an entry was the file itself.
        let old = match kind {
            EntryKind::Kallsyms => Some(under_kernel),
            EntryKind::Elf if !under_kernel.is_file() => Some(self.link(id)),
            _ => None,
        };
        folders
            .map(|folder| folder.join(kind.file_name()))
            .chain(old)
            .find(|path| path.is_file())
    }

    /// As `find`, for an ELF file that is whole and has that build id.
    pub fn find_valid(&self, id: &BuildId, kind: EntryKind) -> Option<PathBuf> {
        self.find(id, kind)
            .filter(|path| build_id_of(path).is_ok_and(|own| own.matches(id)))
    }

    /// Whether there is anything usable of this build.
    pub fn has(&self, id: &BuildId) -> bool {
        let shows_addresses = |path: PathBuf| {
            let text = open_regular(&path)
                .and_then(|file| Bytes::map(&file))
                .unwrap_or_default();
            objfile::kallsyms::address_of(&text, "_etext").is_some_and(|address| address != 0)
        };
        EntryKind::ALL.into_iter().any(|kind| match kind {
            EntryKind::Kallsyms => self.find(id, kind).is_some_and(shows_addresses),
            _ => self.find_valid(id, kind).is_some(),
        })
    }

    /// Replaces what is there.
    pub fn add_bytes(
        &self,
        path: &[u8],
        id: &BuildId,
        kind: EntryKind,
        content: &[u8],
    ) -> io::Result<PathBuf> {
        self.add(path, id, kind, |file| file.write_all(content))
    }

    pub(crate) fn add(
        &self,
        path: &[u8],
        id: &BuildId,
        kind: EntryKind,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let link = self.link(id);
        let leads_to_kernel =
            fs::read_link(&link).is_ok_and(|target| target.iter().any(|part| part == KERNEL_NAME));
        // A build has one link, so its files share one folder, whatever their paths.
        let shares = link.is_dir() && !kind.is_filed_under_kernel() && !leads_to_kernel;
        let name = Self::folder_name(path, id);
        let folder = if shares {
            link.clone()
        } else {
            self.root.join(&name)
        };
        if folder.is_file() {
            fs::remove_file(&folder)?;
        }
        let stored = folder.join(kind.file_name());
        fill_atomically(&stored, fill)?;
        if !shares && (!link.is_dir() || !kind.is_filed_under_kernel()) {
            let links = link.parent().ok_or(io::ErrorKind::InvalidInput)?;
            fs::create_dir_all(links)?;
            let target = Path::new("../..").join(name);
            let new = tempfile::Builder::new()
                .prefix(UNFINISHED)
                .make_in(links, |at| std::os::unix::fs::symlink(&target, at));
            new?.persist(&link).map_err(|error| error.error)?;
        }
        Ok(stored)
    }

    /// The folders that each hold a `kcore`, a `kallsyms` and a `modules` of this kernel, the newest first.
    pub fn saved_kcores(&self, id: &BuildId) -> Vec<PathBuf> {
        let mut folders = upkeep::children(&self.root.join(KCORES).join(id.to_string()));
        folders.reverse();
        folders
    }

    /// A new folder for a copy of kcore, which appears once `fill` has succeeded.
    pub(crate) fn add_kcore(
        &self,
        id: &BuildId,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let parent = self.root.join(KCORES).join(id.to_string());
        fs::create_dir_all(&parent)?;
        let unfinished = tempfile::Builder::new()
            .prefix(UNFINISHED)
            .tempdir_in(&parent)?;
        fill(unfinished.path())?;
        let now = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let folder = parent.join(format!("{:020}", now.as_nanos()));
        fs::rename(unfinished.path(), &folder)?;
        Ok(folder)
    }
}
