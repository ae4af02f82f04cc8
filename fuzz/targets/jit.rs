//! jitdump files and perf maps.
#![no_main]

use objfile::jit::JitCode;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let code = JitCode::parse_dump(data.to_vec().into(), 0)
        .unwrap_or_else(|_| JitCode::parse_map(data.to_vec().into(), &[]));
    for function in code.functions() {
        _ = (
            code.name(function),
            code.code(function),
            code.lines(function),
            code.unwind_tables(function),
        );
        code.at(function.start, function.since);
    }
});
