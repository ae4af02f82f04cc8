//! An unwound stack, in the form that the reader of CPython takes.

use base::Arch;
use profile::{LiveUnwinder, UserStack};
use runtimes::python::{NativeFrame, SAVED_REGISTERS};
use symbols::Object;

/// DWARF's numbers for the registers that a call preserves. `None` where CPython is not read.
pub(super) fn preserved_registers(arch: Arch) -> Option<&'static [u8]> {
    match arch {
        Arch::X86_64 => Some(&[3, 6, 12, 13, 14, 15]),
        Arch::Arm64 => Some(&[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29]),
        _ => None,
    }
}

pub(super) fn native_frames(
    stack: &UserStack,
    preserved: &[u8],
    pid: i32,
    interpreter: &Object,
    unwinder: &LiveUnwinder,
) -> Vec<NativeFrame> {
    let mut frames = Vec::with_capacity(stack.frames.len());
    for (index, frame) in stack.frames.iter().enumerate() {
        let mut saved_registers = [0; SAVED_REGISTERS];
        for (value, number) in saved_registers.iter_mut().zip(preserved) {
            *value = frame.registers.get(*number).unwrap_or(0);
        }
        let pc = frame.caller.address.0;
        let start = frame.registers.stack_pointer();
        let caller = stack.frames.get(index + 1);
        frames.push(NativeFrame {
            pc,
            stack: start..caller.map_or(start, |caller| caller.registers.stack_pointer()),
            saved_registers,
            in_interpreter: unwinder
                .locate(pid, pc)
                .is_some_and(|(object, _)| object.id() == interpreter.id()),
        });
    }
    frames
}
