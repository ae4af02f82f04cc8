//! Compressed sections.

use std::fmt::Debug;
use std::io::{self, Write};

use base::Endian;
use base::decompress::{self, Format};
use base::file::Bytes;

use super::{Elf, Section};
use crate::SectionFault;

const SHF_COMPRESSED: u64 = 0x800;
const ELFCOMPRESS_ZLIB: u32 = 1;
const ELFCOMPRESS_ZSTD: u32 = 2;
/// What a section may unpack to: just under 2 GiB.
const MAX_SECTION_SIZE: u64 = 2 * decompress::MAX_UNPACKED as u64 - 1;

/// Keeps unpacked sections in files, so that only the pages that are read take memory, and a later
/// run need not unpack them. Any thread may call it.
pub trait SectionStore: Debug + Send + Sync {
    /// `None` leaves the section to be unpacked in memory, which also reports any damage.
    fn unpacked(&self, section: &PackedSection) -> Option<Bytes>;
}

pub struct PackedSection {
    format: Format,
    /// What its header says that it unpacks to.
    pub size: usize,
    /// What follows the header.
    pub bytes: Bytes,
}

impl PackedSection {
    /// `None` for a section that is not compressed. `stored` is the section as it lies in the file.
    pub(super) fn of(
        elf: &Elf,
        section: &Section,
        stored: &Bytes,
    ) -> Result<Option<PackedSection>, SectionFault> {
        let format;
        let size;
        let header_size;
        if section.flags & SHF_COMPRESSED != 0 {
            format = match elf.endian.u32_at(stored, 0) {
                Some(ELFCOMPRESS_ZLIB) => Format::Zlib,
                Some(ELFCOMPRESS_ZSTD) => Format::Zstd,
                _ => return Err(SectionFault::UnknownCompression),
            };
            size = elf.endian.word_at(stored, elf.word_size, elf.word_size);
            header_size = 3 * elf.word_size;
        } else if section.name.starts_with(b".zdebug") && stored.starts_with(b"ZLIB") {
            format = Format::Zlib;
            size = Endian::Big.u64_at(stored, 4);
            header_size = 12;
        } else {
            return Ok(None);
        }

        let (Some(size), Some(bytes)) = (size, stored.slice(header_size..stored.len())) else {
            return Err(SectionFault::TruncatedHeader);
        };
        Ok(Some(PackedSection {
            format,
            size: size.min(MAX_SECTION_SIZE) as usize,
            bytes,
        }))
    }

    pub(super) fn unpack(&self) -> Result<Bytes, SectionFault> {
        let unpacked = self.format.unpack(&self.bytes, self.size)?;
        self.bytes.release(0..self.bytes.len());
        Ok(unpacked.into())
    }

    pub fn unpack_into(&self, out: &mut dyn Write) -> io::Result<()> {
        self.format.unpack_into(&self.bytes, self.size, out)
    }
}
