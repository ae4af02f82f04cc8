//! Zip files that code is mapped from.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for member in objfile::zip::elf_members(&data.to_vec().into()).unwrap_or_default() {
        assert_eq!(
            member.bytes.len() as u64,
            member.range.end - member.range.start
        );
    }
});
