//! Where the records of a [`super::Sampler`] go.

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use base::Endian;
use perfdata::{Record, RecordKind, Sink, TracePiece};
pub use rustix::event::PollFlags;

use super::Sampler;
use crate::Result;
use crate::supervisor::wait_for;

/// Takes what the ring buffers bring: a file, or the engine.
///
/// [`Sampler::run`] works in rounds. In each it calls `wait`, `begin_round`, then `side_band` and
/// `records` any number of times, and `end_round`. A round holds what every ring had, one ring
/// after the other, so it is not in time order; but no record is older than those of the round
/// before the last.
///
/// With `--call-graph auto`, records pass an [`super::Unwinder`] between `side_band` and `records`,
/// and `wait` and `begin_round` may come several times for one `end_round`.
///
/// All calls come on the draining thread. While one lasts the rings fill up, and once they are full
/// the kernel counts samples as lost, so slow work belongs on another thread.
pub trait RecordSink {
    /// Sleeps until one of `rings` is readable, or for at most `most`, and returns what `poll` said
    /// of each. A sink that has descriptors of its own watches them here too.
    fn wait(&mut self, rings: &[BorrowedFd], most: Duration) -> Vec<PollFlags> {
        wait_for(rings, most)
    }

    /// `Break` ends the run before anything is drained.
    fn begin_round(&mut self, sampler: &Sampler) -> Result<ControlFlow<()>>;

    /// Each record that is not a sample, as soon as it is drained. `records` gets it too, later.
    fn side_band(&mut self, _record: &Record) {}

    /// One or more whole records, in the layout of [`Sampler::events`].
    fn records(&mut self, run: &[u8]) -> Result<()>;

    /// A piece of hardware trace.
    fn trace(&mut self, _piece: &TracePiece) -> Result<()> {
        Ok(())
    }

    /// `Break` ends the run.
    fn end_round(&mut self, sampler: &mut Sampler) -> Result<ControlFlow<()>>;
}

/// For a sink that keeps its rounds in memory. A file's writer makes this record itself.
pub fn mark_end_of_round(records: &mut Vec<u8>) {
    let sink = &mut Sink::new(records, Endian::NATIVE);
    perfdata::record::append(sink, RecordKind::FINISHED_ROUND, 0, |_| ());
}
