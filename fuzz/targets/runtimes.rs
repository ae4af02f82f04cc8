//! The memory of a Python or Java process, which may hold anything.
#![no_main]

use std::ops::Range;

use runtimes::python::{self, Interpreter, NativeFrame};
use runtimes::{Exports, Memory, Read, StackCopy, hotspot};

/// The input lies at address 0, and zeros fill its last page.
struct Process<'a>(&'a [u8]);

impl Memory for Process<'_> {
    fn read_all(&self, reads: &mut [Read]) -> Option<()> {
        for read in reads {
            let start = usize::try_from(read.address).ok()?;
            if start.checked_add(read.buffer.len())? > self.0.len().next_multiple_of(4096) {
                return None;
            }
            let bytes = self.0.get(start..).unwrap_or_default();
            let len = bytes.len().min(read.buffer.len());
            read.buffer[..len].copy_from_slice(&bytes[..len]);
            read.buffer[len..].fill(0);
        }
        Some(())
    }
}

/// Each symbol is one of the first 64 words.
impl Exports for Process<'_> {
    fn find(&self, name: &str) -> Option<Range<u64>> {
        if name == "Py_Version" && self.0.len().is_multiple_of(2) {
            return None;
        }
        let start = name.bytes().map(u64::from).sum::<u64>() % 64 * 8;
        Some(start..start + 8)
    }
}

fn merge_python(process: &Process, stack: StackCopy) {
    let Ok(mut interpreter) = Interpreter::attach(process, process) else {
        return;
    };
    let frames = [NativeFrame {
        pc: process
            .find("_PyEval_EvalFrameDefault")
            .map_or(0, |code| code.start),
        stack: 0..stack.bytes.len() as u64,
        saved_registers: Default::default(),
        in_interpreter: true,
    }];
    for time in 0..2 {
        interpreter.merge(
            process,
            &python::Sample {
                tid: 1,
                time,
                frames: &frames,
                is_whole: true,
                stack,
            },
        );
    }
}

fn unwind_java(process: &Process, stack: StackCopy) {
    let Ok(mut vm) = hotspot::Vm::attach(process, process) else {
        return;
    };
    let sample = hotspot::Sample {
        memory: process,
        stack,
        time: 0,
    };
    for address in (0..stack.bytes.len() as u64).step_by(64) {
        let scratch = Some(hotspot::Scratch {
            rax: address,
            rbx: address,
            r13: address,
        });
        let frame = hotspot::Registers {
            pc: address,
            sp: 0,
            fp: address,
            scratch,
        };
        if let Ok(caller) = vm.step(&sample, &frame, &mut Vec::new()) {
            _ = vm.step(&sample, &caller, &mut Vec::new());
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let stack = StackCopy {
        start: 0,
        bytes: data,
    };
    merge_python(&Process(data), stack);
    unwind_java(&Process(data), stack);
});
