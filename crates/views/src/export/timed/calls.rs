//! Each thread's stack after every call, return and tail call that hardware trace shows.

use std::collections::BTreeMap;
use std::io;

use profile::trace::{BranchFlags, TraceDetails, TraceEvent};
use profile::{FrameId, ObjectId, Resolver, SymbolId, Visit};
use symbols::Position;

use super::Task;

/// The branches between two timestamps are spread evenly, but no more nanoseconds apart than this:
/// the thread may have stopped in between.
const WIDEST_SPACING: u64 = 1000;
/// A trace may have no timestamps at all.
const MOST_PENDING: usize = 1 << 16;

/// A function on a stack.
#[derive(Clone, Copy)]
pub struct Call {
    frame: FrameId,
    /// The same for all its frames.
    function: (Option<ObjectId>, Option<SymbolId>, Option<Position>),
}

impl Call {
    fn at(frame: FrameId, resolver: &Resolver) -> Call {
        let catalog = resolver.session.catalog();
        let known = catalog.frame(frame);
        Call {
            frame,
            function: (known.object, known.symbol, known.stripped_function()),
        }
    }
}

/// A depth is that of [`TraceDetails`].
#[derive(Clone, Copy)]
pub enum Branch {
    Call {
        from: Call,
        to: Call,
        depth: usize,
    },
    Return {
        to: Call,
        depth: usize,
    },
    /// Into another function, or from where there was no trace.
    Jump {
        to: Call,
        depth: usize,
    },
    /// The path was lost.
    Gap,
}

impl Branch {
    /// `None` for a sample that leaves the stack as it is. Its raw data has to be decoded.
    pub fn of(visit: &Visit, resolver: &mut Resolver) -> Option<Branch> {
        let session = resolver.session;
        let sample = visit.sample;
        match session.trace.as_ref()?.event(visit.event)? {
            TraceEvent::Branches => {}
            TraceEvent::Error => return Some(Branch::Gap),
            _ => return None,
        }
        let TraceDetails { flags, depth, .. } =
            TraceDetails::parse(sample.raw, session.header.endian)?;
        if flags.contains(BranchFlags::TRACE_END) {
            return None;
        }

        let depth = depth as usize;
        let to = Call::at(resolver.frame_in_any_space(sample.addr), resolver);
        if flags.contains(BranchFlags::TRACE_BEGIN) {
            return Some(Branch::Jump { to, depth });
        }
        if flags.contains(BranchFlags::RETURN) {
            return Some(Branch::Return { to, depth });
        }
        let from = Call::at(resolver.frame(sample.mode, sample.ip), resolver);
        if flags.contains(BranchFlags::CALL) {
            return Some(Branch::Call { from, to, depth });
        }
        if from.function == to.function {
            return None;
        }
        Some(Branch::Jump { to, depth })
    }
}

/// Is given a thread, a time, and its stack from then on, from the leaf outward.
pub type Step<'a> = dyn FnMut(Task, u64, &[FrameId]) -> io::Result<()> + 'a;

struct TracedThread {
    task: Task,
    /// By depth. The calls from before the start of the trace are not known.
    stack: Vec<Option<Call>>,
    /// They share the timestamp `time`.
    pending: Vec<Branch>,
    time: u64,
    /// Each step is later than the one before, so that every call has a length.
    next_free: u64,
}

impl TracedThread {
    fn set_top(&mut self, depth: usize, call: Call) {
        self.stack.resize(depth, None);
        self.stack.push(Some(call));
    }

    fn follow(&mut self, branch: Branch) {
        match branch {
            Branch::Call { from, to, depth } => {
                self.set_top(depth.saturating_sub(1), from);
                self.stack.push(Some(to));
            }
            Branch::Return { to, depth } => {
                let mut caller = depth.saturating_sub(1);
                // `longjmp` and exceptions leave several calls at once.
                if let Some(callers) = self.stack.get(..=caller)
                    && callers[caller].is_some()
                {
                    let is_target =
                        |it: &Option<Call>| it.is_some_and(|it| it.function == to.function);
                    caller = callers.iter().rposition(is_target).unwrap_or(caller);
                }
                self.set_top(caller, to);
            }
            Branch::Jump { to, depth } => self.set_top(depth, to),
            Branch::Gap => self.stack.clear(),
        }
    }

    /// Follows the pending branches, in the time up to `end`.
    fn flush(&mut self, end: u64, step: &mut Step) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        let mut time = self.time.max(self.next_free);
        let spacing = end.saturating_sub(time) / pending.len().max(1) as u64;
        let mut chain = Vec::new();
        for branch in pending {
            self.follow(branch);
            chain.clear();
            chain.extend(self.stack.iter().rev().flatten().map(|call| call.frame));
            step(self.task, time, &chain)?;
            time = time.saturating_add(spacing.clamp(1, WIDEST_SPACING));
        }
        self.next_free = time;
        Ok(())
    }
}

#[derive(Default)]
pub struct Calls {
    by_tid: BTreeMap<i32, TracedThread>,
}

impl Calls {
    /// A branch reaches `step` once the next timestamp of its thread is known.
    pub fn add(
        &mut self,
        task: Task,
        time: u64,
        branch: Branch,
        step: &mut Step,
    ) -> io::Result<()> {
        let thread = self.by_tid.entry(task.tid).or_insert(TracedThread {
            task,
            stack: Vec::new(),
            pending: Vec::new(),
            time,
            next_free: 0,
        });
        if time > thread.time || thread.pending.len() == MOST_PENDING {
            thread.flush(time, step)?;
            thread.time = time;
        }
        thread.task = task;
        thread.pending.push(branch);
        Ok(())
    }

    /// At the end of a recording. Each thread's last step has an empty stack.
    pub fn finish(&mut self, step: &mut Step) -> io::Result<()> {
        for mut thread in std::mem::take(&mut self.by_tid).into_values() {
            thread.pending.push(Branch::Gap);
            thread.flush(thread.time, step)?;
        }
        Ok(())
    }
}
