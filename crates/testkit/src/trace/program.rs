//! Small programs for x86-64 and arm64, and the path that they take.

use base::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// An index into the same program.
    Op(usize),
    Address(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Add,
    /// As long as a jump, for which a kernel may exchange it.
    Nop,
    JumpIf(Target),
    Jump(Target),
    Call(Target),
    /// Through a register.
    CallIndirect(Target),
    Return,
}

/// One instruction that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub address: u64,
    pub op: Op,
    /// The address of the instruction that follows it in memory.
    pub end: u64,
    /// The address of the instruction that ran after it.
    pub next: u64,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub arch: Arch,
    pub start: u64,
    pub ops: Vec<Op>,
}

/// Where the outermost function returns to.
const CALLER: u64 = 0x1000;

impl Program {
    /// Functions that loop and call each other, the first of them without end.
    pub fn busy(arch: Arch, start: u64) -> Program {
        use Target::Op as At;
        #[rustfmt::skip]
        let ops = vec![
            Op::Add, Op::Call(At(6)), Op::JumpIf(At(0)), Op::CallIndirect(At(12)), Op::Add, Op::Jump(At(0)),
            Op::Add, Op::JumpIf(At(10)), Op::Call(At(12)), Op::Add, Op::JumpIf(At(6)), Op::Return,
            Op::Nop, Op::Add, Op::JumpIf(At(13)), Op::Return,
        ];
        Program { arch, start, ops }
    }

    /// The ops at which the functions of [`Program::busy`] start.
    pub const BUSY_FUNCTIONS: [(usize, &str); 3] = [(0, "outer"), (6, "middle"), (12, "inner")];

    fn size_of(&self, op: Op) -> u64 {
        match op {
            _ if self.arch == Arch::Arm64 => 4,
            Op::Return => 1,
            Op::CallIndirect(_) => 2,
            Op::Add => 3,
            Op::Nop | Op::Jump(_) | Op::Call(_) => 5,
            Op::JumpIf(_) => 6,
        }
    }

    pub fn address(&self, index: usize) -> u64 {
        let before = self.ops[..index].iter().map(|op| self.size_of(*op));
        self.start + before.sum::<u64>()
    }

    fn resolve(&self, target: Target) -> u64 {
        match target {
            Target::Op(index) => self.address(index),
            Target::Address(address) => address,
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        (0..self.ops.len())
            .flat_map(|index| self.bytes_of(index))
            .collect()
    }

    pub fn bytes_of(&self, index: usize) -> Vec<u8> {
        if self.arch == Arch::Arm64 {
            return self.arm64_word(index).to_le_bytes().into();
        }
        let branch = |opcode: &[u8], target| {
            let distance = self.resolve(target).wrapping_sub(self.address(index + 1));
            [opcode, &(distance as u32).to_le_bytes()].concat()
        };
        match self.ops[index] {
            Op::Add => vec![0x48, 0xff, 0xc0],
            Op::Nop => vec![0x0f, 0x1f, 0x44, 0, 0],
            Op::JumpIf(target) => branch(&[0x0f, 0x85], target),
            Op::Jump(target) => branch(&[0xe9], target),
            Op::Call(target) => branch(&[0xe8], target),
            Op::CallIndirect(_) => vec![0xff, 0xd0],
            Op::Return => vec![0xc3],
        }
    }

    fn arm64_word(&self, index: usize) -> u32 {
        let words = |target| (self.resolve(target).wrapping_sub(self.address(index)) >> 2) as u32;
        match self.ops[index] {
            Op::Add => 0x9100_0400,
            Op::Nop => 0xd503_201f,
            Op::JumpIf(target) => 0x5400_0001 | (words(target) & 0x7_ffff) << 5,
            Op::Jump(target) => 0x1400_0000 | words(target) & 0x3ff_ffff,
            Op::Call(target) => 0x9400_0000 | words(target) & 0x3ff_ffff,
            Op::CallIndirect(_) => 0xd63f_0000,
            Op::Return => 0xd65f_03c0,
        }
    }
}

/// Runs the first program until it returns, for at most `limit` instructions. `seed` decides the
/// conditions.
pub fn run(programs: &[&Program], mut seed: u64, limit: usize) -> Vec<Step> {
    let mut by_address = std::collections::HashMap::new();
    for program in programs {
        for (index, op) in program.ops.iter().enumerate() {
            let target = match *op {
                Op::JumpIf(target)
                | Op::Jump(target)
                | Op::Call(target)
                | Op::CallIndirect(target) => program.resolve(target),
                _ => 0,
            };
            let step = Step {
                address: program.address(index),
                op: *op,
                end: program.address(index + 1),
                next: target,
            };
            by_address.insert(step.address, step);
        }
    }

    let mut path = Vec::new();
    let mut returns = Vec::new();
    let mut address = programs[0].start;
    while address != CALLER && path.len() < limit {
        let mut step = by_address[&address];
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        match step.op {
            Op::Add | Op::Nop => step.next = step.end,
            Op::JumpIf(_) if seed >> 63 == 0 => step.next = step.end,
            Op::JumpIf(_) | Op::Jump(_) => {}
            Op::Call(_) | Op::CallIndirect(_) => returns.push(step.end),
            Op::Return => step.next = returns.pop().unwrap_or(CALLER),
        }
        address = step.next;
        path.push(step);
    }
    path
}
