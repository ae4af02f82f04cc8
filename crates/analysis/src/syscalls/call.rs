//! One system call, and who is told of it.

use std::io;

use base::Arch;
use profile::FrameId;

use super::choice::Name;
use super::descriptors::Path;
use crate::follow::{Origin, ThreadId, World};

/// The start of a system call.
pub struct Entry {
    pub origin: Origin,
    pub thread: ThreadId,
    pub name: Name,
    /// Whose conventions the arguments follow.
    pub arch: Arch,
    pub arguments: [u64; 6],
    /// For each argument, the file that it stood for, supposing that it is a descriptor.
    pub files: [Option<Path>; 6],
    /// For each argument, the path that the kernel has read there.
    pub paths: [Option<Path>; 6],
    /// [`Listener::unfinished`] was called for it.
    pub is_announced: bool,
}

impl Entry {
    pub fn never_returns(&self) -> bool {
        matches!(self.name, Name::Known("exit" | "exit_group"))
    }
}

/// The return of a system call.
pub struct Exit<'a> {
    pub origin: Origin,
    pub thread: ThreadId,
    pub name: Name,
    pub arch: Arch,
    /// `None` for a call that restores the registers, and so has no result.
    pub value: Option<i64>,
    /// `None` if it began before the recording or in the parent, or if events were lost since.
    pub entry: Option<&'a Entry>,
    /// From the leaf outward.
    pub stack: &'a [FrameId],
}

impl Exit<'_> {
    pub fn duration(&self) -> Option<u64> {
        self.origin.time.checked_sub(self.entry?.origin.time)
    }
}

/// A sample of any other tracepoint.
pub struct OtherEvent<'a> {
    pub origin: Origin,
    pub thread: ThreadId,
    /// An index into the header's events.
    pub event: usize,
    pub raw: &'a [u8],
    pub stack: &'a [FrameId],
}

/// Is told of the wanted calls and of other events, in time order. An error ends the pass.
pub trait Listener: Send {
    /// Comes first, with the time of the first event, whether that is wanted or not.
    fn begin(&mut self, _time: u64) {}

    /// Something else happens before this call returns, or it never does. Comes once at most.
    fn unfinished(&mut self, _world: &World, _entry: &Entry) -> io::Result<()> {
        Ok(())
    }

    fn returned(&mut self, world: &World, exit: &Exit) -> io::Result<()>;

    fn other(&mut self, world: &World, event: &OtherEvent) -> io::Result<()>;

    fn lost(&mut self, _count: u64) -> io::Result<()> {
        Ok(())
    }

    /// Live events have been handed on for now, so buffered output is due.
    fn pause(&mut self) -> io::Result<()> {
        Ok(())
    }
}
