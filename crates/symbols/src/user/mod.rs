//! Objects in user space: binaries, the vDSO, and the code of just-in-time compilers.

mod binary;
mod debug_file;
mod debuginfod;
mod file;
mod jit;
mod kept;
mod names;
mod queries;
mod vdso;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use base::{BuildId, MachineId};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;

pub use debuginfod::{Debuginfod, Download};
pub use jit::{is_jit_memory, is_jitdump};
pub use queries::NoRule;
pub use vdso::{COMPAT_VDSO, own_vdso, read_vdso};

use crate::context::Context;
use crate::object::{Body, Contents, base_name};
use crate::{MapInfo, Object, ObjectKind, Placed, Symbolizer};
use file::FileObject;
use jit::JitObject;
use kept::Kept;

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

pub(crate) enum UserObject {
    File(Box<FileObject>),
    Jit(Box<JitObject>),
}

impl UserObject {
    pub fn contents(&self) -> &dyn Contents {
        match self {
            UserObject::File(file) => &**file,
            UserObject::Jit(jit) => &**jit,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// Without a build id, only the inode tells apart two files that had one path.
    File {
        path: BString,
        build_id: Option<BuildId>,
        inode: Option<u64>,
    },
    Jit {
        pid: i32,
    },
}

pub(crate) struct UserObjects {
    context: Arc<Context>,
    kept: Arc<Kept>,
    objects: Mutex<HashMap<(MachineId, Key), Arc<Object>>>,
}

impl UserObjects {
    pub fn new(context: Arc<Context>) -> UserObjects {
        UserObjects {
            kept: Arc::new(Kept::decode(&context.embedded.kept_user_files)),
            context,
            objects: Mutex::default(),
        }
    }

    pub fn map(&self, map: &MapInfo<'_>) -> Placed {
        if is_jitdump(map.path)
            && let Some(jit) = self.jit_object(map.machine, map.pid).jit()
        {
            jit.announce_dump(map);
        }
        let (object, bias) = if map.executable && is_jit_memory(map.path) {
            let object = self.jit_object(map.machine, map.pid);
            object.jit().inspect(|jit| jit.announce_memory(map.start));
            (object, 0)
        } else if map.path == b"[vdso]" {
            // Old kernels give its address as its offset.
            (
                self.file_object(
                    map,
                    ObjectKind::Vdso,
                    vdso::name(self.context.recorded.arch, map.start),
                ),
                map.start.0,
            )
        } else {
            let is_file = !is_jit_memory(map.path) && !map.path.starts_with(b"[");
            let kind = if is_file {
                ObjectKind::File
            } else {
                ObjectKind::Anonymous
            };
            (
                self.file_object(map, kind, map.path),
                map.start.0.wrapping_sub(map.offset),
            )
        };
        Placed {
            object,
            start: map.start,
            end: map.end(),
            bias,
        }
    }

    fn file_object(&self, map: &MapInfo<'_>, kind: ObjectKind, path: &[u8]) -> Arc<Object> {
        let build_id = map
            .build_id
            .or_else(|| self.context.listed_build_id(map.machine, path));
        let inode = map
            .inode
            .map(|(_, _, inode, _)| inode)
            .filter(|inode| *inode != 0);
        let key = Key::File {
            path: path.into(),
            build_id,
            inode: inode.filter(|_| build_id.is_none()),
        };
        self.object(map.machine, key, || {
            let file = FileObject::new(
                self.context.clone(),
                self.kept.clone(),
                kind,
                path,
                map,
                inode,
            );
            (
                kind,
                path.into(),
                base_name(path).into(),
                UserObject::File(Box::new(file)),
            )
        })
    }

    /// perf names a process's generated code after its map file, whatever describes it.
    fn jit_object(&self, machine: MachineId, pid: i32) -> Arc<Object> {
        self.object(machine, Key::Jit { pid }, || {
            let jit = JitObject::new(self.context.clone(), self.kept.clone(), machine, pid);
            (
                ObjectKind::Jit,
                jit::map_path(pid),
                format!("[JIT] tid {pid}").into(),
                UserObject::Jit(Box::new(jit)),
            )
        })
    }

    fn object(
        &self,
        machine: MachineId,
        key: Key,
        describe: impl FnOnce() -> (ObjectKind, BString, BString, UserObject),
    ) -> Arc<Object> {
        let create = || {
            let (kind, path, short_name, body) = describe();
            let id = self.context.next_object_id();
            Arc::new(Object {
                id,
                machine,
                kind,
                path,
                short_name,
                body: Body::User(body),
                origin: OnceLock::new(),
            })
        };
        self.objects
            .lock()
            .expect("no panic under the lock")
            .entry((machine, key))
            .or_insert_with(create)
            .clone()
    }
}

impl Symbolizer {
    /// The generated code of a process.
    pub fn jit_object(&self, machine: MachineId, pid: i32) -> Arc<Object> {
        self.user.jit_object(machine, pid)
    }

    /// What a recording must keep of its processes' files: those of JIT compilers, and the checksums of binaries
    /// that have no build id.
    pub fn kept_user_files(&self) -> Vec<u8> {
        let mut objects: Vec<_> = self
            .user
            .objects
            .lock()
            .expect("no panic under the lock")
            .values()
            .cloned()
            .collect();
        objects.sort_by_key(|object| object.id);
        let mut kept = Kept::default();
        for object in objects.iter().filter(|object| object.machine.is_host()) {
            object.file().inspect(|file| file.keep(&mut kept));
            object.jit().inspect(|jit| jit.keep(&mut kept));
        }
        kept.encode()
    }
}

/// The kernel marks the path of a file that was deleted before it was mapped or listed.
fn without_deleted_mark(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// A path as the process `pid` sees it, if that process may still run on this machine.
fn seen_by(context: &Context, machine: MachineId, pid: i32, path: &[u8]) -> Option<PathBuf> {
    let root = PathBuf::from(format!("/proc/{pid}/root"));
    let is_here = machine.is_host()
        && context.options.symfs.is_none()
        && context.host.metadata(&root).is_ok();
    is_here.then(|| root.join(as_path(path.trim_start_with(|character| character == '/'))))
}
