//! Writes small ELF files: what was dug out of a boot image, a part of kcore, and files for tests.

use base::bytes::Sink;
use base::{Arch, BuildId, Endian};

use super::{
    ET_REL, PT_LOAD, SHF_ALLOC, SHF_EXECINSTR, SHT_NOBITS, SHT_NOTE, SHT_PROGBITS, SHT_STRTAB,
    SHT_SYMTAB,
};
use crate::Binding;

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
            locals: vec![0; either(word_size, 24, 16)],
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
        let mut note = Vec::new();
        Sink::new(&mut note, self.endian)
            .u32(4)
            .u32(id.as_bytes().len() as u32)
            .u32(3)
            .bytes(b"GNU\0")
            .bytes(id.as_bytes())
            .pad_to(4);
        self.section(NewSection {
            kind: SHT_NOTE,
            align: 4,
            ..NewSection::data(".note.gnu.build-id", note)
        });
    }

    /// A function if it has a size, else a label.
    pub fn symbol(&mut self, section: u16, value: u64, size: u64, binding: Binding, name: &[u8]) {
        let binding = match binding {
            Binding::Local => 0,
            Binding::Global | Binding::Marker => 1,
            Binding::Weak => 2,
        };
        let info = [binding << 4 | if size > 0 { 2 } else { 0 }, 0];
        let table = if binding == 0 {
            &mut self.locals
        } else {
            &mut self.globals
        };
        let mut entry = Sink::new(table, self.endian).with_word_size(self.arch.traits().word_size);
        entry.u32(self.strings.len() as u32);
        if entry.word_size == 8 {
            entry.bytes(&info).u16(section).word(value).word(size);
        } else {
            entry.word(value).word(size).bytes(&info).u16(section);
        }
        self.strings.extend(name.iter().chain(&[0]));
    }

    pub fn finish(self) -> Vec<u8> {
        let ElfWriter {
            kind,
            arch,
            endian,
            mut sections,
            locals,
            globals,
            strings,
        } = self;
        let word_size = arch.traits().word_size;
        let mut file = Vec::new();
        let mut sink = Sink::new(&mut file, endian).with_word_size(word_size);
        if strings.len() > 1 {
            let (link, info) = (
                sections.len() as u32 + 1,
                (locals.len() / either(word_size, 24, 16)) as u32,
            );
            let symbols = NewSection::data(".symtab", [locals, globals].concat());
            sections.push(NewSection {
                kind: SHT_SYMTAB,
                link,
                info,
                ..symbols
            });
            sections.push(NewSection {
                kind: SHT_STRTAB,
                ..NewSection::data(".strtab", strings)
            });
        }
        sections.push(NewSection {
            kind: SHT_STRTAB,
            ..NewSection::data(".shstrtab", Vec::new())
        });
        let names: Vec<u8> = sections
            .iter()
            .flat_map(|section| section.name.bytes().chain([0]))
            .collect();
        let last = sections.len() - 1;
        sections[last].bytes = names;

        let in_segment = |section: &NewSection| kind != ET_REL && section.flags & SHF_ALLOC != 0;
        let segment_count = sections
            .iter()
            .filter(|section| in_segment(section))
            .count();
        let (header_size, segment_size, section_size) = (
            either(word_size, 64, 52),
            either(word_size, 56, 32),
            either(word_size, 64, 40),
        );
        let section_table = header_size + segment_count * segment_size;
        let mut end = section_table + sections.len() * section_size;
        let mut place = |section: &NewSection| {
            let start = end.next_multiple_of(16);
            end = start + stored(section).len();
            if section.kind == 0 { 0 } else { start as u64 }
        };
        let offsets: Vec<u64> = sections.iter().map(&mut place).collect();

        let identity = [
            either(word_size, 2, 1) as u8,
            if sink.endian == Endian::Big { 2 } else { 1 },
            1,
        ];
        sink.bytes(super::MAGIC)
            .bytes(&identity)
            .pad_to(16)
            .u16(kind)
            .u16(arch.traits().elf_machine)
            .u32(1)
            .word(0);
        sink.word(if segment_count == 0 {
            0
        } else {
            header_size as u64
        })
        .word(section_table as u64)
        .u32(0);
        for field in [
            header_size,
            segment_size,
            segment_count,
            section_size,
            sections.len(),
            last,
        ] {
            sink.u16(field as u16);
        }
        for (section, &offset) in sections
            .iter()
            .zip(&offsets)
            .filter(|(section, _)| in_segment(section))
        {
            write_segment(&mut sink, section, offset);
        }
        let mut name = 0;
        for (section, &offset) in sections.iter().zip(&offsets) {
            let entry_size = if section.kind == SHT_SYMTAB {
                either(word_size, 24, 16)
            } else {
                0
            };
            sink.u32(name)
                .u32(section.kind)
                .word(section.flags)
                .word(section.address)
                .word(offset);
            sink.word(section.bytes.len() as u64)
                .u32(section.link)
                .u32(section.info)
                .word(section.align);
            sink.word(entry_size as u64);
            name += section.name.len() as u32 + 1;
        }
        for section in &sections {
            sink.pad_to(16).bytes(stored(section));
        }
        file
    }
}

fn stored(section: &NewSection) -> &[u8] {
    if section.kind == SHT_NOBITS {
        &[]
    } else {
        &section.bytes
    }
}

/// The first in a 64-bit file, the second in a 32-bit one.
fn either(word_size: usize, wide: usize, narrow: usize) -> usize {
    if word_size == 8 { wide } else { narrow }
}

fn write_segment(sink: &mut Sink, section: &NewSection, offset: u64) {
    let flags = 4 | u32::from(section.flags & SHF_EXECINSTR != 0);
    sink.u32(PT_LOAD);
    if sink.word_size == 8 {
        sink.u32(flags);
    }
    sink.word(offset)
        .word(section.address)
        .word(section.address);
    sink.word(stored(section).len() as u64)
        .word(section.bytes.len() as u64);
    if sink.word_size == 4 {
        sink.u32(flags);
    }
    sink.word(1);
}
