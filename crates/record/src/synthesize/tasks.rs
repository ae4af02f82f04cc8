//! Threads, their maps, and cgroups.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::file::{Bytes, open_regular};
use base::{BuildId, Diagnostic};
use hashbrown::HashMap;
use objfile::elf::Elf;
use perfdata::{AttrFlags, Body, Comm, CpuMode, FileIdentity, Mmap, Task};
use sys::procfs::{self, Mapping};

use super::Stream;

/// The very file behind a map, which need not be the one that its path leads to from here.
pub(crate) struct MappedFile {
    pub file: File,
    pub inode: u64,
    pub build_id: Option<BuildId>,
}

impl MappedFile {
    /// `neighbours` are other processes through whose root it may be seen, if its own has ended.
    pub fn open(map: &Mmap, neighbours: &[i32]) -> Option<MappedFile> {
        let pid = map.pid;
        let path = map.path.strip_suffix(b" (deleted)").unwrap_or(map.path);
        let path = Path::new(OsStr::from_bytes(path)).strip_prefix("/").ok()?;
        let under_root = |pid: &i32| PathBuf::from(format!("/proc/{pid}/root")).join(path);
        let own = [
            // This takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
            format!(
                "/proc/{pid}/map_files/{:x}-{:x}",
                map.start,
                map.start.wrapping_add(map.len)
            )
            .into(),
            under_root(&pid),
            Path::new("/").join(path),
            format!("/proc/{pid}/exe").into(),
        ];
        own.into_iter().chain(neighbours.iter().map(under_root)).find_map(|path| {
            let file = open_regular(&path).ok()?;
            let inode = file.metadata().ok()?.ino();
            // Devices are not compared: btrfs and overlayfs give `stat` another than they give a map.
            if matches!(map.identity, Some(FileIdentity::Inode { inode: mapped, .. }) if mapped != inode) {
                return None;
            }
            let build_id = Bytes::map(&file).ok().and_then(|bytes| Elf::parse(bytes).ok()?.build_id());
            map.build_id().is_none_or(|id| build_id == Some(id)).then_some(MappedFile { file, inode, build_id })
        })
    }
}

pub(crate) fn processes(
    stream: &mut Stream,
    pids: &[i32],
    with_maps: bool,
    notes: &mut Vec<Diagnostic>,
) {
    let mut build_ids = HashMap::new();
    let mut hidden = 0;
    for &pid in pids {
        let Some(status) = procfs::status(pid) else {
            continue;
        };
        let others = procfs::threads(pid).into_iter().filter(|&tid| tid != pid);
        let others = others.filter_map(|tid| Some((tid, pid, procfs::thread_name(tid)?)));
        for (tid, parent, name) in [(pid, status.parent, status.name)]
            .into_iter()
            .chain(others)
        {
            stream.push(&Body::Fork(Task {
                pid,
                parent_pid: parent,
                tid,
                parent_tid: parent,
                time: 0,
                synthesized: true,
            }));
            stream.push(&Body::Comm(Comm {
                pid,
                tid,
                name: &name,
                exec: false,
            }));
        }
        match with_maps.then(|| procfs::mappings(pid)) {
            Some(Ok(mappings)) => mappings
                .iter()
                .for_each(|mapping| map(stream, pid, mapping, &mut build_ids)),
            Some(Err(error)) => hidden += u64::from(error.kind() == ErrorKind::PermissionDenied),
            None => {}
        }
    }
    if hidden > 0 {
        let message = format!(
            "cannot read the maps of {hidden} of the processes, so their code will have no names"
        );
        notes.push(
            Diagnostic::warning(message).with_remedy("run ferf as root, or give it CAP_SYS_PTRACE"),
        );
    }
}

fn map(
    stream: &mut Stream,
    pid: i32,
    mapping: &Mapping,
    build_ids: &mut HashMap<(u32, u32, u64), Option<BuildId>>,
) {
    const SHARED: u32 = 1;
    const PRIVATE: u32 = 2;
    let &Mapping {
        start,
        end,
        major,
        minor,
        inode,
        executable,
        ..
    } = mapping;
    if !(executable || mapping.readable && stream.tracking.contains(AttrFlags::MMAP_DATA)) {
        return;
    }
    let is_anonymous = mapping.path.is_empty() || mapping.path.starts_with(b"[anon:");
    let mut map = Mmap {
        mode: CpuMode::User,
        pid,
        tid: pid,
        start,
        len: end - start,
        offset: mapping.offset,
        identity: Some(FileIdentity::Inode {
            major,
            minor,
            inode,
            generation: 0,
        }),
        executable,
        protection: u32::from(mapping.readable)
            | u32::from(mapping.writable) << 1
            | u32::from(executable) << 2,
        flags: if mapping.shared { SHARED } else { PRIVATE },
        path: if is_anonymous {
            b"//anon"
        } else {
            &mapping.path
        },
    };
    // perf takes maps for parts of one file only if they identify it alike, so data maps of a binary get the id too.
    // Of other data files, only those that start at the beginning could be binaries, and are looked into.
    if inode != 0 && stream.tracking.contains(AttrFlags::BUILD_ID) {
        let key = (major, minor, inode);
        if executable || mapping.offset == 0 && !mapping.shared {
            build_ids
                .entry(key)
                .or_insert_with(|| MappedFile::open(&map, &[])?.build_id);
        }
        if let Some(&id @ Some(_)) = build_ids.get(&key) {
            map.identity = Some(FileIdentity::BuildId(id));
        }
    }
    stream.push(&Body::Mmap(map));
}

/// A cgroup's id is the inode number of its folder.
pub(crate) fn cgroups(stream: &mut Stream) {
    let Some(mount) = procfs::cgroup_mount() else {
        return;
    };
    let mut pending = vec![PathBuf::new()];
    while let Some(name) = pending.pop() {
        let folder = mount.join(&name);
        if let Ok(metadata) = folder.metadata() {
            stream.push(&Body::Cgroup {
                id: metadata.ino(),
                path: Path::new("/").join(&name).as_os_str().as_bytes(),
            });
        }
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(folders.map(|entry| name.join(entry.file_name())));
    }
}
