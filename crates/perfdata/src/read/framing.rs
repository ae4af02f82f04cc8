//! Cutting bytes into records, and finding the way back to them after damage.

use base::Endian;

use super::sample_size::SampleSizes;
use crate::record::{HEADER_SIZE, RecordHeader};
use crate::{Record, RecordKind};

/// This many records fit into a buffer at any size, and do not follow one another by chance.
const RECORDS_IN_A_ROW: usize = 4;

/// The ordinary records at the start of some bytes.
pub(super) struct Run {
    pub len: usize,
    /// Whether there is a sample among them whose size may not fit its event.
    pub has_misfit: bool,
    pub stop: Stop,
}

/// Why a run of ordinary records ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The next record is not all there.
    NeedMore,
    /// A whole COMPRESSED or COMPRESSED2 record follows.
    Compressed(RecordHeader),
    /// A whole record follows, and then data that its size does not count.
    WithData(RecordHeader),
    /// What follows is no record.
    Garbage(RecordHeader),
}

/// `at_end` says that no more bytes will come. Samples are checked only where `sizes` is given.
pub(super) fn ordinary_run(
    bytes: &[u8],
    endian: Endian,
    at_end: bool,
    sizes: Option<&SampleSizes>,
) -> Run {
    let mut run = Run {
        len: 0,
        has_misfit: false,
        stop: Stop::NeedMore,
    };
    let mut rest = bytes;
    while let Some(header) = RecordHeader::parse(rest, endian) {
        let is_sample = header.kind == RecordKind::SAMPLE;
        if (!is_sample || header.size < HEADER_SIZE)
            && let Some(stop) = stop_at(header, rest, endian, at_end)
        {
            run.stop = stop;
            break;
        }
        let Some(whole) = rest.split_off(..header.size) else {
            break;
        };
        if is_sample && let Some(sizes) = sizes {
            run.has_misfit |= !sizes.is_exact(&Record::new(header, whole, endian));
        }
    }
    run.len = bytes.len() - rest.len();
    run
}

/// `None` where `bytes`, which start with `header`, start with an ordinary record.
fn stop_at(header: RecordHeader, bytes: &[u8], endian: Endian, at_end: bool) -> Option<Stop> {
    if header.size < HEADER_SIZE || header.kind.0 == 0 {
        return Some(Stop::Garbage(header));
    }
    let is_whole = header.size <= bytes.len();
    match header.kind {
        RecordKind::COMPRESSED | RecordKind::COMPRESSED2 if is_whole => {
            Some(Stop::Compressed(header))
        }
        RecordKind::AUXTRACE | RecordKind::TRACING_DATA if is_whole => Some(Stop::WithData(header)),
        _ if is_familiar(header) || could_be_from_newer_perf(header) => None,
        _ => match judge_stranger(header, bytes, endian, at_end) {
            Verdict::Records => None,
            Verdict::Garbage => Some(Stop::Garbage(header)),
            Verdict::NeedMore => Some(Stop::NeedMore),
        },
    }
}

/// Of a kind that the kernel, perf or simpleperf is known to write.
fn is_familiar(header: RecordHeader) -> bool {
    let kind = header.kind;
    header.size >= HEADER_SIZE && (kind.name().is_some() || kind.is_from_simpleperf())
}

fn could_be_from_newer_perf(header: RecordHeader) -> bool {
    header.kind.0 <= 255 && header.size.is_multiple_of(8)
}

/// Whether another tool might have written it. A hole that is filled with a pattern would also read
/// as one record after another, but each with two equal halves.
fn could_be_from_another_tool(header: RecordHeader) -> bool {
    if header.size < HEADER_SIZE || header.kind.0 == 0 {
        return false;
    }
    let halves = [header.kind.0 as u16, (header.kind.0 >> 16) as u16];
    let is_pattern = halves.contains(&header.misc) && halves.contains(&(header.size as u16));
    header.kind.0 <= 0xffff || (header.size.is_multiple_of(8) && !is_pattern)
}

enum Verdict {
    Records,
    Garbage,
    NeedMore,
}

/// Whether a header of an unknown kind starts a record is told by what follows it: a familiar
/// record, the end, or more of the same sort.
fn judge_stranger(first: RecordHeader, bytes: &[u8], endian: Endian, at_end: bool) -> Verdict {
    let mut offset = first.size;
    for _ in 0..RECORDS_IN_A_ROW {
        let Some(next) = header_at(bytes, offset, endian) else {
            return match at_end {
                false => Verdict::NeedMore,
                true if offset == bytes.len() => Verdict::Records,
                true => Verdict::Garbage,
            };
        };
        if is_familiar(next) {
            return Verdict::Records;
        }
        if !could_be_from_another_tool(first) || !could_be_from_another_tool(next) {
            return Verdict::Garbage;
        }
        offset += next.size;
    }
    Verdict::Records
}

fn header_at(bytes: &[u8], offset: usize, endian: Endian) -> Option<RecordHeader> {
    RecordHeader::parse(bytes.get(offset..)?, endian)
}

/// What a search for records found.
pub(super) struct Search {
    /// How many bytes are no records.
    pub garbage: usize,
    /// Whether records follow those. If not, the search goes on when more bytes have come.
    pub found: bool,
}

/// Looks for the first offset at which records seem to start again.
pub(super) fn resynchronize(bytes: &[u8], endian: Endian, at_end: bool) -> Search {
    for garbage in 0..bytes.len() {
        let found = match judge_restart(&bytes[garbage..], endian, at_end) {
            Verdict::Garbage => continue,
            Verdict::Records => true,
            Verdict::NeedMore => false,
        };
        return Search { garbage, found };
    }
    Search {
        garbage: bytes.len(),
        found: false,
    }
}

fn judge_restart(bytes: &[u8], endian: Endian, at_end: bool) -> Verdict {
    let mut offset = 0;
    for _ in 0..RECORDS_IN_A_ROW {
        match header_at(bytes, offset, endian) {
            Some(header) if is_familiar(header) => offset += header.size,
            None if !at_end => return Verdict::NeedMore,
            None if offset == bytes.len() => break,
            _ => return Verdict::Garbage,
        }
    }
    Verdict::Records
}
