//! Call chains from the registers and the copy of the stack that `--call-graph dwarf` records.

mod endings;
mod frame_pointers;

use std::sync::Arc;

use base::{Arch, Endian, RuntimeAddress};
use hashbrown::HashMap;
use objfile::unwind::{Caller, Registers, Rule, Stack, StepError};
use perfdata::Sample;
use symbols::user::NoRule;
use symbols::{Object, ObjectKind, Position};

use endings::Ending;
pub(crate) use endings::Endings;
pub(crate) use frame_pointers::{ChainEnd, ChainEnds};

const ABI_32_BIT: u64 = 1;
/// Far more than 64 KiB of stack can hold, unless frames lead in a circle.
const MOST_FRAMES: usize = 16 << 10;
/// A record is at most 64 KiB, so the kernel shortens the largest copies to make room for the other fields.
const ALWAYS_GRANTED: usize = 56 << 10;

/// Each worker has one.
pub(crate) struct Unwinder {
    kernel: Option<Arch>,
    endian: Endian,
    /// By object, position and generation.
    rules: HashMap<(u32, Position, u64), Result<Rule, NoRule>>,
    /// For 64-bit and for 32-bit threads.
    guesses: [Guesses; 2],
    i386_system_call: Rule,
    pub endings: Endings,
}

/// The rules for code that has no table.
struct Guesses {
    frame_pointer: Option<Rule>,
    link_register: Option<Rule>,
}

impl Guesses {
    /// A call that the function made would have left the link register pointing into the function. So if it points
    /// into another object, it holds the return address, and the frame pointer may still be the caller's.
    fn choose(
        &self,
        registers: &Registers,
        stack: &Stack,
        is_elsewhere: impl Fn(RuntimeAddress) -> bool,
    ) -> Option<&Rule> {
        let caller = |rule: &Option<Rule>| {
            Some(
                rule.as_ref()?
                    .step(&mut registers.clone(), stack)
                    .ok()?
                    .address,
            )
        };
        let is_unsaved = caller(&self.link_register)
            .is_some_and(|link| is_elsewhere(link) && Some(link) != caller(&self.frame_pointer));
        if is_unsaved {
            self.link_register.as_ref()
        } else {
            self.frame_pointer.as_ref()
        }
    }
}

impl Unwinder {
    pub fn new(kernel: Option<Arch>, endian: Endian) -> Unwinder {
        let guesses = [kernel, kernel.map(Arch::compat)].map(|arch| Guesses {
            frame_pointer: arch.and_then(Rule::frame_pointer),
            link_register: arch.and_then(Rule::link_register),
        });
        Unwinder {
            kernel,
            endian,
            rules: HashMap::new(),
            guesses,
            i386_system_call: Rule::i386_system_call(),
            endings: Endings::default(),
        }
    }

    /// Appends the user part of the sample's chain to `chain`, from the interrupted instruction outward, and counts
    /// how it ended. `requested` is the size of the stack copy that the event asked for.
    pub fn unwind<'o>(
        &mut self,
        sample: &Sample,
        requested: usize,
        locate: impl Fn(RuntimeAddress) -> Option<(&'o Arc<Object>, Position)>,
        chain: &mut Vec<Caller>,
    ) {
        // A kernel thread has no user part.
        if sample.user_registers.abi == 0 {
            return;
        }
        let (ending, culprit) = match self.follow(sample, locate, chain) {
            (Ending::CopyTooSmall, _)
                if sample.user_stack.len() < requested.min(ALWAYS_GRANTED) =>
            {
                (Ending::CopyFailed, None)
            }
            other => other,
        };
        self.endings.count(ending, culprit, 1);
        self.endings.copy_size = self.endings.copy_size.max(requested);
    }

    fn follow<'o>(
        &mut self,
        sample: &Sample,
        locate: impl Fn(RuntimeAddress) -> Option<(&'o Arc<Object>, Position)>,
        chain: &mut Vec<Caller>,
    ) -> (Ending, Option<&'o Arc<Object>>) {
        let perfdata::sample::Registers { abi, mask, values } = sample.user_registers;
        let arch = self.kernel.map(|kernel| {
            if abi == ABI_32_BIT {
                kernel.compat()
            } else {
                kernel
            }
        });
        let Some(mut registers) =
            arch.and_then(|arch| Registers::from_sample(arch, mask, values.iter()))
        else {
            return (Ending::NoRegisters, None);
        };
        let stack = Stack {
            start: registers.stack_pointer(),
            bytes: sample.user_stack,
            endian: self.endian,
        };
        let mut frame = Caller {
            address: registers.pc(),
            exact: true,
        };
        // Should the stack prove wrong, the last frame that was followed without a table is the likely cause.
        let (mut suspect, mut bridged) = ((Ending::Inconsistent, None), None);
        for depth in 0..MOST_FRAMES {
            let call = RuntimeAddress(frame.address.0.wrapping_sub(u64::from(!frame.exact)));
            // A signal handler returns to the first byte of some code, and that may be the first of its map.
            let found = locate(call).or_else(|| locate(frame.address).filter(|_| !frame.exact));
            let mut leave_code = || {
                chain.extend((depth == 0).then_some(frame));
                if depth == 0 {
                    (Ending::Unmapped, None)
                } else {
                    suspect
                }
            };
            let Some((object, position)) = found else {
                return leave_code();
            };
            let generation = if object.changes_with_time() {
                object.generation(position, sample.time)
            } else {
                0
            };
            let rule = self
                .rules
                .entry((object.id(), position, generation))
                .or_insert_with(|| {
                    object.unwind_rule(position, sample.time).or_else(|lack| {
                        match object.function_at(position, sample.time) {
                            Some(function) if endings::starts_thread(function.name) => {
                                Ok(Rule::outermost())
                            }
                            _ => Err(lack),
                        }
                    })
                });
            if *rule == Err(NoRule::NotCode) {
                return leave_code();
            }
            // Nothing calls the code to which a signal handler returns.
            chain.push(Caller {
                exact: frame.exact || rule.as_ref().is_ok_and(Rule::is_signal_return),
                ..frame
            });
            let step = match rule {
                Ok(rule) => rule.step(&mut registers, &stack),
                // perf keeps no copy of a 64-bit kernel's 32-bit vDSO, through which every system call goes.
                Err(_)
                    if depth == 0
                        && sample.mode.is_kernel()
                        && object.kind() == ObjectKind::Vdso
                        && arch == Some(Arch::I386) =>
                {
                    suspect = (Ending::NoBinary, Some(object));
                    self.i386_system_call.step(&mut registers, &stack)
                }
                Err(lack) => {
                    suspect = (Ending::from(*lack), Some(object));
                    bridged = bridged.or((*lack == NoRule::NoBinary).then_some(object));
                    let is_elsewhere = |address| {
                        locate(address).is_some_and(|(other, _)| {
                            other.id() != object.id() && other.kind() != ObjectKind::Anonymous
                        })
                    };
                    let guess = self.guesses[usize::from(abi == ABI_32_BIT)].choose(
                        &registers,
                        &stack,
                        is_elsewhere,
                    );
                    match guess.map(|guess| guess.step(&mut registers, &stack)) {
                        Some(Ok(caller)) => Ok(caller),
                        Some(Err(StepError::StackExhausted)) if *lack != NoRule::NoBinary => {
                            Err(StepError::StackExhausted)
                        }
                        _ => return suspect,
                    }
                }
            };
            frame = match step {
                Ok(caller) => caller,
                Err(StepError::Outermost) => {
                    return (
                        if bridged.is_some() {
                            Ending::Bridged
                        } else {
                            Ending::Whole
                        },
                        bridged,
                    );
                }
                Err(StepError::StackExhausted) => return (Ending::CopyTooSmall, None),
                Err(StepError::Inconsistent) => return (suspect.0, suspect.1.or(Some(object))),
            };
        }
        suspect
    }
}
