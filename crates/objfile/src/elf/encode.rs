//! The records of an ELF file as bytes, in the byte order and word size of a [`Sink`].

use base::Endian;
use base::bytes::Sink;

use super::{MAGIC, NT_GNU_BUILD_ID, RawSymbol, Segment};

pub(crate) fn file_header_size(word_size: usize) -> usize {
    40 + 3 * word_size
}

pub(crate) fn program_header_size(word_size: usize) -> usize {
    8 + 6 * word_size
}

pub(crate) fn section_header_size(word_size: usize) -> usize {
    16 + 6 * word_size
}

/// Of a file whose program headers follow this one, and whose last section holds the sections'
/// names.
pub(crate) struct FileHeader {
    pub kind: u16,
    pub machine: u16,
    pub segment_count: usize,
    pub section_table: usize,
    pub section_count: usize,
}

impl FileHeader {
    /// `out` is empty so far.
    pub fn write(&self, out: &mut Sink) {
        const VERSION: u8 = 1;
        let word_size = out.word_size;
        let class = if word_size == 8 { 2 } else { 1 };
        let byte_order = if out.endian == Endian::Big { 2 } else { 1 };
        let segment_table = if self.segment_count == 0 {
            0
        } else {
            file_header_size(word_size)
        };

        out.bytes(MAGIC)
            .bytes(&[class, byte_order, VERSION])
            .pad_to(16);
        out.u16(self.kind).u16(self.machine).u32(VERSION.into());
        out.word(0); // The entry point.
        out.word(segment_table as u64)
            .word(self.section_table as u64);
        out.u32(0); // The flags.
        out.u16(file_header_size(word_size) as u16);
        out.u16(program_header_size(word_size) as u16);
        out.u16(self.segment_count as u16);
        out.u16(section_header_size(word_size) as u16);
        out.u16(self.section_count as u16);
        out.u16(self.section_count as u16 - 1);
    }
}

#[derive(Default)]
pub(crate) struct SectionHeader {
    pub name_offset: u32,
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

impl SectionHeader {
    pub fn write(&self, out: &mut Sink) {
        out.u32(self.name_offset).u32(self.kind).word(self.flags);
        out.word(self.address).word(self.offset).word(self.size);
        out.u32(self.link).u32(self.info);
        out.word(self.align).word(self.entry_size);
    }
}

impl Segment {
    pub(crate) fn write(&self, out: &mut Sink) {
        out.u32(self.kind);
        if out.word_size == 8 {
            out.u32(self.flags);
        }
        out.word(self.offset).word(self.address).word(self.address);
        out.word(self.file_size).word(self.memory_size);
        if out.word_size == 4 {
            out.u32(self.flags);
        }
        out.word(self.align);
    }
}

impl RawSymbol {
    pub(crate) fn write(&self, out: &mut Sink) {
        out.u32(self.name_offset);
        if out.word_size == 4 {
            out.word(self.value).word(self.size);
        }
        out.u8(self.info).u8(self.other).u16(self.section);
        if out.word_size == 8 {
            out.word(self.value).word(self.size);
        }
    }
}

pub(crate) fn build_id_note(id: &[u8], endian: Endian) -> Vec<u8> {
    const OWNER: &[u8] = b"GNU\0";
    let mut note = Vec::new();
    let mut out = Sink::new(&mut note, endian);
    out.u32(OWNER.len() as u32)
        .u32(id.len() as u32)
        .u32(NT_GNU_BUILD_ID);
    out.bytes(OWNER).bytes(id).pad_to(4);
    note
}
