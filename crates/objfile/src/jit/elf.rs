//! One function of a jitdump as an ELF file, for tools that read no jitdump.

use base::bytes::Sink;
use base::{Arch, BuildId, Endian};
use sha2::{Digest, Sha256};

use super::{JitCode, JitFunction, JitLine};
use crate::elf::{
    ET_DYN, MAGIC, PT_LOAD, SHF_ALLOC, SHF_EXECINSTR, SHT_NOTE, SHT_PROGBITS, SHT_STRTAB,
    SHT_SYMTAB,
};

/// Indexes of sections.
const TEXT: u16 = 1;
const STRINGS: u32 = 2;

pub struct JitElf {
    pub bytes: Vec<u8>,
    pub build_id: Option<BuildId>,
    /// How much to map from [`JitElf::CODE_OFFSET`]: the code, and its unwind table if the compiler left room for it.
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

impl JitCode {
    /// `None` for a function of a perf map file, which has no code.
    pub fn to_elf(&self, function: &JitFunction) -> Option<JitElf> {
        let header = self.header.as_ref()?;
        let word_size =
            Arch::from_elf_machine(header.machine).map_or(8, |arch| arch.traits().word_size);
        let mut bytes = Vec::new();
        let out = Sink::new(&mut bytes, header.endian).with_word_size(word_size);
        let (name, size, lines) = (self.name(function), function.size, self.lines(function));
        let section = |name, kind, flags, align, content| Section {
            name,
            kind,
            flags,
            align,
            content,
        };
        let mut sections = vec![
            section(
                ".text",
                SHT_PROGBITS,
                SHF_ALLOC | SHF_EXECINSTR,
                16,
                self.code(function).to_vec(),
            ),
            section(".strtab", SHT_STRTAB, 0, 1, [b"\0", name, b"\0"].concat()),
            section(".symtab", SHT_SYMTAB, 0, word_size, symbols(&out, size)),
        ];
        if let Some((table, search_table)) = self.eh_frame(function) {
            sections.push(section(
                ".eh_frame",
                SHT_PROGBITS,
                SHF_ALLOC,
                8,
                table.to_vec(),
            ));
            sections.push(section(
                ".eh_frame_hdr",
                SHT_PROGBITS,
                SHF_ALLOC,
                1,
                search_table.to_vec(),
            ));
        }
        if !lines.is_empty() {
            let names = [".debug_abbrev", ".debug_info", ".debug_line"];
            let contents = [
                ABBREVIATIONS.to_vec(),
                entries(&out, name, size),
                line_program(&out, &lines, size),
            ];
            sections.extend(
                names
                    .into_iter()
                    .zip(contents)
                    .map(|(name, content)| section(name, SHT_PROGBITS, 0, 1, content)),
            );
        }
        let hash = sections
            .iter()
            .fold(Sha256::new(), |hash, section| {
                hash.chain_update(&section.content)
            })
            .finalize();
        let note = out.part(|out| _ = out.u32(4).u32(20).u32(3).bytes(b"GNU\0").bytes(&hash[..20]));
        sections.push(section(".note.gnu.build-id", SHT_NOTE, 0, 4, note));

        let loaded_size = assemble(out, header.machine, sections);
        let room = self
            .endian()
            .u64_at(&self.bytes[function.unwinding.clone()], 16)
            .unwrap_or(0);
        Some(JitElf {
            bytes,
            build_id: BuildId::new(&hash),
            mapped_size: if room > 0 { loaded_size } else { size },
        })
    }
}

fn symbols(out: &Sink, size: u64) -> Vec<u8> {
    const GLOBAL_FUNCTION: [u8; 2] = [0x12, 0];
    out.part(|out| {
        out.bytes(&[0; 24][..8 + 2 * out.word_size]).u32(1);
        match out.word_size {
            4 => out
                .word(JitElf::CODE_OFFSET)
                .word(size)
                .bytes(&GLOBAL_FUNCTION)
                .u16(TEXT),
            _ => out
                .bytes(&GLOBAL_FUNCTION)
                .u16(TEXT)
                .word(JitElf::CODE_OFFSET)
                .word(size),
        };
    })
}

/// A unit with `stmt_list`, `low_pc` and `high_pc`, and a function with `name`, `low_pc` and `high_pc`.
const ABBREVIATIONS: &[u8] =
    b"\x01\x11\x01\x10\x06\x11\x01\x12\x01\0\0\x02\x2e\0\x03\x08\x11\x01\x12\x01\0\0\0";

fn entries(out: &Sink, name: &[u8], size: u64) -> Vec<u8> {
    let (start, end) = (JitElf::CODE_OFFSET, JitElf::CODE_OFFSET + size);
    out.part(|out| {
        out.with_length(|out| {
            let address_size = out.word_size as u8;
            out.u16(2)
                .u32(0)
                .bytes(&[address_size, 1])
                .u32(0)
                .word(start)
                .word(end);
            out.bytes(&[2])
                .bytes(name)
                .bytes(&[0])
                .word(start)
                .word(end)
                .bytes(&[0]);
        });
    })
}

fn line_program(out: &Sink, lines: &[JitLine], size: u64) -> Vec<u8> {
    use gimli::{
        DW_LNE_end_sequence, DW_LNE_set_address, DW_LNS_advance_line, DW_LNS_advance_pc,
        DW_LNS_copy, DW_LNS_set_file,
    };
    /// One byte for an instruction, no use of special opcodes, the operands of the nine standard ones, no folders.
    const ENCODING: &[u8] = &[1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0];
    let mut files: Vec<&[u8]> = lines.iter().map(|line| line.file).collect();
    files.sort_unstable();
    files.dedup();
    let program = |out: &mut Sink| {
        out.u16(2).with_length(|out| {
            out.bytes(ENCODING);
            files.iter().for_each(|file| {
                _ = out
                    .bytes(if file.is_empty() { b"?" } else { file })
                    .bytes(&[0; 4])
            });
            out.bytes(&[0]);
        });
        let length = 1 + out.word_size as u8;
        out.bytes(&[0, length, DW_LNE_set_address.0])
            .word(JitElf::CODE_OFFSET);
        let (mut offset, mut number) = (0, 1);
        for (index, line) in lines.iter().enumerate() {
            // The first line also stands for the prologue.
            let next = if index == 0 { 0 } else { line.offset.min(size) };
            out.bytes(&[DW_LNS_set_file.0])
                .leb128(files.partition_point(|file| *file < line.file) as i64 + 1);
            out.bytes(&[DW_LNS_advance_pc.0])
                .leb128((next - offset) as i64);
            out.bytes(&[DW_LNS_advance_line.0])
                .leb128(i64::from(line.line) - number)
                .bytes(&[DW_LNS_copy.0]);
            (offset, number) = (next, line.line.into());
        }
        out.bytes(&[DW_LNS_advance_pc.0])
            .leb128((size - offset) as i64)
            .bytes(&[0, 1, DW_LNE_end_sequence.0]);
    };
    out.part(|out| _ = out.with_length(program))
}

/// Writes the file, and returns the size of what is loaded from the code on.
fn assemble(mut out: Sink, machine: u16, mut sections: Vec<Section>) -> u64 {
    let word = out.word_size as u16;
    let all_names = [""]
        .into_iter()
        .chain(sections.iter().map(|section| section.name))
        .chain([".shstrtab"]);
    let content = all_names.flat_map(|name| name.bytes().chain([0])).collect();
    sections.push(Section {
        name: ".shstrtab",
        kind: SHT_STRTAB,
        flags: 0,
        align: 1,
        content,
    });

    out.buffer.resize(JitElf::CODE_OFFSET as usize, 0);
    let (mut offsets, mut loaded_end) = (vec![0; sections.len()], 0);
    for loaded in [true, false] {
        for (section, offset) in sections
            .iter()
            .zip(&mut offsets)
            .filter(|(it, _)| (it.flags & SHF_ALLOC != 0) == loaded)
        {
            out.pad_to(section.align);
            *offset = out.buffer.len() as u64;
            out.bytes(&section.content);
        }
        loaded_end = if loaded {
            out.buffer.len() as u64
        } else {
            loaded_end
        };
    }
    out.pad_to(8);
    let (table, entry_size, mut name) = (out.buffer.len() as u64, 16 + 6 * word, 1);
    out.bytes(&[0; 64][..entry_size.into()]);
    for (section, offset) in sections.iter().zip(offsets) {
        let address = if section.flags & SHF_ALLOC != 0 {
            offset
        } else {
            0
        };
        let (link, info, size) = if section.kind == SHT_SYMTAB {
            (STRINGS, 1, 8 + 2 * word)
        } else {
            (0, 0, 0)
        };
        out.u32(name)
            .u32(section.kind)
            .word(section.flags)
            .word(address)
            .word(offset);
        out.word(section.content.len() as u64)
            .u32(link)
            .u32(info)
            .word(section.align as u64)
            .word(size.into());
        name += section.name.len() as u32 + 1;
    }

    let head = out.part(|out| {
        const READ_AND_RUN: u32 = 5;
        let (size, count, order) = (
            40 + 3 * word,
            sections.len() as u16,
            if out.endian == Endian::Big { 2 } else { 1 },
        );
        out.bytes(MAGIC)
            .bytes(&[word as u8 / 4, order, 1])
            .bytes(&[0; 9])
            .u16(ET_DYN)
            .u16(machine)
            .u32(1);
        out.word(0).word(size.into()).word(table).u32(0);
        out.u16(size)
            .u16(8 + 6 * word)
            .u16(1)
            .u16(entry_size)
            .u16(count + 1)
            .u16(count);
        // The flags lie in another place in 32-bit files.
        out.u32(PT_LOAD);
        (word == 8).then(|| out.u32(READ_AND_RUN));
        out.word(0)
            .word(0)
            .word(0)
            .word(loaded_end)
            .word(loaded_end);
        (word == 4).then(|| out.u32(READ_AND_RUN));
        out.word(8);
    });
    out.buffer[..head.len()].copy_from_slice(&head);
    loaded_end - JitElf::CODE_OFFSET
}
