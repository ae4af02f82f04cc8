//! From bytes to instructions, for any architecture on any host.

mod arm;
mod branches;
#[cfg(test)]
mod tests;
mod words;
mod x86;

use base::{Arch, Endian};

use crate::{Flow, Reason, Syntax};

/// An instruction set, and the byte order of its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Machine {
    pub arch: Arch,
    pub endian: Endian,
    pub thumb: bool,
}

impl Machine {
    /// ARM keeps its instructions little-endian even where its data is not.
    pub fn new(arch: Arch, data: Endian, thumb: bool) -> Machine {
        let endian = if matches!(arch, Arch::Ppc64 | Arch::S390x) {
            data
        } else {
            Endian::Little
        };
        Machine {
            arch,
            endian,
            thumb: thumb && arch == Arch::Arm,
        }
    }

    /// The size of the words in which objdump shows an encoding.
    pub fn word_size(self) -> usize {
        match self.arch {
            Arch::Arm if self.thumb => 2,
            Arch::Arm | Arch::Arm64 | Arch::Riscv64 => 4,
            Arch::X86_64 | Arch::I386 | Arch::Ppc64 | Arch::S390x => 1,
        }
    }

    /// Addresses wrap at the size of a word.
    pub fn wrap(self, address: u64) -> u64 {
        if self.arch.traits().word_size == 4 {
            address & 0xffff_ffff
        } else {
            address
        }
    }
}

/// One instruction, before anything in it has a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Decoded {
    pub offset: usize,
    pub len: usize,
    pub mnemonic: String,
    /// Without the last one, where that is `target`.
    pub operands: String,
    pub flow: Flow,
    pub target: Option<u64>,
    /// An address that it computes from the program counter, other than `target`.
    pub reference: Option<u64>,
}

impl Decoded {
    pub fn plain(offset: usize, len: usize, mnemonic: &str, operands: String) -> Decoded {
        Decoded {
            offset,
            len,
            mnemonic: mnemonic.into(),
            operands,
            flow: Flow::Next,
            target: None,
            reference: None,
        }
    }

    fn unknown(offset: usize, bytes: &[u8]) -> Decoded {
        let listed: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
        Decoded {
            flow: Flow::Unknown,
            ..Decoded::plain(offset, bytes.len(), ".byte", listed.join(","))
        }
    }

    /// Makes the last operand a target, which is then shown with its name.
    pub fn branch_to(&mut self, target: u64) {
        let kept = self.operands.rfind(',').map_or(0, |comma| comma + 1);
        let spaces = self.operands[kept..]
            .bytes()
            .take_while(|byte| *byte == b' ')
            .count();
        self.operands.truncate(kept + spaces);
        self.target = Some(target);
    }
}

/// Covers every byte once: what cannot be decoded is an entry of its own.
pub(crate) fn decode(
    machine: Machine,
    syntax: Syntax,
    bytes: &[u8],
    address: u64,
) -> Result<Vec<Decoded>, Reason> {
    match machine.arch {
        Arch::X86_64 | Arch::I386 => Ok(x86::decode(machine, syntax, bytes, address)),
        _ => words::decode(machine, bytes, address).map_err(Reason::Disassembler),
    }
}
