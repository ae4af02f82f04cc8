//! The architectures whose instructions give their length in their first bits. Capstone supplies
//! only the text, so that an instruction which it does not know cannot put the following ones out
//! of step.

use base::{Arch, Endian};
use capstone::{Capstone, CsResult, ExtraMode, Insn, Mode};

use super::arm::{self, Constants};
use super::{Decoded, Machine, branches};
use crate::Flow;

pub(super) fn decode(machine: Machine, bytes: &[u8], address: u64) -> CsResult<Vec<Decoded>> {
    let capstone = capstone(machine)?;
    // One iterator for all, since it remembers the conditions that a Thumb `it` gives to what
    // follows it.
    let mut reader = capstone.disasm_iter(bytes, address)?;
    let mut constants = Constants::default();
    let mut all = Vec::<Decoded>::new();
    let mut offset = 0;
    while offset < bytes.len() {
        let rest = &bytes[offset..];
        let here = address.wrapping_add(offset as u64);
        if let Some(data) = constants.data_at(offset, rest) {
            offset += data.len;
            all.push(data);
            continue;
        }

        let code = &rest[..length(machine, rest).min(rest.len())];
        reader.reset(code, here);
        let known = match reader.next() {
            Some(instruction) if instruction.len() == code.len() => {
                describe(machine, &instruction, offset)
            }
            _ => None,
        };
        let mut decoded = known.unwrap_or_else(|| Decoded::unknown(offset, code));
        if machine.arch == Arch::Arm {
            arm::classify(&mut decoded);
            constants.learn(machine, &decoded, here, bytes);
        } else if decoded.flow != Flow::Unknown {
            let previous = all
                .last()
                .map_or(&[][..], |previous| &bytes[previous.offset..offset]);
            branches::classify(machine, &mut decoded, code, previous, here);
        }
        offset += decoded.len;
        all.push(decoded);
    }
    Ok(all)
}

fn describe(machine: Machine, instruction: &Insn, offset: usize) -> Option<Decoded> {
    let mnemonic = instruction.mnemonic()?.trim();
    let operands = instruction.op_str()?.trim();
    // objdump puts a blank after a comma for ARM alone.
    let operands = match machine.arch {
        Arch::Arm | Arch::Arm64 => operands.to_owned(),
        _ => operands.replace(", ", ","),
    };
    Some(Decoded::plain(
        offset,
        instruction.len(),
        mnemonic,
        operands,
    ))
}

fn capstone(machine: Machine) -> CsResult<Capstone> {
    let (arch, mode, extra) = match machine.arch {
        Arch::Arm if machine.thumb => (capstone::Arch::ARM, Mode::Thumb, Some(ExtraMode::V8)),
        Arch::Arm => (capstone::Arch::ARM, Mode::Arm, None),
        Arch::Ppc64 => (capstone::Arch::PPC, Mode::Mode64, None),
        Arch::S390x => (capstone::Arch::SYSZ, Mode::Default, None),
        Arch::Riscv64 => (
            capstone::Arch::RISCV,
            Mode::RiscV64,
            Some(ExtraMode::RiscVC),
        ),
        _ => (capstone::Arch::ARM64, Mode::Arm, None),
    };
    let endian = if machine.endian == Endian::Big {
        capstone::Endian::Big
    } else {
        capstone::Endian::Little
    };
    Capstone::new_raw(arch, mode, extra.into_iter(), Some(endian))
}

/// The length of the instruction that `bytes` starts with, which are not empty.
fn length(machine: Machine, bytes: &[u8]) -> usize {
    let first_word = machine.endian.u32_at(bytes, 0);
    match machine.arch {
        Arch::Arm if machine.thumb && bytes.get(1).is_none_or(|high| *high < 0xe8) => 2,
        // A prefixed instruction of POWER10.
        Arch::Ppc64 if first_word.is_some_and(|word| word >> 26 == 1) => 8,
        Arch::S390x => [2, 4, 4, 6][usize::from(bytes[0] >> 6)],
        Arch::Riscv64 if bytes[0] & 3 != 3 => 2,
        _ => 4,
    }
}
