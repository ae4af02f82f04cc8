//! The tables of abbreviations, each parsed once however many units share it.

use std::sync::{Arc, Mutex, PoisonError};

use gimli::{Reader, Section, UnitHeader};
use hashbrown::HashMap;

use super::budget::Meter;
use super::{Dwarf, Slice};

/// Parsed attributes take about this many times their size in the file.
const MEMORY_PER_BYTE: usize = 8;
/// Abbreviations whose codes are not in sequence lie in a tree, whose nodes may be half empty.
const MEMORY_PER_ABBREVIATION: usize = 2 * size_of::<gimli::Abbreviation>();

/// By offset in `.debug_abbrev`.
#[derive(Default)]
pub(super) struct AbbreviationCache(Mutex<HashMap<usize, Arc<gimli::Abbreviations>>>);

impl AbbreviationCache {
    pub fn of(
        &self,
        dwarf: &Dwarf,
        header: &UnitHeader<Slice>,
        meter: &mut Meter,
    ) -> gimli::Result<Arc<gimli::Abbreviations>> {
        let offset = header.debug_abbrev_offset().0;
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = known.get(&offset) {
            return Ok(table.clone());
        }

        // The table is paid for before gimli builds it.
        let mut input = table_of(dwarf, header)?;
        while let Some(abbreviation) = read_summary(&mut input)? {
            meter.spend(MEMORY_PER_ABBREVIATION + abbreviation.size * MEMORY_PER_BYTE)?;
        }
        let table = dwarf.abbreviations(header)?;
        known.insert(offset, table.clone());
        Ok(table)
    }
}

/// Looks at the root's abbreviation alone. glibc has thousands of units without code, and building
/// the table of abbreviations for each takes longer than the rest of a short report.
pub(super) fn may_have_code(
    dwarf: &Dwarf,
    header: &UnitHeader<Slice>,
    meter: &mut Meter,
) -> gimli::Result<bool> {
    let root_code = header.range_from(header.root_offset()..)?.read_uleb128()?;
    let mut input = table_of(dwarf, header)?;
    while let Some(abbreviation) = read_summary(&mut input)? {
        meter.spend(abbreviation.size)?;
        if abbreviation.code == root_code {
            return Ok(abbreviation.has_addresses);
        }
    }
    Ok(true)
}

fn table_of<'a>(dwarf: &Dwarf<'a>, header: &UnitHeader<Slice>) -> gimli::Result<Slice<'a>> {
    let mut table = *dwarf.debug_abbrev.reader();
    table.skip(header.debug_abbrev_offset().0)?;
    Ok(table)
}

/// What can be learnt of an abbreviation without allocating.
struct Summary {
    code: u64,
    /// Its entries say where their code is.
    has_addresses: bool,
    /// In the file.
    size: usize,
}

/// `None` at the end of the table.
fn read_summary(input: &mut Slice) -> gimli::Result<Option<Summary>> {
    let len_before = input.len();
    let Ok(code @ 1..) = input.read_uleb128() else {
        return Ok(None);
    };
    let _tag = input.read_uleb128()?;
    let _has_children = input.read_u8()?;

    let mut has_addresses = false;
    loop {
        let name = input.read_uleb128()?;
        let form = input.read_uleb128()?;
        if name == 0 {
            break;
        }
        if name == u64::from(gimli::DW_AT_low_pc.0) || name == u64::from(gimli::DW_AT_ranges.0) {
            has_addresses = true;
        }
        if form == u64::from(gimli::DW_FORM_implicit_const.0) {
            input.skip_leb128()?;
        }
    }
    Ok(Some(Summary {
        code,
        has_addresses,
        size: len_before - input.len(),
    }))
}
