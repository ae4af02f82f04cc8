//! Call chains as witnesses against a list of symbols.
//!
//! Two builds of one stable series often agree in the size of their code, while nearly every
//! function has moved a little. The way from user space into the kernel leads through few
//! functions, and their names say so. By the wrong list, it leads through their neighbours.

use std::fmt;

use base::text::printable;
use bstr::ByteSlice;
use hashbrown::HashMap;
use objfile::KernelSymbols;

/// Parts of the names of entry code, on all architectures.
const ENTRY_CODE: [&str; 17] = [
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
/// Parts of the names of what x86's `entry_` functions call.
const CALLED_BY_X86_ENTRY: [&str; 6] = [
    "sys",
    "int80",
    "user",
    "asm_",
    "interrupt",
    "trace_hardirqs",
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
        has_any(called, &CALLED_BY_X86_ENTRY)
    } else if entry.starts_with(b"el0t_") {
        (called.starts_with(b"el0t_") && called.ends_with(b"_handler"))
            || has_any(called, &["user", "stackleak"])
    } else {
        has_any(entry, &ENTRY_CODE)
    }
}

/// What a list's names would make of a recording's call chains.
pub(super) enum Absurdity<'a> {
    Entry { entry: &'a [u8], called: &'a [u8] },
    SystemCalls { stray: usize, all: usize },
}

impl fmt::Display for Absurdity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Absurdity::Entry { entry, called } => write!(
                f,
                "by its names, programs would enter the kernel at {}, which would call {}",
                printable(entry),
                printable(called)
            ),
            Absurdity::SystemCalls { stray, all } => {
                write!(
                    f,
                    "by its names, {stray} of {all} system calls would lead to other functions"
                )
            }
        }
    }
}

struct Witness<'a> {
    symbols: &'a KernelSymbols,
    slide: u64,
    fitting_chains: usize,
    odd_chains: usize,
    first_odd: Option<Absurdity<'a>>,
    /// For each function that a dispatcher called, whether it has a system call's name.
    system_calls: HashMap<u64, bool>,
}

impl<'a> Witness<'a> {
    fn caller_name(&self, return_address: u64) -> Option<&'a [u8]> {
        let call = return_address.wrapping_sub(self.slide).wrapping_sub(1);
        Some(self.symbols.find(call)?.name)
    }

    /// `callers` begins with the outermost frame.
    fn see(&mut self, callers: &[u64]) {
        let &[entry, called, ..] = callers else {
            return;
        };
        let (Some(entry), Some(called)) = (self.caller_name(entry), self.caller_name(called))
        else {
            return;
        };
        if can_begin_with(&entry.to_ascii_lowercase(), &called.to_ascii_lowercase()) {
            self.fitting_chains += 1;
            self.see_system_call(callers);
        } else {
            self.odd_chains += 1;
            self.first_odd
                .get_or_insert(Absurdity::Entry { entry, called });
        }
    }

    /// Notes the first function after the dispatchers, unless it is more entry code.
    fn see_system_call(&mut self, callers: &[u64]) {
        for &address in callers {
            let Some(name) = self.caller_name(address).map(<[u8]>::to_ascii_lowercase) else {
                return;
            };
            if has_any(&name, &DISPATCHERS) {
                continue;
            }
            let is_system_call = name.contains_str("sys_");
            if address != callers[0] && (is_system_call || !has_any(&name, &ENTRY_CODE)) {
                self.system_calls.insert(address, is_system_call);
            }
            return;
        }
    }
}

/// What is absurd about `chains` by these symbols. Unwinders fail now and then, so only what holds
/// for nearly all chains counts.
pub(super) fn absurdity<'a>(
    chains: &[Vec<u64>],
    symbols: &'a KernelSymbols,
    slide: u64,
) -> Option<Absurdity<'a>> {
    let mut witness = Witness {
        symbols,
        slide,
        fitting_chains: 0,
        odd_chains: 0,
        first_odd: None,
        system_calls: HashMap::new(),
    };
    for chain in chains {
        // The last frame is where the sample fell, and its caller may be missing.
        if let Some((_, callers)) = chain.split_last() {
            witness.see(callers);
        }
    }

    if witness.odd_chains >= ENOUGH_CHAINS && witness.odd_chains > 9 * witness.fitting_chains {
        return witness.first_odd;
    }
    let all = witness.system_calls.len();
    let named = witness
        .system_calls
        .values()
        .filter(|is_named| **is_named)
        .count();
    if all >= ENOUGH_CALLS && named * 5 < all {
        return Some(Absurdity::SystemCalls {
            stray: all - named,
            all,
        });
    }
    None
}
