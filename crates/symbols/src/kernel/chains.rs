//! Call chains as witnesses against a list of symbols.
//!
//! Two builds of one stable series often agree in the size of their code, while nearly every function has moved a
//! little. The way from user space into the kernel leads through few functions, and their names say so. By the wrong
//! list, it leads through their neighbours.

use bstr::ByteSlice;
use hashbrown::HashMap;
use objfile::KernelSymbols;

/// Parts of the names of entry code, on all architectures.
const DOORS: [&str; 17] = [
    "sys",
    "svc",
    "swi",
    "fault",
    "irq",
    "interrupt",
    "exc",
    "abort",
    "abt_",
    "trap",
    "el0",
    "el1",
    "fork",
    "user",
    "entry",
    "_common",
    "work_pending",
];
/// Parts of the names of what lies between the entry and a system call's own function.
const DISPATCHERS: [&str; 9] = [
    "syscall",
    "sys_call",
    "system_call",
    "sysenter",
    "int80",
    "svc",
    "el0t_",
    "ecall",
    "handle_exception",
];
/// Fewer chains, or fewer distinct system calls, prove nothing.
const ENOUGH_CHAINS: usize = 8;
const ENOUGH_CALLS: usize = 6;

fn has_any(name: &[u8], parts: &[&str]) -> bool {
    parts.iter().any(|part| name.contains_str(part))
}

/// Whether a chain from user space can begin with these two functions.
fn can_begin_with(entry: &[u8], called: &[u8]) -> bool {
    if entry.starts_with(b"entry_") {
        has_any(
            called,
            &[
                "sys",
                "int80",
                "user",
                "asm_",
                "interrupt",
                "trace_hardirqs",
            ],
        )
    } else if entry.starts_with(b"el0t_") {
        (called.starts_with(b"el0t_") && called.ends_with(b"_handler"))
            || has_any(called, &["user", "stackleak"])
    } else {
        has_any(entry, &DOORS)
    }
}

/// What is absurd about `chains` by these symbols. Unwinders fail now and then, so only what holds for nearly all
/// chains counts.
pub(super) fn absurdity(
    chains: &[Vec<u64>],
    symbols: &KernelSymbols,
    slide: u64,
) -> Option<String> {
    let name = |address: u64| {
        Some(
            symbols
                .find(address.wrapping_sub(slide).wrapping_sub(1))?
                .name,
        )
    };
    let lower = |address: u64| Some(name(address)?.to_ascii_lowercase());
    let (mut fitting, mut odd, mut example) = (0, 0, None);
    let mut system_calls = HashMap::new();
    // The last frame is where the sample fell, and its caller may be missing.
    for callers in chains
        .iter()
        .filter_map(|chain| Some(chain.split_last()?.1))
    {
        let &[entry, called, ..] = callers else {
            continue;
        };
        let Some((entry_name, called_name)) = lower(entry).zip(lower(called)) else {
            continue;
        };
        if !can_begin_with(&entry_name, &called_name) {
            odd += 1;
            example.get_or_insert((entry, called));
            continue;
        }
        fitting += 1;
        let mut frames = callers
            .iter()
            .map_while(|&address| Some((address, lower(address)?)));
        if let Some((address, name)) = frames.find(|(_, name)| !has_any(name, &DISPATCHERS))
            && address != entry
            && (name.contains_str("sys_") || !has_any(&name, &DOORS))
        {
            system_calls.insert(address, name.contains_str("sys_"));
        }
    }
    if odd >= ENOUGH_CHAINS && odd > 9 * fitting {
        let (entry, called) = example?;
        let [entry, called] = [name(entry)?, name(called)?].map(base::text::printable);
        return Some(format!(
            "by its names, programs would enter the kernel at {entry}, which would call {called}"
        ));
    }
    let (calls, named) = (
        system_calls.len(),
        system_calls.values().filter(|is_named| **is_named).count(),
    );
    (calls >= ENOUGH_CALLS && named * 5 < calls).then(|| {
        format!(
            "by its names, {} of {calls} system calls would lead to other functions",
            calls - named
        )
    })
}
