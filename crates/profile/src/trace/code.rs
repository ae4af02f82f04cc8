//! The code that ran at an address, at a moment of the trace.

use std::sync::Arc;

use base::{MachineId, RuntimeAddress};
use perfdata::CpuMode;
use symbols::{Object, Position};

use super::side_band::Poke;
use crate::timeline::{Moment, SpaceView, Timeline};

/// On x86-64 and arm64 the processor itself keeps the upper half of the addresses for the kernel.
/// Modules and BPF programs lie there too, on arm64 below `_stext`.
#[inline]
pub(super) fn mode_of(address: u64) -> CpuMode {
    if address >> 63 == 1 {
        CpuMode::Kernel
    } else {
        CpuMode::User
    }
}

/// The address spaces of one thread at one moment.
pub(super) struct Memory<'a> {
    timeline: &'a Timeline,
    /// By time.
    pokes: &'a [Poke],
    moment: Moment,
    kernel: SpaceView,
    user: SpaceView,
    pokes_passed: usize,
    /// Generated code changes with no record to say so.
    has_met_jit_code: bool,
    /// Kernel code has come from a file, and the kernel patches its code when it boots.
    pub has_used_unpatched_code: bool,
}

impl<'a> Memory<'a> {
    pub fn new(timeline: &'a Timeline, pokes: &'a [Poke]) -> Memory<'a> {
        Memory {
            timeline,
            pokes,
            moment: Moment::default(),
            kernel: SpaceView::default(),
            user: SpaceView::default(),
            pokes_passed: 0,
            has_met_jit_code: false,
            has_used_unpatched_code: false,
        }
    }

    /// Without a time, the maps are those at the end of the recording.
    pub fn move_to(&mut self, pid: i32, time: Option<u64>) {
        self.moment = Moment {
            time: time.unwrap_or(u64::MAX),
            order: u64::MAX,
        };
        self.kernel = self.timeline.kernel_view(MachineId::HOST, self.moment);
        self.user = self.timeline.user_view(MachineId::HOST, pid, self.moment);
        self.pokes_passed = self
            .pokes
            .partition_point(|poke| poke.time <= self.moment.time);
    }

    /// A number that changes whenever the code at `address` may have.
    #[inline]
    pub fn state(&self, address: u64) -> u64 {
        match mode_of(address) {
            CpuMode::Kernel => u64::from(self.kernel.epoch) | (self.pokes_passed as u64) << 32,
            _ if self.has_met_jit_code => u64::from(self.user.epoch) ^ self.moment.time << 24,
            _ => self.user.epoch.into(),
        }
    }

    pub fn locate(&self, address: u64) -> Option<(&'a Arc<Object>, Position)> {
        let view = if mode_of(address) == CpuMode::Kernel {
            self.kernel
        } else {
            self.user
        };
        self.timeline
            .find(view, RuntimeAddress(address), self.moment, false)
            .mapped()
    }

    /// Fills as much of `buffer` as there is code for.
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        let mut wanted = buffer.len();
        // An object gives all of a range or nothing, so its end is found by halving.
        while wanted > 0 && filled < buffer.len() {
            wanted = wanted.min(buffer.len() - filled);
            if self.read_exactly(
                address.wrapping_add(filled as u64),
                &mut buffer[filled..filled + wanted],
            ) {
                filled += wanted;
            } else {
                wanted /= 2;
            }
        }
        self.apply_pokes(address, buffer, filled)
    }

    fn read_exactly(&mut self, address: u64, buffer: &mut [u8]) -> bool {
        let length = buffer.len() as u64;
        let Some((object, start)) = self.locate(address) else {
            return false;
        };
        let end = Position(start.0.wrapping_add(length));
        let last = self.locate(address.wrapping_add(length - 1));
        if !last.is_some_and(|(other, position)| {
            other.id() == object.id() && position.0.wrapping_add(1) == end.0
        }) {
            return false;
        }
        let Some(code) = object
            .code(start..end, self.moment.time)
            .filter(|code| code.bytes.len() == buffer.len())
        else {
            return false;
        };
        self.has_met_jit_code |= object.changes_with_time();
        self.has_used_unpatched_code |= code.may_be_patched;
        buffer.copy_from_slice(&code.bytes);
        true
    }

    /// A byte is what the last change before now wrote, or else what the first one after it found.
    /// Code that exists only in such records, as a trampoline does, adds to the `filled` bytes.
    fn apply_pokes(&self, address: u64, buffer: &mut [u8], mut filled: usize) -> usize {
        let (passed, coming) = self.pokes.split_at(self.pokes_passed);
        let found = coming.iter().rev().map(|poke| (poke.address, &poke.old));
        let written = passed.iter().map(|poke| (poke.address, &poke.new));
        for (start, bytes) in found.chain(written) {
            let skipped = address.saturating_sub(start).min(bytes.len() as u64) as usize;
            let offset = start.saturating_sub(address).min(buffer.len() as u64) as usize;
            let length = (bytes.len() - skipped).min(buffer.len() - offset);
            buffer[offset..offset + length].copy_from_slice(&bytes[skipped..skipped + length]);
            if offset <= filled {
                filled = filled.max(offset + length);
            }
        }
        filled
    }
}
