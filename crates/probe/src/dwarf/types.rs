//! DWARF's types.

use gimli::{AttributeValue, Endianity, Operation, Reader, Section};

use super::Entry;
use crate::error::{Error, Result};
use crate::value::{MAX_TYPE_DEPTH, Member, Shape, Type};

impl<'a> Entry<'a> {
    /// Without typedefs and qualifiers, and with its members if any unit has them. `None` for void.
    fn underlying(&self) -> Result<Option<Entry<'a>>> {
        let mut of = self.clone();
        for _ in 0..MAX_TYPE_DEPTH {
            let next = match of.tag() {
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type => of.type_of()?,
                gimli::DW_TAG_enumeration_type if of.has(gimli::DW_AT_type) => of.type_of()?,
                _ if of.has(gimli::DW_AT_signature) => of.follow(gimli::DW_AT_signature)?,
                _ if of.has(gimli::DW_AT_declaration) => return of.unit.program.definition_of(&of),
                _ => return Ok(Some(of)),
            };
            let Some(next) = next else {
                return Ok(None);
            };
            of = next;
        }
        Err(Error::DwarfTypeCycle)
    }

    /// In bytes.
    fn member_offset(&self) -> Option<u64> {
        let expression = match self.value(gimli::DW_AT_data_member_location) {
            None => return Some(0),
            Some(AttributeValue::Exprloc(expression)) => expression,
            Some(_) => return self.number(gimli::DW_AT_data_member_location),
        };
        let operations: Vec<_> = expression.operations(self.unit.inner.encoding()).collect();
        match operations[..] {
            [Ok(Operation::PlusConstant { value })] => Some(value),
            _ => None,
        }
    }

    /// How far a bit field lies into its unit, where that is given as before DWARF 4: counted from
    /// the unit's most significant bit.
    fn old_bit_offset(&self, of: &DwarfType, width: u64) -> Option<u64> {
        let Some(from_top) = self.value(gimli::DW_AT_bit_offset) else {
            return Some(0);
        };
        let from_top = match from_top.udata_value() {
            Some(positive) => positive,
            None => from_top.sdata_value()? as u64,
        };
        let unit_size = match self.number(gimli::DW_AT_byte_size) {
            Some(size) => size,
            None => of.size(8).ok()?,
        };
        if self.unit.dwarf.debug_info.reader().endian().is_big_endian() {
            return Some(from_top);
        }
        let unit_bits = unit_size.checked_mul(8)?;
        Some(unit_bits.wrapping_sub(from_top).wrapping_sub(width))
    }

    /// `None` for a child of a record that takes no room in it, or whose place is not fixed.
    fn as_member(&self) -> Option<Member<DwarfType<'a>>> {
        let is_member = matches!(self.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance);
        if !is_member || self.has(gimli::DW_AT_declaration) {
            return None;
        }
        let of = DwarfType::new(self.type_of().ok()??);
        let bit_size = self.number(gimli::DW_AT_bit_size);
        let mut bit_offset = match self.number(gimli::DW_AT_data_bit_offset) {
            Some(bits) => bits,
            None => self.member_offset()?.checked_mul(8)?,
        };
        if let Some(width) = bit_size {
            bit_offset = bit_offset.wrapping_add(self.old_bit_offset(&of, width)?);
        }
        Some(Member {
            name: String::from_utf8_lossy(self.own_name().unwrap_or_default()).into(),
            of,
            bit_offset,
            bit_size,
        })
    }

    fn is_signed(&self) -> bool {
        let Some(AttributeValue::Encoding(encoding)) = self.value(gimli::DW_AT_encoding) else {
            return false;
        };
        matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char)
    }

    /// For one dimension of an array.
    fn element_count(&self) -> Option<u64> {
        match self.number(gimli::DW_AT_count) {
            Some(count) => Some(count),
            None => self.number(gimli::DW_AT_upper_bound)?.checked_add(1),
        }
    }
}

#[derive(Clone)]
pub(crate) struct DwarfType<'a> {
    entry: Entry<'a>,
    /// One entry describes all dimensions of an array. This many have been indexed.
    indexed: usize,
}

impl<'a> DwarfType<'a> {
    pub(super) fn new(entry: Entry<'a>) -> DwarfType<'a> {
        DwarfType { entry, indexed: 0 }
    }

    fn array_shape(&self, array: Entry<'a>) -> Result<Shape<Self>> {
        let dimensions = array.children()?;
        let Some(innermost) = array.type_of()? else {
            return Ok(Shape::Opaque);
        };
        let len = dimensions.get(self.indexed).and_then(Entry::element_count);
        let indexed = self.indexed + 1;
        let element = if indexed < dimensions.len() {
            DwarfType {
                entry: array,
                indexed,
            }
        } else {
            DwarfType::new(innermost)
        };
        Ok(Shape::Array { element, len })
    }
}

impl<'a> Type for DwarfType<'a> {
    fn shape(&self) -> Result<Shape<Self>> {
        let Some(of) = self.entry.underlying()? else {
            return Ok(Shape::Opaque);
        };
        let size = of.number(gimli::DW_AT_byte_size);
        Ok(match of.tag() {
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => {
                Shape::Pointer(of.type_of()?.map(DwarfType::new))
            }
            gimli::DW_TAG_array_type => self.array_shape(of)?,
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => {
                let signed = of.is_signed();
                size.map_or(Shape::Opaque, |size| Shape::Integer { size, signed })
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                size.map_or(Shape::Opaque, |size| Shape::Record { size })
            }
            _ => Shape::Opaque,
        })
    }

    fn members(&self) -> Result<Vec<Member<Self>>> {
        let Some(record) = self.entry.underlying()? else {
            return Ok(Vec::new());
        };
        let children = record.children()?;
        Ok(children.iter().filter_map(Entry::as_member).collect())
    }

    fn name(&self) -> String {
        let mut entry = self.entry.clone();
        let mut suffix = String::new();
        for _ in 0..MAX_TYPE_DEPTH {
            let keyword = match entry.tag() {
                gimli::DW_TAG_structure_type => "struct ",
                gimli::DW_TAG_union_type => "union ",
                gimli::DW_TAG_enumeration_type => "enum ",
                gimli::DW_TAG_subroutine_type => "(function_type)",
                _ => "",
            };
            let name = entry.own_name();
            if !keyword.is_empty() || name.is_some() {
                let name = String::from_utf8_lossy(name.unwrap_or_default());
                return format!("{keyword}{name}{suffix}");
            }

            let modifier = match entry.tag() {
                gimli::DW_TAG_pointer_type => "*",
                gimli::DW_TAG_reference_type => "&",
                gimli::DW_TAG_array_type => "[]",
                _ => "",
            };
            suffix.insert_str(0, modifier);
            let Ok(Some(inner)) = entry.type_of() else {
                return format!("void{suffix}");
            };
            entry = inner;
        }
        "(unknown_type)".into()
    }
}
