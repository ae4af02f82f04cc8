//! Registers by the names that the kernel's probes know, and where each calling convention puts
//! parameters.

use base::Arch;

pub(crate) struct Registers {
    /// By DWARF number, separated by spaces.
    names: &'static str,
    /// Those of the kernel's integer parameters, in order.
    parameters: &'static str,
    /// `None` where probes cannot read it.
    pub program_counter: Option<&'static str>,
    pub stack_pointer: &'static str,
    /// How far above the stack pointer further parameters lie, on entry.
    pub stack_parameters: i64,
    /// Whether a value of two words simply takes the next two registers.
    pub plain_pairs: bool,
}

impl Registers {
    pub fn of(arch: Arch) -> Registers {
        match arch {
            Arch::X86_64 => Registers {
                names: "ax dx cx bx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15",
                parameters: "di si dx cx r8 r9",
                program_counter: Some("%ip"),
                stack_pointer: "%sp",
                stack_parameters: 8,
                plain_pairs: true,
            },
            Arch::I386 => Registers {
                names: "ax cx dx bx sp bp si di",
                parameters: "ax dx cx",
                program_counter: Some("%ip"),
                stack_pointer: "%sp",
                stack_parameters: 4,
                plain_pairs: true,
            },
            Arch::Arm64 => Registers {
                names: "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 \
                        x20 x21 x22 x23 x24 x25 x26 x27 x28 x29 lr sp",
                parameters: "x0 x1 x2 x3 x4 x5 x6 x7",
                program_counter: Some("%pc"),
                stack_pointer: "%sp",
                stack_parameters: 0,
                plain_pairs: true,
            },
            Arch::Arm => Registers {
                names: "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 fp ip sp lr pc",
                parameters: "r0 r1 r2 r3",
                program_counter: Some("%pc"),
                stack_pointer: "%sp",
                stack_parameters: 0,
                plain_pairs: false,
            },
            Arch::Ppc64 => Registers {
                names: "gpr0 gpr1 gpr2 gpr3 gpr4 gpr5 gpr6 gpr7 gpr8 gpr9 gpr10 gpr11 gpr12 \
                        gpr13 gpr14 gpr15 gpr16 gpr17 gpr18 gpr19 gpr20 gpr21 gpr22 gpr23 gpr24 \
                        gpr25 gpr26 gpr27 gpr28 gpr29 gpr30 gpr31",
                parameters: "gpr3 gpr4 gpr5 gpr6 gpr7 gpr8 gpr9 gpr10",
                program_counter: Some("%nip"),
                stack_pointer: "%gpr1",
                stack_parameters: 96,
                plain_pairs: true,
            },
            Arch::S390x => Registers {
                names: "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 r11 r12 r13 r14 r15",
                parameters: "r2 r3 r4 r5 r6",
                program_counter: None,
                stack_pointer: "%r15",
                stack_parameters: 160,
                plain_pairs: false,
            },
            Arch::Riscv64 => Registers {
                names: "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 \
                        s7 s8 s9 s10 s11 t3 t4 t5 t6",
                parameters: "a0 a1 a2 a3 a4 a5 a6 a7",
                program_counter: Some("%epc"),
                stack_pointer: "%sp",
                stack_parameters: 0,
                plain_pairs: true,
            },
        }
    }

    /// `None` for a floating-point or vector register, which probes cannot read.
    pub fn by_number(&self, number: u16) -> Option<String> {
        self.names.split(' ').nth(number.into()).map(as_fetch)
    }

    pub fn by_name(&self, name: &str) -> Option<String> {
        let known = self.names.split(' ').find(|known| *known == name);
        known.map(as_fetch)
    }

    pub fn parameters(&self) -> Vec<String> {
        self.parameters.split(' ').map(as_fetch).collect()
    }
}

fn as_fetch(name: &str) -> String {
    format!("%{name}")
}
