//! `.gopclntab`: the names, lines, inlined calls and frame sizes that a Go program keeps for its own stack
//! traces, even when it is stripped.
//!
//! The table gives code by its distance from the start of Go's text, and lists of inlined calls by
//! their distance from another base. Both bases are in the runtime's `moduledata`, which no section
//! or header points at.

mod module_data;
mod table;

use base::file::Bytes;
use base::{Arch, LinkAddress};
use memchr::memmem;

use crate::elf::{Elf, SHF_WRITE};
use crate::unwind::Rule;
use crate::{Binding, Error, Reach, Result, SourceFrame, SymbolTable, SymbolTableBuilder};
use module_data::ModuleData;
use table::{Function, Table};

/// As for DWARF: each is a frame of every sample in it.
const MAX_INLINE_DEPTH: usize = 1024;
/// How many places that start like a table are tried in a program that has no section for it.
const MAX_CANDIDATES: usize = 16;
/// How many functions must agree with a guess at the base of the inlined calls.
const WITNESSES: usize = 16;

const BUILD_INFO_MAGIC: &[u8] = b"\xff Go buildinf:";

pub struct GoTable {
    table: Table,
    arch: Option<Arch>,
    text_start: u64,
    /// The image from the base of the functions' further data on. Without it there are no inlined
    /// frames.
    function_data: Option<Bytes>,
}

impl GoTable {
    /// `None` for a program without Go code, and for a debug file.
    pub fn find(elf: &Elf) -> Result<Option<GoTable>> {
        let section = elf
            .section(".gopclntab")
            .or_else(|| elf.section(".data.rel.ro.gopclntab"));
        match section {
            Some(section) if !section.has_bytes() => Ok(None),
            Some(section) => GoTable::parse(elf, elf.data(section)?, section.address).map(Some),
            None if is_go(elf) => Ok(GoTable::search(elf)),
            None => Ok(None),
        }
    }

    /// A C linker merges the table into another section of a position-independent program.
    fn search(elf: &Elf) -> Option<GoTable> {
        let mut candidates = Vec::new();
        for start in table::starts(elf.endian) {
            candidates.extend(memmem::find_iter(elf.bytes(), &start).take(MAX_CANDIDATES));
        }
        candidates.into_iter().find_map(|offset| {
            let address = elf.address_of(base::FileOffset(offset as u64))?;
            GoTable::parse(elf, elf.bytes_from(address)?, address.0).ok()
        })
    }

    fn parse(elf: &Elf, bytes: Bytes, address: u64) -> Result<GoTable> {
        let table = Table::parse(bytes, elf.endian, elf.word_size)?;
        let module =
            ModuleData::find(elf, address, table.names_offset()).ok_or(Error::UnplacedGoTable)?;
        let text_start = module
            .text_start(table.text_len())
            .ok_or(Error::UnplacedGoTable)?;
        let function_data = module
            .possible_function_data()
            .filter_map(|base| elf.bytes_from(LinkAddress(base)))
            .find(|data| holds_inlined_calls(&table, data));
        Ok(GoTable {
            table,
            arch: elf.arch(),
            text_start,
            function_data,
        })
    }

    /// Each function reaches up to the next.
    pub fn symbol_table(&self) -> SymbolTable {
        let mut builder = SymbolTableBuilder::with_strings(self.table.names().clone());
        for function in self.table.functions() {
            let start = self.text_start.wrapping_add(function.start.into());
            let size = u64::from(function.size);
            builder.push_from_strings(
                start,
                size,
                start,
                Binding::Global,
                Reach::Function,
                function.name_offset,
            );
        }
        builder.finish()
    }

    /// Innermost first; the last is the function that was really called. Empty for code that is not
    /// Go.
    pub fn frames(&self, LinkAddress(address): LinkAddress) -> Vec<SourceFrame> {
        let Ok(offset) = u32::try_from(address.wrapping_sub(self.text_start)) else {
            return Vec::new();
        };
        let Some(function) = self.table.function_at(offset) else {
            return Vec::new();
        };

        // For each inlined call, the compiler keeps an instruction that has the line of the call.
        let mut frames = Vec::new();
        let mut offset = offset - function.start;
        let mut inner_index = u32::MAX;
        while frames.len() < MAX_INLINE_DEPTH
            && let Some(data) = &self.function_data
            && let Some(index) = function.inlined_index_at(offset)
            && index < inner_index
            && let Some(call) = function.inlined_call(data, index)
        {
            frames.push(self.frame(&function, call.name_offset, offset));
            offset = call.call_site;
            inner_index = index;
        }
        frames.push(self.frame(&function, function.name_offset, offset));
        frames
    }

    /// `None` where following the frame pointer is as good as anything that the table says.
    pub fn rule_at(&self, LinkAddress(address): LinkAddress) -> Option<Rule> {
        let offset = u32::try_from(address.wrapping_sub(self.text_start)).ok()?;
        let function = self.table.function_at(offset)?;
        if function.is_outermost() {
            return Some(Rule::outermost());
        }
        Rule::go_frame(self.arch?, function.frame_size_at(offset - function.start)?)
    }

    fn frame(&self, function: &Function, name_offset: u32, offset: u32) -> SourceFrame {
        SourceFrame {
            function: self.table.name(name_offset).map(Into::into),
            declared: None,
            file: function.file_at(offset).map(Into::into),
            line: function.line_at(offset),
        }
    }
}

/// By the content of `.go.buildinfo`, since llvm-strip garbles the names of a Go program's sections.
pub fn is_go(elf: &Elf) -> bool {
    let mut stored = elf.sections.iter().filter(|section| section.has_bytes());
    stored.any(|section| {
        let rest = elf.bytes().get(section.offset as usize..);
        section.flags & SHF_WRITE != 0 && rest.is_some_and(|it| it.starts_with(BUILD_INFO_MAGIC))
    })
}

/// Whether the first inlined call of some functions, read from `data`, has a name and lies in its
/// function.
fn holds_inlined_calls(table: &Table, data: &[u8]) -> bool {
    let mut witnesses = table
        .functions()
        .filter(Function::has_inlined_calls)
        .take(WITNESSES);
    witnesses.all(|function| {
        function.inlined_call(data, 0).is_some_and(|call| {
            call.call_site < function.size && table.is_start_of_name(call.name_offset)
        })
    })
}
