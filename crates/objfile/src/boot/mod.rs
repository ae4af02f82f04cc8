//! Boot images: bzImage, zImage, Image, EFI zboot, s390's, and stripped ELF.
//!
//! Each is a kernel, or wraps a compressed one somewhere. So they are not told apart by their headers: a file either
//! holds the kernel's symbol table, or a stream that does.

mod raw;
mod table;

use base::file::Bytes;
use base::{Arch, BuildId, Endian, LinkAddress};
use bstr::ByteSlice;
use memchr::memmem;

use self::table::{BuiltIn, Origin};
use crate::elf::write::{ElfWriter, NewSection};
use crate::elf::{self, Elf};
use crate::kernel_symbols::binding_of;
use crate::{Error, Result};
use base::decompress::{Format, MAX_UNPACKED};

/// A compressed zboot image is the deepest in use.
const MAX_WRAPPERS: usize = 2;
const MAX_STREAMS_TRIED: usize = 32;
/// More than bytes that only look like a stream unpack to.
const FALSE_START: usize = 1 << 20;
const RELEASE_SECTION: &str = ".ferf.release";

/// Makes a vmlinux of a boot image: its code, symbols, BTF, build id and release.
pub fn to_vmlinux(image: Bytes) -> Result<Vec<u8>> {
    let mut budget = MAX_UNPACKED / 2;
    unwrap(&image, MAX_WRAPPERS, &mut budget)
}

/// The release in the header of a bzImage, which costs no unpacking.
pub fn release_in_header(image: &[u8]) -> Option<&[u8]> {
    image.get(0x202..)?.strip_prefix(b"HdrS")?;
    first_word(image.get(0x200 + usize::from(Endian::Little.u16_at(image, 0x20e)?)..)?)
}

/// Whether [`to_vmlinux`] made this file.
pub fn is_rebuilt(vmlinux: &Elf) -> bool {
    vmlinux.section(RELEASE_SECTION).is_some()
}

/// The release of a vmlinux, real or made by [`to_vmlinux`].
pub fn release_of(vmlinux: &Elf) -> Option<Vec<u8>> {
    if let Ok(Some(release)) = vmlinux.data_of(RELEASE_SECTION) {
        return (!release.is_empty()).then(|| release.to_vec());
    }
    Some(release_in_banner(&vmlinux.data_of(".rodata").ok()??)?.to_vec())
}

fn release_in_banner(bytes: &[u8]) -> Option<&[u8]> {
    let banner = b"Linux version ";
    let mut words =
        memmem::find_iter(bytes, banner).filter_map(|at| first_word(&bytes[at + banner.len()..]));
    words.find(|word| word.first().is_some_and(u8::is_ascii_digit))
}

fn first_word(text: &[u8]) -> Option<&[u8]> {
    Some(&text[..text.iter().take(65).position(|&byte| byte == b' ')?])
}

/// `budget` is what all streams together, at any depth, may still unpack to.
fn unwrap(bytes: &Bytes, wrappers_left: usize, budget: &mut usize) -> Result<Vec<u8>> {
    let elf = bytes
        .starts_with(elf::MAGIC)
        .then(|| Elf::parse(bytes.clone()).ok())
        .flatten();
    let arch = elf
        .as_ref()
        .map_or_else(|| raw::arch_in_header(bytes), Elf::arch);
    let word_sizes = arch.map_or(vec![4, 8], |arch| vec![arch.traits().word_size]);
    for word_size in word_sizes {
        // The images of arm and s390 have no header, and differ in word size and byte order.
        let guess = if word_size == 4 {
            Arch::Arm
        } else {
            Arch::S390x
        };
        let fits = |table: &BuiltIn| arch.is_some() || table.endian == guess.traits().usual_endian;
        if let Some(table) = table::find(bytes, word_size)?.filter(fits) {
            return rebuild(bytes, elf.as_ref(), arch.unwrap_or(guess), table);
        }
    }
    let mut streams: Vec<(usize, Format)> = (Format::MAGICS.iter().filter(|_| wrappers_left > 0))
        .flat_map(|&(format, magic)| {
            memmem::find_iter(bytes, magic)
                .take(MAX_STREAMS_TRIED)
                .map(move |at| (at, format))
        })
        .collect();
    streams.sort_by_key(|&(at, _)| at);
    let mut first_error = None;
    for (at, format) in streams.into_iter().take(MAX_STREAMS_TRIED) {
        let unpacked = match format.unpack(&bytes[at..], *budget) {
            Ok(unpacked) => unpacked,
            // A magic number by chance fails at once, and so in the same way under a lower limit.
            Err(error)
                if format
                    .unpack(&bytes[at..], FALSE_START.min(*budget))
                    .is_err_and(|it| it == error) =>
            {
                continue;
            }
            // A real stream that fails may have cost the whole budget.
            Err(error) => {
                *budget = 0;
                return Err(error.into());
            }
        };
        *budget -= unpacked.len();
        match unwrap(&unpacked.into(), wrappers_left - 1, budget) {
            Ok(vmlinux) => return Ok(vmlinux),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    if release_in_banner(bytes).is_some() && wrappers_left < MAX_WRAPPERS {
        return Err(Error::new(
            "the kernel in it has no symbol table (CONFIG_KALLSYMS is off)",
        ));
    }
    let unknown = "it holds no kernel with a symbol table, plain or in a whole gzip, xz, zstd, \
                   bzip2 or lz4 stream (ferf does not unpack lzma or lzo)";
    Err(first_error.unwrap_or_else(|| Error::new(unknown)))
}

fn rebuild(bytes: &Bytes, elf: Option<&Elf>, arch: Arch, table: BuiltIn) -> Result<Vec<u8>> {
    let value_of = |wanted: &str| {
        table
            .symbols
            .iter()
            .find(|symbol| symbol.2 == wanted.as_bytes())
            .map(|it| it.0)
    };
    let (Some(start), Some(end)) = (
        value_of("_text").or_else(|| value_of("_stext")),
        value_of("_etext"),
    ) else {
        return Err(Error::new("its symbol table has no _stext or no _etext"));
    };
    let len = end.wrapping_sub(start);
    let (shift, code) = match elf {
        Some(elf) => {
            let shift = shift_in_elf(elf, table.origin, start)
                .ok_or_else(|| Error::new("it has no code segment"))?;
            (
                shift,
                elf.bytes_at(LinkAddress(start.wrapping_add(shift)), len),
            )
        }
        None => {
            let offset =
                raw::offset_of_text(bytes, &table, start..end, value_of("_text").is_some());
            let code = offset.and_then(|offset| elf::slice(bytes, offset, len));
            (raw::shift(bytes, &table, arch, start, offset), code)
        }
    };
    let mut writer = ElfWriter::new(elf::ET_EXEC, arch, table.endian);
    let mut text = NewSection::code(
        ".text",
        start.wrapping_add(shift),
        code.as_deref().unwrap_or_default().to_vec(),
    );
    if code.is_none() {
        text.kind = elf::SHT_NOBITS;
    }
    let text = writer.section(text);
    for (value, letter, name) in &table.symbols {
        writer.symbol(
            text,
            value.wrapping_add(shift),
            0,
            binding_of(*letter),
            name,
        );
    }
    if let Some(id) = elf
        .and_then(Elf::build_id)
        .or_else(|| build_id_in_image(bytes, table.endian))
    {
        writer.build_id(id);
    }
    if let Some(btf) = btf_in_image(bytes, table.endian) {
        writer.section(NewSection::data(".BTF", btf.to_vec()));
    }
    writer.section(NewSection::data(
        RELEASE_SECTION,
        release_in_banner(bytes).unwrap_or_default().to_vec(),
    ));
    Ok(writer.finish())
}

/// What to add to a symbol's value to get its link address.
fn shift_in_elf(elf: &Elf, origin: Origin, text_start: u64) -> Option<u64> {
    match origin {
        Origin::Zero => Some(0),
        Origin::Image { table } => Some(
            elf.address_of(base::FileOffset(table as u64))?
                .0
                .wrapping_sub(table as u64),
        ),
        Origin::UnsetBase { .. } => {
            let text = elf
                .section(".head.text")
                .or_else(|| elf.section(".text"))
                .map(|section| section.address);
            let text = text.or_else(|| {
                Some(
                    elf.segments
                        .iter()
                        .find(|segment| segment.is_code())?
                        .address,
                )
            })?;
            Some(text.wrapping_sub(text_start))
        }
    }
}

/// The first build-id note that does not belong to a vDSO or another ELF file inside the kernel.
fn build_id_in_image(image: &[u8], endian: Endian) -> Option<BuildId> {
    memmem::find_iter(image, &[&endian.u32_bytes(3)[..], b"GNU\0"].concat()).find_map(|kind_at| {
        let note = kind_at
            .checked_sub(8)
            .filter(|&at| at % 4 == 0 && endian.u32_at(image, at) == Some(4))?;
        let nested = image[note.saturating_sub(4096)..note].contains_str(elf::MAGIC);
        let found = elf::notes(&image[note..], endian)
            .next()
            .filter(|_| !nested)?;
        BuildId::new(found.content)
    })
}

/// By its header, since the table has `__start_BTF` only with CONFIG_KALLSYMS_ALL. Built-in BPF programs bring
/// smaller ones.
fn btf_in_image(image: &[u8], endian: Endian) -> Option<&[u8]> {
    let magic_and_version = if endian == Endian::Little {
        b"\x9f\xeb\x01\0"
    } else {
        b"\xeb\x9f\x01\0"
    };
    let whole = |at: usize| {
        let field = |index: usize| {
            endian
                .u32_at(image, at + 4 * index)
                .map(|value| value as usize)
        };
        let (header_len, types_end) = (field(1)?, field(2)?.checked_add(field(3)?)?);
        let strings = header_len.checked_add(field(4)?)?;
        let btf = image[at..].get(..strings.checked_add(field(5)?)?)?;
        let is_sound = (24..=256).contains(&header_len) && types_end <= field(4)?;
        (is_sound && btf.get(strings) == Some(&0) && btf.ends_with(b"\0")).then_some(btf)
    };
    memmem::find_iter(image, magic_and_version)
        .filter_map(whole)
        .max_by_key(|btf| btf.len())
}
