//! Holding a kernel's symbols against what the recording shows.
//!
//! Without a build id nothing proves that symbols are right: two builds can agree in every size
//! that a recording has. But much can show that they are wrong.

use std::fmt::Display;
use std::path::Path;

use base::Arch;
use base::text::printable;
use hashbrown::HashSet;
use objfile::KernelSymbols;

use super::slot::ListSlot;
use super::{Flags, Kernel, MAX_MOVES, chains};
use crate::evidence::Evidence;
use crate::kernel::facts::{Facts, PAGE};
use crate::kernel::list::List;
use crate::kernel::names::reference_symbol;
use crate::trail::{Fault, Refusal, Source};

/// Entry code that only one architecture has, in every version that ferf knows.
const SIGNATURES: [(Arch, &str); 7] = [
    (Arch::X86_64, "entry_SYSCALL_64"),
    (Arch::I386, "entry_INT80_32"),
    (Arch::Arm64, "el0_svc"),
    (Arch::Arm, "vector_swi"),
    (Arch::Ppc64, "system_call_common"),
    (Arch::S390x, "pgm_check_handler"),
    (Arch::Riscv64, "do_trap_ecall_s"),
];

/// The symbols at which a recording's map of the kernel may end.
const MAP_ENDS: [&str; 4] = ["_etext", "_edata", "_end", "__bss_stop"];

/// Symbols that a build id vouches for.
struct Verified<'a> {
    title: String,
    symbols: &'a KernelSymbols,
    slide: u64,
}

fn contradicted(reason: impl Display) -> Refusal {
    Refusal::mismatch(format!("it does not match the recorded kernel: {reason}"))
}

impl Kernel {
    /// Why no file can be used for a kernel whose placement is unknown.
    pub fn unplaced(&self) -> Refusal {
        if !self.may_move() {
            let reason = format!("the recording moves the kernel {MAX_MOVES} times or more");
            return Refusal::new(Fault::Unplaced, reason);
        }
        if self.context.recorded.is_user_only {
            let reason = "the events leave the kernel out, and these samples skidded into it: a \
                          counter's interrupt comes a few instructions late";
            return Refusal::new(Fault::Unplaced, reason).with_remedy(
                "a precise event (`:P`) avoids that, on a CPU that has one; or record the kernel too",
            );
        }
        let reason =
            "the recording does not say where the kernel lay (kptr_restrict hid its addresses)";
        Refusal::new(Fault::Unplaced, reason).with_remedy(format!(
            "pass {} with a readable /proc/kallsyms of that boot, or record with \
             kernel.kptr_restrict at 0",
            self.flags().kallsyms
        ))
    }

    /// The slide: what to add to these symbols to get recorded addresses. `None` for a recording
    /// that does not place its kernel, where `assume_unmoved` allows that.
    pub(super) fn place(
        &self,
        symbols: &KernelSymbols,
        assume_unmoved: bool,
    ) -> Result<Option<u64>, Refusal> {
        let Some(placement) = self.facts().placement.clone() else {
            if assume_unmoved && self.may_move() {
                return Ok(None);
            }
            return Err(self.unplaced());
        };
        let reference = printable(&placement.reference);
        let Some(own) = symbols.address_of(&placement.reference) else {
            return Err(contradicted(format!("it has no {reference}")));
        };
        let recorded = placement.address;
        let slide = recorded.wrapping_sub(own);
        if !slide.is_multiple_of(PAGE) {
            return Err(contradicted(format!(
                "{reference} cannot have moved from {own:#x} to {recorded:#x}"
            )));
        }
        Ok(Some(slide))
    }

    /// Where a recording's map of the kernel ends at a symbol, these symbols must have it there. A
    /// build id in the file itself outweighs this.
    pub(super) fn check_size(&self, symbols: &KernelSymbols, slide: u64) -> Result<(), Refusal> {
        let facts = self.facts();
        let (Some(placement), Some(map_end), Some(text_end)) = (
            &facts.placement,
            meaningful_end(&facts, symbols, slide),
            symbols.address_of(b"_etext"),
        ) else {
            return Ok(());
        };
        for end in MAP_ENDS
            .iter()
            .filter_map(|name| symbols.address_of(name.as_bytes()))
        {
            let end = end.wrapping_add(slide);
            if end == map_end || end.checked_next_multiple_of(PAGE) == Some(map_end) {
                return Ok(());
            }
        }
        let listed = text_end.wrapping_add(slide).wrapping_sub(placement.address);
        let recorded = map_end.wrapping_sub(placement.address);
        Err(contradicted(format!(
            "its code is {listed:#x} bytes long, and the recorded map {recorded:#x}"
        )))
    }

    /// For the running kernel, where the recording has no build id. A kernel that is built again
    /// keeps its release, often its size, and without KASLR its address, so none of these tells it
    /// from the one of an earlier boot.
    pub(super) fn check_boot(&self) -> Result<(), Refusal> {
        let recorded = &self.context.recorded;
        // What comes through a pipe has no date, and is mostly being recorded.
        let Some(written) = recorded.written else {
            return Ok(());
        };
        if recorded.live
            || self
                .host()
                .boot_time()
                .is_some_and(|booted| booted <= written)
        {
            return Ok(());
        }
        let reason =
            "the recording has no build id for its kernel, and was not written during this boot";
        let remedy = "if this machine runs the same build, pass --kallsyms /proc/kallsyms";
        Err(Refusal::mismatch(reason).with_remedy(remedy))
    }

    /// For a file that was found by its release alone.
    pub(super) fn check_age(&self, path: &Path) -> Result<(), Refusal> {
        let recorded = &self.context.recorded;
        let metadata = self.host().metadata(path)?;
        let is_in_recording = recorded
            .kcore_dir
            .as_ref()
            .is_some_and(|it| path.starts_with(it));
        let is_installed = self.context.has_original_files(self.machine) && !is_in_recording;
        if !is_installed || !recorded.is_older_than(&metadata) {
            return Ok(());
        }
        let reason =
            "no build id shows that it is the recorded kernel's, and it changed after recording";
        let Flags {
            kallsyms, vmlinux, ..
        } = self.flags();
        let remedy = format!("if it is of the same build, pass it with {kallsyms} or {vmlinux}");
        Err(Refusal::mismatch(reason).with_remedy(remedy))
    }

    /// Everything else that can speak against a list that no build id vouches for.
    pub(super) fn cross_examine(
        &self,
        slot: &ListSlot,
        list: &List,
        is_placed: bool,
    ) -> Result<Evidence, Refusal> {
        let symbols = &list.kallsyms.core;
        if slot.is_live() && !slot.is_given() && list.slide != 0 {
            return Err(contradicted(
                "the recording has no build id for it, and the running kernel lies elsewhere",
            ));
        }
        if self.machine.is_host() {
            check_architecture(self.arch(), symbols)?;
        }
        check_modules(&self.facts(), list)?;
        let agreeing = self.check_embedded_names(symbols, list.slide)?;

        if slot.is_given()
            && is_placed
            && let Some(verified) = self.verified_symbols()
        {
            return check_against(symbols, list.slide, verified);
        }
        self.check_chains(symbols, list.slide)?;

        Ok(if !is_placed {
            Evidence::NoKernelPlacement
        } else if agreeing > 0 {
            Evidence::AgreesWithEmbeddedNames
        } else if self.build_id().is_none() {
            Evidence::NoKernelBuildId
        } else {
            Evidence::NoBuildIdInFile
        })
    }

    fn verified_symbols(&self) -> Option<Verified<'_>> {
        self.build_id()?;
        for slot in self.lists() {
            if !slot.is_given()
                && slot.source == Source::Kallsyms
                && let Ok(list) = self.list(slot)
                && list.evidence.is_verified()
            {
                return Some(Verified {
                    title: slot.title(),
                    symbols: &list.value.kallsyms.core,
                    slide: list.value.slide,
                });
            }
        }
        for slot in self.images() {
            if let Ok(image) = self.image(slot)
                && image.evidence.is_verified()
            {
                return Some(Verified {
                    title: slot.title(),
                    symbols: &image.value.symbols,
                    slide: image.value.slide,
                });
            }
        }
        None
    }

    pub(super) fn check_chains(&self, symbols: &KernelSymbols, slide: u64) -> Result<(), Refusal> {
        if self.machine.is_host()
            && let Some(entry_chains) = &self.context.recorded.entry_chains
            && let Some(absurdity) = chains::absurdity(&entry_chains.0(), symbols, slide)
        {
            return Err(contradicted(absurdity));
        }
        Ok(())
    }

    /// Returns how many of the recording's own functions could be compared.
    fn check_embedded_names(&self, symbols: &KernelSymbols, slide: u64) -> Result<usize, Refusal> {
        let core_kernels = self.context.embedded.objects.iter().filter(|it| {
            it.machine == self.machine && it.in_kernel && reference_symbol(&it.path).is_some()
        });
        let mut compared = 0;
        for function in core_kernels.flat_map(|object| &object.functions) {
            let address = function.start.wrapping_sub(slide);
            let Some(found) = symbols.find(address) else {
                continue;
            };
            if found.start != address {
                return Err(contradicted(format!(
                    "no function starts in it where the recording has {}",
                    printable(&function.name)
                )));
            }
            compared += 1;
        }
        Ok(compared)
    }
}

/// The end of the kernel's map, unless perf knew of none and let it reach a module or the top of
/// memory.
fn meaningful_end(facts: &Facts, symbols: &KernelSymbols, slide: u64) -> Option<u64> {
    let end = facts.map_end?;
    let last_symbol = symbols
        .table()
        .iter()
        .next_back()?
        .start
        .wrapping_add(slide);
    let is_round = end.is_multiple_of(PAGE) || end % PAGE == PAGE - 1;
    let is_empty = facts
        .placement
        .as_ref()
        .is_some_and(|placement| end <= placement.address);
    if facts.has_module_after(end) || is_empty || (is_round && end > last_symbol) {
        return None;
    }
    Some(end)
}

fn architecture_of(symbols: &KernelSymbols) -> Option<Arch> {
    for symbol in symbols.table().iter() {
        for (arch, name) in SIGNATURES {
            if symbol.name == name.as_bytes() {
                return Some(arch);
            }
        }
    }
    None
}

fn check_architecture(recorded: Option<Arch>, symbols: &KernelSymbols) -> Result<(), Refusal> {
    if let Some(recorded) = recorded
        && let Some(found) = architecture_of(symbols)
        && found != recorded
        // A 32-bit perf on a 64-bit kernel may have written its own architecture.
        && found.compat() != recorded
    {
        return Err(contradicted(format!(
            "it is for {found}, and the recording is from {recorded}"
        )));
    }
    Ok(())
}

/// One module may have been rebuilt. If many of the kernel's own cannot be the recorded ones, the
/// kernel is another.
fn check_modules(facts: &Facts, list: &List) -> Result<(), Refusal> {
    let in_tree = facts.modules.iter().filter(|map| map.is_in_tree());
    let fits: Vec<bool> = in_tree.filter_map(|map| list.fits(facts, map)).collect();
    let compared = fits.len();
    let misfits = fits.iter().filter(|fits| !**fits).count();
    if misfits >= 2 && misfits * 4 > compared {
        return Err(contradicted(format!(
            "{misfits} of {compared} modules have other sizes in it"
        )));
    }
    Ok(())
}

/// No function that both have may lie at different places. Either may have symbols that the other
/// leaves out.
fn check_against(
    symbols: &KernelSymbols,
    slide: u64,
    verified: Verified,
) -> Result<Evidence, Refusal> {
    let trusted = verified.symbols.table();
    let shift = slide.wrapping_sub(verified.slide);
    let text = symbols.text_start().unwrap_or(0)..symbols.address_of(b"_etext").unwrap_or(u64::MAX);

    let mut strays = HashSet::new();
    for symbol in symbols
        .table()
        .iter()
        .filter(|symbol| text.contains(&symbol.start))
    {
        let address = symbol.start.wrapping_add(shift);
        if trusted
            .find(address)
            .is_none_or(|found| found.start != address)
        {
            strays.insert(symbol.name);
        }
    }
    match trusted.iter().find(|symbol| strays.contains(symbol.name)) {
        Some(moved) => Err(contradicted(format!(
            "{}, which has the right build id, has {} elsewhere",
            verified.title,
            printable(moved.name)
        ))),
        None => Ok(Evidence::AgreesWith(verified.title)),
    }
}
