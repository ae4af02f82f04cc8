//! Unwinding samples as they are taken, outside a session.

use std::sync::Arc;

use base::{Arch, Diagnostic, MachineId, RuntimeAddress};
use objfile::unwind::{Caller, Registers, Stack};
use perfdata::{Body, CpuMode, Header, Sample};
use symbols::{Object, Position, Symbolizer};

use crate::sleeping_thread::{Footing, SleepingThread};
use crate::timeline::{Moment, Timeline};
use crate::unwind::lost_registers::{StackPart, find_frame_pointer, find_record_of_caller};
use crate::unwind::{Chain, CodeAddress, Ending, GeneratedStepError, Unwinder, Verdict};

/// A rule takes a few hundred bytes. Past this many, they are all found again as they are needed.
const MAX_RULES: usize = 50_000;
/// A few stacks break as any process starts and ends.
const FEWEST_WORTH_TELLING: u64 = 10;
/// A thread's last samples may follow its exit record, but not by this many nanoseconds.
const AFTER_EXIT: u64 = 1_000_000_000;

/// Follows the processes' maps, and unwinds each sample by them as they are at that moment.
///
/// `live` gives it every record, as nearly in time order as it can, on one thread. It keeps no
/// samples, and frees what ended processes used, so it can run for ever.
pub struct LiveUnwinder {
    symbolizer: Symbolizer,
    timeline: Timeline,
    unwinder: Unwinder,
    /// That of the last record. It never goes back.
    now: Moment,
}

/// One sample's user stack.
#[derive(Default)]
pub struct UserStack {
    /// From the interrupted instruction outward. Empty for a kernel thread or a guest.
    pub frames: Vec<UserFrame>,
    /// The address that ends the chain, if the stack did not reach the start of its thread.
    pub cut_mark: Option<u64>,
}

pub struct UserFrame {
    pub caller: Caller,
    /// As they were in this frame, as far as they are known. They include its stack pointer.
    pub registers: Registers,
}

/// Knows the frames of a runtime's code, which has no unwind tables.
///
/// The unwinder asks it about each frame in generated code, from the innermost on.
pub trait GeneratedCode {
    /// Turns `registers` into those of the caller of `frame`, which has this `index` in its stack.
    /// `None`, with the registers unchanged, where the code is not the runtime's.
    fn step(
        &mut self,
        index: usize,
        frame: Caller,
        registers: &mut Registers,
        stack: &Stack,
    ) -> Option<Result<Caller, GeneratedStepError>>;
}

/// For a process without such a runtime.
impl GeneratedCode for () {
    fn step(
        &mut self,
        _: usize,
        _: Caller,
        _: &mut Registers,
        _: &Stack,
    ) -> Option<Result<Caller, GeneratedStepError>> {
        None
    }
}

struct LiveChain<'a> {
    frames: &'a mut Vec<UserFrame>,
    generated: &'a mut dyn GeneratedCode,
}

impl Chain for LiveChain<'_> {
    fn add(&mut self, caller: Caller, registers: &Registers) {
        let registers = registers.clone();
        self.frames.push(UserFrame { caller, registers });
    }

    fn frames(&self) -> usize {
        self.frames.len()
    }

    fn step_generated(
        &mut self,
        registers: &mut Registers,
        stack: &Stack,
    ) -> Option<Result<Caller, GeneratedStepError>> {
        let frame = self.frames.last()?.caller;
        self.generated
            .step(self.frames.len() - 1, frame, registers, stack)
    }
}

impl UserStack {
    /// Marks it as ending in a Python function whose callers are not known.
    pub fn mark_python_callers_gone(&mut self) {
        self.cut_mark = Ending::PythonCallersGone.mark();
    }

    /// Whether the kernel's copy of the stack ended at a page that was not in memory.
    pub fn met_absent_page(&self) -> bool {
        self.cut_mark == Ending::CopyCutShort.mark()
    }

    /// The entries of a call chain, as the kernel would have made them.
    pub fn chain(&self) -> impl Iterator<Item = u64> {
        let addresses = self.frames.iter().enumerate().map(|(index, frame)| {
            // Readers take every address but the first for a return address, and look just before
            // it. The instruction that a signal interrupted may be the first of its function.
            let is_interrupted_caller = index > 0 && frame.caller.exact;
            frame
                .caller
                .address
                .0
                .wrapping_add(is_interrupted_caller.into())
        });
        addresses.chain(self.cut_mark)
    }
}

impl LiveUnwinder {
    /// With this many frames, a chain still fits into a record.
    pub const MAX_FRAMES: usize = 7000;

    pub fn new(header: &Header, symbolizer: Symbolizer) -> LiveUnwinder {
        LiveUnwinder {
            symbolizer,
            timeline: Timeline::default(),
            unwinder: Unwinder::new(header.features.arch(), header.endian),
            now: Moment::default(),
        }
    }

    pub fn symbolizer(&self) -> &Symbolizer {
        &self.symbolizer
    }

    /// Takes a record that is not a sample. Those of the kernel's own code are passed over.
    pub fn apply(&mut self, body: &Body, time: u64) {
        let is_about_processes = match body {
            Body::Mmap(map) => map.mode == CpuMode::User,
            Body::Comm(_) | Body::Fork(_) | Body::Exit(_) => true,
            _ => false,
        };
        if is_about_processes {
            self.now.time = self.now.time.max(time);
            self.now.order += 1;
            self.timeline.apply(body, self.now, &self.symbolizer);
        }
    }

    /// What a process has at an address now.
    pub fn locate(&self, pid: i32, address: u64) -> Option<(&Arc<Object>, Position)> {
        let view = self
            .timeline
            .user_view(MachineId::HOST, pid, self.now)
            .value;
        let located = self
            .timeline
            .find(view, RuntimeAddress(address), self.now, false);
        located.mapped()
    }

    /// Fills `stack`, and counts how it ended. `copy_size` is what the event asked for.
    pub fn unwind(
        &mut self,
        sample: &Sample,
        copy_size: usize,
        generated: &mut dyn GeneratedCode,
        stack: &mut UserStack,
    ) {
        let Some(mut verdict) = Self::follow(
            &mut self.unwinder,
            &self.timeline,
            self.now,
            sample,
            copy_size,
            generated,
            stack,
        ) else {
            return;
        };
        if stack.frames.len() > Self::MAX_FRAMES {
            stack.frames.truncate(Self::MAX_FRAMES);
            verdict = Verdict::of(Ending::CopyTooSmall);
        }
        stack.cut_mark = verdict.ending.mark();
        self.unwinder
            .endings
            .count_unwound(verdict.ending, verdict.culprit, copy_size);
    }

    /// Finds the registers that the thread's stack needs besides the two that are known.
    pub fn find_footing<'t>(
        &mut self,
        mut thread: SleepingThread<'t>,
        stack: &mut UserStack,
    ) -> Footing<'t> {
        let arch = self.unwinder.kernel_arch;
        let plain = Footing::new(thread, None, arch);
        let timeline = &self.timeline;
        let now = self.now;
        let mut is_whole = |footing: &Footing, stack: &mut UserStack| {
            let sample = footing.sample();
            let verdict = Self::follow(
                &mut self.unwinder,
                timeline,
                now,
                &sample,
                0,
                &mut (),
                stack,
            );
            verdict.is_some_and(|verdict| verdict.ending == Ending::Whole)
        };
        if thread.is_32_bit || is_whole(&plain, stack) {
            return plain;
        }

        let view = timeline.user_view(MachineId::HOST, thread.pid, now).value;
        let time = thread.time;
        let locate = |address| {
            let located = timeline.find(view, RuntimeAddress(address), now, false);
            let (object, position) = located.mapped()?;
            Some(CodeAddress {
                object,
                position,
                time,
            })
        };
        let Some(UserFrame { caller, registers }) = stack.frames.last() else {
            return plain;
        };
        let whole = StackPart {
            start: thread.stack_pointer,
            bytes: thread.stack,
        };
        let part = whole.above(registers.stack_pointer());
        if let Some(code) = locate(caller.address.0.wrapping_sub(u64::from(!caller.exact)))
            && let Some(pointer) = find_frame_pointer(code, registers, part, locate)
        {
            return Footing::new(thread, Some(pointer), arch);
        }

        if arch == Some(Arch::Arm64)
            && stack.frames.len() == 1
            && let Some((pointer, address)) = find_record_of_caller(whole, locate)
        {
            let leaf = std::mem::replace(&mut thread.instruction_pointer, address);
            thread.stack_pointer = pointer;
            thread.stack = whole.above(pointer).bytes;
            let mut bridged = Footing::new(thread, Some(pointer), arch);
            if is_whole(&bridged, stack) {
                // The mark stands for the one caller that is missing.
                bridged.inner_chain.push(leaf);
                bridged.inner_chain.extend(Ending::NoRegisters.mark());
                return bridged;
            }
        }
        plain
    }

    /// As `unwind`, for a sample whose stack copy was dropped for lack of time.
    pub fn skip(&mut self, sample: &Sample, stack: &mut UserStack) {
        if Self::follow(
            &mut self.unwinder,
            &self.timeline,
            self.now,
            sample,
            0,
            &mut (),
            stack,
        )
        .is_some()
        {
            stack.cut_mark = Ending::FellBehind.mark();
            self.unwinder
                .endings
                .count_unwound(Ending::FellBehind, None, 0);
        }
    }

    /// `None` for a sample that has no user part.
    fn follow<'t>(
        unwinder: &mut Unwinder,
        timeline: &'t Timeline,
        now: Moment,
        sample: &Sample,
        copy_size: usize,
        generated: &mut dyn GeneratedCode,
        stack: &mut UserStack,
    ) -> Option<Verdict<'t>> {
        stack.frames.clear();
        stack.cut_mark = None;
        if sample.mode.is_guest() {
            return None;
        }
        let view = timeline.user_view(MachineId::HOST, sample.pid, now).value;
        // While the kernel carries out an exec, the user registers still point into the old
        // program.
        let sees_old_program = sample.mode.is_kernel();
        let locate = |address| {
            let located = timeline.find(view, RuntimeAddress(address), now, sees_old_program);
            let (object, position) = located.mapped()?;
            Some(CodeAddress {
                object,
                position,
                time: sample.time,
            })
        };
        unwinder.walk(
            sample,
            copy_size,
            locate,
            &mut LiveChain {
                frames: &mut stack.frames,
                generated,
            },
        )
    }

    /// Frees what only ended processes used.
    pub fn forget_ended(&mut self) {
        self.timeline
            .forget_exited(self.now.time.saturating_sub(AFTER_EXIT));
        self.symbolizer.forget_unused();
        self.unwinder.forget_rules_above(MAX_RULES);
    }

    /// How many stacks ended early, and why. Without `verbose`, rare causes are left out.
    pub fn diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        self.unwinder
            .endings
            .diagnostics(verbose, FEWEST_WORTH_TELLING)
    }
}
