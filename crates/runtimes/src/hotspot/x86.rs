//! The shapes of HotSpot's frames on x86-64.

use super::Registers;
use crate::{Memory, StackCopy};

/// The slots of an interpreted frame, as distances below its frame pointer.
pub(super) const SENDER_SP: u64 = 8;
pub(super) const LAST_SP: u64 = 16;
pub(super) const METHOD: u64 = 24;
pub(super) const BYTECODE_POINTER: u64 = 64;

/// How much of a frame stands on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// Only the return address.
    Bare,
    /// The return address and the caller's rbp.
    Pushed,
    /// This many bytes, of which the last two words are the caller's rbp and the return address.
    Sized(u64),
    /// The same, but rbp is not saved yet.
    SizedWithoutRbp(u64),
    /// rbp points at the caller's.
    FramePointer,
    /// The same, but the stub that guards a method's entry has pushed a word before it.
    EntryBarrier,
}

impl Shape {
    /// The registers of the caller. `None` where the frame does not lie in the copy.
    pub fn caller(self, frame: &Registers, stack: &StackCopy) -> Option<Registers> {
        let sp = match self {
            Shape::Bare => frame.sp.checked_add(8)?,
            Shape::Pushed => frame.sp.checked_add(16)?,
            Shape::Sized(size) | Shape::SizedWithoutRbp(size) => {
                frame.sp.checked_add(size.max(16))?
            }
            Shape::FramePointer | Shape::EntryBarrier if frame.fp < frame.sp => return None,
            Shape::EntryBarrier if stack.word(frame.fp.checked_add(8)?)? != u64::MAX => {
                return None;
            }
            Shape::EntryBarrier => frame.fp.checked_add(24)?,
            Shape::FramePointer => frame.fp.checked_add(16)?,
        };
        let fp = match self {
            Shape::Bare | Shape::SizedWithoutRbp(_) => frame.fp,
            Shape::EntryBarrier => stack.word(frame.fp)?,
            _ => stack.word(sp - 16)?,
        };
        Some(Registers {
            pc: stack.word(sp - 8)?,
            sp,
            fp,
            scratch: None,
        })
    }
}

/// The bytes around an address in the code.
#[derive(Clone, Copy)]
pub(super) struct Instructions {
    pub before: [u8; 8],
    pub after: [u8; 8],
}

impl Instructions {
    pub fn read(memory: &dyn Memory, address: u64) -> Option<Instructions> {
        let bytes = memory.bytes(address.checked_sub(8)?, 16)?;
        Some(Instructions {
            before: *bytes.first_chunk()?,
            after: *bytes.last_chunk()?,
        })
    }

    pub fn follow_a_call(&self) -> bool {
        match self.before {
            // To a relative address, or through a register.
            [.., 0xe8, _, _, _, _] | [.., 0xff, 0xd0..=0xd7] => true,
            // Through memory.
            [.., 0xff, 0x10..=0x13 | 0x16 | 0x17]
            | [.., 0xff, 0x50..=0x57, _]
            | [.., 0xff, 0x15 | 0x90..=0x97, _, _, _, _] => true,
            _ => false,
        }
    }

    /// The shape of a compiled method's frame, where it was interrupted here. Prologues and
    /// epilogues consist of a few fixed instructions.
    pub fn interrupted_shape(&self, frame_size: u64) -> Shape {
        match self.after {
            // The probe of the stack, and `push rbp`.
            [0x89, 0x84, 0x24, _, _, 0xfe | 0xff, 0xff, _] | [0x55, ..] => Shape::Bare,
            // `mov rbp, rsp`, and `pop rbp`.
            [0x48, 0x8b, 0xec, ..] | [0x5d, ..] => Shape::Pushed,
            // `sub rsp, N`, which a `push rbp` may have come before.
            [0x48, 0x81 | 0x83, 0xec, ..] => match self.before {
                [.., 0x55] | [.., 0x55, 0x48, 0x8b, 0xec] => Shape::Pushed,
                _ => Shape::Bare,
            },
            // `mov [rsp + N], rbp`, straight after `sub rsp, N`.
            [0x48, 0x89, 0x6c | 0xac, 0x24, ..] => match self.before {
                [_, 0x48, 0x81, 0xec, ..] | [.., 0x48, 0x83, 0xec, _] => {
                    Shape::SizedWithoutRbp(frame_size)
                }
                _ => Shape::Sized(frame_size),
            },
            // `cmp rsp, [r15 + N]`, `ja` and `ret`: the poll for a safepoint, after the frame is gone.
            [0x49, 0x3b, 0x67 | 0xa7, ..] | [0x0f, 0x87, _, _, _, _, 0xc3, _] | [0xc3, ..] => {
                Shape::Bare
            }
            _ => Shape::Sized(frame_size),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shape at each of `starts` in `code`.
    fn shapes(code: &[u8], starts: &[usize]) -> Vec<Shape> {
        let padded = [&[0x90; 8], code, &[0x90; 8]].concat();
        let mut shapes = Vec::new();
        for &start in starts {
            let instructions = Instructions {
                before: padded[start..start + 8].try_into().unwrap(),
                after: padded[start + 8..start + 16].try_into().unwrap(),
            };
            shapes.push(instructions.interrupted_shape(48));
        }
        shapes
    }

    #[test]
    fn each_instruction_of_a_prologue_and_an_epilogue_has_its_shape() {
        use Shape::*;
        let probing = [
            0x89, 0x84, 0x24, 0, 0xc0, 0xfe, 0xff, 0x55, 0x48, 0x83, 0xec, 0x20,
        ];
        assert_eq!(
            shapes(&probing, &[0, 7, 8, 12]),
            [Bare, Bare, Pushed, Sized(48)]
        );

        let small = [
            0x48, 0x81, 0xec, 0x28, 0, 0, 0, 0x48, 0x89, 0x6c, 0x24, 0x20,
        ];
        assert_eq!(
            shapes(&small, &[0, 7, 12]),
            [Bare, SizedWithoutRbp(48), Sized(48)]
        );

        let leaving = [
            0x48, 0x83, 0xc4, 0x20, 0x5d, 0x49, 0x3b, 0x67, 0x28, 0x0f, 0x87, 1, 0, 0, 0, 0xc3,
        ];
        assert_eq!(
            shapes(&leaving, &[0, 4, 5, 9, 15]),
            [Sized(48), Pushed, Bare, Bare, Bare]
        );
    }
}
