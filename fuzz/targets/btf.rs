//! The kernel's type information.
#![no_main]

use objfile::btf::{Btf, TypeId};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(btf) = Btf::parse(data.to_vec().into(), None) else {
        return;
    };
    for id in 0..256 {
        if let Ok((name, _)) = btf.get(TypeId(id)) {
            _ = btf.functions(name).count();
        }
    }
});
