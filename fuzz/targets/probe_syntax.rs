//! What follows `probe`, `probe -L` and `probe --filter`.
#![no_main]

use probe::{Description, Filter, LineRange};

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = (text.parse::<Description>(), text.parse::<LineRange>());
    _ = text.parse::<Filter>().map(|filter| filter.accepts(text));
});
