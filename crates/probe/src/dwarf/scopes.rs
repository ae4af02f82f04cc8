//! The functions, inlined copies and blocks of one unit.

use std::ops::Range;

use gimli::{Abbreviation, AttributeValue, DebuggingInformationEntry, UnitOffset};
use objfile::dwarf::Slice;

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
    /// In `ScopeTable::ranges`.
    ranges: Range<usize>,
}

#[derive(Default)]
pub(super) struct ScopeTable {
    /// Those that have code, each after its parent.
    list: Vec<Scope>,
    ranges: Vec<Range<u64>>,
    /// The extent of each namespace and record in the unit, in the order of their starts.
    pub containers: Vec<Range<usize>>,
}

impl ScopeTable {
    fn ranges_of(&self, scope: &Scope) -> &[Range<u64>] {
        &self.ranges[scope.ranges.clone()]
    }

    fn push<'a>(
        &mut self,
        unit: &Unit<'a>,
        entry: &DebuggingInformationEntry<Slice<'a>>,
        parent: Option<usize>,
    ) -> Result<()> {
        let first_range = self.ranges.len();
        for range in unit.gimli().die_ranges(entry)? {
            let range = range?;
            self.ranges.push(range.begin..range.end);
        }
        self.list.push(Scope {
            offset: entry.offset(),
            parent: match entry.tag() {
                // A nested function does not run inside the one that declares it.
                gimli::DW_TAG_subprogram => None,
                _ => parent,
            },
            is_block: entry.tag() == gimli::DW_TAG_lexical_block,
            origin: match entry.attr_value(gimli::DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(origin)) => Some(origin),
                _ => None,
            },
            ranges: first_range..self.ranges.len(),
        });
        Ok(())
    }
}

/// An entry whose children are being read.
struct Open {
    depth: isize,
    /// In `ScopeTable::list` or `ScopeTable::containers`.
    index: usize,
}

fn is_scope_with_code(abbreviation: &Abbreviation) -> bool {
    let mut attributes = abbreviation.attributes().iter();
    matches!(
        abbreviation.tag(),
        gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_lexical_block
    ) && attributes.any(|it| matches!(it.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

fn is_container(abbreviation: &Abbreviation) -> bool {
    matches!(
        abbreviation.tag(),
        gimli::DW_TAG_namespace
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_structure_type
            | gimli::DW_TAG_union_type
    ) && abbreviation.has_children()
}

impl<'a> Unit<'a> {
    pub(super) fn scopes(&self) -> Result<&ScopeTable> {
        let table = self.scopes.get_or_init(|| self.read_scopes());
        table.as_ref().map_err(Clone::clone)
    }

    fn read_scopes(&self) -> Result<ScopeTable> {
        let mut table = ScopeTable::default();
        let mut open_scopes = Vec::<Open>::new();
        let mut open_containers = Vec::<Open>::new();
        let mut entries = self.inner.entries_raw(None)?;
        let mut entry = DebuggingInformationEntry::null();
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let depth = entries.next_depth();
            while open_scopes.last().is_some_and(|open| open.depth >= depth) {
                open_scopes.pop();
            }
            while let Some(closed) = open_containers.pop_if(|open| open.depth >= depth) {
                table.containers[closed.index].end = offset.0;
            }

            // Most entries are skipped, so attributes are decoded only on a second reading.
            let mut at_entry = entries.clone();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            entries.skip_attributes(abbreviation.attributes())?;
            if depth > MAX_DEPTH {
                continue;
            }

            if is_scope_with_code(abbreviation) {
                at_entry.read_entry(&mut entry)?;
                let index = table.list.len();
                table.push(self, &entry, open_scopes.last().map(|open| open.index))?;
                open_scopes.push(Open { depth, index });
            } else if is_container(abbreviation) {
                let index = table.containers.len();
                table.containers.push(offset.0..usize::MAX);
                open_containers.push(Open { depth, index });
            }
        }
        Ok(table)
    }

    /// The scopes that are no mere blocks, with their indexes.
    pub(super) fn functions(&self) -> Result<impl Iterator<Item = (usize, &Scope)>> {
        let scopes = self.scopes()?.list.iter().enumerate();
        Ok(scopes.filter(|(_, scope)| !scope.is_block))
    }

    pub(super) fn instance(&'a self, index: usize) -> Result<Instance<'a>> {
        let table = self.scopes()?;
        let scope = &table.list[index];
        Ok(Instance {
            entry: Entry::at(self, scope.offset)?,
            table,
            scope,
        })
    }

    pub(super) fn scopes_at(&'a self, address: u64) -> Result<Option<ScopeChain<'a>>> {
        let table = self.scopes()?;
        let innermost = table.list.iter().rposition(|scope| {
            let ranges = table.ranges_of(scope);
            ranges.iter().any(|range| range.contains(&address))
        });
        match innermost {
            Some(index) => self.instance(index)?.chain().map(Some),
            None => Ok(None),
        }
    }
}

/// Code that has a scope: a function's own copy, a copy inlined into another function, or a block.
#[derive(Clone)]
pub(crate) struct Instance<'a> {
    pub entry: Entry<'a>,
    table: &'a ScopeTable,
    scope: &'a Scope,
}

impl<'a> Instance<'a> {
    pub fn ranges(&self) -> &'a [Range<u64>] {
        self.table.ranges_of(self.scope)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.ranges().iter().any(|range| range.contains(&address))
    }

    fn is_block(&self) -> bool {
        self.scope.is_block
    }

    pub fn is_inlined(&self) -> bool {
        self.entry.tag() == gimli::DW_TAG_inlined_subroutine
    }

    /// Where execution comes in. An inlined copy may be scheduled so that this is not its lowest
    /// address.
    pub fn entry_address(&self) -> Option<u64> {
        let start = match self.entry.address(gimli::DW_AT_low_pc) {
            Some(start) => start,
            None => self.ranges().first()?.start,
        };
        if let Some(address) = self.entry.address(gimli::DW_AT_entry_pc) {
            return Some(address);
        }
        start.checked_add(self.entry.number(gimli::DW_AT_entry_pc).unwrap_or(0))
    }

    /// This scope and those around it.
    pub fn chain(&self) -> Result<ScopeChain<'a>> {
        let mut chain = vec![self.clone()];
        let mut parent = self.scope.parent;
        while let Some(index) = parent {
            let instance = self.entry.unit.instance(index)?;
            parent = instance.scope.parent;
            chain.push(instance);
        }
        chain.reverse();
        Ok(ScopeChain(chain))
    }

    /// Whether both are copies of one function.
    pub fn same_function(&self, other: &Instance<'a>) -> bool {
        self.entry.declaration() == other.entry.declaration()
    }

    /// gcc splits a function in two and may inline the second half back. That looks like a call of
    /// the function from its own first line.
    pub fn is_second_half(&self) -> Result<bool> {
        if !self.is_inlined() {
            return Ok(false);
        }
        if let Some(call_line @ 1..) = self.entry.number(gimli::DW_AT_call_line)
            && Some(call_line) != self.entry.declared_line()
        {
            return Ok(false);
        }
        let chain = self.chain()?;
        let caller = chain.functions().nth_back(1);
        Ok(caller.is_some_and(|caller| caller.same_function(self)))
    }
}

/// Scopes that lie within each other, the outermost first. It is never empty.
#[derive(Clone)]
pub(crate) struct ScopeChain<'a>(Vec<Instance<'a>>);

impl<'a> ScopeChain<'a> {
    /// The function that is really called.
    pub fn outermost(&self) -> &Instance<'a> {
        &self.0[0]
    }

    pub fn functions(&self) -> impl DoubleEndedIterator<Item = &Instance<'a>> {
        self.0.iter().filter(|scope| !scope.is_block())
    }

    pub fn innermost_function(&self) -> &Instance<'a> {
        &self.innermost_with_blocks()[0]
    }

    /// The innermost function, and the blocks inside it.
    pub fn innermost_with_blocks(&self) -> &[Instance<'a>] {
        let start = self.0.iter().rposition(|scope| !scope.is_block());
        &self.0[start.unwrap_or(0)..]
    }

    /// `None` where no function would be left.
    pub fn without_innermost_scope(mut self) -> Option<ScopeChain<'a>> {
        self.0.pop();
        self.functions().next()?;
        Some(self)
    }

    /// Without what is inlined into `function`.
    pub fn up_to(&self, function: &Instance<'a>) -> ScopeChain<'a> {
        let start = self.0.iter().position(|it| it.entry == function.entry);
        let start = start.unwrap_or(0);
        let inner = self.0[start + 1..].iter();
        let blocks = inner.take_while(|scope| scope.is_block()).count();
        ScopeChain(self.0[..=start + blocks].to_vec())
    }
}
