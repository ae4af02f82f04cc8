//! Starting before the kernel is described. On a slow or busy machine it takes seconds to format
//! its list of symbols.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use base::Endian;
use perfdata::{RecordKind, Records};
use symbols::kernel::Running;

const QUICK: Duration = Duration::from_millis(400);

/// Hangs up when the list has been read.
pub(super) struct LateKernel(mpsc::Receiver<()>);

impl LateKernel {
    /// Has the list read, and kept in the cache for the engine. `None` where that is done at once.
    pub fn unless_quick(kernel: &Arc<Running>) -> io::Result<Option<LateKernel>> {
        let kernel = kernel.clone();
        let (busy, reader) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            kernel.placement();
            // Without a cache, the engine reads the list again.
            _ = kernel.remember();
            drop(busy);
        })?;
        let is_slow = reader.recv_timeout(QUICK) == Err(mpsc::RecvTimeoutError::Timeout);
        Ok(is_slow.then_some(LateKernel(reader)))
    }

    pub fn is_ready(&self) -> bool {
        self.0.try_recv() != Err(mpsc::TryRecvError::Empty)
    }
}

/// They are not kept for later: the engine would take their commands and callers from the
/// processes as they are then.
pub(super) fn without_kernel_samples(records: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for (_, record) in Records::new(records, Endian::NATIVE) {
        if record.kind != RecordKind::SAMPLE || !record.mode().is_kernel() {
            kept.extend_from_slice(record.bytes);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_samples_are_left_out() {
        let mut recording = testkit::Recording::with_chains();
        let others = recording
            .ksymbol(0xffff_1000, 8, "f")
            .sample(1, 1, &[], &[0x1000])
            .records
            .clone();
        assert_eq!(
            without_kernel_samples(&recording.sample(1, 1, &[0xffff_1000], &[]).records),
            others
        );
    }
}
