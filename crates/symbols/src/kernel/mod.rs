//! Objects in the kernel.

use std::ops::Range;
use std::sync::Arc;

use base::{BuildId, LinkAddress, MachineId, RuntimeAddress};

use crate::context::Context;
use crate::object::{Body, Contents};
use crate::{Code, Function, MapInfo, Object, ObjectKind, Placed, Position, SourceFrame, Trail};

pub(crate) struct Kernels {
    context: Arc<Context>,
}

impl Kernels {
    pub fn new(context: Arc<Context>) -> Kernels {
        Kernels { context }
    }

    pub fn add_build_id(&self, _: MachineId, _: &[u8], _: BuildId) {}

    fn place(&self, machine: MachineId, kind: ObjectKind, name: &[u8], range: Range<RuntimeAddress>) -> Placed {
        let (id, body) = (self.context.next_object_id(), Body::Kernel(KernelObject));
        let object = Arc::new(Object {
            id,
            machine,
            kind,
            path: name.into(),
            short_name: name.into(),
            body,
            origin: Default::default(),
        });
        Placed { object, start: range.start, end: range.end, bias: 0 }
    }

    pub fn map(&self, map: &MapInfo<'_>) -> Option<Placed> {
        let core = b"[kernel.kallsyms]";
        let (kind, name) =
            if map.path.starts_with(core) { (ObjectKind::Kernel, &core[..]) } else { (ObjectKind::Module, map.path) };
        Some(self.place(map.machine, kind, name, map.start..map.end()))
    }

    pub fn symbol(&self, machine: MachineId, start: RuntimeAddress, len: u32, _: u16, name: &[u8]) -> Placed {
        self.place(machine, ObjectKind::Bpf, name, start..RuntimeAddress(start.0.saturating_add(len.into())))
    }

    pub fn gap(&self, _: MachineId, _: RuntimeAddress) -> Option<Arc<Object>> {
        None
    }
}

pub(crate) struct KernelObject;

impl Contents for KernelObject {
    fn build_id(&self) -> Option<BuildId> {
        None
    }

    fn function_at(&self, _: Position, _: u64) -> Option<Function<'_>> {
        None
    }

    fn functions(&self) -> Vec<Function<'_>> {
        Vec::new()
    }

    fn link_address(&self, _: Position) -> Option<LinkAddress> {
        None
    }

    fn source_frames(&self, _: Position) -> Vec<SourceFrame> {
        Vec::new()
    }

    fn code(&self, _: Range<Position>, _: u64) -> Option<Code> {
        None
    }

    fn trail(&self) -> Trail {
        Trail::default()
    }
}
