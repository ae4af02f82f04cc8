//! One load of one module. It is placed on its own: modules move even where the kernel does not.

mod files;
mod lists;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base::file::Bytes;
use base::{Arch, BuildId, LinkAddress};
use files::ModuleFile;
use objfile::dwarf::DebugInfo;
use objfile::module::{LinkedModule, PlacedModule};
use objfile::{Symbol, SymbolTable};

use super::core_kernel::CoreKernel;
use super::facts::ModuleMap;
use super::machine::{Flags, Kernel};
use crate::code::{Code, Function, Position, RunningCode};
use crate::gate::{Gate, Log};
use crate::object::Contents;
use crate::trail::{Need, Source, Trail};

pub(super) struct Module {
    kernel: Arc<Kernel>,
    map: ModuleMap,
    log: Log,
    listed: OnceLock<Option<SymbolTable>>,
    named_file: OnceLock<Option<ModuleFile>>,
    code_file: OnceLock<Option<ModuleFile>>,
    linked: OnceLock<Option<LinkedModule>>,
    lines: OnceLock<Option<DebugInfo>>,
}

impl Module {
    pub fn new(kernel: Arc<Kernel>, map: ModuleMap) -> Module {
        Module {
            kernel,
            map,
            log: Log::default(),
            listed: OnceLock::new(),
            named_file: OnceLock::new(),
            code_file: OnceLock::new(),
            linked: OnceLock::new(),
            lines: OnceLock::new(),
        }
    }

    fn gate(&self, need: Need) -> Gate<'_> {
        self.kernel.context.gate(&self.log, need, self.build_id())
    }

    fn named_file(&self) -> Option<&PlacedModule> {
        let file = self.named_file.get_or_init(|| self.find_file(Need::Names));
        Some(&file.as_ref()?.module)
    }

    fn listed(&self) -> Option<&SymbolTable> {
        self.listed.get_or_init(|| self.find_in_lists()).as_ref()
    }

    /// A file with the right build id is surer than a list, which may be of another load. But the
    /// list has the addresses themselves, so it is surer than a file without a build id or with an
    /// estimated layout.
    fn preferred_file(&self) -> Option<&PlacedModule> {
        self.build_id()?;
        self.named_file().filter(|file| !file.is_estimated())
    }

    fn load_lines(&self) -> Option<DebugInfo> {
        let module = self.find_file(Need::Lines)?.module;
        DebugInfo::relocated(module.elf.clone(), module.section_addresses())
    }

    fn code_file(&self) -> Option<&ModuleFile> {
        let file = self.code_file.get_or_init(|| self.find_file(Need::Code));
        file.as_ref()
    }

    fn code_in_file(&self, range: Range<u64>) -> Option<Code> {
        let file = self.code_file()?;
        Some(Code {
            references: file.module.references(range.clone()).ok()?,
            ..code_of(file, range.start, file.module.code(range)?)?
        })
    }

    fn link(&self) -> Option<LinkedModule> {
        let module = &self.code_file()?.module;
        let core = CoreKernel::new(self.kernel.clone());
        let exported = core.exported();
        module.link(|name| exported.get(name).copied()).ok()?
    }

    fn linked_code(&self, range: Range<u64>) -> Option<RunningCode> {
        let linked = self.linked.get_or_init(|| self.link()).as_ref()?;
        let bytes = linked.code(range.clone())?.to_vec();
        let code = code_of(self.code_file()?, range.start, bytes.into())?;
        RunningCode::patched(code, &linked.sites, range.start)
    }
}

fn code_of(file: &ModuleFile, address: u64, bytes: Bytes) -> Option<Code> {
    let ModuleFile { path, module } = file;
    Some(Code {
        bytes,
        address: module.link_address(address)?,
        arch: module.elf.arch(),
        endian: module.elf.endian,
        thumb: module.elf.is_thumb_kernel(),
        source: Source::ModuleFile,
        path: path.clone(),
        may_be_patched: true,
        references: Vec::new(),
    })
}

fn function(symbol: Symbol<'_>) -> Function<'_> {
    Function {
        start: Position(symbol.start),
        size: symbol.size,
        name: symbol.name,
    }
}

impl Contents for Module {
    fn trail(&self) -> Trail {
        let mut trail = self.log.trail(None);
        let has_names = trail.accepted(Need::Names).is_some();
        let stubs = if has_names && self.kernel.arch() == Some(Arch::Arm64) {
            "the loader's stubs before a module's first function have no name anywhere; for other \
             code, "
        } else {
            ""
        };
        let Flags { kallsyms, root, .. } = self.kernel.flags();
        trail.remedy = Some(format!(
            "{stubs}pass {root} with the module's file, add the file with `ferf buildid-cache -a`, \
             or pass {kallsyms} with the /proc/kallsyms of the recorded boot"
        ));
        trail
    }

    fn build_id(&self) -> Option<BuildId> {
        self.map
            .build_id
            .or_else(|| self.kernel.facts().build_id_of(&self.map))
    }

    fn recorded_path(&self) -> Option<&[u8]> {
        Some(&self.map.path)
    }

    fn function_at(&self, Position(address): Position, _: u64) -> Option<Function<'_>> {
        self.preferred_file()
            .and_then(|file| file.find(address))
            .or_else(|| self.listed()?.find(address))
            .or_else(|| self.named_file()?.find(address))
            .map(function)
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let table = self
            .preferred_file()
            .map(PlacedModule::table)
            .or_else(|| self.listed())
            .or_else(|| self.named_file().map(PlacedModule::table));
        table
            .into_iter()
            .flat_map(SymbolTable::iter)
            .map(function)
            .collect()
    }

    fn link_address(&self, Position(address): Position) -> Option<LinkAddress> {
        self.named_file()?.link_address(address)
    }

    fn lines_at(&self, Position(address): Position) -> Option<(&DebugInfo, LinkAddress)> {
        let lines = self.lines.get_or_init(|| self.load_lines()).as_ref()?;
        Some((lines, LinkAddress(address)))
    }

    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        let range = range.start.0..range.end.0;
        self.code_in_file(range.clone())
            .or_else(|| self.kernel.code_in_kcore(&self.log, &range))
    }

    fn running_code(&self, range: Range<Position>, _: u64) -> Option<RunningCode> {
        let range = range.start.0..range.end.0;
        match self.kernel.code_in_kcore(&self.log, &range) {
            Some(code) => Some(RunningCode::certain(code)),
            None => self.linked_code(range),
        }
    }
}
