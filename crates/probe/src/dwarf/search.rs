//! Searching all units: on every core, and only in those that mention the name.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use gimli::{Endianity, Reader, Section, UnitOffset};
use memchr::memmem::{self, Finder};

use super::{Entry, Instance, Program, Slot, Unit};
use crate::error::Result;
use crate::name::{Fit, Name, without_generics};

/// With more spellings than this, searching the bytes costs more than reading the entries.
const MAX_NEEDLES: usize = 8;
/// The skeleton of a split unit is no longer than this, and mentions no function.
const SKELETON_SIZE: usize = 128;

impl<'a> Program<'a> {
    /// What `search` finds in each unit, in the order of the file. With a name, units that lack it are left out.
    pub(super) fn search_units<T: Send>(
        &'a self,
        name: Option<&str>,
        search: impl Fn(&'a Unit<'a>) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let needles = name.and_then(|name| self.needles(name));
        let may_match = |slot: &Slot| {
            let start = slot.header.offset().0;
            let bytes = &self.main.dwarf.debug_info.reader().slice()[start..]
                [..slot.header.length_including_self()];
            bytes.len() <= SKELETON_SIZE
                || needles
                    .as_ref()
                    .is_none_or(|all| all.iter().any(|it| it.find(bytes).is_some()))
        };
        let next = AtomicUsize::new(0);
        let work = || {
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let slots = indexes.map_while(|index| Some((index, self.main.slots.get(index)?)));
            let slots = slots.filter(|(_, slot)| may_match(slot));
            slots
                .map(|(index, slot)| (index, self.unit(&self.main, slot).and_then(&search)))
                .collect::<Vec<_>>()
        };
        let threads = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(self.main.slots.len());
        let mut found = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads)
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let mut found = work();
            found.extend(
                helpers
                    .into_iter()
                    .flat_map(|helper| helper.join().expect("a search does not panic")),
            );
            found
        });
        found.sort_by_key(|(index, _)| *index);
        Ok(found
            .into_iter()
            .map(|(_, found)| found)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Byte strings of which a unit holds one if it names `name`: the name, or its offset in `.debug_str`.
    /// `None` where units can name it in other ways.
    fn needles(&self, name: &str) -> Option<Vec<Finder<'static>>> {
        let dwarf = &self.main.dwarf;
        let refers_to_other_units = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification]
            .iter()
            .any(|attribute| {
                let specification = [attribute.0 as u8, gimli::DW_FORM_ref_addr.0 as u8];
                memmem::find(dwarf.debug_abbrev.reader().slice(), &specification).is_some()
            });
        if refers_to_other_units
            || self.supplement.is_some()
            || !dwarf.debug_str_offsets.reader().is_empty()
        {
            return None;
        }
        let strings = dwarf.debug_str.reader();
        // The linker stores a string as the end of a longer one where it can, so what precedes it says nothing.
        let mut needles = vec![[name.as_bytes(), b"\0"].concat()];
        for offset in memmem::find_iter(strings.slice(), name) {
            if matches!(strings.get(offset + name.len()), Some(0 | b'<')) {
                let offset = u32::try_from(offset).ok()?;
                needles.push(
                    if strings.endian().is_big_endian() {
                        offset.to_be_bytes()
                    } else {
                        offset.to_le_bytes()
                    }
                    .into(),
                );
            }
        }
        (needles.len() <= MAX_NEEDLES).then(|| {
            needles
                .iter()
                .map(|needle| Finder::new(needle).into_owned())
                .collect()
        })
    }

    /// Every copy of the functions that answer to `name`.
    pub fn instances(&'a self, name: &Name) -> Result<Vec<(Fit, Instance<'a>)>> {
        self.search_units(name.last_part.as_deref(), |unit| {
            let (mut fits, mut found) = (HashMap::<UnitOffset, Option<Fit>>::new(), Vec::new());
            for (index, scope) in unit.functions()? {
                let fit = match scope.origin.and_then(|origin| fits.get(&origin)) {
                    Some(known) => *known,
                    None => unit.instance(index)?.entry.fit(name),
                };
                fits.extend(scope.origin.map(|origin| (origin, fit)));
                if let Some(fit) = fit {
                    found.push((fit, unit.instance(index)?));
                }
            }
            Ok(found)
        })
    }

    /// The definition of a structure that one unit only declares.
    pub(super) fn definition_of(&'a self, declared: &Entry<'a>) -> Result<Option<Entry<'a>>> {
        let Some(name) = declared
            .own_name()
            .and_then(|name| str::from_utf8(name).ok())
        else {
            return Ok(None);
        };
        let path = declared.path();
        let found = self.search_units(Some(name), |unit| {
            let records = unit
                .scopes()?
                .containers
                .iter()
                .filter_map(|extent| Entry::at(unit, UnitOffset(extent.start)).ok());
            let mut named = records.filter(|it| {
                it.text(gimli::DW_AT_name) == Some(name.as_bytes()) && it.path() == path
            });
            Ok(named
                .find(|record| record.number(gimli::DW_AT_byte_size).is_some())
                .into_iter()
                .collect())
        })?;
        // Two files of C may each have their own structure of this name.
        let agree = |pair: &[Entry]| {
            pair[0].number(gimli::DW_AT_byte_size) == pair[1].number(gimli::DW_AT_byte_size)
        };
        Ok(found
            .first()
            .filter(|_| found.windows(2).all(agree))
            .cloned())
    }
}

impl Entry<'_> {
    fn fit(&self, name: &Name) -> Option<Fit> {
        let own = self.own_name()?;
        let is_last_part = |last: &String| {
            own.strip_prefix(last.as_bytes())
                .is_some_and(|rest| matches!(rest.first(), None | Some(b'<')))
                || own == name.typed.as_bytes()
        };
        name.last_part
            .as_ref()
            .is_none_or(is_last_part)
            .then(|| name.fit(&self.full_name()))?
    }

    /// A function's mangled name, or else its name with its namespaces.
    pub fn full_name(&self) -> Vec<u8> {
        let mangled = self
            .lineage()
            .find_map(|entry| entry.text(gimli::DW_AT_linkage_name));
        mangled
            .filter(|name| name.starts_with(b"_Z") || name.starts_with(b"_R"))
            .map_or_else(|| self.path(), Vec::from)
    }

    fn path(&self) -> Vec<u8> {
        let Some(named) = self.lineage().last() else {
            return Vec::new();
        };
        let (unit, offset) = (named.unit, named.offset().0);
        let containers = unit.scopes().map_or(&[][..], |scopes| &scopes.containers);
        let around = containers
            .iter()
            .take_while(|extent| extent.start < offset)
            .filter(|extent| offset < extent.end);
        let names = around.filter_map(|extent| {
            Entry::at(unit, UnitOffset(extent.start))
                .ok()?
                .text(gimli::DW_AT_name)
        });
        names
            .chain(self.own_name())
            .collect::<Vec<_>>()
            .join(&b"::"[..])
    }

    /// As people write it.
    pub fn plain_name(&self) -> String {
        without_generics(&String::from_utf8_lossy(&objfile::demangle::demangle(
            &self.full_name(),
        )))
    }
}
