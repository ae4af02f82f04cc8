//! The table of architectures.

use crate::Endian;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    X86_64,
    I386,
    Arm64,
    Arm,
    Ppc64,
    S390x,
    Riscv64,
}

/// One row of the table.
#[derive(Debug)]
pub struct ArchTraits {
    pub arch: Arch,
    pub name: &'static str,
    /// What `uname -m` starts with.
    uname_prefixes: &'static [&'static str],
    pub elf_machine: u16,
    pub word_size: usize,
    /// The byte order that distributions use; a recording or an ELF file knows better.
    pub usual_endian: Endian,
    /// Bit 0 of a function's address selects Thumb code, and is no part of the address.
    pub thumb_bit: bool,
    /// `st_other` holds the distance from a function's global entry to its local one.
    pub local_entry: bool,
    /// The bits of a user return address that remain when a pointer-authentication code is removed.
    pub user_address_mask: u64,
    /// The names of the bits of `sample_regs_user` and `sample_regs_intr`.
    pub registers: &'static [&'static str],
}

const X86_REGISTERS: [&str; 24] = [
    "AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP", "FLAGS", "CS", "SS", "DS", "ES", "FS",
    "GS", "R8", "R9", "R10", "R11", "R12", "R13", "R14", "R15",
];

const PLAIN_64_BIT: ArchTraits = ArchTraits {
    arch: Arch::X86_64,
    name: "x86_64",
    uname_prefixes: &["x86_64", "amd64"],
    elf_machine: 62,
    word_size: 8,
    usual_endian: Endian::Little,
    thumb_bit: false,
    local_entry: false,
    user_address_mask: u64::MAX,
    registers: &X86_REGISTERS,
};

#[rustfmt::skip]
static TABLE: [ArchTraits; 7] = [
    PLAIN_64_BIT,
    ArchTraits {
        arch: Arch::I386,
        name: "i386",
        uname_prefixes: &["i386", "i486", "i586", "i686"],
        elf_machine: 3,
        word_size: 4,
        registers: X86_REGISTERS.split_at(16).0,
        ..PLAIN_64_BIT
    },
    ArchTraits {
        arch: Arch::Arm64,
        name: "arm64",
        uname_prefixes: &["aarch64", "arm64"],
        elf_machine: 183,
        user_address_mask: (1 << 48) - 1,
        registers: &[
            "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
            "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25",
            "x26", "x27", "x28", "x29", "lr", "sp", "pc",
        ],
        ..PLAIN_64_BIT
    },
    ArchTraits {
        arch: Arch::Arm,
        name: "arm",
        uname_prefixes: &["arm"],
        elf_machine: 40,
        word_size: 4,
        thumb_bit: true,
        registers: &[
            "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "fp", "ip", "sp",
            "lr", "pc",
        ],
        ..PLAIN_64_BIT
    },
    ArchTraits {
        arch: Arch::Ppc64,
        name: "ppc64le",
        uname_prefixes: &["ppc64"],
        elf_machine: 21,
        local_entry: true,
        registers: &[
            "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13",
            "r14", "r15", "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25",
            "r26", "r27", "r28", "r29", "r30", "r31", "nip", "msr", "orig_r3", "ctr", "link", "xer",
            "ccr", "softe", "trap", "dar", "dsisr", "sier", "mmcra",
        ],
        ..PLAIN_64_BIT
    },
    ArchTraits {
        arch: Arch::S390x,
        name: "s390x",
        uname_prefixes: &["s390"],
        elf_machine: 22,
        usual_endian: Endian::Big,
        registers: &[
            "R0", "R1", "R2", "R3", "R4", "R5", "R6", "R7", "R8", "R9", "R10", "R11", "R12", "R13",
            "R14", "R15", "FP0", "FP1", "FP2", "FP3", "FP4", "FP5", "FP6", "FP7", "FP8", "FP9",
            "FP10", "FP11", "FP12", "FP13", "FP14", "FP15", "MASK", "PC",
        ],
        ..PLAIN_64_BIT
    },
    ArchTraits {
        arch: Arch::Riscv64,
        name: "riscv64",
        uname_prefixes: &["riscv64"],
        elf_machine: 243,
        registers: &[
            "pc", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3",
            "a4", "a5", "a6", "a7", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11",
            "t3", "t4", "t5", "t6",
        ],
        ..PLAIN_64_BIT
    },
];

impl Arch {
    pub fn traits(self) -> &'static ArchTraits {
        &TABLE[self as usize]
    }

    /// From the output of `uname -m`, which is what a recording stores.
    pub fn from_uname(machine: &[u8]) -> Option<Arch> {
        for row in &TABLE {
            let mut prefixes = row.uname_prefixes.iter();
            if prefixes.any(|prefix| machine.starts_with(prefix.as_bytes())) {
                return Some(row.arch);
            }
        }
        None
    }

    pub fn from_elf_machine(machine: u16) -> Option<Arch> {
        TABLE
            .iter()
            .find(|row| row.elf_machine == machine)
            .map(|row| row.arch)
    }

    /// The architecture of 32-bit programs on a kernel of this one.
    pub fn compat(self) -> Arch {
        match self {
            Arch::X86_64 => Arch::I386,
            Arch::Arm64 => Arch::Arm,
            other => other,
        }
    }
}

impl std::fmt::Display for Arch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.traits().name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_in_the_order_of_the_enum() {
        assert!(TABLE.iter().all(|row| row.arch.traits().name == row.name));
    }

    #[test]
    fn uname_spellings() {
        assert_eq!(Arch::from_uname(b"armv7l"), Some(Arch::Arm));
        assert_eq!(Arch::from_uname(b"arm64"), Some(Arch::Arm64));
        assert_eq!(Arch::from_uname(b"i686"), Some(Arch::I386));
        assert_eq!(Arch::from_uname(b"mips"), None);
    }
}
