//! Source lines and inlined frames.
//!
//! Only what an address leads to is read: its unit's line table and list of functions, and one function's inlined
//! calls. What is kept holds offsets, not references, so gimli's view of the file is rebuilt for each question.

mod abbreviations;
mod budget;
mod functions;
mod lines;
mod names;
mod ranges;
mod relocate;
mod sections;
mod split;
mod units;

use std::sync::OnceLock;

use base::file::Bytes;
use base::{BuildId, Endian, LinkAddress};
use bstr::BString;
use gimli::{DebugInfoOffset, RunTimeEndian};

pub use gimli;
pub use lines::{SourceFile, join as join_path};
pub use split::{Skeleton, SplitFile};

use crate::elf::Elf;
use functions::Functions;
use lines::LineTable;
use names::{Scope, function_name};
use sections::{Kind, Sections, Wanted};
use split::SplitUnit;
use units::{Unit, Units};

pub type Slice<'a> = gimli::EndianSlice<'a, RunTimeEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type UnitRef<'u, 'a> = gimli::UnitRef<'u, Slice<'a>>;
type FindSplitFile = dyn Fn(&Skeleton) -> Option<SplitFile> + Send + Sync;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    /// Still mangled.
    pub function: Option<BString>,
    pub file: Option<BString>,
    pub line: Option<u32>,
}

pub struct DebugInfo {
    sections: Sections,
    units: Units,
    supplement: Option<Sections>,
    supplement_units: Units,
    find_split_file: Option<Box<FindSplitFile>>,
    damage: OnceLock<gimli::Error>,
}

impl DebugInfo {
    /// `None` for a file without DWARF. Nothing is read yet.
    pub fn new(elf: Elf) -> Option<DebugInfo> {
        DebugInfo::of_kind(elf, Kind::Linked)
    }

    /// For a relocatable file, given the address of each section by its index. Code at address 0 counts as discarded.
    pub fn relocated(elf: Elf, section_addresses: Vec<u64>) -> Option<DebugInfo> {
        DebugInfo::of_kind(elf, Kind::Relocatable(section_addresses))
    }

    fn of_kind(elf: Elf, kind: Kind) -> Option<DebugInfo> {
        elf.has_dwarf().then(|| DebugInfo {
            sections: Sections::new(elf, kind),
            units: Units::default(),
            supplement: None,
            supplement_units: Units::default(),
            find_split_file: None,
            damage: OnceLock::new(),
        })
    }

    pub fn elf(&self) -> &Elf {
        &self.sections.elf
    }

    /// The path and the id of the file into which dwz moved what this one shares with others.
    pub fn supplement_link(&self) -> Option<(Bytes, Option<BuildId>)> {
        let section = |name| self.elf().data_of(name).ok().flatten();
        let (link, start, id_gap) = section(".gnu_debugaltlink")
            .map(|link| (link, 0, 1))
            .or(section(".debug_sup").map(|link| (link, 3, 2)))?;
        let end = start + memchr::memchr(0, link.get(start..)?)?;
        Some((
            link.slice(start..end)?,
            BuildId::new(link.get(end + id_gap..)?),
        ))
    }

    pub fn with_supplement(self, elf: Elf) -> DebugInfo {
        DebugInfo {
            supplement: Some(Sections::new(elf, Kind::Linked)),
            ..self
        }
    }

    /// `find` is asked once for each split unit that is hit. Without its file, a unit has lines but no functions.
    pub fn with_split_files(
        self,
        find: impl Fn(&Skeleton) -> Option<SplitFile> + Send + Sync + 'static,
    ) -> DebugInfo {
        DebugInfo {
            find_split_file: Some(Box::new(find)),
            ..self
        }
    }

    /// The whole of the file, for readers of types and variables.
    pub fn gimli(&self) -> Dwarf<'_> {
        self.dwarf(Wanted::Everything)
    }

    /// `.debug_frame`, relocated.
    pub fn debug_frame(&self) -> Slice<'_> {
        self.sections
            .get(gimli::SectionId::DebugFrame, Wanted::Everything)
    }

    /// The file that holds the entries of `unit`, if that is a skeleton.
    pub fn split_file(&self, dwarf: &Dwarf, unit: &gimli::Unit<Slice>) -> Option<SplitFile> {
        self.find_split_file.as_ref()?(&Skeleton::new(dwarf, unit)?)
    }

    /// Where in `.debug_info` the units start that claim `address`.
    pub fn units_at(&self, LinkAddress(address): LinkAddress) -> Vec<usize> {
        let dwarf = self.dwarf(Wanted::Calls);
        self.units.at_address(&dwarf, address).collect()
    }

    /// The first fault that a question ran into.
    pub fn damage(&self) -> Option<String> {
        if self.units.budget.is_spent() || self.supplement_units.budget.is_spent() {
            return Some(
                "DWARF that nests over 1,024 inlined calls, or repeats itself far beyond its size"
                    .into(),
            );
        }
        let in_sections = self
            .sections
            .damage()
            .or_else(|| self.supplement.as_ref()?.damage());
        in_sections
            .map(ToString::to_string)
            .or_else(|| Some(format!("damaged DWARF ({})", self.damage.get()?)))
    }

    /// Innermost first; the last is the function that was really called. Empty for code without debug information.
    pub fn frames(&self, address: LinkAddress) -> Vec<SourceFrame> {
        self.find_frames(address, Wanted::Lines)
    }

    /// As [`DebugInfo::frames`] without files and lines, whose tables are then not even unpacked.
    pub fn inlined_calls(&self, address: LinkAddress) -> Vec<SourceFrame> {
        self.find_frames(address, Wanted::Calls)
    }

    fn find_frames(&self, LinkAddress(address): LinkAddress, wanted: Wanted) -> Vec<SourceFrame> {
        if self.units.budget.is_spent() {
            return Vec::new();
        }
        let dwarf = self.dwarf(wanted);
        let mut found = self.units.at_address(&dwarf, address).filter_map(|offset| {
            let unit = self.note(self.units.containing(&dwarf, offset))?;
            self.note(self.frames_in(&dwarf, &unit, address, wanted))
        });
        found.find(|frames| !frames.is_empty()).unwrap_or_default()
    }

    /// The files that the code around `address` was compiled from.
    pub fn source_files(&self, LinkAddress(address): LinkAddress) -> Vec<SourceFile> {
        let dwarf = self.dwarf(Wanted::Lines);
        let offset = self.units.at_address(&dwarf, address).next();
        let unit = offset.and_then(|offset| self.note(self.units.containing(&dwarf, offset)));
        unit.map(|unit| self.lines(&dwarf, &unit).files().cloned().collect())
            .unwrap_or_default()
    }

    fn dwarf(&self, wanted: Wanted) -> Dwarf<'_> {
        let mut dwarf = self.sections.dwarf(wanted);
        if let Some(supplement) = &self.supplement {
            dwarf.set_sup(supplement.dwarf(wanted));
        }
        dwarf
    }

    fn note<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result.map_err(|error| self.damage.set(error)).ok()
    }

    fn lines<'u>(&self, dwarf: &Dwarf, unit: &'u Unit) -> &'u LineTable {
        let parse = || {
            LineTable::parse(
                parse_whole(dwarf, unit)?.unit_ref(dwarf),
                self.units.budget.tab(dwarf),
            )
        };
        unit.lines
            .get_or_init(|| self.note(parse()).unwrap_or_default())
    }

    fn split<'u>(&self, unit: &'u Unit) -> Option<&'u SplitUnit> {
        unit.root.dwo_id?;
        let load = || {
            let dwarf = &self.dwarf(Wanted::Lines);
            let skeleton = self.note(parse_whole(dwarf, unit))?;
            SplitUnit::new(self.split_file(dwarf, &skeleton)?, dwarf, &skeleton)
        };
        unit.split.get_or_init(load).as_ref()
    }

    fn frames_in(
        &self,
        dwarf: &Dwarf,
        unit: &Unit,
        address: u64,
        wanted: Wanted,
    ) -> gimli::Result<Vec<SourceFrame>> {
        let lines = (wanted == Wanted::Lines).then(|| self.lines(dwarf, unit));
        let split = self
            .split(unit)
            .and_then(|split| Some((split.dwarf(dwarf)?, split)));
        let (dwarf, root, budget) = match &split {
            Some((dwarf, split)) => (dwarf, &split.root, &split.budget),
            None => (dwarf, &unit.root, &self.units.budget),
        };
        let scope = Scope {
            own: split.is_none().then_some(&self.units),
            supplement: &self.supplement_units,
        };
        let entries = root.revive(dwarf)?;
        let entries = entries.unit_ref(dwarf);
        let frame = |entry: Option<usize>, place: Option<(u32, u32)>| SourceFrame {
            function: entry
                .and_then(|entry| self.note(function_name(scope, entries, entry))?)
                .map(BString::from),
            file: place
                .and_then(|(file, _)| lines?.file(file))
                .map(|file| file.path.clone()),
            line: place
                .map(|(_, line)| line)
                .filter(|line| *line != 0 && lines.is_some()),
        };

        let place = lines.and_then(|lines| lines.find(address));
        let functions = unit.functions.get_or_init(|| {
            self.note(Functions::parse(entries, budget.tab(dwarf)))
                .unwrap_or_default()
        });
        let Some(function) = functions.find(address) else {
            return Ok(place
                .map(|place| frame(None, Some(place)))
                .into_iter()
                .collect());
        };
        // Each function is at the line of the call that it makes.
        let (mut frames, mut entry) = (Vec::new(), function.entry);
        let parse = || {
            self.note(function.parse_inlined(entries, budget.tab(dwarf)))
                .unwrap_or_default()
        };
        for call in function.inlined_at(address, parse) {
            frames.push(frame(Some(entry), Some((call.call_file, call.call_line))));
            entry = call.entry;
        }
        frames.push(frame(Some(entry), place));
        frames.reverse();
        Ok(frames)
    }
}

/// The unit with its names and the header of its line program.
fn parse_whole<'a>(dwarf: &Dwarf<'a>, unit: &Unit) -> gimli::Result<gimli::Unit<Slice<'a>>> {
    let header = dwarf.unit_header(DebugInfoOffset(unit.root.extent.start))?;
    gimli::Unit::new_with_abbreviations(dwarf, header, unit.root.abbreviations.clone())
}

pub fn byte_order(endian: Endian) -> RunTimeEndian {
    match endian {
        Endian::Little => RunTimeEndian::Little,
        Endian::Big => RunTimeEndian::Big,
    }
}
