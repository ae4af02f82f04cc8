//! One load of one module. It is placed on its own: modules move even where the kernel does not.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use base::{Arch, BuildId, LinkAddress};
use objfile::dwarf::DebugInfo;
use objfile::module::PlacedModule;
use objfile::{Symbol, SymbolTable};

use super::machine::{Kernel, ModuleMap};
use crate::gate::{Gate, Log};
use crate::object::Contents;
use crate::{Code, Function, Need, Position, Source, Trail};

pub(super) struct Module {
    pub kernel: Arc<Kernel>,
    pub map: ModuleMap,
    pub log: Log,
    listed: OnceLock<Option<SymbolTable>>,
    named_file: OnceLock<Option<(PathBuf, PlacedModule)>>,
    code_file: OnceLock<Option<(PathBuf, PlacedModule)>>,
    lines: OnceLock<Option<DebugInfo>>,
}

impl Module {
    pub fn new(kernel: Arc<Kernel>, map: ModuleMap) -> Module {
        let (log, listed, named_file, code_file, lines) = Default::default();
        Module {
            kernel,
            map,
            log,
            listed,
            named_file,
            code_file,
            lines,
        }
    }

    pub fn gate(&self, need: Need) -> Gate<'_> {
        Gate {
            build_id: self.build_id(),
            ..self.kernel.gate(&self.log, need)
        }
    }

    fn named_file(&self) -> Option<&PlacedModule> {
        let has_names = |module: &PlacedModule| match module.end() {
            None => Err("its code follows stubs whose size only the kernel's loader knew"),
            Some(_) if module.table().is_empty() => Err("it has no symbols"),
            Some(_) => Ok(()),
        };
        self.named_file
            .get_or_init(|| self.find_file(Need::Names, has_names))
            .as_ref()
            .map(|(_, module)| module)
    }

    /// A file with the right build id is surer than a list, which may be of another load. But the list has the
    /// addresses themselves, so it is surer than a file without a build id or with an estimated layout.
    fn prefers_file(&self) -> bool {
        self.build_id().is_some() && self.named_file().is_some_and(|file| !file.is_estimated())
    }

    fn listed(&self) -> Option<&SymbolTable> {
        self.listed.get_or_init(|| self.find_in_lists()).as_ref()
    }
}

fn function(symbol: Symbol<'_>) -> Function<'_> {
    Function {
        start: Position(symbol.start),
        size: symbol.size,
        name: symbol.name,
    }
}

impl Contents for Module {
    fn build_id(&self) -> Option<BuildId> {
        self.map
            .build_id
            .or_else(|| Some(self.kernel.facts().listed_modules.get(&self.map.name)?.1))
    }

    fn recorded_path(&self) -> Option<&[u8]> {
        Some(&self.map.path)
    }

    fn function_at(&self, Position(address): Position, _: u64) -> Option<Function<'_>> {
        let in_file = || self.named_file()?.find(address);
        let in_list = || self.listed()?.find(address);
        if self.prefers_file() {
            in_file().or_else(in_list)
        } else {
            in_list().or_else(in_file)
        }
        .map(function)
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let of_file = || Some(self.named_file()?.table());
        let table = if self.prefers_file() {
            of_file().or_else(|| self.listed())
        } else {
            self.listed().or_else(of_file)
        };
        table
            .iter()
            .flat_map(|table| table.iter())
            .map(function)
            .collect()
    }

    fn link_address(&self, Position(address): Position) -> Option<LinkAddress> {
        self.named_file()?.link_address(address)
    }

    fn lines_at(&self, Position(address): Position) -> Option<(&DebugInfo, LinkAddress)> {
        let load = || {
            let has_lines = |module: &PlacedModule| {
                module
                    .elf
                    .has_dwarf()
                    .then_some(())
                    .ok_or("it has no debug information")
            };
            let (_, module) = self.find_file(Need::Lines, has_lines)?;
            DebugInfo::relocated(module.elf.clone(), module.section_addresses())
        };
        self.lines
            .get_or_init(load)
            .as_ref()
            .map(|lines| (lines, LinkAddress(address)))
    }

    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        let range = range.start.0..range.end.0;
        let has_code = |module: &PlacedModule| {
            let has_bytes = module
                .elf
                .sections
                .iter()
                .any(|it| it.is_code() && it.has_bytes() && it.size > 0);
            has_bytes
                .then_some(())
                .ok_or("it holds only debug information")
        };
        let in_file = || {
            let (path, module) = self
                .code_file
                .get_or_init(|| self.find_file(Need::Code, has_code))
                .as_ref()?;
            Some(Code {
                bytes: module.code(range.clone())?,
                address: module.link_address(range.start)?,
                arch: module.elf.arch(),
                endian: module.elf.endian,
                thumb: module.elf.is_thumb_kernel(),
                source: Source::ModuleFile,
                path: path.clone(),
                may_be_patched: true,
                references: module.references(range.clone()).ok()?,
            })
        };
        in_file().or_else(|| self.kernel.code_in_kcore(&self.log, &range))
    }

    fn trail(&self) -> Trail {
        let (kallsyms, _) = self.kernel.flags();
        let root = if self.kernel.machine.is_host() {
            "--symfs"
        } else {
            "--guestmount"
        };
        let trail = self.log.trail(None);
        let stubs = match self.kernel.context.recorded.arch {
            Some(Arch::Arm64) if trail.accepted(Need::Names).is_some() => {
                "the loader's stubs before a module's first function have no name anywhere; for other code, "
            }
            _ => "",
        };
        let remedy = format!(
            "{stubs}pass {root} with the module's file, add the file with `ferf buildid-cache -a`, or pass {kallsyms} \
             with the /proc/kallsyms of the recorded boot"
        );
        Trail {
            remedy: Some(remedy),
            ..trail
        }
    }
}
