//! `jit-PID.dump`: timed records of code being loaded and moved, with its bytes, lines and unwind
//! tables.

use std::ops::Range;

use base::file::Bytes;
use base::{Endian, RuntimeAddress};
use hashbrown::HashMap;

use super::{JitCode, JitDamage, JitFunction, MAX_FUNCTIONS};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
const LATEST_VERSION: u32 = 2;
/// A flag of the header.
const USES_CYCLE_COUNTER: u64 = 1;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const UNWINDING_INFO: u32 = 4;

/// What V8 leaves in the header's padding.
const V8_MARK: u32 = 0xdead_beef;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum DumpError {
    #[error("not a jitdump file")]
    Foreign,
    #[error("jitdump version {0} is not supported")]
    Version(u32),
}

#[derive(Clone, Debug)]
pub struct DumpHeader {
    pub endian: Endian,
    /// As in ELF.
    pub machine: u16,
    /// Times are readings of the processor's cycle counter, not of `CLOCK_MONOTONIC`.
    pub uses_cycle_counter: bool,
    pub(super) written_by_v8: bool,
}

impl DumpHeader {
    /// The header, and where the first record starts.
    fn parse(bytes: &[u8]) -> Result<(DumpHeader, usize), DumpError> {
        let header = bytes.get(..HEADER_SIZE).ok_or(DumpError::Foreign)?;
        let endian = [Endian::Little, Endian::Big]
            .into_iter()
            .find(|endian| endian.u32_at(header, 0) == Some(MAGIC))
            .ok_or(DumpError::Foreign)?;
        let [version, size, machine, padding] =
            [4, 8, 12, 16].map(|offset| endian.u32_at(header, offset).unwrap_or_default());
        if version > LATEST_VERSION {
            return Err(DumpError::Version(version));
        }
        let flags = endian.u64_at(header, 32).unwrap_or_default();

        let header = DumpHeader {
            endian,
            machine: machine as u16,
            uses_cycle_counter: flags & USES_CYCLE_COUNTER != 0,
            written_by_v8: padding == V8_MARK,
        };
        Ok((header, HEADER_SIZE.max(size as usize)))
    }
}

impl JitCode {
    /// A file that is cut or damaged gives the functions before that point. `from` is 0, or the
    /// [`JitCode::read_up_to`] of a file that has grown since.
    pub fn parse_dump(bytes: Bytes, from: usize) -> Result<JitCode, DumpError> {
        let (header, first_record) = DumpHeader::parse(&bytes)?;
        let mut reader = RecordReader {
            bytes: &bytes,
            endian: header.endian,
            functions: Vec::new(),
            by_code_index: HashMap::new(),
            lines_by_address: HashMap::new(),
            unwinding: 0..0,
        };

        let mut offset = first_record.max(from);
        let mut damage = None;
        while offset < bytes.len() {
            let Some(end) = reader.read_record(offset) else {
                damage = Some(JitDamage::Record { offset });
                break;
            };
            offset = end;
        }

        let functions = reader.functions;
        Ok(JitCode {
            read_up_to: offset,
            ..JitCode::new(bytes, Some(header), functions, damage)
        })
    }

    /// `.eh_frame` and `.eh_frame_hdr`, made to lie in that order after the code, from the next
    /// multiple of 8.
    pub fn eh_frame(&self, function: &JitFunction) -> Option<(Bytes, Bytes)> {
        /// The size of both tables, that of the search table, and how much of them is mapped.
        const SIZES_LEN: usize = 24;
        let record = self.bytes.slice(function.unwinding.clone())?;
        let total_size = usize::try_from(self.endian().u64_at(&record, 0)?).ok()?;
        let header_size = usize::try_from(self.endian().u64_at(&record, 8)?).ok()?;
        if header_size >= total_size {
            return None;
        }
        let end = total_size.checked_add(SIZES_LEN)?;
        let header_start = end - header_size;
        Some((
            record.slice(SIZES_LEN..header_start)?,
            record.slice(header_start..end)?,
        ))
    }
}

/// Its ranges are places in `bytes`. Its methods return `None` for a record that is damaged.
struct RecordReader<'a> {
    bytes: &'a [u8],
    endian: Endian,
    functions: Vec<JitFunction>,
    by_code_index: HashMap<u64, usize>,
    /// These records come before the code that they describe.
    lines_by_address: HashMap<u64, Range<usize>>,
    unwinding: Range<usize>,
}

impl RecordReader<'_> {
    /// Returns where the next record starts.
    fn read_record(&mut self, offset: usize) -> Option<usize> {
        if self.functions.len() >= MAX_FUNCTIONS {
            return None;
        }
        let kind = self.endian.u32_at(self.bytes, offset)?;
        let size = self.endian.u32_at(self.bytes, offset + 4)? as usize;
        let time = self.endian.u64_at(self.bytes, offset + 8)?;
        let end = offset.checked_add(size)?;
        let body = offset + RECORD_HEADER_SIZE..end;
        let fields = self.bytes.get(body.clone())?;

        match kind {
            CODE_LOAD => self.read_load(body, time)?,
            CODE_MOVE => self.read_move(fields, time)?,
            DEBUG_INFO => {
                let address = self.endian.u64_at(fields, 0)?;
                self.lines_by_address.insert(address, body);
            }
            UNWINDING_INFO => self.unwinding = body,
            _ => {}
        }
        Some(end)
    }

    fn read_load(&mut self, body: Range<usize>, since: u64) -> Option<()> {
        const NAME_OFFSET: usize = 40;
        let fields = &self.bytes[body.clone()];
        let start = self.endian.u64_at(fields, 16)?;
        let size = self.endian.u64_at(fields, 24)?;
        let code_index = self.endian.u64_at(fields, 32)?;

        let name_start = body.start + NAME_OFFSET;
        let name_end = name_start + memchr::memchr(0, fields.get(NAME_OFFSET..)?)?;
        let code_start = name_end + 1;
        let code_end = code_start.checked_add(usize::try_from(size).ok()?)?;
        if code_end > body.end {
            return None;
        }

        self.by_code_index.insert(code_index, self.functions.len());
        self.functions.push(JitFunction {
            start: RuntimeAddress(start),
            size,
            since,
            code_index,
            first_start: start,
            name: name_start..name_end,
            code: code_start..code_end,
            lines: self.lines_by_address.remove(&start).unwrap_or_default(),
            unwinding: std::mem::take(&mut self.unwinding),
        });
        Some(())
    }

    fn read_move(&mut self, fields: &[u8], since: u64) -> Option<()> {
        let start = RuntimeAddress(self.endian.u64_at(fields, 24)?);
        let code_index = self.endian.u64_at(fields, 40)?;
        if let Some(&index) = self.by_code_index.get(&code_index) {
            let loaded = self.functions[index].clone();
            self.functions.push(JitFunction {
                start,
                since,
                ..loaded
            });
        }
        Some(())
    }
}
