//! The table of functions, lines and inlined calls in a Go program.
//!
//! A real program is too large to mutate well, so the input says which bits of a small one to flip.
#![no_main]

use base::{Arch, LinkAddress};
use objfile::elf::Elf;
use objfile::go::GoTable;
use testkit::go::{Version, program};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut bytes = program(Version::Go1_20, Arch::X86_64);
    for (byte, flipped) in bytes.iter_mut().zip(data) {
        *byte ^= flipped;
    }
    let Ok(elf) = Elf::parse(bytes.into()) else {
        return;
    };
    let Ok(Some(table)) = GoTable::find(&elf) else {
        return;
    };
    for symbol in table.symbol_table().iter().take(16) {
        for offset in (0..symbol.size).take(64) {
            let address = LinkAddress(symbol.start.wrapping_add(offset));
            table.frames(address);
            table.rule_at(address);
        }
    }
});
