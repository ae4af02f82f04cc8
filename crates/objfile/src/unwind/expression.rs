//! DWARF expressions in unwind tables, as PLTs, signal frames and realigned stacks use them.

use base::Arch;
use gimli::{EndianSlice, Evaluation, EvaluationResult, Location, Piece, Reader, Value};

use super::registers::{Registers, Stack, StepError, slot_of};
use crate::dwarf::byte_order;

const MAX_OPERATIONS: u32 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Expression {
    pub arch: Arch,
    pub bytes: Box<[u8]>,
}

struct WithoutAllocation;

impl<R: Reader> gimli::EvaluationStorage<R> for WithoutAllocation {
    type Stack = [Value; 16];
    type ExpressionStack = [(R, R); 0];
    type Result = [Piece<R>; 1];
}

impl Expression {
    pub fn evaluate(
        &self,
        cfa: Option<u64>,
        registers: &Registers,
        stack: &Stack,
    ) -> Result<u64, StepError> {
        let encoding = gimli::Encoding {
            address_size: registers.word_size as u8,
            format: gimli::Format::Dwarf32,
            version: 4,
        };
        let code = EndianSlice::new(&self.bytes, byte_order(stack.endian));
        let mut evaluation = Evaluation::<_, WithoutAllocation>::new_in(code, encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| StepError::Inconsistent)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory {
                    address,
                    size: size @ (4 | 8),
                    ..
                } => {
                    evaluation.resume_with_memory(Value::Generic(stack.read(address, size.into())?))
                }
                EvaluationResult::RequiresRegister {
                    register: number, ..
                } => {
                    let slot = slot_of(self.arch, number).ok_or(StepError::Inconsistent)?;
                    evaluation.resume_with_register(Value::Generic(registers.read(slot)?))
                }
                _ => return Err(StepError::Inconsistent),
            };
        }
        match evaluation.as_result() {
            [
                Piece {
                    location: Location::Address { address },
                    ..
                },
            ] => Ok(*address),
            _ => Err(StepError::Inconsistent),
        }
    }
}
