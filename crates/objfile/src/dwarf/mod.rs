//! Source lines and inlined frames.
//!
//! Only what an address leads to is read: its unit's line table and list of functions, and one
//! function's inlined calls. What is kept holds offsets, not references, so gimli's view of the
//! file is rebuilt for each question.

mod abbreviations;
mod budget;
mod extent;
mod functions;
mod layout;
mod lines;
mod names;
mod parents;
mod ranges;
mod relocate;
mod sections;
mod split;
mod units;
mod variables;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base::file::Bytes;
use base::{BuildId, Endian, LinkAddress};

use gimli::{DebugInfoOffset, RunTimeEndian};

pub use gimli;
pub use lines::{SourceFile, join as join_path};
pub use split::{Skeleton, SplitFile};
pub use variables::Field;

use crate::elf::Elf;
use crate::{Binding, Error, SourceFrame, SymbolTable, SymbolTableBuilder};
use functions::Functions;
use lines::{LineTable, Place};
use names::NameReader;
use sections::{Kind, Sections, Wanted};
use units::{SplitUnit, Unit, Units};

pub type Slice<'a> = gimli::EndianSlice<'a, RunTimeEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type UnitRef<'u, 'a> = gimli::UnitRef<'u, Slice<'a>>;
type FindSplitFile = dyn Fn(&Skeleton) -> Option<SplitFile> + Send + Sync;

/// For a smaller unit, giving back its pages is not worth a system call.
const LARGE_UNIT: usize = 128 << 10;

/// The file that holds the entries of a unit.
#[derive(Clone, Copy)]
enum Holder {
    Main,
    /// The one that dwz made of what several debug files share.
    Supplement,
    Split,
}

/// The DWARF of one file. Any number of threads may ask at once.
///
/// A question never fails: damage costs the answers that depend on it, and [`DebugInfo::damage`]
/// reports it afterwards.
pub struct DebugInfo {
    sections: Sections,
    units: Units,
    supplement: Option<Sections>,
    supplement_units: Units,
    find_split_file: Option<Box<FindSplitFile>>,
    variables: OnceLock<Vec<variables::Variable>>,
    damage: OnceLock<gimli::Error>,
}

impl DebugInfo {
    /// `None` for a file without DWARF. Nothing is read yet.
    pub fn new(elf: Elf) -> Option<DebugInfo> {
        DebugInfo::of_kind(elf, Kind::Linked)
    }

    /// For a relocatable file, given the address of each section by its index. Code at address 0
    /// counts as discarded.
    pub fn relocated(elf: Elf, section_addresses: Vec<u64>) -> Option<DebugInfo> {
        DebugInfo::of_kind(elf, Kind::Relocatable(section_addresses))
    }

    fn of_kind(elf: Elf, kind: Kind) -> Option<DebugInfo> {
        if !elf.has_dwarf() {
            return None;
        }
        Some(DebugInfo {
            sections: Sections::new(elf, kind),
            units: Units::default(),
            supplement: None,
            supplement_units: Units::default(),
            find_split_file: None,
            variables: OnceLock::new(),
            damage: OnceLock::new(),
        })
    }

    pub fn elf(&self) -> &Elf {
        &self.sections.elf
    }

    /// The path and the id of the file into which dwz moved what this one shares with others.
    pub fn supplement_link(&self) -> Option<(Bytes, Option<BuildId>)> {
        // DWARF 5 has a version and a flag before the path, and the id's length after it.
        let (link, path_start, before_id) = match self.elf().data_of(".gnu_debugaltlink") {
            Ok(Some(link)) => (link, 0, 0),
            _ => (self.elf().data_of(".debug_sup").ok()??, 3, 1),
        };
        let path_end = path_start + memchr::memchr(0, link.get(path_start..)?)?;
        let id = link.get(path_end + 1 + before_id..)?;
        Some((link.slice(path_start..path_end)?, BuildId::new(id)))
    }

    pub fn with_supplement(self, elf: Elf) -> DebugInfo {
        DebugInfo {
            supplement: Some(Sections::new(elf, Kind::Linked)),
            ..self
        }
    }

    /// `find` is asked once for each split unit that is hit. Without its file, a unit has lines but
    /// no functions.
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

    /// For a reader that has passed over this part of `.debug_info`, and will need little of it
    /// again. Where it is mapped, it stops counting as memory.
    pub fn release(&self, range: Range<usize>) {
        self.sections.release(gimli::SectionId::DebugInfo, range);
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
    pub fn damage(&self) -> Option<Error> {
        if self.units.budget.is_spent() || self.supplement_units.budget.is_spent() {
            return Some(Error::DwarfTooComplex);
        }
        let mut files = [&self.sections].into_iter().chain(&self.supplement);
        if let Some(error) = files.find_map(Sections::damage) {
            return Some(error.clone());
        }
        self.damage.get().copied().map(Error::DamagedDwarf)
    }

    /// Innermost first; the last is the function that was really called. Empty for code without
    /// debug information.
    pub fn frames(&self, address: LinkAddress) -> Vec<SourceFrame> {
        self.find_frames(address, Wanted::Lines)
    }

    /// As [`DebugInfo::frames`] without files and lines, whose rows are then not even read.
    pub fn inlined_calls(&self, address: LinkAddress) -> Vec<SourceFrame> {
        self.find_frames(address, Wanted::Calls)
    }

    fn find_frames(&self, LinkAddress(address): LinkAddress, wanted: Wanted) -> Vec<SourceFrame> {
        if self.units.budget.is_spent() {
            return Vec::new();
        }
        let dwarf = self.dwarf(wanted);
        for offset in self.units.at_address(&dwarf, address) {
            if let Some(unit) = self.note(self.units.containing(&dwarf, offset))
                && let Some(frames) = self.note(self.frames_in(&dwarf, &unit, address, wanted))
                && !frames.is_empty()
            {
                return frames;
            }
        }
        Vec::new()
    }

    /// The files that the code around `address` was compiled from.
    pub fn source_files(&self, LinkAddress(address): LinkAddress) -> Vec<SourceFile> {
        let dwarf = self.dwarf(Wanted::Lines);
        let Some(offset) = self.units.at_address(&dwarf, address).next() else {
            return Vec::new();
        };
        let Some(unit) = self.note(self.units.containing(&dwarf, offset)) else {
            return Vec::new();
        };
        self.lines(&dwarf, &unit).files().cloned().collect()
    }

    /// The functions of all units, for a file that has lost its symbols. This reads every entry.
    pub fn symbol_table(&self) -> SymbolTable {
        let dwarf = self.dwarf(Wanted::Calls);
        let mut builder = SymbolTableBuilder::default();
        for header in dwarf.units().map_while(Result::ok) {
            if self.units.budget.is_spent() {
                break;
            }
            if let Some(unit) = self.note(self.units.containing(&dwarf, header.offset().0)) {
                let added = self.with_entries(&dwarf, &unit, |entries| {
                    self.add_functions(entries, &mut builder)
                });
                self.note(added);
            }
        }
        builder.finish()
    }

    fn add_functions(&self, entries: &Entries, builder: &mut SymbolTableBuilder) {
        let mut meter = entries.names.budget.meter(entries.names.entries.dwarf);
        for (range, function) in entries.functions.pieces() {
            let Some(Some(name)) = self.note(entries.names.function_name(function.entry)) else {
                continue;
            };
            if meter.spend(name.text.len()).is_err() {
                return;
            }
            builder.push(
                range.start,
                range.end - range.start,
                u64::MAX,
                Binding::Global,
                &name.text,
            );
        }
    }

    /// `None` for a split unit, which stands alone.
    fn units_of(&self, holder: Holder) -> Option<&Units> {
        match holder {
            Holder::Main => Some(&self.units),
            Holder::Supplement => Some(&self.supplement_units),
            Holder::Split => None,
        }
    }

    /// The file with this `index` in the line table of `unit`. A split unit has that of its
    /// skeleton.
    fn declaration_path(&self, holder: Holder, unit: &Unit, index: u64) -> Option<Arc<[u8]>> {
        let paths = unit.declaration_paths.get_or_init(|| {
            self.note(self.read_declaration_paths(holder, unit))
                .unwrap_or_default()
        });
        paths.get(usize::try_from(index).ok()?)?.clone()
    }

    fn read_declaration_paths(
        &self,
        holder: Holder,
        unit: &Unit,
    ) -> gimli::Result<Vec<Option<Arc<[u8]>>>> {
        let main = self.dwarf(Wanted::Lines);
        let (dwarf, units) = match (holder, main.sup()) {
            (Holder::Supplement, Some(supplement)) => (supplement, &self.supplement_units),
            _ => (&main, &self.units),
        };
        lines::declaration_paths(
            parse_whole(dwarf, unit)?.unit_ref(dwarf),
            units.budget.meter(dwarf),
        )
    }

    fn dwarf(&self, wanted: Wanted) -> Dwarf<'_> {
        let mut dwarf = self.sections.dwarf(wanted);
        if let Some(supplement) = &self.supplement {
            dwarf.set_sup(supplement.dwarf(wanted));
        }
        dwarf
    }

    /// Keeps the first error for [`DebugInfo::damage`].
    fn note<T>(&self, result: gimli::Result<T>) -> Option<T> {
        if let Err(error) = result {
            self.damage.get_or_init(|| error);
        }
        result.ok()
    }

    fn lines<'u>(&self, dwarf: &Dwarf, unit: &'u Unit) -> &'u LineTable {
        unit.lines
            .get_or_init(|| self.note(self.parse_lines(dwarf, unit)).unwrap_or_default())
    }

    fn parse_lines(&self, dwarf: &Dwarf, unit: &Unit) -> gimli::Result<LineTable> {
        let whole = parse_whole(dwarf, unit)?;
        LineTable::parse(whole.unit_ref(dwarf), self.units.budget.meter(dwarf))
    }

    /// `None` unless `unit` is a skeleton whose file is found.
    fn split<'u>(&self, unit: &'u Unit) -> Option<&'u SplitUnit> {
        unit.root.dwo_id?;
        unit.split.get_or_init(|| self.load_split(unit)).as_ref()
    }

    fn load_split(&self, unit: &Unit) -> Option<SplitUnit> {
        let dwarf = &self.dwarf(Wanted::Lines);
        let skeleton = self.note(parse_whole(dwarf, unit))?;
        SplitUnit::new(self.split_file(dwarf, &skeleton)?, dwarf, &skeleton)
    }

    /// As [`DebugInfo::with_reader`], with the unit's functions.
    fn with_entries<T>(
        &self,
        dwarf: &Dwarf,
        unit: &Unit,
        read: impl FnOnce(&Entries) -> T,
    ) -> gimli::Result<T> {
        self.with_reader(dwarf, unit, |names| {
            let functions = unit.functions.get_or_init(|| {
                let meter = names.budget.meter(names.entries.dwarf);
                let parsed = Functions::parse(names.entries, meter);
                if unit.root.extent.len() >= LARGE_UNIT {
                    self.release(unit.root.extent.clone());
                }
                self.note(parsed).unwrap_or_default()
            });
            read(&Entries { names, functions })
        })
    }

    /// Calls `read` with the entries of `unit`, from whichever file holds them.
    fn with_reader<T>(
        &self,
        dwarf: &Dwarf,
        unit: &Unit,
        read: impl FnOnce(NameReader) -> T,
    ) -> gimli::Result<T> {
        let split = self.split(unit);
        let split_dwarf = split.and_then(|split| split.dwarf(dwarf));
        let (dwarf, root, budget, holder) = match (split, &split_dwarf) {
            (Some(split), Some(dwarf)) => (dwarf, &split.root, &split.budget, Holder::Split),
            _ => (dwarf, &unit.root, &self.units.budget, Holder::Main),
        };
        let entries = root.to_unit(dwarf)?;
        let entries = entries.unit_ref(dwarf);
        let names = NameReader {
            info: self,
            holder,
            unit,
            entries,
            budget,
            wants_declaration: false,
        };
        Ok(read(names))
    }

    fn frames_in(
        &self,
        dwarf: &Dwarf,
        unit: &Unit,
        address: u64,
        wanted: Wanted,
    ) -> gimli::Result<Vec<SourceFrame>> {
        let lines = match wanted {
            Wanted::Lines => Some(self.lines(dwarf, unit)),
            _ => None,
        };
        self.with_entries(dwarf, unit, |entries| {
            self.frames_at(entries, lines, address)
        })
    }

    fn frames_at(
        &self,
        entries: &Entries,
        lines: Option<&LineTable>,
        address: u64,
    ) -> Vec<SourceFrame> {
        let place = lines.and_then(|lines| lines.find(address));
        let Some(function) = entries.functions.find(address) else {
            return match place {
                Some(_) => vec![at_place(SourceFrame::default(), lines, place)],
                None => Vec::new(),
            };
        };
        let mut names = entries.names;
        let unit = names.entries;
        let calls = function.inlined_at(address, || {
            let parsed = function.parse_inlined(unit, entries.names.budget.meter(unit.dwarf));
            self.note(parsed).unwrap_or_default()
        });

        // Each function is at the line of the call that it makes.
        let mut frames = Vec::new();
        let mut entry = function.entry;
        for call in calls {
            frames.push(at_place(
                self.frame_of(names, entry),
                lines,
                Some(call.call_site),
            ));
            entry = call.entry;
            // The real function is told from its namesakes by its address; inlined ones are not.
            names.wants_declaration = true;
        }
        frames.push(at_place(self.frame_of(names, entry), lines, place));
        frames.reverse();
        frames
    }

    /// Without its place.
    fn frame_of(&self, names: NameReader, entry: usize) -> SourceFrame {
        match self.note(names.function_name(entry)).flatten() {
            Some(name) => SourceFrame {
                function: Some(name.text),
                declared: name.declared,
                ..SourceFrame::default()
            },
            None => SourceFrame::default(),
        }
    }
}

/// The entries of one unit, for the time of one question.
struct Entries<'s, 'a> {
    names: NameReader<'s, 'a>,
    functions: &'s Functions,
}

fn at_place(
    mut frame: SourceFrame,
    lines: Option<&LineTable>,
    place: Option<Place>,
) -> SourceFrame {
    if let (Some(lines), Some(place)) = (lines, place) {
        frame.file = lines.file(place.file).map(|file| file.path.clone());
        frame.line = (place.line != 0).then_some(place.line);
    }
    frame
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
