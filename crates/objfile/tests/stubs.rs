//! The names of PLT stubs.

use base::{Arch, Endian};
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_EXEC, Elf, SHT_RELA};
use objfile::{Binding, plt};

const R_AARCH64_IRELATIVE: u64 = 1032;

/// Four stubs of 24 bytes take as much room as a header and four of 16.
#[test]
fn a_static_program_has_stubs_for_its_indirect_functions_and_no_header() {
    const NAMES: [&str; 4] = ["memcpy", "memset", "strlen", "memchr"];
    for stub_size in [16, 24] {
        let mut writer = ElfWriter::new(ET_EXEC, Arch::Arm64, Endian::Little);
        writer.section(NewSection::code(".plt", 0x1000, vec![0; 4 * stub_size]));
        let text = writer.section(NewSection::code(".text", 0x2000, vec![0; 0x40]));
        let mut relocations = Vec::new();
        for (index, name) in (0..).zip(NAMES) {
            let resolver = 0x2000 + index * 0x10;
            writer.symbol(text, resolver, 0x10, Binding::Global, name.as_bytes());
            for field in [0x3000 + index * 8, R_AARCH64_IRELATIVE, resolver] {
                relocations.extend(field.to_le_bytes());
            }
        }
        writer.section(NewSection {
            kind: SHT_RELA,
            ..NewSection::data(".rela.plt", relocations)
        });
        let elf = Elf::parse(writer.finish().into()).unwrap();

        let stubs = plt::stubs(&elf, &elf.symbol_table().unwrap());
        assert_eq!(stubs.len(), NAMES.len());
        for (index, stub) in stubs.iter().enumerate() {
            assert_eq!(stub.start, 0x1000 + (index * stub_size) as u64);
            assert_eq!(stub.name, format!("{}@plt", NAMES[index]));
        }
    }
}
