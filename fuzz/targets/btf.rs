//! The kernel's type information.
#![no_main]

use objfile::btf::{Btf, TypeId};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(btf) = Btf::parse(data.to_vec().into(), None) else {
        return;
    };
    for id in 0..256 {
        _ = btf
            .get(TypeId(id))
            .map(|(name, _)| btf.functions(name).count());
    }
});
