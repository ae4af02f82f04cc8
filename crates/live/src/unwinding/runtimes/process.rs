//! A running process, as the readers of runtimes see it.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use runtimes::{AttachError, Exports, Memory, Read};
use symbols::Object;

pub(super) struct ProcessMemory {
    pid: i32,
    /// The kernel has refused a read.
    pub is_forbidden: Cell<bool>,
}

impl ProcessMemory {
    pub fn new(pid: i32) -> ProcessMemory {
        ProcessMemory {
            pid,
            is_forbidden: Cell::new(false),
        }
    }
}

impl Memory for ProcessMemory {
    fn read_all(&self, reads: &mut [Read]) -> Option<()> {
        let parts = reads
            .iter_mut()
            .map(|read| (read.address, &mut *read.buffer));
        let result = sys::process_memory::read(self.pid, parts);
        if result
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            self.is_forbidden.set(true);
        }
        result.ok()
    }
}

/// The program or library that holds a runtime, where it lies in one process.
#[derive(Clone)]
pub(super) struct Image {
    pub object: Arc<Object>,
    /// An address in the process, less the same in the file.
    pub bias: u64,
}

impl Exports for Image {
    fn find(&self, name: &str) -> Option<Range<u64>> {
        let symbols = self.object.elf()?.dynsym().ok()??;
        let symbol = symbols.iter().find(|symbol| {
            symbol.section_index().is_some() && symbols.name(symbol) == name.as_bytes()
        })?;
        let start = symbol.value.wrapping_add(self.bias);
        Some(start..start.checked_add(symbol.size)?)
    }
}

/// Why a runtime's frames are not shown.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Obstacle {
    Unsupported(AttachError),
    Forbidden,
    /// Only x86-64's frames of HotSpot are known, and only 64-bit little-endian processes are read.
    Architecture,
}

/// A runtime in one process. It is read only once a sample has need of it.
pub(super) struct Runtime<T> {
    pub image: Image,
    state: State<T>,
}

enum State<T> {
    /// With the time of the last try.
    Waiting(Option<u64>),
    Attached(Box<T>),
    Refused(Obstacle),
}

impl<T> Runtime<T> {
    pub fn new(image: Image) -> Runtime<T> {
        Runtime {
            image,
            state: State::Waiting(None),
        }
    }

    pub fn refuse(&mut self, obstacle: Obstacle) {
        self.state = State::Refused(obstacle);
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        match &self.state {
            State::Refused(obstacle) => Some(obstacle),
            _ => None,
        }
    }

    pub fn attached(&mut self) -> Option<&mut T> {
        match &mut self.state {
            State::Attached(runtime) => Some(runtime),
            _ => None,
        }
    }

    /// A runtime that is still starting is tried again a little later.
    pub fn attach(
        &mut self,
        memory: &ProcessMemory,
        time: u64,
        attach: fn(&dyn Memory, &dyn Exports) -> Result<T, AttachError>,
    ) -> Option<&mut T> {
        const RETRY_AFTER: u64 = 10_000_000;
        if let State::Waiting(tried) = self.state
            && tried.is_none_or(|tried| tried.abs_diff(time) >= RETRY_AFTER)
        {
            self.state = match attach(memory, &self.image) {
                Ok(runtime) => State::Attached(Box::new(runtime)),
                Err(AttachError::Unreadable) => State::Waiting(Some(time)),
                Err(error) => State::Refused(Obstacle::Unsupported(error)),
            };
        }
        if memory.is_forbidden.get() {
            self.refuse(Obstacle::Forbidden);
        }
        self.attached()
    }
}
