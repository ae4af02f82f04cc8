//! Searching all units: on every core, and only in those that mention the name.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use gimli::{Endianity, Reader, Section, UnitOffset};
use memchr::memmem::{self, Finder};

use super::passed::Passed;
use super::{Entry, Instance, LazyUnit, Program, Unit};
use crate::error::Result;
use crate::name::{Fit, Name};

/// With more spellings than this, searching the bytes costs more than reading the entries.
const MAX_NEEDLES: usize = 8;
/// The skeleton of a split unit is no longer than this, and mentions no function.
const SKELETON_SIZE: usize = 128;

impl<'a> Program<'a> {
    /// What `search` finds in each unit, in the order of the file. With a name, units that lack it
    /// are left out.
    pub(super) fn search_units<T: Send>(
        &'a self,
        name: Option<&str>,
        search: impl Fn(&'a Unit<'a>) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let needles = name.and_then(|name| self.needles(name));
        let next = AtomicUsize::new(0);
        let mut by_unit = on_every_core(self.main.units.len(), || {
            let mut found = Vec::new();
            let mut passed = Passed::new(self.info);
            while let Some(lazy) = self.main.units.get(next.fetch_add(1, Ordering::Relaxed)) {
                passed.move_to(lazy.offset());
                if needles.as_ref().is_none_or(|it| self.may_hold(lazy, it)) {
                    let unit = self.unit(&self.main, lazy);
                    found.push((lazy.offset(), unit.and_then(&search)));
                }
            }
            found
        });
        by_unit.sort_by_key(|(offset, _)| *offset);

        let mut all = Vec::new();
        for (_, found) in by_unit {
            all.extend(found?);
        }
        Ok(all)
    }

    fn may_hold(&self, unit: &LazyUnit, needles: &[Finder]) -> bool {
        let section = self.main.dwarf.debug_info.reader().slice();
        let bytes = &section[unit.offset()..][..unit.header.length_including_self()];
        bytes.len() <= SKELETON_SIZE || needles.iter().any(|needle| needle.find(bytes).is_some())
    }

    /// Byte strings of which a unit holds one if it names `name`: the name, or its offset in
    /// `.debug_str`. `None` where units can name it in other ways.
    fn needles(&self, name: &str) -> Option<Vec<Finder<'static>>> {
        let dwarf = &self.main.dwarf;
        if self.may_refer_to_other_units()
            || self.supplement.is_some()
            || !dwarf.debug_str_offsets.reader().is_empty()
        {
            return None;
        }

        let strings = dwarf.debug_str.reader();
        let mut needles = vec![Finder::new(&format!("{name}\0")).into_owned()];
        // The linker stores a string as the end of a longer one where it can, so what precedes it
        // says nothing.
        for offset in memmem::find_iter(strings.slice(), name) {
            if !matches!(strings.get(offset + name.len()), Some(0 | b'<')) {
                continue;
            }
            if needles.len() == MAX_NEEDLES {
                return None;
            }
            let mut reference = [0; 4];
            let offset = u32::try_from(offset).ok()?;
            strings.endian().write_u32(&mut reference, offset);
            needles.push(Finder::new(&reference).into_owned());
        }
        Some(needles)
    }

    fn may_refer_to_other_units(&self) -> bool {
        let abbreviations = self.main.dwarf.debug_abbrev.reader().slice();
        let attributes = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        attributes.iter().any(|attribute| {
            let specification = [attribute.0 as u8, gimli::DW_FORM_ref_addr.0 as u8];
            memmem::find(abbreviations, &specification).is_some()
        })
    }

    /// Every copy of the functions that answer to `name`.
    pub fn instances(&'a self, name: &Name) -> Result<Vec<(Fit, Instance<'a>)>> {
        self.search_units(name.last_part.as_deref(), |unit| unit.instances(name))
    }

    /// The definition of a structure that one unit only declares.
    pub(super) fn definition_of(&'a self, declared: &Entry<'a>) -> Result<Option<Entry<'a>>> {
        let Some(Ok(name)) = declared.own_name().map(str::from_utf8) else {
            return Ok(None);
        };
        let qualified = declared.qualified_name();
        let found = self.search_units(Some(name), |unit| {
            Ok(Vec::from_iter(unit.record(name, &qualified)?))
        })?;

        let Some(first) = found.first() else {
            return Ok(None);
        };
        // Two files of C may each have their own structure of this name.
        let size = first.number(gimli::DW_AT_byte_size);
        if found
            .iter()
            .any(|it| it.number(gimli::DW_AT_byte_size) != size)
        {
            return Ok(None);
        }
        Ok(Some(first.clone()))
    }
}

impl<'a> Unit<'a> {
    fn instances(&'a self, name: &Name) -> Result<Vec<(Fit, Instance<'a>)>> {
        let mut fit_by_origin = HashMap::<UnitOffset, Option<Fit>>::new();
        let mut found = Vec::new();
        for (index, scope) in self.functions()? {
            let fit = match scope.origin.and_then(|origin| fit_by_origin.get(&origin)) {
                Some(known) => *known,
                None => self.instance(index)?.entry.fit(name),
            };
            if let Some(origin) = scope.origin {
                fit_by_origin.insert(origin, fit);
            }
            if let Some(fit) = fit {
                found.push((fit, self.instance(index)?));
            }
        }
        Ok(found)
    }

    /// The structure, class or union of this name, if the unit defines it.
    fn record(&'a self, name: &str, qualified_name: &[u8]) -> Result<Option<Entry<'a>>> {
        for extent in &self.scopes()?.containers {
            if let Ok(record) = Entry::at(self, UnitOffset(extent.start))
                && record.text(gimli::DW_AT_name) == Some(name.as_bytes())
                && record.qualified_name() == qualified_name
                && record.number(gimli::DW_AT_byte_size).is_some()
            {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

/// Runs `work` on up to `most` threads, this one among them, and joins what they return.
fn on_every_core<T: Send>(most: usize, work: impl Fn() -> Vec<T> + Sync) -> Vec<T> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for _ in 1..cores.min(most) {
            // Without a thread, the others do its share.
            threads.extend(thread::Builder::new().spawn_scoped(scope, &work).ok());
        }
        let mut all = work();
        for thread in threads {
            all.extend(thread.join().expect("a search does not panic"));
        }
        all
    })
}
