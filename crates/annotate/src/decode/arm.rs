//! ARM and Thumb: their branches, and the constants that they keep among their code.

use std::collections::BTreeMap;

use super::{Decoded, Machine};
use crate::Flow;

const CONDITIONS: [&str; 16] = [
    "", "eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le", "al",
];

/// Whether `mnemonic` is `stem`, with any condition and width.
fn is(mnemonic: &str, stem: &str) -> bool {
    let plain = mnemonic.strip_suffix(".w").unwrap_or(mnemonic);
    plain
        .strip_prefix(stem)
        .is_some_and(|condition| CONDITIONS.contains(&condition))
}

/// `#0x10` or `#8`.
fn immediate(operand: &str) -> Option<u64> {
    let digits = operand.trim().strip_prefix('#')?;
    digits
        .strip_prefix("0x")
        .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16))
        .ok()
}

pub(super) fn classify(decoded: &mut Decoded) {
    let (operands, is_any) = (&decoded.operands, |stems: &[&str]| {
        stems.iter().any(|it| is(&decoded.mnemonic, it))
    });
    let is_branch = is_any(&["b", "bl", "bx", "blx", "cbz", "cbnz", "tbb", "tbh"]);
    let target = operands
        .rsplit(',')
        .next()
        .and_then(immediate)
        .filter(|_| is_branch);
    let sets_pc = operands.starts_with("pc,") || operands.ends_with("pc}");
    decoded.flow = match operands.as_str() {
        _ if is_any(&["bl", "blx"]) => Flow::Call,
        "lr" if is_branch => Flow::Return,
        "pc, lr" => Flow::Return,
        _ if sets_pc && (is_any(&["pop", "ldm"]) || operands.starts_with("pc, [sp]")) => {
            Flow::Return
        }
        _ if is_branch || operands.starts_with("pc,") => Flow::Jump,
        _ => decoded.flow,
    };
    target
        .into_iter()
        .for_each(|target| decoded.branch_to(target));
}

/// The constants that the instructions so far have loaded from further on. They are found by their use, since a boot
/// image or a stripped binary has no symbols to mark them, and in Thumb one could swallow the next instruction.
#[derive(Default)]
pub(super) struct Constants {
    sizes: BTreeMap<usize, usize>,
    /// The last constant that a register was compared with: before a table of branches, its highest index.
    compared: Option<u64>,
}

impl Constants {
    pub fn data_at(&self, offset: usize, rest: &[u8]) -> Option<Decoded> {
        let bytes = rest.get(..*self.sizes.get(&offset)?)?;
        let value = bytes
            .iter()
            .rev()
            .fold(0, |value, byte| value << 8 | u32::from(*byte));
        let (name, width) = (
            if bytes.len() == 4 { ".word" } else { ".short" },
            2 + 2 * bytes.len(),
        );
        Some(Decoded {
            flow: Flow::Data,
            ..Decoded::plain(offset, bytes.len(), name, format!("{value:#0width$x}"))
        })
    }

    pub fn learn(&mut self, machine: Machine, decoded: &Decoded, address: u64, bytes: &[u8]) {
        if is(&decoded.mnemonic, "cmp") {
            self.compared = decoded.operands.rsplit(',').next().and_then(immediate);
        }
        let Some((registers, place)) = decoded.operands.split_once("[pc") else {
            return;
        };
        if is(&decoded.mnemonic, "tbb") || is(&decoded.mnemonic, "tbh") {
            let entry_size = if is(&decoded.mnemonic, "tbb") { 1 } else { 2 };
            return self.learn_table(decoded.offset + decoded.len, entry_size, bytes);
        }
        let words = match &decoded.mnemonic {
            load if is(load, "ldrd") || is(load, "vldr") && registers.starts_with('d') => 2,
            load if is(load, "ldr") || is(load, "vldr") => 1,
            _ => return,
        };
        let distance = place
            .strip_suffix(']')
            .and_then(|it| it.strip_prefix(',').map_or(Some(0), immediate));
        let counter = if machine.thumb {
            4 - (address % 4) as usize
        } else {
            8
        };
        if let Some(distance) = distance.and_then(|distance| u16::try_from(distance).ok()) {
            let start = decoded.offset + counter + usize::from(distance);
            self.sizes
                .extend((0..words).map(|word| (start + 4 * word, 4)));
        }
    }

    /// A table of branch distances ends at the nearest code that it leads to, at the latest.
    fn learn_table(&mut self, start: usize, entry_size: usize, bytes: &[u8]) {
        let entries = self
            .compared
            .and_then(|highest| u16::try_from(highest).ok())
            .unwrap_or(u16::MAX);
        let (mut next, mut end) = (start, start + (usize::from(entries) + 1) * entry_size);
        while let Some(entry) = bytes.get(next..next + entry_size).filter(|_| next < end) {
            let target = start
                + 2 * entry
                    .iter()
                    .rev()
                    .fold(0, |value, byte| value << 8 | usize::from(*byte));
            next += entry_size;
            // The last byte may be padding.
            end = if target < next { next } else { end.min(target) };
        }
        self.sizes
            .extend((start..next).step_by(2).map(|offset| (offset, 2)));
    }
}
