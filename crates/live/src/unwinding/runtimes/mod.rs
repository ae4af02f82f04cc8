//! Python and Java frames in the stacks of `--call-graph auto`.
//!
//! The `runtimes` crate reads them. This finds the runtimes in each process, joins their frames
//! to the native ones, and turns them into addresses that records in the stream give names to.

mod java;
mod names;
mod process;
mod python;
mod tally;

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Arch, Diagnostic};
use hashbrown::HashMap;
use perfdata::{Body, Sample};
use profile::{LiveUnwinder, UserStack};
use runtimes::hotspot::{self, Vm};
use runtimes::python::{Interpreter, MergedFrame, Outcome, is_interpreter};
use runtimes::{Frame, StackCopy};
use symbols::user::Language;
use symbols::{Object, Position};

use java::JavaWalk;
use names::Names;
pub use names::NewFunction;
use process::{Image, Obstacle, ProcessMemory, Runtime};
use tally::Tally;

/// After a runtime's code was last seen, samples are still unwound early for this long.
const URGENCY: Duration = Duration::from_secs(5);

/// Java's frames are in the sample, but its code has to be read before the process ends.
const JAVA_PATIENCE: Duration = Duration::from_millis(10);

/// Past this, each binary is looked at anew.
const MOST_OBJECTS: usize = 64 << 10;

/// A process that has a runtime.
struct Process {
    memory: ProcessMemory,
    python: Option<Runtime<Interpreter>>,
    java: Option<Runtime<Vm>>,
}

impl Process {
    fn new(pid: i32) -> Process {
        Process {
            memory: ProcessMemory::new(pid),
            python: None,
            java: None,
        }
    }

    /// A fork has its parent's runtimes in the same places.
    fn fork(&self, pid: i32) -> Process {
        let mut child = Process::new(pid);
        child.python = self
            .python
            .as_ref()
            .map(|python| Runtime::new(python.image.clone()));
        child.java = self
            .java
            .as_ref()
            .map(|java| Runtime::new(java.image.clone()));
        child
    }
}

#[derive(Default)]
pub(super) struct Runtimes {
    processes: HashMap<i32, Process>,
    /// By the id of an object: whether it holds CPython.
    interpreters: HashMap<u32, bool>,
    names: Names,
    tally: Tally,
    last_python: Option<Instant>,
    last_java: Option<Instant>,
}

impl Runtimes {
    /// Follows the births and ends of processes and threads.
    pub fn apply(&mut self, body: &Body) {
        match body {
            Body::Comm(comm) if comm.exec => self.forget_process(comm.pid),
            Body::Exit(task) if task.pid == task.tid => self.forget_process(task.pid),
            Body::Exit(task) => {
                let python = self
                    .processes
                    .get_mut(&task.pid)
                    .and_then(|process| process.python.as_mut());
                if let Some(interpreter) = python.and_then(Runtime::attached) {
                    interpreter.forget_thread(task.tid);
                }
            }
            Body::Fork(task) if task.pid == task.tid && !task.synthesized => {
                self.forget_process(task.pid);
                if let Some(parent) = self.processes.get(&task.parent_pid) {
                    self.processes.insert(task.pid, parent.fork(task.pid));
                }
            }
            _ => {}
        }
    }

    fn forget_process(&mut self, pid: i32) {
        self.processes.remove(&pid);
        self.names.forget_process(pid);
    }

    /// The process has mapped code of `object`, with `position` at `address`.
    pub fn note_binary(
        &mut self,
        pid: i32,
        object: &Arc<Object>,
        position: Position,
        address: u64,
    ) {
        let is_java = object.short_name().starts_with(hotspot::LIBRARY);
        if self.interpreters.len() >= MOST_OBJECTS {
            self.interpreters.clear();
        }
        let is_python = *self.interpreters.entry(object.id()).or_insert_with(|| {
            is_interpreter(&Image {
                object: object.clone(),
                bias: 0,
            })
        });
        if !is_java && !is_python {
            return;
        }
        let Some(image) = place(object, position, address) else {
            return;
        };

        let process = self
            .processes
            .entry(pid)
            .or_insert_with(|| Process::new(pid));
        if is_python {
            process.python.get_or_insert_with(|| Runtime::new(image));
            self.last_python = Some(Instant::now());
        } else {
            process.java.get_or_insert_with(|| Runtime::new(image));
            self.last_java = Some(Instant::now());
        }
    }

    /// Unwinds the sample into `stack`, and fills the empty `chain`. Functions that are new to the
    /// process are then in [`Runtimes::take_new_functions`].
    pub fn unwind(
        &mut self,
        unwinder: &mut LiveUnwinder,
        sample: &Sample,
        copy_size: usize,
        stack: &mut UserStack,
        chain: &mut Vec<u64>,
    ) {
        let Some(process) = self.processes.get_mut(&sample.pid) else {
            unwinder.unwind(sample, copy_size, &mut (), stack);
            return chain.extend(stack.chain());
        };

        let methods = unwind_with_java(process, unwinder, sample, copy_size, stack);
        let outcome = merge_python(process, unwinder, sample, stack);
        if let Some(obstacle) = process.java.as_ref().and_then(Runtime::obstacle) {
            self.tally.refuse(Language::Java, obstacle);
        }
        if let Some(obstacle) = process.python.as_ref().and_then(Runtime::obstacle) {
            self.tally.refuse(Language::Python, obstacle);
        }
        if !methods.is_empty() {
            self.last_java = Some(Instant::now());
        }
        if outcome != Outcome::Native {
            self.last_python = Some(Instant::now());
        }

        let frames = match outcome {
            Outcome::Merged(frames) => {
                self.tally.merged += 1;
                frames
            }
            Outcome::WithoutCallers(frames) => {
                self.tally.without_callers += 1;
                stack.mark_python_callers_gone();
                frames
            }
            Outcome::Raced | Outcome::Native => {
                self.tally.raced += u64::from(outcome == Outcome::Raced);
                (0..stack.frames.len()).map(MergedFrame::Native).collect()
            }
        };
        self.write_chain(sample.pid, stack, &frames, &methods, chain);
    }

    fn write_chain(
        &mut self,
        pid: i32,
        stack: &UserStack,
        frames: &[MergedFrame],
        methods: &[(usize, Frame)],
        chain: &mut Vec<u64>,
    ) {
        let native: Vec<u64> = stack.chain().collect();
        for frame in frames {
            let index = match frame {
                MergedFrame::Native(index) => *index,
                MergedFrame::Python(frame) => {
                    chain.push(self.names.address(pid, Language::Python, frame));
                    continue;
                }
            };
            let first = methods.partition_point(|(of, _)| *of < index);
            let end = methods.partition_point(|(of, _)| *of <= index);
            if first == end {
                chain.push(native[index]);
            }
            for (_, method) in &methods[first..end] {
                chain.push(self.names.address(pid, Language::Java, method));
            }
        }
        chain.truncate(LiveUnwinder::MAX_FRAMES);
        chain.extend(stack.cut_mark);
    }

    pub fn take_new_functions(&mut self) -> Vec<NewFunction> {
        std::mem::take(&mut self.names.new)
    }

    /// The next samples go to a file that has none of the records so far.
    pub fn start_new_file(&mut self) {
        self.names.start_new_file();
    }

    /// How long a sample may wait to be unwound, if there is a limit. Python's frames are not in
    /// the sample, and have to be read soon after it.
    pub fn patience(&self) -> Option<Duration> {
        if self.last_python.is_some_and(|at| at.elapsed() < URGENCY) {
            Some(Duration::ZERO)
        } else if self.last_java.is_some_and(|at| at.elapsed() < URGENCY) {
            Some(JAVA_PATIENCE)
        } else {
            None
        }
    }

    pub fn diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        self.tally.diagnostics(verbose)
    }
}

/// A map may start before the segment of code does, at the start of its page.
fn place(object: &Arc<Object>, position: Position, address: u64) -> Option<Image> {
    let segments = &object.elf()?.segments;
    let segment = segments.iter().find(|segment| {
        segment.is_code() && position.0 < segment.offset.saturating_add(segment.file_size)
    })?;
    let link_address = segment
        .address
        .wrapping_sub(segment.offset)
        .wrapping_add(position.0);
    Some(Image {
        object: object.clone(),
        bias: address.wrapping_sub(link_address),
    })
}

fn arch_of(image: &Image) -> Option<Arch> {
    image.object.elf()?.arch()
}

/// Gives the Java methods, each with the index of the frame that it stands for.
fn unwind_with_java(
    process: &mut Process,
    unwinder: &mut LiveUnwinder,
    sample: &Sample,
    copy_size: usize,
    stack: &mut UserStack,
) -> Vec<(usize, Frame)> {
    let Some(vm) = &mut process.java else {
        unwinder.unwind(sample, copy_size, &mut (), stack);
        return Vec::new();
    };
    if arch_of(&vm.image) != Some(Arch::X86_64) {
        vm.refuse(Obstacle::Architecture);
    }
    let mut walk = JavaWalk {
        vm,
        memory: &process.memory,
        time: sample.time,
        methods: Vec::new(),
    };
    unwinder.unwind(sample, copy_size, &mut walk, stack);
    walk.methods
}

fn merge_python(
    process: &mut Process,
    unwinder: &LiveUnwinder,
    sample: &Sample,
    stack: &UserStack,
) -> Outcome {
    let (Some(python), Some(innermost)) = (&mut process.python, stack.frames.first()) else {
        return Outcome::Native;
    };
    let Some(preserved) = arch_of(&python.image).and_then(python::preserved_registers) else {
        python.refuse(Obstacle::Architecture);
        return Outcome::Native;
    };
    let frames =
        python::native_frames(stack, preserved, sample.pid, &python.image.object, unwinder);
    // Until the interpreter runs, its library may not be relocated yet.
    if !frames.iter().any(|frame| frame.in_interpreter) {
        return Outcome::Native;
    }
    let Some(interpreter) = python.attach(&process.memory, sample.time, Interpreter::attach) else {
        return match python.obstacle() {
            Some(_) => Outcome::Native,
            // The process has ended before its first sample was unwound.
            None => Outcome::Raced,
        };
    };
    let copy = StackCopy {
        start: innermost.registers.stack_pointer(),
        bytes: sample.user_stack,
    };
    let sample = runtimes::python::Sample {
        tid: sample.tid,
        time: sample.time,
        frames: &frames,
        is_whole: stack.cut_mark.is_none(),
        stack: copy,
    };
    interpreter.merge(&process.memory, &sample)
}
