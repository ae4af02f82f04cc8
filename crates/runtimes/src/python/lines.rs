//! A code object's table from instructions to source lines.

#[derive(Debug, Default)]
pub(super) struct LineTable {
    ranges: Vec<LineRange>,
}

/// Starts where the one before it ends.
#[derive(Debug)]
struct LineRange {
    /// In bytes of bytecode.
    end: u64,
    line: Option<u32>,
}

impl LineTable {
    /// The format of 3.10: pairs of a length and a change of line.
    pub fn from_pairs(table: &[u8], first_line: u32) -> LineTable {
        const NO_LINE: i8 = -128;
        let mut lines = LineTable::default();
        let mut line = first_line;
        for &[length, change] in table.as_chunks().0 {
            let change = change as i8;
            if change == NO_LINE {
                lines.push(length.into(), None);
            } else {
                line = line.wrapping_add_signed(change.into());
                lines.push(length.into(), Some(line));
            }
        }
        lines
    }

    /// The format from 3.11 on. Only the first byte of an entry has its top bit set.
    pub fn from_locations(table: &[u8], first_line: u32) -> LineTable {
        const NO_LINE: u8 = 15;
        let mut lines = LineTable::default();
        let mut line = first_line;
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let form = entry[0] >> 3 & 15;
            let length = 2 * (u64::from(entry[0] & 7) + 1);
            let change = match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            };
            line = line.wrapping_add_signed(change);
            lines.push(length, if form == NO_LINE { None } else { Some(line) });
        }
        lines
    }

    fn push(&mut self, length: u64, line: Option<u32>) {
        match self.ranges.last_mut() {
            Some(last) if last.line == line => last.end += length,
            last => {
                let end = last.map_or(0, |last| last.end) + length;
                self.ranges.push(LineRange { end, line });
            }
        }
    }

    pub fn line_at(&self, offset: u64) -> Option<u32> {
        let index = self.ranges.partition_point(|range| range.end <= offset);
        self.ranges.get(index)?.line.filter(|line| *line > 0)
    }
}

/// Six bits a byte, the lowest first, with the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (index, byte) in bytes.iter().take(5).enumerate() {
        value |= u32::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    let size = (value >> 1) as i32;
    if value & 1 == 1 { -size } else { size }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(table: &LineTable, units: u64) -> Vec<Option<u32>> {
        (0..units).map(|unit| table.line_at(2 * unit)).collect()
    }

    #[test]
    fn pairs_go_back_and_leave_instructions_without_a_line() {
        let table = LineTable::from_pairs(&[4, 1, 0, 127, 2, 3, 2, 0x80, 2, 0xfe], 10);
        assert_eq!(
            lines(&table, 6),
            [Some(11), Some(11), Some(141), None, Some(139), None]
        );
    }

    #[test]
    fn locations_of_every_form_move_the_line() {
        let short = [0x80, 0x11];
        let next_line = [0x80 | 11 << 3 | 1, 4, 8];
        let hundred_on = [0x80 | 13 << 3, 64 | 8, 3];
        let none = [0x80 | 15 << 3];
        let two_back = [0x80 | 14 << 3, 5, 0, 1, 1];
        let bytes = [&short[..], &next_line, &hundred_on, &none, &two_back].concat();
        let table = LineTable::from_locations(&bytes, 7);
        assert_eq!(
            lines(&table, 6),
            [Some(7), Some(8), Some(8), Some(108), None, Some(106)]
        );
    }
}
