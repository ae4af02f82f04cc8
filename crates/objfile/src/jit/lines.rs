//! The source lines that a jitdump gives for a function.

use bstr::ByteSlice;

use super::{JitCode, JitFunction};

/// An address, a line and a column, before the file's name.
const ENTRY_SIZE: usize = 16;
/// Records are padded to a multiple of this.
const ALIGNMENT: usize = 8;
/// V8 adds this to each line's address, since the first `perf inject` put the code that far into its ELF files.
const V8_SHIFT: u64 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JitLine<'a> {
    /// From the start of the function.
    pub offset: u64,
    pub line: u32,
    pub file: &'a [u8],
}

/// The fixed fields and the file's name.
type Entry<'a> = (&'a [u8], &'a [u8]);

impl JitCode {
    /// In the order of their offsets. Each holds until the next. Empty where the record is damaged.
    pub fn lines(&self, function: &JitFunction) -> Vec<JitLine<'_>> {
        let (endian, record) = (self.endian(), &self.bytes[function.lines.clone()]);
        let count = endian
            .u64_at(record, 8)
            .and_then(|count| usize::try_from(count).ok());
        let Some((count, list)) = count.zip(record.get(16..)) else {
            return Vec::new();
        };
        let is_v8 = self
            .header
            .as_ref()
            .is_some_and(|header| header.written_by_v8);
        let start = function
            .first_start
            .wrapping_add(if is_v8 { V8_SHIFT } else { 0 });
        let is_inside = |entry: &Entry| {
            endian
                .u64_at(entry.0, 0)
                .is_some_and(|at| at.wrapping_sub(start) <= function.size)
        };
        let entries = match entries(list, count) {
            Some((entries, padding)) if padding < ALIGNMENT || !is_v8 => entries,
            _ if is_v8 => readings_with_lost_names(list, count, self.name(function))
                .find(|entries| entries.iter().all(is_inside))
                .unwrap_or_default(),
            _ => Vec::new(),
        };
        let line = |(fields, file)| {
            let offset = endian.u64_at(fields, 0)?.checked_sub(start)?;
            Some(JitLine {
                offset,
                line: endian.u32_at(fields, 8)?,
                file,
            })
        };
        let mut lines: Vec<JitLine> = entries.into_iter().filter_map(line).collect();
        lines.sort_by_key(|line| line.offset);
        lines
    }
}

/// With the number of bytes that are left over.
fn entries(mut list: &[u8], count: usize) -> Option<(Vec<Entry<'_>>, usize)> {
    const SAME_FILE: &[u8] = &[0xff];
    let (mut entries, mut file) = (Vec::new(), &b""[..]);
    for _ in 0..count {
        let (fields, rest) = list.split_at_checked(ENTRY_SIZE)?;
        let (name, rest) = rest.split_once_str("\0")?;
        file = if name == SAME_FILE { file } else { name };
        entries.push((fields, file));
        list = rest;
    }
    Some((entries, list.len()))
}

/// node 20 writes freed memory, NULs included, in place of a script's name. The length is still right, and the
/// function's own name ends with ` SCRIPT:LINE:COLUMN`. Both may hold blanks, so several readings can fit.
fn readings_with_lost_names<'a>(
    list: &'a [u8],
    count: usize,
    function: &'a [u8],
) -> impl Iterator<Item = Vec<Entry<'a>>> {
    let with_script = function.rsplitn_str(3, ":").nth(2).unwrap_or_default();
    with_script.find_iter(" ").filter_map(move |blank| {
        let script = &with_script[blank + 1..];
        let size = ENTRY_SIZE + script.len() + 1;
        let padding = list.len().checked_sub(size.checked_mul(count)?)?;
        (padding < ALIGNMENT).then(|| {
            list.chunks_exact(size)
                .map(|entry| (entry, script))
                .collect()
        })
    })
}
