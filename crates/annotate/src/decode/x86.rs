//! x86-64 and i386, written as objdump writes them.

use iced_x86::{
    Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, IntelFormatter,
    MemorySizeOptions, Mnemonic, OpKind,
};

use super::{Decoded, Machine};
use crate::{Flow, Syntax};

pub(super) fn decode(machine: Machine, syntax: Syntax, bytes: &[u8], address: u64) -> Vec<Decoded> {
    let mut formatter = formatter(syntax);
    let bitness = 8 * machine.arch.traits().word_size as u32;
    // Kernels pad with prefixes that a CPU ignores but a strict decoder refuses.
    let options = DecoderOptions::NO_INVALID_CHECK;

    let mut all = Vec::new();
    let mut offset = 0;
    while offset < bytes.len() {
        let ip = address.wrapping_add(offset as u64);
        let instruction = Decoder::with_ip(bitness, &bytes[offset..], ip, options).decode();
        let decoded = if instruction.is_invalid() {
            Decoded::unknown(offset, &bytes[offset..=offset])
        } else {
            describe(&mut *formatter, &instruction, offset)
        };
        offset += decoded.len;
        all.push(decoded);
    }
    all
}

fn formatter(syntax: Syntax) -> Box<dyn Formatter> {
    let mut formatter: Box<dyn Formatter> = match syntax {
        Syntax::Att => Box::new(GasFormatter::new()),
        Syntax::Intel => Box::new(IntelFormatter::new()),
    };
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_add_leading_zero_to_hex_numbers(false);
    options.set_rip_relative_addresses(true);
    options.set_always_show_scale(true);
    options.set_show_zero_displacements(true);
    options.set_show_branch_size(false);
    if syntax == Syntax::Intel {
        options.set_memory_size_options(MemorySizeOptions::Always);
        options.set_uppercase_keywords(true);
    }
    formatter
}

fn describe(formatter: &mut dyn Formatter, instruction: &Instruction, offset: usize) -> Decoded {
    let mut decoded = Decoded::plain(offset, instruction.len(), "", String::new());
    formatter.format_mnemonic(instruction, &mut decoded.mnemonic);
    formatter.format_all_operands(instruction, &mut decoded.operands);
    // Asked to show a scale of 1, the formatter also leaves a comma where there is no index.
    decoded.operands = decoded.operands.replace(",)", ")");
    if decoded.mnemonic.ends_with("callq") || decoded.mnemonic.ends_with("jmpq") {
        decoded.mnemonic.pop();
    }
    let is_direct = matches!(
        instruction.op0_kind(),
        OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64
    );
    decoded.flow = match instruction.mnemonic() {
        Mnemonic::Call => Flow::Call,
        Mnemonic::Ret | Mnemonic::Retf | Mnemonic::Iretd | Mnemonic::Iretq | Mnemonic::Sysretq => {
            Flow::Return
        }
        Mnemonic::Jmp => Flow::Jump,
        _ if is_direct => Flow::Jump,
        _ => Flow::Next,
    };
    if is_direct {
        decoded.branch_to(instruction.near_branch_target());
    }
    if instruction.is_ip_rel_memory_operand() {
        decoded.reference = Some(instruction.ip_rel_memory_address());
    }
    decoded
}
