//! The entries around an entry. DWARF links an entry only to its children, so the way is found from
//! the root.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};
use hashbrown::HashMap;

use super::budget::Meter;
use super::{Slice, UnitRef};

/// Of namespaces, classes, functions and blocks inside one another.
const MAX_DEPTH: usize = 64;

/// For each entry of a unit that a search has passed through, those of its children that have
/// children themselves.
#[derive(Default)]
pub(super) struct Parents(Mutex<HashMap<usize, Arc<[Subtree]>>>);

/// The offsets in the unit of an entry and of all its descendants.
type Subtree = Range<usize>;

impl Parents {
    /// The offsets of the entries that hold `entry`, from the outside in, without the root.
    pub fn of(&self, unit: UnitRef, entry: usize, meter: &mut Meter) -> gimli::Result<Vec<usize>> {
        let mut parents = Vec::new();
        let mut parent = unit.header.root_offset().0;
        while parents.len() < MAX_DEPTH {
            let subtrees = self.subtrees(unit, parent, meter)?;
            let before = subtrees.partition_point(|subtree| subtree.start < entry);
            match subtrees[..before].last() {
                Some(subtree) if entry < subtree.end => parent = subtree.start,
                _ => break,
            }
            parents.push(parent);
        }
        Ok(parents)
    }

    fn subtrees(
        &self,
        unit: UnitRef,
        parent: usize,
        meter: &mut Meter,
    ) -> gimli::Result<Arc<[Subtree]>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(subtrees) = known.get(&parent) {
            return Ok(subtrees.clone());
        }
        let subtrees: Arc<[Subtree]> = read_subtrees(unit, parent, meter)?.into();
        known.insert(parent, subtrees.clone());
        Ok(subtrees)
    }
}

fn read_subtrees(unit: UnitRef, parent: usize, meter: &mut Meter) -> gimli::Result<Vec<Subtree>> {
    let mut subtrees = Vec::new();
    let mut entries = unit.entries_raw(Some(UnitOffset(parent)))?;
    match entries.read_abbreviation()? {
        Some(own) if own.has_children() => entries.skip_attributes(own.attributes())?,
        _ => return Ok(subtrees),
    }

    while !entries.is_empty() {
        let start = entries.next_offset().0;
        let Some(child) = entries.read_abbreviation()? else {
            break;
        };
        meter.spend(1 + child.attributes().len())?;
        if child.has_children() {
            let end = end_of_subtree(&mut entries, child, meter)?;
            subtrees.push(start..end);
            if end >= unit.header.length_including_self() {
                break;
            }
            entries = unit.entries_raw(Some(UnitOffset(end)))?;
        } else {
            entries.skip_attributes(child.attributes())?;
        }
    }
    Ok(subtrees)
}

/// `entries` is at the attributes of an entry that has children. g++ says where its sibling is, so
/// that most of a unit is never read.
fn end_of_subtree(
    entries: &mut EntriesRaw<Slice>,
    abbreviation: &Abbreviation,
    meter: &mut Meter,
) -> gimli::Result<usize> {
    for field in abbreviation.attributes() {
        if field.name() != gimli::DW_AT_sibling {
            entries.skip_attributes(std::slice::from_ref(field))?;
        } else if let AttributeValue::UnitRef(sibling) = entries.read_attribute(*field)?.value()
            && sibling > entries.next_offset()
        {
            return Ok(sibling.0);
        }
    }

    let inside = entries.next_depth();
    while entries.next_depth() >= inside && !entries.is_empty() {
        if let Some(descendant) = entries.read_abbreviation()? {
            meter.spend(1 + descendant.attributes().len())?;
            entries.skip_attributes(descendant.attributes())?;
        }
    }
    Ok(entries.next_offset().0)
}
