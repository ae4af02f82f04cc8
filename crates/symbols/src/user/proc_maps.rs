//! The lines of `/proc/PID/maps`.

use std::ops::Range;

use bstr::ByteSlice;

/// The addresses that a line is about.
pub(super) fn mapped_range(line: &[u8]) -> Option<Range<u64>> {
    let (range, _) = line.split_once_str(" ")?;
    let (start, end) = range.to_str().ok()?.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}
