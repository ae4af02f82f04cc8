//! Call chains from the registers and the copy of the stack that `--call-graph dwarf` records.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use base::{Arch, Endian};
use hashbrown::HashMap;
use objfile::unwind::{Caller, Registers, Rule, Stack, StepError};
use perfdata::Sample;
use symbols::user::NoRule;
use symbols::{Object, ObjectKind, Position};

use super::code::{CodeAddress, CodeKey, Instruction, Locate};
use super::endings::{ALWAYS_GRANTED, Ending, Endings};
use super::thread_starts::{is_base_of_go_stack, is_go_program, starts_thread};

/// The `abi` of a sample's user registers.
const ABI_NONE: u64 = 0;
const ABI_32_BIT: u64 = 1;
/// Far more than 64 KiB of stack can hold, unless frames lead in a circle.
const MOST_FRAMES: usize = 16 << 10;
/// What the kernel pushes for a signal is less, also with the largest vector registers. If the
/// interrupted frame is further away, it is on another stack.
const LARGEST_SIGNAL_FRAME: u64 = 32 << 10;

/// Unwinds the samples of one worker, and counts how their stacks ended.
pub(crate) struct Unwinder {
    pub kernel_arch: Option<Arch>,
    endian: Endian,
    /// By the instruction, which for a caller is the last byte of its call.
    rules: HashMap<CodeKey, KnownRule>,
    native_guesses: Guesses,
    /// For 32-bit threads.
    compat_guesses: Guesses,
    pub endings: Endings,
}

/// Takes the frames of one stack, from the interrupted instruction outward.
pub(crate) trait Chain {
    /// `registers` are as they were in that frame.
    fn add(&mut self, caller: Caller, registers: &Registers);
    fn frames(&self) -> usize;

    /// Leaves the last frame, whose code has no rule, if a runtime can say how.
    #[inline]
    fn step_generated(
        &mut self,
        _: &mut Registers,
        _: &Stack,
    ) -> Option<Result<Caller, GeneratedStepError>> {
        None
    }
}

/// Why a runtime cannot leave one of its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeneratedStepError {
    StackExhausted,
    Unreadable,
    /// The stack is a virtual thread's, and holds only its inner frames.
    CallersOnHeap,
}

impl Chain for Vec<Caller> {
    #[inline]
    fn add(&mut self, caller: Caller, _: &Registers) {
        self.push(caller);
    }

    fn frames(&self) -> usize {
        self.len()
    }
}

struct KnownRule {
    rule: Result<Rule, NoRule>,
    /// A return address just after this byte was not left by a call: whoever made a fiber put it
    /// at the base of the fiber's stack, as `makecontext` does.
    precedes_planted_address: bool,
}

impl KnownRule {
    fn find(code: CodeAddress) -> KnownRule {
        let mut rule = code.object.unwind_rule(code.position, code.time);
        if rule.is_err() && name_of(code).is_some_and(starts_thread) {
            rule = Ok(Rule::outermost());
        }
        let is_signal_return = rule.as_ref().is_ok_and(Rule::is_signal_return);
        KnownRule {
            precedes_planted_address: !is_signal_return && precedes_planted_address(code, &rule),
            rule,
        }
    }
}

fn precedes_planted_address(code: CodeAddress, rule: &Result<Rule, NoRule>) -> bool {
    let next = CodeAddress {
        position: Position(code.position.0.wrapping_add(1)),
        ..code
    };
    match rule {
        // A call that never returns can be the last instruction before the next function.
        Ok(_) => starts_unwind_entry(next) && next.instruction_before() == Instruction::NoCall,
        Err(NoRule::NoTable) => match next.instruction_before() {
            Instruction::NoCall => true,
            Instruction::Unknown => starts_unwind_entry(next) && code.function().is_none(),
            Instruction::DirectCall { .. } | Instruction::IndirectCall => false,
        },
        Err(_) => false,
    }
}

fn starts_unwind_entry(code: CodeAddress) -> bool {
    let function = code.object.unnamed_function_at(code.position);
    function.is_some_and(|function| function.start == code.position)
}

fn name_of(code: CodeAddress<'_>) -> Option<&[u8]> {
    let function = code.object.function_at(code.position, code.time)?;
    Some(function.name)
}

/// The rules for code that has no table.
struct Guesses {
    frame_pointer: Option<Rule>,
    link_register: Option<Rule>,
    /// perf keeps no copy of a 64-bit kernel's 32-bit vDSO, through which every system call goes.
    system_call: Option<Rule>,
}

impl Guesses {
    fn new(arch: Option<Arch>) -> Guesses {
        Guesses {
            frame_pointer: arch.and_then(Rule::frame_pointer),
            link_register: arch.and_then(Rule::link_register),
            system_call: match arch {
                Some(Arch::I386) => Some(Rule::i386_system_call()),
                _ => None,
            },
        }
    }
}

/// How a stack ended, and the object to blame.
#[derive(Clone, Copy)]
pub(crate) struct Verdict<'o> {
    pub ending: Ending,
    pub culprit: Option<&'o Arc<Object>>,
}

impl<'o> Verdict<'o> {
    pub fn of(ending: Ending) -> Verdict<'o> {
        Verdict {
            ending,
            culprit: None,
        }
    }

    fn blaming(ending: Ending, culprit: &'o Arc<Object>) -> Verdict<'o> {
        Verdict {
            ending,
            culprit: Some(culprit),
        }
    }
}

impl Unwinder {
    pub fn new(kernel_arch: Option<Arch>, endian: Endian) -> Unwinder {
        Unwinder {
            kernel_arch,
            endian,
            rules: HashMap::new(),
            native_guesses: Guesses::new(kernel_arch),
            compat_guesses: Guesses::new(kernel_arch.map(Arch::compat)),
            endings: Endings::default(),
        }
    }

    /// Fills the empty `chain` with the user part of the sample's stack, from the interrupted
    /// instruction outward. `requested` is the size of the stack copy that the event asked for.
    pub fn unwind<'o>(
        &mut self,
        sample: &Sample,
        requested: usize,
        locate: impl Locate<'o>,
        chain: &mut impl Chain,
    ) {
        if let Some(verdict) = self.walk(sample, requested, locate, chain) {
            self.endings
                .count_unwound(verdict.ending, verdict.culprit, requested);
        }
    }

    /// The same, but the verdict is not counted. A kernel thread has no user part, and gets none.
    pub fn walk<'o>(
        &mut self,
        sample: &Sample,
        requested: usize,
        locate: impl Locate<'o>,
        chain: &mut impl Chain,
    ) -> Option<Verdict<'o>> {
        if sample.user_registers.abi == ABI_NONE {
            return None;
        }
        let mut verdict = self.follow(sample, locate, chain);
        if verdict.ending == Ending::CopyTooSmall {
            if sample.user_stack.is_empty() {
                verdict.ending = Ending::CopyFailed;
            } else if sample.user_stack.len() < requested.min(ALWAYS_GRANTED) {
                verdict.ending = Ending::CopyCutShort;
            }
        }
        Some(verdict)
    }

    pub fn forget_rules_above(&mut self, most: usize) {
        if self.rules.len() > most {
            self.rules.clear();
        }
    }

    fn follow<'o>(
        &mut self,
        sample: &Sample,
        locate: impl Locate<'o>,
        chain: &mut impl Chain,
    ) -> Verdict<'o> {
        let sampled = sample.user_registers;
        let (arch, guesses) = if sampled.abi == ABI_32_BIT {
            (self.kernel_arch.map(Arch::compat), &self.compat_guesses)
        } else {
            (self.kernel_arch, &self.native_guesses)
        };
        let registers =
            arch.and_then(|arch| Registers::from_sample(arch, sampled.mask, sampled.values.iter()));
        let Some(registers) = registers else {
            return Verdict::of(Ending::NoRegisters);
        };

        let has_frame_pointer = registers.has_frame_pointer();
        let mut walk = Walk {
            rules: &mut self.rules,
            guesses,
            locate,
            is_in_kernel: sample.mode.is_kernel(),
            stack: Stack {
                start: registers.stack_pointer(),
                bytes: sample.user_stack,
                endian: self.endian,
            },
            frame: Caller {
                address: registers.pc(),
                exact: true,
            },
            registers,
            outermost: None,
            suspect: None,
            missing_binary: None,
            has_left_signal_stack: false,
        };
        for _ in 0..MOST_FRAMES {
            if let Break(verdict) = walk.step(chain) {
                // A table cannot be blamed for a register that --user-regs left out.
                if verdict.ending == Ending::Inconsistent && !has_frame_pointer {
                    return Verdict::of(Ending::NoRegisters);
                }
                return walk.review(verdict);
            }
        }
        walk.went_astray()
    }
}

/// The unwinding of one sample.
struct Walk<'w, 'o, L> {
    rules: &'w mut HashMap<CodeKey, KnownRule>,
    guesses: &'w Guesses,
    locate: L,
    is_in_kernel: bool,
    stack: Stack<'w>,
    /// The next to be added to the chain, and its registers.
    frame: Caller,
    registers: Registers,
    /// The last that was added.
    outermost: Option<CodeAddress<'o>>,
    /// The last frame that was left without a table. Should the stack prove wrong, it is the likely
    /// cause.
    suspect: Option<Verdict<'o>>,
    /// The first missing binary that was crossed by its frame pointers.
    missing_binary: Option<&'o Arc<Object>>,
    has_left_signal_stack: bool,
}

impl<'o, L: Locate<'o>> Walk<'_, 'o, L> {
    /// Adds the current frame to the chain, and moves on to its caller.
    #[inline]
    fn step(&mut self, chain: &mut impl Chain) -> ControlFlow<Verdict<'o>> {
        let Some(code) = self.locate_frame() else {
            return Break(self.left_code(chain));
        };
        let known = self
            .rules
            .entry(code.key())
            .or_insert_with(|| KnownRule::find(code));
        if known.rule == Err(NoRule::NotCode) {
            return Break(self.left_code(chain));
        }

        // After a guess, an address that no call left is more likely some function pointer.
        let is_base = known.precedes_planted_address && !self.frame.exact && self.suspect.is_none();
        let is_signal_return = known.rule.as_ref().is_ok_and(Rule::is_signal_return);
        let caller = Caller {
            // Nothing called the code to which a fiber or a signal handler returns.
            exact: self.frame.exact || is_base || is_signal_return,
            ..self.frame
        };
        chain.add(caller, &self.registers);
        self.outermost = Some(code);
        if is_base {
            return Break(Verdict::of(Ending::Whole));
        }

        let stack_pointer = self.registers.stack_pointer();
        let stepped = match known.rule {
            Ok(ref rule) => rule.step(&mut self.registers, &self.stack),
            Err(NoRule::Generated) => self.step_generated(code.object, chain),
            Err(lack) => self.guess(code.object, lack, chain.frames() == 1),
        };
        if is_signal_return {
            let distance = self.registers.stack_pointer().wrapping_sub(stack_pointer);
            self.has_left_signal_stack |= distance > LARGEST_SIGNAL_FRAME;
        }

        match stepped {
            Ok(caller) => {
                self.frame = caller;
                Continue(())
            }
            Err(error) => Break(self.verdict_on(error, code.object)),
        }
    }

    #[inline]
    fn locate_frame(&self) -> Option<CodeAddress<'o>> {
        let address = self.frame.address.0;
        if self.frame.exact {
            return (self.locate)(address);
        }
        // A signal handler returns to the first byte of some code, which may be the first of a map.
        (self.locate)(address.wrapping_sub(1)).or_else(|| (self.locate)(address))
    }

    /// The current frame's address lies in no code. Only the sampled one is shown all the same.
    fn left_code(&self, chain: &mut impl Chain) -> Verdict<'o> {
        if chain.frames() > 0 {
            return self.went_astray();
        }
        chain.add(self.frame, &self.registers);
        Verdict::of(Ending::Unmapped)
    }

    fn went_astray(&self) -> Verdict<'o> {
        self.suspect.unwrap_or(Verdict {
            ending: Ending::Inconsistent,
            culprit: self.outermost.map(|code| code.object),
        })
    }

    fn step_generated(
        &mut self,
        object: &'o Arc<Object>,
        chain: &mut impl Chain,
    ) -> Result<Caller, StepError> {
        let Some(stepped) = chain.step_generated(&mut self.registers, &self.stack) else {
            return self.guess(object, NoRule::Generated, chain.frames() == 1);
        };
        stepped.map_err(|error| {
            self.suspect = Some(Verdict::of(match error {
                GeneratedStepError::CallersOnHeap => Ending::JavaCallersOnHeap,
                _ => Ending::UnreadableJavaFrame,
            }));
            match error {
                GeneratedStepError::StackExhausted => StepError::StackExhausted,
                _ => StepError::Inconsistent,
            }
        })
    }

    /// Leaves a frame that has no rule.
    fn guess(
        &mut self,
        object: &'o Arc<Object>,
        lack: NoRule,
        is_innermost: bool,
    ) -> Result<Caller, StepError> {
        if is_innermost
            && self.is_in_kernel
            && object.kind() == ObjectKind::Vdso
            && let Some(rule) = &self.guesses.system_call
        {
            self.suspect = Some(Verdict::blaming(Ending::NoBinary, object));
            return rule.step(&mut self.registers, &self.stack);
        }

        self.suspect = Some(Verdict::blaming(lack.into(), object));
        if lack == NoRule::NoBinary && self.missing_binary.is_none() {
            self.missing_binary = Some(object);
        }
        let guess = if self.link_register_is_unsaved(object) {
            &self.guesses.link_register
        } else {
            &self.guesses.frame_pointer
        };
        let guess = guess.as_ref().ok_or(StepError::Inconsistent)?;
        match guess.step(&mut self.registers, &self.stack) {
            Ok(caller) => Ok(caller),
            Err(StepError::StackExhausted) if lack != NoRule::NoBinary => {
                Err(StepError::StackExhausted)
            }
            Err(_) => Err(StepError::Inconsistent),
        }
    }

    /// A call that the function made would have left the link register pointing into the function.
    /// So if it points into another object, it holds the return address, and the frame pointer may
    /// still be the caller's.
    fn link_register_is_unsaved(&self, object: &Object) -> bool {
        let Some(link) = self.return_address_by(&self.guesses.link_register) else {
            return false;
        };
        let is_elsewhere = (self.locate)(link).is_some_and(|code| {
            code.object.id() != object.id() && code.object.kind() != ObjectKind::Anonymous
        });
        is_elsewhere && Some(link) != self.return_address_by(&self.guesses.frame_pointer)
    }

    fn return_address_by(&self, rule: &Option<Rule>) -> Option<u64> {
        let caller = rule
            .as_ref()?
            .step(&mut self.registers.clone(), &self.stack);
        Some(caller.ok()?.address.0)
    }

    fn verdict_on(&self, error: StepError, object: &'o Arc<Object>) -> Verdict<'o> {
        match (error, self.missing_binary) {
            (StepError::Outermost, None) => Verdict::of(Ending::Whole),
            (StepError::Outermost, Some(missing)) => Verdict::blaming(Ending::Bridged, missing),
            (StepError::StackExhausted, _) => Verdict::of(Ending::CopyTooSmall),
            (StepError::Inconsistent, _) => self
                .suspect
                .unwrap_or(Verdict::blaming(Ending::Inconsistent, object)),
        }
    }

    /// A change of stacks explains an early end better than the step at which it showed.
    fn review(&self, verdict: Verdict<'o>) -> Verdict<'o> {
        if matches!(verdict.ending, Ending::Whole | Ending::Bridged) {
            return verdict;
        }
        if self.has_left_signal_stack {
            return Verdict::of(Ending::SignalStack);
        }
        let Some(outermost) = self.outermost else {
            return verdict;
        };
        if name_of(outermost).is_some_and(is_base_of_go_stack) {
            return Verdict::of(Ending::Whole);
        }
        // rustc gives `main` no table under `panic=abort`. Only the C library's start-up is lost.
        if verdict.ending == Ending::NoTable && name_of(outermost) == Some(b"main") {
            return self.verdict_on(StepError::Outermost, outermost.object);
        }
        match verdict.culprit {
            Some(object) if verdict.ending == Ending::NoTable && is_go_program(object) => {
                Verdict::blaming(Ending::NoGoTable, object)
            }
            _ => verdict,
        }
    }
}
