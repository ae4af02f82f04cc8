//! CPython's frames, put in the place of the interpreter's own.
//!
//! Python's frames are on the heap, so a sample's copy of the stack lacks them, and by the time
//! that they are read the thread has moved on. Two things keep the result true:
//!
//! - The sample names the innermost function and its frame: see [`evidence`].
//! - Its callers are those of the latest read that found the same function, with its frame at the
//!   same address, under the same calls of the evaluation function. That is mostly the read made
//!   for this sample: see [`moment`]. Without such a read, it gets only what it shows itself: see
//!   [`sampled`].

mod code;
mod evidence;
mod layout;
mod lines;
mod moment;
mod sampled;
mod sightings;
mod walk;

use std::ops::Range;

use hashbrown::{HashMap, HashSet};

use crate::{AttachError, Exports, Frame, Memory, StackCopy};
use code::Codes;
use evidence::{Evidence, Place};
use layout::Layout;
use moment::{Found, Moment};
use sightings::{Sighting, Sightings};
use walk::PythonFrame;

/// The reads for one sample. A function in a loop soon comes round again.
const MOST_READS: usize = 8;
/// In nanoseconds: how often old sightings are dropped, also those of threads that have gone idle.
const SWEEP_INTERVAL: u64 = 2_000_000_000;
/// As many as any architecture has.
pub const SAVED_REGISTERS: usize = 12;

const EVALUATION_FUNCTION: &str = "_PyEval_EvalFrameDefault";
const RUNTIME: &str = "_PyRuntime";

/// A frame of the unwound native stack.
#[derive(Clone, Debug)]
pub struct NativeFrame {
    pub pc: u64,
    /// From its stack pointer to its caller's. The last frame's is empty.
    pub stack: Range<u64>,
    /// The registers that calls preserve, always in one order, and zero where not known.
    pub saved_registers: [u64; SAVED_REGISTERS],
    /// Whether its code is in the program or library that holds the interpreter.
    pub in_interpreter: bool,
}

pub struct Sample<'a> {
    pub tid: i32,
    /// In nanoseconds.
    pub time: u64,
    /// From the innermost on.
    pub frames: &'a [NativeFrame],
    /// Whether the frames reach the start of the thread.
    pub is_whole: bool,
    pub stack: StackCopy<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MergedFrame {
    /// An index into the sample's frames.
    Native(usize),
    Python(Frame),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The thread was not running Python code.
    Native,
    /// The whole stack, from the innermost frame on.
    Merged(Vec<MergedFrame>),
    /// No read fits the sample. The stack ends with the Python function that was running.
    WithoutCallers(Vec<MergedFrame>),
    /// No read fits the sample, and it names no function itself.
    Raced,
}

/// Whether a program or library holds the interpreter.
pub fn is_interpreter(exports: &dyn Exports) -> bool {
    exports.find(EVALUATION_FUNCTION).is_some()
}

/// The interpreter of one process, from one `exec` to the next.
pub struct Interpreter {
    layout: Layout,
    runtime: u64,
    evaluation_function: Range<u64>,
    codes: Codes,
    instruction_place: Place,
    frame_place: Place,
    /// Only 3.10 has need of it.
    code_place: Place,
    threads: HashMap<i32, Thread>,
    last_sweep: u64,
}

#[derive(Default)]
struct Thread {
    /// The address of its `PyThreadState`.
    state: Option<u64>,
    sightings: Sightings,
}

impl Interpreter {
    pub fn attach(memory: &dyn Memory, exports: &dyn Exports) -> Result<Interpreter, AttachError> {
        let Some(runtime) = exports.find(RUNTIME) else {
            return Err(AttachError::PythonVersion("3.6 or older".into()));
        };
        let layout = Layout::find(memory, exports, runtime.start)?;
        let code_type = exports.find("PyCode_Type");
        let code_type = code_type.ok_or(AttachError::Undescribed("its code objects"))?;
        let evaluation_function = exports.find(EVALUATION_FUNCTION);
        Ok(Interpreter {
            layout,
            runtime: runtime.start,
            evaluation_function: evaluation_function
                .ok_or(AttachError::Undescribed("its evaluation function"))?,
            codes: Codes::new(code_type.start),
            instruction_place: Place::of_instruction(),
            frame_place: Place::default(),
            code_place: Place::default(),
            threads: HashMap::new(),
            last_sweep: 0,
        })
    }

    pub fn forget_thread(&mut self, tid: i32) {
        self.threads.remove(&tid);
    }

    pub fn merge(&mut self, memory: &dyn Memory, sample: &Sample) -> Outcome {
        if self.last_sweep.abs_diff(sample.time) > SWEEP_INTERVAL {
            self.last_sweep = sample.time;
            for thread in self.threads.values_mut() {
                thread.sightings.sweep(sample.time);
            }
        }
        let mut thread = self.threads.remove(&sample.tid).unwrap_or_default();
        let outcome = self.merge_thread(memory, sample, &mut thread);
        self.threads.insert(sample.tid, thread);
        outcome
    }

    fn merge_thread(
        &mut self,
        memory: &dyn Memory,
        sample: &Sample,
        thread: &mut Thread,
    ) -> Outcome {
        let mut frames = sample.frames.iter();
        let Some(in_symbol) = frames.position(|it| self.evaluation_function.contains(&it.pc))
        else {
            return Outcome::Native;
        };
        let mut latest = self.read(memory, sample, thread);
        let evaluation = innermost_evaluation(sample, in_symbol, latest.as_ref());
        let evidence = Evidence::at(sample, evaluation);
        if let Some(latest) = &latest {
            self.learn_places(&evidence, latest.frame());
            thread.sightings.add(latest);
        }
        let moment = Moment {
            sample,
            evaluation,
            running: self.running(memory, &evidence),
            frame_address: self.frame_place.settled_value(&evidence),
            evidence,
        };
        // A read also has the frames that lie beyond a copy that is cut.
        if sample.is_whole
            && let Some(frames) = self.stack_in_sample(memory, &moment)
        {
            return Outcome::Merged(frames);
        }

        for attempt in 0..MOST_READS {
            if attempt > 0 {
                latest = self.read(memory, sample, thread);
                if let Some(latest) = &latest {
                    thread.sightings.add(latest);
                }
            }
            let mut found = moment.choose(memory, &thread.sightings, latest.as_ref());
            if found.is_none() && attempt + 1 == MOST_READS {
                found = moment.choose_by_neighbours(&thread.sightings);
            }
            let Some(found) = found else {
                continue;
            };
            let codes = found.sighting.chain().iter().map(|frame| &frame.code);
            if self.codes.forget_replaced(memory, codes) {
                thread.sightings = Sightings::default();
                continue;
            }
            return Outcome::Merged(interleave(sample, &found));
        }
        if !sample.is_whole
            && let Some(frames) = self.stack_in_sample(memory, &moment)
        {
            return Outcome::Merged(frames);
        }
        match self.innermost_in_sample(memory, &moment) {
            Some(frames) => Outcome::WithoutCallers(frames),
            None => Outcome::Raced,
        }
    }

    /// The chain of calls that the thread is in now.
    fn read(
        &mut self,
        memory: &dyn Memory,
        sample: &Sample,
        thread: &mut Thread,
    ) -> Option<Sighting> {
        if let Some(state) = thread.state {
            let stack = walk::read_stack(memory, &self.layout, &mut self.codes, state)?;
            if is_on_stack(&stack, sample) {
                return Sighting::of_innermost(stack.into(), sample.time);
            }
        }
        // A state holds its thread's id only from 3.11 on, and in a container it is another one.
        let mut in_sample: HashSet<u64> = sample.stack.words().collect();
        for frame in sample.frames {
            in_sample.extend(frame.saved_registers);
        }
        for state in walk::thread_states(memory, &self.layout, self.runtime) {
            if in_sample.contains(&state)
                && let Some(stack) = walk::read_stack(memory, &self.layout, &mut self.codes, state)
                && is_on_stack(&stack, sample)
            {
                thread.state = Some(state);
                return Sighting::of_innermost(stack.into(), sample.time);
            }
        }
        None
    }
}

/// `in_symbol` is the innermost frame in the evaluation function's symbol. Compilers move the cold
/// parts of the function away from that, so an anchor counts as well.
fn innermost_evaluation(sample: &Sample, in_symbol: usize, latest: Option<&Sighting>) -> usize {
    let chain = latest.map_or(&[][..], Sighting::chain);
    let size = length(&sample.frames[in_symbol].stack);
    for (index, native) in sample.frames[..in_symbol].iter().enumerate() {
        if native.in_interpreter
            && length(&native.stack) == size
            && chain.iter().any(|it| native.stack.contains(&it.anchor))
        {
            return index;
        }
    }
    in_symbol
}

fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// Whether a chain is of the sampled thread.
fn is_on_stack(chain: &[PythonFrame], sample: &Sample) -> bool {
    let end = sample
        .frames
        .last()
        .map_or(0, |outermost| outermost.stack.end);
    chain
        .iter()
        .any(|frame| (sample.stack.start..end).contains(&frame.anchor))
}

/// Puts each Python frame in the place of the call that runs it, and leaves the interpreter's
/// frames out. The outermost frame stays in any case, since it shows that the stack is whole.
fn interleave(sample: &Sample, found: &Found) -> Vec<MergedFrame> {
    let mut merged = Vec::new();
    let mut python = found.sighting.chain().iter().rev().enumerate().peekable();
    for (index, native) in sample.frames.iter().enumerate() {
        let is_last = index + 1 == sample.frames.len();
        while let Some((depth, frame)) =
            python.next_if(|(_, frame)| is_last || frame.anchor < native.stack.end)
        {
            if frame.code.is_hidden() {
                continue;
            }
            let line = if depth == 0 {
                found.line
            } else {
                frame.code.lines.line_at(frame.offset)
            };
            merged.push(MergedFrame::Python(Frame {
                function: frame.code.function.clone(),
                line,
            }));
        }
        let outermost_anchor = found.sighting.chain()[0].anchor;
        let is_outermost = is_last && native.stack.start > outermost_anchor;
        if is_outermost || !native.in_interpreter && !is_last {
            merged.push(MergedFrame::Native(index));
        }
    }
    merged
}
