//! The code that ran at an address, at a moment of the trace.

use std::sync::Arc;

use base::{MachineId, RuntimeAddress};
use perfdata::CpuMode;
use symbols::{Object, Position, RunningCode};

use super::pokes::Pokes;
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

/// What is known of one byte of code.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Knowledge {
    Missing,
    /// A file has it, but the kernel may have put another in its place.
    Uncertain,
    Certain,
}

/// The address spaces of one thread at one moment.
pub(super) struct Memory<'a> {
    timeline: &'a Timeline,
    pokes: &'a Pokes,
    moment: Moment,
    kernel: SpaceView,
    user: SpaceView,
    pokes_passed: usize,
    /// Generated code changes with no record to say so.
    has_met_jit_code: bool,
    /// Kernel code has come from a file, which lacks the probes that were set before the recording.
    pub has_used_unpatched_code: bool,
}

impl<'a> Memory<'a> {
    pub fn new(timeline: &'a Timeline, pokes: &'a Pokes) -> Memory<'a> {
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
        self.kernel = self
            .timeline
            .kernel_view(MachineId::HOST, self.moment)
            .value;
        self.user = self
            .timeline
            .user_view(MachineId::HOST, pid, self.moment)
            .value;
        self.pokes_passed = self.pokes.count_until(self.moment.time);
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

    /// Fills `buffer` as far as the code is certain, and gives the number of bytes.
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let knowledge = self.look_up(address, buffer);
        let first_doubt = knowledge.iter().position(|it| *it != Knowledge::Certain);
        first_doubt.unwrap_or(buffer.len())
    }

    /// Whether the instruction at `address` is not given because the kernel patches it.
    pub fn is_patched(&mut self, address: u64) -> bool {
        const LONGEST_INSTRUCTION: usize = 15;
        let knowledge = self.look_up(address, &mut [0; LONGEST_INSTRUCTION]);
        knowledge.into_iter().find(|it| *it != Knowledge::Certain) == Some(Knowledge::Uncertain)
    }

    fn look_up(&mut self, address: u64, buffer: &mut [u8]) -> Vec<Knowledge> {
        let mut knowledge = vec![Knowledge::Missing; buffer.len()];
        let mut filled = 0;
        let mut wanted = buffer.len();
        // An object gives all of a range or nothing, so its end is found by halving.
        while wanted > 0 && filled < buffer.len() {
            wanted = wanted.min(buffer.len() - filled);
            let Some(running) = self.exactly(address.wrapping_add(filled as u64), wanted) else {
                wanted /= 2;
                continue;
            };
            buffer[filled..filled + wanted].copy_from_slice(&running.code.bytes);
            knowledge[filled..filled + wanted].fill(Knowledge::Certain);
            for part in running.uncertain {
                knowledge[filled..][part].fill(Knowledge::Uncertain);
            }
            filled += wanted;
        }
        // Some code, such as a trampoline's, exists only in these records.
        for part in self.pokes.apply(address, self.moment.time, buffer) {
            knowledge[part].fill(Knowledge::Certain);
        }
        knowledge
    }

    fn exactly(&mut self, address: u64, length: usize) -> Option<RunningCode> {
        let (object, start) = self.locate(address)?;
        let end = Position(start.0.wrapping_add(length as u64));
        let (last_object, last) = self.locate(address.wrapping_add(length as u64 - 1))?;
        if last_object.id() != object.id() || last.0.wrapping_add(1) != end.0 {
            return None;
        }
        let running = object.running_code(start..end, self.moment.time)?;
        if running.code.bytes.len() != length {
            return None;
        }
        self.has_met_jit_code |= object.changes_with_time();
        self.has_used_unpatched_code |= running.code.may_be_patched;
        Some(running)
    }
}
