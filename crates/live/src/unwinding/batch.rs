//! The records of one pass over the rings, on their way to the unwinding thread and back.

use std::time::Duration;

use perfdata::{SamplePlan, SampleType};
use record::sampling::{Layouts, Pulse};

/// Its buffers are used again, since fresh ones would cost a page fault for every 4 KiB of stack.
#[derive(Default)]
pub(super) struct Batch {
    /// Whole records. Each stack copy has only the part that the kernel filled.
    pub input: Vec<u8>,
    pub entries: Vec<Entry>,
    /// The records describe what exists already, and are not to come out again.
    pub is_description: bool,
    /// Filled by the unwinding thread: the same records in time order, with chains for copies.
    pub output: Vec<u8>,
    /// Set by the unwinding thread; see `Unwinder::patience`.
    pub patience: Option<Duration>,
    pub pulse: Option<Pulse>,
}

/// One record of the input.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub time: u64,
    pub offset: usize,
    /// It is a sample whose stack copy was left out, because too many are waiting.
    pub lacks_stack: bool,
}

impl Batch {
    pub fn clear(&mut self) {
        self.input.clear();
        self.entries.clear();
        self.output.clear();
        self.is_description = false;
        self.pulse = None;
    }
}

/// How to decode the samples of each event that is unwound.
pub(super) fn plans(layouts: &Layouts) -> Vec<Option<SamplePlan>> {
    let mut plans = Vec::new();
    for (sampled, delivered) in layouts.sampled.iter().zip(layouts.delivered.iter()) {
        plans.push(if delivered.attr.has_unwound_chains() {
            Some(SamplePlan::new(&sampled.attr, SampleType::all()))
        } else {
            None
        });
    }
    plans
}
