//! Go's table of functions, made up in each version and byte order, and damaged.

use base::{Arch, LinkAddress};
use bstr::ByteSlice;
use objfile::elf::Elf;
use objfile::go::GoTable;
use objfile::{Error, SourceFrame};
use testkit::go::{TEXT, Version, program};

fn find(bytes: Vec<u8>) -> objfile::Result<Option<GoTable>> {
    GoTable::find(&Elf::parse(bytes.into())?)
}

fn show(frame: SourceFrame) -> String {
    format!(
        "{} {}:{}",
        frame.function.unwrap(),
        frame.file.unwrap(),
        frame.line.unwrap()
    )
}

#[test]
fn names_lines_and_inlined_calls_in_every_layout() {
    for version in [Version::Go1_18, Version::Go1_20] {
        for arch in [Arch::X86_64, Arch::I386, Arch::S390x] {
            let table = find(program(version, arch)).unwrap().unwrap();
            let symbols = table.symbol_table();
            let names = [0xf, 0x10, 0x30].map(|offset| {
                symbols
                    .find(TEXT + offset)
                    .map(|symbol| symbol.name.to_str().unwrap())
            });
            assert_eq!(names, [Some("main.first"), Some("main.second"), None]);

            let frames = [0, 0x17, 0x18, 0x20, 0x30].map(|offset| {
                let frames = table.frames(LinkAddress(TEXT + offset));
                frames
                    .into_iter()
                    .map(show)
                    .collect::<Vec<_>>()
                    .join(" in ")
            });
            let expected = [
                "main.first /src/a.go:7",
                "main.second /src/a.go:20",
                "main.small /src/a.go:3 in main.second /src/a.go:20",
                "main.second /src/a.go:20",
                "",
            ];
            assert_eq!(frames, expected, "{version:?} {arch}");
        }
    }
}

#[test]
fn a_table_of_another_version_or_length_is_refused() {
    let whole = program(Version::Go1_20, Arch::X86_64);
    let old = whole.replace(b"\xf1\xff\xff\xff\0\0", b"\xfa\xff\xff\xff\0\0");
    assert_eq!(find(old).err(), Some(Error::UnknownGoVersion));
    let longer = whole.replace((TEXT + 0x30).to_le_bytes(), (TEXT + 0x40).to_le_bytes());
    assert_eq!(find(longer).err(), Some(Error::UnplacedGoTable));
}

#[test]
fn damage_is_an_error_or_stays_within_the_functions() {
    let whole = program(Version::Go1_20, Arch::X86_64);
    for at in 0..whole.len() {
        for byte in [0, 1, 0x7f, 0xff] {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            if let Ok(Some(table)) = find(damaged) {
                assert!(table.symbol_table().len() <= 2);
                assert!(
                    (0..0x40).all(|offset| table.frames(LinkAddress(TEXT + offset)).len() <= 2)
                );
            }
        }
    }
}
