//! Threads, their maps, and cgroups.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::{BuildId, Diagnostic, Endian};
use hashbrown::HashMap;
use perfdata::{AttrFlags, Body, Comm, CpuMode, FileIdentity, Mmap, SampleId, Sink, Task, Words};
use sys::procfs::{self, Mapping};

use super::Stream;
use crate::mapped_file::MappedFile;

const MAP_SHARED: u32 = 1;
const MAP_PRIVATE: u32 = 2;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Inode {
    major: u32,
    minor: u32,
    number: u64,
}

/// The files that were looked into already.
pub(crate) type BuildIds = HashMap<Inode, Option<BuildId>>;

pub(crate) fn processes(
    stream: &mut Stream,
    pids: &[i32],
    with_maps: bool,
    notes: &mut Vec<Diagnostic>,
) {
    let mut build_ids = BuildIds::new();
    let mut hidden = 0;
    for &pid in pids {
        let Some(status) = procfs::status(pid) else {
            continue;
        };
        thread(stream, pid, pid, status.parent, &status.name);
        for tid in procfs::threads(pid) {
            if tid != pid
                && let Some(name) = procfs::thread_name(tid)
            {
                thread(stream, pid, tid, pid, &name);
            }
        }

        if !with_maps {
            continue;
        }
        match procfs::mappings(pid) {
            Ok(mappings) => {
                for mapping in &mappings {
                    map(stream, pid, mapping, SampleId::default(), &mut build_ids);
                }
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => hidden += 1,
            Err(_) => {}
        }
    }

    if hidden > 0 {
        let message = format!(
            "cannot read the maps of {hidden} of the processes, so their code will have no names"
        );
        let remedy = "run ferf as root, or give it CAP_SYS_PTRACE";
        notes.push(Diagnostic::warning(message).with_remedy(remedy));
    }
}

fn thread(stream: &mut Stream, pid: i32, tid: i32, parent: i32, name: &[u8]) {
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
        name,
        exec: false,
    }));
    namespaces(stream, pid, tid);
}

/// If the kernel is asked for those of new threads. One that this kernel lacks is all zeros.
pub(crate) fn namespaces(stream: &mut Stream, pid: i32, tid: i32) {
    if !stream.tracking.contains(AttrFlags::NAMESPACES) {
        return;
    }
    let mut links = Vec::new();
    for name in Body::NAMESPACES {
        let link = std::fs::metadata(format!("/proc/{pid}/task/{tid}/ns/{name}"));
        let words = link.map_or([0, 0], |link| [link.dev(), link.ino()]);
        Sink::new(&mut links, Endian::NATIVE).words(words);
    }
    let links = Words::new(&links, Endian::NATIVE);
    stream.push(&Body::Namespaces { pid, tid, links });
}

pub(crate) fn map(
    stream: &mut Stream,
    pid: i32,
    mapping: &Mapping,
    id: SampleId,
    build_ids: &mut BuildIds,
) {
    let is_wanted_data = mapping.readable && stream.tracking.contains(AttrFlags::MMAP_DATA);
    if !mapping.executable && !is_wanted_data {
        return;
    }
    let mut map = map_record(pid, mapping);

    // perf takes maps for parts of one file only if they identify it alike, so the data maps of a
    // binary get its id too. Of other data files, only those that are mapped from their start
    // could be binaries, and are looked into.
    if mapping.inode != 0 && stream.tracking.contains(AttrFlags::BUILD_ID) {
        let inode = Inode {
            major: mapping.major,
            minor: mapping.minor,
            number: mapping.inode,
        };
        let may_be_binary = mapping.executable || mapping.offset == 0 && !mapping.shared;
        let build_id = if may_be_binary {
            *build_ids
                .entry(inode)
                .or_insert_with(|| MappedFile::open(&map, &[])?.build_id)
        } else {
            build_ids.get(&inode).copied().flatten()
        };
        if build_id.is_some() {
            map.identity = Some(FileIdentity::BuildId(build_id));
        }
    }
    stream.push_with(&Body::Mmap(map), id);
}

pub(crate) fn map_record(pid: i32, mapping: &Mapping) -> Mmap<'_> {
    let is_anonymous = mapping.path.is_empty() || mapping.path.starts_with(b"[anon:");
    Mmap {
        mode: CpuMode::User,
        pid,
        tid: pid,
        start: mapping.start,
        len: mapping.end - mapping.start,
        offset: mapping.offset,
        identity: Some(FileIdentity::Inode {
            major: mapping.major,
            minor: mapping.minor,
            inode: mapping.inode,
            generation: 0,
        }),
        executable: mapping.executable,
        protection: u32::from(mapping.readable)
            | u32::from(mapping.writable) << 1
            | u32::from(mapping.executable) << 2,
        flags: if mapping.shared {
            MAP_SHARED
        } else {
            MAP_PRIVATE
        },
        path: if is_anonymous {
            b"//anon"
        } else {
            &mapping.path
        },
    }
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
