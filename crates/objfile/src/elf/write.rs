//! Writes small ELF files: what was dug out of a boot image, a part of kcore, and files for tests.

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
    sink: Sink,
    sections: Vec<NewSection>,
    /// Local symbols have to come first.
    locals: Sink,
    globals: Sink,
    strings: Vec<u8>,
}

impl ElfWriter {
    pub fn new(kind: u16, arch: Arch, endian: Endian) -> ElfWriter {
        let sink = Sink {
            bytes: Vec::new(),
            endian,
            word_size: arch.traits().word_size,
        };
        let locals = Sink {
            bytes: vec![0; sink.either(24, 16)],
            ..sink
        };
        let globals = Sink {
            bytes: Vec::new(),
            ..sink
        };
        ElfWriter {
            kind,
            arch,
            sink,
            sections: vec![NewSection::default()],
            locals,
            globals,
            strings: vec![0],
        }
    }

    /// Returns the section's index.
    pub fn section(&mut self, section: NewSection) -> u16 {
        self.sections.push(section);
        self.sections.len() as u16 - 1
    }

    pub fn build_id(&mut self, id: BuildId) {
        let mut note = Sink {
            bytes: Vec::new(),
            ..self.sink
        };
        note.u32(4)
            .u32(id.as_bytes().len() as u32)
            .u32(3)
            .raw(b"GNU\0")
            .raw(id.as_bytes())
            .pad_to(4);
        self.section(NewSection {
            kind: SHT_NOTE,
            align: 4,
            ..NewSection::data(".note.gnu.build-id", note.bytes)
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
        let entry = table.u32(self.strings.len() as u32);
        if entry.is_wide() {
            entry.raw(&info).u16(section).word(value).word(size);
        } else {
            entry.word(value).word(size).raw(&info).u16(section);
        }
        self.strings.extend(name.iter().chain(&[0]));
    }

    pub fn finish(self) -> Vec<u8> {
        let ElfWriter {
            kind,
            arch,
            mut sink,
            mut sections,
            locals,
            globals,
            strings,
        } = self;
        if strings.len() > 1 {
            let (link, info) = (
                sections.len() as u32 + 1,
                (locals.bytes.len() / sink.either(24, 16)) as u32,
            );
            let symbols = NewSection::data(".symtab", [locals.bytes, globals.bytes].concat());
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
            sink.either(64, 52),
            sink.either(56, 32),
            sink.either(64, 40),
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
            sink.either(2, 1) as u8,
            if sink.endian == Endian::Big { 2 } else { 1 },
            1,
        ];
        sink.raw(super::MAGIC)
            .raw(&identity)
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
            sink.segment(section, offset);
        }
        let mut name = 0;
        for (section, &offset) in sections.iter().zip(&offsets) {
            let entry_size = if section.kind == SHT_SYMTAB {
                sink.either(24, 16)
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
            sink.pad_to(16).raw(stored(section));
        }
        sink.bytes
    }
}

fn stored(section: &NewSection) -> &[u8] {
    if section.kind == SHT_NOBITS {
        &[]
    } else {
        &section.bytes
    }
}

/// Bytes in the order and the word size of one file.
pub(crate) struct Sink {
    pub bytes: Vec<u8>,
    pub endian: Endian,
    pub word_size: usize,
}

impl Sink {
    fn is_wide(&self) -> bool {
        self.word_size == 8
    }

    fn either(&self, wide: usize, narrow: usize) -> usize {
        if self.is_wide() { wide } else { narrow }
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Sink {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn u16(&mut self, value: u16) -> &mut Sink {
        self.raw(&self.endian.u16_bytes(value))
    }

    pub fn u32(&mut self, value: u32) -> &mut Sink {
        self.raw(&self.endian.u32_bytes(value))
    }

    pub fn word(&mut self, value: u64) -> &mut Sink {
        if self.is_wide() {
            self.raw(&self.endian.u64_bytes(value))
        } else {
            self.u32(value as u32)
        }
    }

    pub fn pad_to(&mut self, align: usize) -> &mut Sink {
        self.bytes
            .resize(self.bytes.len().next_multiple_of(align), 0);
        self
    }

    fn segment(&mut self, section: &NewSection, offset: u64) {
        let flags = 4 | u32::from(section.flags & SHF_EXECINSTR != 0);
        self.u32(PT_LOAD);
        if self.is_wide() {
            self.u32(flags);
        }
        self.word(offset)
            .word(section.address)
            .word(section.address);
        self.word(stored(section).len() as u64)
            .word(section.bytes.len() as u64);
        if !self.is_wide() {
            self.u32(flags);
        }
        self.word(1);
    }
}
