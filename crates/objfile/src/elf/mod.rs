//! ELF files of either word size and byte order, as plain values.

mod dynamic;
pub(crate) mod encode;
mod notes;
mod packed;
mod relocations;
mod symbols;
pub mod write;

use std::sync::Arc;

use base::decompress;
use base::file::Bytes;
use base::{Arch, BuildId, Endian, FileOffset, LinkAddress};
use object::Endianness;
use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

pub use notes::{Note, build_id_in_notes, notes};
pub use packed::{PackedSection, SectionStore};
pub use relocations::Relocation;
pub use symbols::{RawSymbol, SymbolSection};

use crate::{Error, Result, SectionFault};

pub const MAGIC: &[u8] = b"\x7fELF";

pub const ET_REL: u16 = 1;
pub const ET_EXEC: u16 = 2;
pub const ET_DYN: u16 = 3;
pub const ET_CORE: u16 = 4;
pub const PT_LOAD: u32 = 1;
pub const PT_NOTE: u32 = 4;
const SHT_NULL: u32 = 0;
pub(crate) const SHT_PROGBITS: u32 = 1;
pub const SHT_SYMTAB: u32 = 2;
pub(crate) const SHT_STRTAB: u32 = 3;
pub const SHT_RELA: u32 = 4;
pub const SHT_NOTE: u32 = 7;
pub const SHT_NOBITS: u32 = 8;
pub const SHT_REL: u32 = 9;
pub const SHT_DYNSYM: u32 = 11;
pub const SHF_WRITE: u64 = 1;
pub const SHF_ALLOC: u64 = 2;
pub const SHF_EXECINSTR: u64 = 4;
pub(crate) const PF_X: u32 = 1;
pub(crate) const PF_R: u32 = 4;
pub(crate) const NT_GNU_BUILD_ID: u32 = 3;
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
    pub fn is_named(&self, name: &str) -> bool {
        *self.name == *name.as_bytes()
    }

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

    pub fn contains(&self, address: u64) -> bool {
        (self.address..self.end()).contains(&address)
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

/// The headers of a file, and its bytes. A clone shares the bytes.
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
    /// Without one, compressed sections are unpacked in memory.
    pub section_store: Option<Arc<dyn SectionStore>>,
}

impl Elf {
    /// Reads the headers. A file that is compressed as a whole, such as `.ko.xz`, is unpacked
    /// first.
    pub fn parse(bytes: Bytes) -> Result<Elf> {
        let bytes = decompress::unpack_file(bytes)?;
        match bytes.strip_prefix(MAGIC) {
            Some([1, ..]) => Self::parse_as::<FileHeader32<Endianness>>(&bytes),
            Some([2, ..]) => Self::parse_as::<FileHeader64<Endianness>>(&bytes),
            _ => Err(Error::NotElf),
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
        let mut names = Bytes::default();
        if let Ok(index) = header.shstrndx(order, data)
            && let Some(strings) = table.get(index as usize)
        {
            let offset = strings.sh_offset(order).into();
            names = slice(bytes, offset, strings.sh_size(order).into()).unwrap_or_default();
        }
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
            section_store: None,
        })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn arch(&self) -> Option<Arch> {
        Arch::from_elf_machine(self.machine)
    }

    /// False after `sstrip` or `strip --strip-section-headers`, and for an image taken from memory.
    fn has_sections(&self) -> bool {
        self.sections.iter().any(Section::is_loaded)
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.is_named(name))
    }

    /// The content of the section `name`, or of its `.zdebug` twin. `None` where the file has none.
    pub fn data_of(&self, name: &str) -> Result<Option<Bytes>> {
        let section = self.section(name).or_else(|| {
            let suffix = name.strip_prefix(".debug")?;
            self.section(&format!(".zdebug{suffix}"))
        });
        match section {
            Some(section) if section.has_bytes() => self.data(section).map(Some),
            _ => Ok(None),
        }
    }

    /// The content of a section, unpacked if it is compressed. Empty for one that has no bytes in
    /// the file.
    pub fn data(&self, section: &Section) -> Result<Bytes> {
        self.read_section(section).map_err(|fault| Error::Section {
            name: base::text::printable(&section.name).into_owned(),
            fault,
        })
    }

    fn read_section(&self, section: &Section) -> std::result::Result<Bytes, SectionFault> {
        if !section.has_bytes() {
            return Ok(Bytes::default());
        }
        let stored =
            slice(&self.bytes, section.offset, section.size).ok_or(SectionFault::Truncated)?;
        let Some(packed) = PackedSection::of(self, section, &stored)? else {
            return Ok(stored);
        };
        if let Some(store) = &self.section_store
            && let Some(unpacked) = store.unpacked(&packed)
        {
            return Ok(unpacked);
        }
        packed.unpack()
    }

    pub fn build_id(&self) -> Option<BuildId> {
        let in_sections = self
            .sections
            .iter()
            .filter(|section| section.kind == SHT_NOTE)
            .filter_map(|section| slice(&self.bytes, section.offset, section.size));
        let in_segments = self
            .segments
            .iter()
            .filter(|segment| segment.kind == PT_NOTE)
            .take(MAX_NOTE_SEGMENTS)
            .filter_map(|segment| slice(&self.bytes, segment.offset, segment.file_size));
        in_sections
            .chain(in_segments)
            .find_map(|notes| build_id_in_notes(&notes, self.endian))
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

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(|segment| segment.kind == PT_LOAD)
    }

    /// The loaded segment whose bytes in the file include those of `address`.
    pub(crate) fn segment_at(&self, LinkAddress(address): LinkAddress) -> Option<&Segment> {
        self.loads()
            .find(|segment| address.wrapping_sub(segment.address) < segment.file_size)
    }

    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<LinkAddress> {
        let segment = self
            .loads()
            .find(|segment| offset.wrapping_sub(segment.offset) < segment.file_size)?;
        let distance = offset.wrapping_sub(segment.offset);
        Some(LinkAddress(segment.address.wrapping_add(distance)))
    }

    pub fn offset_of(&self, address: LinkAddress) -> Option<FileOffset> {
        let segment = self.segment_at(address)?;
        let distance = address.0.wrapping_sub(segment.address);
        Some(FileOffset(segment.offset.wrapping_add(distance)))
    }

    /// A linked file's image from `address` to the end of its segment.
    pub(crate) fn bytes_from(&self, address: LinkAddress) -> Option<Bytes> {
        let segment = self.segment_at(address)?;
        let distance = address.0.wrapping_sub(segment.address);
        self.bytes_at(address, segment.file_size - distance)
    }

    /// `len` bytes of a linked file's image. `None` where the file does not hold all of them.
    pub fn bytes_at(&self, address: LinkAddress, len: u64) -> Option<Bytes> {
        let offset = self.offset_of(address)?;
        let last_byte = address.0.checked_add(len.saturating_sub(1))?;
        self.segment_at(LinkAddress(last_byte))?;
        slice(&self.bytes, offset.0, len)
    }
}

/// Work that is done for each section would be quadratic if all could claim the same bytes. One
/// with a damaged size does not cost the file.
fn check_overlap(sections: &[Section], file_size: u64) -> Result<()> {
    let mut total = 0u64;
    for section in sections {
        if section.has_bytes() && section.offset.saturating_add(section.size) <= file_size {
            total = total.saturating_add(section.size);
        }
    }
    if total / 2 > file_size {
        return Err(Error::SectionsOverlap);
    }
    Ok(())
}

/// The size of an entry of a symbol table.
pub(crate) fn symbol_size(word_size: usize) -> usize {
    8 + 2 * word_size
}

pub(crate) fn slice(bytes: &Bytes, offset: u64, len: u64) -> Option<Bytes> {
    let start = usize::try_from(offset).ok()?;
    let end = start.checked_add(usize::try_from(len).ok()?)?;
    bytes.slice(start..end)
}

fn string_at(strings: &Bytes, offset: usize) -> Option<Bytes> {
    let len = crate::table::first_name(strings.get(offset..)?).len();
    strings.slice(offset..offset + len)
}
