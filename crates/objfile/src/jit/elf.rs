//! One function of a jitdump as an ELF file, for tools that read no jitdump.

use base::bytes::Sink;
use base::{Arch, BuildId};
use sha2::{Digest, Sha256};

use super::{JitCode, JitFunction, dwarf};
use crate::elf::encode::{self, FileHeader, SectionHeader};
use crate::elf::{
    ET_DYN, PF_R, PF_X, PT_LOAD, RawSymbol, SHF_ALLOC, SHF_EXECINSTR, SHT_NOTE, SHT_PROGBITS,
    SHT_STRTAB, SHT_SYMTAB, Segment, symbol_size,
};

const BUILD_ID_SIZE: usize = 20;
/// Indexes of sections.
const TEXT: u16 = 1;
const STRINGS: u32 = 2;

pub struct JitElf {
    pub bytes: Vec<u8>,
    pub build_id: Option<BuildId>,
    /// How much to map from [`JitElf::CODE_OFFSET`]: the code, and its unwind table if the compiler
    /// left room for it.
    pub mapped_size: u64,
}

impl JitElf {
    /// The code's offset in the file, and its link address.
    pub const CODE_OFFSET: u64 = 0x80;
}

struct Section {
    name: &'static str,
    kind: u32,
    flags: u64,
    align: usize,
    content: Vec<u8>,
}

impl Section {
    fn new(name: &'static str, kind: u32, content: Vec<u8>) -> Section {
        Section {
            name,
            kind,
            flags: 0,
            align: 1,
            content,
        }
    }

    fn loaded(name: &'static str, content: Vec<u8>) -> Section {
        Section {
            flags: SHF_ALLOC,
            ..Section::new(name, SHT_PROGBITS, content)
        }
    }

    fn aligned(self, align: usize) -> Section {
        Section { align, ..self }
    }

    fn is_loaded(&self) -> bool {
        self.flags & SHF_ALLOC != 0
    }

    /// A loaded section's address is its offset.
    fn header(&self, name_offset: u32, offset: u64, word_size: usize) -> SectionHeader {
        let mut header = SectionHeader {
            name_offset,
            kind: self.kind,
            flags: self.flags,
            address: if self.is_loaded() { offset } else { 0 },
            offset,
            size: self.content.len() as u64,
            align: self.align as u64,
            ..SectionHeader::default()
        };
        if self.kind == SHT_SYMTAB {
            header.link = STRINGS;
            header.info = 1;
            header.entry_size = symbol_size(word_size) as u64;
        }
        header
    }
}

impl JitCode {
    /// `None` for a function of a perf map file, which has no code.
    pub fn to_elf(&self, function: &JitFunction) -> Option<JitElf> {
        let header = self.header.as_ref()?;
        let word_size =
            Arch::from_elf_machine(header.machine).map_or(8, |arch| arch.traits().word_size);
        let mut bytes = Vec::new();
        let out = Sink::new(&mut bytes, header.endian).with_word_size(word_size);

        let mut sections = self.sections(function, &out);
        let mut hash = Sha256::new();
        for section in &sections {
            hash.update(&section.content);
        }
        let hash = hash.finalize();
        let note = encode::build_id_note(&hash[..BUILD_ID_SIZE], header.endian);
        sections.push(Section::new(".note.gnu.build-id", SHT_NOTE, note).aligned(4));
        sections.push(section_names(&sections));
        let loaded_size = assemble(out, header.machine, &sections);

        let unwinding = &self.bytes[function.unwinding.clone()];
        let has_room_for_table = header
            .endian
            .u64_at(unwinding, 16)
            .is_some_and(|mapped| mapped > 0);
        Some(JitElf {
            bytes,
            build_id: BuildId::new(&hash),
            mapped_size: if has_room_for_table {
                loaded_size
            } else {
                function.size
            },
        })
    }

    /// Those that describe the function, in the byte order and word size of `out`.
    fn sections(&self, function: &JitFunction, out: &Sink) -> Vec<Section> {
        let name = self.name(function);
        let mut text = Section::loaded(".text", self.code(function).to_vec()).aligned(16);
        text.flags |= SHF_EXECINSTR;
        let symbols = out.part(|out| write_symbols(out, function.size));
        let mut sections = vec![
            text,
            Section::new(".strtab", SHT_STRTAB, [b"\0", name, b"\0"].concat()),
            Section::new(".symtab", SHT_SYMTAB, symbols).aligned(out.word_size),
        ];

        if let Some((table, search_table)) = self.eh_frame(function) {
            sections.push(Section::loaded(".eh_frame", table.to_vec()).aligned(8));
            sections.push(Section::loaded(".eh_frame_hdr", search_table.to_vec()));
        }

        let lines = self.lines(function);
        if !lines.is_empty() {
            let code = JitElf::CODE_OFFSET..JitElf::CODE_OFFSET + function.size;
            let info = out.part(|out| dwarf::write_info(out, name, code.clone()));
            let lines = out.part(|out| dwarf::write_lines(out, &lines, code));
            sections.extend([
                Section::new(".debug_abbrev", SHT_PROGBITS, dwarf::ABBREVIATIONS.to_vec()),
                Section::new(".debug_info", SHT_PROGBITS, info),
                Section::new(".debug_line", SHT_PROGBITS, lines),
            ]);
        }
        sections
    }
}

fn write_symbols(out: &mut Sink, size: u64) {
    const GLOBAL_FUNCTION: u8 = 0x12;
    let function = RawSymbol {
        name_offset: 1,
        value: JitElf::CODE_OFFSET,
        size,
        info: GLOBAL_FUNCTION,
        other: 0,
        section: TEXT,
    };
    RawSymbol::default().write(out);
    function.write(out);
}

fn section_names(sections: &[Section]) -> Section {
    const OWN_NAME: &str = ".shstrtab";
    let mut strings = vec![0];
    for name in sections
        .iter()
        .map(|section| section.name)
        .chain([OWN_NAME])
    {
        strings.extend_from_slice(name.as_bytes());
        strings.push(0);
    }
    Section::new(OWN_NAME, SHT_STRTAB, strings)
}

/// Writes the file, and returns the size of what is loaded from the code on.
///
/// The loaded sections follow each other in one segment, as they did in memory: the unwind table
/// counts on that.
fn assemble(mut out: Sink, machine: u16, sections: &[Section]) -> u64 {
    let mut offsets = vec![0; sections.len()];
    out.buffer.resize(JitElf::CODE_OFFSET as usize, 0);
    write_contents(&mut out, sections, true, &mut offsets);
    let loaded_end = out.buffer.len() as u64;
    write_contents(&mut out, sections, false, &mut offsets);

    let section_table = out.pad_to(8).buffer.len();
    SectionHeader::default().write(&mut out);
    let mut name_offset = 1;
    for (section, offset) in sections.iter().zip(offsets) {
        section
            .header(name_offset, offset, out.word_size)
            .write(&mut out);
        name_offset += section.name.len() as u32 + 1;
    }

    let header = FileHeader {
        kind: ET_DYN,
        machine,
        segment_count: 1,
        section_table,
        section_count: 1 + sections.len(),
    };
    let segment = Segment {
        kind: PT_LOAD,
        flags: PF_R | PF_X,
        offset: 0,
        address: 0,
        file_size: loaded_end,
        memory_size: loaded_end,
        align: 8,
    };
    let head = out.part(|out| {
        header.write(out);
        segment.write(out);
    });
    out.buffer[..head.len()].copy_from_slice(&head);
    loaded_end - JitElf::CODE_OFFSET
}

/// Writes the sections that are loaded, or the others, and notes their offsets.
fn write_contents(out: &mut Sink, sections: &[Section], loaded: bool, offsets: &mut [u64]) {
    for (section, offset) in sections.iter().zip(offsets) {
        if section.is_loaded() == loaded {
            *offset = out.pad_to(section.align).buffer.len() as u64;
            out.bytes(&section.content);
        }
    }
}
