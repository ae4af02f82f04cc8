//! Reads the frames of CPython and HotSpot out of a running process.
//!
//! `live` calls this crate while it unwinds a sample, shortly after the sample was taken. The
//! process is never stopped, signalled or written to, so all that is read may be changing, and may
//! be hostile: every count and length has a limit, and what fails a check yields no frame.
//!
//! The crate knows neither perf.data nor the operating system. It sees a process through
//! [`Memory`] and [`Exports`], and handles 64-bit little-endian processes only.

pub mod hotspot;
mod memory;
pub mod python;

use std::ops::Range;
use std::sync::Arc;

pub use memory::{Memory, Read, StackCopy};

/// The dynamic symbols of a runtime's program or library, at the addresses that they have in the
/// process. Stripping leaves these in place.
pub trait Exports {
    fn find(&self, name: &str) -> Option<Range<u64>>;
}

/// A Python function, a Java method, or a stub of the JVM.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// Empty where there is none.
    pub file: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub function: Arc<Function>,
    pub line: Option<u32>,
}

/// Why a runtime that is there cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum AttachError {
    #[error("ferf reads CPython 3.10 to 3.14, and this is {0}")]
    PythonVersion(String),
    #[error("ferf does not read free-threaded builds of CPython")]
    FreeThreaded,
    #[error("ferf reads HotSpot 17, 21 and 25, and this is version {0}")]
    HotSpotVersion(u32),
    #[error("this build does not describe {0}")]
    Undescribed(&'static str),
    /// The process has ended, or the runtime has not started yet. Another try may succeed.
    #[error("its memory could not be read")]
    Unreadable,
}
