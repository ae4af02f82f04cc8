//! Registers by the names that the kernel's probes know, and where each calling convention puts parameters.

use base::Arch;

pub(crate) struct Registers {
    /// By DWARF number.
    names: &'static str,
    /// Those of the kernel's integer parameters, in order.
    parameters: &'static str,
    pub stack_pointer: &'static str,
    /// How far above the stack pointer further parameters lie, on entry.
    pub stack_parameters: i64,
    /// Whether a value of two words simply takes the next two registers.
    pub plain_pairs: bool,
}

impl Registers {
    #[rustfmt::skip]
    pub fn of(arch: Arch) -> Registers {
        let (names, parameters, stack_pointer, stack_parameters, plain_pairs) = match arch {
            Arch::X86_64 => ("ax dx cx bx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15", "di si dx cx r8 r9", "%sp", 8, true),
            Arch::I386 => ("ax cx dx bx sp bp si di", "ax dx cx", "%sp", 4, true),
            Arch::Arm64 => (
                "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 x23 x24 x25 x26 x27 x28 \
                 x29 lr sp",
                "x0 x1 x2 x3 x4 x5 x6 x7", "%sp", 0, true,
            ),
            Arch::Arm => ("r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 fp ip sp lr pc", "r0 r1 r2 r3", "%sp", 0, false),
            Arch::Ppc64 => (
                "gpr0 gpr1 gpr2 gpr3 gpr4 gpr5 gpr6 gpr7 gpr8 gpr9 gpr10 gpr11 gpr12 gpr13 gpr14 gpr15 gpr16 gpr17 gpr18 \
                 gpr19 gpr20 gpr21 gpr22 gpr23 gpr24 gpr25 gpr26 gpr27 gpr28 gpr29 gpr30 gpr31",
                "gpr3 gpr4 gpr5 gpr6 gpr7 gpr8 gpr9 gpr10", "%gpr1", 96, true,
            ),
            Arch::S390x => ("r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 r11 r12 r13 r14 r15", "r2 r3 r4 r5 r6", "%r15", 160, false),
            Arch::Riscv64 => (
                "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6",
                "a0 a1 a2 a3 a4 a5 a6 a7", "%sp", 0, true,
            ),
        };
        Registers { names, parameters, stack_pointer, stack_parameters, plain_pairs }
    }

    pub fn program_counter(arch: Arch) -> Option<&'static str> {
        match arch {
            Arch::X86_64 | Arch::I386 => Some("%ip"),
            Arch::Arm64 | Arch::Arm => Some("%pc"),
            Arch::Ppc64 => Some("%nip"),
            Arch::Riscv64 => Some("%epc"),
            Arch::S390x => None,
        }
    }

    /// `None` for a floating-point or vector register, which probes cannot read.
    pub fn by_number(&self, number: u16) -> Option<String> {
        self.names
            .split(' ')
            .nth(number.into())
            .map(|name| format!("%{name}"))
    }

    pub fn by_name(&self, name: &str) -> Option<String> {
        self.names
            .split(' ')
            .find(|known| *known == name)
            .map(|name| format!("%{name}"))
    }

    pub fn parameters(&self) -> Vec<String> {
        self.parameters
            .split(' ')
            .map(|name| format!("%{name}"))
            .collect()
    }
}
