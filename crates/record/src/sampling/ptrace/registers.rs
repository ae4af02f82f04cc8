//! From the registers that ptrace gives to perf's numbering.

use base::{Arch, Endian};

use crate::{Error, Result};

/// The kernel's `user_regs_struct` for one kind of thread, in perf's names. `-` is a word that perf
/// has no name for.
struct Layout {
    host: Arch,
    word_size: usize,
    names: &'static str,
}

const LAYOUTS: [Layout; 3] = [
    Layout {
        host: Arch::X86_64,
        word_size: 8,
        names: "R15 R14 R13 R12 BP BX R11 R10 R9 R8 AX CX DX SI DI - IP CS FLAGS SP SS - - DS ES \
                FS GS",
    },
    Layout {
        host: Arch::X86_64,
        word_size: 4,
        names: "BX CX DX SI DI BP AX DS ES FS GS - IP CS FLAGS SP SS",
    },
    Layout {
        host: Arch::Arm64,
        word_size: 8,
        names: "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 \
                x23 x24 x25 x26 x27 x28 x29 lr sp pc -",
    },
];

/// That of this program, which decides what ptrace gives it.
const HOST: Option<Arch> = if cfg!(target_arch = "x86_64") {
    Some(Arch::X86_64)
} else if cfg!(target_arch = "aarch64") {
    Some(Arch::Arm64)
} else {
    None
};

pub(super) fn check_architecture() -> Result<()> {
    match HOST {
        Some(_) => Ok(()),
        None => Err(Error::Unsupported(
            "ptrace samples only on x86-64 and arm64".into(),
        )),
    }
}

pub(super) struct Registers {
    host: Arch,
    /// Of the thread.
    pub word_size: usize,
    /// By perf's number.
    values: Vec<u64>,
}

impl Registers {
    /// `None` for a kind of thread that is not known.
    pub fn parse(bytes: &[u8]) -> Option<Registers> {
        Registers::parse_for(HOST?, bytes)
    }

    fn parse_for(host: Arch, bytes: &[u8]) -> Option<Registers> {
        let layout = LAYOUTS.iter().find(|layout| {
            layout.host == host && layout.names.split(' ').count() * layout.word_size == bytes.len()
        })?;
        let mut registers = Registers {
            host,
            word_size: layout.word_size,
            values: vec![0; host.traits().registers.len()],
        };
        for (name, word) in layout.names.split(' ').zip(bytes.chunks(layout.word_size)) {
            if let Some(number) = registers.number_of(name) {
                registers.values[number] = Endian::NATIVE.word_at(word, 0, layout.word_size)?;
            }
        }
        Some(registers)
    }

    fn number_of(&self, name: &str) -> Option<usize> {
        self.host
            .traits()
            .registers
            .iter()
            .position(|known| *known == name)
    }

    fn either(&self, on_x86: &str, on_arm64: &str) -> u64 {
        let name = if self.host == Arch::Arm64 {
            on_arm64
        } else {
            on_x86
        };
        self.number_of(name).map_or(0, |number| self.values[number])
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.either("IP", "pc")
    }

    pub fn stack_pointer(&self) -> u64 {
        self.either("SP", "sp")
    }

    pub fn frame_pointer(&self) -> u64 {
        self.either("BP", "x29")
    }

    /// On arm64, a return address on the stack may carry a signature in its high bits.
    pub fn strip_signature(&self, address: u64) -> u64 {
        match self.host {
            Arch::Arm64 => address & ((1 << 48) - 1),
            _ => address,
        }
    }

    /// `PERF_SAMPLE_REGS_ABI_32` or `_64`.
    pub fn abi(&self) -> u64 {
        if self.word_size == 4 { 1 } else { 2 }
    }

    /// One word for each bit of `mask`, as a sample holds them.
    pub fn selected(&self, mask: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (number, value) in self.values.iter().enumerate() {
            if mask & 1 << number != 0 {
                bytes.extend(value.to_ne_bytes());
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The instruction, stack and frame pointers, where each word holds its own index.
    fn pointers(host: Arch, words: u64, word_size: usize) -> Option<[u64; 3]> {
        let mut bytes = Vec::new();
        for index in 0..words {
            bytes.extend(&index.to_le_bytes()[..word_size]);
        }
        let registers = Registers::parse_for(host, &bytes)?;
        Some([
            registers.instruction_pointer(),
            registers.stack_pointer(),
            registers.frame_pointer(),
        ])
    }

    #[test]
    fn layouts_are_those_of_sys_reg_h() {
        assert_eq!(pointers(Arch::X86_64, 27, 8), Some([16, 19, 4]));
        assert_eq!(pointers(Arch::X86_64, 17, 4), Some([12, 15, 5]));
        assert_eq!(pointers(Arch::Arm64, 34, 8), Some([32, 31, 29]));
        assert_eq!(pointers(Arch::Arm64, 18, 4), None);
    }
}
