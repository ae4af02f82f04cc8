//! C++, Rust and OCaml names.
#![no_main]

use objfile::demangle::{demangle, demangle_with_parameters};

libfuzzer_sys::fuzz_target!(|name: &[u8]| {
    demangle(name);
    demangle_with_parameters(name);
});
