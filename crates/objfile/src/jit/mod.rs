//! What just-in-time compilers say of their code: perf map files and jitdump.

mod dump;
mod dwarf;
mod elf;
mod index;
mod lines;
mod map;
#[cfg(test)]
mod tests;

use std::ops::Range;

use base::file::Bytes;
use base::text::counted;
use base::{Arch, Endian, RuntimeAddress};

pub use dump::{DumpError, DumpHeader};
pub use elf::JitElf;
pub use lines::JitLine;

use crate::unwind::UnwindTables;
use index::AddressIndex;

/// Far above the largest programs, and small enough for 32-bit indexes.
const MAX_FUNCTIONS: usize = 1 << 25;

/// The part of a file that could not be read. The rest of it is still used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JitDamage {
    /// Of a jitdump. Nothing after it is read.
    #[error("the record at offset {offset:#x} is cut off or damaged")]
    Record { offset: usize },
    /// Of a perf map file.
    #[error("{} could not be read", counted(*.count, "line"))]
    Lines { count: u64 },
}

/// One function at one address. Its name, code and lines are read from the [`JitCode`] that lists
/// it.
#[derive(Clone, Debug, Default)]
pub struct JitFunction {
    pub start: RuntimeAddress,
    pub size: u64,
    /// When it took this address; 0 where the file does not say.
    pub since: u64,
    /// The compiler's own number for the code, which stays when the code moves.
    pub code_index: u64,
    /// The address that its line records count from: where it was first loaded.
    first_start: u64,
    name: Range<usize>,
    code: Range<usize>,
    lines: Range<usize>,
    unwinding: Range<usize>,
}

/// The functions of one file, in the order in which they were written.
pub struct JitCode {
    bytes: Bytes,
    /// `None` for a perf map file.
    header: Option<DumpHeader>,
    functions: Vec<JitFunction>,
    index: AddressIndex,
    read_up_to: usize,
    damage: Option<JitDamage>,
}

impl JitCode {
    fn new(
        bytes: Bytes,
        header: Option<DumpHeader>,
        functions: Vec<JitFunction>,
        damage: Option<JitDamage>,
    ) -> JitCode {
        JitCode {
            index: AddressIndex::new(&functions),
            read_up_to: bytes.len(),
            bytes,
            header,
            functions,
            damage,
        }
    }

    pub fn header(&self) -> Option<&DumpHeader> {
        self.header.as_ref()
    }

    /// Some runtimes, such as Python 3.13.0, leave the machine in their header at 0.
    pub fn or_for(mut self, arch: Option<Arch>) -> JitCode {
        if let Some(arch) = arch
            && let Some(header) = &mut self.header
            && header.machine == 0
        {
            header.machine = arch.traits().elf_machine;
        }
        self
    }

    /// The whole file.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The end of the last whole record.
    pub fn read_up_to(&self) -> usize {
        self.read_up_to
    }

    /// What part of the file could not be read.
    pub fn damage(&self) -> Option<JitDamage> {
        self.damage
    }

    pub fn functions(&self) -> &[JitFunction] {
        &self.functions
    }

    /// The index of the function that held `address` at `time`.
    pub fn at(&self, address: RuntimeAddress, time: u64) -> Option<usize> {
        let mut found = self
            .index
            .holders(address.0)
            .filter_map(|list| self.latest_in(list, time))
            .max_by_key(|index| (self.since(*index), *index));
        // A line of a map file can sit in a buffer while its code already runs.
        if found.is_none() && self.header.is_none() {
            found = self
                .index
                .holders(address.0)
                .filter_map(|list| list.first().copied())
                .min_by_key(|index| (self.since(*index), *index));
        }
        found.map(|index| index as usize)
    }

    /// The last function of `list`, which is in the order of time, that was there at `time`.
    fn latest_in(&self, list: &[u32], time: u64) -> Option<u32> {
        let count = list.partition_point(|index| self.since(*index) <= time);
        list[..count].last().copied()
    }

    fn since(&self, index: u32) -> u64 {
        self.functions[index as usize].since
    }

    /// Whether functions of different names ever held `address`.
    pub fn is_contested(&self, address: RuntimeAddress) -> bool {
        let mut names = self
            .index
            .holders(address.0)
            .flatten()
            .map(|index| self.name(&self.functions[*index as usize]));
        names
            .next()
            .is_some_and(|first| names.any(|name| name != first))
    }

    pub fn name(&self, function: &JitFunction) -> &[u8] {
        &self.bytes[function.name.clone()]
    }

    /// Empty for a perf map file.
    pub fn code(&self, function: &JitFunction) -> Bytes {
        self.bytes.slice(function.code.clone()).unwrap_or_default()
    }

    /// The function's unwind table, by runtime address.
    pub fn unwind_tables(&self, function: &JitFunction) -> Option<UnwindTables> {
        let header = self.header.as_ref()?;
        let (eh_frame, _) = self.eh_frame(function)?;
        let padded_size = function.size.checked_next_multiple_of(8)?;
        let address = function.start.0.checked_add(padded_size)?;
        Some(UnwindTables::from_eh_frame(
            Arch::from_elf_machine(header.machine)?,
            header.endian,
            address,
            eh_frame,
        ))
    }

    fn endian(&self) -> Endian {
        self.header
            .as_ref()
            .map_or(Endian::NATIVE, |header| header.endian)
    }
}
