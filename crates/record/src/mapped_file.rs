//! Opening the very file behind a map, which need not be the one that its path leads to from here.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::BuildId;
use base::file::{Bytes, open_regular};
use objfile::elf::Elf;
use perfdata::{FileIdentity, Mmap};

const RESERVED_DESCRIPTORS: u64 = 64;

pub(crate) struct MappedFile {
    pub file: File,
    pub inode: u64,
    pub build_id: Option<BuildId>,
}

impl MappedFile {
    /// If the map's process has ended, the file may still be seen through the roots of
    /// `other_pids`.
    pub fn open(map: &Mmap, other_pids: &[i32]) -> Option<MappedFile> {
        let path = map.path.strip_suffix(b" (deleted)").unwrap_or(map.path);
        let path = Path::new(OsStr::from_bytes(path)).strip_prefix("/").ok()?;
        let pid = map.pid;
        let end = map.start.wrapping_add(map.len);

        let mut candidates = vec![
            // This takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
            format!("/proc/{pid}/map_files/{:x}-{end:x}", map.start).into(),
            under_root(pid, path),
            Path::new("/").join(path),
            format!("/proc/{pid}/exe").into(),
        ];
        candidates.extend(other_pids.iter().map(|&other| under_root(other, path)));
        candidates
            .iter()
            .find_map(|path| MappedFile::open_if_same(path, map))
    }

    fn open_if_same(path: &Path, map: &Mmap) -> Option<MappedFile> {
        let file = open_regular(path).ok()?;
        let inode = file.metadata().ok()?.ino();
        // Devices are not compared: btrfs and overlayfs give `stat` another than they give a map.
        if let Some(FileIdentity::Inode { inode: mapped, .. }) = map.identity
            && mapped != inode
        {
            return None;
        }

        let build_id = build_id_of(&file);
        if map.build_id().is_some() && map.build_id() != build_id {
            return None;
        }
        Some(MappedFile {
            file,
            inode,
            build_id,
        })
    }
}

fn under_root(pid: i32, path: &Path) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}/root")).join(path)
}

fn build_id_of(file: &File) -> Option<BuildId> {
    Elf::parse(Bytes::map(file).ok()?).ok()?.build_id()
}

/// Whether a file that was just opened may stay open. Whatever else the recorder does needs
/// descriptors too, and a new one has the lowest free number.
pub(crate) fn may_hold(file: &File) -> bool {
    let limit = sys::process::open_files_limit().unwrap_or(u64::MAX);
    let reserve = (limit / 4).max(RESERVED_DESCRIPTORS).min(limit / 2);
    (file.as_raw_fd() as u64) < limit - reserve
}
