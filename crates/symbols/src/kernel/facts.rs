//! What a recording says of one kernel in one boot.

use std::ops::Range;

use base::BuildId;
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use objfile::kallsyms::ModuleSymbols;

use crate::embedded::Placement;

/// The smallest page of any architecture.
pub(super) const PAGE: u64 = 4096;

/// The first address after the page that holds `address`.
pub(super) fn page_end(address: u64) -> u64 {
    (address | (PAGE - 1)).saturating_add(1)
}

#[derive(Clone, Debug)]
pub(super) struct ModuleMap {
    pub name: BString,
    /// The file's path, or the name in brackets.
    pub path: BString,
    pub range: Range<u64>,
    pub build_id: Option<BuildId>,
}

impl ModuleMap {
    /// Whether it was built and installed with the kernel, so that the kernel's identity says
    /// something of its own.
    pub fn is_in_tree(&self) -> bool {
        self.path.contains_str("/modules/") && self.path.contains_str("/kernel/")
    }

    /// Whether all of the listed code lies in the map once it is moved by `shift`.
    pub fn encloses(&self, symbols: &ModuleSymbols, shift: u64) -> bool {
        // Old versions of perf end a map one byte early.
        let range = self.range.start..=self.range.end;
        symbols
            .code()
            .all(|symbol| range.contains(&symbol.address.wrapping_add(shift)))
    }
}

/// A module in the recording's table of build ids.
#[derive(Clone, Debug)]
pub(super) struct ListedModule {
    pub path: BString,
    pub build_id: BuildId,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub build_id: Option<BuildId>,
    pub placement: Option<Placement>,
    pub map_end: Option<u64>,
    pub modules: Vec<ModuleMap>,
    /// From the table of build ids.
    pub listed_vmlinux: Option<BString>,
    /// By name.
    pub listed_modules: HashMap<BString, ListedModule>,
}

impl Facts {
    pub fn build_id_of(&self, module: &ModuleMap) -> Option<BuildId> {
        module
            .build_id
            .or_else(|| Some(self.listed_modules.get(&module.name)?.build_id))
    }

    pub fn listed_path_of(&self, module: &ModuleMap) -> Option<BString> {
        Some(self.listed_modules.get(&module.name)?.path.clone())
    }

    /// Whether a map that ends at `end` reaches up to a module. It was then cut short, or stretched
    /// by a perf that knew no sizes.
    pub fn has_module_after(&self, end: u64) -> bool {
        self.modules
            .iter()
            .any(|module| module.range.start.wrapping_sub(end) <= 1)
    }
}
