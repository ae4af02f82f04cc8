//! The core kernel: which source gives its names, its lines and its code.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base::{Arch, BuildId, LinkAddress};
use hashbrown::HashMap;
use objfile::KernelSymbols;
use objfile::dwarf::DebugInfo;
use objfile::patches::PatchSites;

use super::facts::PAGE;
use super::list::Extent;
use super::machine::{Flags, ImageSlot, Kernel};
use crate::code::{Code, Function, Position, RunningCode};
use crate::gate::Log;
use crate::object::Contents;
use crate::trail::{Need, Refusal, Source, Trail};

/// x86-64 from 4.14 to 4.19 entered system calls through a copy of one page, at a fixed place for
/// each CPU.
const FIRST_ENTRY_TRAMPOLINE: u64 = 0xffff_fe00_0000_6000;
const CPU_ENTRY_AREA_SIZE: u64 = 0x2c000;
const MAX_CPUS: u64 = 8192;

/// An index into the kernel's lists or images.
#[derive(Clone, Copy)]
enum Chosen {
    List(usize, Extent),
    Image(usize),
}

impl Chosen {
    fn is_whole(&self) -> bool {
        !matches!(self, Chosen::List(_, Extent::CutOff))
    }
}

struct Names<'a> {
    symbols: &'a KernelSymbols,
    /// Recorded address minus listed address.
    slide: u64,
}

impl Names<'_> {
    /// What lies below is no code: per-CPU variables have small numbers for addresses.
    fn lowest_address(&self) -> u64 {
        self.symbols.text_start().unwrap_or(0) / 2
    }
}

struct Lines {
    info: DebugInfo,
    /// Recorded address minus link address.
    slide: u64,
}

pub(super) struct CoreKernel {
    kernel: Arc<Kernel>,
    log: Log,
    /// More than one only where the user gave files.
    names: OnceLock<Vec<Chosen>>,
    lines: OnceLock<Option<Lines>>,
    slide: OnceLock<Option<u64>>,
}

impl CoreKernel {
    pub fn new(kernel: Arc<Kernel>) -> CoreKernel {
        CoreKernel {
            kernel,
            log: Log::default(),
            names: OnceLock::new(),
            lines: OnceLock::new(),
            slide: OnceLock::new(),
        }
    }

    /// What the user gave comes first, and is judged even if it is not needed. A System.map has no
    /// build id, so it comes last.
    fn choose_names(&self) -> Vec<Chosen> {
        let mut chosen = Vec::new();
        if self.kernel.given_kallsyms().is_some() {
            chosen.extend(self.first_list(None));
        }
        if self.kernel.given_vmlinux().is_some() {
            chosen.extend(self.first_image(true));
        }
        if !chosen.iter().any(Chosen::is_whole) {
            let found = self
                .first_list(Some(Source::Kallsyms))
                .or_else(|| self.first_image(false))
                .or_else(|| self.first_list(Some(Source::SystemMap)));
            chosen.extend(found);
        }
        chosen
    }

    /// The first acceptable list that was found of a source, or without one, that was given.
    fn first_list(&self, source: Option<Source>) -> Option<Chosen> {
        let gate = self.kernel.gate(&self.log, Need::Names);
        for (index, slot) in self.kernel.lists().iter().enumerate() {
            let is_wanted = match source {
                Some(source) => slot.source == source && !slot.is_given(),
                None => slot.is_given(),
            };
            if is_wanted && let Some(list) = slot.admit(gate, self.kernel.list(slot), Ok) {
                return Some(Chosen::List(index, list.extent));
            }
        }
        None
    }

    fn first_image(&self, given: bool) -> Option<Chosen> {
        let gate = self.kernel.gate(&self.log, Need::Names);
        for (index, slot) in self.kernel.images().iter().enumerate() {
            if slot.is_given() != given {
                continue;
            }
            if slot.admit(gate, self.kernel.image(slot), Ok).is_some() {
                return Some(Chosen::Image(index));
            }
        }
        None
    }

    fn names(&self) -> impl Iterator<Item = Names<'_>> {
        let kernel = &self.kernel;
        let chosen = self.names.get_or_init(|| self.choose_names());
        chosen.iter().filter_map(|chosen| match *chosen {
            Chosen::List(index, _) => {
                let list = &kernel.list(&kernel.lists()[index]).ok()?.value;
                Some(Names {
                    symbols: &list.kallsyms.core,
                    slide: list.slide,
                })
            }
            Chosen::Image(index) => {
                let image = &kernel.image(&kernel.images()[index]).ok()?.value;
                Some(Names {
                    symbols: &image.symbols,
                    slide: image.slide,
                })
            }
        })
    }

    fn function_in<'a>(&self, names: Names<'a>, address: u64) -> Option<Function<'a>> {
        let mut listed = address.wrapping_sub(names.slide);
        if self.kernel.arch() == Some(Arch::X86_64)
            && let Some(original) = behind_entry_trampoline(names.symbols, address)
        {
            listed = original;
        }
        let symbol = names.symbols.find(listed)?;
        if symbol.start < names.lowest_address() {
            return None;
        }
        Some(Function {
            start: Position(address.wrapping_sub(listed - symbol.start)),
            size: symbol.size,
            name: symbol.name,
        })
    }

    fn images(&self, source: Source) -> impl Iterator<Item = &ImageSlot> {
        self.kernel
            .images()
            .iter()
            .filter(move |slot| slot.source == source)
    }

    /// Recorded address minus link address.
    fn slide(&self) -> Option<u64> {
        *self.slide.get_or_init(|| {
            self.slide_in_images(Source::Vmlinux)
                .or_else(|| self.kernel.slide_in_kcore())
                .or_else(|| self.slide_in_images(Source::BootImage))
        })
    }

    fn slide_in_images(&self, source: Source) -> Option<u64> {
        let image = self
            .images(source)
            .find_map(|slot| self.kernel.image(slot).ok())?;
        Some(image.value.slide)
    }

    fn load_lines(&self) -> Option<Lines> {
        let gate = self.kernel.gate(&self.log, Need::Lines);
        self.images(Source::Vmlinux).find_map(|slot| {
            slot.admit(gate, self.kernel.image(slot), |image| {
                let info = DebugInfo::new(image.elf.clone())
                    .ok_or_else(|| Refusal::lacking("it has no debug information"))?;
                Ok(Lines {
                    info,
                    slide: image.slide,
                })
            })
        })
    }

    fn code_in_image(&self, slot: &ImageSlot, range: &Range<u64>) -> Option<Code> {
        let gate = self.kernel.gate(&self.log, Need::Code);
        slot.admit(gate, self.kernel.image(slot), |image| {
            let address = LinkAddress(range.start.wrapping_sub(image.slide));
            let bytes = image
                .elf
                .bytes_at(address, range.end.saturating_sub(range.start));
            Ok(Code {
                bytes: bytes.ok_or_else(|| Refusal::lacking("it does not hold this code"))?,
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
    }

    fn running_code_in_image(&self, slot: &ImageSlot, range: &Range<u64>) -> Option<RunningCode> {
        let image = self.kernel.image(slot).map(|offer| &offer.value);
        let sites = image.ok().and_then(|image| {
            let find = || PatchSites::of_kernel(&image.elf, &image.symbols);
            image.patch_sites.get_or_init(find).as_ref()
        });
        if sites.is_none() {
            let gate = self.kernel.gate(&self.log, Need::Code);
            let lack = Refusal::lacking("it does not say where the kernel patches its code");
            return slot.admit(gate, self.kernel.image(slot), |_| Err(lack));
        }
        let code = self.code_in_image(slot, range)?;
        let address = code.address.0;
        RunningCode::patched(code, sites?, address)
    }

    /// The recorded addresses of the functions that modules can call.
    pub fn exported(&self) -> HashMap<&[u8], u64> {
        let mut addresses = HashMap::new();
        for names in self.names() {
            for symbol in names.symbols.table().globals() {
                addresses.insert(symbol.name, symbol.start.wrapping_add(names.slide));
            }
        }
        addresses
    }

    fn code_in_images(&self, source: Source, range: &Range<u64>) -> Option<Code> {
        self.images(source)
            .find_map(|slot| self.code_in_image(slot, range))
    }

    fn code_in_kcore(&self, range: &Range<u64>) -> Option<Code> {
        let mut code = self.kernel.code_in_kcore(&self.log, range)?;
        code.address = self
            .link_address(Position(range.start))
            .unwrap_or(code.address);
        Some(code)
    }
}

/// The listed address of the page that `address` is a copy of, for recordings that have no map of
/// the copies.
fn behind_entry_trampoline(symbols: &KernelSymbols, address: u64) -> Option<u64> {
    let distance = address.checked_sub(FIRST_ENTRY_TRAMPOLINE)?;
    let cpu = distance / CPU_ENTRY_AREA_SIZE;
    let offset = distance % CPU_ENTRY_AREA_SIZE;
    if cpu >= MAX_CPUS || offset >= PAGE {
        return None;
    }
    symbols
        .address_of(b"_entry_trampoline")?
        .checked_add(offset)
}

impl Contents for CoreKernel {
    fn trail(&self) -> Trail {
        let Flags {
            kallsyms, vmlinux, ..
        } = self.kernel.flags();
        let remedy = match self.kernel.release() {
            Some(release) => format!(
                "install Linux {release}, or pass {vmlinux} with its vmlinux or vmlinuz, \
                 {kallsyms} with its /proc/kallsyms, or --symfs with its unpacked package"
            ),
            None => format!(
                "pass {vmlinux} with the kernel's vmlinux or vmlinuz, or {kallsyms} with its \
                 /proc/kallsyms"
            ),
        };
        self.log.trail(Some(remedy))
    }

    fn build_id(&self) -> Option<BuildId> {
        self.kernel.build_id()
    }

    fn overrides_embedded_names(&self) -> bool {
        self.kernel.given_kallsyms().is_some() || self.kernel.given_vmlinux().is_some()
    }

    fn function_at(&self, Position(address): Position, _: u64) -> Option<Function<'_>> {
        self.names()
            .find_map(|names| self.function_in(names, address))
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let Some(names) = self.names().last() else {
            return Vec::new();
        };
        let lowest = names.lowest_address();
        let code = names
            .symbols
            .table()
            .iter()
            .filter(|symbol| symbol.start >= lowest);
        let functions = code.map(|symbol| Function {
            start: Position(symbol.start.wrapping_add(names.slide)),
            size: symbol.size,
            name: symbol.name,
        });
        functions.collect()
    }

    fn link_address(&self, Position(address): Position) -> Option<LinkAddress> {
        Some(LinkAddress(address.wrapping_sub(self.slide()?)))
    }

    fn lines_at(&self, Position(address): Position) -> Option<(&DebugInfo, LinkAddress)> {
        let lines = self.lines.get_or_init(|| self.load_lines()).as_ref()?;
        Some((&lines.info, LinkAddress(address.wrapping_sub(lines.slide))))
    }

    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        let addresses = range.start.0..range.end.0;
        self.code_in_images(Source::Vmlinux, &addresses)
            .or_else(|| self.code_in_kcore(&addresses))
            .or_else(|| self.code_in_images(Source::BootImage, &addresses))
    }

    fn running_code(&self, range: Range<Position>, _: u64) -> Option<RunningCode> {
        let addresses = range.start.0..range.end.0;
        if let Some(code) = self.code_in_kcore(&addresses) {
            return Some(RunningCode::certain(code));
        }
        let mut images = self.kernel.images().iter();
        images.find_map(|slot| self.running_code_in_image(slot, &addresses))
    }
}
