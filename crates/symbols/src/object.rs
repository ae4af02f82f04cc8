//! One body of code: a binary, a kernel, a module in one place, a BPF program.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use base::file::Bytes;
use base::{Arch, BuildId, Endian, LinkAddress, MachineId};
use bstr::{BStr, BString};
pub use objfile::dwarf::SourceFrame;
use objfile::dwarf::{DebugInfo, SourceFile};

use crate::embedded::{Carried, CarriedFunction};
use crate::kernel::KernelObject;
use crate::user::UserObject;
use crate::{Candidate, Confidence, Need, Source, Trail, Verdict};

/// The key of an instruction in an object: a file offset for user files, else the runtime address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function<'a> {
    pub start: Position,
    pub size: u64,
    /// Still mangled.
    pub name: &'a [u8],
}

/// Instructions, and where they came from.
#[derive(Clone, Debug)]
pub struct Code {
    pub bytes: Bytes,
    /// The address at which to show the first byte: its link address, where it has one.
    pub address: LinkAddress,
    pub arch: Option<Arch>,
    pub endian: Endian,
    pub thumb: bool,
    pub source: Source,
    /// Empty for what lies in the recording.
    pub path: PathBuf,
    /// The bytes are a file's, and the running kernel patches its code.
    pub may_be_patched: bool,
    /// In code that is not linked yet: the addresses of the fields that refer to a symbol, in order, with its name.
    pub references: Vec<(LinkAddress, BString)>,
}

/// What each family of objects knows about its code. Nothing is loaded before it is asked for.
pub(crate) trait Contents: Send + Sync {
    fn build_id(&self) -> Option<BuildId>;
    fn function_at(&self, position: Position, time: u64) -> Option<Function<'_>>;
    /// Aliases included.
    fn functions(&self) -> Vec<Function<'_>>;
    fn link_address(&self, position: Position) -> Option<LinkAddress>;

    /// The DWARF of the object, and the position's address in it.
    fn lines_at(&self, _: Position) -> Option<(&DebugInfo, LinkAddress)> {
        None
    }

    fn source_frames(&self, position: Position) -> Vec<SourceFrame> {
        self.lines_at(position)
            .map(|(lines, address)| lines.frames(address))
            .unwrap_or_default()
    }

    fn code(&self, range: Range<Position>, time: u64) -> Option<Code>;
    fn trail(&self) -> Trail;

    /// Whether the user named a file for it, which is then asked before the names in the recording.
    fn overrides_carried(&self) -> bool {
        false
    }

    /// The path in its map, where that is not the one that is shown.
    fn recorded_path(&self) -> Option<&[u8]> {
        None
    }
}

pub(crate) enum Body {
    User(UserObject),
    Kernel(KernelObject),
}

pub struct Object {
    pub(crate) id: u32,
    pub(crate) machine: MachineId,
    pub(crate) kind: ObjectKind,
    pub(crate) path: BString,
    pub(crate) short_name: BString,
    pub(crate) body: Body,
    /// Set by the symbolizer when it first hands the object out.
    pub(crate) origin: OnceLock<Origin>,
}

/// The map that first showed an object, and the names that the recording carries for it.
pub(crate) struct Origin {
    pub mapped: Range<u64>,
    pub time: u64,
    pub carried: Option<Arc<Carried>>,
}

impl Object {
    pub(crate) fn contents(&self) -> &dyn Contents {
        match &self.body {
            Body::User(user) => user.contents(),
            Body::Kernel(kernel) => &**kernel,
        }
    }

    fn carried(&self) -> Option<&Carried> {
        self.origin.get()?.carried.as_deref()
    }

    /// Dense, from 0.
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
        self.contents().build_id()
    }

    /// As `script` prints it.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// As in its map, and in the table of build ids.
    pub fn recorded_path(&self) -> &[u8] {
        self.contents().recorded_path().unwrap_or(&self.path)
    }

    /// As `report` prints it.
    pub fn short_name(&self) -> &[u8] {
        &self.short_name
    }

    /// Whether one position may hold different functions at different times.
    pub fn changes_with_time(&self) -> bool {
        self.kind == ObjectKind::Jit
    }

    pub fn function_at(&self, position: Position, time: u64) -> Option<Function<'_>> {
        let (carried, found) = (
            || self.carried()?.function_at(position),
            || self.contents().function_at(position, time),
        );
        if self.contents().overrides_carried() {
            found().or_else(carried)
        } else {
            carried().or_else(found)
        }
    }

    /// Every known function, aliases included.
    pub fn functions(&self) -> Vec<Function<'_>> {
        let found = self.contents().functions();
        let carried = self.carried().filter(|_| found.is_empty());
        carried.map_or(found, |carried| {
            carried
                .functions
                .iter()
                .map(CarriedFunction::as_function)
                .collect()
        })
    }

    pub fn link_address(&self, position: Position) -> Option<LinkAddress> {
        self.contents().link_address(position)
    }

    /// Innermost first; the last is the real function. Empty without DWARF.
    pub fn source_frames(&self, position: Position) -> Vec<SourceFrame> {
        self.contents().source_frames(position)
    }

    /// The source files of the unit of compilation that holds `position`.
    pub fn source_files(&self, position: Position) -> Vec<SourceFile> {
        self.contents()
            .lines_at(position)
            .map(|(lines, address)| lines.source_files(address))
            .unwrap_or_default()
    }

    /// The instructions in `range`. Where there are none, the trail says why, under [`crate::Need::Code`].
    pub fn code(&self, range: Range<Position>, time: u64) -> Option<Code> {
        self.contents().code(range, time)
    }

    /// Every candidate that was tried so far, with its verdict.
    pub fn trail(&self) -> Trail {
        let mut trail = self.contents().trail();
        if self.carried().is_some() {
            let verdict = Verdict::Accepted {
                confidence: Confidence::Verified,
                evidence: "made by `record`".into(),
            };
            let at = if self.contents().overrides_carried() {
                trail.candidates.len()
            } else {
                0
            };
            trail.candidates.insert(
                at,
                Candidate {
                    need: Need::Names,
                    source: Source::Embedded,
                    path: PathBuf::new(),
                    verdict,
                },
            );
        }
        trail
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({}, {:?})", self.id, BStr::new(&self.path))
    }
}

/// The last part of a path.
pub(crate) fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
