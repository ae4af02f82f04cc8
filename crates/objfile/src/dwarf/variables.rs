//! The field of a global variable that lies at an offset: `.slots[2].count`.

use std::io::Write;

use base::LinkAddress;
use bstr::BString;
use gimli::{AttributeValue, DebuggingInformationEntry, Operation, UnitOffset};

use super::budget::Meter;
use super::names::{NameReader, Reference};
use super::sections::Wanted;
use super::{DebugInfo, Slice, UnitRef};

/// Types nest no deeper, unless they form a loop.
const MAX_DEPTH: u32 = 48;
/// How many entries one question may read.
const MAX_STEPS: u32 = 100_000;
/// Of the members that share a byte, no more are named.
const MAX_NAMED: usize = 4;

type Entry<'a> = DebuggingInformationEntry<Slice<'a>>;

/// A variable with a fixed address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Variable {
    address: u64,
    /// In `.debug_info`.
    unit: usize,
    /// In that unit, or in the split unit behind it.
    entry: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field {
    /// What follows the variable's name in C. Members that share the byte, as those of a union do,
    /// end it as `.{a|b}`.
    pub path: BString,
    /// How far the byte is into that.
    pub offset: u64,
}

impl DebugInfo {
    /// `offset` is into the variable that starts at `start`. The first call reads every entry of
    /// the file.
    pub fn field_of(&self, LinkAddress(start): LinkAddress, offset: u64) -> Option<Field> {
        let variables = self.variables.get_or_init(|| self.find_variables());
        let first = variables.partition_point(|it| it.address < start);
        let variable = variables.get(first).filter(|it| it.address == start)?;

        let dwarf = self.dwarf(Wanted::Everything);
        let unit = self.note(self.units.containing(&dwarf, variable.unit))?;
        let mut walk = Walk {
            field: Field {
                path: BString::default(),
                offset,
            },
            steps_left: MAX_STEPS,
        };
        let walked = self.with_reader(&dwarf, &unit, |reader| {
            walk.descend(reader, variable.entry, MAX_DEPTH)
        });
        self.note(walked.flatten())?;
        Some(walk.field)
    }

    /// By address.
    fn find_variables(&self) -> Vec<Variable> {
        let dwarf = self.dwarf(Wanted::Everything);
        let mut variables = Vec::new();
        for header in dwarf.units().map_while(Result::ok) {
            if self.units.budget.is_spent() {
                break;
            }
            let offset = header.offset().0;
            if let Some(unit) = self.note(self.units.containing(&dwarf, offset)) {
                let added = self.with_reader(&dwarf, &unit, |reader| {
                    let meter = reader.budget.meter(reader.entries.dwarf);
                    add_variables(reader.entries, offset, meter, &mut variables)
                });
                self.note(added.flatten());
            }
        }
        variables.sort_unstable();
        variables
    }
}

fn add_variables(
    unit: UnitRef,
    unit_offset: usize,
    mut meter: Meter,
    variables: &mut Vec<Variable>,
) -> gimli::Result<()> {
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let entry = entries.next_offset().0;
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        meter.spend(abbreviation.attributes().len())?;
        if abbreviation.tag() != gimli::DW_TAG_variable {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        for field in abbreviation.attributes() {
            let attribute = entries.read_attribute(*field)?;
            if field.name() == gimli::DW_AT_location
                && let Some(address @ 1..) = fixed_address(unit, attribute.value())
            {
                variables.push(Variable {
                    address,
                    unit: unit_offset,
                    entry,
                });
            }
        }
    }
    Ok(())
}

/// The only operation of an expression.
fn sole_operation<'a>(
    unit: UnitRef<'_, 'a>,
    value: AttributeValue<Slice<'a>>,
) -> Option<Operation<Slice<'a>>> {
    let mut operations = value.exprloc_value()?.operations(unit.encoding());
    let first = operations.next().ok()??;
    operations.next().ok()?.is_none().then_some(first)
}

/// `None` for a variable of a thread or a frame, and for one that the compiler has taken apart.
fn fixed_address<'a>(unit: UnitRef<'_, 'a>, location: AttributeValue<Slice<'a>>) -> Option<u64> {
    match sole_operation(unit, location)? {
        Operation::Address { address } => Some(address),
        Operation::AddressIndex { index } => unit.address(index).ok(),
        _ => None,
    }
}

fn number(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    entry.attr_value(name)?.udata_value()
}

/// The entry that gives this one its type: the type itself, or the declaration that it completes.
fn type_of(entry: &Entry) -> Option<Reference> {
    let names = [
        gimli::DW_AT_type,
        gimli::DW_AT_specification,
        gimli::DW_AT_abstract_origin,
    ];
    Reference::from_value(names.into_iter().find_map(|name| entry.attr_value(name))?)
}

/// Whether an entry is laid out as its type is.
fn is_transparent(entry: &Entry) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_variable
            | gimli::DW_TAG_member
            | gimli::DW_TAG_inheritance
            | gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_atomic_type
            | gimli::DW_TAG_restrict_type
    )
}

/// The way from a variable down to one byte of it.
struct Walk {
    field: Field,
    steps_left: u32,
}

impl Walk {
    fn step(&mut self) -> gimli::Result<()> {
        self.steps_left =
            (self.steps_left.checked_sub(1)).ok_or(gimli::Error::TooManyIterations)?;
        Ok(())
    }

    fn read<'a>(
        &mut self,
        reader: NameReader<'_, 'a>,
        offset: usize,
        depth_left: u32,
    ) -> gimli::Result<Entry<'a>> {
        if depth_left == 0 {
            return Err(gimli::Error::TooManyIterations);
        }
        self.step()?;
        reader.entries.entry(UnitOffset(offset))
    }

    fn children<'a>(
        &mut self,
        reader: NameReader<'_, 'a>,
        parent: &Entry,
    ) -> gimli::Result<Vec<Entry<'a>>> {
        let mut tree = reader.entries.entries_tree(Some(parent.offset()))?;
        let mut nodes = tree.root()?.children();
        let mut children = Vec::new();
        while let Some(node) = nodes.next()? {
            self.step()?;
            children.push(node.entry().clone());
        }
        Ok(children)
    }

    /// Extends the field for as long as the entry at `offset` has a part that holds the byte.
    fn descend(&mut self, reader: NameReader, offset: usize, depth_left: u32) -> gimli::Result<()> {
        let entry = self.read(reader, offset, depth_left)?;
        let depth_left = depth_left - 1;
        let inner = match entry.tag() {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                self.enter_member(reader, &entry, depth_left)?
            }
            gimli::DW_TAG_array_type => self.enter_element(reader, &entry, depth_left)?,
            _ if is_transparent(&entry) => type_of(&entry),
            _ => None,
        };
        match inner {
            Some(inner) => reader.follow(inner, |reader, at| self.descend(reader, at, depth_left)),
            None => Ok(()),
        }
    }

    /// Returns the member's type, where just one member holds the byte.
    fn enter_member(
        &mut self,
        reader: NameReader,
        structure: &Entry,
        depth_left: u32,
    ) -> gimli::Result<Option<Reference>> {
        let mut holders = Vec::new();
        for member in self.children(reader, structure)? {
            let Some(start) = start_of(reader.entries, &member) else {
                continue;
            };
            if let Some(into) = self.field.offset.checked_sub(start)
                && into
                    < self
                        .size_of_member(reader, &member, depth_left)?
                        .unwrap_or(0)
            {
                holders.push((member, into));
            }
        }

        let mut names = Vec::new();
        for (member, _) in holders.iter().take(MAX_NAMED) {
            if let Some(name) = member.attr_value(gimli::DW_AT_name) {
                names.push(reader.string(name)?);
            }
        }
        let path = &mut self.field.path;
        if let [(only, into)] = &holders[..] {
            // A base class and an anonymous structure have no name.
            if let Some(name) = names.first() {
                path.push(b'.');
                path.extend_from_slice(name);
            }
            self.field.offset = *into;
            return Ok(type_of(only));
        }
        if !names.is_empty() {
            if names.len() < holders.len() {
                names.push(b"...");
            }
            path.extend_from_slice(b".{");
            path.extend(names.join(&b'|'));
            path.push(b'}');
            let offsets = holders.iter().map(|(_, into)| *into);
            self.field.offset = offsets.max().unwrap_or(0);
        }
        Ok(None)
    }

    /// Returns the type of the elements, where their size is known.
    fn enter_element(
        &mut self,
        reader: NameReader,
        array: &Entry,
        depth_left: u32,
    ) -> gimli::Result<Option<Reference>> {
        let Some(mut stride @ 1..) = self.size_of_type(reader, array, depth_left)? else {
            return Ok(None);
        };
        let dimensions = self.dimensions(reader, array)?;
        let mut strides = vec![stride];
        for &count in dimensions.iter().skip(1).rev() {
            let Some(larger @ 1..) = count.and_then(|count| stride.checked_mul(count)) else {
                return Ok(None);
            };
            stride = larger;
            strides.push(stride);
        }
        for stride in strides.into_iter().rev() {
            _ = write!(self.field.path, "[{}]", self.field.offset / stride);
            self.field.offset %= stride;
        }
        Ok(type_of(array))
    }

    /// The number of elements of each, outermost first. An array that ends a structure may have
    /// none.
    fn dimensions(&mut self, reader: NameReader, array: &Entry) -> gimli::Result<Vec<Option<u64>>> {
        let mut counts = Vec::new();
        for child in self.children(reader, array)? {
            if child.tag() == gimli::DW_TAG_subrange_type {
                let last = number(&child, gimli::DW_AT_upper_bound);
                let count = number(&child, gimli::DW_AT_count);
                counts.push(count.or(last.and_then(|last| last.checked_add(1))));
            }
        }
        Ok(counts)
    }

    fn size_of_member(
        &mut self,
        reader: NameReader,
        member: &Entry,
        depth_left: u32,
    ) -> gimli::Result<Option<u64>> {
        if let Some(first_bit) = number(member, gimli::DW_AT_data_bit_offset)
            && let Some(bits) = number(member, gimli::DW_AT_bit_size)
        {
            return Ok(Some(bits.saturating_add(first_bit % 8).div_ceil(8)));
        }
        if member.tag() == gimli::DW_TAG_inheritance && self.is_empty_base(reader, member)? {
            return Ok(None);
        }
        self.size_of_type(reader, member, depth_left)
    }

    /// A base class without data has the size 1, and shares that byte with the first member.
    fn is_empty_base(&mut self, reader: NameReader, base: &Entry) -> gimli::Result<bool> {
        let Some(class) = type_of(base) else {
            return Ok(true);
        };
        reader.follow(class, |reader, at| {
            let class = self.read(reader, at, 1)?;
            if number(&class, gimli::DW_AT_byte_size) != Some(1) {
                return Ok(false);
            }
            let children = self.children(reader, &class)?;
            let mut members = children
                .iter()
                .filter(|it| it.tag() == gimli::DW_TAG_member);
            Ok(members.all(|it| start_of(reader.entries, it).is_none()))
        })
    }

    /// Of the type that `entry` refers to.
    fn size_of_type(
        &mut self,
        reader: NameReader,
        entry: &Entry,
        depth_left: u32,
    ) -> gimli::Result<Option<u64>> {
        match type_of(entry) {
            Some(kind) => reader.follow(kind, |reader, at| self.size(reader, at, depth_left)),
            None => Ok(None),
        }
    }

    fn size(
        &mut self,
        reader: NameReader,
        offset: usize,
        depth_left: u32,
    ) -> gimli::Result<Option<u64>> {
        let entry = self.read(reader, offset, depth_left)?;
        if let Some(size) = number(&entry, gimli::DW_AT_byte_size) {
            return Ok(Some(size));
        }
        match entry.tag() {
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => {
                Ok(Some(reader.entries.encoding().address_size.into()))
            }
            gimli::DW_TAG_array_type => {
                let mut size = self.size_of_type(reader, &entry, depth_left - 1)?;
                for count in self.dimensions(reader, &entry)? {
                    size = size.map(|size| size.saturating_mul(count.unwrap_or(u64::MAX)));
                }
                Ok(size)
            }
            _ if is_transparent(&entry) => self.size_of_type(reader, &entry, depth_left - 1),
            _ => Ok(None),
        }
    }
}

/// The first byte of a member or a base class. `None` for all else that a class holds.
fn start_of<'a>(unit: UnitRef<'_, 'a>, member: &Entry<'a>) -> Option<u64> {
    let is_static = member.attr_value(gimli::DW_AT_declaration).is_some();
    if is_static
        || !matches!(
            member.tag(),
            gimli::DW_TAG_member | gimli::DW_TAG_inheritance
        )
    {
        return None;
    }
    if let Some(bit) = number(member, gimli::DW_AT_data_bit_offset) {
        return Some(bit / 8);
    }
    // The members of a union have no location.
    let Some(location) = member.attr_value(gimli::DW_AT_data_member_location) else {
        return Some(0);
    };
    if let Some(start) = location.udata_value() {
        return Some(start);
    }
    match sole_operation(unit, location)? {
        Operation::PlusConstant { value } => Some(value),
        _ => None,
    }
}
