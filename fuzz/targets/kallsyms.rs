//! /proc/kallsyms, System.map and /proc/modules, and the index that is made of a list.
#![no_main]

use objfile::index::Indexed;
use objfile::kallsyms::{self, Kallsyms};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    kallsyms::module_lines(data);
    if let Some(list) = Kallsyms::from_index(&data.to_vec().into()) {
        for symbol in list.core.table().iter().take(64) {
            list.core.find(symbol.start.wrapping_add(1));
            list.core.table().find(symbol.start);
        }
    }
    let Ok(list) = Kallsyms::parse(data) else {
        return;
    };
    let indexed = Kallsyms::from_index(&list.to_index().into()).unwrap();
    assert_eq!(indexed.modules, list.modules);
    for entry in kallsyms::entries(data) {
        let found = list.core.find(entry.address);
        assert_eq!(indexed.core.find(entry.address), found);
        assert!(found.is_none_or(|symbol| symbol.start <= entry.address));
    }
});
