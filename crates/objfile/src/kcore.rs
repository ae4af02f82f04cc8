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
            Err(Error::NotCore)
        }
    }

    pub fn arch(&self) -> Option<Arch> {
        self.headers.arch()
    }

    pub fn endian(&self) -> Endian {
        self.headers.endian
    }

    /// The notes, among which is VMCOREINFO, as far as they lie in the headers.
    fn notes(&self) -> Option<&[u8]> {
        let segment = self
            .headers
            .segments
            .iter()
            .find(|segment| segment.kind == elf::PT_NOTE);
        let (offset, len) = match segment {
            Some(segment) => (segment.offset, segment.file_size),
            // In a compact copy it is the first section, whose name lies beyond the headers.
            None => {
                let section = self.headers.sections.get(1)?;
                (section.offset, section.size)
            }
        };
        let rest = self.headers.bytes().get(usize::try_from(offset).ok()?..)?;
        Some(&rest[..rest.len().min(usize::try_from(len).ok()?)])
    }

    /// A value of the kernel's VMCOREINFO note.
    fn info(&self, key: &str) -> Option<&str> {
        let (_, rest) = self.notes()?.split_once_str(&format!("\n{key}="))?;
        rest.lines().next()?.to_str().ok()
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
        let arch = self.arch().ok_or(Error::UnknownArchitecture)?;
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
        for segment in self.headers.loads() {
            if let Some(start) = addresses.start.checked_sub(segment.address)
                && let Some(end) = addresses.end.checked_sub(segment.address)
                && end <= segment.file_size
            {
                return segment.offset.checked_add(start);
            }
        }
        None
    }
}
