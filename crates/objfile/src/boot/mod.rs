//! Boot images: bzImage, zImage, Image, EFI zboot, s390's, stripped ELF, and unified images.
//!
//! Each is a kernel, or wraps a compressed one somewhere. So they are not told apart by their
//! headers: a file either holds the kernel's symbol table, or a stream that does.

mod raw;
mod search;
mod table;
mod unified;

use std::ops::Range;

use base::decompress::{Format, MAX_UNPACKED};
use base::file::Bytes;
use base::{Arch, FileOffset, LinkAddress};
use memchr::memmem;

use self::table::{BuiltInTable, Origin};
pub use self::unified::kernel_in_unified_image;
use crate::elf::write::{ElfWriter, NewSection};
use crate::elf::{self, Elf};
use crate::kernel_symbols::binding_of;
use crate::patches::{self, Patch, PatchSites, Region};
use crate::rebuilt::RELEASE_SECTION;
pub use crate::rebuilt::is_rebuilt;
use crate::{Error, Result};

/// A compressed zboot image is the deepest in use.
const MAX_NESTING: usize = 2;
const MAX_STREAMS_TRIED: usize = 32;
/// More than bytes that only look like a stream unpack to.
const FALSE_START: usize = 1 << 20;

/// Makes a vmlinux of a boot image: its code, symbols, BTF, build id and release, and where it
/// patches itself.
pub fn to_vmlinux(image: Bytes) -> Result<Vec<u8>> {
    // An initrd is full of streams, and may even hold another kernel.
    let image = kernel_in_unified_image(&image).unwrap_or(image);
    let mut budget = MAX_UNPACKED / 2;
    extract(&image, MAX_NESTING, &mut budget)
}

/// The release that a bzImage or a unified image states, which costs no unpacking.
pub fn release_in_header(image: &Bytes) -> Option<Vec<u8>> {
    let kernel = kernel_in_unified_image(image);
    match search::release_in_header(kernel.as_ref().unwrap_or(image)) {
        Some(release) => Some(release.to_vec()),
        None => unified::release(image),
    }
}

/// The release of a vmlinux, real or made by [`to_vmlinux`].
pub fn release_of(vmlinux: &Elf) -> Option<Vec<u8>> {
    match vmlinux.data_of(RELEASE_SECTION) {
        Ok(Some(release)) if release.is_empty() => None,
        Ok(Some(release)) => Some(release.to_vec()),
        _ => {
            let constants = vmlinux.data_of(".rodata").ok()??;
            Some(search::release_in_banner(&constants)?.to_vec())
        }
    }
}

/// Looks for a kernel in `bytes`, and then in the streams that they hold. `budget` is what all
/// streams together, at any depth, may still unpack to.
fn extract(bytes: &Bytes, levels_left: usize, budget: &mut usize) -> Result<Vec<u8>> {
    if let Some(kernel) = Kernel::find(bytes)? {
        return kernel.to_vmlinux();
    }

    let mut first_error = None;
    let streams = if levels_left > 0 {
        find_streams(bytes)
    } else {
        Vec::new()
    };
    for (offset, format) in streams {
        let Some(unpacked) = unpack_stream(format, &bytes[offset..], budget)? else {
            continue;
        };
        match extract(&unpacked.into(), levels_left - 1, budget) {
            Ok(vmlinux) => return Ok(vmlinux),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }

    // The outer layer of an image may quote the banner too.
    let was_unpacked = levels_left < MAX_NESTING;
    if was_unpacked && search::release_in_banner(bytes).is_some() {
        return Err(Error::KernelWithoutKallsyms);
    }
    Err(first_error.unwrap_or(Error::NoKernelInImage))
}

/// The first places at which a magic number lies, in order.
fn find_streams(bytes: &[u8]) -> Vec<(usize, Format)> {
    let mut streams = Vec::new();
    for (format, magic) in Format::MAGICS {
        for offset in memmem::find_iter(bytes, magic).take(MAX_STREAMS_TRIED) {
            streams.push((offset, format));
        }
    }
    streams.sort_by_key(|&(offset, _)| offset);
    streams.truncate(MAX_STREAMS_TRIED);
    streams
}

/// `None` where the magic number is there by chance.
fn unpack_stream(format: Format, packed: &[u8], budget: &mut usize) -> Result<Option<Vec<u8>>> {
    let error = match format.unpack(packed, *budget) {
        Ok(unpacked) => {
            *budget -= unpacked.len();
            return Ok(Some(unpacked));
        }
        Err(error) => error,
    };
    // What is no stream fails at once, and so in the same way under a lower limit.
    let retried = format.unpack(packed, FALSE_START.min(*budget));
    if retried.is_err_and(|again| again == error) {
        return Ok(None);
    }
    // A real stream that fails may have cost the whole budget.
    *budget = 0;
    Err(error.into())
}

/// An unpacked kernel whose symbol table has been found.
struct Kernel<'a> {
    bytes: &'a Bytes,
    /// `None` for a plain copy of memory.
    elf: Option<Elf>,
    arch: Arch,
    table: BuiltInTable,
}

/// A kernel's code.
struct Text {
    /// What to add to a symbol's value to get its link address.
    shift: u64,
    /// `None` where it cannot be told where in the image they lie.
    bytes: Option<Bytes>,
    /// Of the code, in a plain copy of memory.
    offset: u64,
}

impl Kernel<'_> {
    fn find(bytes: &Bytes) -> Result<Option<Kernel<'_>>> {
        let mut elf = None;
        if bytes.starts_with(elf::MAGIC) {
            elf = Elf::parse(bytes.clone()).ok();
        }
        let stated_arch = match &elf {
            Some(elf) => elf.arch(),
            None => raw::arch_in_header(bytes),
        };
        // The images of arm and s390 have no header, and differ in word size and byte order.
        let arches = match stated_arch {
            Some(arch) => vec![arch],
            None => vec![Arch::Arm, Arch::S390x],
        };

        for arch in arches {
            if let Some(table) = table::find(bytes, arch.traits().word_size)?
                && (stated_arch.is_some() || table.endian == arch.traits().usual_endian)
            {
                return Ok(Some(Kernel {
                    bytes,
                    elf,
                    arch,
                    table,
                }));
            }
        }
        Ok(None)
    }

    fn to_vmlinux(&self) -> Result<Vec<u8>> {
        let endian = self.table.endian;
        let start = self
            .table
            .value_of("_text")
            .or_else(|| self.table.value_of("_stext"));
        let (Some(start), Some(end)) = (start, self.table.value_of("_etext")) else {
            return Err(Error::NoTextBounds);
        };
        let Text {
            shift,
            bytes: code,
            offset,
        } = self.text(start..end)?;

        let mut writer = ElfWriter::new(elf::ET_EXEC, self.arch, endian);
        let mut text = NewSection::code(".text", start.wrapping_add(shift), Vec::new());
        match &code {
            Some(code) => text.bytes = code.to_vec(),
            None => text.kind = elf::SHT_NOBITS,
        }
        let text = writer.section(text);
        for symbol in &self.table.symbols {
            let address = symbol.value.wrapping_add(shift);
            writer.symbol(text, address, 0, binding_of(symbol.kind), &symbol.name);
        }

        let stated_id = self.elf.as_ref().and_then(Elf::build_id);
        if let Some(id) = stated_id.or_else(|| search::build_id(self.bytes, endian)) {
            writer.build_id(id);
        }
        if let Some(btf) = search::btf(self.bytes, endian) {
            writer.section(NewSection::data(".BTF", btf.to_vec()));
        }
        let release = search::release_in_banner(self.bytes).unwrap_or_default();
        writer.section(NewSection::data(RELEASE_SECTION, release.to_vec()));
        if let Some(code) = &code {
            let text = Region {
                address: start.wrapping_add(shift),
                bytes: code,
            };
            let sites = self.patch_sites(text, shift, offset);
            writer.section(NewSection::data(patches::SECTION, sites.encode()));
        }
        Ok(writer.finish())
    }

    fn patch_sites(&self, text: Region, shift: u64, text_offset: u64) -> PatchSites {
        let regions = match &self.elf {
            Some(elf) => patches::regions_of(elf),
            None => vec![Region {
                address: text.address.wrapping_sub(text_offset),
                bytes: self.bytes,
            }],
        };
        let mut patched_targets = Vec::new();
        for symbol in &self.table.symbols {
            if let Some(patch) = Patch::of_branch_to(&symbol.name) {
                patched_targets.push((symbol.value.wrapping_add(shift), patch));
            }
        }
        patched_targets.sort_unstable();
        let image = patches::Image {
            arch: self.arch,
            text,
            regions,
            patched_targets,
            elf: self.elf.as_ref(),
        };
        image.sites()
    }

    /// `values` are those of the symbols at the start and the end of the code.
    fn text(&self, values: Range<u64>) -> Result<Text> {
        let start = values.start;
        let len = values.end.wrapping_sub(start);
        if let Some(elf) = &self.elf {
            let shift = shift_in_elf(elf, self.table.origin, start).ok_or(Error::NoCodeSegment)?;
            let bytes = elf.bytes_at(LinkAddress(start.wrapping_add(shift)), len);
            return Ok(Text {
                shift,
                bytes,
                offset: 0,
            });
        }
        let offset = raw::offset_of_text(self.bytes, &self.table, values);
        Ok(Text {
            shift: raw::shift(self.bytes, &self.table, self.arch, start, offset),
            bytes: offset.and_then(|offset| elf::slice(self.bytes, offset, len)),
            offset: offset.unwrap_or(0),
        })
    }
}

fn shift_in_elf(elf: &Elf, origin: Origin, text_start: u64) -> Option<u64> {
    match origin {
        Origin::Zero => Some(0),
        Origin::Image { table } => {
            let LinkAddress(address) = elf.address_of(FileOffset(table as u64))?;
            Some(address.wrapping_sub(table as u64))
        }
        Origin::UnsetBase { .. } => {
            let address = match elf.section(".head.text").or_else(|| elf.section(".text")) {
                Some(section) => section.address,
                None => {
                    elf.segments
                        .iter()
                        .find(|segment| segment.is_code())?
                        .address
                }
            };
            Some(address.wrapping_sub(text_start))
        }
    }
}
