//! ferf's and perf's archives. Unpacking must write nowhere but in the cache and the recording's
//! folder.
#![no_main]

use std::fs;

use symbols::cache::Cache;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let recording = folder.path().join("recording");
    let Ok(archive) = base::decompress::Decompressed::new(std::io::Cursor::new(data.to_vec()))
    else {
        return;
    };
    fs::create_dir(&cache).unwrap();
    fs::create_dir(&recording).unwrap();
    _ = symbols::archive::unpack(archive, &Cache::new(cache), Some(&recording));
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
});
