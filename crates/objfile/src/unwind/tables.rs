//! All that one file says about unwinding.

use std::ops::Range;

use base::file::Bytes;
use base::{Arch, Endian, LinkAddress};

use super::cfi::{Cfi, Format};
use super::exidx::Exidx;
use super::{Rule, Table, stubs};
use crate::elf::Elf;
use crate::{Error, Result, plt};

const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_ARM_EXIDX: u32 = 0x7000_0001;
/// The start-up code of C libraries and dynamic loaders makes its calls within this distance of the
/// entry point.
const ENTRY_CODE_SIZE: u64 = 0x80;

/// The tables of one binary, debug file or JIT function. An entry is parsed only when its address
/// is asked about.
pub struct UnwindTables {
    arch: Arch,
    cfi: Vec<Cfi>,
    exidx: Option<Exidx>,
    /// For code that is known by its instructions.
    elf: Option<Elf>,
}

impl UnwindTables {
    /// `elf` may be a binary, or a debug file with a `.debug_frame`.
    pub fn new(elf: &Elf) -> Result<UnwindTables> {
        let arch = elf.arch().ok_or(Error::CannotUnwind {
            machine: elf.machine,
        })?;
        let mut cfi = Vec::from_iter(eh_frame(elf, arch)?);
        if let Some(table) = section(elf, ".debug_frame")? {
            cfi.push(Cfi::new(arch, elf.endian, Format::DebugFrame, table));
        }
        let exidx = if arch == Arch::Arm { exidx(elf) } else { None };
        Ok(UnwindTables {
            arch,
            cfi,
            exidx,
            elf: Some(elf.clone()),
        })
    }

    pub(crate) fn from_eh_frame(
        arch: Arch,
        endian: Endian,
        address: u64,
        bytes: Bytes,
    ) -> UnwindTables {
        let cfi = Cfi::new(
            arch,
            endian,
            Format::EhFrame { header: None },
            Table { address, bytes },
        );
        UnwindTables {
            arch,
            cfi: vec![cfi],
            exidx: None,
            elf: None,
        }
    }

    /// A rule that holds at every instruction. For a return address, ask for the byte before it.
    pub fn exact_rule_at(&self, LinkAddress(address): LinkAddress) -> Option<Rule> {
        // Some vDSOs describe the return from a signal as an ordinary frame, which loses the
        // interrupted function.
        stubs::signal_return(self.arch, address, |address| self.code_at(address))
            .or_else(|| self.cfi.iter().find_map(|cfi| cfi.rule_at(address)))
            .or_else(|| self.plt_rule(address))
    }

    /// A rule for where there is no exact one: ARM's exception index, or that of the program's
    /// entry point.
    pub fn coarse_rule_at(&self, LinkAddress(address): LinkAddress) -> Option<Rule> {
        let from_index = self.exidx.as_ref().and_then(|exidx| exidx.rule_at(address));
        from_index.or_else(|| self.entry_point_rule(address))
    }

    /// The extent of the function at `address`, which the tables know even where symbols were
    /// stripped.
    pub fn function_at(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        self.exact_function_at(address).or_else(|| {
            let range = self.exidx.as_ref()?.function_at(address.0)?;
            Some(LinkAddress(range.start)..LinkAddress(range.end))
        })
    }

    /// As [`UnwindTables::function_at`] without ARM's exception index, whose entries may span
    /// several functions.
    pub(crate) fn exact_function_at(
        &self,
        LinkAddress(address): LinkAddress,
    ) -> Option<Range<LinkAddress>> {
        let range = self.cfi.iter().find_map(|cfi| cfi.function_at(address))?;
        Some(LinkAddress(range.start)..LinkAddress(range.end))
    }

    /// The nearest start of an entry above `address`.
    pub(crate) fn next_function_after(
        &self,
        LinkAddress(address): LinkAddress,
    ) -> Option<LinkAddress> {
        let in_cfi = self.cfi.iter().filter_map(|cfi| cfi.next_start(address));
        let in_exidx = self
            .exidx
            .as_ref()
            .and_then(|exidx| exidx.next_start(address));
        // A damaged table is not in order.
        let starts = in_cfi.chain(in_exidx).filter(|start| *start > address);
        starts.min().map(LinkAddress)
    }

    /// The file from `address` on.
    fn code_at(&self, address: u64) -> Option<&[u8]> {
        let elf = self.elf.as_ref()?;
        let offset = elf.offset_of(LinkAddress(address))?;
        elf.bytes().get(usize::try_from(offset.0).ok()?..)
    }

    /// Nothing called the start-up code. One that has a table says so itself.
    fn entry_point_rule(&self, address: u64) -> Option<Rule> {
        let entry = self.elf.as_ref()?.entry & !u64::from(self.arch.traits().thumb_bit);
        let is_start_up_code = entry != 0 && address.wrapping_sub(entry) < ENTRY_CODE_SIZE;
        if !is_start_up_code || self.function_at(LinkAddress(entry)).is_some() {
            return None;
        }
        Some(Rule::outermost())
    }

    fn plt_rule(&self, address: u64) -> Option<Rule> {
        let elf = self.elf.as_ref()?;
        let section = plt::sections(elf).find(|section| section.contains(address))?;
        let offset = usize::try_from(address - section.address).ok()?;
        Some(stubs::plt(self.arch, &elf.data(section).ok()?, offset))
    }
}

/// A file may have no section headers, so `.eh_frame` is also found through the segment of its
/// search table.
fn eh_frame(elf: &Elf, arch: Arch) -> Result<Option<Cfi>> {
    // A debug file keeps the segments of its binary, but not their bytes.
    if elf
        .section(".eh_frame")
        .is_some_and(|section| !section.has_bytes())
    {
        return Ok(None);
    }
    let header = segment(elf, PT_GNU_EH_FRAME);
    let table = section(elf, ".eh_frame")?.or_else(|| {
        let address = Cfi::address_in_header(arch, elf.endian, header.as_ref()?)?;
        rest_of_segment(elf, address)
    });
    Ok(table.map(|table| Cfi::new(arch, elf.endian, Format::EhFrame { header }, table)))
}

/// The long entries lie somewhere in the segment that holds the index.
fn exidx(elf: &Elf) -> Option<Exidx> {
    let index = segment(elf, PT_ARM_EXIDX)?;
    let holder = elf.segment_at(LinkAddress(index.address));
    Some(Exidx {
        endian: elf.endian,
        long_entries: holder.and_then(|holder| rest_of_segment(elf, holder.address)),
        index,
    })
}

fn section(elf: &Elf, name: &str) -> Result<Option<Table>> {
    let address = elf.section(name).map_or(0, |section| section.address);
    Ok(elf.data_of(name)?.map(|bytes| Table { address, bytes }))
}

fn segment(elf: &Elf, kind: u32) -> Option<Table> {
    let segment = elf.segments.iter().find(|segment| segment.kind == kind)?;
    Some(Table {
        address: segment.address,
        bytes: elf.bytes_at(LinkAddress(segment.address), segment.file_size)?,
    })
}

fn rest_of_segment(elf: &Elf, address: u64) -> Option<Table> {
    let bytes = elf.bytes_from(LinkAddress(address))?;
    Some(Table { address, bytes })
}
