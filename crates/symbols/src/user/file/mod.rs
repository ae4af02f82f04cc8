//! A mapped binary. Its names, lines, code and unwind tables may come from different files, each
//! found when it is needed.

mod binary;
mod debug_file;
mod go;
mod identify;
mod names;
mod notes;
mod place;
mod plain;
mod split_dwarf;
mod zip;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use base::{BuildId, Diagnostic, FileOffset, LinkAddress, MachineId, RuntimeAddress};
use bstr::BString;
use names::{Names, is_thumb};
use objfile::dwarf::DebugInfo;
use objfile::elf::{Elf, SHF_ALLOC, SHF_EXECINSTR};
use objfile::go::GoTable;
use objfile::unwind::{Rule, UnwindTables};
use objfile::{SourceFrame, Symbol};

use super::versions::MappedVersion;
use crate::archived::ArchivedFile;
use crate::captured::CapturedFile;
use crate::code::{Code, Function, Position};
use crate::context::Context;
use crate::embedded::EmbeddedObject;
use crate::gate::{Found, Gate, Log};
use crate::identity::{CodeMap, Original, PAGE_SIZES, Version};
use crate::map::MapInfo;
use crate::object::{Contents, NoRule, ObjectKind};
use crate::trail::{Candidate, Need, Trail};

/// A search that is made once, and shown in the trail of each need that depends on it.
struct Search {
    found: Option<Found>,
    tried: Vec<Candidate>,
}

#[derive(Default)]
struct FileLog {
    candidates: Log,
    /// Why inlined frames are missing although there are lines.
    losses: Mutex<BTreeSet<String>>,
    /// The debug files in use that were not found by a build id.
    by_name: Mutex<BTreeMap<ArchivedFile, PathBuf>>,
}

impl FileLog {
    fn note_debug_file(&self, name: ArchivedFile, path: PathBuf) {
        self.by_name
            .lock()
            .expect("no panic under the lock")
            .insert(name, path);
    }

    fn note_loss(&self, reason: String) {
        self.losses
            .lock()
            .expect("no panic under the lock")
            .insert(reason);
    }
}

pub(super) struct FileObject {
    context: Arc<Context>,
    kind: ObjectKind,
    machine: MachineId,
    path: BString,
    /// The one in its map, as opposed to the one in the recording's table.
    mapped_build_id: Option<BuildId>,
    inode: Option<u64>,
    /// The first process that mapped it, and where.
    pid: i32,
    mapped: Range<RuntimeAddress>,
    /// The first map of its code.
    code_map: OnceLock<CodeMap>,
    version: Version,
    captured: Option<Arc<CapturedFile>>,
    /// The names that the recording has for it, which can refute a file.
    embedded: Option<Arc<EmbeddedObject>>,
    /// Where it starts in the mapped file: 0, unless that is a zip file.
    member_offset: u64,
    is_assumed_copied: AtomicBool,
    log: Arc<FileLog>,

    binary: OnceLock<Search>,
    zip: OnceLock<Option<zip::Zip>>,
    plain: OnceLock<Option<plain::PlainFile>>,
    local_debug_file: OnceLock<Search>,
    downloaded_debug_file: OnceLock<Search>,
    names: OnceLock<Option<Names>>,
    go_table: OnceLock<Option<GoTable>>,
    debug_info: OnceLock<Option<DebugInfo>>,
    own_tables: OnceLock<Option<UnwindTables>>,
    debug_tables: OnceLock<Option<UnwindTables>>,
}

impl FileObject {
    pub fn new(context: Arc<Context>, kind: ObjectKind, path: &[u8], map: &MapInfo) -> FileObject {
        FileObject {
            context,
            kind,
            machine: map.machine,
            path: path.into(),
            mapped_build_id: map.build_id,
            inode: map.inode_number(),
            pid: map.pid,
            mapped: map.start..map.end(),
            code_map: OnceLock::new(),
            version: Version::Unchecked,
            captured: None,
            embedded: None,
            member_offset: 0,
            is_assumed_copied: AtomicBool::new(false),
            log: Arc::default(),
            zip: OnceLock::new(),
            plain: OnceLock::new(),
            binary: OnceLock::new(),
            local_debug_file: OnceLock::new(),
            downloaded_debug_file: OnceLock::new(),
            names: OnceLock::new(),
            go_table: OnceLock::new(),
            debug_info: OnceLock::new(),
            own_tables: OnceLock::new(),
            debug_tables: OnceLock::new(),
        }
    }

    pub fn of_version(
        self,
        mapped: MappedVersion,
        embedded: Option<Arc<EmbeddedObject>>,
    ) -> FileObject {
        let mut mapped_build_id = self.mapped_build_id;
        if mapped.is_id_reused {
            mapped_build_id = None;
        }
        FileObject {
            mapped_build_id,
            version: mapped.version,
            captured: mapped.captured,
            embedded,
            ..self
        }
    }

    /// Takes each of its maps.
    pub fn see_map(&self, map: &MapInfo) {
        if map.executable {
            // Old kernels give the vDSO's address as its offset.
            let offset = if self.kind == ObjectKind::Vdso {
                0
            } else {
                map.offset
            };
            self.code_map.get_or_init(|| CodeMap {
                offset,
                ..CodeMap::of(map)
            });
        }
    }

    pub fn code_map(&self) -> Option<&CodeMap> {
        self.code_map.get()
    }

    fn gate(&self, need: Need, build_id: Option<BuildId>) -> Gate<'_> {
        self.context.gate(&self.log.candidates, need, build_id)
    }

    fn search(&self, id: Option<BuildId>, find: fn(&FileObject, Gate) -> Option<Found>) -> Search {
        let log = Log::default();
        let found = find(self, self.context.gate(&log, Need::Names, id));
        Search {
            found,
            tried: log.candidates(),
        }
    }

    /// Enters a search into the trail, and gives what it found.
    fn use_for<'a>(&self, need: Need, search: &'a Search) -> Option<&'a Found> {
        for candidate in &search.tried {
            self.log.candidates.push(Candidate {
                need,
                ..candidate.clone()
            });
        }
        search.found.as_ref()
    }

    fn binary_search(&self) -> &Search {
        self.binary
            .get_or_init(|| self.search(self.build_id(), FileObject::find_binary))
    }

    /// Leaves no trace in the trail, and is cheap enough for every lookup.
    fn binary(&self) -> Option<&Found> {
        self.binary_search().found.as_ref()
    }

    fn binary_for(&self, need: Need) -> Option<&Found> {
        self.use_for(need, self.binary_search())
    }

    /// A debug file must match the binary even where the recording has no build id.
    fn id_of_debug_file(&self) -> Option<BuildId> {
        match self.binary() {
            Some(binary) => binary.elf.build_id(),
            None => self.build_id(),
        }
    }

    fn local_debug_file_for(&self, need: Need) -> Option<&Found> {
        let search = self
            .local_debug_file
            .get_or_init(|| self.search(self.id_of_debug_file(), FileObject::find_debug_file));
        self.use_for(need, search)
    }

    fn downloaded_debug_file_for(&self, need: Need) -> Option<&Found> {
        let search = self
            .downloaded_debug_file
            .get_or_init(|| self.search(self.id_of_debug_file(), FileObject::download_debug_file));
        self.use_for(need, search)
    }

    fn names(&self) -> Option<&Names> {
        self.names.get_or_init(|| self.load_names()).as_ref()
    }

    /// The file that holds the DWARF.
    fn find_dwarf(&self) -> Option<&Found> {
        // A binary without DWARF is no candidate, but why there is no binary belongs in the trail.
        if self.binary().is_none_or(|binary| binary.elf.has_dwarf())
            && let Some(binary) = self.binary_for(Need::Lines)
        {
            return Some(binary);
        }
        self.local_debug_file_for(Need::Lines)
            .filter(|found| found.elf.has_dwarf())
            .or_else(|| self.downloaded_debug_file_for(Need::Lines))
    }

    fn load_tables(&self, found: &Found) -> Option<UnwindTables> {
        match UnwindTables::new(&found.elf) {
            Ok(tables) => Some(tables),
            Err(error) => {
                self.gate(Need::Unwinding, None)
                    .refuse(found.source, &found.path, error.into());
                None
            }
        }
    }

    fn own_tables(&self) -> Option<&UnwindTables> {
        self.own_tables
            .get_or_init(|| self.load_tables(self.binary_for(Need::Unwinding)?))
            .as_ref()
    }

    fn debug_tables(&self) -> Option<&UnwindTables> {
        let tables = self.debug_tables.get_or_init(|| {
            let local = self.local_debug_file_for(Need::Unwinding);
            self.load_tables(local.or_else(|| self.downloaded_debug_file_for(Need::Unwinding))?)
        });
        tables.as_ref()
    }

    fn rule_at(&self, position: Position) -> Option<Rule> {
        let own = self.own_tables();
        let address = self.link_address(position)?;
        own.and_then(|own| own.exact_rule_at(address))
            .or_else(|| self.debug_tables()?.exact_rule_at(address))
            .or_else(|| self.go_table()?.rule_at(address))
            .or_else(|| own?.coarse_rule_at(address))
    }

    /// Link address minus position. A debug file has lost its offsets, but it still places the
    /// code if the map is its one segment of code.
    fn shift_without_binary(&self) -> Option<u64> {
        let mut code = self
            .names()?
            .elf
            .segments
            .iter()
            .filter(|segment| segment.is_code());
        let segment = code.next()?;
        if code.next().is_some() {
            return None;
        }
        let end = segment.address.checked_add(segment.memory_size)?;
        let map = self.code_map()?;
        for page in PAGE_SIZES {
            let first_page = segment.address & !(page - 1);
            if end.checked_next_multiple_of(page)? - first_page == map.len {
                return Some(first_page.wrapping_sub(map.offset));
            }
        }
        None
    }

    fn function<'a>(&self, symbol: Symbol<'a>) -> Option<Function<'a>> {
        let start = match self.binary() {
            Some(binary) => binary
                .elf
                .offset_of(LinkAddress(symbol.start))?
                .0
                .wrapping_add(self.member_offset),
            None => symbol.start.wrapping_sub(self.shift_without_binary()?),
        };
        Some(Function {
            start: Position(start),
            size: symbol.size,
            name: symbol.name,
        })
    }
}

fn has_code_at(elf: &Elf, offset: u64) -> bool {
    let mut code = elf.segments.iter().filter(|segment| segment.is_code());
    code.any(|segment| offset.wrapping_sub(segment.offset) < segment.file_size)
}

impl Contents for FileObject {
    fn trail(&self) -> Trail {
        self.log.candidates.trail(self.remedy())
    }

    fn build_id(&self) -> Option<BuildId> {
        // The table has one id for a path, which is that of its last file.
        if self.mapped_build_id.is_some() || self.version == Version::Overwritten {
            return self.mapped_build_id;
        }
        self.context.listed_build_id(self.machine, &self.path)
    }

    fn original(&self) -> Option<Original> {
        let Some(Found { elf, source, path }) = self.binary() else {
            return self.original_zip();
        };
        Some(Original {
            bytes: elf.bytes().clone(),
            path: path.clone(),
            source: *source,
            build_id: elf.build_id(),
        })
    }

    fn debug_files_by_name(&self) -> Vec<(ArchivedFile, PathBuf)> {
        let by_name = self.log.by_name.lock().expect("no panic under the lock");
        Vec::from_iter(by_name.clone())
    }

    fn member_at(&self, position: Position) -> Option<&dyn Contents> {
        Some(self.zip_member_at(position)?)
    }

    fn is_data_at(&self, position: Position) -> bool {
        let Some(binary) = self.binary() else {
            return false;
        };
        let Some(LinkAddress(address)) = self.link_address(position) else {
            return false;
        };
        let mut sections = binary.elf.sections.iter();
        sections.any(|section| {
            section.flags & (SHF_ALLOC | SHF_EXECINSTR) == SHF_ALLOC
                && section.has_bytes()
                && address.wrapping_sub(section.address) < section.size
        })
    }

    fn note_assumed_copy(&self) {
        self.is_assumed_copied.store(true, Ordering::Relaxed);
    }

    fn function_at(&self, position: Position, _: u64) -> Option<Function<'_>> {
        let symbols = &self.names()?.symbols;
        let LinkAddress(address) = self.link_address(position)?;
        self.function(symbols.find(address, || self.own_tables())?)
    }

    fn symbol_at(&self, LinkAddress(address): LinkAddress) -> Option<Symbol<'_>> {
        self.names()?.symbols.find(address, || None)
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let Some(names) = self.names() else {
            return self.functions_of_zip_members();
        };
        names
            .symbols
            .all(|| self.own_tables())
            .into_iter()
            .filter_map(|symbol| self.function(symbol))
            .collect()
    }

    fn unnamed_function_at(&self, position: Position) -> Option<Range<Position>> {
        let address = self.link_address(position)?;
        let function = self.own_tables()?.function_at(address)?;
        let start = position.0.checked_sub(address.0 - function.start.0)?;
        let end = position.0.saturating_add(function.end.0 - address.0);
        Some(Position(start)..Position(end))
    }

    fn link_address(&self, Position(offset): Position) -> Option<LinkAddress> {
        match self.binary() {
            Some(binary) => binary
                .elf
                .address_of(FileOffset(offset.wrapping_sub(self.member_offset))),
            None => Some(LinkAddress(
                offset.wrapping_add(self.shift_without_binary()?),
            )),
        }
    }

    fn lines_at(&self, position: Position) -> Option<(&DebugInfo, LinkAddress)> {
        Some((self.debug_info()?, self.link_address(position)?))
    }

    fn source_frames(&self, position: Position, _: Option<u64>) -> Vec<SourceFrame> {
        self.frames_from_dwarf_or_go(position, DebugInfo::frames)
    }

    fn inlined_calls(&self, position: Position) -> Vec<SourceFrame> {
        self.frames_from_dwarf_or_go(position, DebugInfo::inlined_calls)
    }

    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        if let Some(plain) = self.plain_file() {
            return plain.code(range, self.context.recorded.arch);
        }
        let Found { elf, source, path } = self.binary_for(Need::Code)?;
        let address = self.link_address(range.start)?;
        Some(Code {
            bytes: elf.bytes_at(address, range.end.0.checked_sub(range.start.0)?)?,
            address,
            arch: elf.arch(),
            endian: elf.endian,
            thumb: elf.word_size == 4 && is_thumb(self.symbol_elf().unwrap_or(elf), address.0),
            source: *source,
            path: path.clone(),
            may_be_patched: false,
            references: Vec::new(),
        })
    }

    fn unwind_rule(&self, position: Position, _: u64) -> Result<Rule, NoRule> {
        if self.kind == ObjectKind::Anonymous {
            return Err(NoRule::NotCode);
        }
        match self.binary() {
            Some(binary)
                if !has_code_at(&binary.elf, position.0.wrapping_sub(self.member_offset)) =>
            {
                Err(NoRule::NotCode)
            }
            Some(_) => self.rule_at(position).ok_or(NoRule::NoTable),
            None => self.rule_at(position).ok_or(NoRule::NoBinary),
        }
    }

    fn elf(&self) -> Option<&Elf> {
        Some(&self.binary_for(Need::Code)?.elf)
    }

    fn symbol_elf(&self) -> Option<&Elf> {
        Some(&self.names()?.elf)
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info
            .get_or_init(|| self.assemble_debug_info(self.find_dwarf()?))
            .as_ref()
    }

    fn remedy_with_package(&self) -> Option<String> {
        if !self.names()?.stripped {
            return None;
        }
        Some(self.remedy_when_stripped(&self.debug_package()?))
    }

    fn side_notes(&self, name: &str, trail: &Trail) -> Vec<Diagnostic> {
        let mut notes = self.unused_debug_files(name, trail);
        notes.extend(self.lost_lines(name));
        notes.extend(self.doubts(name, trail));
        for member in self.opened_zip_members() {
            notes.extend(member.lost_lines(name));
        }
        notes
    }

    fn doubts(&self, name: &str, trail: &Trail) -> Vec<Diagnostic> {
        let mut notes = Vec::new();
        notes.extend(self.assumed_copy(name));
        notes.extend(notes::touched_since(name, trail));
        notes
    }
}
