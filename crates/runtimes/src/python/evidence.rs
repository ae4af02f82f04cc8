//! What a sample itself says about the Python function that was running.
//!
//! The evaluation function keeps a pointer to its next instruction, and one to its frame, in
//! registers or in its native frame. The sample has both as they were at its own moment. Which
//! register or slot holds the first is up to the compiler, so it is learned.

use std::ops::Range;

use super::{SAVED_REGISTERS, Sample};

/// The words of the evaluation function's native frame that are looked at.
const MOST_SLOTS: usize = 256;
/// A place that has been right this often is believed without a read to confirm it.
const ENOUGH_AGREEMENTS: u64 = 8;

/// The values that a call of the evaluation function held. An index means the same place in every
/// sample.
pub(super) struct Evidence {
    pub values: Vec<u64>,
}

impl Evidence {
    /// Of the sample's frame at `index`.
    pub fn at(sample: &Sample, index: usize) -> Evidence {
        let evaluation = &sample.frames[index];
        // An interpreter built with tail calls keeps its state there.
        let callee = &sample.frames[index.saturating_sub(1)];
        let mut values = Vec::new();
        values.extend(evaluation.saved_registers);
        values.extend(callee.saved_registers);
        for address in evaluation.stack.clone().step_by(8).take(MOST_SLOTS) {
            values.push(sample.stack.word(address).unwrap_or(0));
        }
        Evidence { values }
    }

    /// Unlike a slot, a register holds nothing that an earlier call has left behind.
    pub fn registers(&self) -> &[u64] {
        &self.values[..2 * SAVED_REGISTERS]
    }

    pub fn points_into(&self, bytecode: &Range<u64>) -> bool {
        self.values.iter().any(|value| bytecode.contains(value))
    }
}

/// Finds the place of a pointer: it is the one that most often points into the function in which the
/// thread is found just after the sample.
#[derive(Default)]
pub(super) struct Place {
    agreements: Vec<u64>,
    best: Option<usize>,
}

impl Place {
    pub fn learn(&mut self, evidence: &Evidence, expected: &Range<u64>) {
        if self.agreements.len() < evidence.values.len() {
            self.agreements.resize(evidence.values.len(), 0);
        }
        for (place, value) in evidence.values.iter().enumerate() {
            if !expected.contains(value) {
                continue;
            }
            self.agreements[place] += 1;
            if self
                .best
                .is_none_or(|best| self.agreements[place] > self.agreements[best])
            {
                self.best = Some(place);
            }
        }
    }

    pub fn is_settled(&self) -> bool {
        self.best
            .is_some_and(|best| self.agreements[best] >= ENOUGH_AGREEMENTS)
    }

    pub fn value(&self, evidence: &Evidence) -> Option<u64> {
        evidence.values.get(self.best?).copied()
    }
}
