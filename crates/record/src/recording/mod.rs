//! Recording into a file or a pipe.

mod background;
mod binaries;
mod capture;
mod command_lines;
mod copies;
mod early_check;
mod jit_dumps;
mod jit_maps;
mod moved_text;
mod options;
mod output;
mod programs;
mod record_clock;
mod rotation;
mod segment;
mod vdso;

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use base::Diagnostic;
use perfdata::{AttrFlags, Body, Comm, Features, Record};
use symbols::LocalHost;
use symbols::kernel::Running;
use sys::Signal;

use capture::Capture;
pub use capture::Evidence;
use early_check::EarlyCheck;
pub use early_check::{ChainVerdict, JudgeChains};
pub use options::{Options, Rotation, Trigger};
pub use output::Destination;
use output::{Form, Output};
use rotation::Rotator;
use segment::Segment;
pub use segment::{Namer, Written};

use crate::error::IoContext;
use crate::event::Event;
use crate::sampling::{PollFlags, RecordSink, Sampler, Sampling, StartUnwinder, Tally, Timing};
use crate::supervisor::Supervisor;
use crate::synthesize::Stream;
use crate::{Ending, Error, Notice, Plan, Result};

/// The steps of a recording that need the engine, which this crate does not know.
pub struct Analyses<'a> {
    pub namer: &'a Namer<'a>,
    pub start_unwinder: &'a StartUnwinder<'a>,
    /// `None` where nobody would read the warning.
    pub judge_chains: Option<&'a JudgeChains<'a>>,
}

pub struct Summary {
    pub ending: Ending,
    /// The last file.
    pub written: Written,
    pub tally: Tally,
}

/// Runs the plan's command, if it has one, and records until that ends or a signal comes.
pub fn record(
    events: Vec<Event>,
    sampling: &Sampling,
    plan: &mut Plan,
    options: &Options,
    analyses: &Analyses,
    tell: &mut dyn FnMut(Notice),
) -> Result<Summary> {
    let output = Output::open(&options.destination, options.kcore)
        .map_err(|cause| options.cannot("create", cause))?;
    if options.rotation.is_some() && output.form != Form::File {
        return Err(Error::Usage(
            "--switch-output and --timestamp-filename need a file to write to".into(),
        ));
    }
    let timing = Timing {
        delayed: !plan.delay.starts_enabled(),
        pausable: plan.control.is_some(),
    };
    let stdout_is_taken = options.destination == Destination::StandardOutput;
    let mut supervisor = Supervisor::new(plan, stdout_is_taken, &[Signal::USR2])?;

    let mut sampling = sampling.clone();
    if !options.names {
        sampling.tracking -= AttrFlags::BUILD_ID;
    }
    let mut notes = Vec::new();
    let target = &supervisor.plan().target;
    let workload = supervisor.workload_pid();
    let sampler = Sampler::open_with(
        events,
        &sampling,
        target,
        workload,
        timing,
        analyses.start_unwinder,
        &mut notes,
    )?;

    let existing = match workload {
        Some(pid) if target.is_workload() => Existing::BeforeExec(pid),
        _ => Existing::Target,
    };
    let mut recorder = Recorder::new(sampler, options)?;
    let existing = recorder.describe(existing, &output, &mut notes)?;
    let mut segment = recorder.begin(output, &existing)?;
    for note in notes {
        tell(Notice::Diagnostic(note));
    }

    if let Some(priority) = options.realtime_priority {
        sys::process::set_realtime_priority(priority)
            .context(|| format!("cannot take real-time priority {priority}"))?;
    }
    if !timing.delayed {
        recorder.sampler.enable()?;
    }
    supervisor.release(tell)?;
    let started = segment.output.start();
    started.map_err(|cause| options.cannot("replace", cause))?;

    std::thread::scope(|scope| {
        let mut rotator = Rotator::new(scope, options, analyses.namer);
        let events = recorder.sampler.events();
        let check = EarlyCheck::new(scope, analyses.judge_chains, events, existing);
        let result = recorder.write_files(segment, &mut supervisor, &mut rotator, check, tell);
        if result.is_err() {
            _ = recorder.sampler.disable();
            supervisor.finish();
        }
        result
    })
}

/// The processes that a new file has to describe.
enum Existing {
    Target,
    /// A workload that will report itself when it calls `exec`.
    BeforeExec(i32),
    /// The target's processes and the children that they had in the previous file.
    Descendants(Vec<i32>),
}

/// What stays the same from one file of a recording to the next.
struct Recorder<'a> {
    sampler: Sampler,
    options: &'a Options,
    features: Features,
    kernel: Arc<Running>,
}

impl<'a> Recorder<'a> {
    fn new(sampler: Sampler, options: &'a Options) -> Result<Recorder<'a>> {
        let cache = symbols::Options {
            buildid_dir: options.cache.clone(),
            ..symbols::Options::default()
        };
        Ok(Recorder {
            features: sampler.features()?,
            sampler,
            options,
            kernel: Running::new(Arc::new(LocalHost), cache).into(),
        })
    }

    /// The records for what exists already.
    fn describe(
        &mut self,
        existing: Existing,
        output: &Output,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<u8>> {
        self.save_kernel(output, notes)?;
        let mut records = self.sampler.describe_kernel(&self.kernel, notes);
        records.extend(self.describe_tasks(existing, notes));
        Ok(records)
    }

    /// Starts a file with its header and the records of `describe`.
    fn begin(&mut self, output: Output, existing: &[u8]) -> Result<Segment> {
        let options = self.options;
        let capture = options.names.then(|| Capture::new(self.kernel.clone()));
        let events = self.sampler.events();
        let mut segment = Segment::new(output, events, self.features.clone(), options, capture)
            .map_err(|cause| options.cannot("write to", cause))?;
        segment
            .processes
            .extend(self.sampler.processes().unwrap_or_default());
        segment
            .begin_with(existing)
            .map_err(|cause| options.cannot("write to", cause))?;
        Ok(segment)
    }

    /// This is done first, so that kernel samples have names even if ferf is killed and the machine
    /// rebooted.
    fn save_kernel(&self, output: &Output, notes: &mut Vec<Diagnostic>) -> Result<()> {
        if self.sampler.sees_kernel()
            && self.options.cache.is_some()
            && let Err(error) = self.kernel.remember()
        {
            notes.push(Diagnostic::warning(format!(
                "cannot put the kernel's symbols into the build-id cache: {error}"
            )));
        }
        if self.options.kcore
            && let Some(folder) = output.kcore_dir()
            && let Err(error) = self.kernel.save_kcore(&folder)
        {
            return Err(Error::Failed(format!(
                "cannot copy the kernel's code: {error}"
            )));
        }
        Ok(())
    }

    fn describe_tasks(&mut self, existing: Existing, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        match existing {
            Existing::BeforeExec(pid) => {
                let mut stream = Stream::new(&self.sampler.events()[0].attr, AttrFlags::empty());
                stream.push(&Body::Comm(Comm {
                    pid,
                    tid: pid,
                    name: sys::workload::NAME_BEFORE_EXEC.to_bytes(),
                    exec: false,
                }));
                stream.records
            }
            Existing::Descendants(all) if self.sampler.processes().is_some() => {
                self.sampler.describe_processes(&all, notes)
            }
            Existing::Descendants(_) | Existing::Target => self.sampler.describe_tasks(notes),
        }
    }

    /// Fills `segment`, and the files that `--switch-output` starts after it.
    fn write_files<'scope, 'env>(
        &mut self,
        mut segment: Segment,
        supervisor: &mut Supervisor,
        rotator: &mut Rotator<'scope, 'env>,
        mut early_check: EarlyCheck<'scope, 'env>,
        tell: &mut dyn FnMut(Notice),
    ) -> Result<Summary> {
        let options = self.options;
        loop {
            let mut sink = FileSink {
                segment: &mut segment,
                supervisor,
                rotator,
                early_check: &mut early_check,
                options,
                tell,
                wants_next_file: false,
            };
            self.sampler.run(&mut sink)?;
            if !sink.wants_next_file {
                self.sampler.finish(&mut sink)?;
                break;
            }
            segment = self.rotate(segment, rotator)?;
        }

        let tally = self.sampler.tally();
        segment
            .end_round(tally)
            .and_then(|()| segment.close(tally))
            .map_err(|cause| options.stopped(cause))?;
        if let Some(warning) = early_check.finish() {
            tell(Notice::Diagnostic(warning));
        }
        // A runtime may write its names as it ends, so they are read after that.
        let ending = supervisor.finish();
        let written = rotator
            .complete_last(segment, tally.newest, tell)
            .map_err(|cause| options.stopped(cause))?;
        Ok(Summary {
            ending,
            written,
            tally,
        })
    }

    fn rotate(&mut self, mut segment: Segment, rotator: &mut Rotator) -> Result<Segment> {
        let options = self.options;
        let tally = self.sampler.tally();
        self.sampler.forget_sample_times();
        let processes = Existing::Descendants(segment.processes.iter().copied().collect());
        segment
            .close(tally)
            .and_then(|()| rotator.retire(segment, tally.newest))
            .map_err(|cause| options.stopped(cause))?;

        let mut output = Output::open(&options.destination, options.kcore)
            .map_err(|cause| options.stopped(cause))?;
        output.start().map_err(|cause| options.stopped(cause))?;
        // Whatever there is to say was said for the first file.
        let existing = self.describe(processes, &output, &mut Vec::new())?;
        self.begin(output, &existing)
    }
}

/// Writes the rounds into one file, until the recording ends or the next file is due.
struct FileSink<'a, 'plan, 'scope, 'env> {
    segment: &'a mut Segment,
    supervisor: &'a mut Supervisor<'plan>,
    rotator: &'a mut Rotator<'scope, 'env>,
    early_check: &'a mut EarlyCheck<'scope, 'env>,
    options: &'a Options,
    tell: &'a mut dyn FnMut(Notice),
    wants_next_file: bool,
}

impl RecordSink for FileSink<'_, '_, '_, '_> {
    fn wait(&mut self, rings: &[BorrowedFd], most: Duration) -> Vec<PollFlags> {
        self.supervisor
            .wait(rings, most.min(self.rotator.time_left()))
    }

    fn begin_round(&mut self, sampler: &Sampler) -> Result<ControlFlow<()>> {
        if !self.supervisor.attend(sampler.opened(), self.tell)? {
            return Ok(ControlFlow::Break(()));
        }
        // A workload's events end just before it does, and its status is wanted.
        if sampler.all_tasks_ended() && !self.supervisor.plan().target.is_workload() {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }

    fn side_band(&mut self, record: &Record) {
        self.segment.see(record);
    }

    fn records(&mut self, run: &[u8]) -> Result<()> {
        self.early_check.add(run);
        let written = self.segment.write(run);
        written.map_err(|cause| self.options.stopped(cause))
    }

    fn end_round(&mut self, sampler: &mut Sampler) -> Result<ControlFlow<()>> {
        self.segment
            .end_round(sampler.tally())
            .and_then(|()| self.rotator.announce_complete(self.tell))
            .map_err(|cause| self.options.stopped(cause))?;

        if let Some(warning) = self.early_check.poll(sampler.tally().samples) {
            (self.tell)(Notice::Diagnostic(warning));
        }

        let size = self.segment.size();
        if let Some(limit) = self.options.max_size
            && self.rotator.earlier_size() + size >= limit
        {
            let line = format!("size limit reached ({} KB), stopping session", limit / 1024);
            (self.tell)(Notice::Progress(line));
            return Ok(ControlFlow::Break(()));
        }

        let was_signalled = std::mem::take(&mut self.supervisor.wants_new_file);
        if self.rotator.is_due(was_signalled, size) {
            self.wants_next_file = true;
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }
}
