//! /proc/kcore and its copies: an ELF core file that is too large to map, so it is read in pieces.

use std::ops::Range;

use base::{Arch, BuildId, Endian};
use bstr::ByteSlice;

use crate::elf::write::{ElfWriter, NewSection};
use crate::elf::{self, Elf};
use crate::{Error, Result};

/// How much of the file's start holds its headers, on a machine with thousands of memory ranges.
pub const HEADER_LEN: usize = 256 << 10;
const INFO_SECTION: &str = ".vmcoreinfo";

pub struct Kcore {
    headers: Elf,
}

impl Kcore {
    /// `start` is the first [`HEADER_LEN`] bytes of the file, or all of a shorter one.
    pub fn parse(start: Vec<u8>) -> Result<Kcore> {
        let headers = Elf::parse(start.into())?;
        if headers.kind == elf::ET_CORE {
            Ok(Kcore { headers })
        } else {
            Err(Error::new("not a core file"))
        }
    }

    pub fn arch(&self) -> Option<Arch> {
        self.headers.arch()
    }

    pub fn endian(&self) -> Endian {
        self.headers.endian
    }

    /// A value of the kernel's VMCOREINFO note.
    fn info(&self, key: &str) -> Option<&str> {
        let notes = self
            .headers
            .segments
            .iter()
            .find(|segment| segment.kind == elf::PT_NOTE);
        let notes = notes.map(|segment| (segment.offset, segment.file_size));
        // In a compact copy it is the first section, whose name lies beyond the headers.
        let (offset, len) =
            notes.or_else(|| self.headers.sections.get(1).map(|it| (it.offset, it.size)))?;
        let notes = self.headers.bytes().get(usize::try_from(offset).ok()?..)?;
        let notes = &notes[..notes.len().min(usize::try_from(len).ok()?)];
        let (_, value) = notes.split_once_str(&format!("\n{key}="))?;
        value.lines().next()?.to_str().ok()
    }

    /// Since Linux 5.14.
    pub fn build_id(&self) -> Option<BuildId> {
        self.info("BUILD-ID")?.parse().ok()
    }

    /// How far the kernel lay from its link address.
    pub fn kernel_offset(&self) -> Option<u64> {
        u64::from_str_radix(self.info("KERNELOFFSET")?, 16).ok()
    }

    /// A copy that holds only `pieces`, each some bytes and their address.
    pub fn compact(&self, pieces: Vec<(u64, Vec<u8>)>) -> Result<Vec<u8>> {
        let arch = self
            .arch()
            .ok_or_else(|| Error::new("its architecture is unknown"))?;
        let mut writer = ElfWriter::new(elf::ET_CORE, arch, self.endian());
        let kept = ["BUILD-ID", "KERNELOFFSET"]
            .iter()
            .filter_map(|key| Some(format!("\n{key}={}", self.info(key)?)));
        writer.section(NewSection::data(
            INFO_SECTION,
            kept.collect::<String>().into_bytes(),
        ));
        for (address, bytes) in pieces {
            writer.section(NewSection::code(".text", address, bytes));
        }
        Ok(writer.finish())
    }

    /// Where the memory at `addresses` lies in the file, if all of it does.
    pub fn offset_of(&self, addresses: &Range<u64>) -> Option<u64> {
        let mut loads = self
            .headers
            .segments
            .iter()
            .filter(|segment| segment.kind == elf::PT_LOAD);
        loads.find_map(|segment| {
            let inside = addresses.end.checked_sub(segment.address)? <= segment.file_size;
            segment
                .offset
                .checked_add(addresses.start.checked_sub(segment.address)?)
                .filter(|_| inside)
        })
    }
}
