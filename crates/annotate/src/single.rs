//! One instruction by itself, for listings of samples.

use symbols::{Object, Position};

use crate::Syntax;
use crate::decode::{Machine, decode};

/// Of any architecture.
const LONGEST_INSTRUCTION: u64 = 15;

pub struct SingleInstruction {
    pub bytes: Vec<u8>,
    pub text: String,
}

/// `None` where there is no code.
pub fn instruction_at(object: &Object, position: Position, time: u64) -> Option<SingleInstruction> {
    // The code may end before the longest instruction would.
    let code = (1..=LONGEST_INSTRUCTION).rev().find_map(|length| {
        let range = position..Position(position.0.checked_add(length)?);
        match object.running_code(range.clone(), time) {
            Some(running) => Some(running.code),
            None => object.code(range, time),
        }
    })?;
    let machine = Machine::new(code.arch?, code.endian, code.thumb);
    let decoded = decode(machine, Syntax::default(), &code.bytes, code.address.0).ok()?;
    let first = decoded.first()?;

    let mut text = format!("{} {}", first.mnemonic, first.operands);
    if let Some(target) = first.target {
        text += &format!("{target:#x}");
    }
    Some(SingleInstruction {
        bytes: code.bytes[..first.len].to_vec(),
        text: text.trim_end().into(),
    })
}
