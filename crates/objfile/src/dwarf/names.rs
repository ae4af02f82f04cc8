//! The name of a function, which its entry often leaves to another entry, in another unit or another file.

use gimli::{UnitOffset, UnitSectionOffset};

use super::functions::Reference;
use super::units::Units;
use super::{Dwarf, UnitRef};

/// A call leads to the function, and that to its declaration. More than a few steps is a loop.
const MOST_STEPS: u32 = 8;

/// The units to which references from one file lead.
#[derive(Clone, Copy)]
pub(super) struct Scope<'s> {
    /// `None` in a split unit, which stands alone.
    pub own: Option<&'s Units>,
    pub supplement: &'s Units,
}

#[derive(Default)]
struct Names<'a> {
    linked: Option<&'a [u8]>,
    plain: Option<&'a [u8]>,
}

/// The mangled name where there is one.
pub(super) fn function_name<'a>(
    scope: Scope,
    unit: UnitRef<'_, 'a>,
    entry: usize,
) -> gimli::Result<Option<&'a [u8]>> {
    let mut names = Names::default();
    collect(scope, unit, entry, MOST_STEPS, &mut names)?;
    Ok(names.linked.or(names.plain))
}

fn collect<'a>(
    scope: Scope,
    unit: UnitRef<'_, 'a>,
    entry: usize,
    steps: u32,
    names: &mut Names<'a>,
) -> gimli::Result<()> {
    let mut entries = unit.entries_raw(Some(UnitOffset(entry)))?;
    let Some(abbreviation) = entries.read_abbreviation()? else {
        return Ok(());
    };
    let (mut plain, mut next) = (None, None);
    for field in abbreviation.attributes() {
        let attribute = entries.read_attribute(*field)?;
        match field.name() {
            gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                names.linked = Some(unit.attr_string(attribute.value())?.slice());
                return Ok(());
            }
            gimli::DW_AT_name => plain = Some(attribute.value()),
            gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                next = Reference::from_value(attribute.value())
            }
            _ => {}
        }
    }
    if let Some(plain) = plain.filter(|_| names.plain.is_none()) {
        names.plain = Some(unit.attr_string(plain)?.slice());
    }
    let (Some(next), Some(steps)) = (next, steps.checked_sub(1)) else {
        return Ok(());
    };
    let mut elsewhere = |units: Option<&Units>, dwarf: Option<&Dwarf<'a>>, offset: usize| {
        let (units, dwarf) = units
            .zip(dwarf)
            .ok_or(gimli::Error::NoEntryAtGivenOffset(offset as u64))?;
        let other = units.containing(dwarf, offset)?;
        let unit = other.root.revive(dwarf)?;
        collect(
            Scope {
                own: Some(units),
                ..scope
            },
            unit.unit_ref(dwarf),
            offset - other.root.extent.start,
            steps,
            names,
        )
    };
    match next {
        Reference::Unit(entry) => collect(scope, unit, entry, steps, names),
        Reference::File(offset) => match UnitSectionOffset(offset).to_unit_offset(&unit.header) {
            Some(entry) => collect(scope, unit, entry.0, steps, names),
            None => elsewhere(scope.own, Some(unit.dwarf), offset),
        },
        Reference::Supplement(offset) => {
            elsewhere(Some(scope.supplement), unit.dwarf.sup(), offset)
        }
    }
}
