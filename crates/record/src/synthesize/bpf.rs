//! BPF programs that are loaded already.

use std::cell::LazyCell;

use hashbrown::HashMap;
use perfdata::{Body, Ksymbol};

use super::Stream;

/// The `kind` of a BPF event that says that a program was loaded.
pub(crate) const PROGRAM_LOADED: u16 = 1;

pub(crate) fn bpf_programs(stream: &mut Stream) {
    let full_names = LazyCell::new(|| {
        let kallsyms = std::fs::read("/proc/kallsyms").unwrap_or_default();
        let programs = sys::procfs::parse_kallsyms(&kallsyms)
            .filter(|(_, name)| name.starts_with("bpf_prog_"));
        programs
            .map(|(address, name)| (address, name.to_owned()))
            .collect::<HashMap<u64, String>>()
    });
    for program in sys::bpf::program_ids().filter_map(|id| sys::bpf::program(id).ok()) {
        // The kernel's own name is that of the function, which the program's may be too short for. Reading it is slow.
        let name_suffices = program.functions.len() == 1 && program.name.len() < 15;
        for (index, function) in program.functions.iter().enumerate() {
            let name = (!name_suffices)
                .then(|| full_names.get(&function.address).cloned())
                .flatten()
                .unwrap_or_else(|| {
                    let own = if index == 0 {
                        String::from_utf8_lossy(&program.name)
                    } else {
                        "F".into()
                    };
                    let separator = if own.is_empty() { "" } else { "_" };
                    format!(
                        "bpf_prog_{:016x}{separator}{own}",
                        u64::from_be_bytes(function.tag)
                    )
                });
            let (start, len, name) = (function.address, function.len, name.as_bytes());
            stream.push(&Body::Ksymbol(Ksymbol {
                start,
                len,
                kind: Ksymbol::BPF,
                unregister: false,
                name,
            }));
        }
        stream.push(&Body::BpfEvent {
            kind: PROGRAM_LOADED,
            flags: 0,
            id: program.id,
            tag: program.tag,
        });
    }
}
