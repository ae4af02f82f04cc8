//! Cutting bytes into records, and finding the way back to them after damage.

use base::Endian;

use crate::RecordKind;
use crate::record::{HEADER_SIZE, parse_header};

/// Why a run of ordinary records ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The next record is not all there.
    NeedMore,
    /// A whole record of this kind and size follows that is compressed or has data behind it.
    Special(RecordKind, usize),
    /// What follows is no record.
    Garbage(RecordKind, usize),
}

/// The length of the run of ordinary records that `bytes` starts with.
pub(super) fn ordinary_run(bytes: &[u8], endian: Endian, at_end: bool) -> (usize, Stop) {
    let mut offset = 0;
    while let Some((kind, _, size)) = parse_header(&bytes[offset..], endian) {
        let after = bytes.get(offset + size..);
        if kind != RecordKind::SAMPLE || size <= HEADER_SIZE {
            match judge(kind, size, after, endian, at_end) {
                Some(stop) => return (offset, stop),
                None => debug_assert!(size >= HEADER_SIZE),
            }
        }
        if after.is_none() {
            break;
        }
        offset += size;
    }
    (offset, Stop::NeedMore)
}

fn judge(
    kind: RecordKind,
    size: usize,
    after: Option<&[u8]>,
    endian: Endian,
    at_end: bool,
) -> Option<Stop> {
    let garbage = Some(Stop::Garbage(kind, size));
    if size < HEADER_SIZE || kind.0 == 0 {
        return garbage;
    }
    if kind.name().is_none() && (kind.0 > 255 || !size.is_multiple_of(8)) {
        // Not what a newer perf would write. It passes as a record only if a known one or the end follows.
        return match after.map(|after| (after.is_empty(), parse_header(after, endian))) {
            Some((_, Some((next, _, size)))) => {
                garbage.filter(|_| next.name().is_none() || size < HEADER_SIZE)
            }
            Some((true, None)) if at_end => None,
            _ if at_end => garbage,
            _ => Some(Stop::NeedMore),
        };
    }
    let special = [
        RecordKind::COMPRESSED,
        RecordKind::COMPRESSED2,
        RecordKind::AUXTRACE,
        RecordKind::TRACING_DATA,
    ];
    (special.contains(&kind) && after.is_some()).then_some(Stop::Special(kind, size))
}

/// The first offset at which records seem to start again: `Ok`, or how far there are none before more bytes come.
pub(super) fn resynchronize(bytes: &[u8], endian: Endian, at_end: bool) -> Result<usize, usize> {
    // Four fit into a buffer at any size, and do not follow one another by chance.
    const RECORDS_IN_A_ROW: usize = 4;
    'candidates: for start in 0..bytes.len() {
        let mut offset = start;
        for _ in 0..RECORDS_IN_A_ROW {
            match bytes
                .get(offset..)
                .and_then(|rest| parse_header(rest, endian))
            {
                Some((kind, _, size)) if kind.name().is_some() && size >= HEADER_SIZE => {
                    offset += size
                }
                None if !at_end => return Err(start),
                None if offset == bytes.len() => break,
                _ => continue 'candidates,
            }
        }
        return Ok(start);
    }
    Err(bytes.len())
}
