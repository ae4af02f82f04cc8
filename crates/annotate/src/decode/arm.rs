//! ARM and Thumb: their branches, and the constants that they keep among their code.

use std::collections::BTreeMap;

use super::{Decoded, Machine};
use crate::Flow;

const CONDITIONS: [&str; 16] = [
    "", "eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le", "al",
];

impl Decoded {
    /// Whether the mnemonic is one of `stems`, with any condition and width.
    fn is_any(&self, stems: &[&str]) -> bool {
        let plain = self.mnemonic.strip_suffix(".w").unwrap_or(&self.mnemonic);
        stems
            .iter()
            .filter_map(|stem| plain.strip_prefix(stem))
            .any(|condition| CONDITIONS.contains(&condition))
    }

    /// The last operand, if that is a number.
    fn last_immediate(&self) -> Option<u64> {
        immediate(self.operands.rsplit(',').next()?)
    }
}

/// `#0x10` or `#8`.
fn immediate(operand: &str) -> Option<u64> {
    let digits = operand.trim().strip_prefix('#')?;
    match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => digits.parse().ok(),
    }
}

fn little_endian(bytes: &[u8]) -> u32 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, byte| value << 8 | u32::from(*byte))
}

pub(super) fn classify(decoded: &mut Decoded) {
    let operands = decoded.operands.as_str();
    let is_branch = decoded.is_any(&["b", "bl", "bx", "blx", "cbz", "cbnz", "tbb", "tbh"]);
    let writes_pc = operands.starts_with("pc,");
    let pops_pc = operands.starts_with("pc, [sp]")
        || (decoded.is_any(&["pop", "ldm"]) && (writes_pc || operands.ends_with("pc}")));

    if decoded.is_any(&["bl", "blx"]) {
        decoded.flow = Flow::Call;
    } else if pops_pc || operands == "pc, lr" || (is_branch && operands == "lr") {
        decoded.flow = Flow::Return;
    } else if is_branch || writes_pc {
        decoded.flow = Flow::Jump;
    }
    if is_branch && let Some(target) = decoded.last_immediate() {
        decoded.branch_to(target);
    }
}

/// The constants that the instructions so far have loaded from further on. They are found by their
/// use, since a boot image or a stripped binary has no symbols to mark them, and in Thumb one could
/// swallow the next instruction.
#[derive(Default)]
pub(super) struct Constants {
    /// By offset in the function.
    sizes: BTreeMap<usize, usize>,
    /// The last constant that a register was compared with: before a table of branches, its highest
    /// index.
    compared: Option<u64>,
}

impl Constants {
    pub fn data_at(&self, offset: usize, rest: &[u8]) -> Option<Decoded> {
        let bytes = rest.get(..*self.sizes.get(&offset)?)?;
        let (directive, value) = match bytes.len() {
            4 => (".word", format!("{:#010x}", little_endian(bytes))),
            _ => (".short", format!("{:#06x}", little_endian(bytes))),
        };
        Some(Decoded {
            flow: Flow::Data,
            ..Decoded::plain(offset, bytes.len(), directive, value)
        })
    }

    /// Notes what the instruction at `address` loads. `bytes` are those of the whole function.
    pub fn learn(&mut self, machine: Machine, decoded: &Decoded, address: u64, bytes: &[u8]) {
        if decoded.is_any(&["cmp"]) {
            self.compared = decoded.last_immediate();
        }
        let Some((registers, place)) = decoded.operands.split_once("[pc") else {
            return;
        };
        if decoded.is_any(&["tbb", "tbh"]) {
            let entry_size = if decoded.is_any(&["tbb"]) { 1 } else { 2 };
            return self.learn_table(decoded.offset + decoded.len, entry_size, bytes);
        }
        if !decoded.is_any(&["ldr", "ldrd", "vldr"]) {
            return;
        }
        let Some(distance) = distance_from_pc(place) else {
            return;
        };

        // The program counter reads as further on than the instruction, and in Thumb as aligned.
        let pc_ahead = if machine.thumb {
            4 - (address % 4) as usize
        } else {
            8
        };
        let start = decoded.offset + pc_ahead + usize::from(distance);
        self.sizes.insert(start, 4);
        if decoded.is_any(&["ldrd"]) || (decoded.is_any(&["vldr"]) && registers.starts_with('d')) {
            self.sizes.insert(start + 4, 4);
        }
    }

    /// A table of branch distances ends at the nearest code that it leads to, at the latest.
    fn learn_table(&mut self, start: usize, entry_size: usize, bytes: &[u8]) {
        let highest_index = self
            .compared
            .and_then(|highest| u16::try_from(highest).ok())
            .unwrap_or(u16::MAX);
        let mut end = start + (usize::from(highest_index) + 1) * entry_size;
        let mut next = start;
        while next < end
            && let Some(entry) = bytes.get(next..next + entry_size)
        {
            let target = start + 2 * little_endian(entry) as usize;
            next += entry_size;
            // The last byte may be padding.
            end = if target < next { next } else { end.min(target) };
        }
        for offset in (start..next).step_by(2) {
            self.sizes.insert(offset, 2);
        }
    }
}

/// From what follows `[pc` in an operand: `]` or `, #0x10]`.
fn distance_from_pc(rest: &str) -> Option<u16> {
    match rest.strip_suffix(']')?.strip_prefix(',') {
        Some(operand) => u16::try_from(immediate(operand)?).ok(),
        None => Some(0),
    }
}
