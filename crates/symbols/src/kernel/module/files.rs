//! `.ko` files: whether they are the recorded module's.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use base::text::printable;
use bstr::{BString, ByteSlice};
use objfile::elf::Elf;
use objfile::module::{PlacedModule, modinfo};

use super::Module;
use crate::evidence::Evidence;
use crate::gate::{Gate, Offer};
use crate::trail::{Need, Refusal, Source};

pub(super) struct ModuleFile {
    pub path: PathBuf,
    pub module: PlacedModule,
}

impl Module {
    /// The first file of this module that meets the need.
    pub(super) fn find_file(&self, need: Need) -> Option<ModuleFile> {
        let gate = self.gate(need);
        let recorded = self.recorded_file();
        let recorded = recorded.as_ref().map(|path| path.as_slice());
        self.kernel
            .search_module_files(&self.map.name, recorded, gate.build_id, |path| {
                match gate.admit(Source::ModuleFile, &path, self.offer_file(gate, &path)) {
                    Some(module) => ControlFlow::Break(ModuleFile { path, module }),
                    None => ControlFlow::Continue(()),
                }
            })
    }

    /// Where the recorded machine had the file, if its map or the table of build ids says.
    fn recorded_file(&self) -> Option<BString> {
        if self.map.path.starts_with(b"/") {
            return Some(self.map.path.clone());
        }
        self.kernel
            .facts()
            .listed_path_of(&self.map)
            .filter(|path| path.starts_with(b"/"))
    }

    fn offer_file(&self, gate: Gate, path: &Path) -> Result<Offer<PlacedModule>, Refusal> {
        let Offer {
            value: elf,
            mut evidence,
        } = gate.open_elf(path)?;
        let module = PlacedModule::new(elf, self.map.range.start, self.kernel.loader())?;
        check_has(&module, gate.need)?;
        if gate.build_id.is_none() {
            evidence = self.infer_identity(&module.elf)?;
        }
        if module
            .end()
            .is_some_and(|end| end.saturating_sub(1) > self.map.range.end)
        {
            return Err(Refusal::mismatch(
                "its code does not match the recorded map: it is too long",
            ));
        }
        Ok(Offer {
            value: module,
            evidence,
        })
    }

    /// Where perf read kcore, it recorded no build ids for modules.
    fn infer_identity(&self, elf: &Elf) -> Result<Evidence, Refusal> {
        if let Some(name) = modinfo(elf, "name")
            && name != self.map.name
        {
            let name = printable(&name);
            return Err(Refusal::mismatch(format!(
                "it is a different module, {name}"
            )));
        }
        if let Some(magic) = modinfo(elf, "vermagic")
            && let Some(built_for) = magic.split_str(" ").next()
            && let Some(release) = self.kernel.release()
            && built_for != release.as_bytes()
        {
            let other = printable(built_for);
            return Err(Refusal::mismatch(format!(
                "it was built for a different kernel, {other}"
            )));
        }
        match self.kernel.installed_is_recorded() {
            Some(false) => Err(Refusal::mismatch(
                "it is installed with another build of the kernel",
            )),
            Some(true) if self.map.is_in_tree() => Ok(Evidence::InstalledWithKernel),
            _ => Ok(Evidence::NoRecordedBuildId),
        }
    }
}

fn check_has(module: &PlacedModule, need: Need) -> Result<(), Refusal> {
    let lack = match need {
        Need::Names if module.end().is_none() => {
            "its code follows stubs whose size only the kernel's loader knew"
        }
        Need::Names if module.table().is_empty() => "it has no symbols",
        Need::Lines if !module.elf.has_dwarf() => "it has no debug information",
        Need::Code if !has_code(&module.elf) => "it holds only debug information",
        _ => return Ok(()),
    };
    Err(Refusal::lacking(lack))
}

fn has_code(elf: &Elf) -> bool {
    elf.sections
        .iter()
        .any(|it| it.is_code() && it.has_bytes() && it.size > 0)
}
