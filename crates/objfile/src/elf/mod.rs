//! ELF files of either word size and byte order, as plain values.

mod notes;
mod relocations;
mod symbols;
pub mod write;

use base::file::Bytes;
use base::{Arch, BuildId, Endian, FileOffset, LinkAddress};
use object::Endianness;
use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

pub use notes::{Note, build_id_in_notes, notes};
pub use relocations::Relocation;
pub use symbols::{RawSymbol, SymbolSection};

use crate::{Error, Result};
use base::decompress::{self, Format};

pub const MAGIC: &[u8] = b"\x7fELF";

pub const ET_REL: u16 = 1;
pub const ET_EXEC: u16 = 2;
pub const ET_DYN: u16 = 3;
pub const ET_CORE: u16 = 4;
pub const PT_LOAD: u32 = 1;
pub const PT_NOTE: u32 = 4;
pub(crate) const SHT_PROGBITS: u32 = 1;
pub const SHT_SYMTAB: u32 = 2;
pub(crate) const SHT_STRTAB: u32 = 3;
pub const SHT_RELA: u32 = 4;
pub const SHT_NOTE: u32 = 7;
pub const SHT_NOBITS: u32 = 8;
pub const SHT_REL: u32 = 9;
pub const SHT_DYNSYM: u32 = 11;
pub const SHF_ALLOC: u64 = 2;
pub const SHF_EXECINSTR: u64 = 4;
const SHF_COMPRESSED: u64 = 0x800;
const PF_X: u32 = 1;
/// Linkers make one for each alignment. Unlike sections, segments may overlap.
const MAX_NOTE_SEGMENTS: usize = 16;

#[derive(Clone, Debug)]
pub struct Section {
    pub index: usize,
    pub name: Bytes,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub align: u64,
    pub entry_size: u64,
}

impl Section {
    pub fn is_loaded(&self) -> bool {
        self.flags & SHF_ALLOC != 0
    }

    pub fn is_code(&self) -> bool {
        self.is_loaded() && self.flags & SHF_EXECINSTR != 0
    }

    /// False for `.bss`, and for the code of a file that holds only debug information.
    pub fn has_bytes(&self) -> bool {
        self.kind != SHT_NOBITS
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub align: u64,
}

impl Segment {
    pub fn is_code(&self) -> bool {
        self.kind == PT_LOAD && self.flags & PF_X != 0
    }
}

#[derive(Clone, Debug)]
pub struct Elf {
    bytes: Bytes,
    /// `ET_REL`, `ET_EXEC`, `ET_DYN` or `ET_CORE`.
    pub kind: u16,
    pub machine: u16,
    pub endian: Endian,
    pub word_size: usize,
    pub entry: u64,
    pub sections: Vec<Section>,
    pub segments: Vec<Segment>,
}

impl Elf {
    /// Reads the headers. A file that is compressed as a whole, such as `.ko.xz`, is unpacked first.
    pub fn parse(bytes: Bytes) -> Result<Elf> {
        let bytes = decompress::unpack_file(bytes)?;
        match bytes.strip_prefix(MAGIC) {
            Some([1, ..]) => Self::parse_as::<FileHeader32<Endianness>>(&bytes),
            Some([2, ..]) => Self::parse_as::<FileHeader64<Endianness>>(&bytes),
            _ => Err(Error::new("not an ELF file")),
        }
    }

    fn parse_as<Header: FileHeader<Endian = Endianness>>(bytes: &Bytes) -> Result<Elf> {
        let data = &bytes[..];
        let header = Header::parse(data)?;
        let order = header.endian()?;
        let segments = header
            .program_headers(order, data)?
            .iter()
            .map(|segment| Segment {
                kind: segment.p_type(order).0,
                flags: segment.p_flags(order).0,
                offset: segment.p_offset(order).into(),
                address: segment.p_vaddr(order).into(),
                file_size: segment.p_filesz(order).into(),
                memory_size: segment.p_memsz(order).into(),
                align: segment.p_align(order).into(),
            });
        let table = header.section_headers(order, data)?;
        let names = header
            .shstrndx(order, data)
            .ok()
            .and_then(|index| table.get(index as usize));
        let names = names.and_then(|names| {
            slice(
                bytes,
                names.sh_offset(order).into(),
                names.sh_size(order).into(),
            )
        });
        let names = names.unwrap_or_default();
        let sections = table.iter().enumerate().map(|(index, section)| Section {
            index,
            name: string_at(&names, section.sh_name(order) as usize).unwrap_or_default(),
            kind: section.sh_type(order).0,
            flags: section.sh_flags(order).0,
            address: section.sh_addr(order).into(),
            offset: section.sh_offset(order).into(),
            size: section.sh_size(order).into(),
            link: section.sh_link(order),
            info: section.sh_info(order),
            align: section.sh_addralign(order).into(),
            entry_size: section.sh_entsize(order).into(),
        });
        let sections: Vec<Section> = sections.collect();
        check_overlap(&sections, data.len() as u64)?;
        Ok(Elf {
            bytes: bytes.clone(),
            kind: header.e_type(order).0,
            machine: header.e_machine(order).0,
            endian: if header.is_big_endian() {
                Endian::Big
            } else {
                Endian::Little
            },
            word_size: if header.is_type_64() { 8 } else { 4 },
            entry: header.e_entry(order).into(),
            sections,
            segments: segments.collect(),
        })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn arch(&self) -> Option<Arch> {
        Arch::from_elf_machine(self.machine)
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections
            .iter()
            .find(|section| *section.name == *name.as_bytes())
    }

    /// The content of the section `name`, or of its `.zdebug` twin. `None` where the file has none.
    pub fn data_of(&self, name: &str) -> Result<Option<Bytes>> {
        let twin = || self.section(&format!(".zdebug{}", name.strip_prefix(".debug")?));
        self.section(name)
            .or_else(twin)
            .filter(|found| found.has_bytes())
            .map(|found| self.data(found))
            .transpose()
    }

    /// The content of a section, unpacked if it is compressed. Empty for one that has no bytes in the file.
    pub fn data(&self, section: &Section) -> Result<Bytes> {
        if !section.has_bytes() {
            return Ok(Bytes::default());
        }
        let fault = |cause: &str| {
            Error::new(format!(
                "section {}: {cause}",
                base::text::printable(&section.name)
            ))
        };
        let stored = slice(&self.bytes, section.offset, section.size)
            .ok_or_else(|| fault("the file is cut off"))?;
        let (format, size, header_size) = if section.flags & SHF_COMPRESSED != 0 {
            let format = match self.endian.u32_at(&stored, 0) {
                Some(1) => Format::Zlib,
                Some(2) => Format::Zstd,
                _ => return Err(fault("unknown compression")),
            };
            (
                format,
                self.endian.word_at(&stored, self.word_size, self.word_size),
                3 * self.word_size,
            )
        } else if section.name.starts_with(b".zdebug") && stored.starts_with(b"ZLIB") {
            (Format::Zlib, Endian::Big.u64_at(&stored, 4), 12)
        } else {
            return Ok(stored);
        };
        let (size, packed) = size
            .zip(stored.get(header_size..))
            .ok_or_else(|| fault("its header is cut off"))?;
        let limit = size.min(2 * decompress::MAX_UNPACKED as u64 - 1) as usize;
        Ok(format
            .unpack(packed, limit)
            .map_err(|cause| fault(&cause.to_string()))?
            .into())
    }

    pub fn build_id(&self) -> Option<BuildId> {
        let sections = self
            .sections
            .iter()
            .filter(|section| section.kind == SHT_NOTE);
        let segments = self
            .segments
            .iter()
            .filter(|segment| segment.kind == PT_NOTE)
            .take(MAX_NOTE_SEGMENTS);
        sections
            .map(|section| (section.offset, section.size))
            .chain(segments.map(|segment| (segment.offset, segment.file_size)))
            .find_map(|(offset, size)| {
                build_id_in_notes(&slice(&self.bytes, offset, size)?, self.endian)
            })
    }

    /// The file name and CRC-32 in `.gnu_debuglink`.
    pub fn debug_link(&self) -> Option<(Bytes, u32)> {
        let link = self.data_of(".gnu_debuglink").ok()??;
        let name = string_at(&link, 0)?;
        let checksum = self
            .endian
            .u32_at(&link, (name.len() + 1).next_multiple_of(4))?;
        Some((name, checksum))
    }

    pub fn has_dwarf(&self) -> bool {
        [".debug_info", ".zdebug_info"]
            .iter()
            .any(|name| self.section(name).is_some_and(Section::has_bytes))
    }

    fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(|segment| segment.kind == PT_LOAD)
    }

    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<LinkAddress> {
        let segment = self
            .loads()
            .find(|segment| offset.wrapping_sub(segment.offset) < segment.file_size)?;
        Some(LinkAddress(
            segment
                .address
                .wrapping_add(offset.wrapping_sub(segment.offset)),
        ))
    }

    pub fn offset_of(&self, LinkAddress(address): LinkAddress) -> Option<FileOffset> {
        let segment = self
            .loads()
            .find(|segment| address.wrapping_sub(segment.address) < segment.file_size)?;
        Some(FileOffset(
            segment
                .offset
                .wrapping_add(address.wrapping_sub(segment.address)),
        ))
    }

    /// `len` bytes of a linked file's image. `None` where the file does not hold all of them.
    pub fn bytes_at(&self, address: LinkAddress, len: u64) -> Option<Bytes> {
        let offset = self.offset_of(address)?;
        self.offset_of(LinkAddress(address.0.checked_add(len.saturating_sub(1))?))?;
        slice(&self.bytes, offset.0, len)
    }
}

/// Work that is done for each section would be quadratic if all could claim the same bytes. One with a damaged size
/// does not cost the file.
fn check_overlap(sections: &[Section], file_size: u64) -> Result<()> {
    let stored = sections
        .iter()
        .filter(|it| it.has_bytes() && it.offset.saturating_add(it.size) <= file_size);
    let total = stored.fold(0, |total, section| section.size.saturating_add(total));
    if total / 2 > file_size {
        Err(Error::new("damaged ELF file (its sections overlap)"))
    } else {
        Ok(())
    }
}

pub(crate) fn slice(bytes: &Bytes, offset: u64, len: u64) -> Option<Bytes> {
    bytes.slice(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(len)?).ok()?)
}

fn string_at(strings: &Bytes, offset: usize) -> Option<Bytes> {
    strings.slice(offset..offset + crate::table::first_name(strings.get(offset..)?).len())
}
