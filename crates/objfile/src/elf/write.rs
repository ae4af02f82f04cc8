//! Writes small ELF files: what was dug out of a boot image, a part of kcore, and files for tests.

use base::bytes::Sink;
use base::{Arch, BuildId, Endian};

use super::encode::{self, FileHeader, SectionHeader};
use super::symbols::{STT_FUNC, STT_NOTYPE};
use super::{
    ET_REL, PF_R, PF_X, PT_LOAD, RawSymbol, SHF_ALLOC, SHF_EXECINSTR, SHT_NOBITS, SHT_NOTE,
    SHT_NULL, SHT_PROGBITS, SHT_STRTAB, SHT_SYMTAB, Segment, symbol_size,
};
use crate::Binding;

const CONTENT_ALIGNMENT: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct NewSection {
    pub name: String,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub align: u64,
    pub link: u32,
    pub info: u32,
    /// For `SHT_NOBITS` only its length counts.
    pub bytes: Vec<u8>,
}

impl NewSection {
    pub fn data(name: &str, bytes: Vec<u8>) -> NewSection {
        NewSection {
            name: name.into(),
            kind: SHT_PROGBITS,
            align: 1,
            bytes,
            ..NewSection::default()
        }
    }

    pub fn code(name: &str, address: u64, bytes: Vec<u8>) -> NewSection {
        NewSection {
            flags: SHF_ALLOC | SHF_EXECINSTR,
            address,
            ..NewSection::data(name, bytes)
        }
    }

    /// The bytes that take room in the file.
    fn stored(&self) -> &[u8] {
        if self.kind == SHT_NOBITS {
            &[]
        } else {
            &self.bytes
        }
    }

    fn segment(&self, offset: u64) -> Segment {
        let is_code = self.flags & SHF_EXECINSTR != 0;
        Segment {
            kind: PT_LOAD,
            flags: if is_code { PF_R | PF_X } else { PF_R },
            offset,
            address: self.address,
            file_size: self.stored().len() as u64,
            memory_size: self.bytes.len() as u64,
            align: 1,
        }
    }

    fn header(&self, name_offset: u32, offset: u64, word_size: usize) -> SectionHeader {
        let entry_size = match self.kind {
            SHT_SYMTAB => symbol_size(word_size),
            _ => 0,
        };
        SectionHeader {
            name_offset,
            kind: self.kind,
            flags: self.flags,
            address: self.address,
            offset,
            size: self.bytes.len() as u64,
            link: self.link,
            info: self.info,
            align: self.align,
            entry_size: entry_size as u64,
        }
    }
}

/// Every loaded section of a linked file gets a segment of its own.
pub struct ElfWriter {
    kind: u16,
    arch: Arch,
    endian: Endian,
    sections: Vec<NewSection>,
    /// Local symbols have to come first.
    locals: Vec<u8>,
    globals: Vec<u8>,
    strings: Vec<u8>,
}

impl ElfWriter {
    pub fn new(kind: u16, arch: Arch, endian: Endian) -> ElfWriter {
        let word_size = arch.traits().word_size;
        ElfWriter {
            kind,
            arch,
            endian,
            sections: vec![NewSection::default()],
            locals: vec![0; symbol_size(word_size)],
            globals: Vec::new(),
            strings: vec![0],
        }
    }

    /// Returns the section's index.
    pub fn section(&mut self, section: NewSection) -> u16 {
        self.sections.push(section);
        self.sections.len() as u16 - 1
    }

    pub fn build_id(&mut self, id: BuildId) {
        let note = encode::build_id_note(id.as_bytes(), self.endian);
        self.section(NewSection {
            kind: SHT_NOTE,
            align: 4,
            ..NewSection::data(".note.gnu.build-id", note)
        });
    }

    /// A function if it has a size, else a label.
    pub fn symbol(&mut self, section: u16, value: u64, size: u64, binding: Binding, name: &[u8]) {
        let (table, binding) = match binding {
            Binding::Local => (&mut self.locals, 0),
            Binding::Global | Binding::Marker => (&mut self.globals, 1),
            Binding::Weak => (&mut self.globals, 2),
        };
        let kind = if size > 0 { STT_FUNC } else { STT_NOTYPE };
        let symbol = RawSymbol {
            name_offset: self.strings.len() as u32,
            value,
            size,
            info: binding << 4 | kind,
            other: 0,
            section,
        };
        let word_size = self.arch.traits().word_size;
        symbol.write(&mut Sink::new(table, self.endian).with_word_size(word_size));
        self.strings.extend_from_slice(name);
        self.strings.push(0);
    }

    /// The file has its headers first, and then the content of each section.
    pub fn finish(mut self) -> Vec<u8> {
        self.add_symbol_table();
        self.add_section_names();

        let word_size = self.arch.traits().word_size;
        let sections = &self.sections;
        let segment_count = sections
            .iter()
            .filter(|section| self.has_segment(section))
            .count();
        let section_table = encode::file_header_size(word_size)
            + segment_count * encode::program_header_size(word_size);
        let offsets =
            self.offsets(section_table + sections.len() * encode::section_header_size(word_size));

        let mut file = Vec::new();
        let mut out = Sink::new(&mut file, self.endian).with_word_size(word_size);
        let header = FileHeader {
            kind: self.kind,
            machine: self.arch.traits().elf_machine,
            segment_count,
            section_table,
            section_count: sections.len(),
        };
        header.write(&mut out);
        for (section, &offset) in sections.iter().zip(&offsets) {
            if self.has_segment(section) {
                section.segment(offset).write(&mut out);
            }
        }
        let mut name_offset = 0;
        for (section, &offset) in sections.iter().zip(&offsets) {
            section
                .header(name_offset, offset, word_size)
                .write(&mut out);
            name_offset += section.name.len() as u32 + 1;
        }
        for section in sections {
            out.pad_to(CONTENT_ALIGNMENT).bytes(section.stored());
        }
        file
    }

    fn has_segment(&self, section: &NewSection) -> bool {
        self.kind != ET_REL && section.flags & SHF_ALLOC != 0
    }

    fn add_symbol_table(&mut self) {
        let has_symbols = self.strings.len() > 1;
        if !has_symbols {
            return;
        }
        let local_count = self.locals.len() / symbol_size(self.arch.traits().word_size);
        let entries = [&self.locals[..], &self.globals].concat();
        let strings = std::mem::take(&mut self.strings);
        self.section(NewSection {
            kind: SHT_SYMTAB,
            link: self.sections.len() as u32 + 1,
            info: local_count as u32,
            ..NewSection::data(".symtab", entries)
        });
        self.section(NewSection {
            kind: SHT_STRTAB,
            ..NewSection::data(".strtab", strings)
        });
    }

    fn add_section_names(&mut self) {
        const OWN_NAME: &str = ".shstrtab";
        let names = self
            .sections
            .iter()
            .map(|section| section.name.as_str())
            .chain([OWN_NAME]);
        let strings = names.flat_map(|name| name.bytes().chain([0])).collect();
        self.section(NewSection {
            kind: SHT_STRTAB,
            ..NewSection::data(OWN_NAME, strings)
        });
    }

    /// Where the content of each section will lie.
    fn offsets(&self, headers_end: usize) -> Vec<u64> {
        let mut offsets = Vec::new();
        let mut end = headers_end;
        for section in &self.sections {
            let start = end.next_multiple_of(CONTENT_ALIGNMENT);
            end = start + section.stored().len();
            offsets.push(if section.kind == SHT_NULL {
                0
            } else {
                start as u64
            });
        }
        offsets
    }
}
