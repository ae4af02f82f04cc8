//! The source lines that a jitdump gives for a function.

use base::Endian;
use bstr::ByteSlice;

use super::{JitCode, JitFunction};

/// An address, a line and a column, before the file's name.
const ENTRY_SIZE: usize = 16;
/// Records are padded to a multiple of this.
const ALIGNMENT: usize = 8;
/// V8 adds this to each line's address, since the first `perf inject` put the code that far into
/// its ELF files.
const V8_SHIFT: u64 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JitLine<'a> {
    /// From the start of the function.
    pub offset: u64,
    pub line: u32,
    pub file: &'a [u8],
}

/// One entry of a record of lines, as it lies there.
struct Entry<'a> {
    address: u64,
    line: u32,
    file: &'a [u8],
}

impl JitCode {
    /// In the order of their offsets. Each holds until the next. Empty where the record is damaged.
    pub fn lines(&self, function: &JitFunction) -> Vec<JitLine<'_>> {
        let Some(list) = EntryList::new(&self.bytes[function.lines.clone()], self.endian()) else {
            return Vec::new();
        };
        let mut start = function.first_start;
        let entries = if self
            .header
            .as_ref()
            .is_some_and(|header| header.written_by_v8)
        {
            start = start.wrapping_add(V8_SHIFT);
            list.read_as_v8(self.name(function), start, function.size)
        } else {
            list.read().map(|(entries, _)| entries)
        };

        let mut lines = Vec::new();
        for Entry {
            address,
            line,
            file,
        } in entries.unwrap_or_default()
        {
            if let Some(offset) = address.checked_sub(start) {
                lines.push(JitLine { offset, line, file });
            }
        }
        lines.sort_by_key(|line| line.offset);
        lines
    }
}

struct EntryList<'a> {
    bytes: &'a [u8],
    count: usize,
    endian: Endian,
}

impl<'a> EntryList<'a> {
    fn new(record: &'a [u8], endian: Endian) -> Option<EntryList<'a>> {
        Some(EntryList {
            count: usize::try_from(endian.u64_at(record, 8)?).ok()?,
            bytes: record.get(16..)?,
            endian,
        })
    }

    fn entry(&self, fields: &[u8], file: &'a [u8]) -> Option<Entry<'a>> {
        Some(Entry {
            address: self.endian.u64_at(fields, 0)?,
            line: self.endian.u32_at(fields, 8)?,
            file,
        })
    }

    /// With the number of bytes that are left over.
    fn read(&self) -> Option<(Vec<Entry<'a>>, usize)> {
        const SAME_FILE: &[u8] = &[0xff];
        let mut entries = Vec::new();
        let mut file = &b""[..];
        let mut rest = self.bytes;
        for _ in 0..self.count {
            let fields = rest.split_off(..ENTRY_SIZE)?;
            let (name, after_name) = rest.split_once_str("\0")?;
            if name != SAME_FILE {
                file = name;
            }
            entries.push(self.entry(fields, file)?);
            rest = after_name;
        }
        Some((entries, rest.len()))
    }

    /// node 20 writes freed memory, NULs included, in place of a script's name. The length is still
    /// right, and the function's own name ends with ` SCRIPT:LINE:COLUMN`. Both may hold blanks, so
    /// several readings can fit. The one is taken that puts all entries within the function.
    fn read_as_v8(&self, function: &'a [u8], start: u64, size: u64) -> Option<Vec<Entry<'a>>> {
        if let Some((entries, padding)) = self.read()
            && padding < ALIGNMENT
        {
            return Some(entries);
        }
        let with_script = function.rsplitn_str(3, ":").nth(2)?;
        with_script
            .find_iter(" ")
            .filter_map(|blank| self.read_with_script(&with_script[blank + 1..]))
            .find(|entries| {
                entries
                    .iter()
                    .all(|entry| entry.address.wrapping_sub(start) <= size)
            })
    }

    /// `None` unless the list has the size that it would have if each entry named `script`.
    fn read_with_script(&self, script: &'a [u8]) -> Option<Vec<Entry<'a>>> {
        let size = ENTRY_SIZE + script.len() + 1;
        let padding = self
            .bytes
            .len()
            .checked_sub(size.checked_mul(self.count)?)?;
        if padding >= ALIGNMENT {
            return None;
        }
        self.bytes
            .chunks_exact(size)
            .map(|fields| self.entry(fields, script))
            .collect()
    }
}
