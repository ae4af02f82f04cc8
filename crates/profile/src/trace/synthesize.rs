//! Turns the steps of one CPU or thread into samples. It keeps state, so it runs in order.

use std::collections::VecDeque;

use hashbrown::HashMap;
use hwtrace::{Branch, BranchKind, Event, GapCause, Power, Run};
use perfdata::sample::Branches;
use perfdata::{Sample, Sink, Words};

use super::calls::CallStack;
use super::code::mode_of;
use super::decode::{Decoded, Step};
use super::events::{BranchFlags, TraceDetails, TraceEvent};
use super::losses::GapReason;
use super::operations::Operations;
use super::options::{Period, Synthesis};
use super::output::{BranchSample, Output};
use super::side_band::Thread;

/// What the synthesizers of all CPUs share.
pub(super) struct Shared<'a> {
    pub synthesis: &'a Synthesis,
    /// Of instruction samples, in the unit that the trace allows.
    pub period: Option<Period>,
    pub operations: Operations,
    pub output: Output<'a>,
    /// By tid, those of threads that are not running.
    pub stacks: HashMap<i32, CallStack>,
    /// For a call chain and a branch stack.
    pub scratch: Vec<u8>,
}

/// A count of instructions and of cycles.
#[derive(Clone, Copy, Default)]
struct Work {
    instructions: u64,
    cycles: u64,
}

pub(super) struct Synthesizer {
    /// Never goes back.
    pub time: u64,
    cpu: i32,
    thread: Thread,
    calls: CallStack,
    /// After the last instruction that ran.
    next: u64,
    in_transaction: bool,
    /// The latest last.
    branches: VecDeque<(u64, u64)>,
    done: Work,
    /// What was done at the last samples that had cycles.
    at_branch_sample: Work,
    at_instruction_sample: Work,
    /// Instructions since the last instruction sample.
    unsampled: u64,
    /// With a period of time: the number of the period that has its sample.
    sampled_period: Option<u64>,
}

impl Synthesizer {
    pub fn new() -> Synthesizer {
        Synthesizer {
            time: 0,
            cpu: -1,
            thread: Thread::UNKNOWN,
            calls: CallStack::default(),
            next: 0,
            in_transaction: false,
            branches: VecDeque::new(),
            done: Work::default(),
            at_branch_sample: Work::default(),
            at_instruction_sample: Work::default(),
            unsampled: 0,
            sampled_period: None,
        }
    }

    pub fn start_piece(&mut self, piece: &Decoded) {
        self.cpu = piece.cpu;
        if piece.follows_break {
            self.forget_path();
        }
    }

    #[inline(always)]
    pub fn apply(&mut self, step: &Step, piece: &Decoded, shared: &mut Shared) {
        match *step {
            Step::Run {
                start,
                starts,
                size,
                count,
            } => self.run(
                Run {
                    start,
                    starts,
                    size,
                    count,
                },
                shared,
            ),
            Step::Passed { count, end } => self.pass(count, end),
            Step::Branch {
                kind,
                from,
                to,
                passed,
                length,
            } => {
                if passed > 0 {
                    self.pass(passed, from.wrapping_add(length.into()));
                }
                self.branch(kind, from, to, shared);
            }
            Step::Time(time) => self.time = self.time.max(time),
            Step::Thread(thread) => self.switch_to(thread, shared),
            Step::Cycles(cycles) => self.done.cycles = self.done.cycles.wrapping_add(cycles),
            Step::Event(index) => self.event(piece.events[index], shared),
            Step::Operation(index) => {
                shared
                    .operations
                    .add(&piece.operations[index], self.sample(0), &mut shared.output);
            }
        }
    }

    #[inline]
    fn sample(&self, ip: u64) -> Sample<'static> {
        Sample {
            mode: mode_of(ip),
            ip,
            pid: self.thread.pid,
            tid: self.thread.tid,
            time: self.time,
            cpu: self.cpu,
            period: 1,
            ..Sample::default()
        }
    }

    fn forget_path(&mut self) {
        self.calls.clear();
        self.branches.clear();
    }

    fn switch_to(&mut self, thread: Thread, shared: &mut Shared) {
        if thread == self.thread {
            return;
        }
        let calls = shared.stacks.remove(&thread.tid).unwrap_or_default();
        let left = std::mem::replace(&mut self.calls, calls);
        if left.depth() > 0 && self.thread.tid > 0 {
            shared.stacks.insert(self.thread.tid, left);
        }
        self.thread = thread;
    }

    #[inline(always)]
    fn pass(&mut self, count: u32, end: u64) {
        self.next = end;
        self.done.instructions += u64::from(count);
    }

    #[inline(always)]
    fn run(&mut self, run: Run, shared: &mut Shared) {
        self.next = run.end();
        let count = u64::from(run.count);
        let is_due = match shared.period {
            Some(Period::Instructions(period)) => self.unsampled + count >= period,
            Some(_) => self.is_due(shared.period),
            None => false,
        };
        if !is_due {
            self.unsampled += count;
            self.done.instructions += count;
            return;
        }
        for address in run.addresses() {
            self.instruction(address, shared);
        }
    }

    #[inline]
    fn is_due(&self, period: Option<Period>) -> bool {
        match period {
            Some(Period::Instructions(count)) => self.unsampled >= count,
            Some(Period::Nanoseconds(length) | Period::Ticks(length)) => {
                self.sampled_period != Some(self.time / length)
            }
            None => false,
        }
    }

    fn instruction(&mut self, ip: u64, shared: &mut Shared) {
        self.unsampled += 1;
        self.done.instructions += 1;
        if !self.is_due(shared.period) {
            return;
        }
        if let Some(Period::Nanoseconds(length)) = shared.period {
            self.sampled_period = Some(self.time / length);
        }

        let endian = shared.output.endian();
        shared.scratch.clear();
        self.calls.write_chain(
            ip,
            shared.synthesis.chain_depth,
            &mut Sink::new(&mut shared.scratch, endian),
        );
        let chain_size = shared.scratch.len();
        for &(from, to) in self.branches.iter().rev() {
            Sink::new(&mut shared.scratch, endian).words([from, to, 0]);
        }
        let (chain, branches) = shared.scratch.split_at(chain_size);
        let sample = Sample {
            period: std::mem::take(&mut self.unsampled),
            callchain: Words::new(chain, endian),
            branches: Branches {
                entries: Words::new(branches, endian),
                ..Branches::default()
            },
            ..self.sample(ip)
        };
        let flags = self.state_flags();
        let details = details_since(
            &mut self.at_instruction_sample,
            self.done,
            flags,
            self.calls.depth(),
        );
        shared
            .output
            .add(TraceEvent::Instructions, &sample, details);
    }

    fn state_flags(&self) -> BranchFlags {
        if self.in_transaction {
            BranchFlags::IN_TRANSACTION
        } else {
            BranchFlags::empty()
        }
    }

    #[inline(always)]
    fn branch(&mut self, kind: BranchKind, from: u64, to: u64, shared: &mut Shared) {
        let synthesis = shared.synthesis;
        let depth_before = self.calls.depth();
        self.calls.follow(kind, from, to, self.next);
        if synthesis.branch_stack > 0 {
            if self.branches.len() == synthesis.branch_stack {
                self.branches.pop_front();
            }
            self.branches.push_back((from, to));
        }

        let branch = Branch {
            kind,
            from: Some(from).filter(|from| *from != 0),
            to: Some(to).filter(|to| *to != 0),
        };
        let flags = BranchFlags::of(&branch) | self.state_flags();
        // As in perf, the end of a trace counts as a call, and its start as a return.
        let is_wanted = synthesis.all_branches
            || synthesis.calls && flags.intersects(BranchFlags::CALL | BranchFlags::TRACE_END)
            || synthesis.returns
                && flags.intersects(BranchFlags::RETURN | BranchFlags::TRACE_BEGIN);
        if !is_wanted {
            return;
        }
        let sample = BranchSample {
            mode: mode_of(branch.from.unwrap_or(to)),
            from,
            to,
            thread: self.thread,
            time: self.time,
            cpu: self.cpu,
        };
        let details = details_since(
            &mut self.at_branch_sample,
            self.done,
            flags,
            depth_before.max(self.calls.depth()),
        );
        shared.output.add_branch(&sample, &details);
    }

    fn event(&mut self, event: Event, shared: &mut Shared) {
        let mut ip = self.next;
        let (kind, payload) = match event {
            Event::Reached(address) => {
                self.next = address;
                return self.instruction(address, shared);
            }
            Event::Transaction { is_active } => {
                self.in_transaction = is_active;
                (TraceEvent::Transactions, 0)
            }
            Event::Gap(gap) => {
                self.forget_path();
                if gap.cause == GapCause::Overflow && shared.synthesis.hides_overflows {
                    return;
                }
                ip = gap.address.unwrap_or(0);
                (TraceEvent::Error, GapReason::index_of(gap.cause) as u64)
            }
            Event::Synchronization { offset, address } => {
                ip = address.unwrap_or(ip);
                self.next = ip;
                (TraceEvent::Synchronization, offset as u64)
            }
            Event::Ptwrite { payload, .. } => (TraceEvent::Ptwrite, payload),
            Event::Power(Power::CoreBusRatio(ratio)) => (TraceEvent::BusRatio, ratio.into()),
            Event::Power(Power::Mwait(payload)) => (TraceEvent::Mwait, payload),
            Event::Power(Power::Entry(payload)) => (TraceEvent::PowerEntry, payload),
            Event::Power(Power::ExecutionStopped { is_exact }) => {
                (TraceEvent::ExecutionStop, is_exact.into())
            }
            Event::Power(Power::Exit(payload)) => (TraceEvent::PowerExit, payload),
            Event::Timestamp(_)
            | Event::Cycles(_)
            | Event::Context(_)
            | Event::Contradiction(_) => return,
        };
        shared.output.add(
            kind,
            &self.sample(ip),
            TraceDetails {
                payload,
                flags: self.state_flags(),
                ..TraceDetails::default()
            },
        );
    }
}

/// With the work since `last`, if cycles have been counted since.
#[inline]
fn details_since(last: &mut Work, now: Work, flags: BranchFlags, depth: u32) -> TraceDetails {
    let mut details = TraceDetails {
        flags,
        depth,
        ..TraceDetails::default()
    };
    if now.cycles != last.cycles {
        details.instructions = (now.instructions - last.instructions) as u32;
        details.payload = now.cycles.wrapping_sub(last.cycles);
        *last = now;
    }
    details
}
