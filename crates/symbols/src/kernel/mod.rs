//! Objects in the kernel: the kernel proper, modules, BPF programs and trampolines.

mod chains;
mod compare;
mod generated;
mod images;
mod kcore;
mod lists;
mod machine;
mod module;
mod module_files;
mod module_lists;
mod proper;
mod refute;
mod running;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use base::{BuildId, MachineId, RuntimeAddress};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;

pub use self::compare::{Comparison, Difference, compare};
use self::generated::{Generated, Unmapped};
pub(crate) use self::lists::BUILD_IDS_FILE;
use self::machine::{Kernel, MAX_MOVES, ModuleMap};
use self::module::Module;
pub use self::module_files::module_name;
use self::proper::Proper;
pub use self::running::{LoadedModule, Running, SavedKcore};
use crate::context::Context;
use crate::embedded::NO_MAP;
use crate::object::{Body, Contents, Origin};
use crate::{MapInfo, Object, ObjectKind, Placed, Placement, Position};

/// The kernel's name in recordings and in the cache.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";
const ENTRY_TRAMPOLINE: &[u8] = b"__entry_SYSCALL_64_trampoline";
const KSYMBOL_BPF: u16 = 1;
const PAGE: u64 = 4096;

pub(crate) type KernelObject = Box<dyn Contents>;

/// Whether an entry of a recording's build ids, of those in the kernel, is the kernel's own. perf files it under
/// the path of a vmlinux where it found one.
pub fn is_kernel_proper(path: &[u8]) -> bool {
    split_kernel_name(path).is_some()
        || (module_name(path).is_none() && (path.contains(&b'/') || path.contains_str("vmlinu")))
}

/// `[kernel.kallsyms]_text` is the kernel's name and its reference symbol.
fn split_kernel_name(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_kernel = path.starts_with(b"[kernel.k") || path.starts_with(b"[guest.kernel.k");
    is_kernel.then(|| path.split_at(path.find_byte(b']').map_or(path.len(), |at| at + 1)))
}

/// One machine's kernel, and the objects that no record gives a range.
struct Machine {
    kernel: Arc<Kernel>,
    proper: Option<Arc<Object>>,
    unmapped: Option<Arc<Object>>,
    /// By start.
    found_in_gaps: HashMap<u64, Arc<Object>>,
}

pub(crate) struct Kernels {
    context: Arc<Context>,
    machines: Mutex<HashMap<MachineId, Machine>>,
}

impl Kernels {
    pub fn new(context: Arc<Context>) -> Kernels {
        Kernels {
            context,
            machines: Mutex::default(),
        }
    }

    fn with<T>(&self, id: MachineId, work: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machines: MutexGuard<_> = self.machines.lock().expect("no panic under the lock");
        work(
            machines
                .entry(id)
                .or_insert_with(|| Machine::new(Kernel::new(self.context.clone(), id))),
        )
    }

    pub fn add_build_id(&self, machine: MachineId, path: &[u8], id: BuildId) {
        self.with(machine, |machine| {
            let mut facts = machine.kernel.facts();
            if is_kernel_proper(path) {
                facts.build_id = Some(id);
                facts.listed_vmlinux = path.starts_with(b"/").then(|| path.into());
            } else if let Some(name) = module_name(path) {
                facts.listed_modules.insert(name, (path.into(), id));
            }
        });
    }

    /// The host kernel's placement, if the recording gave one.
    pub fn placement(&self) -> Option<Placement> {
        self.with(MachineId::HOST, |machine| {
            machine.kernel.facts().placement.clone()
        })
    }

    pub fn map(&self, map: &MapInfo<'_>) -> Option<Placed> {
        let placed = |object, bias| Placed {
            object,
            start: map.start,
            end: map.end(),
            bias,
        };
        if let Some((_, reference)) = split_kernel_name(map.path) {
            let placed = placed(self.map_proper(map, reference), 0);
            // Under kptr_restrict perf writes a map of zeros, which stands for everything.
            Some(if map.len == 0 && map.start.0 == 0 {
                Placed {
                    end: RuntimeAddress(u64::MAX),
                    ..placed
                }
            } else {
                placed
            })
        } else if map.path == ENTRY_TRAMPOLINE {
            // Page-table isolation mapped one page of the kernel again for each CPU. The offset is that page's address.
            let proper = self.with(map.machine, |machine| self.proper(machine));
            Some(placed(proper, map.start.0.wrapping_sub(map.offset)))
        } else if map.start.0 != 0 {
            Some(placed(self.map_module(map, module_name(map.path)?), 0))
        } else {
            None
        }
    }

    fn map_proper(&self, map: &MapInfo<'_>, reference: &[u8]) -> Arc<Object> {
        // Old versions of perf start the map anywhere, but the offset has always been the reference symbol's address.
        let placement = Placement {
            reference: reference.into(),
            address: map.offset,
        };
        let placement = (map.offset != 0 && !reference.is_empty()).then_some(placement);
        self.with(map.machine, |machine| {
            let known = machine.kernel.facts().placement.clone();
            let may_move = |machine: &Machine| machine.kernel.moves < MAX_MOVES;
            if known != placement
                && (known.is_some() || machine.kernel.is_in_use())
                && may_move(machine)
            {
                *machine = Machine::new(machine.kernel.placed_anew());
            }
            let mut facts = machine.kernel.facts();
            facts.build_id = map.build_id.or(facts.build_id);
            facts.map_end = Some(map.end().0);
            facts.placement = placement.filter(|_| may_move(machine));
            drop(facts);
            self.proper(machine)
        })
    }

    fn proper(&self, machine: &mut Machine) -> Arc<Object> {
        let kernel = &machine.kernel;
        let make = || {
            let name = match kernel.machine {
                MachineId::HOST => KERNEL_NAME.into(),
                MachineId::DEFAULT_GUEST => "[guest.kernel.kallsyms]".into(),
                MachineId(pid) => format!("[guest.kernel.kallsyms.{pid}]"),
            };
            let start = kernel
                .facts()
                .placement
                .as_ref()
                .map_or(0, |placement| placement.address);
            let names = (name.as_bytes(), name.as_bytes());
            self.object(
                kernel,
                ObjectKind::Kernel,
                names,
                (start..start, 0),
                Box::new(Proper::new(kernel.clone())),
            )
        };
        machine.proper.get_or_insert_with(make).clone()
    }

    fn map_module(&self, map: &MapInfo<'_>, name: BString) -> Arc<Object> {
        let kernel = self.with(map.machine, |machine| machine.kernel.clone());
        let module = ModuleMap {
            name,
            path: map.path.into(),
            range: map.start.0..map.end().0,
            build_id: map.build_id,
        };
        kernel.facts().modules.push(module.clone());
        self.module_object(&kernel, module, map.time)
    }

    fn module_object(&self, kernel: &Arc<Kernel>, module: ModuleMap, time: u64) -> Arc<Object> {
        let short_name = [b"[", &module.name[..], b"]"].concat();
        // perf shows a module's path only if the table of build ids has it.
        let listed = kernel
            .facts()
            .listed_modules
            .get(&module.name)
            .map(|(path, _)| path.to_vec());
        let names = (listed.as_deref().unwrap_or(&short_name), &short_name[..]);
        let origin = (module.range.clone(), time);
        self.object(
            kernel,
            ObjectKind::Module,
            names,
            origin,
            Box::new(Module::new(kernel.clone(), module)),
        )
    }

    pub fn symbol(
        &self,
        machine: MachineId,
        start: RuntimeAddress,
        len: u32,
        kind: u16,
        name: &[u8],
    ) -> Placed {
        let kernel = self.with(machine, |machine| machine.kernel.clone());
        let end = RuntimeAddress(start.0.saturating_add(len.into()));
        let kind = if kind == KSYMBOL_BPF {
            ObjectKind::Bpf
        } else {
            ObjectKind::Trampoline
        };
        Placed {
            object: self.generated(&kernel, kind, name, start.0..end.0, 0),
            start,
            end,
            bias: 0,
        }
    }

    fn generated(
        &self,
        kernel: &Arc<Kernel>,
        kind: ObjectKind,
        name: &[u8],
        range: Range<u64>,
        time: u64,
    ) -> Arc<Object> {
        let body = Box::new(Generated::new(kernel.clone(), name.into(), range.clone()));
        self.object(kernel, kind, (name, name), (range, time), body)
    }

    fn object(
        &self,
        kernel: &Kernel,
        kind: ObjectKind,
        (path, short_name): (&[u8], &[u8]),
        (mapped, time): (Range<u64>, u64),
        body: KernelObject,
    ) -> Arc<Object> {
        let carried = self.context.embedded.find(
            kernel.machine,
            short_name,
            body.build_id(),
            mapped.start,
            time,
        );
        Arc::new(Object {
            id: self.context.next_object_id(),
            machine: kernel.machine,
            kind,
            path: path.into(),
            short_name: short_name.into(),
            body: Body::Kernel(body),
            origin: OnceLock::from(Origin {
                mapped,
                time,
                carried,
            }),
        })
    }

    /// An address that no record accounts for is code past `_etext`, code that was there before the recording
    /// began, or unknown. Even the last is an object, so that it can say why it has no names.
    pub fn gap(
        &self,
        id: MachineId,
        RuntimeAddress(address): RuntimeAddress,
    ) -> Option<Arc<Object>> {
        let (kernel, proper) =
            self.with(id, |machine| (machine.kernel.clone(), self.proper(machine)));
        let remember = |start: u64, make: &dyn Fn() -> Arc<Object>| {
            Some(self.with(id, |machine| {
                machine
                    .found_in_gaps
                    .entry(start)
                    .or_insert_with(make)
                    .clone()
            }))
        };
        let unrecorded = |name: &[u8], range: Range<u64>| {
            remember(range.start, &|| match name
                .strip_prefix(b"[")
                .and_then(|name| name.strip_suffix(b"]"))
            {
                Some(module) => {
                    let map = ModuleMap {
                        name: module.into(),
                        path: name.into(),
                        range: range.clone(),
                        build_id: None,
                    };
                    self.module_object(&kernel, map, NO_MAP)
                }
                None => {
                    let kind = if name.starts_with(b"bpf_") {
                        ObjectKind::Bpf
                    } else {
                        ObjectKind::Trampoline
                    };
                    self.generated(&kernel, kind, name, range.clone(), NO_MAP)
                }
            })
        };
        if let Some(carried) = self.context.embedded.unmapped_object(id, address) {
            return unrecorded(&carried.path, carried.mapped.clone());
        }
        if proper.function_at(Position(address), 0).is_some() {
            return Some(proper);
        }
        if let Some((name, range)) = kernel.listed_code_at(address) {
            return unrecorded(&name, range);
        }
        let make = || {
            let body = Box::new(Unmapped::new(kernel.clone(), proper));
            self.object(
                &kernel,
                ObjectKind::Kernel,
                (b"[unknown]", b"[unknown]"),
                (0..0, NO_MAP),
                body,
            )
        };
        Some(self.with(id, |machine| {
            machine.unmapped.get_or_insert_with(make).clone()
        }))
    }
}

impl Machine {
    fn new(kernel: Kernel) -> Machine {
        Machine {
            kernel: Arc::new(kernel),
            proper: None,
            unmapped: None,
            found_in_gaps: HashMap::new(),
        }
    }
}
