//! What a kernel holds besides its code and symbols. Without section headers, each is found by its
//! first bytes.

use base::{BuildId, Endian};
use bstr::ByteSlice;
use memchr::memmem;

use crate::elf;

/// The kernel's own limit.
const MAX_RELEASE_LEN: usize = 64;
/// An ELF file inside the kernel has its notes within this distance of its start.
const NESTED_NOTES_REACH: usize = 4096;

/// The release in the header of a bzImage, which costs no unpacking.
pub fn release_in_header(image: &[u8]) -> Option<&[u8]> {
    const SETUP_START: usize = 0x200;
    if !image.get(SETUP_START + 2..)?.starts_with(b"HdrS") {
        return None;
    }
    let offset = Endian::Little.u16_at(image, SETUP_START + 14)?;
    first_word(image.get(SETUP_START + usize::from(offset)..)?)
}

pub(super) fn release_in_banner(bytes: &[u8]) -> Option<&[u8]> {
    const BANNER: &[u8] = b"Linux version ";
    memmem::find_iter(bytes, BANNER)
        .filter_map(|at| first_word(&bytes[at + BANNER.len()..]))
        .find(|word| word.first().is_some_and(u8::is_ascii_digit))
}

fn first_word(text: &[u8]) -> Option<&[u8]> {
    let len = text
        .iter()
        .take(MAX_RELEASE_LEN + 1)
        .position(|&byte| byte == b' ')?;
    Some(&text[..len])
}

/// The first build-id note that does not belong to a vDSO or another ELF file inside the kernel.
pub(super) fn build_id(image: &[u8], endian: Endian) -> Option<BuildId> {
    let kind_and_owner = [&endian.u32_bytes(elf::NT_GNU_BUILD_ID)[..], b"GNU\0"].concat();
    memmem::find_iter(image, &kind_and_owner)
        .filter_map(|kind_at| kind_at.checked_sub(8))
        .find_map(|note_at| own_build_id_at(image, note_at, endian))
}

fn own_build_id_at(image: &[u8], at: usize, endian: Endian) -> Option<BuildId> {
    let is_note = at.is_multiple_of(4) && endian.u32_at(image, at) == Some(4);
    if !is_note || image[at.saturating_sub(NESTED_NOTES_REACH)..at].contains_str(elf::MAGIC) {
        return None;
    }
    BuildId::new(elf::notes(&image[at..], endian).next()?.content)
}

/// By its header, since the table has `__start_BTF` only with CONFIG_KALLSYMS_ALL. Built-in BPF
/// programs bring smaller ones.
pub(super) fn btf(image: &[u8], endian: Endian) -> Option<&[u8]> {
    let magic_and_version = match endian {
        Endian::Little => b"\x9f\xeb\x01\0",
        Endian::Big => b"\xeb\x9f\x01\0",
    };
    memmem::find_iter(image, magic_and_version)
        .filter_map(|at| whole_btf(&image[at..], endian))
        .max_by_key(|btf| btf.len())
}

/// The BTF that `bytes` start with, if its header makes sense.
fn whole_btf(bytes: &[u8], endian: Endian) -> Option<&[u8]> {
    let header_len = endian.u32_at(bytes, 4)? as usize;
    let types_offset = endian.u32_at(bytes, 8)? as usize;
    let types_len = endian.u32_at(bytes, 12)? as usize;
    let strings_offset = endian.u32_at(bytes, 16)? as usize;
    let strings_len = endian.u32_at(bytes, 20)? as usize;
    if !(24..=256).contains(&header_len) || types_offset.checked_add(types_len)? > strings_offset {
        return None;
    }

    let strings_start = header_len.checked_add(strings_offset)?;
    let btf = bytes.get(..strings_start.checked_add(strings_len)?)?;
    let strings = &btf[strings_start..];
    (strings.starts_with(b"\0") && strings.ends_with(b"\0")).then_some(btf)
}
