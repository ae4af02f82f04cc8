//! A loop whose instructions and branches are known, to check counters with.
#![allow(unsafe_code)]

use std::num::NonZero;

pub const INSTRUCTIONS_PER_ROUND: u64 = 2;
pub const BRANCHES_PER_ROUND: u64 = 1;

/// Returns the loop's address. `None` on an architecture for which it is not written.
#[inline(never)]
pub fn count_down(rounds: NonZero<usize>) -> Option<usize> {
    #[allow(unused_mut, unused_assignments)]
    let mut address = 0;
    // SAFETY: the loop touches only its two registers and the flags.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "lea {address}, [rip + 2f]",
            ".p2align 4",
            "2: dec {rounds}",
            "jnz 2b",
            address = out(reg) address,
            rounds = inout(reg) rounds.get() => _,
            options(nomem, nostack),
        );
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "adr {address}, 2f",
            "2: subs {rounds}, {rounds}, #1",
            "b.ne 2b",
            address = out(reg) address,
            rounds = inout(reg) rounds.get() => _,
            options(nomem, nostack),
        );
    }
    _ = rounds;
    (address != 0).then_some(address)
}
