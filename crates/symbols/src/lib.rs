//! Decides which source names an object, and keeps the evidence.

pub mod archive;
pub mod cache;
mod carry;
mod context;
mod embedded;
mod explain;
mod gate;
mod host;
pub mod kernel;
mod object;
mod options;
mod symbolizer;
mod trail;
pub mod user;

pub use carry::{Carry, ListedBuildId};
pub use embedded::{KernelCode, Placement};
pub use explain::ObjectUsage;
pub use host::{Host, LocalHost};
pub use object::{Code, Function, Object, ObjectKind, Position, SourceFrame};
pub use options::{EntryChains, Options, Recorded};
pub use symbolizer::{Error, MapInfo, Placed, Symbolizer};
pub use trail::{Candidate, Confidence, Fault, Need, Refusal, Source, Trail, Verdict};
pub use user::{COMPAT_VDSO, CapturedFile, is_jit_memory, is_jitdump, own_vdso, read_vdso};
