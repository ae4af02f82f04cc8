//! A stripped Go program of two functions, small enough to damage at every byte.

use base::Arch;
use base::bytes::Sink;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_EXEC, SHF_ALLOC, SHF_WRITE};

/// `main.first` has the first 0x10 bytes, on line 7 of `/src/a.go`. `main.second` has the next
/// 0x20, on line 20. From its byte 8 to 0x10 it has `main.small` inlined, on line 3.
pub const TEXT: u64 = 0x1_0000;
const TEXT_LEN: u32 = 0x30;
const TABLE: u64 = 0x2_0000;
const FUNCTION_DATA: u64 = 0x3_0000;
const MODULE_DATA: u64 = 0x4_0000;

const NAMES: &[u8] = b"main.first\0main.second\0main.small\0";
const SECOND_NAME: u32 = 11;
const SMALL_NAME: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Go1_18,
    Go1_20,
}

pub fn program(version: Version, arch: Arch) -> Vec<u8> {
    let endian = arch.traits().usual_endian;
    let mut unused = Vec::new();
    let out = Sink::new(&mut unused, endian).with_word_size(arch.traits().word_size);
    let sections = [
        (
            ".gopclntab",
            TABLE,
            out.part(|out| write_table(out, version)),
        ),
        (
            ".rodata",
            FUNCTION_DATA,
            out.part(|out| write_inlined_call(out, version)),
        ),
        (
            ".noptrdata",
            MODULE_DATA,
            out.part(|out| write_module_data(out, version)),
        ),
    ];

    let mut elf = ElfWriter::new(ET_EXEC, arch, endian);
    elf.section(NewSection::code(".text", TEXT, vec![0; TEXT_LEN as usize]));
    for (name, address, bytes) in sections {
        elf.section(NewSection {
            flags: SHF_ALLOC | SHF_WRITE,
            address,
            ..NewSection::data(name, bytes)
        });
    }
    elf.finish()
}

fn header_len(out: &Sink) -> u64 {
    8 + 8 * out.word_size as u64
}

fn write_table(out: &mut Sink, version: Version) {
    let mut values = vec![0];
    let file = push_values(&mut values, &[(0, 0x20)]);
    let first_lines = push_values(&mut values, &[(7, 0x10)]);
    let second_lines = push_values(&mut values, &[(20, 8), (3, 8), (20, 0x10)]);
    let inlined = push_values(&mut values, &[(-1, 8), (0, 8), (-1, 0x10)]);

    let first = out.part(|out| write_function(out, version, [0, 0, file, first_lines], None));
    let second = out.part(|out| {
        write_function(
            out,
            version,
            [0x10, SECOND_NAME, file, second_lines],
            Some(inlined),
        )
    });
    let index_len = 20;
    let functions = out.part(|out| {
        out.u32(0).u32(index_len);
        out.u32(0x10).u32(index_len + first.len() as u32);
        out.u32(TEXT_LEN).bytes(&first).bytes(&second);
    });

    let magic = match version {
        Version::Go1_18 => 0xffff_fff0,
        Version::Go1_20 => 0xffff_fff1,
    };
    let word_size = out.word_size as u8;
    out.u32(magic).bytes(&[0, 0, 1, word_size]);
    out.word(2).word(1).word(TEXT);
    let parts = [NAMES, &[0; 4], b"/src/a.go\0", &values, &functions];
    let mut offset = header_len(out);
    for part in parts {
        out.word(offset);
        offset += part.len() as u64;
    }
    out.bytes(&parts.concat());
}

/// Each run is a value and the length of the code that has it. Returns where they start.
fn push_values(table: &mut Vec<u8>, runs: &[(i8, u8)]) -> u32 {
    let start = table.len() as u32;
    let mut previous = -1;
    for &(value, len) in runs {
        let change = value - previous;
        table.extend([(change << 1 ^ change >> 7) as u8, len]);
        previous = value;
    }
    table.push(0);
    start
}

fn write_function(
    out: &mut Sink,
    version: Version,
    [start, name, files, lines]: [u32; 4],
    inlined: Option<u32>,
) {
    out.u32(start)
        .u32(name)
        .bytes(&[0; 12])
        .u32(files)
        .u32(lines);
    out.u32(if inlined.is_some() { 3 } else { 0 }).u32(0);
    if version == Version::Go1_20 {
        out.u32(0);
    }
    out.bytes(&[0, 0, 0, if inlined.is_some() { 4 } else { 0 }]);
    if let Some(inlined) = inlined {
        out.u32(0).u32(0).u32(inlined);
        out.u32(u32::MAX).u32(u32::MAX).u32(u32::MAX).u32(0);
    }
}

fn write_inlined_call(out: &mut Sink, version: Version) {
    let call_site = 4;
    match version {
        Version::Go1_18 => out.bytes(&[0; 12]).u32(SMALL_NAME).u32(call_site),
        Version::Go1_20 => out.u32(0).u32(SMALL_NAME).u32(call_site).u32(3),
    };
}

fn write_module_data(out: &mut Sink, version: Version) {
    let mut words = [0; 48];
    words[0] = TABLE;
    words[1] = TABLE + header_len(out);
    words[21] = TEXT + u64::from(TEXT_LEN);
    words[22] = TEXT;
    words[if version == Version::Go1_18 { 38 } else { 40 }] = FUNCTION_DATA;
    for word in words {
        out.word(word);
    }
}
