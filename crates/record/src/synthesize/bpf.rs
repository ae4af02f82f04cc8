//! BPF programs that are loaded already.

use std::cell::LazyCell;

use hashbrown::HashMap;
use perfdata::{Body, Ksymbol};
use sys::bpf::Program;

use super::Stream;

/// The `kind` of a BPF event that says that a program was loaded.
pub(crate) const PROGRAM_LOADED: u16 = 1;

pub(crate) fn bpf_programs(stream: &mut Stream) {
    let listed_names = LazyCell::new(names_in_kallsyms);
    for program in sys::bpf::program_ids().filter_map(|id| sys::bpf::program(id).ok()) {
        // The kernel's own name is that of the function, which the program's may be too short for.
        // Reading it is slow.
        let name_suffices = program.functions.len() == 1 && program.name.len() < 15;
        for (index, function) in program.functions.iter().enumerate() {
            let name = if !name_suffices && let Some(name) = listed_names.get(&function.address) {
                name.clone()
            } else {
                name_from_tag(&program, index)
            };
            stream.push(&Body::Ksymbol(Ksymbol {
                start: function.address,
                len: function.len,
                kind: Ksymbol::BPF,
                unregister: false,
                name: name.as_bytes(),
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

fn names_in_kallsyms() -> HashMap<u64, String> {
    let kallsyms = std::fs::read("/proc/kallsyms").unwrap_or_default();
    sys::procfs::parse_kallsyms(&kallsyms)
        .filter(|(_, name)| name.starts_with("bpf_prog_"))
        .map(|(address, name)| (address, name.to_owned()))
        .collect()
}

/// The name that the kernel gives a function for which it has no debug information.
fn name_from_tag(program: &Program, function: usize) -> String {
    let tag = u64::from_be_bytes(program.functions[function].tag);
    if function > 0 {
        format!("bpf_prog_{tag:016x}_F")
    } else if program.name.is_empty() {
        format!("bpf_prog_{tag:016x}")
    } else {
        format!(
            "bpf_prog_{tag:016x}_{}",
            String::from_utf8_lossy(&program.name)
        )
    }
}
