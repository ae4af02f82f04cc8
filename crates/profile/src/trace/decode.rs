//! Decodes one piece of trace into steps. Pieces need nothing of each other, so this is parallel.

use hwtrace::{
    BlockCache, Branch, BranchKind, Context, Event, GapCause, Listener, Run, etm, pt, spe,
};
use perfdata::CpuMode;

use super::code::{Memory, mode_of};
use super::format::{Format, TraceClock};
use super::losses::Losses;
use super::plan::Plan;
use super::side_band::{SideBand, Thread};
use super::stretches::{Origin, Piece};
use crate::timeline::Timeline;

/// For one piece. Real trace makes fewer than ten for each byte.
const MOST_STEPS: usize = 8 << 20;
/// A TSC packet has this many bits of the counter.
const TSC_BITS: u32 = 56;

/// One thing that happened. It takes 24 bytes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// The fields of a [`Run`]. Whole, it would leave no room for the tag.
    Run {
        start: u64,
        starts: u64,
        size: u8,
        count: u8,
    },
    /// In place of runs, where no instruction is sampled.
    Passed {
        count: u32,
        end: u64,
    },
    /// 0 stands for an address that is not known.
    Branch {
        kind: BranchKind,
        from: u64,
        to: u64,
        /// Most branches end what was [`Step::Passed`], and save that step: its count, or 0, and
        /// how far it ends after `from`.
        passed: u32,
        length: u8,
    },
    Time(u64),
    Thread(Thread),
    Cycles(u64),
    /// An index into [`Decoded::events`].
    Event(usize),
    /// An index into [`Decoded::operations`].
    Operation(usize),
}

#[derive(Default)]
pub(super) struct Decoded {
    pub cpu: i32,
    /// Whether it starts a stretch, so that what ran before it is not known.
    pub follows_break: bool,
    pub steps: Vec<Step>,
    pub events: Vec<Event>,
    pub operations: Vec<spe::Record>,
    pub losses: Losses,
}

/// What all pieces are decoded with.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    pub plan: &'a Plan,
    pub side_band: &'a SideBand,
    pub timeline: &'a Timeline,
}

/// `steps` is empty, and is only given for its memory.
pub(super) fn decode(
    piece: &Piece,
    surroundings: Surroundings,
    blocks: &mut BlockCache,
    steps: Vec<Step>,
) -> Decoded {
    let plan = surroundings.plan;
    let mut recorder = Recorder::new(piece, surroundings);
    recorder.decoded.steps = steps;
    match &plan.info.format {
        Format::IntelPt(info) => {
            let depth = match plan.synthesis.quickness {
                0 => pt::Depth::Full,
                1 => pt::Depth::Addresses,
                _ => pt::Depth::Synchronization,
            };
            let config = pt::Config {
                ratios: info.ratios,
                depth,
            };
            recorder.begin(None);
            pt::decode(
                &piece.bytes,
                piece.part.clone(),
                &config,
                blocks,
                &mut recorder,
            );
        }
        Format::CoreSight(_) => {
            if let Some(config) = piece.origin.unit.and_then(|unit| unit.config) {
                recorder.begin(first_timestamp(piece, config));
                etm::decode(
                    &piece.bytes,
                    piece.part.clone(),
                    &config,
                    blocks,
                    &mut recorder,
                );
            }
        }
        Format::Spe => {
            recorder.begin(None);
            for record in spe::records(&piece.bytes[piece.part.clone()]) {
                recorder.operation(record);
            }
        }
        Format::Unsupported(_) => {}
    }
    recorder.push_beginning();
    recorder.push_passed();
    recorder.decoded.losses.has_used_unpatched_code = recorder.memory.has_used_unpatched_code;
    recorder.decoded
}

/// CoreSight dates what has already run, so the start of a piece goes by its first timestamp.
fn first_timestamp(piece: &Piece, config: etm::Config) -> Option<u64> {
    if !piece.origin.unit?.has_kernel_clock {
        return None;
    }
    etm::Packets::new(&piece.bytes, piece.part.start, config).find_map(|(_, packet)| match packet {
        etm::Packet::Timestamp { value, .. } => Some(value),
        _ => None,
    })
}

/// Writes down what a decoder tells, and follows the time and the thread to give it their code.
struct Recorder<'a> {
    surroundings: Surroundings<'a>,
    origin: Origin,
    /// Of the piece, in its stretch.
    offset: u64,
    /// `None` where the trace's timestamps cannot be related to the recording's.
    clock: Option<TraceClock>,
    time: Option<u64>,
    thread: Thread,
    /// The trace itself has named the thread.
    has_context_id: bool,
    keeps_branches: bool,
    keeps_runs: bool,
    /// Without runs: the instructions that are in no step yet, and where they end.
    passed: u32,
    passed_end: u64,
    /// Where the path has resumed. That is no branch if it is lost again before anything runs.
    beginning: Option<u64>,
    memory: Memory<'a>,
    decoded: Decoded,
}

impl<'a> Recorder<'a> {
    fn new(piece: &Piece, surroundings: Surroundings<'a>) -> Recorder<'a> {
        let Surroundings {
            plan,
            side_band,
            timeline,
        } = surroundings;
        let clock = match &plan.info.format {
            Format::IntelPt(info) => Some(info.clock),
            Format::CoreSight(_)
                if !piece.origin.unit.is_some_and(|unit| unit.has_kernel_clock) =>
            {
                None
            }
            _ => Some(side_band.clock),
        };
        let synthesis = &plan.synthesis;
        Recorder {
            surroundings,
            origin: piece.origin,
            offset: piece.offset,
            clock: clock.filter(|clock| clock.is_known() && plan.is_timed()),
            time: None,
            thread: Thread::UNKNOWN,
            has_context_id: false,
            keeps_branches: synthesis.has_branches()
                || synthesis.chain_depth + synthesis.branch_stack > 0,
            keeps_runs: synthesis.instructions.is_some(),
            passed: 0,
            passed_end: 0,
            beginning: None,
            memory: Memory::new(timeline, &side_band.pokes),
            decoded: Decoded {
                cpu: piece.origin.cpu,
                follows_break: piece.part.start == 0,
                ..Decoded::default()
            },
        }
    }

    fn begin(&mut self, ticks: Option<u64>) {
        if let Some(ticks) = ticks {
            self.set_ticks(ticks);
        }
        if self.time.is_none() && self.origin.time != 0 {
            self.time = Some(self.origin.time);
            // With a clock, the trace will give its own time, which is earlier.
            if self.clock.is_none() {
                self.push(Step::Time(self.origin.time));
            }
        }
        // Trace of no known time is decoded by the last maps, and has to be named by them too.
        if self.time.is_none() && self.clock.is_none() {
            self.push(Step::Time(self.surroundings.side_band.last_time));
        }
        self.thread = self.thread_by_records();
        self.push(Step::Thread(self.thread));
        self.memory.move_to(self.thread.pid, self.time);
    }

    #[inline(always)]
    fn push(&mut self, step: Step) {
        self.push_passed();
        self.push_alone(step);
    }

    #[inline(always)]
    fn push_passed(&mut self) {
        if self.passed > 0 {
            let count = std::mem::take(&mut self.passed);
            self.push_alone(Step::Passed {
                count,
                end: self.passed_end,
            });
        }
    }

    #[inline(always)]
    fn push_branch(&mut self, kind: BranchKind, from: u64, to: u64) {
        let length = self.passed_end.wrapping_sub(from);
        if length > u8::MAX.into() {
            self.push_passed();
        }
        let passed = std::mem::take(&mut self.passed);
        self.push_alone(Step::Branch {
            kind,
            from,
            to,
            passed,
            length: length as u8,
        });
    }

    #[inline(always)]
    fn push_alone(&mut self, step: Step) {
        if self.decoded.steps.len() < MOST_STEPS {
            self.decoded.steps.push(step);
        } else {
            self.decoded.losses.has_met_limit = true;
        }
    }

    #[inline(always)]
    fn push_beginning(&mut self) {
        if let Some(to) = self.beginning {
            self.beginning = None;
            self.push_branch(BranchKind::Tracing, 0, to);
        }
    }

    fn thread_by_records(&self) -> Thread {
        let Surroundings {
            side_band,
            timeline,
            ..
        } = self.surroundings;
        // A switch is recorded a little before the old thread's trace ends, and a little after the
        // new one's starts. Where only some threads are traced, the others have none of it.
        let is_traced = |thread: Thread| {
            self.origin.tid == -1 || thread.tid != 0 && timeline.process_of(thread.tid).is_some()
        };
        if self.origin.is_per_cpu
            && let Some(time) = self.time
            && let Some(thread) = side_band.thread_on(self.origin.cpu, time, is_traced)
        {
            return thread;
        }
        self.thread_with_id(self.origin.tid)
    }

    fn thread_with_id(&self, tid: i32) -> Thread {
        Thread {
            pid: self.surroundings.timeline.process_of(tid).unwrap_or(tid),
            tid,
        }
    }

    fn set_thread(&mut self, thread: Thread) {
        if thread != self.thread {
            self.thread = thread;
            self.push(Step::Thread(thread));
        }
        self.memory.move_to(thread.pid, self.time);
    }

    fn set_ticks(&mut self, mut ticks: u64) {
        let Some(clock) = self.clock else {
            return;
        };
        if matches!(self.surroundings.plan.info.format, Format::IntelPt(_))
            && self.origin.reference != 0
        {
            // The value with these low bits that is nearest to the reference.
            let ahead = (ticks.wrapping_sub(self.origin.reference) << (64 - TSC_BITS)) as i64;
            ticks = self
                .origin
                .reference
                .wrapping_add_signed(ahead >> (64 - TSC_BITS));
        }
        let time = clock.time(ticks);
        self.time = Some(time);
        self.push(Step::Time(time));
        self.set_thread(if self.has_context_id {
            self.thread
        } else {
            self.thread_by_records()
        });
    }

    fn set_context_id(&mut self, id: Option<u32>) {
        if let Some(id) = id {
            self.has_context_id = true;
            self.set_thread(self.thread_with_id(id as i32));
        }
    }

    fn set_context(&mut self, context: Context) {
        /// Of TRCCONFIGR: the kernel runs at level 2, and its thread's id is traced as the VM's.
        const THREAD_IN_VM_ID: u32 = 1 << 15 | 1 << 7;
        const THREAD_IN_CONTEXT_ID: u32 = 1 << 6;
        let config = self
            .origin
            .unit
            .and_then(|unit| unit.config)
            .map_or(0, |config| config.trcconfigr);
        if !self.origin.is_per_cpu {
            return;
        }
        if config & THREAD_IN_VM_ID == THREAD_IN_VM_ID {
            self.set_context_id(context.vm_id);
        } else if config & THREAD_IN_CONTEXT_ID != 0 {
            self.set_context_id(context.context_id);
        }
    }

    fn operation(&mut self, record: Result<spe::Record, spe::Damaged>) {
        let Ok(record) = record else {
            return self.decoded.losses.add_gap(GapCause::Damage, None);
        };
        self.has_context_id = record.context_id.is_some();
        if let Some(ticks) = record.timestamp {
            self.set_ticks(ticks);
        }
        self.set_context_id(record.context_id);
        self.push(Step::Operation(self.decoded.operations.len()));
        self.decoded.operations.push(record);
    }

    fn add_gap(&mut self, cause: GapCause, address: Option<u64>) {
        let is_about_code = matches!(
            cause,
            GapCause::NoCode | GapCause::Patched | GapCause::Mismatch
        );
        let address = match address {
            Some(address) if is_about_code => address,
            _ => return self.decoded.losses.add_gap(cause, None),
        };
        match self.memory.locate(address) {
            Some((object, _)) => self.decoded.losses.add_gap(cause, Some(object)),
            None if cause == GapCause::NoCode => {
                self.decoded
                    .losses
                    .add_unmapped(mode_of(address) == CpuMode::Kernel);
            }
            None => self.decoded.losses.add_gap(cause, None),
        }
    }

    fn keep(&mut self, event: Event) {
        if !self.decoded.losses.has_met_limit {
            self.push(Step::Event(self.decoded.events.len()));
            self.decoded.events.push(event);
        }
    }
}

impl Listener for Recorder<'_> {
    #[inline]
    fn space(&mut self, address: u64) -> u64 {
        self.memory.state(address)
    }

    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }

    #[inline(always)]
    fn ran(&mut self, run: Run) {
        self.push_beginning();
        let Run {
            start,
            starts,
            size,
            count,
        } = run;
        if self.keeps_runs {
            self.push_alone(Step::Run {
                start,
                starts,
                size,
                count,
            });
        } else {
            self.passed = self.passed.saturating_add(count.into());
            self.passed_end = run.end();
        }
        if !self.decoded.losses.has_met_limit {
            self.decoded.losses.instructions += u64::from(run.count);
        }
    }

    fn wants_branches(&self) -> bool {
        self.keeps_branches
    }

    #[inline(always)]
    fn branched(&mut self, branch: Branch) {
        if !self.keeps_branches {
            return;
        }
        if branch.kind == BranchKind::Tracing && branch.to.is_none() && self.beginning.is_some() {
            // Nothing has run since it began.
            self.beginning = None;
            return;
        }
        self.push_beginning();
        match branch.from {
            Some(from) => self.push_branch(branch.kind, from, branch.to.unwrap_or(0)),
            None => self.beginning = branch.to,
        }
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Timestamp(ticks) => self.set_ticks(ticks),
            Event::Cycles(cycles) => self.push(Step::Cycles(cycles)),
            Event::Context(context) => self.set_context(context),
            Event::Contradiction(address) => self.add_gap(GapCause::Mismatch, Some(address)),
            Event::Gap(mut gap) => {
                self.beginning = None;
                if gap.cause == GapCause::NoCode
                    && let Some(address) = gap.address
                    && mode_of(address) == CpuMode::Kernel
                    && self.memory.is_patched(address)
                {
                    gap.cause = GapCause::Patched;
                }
                self.add_gap(gap.cause, gap.address);
                self.keep(Event::Gap(gap));
            }
            Event::Synchronization { offset, address } => self.keep(Event::Synchronization {
                offset: offset + self.offset as usize,
                address,
            }),
            _ => self.keep(event),
        }
    }
}
