//! Unified kernel images: EFI programs that hold a kernel, its initrd and more, each in a section.

use base::Endian;
use base::bytes::Cursor;
use base::file::Bytes;
use base::text::until_nul;

/// In the MS-DOS header, the offset of the PE header.
const PE_OFFSET_AT: usize = 0x3c;
const SECTION_HEADER_SIZE: u64 = 40;

/// The boot image in a unified one. `None` for any other file.
pub fn kernel_in_unified_image(image: &Bytes) -> Option<Bytes> {
    section(image, b".linux")
}

/// The release that a unified image states. Not every one does.
pub(super) fn release(image: &Bytes) -> Option<Vec<u8>> {
    let text = section(image, b".uname")?;
    match until_nul(&text).trim_ascii() {
        [] => None,
        release => Some(release.to_vec()),
    }
}

/// The first section of a PE file that is called `name`, or as much of it as the file has.
fn section(image: &Bytes, name: &[u8]) -> Option<Bytes> {
    let mut headers = section_headers(image)?.chunks_exact(SECTION_HEADER_SIZE as usize);
    let header = headers.find(|header| until_nul(&header[..8]) == name)?;

    let mut fields = Cursor::new(&header[8..], Endian::Little);
    let size_in_memory = fields.u32()?;
    let _address = fields.u32()?;
    let mut size = fields.u32()?;
    let start = fields.u32()? as usize;
    // The size in the file counts padding. Some writers leave the other at 0.
    if size_in_memory > 0 {
        size = size.min(size_in_memory);
    }
    image.slice(start..image.len().min(start.saturating_add(size as usize)))
}

fn section_headers(image: &[u8]) -> Option<&[u8]> {
    image.strip_prefix(b"MZ")?;
    let pe_offset = Endian::Little.u32_at(image, PE_OFFSET_AT)? as usize;
    let header = image.get(pe_offset..)?.strip_prefix(b"PE\0\0")?;

    let mut fields = Cursor::new(header, Endian::Little);
    let _machine = fields.u16()?;
    let count = fields.u16()?;
    let _time_and_symbols = fields.bytes(12)?;
    let optional_header_size = fields.u16()?;
    let _flags = fields.u16()?;
    fields.bytes(optional_header_size.into())?;
    fields.bytes(SECTION_HEADER_SIZE * u64::from(count))
}
