//! What probes need of DWARF: the copies of a function, the code of a line, and variables with
//! their types.
//!
//! `objfile` loads the sections and says which unit holds an address. It keeps no entries, which
//! is what is added here.

mod entry;
mod lines;
mod location;
mod names;
mod passed;
mod paths;
mod scopes;
mod search;
mod types;
mod variables;

use std::sync::{Arc, OnceLock};

use base::LinkAddress;
use gimli::UnitHeader;
use objfile::dwarf::{DebugInfo, Dwarf, Slice, SplitFile};

pub(crate) use self::entry::Entry;
pub(crate) use self::lines::Statement;
pub(crate) use self::location::Viewpoint;
use self::passed::Passed;
pub(crate) use self::paths::path_ends_with;
use self::scopes::ScopeTable;
pub(crate) use self::scopes::{Instance, ScopeChain};
use crate::error::{Error, Result};
use crate::image::Image;

/// A unit that is parsed when it is first needed.
struct LazyUnit<'a> {
    header: UnitHeader<Slice<'a>>,
    split_file: OnceLock<Option<SplitFile>>,
    unit: OnceLock<Result<Box<Unit<'a>>>>,
}

impl LazyUnit<'_> {
    fn offset(&self) -> usize {
        self.header.offset().0
    }
}

/// The units of one section of one file.
struct Units<'a> {
    dwarf: Arc<Dwarf<'a>>,
    units: Vec<LazyUnit<'a>>,
}

impl<'a> Units<'a> {
    fn new(
        dwarf: Arc<Dwarf<'a>>,
        headers: impl Iterator<Item = gimli::Result<UnitHeader<Slice<'a>>>>,
    ) -> gimli::Result<Self> {
        let mut units = Vec::new();
        for header in headers {
            units.push(LazyUnit {
                header: header?,
                split_file: OnceLock::new(),
                unit: OnceLock::new(),
            });
        }
        Ok(Units { dwarf, units })
    }

    fn containing(&self, offset: usize) -> Option<&LazyUnit<'a>> {
        let after = self.units.partition_point(|unit| unit.offset() <= offset);
        self.units[..after].last()
    }
}

pub(crate) struct Unit<'a> {
    program: &'a Program<'a>,
    section: &'a Units<'a>,
    /// That of `section`, unless the entries lie in a split file.
    dwarf: Arc<Dwarf<'a>>,
    inner: gimli::Unit<Slice<'a>>,
    scopes: OnceLock<Result<ScopeTable>>,
}

impl<'a> Unit<'a> {
    fn gimli(&self) -> gimli::UnitRef<'_, Slice<'a>> {
        self.inner.unit_ref(&self.dwarf)
    }

    fn root(&'a self) -> Result<Entry<'a>> {
        Entry::at(self, self.inner.root_offset())
    }
}

/// The DWARF of one image. Threads may share it.
pub(crate) struct Program<'a> {
    info: &'a DebugInfo,
    main: Units<'a>,
    /// DWARF 4's `.debug_types`.
    types: Units<'a>,
    /// What dwz moved to a file of its own.
    supplement: Option<Units<'a>>,
}

impl<'a> Program<'a> {
    /// `None` for an image without DWARF.
    pub fn of(image: &'a Image) -> Result<Option<Program<'a>>> {
        let Some(info) = image.debug_info() else {
            return Ok(None);
        };
        let program = Program::read_headers(info);
        // Sections are unpacked when they are first read, so their damage shows only now.
        let cause = match (info.damage(), program) {
            (None, Ok(program)) => return Ok(Some(program)),
            (None, Err(cause)) => Error::Dwarf(cause).to_string(),
            (Some(damage), _) => damage.to_string(),
        };
        Err(Error::DamagedDebugInfo {
            image: image.title(),
            cause,
        })
    }

    fn read_headers(info: &'a DebugInfo) -> gimli::Result<Program<'a>> {
        let dwarf = Arc::new(info.gimli());
        let supplement = match &dwarf.sup {
            Some(other) => Some(Units::new(other.clone(), other.units())?),
            None => None,
        };
        let mut passed = Passed::new(info);
        let headers = dwarf.units().inspect(|header| {
            if let Ok(header) = header {
                passed.move_to(header.offset().0);
            }
        });
        Ok(Program {
            info,
            supplement,
            types: Units::new(dwarf.clone(), dwarf.type_units())?,
            main: Units::new(dwarf.clone(), headers)?,
        })
    }

    fn unit(&'a self, section: &'a Units<'a>, lazy: &'a LazyUnit<'a>) -> Result<&'a Unit<'a>> {
        let unit = lazy.unit.get_or_init(|| self.parse_unit(section, lazy));
        unit.as_deref().map_err(Clone::clone)
    }

    fn parse_unit(
        &'a self,
        section: &'a Units<'a>,
        lazy: &'a LazyUnit<'a>,
    ) -> Result<Box<Unit<'a>>> {
        let mut dwarf = section.dwarf.clone();
        let mut inner = dwarf.unit(lazy.header)?;

        let split_file = lazy
            .split_file
            .get_or_init(|| self.info.split_file(&dwarf, &inner));
        if let Some(file) = split_file
            && let Some((split_dwarf, split_unit)) = file.unit(&dwarf, &inner)
        {
            // The line table stays with the skeleton.
            inner = gimli::Unit {
                line_program: inner.line_program,
                comp_dir: inner.comp_dir,
                ..split_unit
            };
            dwarf = split_dwarf.into();
        }
        Ok(Box::new(Unit {
            program: self,
            section,
            dwarf,
            inner,
            scopes: OnceLock::new(),
        }))
    }

    /// The functions and blocks around an address. `None` for code that DWARF does not describe.
    pub fn scopes_at(&'a self, address: u64) -> Result<Option<ScopeChain<'a>>> {
        for offset in self.info.units_at(LinkAddress(address)) {
            if let Some(lazy) = self.main.containing(offset)
                && let Some(scopes) = self.unit(&self.main, lazy)?.scopes_at(address)?
            {
                return Ok(Some(scopes));
            }
        }
        Ok(None)
    }
}
