//! The Python functions that a sample names by itself, with no look at the thread.
//!
//! Each call of the evaluation function holds the next instruction of the innermost function that it
//! runs. In 3.10 it runs only one, so that is the whole stack. Later versions run a chain of them.

use super::evidence::{Evidence, Running};
use super::moment::Moment;
use super::walk::PythonFrame;
use super::{Interpreter, MergedFrame, length};
use crate::{Frame, Memory};

/// In bytes. Up to here, the evaluation function's slots may hold what an earlier call left.
const PROLOGUE: u64 = 1024;

impl Interpreter {
    /// The stack as far as it was unwound, where each Python frame has a native one.
    pub(super) fn stack_in_sample(
        &mut self,
        memory: &dyn Memory,
        moment: &Moment,
    ) -> Option<Vec<MergedFrame>> {
        let sample = moment.sample;
        if !self.layout.has_call_for_each_frame() {
            return None;
        }
        let mut merged = self.innermost_in_sample(memory, moment)?;
        let size = length(&sample.frames[moment.evaluation].stack);
        let mut codes = Vec::new();
        for (index, native) in sample.frames.iter().enumerate().skip(moment.evaluation + 1) {
            if !native.in_interpreter || index + 1 == sample.frames.len() {
                merged.push(MergedFrame::Native(index));
                continue;
            }
            let is_evaluation = self.evaluation_function.contains(&native.pc);
            if !is_evaluation && length(&native.stack) != size {
                continue;
            }
            let running = self.running(memory, &Evidence::at(sample, index));
            match (running, is_evaluation) {
                (Some(Running { code, next }), true) => {
                    merged.push(MergedFrame::Python(Frame {
                        function: code.function.clone(),
                        line: code.lines.line_at(next.saturating_sub(2)),
                    }));
                    codes.push(code);
                }
                (None, false) => {}
                // The second may be a cold part of the evaluation function, or a callee of it.
                (None, true) | (Some(_), false) => return None,
            }
        }
        if self.codes.forget_replaced(memory, &codes) {
            return None;
        }
        Some(merged)
    }

    /// The stack up to its innermost Python function.
    pub(super) fn innermost_in_sample(
        &mut self,
        memory: &dyn Memory,
        moment: &Moment,
    ) -> Option<Vec<MergedFrame>> {
        let Running { code, next } = moment.running.clone()?;
        let mut registers = moment.evidence.registers().iter();
        let is_in_register = registers.any(|value| code.bytecode.contains(value));
        if !is_in_register && (!self.is_settled() || self.is_in_prologue(moment)) {
            return None;
        }
        if code.is_hidden() || self.codes.forget_replaced(memory, [&code]) {
            return None;
        }
        let mut merged = Vec::new();
        for (index, native) in moment.sample.frames[..moment.evaluation].iter().enumerate() {
            if !native.in_interpreter {
                merged.push(MergedFrame::Native(index));
            }
        }
        merged.push(MergedFrame::Python(Frame {
            function: code.function.clone(),
            line: moment.line(&code, next, next),
        }));
        Some(merged)
    }

    fn is_in_prologue(&self, moment: &Moment) -> bool {
        let pc = moment.sample.frames[0].pc;
        pc.wrapping_sub(self.evaluation_function.start) < PROLOGUE
    }

    fn is_settled(&self) -> bool {
        self.instruction_place.is_settled()
            && (self.code_place.is_settled() || !self.layout.has_call_for_each_frame())
    }

    /// Takes note of a read that found the thread in `frame` just after the sample.
    pub(super) fn learn_places(&mut self, evidence: &Evidence, frame: &PythonFrame) {
        let code = &frame.code;
        let frame_address = frame.address..frame.address.saturating_add(1);
        self.frame_place.learn(evidence, &frame_address);
        self.instruction_place.learn(evidence, &code.bytecode);
        if self.layout.has_call_for_each_frame() {
            let address = code.address..code.address.saturating_add(1);
            self.code_place.learn(evidence, &address);
        }
    }

    pub(super) fn running(&mut self, memory: &dyn Memory, evidence: &Evidence) -> Option<Running> {
        let next = self.instruction_place.value(evidence)?;
        if self.layout.has_call_for_each_frame() {
            let address = self.code_place.value(evidence)?;
            let code = self.codes.get(memory, &self.layout, address)?;
            // Some instructions keep the pointer elsewhere for a while.
            let mut pointers = std::iter::once(&next).chain(evidence.registers());
            return pointers.find_map(|&next| Running::at(&code, next));
        }
        if let Some(code) = self.codes.find_around(memory, &self.layout, next) {
            return Running::at(&code, next);
        }
        let mut registers = evidence.registers().iter();
        registers.find_map(|&next| Running::at(self.codes.containing(next)?, next))
    }
}
