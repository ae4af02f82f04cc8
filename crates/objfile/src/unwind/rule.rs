//! One step of unwinding, from a frame to its caller.

use base::{Arch, RuntimeAddress};

use super::expression::Expression;
use super::registers::{Abi, Registers, Slot, Stack, StepError};

/// No thread's frame is this large, so a frame address further up came from a register that holds
/// something else.
const LARGEST_FRAME: u64 = 8 << 20;

/// How to compute the canonical frame address (CFA), from which saved registers are found.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cfa {
    Register(Slot, i64),
    /// The word at the stack pointer, which ppc64 code always keeps.
    BackChain,
    Expression(Expression),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Saved {
    Nowhere,
    /// In memory, at this offset from the CFA.
    At(i64),
    /// It is the CFA plus this offset.
    Is(i64),
    /// In a register of the callee.
    In(Slot),
    AtExpression(Expression),
    IsExpression(Expression),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FrameKind {
    Call,
    /// The caller was interrupted, so its address is that of an instruction not yet run.
    Signal,
    /// The size of the frame is not known, as where an arm64 frame record is followed.
    Unsized,
}

/// How to get from a frame at one instruction to its caller. It borrows from no file, so it can be
/// cached.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub(super) cfa: Cfa,
    pub(super) return_address: Saved,
    /// Registers that are not listed keep their values.
    pub(super) registers: Box<[(Slot, Saved)]>,
    pub(super) kind: FrameKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub address: RuntimeAddress,
    /// The address is that of an interrupted instruction, not the one after a call.
    pub exact: bool,
}

impl Rule {
    pub(super) fn new(
        cfa: Cfa,
        return_address: Saved,
        registers: impl Into<Box<[(Slot, Saved)]>>,
    ) -> Rule {
        Rule {
            cfa,
            return_address,
            registers: registers.into(),
            kind: FrameKind::Call,
        }
    }

    /// The rule of a frame that nothing called.
    pub fn outermost() -> Rule {
        Rule::new(Cfa::BackChain, Saved::Nowhere, [])
    }

    /// The rule of code that keeps a frame pointer. `None` where compilers have no one way of
    /// keeping it.
    pub fn frame_pointer(arch: Arch) -> Option<Rule> {
        let word = arch.traits().word_size as i64;
        match arch {
            Arch::X86_64 | Arch::I386 => Some(Rule::frame_record(arch, 2 * word)),
            Arch::Arm64 => Some(Rule {
                kind: FrameKind::Unsized,
                ..Rule::frame_record(arch, 2 * word)
            }),
            Arch::Riscv64 => Some(Rule::frame_record(arch, 0)),
            Arch::Ppc64 => Some(Rule::new(Cfa::BackChain, Saved::At(16), [])),
            Arch::Arm | Arch::S390x => None,
        }
    }

    /// The caller's frame pointer and the return address end `above` the frame pointer.
    fn frame_record(arch: Arch, above: i64) -> Rule {
        let pointer = Abi::of(arch).frame_pointer;
        let word = arch.traits().word_size as i64;
        Rule::new(
            Cfa::Register(pointer, above),
            Saved::At(-word),
            [(pointer, Saved::At(-2 * word))],
        )
    }

    /// The rule of a function that has not saved its return address. `None` where a call itself
    /// saves that.
    pub fn link_register(arch: Arch) -> Option<Rule> {
        let abi = Abi::of(arch);
        let cfa = Cfa::Register(abi.stack_pointer, abi.cfa_above_stack_pointer as i64);
        // ppc64 code saves the return address before it makes a frame.
        let kind = if arch == Arch::Ppc64 {
            FrameKind::Call
        } else {
            FrameKind::Unsized
        };
        Some(Rule {
            kind,
            ..Rule::new(cfa, Saved::In(abi.link?), [])
        })
    }

    /// The rule of Go code that has moved the stack pointer by `size` bytes. `None` for a frame on
    /// other processors than x86-64, which is found by its frame pointer.
    pub(crate) fn go_frame(arch: Arch, size: u32) -> Option<Rule> {
        let abi = Abi::of(arch);
        let cfa = Cfa::Register(abi.stack_pointer, i64::from(size) + 8);
        match (arch, size) {
            (Arch::X86_64, 0) => Some(Rule::new(cfa, Saved::At(-8), [])),
            (Arch::X86_64, _) => {
                let frame_pointer = (abi.frame_pointer, Saved::At(-16));
                Some(Rule::new(cfa, Saved::At(-8), [frame_pointer]))
            }
            (Arch::Arm64, 0) => Rule::link_register(arch),
            _ => None,
        }
    }

    /// The rule at i386's `__kernel_vsyscall` during a system call. It has pushed three registers,
    /// the last being ebp.
    pub fn i386_system_call() -> Rule {
        let Abi {
            stack_pointer,
            frame_pointer,
            ..
        } = *Abi::of(Arch::I386);
        Rule::new(
            Cfa::Register(stack_pointer, 16),
            Saved::At(-4),
            [(frame_pointer, Saved::At(-16))],
        )
    }

    pub fn is_signal_return(&self) -> bool {
        self.kind == FrameKind::Signal
    }

    /// Where the frame is addressed by a frame pointer that `registers` lack: the bytes that saved
    /// registers take just below it.
    pub fn pushed_below_unknown_frame_pointer(&self, registers: &Registers) -> Option<usize> {
        let Cfa::Register(slot, above) = self.cfa else {
            return None;
        };
        if slot != registers.abi.frame_pointer || registers.read(slot).is_ok() {
            return None;
        }
        let mut pushed = 0;
        for (_, saved) in &self.registers {
            if let Saved::At(offset) = saved {
                pushed = pushed.max(offset.checked_add(above)?.checked_neg()?);
            }
        }
        pushed.try_into().ok()
    }

    /// Turns `registers` into those of the caller.
    pub fn step(&self, registers: &mut Registers, stack: &Stack) -> Result<Caller, StepError> {
        if self.return_address == Saved::Nowhere {
            return Err(StepError::Outermost);
        }
        let callee = registers.clone();
        let abi = callee.abi;
        let cfa = callee.word(self.frame_address(&callee, stack)?);
        let is_signal = self.is_signal_return();
        if !is_signal && cfa.wrapping_sub(callee.stack_pointer()) > LARGEST_FRAME {
            return Err(StepError::Inconsistent);
        }

        let return_address = recover(&self.return_address, abi.link, cfa, &callee, stack)?;
        registers.set(
            abi.stack_pointer,
            cfa.wrapping_sub(abi.cfa_above_stack_pointer),
        );
        for (slot, saved) in &self.registers {
            match recover(saved, Some(*slot), cfa, &callee, stack) {
                Ok(value) => registers.set(*slot, value),
                Err(error) if *slot == abi.stack_pointer => return Err(error),
                Err(error) => {
                    registers.forget(*slot);
                    if error == StepError::StackExhausted {
                        registers.cut_off |= 1 << slot;
                    }
                }
            }
        }
        // The call overwrote the caller's link register.
        if !is_signal && let Some(link) = abi.link {
            registers.forget(link);
        }
        registers.stack_pointer_is_estimate = self.kind == FrameKind::Unsized;
        registers.set_pc(return_address);

        if registers.pc == 0 {
            return Err(StepError::Outermost);
        }
        if registers.pc == callee.pc && registers.stack_pointer() == callee.stack_pointer() {
            return Err(StepError::Inconsistent);
        }
        Ok(Caller {
            address: registers.pc(),
            exact: is_signal,
        })
    }

    fn frame_address(&self, registers: &Registers, stack: &Stack) -> Result<u64, StepError> {
        match self.cfa {
            Cfa::Register(slot, offset) => {
                if slot == registers.abi.stack_pointer && registers.stack_pointer_is_estimate {
                    return self.frame_address_from_frame_record(registers);
                }
                Ok(registers.read(slot)?.wrapping_add_signed(offset))
            }
            Cfa::BackChain => stack.read(registers.stack_pointer(), registers.word_size),
            Cfa::Expression(ref expression) => expression.evaluate(None, registers, stack),
        }
    }

    /// On arm64 the frame pointer still points at where this frame saved its predecessor.
    fn frame_address_from_frame_record(&self, registers: &Registers) -> Result<u64, StepError> {
        let frame_pointer = registers.abi.frame_pointer;
        if frame_pointer != Abi::of(Arch::Arm64).frame_pointer {
            return Err(StepError::Inconsistent);
        }
        let saved = self
            .registers
            .iter()
            .find(|(slot, _)| *slot == frame_pointer);
        let Some((_, Saved::At(offset))) = saved else {
            return Err(StepError::Inconsistent);
        };
        Ok(registers.read(frame_pointer)?.wrapping_sub(*offset as u64))
    }
}

/// The caller's value of the register `slot`.
#[inline]
fn recover(
    saved: &Saved,
    slot: Option<Slot>,
    cfa: u64,
    callee: &Registers,
    stack: &Stack,
) -> Result<u64, StepError> {
    let address = match saved {
        Saved::Nowhere => return Err(StepError::Inconsistent),
        Saved::Is(offset) => return Ok(cfa.wrapping_add_signed(*offset)),
        Saved::In(other) => return callee.read(*other),
        Saved::IsExpression(expression) => return expression.evaluate(Some(cfa), callee, stack),
        Saved::At(offset) => callee.word(cfa.wrapping_add_signed(*offset)),
        Saved::AtExpression(expression) => expression.evaluate(Some(cfa), callee, stack)?,
    };
    match slot {
        // Compilers leave a popped register described as saved. Its place is then below the copy,
        // and it holds the value.
        Some(slot) if address < stack.start => callee.read(slot),
        _ => stack.read(address, callee.word_size),
    }
}
