//! Objects in user space: binaries, the vDSO, and the code of just-in-time compilers.

mod file;
mod jit;
mod proc_maps;
mod runtime;
mod vdso;

use std::sync::{Arc, Mutex, MutexGuard};

use base::{BuildId, MachineId};
use bstr::BString;
use file::FileObject;
use hashbrown::HashMap;
use jit::{JitObject, PerfMapIndex};
pub use jit::{is_jit_memory, is_jitdump, may_hold_moved_text};
use runtime::RuntimeObject;
pub use runtime::{Language, RuntimeFunction};
pub use vdso::{COMPAT_VDSO, own_vdso, read_vdso};

use crate::context::Context;
use crate::embedded::{FirstMap, UserFiles};
use crate::map::{MapInfo, base_name};
pub use crate::object::NoRule;
use crate::object::{Object, ObjectKind, Placed};

/// What tells one mapped file from another.
#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    machine: MachineId,
    path: BString,
    build_id: Option<BuildId>,
    /// Without a build id, only this tells apart two files that had one path.
    inode: Option<u64>,
}

/// An object, and its contents under their own type.
struct Entry<T> {
    object: Arc<Object>,
    contents: Arc<T>,
}

#[derive(Default)]
struct Objects {
    files: HashMap<FileKey, Entry<FileObject>>,
    /// By pid.
    jits: HashMap<(MachineId, i32), Entry<JitObject>>,
    /// By the path that is shown.
    runtimes: HashMap<BString, Entry<RuntimeObject>>,
}

pub(crate) struct UserObjects {
    context: Arc<Context>,
    objects: Mutex<Objects>,
    perf_maps: PerfMapIndex,
}

impl UserObjects {
    pub fn new(context: Arc<Context>) -> UserObjects {
        UserObjects {
            context,
            objects: Mutex::default(),
            perf_maps: PerfMapIndex::default(),
        }
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().expect("no panic under the lock")
    }

    pub fn map(&self, map: &MapInfo<'_>) -> Placed {
        if let Some(function) = RuntimeFunction::of_map(map) {
            return self.place_runtime_function(map, &function);
        }
        if is_jitdump(map.path) {
            self.jit(map.machine, map.pid).contents.announce_dump(map);
        }

        let (object, bias) = if map.executable && is_jit_memory(map.path) {
            let jit = self.jit(map.machine, map.pid);
            jit.contents.announce_memory(map.start);
            (jit.object, 0)
        } else if map.path == b"[vdso]" {
            let name = vdso::name(self.context.recorded.arch, map.start);
            // Old kernels give its address as its offset.
            (self.file_object(map, ObjectKind::Vdso, name), map.start.0)
        } else {
            let kind = if is_jit_memory(map.path) || map.path.starts_with(b"[") {
                ObjectKind::Anonymous
            } else {
                ObjectKind::File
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

    fn place_runtime_function(&self, map: &MapInfo<'_>, function: &RuntimeFunction) -> Placed {
        let path = function.object_path();
        let mut objects = self.objects();
        let entry = objects.runtimes.entry(path.into()).or_insert_with(|| {
            let contents = Arc::new(RuntimeObject::default());
            let object = Arc::new(Object {
                id: self.context.next_object_id(),
                machine: map.machine,
                kind: ObjectKind::Runtime,
                path: path.into(),
                short_name: base_name(path).into(),
                first_map: FirstMap::of(map),
                embedded: None,
                contents: contents.clone(),
            });
            Entry { object, contents }
        });
        Placed {
            object: entry.object.clone(),
            start: map.start,
            end: map.end(),
            bias: map.start.0.wrapping_sub(entry.contents.add(function).0),
        }
    }

    fn file_object(&self, map: &MapInfo<'_>, kind: ObjectKind, path: &[u8]) -> Arc<Object> {
        let machine = map.machine;
        let build_id = map
            .build_id
            .or_else(|| self.context.listed_build_id(machine, path));
        let key = FileKey {
            machine,
            path: path.into(),
            build_id,
            inode: if build_id.is_none() {
                map.inode_number()
            } else {
                None
            },
        };
        let mut objects = self.objects();
        if let Some(known) = objects.files.get(&key) {
            return known.object.clone();
        }

        let contents = Arc::new(FileObject::new(self.context.clone(), kind, path, map));
        let first_map = FirstMap::of(map);
        let object = Arc::new(Object {
            id: self.context.next_object_id(),
            machine,
            kind,
            path: path.into(),
            short_name: base_name(path).into(),
            embedded: self
                .context
                .embedded
                .find(machine, path, build_id, &first_map),
            first_map,
            contents: contents.clone(),
        });
        objects.files.insert(
            key,
            Entry {
                object: object.clone(),
                contents,
            },
        );
        object
    }

    pub fn forget_unused(&self) {
        let mut objects = self.objects();
        objects
            .files
            .retain(|_, entry| Arc::strong_count(&entry.object) > 1);
        objects
            .jits
            .retain(|_, entry| Arc::strong_count(&entry.object) > 1);
    }

    pub fn jit_object(&self, machine: MachineId, pid: i32) -> Arc<Object> {
        self.jit(machine, pid).object
    }

    pub fn described_jit(&self, pid: i32) -> Option<Arc<Object>> {
        let is_known = self.objects().jits.contains_key(&(MachineId::HOST, pid));
        if !is_known && !self.perf_maps.has(&self.context, pid) {
            return None;
        }
        Some(self.jit_object(MachineId::HOST, pid))
    }

    fn jit(&self, machine: MachineId, pid: i32) -> Entry<JitObject> {
        let mut objects = self.objects();
        let entry = objects.jits.entry((machine, pid));
        let entry = entry.or_insert_with(|| self.new_jit(machine, pid));
        Entry {
            object: entry.object.clone(),
            contents: entry.contents.clone(),
        }
    }

    /// perf names a process's generated code after its map file, whatever describes it.
    fn new_jit(&self, machine: MachineId, pid: i32) -> Entry<JitObject> {
        let contents = Arc::new(JitObject::new(self.context.clone(), machine, pid));
        let object = Arc::new(Object {
            id: self.context.next_object_id(),
            machine,
            kind: ObjectKind::Jit,
            path: jit::map_path(pid),
            short_name: format!("[JIT] tid {pid}").into(),
            first_map: FirstMap::unrecorded(0..0),
            embedded: None,
            contents: contents.clone(),
        });
        Entry { object, contents }
    }

    /// What a recording must embed of its processes' files: those of JIT compilers, and the
    /// checksums of binaries that have no build id.
    pub fn files_to_embed(&self) -> UserFiles {
        let objects = self.objects();
        let mut embedded = UserFiles::default();
        for file in on_host(objects.files.values()) {
            file.embed_checksum(&mut embedded);
        }
        for jit in on_host(objects.jits.values()) {
            jit.embed_files(&mut embedded);
        }
        embedded
    }
}

/// The contents of the host's objects, in the order in which they were first mapped.
fn on_host<'a, T>(entries: impl Iterator<Item = &'a Entry<T>>) -> Vec<&'a T> {
    let mut entries: Vec<_> = entries.filter(|it| it.object.machine.is_host()).collect();
    entries.sort_by_key(|entry| entry.object.id);
    entries.into_iter().map(|entry| &*entry.contents).collect()
}
