//! The generated code of one process. A position in it is a runtime address.

mod files;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use base::{Arch, BuildId, Diagnostic, LinkAddress, MachineId, RuntimeAddress};
use bstr::{BString, ByteSlice};
use objfile::jit::{JitCode, JitFunction};
use objfile::unwind::Rule;

use super::kept::Kept;
use super::without_deleted_mark;
use crate::context::Context;
use crate::gate::Log;
use crate::object::{Contents, base_name};
use crate::{
    Candidate, Code, Fault, Function, MapInfo, Need, Position, Refusal, Source, SourceFrame, Trail,
    Verdict,
};
use files::{Part, Parts, Search};

/// Whether a map's path stands for memory without a file, in which a compiler may have put code.
pub fn is_jit_memory(path: &[u8]) -> bool {
    const ANONYMOUS: [&str; 7] = [
        "//anon",
        "/dev/zero",
        "/anon_hugepage",
        "/SYSV",
        "[heap]",
        "[stack",
        "[anon",
    ];
    // .NET and others map a memory file twice, once to write and once to run. Other memory files are programs.
    let is_twice_mapped = |name: &[u8]| {
        ["doublemapper", "jit", "JIT"]
            .iter()
            .any(|part| name.contains_str(part))
    };
    ANONYMOUS.iter().any(|prefix| path.starts_with_str(prefix))
        || path.strip_prefix(b"/memfd:").is_some_and(is_twice_mapped)
}

/// Whether a path is that of a jitdump, which a compiler maps so that its name gets into the recording.
pub fn is_jitdump(path: &[u8]) -> bool {
    let number = base_name(without_deleted_mark(path))
        .strip_prefix(b"jit-")
        .and_then(|rest| rest.strip_suffix(b".dump"));
    number.is_some_and(|number| number.first().is_some_and(u8::is_ascii_digit))
}

pub(super) fn map_path(pid: i32) -> BString {
    format!("/tmp/perf-{pid}.map").into()
}

pub(crate) struct JitObject {
    context: Arc<Context>,
    kept: Arc<Kept>,
    machine: MachineId,
    pid: i32,
    /// An address of the process, by which it is told from a later one with its pid.
    memory: OnceLock<RuntimeAddress>,
    log: Log,
    parts: Parts,
    search: Mutex<Search>,
    is_searched: AtomicBool,
    /// An address was hit that several functions held at times that are not known.
    is_ambiguous: AtomicBool,
}

pub(super) struct Hit<'a> {
    part: &'a Part,
    function: &'a JitFunction,
    /// Differs between any two functions of the process.
    pub number: u64,
}

impl JitObject {
    pub(super) fn new(
        context: Arc<Context>,
        kept: Arc<Kept>,
        machine: MachineId,
        pid: i32,
    ) -> JitObject {
        JitObject {
            context,
            kept,
            machine,
            pid,
            memory: OnceLock::new(),
            log: Log::default(),
            parts: Parts::default(),
            search: Mutex::default(),
            is_searched: AtomicBool::new(false),
            is_ambiguous: AtomicBool::new(false),
        }
    }

    pub(super) fn announce_memory(&self, start: RuntimeAddress) {
        self.memory.get_or_init(|| start);
    }

    pub(super) fn announce_dump(&self, map: &MapInfo) {
        let mut search = self.search.lock().expect("no panic under the lock");
        search.add_dump(map);
        self.is_searched.store(false, Ordering::Release);
    }

    pub(super) fn find(&self, position: Position, time: u64) -> Option<Hit<'_>> {
        let address = RuntimeAddress(position.0);
        let hits = self.parts().enumerate().filter_map(|(rank, part)| {
            let index = part
                .code
                .at(address, if part.is_dated { time } else { u64::MAX })?;
            if !part.is_dated && part.code.is_contested(address) {
                self.is_ambiguous.store(true, Ordering::Relaxed);
                // A map file never has more to go by than the order of its lines.
                if part.source == Source::JitDump {
                    return None;
                }
            }
            Some(Hit {
                part,
                function: &part.code.functions()[index],
                number: (rank as u64 + 1) << 32 | index as u64,
            })
        });
        hits.max_by_key(|hit| (hit.part.source == Source::JitDump, hit.function.since))
    }

    pub(super) fn unwind_rule(&self, position: Position, time: u64) -> Option<Rule> {
        let hit = self.find(position, time)?;
        hit.part
            .code
            .unwind_tables(hit.function)?
            .exact_rule_at(LinkAddress(position.0))
    }

    pub(super) fn source_frames_at(&self, position: Position, time: u64) -> Vec<SourceFrame> {
        let frame = self
            .find(position, time)
            .and_then(|Hit { part, function, .. }| {
                let lines = part.code.lines(function);
                let passed =
                    lines.partition_point(|line| line.offset <= position.0 - function.start.0);
                // The prologue comes before the first line.
                let line = lines.get(passed.saturating_sub(1))?;
                Some(SourceFrame {
                    function: Some(part.code.name(function).into()),
                    file: Some(line.file.into()),
                    line: Some(line.line).filter(|line| *line != 0),
                })
            });
        frame.into_iter().collect()
    }

    pub(super) fn dumped_functions(&self) -> impl Iterator<Item = (&JitCode, &JitFunction, bool)> {
        let dumps = self.parts().filter(|part| part.source == Source::JitDump);
        dumps.flat_map(|part| {
            part.code
                .functions()
                .iter()
                .map(move |function| (&part.code, function, part.is_dated))
        })
    }

    pub(super) fn side_notes(&self, name: &str) -> Vec<Diagnostic> {
        let damage = self
            .parts
            .iter()
            .filter(|_| !self.context.recorded.live)
            .filter_map(|part| {
                Some(Diagnostic::warning(format!(
                    "names may be missing in {name}: {}: {}",
                    part.title(),
                    part.code.damage()?
                )))
            });
        let undated = |source| {
            self.parts
                .iter()
                .any(|part| part.source == source && !part.is_dated)
        };
        let reused = format!("{name} reused addresses for other functions");
        let ambiguity = if undated(Source::JitDump) {
            Diagnostic::warning(format!(
                "{reused}, and its jitdump has another clock than the recording, so these have no names"
            ))
            .with_remedy("record with -k mono")
        } else {
            Diagnostic::warning(format!(
                "{reused}, and its perf map has no times, so these bear the name written last"
            ))
            .with_remedy("record with ferf, or make the program write a jitdump")
        };
        damage
            .chain(
                self.is_ambiguous
                    .load(Ordering::Relaxed)
                    .then_some(ambiguity),
            )
            .collect()
    }
}

fn function<'a>(part: &'a Part, function: &JitFunction) -> Function<'a> {
    Function {
        start: Position(function.start.0),
        size: function.size,
        name: part.code.name(function),
    }
}

impl Contents for JitObject {
    fn build_id(&self) -> Option<BuildId> {
        None
    }

    fn function_at(&self, position: Position, time: u64) -> Option<Function<'_>> {
        self.find(position, time)
            .map(|hit| function(hit.part, hit.function))
    }

    fn functions(&self) -> Vec<Function<'_>> {
        self.parts()
            .flat_map(|part| {
                part.code
                    .functions()
                    .iter()
                    .map(move |found| function(part, found))
            })
            .collect()
    }

    fn link_address(&self, position: Position) -> Option<LinkAddress> {
        Some(LinkAddress(position.0))
    }

    /// Without a time, only an address that always held one function has a line.
    fn source_frames(&self, position: Position) -> Vec<SourceFrame> {
        let is_contested = self
            .parts()
            .any(|part| part.code.is_contested(RuntimeAddress(position.0)));
        if is_contested {
            Vec::new()
        } else {
            self.source_frames_at(position, u64::MAX)
        }
    }

    fn code(&self, range: Range<Position>, time: u64) -> Option<Code> {
        let Hit { part, function, .. } = self.find(range.start, time)?;
        let (source, path) = (part.source, part.path.clone());
        let Some(header) = part.code.header() else {
            let refusal = Refusal::new(Fault::Lacking, "it has names, but no code").with_remedy(
                "make the program write a jitdump (node --perf-prof, python -X perf_jit)",
            );
            self.log.push(Candidate {
                need: Need::Code,
                source,
                path,
                verdict: Verdict::Refused(refusal),
            });
            return None;
        };
        let offset =
            |position: Position| usize::try_from(position.0.checked_sub(function.start.0)?).ok();
        Some(Code {
            bytes: part
                .code
                .code(function)
                .slice(offset(range.start)?..offset(range.end)?)?,
            address: LinkAddress(range.start.0),
            arch: Arch::from_elf_machine(header.machine),
            endian: header.endian,
            thumb: false,
            source,
            path,
            may_be_patched: false,
            references: Vec::new(),
        })
    }

    fn trail(&self) -> Trail {
        let remedy = "make the program describe its code (node --perf-prof, python -X perf, java -XX:+DumpPerfMapAtExit)";
        self.log
            .trail(self.parts.iter().next().is_none().then(|| remedy.into()))
    }
}
