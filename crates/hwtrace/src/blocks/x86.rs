//! The x86 instructions that a trace notes.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

use super::{Exit, Instruction};
use crate::listener::BranchKind;

/// `None` where the bytes are too few, or no instruction.
pub(super) fn decode(code: &[u8], address: u64, bits: u8) -> Option<Instruction> {
    let decoded = Decoder::with_ip(bits.into(), code, address, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return None;
    }
    let is_direct = matches!(
        decoded.op0_kind(),
        OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64
    );
    let exit = match decoded.mnemonic() {
        Mnemonic::Jmp if is_direct => Exit::Direct(BranchKind::Jump),
        Mnemonic::Call if is_direct => Exit::Direct(BranchKind::Call),
        // Its operand is where an abort leads, and the trace tells of that.
        Mnemonic::Xbegin => Exit::Continues,
        _ if is_direct => Exit::Direct(BranchKind::ConditionalJump),
        Mnemonic::Jmp => Exit::Indirect(BranchKind::Jump),
        Mnemonic::Call => Exit::Indirect(BranchKind::Call),
        Mnemonic::Ret => Exit::Indirect(BranchKind::Return),
        Mnemonic::Syscall | Mnemonic::Sysenter => Exit::Indirect(BranchKind::SystemCall),
        Mnemonic::Sysret | Mnemonic::Sysretq | Mnemonic::Sysexit | Mnemonic::Sysexitq => {
            Exit::Indirect(BranchKind::SystemReturn)
        }
        Mnemonic::Int | Mnemonic::Int1 | Mnemonic::Int3 => {
            Exit::Indirect(BranchKind::SoftwareInterrupt)
        }
        Mnemonic::Iret
        | Mnemonic::Iretd
        | Mnemonic::Iretq
        | Mnemonic::Retf
        | Mnemonic::Uiret
        | Mnemonic::Erets
        | Mnemonic::Eretu => Exit::Indirect(BranchKind::InterruptReturn),
        Mnemonic::Vmlaunch | Mnemonic::Vmresume => Exit::Indirect(BranchKind::VmEntry),
        _ => Exit::Continues,
    };
    Some(Instruction {
        length: decoded.len() as u8,
        exit,
        target: decoded.near_branch_target(),
    })
}
