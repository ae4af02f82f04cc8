use base::{Arch, Endian, LinkAddress, RuntimeAddress};

use super::exidx::Exidx;
use super::*;

const CODE: u64 = 0x1000;
const SP: u64 = 0x7000_0000;

/// An `.eh_frame` with one function at [`CODE`], whose rules are all in `instructions`.
fn tables(arch: Arch, return_column: u8, instructions: &[u8]) -> UnwindTables {
    let endian = arch.traits().usual_endian;
    let word = arch.traits().word_size;
    let entry = |id: u32, body: &[u8]| {
        [
            &endian.u32_bytes(4 + body.len() as u32),
            &endian.u32_bytes(id),
            body,
        ]
        .concat()
    };
    let common = entry(
        0,
        &[
            1,
            b'z',
            b'R',
            0,
            1,
            0x80 - word as u8,
            return_column,
            1,
            0x03,
        ],
    );
    let extent = [CODE as u32, 0x100]
        .map(|field| endian.u32_bytes(field))
        .concat();
    let function = entry(
        common.len() as u32 + 4,
        &[&extent, &[0][..], instructions].concat(),
    );
    UnwindTables::from_eh_frame(arch, endian, 0x2000, [common, function].concat().into())
}

fn registers(arch: Arch, values: &[(&str, u64)]) -> Registers {
    let names = arch.traits().registers;
    let value = |name: &&str| {
        values
            .iter()
            .find(|(given, _)| given == name)
            .map_or(0, |(_, value)| *value)
    };
    Registers::from_sample(arch, (1 << names.len()) - 1, names.iter().map(value)).unwrap()
}

/// The caller's address and stack pointer.
fn step(
    arch: Arch,
    rule: &Rule,
    registers: &mut Registers,
    words: &[u64],
) -> Result<(u64, u64), StepError> {
    let endian = arch.traits().usual_endian;
    let bytes: Vec<u8> = match arch.traits().word_size {
        4 => words
            .iter()
            .flat_map(|word| endian.u32_bytes(*word as u32))
            .collect(),
        _ => words
            .iter()
            .flat_map(|word| endian.u64_bytes(*word))
            .collect(),
    };
    let caller = rule.step(
        registers,
        &Stack {
            start: SP,
            bytes: &bytes,
            endian,
        },
    )?;
    Ok((caller.address.0, registers.stack_pointer()))
}

fn rule(arch: Arch, return_column: u8, instructions: &[u8]) -> Rule {
    tables(arch, return_column, instructions)
        .exact_rule_at(LinkAddress(CODE + 8))
        .unwrap()
}

#[test]
fn each_architecture_finds_a_saved_return_address() {
    // The stack pointer's name and number, the program counter's name, and the return address
    // column.
    for (arch, sp_name, sp, pc_name, column) in [
        (Arch::X86_64, "SP", 7, "IP", 16),
        (Arch::I386, "SP", 4, "IP", 8),
        (Arch::Arm64, "sp", 31, "pc", 30),
        (Arch::Arm, "sp", 13, "pc", 14),
        (Arch::Ppc64, "r1", 1, "nip", 65),
        (Arch::Riscv64, "sp", 2, "pc", 1),
    ] {
        let frame = 2 * arch.traits().word_size as u8;
        let rule = rule(arch, column, &[0x0c, sp, frame, 0x05, column, 1]);
        let start = registers(arch, &[(sp_name, SP), (pc_name, CODE)]);
        assert_eq!(
            step(arch, &rule, &mut start.clone(), &[0, 0x4444]),
            Ok((0x4444, SP + u64::from(frame))),
            "{arch}"
        );
        assert_eq!(
            step(arch, &rule, &mut start.clone(), &[0]),
            Err(StepError::StackExhausted),
            "{arch}"
        );
    }
}

#[test]
fn the_link_register_serves_only_the_innermost_frame() {
    let arch = Arch::S390x;
    let leaf = rule(arch, 14, &[0x0c, 15, 0xa0, 0x01]);
    let mut state = registers(arch, &[("R15", SP), ("PC", CODE), ("R14", 0x4444)]);
    assert_eq!(step(arch, &leaf, &mut state, &[]), Ok((0x4444, SP)));
    assert_eq!(
        step(arch, &leaf, &mut state, &[]),
        Err(StepError::Inconsistent)
    );
}

#[test]
fn s390x_finds_registers_in_floating_point_ones_but_not_its_stack_and_frame_pointers() {
    let arch = Arch::S390x;
    let rule = rule(
        arch,
        14,
        &[
            0x0c, 15, 0xc0, 0x02, 0x09, 14, 17, 0x09, 15, 16, 0x09, 11, 16,
        ],
    );
    let mut state = registers(
        arch,
        &[("R15", SP), ("PC", CODE), ("FP0", 1), ("FP2", 0x4444)],
    );
    assert_eq!(step(arch, &rule, &mut state, &[]), Ok((0x4444, SP + 160)));
    assert_eq!(state.read(11), Ok(SP + 160));
}

#[test]
fn an_authentication_code_is_removed() {
    let arch = Arch::Arm64;
    let signed = rule(arch, 30, &[0x0c, 31, 16, 0x2d, 0x05, 30, 1]);
    let mut state = registers(arch, &[("sp", SP), ("pc", CODE)]);
    assert_eq!(
        step(arch, &signed, &mut state, &[0, 0x002a_ffff_8000_4444]),
        Ok((0xffff_8000_4444, SP + 16))
    );
}

#[test]
fn an_undefined_return_address_ends_the_stack() {
    let mut state = registers(Arch::X86_64, &[("SP", SP), ("IP", CODE)]);
    let rule = rule(Arch::X86_64, 16, &[0x0c, 7, 8, 0x07, 16]);
    assert_eq!(
        step(Arch::X86_64, &rule, &mut state, &[1]),
        Err(StepError::Outermost)
    );
}

#[test]
fn the_expression_of_a_plt_depends_on_the_program_counter() {
    let arch = Arch::X86_64;
    let rule = rule(
        arch,
        16,
        &[
            0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22, 0x90, 1,
        ],
    );
    let at = |pc| {
        step(
            arch,
            &rule,
            &mut registers(arch, &[("SP", SP), ("IP", pc)]),
            &[0x4444, 0x5555],
        )
    };
    assert_eq!(
        [at(CODE + 6), at(CODE + 11)],
        [Ok((0x4444, SP + 8)), Ok((0x5555, SP + 16))]
    );
}

#[test]
fn a_popped_frame_pointer_keeps_its_value() {
    let arch = Arch::X86_64;
    let at_return = rule(arch, 16, &[0x0c, 7, 8, 0x90, 1, 0x86, 2]);
    let mut state = registers(arch, &[("SP", SP), ("IP", CODE), ("BP", SP + 8)]);
    let words = [0x4444, 0, 0x5555];
    assert_eq!(
        step(arch, &at_return, &mut state, &words),
        Ok((0x4444, SP + 8))
    );
    assert_eq!(
        step(
            arch,
            &Rule::frame_pointer(arch).unwrap(),
            &mut state,
            &words
        ),
        Ok((0x5555, SP + 24))
    );
}

#[test]
fn tables_take_over_after_an_arm64_frame_record() {
    let arch = Arch::Arm64;
    let words = [SP + 32, 0x4444, 1, 2, 0, 0x5555, 3, 4];
    let mut state = registers(arch, &[("sp", SP), ("pc", CODE), ("x29", SP)]);
    assert_eq!(
        step(
            arch,
            &Rule::frame_pointer(arch).unwrap(),
            &mut state,
            &words
        )
        .unwrap()
        .0,
        0x4444
    );
    let by_stack_pointer = rule(arch, 30, &[0x0c, 31, 32, 0x9d, 4, 0x9e, 3]);
    assert_eq!(
        step(arch, &by_stack_pointer, &mut state, &words),
        Ok((0x5555, SP + 64))
    );
}

#[test]
fn a_signal_return_is_known_by_its_instructions() {
    let code = b"\x68\x11\x80\xd2\x01\0\0\xd4";
    let at = |address| {
        stubs::signal_return(Arch::Arm64, address, |at| {
            code.get(at.checked_sub(CODE)? as usize..)
        })
    };
    assert_eq!(
        [CODE - 5, CODE - 1, CODE + 4, CODE + 8].map(|address| at(address).is_some()),
        [false, true, true, false]
    );
    let mut frame = [0; 576];
    frame[560..].copy_from_slice(&[0x9000u64, 0x4444].map(u64::to_le_bytes).concat());
    let mut state = registers(Arch::Arm64, &[("sp", SP), ("pc", CODE)]);
    let caller = at(CODE - 1).unwrap().step(
        &mut state,
        &Stack {
            start: SP,
            bytes: &frame,
            endian: Endian::Little,
        },
    );
    assert_eq!(
        (caller, state.stack_pointer()),
        (
            Ok(Caller {
                address: RuntimeAddress(0x4444),
                exact: true
            }),
            0x9000
        )
    );
}

#[test]
fn the_exception_index_of_arm() {
    let table = |address, words: &[u32]| Table {
        address,
        bytes: words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
            .into(),
    };
    let back = |distance: u32| distance.wrapping_neg() & 0x7fff_ffff;
    // At 0x1000: add sp, 8; pop {r4, lr}. At 0x1100, a long entry: mov sp, r7; vpop {d8}; pop {r7,
    // lr}. Then none.
    let index = table(
        0x2000,
        &[
            back(0x1000),
            0x8001_a8b0,
            back(0xf08),
            0xff4,
            back(0xe10),
            1,
        ],
    );
    let exidx = Exidx {
        endian: Endian::Little,
        index,
        long_entries: Some(table(0x3000, &[0x8101_97d0, 0x8408_b0b0])),
    };
    let unwind = |pc, words: &[u64]| {
        let mut state = registers(Arch::Arm, &[("sp", SP), ("pc", pc), ("r7", SP + 4)]);
        Some(step(Arch::Arm, &exidx.rule_at(pc)?, &mut state, words))
    };
    assert_eq!(
        unwind(0x1010, &[0, 0, 0, 0x4445]),
        Some(Ok((0x4444, SP + 16)))
    );
    assert_eq!(
        unwind(0x1110, &[0, 0, 0, 0, 0x5555]),
        Some(Ok((0x5554, SP + 20)))
    );
    assert_eq!([unwind(0xfff, &[]), unwind(0x1200, &[])], [None, None]);
    assert_eq!(exidx.function_at(0x1110), Some(0x1100..0x1200));
}
