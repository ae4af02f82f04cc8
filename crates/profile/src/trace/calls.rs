//! The calls that a thread is in, as far as its trace has shown them.

use hwtrace::BranchKind;
use perfdata::sample::marker;
use perfdata::{CpuMode, Sink};

use super::code::mode_of;

/// Past this, the outer half is forgotten.
const DEEPEST: usize = 4096;
/// How many calls a return may leave at once, as `longjmp` and exceptions do.
const MOST_LEFT: usize = 256;

#[derive(Default)]
pub(super) struct CallStack {
    /// The innermost last.
    return_addresses: Vec<u64>,
}

impl CallStack {
    pub fn depth(&self) -> u32 {
        self.return_addresses.len() as u32
    }

    pub fn clear(&mut self) {
        self.return_addresses.clear();
    }

    /// `next` is the address after the last instruction that ran. `to` is 0 where the trace ends,
    /// and the return from there is not traced either.
    #[inline]
    pub fn follow(&mut self, kind: BranchKind, from: u64, to: u64, next: u64) {
        match kind {
            _ if to == 0 && kind != BranchKind::Return => {}
            // A call of the next instruction only fetches its address.
            BranchKind::Call if to == next => {}
            BranchKind::Call | BranchKind::SystemCall | BranchKind::SoftwareInterrupt => {
                self.push(next)
            }
            BranchKind::Interrupt => self.push(from),
            BranchKind::Return | BranchKind::SystemReturn | BranchKind::InterruptReturn => {
                self.return_to(kind, to)
            }
            _ => {}
        }
    }

    fn push(&mut self, address: u64) {
        if self.return_addresses.len() == DEEPEST {
            self.return_addresses.drain(..DEEPEST / 2);
        }
        self.return_addresses.push(address);
    }

    fn return_to(&mut self, kind: BranchKind, to: u64) {
        let addresses = &mut self.return_addresses;
        if let Some(above) = addresses
            .iter()
            .rev()
            .take(MOST_LEFT)
            .position(|address| *address == to)
        {
            return addresses.truncate(addresses.len() - above - 1);
        }
        // A return that goes elsewhere, as a retpoline's does, still ends its call.
        if kind == BranchKind::Return {
            addresses.pop();
        } else if mode_of(to) == CpuMode::User {
            // After a signal or an `exec`, nothing says which calls the thread is in.
            addresses.clear();
        }
    }

    /// Writes a call chain as the kernel does, from `ip` outward.
    pub fn write_chain(&self, ip: u64, most: usize, chain: &mut Sink) {
        let mut mode = CpuMode::Unknown;
        for address in std::iter::once(ip)
            .chain(self.return_addresses.iter().rev().copied())
            .take(most)
        {
            if mode != mode_of(address) {
                mode = mode_of(address);
                chain.u64(if mode == CpuMode::Kernel {
                    marker::KERNEL
                } else {
                    marker::USER
                });
            }
            chain.u64(address);
        }
    }
}
