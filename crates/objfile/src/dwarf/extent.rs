//! Where the code of a unit, a function or an inlined call lies.

use std::ops::Range;

use gimli::{Abbreviation, AttributeValue, EntriesRaw};

use super::budget::Meter;
use super::{Slice, UnitRef};

/// The memory that a caller may take for each range, in bytes.
const COST_OF_RANGE: usize = 40;

/// The attributes that say where an entry's code is, and where it was called.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    start: Option<u64>,
    end: Option<u64>,
    size: Option<u64>,
    list: Option<gimli::RangeListsOffset>,
    pub call_file: u32,
    pub call_line: u32,
}

impl Extent {
    /// Whether the entries of this abbreviation have one.
    pub fn is_in(abbreviation: &Abbreviation) -> bool {
        abbreviation
            .attributes()
            .iter()
            .any(|field| matches!(field.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
    }

    pub fn of_unit(unit: UnitRef) -> gimli::Result<Extent> {
        let mut entries = unit.entries_raw(None)?;
        match entries.read_abbreviation()? {
            Some(abbreviation) => Extent::read(unit, &mut entries, abbreviation),
            None => Ok(Extent::default()),
        }
    }

    /// Reads all attributes of the entry whose `abbreviation` was just read.
    pub fn read<'a>(
        unit: UnitRef<'_, 'a>,
        entries: &mut EntriesRaw<Slice<'a>>,
        abbreviation: &Abbreviation,
    ) -> gimli::Result<Extent> {
        let mut extent = Extent::default();
        for field in abbreviation.attributes() {
            let attribute = entries.read_attribute_inline(*field)?;
            match field.name() {
                gimli::DW_AT_low_pc => extent.start = unit.attr_address(attribute.value())?,
                gimli::DW_AT_high_pc => match attribute.value() {
                    AttributeValue::Udata(size) => extent.size = Some(size),
                    value => extent.end = unit.attr_address(value)?,
                },
                gimli::DW_AT_ranges => extent.list = unit.attr_ranges_offset(attribute.value())?,
                gimli::DW_AT_call_file => {
                    extent.call_file = attribute.udata_value().unwrap_or(0) as u32;
                }
                gimli::DW_AT_call_line => {
                    extent.call_line = attribute.udata_value().unwrap_or(0) as u32;
                }
                _ => {}
            }
        }
        Ok(extent)
    }

    /// Visits the ranges that are not empty.
    pub fn each_range(
        self,
        unit: UnitRef,
        meter: &mut Meter,
        mut visit: impl FnMut(Range<u64>),
    ) -> gimli::Result<()> {
        if let Some(list) = self.list {
            let mut ranges = unit.ranges(list)?;
            while let Some(raw) = ranges.next_raw()? {
                meter.spend(COST_OF_RANGE)?;
                if let Some(range) = ranges.convert_raw(raw)?
                    && range.begin < range.end
                {
                    visit(range.begin..range.end);
                }
            }
        } else if let Some(start) = self.start
            && let Some(end) = self.end.or_else(|| start.checked_add(self.size?))
            && start < end
        {
            visit(start..end);
        }
        Ok(())
    }
}
