//! `/tmp/perf-PID.map`: lines of `START SIZE NAME`, in hexadecimal.

use base::RuntimeAddress;
use base::file::Bytes;

use bstr::ByteSlice;

use super::{JitCode, JitDamage, JitFunction, MAX_FUNCTIONS};

/// How long the growth of a file may go unnoticed.
const WATCH_NANOSECONDS: u64 = 100_000_000;

impl JitCode {
    /// The file has no times. `growth` dates its lines: it holds the file's length at some times,
    /// in order.
    pub fn parse_map(file: Bytes, growth: &[(u64, u64)]) -> JitCode {
        let bytes = Bytes::from(base::text_file::decode(&file));
        let mut functions = Vec::new();
        let mut bad_lines = 0;
        let mut offset = 0;
        for line in bytes.lines_with_terminator() {
            let text = line.trim_ascii_end();
            if functions.len() < MAX_FUNCTIONS
                && let Some(function) = parse_line(text, offset, growth)
            {
                functions.push(function);
            } else if !text.is_empty() {
                bad_lines += 1;
            }
            offset += line.len();
        }

        let damage = (bad_lines > 0).then_some(JitDamage::Lines { count: bad_lines });
        JitCode {
            read_up_to: file.len(),
            ..JitCode::new(bytes, None, functions, damage)
        }
    }
}

/// The earliest time at which the byte before `end` may have been written. New code runs at once,
/// while the code that it replaces has been dead for a while, so early is the safe side.
fn date(growth: &[(u64, u64)], end: u64) -> u64 {
    let (before, after) = growth.split_at(growth.partition_point(|(_, length)| *length < end));
    let noticed = after
        .first()
        .map_or(0, |(time, _)| time.saturating_sub(WATCH_NANOSECONDS));
    noticed.max(before.last().map_or(0, |(time, _)| *time))
}

/// `line` starts at `offset` of the file.
fn parse_line(line: &[u8], offset: usize, growth: &[(u64, u64)]) -> Option<JitFunction> {
    let (start, rest) = hexadecimal(line)?;
    let (size, name) = hexadecimal(rest)?;
    let end = offset + line.len();
    Some(JitFunction {
        start: RuntimeAddress(start),
        size,
        since: date(growth, end as u64),
        name: end - name.len()..end,
        ..JitFunction::default()
    })
}

/// The number that `text` starts with, and what follows the blanks after it.
fn hexadecimal(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (number, rest) = text.split_at(text.find_byteset(b" \t")?);
    let digits = number.strip_prefix(b"0x").unwrap_or(number);
    Some((
        u64::from_str_radix(digits.to_str().ok()?, 16).ok()?,
        rest.trim_ascii_start(),
    ))
}
