//! The A64 instructions that a trace notes.

use super::{Exit, Instruction};
use crate::input::sign_extend;
use crate::listener::BranchKind;

pub(super) fn decode(code: &[u8], address: u64, traces_waits: bool) -> Option<Instruction> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    if let Some((kind, words)) = direct_branch(word) {
        let target = address.wrapping_add(words << 2);
        return Some(Instruction {
            length: 4,
            exit: Exit::Direct(kind),
            target,
        });
    }
    let exit = if let Some(kind) = indirect_branch(word) {
        Exit::Indirect(kind)
    } else if is_waypoint(word) || traces_waits && is_wait(word) {
        Exit::Waypoint
    } else {
        Exit::Continues
    };
    Some(Instruction {
        length: 4,
        exit,
        target: 0,
    })
}

/// With the distance, in instructions.
fn direct_branch(word: u32) -> Option<(BranchKind, u64)> {
    let high = u64::from(word >> 5);
    match (word >> 24) as u8 {
        // b, bl
        0x14..=0x17 => Some((BranchKind::Jump, sign_extend(word.into(), 26))),
        0x94..=0x97 => Some((BranchKind::Call, sign_extend(word.into(), 26))),
        // b.cond, bc.cond, cbz, cbnz
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => {
            Some((BranchKind::ConditionalJump, sign_extend(high, 19)))
        }
        // tbz, tbnz
        0x36 | 0x37 | 0xb6 | 0xb7 => Some((BranchKind::ConditionalJump, sign_extend(high, 14))),
        // Compare and branch.
        0x74 | 0x75 | 0xf4 | 0xf5 => Some((BranchKind::ConditionalJump, sign_extend(high, 9))),
        _ => None,
    }
}

/// With and without pointer authentication.
fn indirect_branch(word: u32) -> Option<BranchKind> {
    if word & 0xffc0_001f == 0x5500_001f {
        return Some(BranchKind::Return);
    }
    if word & 0xfe1f_0000 != 0xd61f_0000 {
        return None;
    }
    match word >> 21 & 7 {
        0 => Some(BranchKind::Jump),
        1 => Some(BranchKind::Call),
        2 => Some(BranchKind::Return),
        4 => Some(BranchKind::InterruptReturn),
        _ => None,
    }
}

/// isb, tstart
fn is_waypoint(word: u32) -> bool {
    word & 0xffff_f0ff == 0xd503_30df || word & 0xffff_ffe0 == 0xd523_3060
}

/// wfe, wfi, wfet, wfit
fn is_wait(word: u32) -> bool {
    word == 0xd503_205f || word == 0xd503_207f || word & 0xffff_ffc0 == 0xd503_1000
}
