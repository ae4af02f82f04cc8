//! One body of code: a binary, a kernel, a module in one place, a BPF program.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use base::text::printable;
use base::{BuildId, Diagnostic, LinkAddress, MachineId, RuntimeAddress};
use bstr::{BStr, BString};
use objfile::SourceFrame;
use objfile::dwarf::{DebugInfo, SourceFile};
use objfile::elf::Elf;
use objfile::jit::{JitCode, JitFunction};
use objfile::unwind::Rule;

use crate::archived::ArchivedFile;
use crate::code::{Code, Function, Position, RunningCode};
use crate::embedded::{EmbeddedFunction, EmbeddedObject, FirstMap};
use crate::evidence::Evidence;
use crate::identity::Original;
use crate::jit_runtime::JitRuntime;
use crate::trail::{Candidate, Need, Source, Trail, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Kernel,
    Module,
    Bpf,
    /// Code that ftrace or kprobes made.
    Trampoline,
    /// An executable or a library.
    File,
    Vdso,
    /// Executable memory without a file.
    Jit,
    /// Python or Java functions that `record` has named. They have lines, but no instructions.
    Runtime,
    /// The heap, a stack, or other memory that has no names.
    Anonymous,
}

impl ObjectKind {
    pub fn in_kernel(self) -> bool {
        matches!(
            self,
            ObjectKind::Kernel | ObjectKind::Module | ObjectKind::Bpf | ObjectKind::Trampoline
        )
    }
}

/// Why there is no rule for unwinding an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRule {
    NoBinary,
    NoTable,
    /// It lies in data, so no call returns there.
    NotCode,
    /// Generated code, which mostly keeps a frame pointer instead.
    Generated,
}

/// The name of kernel addresses that lie in nothing that the recording knows.
pub(crate) const UNKNOWN_NAME: &[u8] = b"[unknown]";

/// What one family of objects knows about its code: binaries, JIT code, the core kernel, modules.
///
/// Only [`Object`] calls it, from any worker and in any order, with positions that may lie outside
/// the code. An implementation loads nothing before it is asked, and notes each file that it tries
/// in its trail. It need not know of the names embedded in the recording: `Object` adds those.
/// The methods mean what those of `Object` do; the defaults are for a family that lacks the thing.
pub(crate) trait Contents: Send + Sync {
    fn trail(&self) -> Trail;

    fn build_id(&self) -> Option<BuildId> {
        None
    }

    /// The path in its map, where that is not the one that is shown.
    fn recorded_path(&self) -> Option<&[u8]> {
        None
    }

    /// For a zip file, the ELF file in it that holds a position. That is then asked in its place,
    /// with the same positions.
    fn member_at(&self, _: Position) -> Option<&dyn Contents> {
        None
    }

    fn note_assumed_copy(&self) {}

    fn is_data_at(&self, _: Position) -> bool {
        false
    }

    /// Whether the user named a file for it, which is then asked before the embedded names.
    fn overrides_embedded_names(&self) -> bool {
        false
    }

    fn function_at(&self, _: Position, _time: u64) -> Option<Function<'_>> {
        None
    }

    fn symbol_at(&self, _: LinkAddress) -> Option<objfile::Symbol<'_>> {
        None
    }

    fn functions(&self) -> Vec<Function<'_>> {
        Vec::new()
    }

    fn unnamed_function_at(&self, _: Position) -> Option<Range<Position>> {
        None
    }

    fn generation(&self, _: Position, _time: u64) -> u64 {
        0
    }

    fn link_address(&self, _: Position) -> Option<LinkAddress> {
        None
    }

    /// The DWARF of the object, and the position's address in it.
    fn lines_at(&self, _: Position) -> Option<(&DebugInfo, LinkAddress)> {
        None
    }

    fn source_frames(&self, position: Position, _time: Option<u64>) -> Vec<SourceFrame> {
        match self.lines_at(position) {
            Some((lines, address)) => lines.frames(address),
            None => Vec::new(),
        }
    }

    fn inlined_calls(&self, position: Position) -> Vec<SourceFrame> {
        match self.lines_at(position) {
            Some((lines, address)) => lines.inlined_calls(address),
            None => Vec::new(),
        }
    }

    fn code(&self, _: Range<Position>, _time: u64) -> Option<Code> {
        None
    }

    fn running_code(&self, range: Range<Position>, time: u64) -> Option<RunningCode> {
        self.code(range, time).map(RunningCode::certain)
    }

    fn unwind_rule(&self, _: Position, _time: u64) -> Result<Rule, NoRule> {
        Err(NoRule::NoTable)
    }

    fn elf(&self) -> Option<&Elf> {
        None
    }

    fn symbol_elf(&self) -> Option<&Elf> {
        None
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        None
    }

    fn jit_runtime(&self) -> Option<JitRuntime> {
        None
    }

    fn dumped_functions(&self) -> Vec<(&JitCode, &JitFunction, bool)> {
        Vec::new()
    }

    /// For a user file, the one that was accepted as the mapped one.
    fn original(&self) -> Option<Original> {
        None
    }

    /// The debug files in use that an archive cannot file under a build id.
    fn debug_files_by_name(&self) -> Vec<(ArchivedFile, PathBuf)> {
        Vec::new()
    }

    /// In place of the trail's remedy, one that names the package to install. It is slow to find.
    fn remedy_with_package(&self) -> Option<String> {
        None
    }

    /// `name` is the object's, and `trail` its whole trail.
    fn side_notes(&self, _name: &str, _trail: &Trail) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Those of its side notes which say that a name may be wrong.
    fn doubts(&self, _name: &str, _trail: &Trail) -> Vec<Diagnostic> {
        Vec::new()
    }
}

/// One body of code. The [`crate::Symbolizer`] makes it, and all workers share it.
pub struct Object {
    pub(crate) id: u32,
    pub(crate) machine: MachineId,
    pub(crate) kind: ObjectKind,
    pub(crate) path: BString,
    pub(crate) short_name: BString,
    pub(crate) first_map: FirstMap,
    /// The names that the recording has for it.
    pub(crate) embedded: Option<Arc<EmbeddedObject>>,
    pub(crate) contents: Arc<dyn Contents>,
}

impl Object {
    /// Dense, from 0 or from where [`crate::Symbolizer::continue_after`] says.
    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn machine(&self) -> MachineId {
        self.machine
    }

    pub fn kind(&self) -> ObjectKind {
        self.kind
    }

    /// The recording's, if it has one.
    pub fn build_id(&self) -> Option<BuildId> {
        self.contents.build_id()
    }

    /// As `script` prints it.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// As in its map, and in the table of build ids.
    pub fn recorded_path(&self) -> &[u8] {
        self.contents.recorded_path().unwrap_or(&self.path)
    }

    /// As `report` prints it.
    pub fn short_name(&self) -> &[u8] {
        &self.short_name
    }

    /// For generated code, the runtime that made it, if that is one that ferf knows.
    pub fn jit_runtime(&self) -> Option<JitRuntime> {
        self.contents.jit_runtime()
    }

    /// The addresses of its first map.
    pub fn first_addresses(&self) -> Range<u64> {
        self.first_map.addresses.clone()
    }

    /// Whether one position may hold different functions at different times.
    pub fn changes_with_time(&self) -> bool {
        self.kind == ObjectKind::Jit
    }

    /// Has the user told that a sample in other memory was taken to be in a copy of this object.
    pub fn note_assumed_copy(&self) {
        self.contents.note_assumed_copy();
    }

    /// Whether a user binary has data at `position`, and no code.
    pub fn is_data_at(&self, position: Position) -> bool {
        self.contents_at(position).is_data_at(position)
    }

    fn contents_at(&self, position: Position) -> &dyn Contents {
        self.contents.member_at(position).unwrap_or(&*self.contents)
    }

    pub fn function_at(&self, position: Position, time: u64) -> Option<Function<'_>> {
        let Some(embedded) = &self.embedded else {
            return self.contents_at(position).function_at(position, time);
        };
        if self.contents.overrides_embedded_names() {
            let found = self.contents_at(position).function_at(position, time);
            found.or_else(|| embedded.function_at(position))
        } else {
            let found = embedded.function_at(position);
            found.or_else(|| self.contents_at(position).function_at(position, time))
        }
    }

    /// The variable or function of a user binary at an address of its image. Unlike a position,
    /// that reaches `.bss`.
    pub fn symbol_at(&self, address: LinkAddress) -> Option<objfile::Symbol<'_>> {
        self.contents.symbol_at(address)
    }

    /// The field that lies `offset` bytes into a variable, by DWARF. A user binary needs the
    /// `address`, as for [`Object::symbol_at`].
    pub fn field_at(
        &self,
        position: Position,
        address: Option<LinkAddress>,
        offset: u64,
    ) -> Option<objfile::dwarf::Field> {
        let (info, LinkAddress(address)) = match address {
            Some(address) => (self.debug_info()?, address),
            None => self.contents.lines_at(position)?,
        };
        info.field_of(LinkAddress(address.checked_sub(offset)?), offset)
    }

    /// Every known function, aliases included.
    pub fn functions(&self) -> Vec<Function<'_>> {
        let found = self.contents.functions();
        match &self.embedded {
            Some(embedded) if found.is_empty() => embedded
                .functions
                .iter()
                .map(EmbeddedFunction::as_function)
                .collect(),
            _ => found,
        }
    }

    /// The extent of a function that has no symbol, from the unwind table of its binary.
    pub fn unnamed_function_at(&self, position: Position) -> Option<Range<Position>> {
        self.contents_at(position).unnamed_function_at(position)
    }

    /// Tells apart the functions that held `position` at different times. 0 for code that does not
    /// change.
    pub fn generation(&self, position: Position, time: u64) -> u64 {
        self.contents_at(position).generation(position, time)
    }

    pub fn link_address(&self, position: Position) -> Option<LinkAddress> {
        self.contents_at(position).link_address(position)
    }

    /// Innermost first; the last is the real function. Empty without debug information.
    pub fn source_frames(&self, position: Position) -> Vec<SourceFrame> {
        self.contents_at(position).source_frames(position, None)
    }

    /// As [`Object::source_frames`], also where one position held different functions in turn.
    pub fn source_frames_at(&self, position: Position, time: u64) -> Vec<SourceFrame> {
        self.contents_at(position)
            .source_frames(position, Some(time))
    }

    /// As [`Object::source_frames`] for a caller that wants only the functions, which is cheaper.
    pub fn inlined_calls(&self, position: Position) -> Vec<SourceFrame> {
        self.contents_at(position).inlined_calls(position)
    }

    /// The source files of the unit of compilation that holds `position`.
    pub fn source_files(&self, position: Position) -> Vec<SourceFile> {
        match self.contents_at(position).lines_at(position) {
            Some((lines, address)) => lines.source_files(address),
            None => Vec::new(),
        }
    }

    /// The instructions in `range`. Where there are none, the trail says why, under [`Need::Code`].
    pub fn code(&self, range: Range<Position>, time: u64) -> Option<Code> {
        self.contents_at(range.start).code(range, time)
    }

    /// As [`Object::code`], for a caller that needs what ran rather than what reads best.
    pub fn running_code(&self, range: Range<Position>, time: u64) -> Option<RunningCode> {
        self.contents_at(range.start).running_code(range, time)
    }

    /// For a return address, ask for the byte before it.
    pub fn unwind_rule(&self, position: Position, time: u64) -> Result<Rule, NoRule> {
        self.contents_at(position).unwind_rule(position, time)
    }

    /// A user binary, if the right one is found.
    pub fn elf(&self) -> Option<&Elf> {
        self.contents.elf()
    }

    /// The file whose symbol table names a user binary: itself, or its debug file.
    pub fn symbol_elf(&self) -> Option<&Elf> {
        self.contents.symbol_elf()
    }

    /// The DWARF of a user binary, wherever it lies.
    pub fn debug_info(&self) -> Option<&DebugInfo> {
        self.contents.debug_info()
    }

    /// The functions of a process's jitdumps, each with its file and whether its time is on the
    /// recording's clock.
    pub fn dumped_functions(&self) -> impl Iterator<Item = (&JitCode, &JitFunction, bool)> {
        self.contents.dumped_functions().into_iter()
    }

    /// What went wrong without costing whole names: lost inlined frames, failed downloads, reused
    /// addresses.
    pub fn side_notes(&self) -> Vec<Diagnostic> {
        self.contents
            .side_notes(&printable(&self.short_name), &self.trail())
    }

    pub(crate) fn doubts(&self) -> Vec<Diagnostic> {
        self.contents
            .doubts(&printable(&self.short_name), &self.trail())
    }

    /// Every candidate that was tried so far, with its verdict.
    pub fn trail(&self) -> Trail {
        let mut trail = self.contents.trail();
        if self.embedded.is_none() {
            return trail;
        }
        let embedded = Candidate {
            need: Need::Names,
            source: Source::Embedded,
            path: PathBuf::new(),
            verdict: Verdict::Accepted(Evidence::MadeByRecord),
        };
        if self.contents.overrides_embedded_names() {
            trail.candidates.push(embedded);
        } else {
            trail.candidates.insert(0, embedded);
        }
        trail
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({}, {:?})", self.id, BStr::new(&self.path))
    }
}

/// An object, and the addresses at which it lies.
#[derive(Clone, Debug)]
pub struct Placed {
    pub object: Arc<Object>,
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    /// Address minus position.
    pub bias: u64,
}

impl Placed {
    pub fn position(&self, address: RuntimeAddress) -> Position {
        Position(address.0.wrapping_sub(self.bias))
    }
}
