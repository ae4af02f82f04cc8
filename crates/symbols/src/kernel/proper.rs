//! The kernel proper: which source gives its names, its lines and its code.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base::{Arch, BuildId, LinkAddress};
use objfile::KernelSymbols;
use objfile::dwarf::DebugInfo;

use super::PAGE;
use super::images::Image;
use super::machine::{ImageSlot, Kernel};
use crate::gate::Log;
use crate::object::Contents;
use crate::{Code, Fault, Function, Need, Position, Refusal, Source, Trail};

/// x86-64 from 4.14 to 4.19 entered system calls through a copy of one page, at a fixed place for each CPU.
const FIRST_ENTRY_TRAMPOLINE: u64 = 0xffff_fe00_0000_6000;
const CPU_ENTRY_AREA_SIZE: u64 = 0x2c000;
const MAX_CPUS: u64 = 8192;

/// An index into the kernel's lists or images.
#[derive(Clone, Copy)]
enum Chosen {
    List(usize),
    Image(usize),
}

pub(super) struct Proper {
    kernel: Arc<Kernel>,
    log: Log,
    /// More than one only where a given list is cut off.
    names: OnceLock<Vec<Chosen>>,
    lines: OnceLock<Option<(DebugInfo, u64)>>,
    slide: OnceLock<Option<u64>>,
}

impl Proper {
    pub fn new(kernel: Arc<Kernel>) -> Proper {
        Proper {
            kernel,
            log: Log::default(),
            names: OnceLock::new(),
            lines: OnceLock::new(),
            slide: OnceLock::new(),
        }
    }

    /// What the user gave comes first, and is judged even if it is not needed. A System.map has no build id, so it
    /// comes last.
    fn choose_names(&self) -> Vec<Chosen> {
        let (kernel, gate) = (&self.kernel, self.kernel.gate(&self.log, Need::Names));
        let lists = |given, source: Option<Source>| {
            let slots = kernel.lists().iter().enumerate();
            let slots = slots.filter(move |(_, slot)| {
                slot.given == given && source.is_none_or(|it| it == slot.source)
            });
            slots.filter_map(|(index, slot)| {
                slot.admit(&gate, kernel.list(slot), |list| {
                    Ok((Chosen::List(index), !list.cut_off))
                })
            })
        };
        let images = |given| {
            let slots = std::iter::once_with(|| kernel.images().iter().enumerate()).flatten();
            let slots = slots.filter(move |(_, slot)| slot.given == given);
            slots.filter_map(|(index, slot)| {
                slot.admit(&gate, kernel.image(slot), |_| {
                    Ok((Chosen::Image(index), true))
                })
            })
        };
        let mut chosen: Vec<_> = lists(true, None).collect();
        if self.has_given_image() {
            chosen.extend(images(true));
        }
        if !chosen.iter().any(|(_, whole)| *whole) {
            let found = lists(false, Some(Source::Kallsyms)).chain(images(false));
            chosen.extend(found.chain(lists(false, Some(Source::SystemMap))).next());
        }
        chosen.into_iter().map(|(chosen, _)| chosen).collect()
    }

    fn has_given_image(&self) -> bool {
        let options = &self.kernel.context.options;
        (if self.kernel.machine.is_host() {
            &options.vmlinux
        } else {
            &options.guest_vmlinux
        })
        .is_some()
    }

    /// Each with its slide.
    fn names(&self) -> impl Iterator<Item = (&KernelSymbols, u64)> {
        let kernel = &self.kernel;
        self.names
            .get_or_init(|| self.choose_names())
            .iter()
            .filter_map(|chosen| match *chosen {
                Chosen::List(index) => {
                    let list = &kernel.list(&kernel.lists()[index]).as_ref().ok()?.value;
                    Some((&list.kallsyms.core, list.slide))
                }
                Chosen::Image(index) => self
                    .accepted(&kernel.images()[index])
                    .map(|image| (&image.symbols, image.slide)),
            })
    }

    fn accepted<'a>(&self, slot: &'a ImageSlot) -> Option<&'a Image> {
        Some(&self.kernel.image(slot).as_ref().ok()?.value)
    }

    fn images(&self, source: Source) -> impl Iterator<Item = &ImageSlot> {
        self.kernel
            .images()
            .iter()
            .filter(move |slot| slot.source == source)
    }

    /// Recorded address minus link address.
    fn slide(&self) -> Option<u64> {
        let of = |source| {
            self.images(source)
                .find_map(|slot| Some(self.accepted(slot)?.slide))
        };
        let of_kcore = || self.kernel.valid_kcore().0.as_ref()?.kernel_offset();
        *self.slide.get_or_init(|| {
            of(Source::Vmlinux)
                .or_else(of_kcore)
                .or_else(|| of(Source::BootImage))
        })
    }

    fn code_in_images(&self, source: Source, range: &Range<u64>) -> Option<Code> {
        let gate = self.kernel.gate(&self.log, Need::Code);
        self.images(source).find_map(|slot| {
            slot.admit(&gate, self.kernel.image(slot), |image| {
                let address = LinkAddress(range.start.wrapping_sub(image.slide));
                let bytes = image
                    .elf
                    .bytes_at(address, range.end.saturating_sub(range.start));
                Ok(Code {
                    bytes: bytes.ok_or_else(|| {
                        Refusal::new(Fault::Lacking, "it does not hold this code")
                    })?,
                    address,
                    arch: image.elf.arch(),
                    endian: image.elf.endian,
                    thumb: image.elf.is_thumb_kernel(),
                    source: slot.source,
                    path: slot.path.clone(),
                    may_be_patched: true,
                    references: Vec::new(),
                })
            })
        })
    }
}

/// The listed address of the page that `address` is a copy of, for recordings that have no map of the copies.
fn behind_entry_trampoline(symbols: &KernelSymbols, address: u64) -> Option<u64> {
    let distance = address
        .checked_sub(FIRST_ENTRY_TRAMPOLINE)
        .filter(|it| it / CPU_ENTRY_AREA_SIZE < MAX_CPUS)?;
    let offset = Some(distance % CPU_ENTRY_AREA_SIZE).filter(|&offset| offset < PAGE)?;
    symbols
        .address_of(b"_entry_trampoline")?
        .checked_add(offset)
}

impl Contents for Proper {
    fn build_id(&self) -> Option<BuildId> {
        self.kernel.build_id()
    }

    fn overrides_carried(&self) -> bool {
        let options = &self.kernel.context.options;
        let list = if self.kernel.machine.is_host() {
            &options.kallsyms
        } else {
            &options.guest_kallsyms
        };
        list.is_some() || self.has_given_image()
    }

    fn function_at(&self, Position(address): Position, _: u64) -> Option<Function<'_>> {
        self.names().find_map(|(symbols, slide)| {
            let copied = behind_entry_trampoline(symbols, address)
                .filter(|_| self.kernel.arch() == Some(Arch::X86_64));
            let listed = copied.unwrap_or(address.wrapping_sub(slide));
            // Per-CPU variables have small numbers for addresses.
            let symbol = symbols
                .find(listed)
                .filter(|symbol| symbol.start >= symbols.text_start().unwrap_or(0) / 2)?;
            Some(Function {
                start: Position(address.wrapping_sub(listed - symbol.start)),
                size: symbol.size,
                name: symbol.name,
            })
        })
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let Some((symbols, slide)) = self.names().last() else {
            return Vec::new();
        };
        let lowest = symbols.text_start().unwrap_or(0) / 2;
        let placed = symbols
            .table()
            .iter()
            .filter(|symbol| symbol.start >= lowest);
        placed
            .map(|it| Function {
                start: Position(it.start.wrapping_add(slide)),
                size: it.size,
                name: it.name,
            })
            .collect()
    }

    fn link_address(&self, Position(address): Position) -> Option<LinkAddress> {
        Some(LinkAddress(address.wrapping_sub(self.slide()?)))
    }

    fn lines_at(&self, Position(address): Position) -> Option<(&DebugInfo, LinkAddress)> {
        let load = || {
            let gate = self.kernel.gate(&self.log, Need::Lines);
            self.images(Source::Vmlinux).find_map(|slot| {
                slot.admit(&gate, self.kernel.image(slot), |image| {
                    let lacking = || Refusal::new(Fault::Lacking, "it has no debug information");
                    Ok((
                        DebugInfo::new(image.elf.clone()).ok_or_else(lacking)?,
                        image.slide,
                    ))
                })
            })
        };
        let lines = self.lines.get_or_init(load).as_ref();
        lines.map(|(lines, slide)| (lines, LinkAddress(address.wrapping_sub(*slide))))
    }

    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        let addresses = range.start.0..range.end.0;
        let from_kcore = || {
            let code = self.kernel.code_in_kcore(&self.log, &addresses)?;
            Some(Code {
                address: self.link_address(range.start).unwrap_or(code.address),
                ..code
            })
        };
        (self
            .code_in_images(Source::Vmlinux, &addresses)
            .or_else(from_kcore))
        .or_else(|| self.code_in_images(Source::BootImage, &addresses))
    }

    fn trail(&self) -> Trail {
        let (kallsyms, vmlinux) = self.kernel.flags();
        let remedy = match self.kernel.release() {
            Some(release) => format!(
                "install Linux {release}, or pass {vmlinux} with its vmlinux or vmlinuz, {kallsyms} with its \
                 /proc/kallsyms, or --symfs with its unpacked package"
            ),
            None => {
                format!(
                    "pass {vmlinux} with the kernel's vmlinux or vmlinuz, or {kallsyms} with its /proc/kallsyms"
                )
            }
        };
        self.log.trail(Some(remedy))
    }
}
