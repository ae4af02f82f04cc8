//! `jit-PID.dump`: timed records of code being loaded and moved, with its bytes, lines and unwind tables.

use std::ops::Range;

use base::file::Bytes;
use base::{Endian, RuntimeAddress};
use hashbrown::HashMap;

use super::{JitCode, JitFunction, MOST_FUNCTIONS};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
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

struct Reader<'a> {
    bytes: &'a [u8],
    endian: Endian,
    functions: Vec<JitFunction>,
    by_code_index: HashMap<u64, usize>,
    /// These records come before the code that they describe.
    lines_by_address: HashMap<u64, Range<usize>>,
    unwinding: Range<usize>,
}

impl JitCode {
    /// A file that is cut or damaged gives the functions before that point. `from` is 0, or the
    /// [`JitCode::read_up_to`] of a file that has grown since.
    pub fn parse_dump(bytes: Bytes, from: usize) -> Result<JitCode, DumpError> {
        let endian = [Endian::Little, Endian::Big]
            .into_iter()
            .find(|endian| endian.u32_at(&bytes, 0) == Some(MAGIC));
        let endian = endian
            .filter(|_| bytes.len() >= HEADER_SIZE)
            .ok_or(DumpError::Foreign)?;
        let field = |offset| endian.u32_at(&bytes, offset).unwrap_or_default();
        if field(4) > 2 {
            return Err(DumpError::Version(field(4)));
        }
        let uses_cycle_counter =
            endian.u64_at(&bytes, 32).unwrap_or_default() & USES_CYCLE_COUNTER != 0;
        let written_by_v8 = field(16) == V8_MARK;
        let header = DumpHeader {
            endian,
            machine: field(12) as u16,
            uses_cycle_counter,
            written_by_v8,
        };
        let mut reader = Reader {
            bytes: &bytes,
            endian,
            functions: Vec::new(),
            by_code_index: HashMap::new(),
            lines_by_address: HashMap::new(),
            unwinding: 0..0,
        };
        let (mut offset, mut damage) = (HEADER_SIZE.max(field(8) as usize).max(from), None);
        while offset < bytes.len() && damage.is_none() {
            match reader.read_record(offset) {
                Some(end) => offset = end,
                None => {
                    damage = Some(format!(
                        "the record at offset {offset:#x} is cut off or damaged"
                    ))
                }
            }
        }
        let functions = reader.functions;
        Ok(JitCode {
            read_up_to: offset,
            ..JitCode::new(bytes, Some(header), functions, damage)
        })
    }

    /// `.eh_frame` and `.eh_frame_hdr`, made to lie in that order after the code, from the next multiple of 8.
    pub fn eh_frame(&self, function: &JitFunction) -> Option<(Bytes, Bytes)> {
        let record = self.bytes.slice(function.unwinding.clone())?;
        let field = |offset| usize::try_from(self.endian().u64_at(&record, offset)?).ok();
        let end = field(0)?.checked_add(24)?;
        let header = end.checked_sub(field(8)?).filter(|header| *header > 24)?;
        Some((record.slice(24..header)?, record.slice(header..end)?))
    }
}

impl Reader<'_> {
    /// Returns where the next record starts.
    fn read_record(&mut self, offset: usize) -> Option<usize> {
        let endian = self.endian;
        let size = endian.u32_at(self.bytes, offset + 4)? as usize;
        let body = offset + RECORD_HEADER_SIZE..offset.checked_add(size)?;
        let fields = self
            .bytes
            .get(body.clone())
            .filter(|_| self.functions.len() < MOST_FUNCTIONS)?;
        let (since, field) = (endian.u64_at(self.bytes, offset + 8)?, |offset| {
            endian.u64_at(fields, offset)
        });
        match endian.u32_at(self.bytes, offset)? {
            CODE_LOAD => {
                let (start, size, code_index) = (field(16)?, field(24)?, field(32)?);
                let name = body.start + 40..body.start + 40 + memchr::memchr(0, fields.get(40..)?)?;
                let code = name.end + 1..usize::try_from(size).ok()?.checked_add(name.end + 1)?;
                if code.end > body.end {
                    return None;
                }
                self.by_code_index.insert(code_index, self.functions.len());
                self.functions.push(JitFunction {
                    start: RuntimeAddress(start),
                    size,
                    since,
                    code_index,
                    first_start: start,
                    name,
                    code,
                    lines: self.lines_by_address.remove(&start).unwrap_or_default(),
                    unwinding: std::mem::take(&mut self.unwinding),
                });
            }
            CODE_MOVE => {
                let start = RuntimeAddress(field(24)?);
                if let Some(index) = self.by_code_index.get(&field(40)?) {
                    self.functions.push(JitFunction {
                        start,
                        since,
                        ..self.functions[*index].clone()
                    });
                }
            }
            DEBUG_INFO => _ = self.lines_by_address.insert(field(0)?, body.clone()),
            UNWINDING_INFO => self.unwinding = body.clone(),
            _ => {}
        }
        Some(body.end)
    }
}
