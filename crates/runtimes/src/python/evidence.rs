//! What a sample itself says about the Python function that was running.
//!
//! The evaluation function keeps a pointer to its next instruction, and one to its frame, in
//! registers or in its native frame. The sample has both as they were at its own moment. Which
//! register or slot holds each is up to the compiler, so it is learned.

use std::ops::Range;
use std::sync::Arc;

use super::code::Code;
use super::{SAVED_REGISTERS, Sample};

/// The words of the evaluation function's native frame that are looked at.
const MOST_SLOTS: usize = 256;
/// A place that has been right this often is believed without a read to confirm it.
const ENOUGH_AGREEMENTS: u64 = 8;
/// Compilers keep the next instruction in a register, and in slots only its function's first one or
/// old copies. A slot wins where no register comes near it, as without optimization.
const REGISTER_WEIGHT: u64 = 4;

/// What one call of the evaluation function was running.
#[derive(Clone)]
pub(super) struct Running {
    pub code: Arc<Code>,
    /// The offset of the next instruction.
    pub next: u64,
}

impl Running {
    pub fn at(code: &Arc<Code>, pointer: u64) -> Option<Running> {
        if pointer > code.bytecode.end {
            return None;
        }
        Some(Running {
            next: pointer.checked_sub(code.bytecode.start)?,
            code: code.clone(),
        })
    }
}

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

/// Finds the place of a pointer: it is the one that most often has a new value that points into the
/// function in which the thread is found just after the sample.
///
/// A value that is not new counts for nothing. The native frame keeps stale pointers into the
/// outer functions, and reads find those more often than the short calls that they make.
#[derive(Default)]
pub(super) struct Place {
    candidates: Vec<Candidate>,
    best: Option<usize>,
    prefers_registers: bool,
}

#[derive(Clone, Copy, Default)]
struct Candidate {
    last_value: u64,
    agreements: u64,
    score: u64,
}

impl Place {
    pub fn of_instruction() -> Place {
        Place {
            prefers_registers: true,
            ..Place::default()
        }
    }

    pub fn learn(&mut self, evidence: &Evidence, expected: &Range<u64>) {
        if self.candidates.len() < evidence.values.len() {
            self.candidates
                .resize(evidence.values.len(), Candidate::default());
        }
        for (place, &value) in evidence.values.iter().enumerate() {
            let candidate = &mut self.candidates[place];
            let is_new = std::mem::replace(&mut candidate.last_value, value) != value;
            if !expected.contains(&value) {
                continue;
            }
            candidate.agreements += 1;
            if is_new {
                let is_preferred = self.prefers_registers && place < evidence.registers().len();
                candidate.score += if is_preferred { REGISTER_WEIGHT } else { 1 };
            }
            let score = candidate.score;
            if self
                .best
                .is_none_or(|best| score > self.candidates[best].score)
            {
                self.best = Some(place);
            }
        }
    }

    pub fn is_settled(&self) -> bool {
        self.best
            .is_some_and(|best| self.candidates[best].agreements >= ENOUGH_AGREEMENTS)
    }

    pub fn settled_value(&self, evidence: &Evidence) -> Option<u64> {
        if self.is_settled() {
            self.value(evidence)
        } else {
            None
        }
    }

    pub fn value(&self, evidence: &Evidence) -> Option<u64> {
        evidence.values.get(self.best?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_slot_loses_however_often_the_reads_agree_with_it() {
        const REGISTER: usize = 3;
        const SLOT: usize = 40;
        let outer = 1000..2000;
        let mut place = Place::default();
        let mut values = vec![0; 64];
        values[SLOT] = 1010;
        for sample in 0..100 {
            // Nine samples in ten are in a short callee, which the reads never find.
            values[REGISTER] = if sample % 10 == 9 { 1500 } else { 5000 };
            let values = values.clone();
            place.learn(&Evidence { values }, &outer);
        }
        assert_eq!(place.settled_value(&Evidence { values }), Some(1500));
    }
}
