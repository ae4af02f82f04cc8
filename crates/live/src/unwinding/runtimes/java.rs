//! Lets the native unwinder cross the frames of HotSpot's code.

use objfile::unwind::{Caller, Registers, Stack};
use profile::{GeneratedCode, GeneratedStepError};
use runtimes::hotspot::{self, Scratch, Vm};
use runtimes::{Frame, StackCopy};

use super::process::{ProcessMemory, Runtime};

/// DWARF's numbers for x86-64.
const RAX: u8 = 0;
const RBX: u8 = 3;
const RBP: u8 = 6;
const R13: u8 = 13;

/// The unwinding of one sample.
pub(super) struct JavaWalk<'a> {
    pub vm: &'a mut Runtime<Vm>,
    pub memory: &'a ProcessMemory,
    pub time: u64,
    /// The methods that were found, each with the index of the frame that it stands for.
    pub methods: Vec<(usize, Frame)>,
}

impl GeneratedCode for JavaWalk<'_> {
    fn step(
        &mut self,
        index: usize,
        frame: Caller,
        registers: &mut Registers,
        stack: &Stack,
    ) -> Option<Result<Caller, GeneratedStepError>> {
        let vm = self.vm.attach(self.memory, self.time, Vm::attach)?;
        if !vm.owns(frame.address.0) {
            return None;
        }
        let mut own = hotspot::Registers {
            pc: frame.address.0,
            sp: registers.stack_pointer(),
            fp: registers.get(RBP).unwrap_or(0),
            scratch: None,
        };
        if frame.exact {
            let [rax, rbx, r13] = [RAX, RBX, R13].map(|number| registers.get(number).unwrap_or(0));
            own.scratch = Some(Scratch { rax, rbx, r13 });
        }

        let stack = StackCopy {
            start: stack.start,
            bytes: stack.bytes,
        };
        let sample = hotspot::Sample {
            memory: self.memory,
            stack,
            time: self.time,
        };
        let mut methods = Vec::new();
        let stepped = vm.step(&sample, &own, &mut methods);
        self.methods
            .extend(methods.into_iter().map(|method| (index, method)));
        Some(match stepped {
            Ok(caller) => Ok(Caller {
                address: registers.return_to(caller.pc, caller.sp, caller.fp),
                exact: false,
            }),
            Err(hotspot::StepError::StackExhausted) => Err(GeneratedStepError::StackExhausted),
            Err(hotspot::StepError::Unreadable) => Err(GeneratedStepError::Unreadable),
            Err(hotspot::StepError::CallersOnHeap) => Err(GeneratedStepError::CallersOnHeap),
        })
    }
}
