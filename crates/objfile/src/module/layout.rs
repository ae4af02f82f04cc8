//! Where the kernel's loader puts a module's code.
//!
//! It ignores the sections' own addresses. It puts the code sections one after the other in the order of the section
//! table, each at its alignment, and leaves out those that are freed once the module has started. Some sections are
//! empty in the file, and the loader makes them as large as it needs.

use std::cell::OnceCell;

use base::Arch;
use bstr::ByteSlice;
use hashbrown::HashSet;

use super::modinfo;
use crate::elf::{Elf, Section};

const SIZED_BY_THE_LOADER: [&str; 5] = [
    ".plt",
    ".text.ftrace_trampoline",
    ".stubs",
    ".ftrace.tramp",
    ".got.plt",
];
const ARM64_PLT_ENTRY: u64 = 12;
const ARM64_CACHE_LINE: u64 = 64;
const ARM64_BRANCHES: [u32; 2] = [282, 283];
const ARM64_PAGE_ADDRESSES: [u32; 2] = [275, 276];

/// What the layout depends on besides the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loader {
    /// The CPU is known not to be a Cortex-A53, for whose erratum 843419 the loader adds stubs and alignment.
    pub free_of_erratum_843419: bool,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    /// By section index. `None` for what is not kept, or cannot be placed.
    pub addresses: Vec<Option<u64>>,
    /// The loader's own stubs come last, and all code is placed.
    pub ends_in_stubs: bool,
    /// Code follows the loader's stubs, so its place rests on counting them as the loader does.
    pub is_estimated: bool,
}

pub(super) fn lay_out(elf: &Elf, start: u64, loader: Loader) -> Option<Layout> {
    let mut layout = lay_out_for(elf, start, false)?;
    if elf.arch() == Some(Arch::Arm64) && !loader.free_of_erratum_843419 {
        // Even the revision of a Cortex-A53 does not say whether it has the erratum.
        for (address, other) in layout
            .addresses
            .iter_mut()
            .zip(lay_out_for(elf, start, true)?.addresses)
        {
            if *address != other {
                (*address, layout.ends_in_stubs) = (None, false);
            }
        }
    }
    Some(layout)
}

fn lay_out_for(elf: &Elf, start: u64, erratum: bool) -> Option<Layout> {
    let magic = modinfo(elf, "vermagic");
    let can_unload = magic
        .as_ref()
        .is_none_or(|magic| magic.contains_str("mod_unload"));
    let is_kept = |section: &&Section| {
        let init = section.name.starts_with(b".init") && elf.arch() != Some(Arch::Ppc64);
        !init && (can_unload || !section.name.starts_with(b".exit"))
    };
    let is_stubs = |section: &Section| {
        SIZED_BY_THE_LOADER
            .iter()
            .any(|name| *section.name == *name.as_bytes())
    };
    let first = elf
        .section(".text")
        .filter(|_| elf.arch() == Some(Arch::S390x))
        .map_or(0, |text| text.index);
    let kept: Vec<&Section> = elf.sections[first..]
        .iter()
        .filter(|it| it.is_code() || is_stubs(it))
        .filter(is_kept)
        .collect();
    let code_count = kept
        .iter()
        .rposition(|section| !is_stubs(section) && section.size > 0)
        .map_or(0, |last| last + 1);
    let mut layout = Layout {
        addresses: vec![None; elf.sections.len()],
        ..Layout::default()
    };
    let (mut next, plt_entries) = (start, OnceCell::new());
    for section in &kept[..code_count] {
        let (size, align) = match (is_stubs(section), elf.arch()) {
            (false, _) if erratum => (
                section.size,
                section.align.max(arm64_erratum(elf, section)?.1),
            ),
            (false, _) => (section.size, section.align),
            (true, Some(Arch::Arm64)) if *section.name == *b".plt" => {
                let count = || {
                    kept.iter()
                        .map(|code| arm64_stubs(elf, code, erratum))
                        .sum::<Option<u64>>()
                };
                let entries = *plt_entries.get_or_init(count);
                ((entries? + 1) * ARM64_PLT_ENTRY, ARM64_CACHE_LINE)
            }
            (true, Some(Arch::Arm64)) => (
                arm64_ftrace_stubs(elf, magic.as_deref()?) * ARM64_PLT_ENTRY,
                4,
            ),
            (true, _) => return Some(layout),
        };
        let address = next.checked_next_multiple_of(align.max(1))?;
        layout.addresses[section.index] = Some(address).filter(|_| !is_stubs(section));
        layout.is_estimated |= is_stubs(section);
        next = address.checked_add(size)?;
    }
    Some(Layout {
        ends_in_stubs: code_count < kept.len(),
        ..layout
    })
}

/// One for each distinct target of the branches that leave `code`.
fn arm64_stubs(elf: &Elf, code: &Section, erratum: bool) -> Option<u64> {
    let symbols = elf.symtab().ok()??;
    let mut seen = HashSet::new();
    let relocations = elf.relocations_for(code).ok()?;
    let branches = relocations
        .iter()
        .filter(|relocation| ARM64_BRANCHES.contains(&relocation.kind));
    let leaving = branches.filter(|it| {
        symbols
            .get(it.symbol as usize)
            .and_then(|it| it.section_index())
            != Some(code.index)
    });
    let count = leaving
        .filter(|it| it.addend != Some(0) || seen.insert((it.kind, it.symbol)))
        .count() as u64;
    if !erratum {
        return Some(count);
    }
    let count = count + arm64_erratum(elf, code)?.0;
    Some(count + count.div_ceil(4096 / ARM64_PLT_ENTRY))
}

/// The stubs and the alignment that keep each ADRP of `code` out of the last eight bytes of a page.
fn arm64_erratum(elf: &Elf, code: &Section) -> Option<(u64, u64)> {
    let relocations = elf.relocations_for(code).ok()?;
    let pages = relocations
        .iter()
        .filter(|relocation| ARM64_PAGE_ADDRESSES.contains(&relocation.kind));
    let bits = pages.map(|relocation| (relocation.offset | 7).trailing_ones() + 1);
    Some(bits.fold((0, 1), |(stubs, align), bits| {
        if bits > 12 {
            (stubs + 1, align)
        } else {
            (stubs, align.max(1 << bits))
        }
    }))
}

/// Before Linux 6.2, ftrace had a second stub for callers that want all registers.
fn arm64_ftrace_stubs(elf: &Elf, magic: &[u8]) -> u64 {
    let numbers = magic.split(|byte| !byte.is_ascii_digit()).take(2);
    let version: Vec<u32> = numbers
        .filter_map(|number| number.to_str().ok()?.parse().ok())
        .collect();
    if version[..] < [6, 2][..] && elf.section("__patchable_function_entries").is_some() {
        2
    } else {
        1
    }
}
