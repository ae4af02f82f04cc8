//! A thread that was read while it slept, as a sample that can be unwound.

use base::{Arch, Endian};
use perfdata::sample::Registers;
use perfdata::{CpuMode, Sample, Sink, Words};

#[derive(Clone, Copy)]
pub struct SleepingThread<'a> {
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub is_32_bit: bool,
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
    /// From the stack pointer on.
    pub stack: &'a [u8],
}

/// Where the unwinding of a sleeping thread starts.
pub struct Footing<'a> {
    /// Frames that come before those of the sample.
    pub inner_chain: Vec<u64>,
    thread: SleepingThread<'a>,
    mask: u64,
    values: Vec<u8>,
}

impl<'a> Footing<'a> {
    pub(crate) fn new(
        thread: SleepingThread<'a>,
        frame_pointer: Option<u64>,
        arch: Option<Arch>,
    ) -> Footing<'a> {
        let mut mask = 0;
        let mut values = Vec::new();
        let names = arch.map_or(&[][..], |arch| arch.traits().registers);
        for (bit, &name) in names.iter().enumerate() {
            let value = match name {
                "SP" | "sp" => Some(thread.stack_pointer),
                "IP" | "pc" => Some(thread.instruction_pointer),
                "BP" | "x29" => frame_pointer,
                _ => None,
            };
            if let Some(value) = value {
                mask |= 1 << bit;
                Sink::new(&mut values, Endian::NATIVE).u64(value);
            }
        }
        Footing {
            inner_chain: Vec::new(),
            thread,
            mask,
            values,
        }
    }

    pub fn sample(&self) -> Sample<'_> {
        let thread = &self.thread;
        Sample {
            mode: CpuMode::Kernel,
            pid: thread.pid,
            tid: thread.tid,
            time: thread.time,
            user_registers: Registers {
                abi: if thread.is_32_bit { 1 } else { 2 },
                mask: self.mask,
                values: Words::new(&self.values, Endian::NATIVE),
            },
            user_stack: thread.stack,
            ..Sample::default()
        }
    }
}
