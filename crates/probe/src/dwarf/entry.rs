//! One entry, and the references between entries.

use gimli::{
    AttributeValue, DebugTypeSignature, DebuggingInformationEntry, DwAt, DwTag, UnitOffset,
    UnitType,
};
use objfile::dwarf::Slice;

use super::{Unit, Units};
use crate::error::{Error, Result};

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
        self.is_in_unit_of(other) && self.offset() == other.offset()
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

    pub fn is_in_unit_of(&self, other: &Entry<'a>) -> bool {
        std::ptr::eq(self.unit, other.unit)
    }

    pub fn tag(&self) -> DwTag {
        self.inner.tag()
    }

    pub(super) fn has(&self, name: DwAt) -> bool {
        self.inner.has_attr(name)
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

    pub(super) fn address(&self, name: DwAt) -> Option<u64> {
        self.unit.gimli().attr_address(self.value(name)?).ok()?
    }

    pub(super) fn text(&self, name: DwAt) -> Option<&'a [u8]> {
        let text = self.unit.gimli().attr_string(self.value(name)?).ok()?;
        Some(text.slice())
    }

    /// The entry that an attribute refers to.
    pub(super) fn follow(&self, name: DwAt) -> Result<Option<Entry<'a>>> {
        match self.value(name) {
            Some(AttributeValue::UnitRef(offset)) => Entry::at(self.unit, offset).map(Some),
            Some(AttributeValue::DebugInfoRef(offset)) => {
                self.in_section(self.unit.section, offset.0)
            }
            Some(AttributeValue::DebugInfoRefSup(offset)) => {
                let supplement = self.unit.program.supplement.as_ref();
                self.in_section(supplement.ok_or(Error::NoSupplement)?, offset.0)
            }
            Some(AttributeValue::DebugTypesRef(signature)) => self.with_signature(signature),
            _ => Ok(None),
        }
    }

    fn in_section(&self, section: &'a Units<'a>, offset: usize) -> Result<Option<Entry<'a>>> {
        let Some(lazy) = section.containing(offset) else {
            return Ok(None);
        };
        let unit = self.unit.program.unit(section, lazy)?;
        Entry::at(unit, UnitOffset(offset - lazy.offset())).map(Some)
    }

    fn with_signature(&self, wanted: DebugTypeSignature) -> Result<Option<Entry<'a>>> {
        let program = self.unit.program;
        for section in [&program.main, &program.types] {
            for lazy in &section.units {
                if let UnitType::Type {
                    type_signature,
                    type_offset,
                } = lazy.header.type_()
                    && type_signature == wanted
                {
                    return Entry::at(program.unit(section, lazy)?, type_offset).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// The entry that this one is a copy or the definition of.
    fn origin(&self) -> Result<Option<Entry<'a>>> {
        match self.follow(gimli::DW_AT_abstract_origin)? {
            Some(origin) => Ok(Some(origin)),
            None => self.follow(gimli::DW_AT_specification),
        }
    }

    /// This entry, its origin, and so on.
    pub(super) fn with_origins(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        std::iter::successors(Some(self.clone()), |entry| entry.origin().ok().flatten())
            .take(MAX_ORIGINS)
    }

    /// The last of the origins, which all copies share.
    pub(super) fn declaration(&self) -> Entry<'a> {
        self.with_origins().last().unwrap_or_else(|| self.clone())
    }

    /// This entry or the first of its origins that has the attribute.
    pub(super) fn owner_of(&self, name: DwAt) -> Option<Entry<'a>> {
        self.with_origins().find(|entry| entry.has(name))
    }

    pub fn own_name(&self) -> Option<&'a [u8]> {
        self.owner_of(gimli::DW_AT_name)?.text(gimli::DW_AT_name)
    }

    pub(super) fn type_of(&self) -> Result<Option<Entry<'a>>> {
        match self.owner_of(gimli::DW_AT_type) {
            Some(owner) => owner.follow(gimli::DW_AT_type),
            None => Ok(None),
        }
    }

    pub fn declared_line(&self) -> Option<u64> {
        let owner = self.owner_of(gimli::DW_AT_decl_line)?;
        owner.number(gimli::DW_AT_decl_line)
    }

    pub fn declared_file(&self) -> Option<String> {
        let owner = self.owner_of(gimli::DW_AT_decl_file)?;
        owner.unit.file_path(owner.number(gimli::DW_AT_decl_file)?)
    }

    pub(super) fn children(&self) -> Result<Vec<Entry<'a>>> {
        let mut tree = self.unit.inner.entries_tree(Some(self.offset()))?;
        let mut nodes = tree.root()?.children();
        let mut children = Vec::new();
        while let Some(node) = nodes.next()? {
            children.push(Entry {
                unit: self.unit,
                inner: node.entry().clone(),
            });
        }
        Ok(children)
    }
}
