//! The stack of a sleeping thread, of whose registers procfs gives only two.
//!
//! Unwind tables need no others, up to a function that addresses its frame by the frame pointer.
//! That function's frame record is then looked for on the stack, where older calls have left
//! records too. So one is taken only where the function's prologue puts it, or if its return
//! address follows a call of just that function.

use base::{Arch, Endian};
use objfile::unwind::Registers;
use symbols::user::NoRule;
use symbols::{ObjectKind, Position};

use super::code::{CodeAddress, Instruction, Locate};

const WORD: usize = 8;
/// A prologue's `sub` is among the first bytes of its function, this many.
const PROLOGUE_SIZE: u64 = 64;

/// The part of a stack above some stack pointer.
#[derive(Clone, Copy)]
pub(crate) struct StackPart<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl<'a> StackPart<'a> {
    /// Empty where it does not hold `start`.
    pub fn above(self, start: u64) -> StackPart<'a> {
        let offset = usize::try_from(start.wrapping_sub(self.start)).unwrap_or(usize::MAX);
        let bytes = self.bytes.get(offset..).unwrap_or_default();
        StackPart { start, bytes }
    }

    /// The saved frame pointer and the return address, at an offset.
    fn record(&self, offset: usize) -> Option<(u64, u64)> {
        let word = |at| Endian::NATIVE.u64_at(self.bytes, at);
        Some((word(offset)?, word(offset.checked_add(WORD)?)?))
    }
}

/// The frame pointer of the frame that runs `code` with these registers, if unwinding has stopped
/// there for the lack of it.
pub(crate) fn find_frame_pointer<'o>(
    code: CodeAddress<'o>,
    registers: &Registers,
    stack: StackPart,
    locate: impl Locate<'o>,
) -> Option<u64> {
    let pushed = match code.object.unwind_rule(code.position, code.time) {
        Ok(rule) => rule.pushed_below_unknown_frame_pointer(registers)?,
        Err(NoRule::NoTable) => 0,
        Err(_) => return None,
    };
    let function = code.function()?;
    let return_site = |offset| locate(stack.record(offset)?.1);

    if let Some(locals) = size_of_locals(code, function.start, function.end) {
        // One more register may be pushed, only to align the stack.
        let first = locals.checked_add(pushed)?;
        for offset in [first, first.checked_add(WORD)?] {
            if return_site(offset).is_some_and(follows_call) {
                return stack.start.checked_add(offset as u64);
            }
        }
    }

    let call = Instruction::DirectCall {
        target: function.start,
    };
    let offset = (0..stack.bytes.len()).step_by(WORD).find(|&offset| {
        return_site(offset).is_some_and(|site| {
            site.object.id() == code.object.id() && site.instruction_before() == call
        })
    })?;
    stack.start.checked_add(offset as u64)
}

/// On arm64, a function that calls nothing keeps its return address in a register, so its caller
/// is lost. That one's frame record is at the stack pointer. Gives the frame pointer and the return
/// address in it.
pub(crate) fn find_record_of_caller<'o>(
    stack: StackPart,
    locate: impl Locate<'o>,
) -> Option<(u64, u64)> {
    let (frame_pointer, address) = stack.record(0)?;
    let address = address & Arch::Arm64.traits().user_address_mask;
    let is_above = frame_pointer.checked_sub(stack.start)? < stack.bytes.len() as u64;
    (is_above && follows_call(locate(address)?)).then_some((frame_pointer, address))
}

fn follows_call(site: CodeAddress) -> bool {
    match site.instruction_before() {
        Instruction::DirectCall { .. } | Instruction::IndirectCall => {
            site.object.unwind_rule(site.position, site.time) != Err(NoRule::NotCode)
        }
        Instruction::NoCall => false,
        Instruction::Unknown => {
            matches!(site.object.kind(), ObjectKind::Jit | ObjectKind::Anonymous)
        }
    }
}

/// What an x86-64 function takes from the stack pointer at its start.
fn size_of_locals(code: CodeAddress, start: Position, end: Position) -> Option<usize> {
    let end = Position(end.0.min(start.0.saturating_add(PROLOGUE_SIZE)));
    let prologue = code.object.code(start..end, code.time)?;
    if prologue.arch != Some(Arch::X86_64) {
        return None;
    }
    Some(first_subtraction(&prologue.bytes))
}

fn first_subtraction(code: &[u8]) -> usize {
    for at in 0..code.len() {
        match code[at..] {
            // add $-128,%rsp
            [0x48, 0x83, 0xc4, 0x80, ..] => return 128,
            // sub $N,%rsp
            [0x48, 0x83, 0xec, size, ..] => return size.into(),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => return u32::from_le_bytes([a, b, c, d]) as usize,
            _ => {}
        }
    }
    0
}
