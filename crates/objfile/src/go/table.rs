//! The layout of the table. All code is given by its offset from the start of Go's text.

use base::Endian;
use base::file::Bytes;

use crate::table::first_name;
use crate::{Error, Result};

/// Indexes of the header's words, which follow its first eight bytes.
const FUNCTION_COUNT: usize = 0;
const NAMES: usize = 3;
const UNITS: usize = 4;
const FILES: usize = 5;
const PC_VALUES: usize = 6;
const FUNCTIONS: usize = 7;

/// Offsets in the record of a function.
const NAME_FIELD: usize = 4;
const FRAME_TABLE_FIELD: usize = 16;
const FILE_TABLE_FIELD: usize = 20;
const LINE_TABLE_FIELD: usize = 24;
const TABLE_COUNT_FIELD: usize = 28;
const UNIT_FIELD: usize = 32;
/// A function's flags are this far from the end of its record.
const FLAGS_FROM_END: usize = 3;
const IS_OUTERMOST: u8 = 1;
const SWITCHES_STACKS: u8 = 2;
/// Of the tables and the data that follow the record, those for inlined calls.
const INLINED_INDEX_TABLE: usize = 2;
const INLINED_CALLS_DATA: usize = 3;
/// A function of a million instructions has fewer changes of line.
const MAX_STEPS: usize = 1 << 20;

/// What differs between the versions of the table.
struct Layout {
    magic: u32,
    /// Of a function's record. Its last byte is the number of its further data.
    record_size: usize,
    call_size: usize,
    /// Where in an inlined call its name is. The place of the call follows.
    call_name_field: usize,
}

const LAYOUTS: [Layout; 2] = [
    // Go 1.18 and 1.19
    Layout {
        magic: 0xffff_fff0,
        record_size: 40,
        call_size: 20,
        call_name_field: 12,
    },
    // From Go 1.20
    Layout {
        magic: 0xffff_fff1,
        record_size: 44,
        call_size: 16,
        call_name_field: 4,
    },
];

/// The first bytes of each version.
pub(super) fn starts(endian: Endian) -> impl Iterator<Item = Vec<u8>> {
    LAYOUTS
        .iter()
        .map(move |layout| [&endian.u32_bytes(layout.magic)[..], &[0, 0]].concat())
}

pub(super) struct Table {
    layout: &'static Layout,
    endian: Endian,
    /// The size of the shortest instruction, in which distances are counted.
    quantum: u32,
    names_offset: u64,
    names: Bytes,
    /// For each unit of compilation, offsets into `files`.
    units: Bytes,
    files: Bytes,
    pc_values: Bytes,
    /// Starts with the index: for each function its start and the offset of its record, and then
    /// the end of the last.
    functions: Bytes,
    count: usize,
}

impl Table {
    pub fn parse(bytes: Bytes, endian: Endian, word_size: usize) -> Result<Table> {
        let magic = endian.u32_at(&bytes, 0);
        let layout = LAYOUTS.iter().find(|layout| Some(layout.magic) == magic);
        let layout = layout.ok_or(Error::UnknownGoVersion)?;
        Table::read(&bytes, layout, endian, word_size).ok_or(Error::DamagedGoTable)
    }

    fn read(
        bytes: &Bytes,
        layout: &'static Layout,
        endian: Endian,
        word_size: usize,
    ) -> Option<Table> {
        let [_, _, _, _, 0, 0, quantum @ (1 | 2 | 4), stated_word_size] = *bytes.first_chunk()?
        else {
            return None;
        };
        if usize::from(stated_word_size) != word_size {
            return None;
        }
        let mut header = [0; FUNCTIONS + 1];
        for (index, value) in header.iter_mut().enumerate() {
            let word = endian.word_at(bytes, 8 + index * word_size, word_size)?;
            // The start of the code is among the words, and is not used.
            *value = usize::try_from(word).unwrap_or(usize::MAX);
        }

        let table = Table {
            layout,
            endian,
            quantum: quantum.into(),
            names_offset: header[NAMES] as u64,
            names: bytes.slice(header[NAMES]..header[UNITS])?,
            units: bytes.slice(header[UNITS]..header[FILES])?,
            files: bytes.slice(header[FILES]..header[PC_VALUES])?,
            pc_values: bytes.slice(header[PC_VALUES]..header[FUNCTIONS])?,
            functions: bytes.slice(header[FUNCTIONS]..bytes.len())?,
            count: header[FUNCTION_COUNT],
        };
        let index_len = table.count.checked_mul(8)?.checked_add(4)?;
        if index_len > table.functions.len()
            || !(0..=table.count)
                .map(|index| table.start(index))
                .is_sorted()
        {
            return None;
        }
        Some(table)
    }

    pub fn names_offset(&self) -> u64 {
        self.names_offset
    }

    pub fn names(&self) -> &Bytes {
        &self.names
    }

    pub fn name(&self, offset: u32) -> Option<&[u8]> {
        self.names.get(offset as usize..).map(first_name)
    }

    /// The first name is that of a marker, which is never inlined.
    pub fn is_start_of_name(&self, offset: u32) -> bool {
        let before = (offset as usize).checked_sub(1);
        before.is_some_and(|before| matches!(self.names.get(before..), Some([0, 1..=255, ..])))
    }

    pub fn text_len(&self) -> u32 {
        self.start(self.count)
    }

    /// `index` is at most the count.
    fn start(&self, index: usize) -> u32 {
        self.endian
            .u32_at(&self.functions, 8 * index)
            .unwrap_or_default()
    }

    /// Those whose records are not damaged.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    pub fn function_at(&self, offset: u32) -> Option<Function<'_>> {
        let (entries, _) = self.functions[..8 * self.count].as_chunks::<8>();
        let after = entries.partition_point(|entry| self.endian.u32_at(entry, 0) <= Some(offset));
        let function = self.function(after.checked_sub(1)?)?;
        (offset - function.start < function.size).then_some(function)
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let record_offset = self.endian.u32_at(&self.functions, 8 * index + 4)?;
        let record = self.functions.get(record_offset as usize..)?;
        let start = self.start(index);
        Some(Function {
            table: self,
            record,
            start,
            size: self.start(index + 1) - start,
            name_offset: self.endian.u32_at(record, NAME_FIELD)?,
        })
    }

    /// The value for the code at `offset` of a function, from the table at `start` of `pc_values`.
    /// `None` where that is negative.
    ///
    /// Such a table is a list of pairs: a change of the value, and the length of the code that has
    /// it.
    fn value_at(&self, start: u32, offset: u32) -> Option<u32> {
        if start == 0 {
            return None;
        }
        let mut rest = self.pc_values.get(start as usize..)?;
        let mut value = -1i32;
        let mut end = 0u32;
        for step in 0..MAX_STEPS {
            let zigzag = read_varint(&mut rest)?;
            if zigzag == 0 && step > 0 {
                return None;
            }
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            end = end.checked_add(read_varint(&mut rest)?.checked_mul(self.quantum)?)?;
            if offset < end {
                return u32::try_from(value).ok();
            }
        }
        None
    }
}

fn read_varint(rest: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// The offsets that its methods take count from its start.
pub(super) struct Function<'a> {
    table: &'a Table,
    record: &'a [u8],
    pub start: u32,
    pub size: u32,
    pub name_offset: u32,
}

pub(super) struct InlinedCall {
    pub name_offset: u32,
    /// The offset of an instruction that belongs to the caller, and has the line of the call.
    pub call_site: u32,
}

impl<'a> Function<'a> {
    fn field(&self, offset: usize) -> Option<u32> {
        self.table.endian.u32_at(self.record, offset)
    }

    fn has_flag(&self, flag: u8) -> bool {
        let flags = self
            .record
            .get(self.table.layout.record_size - FLAGS_FROM_END);
        flags.is_some_and(|flags| flags & flag != 0)
    }

    /// Whether a goroutine or a thread starts with it.
    pub fn is_outermost(&self) -> bool {
        self.has_flag(IS_OUTERMOST)
    }

    /// How far the function has moved the stack pointer. `None` for one that switches stacks.
    pub fn frame_size_at(&self, offset: u32) -> Option<u32> {
        if self.has_flag(SWITCHES_STACKS) {
            return None;
        }
        self.table.value_at(self.field(FRAME_TABLE_FIELD)?, offset)
    }

    pub fn line_at(&self, offset: u32) -> Option<u32> {
        let line = self.table.value_at(self.field(LINE_TABLE_FIELD)?, offset)?;
        (line != 0).then_some(line)
    }

    pub fn file_at(&self, offset: u32) -> Option<&'a [u8]> {
        let table = self.table;
        let in_unit = table.value_at(self.field(FILE_TABLE_FIELD)?, offset)?;
        let index = self.field(UNIT_FIELD)?.checked_add(in_unit)? as usize;
        let file = table.endian.u32_at(&table.units, index.checked_mul(4)?)?;
        table.files.get(file as usize..).map(first_name)
    }

    /// That of the innermost inlined call. A call's index is greater than its caller's.
    pub fn inlined_index_at(&self, offset: u32) -> Option<u32> {
        if self.field(TABLE_COUNT_FIELD)? as usize <= INLINED_INDEX_TABLE {
            return None;
        }
        let table = self.field(self.table.layout.record_size + 4 * INLINED_INDEX_TABLE)?;
        self.table.value_at(table, offset)
    }

    pub fn has_inlined_calls(&self) -> bool {
        self.inlined_calls_offset().is_some()
    }

    fn inlined_calls_offset(&self) -> Option<usize> {
        let record_size = self.table.layout.record_size;
        let data_count = *self.record.get(record_size - 1)?;
        if usize::from(data_count) <= INLINED_CALLS_DATA {
            return None;
        }
        let table_count = usize::from(u16::try_from(self.field(TABLE_COUNT_FIELD)?).ok()?);
        let offset = self.field(record_size + 4 * (table_count + INLINED_CALLS_DATA))?;
        (offset != u32::MAX).then_some(offset as usize)
    }

    /// `data` is the image from the base of the functions' further data on.
    pub fn inlined_call(&self, data: &[u8], index: u32) -> Option<InlinedCall> {
        let Table { layout, endian, .. } = self.table;
        let calls = data.get(self.inlined_calls_offset()?..)?;
        let call = calls.chunks_exact(layout.call_size).nth(index as usize)?;
        Some(InlinedCall {
            name_offset: endian.u32_at(call, layout.call_name_field)?,
            call_site: endian.u32_at(call, layout.call_name_field + 4)?,
        })
    }
}
