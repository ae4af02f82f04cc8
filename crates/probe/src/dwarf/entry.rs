//! One entry, and the references between entries.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset, UnitType};
use objfile::dwarf::Slice;

use super::{Unit, Units};
use crate::error::{Result, fail};

/// A copy leads to its abstract function and that to its declaration, so real chains are short.
const MAX_ORIGINS: usize = 8;

pub(super) type Value<'a> = AttributeValue<Slice<'a>>;

#[derive(Clone)]
pub(crate) struct Entry<'a> {
    pub unit: &'a Unit<'a>,
    inner: DebuggingInformationEntry<Slice<'a>>,
}

impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.unit, other.unit) && self.offset() == other.offset()
    }
}

impl<'a> Entry<'a> {
    pub(super) fn at(unit: &'a Unit<'a>, offset: UnitOffset) -> Result<Entry<'a>> {
        Ok(Entry {
            unit,
            inner: unit.inner.entry(offset)?,
        })
    }

    pub(super) fn offset(&self) -> UnitOffset {
        self.inner.offset()
    }

    pub fn tag(&self) -> DwTag {
        self.inner.tag()
    }

    pub(super) fn value(&self, name: DwAt) -> Option<Value<'a>> {
        self.inner.attr_value(name)
    }

    pub(super) fn number(&self, name: DwAt) -> Option<u64> {
        match self.value(name)? {
            AttributeValue::FileIndex(index) => Some(index),
            _ => self.inner.attr(name)?.udata_value(),
        }
    }

    pub(super) fn text(&self, name: DwAt) -> Option<&'a [u8]> {
        Some(
            self.unit
                .gimli()
                .attr_string(self.value(name)?)
                .ok()?
                .slice(),
        )
    }

    pub(super) fn follow(&self, name: DwAt) -> Result<Option<Entry<'a>>> {
        let (unit, program) = (self.unit, self.unit.program);
        let in_file = |home: &'a Units<'a>, offset: usize| {
            let Some(slot) = home.containing(offset) else {
                return Ok(None);
            };
            Entry::at(
                program.unit(home, slot)?,
                UnitOffset(offset - slot.header.offset().0),
            )
            .map(Some)
        };
        match (self.value(name), &program.supplement) {
            (Some(AttributeValue::UnitRef(offset)), _) => Entry::at(unit, offset).map(Some),
            (Some(AttributeValue::DebugInfoRef(offset)), _) => in_file(unit.home, offset.0),
            (Some(AttributeValue::DebugInfoRefSup(offset)), Some(supplement)) => {
                in_file(supplement, offset.0)
            }
            (Some(AttributeValue::DebugInfoRefSup(_)), None) => {
                fail!(
                    "a part of the debug information lies in the file that .gnu_debugaltlink names, which is missing"
                )
            }
            (Some(AttributeValue::DebugTypesRef(wanted)), _) => {
                for home in [&program.main, &program.types] {
                    for slot in &home.slots {
                        if let UnitType::Type {
                            type_signature,
                            type_offset,
                        } = slot.header.type_()
                            && type_signature == wanted
                        {
                            return Entry::at(program.unit(home, slot)?, type_offset).map(Some);
                        }
                    }
                }
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    /// The entry that this one is a copy or the definition of.
    pub(super) fn origin(&self) -> Result<Option<Entry<'a>>> {
        let copied = self.follow(gimli::DW_AT_abstract_origin)?;
        if copied.is_some() {
            Ok(copied)
        } else {
            self.follow(gimli::DW_AT_specification)
        }
    }

    /// This entry and its origins.
    pub(super) fn lineage(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        std::iter::successors(Some(self.clone()), |entry| entry.origin().ok().flatten())
            .take(MAX_ORIGINS)
    }

    /// The first of the lineage that has this attribute.
    pub(super) fn owner_of(&self, name: DwAt) -> Option<Entry<'a>> {
        self.lineage().find(|entry| entry.inner.has_attr(name))
    }

    pub fn own_name(&self) -> Option<&'a [u8]> {
        self.owner_of(gimli::DW_AT_name)?.text(gimli::DW_AT_name)
    }

    pub(super) fn type_of(&self) -> Result<Option<Entry<'a>>> {
        self.owner_of(gimli::DW_AT_type)
            .map_or(Ok(None), |owner| owner.follow(gimli::DW_AT_type))
    }

    pub fn declared_line(&self) -> Option<u64> {
        self.owner_of(gimli::DW_AT_decl_line)?
            .number(gimli::DW_AT_decl_line)
    }

    pub fn declared_file(&self) -> Option<String> {
        let owner = self.owner_of(gimli::DW_AT_decl_file)?;
        owner.unit.file_path(owner.number(gimli::DW_AT_decl_file)?)
    }

    pub(super) fn children(&self) -> Result<Vec<Entry<'a>>> {
        let mut tree = self.unit.inner.entries_tree(Some(self.offset()))?;
        let (mut nodes, mut children) = (tree.root()?.children(), Vec::new());
        while let Some(node) = nodes.next()? {
            children.push(Entry {
                unit: self.unit,
                inner: node.entry().clone(),
            });
        }
        Ok(children)
    }
}
