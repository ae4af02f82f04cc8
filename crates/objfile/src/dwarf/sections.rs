//! The debug sections of one file, each unpacked and relocated when it is first needed.

use std::ops::Range;
use std::sync::OnceLock;

use base::file::Bytes;
use gimli::{EndianSlice, SectionId};

use super::{Dwarf, Slice, byte_order, relocate};
use crate::elf::Elf;
use crate::{Error, Result};

/// In the order of [`Wanted`].
const ALL: [SectionId; 17] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugCuIndex,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugTypes,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugFrame,
];

/// How many of the sections a question needs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Calls = 8,
    Lines = 10,
    Everything = ALL.len() as isize,
}

pub(super) enum Kind {
    Linked,
    /// With the address of each section, by its index.
    Relocatable(Vec<u64>),
    /// A `.dwo` or `.dwp` file.
    Split,
}

pub(super) struct Sections {
    pub elf: Elf,
    kind: Kind,
    loaded: [OnceLock<Result<Bytes>>; ALL.len()],
}

impl Sections {
    pub fn new(elf: Elf, kind: Kind) -> Sections {
        Sections {
            elf,
            kind,
            loaded: Default::default(),
        }
    }

    /// Empty for a section that is absent, damaged or not wanted.
    pub fn get(&self, id: SectionId, wanted: Wanted) -> Slice<'_> {
        let order = byte_order(self.elf.endian);
        let Some(index) = ALL[..wanted as usize].iter().position(|known| *known == id) else {
            return EndianSlice::new(&[], order);
        };
        let loaded = self.loaded[index].get_or_init(|| self.load(id));
        EndianSlice::new(loaded.as_deref().unwrap_or_default(), order)
    }

    /// See [`Bytes::release`].
    pub fn release(&self, id: SectionId, range: Range<usize>) {
        for (known, loaded) in ALL.iter().zip(&self.loaded) {
            if *known == id
                && let Some(Ok(bytes)) = loaded.get()
            {
                bytes.release(range.clone());
            }
        }
    }

    pub fn dwarf(&self, wanted: Wanted) -> Dwarf<'_> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.get(id, wanted)));
        dwarf
    }

    pub fn damage(&self) -> Option<&Error> {
        self.loaded
            .iter()
            .find_map(|section| section.get()?.as_ref().err())
    }

    fn load(&self, id: SectionId) -> Result<Bytes> {
        let name = if matches!(self.kind, Kind::Split) {
            id.dwo_name()
        } else {
            Some(id.name())
        };
        let Some(name) = name else {
            return Ok(Bytes::default());
        };
        let bytes = self.elf.data_of(name)?.unwrap_or_default();
        match (&self.kind, self.elf.section(name)) {
            (Kind::Relocatable(addresses), Some(section)) => {
                relocate::apply(&self.elf, section, bytes, addresses)
            }
            _ => Ok(bytes),
        }
    }
}
