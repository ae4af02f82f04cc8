//! What probes need of DWARF: the copies of a function, the code of a line, and variables with their types.

mod entry;
mod lines;
mod location;
mod scopes;
mod search;
mod types;
mod variables;

use std::sync::{Arc, OnceLock};

use gimli::UnitHeader;
use objfile::dwarf::{DebugInfo, Dwarf, Slice, SplitFile};

pub(crate) use self::entry::Entry;
pub(crate) use self::lines::{Statement, path_ends_with};
use self::scopes::Scopes;
pub(crate) use self::scopes::{Instance, Nest};
pub(crate) use self::variables::Viewpoint;
use crate::error::Result;

/// A unit that is parsed when it is first needed.
struct Slot<'a> {
    header: UnitHeader<Slice<'a>>,
    split_file: OnceLock<Option<SplitFile>>,
    unit: OnceLock<Result<Box<Unit<'a>>>>,
}

/// The units of one section of one file.
struct Units<'a> {
    dwarf: Arc<Dwarf<'a>>,
    slots: Vec<Slot<'a>>,
}

impl<'a> Units<'a> {
    fn new(
        dwarf: Arc<Dwarf<'a>>,
        headers: impl Iterator<Item = gimli::Result<UnitHeader<Slice<'a>>>>,
    ) -> Result<Self> {
        let slot = |header| Slot {
            header,
            split_file: OnceLock::new(),
            unit: OnceLock::new(),
        };
        Ok(Units {
            dwarf,
            slots: headers
                .map(|header| header.map(slot))
                .collect::<gimli::Result<_>>()?,
        })
    }

    fn containing(&self, offset: usize) -> Option<&Slot<'a>> {
        self.slots.get(
            self.slots
                .partition_point(|slot| slot.header.offset().0 <= offset)
                .checked_sub(1)?,
        )
    }
}

pub(crate) struct Unit<'a> {
    program: &'a Program<'a>,
    home: &'a Units<'a>,
    /// That of `home`, unless the entries lie in a split file.
    dwarf: Arc<Dwarf<'a>>,
    inner: gimli::Unit<Slice<'a>>,
    scopes: OnceLock<Result<Scopes>>,
}

impl<'a> Unit<'a> {
    fn gimli(&self) -> gimli::UnitRef<'_, Slice<'a>> {
        self.inner.unit_ref(&self.dwarf)
    }

    fn root(&'a self) -> Result<Entry<'a>> {
        Entry::at(self, self.inner.root_offset())
    }
}

pub(crate) struct Program<'a> {
    info: &'a DebugInfo,
    main: Units<'a>,
    /// DWARF 4's `.debug_types`.
    types: Units<'a>,
    /// What dwz moved to a file of its own.
    supplement: Option<Units<'a>>,
}

impl<'a> Program<'a> {
    pub fn new(info: &'a DebugInfo) -> Result<Program<'a>> {
        let dwarf = Arc::new(info.gimli());
        if let Some(damage) = info.damage() {
            return Err(damage.into());
        }
        let supplement = dwarf
            .sup
            .clone()
            .map(|other| Units::new(other.clone(), other.units()))
            .transpose()?;
        let types = Units::new(dwarf.clone(), dwarf.type_units())?;
        Ok(Program {
            info,
            main: Units::new(dwarf.clone(), dwarf.units())?,
            types,
            supplement,
        })
    }

    fn unit(&'a self, home: &'a Units<'a>, slot: &'a Slot<'a>) -> Result<&'a Unit<'a>> {
        let parse = || {
            let (mut dwarf, mut inner) = (home.dwarf.clone(), home.dwarf.unit(slot.header)?);
            let file = slot
                .split_file
                .get_or_init(|| self.info.split_file(&dwarf, &inner));
            if let Some((split_dwarf, split)) =
                file.as_ref().and_then(|file| file.unit(&dwarf, &inner))
            {
                inner = gimli::Unit {
                    line_program: inner.line_program,
                    comp_dir: inner.comp_dir,
                    ..split
                };
                dwarf = split_dwarf.into();
            }
            Ok(Box::new(Unit {
                program: self,
                home,
                dwarf,
                inner,
                scopes: OnceLock::new(),
            }))
        };
        slot.unit
            .get_or_init(parse)
            .as_deref()
            .map_err(Clone::clone)
    }

    /// The functions and blocks around an address. `None` for code that DWARF does not describe.
    pub fn nest_at(&'a self, address: u64) -> Result<Option<Nest<'a>>> {
        let dwarf = &self.main.dwarf;
        let mut listed = Vec::new();
        for header in dwarf
            .debug_aranges
            .headers()
            .map_while(std::result::Result::ok)
        {
            let offset = header.debug_info_offset().0;
            let mut ranges = header
                .entries()
                .map_while(std::result::Result::ok)
                .map(|entry| entry.range());
            if ranges.any(|range| (range.begin..range.end).contains(&address))
                && let Some(slot) = self.main.containing(offset)
            {
                return self.unit(&self.main, slot)?.nest_at(address);
            }
            listed.push(offset);
        }
        listed.sort_unstable();
        for slot in self
            .main
            .slots
            .iter()
            .filter(|slot| listed.binary_search(&slot.header.offset().0).is_err())
        {
            let unit = self.unit(&self.main, slot)?;
            let claimed = unit
                .gimli()
                .unit_ranges()?
                .collect::<gimli::Result<Vec<_>>>()?;
            if (unit.inner.dwo_id.is_some()
                || claimed
                    .iter()
                    .any(|range| (range.begin..range.end).contains(&address)))
                && let Some(nest) = unit.nest_at(address)?
            {
                return Ok(Some(nest));
            }
        }
        Ok(None)
    }
}
