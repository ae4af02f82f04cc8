//! The generated code of one process. A position in it is a runtime address.

mod files;
mod ownership;
mod parts;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use base::{Arch, Diagnostic, LinkAddress, MachineId, RuntimeAddress};
use bstr::{BString, ByteSlice};
use files::Search;
use objfile::SourceFrame;
use objfile::jit::{JitCode, JitFunction};
use objfile::unwind::Rule;
use parts::{Part, Parts};

use crate::code::{Code, Function, Position};
use crate::context::Context;
use crate::gate::Log;
use crate::jit_runtime::JitRuntime;
use crate::map::{MapInfo, base_name, without_deleted_mark};
use crate::object::{Contents, NoRule};
use crate::trail::{Need, Refusal, Source, Trail};

/// How the paths of memory without a file begin.
const ANONYMOUS: [&str; 7] = [
    "//anon",
    "/dev/zero",
    "/anon_hugepage",
    "/SYSV",
    "[heap]",
    "[stack",
    "[anon",
];
/// .NET and others map a memory file twice, once to write and once to run, and have one of these in
/// its name. Other memory files are programs.
const TWICE_MAPPED: [&str; 3] = ["doublemapper", "jit", "JIT"];

/// Whether a map's path stands for memory without a file, in which a compiler may have put code.
pub fn is_jit_memory(path: &[u8]) -> bool {
    match path.strip_prefix(b"/memfd:") {
        Some(name) => TWICE_MAPPED.iter().any(|part| name.contains_str(part)),
        None => ANONYMOUS.iter().any(|prefix| path.starts_with_str(prefix)),
    }
}

/// Whether a map's path stands for memory that a huge-page loader may have copied a file's code to.
pub fn may_hold_moved_text(path: &[u8]) -> bool {
    is_jit_memory(path)
        || path.starts_with(b"/memfd:")
        || path.starts_with(b"/dev/hugepages/")
        || base_name(path).starts_with(b"libhugetlbfs.tmp")
}

/// Whether a path is that of a jitdump, which a compiler maps to get its name into the recording.
pub fn is_jitdump(path: &[u8]) -> bool {
    let name = base_name(without_deleted_mark(path));
    name.ends_with(b".dump") && matches!(name.strip_prefix(b"jit-"), Some([b'0'..=b'9', ..]))
}

pub(super) fn map_path(pid: i32) -> BString {
    format!("/tmp/perf-{pid}.map").into()
}

/// A process from one `exec` to the next. Its pid passes to others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Program {
    pub machine: MachineId,
    pub pid: i32,
    /// The time of its fork or `exec`, or 0 if that was before the recording.
    pub started: u64,
}

impl Program {
    pub fn has_perf_map(self, context: &Context) -> bool {
        let path = map_path(self.pid);
        let mut embedded = context
            .embedded
            .user_files
            .jit_files(self.pid, self.started);
        if context.captured.at(&path).next().is_some() || embedded.next().is_some() {
            return true;
        }
        let path = context.rooted(self.machine, &path);
        path.is_some_and(|path| context.has_file_of_process(&path))
    }
}

pub(super) struct JitObject {
    context: Arc<Context>,
    machine: MachineId,
    pid: i32,
    started: u64,
    /// A later program with its pid has generated code too.
    has_successor: AtomicBool,
    /// An address of the process, by which it is told from a later one with its pid.
    memory: OnceLock<RuntimeAddress>,
    /// What made the code, if its program or library was mapped.
    runtime: OnceLock<JitRuntime>,
    log: Log,
    /// Grows only under the lock of `search`.
    parts: Parts,
    search: Mutex<Search>,
    is_searched: AtomicBool,
    /// An address was hit that several functions held at times that are not known.
    is_ambiguous: AtomicBool,
}

struct Hit<'a> {
    part: &'a Part,
    function: &'a JitFunction,
    /// Differs between any two functions of the process.
    number: u64,
}

impl JitObject {
    pub fn new(context: Arc<Context>, program: Program) -> JitObject {
        let Program {
            machine,
            pid,
            started,
        } = program;
        JitObject {
            context,
            machine,
            pid,
            started,
            has_successor: AtomicBool::new(false),
            memory: OnceLock::new(),
            runtime: OnceLock::new(),
            log: Log::default(),
            parts: Parts::default(),
            search: Mutex::new(Search::new(pid)),
            is_searched: AtomicBool::new(false),
            is_ambiguous: AtomicBool::new(false),
        }
    }

    pub fn announce_memory(&self, start: RuntimeAddress) {
        self.memory.get_or_init(|| start);
    }

    pub fn note_successor(&self) {
        self.has_successor.store(true, Ordering::Relaxed);
    }

    pub fn announce_runtime(&self, runtime: JitRuntime) {
        self.runtime.get_or_init(|| runtime);
    }

    pub fn announce_dump(&self, map: &MapInfo) {
        let mut search = self.search.lock().expect("no panic under the lock");
        search.add_dump(map);
        self.is_searched.store(false, Ordering::Release);
    }

    /// A jitdump wins over a perf map file, and a later function over an earlier one.
    fn find(&self, position: Position, time: u64) -> Option<Hit<'_>> {
        let hits = self.parts().enumerate().filter_map(|(rank, part)| {
            let index = self.find_in(part, RuntimeAddress(position.0), time)?;
            Some(Hit {
                part,
                function: &part.code.functions()[index],
                number: (rank as u64 + 1) << 32 | index as u64,
            })
        });
        hits.max_by_key(|hit| (hit.part.source == Source::JitDump, hit.function.since))
    }

    /// The index of the function.
    fn find_in(&self, part: &Part, address: RuntimeAddress, time: u64) -> Option<usize> {
        if part.is_dated {
            return part.code.at(address, time);
        }
        let last = part.code.at(address, u64::MAX)?;
        if part.code.is_contested(address) {
            self.is_ambiguous.store(true, Ordering::Relaxed);
            // A jitdump has a remedy, but a map file never has more to go by than its order.
            if part.source == Source::JitDump {
                return None;
            }
        }
        Some(last)
    }

    fn source_frame(&self, position: Position, time: u64) -> Option<SourceFrame> {
        let Hit { part, function, .. } = self.find(position, time)?;
        let lines = part.code.lines(function);
        let passed = lines.partition_point(|line| line.offset <= position.0 - function.start.0);
        // The prologue comes before the first line.
        let line = lines.get(passed.saturating_sub(1))?;
        Some(SourceFrame {
            function: Some(part.code.name(function).into()),
            declared: None,
            file: Some(line.file.into()),
            line: Some(line.line).filter(|line| *line != 0),
        })
    }

    fn reused_addresses(&self, name: &str) -> Diagnostic {
        let reused = format!("{name} reused addresses for other functions");
        if self
            .parts
            .iter()
            .any(|part| part.source == Source::JitDump && !part.is_dated)
        {
            let message = format!(
                "{reused}, and its jitdump has another clock than the recording, so these have no \
                 names"
            );
            return Diagnostic::warning(message).with_remedy("record with -k mono");
        }
        let message =
            format!("{reused}, and its perf map has no times, so these bear the name written last");
        Diagnostic::warning(message)
            .with_remedy("record with ferf, or make the program write a jitdump")
    }
}

impl Contents for JitObject {
    fn trail(&self) -> Trail {
        if self.parts.iter().next().is_some() {
            return self.log.trail(None);
        }
        let remedy = match self.jit_runtime() {
            Some(runtime) => runtime.recipe(),
            None => {
                "make the program describe its code in a perf map or a jitdump (python -X perf)"
            }
        };
        self.log.trail(Some(remedy.into()))
    }

    fn jit_runtime(&self) -> Option<JitRuntime> {
        self.runtime.get().copied()
    }

    fn function_at(&self, position: Position, time: u64) -> Option<Function<'_>> {
        let hit = self.find(position, time)?;
        Some(hit.part.function(hit.function))
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let mut functions = Vec::new();
        for part in self.parts() {
            functions.extend(part.code.functions().iter().map(|it| part.function(it)));
        }
        functions
    }

    fn generation(&self, position: Position, time: u64) -> u64 {
        self.find(position, time).map_or(0, |hit| hit.number)
    }

    fn link_address(&self, position: Position) -> Option<LinkAddress> {
        Some(LinkAddress(position.0))
    }

    /// Without a time, only an address that always held one function has a line.
    fn source_frames(&self, position: Position, time: Option<u64>) -> Vec<SourceFrame> {
        let address = RuntimeAddress(position.0);
        if time.is_none() && self.parts().any(|part| part.code.is_contested(address)) {
            return Vec::new();
        }
        self.source_frame(position, time.unwrap_or(u64::MAX))
            .into_iter()
            .collect()
    }

    fn code(&self, range: Range<Position>, time: u64) -> Option<Code> {
        let Hit { part, function, .. } = self.find(range.start, time)?;
        let Some(header) = part.code.header() else {
            let refusal = Refusal::lacking("it has names, but no code").with_remedy(
                "make the program write a jitdump (node --perf-prof, python -X perf_jit)",
            );
            let gate = self.context.gate(&self.log, Need::Code, None);
            gate.refuse(part.source, &part.path, refusal);
            return None;
        };
        let start = usize::try_from(range.start.0.checked_sub(function.start.0)?).ok()?;
        let end = usize::try_from(range.end.0.checked_sub(function.start.0)?).ok()?;
        Some(Code {
            bytes: part.code.code(function).slice(start..end)?,
            address: LinkAddress(range.start.0),
            arch: Arch::from_elf_machine(header.machine),
            endian: header.endian,
            thumb: false,
            source: part.source,
            path: part.path.clone(),
            may_be_patched: false,
            references: Vec::new(),
        })
    }

    fn unwind_rule(&self, position: Position, time: u64) -> Result<Rule, NoRule> {
        self.find(position, time)
            .and_then(|hit| hit.part.code.unwind_tables(hit.function))
            .and_then(|tables| tables.exact_rule_at(LinkAddress(position.0)))
            .ok_or(NoRule::Generated)
    }

    fn dumped_functions(&self) -> Vec<(&JitCode, &JitFunction, bool)> {
        let mut functions = Vec::new();
        for part in self.parts().filter(|part| part.source == Source::JitDump) {
            for function in part.code.functions() {
                functions.push((&part.code, function, part.is_dated));
            }
        }
        functions
    }

    fn side_notes(&self, name: &str, trail: &Trail) -> Vec<Diagnostic> {
        let mut notes = Vec::new();
        for part in self.parts.iter() {
            // A file that is still being written always ends in the middle of something.
            if !self.context.recorded.live
                && let Some(damage) = part.code.damage()
            {
                let title = part.source.title(&part.path);
                let message = format!("names may be missing in {name}: {title}: {damage}");
                notes.push(Diagnostic::warning(message));
            }
        }
        notes.extend(self.doubts(name, trail));
        notes
    }

    fn doubts(&self, name: &str, _: &Trail) -> Vec<Diagnostic> {
        let mut notes = Vec::new();
        if self.is_ambiguous.load(Ordering::Relaxed) {
            notes.push(self.reused_addresses(name));
        }
        notes.extend(self.doubt_about_owner(name));
        notes
    }
}
