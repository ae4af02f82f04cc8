//! Small files whose DWARF refers to the same bytes again and again.

use objfile::elf::write::NewSection;
use testkit::Ran;
use testkit::little_endian::u64s;

use super::{CODE, SMALL, capped, program, with_program};

const REFUSAL: &str = "repeats itself far beyond its size";
/// A unit with an address, a size, a folder and a line table; a function and an inlined call, each
/// with a range list.
const ABBREVIATIONS: &[u8] = b"\x01\x11\x01\x11\x01\x12\x0b\x1b\x0e\x10\x17\0\0\
      \x02\x2e\x01\x55\x17\0\0\
      \x03\x1d\x01\x55\x17\x03\x08\0\0\0";
const FUNCTION: &[u8] = b"\x02\0\0\0\0";
const CALL: &[u8] = b"\x03\0\0\0\0g\0";

fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

/// Of DWARF 4, around the one function.
fn unit(abbreviations_at: u32, entries: &[u8]) -> Vec<u8> {
    let root = [&[1][..], &u64s(&[CODE]), &[16], &[0; 8]].concat();
    with_length(
        &[
            &[4, 0][..],
            &abbreviations_at.to_le_bytes(),
            &[8],
            &root,
            entries,
        ]
        .concat(),
    )
}

fn line_table(files: usize) -> Vec<u8> {
    let header = [
        &[1, 1, 1, 0, 1, 1, 0][..],
        &b"f\0\0\0\0".repeat(files),
        &[0],
    ]
    .concat();
    with_length(&[&[4, 0][..], &with_length(&header)].concat())
}

/// `script` on a sample in a program with these sections, and plain ones for the rest.
fn script(sections: &[(&str, Vec<u8>)]) -> Ran {
    let mut elf = program(b"f", 16);
    let plain = [
        (".debug_abbrev", ABBREVIATIONS.to_vec()),
        (".debug_ranges", u64s(&[0, 16, 0, 0])),
        (".debug_str", b"/src\0".to_vec()),
        (".debug_line", line_table(1)),
    ];
    let absent = plain
        .iter()
        .filter(|(name, _)| sections.iter().all(|(given, _)| given != name));
    for (name, bytes) in sections.iter().chain(absent) {
        elf.section(NewSection::data(name, bytes.clone()));
    }
    let sandbox = with_program(elf);
    capped(&sandbox, SMALL, "script -F ip,sym,srcline --symfs .")
}

#[track_caller]
fn is_refused(sections: &[(&str, Vec<u8>)]) {
    let ran = script(sections);
    assert!(
        ran.status == Some(0) && ran.stdout.contains(" f") && ran.stderr.contains(REFUSAL),
        "{ran:?}"
    );
}

fn nested(depth: usize) -> [(&'static str, Vec<u8>); 1] {
    [(
        ".debug_info",
        unit(0, &[FUNCTION, &CALL.repeat(depth)].concat()),
    )]
}

#[test]
fn inlined_calls_nest_up_to_the_limit() {
    assert_eq!(script(&nested(1024)).stdout.matches(" g").count(), 1024);
    is_refused(&nested(1025));
}

#[test]
fn functions_that_share_a_long_range_list() {
    let ranges = [u64s(&[0, 16]).repeat(100_000), u64s(&[0, 0])].concat();
    is_refused(&[
        (
            ".debug_info",
            unit(0, &[FUNCTION, &[0]].concat().repeat(100_000)),
        ),
        (".debug_ranges", ranges),
    ]);
}

/// An abbreviation for a variable without attributes.
fn filler(code: u32) -> [u8; 7] {
    [
        code as u8 | 0x80,
        (code >> 7) as u8 | 0x80,
        (code >> 14) as u8,
        0x34,
        0,
        0,
        0,
    ]
}

#[test]
fn units_that_share_parts_of_a_long_table_of_abbreviations() {
    let table = (1 << 14..1 << 17)
        .flat_map(filler)
        .chain(ABBREVIATIONS.iter().copied())
        .collect();
    let units = (0..100_000)
        .flat_map(|index| unit(7 * index, &[]))
        .collect();
    is_refused(&[(".debug_info", units), (".debug_abbrev", table)]);
}

#[test]
fn files_that_share_a_long_folder() {
    let folder = [vec![b'/'; 1 << 20], vec![0]].concat();
    is_refused(&[
        (".debug_info", unit(0, &[])),
        (".debug_str", folder),
        (".debug_line", line_table(100_000)),
    ]);
}
