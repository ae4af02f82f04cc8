//! What follows `record -e`, and `--filter` for hardware trace.
#![no_main]

use record::event::Catalog;
use sys::sysfs::Sysfs;
use sys::tracefs::Tracefs;

thread_local! {
    static CATALOG: Catalog = Catalog::new(&Sysfs::local(), Some(Tracefs::at("/dev/null")));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    CATALOG.with(|catalog| drop(catalog.parse(text)));
    drop(record::sampling::parse_address_filters(text));
});
