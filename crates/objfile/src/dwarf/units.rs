//! Finding and keeping the units of a file, each parsed only when an address or a reference leads
//! into it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{AttributeValue, DebugInfoOffset, UnitHeader, UnitType};

use super::abbreviations::{AbbreviationCache, may_have_code};
use super::budget::{Budget, Meter};
use super::extent::Extent;
use super::functions::Functions;
use super::lines::LineTable;
use super::parents::Parents;
use super::ranges::RangeIndex;
use super::split::SplitFile;
use super::{Dwarf, Slice};

/// Of the units that claim one address, as those of folded functions do, no more are asked.
const MAX_CLAIMS: usize = 64;

/// What gimli reads from the root of a unit, less the parts that borrow from the file.
pub(super) struct UnitRoot {
    /// In `.debug_info`.
    pub extent: Range<usize>,
    pub abbreviations: Arc<gimli::Abbreviations>,
    low_pc: u64,
    str_offsets_base: gimli::DebugStrOffsetsBase,
    addr_base: gimli::DebugAddrBase,
    loclists_base: gimli::DebugLocListsBase,
    rnglists_base: gimli::DebugRngListsBase,
    pub dwo_id: Option<gimli::DwoId>,
    /// Also true for a unit that names no language, as those of dwz and skeletons do.
    pub may_be_cpp: bool,
}

impl UnitRoot {
    pub fn new(unit: &gimli::Unit<Slice>) -> UnitRoot {
        let start = unit.header.offset().0;
        UnitRoot {
            extent: start..start + unit.header.length_including_self(),
            abbreviations: unit.abbreviations.clone(),
            low_pc: unit.low_pc,
            str_offsets_base: unit.str_offsets_base,
            addr_base: unit.addr_base,
            loclists_base: unit.loclists_base,
            rnglists_base: unit.rnglists_base,
            dwo_id: unit.dwo_id,
            may_be_cpp: true,
        }
    }

    /// As gimli would parse it, which however insists on the line table.
    fn parse<'a>(
        dwarf: &Dwarf<'a>,
        header: UnitHeader<Slice<'a>>,
        units: &Units,
    ) -> gimli::Result<UnitRoot> {
        let mut meter = units.budget.meter(dwarf);
        let start = header.offset().0;
        let encoding = header.encoding();
        let file = dwarf.file_type;
        let mut root = UnitRoot {
            extent: start..start + header.length_including_self(),
            abbreviations: units.abbreviations.of(dwarf, &header, &mut meter)?,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(
                encoding, file,
            ),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase::default_for_encoding_and_file(encoding, file),
            rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(encoding, file),
            dwo_id: match header.type_() {
                UnitType::Skeleton(id) => Some(id),
                _ => None,
            },
            may_be_cpp: true,
        };
        let entry = header.entry(&root.abbreviations, header.root_offset())?;
        meter.spend(size_of_val(entry.attrs()))?;
        for attribute in entry.attrs() {
            match attribute.value() {
                AttributeValue::DebugStrOffsetsBase(base) => root.str_offsets_base = base,
                AttributeValue::DebugAddrBase(base) => root.addr_base = base,
                AttributeValue::DebugLocListsBase(base) => root.loclists_base = base,
                AttributeValue::DebugRngListsBase(base) => root.rnglists_base = base,
                AttributeValue::DwoId(id) => root.dwo_id = Some(id),
                AttributeValue::Language(language) => root.may_be_cpp = is_cpp(language),
                _ => {}
            }
        }
        if let Some(low_pc) = entry.attr_value(gimli::DW_AT_low_pc) {
            root.low_pc = dwarf
                .attr_address(&root.to_unit(dwarf)?, low_pc)?
                .unwrap_or(0);
        }
        Ok(root)
    }

    /// The unit again, without its names and line program, at the cost of reading its header.
    pub fn to_unit<'a>(&self, dwarf: &Dwarf<'a>) -> gimli::Result<gimli::Unit<Slice<'a>>> {
        Ok(gimli::Unit {
            header: dwarf.unit_header(DebugInfoOffset(self.extent.start))?,
            abbreviations: self.abbreviations.clone(),
            name: None,
            comp_dir: None,
            low_pc: self.low_pc,
            str_offsets_base: self.str_offsets_base,
            addr_base: self.addr_base,
            loclists_base: self.loclists_base,
            rnglists_base: self.rnglists_base,
            line_program: None,
            dwo_id: self.dwo_id,
        })
    }
}

fn is_cpp(language: gimli::DwLang) -> bool {
    matches!(
        language,
        gimli::DW_LANG_C_plus_plus
            | gimli::DW_LANG_C_plus_plus_03
            | gimli::DW_LANG_C_plus_plus_11
            | gimli::DW_LANG_C_plus_plus_14
            | gimli::DW_LANG_C_plus_plus_17
            | gimli::DW_LANG_C_plus_plus_20
    )
}

/// A unit with the parts of it that questions have needed so far.
pub(super) struct Unit {
    pub root: UnitRoot,
    pub lines: OnceLock<LineTable>,
    pub functions: OnceLock<Functions>,
    pub declaration_paths: OnceLock<Vec<Option<Arc<[u8]>>>>,
    pub parents: Parents,
    pub split: OnceLock<Option<SplitUnit>>,
}

/// The real unit behind a skeleton. It has a budget of its own, as its file has a size of its own.
pub(super) struct SplitUnit {
    file: SplitFile,
    id: gimli::DwoId,
    pub root: UnitRoot,
    pub budget: Budget,
}

impl SplitUnit {
    pub fn new(
        file: SplitFile,
        parent: &Dwarf,
        skeleton: &gimli::Unit<Slice>,
    ) -> Option<SplitUnit> {
        let (_, unit) = file.unit(parent, skeleton)?;
        let root = UnitRoot::new(&unit);
        Some(SplitUnit {
            file,
            id: skeleton.dwo_id?,
            root,
            budget: Budget::default(),
        })
    }

    pub fn dwarf<'a>(&'a self, parent: &Dwarf<'a>) -> Option<Dwarf<'a>> {
        self.file.dwarf(self.id, parent)
    }
}

/// What `.debug_aranges` says.
struct Listed {
    /// The offsets of units, by address.
    ranges: RangeIndex<usize>,
    /// The offsets of all units that it lists, ascending.
    offsets: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Units {
    /// Every offset at which a unit is known to start, with the unit once it is parsed.
    known: Mutex<BTreeMap<usize, Option<Arc<Unit>>>>,
    listed: OnceLock<Listed>,
    unlisted: OnceLock<RangeIndex<usize>>,
    abbreviations: AbbreviationCache,
    pub budget: Budget,
}

impl Units {
    /// The offsets of the units that claim `address`.
    pub fn at_address<'s>(
        &'s self,
        dwarf: &Dwarf,
        address: u64,
    ) -> impl Iterator<Item = usize> + use<'s> {
        let listed = self.listed.get_or_init(|| self.read_listed(dwarf));
        let mut index = &listed.ranges;
        if index.containing(address).next().is_none() {
            index = self
                .unlisted
                .get_or_init(|| self.read_unlisted(dwarf, &listed.offsets));
        }
        index
            .containing(address)
            .map(|(_, offset)| *offset)
            .take(MAX_CLAIMS)
    }

    /// The unit that holds `offset` of `.debug_info`.
    pub fn containing(&self, dwarf: &Dwarf, offset: usize) -> gimli::Result<Arc<Unit>> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let mut start = match known.range(..=offset).next_back() {
            Some((_, Some(unit))) if unit.root.extent.contains(&offset) => return Ok(unit.clone()),
            Some((start, _)) => *start,
            None => 0,
        };
        let header = loop {
            let header = dwarf.unit_header(DebugInfoOffset(start))?;
            let end = start + header.length_including_self();
            if offset < end {
                break header;
            }
            start = end;
            known.insert(start, None);
        };
        let root = UnitRoot::parse(dwarf, header, self)?;
        let unit = Arc::new(Unit {
            root,
            lines: OnceLock::new(),
            functions: OnceLock::new(),
            declaration_paths: OnceLock::new(),
            parents: Parents::default(),
            split: OnceLock::new(),
        });
        known.insert(start, Some(unit.clone()));
        Ok(unit)
    }

    fn read_listed(&self, dwarf: &Dwarf) -> Listed {
        let mut ranges = Vec::new();
        let mut offsets = Vec::new();
        for header in dwarf.debug_aranges.headers().map_while(Result::ok) {
            let offset = header.debug_info_offset().0;
            offsets.push(offset);
            for entry in header.entries().flatten() {
                ranges.push((entry.range().begin..entry.range().end, offset));
            }
        }
        offsets.sort_unstable();

        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        for offset in &offsets {
            known.entry(*offset).or_default();
        }
        Listed {
            ranges: RangeIndex::new(ranges),
            offsets,
        }
    }

    /// clang writes no `.debug_aranges` unless asked, so a file may list only some of its units.
    fn read_unlisted(&self, dwarf: &Dwarf, listed: &[usize]) -> RangeIndex<usize> {
        let mut ranges = Vec::new();
        let mut meter = self.budget.meter(dwarf);
        for header in dwarf.units().map_while(Result::ok) {
            if self.budget.is_spent() {
                break;
            }
            let offset = header.offset().0;
            let is_compiled = matches!(
                header.type_(),
                UnitType::Compilation | UnitType::Skeleton(_)
            );
            if is_compiled && listed.binary_search(&offset).is_err() {
                // One damaged unit costs no other.
                _ = self.each_range(dwarf, header, &mut meter, |range| {
                    ranges.push((range, offset))
                });
            }
        }
        RangeIndex::new(ranges)
    }

    /// Visits the addresses that the root of a unit claims.
    fn each_range<'a>(
        &self,
        dwarf: &Dwarf<'a>,
        header: UnitHeader<Slice<'a>>,
        meter: &mut Meter,
        visit: impl FnMut(Range<u64>),
    ) -> gimli::Result<()> {
        if !may_have_code(dwarf, &header, meter)? {
            return Ok(());
        }
        let unit = UnitRoot::parse(dwarf, header, self)?.to_unit(dwarf)?;
        let unit = unit.unit_ref(dwarf);
        Extent::of_unit(unit)?.each_range(unit, meter, visit)
    }
}
