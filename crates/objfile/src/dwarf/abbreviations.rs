//! The tables of abbreviations, each parsed once however many units share it.

use std::sync::{Arc, Mutex, PoisonError};

use gimli::{Reader, Section, UnitHeader};
use hashbrown::HashMap;

use super::budget::Tab;
use super::{Dwarf, Slice};

/// A parsed table takes about this many times its size in the file.
const SWELLING: usize = 12;

#[derive(Default)]
pub(super) struct Tables(Mutex<HashMap<usize, Arc<gimli::Abbreviations>>>);

impl Tables {
    pub fn of(
        &self,
        dwarf: &Dwarf,
        header: &UnitHeader<Slice>,
        tab: &mut Tab,
    ) -> gimli::Result<Arc<gimli::Abbreviations>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = known.get(&header.debug_abbrev_offset().0) {
            return Ok(table.clone());
        }
        let mut table = table_of(dwarf, header)?;
        while next(&mut table, SWELLING, tab)?.is_some() {}
        Ok(known
            .entry(header.debug_abbrev_offset().0)
            .or_insert(dwarf.abbreviations(header)?)
            .clone())
    }
}

/// Looks at the root's abbreviation alone. glibc has thousands of units without code, and building the table of
/// abbreviations for each takes longer than the rest of a short report.
pub(super) fn may_have_code(
    dwarf: &Dwarf,
    header: &UnitHeader<Slice>,
    tab: &mut Tab,
) -> gimli::Result<bool> {
    let root = header.range_from(header.root_offset()..)?.read_uleb128()?;
    let mut table = table_of(dwarf, header)?;
    loop {
        match next(&mut table, 1, tab)? {
            Some((code, _)) if code != root => {}
            found => return Ok(found.is_none_or(|(_, has_code)| has_code)),
        }
    }
}

fn table_of<'a>(dwarf: &Dwarf<'a>, header: &UnitHeader<Slice>) -> gimli::Result<Slice<'a>> {
    let mut table = *dwarf.debug_abbrev.reader();
    table.skip(header.debug_abbrev_offset().0).map(|()| table)
}

/// An abbreviation's code, and whether its entries say where their code is.
fn next(
    table: &mut Slice,
    cost_of_byte: usize,
    tab: &mut Tab,
) -> gimli::Result<Option<(u64, bool)>> {
    let before = table.len();
    let Ok(code @ 1..) = table.read_uleb128() else {
        return Ok(None);
    };
    let (_tag, _children, mut has_code) = (table.read_uleb128()?, table.read_u8()?, false);
    while let (name @ 1.., form) = (table.read_uleb128()?, table.read_uleb128()?) {
        has_code |= [gimli::DW_AT_low_pc, gimli::DW_AT_ranges]
            .iter()
            .any(|it| name == u64::from(it.0));
        if form == u64::from(gimli::DW_FORM_implicit_const.0) {
            table.skip_leb128()?;
        }
    }
    tab.spend((before - table.len()) * cost_of_byte)
        .map(|()| Some((code, has_code)))
}
