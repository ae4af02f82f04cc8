//! Programs, modules and kcore: symbols, PLTs, unwind tables and DWARF.
#![no_main]

use base::LinkAddress;
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use objfile::kcore::Kcore;
use objfile::module::{Loader, PlacedModule};
use objfile::unwind::UnwindTables;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = Kcore::parse(data.to_vec()).map(|kcore| (kcore.build_id(), kcore.kernel_offset()));
    let parse = || Elf::parse(data.to_vec().into());
    let Ok(elf) = parse() else { return };
    _ = (elf.build_id(), elf.debug_link());
    let module = PlacedModule::new(parse().unwrap(), 0xffff_ffff_c000_0000, Loader::default());
    _ = module.map(|module| module.references(0..u64::MAX));
    let Ok(table) = elf.symbol_table() else {
        return;
    };
    objfile::plt::stubs(&elf, &table);
    let (unwinding, dwarf) = (
        UnwindTables::new(&elf).ok(),
        DebugInfo::new(parse().unwrap()),
    );
    for symbol in table.iter().take(64) {
        objfile::demangle::demangle(symbol.name);
        let address = LinkAddress(symbol.start.wrapping_add(symbol.size / 2));
        _ = unwinding
            .as_ref()
            .map(|tables| (tables.exact_rule_at(address), tables.function_at(address)));
        _ = dwarf.as_ref().map(|dwarf| dwarf.frames(address));
    }
});
