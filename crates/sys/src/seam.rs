//! The one seam at which a simulated machine takes the place of the real one.
//!
//! `perf_event_open`, sysfs, the kernel's settings, `/proc/cpuinfo` and this process's capabilities
//! all ask here first.

use std::fmt::Debug;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::thread::CapabilitySet;

/// Whose activity an event sees.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Everything,
    ThisThread,
    Thread(i32),
    /// A cgroup's open folder.
    Cgroup(BorrowedFd<'a>),
}

/// The arguments of `perf_event_open`.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// A `struct perf_event_attr` in native byte order.
    pub attr: &'a [u8],
    pub subject: Subject<'a>,
    pub cpu: Option<u32>,
    pub leader: Option<BorrowedFd<'a>>,
}

/// A machine that is not there.
pub trait Simulation: Send + Sync {
    /// A folder with its `sys`, and with those files of `proc` that differ from the real ones.
    fn root(&self) -> &Path;

    /// What it takes this process to have.
    fn capabilities(&self) -> CapabilitySet;

    /// Answers as its kernel would. With `open_real` it opens an event of the real kernel to stand
    /// behind its own.
    fn open(
        &self,
        call: Call,
        open_real: fn(Call) -> io::Result<OwnedFd>,
    ) -> io::Result<(OwnedFd, Box<dyn SimulatedEvent>)>;
}

/// What a simulated event does otherwise than the real one that stands behind it. `None` leaves an
/// operation to the real one.
pub trait SimulatedEvent: Debug + Send + Sync {
    fn set_enabled(&self, enabled: bool);
    fn read(&self) -> Option<Vec<u64>>;
    fn set_filter(&self, filter: &str) -> Option<io::Result<()>>;
    /// A file that is mapped in place of the event's ring buffers.
    fn ring_memory(&self) -> Option<BorrowedFd<'_>>;
    /// The ring for hardware trace has been mapped. `id` is that of the event's records.
    fn start_trace(&self, id: u64, overwrites: bool) -> io::Result<()>;
}

static SIMULATION: OnceLock<Box<dyn Simulation>> = OnceLock::new();

/// For the rest of this process's life. Only the first call counts.
pub fn simulate(simulation: Box<dyn Simulation>) {
    _ = SIMULATION.set(simulation);
}

pub(crate) fn simulation() -> Option<&'static dyn Simulation> {
    SIMULATION.get().map(Box::as_ref)
}

/// Where a file such as `proc/cpuinfo` is.
pub(crate) fn path(name: impl AsRef<Path>) -> PathBuf {
    simulation()
        .map(|simulation| simulation.root().join(&name))
        .filter(|path| path.exists())
        .unwrap_or_else(|| Path::new("/").join(name))
}
