//! The name of a function, which its entry often leaves to another entry, in another unit or
//! another file.

use gimli::{AttributeValue, UnitOffset, UnitSectionOffset};

use super::units::Units;
use super::{Slice, UnitRef};

/// A call leads to the function, and that to its declaration. More than a few steps is a loop.
const MAX_STEPS: u32 = 8;

/// Where an entry is, seen from the unit that refers to it.
#[derive(Clone, Copy, Debug)]
enum Reference {
    Unit(usize),
    File(usize),
    /// In the file that dwz made of what several debug files share.
    Supplement(usize),
}

impl Reference {
    fn from_value(value: AttributeValue<Slice>) -> Option<Reference> {
        match value {
            AttributeValue::UnitRef(offset) => Some(Reference::Unit(offset.0)),
            AttributeValue::DebugInfoRef(offset) => Some(Reference::File(offset.0)),
            AttributeValue::DebugInfoRefSup(offset) => Some(Reference::Supplement(offset.0)),
            _ => None,
        }
    }
}

/// A unit, and the units to which its references may lead.
#[derive(Clone, Copy)]
pub(super) struct NameReader<'s, 'a> {
    pub unit: UnitRef<'s, 'a>,
    /// Those of the same file. `None` in a split unit, which stands alone.
    pub siblings: Option<&'s Units>,
    pub supplement: &'s Units,
}

impl<'a> NameReader<'_, 'a> {
    /// The mangled name where there is one.
    pub fn function_name(self, entry: usize) -> gimli::Result<Option<&'a [u8]>> {
        self.name_of(entry, None, MAX_STEPS)
    }

    /// `plain` is the name of an entry that led here.
    fn name_of(
        self,
        entry: usize,
        mut plain: Option<&'a [u8]>,
        steps_left: u32,
    ) -> gimli::Result<Option<&'a [u8]>> {
        let mut entries = self.unit.entries_raw(Some(UnitOffset(entry)))?;
        let Some(abbreviation) = entries.read_abbreviation()? else {
            return Ok(plain);
        };
        let mut own_name = None;
        let mut origin = None;
        for field in abbreviation.attributes() {
            let value = entries.read_attribute(*field)?.value();
            match field.name() {
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                    return Ok(Some(self.unit.attr_string(value)?.slice()));
                }
                gimli::DW_AT_name => own_name = Some(value),
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    origin = Reference::from_value(value);
                }
                _ => {}
            }
        }
        if plain.is_none()
            && let Some(name) = own_name
        {
            plain = Some(self.unit.attr_string(name)?.slice());
        }
        match origin {
            Some(origin) if steps_left > 0 => self.follow(origin, |reader, entry| {
                reader.name_of(entry, plain, steps_left - 1)
            }),
            _ => Ok(plain),
        }
    }

    /// Calls `read` with the unit that `reference` leads into, and the entry's offset in it.
    fn follow<T>(
        self,
        reference: Reference,
        read: impl FnOnce(NameReader<'_, 'a>, usize) -> gimli::Result<T>,
    ) -> gimli::Result<T> {
        let (units, dwarf, offset) = match reference {
            Reference::Unit(entry) => return read(self, entry),
            Reference::File(offset) => {
                if let Some(entry) = UnitSectionOffset(offset).to_unit_offset(&self.unit.header) {
                    return read(self, entry.0);
                }
                (self.siblings, Some(self.unit.dwarf), offset)
            }
            Reference::Supplement(offset) => (Some(self.supplement), self.unit.dwarf.sup(), offset),
        };
        let (Some(units), Some(dwarf)) = (units, dwarf) else {
            return Err(gimli::Error::NoEntryAtGivenOffset(offset as u64));
        };

        let other = units.containing(dwarf, offset)?;
        let unit = other.root.to_unit(dwarf)?;
        let reader = NameReader {
            unit: unit.unit_ref(dwarf),
            siblings: Some(units),
            supplement: self.supplement,
        };
        read(reader, offset - other.root.extent.start)
    }
}
