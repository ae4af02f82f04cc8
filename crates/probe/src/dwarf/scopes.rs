//! The functions, inlined copies and blocks of one unit.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset};

use super::{Entry, Unit};
use crate::error::Result;

/// Deeper entries are passed over, which bounds the cost of finding a scope's parents.
const MAX_DEPTH: isize = 512;

pub(super) struct Scope {
    offset: UnitOffset,
    parent: Option<usize>,
    is_block: bool,
    /// What it is a copy of, if that lies in this unit.
    pub origin: Option<UnitOffset>,
    /// In `Scopes::ranges`.
    ranges: Range<usize>,
}

#[derive(Default)]
pub(super) struct Scopes {
    /// Those that have code, each after its parent.
    pub list: Vec<Scope>,
    ranges: Vec<Range<u64>>,
    /// The extent of each namespace and record, in the order of their starts.
    pub containers: Vec<Range<usize>>,
}

/// A function's code: its own copy, or one inlined into another function.
#[derive(Clone)]
pub(crate) struct Instance<'a> {
    pub entry: Entry<'a>,
    scopes: &'a Scopes,
    index: usize,
}

/// Scopes, the outermost first.
#[derive(Clone)]
pub(crate) struct Nest<'a>(pub Vec<Instance<'a>>);

impl<'a> Unit<'a> {
    pub(super) fn scopes(&self) -> Result<&Scopes> {
        self.scopes
            .get_or_init(|| self.read_scopes())
            .as_ref()
            .map_err(Clone::clone)
    }

    fn read_scopes(&self) -> Result<Scopes> {
        let (mut scopes, mut entries) = (Scopes::default(), self.inner.entries_raw(None)?);
        let (mut open_scopes, mut open_containers) =
            (Vec::<(isize, usize)>::new(), Vec::<(isize, usize)>::new());
        let mut entry = DebuggingInformationEntry::null();
        while !entries.is_empty() {
            let (offset, depth, mut again) =
                (entries.next_offset(), entries.next_depth(), entries.clone());
            while open_scopes.pop_if(|(open, _)| *open >= depth).is_some() {}
            while let Some((_, index)) = open_containers.pop_if(|(open, _)| *open >= depth) {
                scopes.containers[index].end = offset.0;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            entries.skip_attributes(abbreviation.attributes())?;
            let has_code = || {
                let mut names = abbreviation
                    .attributes()
                    .iter()
                    .map(|attribute| attribute.name());
                names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
            };
            match abbreviation.tag() {
                _ if depth > MAX_DEPTH => {}
                tag @ (gimli::DW_TAG_subprogram
                | gimli::DW_TAG_inlined_subroutine
                | gimli::DW_TAG_lexical_block)
                    if has_code() =>
                {
                    again.read_entry(&mut entry)?;
                    let first_range = scopes.ranges.len();
                    for range in self.gimli().die_ranges(&entry)? {
                        scopes
                            .ranges
                            .push(range.map(|range| range.begin..range.end)?);
                    }
                    let parent = open_scopes
                        .last()
                        .map(|(_, index)| *index)
                        .filter(|_| tag != gimli::DW_TAG_subprogram);
                    let origin = match entry.attr_value(gimli::DW_AT_abstract_origin) {
                        Some(AttributeValue::UnitRef(origin)) => Some(origin),
                        _ => None,
                    };
                    open_scopes.push((depth, scopes.list.len()));
                    let (is_block, ranges) = (
                        tag == gimli::DW_TAG_lexical_block,
                        first_range..scopes.ranges.len(),
                    );
                    scopes.list.push(Scope {
                        offset,
                        parent,
                        is_block,
                        origin,
                        ranges,
                    });
                }
                gimli::DW_TAG_namespace
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_union_type
                    if abbreviation.has_children() =>
                {
                    open_containers.push((depth, scopes.containers.len()));
                    scopes.containers.push(offset.0..usize::MAX);
                }
                _ => {}
            }
        }
        Ok(scopes)
    }

    /// The indexes of the scopes that are no mere blocks.
    pub(super) fn functions(&self) -> Result<impl Iterator<Item = (usize, &Scope)>> {
        Ok(self
            .scopes()?
            .list
            .iter()
            .enumerate()
            .filter(|(_, scope)| !scope.is_block))
    }

    pub(super) fn instance(&'a self, index: usize) -> Result<Instance<'a>> {
        let scopes = self.scopes()?;
        Ok(Instance {
            entry: Entry::at(self, scopes.list[index].offset)?,
            scopes,
            index,
        })
    }

    pub(crate) fn nest_at(&'a self, address: u64) -> Result<Option<Nest<'a>>> {
        let scopes = self.scopes()?;
        let holds = |scope: &Scope| {
            scopes.ranges[scope.ranges.clone()]
                .iter()
                .any(|range| range.contains(&address))
        };
        scopes
            .list
            .iter()
            .rposition(holds)
            .map(|index| self.instance(index)?.nest())
            .transpose()
    }
}

impl<'a> Instance<'a> {
    pub fn ranges(&self) -> &'a [Range<u64>] {
        &self.scopes.ranges[self.scopes.list[self.index].ranges.clone()]
    }

    pub fn is_block(&self) -> bool {
        self.scopes.list[self.index].is_block
    }

    pub fn is_inlined(&self) -> bool {
        self.entry.tag() == gimli::DW_TAG_inlined_subroutine
    }

    /// Where execution comes in. An inlined copy may be scheduled so that this is not its lowest address.
    pub fn entry_address(&self) -> Option<u64> {
        let address = |name| {
            self.entry
                .unit
                .gimli()
                .attr_address(self.entry.value(name)?)
                .ok()?
        };
        let start = address(gimli::DW_AT_low_pc).or(self.ranges().first().map(|range| range.start));
        address(gimli::DW_AT_entry_pc)
            .or(start?.checked_add(self.entry.number(gimli::DW_AT_entry_pc).unwrap_or(0)))
    }

    /// This scope and those around it.
    pub fn nest(&self) -> Result<Nest<'a>> {
        let indexes =
            std::iter::successors(Some(self.index), |index| self.scopes.list[*index].parent);
        let mut nest = indexes
            .map(|index| self.entry.unit.instance(index))
            .collect::<Result<Vec<_>>>()?;
        nest.reverse();
        Ok(Nest(nest))
    }

    /// Whether both are copies of one function.
    pub fn same_function(&self, other: &Instance<'a>) -> bool {
        self.entry.lineage().last() == other.entry.lineage().last()
    }

    /// gcc splits a function in two and may inline the second half back. That looks like a call of the function
    /// from its own first line.
    pub fn is_second_half(&self) -> Result<bool> {
        let call_line = self
            .entry
            .number(gimli::DW_AT_call_line)
            .filter(|line| *line != 0);
        if !self.is_inlined()
            || call_line.is_some_and(|line| Some(line) != self.entry.declared_line())
        {
            return Ok(false);
        }
        Ok(self
            .nest()?
            .functions()
            .nth_back(1)
            .is_some_and(|caller| caller.same_function(self)))
    }
}

impl<'a> Nest<'a> {
    pub fn functions(&self) -> impl DoubleEndedIterator<Item = &Instance<'a>> {
        self.0.iter().filter(|scope| !scope.is_block())
    }

    /// The innermost function, and the blocks inside it.
    pub fn innermost(&self) -> &[Instance<'a>] {
        &self.0[self
            .0
            .iter()
            .rposition(|scope| !scope.is_block())
            .unwrap_or(0)..]
    }

    /// Without what is inlined into `function`.
    pub fn up_to(&self, function: &Instance<'a>) -> Nest<'a> {
        let start = self
            .0
            .iter()
            .position(|scope| scope.entry == function.entry)
            .unwrap_or(0);
        let blocks = self.0[start + 1..]
            .iter()
            .take_while(|scope| scope.is_block())
            .count();
        Nest(self.0[..=start + blocks].to_vec())
    }
}
