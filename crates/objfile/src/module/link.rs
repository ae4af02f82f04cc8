//! A module's code with its branches linked, as the kernel's loader leaves it.

use std::ops::Range;

use base::Arch;

use super::PlacedModule;
use crate::Result;
use crate::elf::{Relocation, Section, SymbolSection};
use crate::patches::{self, Alternatives, Patch, PatchSite, PatchSites};

const X86_RELATIVE: [u32; 2] = [2, 4];
const ARM64_BRANCHES: [u32; 2] = [282, 283];
const ARM64_SHORT_BRANCHES: [u32; 2] = [279, 280];
const ARM64_PAGE_ADDRESSES: [u32; 2] = [275, 276];
/// Past this distance, the loader sends a branch through a stub of its own.
const ARM64_REACH: i64 = 128 << 20;
const ARM64_ALTERNATIVES: Alternatives = Alternatives {
    section: ".altinstructions",
    entry_size: 12,
    size_offset: 10,
};

/// Only branches are linked: other operands do not change the path through the code.
pub struct LinkedModule {
    /// Each with its runtime address.
    sections: Vec<(u64, Vec<u8>)>,
    /// What the kernel patches, and the branches whose target is not known.
    pub sites: PatchSites,
}

impl LinkedModule {
    /// `None` unless one section has all of `range`.
    pub fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        let size = usize::try_from(range.end.checked_sub(range.start)?).ok()?;
        self.code_from(range.start)?.get(..size)
    }

    fn code_from(&self, address: u64) -> Option<&[u8]> {
        self.sections.iter().find_map(|(start, bytes)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            bytes.get(offset..).filter(|rest| !rest.is_empty())
        })
    }
}

struct Linker<'a, F> {
    module: &'a PlacedModule,
    arch: Arch,
    symbols: SymbolSection,
    exported: F,
    sites: Vec<PatchSite>,
}

impl PlacedModule {
    /// `exported` gives the address of a function outside the module. `None` for an architecture
    /// other than x86-64 and arm64, and for a file without symbols.
    pub fn link(&self, exported: impl Fn(&[u8]) -> Option<u64>) -> Result<Option<LinkedModule>> {
        let Some(arch @ (Arch::X86_64 | Arch::Arm64)) = self.elf.arch() else {
            return Ok(None);
        };
        let Some(symbols) = self.elf.symtab()? else {
            return Ok(None);
        };
        let mut linker = Linker {
            module: self,
            arch,
            symbols,
            exported,
            sites: Vec::new(),
        };

        let mut linked = LinkedModule {
            sections: Vec::new(),
            sites: PatchSites::default(),
        };
        for (section, start) in self.placed() {
            let mut code = self.elf.data(section)?.to_vec();
            for relocation in self.elf.relocations_for(section)? {
                match arch {
                    Arch::X86_64 => linker.link_x86(&relocation, start, &mut code),
                    _ => linker.link_arm64(&relocation, start, &mut code),
                };
            }
            if section.is_named(".static_call.text") {
                linker.add_unknown(start, code.len());
            }
            linked.sections.push((start, code));
        }
        linker.add_static_keys(&linked)?;
        linker.add_alternatives(&linked)?;
        linked.sites = PatchSites::new(linker.sites);
        Ok(Some(linked))
    }
}

impl<F: Fn(&[u8]) -> Option<u64>> Linker<'_, F> {
    fn add_unknown(&mut self, start: u64, size: usize) {
        for offset in (0..size).step_by(u8::MAX.into()) {
            let part = (size - offset).min(u8::MAX.into()) as u8;
            self.sites
                .push(PatchSite::unknown(start.wrapping_add(offset as u64), part));
        }
    }

    /// The runtime address of a relocation's symbol, plus its addend.
    fn target(&self, relocation: &Relocation) -> Option<u64> {
        let symbol = self.symbols.get(relocation.symbol as usize)?;
        let address = match self.module.elf.section_of(&symbol) {
            Some(section) => {
                self.module.layout.addresses[section.index]?.wrapping_add(symbol.value)
            }
            None => (self.exported)(self.symbols.name(&symbol))?,
        };
        Some(address.wrapping_add_signed(relocation.addend?))
    }

    fn patch_of(&self, relocation: &Relocation) -> Option<Patch> {
        let symbol = self.symbols.get(relocation.symbol as usize)?;
        Patch::of_branch_to(self.symbols.name(&symbol))
    }

    fn link_x86(&mut self, relocation: &Relocation, start: u64, code: &mut [u8]) -> Option<()> {
        if !X86_RELATIVE.contains(&relocation.kind) {
            return None;
        }
        let offset = usize::try_from(relocation.offset).ok()?;
        let instruction = patches::is_branch_operand(code, offset)?;
        let place = start.wrapping_add(relocation.offset);
        match (self.patch_of(relocation), self.target(relocation)) {
            (Some(Patch::NoOperation), _) => self.sites.push(PatchSite {
                start: place.wrapping_sub(1),
                size: 5,
                patch: Patch::NoOperation,
            }),
            (None, Some(target)) => {
                let distance = target.wrapping_sub(place) as u32;
                *code.get_mut(offset..)?.first_chunk_mut()? = distance.to_le_bytes();
            }
            _ => self.add_unknown(
                start.wrapping_add(instruction.start as u64),
                instruction.len(),
            ),
        }
        Some(())
    }

    fn link_arm64(&mut self, relocation: &Relocation, start: u64, code: &mut [u8]) -> Option<()> {
        let place = start.wrapping_add(relocation.offset);
        // For an erratum of the Cortex-A53, the loader may put a branch at the end of a page.
        let may_become_branch =
            ARM64_PAGE_ADDRESSES.contains(&relocation.kind) && place & 0xfff >= 0xff8;
        if may_become_branch || ARM64_SHORT_BRANCHES.contains(&relocation.kind) {
            self.add_unknown(place, 4);
        }
        if !ARM64_BRANCHES.contains(&relocation.kind) {
            return None;
        }

        let distance = self
            .target(relocation)
            .map(|target| target.wrapping_sub(place) as i64);
        match (self.patch_of(relocation), distance) {
            (Some(patch), _) => self.sites.push(PatchSite {
                start: place,
                size: 4,
                patch,
            }),
            (None, Some(distance)) if (-ARM64_REACH..ARM64_REACH).contains(&distance) => {
                let offset = usize::try_from(relocation.offset).ok()?;
                let bytes = code.get_mut(offset..)?.first_chunk_mut()?;
                let opcode = u32::from_le_bytes(*bytes) & 0xfc00_0000;
                *bytes = (opcode | (distance >> 2) as u32 & 0x03ff_ffff).to_le_bytes();
            }
            _ => self.add_unknown(place, 4),
        }
        Some(())
    }

    /// A table's relocations, by offset.
    fn relocations_of(&self, section: &Section) -> Result<Vec<Relocation>> {
        let mut relocations = self.module.elf.relocations_for(section)?;
        relocations.sort_by_key(|relocation| relocation.offset);
        Ok(relocations)
    }

    fn add_static_keys(&mut self, linked: &LinkedModule) -> Result<()> {
        let Some(section) = self.module.elf.section("__jump_table") else {
            return Ok(());
        };
        for relocation in self.relocations_of(section)? {
            if relocation.offset.is_multiple_of(patches::JUMP_ENTRY as u64)
                && let Some(start) = self.target(&relocation)
                && let Some(code) = linked.code_from(start)
            {
                let size = patches::switch_size(self.arch, code).unwrap_or(1);
                self.sites.push(PatchSite::unknown(start, size));
            }
        }
        Ok(())
    }

    fn add_alternatives(&mut self, linked: &LinkedModule) -> Result<()> {
        if self.arch == Arch::Arm64 {
            return self.add_table(ARM64_ALTERNATIVES, linked);
        }
        for layout in Alternatives::BY_PROCESSOR {
            self.add_table(layout, linked)?;
        }
        self.add_table(Alternatives::BY_HYPERVISOR, linked)
    }

    /// Does nothing where the table has another layout: every entry starts with a relocation.
    fn add_table(&mut self, layout: Alternatives, linked: &LinkedModule) -> Result<()> {
        let Some(section) = self.module.elf.section(layout.section) else {
            return Ok(());
        };
        let table = self.module.elf.data(section)?;
        let relocations = self.relocations_of(section)?;
        let relocation_at = |offset: usize| {
            let found = relocations.binary_search_by_key(&(offset as u64), |it| it.offset);
            Some(&relocations[found.ok()?])
        };

        let mut sites = Vec::new();
        for (index, entry) in table.chunks(layout.entry_size).enumerate() {
            let offset = index * layout.entry_size;
            let (Some(first), Some(&size)) = (relocation_at(offset), entry.get(layout.size_offset))
            else {
                return Ok(());
            };
            // Code that was freed once the module had started has no address.
            let Some(start) = self.target(first) else {
                continue;
            };
            let code_at = |address: u64| linked.code(address..address.saturating_add(size.into()));
            let keeps_path = self.arch == Arch::Arm64
                && code_at(start).is_some_and(|original| {
                    let other = relocation_at(offset + 4).and_then(|second| self.target(second));
                    let is_callback = entry.last() == Some(&0);
                    match other.and_then(code_at) {
                        _ if is_callback => !patches::may_change_path(original, None),
                        Some(other) => !patches::may_change_path(original, Some(other)),
                        None => false,
                    }
                });
            if !keeps_path {
                sites.push(PatchSite::unknown(start, size));
            }
        }
        self.sites.extend(sites);
        Ok(())
    }
}
