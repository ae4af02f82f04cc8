//! The expected targets are objdump's.

use super::*;

const ADDRESS: u64 = 0x10000;

fn machine(arch: Arch, thumb: bool) -> Machine {
    Machine::new(arch, arch.traits().usual_endian, thumb)
}

fn bytes(hex: &str) -> Vec<u8> {
    let digits = hex.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

/// Its length and its text.
fn show(decoded: &Decoded) -> (usize, String) {
    let mut text = format!(
        "{:?} {} {}",
        decoded.flow, decoded.mnemonic, decoded.operands
    );
    if let Some(target) = decoded.target {
        text += &format!("<{target:x}>");
    }
    if let Some(reference) = decoded.reference {
        text += &format!(" # {reference:x}");
    }
    (decoded.len, text.trim().to_owned())
}

/// Each row has bytes in memory order, and what they are when the rows follow one another.
#[track_caller]
fn check(machine: Machine, syntax: Syntax, rows: &[(&str, &str)]) {
    let code: Vec<u8> = rows.iter().flat_map(|(hex, _)| bytes(hex)).collect();
    let found: Vec<_> = decode(machine, syntax, &code, ADDRESS)
        .unwrap()
        .iter()
        .map(show)
        .collect();
    let expected: Vec<_> = rows
        .iter()
        .map(|(hex, text)| (bytes(hex).len(), text.to_string()))
        .collect();
    assert_eq!(found, expected);
}

#[test]
fn x86_64() {
    let rows = [
        ("48 8b 0d 75 2e 00 00", "Next mov 0x2e75(%rip),%rcx # 12e7c"),
        ("66 0f 1f 44 00 00", "Next nopw 0x0(%rax,%rax,1)"),
        ("75 f1", "Jump jne <10000>"),
        ("e8 ec 00 00 00", "Call call <10100>"),
        ("ff 10", "Call call *(%rax)"),
        ("06", "Unknown .byte 0x06"),
        ("f0 48 0f b1 17", "Next lock cmpxchg %rdx,(%rdi)"),
        ("c3", "Return ret"),
        ("e8", "Unknown .byte 0xe8"),
    ];
    check(machine(Arch::X86_64, false), Syntax::Att, &rows);
    let rows = [
        ("48 8b 4c d8 10", "Next mov rcx,QWORD PTR [rax+rbx*8+0x10]"),
        ("eb f9", "Jump jmp <10000>"),
    ];
    check(machine(Arch::X86_64, false), Syntax::Intel, &rows);
}

#[test]
fn i386() {
    let rows = [
        ("40", "Next inc %eax"),
        ("8b 45 08", "Next mov 0x8(%ebp),%eax"),
        ("e2 fa", "Jump loop <10000>"),
    ];
    check(machine(Arch::I386, false), Syntax::Att, &rows);
}

#[test]
fn arm64() {
    let rows = [
        ("3f 23 03 d5", "Next paciasp"),
        ("3f 00 00 94", "Call bl <10100>"),
        ("c1 ff ff 54", "Jump b.ne <10000>"),
        ("40 00 00 b4", "Jump cbz x0, <10014>"),
        ("81 ff 1f 37", "Jump tbnz w1, #3, <10000>"),
        ("ff ff ff ff", "Unknown .byte 0xff,0xff,0xff,0xff"),
        ("20 00 3f d6", "Call blr x1"),
        ("c0 03 5f d6", "Return ret"),
    ];
    check(machine(Arch::Arm64, false), Syntax::Att, &rows);
}

#[test]
fn arm() {
    let rows = [
        ("0c 00 9f e5", "Next ldr r0, [pc, #0xc]"),
        ("3d 00 00 eb", "Call bl <10100>"),
        ("fc ff ff 9a", "Jump bls <10000>"),
        ("1e ff 2f 01", "Return bxeq lr"),
        ("10 80 bd e8", "Return pop {r4, pc}"),
        ("00 00 00 ea", "Data .word 0xea000000"),
    ];
    check(machine(Arch::Arm, false), Syntax::Att, &rows);
}

#[test]
fn thumb_steps_over_its_constants() {
    let rows = [
        ("04 48", "Next ldr r0, [pc, #0x10]"),
        ("df e8 00 f0", "Jump tbb [pc, r0]"),
        ("01 05", "Data .short 0x0501"),
        ("08 bf", "Next it eq"),
        ("01 20", "Next moveq r0, #1"),
        ("00 f0 78 f8", "Call bl <10100>"),
        ("11 b1", "Jump cbz r1, <10018>"),
        ("10 bd", "Return pop {r4, pc}"),
        ("00 00 00 f0", "Data .word 0xf0000000"),
        ("70 47", "Return bx lr"),
    ];
    check(machine(Arch::Arm, true), Syntax::Att, &rows);
}

#[test]
fn a_thumb_table_is_no_longer_than_its_index_can_reach() {
    let rows = [
        ("01 28", "Next cmp r0, #1"),
        ("df e8 00 f0", "Jump tbb [pc, r0]"),
        ("40 50", "Data .short 0x5040"),
        ("70 47", "Return bx lr"),
    ];
    check(machine(Arch::Arm, true), Syntax::Att, &rows);
}

#[test]
fn ppc64le() {
    let rows = [
        ("a6 02 08 7c", "Next mflr r0"),
        ("fd 00 00 48", "Call bl <10100>"),
        ("f8 ff 9e 40", "Jump bne cr7,<10000>"),
        ("f4 ff 00 42", "Jump bdnz <10000>"),
        (
            "00 00 10 06 00 00 60 38",
            "Unknown .byte 0x00,0x00,0x10,0x06,0x00,0x00,0x60,0x38",
        ),
        ("21 04 80 4e", "Call bctrl"),
        ("20 00 80 4e", "Return blr"),
    ];
    check(machine(Arch::Ppc64, false), Syntax::Att, &rows);
}

#[test]
fn s390x() {
    let rows = [
        ("c0 e5 00 00 00 80", "Call brasl %r14,<10100>"),
        ("a7 74 ff fd", "Jump jne <10000>"),
        ("ec 28 ff fb 00 7c", "Jump cgije %r2,0,<10000>"),
        ("c0 10 00 00 00 08", "Next larl %r1,<10020>"),
        (
            "ed 00 00 00 00 ff",
            "Unknown .byte 0xed,0x00,0x00,0x00,0x00,0xff",
        ),
        ("07 fe", "Return br %r14"),
    ];
    check(machine(Arch::S390x, false), Syntax::Att, &rows);
}

#[test]
fn riscv64() {
    let rows = [
        ("97 10 00 00", "Next auipc ra,1"),
        ("e7 80 00 ff", "Call jalr ra,ra,-0x10 # 10ff0"),
        ("e3 1c b5 fe", "Jump bne a0,a1,<10000>"),
        ("75 d9", "Jump c.beqz a0,<10000>"),
        ("cd bf", "Jump c.j <10000>"),
        ("ef 00 00 0f", "Call jal <10100>"),
        ("0b 00 00 00", "Unknown .byte 0x0b,0x00,0x00,0x00"),
        ("82 80", "Return c.jr ra"),
    ];
    check(machine(Arch::Riscv64, false), Syntax::Att, &rows);
}

#[test]
fn any_bytes_are_covered_once() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 56) as u8
    };
    let all = [
        Arch::X86_64,
        Arch::I386,
        Arch::Arm64,
        Arch::Arm,
        Arch::Ppc64,
        Arch::S390x,
        Arch::Riscv64,
    ];
    for machine in all
        .map(|arch| machine(arch, false))
        .into_iter()
        .chain([machine(Arch::Arm, true)])
    {
        for (len, address) in [
            (0, 0),
            (1, 0),
            (3, 1),
            (40_001, ADDRESS),
            (4_003, u64::MAX - 2_000),
        ] {
            let code: Vec<u8> = (0..len).map(|_| random()).collect();
            let mut end = 0;
            for decoded in decode(machine, Syntax::Att, &code, address).unwrap() {
                assert!(
                    decoded.offset == end && decoded.len > 0,
                    "{machine:?}: {decoded:?} follows {end}"
                );
                end += decoded.len;
            }
            assert_eq!(end, len, "{machine:?}");
        }
    }
}
