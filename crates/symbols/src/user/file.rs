//! A mapped binary. Its names, lines, code and unwind tables may come from different files, each found when needed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use base::{BuildId, FileOffset, LinkAddress, MachineId, RuntimeAddress};
use bstr::BString;
use objfile::Symbol;
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use objfile::unwind::{Rule, UnwindTables};

use super::NoRule;
use super::binary::Checksum;
use super::kept::Kept;
use super::names::{Names, is_thumb};
use crate::context::Context;
use crate::gate::{Gate, Log};
use crate::object::Contents;
use crate::{Candidate, Code, Function, MapInfo, Need, ObjectKind, Position, Source, Trail};

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

pub(super) struct Found {
    pub elf: Elf,
    pub source: Source,
    pub path: PathBuf,
}

/// A search that is made once, and shown in the trail of each need that depends on it.
type Search = OnceLock<(Option<Found>, Vec<Candidate>)>;

#[derive(Default)]
pub(super) struct FileLog {
    pub candidates: Log,
    /// Why inlined frames are missing although there are lines.
    pub losses: Mutex<BTreeSet<String>>,
}

impl FileLog {
    pub fn lose(&self, reason: String) {
        self.losses
            .lock()
            .expect("no panic under the lock")
            .insert(reason);
    }
}

pub(crate) struct FileObject {
    pub(super) context: Arc<Context>,
    pub(super) kept: Arc<Kept>,
    pub(super) kind: ObjectKind,
    pub(super) machine: MachineId,
    pub(super) path: BString,
    pub(super) mapped_build_id: Option<BuildId>,
    pub(super) inode: Option<u64>,
    /// The first process that mapped it, and where.
    pub(super) pid: i32,
    pub(super) mapped: Range<RuntimeAddress>,
    /// The offset of that map, if it was of code.
    code_offset: Option<u64>,
    pub(super) log: Arc<FileLog>,
    binary: Search,
    local_debug_file: Search,
    downloaded_debug_file: Search,
    names: OnceLock<Option<Names>>,
    pub(super) debug_info: OnceLock<Option<DebugInfo>>,
    own_tables: OnceLock<Option<UnwindTables>>,
    debug_tables: OnceLock<Option<UnwindTables>>,
}

impl FileObject {
    pub(super) fn new(
        context: Arc<Context>,
        kept: Arc<Kept>,
        kind: ObjectKind,
        path: &[u8],
        map: &MapInfo,
        inode: Option<u64>,
    ) -> FileObject {
        FileObject {
            context,
            kept,
            kind,
            machine: map.machine,
            path: path.into(),
            mapped_build_id: map.build_id,
            inode,
            pid: map.pid,
            mapped: map.start..map.end(),
            code_offset: map.executable.then_some(if kind == ObjectKind::Vdso {
                0
            } else {
                map.offset
            }),
            log: Arc::default(),
            binary: OnceLock::new(),
            local_debug_file: OnceLock::new(),
            downloaded_debug_file: OnceLock::new(),
            names: OnceLock::new(),
            debug_info: OnceLock::new(),
            own_tables: OnceLock::new(),
            debug_tables: OnceLock::new(),
        }
    }

    pub(super) fn gate(&self, need: Need, build_id: Option<BuildId>) -> Gate<'_> {
        Gate {
            host: &*self.context.host,
            log: &self.log.candidates,
            need,
            build_id,
            arch: self.context.recorded.arch,
        }
    }

    fn search<'s>(
        &self,
        search: &'s Search,
        need: Option<Need>,
        build_id: impl FnOnce() -> Option<BuildId>,
        find: fn(&FileObject, Gate) -> Option<Found>,
    ) -> Option<&'s Found> {
        let (found, candidates) = search.get_or_init(|| {
            let log = Log::default();
            (
                find(
                    self,
                    Gate {
                        log: &log,
                        ..self.gate(Need::Names, build_id())
                    },
                ),
                log.trail(None).candidates,
            )
        });
        if let Some(need) = need {
            candidates.iter().for_each(|candidate| {
                self.log.candidates.push(Candidate {
                    need,
                    ..candidate.clone()
                })
            });
        }
        found.as_ref()
    }

    pub(super) fn binary(&self) -> Option<&Found> {
        self.search(
            &self.binary,
            None,
            || self.build_id(),
            FileObject::find_binary,
        )
    }

    pub(super) fn binary_for(&self, need: Need) -> Option<&Found> {
        self.search(
            &self.binary,
            Some(need),
            || self.build_id(),
            FileObject::find_binary,
        )
    }

    /// A debug file must match the binary even where the recording has no build id.
    fn id_of_debug_file(&self) -> Option<BuildId> {
        self.binary()
            .map_or_else(|| self.build_id(), |binary| binary.elf.build_id())
    }

    pub(super) fn local_debug_file_for(&self, need: Need) -> Option<&Found> {
        self.search(
            &self.local_debug_file,
            Some(need),
            || self.id_of_debug_file(),
            FileObject::find_debug_file,
        )
    }

    pub(super) fn downloaded_debug_file_for(&self, need: Need) -> Option<&Found> {
        self.search(
            &self.downloaded_debug_file,
            Some(need),
            || self.id_of_debug_file(),
            FileObject::download_debug_file,
        )
    }

    pub(super) fn names(&self) -> Option<&Names> {
        self.names.get_or_init(|| self.load_names()).as_ref()
    }

    pub(super) fn has_full_names(&self) -> bool {
        self.names
            .get()
            .and_then(Option::as_ref)
            .is_some_and(|names| !names.stripped)
    }

    pub(super) fn debug_info(&self) -> Option<&DebugInfo> {
        let has_dwarf = |found: &&Found| found.elf.has_dwarf();
        let load = || {
            // A binary without DWARF is no candidate, but why there is no binary belongs in the trail.
            let holder = (self
                .binary()
                .is_none_or(|binary| has_dwarf(&binary))
                .then(|| self.binary_for(Need::Lines))
                .flatten())
            .or_else(|| self.local_debug_file_for(Need::Lines).filter(has_dwarf))
            .or_else(|| self.downloaded_debug_file_for(Need::Lines));
            self.assemble_debug_info(holder?)
        };
        self.debug_info.get_or_init(load).as_ref()
    }

    fn load_tables(&self, found: Option<&Found>) -> Option<UnwindTables> {
        let Found { elf, source, path } = found?;
        let refuse = |error: objfile::Error| {
            self.gate(Need::Unwinding, None)
                .admit::<()>(*source, path, Err(error.into()))
        };
        UnwindTables::new(elf).map_err(refuse).ok()
    }

    fn own_tables(&self) -> Option<&UnwindTables> {
        self.own_tables
            .get_or_init(|| self.load_tables(self.binary_for(Need::Unwinding)))
            .as_ref()
    }

    pub(super) fn unwind_rule(&self, position: Position) -> Result<Rule, NoRule> {
        let is_data = |binary: &Found| {
            let mut code = binary
                .elf
                .segments
                .iter()
                .filter(|segment| segment.is_code());
            !code.any(|segment| position.0.wrapping_sub(segment.offset) < segment.file_size)
        };
        if self.kind == ObjectKind::Anonymous || self.binary().is_some_and(is_data) {
            return Err(NoRule::NotCode);
        }
        let own = self.own_tables();
        let debug = || {
            let find = || {
                self.local_debug_file_for(Need::Unwinding)
                    .or_else(|| self.downloaded_debug_file_for(Need::Unwinding))
            };
            self.debug_tables
                .get_or_init(|| self.load_tables(find()))
                .as_ref()
        };
        let rule = self.link_address(position).and_then(|address| {
            (own.and_then(|own| own.exact_rule_at(address)))
                .or_else(|| debug()?.exact_rule_at(address))
                .or_else(|| own?.coarse_rule_at(address))
        });
        rule.ok_or(if self.binary().is_some() {
            NoRule::NoTable
        } else {
            NoRule::NoBinary
        })
    }

    pub(super) fn unwind_function_at(&self, position: Position) -> Option<Range<Position>> {
        let address = self.link_address(position)?;
        let function = self.own_tables()?.function_at(address)?;
        let start = position.0.checked_sub(address.0 - function.start.0)?;
        Some(Position(start)..Position(position.0.saturating_add(function.end.0 - address.0)))
    }

    /// A debug file has lost its offsets. It still places the code, if the map is its one segment of code.
    fn shift_without_binary(&self) -> Option<u64> {
        let mut code = self
            .names()?
            .elf
            .segments
            .iter()
            .filter(|segment| segment.is_code());
        let (segment, None) = (code.next()?, code.next()) else {
            return None;
        };
        let first_page = PAGE_SIZES.into_iter().find_map(|page| {
            let start = segment.address & !(page - 1);
            let end = segment
                .address
                .checked_add(segment.memory_size)?
                .checked_next_multiple_of(page)?;
            (end - start == self.mapped.end.0 - self.mapped.start.0).then_some(start)
        })?;
        Some(first_page.wrapping_sub(self.code_offset?))
    }

    fn function<'a>(&self, symbol: Symbol<'a>) -> Option<Function<'a>> {
        let start = match self.binary() {
            Some(binary) => binary.elf.offset_of(LinkAddress(symbol.start))?.0,
            None => symbol.start.wrapping_sub(self.shift_without_binary()?),
        };
        Some(Function {
            start: Position(start),
            size: symbol.size,
            name: symbol.name,
        })
    }

    pub(super) fn keep(&self, kept: &mut Kept) {
        if self.kind == ObjectKind::File
            && self.code_offset.is_some()
            && self.build_id().is_none()
            && let Some(binary) = self.binary()
            && let Ok(checksum) = Checksum::of(&*self.context.host, &binary.path)
        {
            kept.add_checksum(self.path.clone(), self.inode, checksum);
        }
    }
}

impl Contents for FileObject {
    fn build_id(&self) -> Option<BuildId> {
        self.mapped_build_id
            .or_else(|| self.context.listed_build_id(self.machine, &self.path))
    }

    fn function_at(&self, position: Position, _: u64) -> Option<Function<'_>> {
        self.function(self.names()?.find(self.link_address(position)?.0)?)
    }

    fn functions(&self) -> Vec<Function<'_>> {
        self.names()
            .into_iter()
            .flat_map(Names::iter)
            .filter_map(|symbol| self.function(symbol))
            .collect()
    }

    fn link_address(&self, position: Position) -> Option<LinkAddress> {
        match self.binary() {
            Some(binary) => binary.elf.address_of(FileOffset(position.0)),
            None => Some(LinkAddress(
                position.0.wrapping_add(self.shift_without_binary()?),
            )),
        }
    }

    fn lines_at(&self, position: Position) -> Option<(&DebugInfo, LinkAddress)> {
        Some((self.debug_info()?, self.link_address(position)?))
    }

    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        let Found { elf, source, path } = self.binary_for(Need::Code)?;
        let address = self.link_address(range.start)?;
        Some(Code {
            bytes: elf.bytes_at(address, range.end.0.checked_sub(range.start.0)?)?,
            address,
            arch: elf.arch(),
            endian: elf.endian,
            thumb: elf.word_size == 4
                && is_thumb(self.names().map_or(elf, |names| &names.elf), address.0),
            source: *source,
            path: path.clone(),
            may_be_patched: false,
            references: Vec::new(),
        })
    }

    fn trail(&self) -> Trail {
        let remedy = match (self.kind, self.names.get()) {
            (ObjectKind::Anonymous, _) => None,
            (_, Some(Some(names))) => names
                .stripped
                .then_some("it is stripped: install its debug package, or set DEBUGINFOD_URLS"),
            (ObjectKind::Vdso, _) => Some("run `ferf archive` on the recorded machine"),
            _ => {
                Some("pass the recorded machine's files with --symfs, or run `ferf archive` there")
            }
        };
        self.log.candidates.trail(remedy.map(str::to_owned))
    }
}
