//! Holding a kernel's symbols against what the recording shows.
//!
//! Without a build id nothing proves that symbols are right: two builds can agree in every size that a recording
//! has. But much can show that they are wrong.

use std::path::Path;
use std::time::{Duration, SystemTime};

use base::Arch;
use base::text::printable;
use bstr::ByteSlice;
use hashbrown::HashSet;
use objfile::KernelSymbols;

use super::PAGE;
use super::lists::List;
use super::machine::{Facts, Kernel, ListSlot, MAX_MOVES};
use crate::{Confidence, Fault, Refusal};

fn contradicted(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Fault::Mismatch,
        format!("it does not match the recorded kernel: {reason}"),
    )
}

pub(super) fn unplaced(kernel: &Kernel) -> Refusal {
    if kernel.moves >= MAX_MOVES {
        return Refusal::new(
            Fault::Unplaced,
            format!("the recording moves the kernel {MAX_MOVES} times or more"),
        );
    }
    let reason =
        "the recording does not say where the kernel lay (kptr_restrict hid its addresses)";
    let (flag, _) = kernel.flags();
    let remedy = format!(
        "pass {flag} with a readable /proc/kallsyms of that boot, or record with kernel.kptr_restrict at 0"
    );
    Refusal::new(Fault::Unplaced, reason).with_remedy(remedy)
}

/// The slide: what to add to these symbols to get recorded addresses. `None` for a recording that does not place its
/// kernel, where `assume_unmoved` allows that.
pub(super) fn place(
    kernel: &Kernel,
    symbols: &KernelSymbols,
    assume_unmoved: bool,
) -> Result<Option<u64>, Refusal> {
    let facts = kernel.facts();
    let Some(placement) = &facts.placement else {
        return if assume_unmoved && kernel.moves < MAX_MOVES {
            Ok(None)
        } else {
            Err(unplaced(kernel))
        };
    };
    let reference = printable(&placement.reference);
    let own = symbols
        .address_of(&placement.reference)
        .ok_or_else(|| contradicted(format!("it has no {reference}")))?;
    let slide = placement.address.wrapping_sub(own);
    if !slide.is_multiple_of(PAGE) {
        let recorded = placement.address;
        return Err(contradicted(format!(
            "{reference} cannot have moved from {own:#x} to {recorded:#x}"
        )));
    }
    Ok(Some(slide))
}

/// Where a recording's map of the kernel ends at a symbol, these symbols must have it there. A build id in the file
/// itself outweighs this.
pub(super) fn check_size(
    kernel: &Kernel,
    symbols: &KernelSymbols,
    slide: u64,
) -> Result<(), Refusal> {
    let facts = kernel.facts();
    let Some((placement, end)) = facts
        .placement
        .as_ref()
        .zip(meaningful_end(&facts, symbols, slide))
    else {
        return Ok(());
    };
    let ends = [&b"_etext"[..], b"_edata", b"_end", b"__bss_stop"]
        .map(|name| Some(symbols.address_of(name)?.wrapping_add(slide)));
    match ends[0] {
        Some(text_end)
            if !ends
                .iter()
                .flatten()
                .any(|own| *own == end || own.checked_next_multiple_of(PAGE) == Some(end)) =>
        {
            let [listed, recorded] = [text_end, end].map(|end| end.wrapping_sub(placement.address));
            Err(contradicted(format!(
                "its code is {listed:#x} bytes long, and the recorded map {recorded:#x}"
            )))
        }
        _ => Ok(()),
    }
}

/// The end of the kernel's map, unless perf knew of none and let it reach a module or the top of memory.
fn meaningful_end(facts: &Facts, symbols: &KernelSymbols, slide: u64) -> Option<u64> {
    let end = facts.map_end?;
    let at_module = facts
        .modules
        .iter()
        .any(|module| module.range.start.wrapping_sub(end) <= 1);
    let last = symbols
        .table()
        .iter()
        .next_back()?
        .start
        .wrapping_add(slide);
    let round = end.is_multiple_of(PAGE) || end % PAGE == PAGE - 1;
    let empty = facts
        .placement
        .as_ref()
        .is_some_and(|placement| end <= placement.address);
    let says_nothing = at_module || empty || (round && end > last);
    (!says_nothing).then_some(end)
}

/// For the running kernel, where the recording has no build id. A kernel that is built again keeps its release, often
/// its size, and without KASLR its address, so none of these tells it from the one of an earlier boot.
pub(super) fn check_boot(kernel: &Kernel) -> Result<(), Refusal> {
    let (host, recorded) = (&kernel.context.host, &kernel.context.recorded);
    // What comes through a pipe has no date, and is mostly being recorded.
    let Some(written) = recorded.written.filter(|_| !recorded.live) else {
        return Ok(());
    };
    let booted = || {
        let text = host.bytes(Path::new("/proc/stat")).ok()?;
        let seconds = text
            .lines()
            .find_map(|line| line.strip_prefix(b"btime "))?
            .to_str()
            .ok()?
            .parse()
            .ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    };
    if booted().is_some_and(|booted| booted <= written) {
        return Ok(());
    }
    let reason =
        "the recording has no build id for its kernel, and was not written during this boot";
    let remedy = "if this machine runs the same build, pass --kallsyms /proc/kallsyms";
    Err(Refusal::new(Fault::Mismatch, reason).with_remedy(remedy))
}

/// For a file that was found by its release alone. A copy that the user put together has new times.
pub(super) fn check_age(kernel: &Kernel, path: &Path) -> Result<(), Refusal> {
    let context = &kernel.context;
    let is_installed = kernel.machine.is_host() && context.options.symfs.is_none();
    let is_recordings_own = context
        .recorded
        .kcore_dir
        .as_ref()
        .is_some_and(|folder| path.starts_with(folder));
    let times = context
        .recorded
        .written
        .zip(context.host.metadata(path)?.modified().ok());
    if is_installed
        && !is_recordings_own
        && times.is_some_and(|(written, modified)| modified > written)
    {
        let reason =
            "no build id shows that it is the recorded kernel's, and it changed after recording";
        let (kallsyms, vmlinux) = kernel.flags();
        let remedy = format!("if it is of the same build, pass it with {kallsyms} or {vmlinux}");
        return Err(Refusal::new(Fault::Mismatch, reason).with_remedy(remedy));
    }
    Ok(())
}

/// Everything else that can speak against a list that no build id vouches for.
pub(super) fn cross_examine(
    kernel: &Kernel,
    slot: &ListSlot,
    list: &List,
    placed: bool,
) -> Result<(Confidence, String), Refusal> {
    let symbols = &list.kallsyms.core;
    if slot.is_live() && !slot.given && list.slide != 0 {
        return Err(contradicted(
            "the recording has no build id for it, and the running kernel lies elsewhere",
        ));
    }
    if kernel.machine.is_host() {
        check_architecture(kernel.arch(), symbols)?;
    }
    check_modules(&kernel.facts(), list)?;
    let carried = check_carried(kernel, symbols, list.slide)?;
    if slot.given
        && placed
        && let Some((title, trusted, slide)) = kernel.verified_symbols()
    {
        check_against(symbols, trusted, list.slide.wrapping_sub(slide)).map_err(|name| {
            contradicted(format!(
                "{title}, which has the right build id, has {} elsewhere",
                printable(name)
            ))
        })?;
        return Ok((Confidence::Inferred, format!("it agrees with {title}")));
    }
    check_chains(kernel, symbols, list.slide)?;
    Ok(match (placed, carried) {
        (false, _) => (
            Confidence::Unverified,
            "the recording does not say where the kernel lay".into(),
        ),
        (true, true) => (
            Confidence::Inferred,
            "it agrees with the names in the recording".into(),
        ),
        (true, false) if kernel.build_id().is_none() => (
            Confidence::Unverified,
            "the recording has no build id for its kernel".into(),
        ),
        (true, false) => (Confidence::Unverified, "it has no build id".into()),
    })
}

/// Entry code that only one architecture has, in every version that ferf knows.
const SIGNATURES: [(Arch, &[&str]); 7] = [
    (Arch::X86_64, &["entry_SYSCALL_64"]),
    (Arch::I386, &["entry_INT80_32"]),
    (Arch::Arm64, &["el0_svc"]),
    (Arch::Arm, &["vector_swi"]),
    (Arch::Ppc64, &["system_call_common"]),
    (Arch::S390x, &["pgm_check_handler"]),
    (Arch::Riscv64, &["do_trap_ecall_s"]),
];

fn check_architecture(recorded: Option<Arch>, symbols: &KernelSymbols) -> Result<(), Refusal> {
    let signed = |name: &[u8]| {
        SIGNATURES
            .iter()
            .find(|(_, names)| names.iter().any(|it| it.as_bytes() == name))
    };
    match (
        recorded,
        symbols
            .table()
            .iter()
            .find_map(|symbol| signed(symbol.name)),
    ) {
        // A 32-bit perf on a 64-bit kernel may have written its own architecture.
        (Some(recorded), Some((found, _))) if found.compat() != recorded && *found != recorded => {
            Err(contradicted(format!(
                "it is for {found}, and the recording is from {recorded}"
            )))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_chains(
    kernel: &Kernel,
    symbols: &KernelSymbols,
    slide: u64,
) -> Result<(), Refusal> {
    let chains = kernel
        .context
        .recorded
        .entry_chains
        .as_ref()
        .filter(|_| kernel.machine.is_host());
    let absurdity = chains.and_then(|chains| super::chains::absurdity(&chains.0(), symbols, slide));
    absurdity.map_or(Ok(()), |absurdity| Err(contradicted(absurdity)))
}

/// One module may have been rebuilt. If many of the kernel's own cannot be the recorded ones, the kernel is another.
fn check_modules(facts: &Facts, list: &List) -> Result<(), Refusal> {
    let in_tree = facts.modules.iter().filter(|map| map.is_in_tree());
    let fits: Vec<bool> = in_tree
        .filter_map(|map| super::module_lists::fits_list(facts, map, list))
        .collect();
    let misfits = fits.iter().filter(|fits| !**fits).count();
    if misfits >= 2 && misfits * 4 > fits.len() {
        return Err(contradicted(format!(
            "{misfits} of {} modules have other sizes in it",
            fits.len()
        )));
    }
    Ok(())
}

/// Whether the recording carries names to compare with.
fn check_carried(kernel: &Kernel, symbols: &KernelSymbols, slide: u64) -> Result<bool, Refusal> {
    let carried = kernel
        .context
        .embedded
        .objects
        .iter()
        .filter(|it| it.machine == kernel.machine && it.in_kernel);
    let proper = carried.filter(|object| super::split_kernel_name(&object.path).is_some());
    let mut compared = false;
    for function in proper.flat_map(|object| &object.functions) {
        let address = function.start.wrapping_sub(slide);
        if let Some(found) = symbols.find(address) {
            if found.start != address {
                let name = printable(&function.name);
                return Err(contradicted(format!(
                    "no function starts in it where the recording has {name}"
                )));
            }
            compared = true;
        }
    }
    Ok(compared)
}

/// Gives a function that both have, at different places. Either may have symbols that the other leaves out.
fn check_against<'a>(
    symbols: &'a KernelSymbols,
    trusted: &KernelSymbols,
    shift: u64,
) -> Result<(), &'a [u8]> {
    let text = symbols.text_start().unwrap_or(0)..symbols.address_of(b"_etext").unwrap_or(u64::MAX);
    let starts_nothing = |address: u64| {
        trusted
            .table()
            .find(address)
            .is_none_or(|found| found.start != address)
    };
    let code = symbols
        .table()
        .iter()
        .filter(|symbol| text.contains(&symbol.start));
    let strays: HashSet<&[u8]> = code
        .filter(|it| starts_nothing(it.start.wrapping_add(shift)))
        .map(|it| it.name)
        .collect();
    trusted
        .table()
        .iter()
        .find_map(|symbol| strays.get(symbol.name))
        .map_or(Ok(()), |name| Err(name))
}
