//! Where the kernel's loader puts a module's code.
//!
//! It ignores the sections' own addresses. It puts the code sections one after the other in the
//! order of the section table, each at its alignment, and leaves out those that are freed once the
//! module has started. Some sections are empty in the file, and the loader makes them as large as
//! it needs.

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
    /// The CPU is known not to be a Cortex-A53, for whose erratum 843419 the loader adds stubs and
    /// alignment.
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

impl Layout {
    /// What to add to an address in `section` to get the runtime address.
    pub fn shift(&self, section: &Section) -> Option<u64> {
        Some(self.addresses[section.index]?.wrapping_sub(section.address))
    }
}

/// `None` for a file whose sections or relocations are damaged.
pub(super) fn lay_out(elf: &Elf, start: u64, loader: Loader) -> Option<Layout> {
    let mut layout = lay_out_for(elf, start, false)?;
    if elf.arch() != Some(Arch::Arm64) || loader.free_of_erratum_843419 {
        return Some(layout);
    }

    // Even the revision of a Cortex-A53 does not say whether it has the erratum, so only what lies
    // in the same place either way is placed.
    let with_erratum = lay_out_for(elf, start, true)?;
    for (address, other) in layout.addresses.iter_mut().zip(with_erratum.addresses) {
        if *address != other {
            *address = None;
            layout.ends_in_stubs = false;
        }
    }
    Some(layout)
}

fn is_stubs(section: &Section) -> bool {
    SIZED_BY_THE_LOADER
        .iter()
        .any(|name| section.is_named(name))
}

/// The sections of code and of stubs that stay once the module has started, in the loader's order.
fn kept_sections<'a>(elf: &'a Elf, vermagic: Option<&[u8]>) -> Vec<&'a Section> {
    let keeps_init = elf.arch() == Some(Arch::Ppc64);
    let keeps_exit = vermagic.is_none_or(|magic| magic.contains_str("mod_unload"));
    // On s390x the map starts at `.text`.
    let first = match elf.section(".text") {
        Some(text) if elf.arch() == Some(Arch::S390x) => text.index,
        _ => 0,
    };
    elf.sections[first..]
        .iter()
        .filter(|section| section.is_code() || is_stubs(section))
        .filter(|section| keeps_init || !section.name.starts_with(b".init"))
        .filter(|section| keeps_exit || !section.name.starts_with(b".exit"))
        .collect()
}

fn lay_out_for(elf: &Elf, start: u64, has_erratum: bool) -> Option<Layout> {
    let vermagic = modinfo(elf, "vermagic");
    let vermagic = vermagic.as_ref().map(|magic| magic.as_slice());
    let kept = kept_sections(elf, vermagic);
    let last_code = kept
        .iter()
        .rposition(|section| !is_stubs(section) && section.size > 0);
    let count = last_code.map_or(0, |last| last + 1);

    let mut layout = Layout {
        addresses: vec![None; elf.sections.len()],
        ..Layout::default()
    };
    let mut known_plt_size = None;
    let mut next = start;
    for section in &kept[..count] {
        let (size, align) = if !is_stubs(section) {
            (section.size, code_alignment(elf, section, has_erratum)?)
        } else if elf.arch() != Some(Arch::Arm64) {
            // Only arm64's stubs can be counted. Elsewhere the code after them has no known place.
            return Some(layout);
        } else if section.is_named(".plt") {
            let size =
                known_plt_size.get_or_insert_with(|| arm64_plt_size(elf, &kept, has_erratum));
            ((*size)?, ARM64_CACHE_LINE)
        } else {
            (arm64_ftrace_stubs(elf, vermagic?) * ARM64_PLT_ENTRY, 4)
        };

        let address = next.checked_next_multiple_of(align.max(1))?;
        if is_stubs(section) {
            layout.is_estimated = true;
        } else {
            layout.addresses[section.index] = Some(address);
        }
        next = address.checked_add(size)?;
    }
    layout.ends_in_stubs = count < kept.len();
    Some(layout)
}

fn code_alignment(elf: &Elf, code: &Section, has_erratum: bool) -> Option<u64> {
    if !has_erratum {
        return Some(code.align);
    }
    Some(code.align.max(arm64_workaround(elf, code)?.align))
}

/// The loader adds one spare entry.
fn arm64_plt_size(elf: &Elf, kept: &[&Section], has_erratum: bool) -> Option<u64> {
    let mut entries = 1;
    for code in kept {
        entries += arm64_stubs(elf, code, has_erratum)?;
    }
    Some(entries * ARM64_PLT_ENTRY)
}

/// One for each distinct target of the branches that leave `code`.
fn arm64_stubs(elf: &Elf, code: &Section, has_erratum: bool) -> Option<u64> {
    let symbols = elf.symtab().ok()??;
    let mut targets = HashSet::new();
    let mut with_addend = 0;
    for relocation in elf.relocations_for(code).ok()? {
        let symbol = symbols.get(relocation.symbol as usize);
        let stays_inside = symbol.and_then(|symbol| symbol.section_index()) == Some(code.index);
        if !ARM64_BRANCHES.contains(&relocation.kind) || stays_inside {
            continue;
        }
        // The loader shares a stub only between branches without an addend.
        if relocation.addend == Some(0) {
            targets.insert((relocation.kind, relocation.symbol));
        } else {
            with_addend += 1;
        }
    }

    let mut count = targets.len() as u64 + with_addend;
    if has_erratum {
        count += arm64_workaround(elf, code)?.stubs;
        // Stubs hold an ADRP themselves, so one place in each page is passed over.
        count += count.div_ceil(4096 / ARM64_PLT_ENTRY);
    }
    Some(count)
}

/// What keeps each ADRP of a section out of the last eight bytes of a page, for erratum 843419.
struct Workaround {
    stubs: u64,
    align: u64,
}

fn arm64_workaround(elf: &Elf, code: &Section) -> Option<Workaround> {
    let mut workaround = Workaround { stubs: 0, align: 1 };
    for relocation in elf.relocations_for(code).ok()? {
        if !ARM64_PAGE_ADDRESSES.contains(&relocation.kind) {
            continue;
        }
        let safe_alignment_bits = (relocation.offset | 7).trailing_ones() + 1;
        if safe_alignment_bits > 12 {
            workaround.stubs += 1;
        } else {
            workaround.align = workaround.align.max(1 << safe_alignment_bits);
        }
    }
    Some(workaround)
}

/// Before Linux 6.2, ftrace had a second stub for callers that want all registers.
fn arm64_ftrace_stubs(elf: &Elf, vermagic: &[u8]) -> u64 {
    let numbers = vermagic.split(|byte| !byte.is_ascii_digit()).take(2);
    let version: Vec<u32> = numbers
        .filter_map(|number| number.to_str().ok()?.parse().ok())
        .collect();
    let has_ftrace = elf.section("__patchable_function_entries").is_some();
    if version[..] < [6, 2][..] && has_ftrace {
        2
    } else {
        1
    }
}
