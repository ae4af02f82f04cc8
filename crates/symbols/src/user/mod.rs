//! Objects in user space: binaries, the vDSO, and the code of just-in-time compilers.

mod file;
mod files;
mod jit;
mod proc_maps;
mod runtime;
mod vdso;
mod versions;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use base::MachineId;
use bstr::BString;
use files::Files;
use hashbrown::HashMap;
use jit::{JitObject, Program};
pub use jit::{is_jit_memory, is_jitdump, may_hold_moved_text};
use runtime::RuntimeObject;
pub use runtime::{Language, RuntimeFunction};
pub use vdso::{COMPAT_VDSO, own_vdso, read_vdso};

use crate::context::Context;
use crate::embedded::{FirstMap, UserFiles};
pub use crate::jit_runtime::JitRuntime;
use crate::map::{MapInfo, base_name};
pub use crate::object::NoRule;
use crate::object::{Object, ObjectKind, Placed};

/// An object, and its contents under their own type.
struct Entry<T> {
    object: Arc<Object>,
    contents: Arc<T>,
}

#[derive(Default)]
struct Objects {
    files: Files,
    jits: BTreeMap<Program, Entry<JitObject>>,
    /// For programs that have generated no code yet.
    jit_runtimes: BTreeMap<Program, JitRuntime>,
    /// By the path that is shown.
    runtimes: HashMap<BString, Entry<RuntimeObject>>,
}

pub(crate) struct UserObjects {
    context: Arc<Context>,
    objects: Mutex<Objects>,
}

impl UserObjects {
    pub fn new(context: Arc<Context>) -> UserObjects {
        UserObjects {
            context,
            objects: Mutex::default(),
        }
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().expect("no panic under the lock")
    }

    pub fn map(&self, map: &MapInfo<'_>, started: u64) -> Placed {
        let program = Program {
            machine: map.machine,
            pid: map.pid,
            started,
        };
        if let Some(function) = RuntimeFunction::of_map(map) {
            return self.place_runtime_function(map, &function);
        }
        if let Some(runtime) = JitRuntime::in_file(map.path) {
            self.note_jit_runtime(program, runtime);
        }
        if is_jitdump(map.path) {
            self.jit(program).contents.announce_dump(map);
        }

        let (object, bias) = if map.executable && is_jit_memory(map.path) {
            let jit = self.jit(program);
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

    fn note_jit_runtime(&self, program: Program, runtime: JitRuntime) {
        let mut objects = self.objects();
        match objects.jits.get(&program) {
            Some(jit) => jit.contents.announce_runtime(runtime),
            None => _ = objects.jit_runtimes.insert(program, runtime),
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
        self.objects().files.object(&self.context, map, kind, path)
    }

    pub fn forget_unused(&self) {
        let mut objects = self.objects();
        objects.files.forget_unused();
        objects
            .jits
            .retain(|_, entry| Arc::strong_count(&entry.object) > 1);
    }

    pub fn jit_object_at(&self, machine: MachineId, pid: i32, time: u64) -> Arc<Object> {
        let first = Program {
            machine,
            pid,
            started: 0,
        };
        let latest = Program {
            started: time,
            ..first
        };
        let known = self
            .objects()
            .jits
            .range(first..=latest)
            .next_back()
            .map(|(program, _)| *program);
        self.jit(known.unwrap_or(first)).object
    }

    pub fn described_jit(&self, pid: i32, started: u64) -> Option<Arc<Object>> {
        let program = Program {
            machine: MachineId::HOST,
            pid,
            started,
        };
        let is_known = self.objects().jits.contains_key(&program);
        if !is_known && !program.has_perf_map(&self.context) {
            return None;
        }
        Some(self.jit(program).object)
    }

    fn jit(&self, program: Program) -> Entry<JitObject> {
        let mut objects = self.objects();
        let runtime = objects.jit_runtimes.remove(&program);
        if !objects.jits.contains_key(&program) {
            let first = Program {
                started: 0,
                ..program
            };
            for (_, earlier) in objects.jits.range(first..program) {
                earlier.contents.note_successor();
            }
        }
        let entry = objects
            .jits
            .entry(program)
            .or_insert_with(|| self.new_jit(program));
        if let Some(runtime) = runtime {
            entry.contents.announce_runtime(runtime);
        }
        Entry {
            object: entry.object.clone(),
            contents: entry.contents.clone(),
        }
    }

    /// perf names a process's generated code after its map file, whatever describes it.
    fn new_jit(&self, program: Program) -> Entry<JitObject> {
        let contents = Arc::new(JitObject::new(self.context.clone(), program));
        let object = Arc::new(Object {
            id: self.context.next_object_id(),
            machine: program.machine,
            kind: ObjectKind::Jit,
            path: jit::map_path(program.pid),
            short_name: format!("[JIT] tid {}", program.pid).into(),
            first_map: FirstMap::unrecorded(0..0),
            embedded: None,
            contents: contents.clone(),
        });
        Entry { object, contents }
    }

    /// What a recording must embed of its processes' files: which version each binary was, and the
    /// files of JIT compilers that it lacks so far.
    pub fn files_to_embed(&self) -> UserFiles {
        let objects = self.objects();
        let mut embedded = UserFiles::default();
        objects.files.embed(&mut embedded);
        for (program, jit) in &objects.jits {
            if program.machine.is_host() {
                jit.contents.embed_files(&mut embedded);
            }
        }
        embedded
    }
}
