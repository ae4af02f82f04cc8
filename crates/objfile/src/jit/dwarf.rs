//! The smallest DWARF, version 2, that gives one JIT function its name and lines.

use std::ops::Range;

use base::bytes::Sink;
use gimli::{
    DW_LNE_end_sequence, DW_LNE_set_address, DW_LNS_advance_line, DW_LNS_advance_pc, DW_LNS_copy,
    DW_LNS_set_file,
};

use super::JitLine;

const VERSION: u16 = 2;
const UNIT: u8 = 1;
const FUNCTION: u8 = 2;

/// [`UNIT`] has `stmt_list`, `low_pc` and `high_pc`. [`FUNCTION`] has `name`, `low_pc` and
/// `high_pc`.
pub(super) const ABBREVIATIONS: &[u8] =
    b"\x01\x11\x01\x10\x06\x11\x01\x12\x01\0\0\x02\x2e\0\x03\x08\x11\x01\x12\x01\0\0\0";

/// Writes `.debug_info`.
pub(super) fn write_info(out: &mut Sink, name: &[u8], code: Range<u64>) {
    out.with_length(|out| {
        let address_size = out.word_size as u8;
        out.u16(VERSION).u32(0).u8(address_size);
        out.u8(UNIT).u32(0).word(code.start).word(code.end);
        out.u8(FUNCTION).bytes(name).u8(0);
        out.word(code.start).word(code.end);
        out.u8(0);
    });
}

/// Writes `.debug_line`.
pub(super) fn write_lines(out: &mut Sink, lines: &[JitLine], code: Range<u64>) {
    let mut files: Vec<&[u8]> = lines.iter().map(|line| line.file).collect();
    files.sort_unstable();
    files.dedup();
    out.with_length(|out| {
        out.u16(VERSION)
            .with_length(|out| write_header(out, &files));
        write_program(out, lines, &files, code);
    });
}

fn write_header(out: &mut Sink, files: &[&[u8]]) {
    /// One byte for an instruction, no use of special opcodes, the operands of the nine standard
    /// ones, no folders.
    const ENCODING: &[u8] = &[1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0];
    out.bytes(ENCODING);
    for &file in files {
        // An empty name would end the list. After its NUL come a folder, a time and a size.
        let name = if file.is_empty() { b"?" } else { file };
        out.bytes(name).bytes(&[0; 4]);
    }
    out.u8(0);
}

fn write_program(out: &mut Sink, lines: &[JitLine], files: &[&[u8]], code: Range<u64>) {
    let size = code.end - code.start;
    let length = 1 + out.word_size as u8;
    out.bytes(&[0, length, DW_LNE_set_address.0])
        .word(code.start);

    let mut last_offset = 0;
    let mut last_line = 1;
    for (index, line) in lines.iter().enumerate() {
        // The first line also stands for the prologue.
        let offset = if index == 0 { 0 } else { line.offset.min(size) };
        let file = files.partition_point(|file| *file < line.file) + 1;
        out.u8(DW_LNS_set_file.0).leb128(file as i64);
        out.u8(DW_LNS_advance_pc.0)
            .leb128((offset - last_offset) as i64);
        out.u8(DW_LNS_advance_line.0)
            .leb128(i64::from(line.line) - last_line);
        out.u8(DW_LNS_copy.0);
        last_offset = offset;
        last_line = line.line.into();
    }
    out.u8(DW_LNS_advance_pc.0)
        .leb128((size - last_offset) as i64);
    out.bytes(&[0, 1, DW_LNE_end_sequence.0]);
}
