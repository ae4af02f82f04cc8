//! What just-in-time compilers say of their code: perf map files and jitdump.

mod dump;
mod elf;
mod index;
mod lines;
mod map;
#[cfg(test)]
mod tests;

use std::ops::Range;

use base::file::Bytes;
use base::{Arch, Endian, RuntimeAddress};

pub use dump::{DumpError, DumpHeader};
pub use elf::JitElf;
pub use lines::JitLine;

use crate::unwind::UnwindTables;
use index::AddressIndex;

/// Far above the largest programs, and small enough for 32-bit indexes.
const MOST_FUNCTIONS: usize = 1 << 25;

/// One function at one address. Its name, code and lines are read from the [`JitCode`] that lists it.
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
    damage: Option<String>,
}

impl JitCode {
    fn new(
        bytes: Bytes,
        header: Option<DumpHeader>,
        functions: Vec<JitFunction>,
        damage: Option<String>,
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
        if let Some((header, arch)) = self
            .header
            .as_mut()
            .filter(|header| header.machine == 0)
            .zip(arch)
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
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    pub fn functions(&self) -> &[JitFunction] {
        &self.functions
    }

    /// The index of the function that held `address` at `time`.
    pub fn at(&self, address: RuntimeAddress, time: u64) -> Option<usize> {
        let holders = || self.index.holders(address.0);
        // Each list is in the order of time.
        let before = |list: &[u32]| {
            list.partition_point(|index| self.functions[*index as usize].since <= time)
        };
        let key = |index: &u32| (self.functions[*index as usize].since, *index);
        let latest = holders()
            .filter_map(|list| list[..before(list)].last().copied())
            .max_by_key(key);
        // A line of a map file can sit in a buffer while its code already runs.
        let next = || {
            holders()
                .filter_map(|list| list.first().copied())
                .min_by_key(key)
                .filter(|_| self.header.is_none())
        };
        latest.or_else(next).map(|index| index as usize)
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
        let address = function
            .start
            .0
            .checked_add(function.size.checked_next_multiple_of(8)?)?;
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
