//! Where the instructions of arm64, ppc64, s390x and riscv64 lead, read from their bits.

use base::Arch;

use super::{Decoded, Machine};
use crate::Flow;

/// Distances count from the instruction's own address.
enum Effect {
    Direct(Flow, i64),
    Indirect(Flow),
    /// It computes an address, which its operands do not give as such.
    Refers(Flow, i64),
}

/// `previous` is the instruction before `code`, if there is one.
pub(super) fn classify(
    machine: Machine,
    decoded: &mut Decoded,
    code: &[u8],
    previous: &[u8],
    address: u64,
) {
    let word = machine.endian.u32_at(code, 0);
    let effect = match machine.arch {
        Arch::Arm64 => word.and_then(arm64),
        Arch::Ppc64 => word.and_then(ppc64),
        Arch::S390x => s390x(code),
        _ => match word {
            Some(word) => riscv(word, machine.endian.u32_at(previous, 0)),
            None => machine
                .endian
                .u16_at(code, 0)
                .and_then(|half| riscv_compressed(half.into())),
        },
    };
    match effect {
        Some(Effect::Direct(flow, distance)) => {
            decoded.flow = flow;
            decoded.branch_to(address.wrapping_add_signed(distance));
        }
        Some(Effect::Indirect(flow)) => decoded.flow = flow,
        Some(Effect::Refers(flow, distance)) => {
            (decoded.flow, decoded.reference) = (flow, Some(address.wrapping_add_signed(distance)));
        }
        None => {}
    }
}

fn field(word: u32, lowest: u32, width: u32) -> u32 {
    (word >> lowest) & ((1 << width) - 1)
}

fn signed(word: u32, lowest: u32, width: u32) -> i64 {
    i64::from((word << (32 - lowest - width)) as i32 >> (32 - width))
}

fn call_if(links: bool) -> Flow {
    if links { Flow::Call } else { Flow::Jump }
}

fn arm64(word: u32) -> Option<Effect> {
    Some(match word >> 24 {
        0x14..=0x17 | 0x94..=0x97 => {
            Effect::Direct(call_if(word >> 31 == 1), 4 * signed(word, 0, 26))
        }
        // b.cond, cbz and cbnz
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Effect::Direct(Flow::Jump, 4 * signed(word, 5, 19)),
        // tbz and tbnz
        0x36 | 0x37 | 0xb6 | 0xb7 => Effect::Direct(Flow::Jump, 4 * signed(word, 5, 14)),
        0xd6 | 0xd7 => Effect::Indirect(
            [Flow::Jump, Flow::Call, Flow::Return][field(word, 21, 3).min(2) as usize],
        ),
        _ => return None,
    })
}

fn ppc64(word: u32) -> Option<Effect> {
    let (links, is_absolute) = (word & 1 == 1, word & 2 == 2);
    Some(match (word >> 26, field(word, 1, 10)) {
        (16 | 18, _) if is_absolute => Effect::Indirect(call_if(links)),
        (16, _) => Effect::Direct(call_if(links), 4 * signed(word, 2, 14)),
        (18, _) => Effect::Direct(call_if(links), 4 * signed(word, 2, 24)),
        // To the link register, and to the count or the target register.
        (19, 16) if !links => Effect::Indirect(Flow::Return),
        (19, 16 | 528 | 560) => Effect::Indirect(call_if(links)),
        _ => return None,
    })
}

fn s390x(code: &[u8]) -> Option<Effect> {
    let short = || Some(2 * i64::from(i16::from_be_bytes(*code.get(2..)?.first_chunk()?)));
    let long = || Some(2 * i64::from(i32::from_be_bytes(*code.get(2..)?.first_chunk()?)));
    let (mask, low) = (code.get(1)? >> 4, code.get(1)? & 0xf);
    Some(match (code[0], low) {
        // A branch under the empty mask, or to register 0, is never taken.
        (0x07, 0) | (0x0d, 0) => return None,
        (0x07, _) | (0xa7 | 0xc0, 4) if mask == 0 => return None,
        (0x07, 14) => Effect::Indirect(Flow::Return),
        (0x07, _) => Effect::Indirect(Flow::Jump),
        (0x0d, _) => Effect::Indirect(Flow::Call),
        (0xa7, 4..=7) => Effect::Direct(call_if(low == 5), short()?),
        (0xc0, 4 | 5) | (0xcc, 6) => Effect::Direct(call_if(low == 5), long()?),
        (0x84 | 0x85, _) => Effect::Direct(Flow::Jump, short()?),
        (0xec, _)
            if matches!(
                code.get(5)?,
                0x44 | 0x45 | 0x64 | 0x65 | 0x76 | 0x77 | 0x7c..=0x7f
            ) =>
        {
            Effect::Direct(Flow::Jump, short()?)
        }
        // larl, and the loads, stores and comparisons that are relative to the instruction.
        (0xc0, 0) | (0xc4 | 0xc6, _) => Effect::Direct(Flow::Next, long()?),
        _ => return None,
    })
}

const RISCV_RETURN_ADDRESS: u32 = 1;

fn riscv(word: u32, previous: Option<u32>) -> Option<Effect> {
    let (destination, base) = (field(word, 7, 5), field(word, 15, 5));
    // A far address takes two instructions: auipc sets a register to its upper part.
    let auipc =
        previous.filter(|previous| previous & 0x7f == 0x17 && field(*previous, 7, 5) == base);
    let far = |lower: i64| auipc.map(|auipc| (signed(auipc, 12, 20) << 12) + lower - 4);
    let bits = |lowest, width, place: u32| i64::from(field(word, lowest, width) << place);
    Some(match word & 0x7f {
        0x6f => {
            let distance =
                signed(word, 31, 1) << 20 | bits(21, 10, 1) | bits(20, 1, 11) | bits(12, 8, 12);
            Effect::Direct(call_if(destination != 0), distance)
        }
        0x63 => Effect::Direct(
            Flow::Jump,
            signed(word, 31, 1) << 12 | bits(25, 6, 5) | bits(8, 4, 1) | bits(7, 1, 11),
        ),
        0x67 => match far(signed(word, 20, 12)) {
            Some(distance) => Effect::Refers(call_if(destination != 0), distance),
            None if destination == 0 && base == RISCV_RETURN_ADDRESS => {
                Effect::Indirect(Flow::Return)
            }
            None => Effect::Indirect(call_if(destination != 0)),
        },
        0x03 | 0x07 => Effect::Refers(Flow::Next, far(signed(word, 20, 12))?),
        0x13 if field(word, 12, 3) == 0 => Effect::Refers(Flow::Next, far(signed(word, 20, 12))?),
        0x23 | 0x27 => Effect::Refers(Flow::Next, far(signed(word, 25, 7) << 5 | bits(7, 5, 0))?),
        _ => return None,
    })
}

fn riscv_compressed(half: u32) -> Option<Effect> {
    let bits = |lowest, width, place: u32| i64::from(field(half, lowest, width) << place);
    let (sign, register) = (signed(half, 12, 1), field(half, 7, 5));
    Some(match (half & 3, half >> 13) {
        (1, 5) => {
            let upper = sign << 11 | bits(8, 1, 10) | bits(9, 2, 8) | bits(6, 1, 7) | bits(7, 1, 6);
            Effect::Direct(
                Flow::Jump,
                upper | bits(2, 1, 5) | bits(11, 1, 4) | bits(3, 3, 1),
            )
        }
        (1, 6 | 7) => Effect::Direct(
            Flow::Jump,
            sign << 8 | bits(5, 2, 6) | bits(2, 1, 5) | bits(10, 2, 3) | bits(3, 2, 1),
        ),
        (2, 4) if register == 0 || field(half, 2, 5) != 0 => return None,
        (2, 4) if sign == 0 && register == RISCV_RETURN_ADDRESS => Effect::Indirect(Flow::Return),
        (2, 4) => Effect::Indirect(call_if(sign != 0)),
        _ => return None,
    })
}
