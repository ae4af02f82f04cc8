//! Objects in user space.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use base::{BuildId, FileOffset, LinkAddress, MachineId};
use bstr::BString;
use hashbrown::HashMap;
use objfile::elf::Elf;
use objfile::{Symbol, SymbolTable};

use crate::cache::EntryKind;
use crate::context::Context;
use crate::gate::{Gate, Log};
use crate::object::{Body, Contents, base_name};
use crate::{Code, Function, MapInfo, Need, Object, ObjectKind, Placed, Position, Source, SourceFrame, Trail};

type Key = (MachineId, BString, Option<BuildId>);

pub(crate) struct UserObjects {
    context: Arc<Context>,
    objects: Mutex<HashMap<Key, Arc<Object>>>,
}

impl UserObjects {
    pub fn new(context: Arc<Context>) -> UserObjects {
        UserObjects { context, objects: Mutex::default() }
    }

    pub fn map(&self, map: &MapInfo<'_>) -> Placed {
        let mut objects = self.objects.lock().expect("no panic under the lock");
        let object = objects.entry((map.machine, map.path.into(), map.build_id)).or_insert_with(|| {
            let body = UserObject {
                context: self.context.clone(),
                machine: map.machine,
                path: map.path.into(),
                mapped_build_id: map.build_id,
                log: Log::default(),
                names: OnceLock::new(),
            };
            Arc::new(Object {
                id: self.context.next_object_id(),
                machine: map.machine,
                kind: if map.path == b"[vdso]" { ObjectKind::Vdso } else { ObjectKind::File },
                path: map.path.into(),
                short_name: base_name(map.path).into(),
                origin: OnceLock::new(),
                body: Body::User(Box::new(body)),
            })
        });
        Placed { object: object.clone(), start: map.start, end: map.end(), bias: map.start.0.wrapping_sub(map.offset) }
    }
}

pub(crate) struct UserObject {
    context: Arc<Context>,
    machine: MachineId,
    path: BString,
    mapped_build_id: Option<BuildId>,
    log: Log,
    names: OnceLock<Option<(Elf, SymbolTable)>>,
}

impl UserObject {
    fn names(&self) -> Option<&(Elf, SymbolTable)> {
        let load = || {
            let (context, build_id) = (&self.context, self.build_id());
            let arch = context.recorded.arch;
            let gate = Gate { host: &*context.host, log: &self.log, need: Need::Names, build_id, arch };
            let cached = [EntryKind::Elf, EntryKind::Vdso].map(|kind| context.cached(build_id, kind)).concat();
            let at_path = context.rooted(self.machine, &self.path).map(|path| (Source::Binary, path));
            let mut candidates = cached.into_iter().map(|path| (Source::Cache, path)).chain(at_path);
            candidates.find_map(|(source, path)| {
                gate.admit_elf(source, &path, |elf| Ok(elf.symbol_table().map(|table| (elf, table))?))
            })
        };
        self.names.get_or_init(load).as_ref()
    }
}

fn function<'a>(elf: &Elf, symbol: Symbol<'a>) -> Option<Function<'a>> {
    let start = Position(elf.offset_of(LinkAddress(symbol.start))?.0);
    Some(Function { start, size: symbol.size, name: symbol.name })
}

impl Contents for UserObject {
    fn build_id(&self) -> Option<BuildId> {
        self.mapped_build_id.or_else(|| self.context.listed_build_id(self.machine, &self.path))
    }

    fn function_at(&self, position: Position, _: u64) -> Option<Function<'_>> {
        let (elf, table) = self.names()?;
        function(elf, table.find(self.link_address(position)?.0)?)
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let Some((elf, table)) = self.names() else { return Vec::new() };
        table.iter().filter_map(|symbol| function(elf, symbol)).collect()
    }

    fn link_address(&self, position: Position) -> Option<LinkAddress> {
        self.names()?.0.address_of(FileOffset(position.0))
    }

    fn source_frames(&self, _: Position) -> Vec<SourceFrame> {
        Vec::new()
    }

    fn code(&self, _: Range<Position>, _: u64) -> Option<Code> {
        None
    }

    fn trail(&self) -> Trail {
        self.log.trail(None)
    }
}
