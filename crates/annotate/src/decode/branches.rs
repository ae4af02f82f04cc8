//! Where the instructions of arm64, ppc64, s390x and riscv64 lead, read from their bits.

use base::{Arch, Endian};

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
            decoded.flow = flow;
            decoded.reference = Some(address.wrapping_add_signed(distance));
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

/// `width` bits from bit `lowest`, moved up to bit `place`. RISC-V scatters the bits of its
/// distances.
fn moved(word: u32, lowest: u32, width: u32, place: u32) -> i64 {
    i64::from(field(word, lowest, width) << place)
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
        // br, blr and ret
        0xd6 | 0xd7 => Effect::Indirect(match field(word, 21, 3) {
            0 => Flow::Jump,
            1 => Flow::Call,
            _ => Flow::Return,
        }),
        _ => return None,
    })
}

fn ppc64(word: u32) -> Option<Effect> {
    let links = word & 1 != 0;
    let is_absolute = word & 2 != 0;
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
    // A distance counts halfwords, in 16 or 32 bits.
    let short = Endian::Big
        .u16_at(code, 2)
        .map(|distance| 2 * i64::from(distance as i16));
    let long = Endian::Big
        .u32_at(code, 2)
        .map(|distance| 2 * i64::from(distance as i32));
    let mask = code.get(1)? >> 4;
    let low = code.get(1)? & 0xf;
    Some(match (code[0], low) {
        // A branch under the empty mask, or to register 0, is never taken.
        (0x07, 0) | (0x0d, 0) => return None,
        (0x07, _) | (0xa7 | 0xc0, 4) if mask == 0 => return None,
        (0x07, 14) => Effect::Indirect(Flow::Return),
        (0x07, _) => Effect::Indirect(Flow::Jump),
        (0x0d, _) => Effect::Indirect(Flow::Call),
        (0xa7, 4..=7) => Effect::Direct(call_if(low == 5), short?),
        (0xc0, 4 | 5) | (0xcc, 6) => Effect::Direct(call_if(low == 5), long?),
        (0x84 | 0x85, _) => Effect::Direct(Flow::Jump, short?),
        (0xec, _)
            if matches!(
                code.get(5)?,
                0x44 | 0x45 | 0x64 | 0x65 | 0x76 | 0x77 | 0x7c..=0x7f
            ) =>
        {
            Effect::Direct(Flow::Jump, short?)
        }
        // larl, and the loads, stores and comparisons that are relative to the instruction.
        (0xc0, 0) | (0xc4 | 0xc6, _) => Effect::Direct(Flow::Next, long?),
        _ => return None,
    })
}

const RISCV_RETURN_ADDRESS: u32 = 1;

fn riscv(word: u32, previous: Option<u32>) -> Option<Effect> {
    let destination = field(word, 7, 5);
    let base = field(word, 15, 5);
    let immediate = signed(word, 20, 12);
    // A far address takes two instructions: auipc sets a register to its upper part.
    let upper = match previous {
        Some(auipc) if auipc & 0x7f == 0x17 && field(auipc, 7, 5) == base => {
            Some((signed(auipc, 12, 20) << 12) - 4)
        }
        _ => None,
    };
    Some(match word & 0x7f {
        0x6f => {
            let distance = signed(word, 31, 1) << 20
                | moved(word, 21, 10, 1)
                | moved(word, 20, 1, 11)
                | moved(word, 12, 8, 12);
            Effect::Direct(call_if(destination != 0), distance)
        }
        0x63 => Effect::Direct(
            Flow::Jump,
            signed(word, 31, 1) << 12
                | moved(word, 25, 6, 5)
                | moved(word, 8, 4, 1)
                | moved(word, 7, 1, 11),
        ),
        0x67 => match upper {
            Some(upper) => Effect::Refers(call_if(destination != 0), upper + immediate),
            None if destination == 0 && base == RISCV_RETURN_ADDRESS => {
                Effect::Indirect(Flow::Return)
            }
            None => Effect::Indirect(call_if(destination != 0)),
        },
        // Loads, addi, and stores.
        0x03 | 0x07 => Effect::Refers(Flow::Next, upper? + immediate),
        0x13 if field(word, 12, 3) == 0 => Effect::Refers(Flow::Next, upper? + immediate),
        0x23 | 0x27 => {
            let lower = signed(word, 25, 7) << 5 | moved(word, 7, 5, 0);
            Effect::Refers(Flow::Next, upper? + lower)
        }
        _ => return None,
    })
}

fn riscv_compressed(half: u32) -> Option<Effect> {
    let sign = signed(half, 12, 1);
    let register = field(half, 7, 5);
    Some(match (half & 3, half >> 13) {
        (1, 5) => {
            let high = sign << 11 | moved(half, 8, 1, 10) | moved(half, 9, 2, 8);
            let middle = moved(half, 6, 1, 7) | moved(half, 7, 1, 6) | moved(half, 2, 1, 5);
            let low = moved(half, 11, 1, 4) | moved(half, 3, 3, 1);
            Effect::Direct(Flow::Jump, high | middle | low)
        }
        (1, 6 | 7) => {
            let high = sign << 8 | moved(half, 5, 2, 6) | moved(half, 2, 1, 5);
            let low = moved(half, 10, 2, 3) | moved(half, 3, 2, 1);
            Effect::Direct(Flow::Jump, high | low)
        }
        (2, 4) if register == 0 || field(half, 2, 5) != 0 => return None,
        (2, 4) if sign == 0 && register == RISCV_RETURN_ADDRESS => Effect::Indirect(Flow::Return),
        (2, 4) => Effect::Indirect(call_if(sign != 0)),
        _ => return None,
    })
}
