//! The state of a thread that unwinding needs: its registers, by DWARF number, and the top of its
//! stack.

use base::{Arch, Endian, RuntimeAddress};

/// A register's place in [`Registers`]: its DWARF number, except for ppc64's link register.
pub(super) type Slot = u8;

const SLOTS: usize = 33;
const PPC64_LINK: Slot = 32;
const PPC64_LINK_IN_DWARF: u16 = 65;
/// In a table of [`Abi::sampled`]: the program counter, and a register that unwinding has no use
/// for.
const PC: Slot = 0xfe;
const UNUSED: Slot = 0xff;

/// What an architecture's calling convention says about registers.
#[derive(Debug)]
pub(super) struct Abi {
    pub stack_pointer: Slot,
    pub frame_pointer: Slot,
    /// Where a call leaves the return address, if not on the stack.
    pub link: Option<Slot>,
    /// The program counter's own number, where expressions may read it.
    pub pc: Option<Slot>,
    /// How far the canonical frame address lies above the caller's stack pointer.
    pub cfa_above_stack_pointer: u64,
    /// The slot for each bit of a sample's register mask.
    sampled: &'static [Slot],
}

impl Abi {
    pub fn of(arch: Arch) -> &'static Abi {
        match arch {
            Arch::X86_64 => &X86_64,
            Arch::I386 => &I386,
            Arch::Arm64 => &ARM64,
            Arch::Arm => &ARM,
            Arch::Ppc64 => &PPC64,
            Arch::S390x => &S390X,
            Arch::Riscv64 => &RISCV64,
        }
    }
}

const X86_64: Abi = Abi {
    stack_pointer: 7,
    frame_pointer: 6,
    link: None,
    pc: Some(16),
    cfa_above_stack_pointer: 0,
    sampled: &[
        0, 3, 2, 1, 4, 5, 6, 7, PC, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, 8, 9,
        10, 11, 12, 13, 14, 15,
    ],
};

const I386: Abi = Abi {
    stack_pointer: 4,
    frame_pointer: 5,
    link: None,
    pc: Some(8),
    cfa_above_stack_pointer: 0,
    sampled: &[0, 3, 1, 2, 6, 7, 5, 4, PC],
};

const ARM64: Abi = Abi {
    stack_pointer: 31,
    frame_pointer: 29,
    link: Some(30),
    pc: None,
    cfa_above_stack_pointer: 0,
    sampled: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, PC,
    ],
};

/// An arm64 kernel gives the program counter of a 32-bit thread in bit 32 as well as in bit 15.
const ARM: Abi = Abi {
    stack_pointer: 13,
    frame_pointer: 11,
    link: Some(14),
    pc: Some(15),
    cfa_above_stack_pointer: 0,
    sampled: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, PC, UNUSED, UNUSED, UNUSED, UNUSED,
        UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED,
        UNUSED, PC,
    ],
};

const PPC64: Abi = Abi {
    stack_pointer: 1,
    frame_pointer: 31,
    link: Some(PPC64_LINK),
    pc: None,
    cfa_above_stack_pointer: 0,
    sampled: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, PC, UNUSED, UNUSED, UNUSED, PPC64_LINK,
    ],
};

/// Leaf functions park general registers in floating-point ones, which DWARF numbers out of order.
const S390X: Abi = Abi {
    stack_pointer: 15,
    frame_pointer: 11,
    link: Some(14),
    pc: None,
    cfa_above_stack_pointer: 160,
    sampled: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 20, 17, 21, 18, 22, 19, 23, 24,
        28, 25, 29, 26, 30, 27, 31, UNUSED, PC,
    ],
};

const RISCV64: Abi = Abi {
    stack_pointer: 2,
    frame_pointer: 8,
    link: Some(1),
    pc: None,
    cfa_above_stack_pointer: 0,
    sampled: &[
        PC, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31,
    ],
};

/// `None` for a register that no return address depends on.
pub(super) fn slot_of(arch: Arch, register: gimli::Register) -> Option<Slot> {
    match register.0 {
        number @ ..32 => Some(number as Slot),
        PPC64_LINK_IN_DWARF if arch == Arch::Ppc64 => Some(PPC64_LINK),
        _ => None,
    }
}

/// Why a step from a frame to its caller found none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepError {
    /// The frame has no caller.
    Outermost,
    /// The frame reaches past the end of the copied stack.
    StackExhausted,
    /// The rule does not fit the registers and the stack.
    Inconsistent,
}

/// The registers of one frame. They start as those of a sample, and each step makes them the
/// caller's.
#[derive(Clone, Debug)]
pub struct Registers {
    pub(super) abi: &'static Abi,
    pub(super) pc: u64,
    values: [u64; SLOTS],
    /// A bit for each slot that has a value.
    known: u64,
    /// Registers whose saved value lay past the end of the stack copy.
    pub(super) cut_off: u64,
    pub(super) word_size: usize,
    /// The bits of a return address that are neither an authentication code nor the Thumb bit.
    pub(super) code_mask: u64,
    /// After a frame of unknown size, it is only a lower bound.
    pub(super) stack_pointer_is_estimate: bool,
}

impl Registers {
    /// From a sample's register mask and one value per set bit. `None` without a program counter
    /// and a stack pointer.
    pub fn from_sample(
        arch: Arch,
        mask: u64,
        values: impl IntoIterator<Item = u64>,
    ) -> Option<Registers> {
        let abi = Abi::of(arch);
        let traits = arch.traits();
        let mut registers = Registers {
            abi,
            pc: 0,
            values: [0; SLOTS],
            known: 0,
            cut_off: 0,
            word_size: traits.word_size,
            code_mask: traits.user_address_mask & !u64::from(traits.thumb_bit),
            stack_pointer_is_estimate: false,
        };
        let mut pc = None;
        let set_bits = (0..u64::BITS as usize).filter(|bit| mask >> bit & 1 == 1);
        for (bit, value) in set_bits.zip(values) {
            match abi.sampled.get(bit) {
                None | Some(&UNUSED) => {}
                Some(&PC) => pc = Some(value),
                Some(&slot) => registers.set(slot, value),
            }
        }
        registers.set_pc(pc?);
        registers.read(abi.stack_pointer).ok()?;
        Some(registers)
    }

    pub fn pc(&self) -> RuntimeAddress {
        RuntimeAddress(self.pc)
    }

    pub fn has_frame_pointer(&self) -> bool {
        self.read(self.abi.frame_pointer).is_ok()
    }

    pub fn stack_pointer(&self) -> u64 {
        self.values[usize::from(self.abi.stack_pointer)]
    }

    /// By DWARF's number. `None` where its value in this frame is not known.
    pub fn get(&self, number: u8) -> Option<u64> {
        if usize::from(number) < SLOTS {
            self.read(number).ok()
        } else {
            None
        }
    }

    /// A step that was made without a rule, through code that preserves no other register.
    pub fn return_to(&mut self, pc: u64, stack_pointer: u64, frame_pointer: u64) -> RuntimeAddress {
        self.known = 0;
        self.cut_off = 0;
        self.stack_pointer_is_estimate = false;
        self.set(self.abi.stack_pointer, stack_pointer);
        self.set(self.abi.frame_pointer, frame_pointer);
        self.set_pc(pc);
        self.pc()
    }

    #[inline]
    pub(super) fn read(&self, slot: Slot) -> Result<u64, StepError> {
        if self.known >> slot & 1 == 1 {
            Ok(self.values[usize::from(slot)])
        } else if self.cut_off >> slot & 1 == 1 {
            Err(StepError::StackExhausted)
        } else {
            Err(StepError::Inconsistent)
        }
    }

    #[inline]
    pub(super) fn set(&mut self, slot: Slot, value: u64) {
        self.values[usize::from(slot)] = self.word(value);
        self.known |= 1 << slot;
        self.cut_off &= !(1 << slot);
    }

    #[inline]
    pub(super) fn forget(&mut self, slot: Slot) {
        self.known &= !(1 << slot);
    }

    pub(super) fn set_pc(&mut self, pc: u64) {
        self.pc = self.word(pc) & self.code_mask;
        if let Some(slot) = self.abi.pc {
            self.set(slot, self.pc);
        }
    }

    #[inline]
    pub(super) fn word(&self, value: u64) -> u64 {
        if self.word_size == 4 {
            value & u64::from(u32::MAX)
        } else {
            value
        }
    }
}

/// The part of a stack that a sample holds.
#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    /// The address of the first byte: the sampled stack pointer.
    pub start: u64,
    pub bytes: &'a [u8],
    pub endian: Endian,
}

impl Stack<'_> {
    /// `size` is 4 or 8.
    #[inline]
    pub(super) fn read(&self, address: u64, size: usize) -> Result<u64, StepError> {
        let offset = address
            .checked_sub(self.start)
            .ok_or(StepError::Inconsistent)?;
        let offset = usize::try_from(offset).map_err(|_| StepError::StackExhausted)?;
        self.endian
            .word_at(self.bytes, offset, size)
            .ok_or(StepError::StackExhausted)
    }
}
