//! The functions of one unit, and the calls that were inlined into each.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, Reader, UnitOffset};

use super::budget::Tab;
use super::ranges::RangeIndex;
use super::{Slice, UnitRef};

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

/// One contiguous piece of an inlined call.
pub(super) struct Inlined {
    start: u64,
    end: u64,
    /// How many inlined calls enclose this one.
    depth: u32,
    /// Its own entry, which leads to the name.
    pub entry: usize,
    pub call_file: u32,
    pub call_line: u32,
}

pub(super) struct Function {
    pub entry: usize,
    /// By depth, then by address.
    inlined: OnceLock<Box<[Inlined]>>,
}

#[derive(Default)]
pub(super) struct Functions {
    functions: Vec<Function>,
    ranges: RangeIndex<usize>,
}

const REMEMBERED_CODES: usize = 512;
/// Of inlined calls. Each is a frame of every sample in it.
const DEEPEST: usize = 1024;

/// The size of the attributes of the entries with one abbreviation code.
#[derive(Clone, Copy)]
enum Shape {
    Unknown,
    Fixed(usize),
    Varying,
}

impl Functions {
    pub fn parse(unit: UnitRef, mut tab: Tab) -> gimli::Result<Functions> {
        let (mut functions, mut ranges) = (Vec::new(), Vec::new());
        // Every entry has to be passed. Most are of no interest and have a size that follows from their code alone.
        let mut shapes = vec![Shape::Unknown; REMEMBERED_CODES];
        let (mut offset, end) = (
            unit.header.root_offset().0,
            unit.header.length_including_self(),
        );
        let (all, root) = (unit.header.range_from(UnitOffset(offset)..)?, offset);
        while offset < end {
            let mut input = all.range_from(offset - root..);
            let code = usize::try_from(input.read_uleb128()?).unwrap_or(usize::MAX);
            if code == 0 {
                offset = end - input.len();
            } else if let Some(Shape::Fixed(size)) = shapes.get(code) {
                offset = (end - input.len()).saturating_add(*size);
            } else {
                let mut entries = unit.entries_raw(Some(UnitOffset(offset)))?;
                let Some(abbreviation) = entries.read_abbreviation()? else {
                    break;
                };
                tab.spend(abbreviation.attributes().len())?;
                if abbreviation.tag() == gimli::DW_TAG_subprogram && has_code(abbreviation) {
                    let index = functions.len();
                    Extent::read(unit, &mut entries, abbreviation)?.each_range(
                        unit,
                        &mut tab,
                        |range| ranges.push((range, index)),
                    )?;
                    functions.push(Function {
                        entry: offset,
                        inlined: OnceLock::new(),
                    });
                } else {
                    entries.skip_attributes(abbreviation.attributes())?;
                    if let Some(shape @ Shape::Unknown) = shapes.get_mut(code) {
                        let size: Option<usize> = abbreviation
                            .attributes()
                            .iter()
                            .map(|field| field.size(&unit.header))
                            .sum();
                        *shape = size.map_or(Shape::Varying, Shape::Fixed);
                    }
                }
                offset = entries.next_offset().0;
            }
        }
        Ok(Functions {
            functions,
            ranges: RangeIndex::new(ranges),
        })
    }

    pub fn find(&self, address: u64) -> Option<&Function> {
        self.ranges
            .containing(address)
            .next()
            .map(|(_, index)| &self.functions[*index])
    }
}

impl Function {
    /// The inlined calls that hold `address`, outermost first. `parse` is asked once, for [`Function::parse_inlined`].
    pub fn inlined_at(
        &self,
        address: u64,
        parse: impl FnOnce() -> Box<[Inlined]>,
    ) -> impl Iterator<Item = &Inlined> {
        let all = self.inlined.get_or_init(parse);
        (0..).map_while(move |depth| {
            let call = all
                [..all.partition_point(|call| (call.depth, call.start) <= (depth, address))]
                .last()?;
            (call.depth == depth && address < call.end).then_some(call)
        })
    }

    pub fn parse_inlined(&self, unit: UnitRef, mut tab: Tab) -> gimli::Result<Box<[Inlined]>> {
        let mut all = Vec::new();
        // The depths in the tree of the enclosing inlined calls, and of a nested function that is being passed over.
        let (mut enclosing, mut nested) = (Vec::new(), None);
        let mut entries = unit.entries_raw(Some(UnitOffset(self.entry)))?;
        while !entries.is_empty() {
            let (entry, level) = (entries.next_offset().0, entries.next_depth());
            if level <= 0 && entry != self.entry {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            tab.spend(1 + abbreviation.attributes().len())?;
            nested = nested.filter(|nested| level > *nested);
            while enclosing.last().is_some_and(|outer| *outer >= level) {
                enclosing.pop();
            }
            if abbreviation.tag() == gimli::DW_TAG_inlined_subroutine && nested.is_none() {
                let extent = Extent::read(unit, &mut entries, abbreviation)?;
                let (
                    depth,
                    Extent {
                        call_file,
                        call_line,
                        ..
                    },
                ) = (enclosing.len() as u32, extent);
                extent.each_range(unit, &mut tab, |Range { start, end }| {
                    all.push(Inlined {
                        start,
                        end,
                        depth,
                        entry,
                        call_file,
                        call_line,
                    });
                })?;
                enclosing.push(level);
                if enclosing.len() > DEEPEST {
                    return Err(tab.exhaust());
                }
            } else {
                if abbreviation.tag() == gimli::DW_TAG_subprogram && level > 0 {
                    nested = nested.or(Some(level));
                }
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
        all.sort_by_key(|call| (call.depth, call.start));
        Ok(all.into())
    }
}

pub(super) fn root_ranges(
    unit: UnitRef,
    tab: &mut Tab,
    visit: impl FnMut(Range<u64>),
) -> gimli::Result<()> {
    let mut entries = unit.entries_raw(None)?;
    let Some(abbreviation) = entries.read_abbreviation()? else {
        return Ok(());
    };
    Extent::read(unit, &mut entries, abbreviation)?.each_range(unit, tab, visit)
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation
        .attributes()
        .iter()
        .any(|field| matches!(field.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

/// The attributes that say where an entry's code is, and where it was called.
#[derive(Clone, Copy, Default)]
struct Extent {
    start: Option<u64>,
    end: Option<u64>,
    size: Option<u64>,
    list: Option<gimli::RangeListsOffset>,
    call_file: u32,
    call_line: u32,
}

impl Extent {
    fn read<'a>(
        unit: UnitRef<'_, 'a>,
        entries: &mut EntriesRaw<Slice<'a>>,
        abbreviation: &Abbreviation,
    ) -> gimli::Result<Extent> {
        let mut extent = Extent::default();
        for field in abbreviation.attributes() {
            let attribute = entries.read_attribute_inline(*field)?;
            match field.name() {
                gimli::DW_AT_low_pc => extent.start = unit.attr_address(attribute.value())?,
                gimli::DW_AT_high_pc => match attribute.value() {
                    AttributeValue::Udata(size) => extent.size = Some(size),
                    value => extent.end = unit.attr_address(value)?,
                },
                gimli::DW_AT_ranges => extent.list = unit.attr_ranges_offset(attribute.value())?,
                gimli::DW_AT_call_file => {
                    extent.call_file = attribute.udata_value().unwrap_or(0) as u32
                }
                gimli::DW_AT_call_line => {
                    extent.call_line = attribute.udata_value().unwrap_or(0) as u32
                }
                _ => {}
            }
        }
        Ok(extent)
    }

    fn each_range(
        self,
        unit: UnitRef,
        tab: &mut Tab,
        mut visit: impl FnMut(Range<u64>),
    ) -> gimli::Result<()> {
        if let Some(list) = self.list {
            let mut ranges = unit.ranges(list)?;
            while let Some(raw) = ranges.next_raw()? {
                tab.spend(size_of::<Inlined>())?;
                if let Some(range) = ranges
                    .convert_raw(raw)?
                    .filter(|range| range.begin < range.end)
                {
                    visit(range.begin..range.end);
                }
            }
        } else if let Some(start) = self.start
            && let Some(end) = self.end.or_else(|| start.checked_add(self.size?))
            && start < end
        {
            visit(start..end);
        }
        Ok(())
    }
}
