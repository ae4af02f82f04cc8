//! Split DWARF: units whose entries lie in a `.dwo` file, or in a `.dwp` package of those.

use std::sync::Arc;

use bstr::BString;
use gimli::{DwarfPackage, DwoId, SectionId};

use super::sections::{Kind, Sections, Wanted};

use super::{Dwarf, Slice, lines};
use crate::elf::Elf;

/// What the binary says of a unit that lies elsewhere.
#[derive(Debug)]
pub struct Skeleton {
    /// Where the compiler wrote the `.dwo` file.
    pub path: BString,
    pub id: u64,
}

impl Skeleton {
    pub(super) fn new(dwarf: &Dwarf, unit: &gimli::Unit<Slice>) -> Option<Skeleton> {
        let name = dwarf.attr_string(unit, unit.dwo_name().ok()??).ok()?;
        let path = lines::join(
            [unit.comp_dir, Some(name)]
                .iter()
                .flatten()
                .map(Slice::slice),
        );
        Some(Skeleton {
            path,
            id: unit.dwo_id?.0,
        })
    }
}

/// A `.dwo` or `.dwp` file.
#[derive(Clone)]
pub struct SplitFile(Arc<Sections>);

impl SplitFile {
    pub fn new(elf: Elf) -> SplitFile {
        SplitFile(Arc::new(Sections::new(elf, Kind::Split)))
    }

    /// Whether the file holds the unit with this id, which is a hash of its content.
    pub fn holds(&self, id: u64) -> bool {
        self.dwarf(DwoId(id), &Dwarf::default())
            .is_some_and(|dwarf| find_unit(&dwarf, DwoId(id)).is_some())
    }

    /// The unit that `skeleton`, a unit of `parent`, stands for, with the sections that it is read
    /// from.
    pub fn unit<'a>(
        &'a self,
        parent: &Dwarf<'a>,
        skeleton: &gimli::Unit<Slice<'a>>,
    ) -> Option<(Dwarf<'a>, gimli::Unit<Slice<'a>>)> {
        let dwarf = self.dwarf(skeleton.dwo_id?, parent)?;
        let mut unit = find_unit(&dwarf, skeleton.dwo_id?)?;
        unit.copy_relocated_attributes(skeleton);
        Some((dwarf, unit))
    }

    pub(super) fn dwarf<'a>(&'a self, id: DwoId, parent: &Dwarf<'a>) -> Option<Dwarf<'a>> {
        if self.section(SectionId::DebugCuIndex).is_empty() {
            let mut dwarf = self.0.dwarf(Wanted::Everything);
            dwarf.make_dwo(parent);
            return Some(dwarf);
        }
        let package = DwarfPackage::load(
            |id| Ok::<_, gimli::Error>(self.section(id)),
            self.section(SectionId::DebugTuIndex),
        );
        package.ok()?.find_cu(id, parent).ok()?
    }

    fn section(&self, id: SectionId) -> Slice<'_> {
        self.0.get(id, Wanted::Everything)
    }
}

fn find_unit<'a>(dwarf: &Dwarf<'a>, id: DwoId) -> Option<gimli::Unit<Slice<'a>>> {
    let mut units = dwarf
        .units()
        .map_while(Result::ok)
        .filter_map(|header| dwarf.unit(header).ok());
    units.find(|unit| unit.dwo_id == Some(id))
}
