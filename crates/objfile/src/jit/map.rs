//! `/tmp/perf-PID.map`: lines of `START SIZE NAME`, in hexadecimal.

use base::RuntimeAddress;
use base::file::Bytes;
use base::text::counted;
use bstr::ByteSlice;

use super::{JitCode, JitFunction, MOST_FUNCTIONS};

/// How long the growth of a file may go unnoticed.
const WATCH_NANOSECONDS: u64 = 100_000_000;

impl JitCode {
    /// The file has no times. `growth` dates its lines: it holds the file's length at some times, in order.
    pub fn parse_map(file: Bytes, growth: &[(u64, u64)]) -> JitCode {
        let bytes = Bytes::from(base::text_file::decode(&file));
        let (mut functions, mut bad_lines, mut offset) = (Vec::new(), 0, 0);
        for line in bytes.lines_with_terminator() {
            let text = line.trim_ascii_end();
            match parse_line(text).filter(|_| functions.len() < MOST_FUNCTIONS) {
                Some((start, size, name)) => {
                    let end = offset + text.len();
                    let (start, since) = (RuntimeAddress(start), date(growth, end as u64));
                    functions.push(JitFunction {
                        start,
                        size,
                        since,
                        name: end - name.len()..end,
                        ..Default::default()
                    });
                }
                None => bad_lines += u64::from(!text.is_empty()),
            }
            offset += line.len();
        }
        let damage =
            (bad_lines > 0).then(|| format!("{} could not be read", counted(bad_lines, "line")));
        JitCode {
            read_up_to: file.len(),
            ..JitCode::new(bytes, None, functions, damage)
        }
    }
}

/// The earliest time at which the byte before `end` may have been written. New code runs at once, while the code
/// that it replaces has been dead for a while, so early is the safe side.
fn date(growth: &[(u64, u64)], end: u64) -> u64 {
    let (before, after) = growth.split_at(growth.partition_point(|(_, length)| *length < end));
    let noticed = after
        .first()
        .map_or(0, |(time, _)| time.saturating_sub(WATCH_NANOSECONDS));
    noticed.max(before.last().map_or(0, |(time, _)| *time))
}

fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (start, rest) = hexadecimal(line)?;
    let (size, name) = hexadecimal(rest)?;
    Some((start, size, name))
}

fn hexadecimal(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (number, rest) = text.split_at(text.find_byteset(b" \t")?);
    let digits = number.strip_prefix(b"0x").unwrap_or(number);
    Some((
        u64::from_str_radix(digits.to_str().ok()?, 16).ok()?,
        rest.trim_ascii_start(),
    ))
}
