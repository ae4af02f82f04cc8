//! What a binary's tables and instructions say about an address in a stack.

use std::ops::Range;
use std::sync::Arc;

use base::Arch;
use hashbrown::HashMap;
use objfile::unwind::Linkage;
use symbols::user::NoRule;
use symbols::{Object, Position};

const X86_CALL: u8 = 0xe8;
const X86_JUMP: u8 = 0xe9;
/// The opcode and a 32-bit distance.
const X86_DIRECT_SIZE: usize = 5;
/// Without prefixes: the opcode, ModRM, SIB and a 32-bit displacement.
const LONGEST_CALL: usize = 7;
/// A larger function is not searched for calls.
const LARGEST_FUNCTION: u64 = 1 << 20;

/// Finds an address in the maps of the current sample.
pub(crate) trait Locate<'o>: Fn(u64) -> Option<CodeAddress<'o>> {}

impl<'o, F: Fn(u64) -> Option<CodeAddress<'o>>> Locate<'o> for F {}

/// An address that lies in a map, at the time of a sample.
#[derive(Clone, Copy)]
pub(crate) struct CodeAddress<'o> {
    pub object: &'o Arc<Object>,
    pub position: Position,
    pub time: u64,
}

/// Equal for addresses at which the same code lies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CodeKey {
    object: u32,
    position: Position,
    generation: u64,
}

impl CodeAddress<'_> {
    #[inline]
    pub(super) fn key(&self) -> CodeKey {
        let generation = if self.object.changes_with_time() {
            self.object.generation(self.position, self.time)
        } else {
            0
        };
        CodeKey {
            object: self.object.id(),
            position: self.position,
            generation,
        }
    }

    /// The function around it, by its symbol or else by its unwind entry.
    pub fn function(&self) -> Option<Range<Position>> {
        let Some(function) = self.object.function_at(self.position, self.time) else {
            return self.object.unnamed_function_at(self.position);
        };
        Some(function.start..Position(function.start.0.saturating_add(function.size)))
    }

    /// What ends just before it. The kernel's code is never read: that can mean unpacking its image.
    pub(super) fn instruction_before(&self) -> Instruction {
        let end = self.position;
        let Some(start) = end.0.checked_sub(LONGEST_CALL as u64) else {
            return Instruction::Unknown;
        };
        if self.object.kind().in_kernel() {
            return Instruction::Unknown;
        }
        let Some(code) = self.object.code(Position(start)..end, self.time) else {
            return Instruction::Unknown;
        };
        let Ok(bytes) = <[u8; LONGEST_CALL]>::try_from(&code.bytes[..]) else {
            return Instruction::Unknown;
        };
        match code.arch {
            Some(Arch::X86_64 | Arch::I386) => last_x86_instruction(bytes, end),
            Some(Arch::Arm64) => last_arm64_instruction(bytes, end),
            _ => Instruction::Unknown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    DirectCall {
        target: Position,
    },
    IndirectCall,
    NoCall,
    /// The code is not there, or is of an architecture whose calls are not recognised.
    Unknown,
}

/// What is known of the function that was interrupted at an address.
#[derive(Clone)]
pub(super) struct Interrupted {
    pub function: Option<Range<Position>>,
    /// `None` without an unwind table.
    pub linkage: Option<Linkage>,
}

/// What is known of an address to which a call may return.
#[derive(Clone, Copy)]
pub(super) struct ReturnSite {
    is_code: bool,
    pub before: Instruction,
}

/// Keeps the answers of one worker, so that each address is looked into once.
#[derive(Default)]
pub(crate) struct CodeInspector {
    interrupted: HashMap<CodeKey, Interrupted>,
    return_sites: HashMap<CodeKey, ReturnSite>,
    /// By the start of the caller, and that of the callee.
    calls: HashMap<(CodeKey, Position), Option<Position>>,
}

impl CodeInspector {
    pub(super) fn interrupted(&mut self, pc: CodeAddress, arch: Arch) -> Interrupted {
        let known = self.interrupted.entry(pc.key()).or_insert_with(|| {
            let rule = pc.object.unwind_rule(pc.position, pc.time).ok();
            Interrupted {
                function: pc.function(),
                linkage: rule.and_then(|rule| rule.linkage(arch)),
            }
        });
        known.clone()
    }

    pub(super) fn return_site(&mut self, address: CodeAddress) -> ReturnSite {
        *self.return_sites.entry(address.key()).or_insert_with(|| {
            let rule = address.object.unwind_rule(address.position, address.time);
            ReturnSite {
                is_code: rule != Err(NoRule::NotCode),
                before: address.instruction_before(),
            }
        })
    }

    /// `false` where it is certain that no call returns there.
    pub fn may_be_return_address(&mut self, address: Option<CodeAddress>) -> bool {
        let Some(address) = address else {
            return false;
        };
        let site = self.return_site(address);
        site.is_code && site.before != Instruction::NoCall
    }

    /// The position after the first direct call or jump to `callee`, in the function of the same
    /// object that starts at `caller`. Only x86 needs this: its precise events are the ones that
    /// skid.
    pub fn find_call(&mut self, caller: CodeAddress, callee: Position) -> Option<Position> {
        *self
            .calls
            .entry((caller.key(), callee))
            .or_insert_with(|| search_for_call(caller, callee))
    }
}

fn search_for_call(caller: CodeAddress, callee: Position) -> Option<Position> {
    let function = caller.function()?;
    let start = function.start.0;
    if caller.object.kind().in_kernel() || function.end.0.checked_sub(start)? > LARGEST_FUNCTION {
        return None;
    }
    let code = caller.object.code(function, caller.time)?;
    if !matches!(code.arch, Some(Arch::X86_64 | Arch::I386)) {
        return None;
    }

    // The bytes are not decoded. Five that hit the callee's start exactly are no accident.
    for (offset, bytes) in code.bytes.windows(X86_DIRECT_SIZE).enumerate() {
        let end = Position(start.wrapping_add((offset + X86_DIRECT_SIZE) as u64));
        if let &[X86_CALL | X86_JUMP, a, b, c, d] = bytes
            && offset_by(end, i32::from_le_bytes([a, b, c, d])) == callee
        {
            return Some(end);
        }
    }
    None
}

fn offset_by(position: Position, distance: i32) -> Position {
    Position(position.0.wrapping_add_signed(distance.into()))
}

/// x86 cannot be decoded backward, so anything that could be the end of a call counts as one.
fn last_x86_instruction(bytes: [u8; LONGEST_CALL], end: Position) -> Instruction {
    if let [.., X86_CALL, a, b, c, d] = bytes {
        let target = offset_by(end, i32::from_le_bytes([a, b, c, d]));
        return Instruction::DirectCall { target };
    }
    if (0..LONGEST_CALL).any(|start| is_x86_indirect_call(&bytes[start..])) {
        Instruction::IndirectCall
    } else {
        Instruction::NoCall
    }
}

/// Whether `bytes` are exactly one instruction `FF /2`.
fn is_x86_indirect_call(bytes: &[u8]) -> bool {
    let &[0xff, modrm, ref operand @ ..] = bytes else {
        return false;
    };
    let mode = modrm >> 6;
    let has_sib = mode != 3 && modrm & 7 == 4;
    let base = match operand.first() {
        Some(sib) if has_sib => sib & 7,
        _ => modrm & 7,
    };
    let displacement = match mode {
        0 if base == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    modrm >> 3 & 7 == 2 && operand.len() == usize::from(has_sib) + displacement
}

fn last_arm64_instruction(bytes: [u8; LONGEST_CALL], end: Position) -> Instruction {
    const BL: u32 = 0b100101;
    /// With the forms that authenticate their target.
    const BLR: u32 = 0xd63f_0000;
    const BLR_MASK: u32 = 0xfeff_f000;

    let [.., a, b, c, d] = bytes;
    let word = u32::from_le_bytes([a, b, c, d]);
    if word >> 26 == BL {
        // 26 bits with a sign, in instructions, from the start of this one.
        let distance = (word << 6) as i32 >> 4;
        let target = offset_by(end, distance - 4);
        Instruction::DirectCall { target }
    } else if word & BLR_MASK == BLR {
        Instruction::IndirectCall
    } else {
        Instruction::NoCall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: Position = Position(0x1000);

    fn ending_in(instruction: &[u8]) -> [u8; LONGEST_CALL] {
        let mut bytes = [0x90; LONGEST_CALL];
        bytes[LONGEST_CALL - instruction.len()..].copy_from_slice(instruction);
        bytes
    }

    #[test]
    fn x86_calls_of_each_form() {
        let indirect: [&[u8]; 7] = [
            b"\xff\xd0",                     // call *%rax
            b"\x41\xff\xd4",                 // call *%r12
            b"\xff\x50\x10",                 // call *16(%rax)
            b"\xff\x54\x24\x08",             // call *8(%rsp)
            b"\xff\x15\x00\x10\x00\x00",     // call *0x1000(%rip)
            b"\xff\x14\xc5\x00\x10\x00\x00", // call *0x1000(,%rax,8)
            b"\xff\x93\x00\x10\x00\x00",     // call *0x1000(%rbx)
        ];
        for call in indirect {
            let found = last_x86_instruction(ending_in(call), END);
            assert_eq!(found, Instruction::IndirectCall, "{call:x?}");
        }
        for other in [&b"\xff\xe0"[..], b"\xc3", b"\xff\xd0\x90"] {
            let found = last_x86_instruction(ending_in(other), END);
            assert_eq!(found, Instruction::NoCall, "{other:x?}");
        }
        let target = Position(0xff0);
        assert_eq!(
            last_x86_instruction(ending_in(b"\xe8\xf0\xff\xff\xff"), END),
            Instruction::DirectCall { target }
        );
    }

    #[test]
    fn arm64_calls_of_each_form() {
        let target = Position(0xff4);
        for (word, expected) in [
            (0x97ff_fffe_u32, Instruction::DirectCall { target }), // bl .-8
            (0xd63f_0020, Instruction::IndirectCall),              // blr x1
            (0xd73f_0822, Instruction::IndirectCall),              // blraa x1, x2
            (0x17ff_fffe, Instruction::NoCall),                    // b .-8
            (0xd65f_03c0, Instruction::NoCall),                    // ret
        ] {
            let found = last_arm64_instruction(ending_in(&word.to_le_bytes()), END);
            assert_eq!(found, expected, "{word:x}");
        }
    }
}
