//! Objects in the kernel: the core kernel, modules, BPF programs and trampolines.

mod compare;
mod core_kernel;
mod facts;
mod generated;
mod kcore;
mod list;
mod machine;
mod module;
mod names;
mod procfs;
mod running;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use base::{BuildId, MachineId, RuntimeAddress};
use bstr::BString;
pub use compare::{Comparison, Difference, compare};
use core_kernel::CoreKernel;
use facts::{ListedModule, ModuleMap};
use generated::{Generated, Unmapped};
use hashbrown::HashMap;
use machine::Kernel;
use module::Module;
use names::{in_brackets, reference_symbol, without_brackets};
pub use names::{is_core_kernel, module_name};
pub use running::{Running, SavedKcore};

pub use crate::cache::KERNEL_NAME;
pub use crate::captured::LoadedModule;
use crate::code::Position;
use crate::context::Context;
use crate::embedded::{FirstMap, Placement};
use crate::map::MapInfo;
use crate::object::{Contents, Object, ObjectKind, Placed, UNKNOWN_NAME};

const ENTRY_TRAMPOLINE: &[u8] = b"__entry_SYSCALL_64_trampoline";
const KSYMBOL_BPF: u16 = 1;

/// The kernels of the host and its guests.
pub(crate) struct Kernels {
    context: Arc<Context>,
    machines: Mutex<HashMap<MachineId, KernelObjects>>,
}

impl Kernels {
    pub fn new(context: Arc<Context>) -> Kernels {
        Kernels {
            context,
            machines: Mutex::default(),
        }
    }

    /// `work` runs under a lock, so it must load no file.
    fn with<T>(&self, id: MachineId, work: impl FnOnce(&mut KernelObjects) -> T) -> T {
        let mut machines = self.machines.lock().expect("no panic under the lock");
        let objects = machines
            .entry(id)
            .or_insert_with(|| KernelObjects::new(Kernel::new(self.context.clone(), id)));
        work(objects)
    }

    fn kernel(&self, id: MachineId) -> Arc<Kernel> {
        self.with(id, |objects| objects.kernel.clone())
    }

    pub fn add_build_id(&self, machine: MachineId, path: &[u8], build_id: BuildId) {
        let kernel = self.kernel(machine);
        let mut facts = kernel.facts();
        if is_core_kernel(path) {
            facts.build_id = Some(build_id);
            facts.listed_vmlinux = path.starts_with(b"/").then(|| path.into());
        } else if let Some(name) = module_name(path) {
            facts.listed_modules.insert(
                name,
                ListedModule {
                    path: path.into(),
                    build_id,
                },
            );
        }
    }

    /// The host kernel's placement, if the recording gave one.
    pub fn placement(&self) -> Option<Placement> {
        self.kernel(MachineId::HOST).facts().placement.clone()
    }

    pub fn map(&self, map: &MapInfo<'_>) -> Option<Placed> {
        let mut end = map.end();
        let mut bias = 0;
        let object = if let Some(reference) = reference_symbol(map.path) {
            // Under kptr_restrict perf writes a map of zeros, which stands for everything.
            if map.len == 0 && map.start.0 == 0 {
                end = RuntimeAddress(u64::MAX);
            }
            self.with(map.machine, |objects| objects.map_core(map, reference))
        } else if map.path == ENTRY_TRAMPOLINE {
            // Page-table isolation mapped one page of the kernel again for each CPU. The offset is
            // that page's address.
            bias = map.start.0.wrapping_sub(map.offset);
            self.with(map.machine, KernelObjects::core)
        } else if map.start.0 != 0 {
            let name = module_name(map.path)?;
            self.with(map.machine, |objects| objects.map_module(map, name))
        } else {
            return None;
        };
        Some(Placed {
            object,
            start: map.start,
            end,
            bias,
        })
    }

    pub fn symbol(
        &self,
        machine: MachineId,
        start: RuntimeAddress,
        len: u32,
        kind: u16,
        name: &[u8],
    ) -> Placed {
        let end = RuntimeAddress(start.0.saturating_add(len.into()));
        let kind = if kind == KSYMBOL_BPF {
            ObjectKind::Bpf
        } else {
            ObjectKind::Trampoline
        };
        let first_map = FirstMap {
            addresses: start.0..end.0,
            time: 0,
        };
        let object = self.with(machine, |objects| objects.generated(kind, name, first_map));
        Placed {
            object,
            start,
            end,
            bias: 0,
        }
    }

    /// An address that no record accounts for is code past `_etext`, code that was there before the
    /// recording began, or unknown. Even the last is an object, so that it can say why it has no
    /// names.
    pub fn gap(&self, id: MachineId, RuntimeAddress(address): RuntimeAddress) -> Arc<Object> {
        let core = self.with(id, KernelObjects::core);
        if let Some(embedded) = self.context.embedded.unmapped_object(id, address) {
            let range = embedded.first_map.addresses.clone();
            return self.with(id, |objects| objects.unrecorded(&embedded.path, range));
        }
        if core.function_at(Position(address), 0).is_some() {
            return core;
        }
        match self.kernel(id).listed_code_at(address) {
            Some((name, range)) => self.with(id, |objects| objects.unrecorded(&name, range)),
            None => self.with(id, KernelObjects::unmapped),
        }
    }
}

/// One machine's kernel, and those of its objects that no record gives a range.
struct KernelObjects {
    kernel: Arc<Kernel>,
    core: Option<Arc<Object>>,
    unmapped: Option<Arc<Object>>,
    /// By start.
    unrecorded: HashMap<u64, Arc<Object>>,
}

impl KernelObjects {
    fn new(kernel: Kernel) -> KernelObjects {
        KernelObjects {
            kernel: Arc::new(kernel),
            core: None,
            unmapped: None,
            unrecorded: HashMap::new(),
        }
    }

    fn map_core(&mut self, map: &MapInfo<'_>, reference: &[u8]) -> Arc<Object> {
        // Old versions of perf start the map anywhere, but the offset has always been the reference
        // symbol's address.
        let mut placement = None;
        if map.offset != 0 && !reference.is_empty() {
            placement = Some(Placement {
                reference: reference.into(),
                address: map.offset,
            });
        }

        let known = self.kernel.facts().placement.clone();
        let has_moved = known != placement && (known.is_some() || self.kernel.is_in_use());
        if has_moved && self.kernel.may_move() {
            *self = KernelObjects::new(self.kernel.placed_anew());
        }

        let mut facts = self.kernel.facts();
        facts.build_id = map.build_id.or(facts.build_id);
        facts.map_end = Some(map.end().0);
        facts.placement = if self.kernel.may_move() {
            placement
        } else {
            None
        };
        drop(facts);
        self.core()
    }

    fn core(&mut self) -> Arc<Object> {
        if let Some(core) = &self.core {
            return core.clone();
        }
        let name = match self.kernel.machine {
            MachineId::HOST => KERNEL_NAME.into(),
            MachineId::DEFAULT_GUEST => "[guest.kernel.kallsyms]".into(),
            MachineId(pid) => format!("[guest.kernel.kallsyms.{pid}]"),
        };
        let start = self
            .kernel
            .facts()
            .placement
            .as_ref()
            .map_or(0, |it| it.address);
        let first_map = FirstMap {
            addresses: start..start,
            time: 0,
        };
        let contents = CoreKernel::new(self.kernel.clone());
        let core = self.object(ObjectKind::Kernel, name.as_bytes(), first_map, contents);
        self.core.insert(Arc::new(core)).clone()
    }

    fn map_module(&self, map: &MapInfo<'_>, name: BString) -> Arc<Object> {
        let module = ModuleMap {
            name,
            path: map.path.into(),
            range: map.start.0..map.end().0,
            build_id: map.build_id,
        };
        self.kernel.facts().modules.push(module.clone());
        self.module(module, FirstMap::of(map))
    }

    fn module(&self, map: ModuleMap, first_map: FirstMap) -> Arc<Object> {
        let name = in_brackets(&map.name);
        let listed_path = self.kernel.facts().listed_path_of(&map);
        let contents = Module::new(self.kernel.clone(), map);
        let mut object = self.object(ObjectKind::Module, &name, first_map, contents);
        // perf shows a module's path only if the table of build ids has it.
        if let Some(path) = listed_path {
            object.path = path;
        }
        Arc::new(object)
    }

    fn generated(&self, kind: ObjectKind, name: &[u8], first_map: FirstMap) -> Arc<Object> {
        let range = first_map.addresses.clone();
        let contents = Generated::new(self.kernel.clone(), name.into(), range);
        Arc::new(self.object(kind, name, first_map, contents))
    }

    /// Code that only kallsyms knows. A module's name is in brackets.
    fn unrecorded(&mut self, name: &[u8], range: Range<u64>) -> Arc<Object> {
        let start = range.start;
        if let Some(known) = self.unrecorded.get(&start) {
            return known.clone();
        }
        let first_map = FirstMap::unrecorded(range.clone());
        let object = if let Some(module) = without_brackets(name) {
            let map = ModuleMap {
                name: module.into(),
                path: name.into(),
                range,
                build_id: None,
            };
            self.module(map, first_map)
        } else if name.starts_with(b"bpf_") {
            self.generated(ObjectKind::Bpf, name, first_map)
        } else {
            self.generated(ObjectKind::Trampoline, name, first_map)
        };
        self.unrecorded.insert(start, object.clone());
        object
    }

    fn unmapped(&mut self) -> Arc<Object> {
        if let Some(unmapped) = &self.unmapped {
            return unmapped.clone();
        }
        let contents = Unmapped {
            kernel: self.kernel.clone(),
            core: self.core(),
        };
        let first_map = FirstMap::unrecorded(0..0);
        let object = self.object(ObjectKind::Kernel, UNKNOWN_NAME, first_map, contents);
        self.unmapped.insert(Arc::new(object)).clone()
    }

    fn object(
        &self,
        kind: ObjectKind,
        name: &[u8],
        first_map: FirstMap,
        contents: impl Contents + 'static,
    ) -> Object {
        let context = &self.kernel.context;
        let machine = self.kernel.machine;
        Object {
            id: context.next_object_id(),
            machine,
            kind,
            path: name.into(),
            short_name: name.into(),
            embedded: context
                .embedded
                .find(machine, name, contents.build_id(), &first_map),
            first_map,
            contents: Arc::new(contents),
        }
    }
}
