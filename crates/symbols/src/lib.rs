//! Decides which source names an object, and keeps the evidence.
//!
//! The engine gives each map of a recording to a [`Symbolizer`] and gets an [`Object`] back, which
//! it asks for functions, lines, code and unwind rules. An object looks for its files when it is
//! first asked. Every candidate passes one gate, whose verdicts make up the object's [`Trail`].
//! `record` also calls [`Symbolizer::embed`], and commands without a recording use
//! [`kernel::Running`].
//!
//! The crate does not know perf.data, and reaches the analysing machine's files through a
//! [`Host`]. It trusts no path, size or file that a recording names.

pub mod archive;
mod archived;
pub mod cache;
mod captured;
mod checksum;
mod code;
mod context;
pub mod debuginfod;
mod embedded;
mod evidence;
mod explain;
mod gate;
mod history;
mod host;
mod identity;
mod jit_runtime;
pub mod kernel;
mod listings;
mod map;
mod object;
mod options;
mod package;
mod symbolizer;
mod trail;
mod truncated;
pub mod user;

pub use captured::{Captured, CapturedFile};
pub use code::{Code, Function, KernelCode, Position, RunningCode};
pub use embedded::Placement;
pub use evidence::{Confidence, Evidence};
pub use explain::{ObjectUsage, fewest_worth_telling};
pub use history::{History, ReadHistory};
pub use host::{Host, LocalHost};
pub use map::MapInfo;
pub use object::{Object, ObjectKind, Placed};
pub use objfile::{Declaration, SourceFrame};
pub use options::{EntryChains, Options, Recorded};
pub use symbolizer::{Embedding, Error, ListedBuildId, Symbolizer};
pub use trail::{Candidate, Fault, Need, Refusal, Source, Trail, Verdict};
pub use truncated::NO_STACK;
pub use user::{COMPAT_VDSO, is_jit_memory, is_jitdump, may_hold_moved_text, own_vdso, read_vdso};
