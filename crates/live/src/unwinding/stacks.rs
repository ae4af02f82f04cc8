//! From a sample's user stack to its call chain, by the processes as they are at that moment.

use std::time::{Duration, Instant};

use base::Diagnostic;
use perfdata::{Body, CpuMode, Mmap, Sample};
use profile::{LiveUnwinder, SleepingThread, UserStack};

use super::runtimes::Runtimes;

/// How often what belongs to ended processes is freed.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(2);

/// Lives on the unwinding thread, and gets every record in time order.
pub(super) struct Stacks {
    unwinder: LiveUnwinder,
    pub runtimes: Runtimes,
    /// How often a sleeping thread might not be read.
    pub forbidden_looks: u64,
    last_cleanup: Instant,
    /// The process and the address at which a copy has last stopped short.
    last_absent: Option<(i32, u64)>,
    /// Kept only to save an allocation.
    stack: UserStack,
}

impl Stacks {
    pub fn new(unwinder: LiveUnwinder) -> Stacks {
        Stacks {
            unwinder,
            runtimes: Runtimes::default(),
            forbidden_looks: 0,
            last_cleanup: Instant::now(),
            last_absent: None,
            stack: UserStack::default(),
        }
    }

    /// Takes a record that is not a sample.
    pub fn apply(&mut self, body: &Body, time: u64) {
        self.unwinder.apply(body, time);
        self.runtimes.apply(body);
        if let Body::Mmap(map) = body
            && map.mode == CpuMode::User
            && map.executable
        {
            self.open_binary(map);
            if let Some((object, position)) = self.unwinder.locate(map.pid, map.start)
                && object.kind() == symbols::ObjectKind::File
            {
                self.runtimes
                    .note_binary(map.pid, object, position, map.start);
            }
        }
    }

    /// The file may be deleted, or its container gone, before the first sample needs its tables.
    fn open_binary(&mut self, map: &Mmap) {
        let Some((object, _)) = self.unwinder.locate(map.pid, map.start) else {
            return;
        };
        object.elf();
    }

    /// Fills the empty `chain` with the user part of the sample's call chain, innermost first.
    ///
    /// `sample` has the pid, the tid, the registers and the bytes of the stack, of which the event
    /// asked for `copy_size`. It was taken a few microseconds ago if `patience` is zero and nothing
    /// is behind, and otherwise up to 50 ms ago.
    pub fn user_chain(&mut self, sample: &Sample, copy_size: usize, chain: &mut Vec<u64>) {
        self.runtimes.unwind(
            &mut self.unwinder,
            sample,
            copy_size,
            &mut self.stack,
            chain,
        );
        if self.stack.met_absent_page() {
            self.map_absent_pages(sample, copy_size);
        }
    }

    /// The kernel's copy stops at a page that the thread has never touched, as in a large buffer.
    /// Reading the page maps the shared page of zeros there, so the next copies go on. It costs the
    /// process no memory, and changes nothing that it can read.
    fn map_absent_pages(&mut self, sample: &Sample, copy_size: usize) {
        let Some(innermost) = self.stack.frames.first() else {
            return;
        };
        let start = innermost.registers.stack_pointer();
        let absent = start.saturating_add(sample.user_stack.len() as u64);
        if self.last_absent.replace((sample.pid, absent)) == Some((sample.pid, absent)) {
            return;
        }
        let mut rest = vec![0; copy_size.saturating_sub(sample.user_stack.len())];
        // It fails where the stack ends, after it has read what comes before.
        _ = sys::process_memory::read(sample.pid, [(absent, &mut rest[..])].into_iter());
    }

    /// Adds the call chain of a thread that was read while it slept.
    pub fn chain_of_sleeper(
        &mut self,
        thread: &SleepingThread,
        copy_size: usize,
        chain: &mut Vec<u64>,
    ) {
        let footing = self.unwinder.find_footing(*thread, &mut self.stack);
        let mut outer = Vec::new();
        self.user_chain(&footing.sample(), copy_size, &mut outer);
        chain.extend(footing.inner_chain.iter().chain(&outer));
    }

    pub fn unwinder(&self) -> &LiveUnwinder {
        &self.unwinder
    }

    /// As `user_chain`, for a sample whose stack copy was dropped.
    pub fn skip(&mut self, sample: &Sample, chain: &mut Vec<u64>) {
        self.unwinder.skip(sample, &mut self.stack);
        chain.extend(self.stack.chain());
    }

    pub fn end_batch(&mut self) {
        if self.last_cleanup.elapsed() >= CLEANUP_INTERVAL {
            self.last_cleanup = Instant::now();
            self.unwinder.forget_ended();
        }
    }

    /// How long samples may wait. Native stacks are all in the copy, so they set no limit.
    pub fn patience(&self) -> Option<Duration> {
        self.runtimes.patience()
    }

    pub fn diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        let mut lines = self.unwinder.diagnostics(verbose);
        lines.extend(self.runtimes.diagnostics(verbose));
        lines
    }
}
