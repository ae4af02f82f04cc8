//! The functions of one unit, and the calls that were inlined into each.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::UnitOffset;

use super::UnitRef;
use super::budget::Meter;
use super::extent::Extent;
use super::layout::{Layout, split_number};
use super::lines::Place;
use super::ranges::RangeIndex;

/// Compilers give the lowest codes to the abbreviations that they use most.
const REMEMBERED_CODES: usize = 512;
/// Each inlined call is a frame of every sample in it.
const MAX_INLINE_DEPTH: usize = 1024;

/// One contiguous piece of an inlined call.
pub(super) struct InlinedCall {
    start: u64,
    end: u64,
    /// How many inlined calls enclose this one.
    depth: u32,
    /// The offset in the unit of its own entry, which leads to the name.
    pub entry: usize,
    pub call_site: Place,
}

pub(super) struct Function {
    /// The offset in the unit of its entry.
    pub entry: usize,
    /// By depth, then by address.
    inlined: OnceLock<Box<[InlinedCall]>>,
}

#[derive(Default)]
pub(super) struct Functions {
    functions: Vec<Function>,
    /// Indexes into `functions`.
    ranges: RangeIndex<usize>,
}

impl Functions {
    /// Every entry has to be passed. Most are of no interest and have a simple layout, so they
    /// are stepped over without gimli.
    pub fn parse(unit: UnitRef, mut meter: Meter) -> gimli::Result<Functions> {
        let root = unit.header.root_offset().0;
        let end = unit.header.length_including_self();
        let all_entries = unit.header.range_from(UnitOffset(root)..)?;

        let mut functions = Vec::new();
        let mut ranges = Vec::new();
        let mut layouts = [Layout::Unknown; REMEMBERED_CODES];
        layouts[0] = Layout::Fixed(0);
        let mut offset = root;
        while offset < end {
            let rest = all_entries.slice().get(offset - root..).unwrap_or_default();
            offset = end - skip_simple_entries(rest, &layouts).len();
            if offset == end {
                break;
            }

            let mut entries = unit.entries_raw(Some(UnitOffset(offset)))?;
            let Some(abbreviation) = entries.read_abbreviation()? else {
                offset = entries.next_offset().0;
                continue;
            };
            meter.spend(abbreviation.attributes().len())?;
            if abbreviation.tag() == gimli::DW_TAG_subprogram && Extent::is_in(abbreviation) {
                let extent = Extent::read(unit, &mut entries, abbreviation)?;
                let index = functions.len();
                extent.each_range(unit, &mut meter, |range| ranges.push((range, index)))?;
                functions.push(Function {
                    entry: offset,
                    inlined: OnceLock::new(),
                });
            } else {
                entries.skip_attributes(abbreviation.attributes())?;
                let code = usize::try_from(abbreviation.code()).unwrap_or(usize::MAX);
                if let Some(layout @ Layout::Unknown) = layouts.get_mut(code) {
                    *layout = Layout::of(abbreviation, unit);
                }
            }
            offset = entries.next_offset().0;
        }
        Ok(Functions {
            functions,
            ranges: RangeIndex::new(ranges),
        })
    }

    /// Each contiguous piece of code, with its function.
    pub fn pieces(&self) -> impl Iterator<Item = (Range<u64>, &Function)> {
        self.ranges
            .iter()
            .map(|(range, index)| (range, &self.functions[*index]))
    }

    pub fn find(&self, address: u64) -> Option<&Function> {
        let (_, index) = self.ranges.containing(address).next()?;
        Some(&self.functions[*index])
    }
}

/// Gives the entries from the first one on whose layout, by its code, does not say where it ends.
fn skip_simple_entries<'a>(mut entries: &'a [u8], layouts: &[Layout]) -> &'a [u8] {
    while let Some((code, attributes)) = split_number(entries)
        && let Some(layout) = layouts.get(code)
        && let Some(rest) = layout.skip(attributes)
    {
        entries = rest;
    }
    entries
}

impl Function {
    /// The inlined calls that hold `address`, outermost first. `parse` is asked once, for
    /// [`Function::parse_inlined`].
    pub fn inlined_at(
        &self,
        address: u64,
        parse: impl FnOnce() -> Box<[InlinedCall]>,
    ) -> impl Iterator<Item = &InlinedCall> {
        let calls = self.inlined.get_or_init(parse);
        (0..).map_while(move |depth| call_at(calls, depth, address))
    }

    pub fn parse_inlined(
        &self,
        unit: UnitRef,
        mut meter: Meter,
    ) -> gimli::Result<Box<[InlinedCall]>> {
        let mut calls = Vec::new();
        // Levels in the tree of entries: of the enclosing inlined calls, and of a nested function
        // that is being passed over.
        let mut enclosing_calls = Vec::new();
        let mut nested_function = None;

        let mut entries = unit.entries_raw(Some(UnitOffset(self.entry)))?;
        while !entries.is_empty() {
            let entry = entries.next_offset().0;
            let level = entries.next_depth();
            if level <= 0 && entry != self.entry {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            meter.spend(1 + abbreviation.attributes().len())?;

            if nested_function.is_some_and(|nested| nested >= level) {
                nested_function = None;
            }
            while enclosing_calls.last().is_some_and(|outer| *outer >= level) {
                enclosing_calls.pop();
            }
            let tag = abbreviation.tag();
            if tag == gimli::DW_TAG_subprogram && level > 0 && nested_function.is_none() {
                nested_function = Some(level);
            }
            if tag != gimli::DW_TAG_inlined_subroutine || nested_function.is_some() {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }

            let extent = Extent::read(unit, &mut entries, abbreviation)?;
            extent.each_range(unit, &mut meter, |range| {
                calls.push(InlinedCall {
                    start: range.start,
                    end: range.end,
                    depth: enclosing_calls.len() as u32,
                    entry,
                    call_site: Place {
                        file: extent.call_file,
                        line: extent.call_line,
                    },
                });
            })?;
            enclosing_calls.push(level);
            if enclosing_calls.len() > MAX_INLINE_DEPTH {
                return Err(meter.exhaust());
            }
        }
        calls.sort_by_key(|call| (call.depth, call.start));
        Ok(calls.into())
    }
}

fn call_at(calls: &[InlinedCall], depth: u32, address: u64) -> Option<&InlinedCall> {
    let after = calls.partition_point(|call| (call.depth, call.start) <= (depth, address));
    let call = calls[..after].last()?;
    (call.depth == depth && address < call.end).then_some(call)
}
