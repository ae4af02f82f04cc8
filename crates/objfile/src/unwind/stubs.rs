//! Rules for code that often has no table, and is known by its instructions: signal returns and PLT
//! stubs.

use base::Arch;

use super::registers::{Abi, Slot};
use super::rule::{Cfa, FrameKind, Rule, Saved};

/// The instructions that return from a signal handler, and where the kernel's signal frame holds
/// the registers.
struct SignalReturn {
    arch: Arch,
    code: &'static [u8],
    /// Offsets from the stack pointer.
    pc: i64,
    first_register: i64,
    registers: Order,
}

/// The registers of a signal frame, in the order in which they lie there.
enum Order {
    Counting(std::ops::Range<Slot>),
    Listed(&'static [Slot]),
}

const I386_ORDER: Order = Order::Listed(&[7, 6, 5, 4, 3, 2, 1, 0]);

const SIGNAL_RETURNS: [SignalReturn; 7] = [
    // mov $15, %rax; syscall
    SignalReturn {
        arch: Arch::X86_64,
        code: b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
        pc: 168,
        first_register: 40,
        registers: Order::Listed(&[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7]),
    },
    // pop %eax; mov $119, %eax; int $0x80
    SignalReturn {
        arch: Arch::I386,
        code: b"\x58\xb8\x77\0\0\0\xcd\x80",
        pc: 60,
        first_register: 20,
        registers: I386_ORDER,
    },
    // mov $173, %eax; int $0x80
    SignalReturn {
        arch: Arch::I386,
        code: b"\xb8\xad\0\0\0\xcd\x80",
        pc: 216,
        first_register: 176,
        registers: I386_ORDER,
    },
    // mov x8, #139; svc #0
    SignalReturn {
        arch: Arch::Arm64,
        code: b"\x68\x11\x80\xd2\x01\0\0\xd4",
        pc: 568,
        first_register: 312,
        registers: Order::Counting(0..32),
    },
    // li a7, 139; ecall
    SignalReturn {
        arch: Arch::Riscv64,
        code: b"\x93\x08\xb0\x08\x73\0\0\0",
        pc: 304,
        first_register: 312,
        registers: Order::Counting(1..32),
    },
    // svc 119, and svc 173
    SignalReturn {
        arch: Arch::S390x,
        code: b"\x0a\x77",
        pc: 184,
        first_register: 192,
        registers: Order::Counting(0..16),
    },
    SignalReturn {
        arch: Arch::S390x,
        code: b"\x0a\xad",
        pc: 344,
        first_register: 352,
        registers: Order::Counting(0..16),
    },
];

/// The rule at `address`, if a signal handler returns to the byte after it or it lies in such code.
pub(super) fn signal_return<'a>(
    arch: Arch,
    address: u64,
    code_at: impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<Rule> {
    let found = SIGNAL_RETURNS.iter().find(|known| {
        known.arch == arch
            && possible_starts(arch, address)
                .filter_map(&code_at)
                .any(|code| code.starts_with(known.code))
    })?;
    let slots = match &found.registers {
        Order::Counting(range) => range.clone().collect(),
        Order::Listed(slots) => slots.to_vec(),
    };
    let places = (found.first_register..)
        .step_by(arch.traits().word_size)
        .map(Saved::At);
    Some(Rule {
        cfa: Cfa::Register(Abi::of(arch).stack_pointer, 0),
        return_address: Saved::At(found.pc),
        registers: slots.into_iter().zip(places).collect(),
        kind: FrameKind::Signal,
    })
}

/// Where the code of a signal return that `address` belongs to could start.
fn possible_starts(arch: Arch, address: u64) -> impl Iterator<Item = u64> {
    let alignment = match arch {
        Arch::X86_64 | Arch::I386 => 1,
        Arch::Arm64 => 4,
        _ => 2,
    };
    // Where instructions differ in length, the bytes before this one may be the middle of anything.
    let look_back = match arch {
        Arch::Arm64 | Arch::Riscv64 => 4,
        _ => 0,
    };
    let starts = address.saturating_sub(look_back)..=address.saturating_add(1);
    starts.filter(move |start| start % alignment == 0)
}

/// The rule at `offset` in a PLT section.
pub(super) fn plt(arch: Arch, section: &[u8], offset: usize) -> Rule {
    let abi = Abi::of(arch);
    if let Some(rule) = Rule::link_register(arch) {
        return Rule {
            kind: FrameKind::Call,
            ..rule
        };
    }
    // Lazy binding pushes the entry's number, jumps to the head of the table, and pushes the
    // library's handle there.
    let after_push_of_handle = matches!(
        offset.checked_sub(6).and_then(|at| section.get(at..)),
        Some([0xff, 0x35 | 0xb3, ..])
    );
    let pushed = match section.get(offset..) {
        _ if after_push_of_handle => 2,
        Some([0xe9, ..] | [0xf2, 0xe9, ..] | [0xff, 0x35 | 0xb3, ..]) => 1,
        _ => 0,
    };
    let word = arch.traits().word_size as i64;
    Rule::new(
        Cfa::Register(abi.stack_pointer, (pushed + 1) * word),
        Saved::At(-word),
        [],
    )
}
