//! The name of a function, which its entry often leaves to another entry, in another unit or
//! another file.
//!
//! g++ gives no mangled name to a function that other units cannot call: a lambda, a `static`
//! function, or anything in an anonymous namespace. Its bare name may be `run` or `operator()`, so
//! the scopes are put before it from the entries around it.

use bstr::{BString, ByteSlice, ByteVec};
use gimli::{AttributeValue, DwTag, UnitOffset, UnitSectionOffset};

use super::budget::Budget;
use super::units::Unit;
use super::{DebugInfo, Holder, Slice, UnitRef};
use crate::Declaration;
use crate::demangle::demangle_with_parameters;

/// A call leads to the function, that to its declaration, and that to the function around its
/// class. Far more steps than that takes are a loop.
const MAX_STEPS: u32 = 24;

pub(super) struct FunctionName {
    pub text: BString,
    pub is_mangled: bool,
    pub declared: Option<Declaration>,
}

/// Where an entry is, seen from the unit that refers to it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reference {
    Unit(usize),
    File(usize),
    /// In the file that dwz made of what several debug files share.
    Supplement(usize),
}

impl Reference {
    pub fn from_value(value: AttributeValue<Slice>) -> Option<Reference> {
        match value {
            AttributeValue::UnitRef(offset) => Some(Reference::Unit(offset.0)),
            AttributeValue::DebugInfoRef(offset) => Some(Reference::File(offset.0)),
            AttributeValue::DebugInfoRefSup(offset) => Some(Reference::Supplement(offset.0)),
            _ => None,
        }
    }
}

/// The attributes of an entry that bear on its name. A function with a unique mangled name needs no
/// other.
struct Entry<'a> {
    tag: DwTag,
    mangled: Option<&'a [u8]>,
    name: Option<AttributeValue<Slice<'a>>>,
    /// The entry that it completes.
    origin: Option<Reference>,
    is_external: bool,
    file: Option<u64>,
    line: u32,
    column: u32,
    /// The offset of what follows: its first child, if it has any.
    end: usize,
}

impl Entry<'_> {
    fn is_class(&self) -> bool {
        matches!(
            self.tag,
            gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type
        )
    }
}

/// clang also mangles the names of functions that only their own unit can call, and another unit
/// may then have the same. These are the marks of `static`, an anonymous namespace and a lambda.
fn may_repeat(mangled: &[u8]) -> bool {
    let is_static = mangled
        .windows(2)
        .any(|pair| matches!(pair, [b'L', b'1'..=b'9']));
    mangled.starts_with(b"_Z")
        && (is_static || mangled.contains_str("_GLOBAL__N") || mangled.contains_str("$_"))
}

/// Reads the names in one unit, and follows references out of it.
#[derive(Clone, Copy)]
pub(super) struct NameReader<'s, 'a> {
    pub info: &'s DebugInfo,
    pub holder: Holder,
    pub unit: &'s Unit,
    pub entries: UnitRef<'s, 'a>,
    pub budget: &'s Budget,
    /// Finding [`FunctionName::declared`] costs unpacking the line tables.
    pub wants_declaration: bool,
}

impl<'a> NameReader<'_, 'a> {
    pub fn function_name(self, entry: usize) -> gimli::Result<Option<FunctionName>> {
        self.name_of(entry, MAX_STEPS)
    }

    /// That of the last entry in the chain of origins that has one, since the scopes are around
    /// that.
    fn name_of(self, offset: usize, steps_left: u32) -> gimli::Result<Option<FunctionName>> {
        let Some(steps_left) = steps_left.checked_sub(1) else {
            return Ok(None);
        };
        let Some(entry) = self.read(offset)? else {
            return Ok(None);
        };
        if let Some(mangled) = entry.mangled {
            return Ok(Some(FunctionName {
                text: mangled.into(),
                is_mangled: true,
                declared: self.declaration(&entry),
            }));
        }
        if let Some(origin) = entry.origin
            && let Some(name) = self.follow(origin, |reader, at| reader.name_of(at, steps_left))?
        {
            return Ok(Some(name));
        }
        let Some(name) = self.own_name(&entry)? else {
            return Ok(None);
        };

        // An external function whose name is not mangled is `extern "C"`, in whatever namespace.
        let mut text = BString::default();
        if !entry.is_external && self.unit.root.may_be_cpp {
            text = self.scopes_around(offset, steps_left)?;
        }
        text.push_str(name);
        Ok(Some(FunctionName {
            text,
            is_mangled: false,
            declared: self.declaration(&entry),
        }))
    }

    fn declaration(self, entry: &Entry) -> Option<Declaration> {
        if !self.wants_declaration {
            return None;
        }
        let file = self
            .info
            .declaration_path(self.holder, self.unit, entry.file?)?;
        Some(Declaration {
            file,
            line: entry.line,
            column: entry.column,
        })
    }

    /// Each with `::` after it.
    fn scopes_around(self, offset: usize, steps_left: u32) -> gimli::Result<BString> {
        let mut meter = self.budget.meter(self.entries.dwarf);
        let parents = self.unit.parents.of(self.entries, offset, &mut meter)?;

        let mut scopes = Vec::new();
        for &parent in parents.iter().rev() {
            let Some(entry) = self.read(parent)? else {
                continue;
            };
            // The whole name of a function has the scopes further out in it.
            if entry.tag == gimli::DW_TAG_subprogram {
                scopes.extend(self.function_as_scope(parent, steps_left)?);
                break;
            }
            // So has that of a nested class that is defined outside its parent.
            if entry.is_class()
                && let Some(origin) = entry.origin
            {
                let declared = self.follow(origin, |reader, at| reader.name_of(at, steps_left))?;
                scopes.extend(declared.map(|name| name.text));
                break;
            }
            scopes.extend(self.scope_name(&entry)?);
        }

        let mut text = BString::default();
        for scope in scopes.iter().rev() {
            text.push_str(scope);
            text.push_str("::");
        }
        text.truncate(crate::table::MAX_NAME_LEN);
        Ok(text)
    }

    fn function_as_scope(self, offset: usize, steps_left: u32) -> gimli::Result<Option<BString>> {
        Ok(self.name_of(offset, steps_left)?.map(|name| {
            if name.is_mangled {
                demangle_with_parameters(&name.text).into_owned().into()
            } else {
                name.text
            }
        }))
    }

    /// `None` for a block.
    fn scope_name(self, entry: &Entry<'a>) -> gimli::Result<Option<BString>> {
        let name = self.own_name(entry)?;
        if entry.tag == gimli::DW_TAG_namespace {
            return Ok(Some(name.unwrap_or(b"(anonymous namespace)").into()));
        }
        if !entry.is_class() {
            return Ok(None);
        }
        if let Some(name) = name {
            return Ok(Some(name.into()));
        }
        // The number that a mangled name would give it cannot be told from the entries, which leave
        // out unused lambdas.
        let what = if self.is_lambda(entry)? {
            "lambda"
        } else {
            "unnamed type"
        };
        Ok(Some(
            format!("{{{what} at {}:{}}}", entry.line, entry.column).into(),
        ))
    }

    /// g++ starts the class of a lambda with its constructor, its destructor or its body.
    fn is_lambda(self, class: &Entry) -> gimli::Result<bool> {
        let Some(first) = self.read(class.end)? else {
            return Ok(false);
        };
        let name = self.own_name(&first)?.unwrap_or_default();
        Ok(name.contains_str("<lambda>") || name.starts_with(b"operator()"))
    }

    fn own_name(self, entry: &Entry<'a>) -> gimli::Result<Option<&'a [u8]>> {
        match entry.name {
            Some(name) => Ok(Some(self.string(name)?)),
            None => Ok(None),
        }
    }

    pub fn string(self, value: AttributeValue<Slice<'a>>) -> gimli::Result<&'a [u8]> {
        Ok(crate::table::first_name(
            self.entries.attr_string(value)?.slice(),
        ))
    }

    /// `None` at the end of a list of children.
    fn read(self, offset: usize) -> gimli::Result<Option<Entry<'a>>> {
        let mut entries = self.entries.entries_raw(Some(UnitOffset(offset)))?;
        let Some(abbreviation) = entries.read_abbreviation()? else {
            return Ok(None);
        };
        let mut entry = Entry {
            tag: abbreviation.tag(),
            mangled: None,
            name: None,
            origin: None,
            is_external: false,
            file: None,
            line: 0,
            column: 0,
            end: 0,
        };
        for field in abbreviation.attributes() {
            let attribute = entries.read_attribute(*field)?;
            match field.name() {
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name if !entry.is_class() => {
                    let mangled = self.string(attribute.value())?;
                    entry.mangled = Some(mangled);
                    if !may_repeat(mangled) {
                        entry.file = None;
                        break;
                    }
                }
                gimli::DW_AT_name => entry.name = Some(attribute.value()),
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    entry.origin = Reference::from_value(attribute.value());
                }
                gimli::DW_AT_external => entry.is_external = true,
                gimli::DW_AT_decl_file => entry.file = attribute.udata_value(),
                gimli::DW_AT_decl_line => entry.line = attribute.udata_value().unwrap_or(0) as u32,
                gimli::DW_AT_decl_column => {
                    entry.column = attribute.udata_value().unwrap_or(0) as u32
                }
                _ => {}
            }
        }
        entry.end = entries.next_offset().0;
        Ok(Some(entry))
    }

    /// Calls `read` with the unit that `reference` leads into, and the entry's offset in it.
    pub fn follow<T>(
        self,
        reference: Reference,
        read: impl FnOnce(NameReader<'_, 'a>, usize) -> gimli::Result<T>,
    ) -> gimli::Result<T> {
        let (holder, dwarf, offset) = match reference {
            Reference::Unit(entry) => return read(self, entry),
            Reference::File(offset) => {
                let header = &self.entries.header;
                if let Some(entry) = UnitSectionOffset(offset).to_unit_offset(header) {
                    return read(self, entry.0);
                }
                (self.holder, Some(self.entries.dwarf), offset)
            }
            Reference::Supplement(offset) => (Holder::Supplement, self.entries.dwarf.sup(), offset),
        };
        let (Some(units), Some(dwarf)) = (self.info.units_of(holder), dwarf) else {
            return Err(gimli::Error::NoEntryAtGivenOffset(offset as u64));
        };

        let unit = units.containing(dwarf, offset)?;
        let entries = unit.root.to_unit(dwarf)?;
        let reader = NameReader {
            holder,
            unit: &unit,
            entries: entries.unit_ref(dwarf),
            budget: &units.budget,
            ..self
        };
        read(reader, offset - unit.root.extent.start)
    }
}
