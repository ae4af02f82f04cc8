//! DWARF call frame information: `.eh_frame`, with or without its search table, and `.debug_frame`.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;

use base::{Arch, Endian};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    Vendor,
};

use super::Table;
use super::expression::Expression;
use super::registers::{Abi, Slot, slot_of};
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
    /// For a table that comes without a search table. By address.
    index: OnceLock<Vec<IndexEntry>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IndexEntry {
    first_address: u64,
    offset: usize,
}

/// In a search table: where a function starts, and where its entry is.
type Pair = [[u8; 4]; 2];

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
        let fde = with_section!(self, section => self.entry(&section, address))?;
        Some(fde.initial_address()..fde.end_address())
    }

    /// The first address of the entry after `address`.
    pub fn next_start(&self, address: u64) -> Option<u64> {
        if let Format::EhFrame {
            header: Some(header),
        } = &self.format
            && let Some((_, after)) = self.split_usual_header(header, address)
        {
            let [code, _] = after.first()?;
            return Some(header.address.wrapping_add_signed(self.signed(*code)));
        }
        let index =
            with_section!(self, section => self.index.get_or_init(|| self.list_entries(&section)));
        let after = index.partition_point(|entry| entry.first_address <= address);
        Some(index.get(after)?.first_address)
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
        let offset = self
            .search_header(address)
            .or_else(|| self.search_index(section, address))?;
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
        let entry = self
            .search_usual_header(header, address)
            .or_else(|| self.search_any_header(header, address))?;
        usize::try_from(entry.checked_sub(self.table.address)?).ok()
    }

    /// Every linker writes pairs of 32-bit offsets from the header. gimli's search, for any
    /// encoding, is far slower.
    fn search_usual_header(&self, header: &Table, address: u64) -> Option<u64> {
        let (before, after) = self.split_usual_header(header, address)?;
        let [_, entry] = before.last().or(after.first())?;
        Some(header.address.wrapping_add_signed(self.signed(*entry)))
    }

    /// The pairs for code at or before `address`, and the rest.
    fn split_usual_header<'a>(
        &self,
        header: &'a Table,
        address: u64,
    ) -> Option<(&'a [Pair], &'a [Pair])> {
        const VERSION_AND_ENCODINGS: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let rest = header.bytes.strip_prefix(&VERSION_AND_ENCODINGS)?;
        let count = self.endian.u32_at(rest, 4)? as usize;
        let (words, _) = rest[8..].as_chunks::<4>();
        let (pairs, _) = words.as_chunks::<2>();
        let pairs = pairs.get(..count)?;

        let wanted = address.wrapping_sub(header.address) as i64;
        Some(pairs.split_at(pairs.partition_point(|[code, _]| self.signed(*code) <= wanted)))
    }

    fn signed(&self, word: [u8; 4]) -> i64 {
        i64::from(self.endian.u32(word) as i32)
    }

    fn search_any_header(&self, header: &Table, address: u64) -> Option<u64> {
        let address_size = self.arch.traits().word_size as u8;
        let header = EhFrameHdr::from(self.slice(header))
            .parse(&self.bases, address_size)
            .ok()?;
        let entry = header.table()?.lookup(address, &self.bases).ok()?;
        entry.direct().ok()
    }

    fn search_index<'a>(
        &self,
        section: &impl UnwindSection<Slice<'a>>,
        address: u64,
    ) -> Option<usize> {
        let index = self.index.get_or_init(|| self.list_entries(section));
        let after = index.partition_point(|entry| entry.first_address <= address);
        Some(index[..after].last()?.offset)
    }

    fn list_entries<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Vec<IndexEntry> {
        let mut index = Vec::new();
        let mut entries = section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            // The linker leaves the entries of discarded functions at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
                && fde.initial_address() != 0
                && fde.len() != 0
            {
                index.push(IndexEntry {
                    first_address: fde.initial_address(),
                    offset: fde.offset(),
                });
            }
        }
        index.sort_unstable();
        index
    }

    fn rule<'a>(&self, section: &impl UnwindSection<Slice<'a>>, address: u64) -> Option<Rule> {
        let fde = self.entry(section, address)?;
        let kind = if fde.is_signal_trampoline() {
            FrameKind::Signal
        } else {
            FrameKind::Call
        };
        let column = fde.cie().return_address_register();
        let translator = Translator {
            arch: self.arch,
            section,
        };

        CONTEXT.with_borrow_mut(|context| {
            let row = fde
                .unwind_info_for_address(section, &self.bases, context, address)
                .ok()?;
            let return_address = row.register(column).unwrap_or(RegisterRule::SameValue);
            let registers = row
                .registers()
                .filter_map(|(register, rule)| translator.register(*register, rule));
            Some(Rule {
                cfa: translator.cfa(row.cfa())?,
                return_address: translator.saved(column, &return_address)?,
                registers: registers.collect(),
                kind,
            })
        })
    }
}

/// Turns gimli's rules, which point into `section`, into ones that stand alone.
struct Translator<'s, S> {
    arch: Arch,
    section: &'s S,
}

impl<'a, S: UnwindSection<Slice<'a>>> Translator<'_, S> {
    fn cfa(&self, rule: &CfaRule<usize>) -> Option<Cfa> {
        Some(match rule {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register(slot_of(self.arch, *register)?, *offset)
            }
            CfaRule::Expression(code) => Cfa::Expression(self.expression(code)?),
        })
    }

    /// `None` for a register that unwinding does not follow.
    fn register(&self, register: Register, rule: &RegisterRule<usize>) -> Option<(Slot, Saved)> {
        let abi = Abi::of(self.arch);
        let slot = slot_of(self.arch, register)?;
        if Some(slot) == abi.pc {
            return None;
        }
        // s390x parks these in floating-point registers, whose sampled values date from the last
        // task switch. Both follow from the CFA, as its frame pointer equals its stack pointer
        // except after `alloca`.
        let is_pointer = slot == abi.stack_pointer || slot == abi.frame_pointer;
        if self.arch == Arch::S390x && is_pointer && matches!(rule, RegisterRule::Register(_)) {
            return Some((slot, Saved::Is(-(abi.cfa_above_stack_pointer as i64))));
        }
        Some((slot, self.saved(register, rule).unwrap_or(Saved::Nowhere)))
    }

    fn saved(&self, register: Register, rule: &RegisterRule<usize>) -> Option<Saved> {
        Some(match rule {
            RegisterRule::Undefined => Saved::Nowhere,
            RegisterRule::SameValue => Saved::In(slot_of(self.arch, register)?),
            RegisterRule::Offset(offset) => Saved::At(*offset),
            RegisterRule::ValOffset(offset) => Saved::Is(*offset),
            RegisterRule::Register(other) => Saved::In(slot_of(self.arch, *other)?),
            RegisterRule::Expression(code) => Saved::AtExpression(self.expression(code)?),
            RegisterRule::ValExpression(code) => Saved::IsExpression(self.expression(code)?),
            _ => return None,
        })
    }

    fn expression(&self, code: &UnwindExpression<usize>) -> Option<Expression> {
        let gimli::Expression(bytes) = code.get(self.section).ok()?;
        Some(Expression {
            arch: self.arch,
            bytes: bytes.slice().into(),
        })
    }
}
