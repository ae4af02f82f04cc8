//! DWARF's types.

use gimli::{AttributeValue, Endianity, Operation, Reader, Section};

use super::Entry;
use crate::arguments::types::{MAX_TYPE_DEPTH, Member, Shape, Type};
use crate::error::{Result, fail};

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
                gimli::DW_TAG_enumeration_type if of.value(gimli::DW_AT_type).is_some() => {
                    of.type_of()?
                }
                _ if of.value(gimli::DW_AT_signature).is_some() => {
                    of.follow(gimli::DW_AT_signature)?
                }
                _ if of.value(gimli::DW_AT_declaration).is_some() => {
                    return of.unit.program.definition_of(&of);
                }
                _ => return Ok(Some(of)),
            };
            let Some(next) = next else { return Ok(None) };
            of = next;
        }
        fail!("the debug information has a type that contains itself")
    }

    fn member_offset(&self) -> Option<u64> {
        match self.value(gimli::DW_AT_data_member_location) {
            None => Some(0),
            Some(AttributeValue::Exprloc(expression)) => {
                match expression
                    .operations(self.unit.inner.encoding())
                    .collect::<Vec<_>>()[..]
                {
                    [Ok(Operation::PlusConstant { value })] => Some(value),
                    _ => None,
                }
            }
            Some(_) => self.number(gimli::DW_AT_data_member_location),
        }
    }

    fn as_member(&self) -> Option<Member<DwarfType<'a>>> {
        let of = DwarfType::new(self.type_of().ok()??);
        let bit_size = self.number(gimli::DW_AT_bit_size);
        let mut bit_offset = self
            .number(gimli::DW_AT_data_bit_offset)
            .or(self.member_offset()?.checked_mul(8))?;
        // Before DWARF 4, bits were counted from the most significant one of the member's unit.
        if let (Some(from_top), Some(width)) = (self.value(gimli::DW_AT_bit_offset), bit_size) {
            let from_top = from_top
                .udata_value()
                .or(from_top.sdata_value().map(|negative| negative as u64))?;
            let unit = self
                .number(gimli::DW_AT_byte_size)
                .or_else(|| of.size(8).ok())?
                .checked_mul(8)?;
            let is_big_endian = self.unit.dwarf.debug_info.reader().endian().is_big_endian();
            bit_offset = bit_offset.wrapping_add(if is_big_endian {
                from_top
            } else {
                unit.wrapping_sub(from_top).wrapping_sub(width)
            });
        }
        Some(Member {
            name: String::from_utf8_lossy(self.own_name().unwrap_or_default()).into(),
            of,
            bit_offset,
            bit_size,
        })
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
}

impl<'a> Type for DwarfType<'a> {
    fn shape(&self) -> Result<Shape<Self>> {
        let Some(of) = self.entry.underlying()? else {
            return Ok(Shape::Opaque);
        };
        Ok(match (of.tag(), of.number(gimli::DW_AT_byte_size)) {
            (
                gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type,
                _,
            ) => Shape::Pointer(of.type_of()?.map(DwarfType::new)),
            (gimli::DW_TAG_array_type, _) => {
                let (dimensions, Some(element)) = (of.children()?, of.type_of()?) else {
                    return Ok(Shape::Opaque);
                };
                let len = dimensions.get(self.indexed).and_then(|dimension| {
                    dimension
                        .number(gimli::DW_AT_count)
                        .or_else(|| dimension.number(gimli::DW_AT_upper_bound)?.checked_add(1))
                });
                let indexed = self.indexed + 1;
                let element = if indexed < dimensions.len() {
                    DwarfType { entry: of, indexed }
                } else {
                    DwarfType::new(element)
                };
                Shape::Array { element, len }
            }
            (gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type, Some(size)) => {
                let encoding = of.value(gimli::DW_AT_encoding);
                let signed = matches!(
                    encoding,
                    Some(AttributeValue::Encoding(
                        gimli::DW_ATE_signed | gimli::DW_ATE_signed_char
                    ))
                );
                Shape::Integer { size, signed }
            }
            (
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type,
                Some(size),
            ) => Shape::Record { size },
            _ => Shape::Opaque,
        })
    }

    fn members(&self) -> Result<Vec<Member<Self>>> {
        let children = self
            .entry
            .underlying()?
            .map(|record| record.children())
            .transpose()?
            .unwrap_or_default();
        let is_stored = |child: &&Entry| {
            matches!(
                child.tag(),
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance
            ) && child.value(gimli::DW_AT_declaration).is_none()
        };
        Ok(children
            .iter()
            .filter(is_stored)
            .filter_map(Entry::as_member)
            .collect())
    }

    fn name(&self) -> String {
        let (mut of, mut suffix) = (Some(self.entry.clone()), String::new());
        for _ in 0..MAX_TYPE_DEPTH {
            let Some(entry) = of else {
                return format!("void{suffix}");
            };
            let keyword = match entry.tag() {
                gimli::DW_TAG_structure_type => "struct ",
                gimli::DW_TAG_union_type => "union ",
                gimli::DW_TAG_enumeration_type => "enum ",
                gimli::DW_TAG_subroutine_type => "(function_type)",
                _ => "",
            };
            if !keyword.is_empty() || entry.own_name().is_some() {
                return format!(
                    "{keyword}{}{suffix}",
                    String::from_utf8_lossy(entry.own_name().unwrap_or_default())
                );
            }
            suffix.insert_str(
                0,
                match entry.tag() {
                    gimli::DW_TAG_pointer_type => "*",
                    gimli::DW_TAG_reference_type => "&",
                    gimli::DW_TAG_array_type => "[]",
                    _ => "",
                },
            );
            of = entry.type_of().ok().flatten();
        }
        "(unknown_type)".into()
    }
}
