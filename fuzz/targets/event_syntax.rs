//! What follows `record -e`.
#![no_main]

use record::event::Catalog;
use sys::sysfs::Sysfs;
use sys::tracefs::Tracefs;

thread_local! {
    static CATALOG: Catalog = Catalog::new(&Sysfs::local(), Some(Tracefs::at("/dev/null")));
}

libfuzzer_sys::fuzz_target!(|text: &str| CATALOG.with(|catalog| drop(catalog.parse(text))));
