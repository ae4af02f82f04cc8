//! DWARF call frame information: `.eh_frame`, with or without its search table, and `.debug_frame`.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;

use base::{Arch, Endian};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};

use super::Table;
use super::expression::Expression;
use super::registers::{Abi, slot_of};
use super::rule::{Cfa, FrameKind, Rule, Saved};
use crate::dwarf::{Slice, byte_order};

pub(super) enum Format {
    EhFrame { header: Option<Table> },
    DebugFrame,
}

pub(super) struct Cfi {
    arch: Arch,
    endian: Endian,
    format: Format,
    table: Table,
    bases: BaseAddresses,
    /// Each entry's first address and offset, for a table that comes without a search table.
    index: OnceLock<Vec<(u64, usize)>>,
}

thread_local! {
    /// Setting one up costs more than evaluating a typical entry.
    static CONTEXT: RefCell<UnwindContext<usize>> = RefCell::new(UnwindContext::new());
}

/// Runs `$body` with the section, whose type depends on the format.
macro_rules! with_section {
    ($cfi:expr, $section:ident => $body:expr) => {{
        let data = $cfi.slice(&$cfi.table);
        let address_size = $cfi.arch.traits().word_size as u8;
        let vendor = if $cfi.arch == Arch::Arm64 {
            Vendor::AArch64
        } else {
            Vendor::Default
        };
        match $cfi.format {
            Format::EhFrame { .. } => {
                let mut $section = EhFrame::from(data);
                $section.set_address_size(address_size);
                $section.set_vendor(vendor);
                $body
            }
            Format::DebugFrame => {
                let mut $section = DebugFrame::from(data);
                $section.set_address_size(address_size);
                $section.set_vendor(vendor);
                $body
            }
        }
    }};
}

impl Cfi {
    pub fn new(arch: Arch, endian: Endian, format: Format, table: Table) -> Cfi {
        let mut bases = BaseAddresses::default().set_eh_frame(table.address);
        if let Format::EhFrame {
            header: Some(header),
        } = &format
        {
            bases = bases.set_eh_frame_hdr(header.address);
        }
        Cfi {
            arch,
            endian,
            format,
            table,
            bases,
            index: OnceLock::new(),
        }
    }

    /// Where the `.eh_frame` of a search table lies.
    pub fn address_in_header(arch: Arch, endian: Endian, header: &Table) -> Option<u64> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
        let parsed = EhFrameHdr::new(&header.bytes, byte_order(endian))
            .parse(&bases, arch.traits().word_size as u8);
        parsed.ok()?.eh_frame_ptr().direct().ok()
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        with_section!(self, section => self.entry(&section, address).map(|fde| fde.initial_address()..fde.end_address()))
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        with_section!(self, section => self.rule(&section, address))
    }

    fn slice<'a>(&self, table: &'a Table) -> Slice<'a> {
        EndianSlice::new(&table.bytes, byte_order(self.endian))
    }

    fn entry<'a, S>(&self, section: &S, address: u64) -> Option<FrameDescriptionEntry<Slice<'a>>>
    where
        S: UnwindSection<Slice<'a>>,
    {
        let offset = self.search_header(address).or_else(|| {
            let index = self.index.get_or_init(|| self.list_entries(section));
            Some(
                index[..index.partition_point(|(start, _)| *start <= address)]
                    .last()?
                    .1,
            )
        })?;
        let fde = section
            .fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
            .ok()?;
        fde.contains(address).then_some(fde)
    }

    fn search_header(&self, address: u64) -> Option<usize> {
        let Format::EhFrame {
            header: Some(header),
        } = &self.format
        else {
            return None;
        };
        if let Some(entry) = self.search_usual_header(header, address) {
            return usize::try_from(entry.checked_sub(self.table.address)?).ok();
        }
        let header = EhFrameHdr::from(self.slice(header))
            .parse(&self.bases, self.arch.traits().word_size as u8)
            .ok()?;
        let entry = header
            .table()?
            .lookup(address, &self.bases)
            .ok()?
            .direct()
            .ok()?;
        usize::try_from(entry.checked_sub(self.table.address)?).ok()
    }

    /// Every linker writes pairs of 32-bit offsets from the header. gimli's search, for any encoding, is far slower.
    fn search_usual_header(&self, header: &Table, address: u64) -> Option<u64> {
        const START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let count = self.endian.u32_at(header.bytes.strip_prefix(&START)?, 4)?;
        let pairs = header.bytes[12..]
            .as_chunks::<8>()
            .0
            .get(..count as usize)?;
        let offset =
            |pair: &[u8; 8], at| i64::from(self.endian.u32_at(pair, at).unwrap_or(0) as i32);
        let wanted = address.wrapping_sub(header.address) as i64;
        let pair = pairs.get(
            pairs
                .partition_point(|pair| offset(pair, 0) <= wanted)
                .saturating_sub(1),
        )?;
        Some(header.address.wrapping_add_signed(offset(pair, 4)))
    }

    fn list_entries<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Vec<(u64, usize)> {
        let mut index = Vec::new();
        let mut entries = section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            // The linker leaves the entries of discarded functions at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
                && fde.initial_address() != 0
                && fde.len() != 0
            {
                index.push((fde.initial_address(), fde.offset()));
            }
        }
        index.sort_unstable();
        index
    }

    fn rule<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S, address: u64) -> Option<Rule> {
        let (arch, abi) = (self.arch, Abi::of(self.arch));
        let fde = self.entry(section, address)?;
        let expression = |code: &UnwindExpression<usize>| {
            Some(Expression {
                arch,
                bytes: code.get(section).ok()?.0.slice().into(),
            })
        };
        let saved = |rule: &RegisterRule<usize>, register| {
            Some(match rule {
                RegisterRule::Undefined => Saved::Nowhere,
                RegisterRule::SameValue => Saved::In(slot_of(arch, register)?),
                RegisterRule::Offset(offset) => Saved::At(*offset),
                RegisterRule::ValOffset(offset) => Saved::Is(*offset),
                RegisterRule::Register(other) => Saved::In(slot_of(arch, *other)?),
                RegisterRule::Expression(code) => Saved::AtExpression(expression(code)?),
                RegisterRule::ValExpression(code) => Saved::IsExpression(expression(code)?),
                _ => return None,
            })
        };
        CONTEXT.with_borrow_mut(|context| {
            let row = fde
                .unwind_info_for_address(section, &self.bases, context, address)
                .ok()?;
            let cfa = match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Cfa::Register(slot_of(arch, *register)?, *offset)
                }
                CfaRule::Expression(code) => Cfa::Expression(expression(code)?),
            };
            let column = fde.cie().return_address_register();
            let return_address = saved(
                &row.register(column).unwrap_or(RegisterRule::SameValue),
                column,
            )?;
            let registers = row.registers().filter_map(|(register, rule)| {
                let slot = slot_of(arch, *register).filter(|slot| Some(*slot) != abi.pc)?;
                // s390x parks these in floating-point registers, whose sampled values date from the last task switch.
                // Both follow from the CFA, as its frame pointer equals its stack pointer except after `alloca`.
                let is_pointer = [abi.stack_pointer, abi.frame_pointer].contains(&slot);
                if arch == Arch::S390x && is_pointer && matches!(rule, RegisterRule::Register(_)) {
                    return Some((slot, Saved::Is(-(abi.cfa_above_stack_pointer as i64))));
                }
                Some((slot, saved(rule, *register).unwrap_or(Saved::Nowhere)))
            });
            let kind = if fde.is_signal_trampoline() {
                FrameKind::Signal
            } else {
                FrameKind::Call
            };
            Some(Rule {
                cfa,
                return_address,
                registers: registers.collect(),
                kind,
            })
        })
    }
}
