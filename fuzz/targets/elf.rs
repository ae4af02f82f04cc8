//! Programs, modules and kcore: symbols, PLTs, unwind tables and DWARF.
#![no_main]

use base::LinkAddress;
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use objfile::kcore::Kcore;
use objfile::module::{Loader, PlacedModule};
use objfile::patches::PatchSites;
use objfile::unwind::UnwindTables;
use objfile::{BinarySymbols, KernelSymbols};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(kcore) = Kcore::parse(data.to_vec()) {
        _ = kcore.build_id();
        _ = kcore.kernel_offset();
    }
    let Some(elf) = parse(data) else { return };
    _ = elf.build_id();
    _ = elf.debug_link();
    let base = 0xffff_ffff_c000_0000;
    if let Ok(module) = PlacedModule::new(parse(data).unwrap(), base, Loader::default()) {
        _ = module.references(0..u64::MAX);
        _ = module.link(|name| Some(base - name.len() as u64));
    }
    if let Ok(Some(symbols)) = elf.symtab()
        && let Some(sites) = PatchSites::of_kernel(&elf, &KernelSymbols::from_elf(&elf, &symbols))
        && let Some(arch) = elf.arch()
    {
        sites.apply(arch, elf.entry, &mut [0; 256]);
    }

    let Ok(table) = elf.symbol_table() else {
        return;
    };
    objfile::plt::stubs(&elf, &table);
    let unwinding = UnwindTables::new(&elf);
    let dwarf = DebugInfo::new(parse(data).unwrap());
    for symbol in table.iter().take(64) {
        objfile::demangle::demangle(symbol.name);
        let address = LinkAddress(symbol.start.wrapping_add(symbol.size / 2));
        if let Ok(tables) = &unwinding {
            _ = tables.exact_rule_at(address);
            _ = tables.function_at(address);
        }
        if let Some(dwarf) = &dwarf {
            dwarf.frames(address);
            dwarf.field_of(LinkAddress(symbol.start), symbol.size / 2);
        }
    }

    let mut tables = vec![table];
    tables.extend(dwarf.map(|dwarf| dwarf.symbol_table()));
    let symbols = BinarySymbols::new(&elf, tables);
    for symbol in symbols.all(|| unwinding.as_ref().ok()).iter().take(64) {
        symbols.find(symbol.start, || unwinding.as_ref().ok());
    }
});

fn parse(data: &[u8]) -> Option<Elf> {
    Elf::parse(data.to_vec().into()).ok()
}
