//! All that one file says about unwinding.

use std::ops::Range;

use base::file::Bytes;
use base::{Arch, Endian, LinkAddress};

use super::cfi::{Cfi, Format};
use super::exidx::Exidx;
use super::{Rule, Table, stubs};
use crate::elf::{Elf, PT_LOAD, Segment};
use crate::{Error, Result, plt};

const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_ARM_EXIDX: u32 = 0x7000_0001;
/// The start-up code of C libraries and dynamic loaders makes its calls within this distance of the entry point.
const ENTRY_CODE_SIZE: u64 = 0x80;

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
        let arch = elf
            .arch()
            .ok_or_else(|| Error::new(format!("ELF machine {} cannot be unwound", elf.machine)))?;
        let endian = elf.endian;
        // A file may have no section headers, so what has a segment is found through that.
        let header = segment(elf, PT_GNU_EH_FRAME)
            .filter(|_| elf.section(".eh_frame").is_none_or(|it| it.has_bytes()));
        let by_header =
            || rest_of_segment(elf, Cfi::address_in_header(arch, endian, header.as_ref()?)?);
        let eh_frame = section(elf, ".eh_frame")?.or_else(by_header);
        let cfi = [
            (Format::EhFrame { header }, eh_frame),
            (Format::DebugFrame, section(elf, ".debug_frame")?),
        ];
        let cfi = cfi
            .into_iter()
            .filter_map(|(format, table)| Some(Cfi::new(arch, endian, format, table?)))
            .collect();
        let exidx = segment(elf, PT_ARM_EXIDX)
            .filter(|_| arch == Arch::Arm)
            .map(|index| {
                let holder = elf.segments.iter().find(|it| {
                    it.kind == PT_LOAD && index.address.wrapping_sub(it.address) < it.file_size
                });
                Exidx {
                    endian,
                    long_entries: holder.and_then(|holder| rest_of_segment(elf, holder.address)),
                    index,
                }
            });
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
        // Some vDSOs describe the return from a signal as an ordinary frame, which loses the interrupted function.
        let code_at = |address| {
            let elf = self.elf.as_ref()?;
            elf.bytes()
                .get(usize::try_from(elf.offset_of(LinkAddress(address))?.0).ok()?..)
        };
        stubs::signal_return(self.arch, address, code_at)
            .or_else(|| self.cfi.iter().find_map(|cfi| cfi.rule_at(address)))
            .or_else(|| self.plt_rule(address))
    }

    /// A rule for where there is no exact one: ARM's exception index, or that of the program's entry point.
    pub fn coarse_rule_at(&self, LinkAddress(address): LinkAddress) -> Option<Rule> {
        let from_index = self.exidx.as_ref().and_then(|exidx| exidx.rule_at(address));
        from_index.or_else(|| {
            let entry = Some(self.elf.as_ref()?.entry & !u64::from(self.arch.traits().thumb_bit));
            let entry = entry
                .filter(|entry| *entry != 0 && self.function_at(LinkAddress(*entry)).is_none())?;
            (address.wrapping_sub(entry) < ENTRY_CODE_SIZE).then(Rule::outermost)
        })
    }

    /// The extent of the function at `address`, which the tables know even where symbols were stripped.
    pub fn function_at(&self, LinkAddress(address): LinkAddress) -> Option<Range<LinkAddress>> {
        let from_cfi = self.cfi.iter().find_map(|cfi| cfi.function_at(address));
        let range = from_cfi.or_else(|| self.exidx.as_ref()?.function_at(address))?;
        Some(LinkAddress(range.start)..LinkAddress(range.end))
    }

    fn plt_rule(&self, address: u64) -> Option<Rule> {
        let elf = self.elf.as_ref()?;
        let section = plt::sections(elf)
            .find(|section| (section.address..section.end()).contains(&address))?;
        Some(stubs::plt(
            self.arch,
            &elf.data(section).ok()?,
            usize::try_from(address - section.address).ok()?,
        ))
    }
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
    let left = |it: &Segment| {
        it.file_size
            .checked_sub(address.checked_sub(it.address)?)
            .filter(|left| *left > 0)
    };
    let left = elf
        .segments
        .iter()
        .filter(|it| it.kind == PT_LOAD)
        .find_map(left)?;
    Some(Table {
        address,
        bytes: elf.bytes_at(LinkAddress(address), left)?,
    })
}
