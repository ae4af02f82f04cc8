//! /proc/kallsyms, System.map and /proc/modules.
#![no_main]

use objfile::kallsyms::{self, Kallsyms};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    kallsyms::module_lines(data);
    let Ok(list) = Kallsyms::parse(data) else {
        return;
    };
    for entry in kallsyms::entries(data) {
        let found = list.core.find(entry.address);
        assert!(found.is_none_or(|symbol| symbol.start <= entry.address));
    }
});
