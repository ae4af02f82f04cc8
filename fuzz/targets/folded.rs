//! Folded stacks, and the names of a continuous recording's files.
#![no_main]

use std::path::Path;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(file) = profile::folded_to_recording(data) {
        perfdata::Reader::from_file(file, Path::new("folded")).unwrap();
    }
    _ = perfdata::series::Member::at(Path::new(&*String::from_utf8_lossy(data)));
});
