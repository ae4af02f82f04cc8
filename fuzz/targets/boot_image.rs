//! Boot images, their compression, and the symbol table built into them.
#![no_main]

use objfile::boot;
use objfile::elf::Elf;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    boot::release_in_header(&data.to_vec().into());
    let Ok(vmlinux) = boot::to_vmlinux(data.to_vec().into()) else {
        return;
    };
    let Ok(elf) = Elf::parse(vmlinux.into()) else {
        return;
    };
    boot::release_of(&elf);
    _ = elf.symbol_table();
});
