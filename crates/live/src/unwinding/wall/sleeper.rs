//! Reading a sleeping thread: its state, its system call and its stack. It is not woken.

use std::io::ErrorKind;

use base::{Arch, syscall};
use perfdata::wall::{Kind, State};
use profile::wall::Facts;
use sys::blocked::{self, Entry};

use super::clues::{Clues, joined_thread, kind_of_descriptor};
use super::roster::{Look, Need, Roster};

/// As much as the kernel copies for a sample.
pub(super) const STACK_SIZE: usize = 64 << 10;

pub(super) enum Sight {
    Gone,
    Runnable,
    Blocked {
        facts: Facts,
        /// With the length of the stack's copy. `None` where no stack was wanted, or could be had.
        stack: Option<(Entry, usize)>,
        /// From the leaf outward. Empty likewise.
        kernel_stack: Vec<u64>,
        /// This user may not read the thread.
        is_forbidden: bool,
    },
}

/// The copy of the stack goes to `buffer`.
pub(super) fn look(look: Look, roster: &Roster, clues: &Clues, buffer: &mut [u8]) -> Sight {
    let Look { pid, tid, need } = look;
    let mut is_forbidden = false;
    let mut entry = None;
    if need == Need::Stack {
        match blocked::entry(pid, tid) {
            Ok(None) => return Sight::Runnable,
            Ok(Some(found)) if found.stack_pointer == 0 => {}
            Ok(found) => entry = found,
            Err(error) => is_forbidden = error.kind() == ErrorKind::PermissionDenied,
        }
    }
    let letter = blocked::state_letter(pid, tid);
    let state = match letter {
        None | Some(b'Z' | b'X') => return Sight::Gone,
        Some(b'R') => return Sight::Runnable,
        Some(b'D') => State::Uninterruptible,
        Some(_) => State::Sleeping,
    };

    let mut kernel_stack = Vec::new();
    if need == Need::Stack {
        kernel_stack = clues.kernel_stacks.read(pid, tid);
    }
    let mut facts = Facts {
        state: Some(state),
        subject: kernel_stack.is_empty().then_some(Kind::Unseen),
        ..Facts::default()
    };
    let mut stack = None;
    if let Some(entry) = entry {
        facts.call = native_call(&entry, clues.arch);
        facts.arguments = Some(entry.arguments);
        let call = clues.call_name(facts.call);
        let joined = joined_thread(call, entry.arguments);
        facts.subject = if matches!(letter, Some(b'T' | b't')) {
            Some(Kind::Signal)
        } else if entry.call.is_none() {
            Some(Kind::PageFault)
        } else if joined.is_some_and(|other| roster.process_of(other) == Some(pid)) {
            Some(Kind::Child)
        } else {
            let is_uninterruptible = state == State::Uninterruptible;
            kind_of_descriptor(tid, call, entry.arguments[0], is_uninterruptible)
        };
        let len = sys::process_memory::read_some(tid, entry.stack_pointer, buffer);
        stack = Some((entry, len.unwrap_or(0)));
    }
    Sight::Blocked {
        facts,
        stack,
        kernel_stack,
        is_forbidden,
    }
}

/// A 64-bit thread has its stack above 4 GiB, or else the C library that makes its calls.
pub(super) fn is_32_bit(entry: &Entry) -> bool {
    (entry.stack_pointer | entry.instruction_pointer) >> 32 == 0
}

/// The call's number among those of this machine's own architecture.
fn native_call(entry: &Entry, arch: Option<Arch>) -> Option<u16> {
    let mut number = entry.call?;
    if is_32_bit(entry) {
        number = syscall::number(arch?, syscall::name(arch?.compat(), number)?)?;
    }
    number.try_into().ok()
}
