//! The recording loop: from the ring buffers into a file or a pipe.

mod background;
mod binaries;
mod capture;
pub(crate) mod features;
mod jit_maps;
mod output;
mod rotation;
mod segment;
mod vdso;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base::Diagnostic;
use perfdata::{AttrFlags, Body, Comm, Compression, Features};
use symbols::kernel::Running;
use symbols::{Embedding, LocalHost};
use sys::Signal;

use capture::Capture;
pub use capture::Evidence;
pub use output::Destination;
use output::{Form, Output};
use rotation::Rotator;
pub use rotation::{Rotation, Trigger};
use segment::Segment;
pub use segment::Written;

use crate::error::IoContext;
use crate::event::Event;
use crate::sampling::{Sampler, Sampling, Tally, Timing};
use crate::supervisor::Supervisor;
use crate::synthesize::Stream;
use crate::{Ending, Error, Notice, Plan, Result};

/// The rings are drained at least this often, which bounds what the death of ferf can cost.
const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// Rounds start this short, and grow, so that the files of a short-lived process are still there to be captured.
const SHORTEST_ROUND: Duration = Duration::from_millis(5);

pub struct Options {
    pub destination: Destination,
    pub compression: Compression,
    /// Whether build ids and names go into the recording.
    pub names: bool,
    /// List every mapped binary, and not only those with samples.
    pub all_build_ids: bool,
    /// The build-id cache to fill.
    pub cache: Option<PathBuf>,
    pub kcore: bool,
    pub rotation: Option<Rotation>,
    /// The recording ends when its records take this many bytes.
    pub max_size: Option<u64>,
    pub realtime_priority: Option<i32>,
}

/// Finds the names that a finished recording at a path is to carry. Only the engine knows what its samples hit.
/// The flag is set for the last file, which the user waits for; the others are named while the recording goes on.
pub type Namer<'a> =
    dyn Fn(&Path, Evidence, bool) -> std::result::Result<Embedding, String> + Sync + 'a;

pub struct Summary {
    pub ending: Ending,
    /// The last file.
    pub written: Written,
    pub tally: Tally,
    pub wakeups: u64,
}

pub fn record(
    events: Vec<Event>,
    sampling: &Sampling,
    plan: &mut Plan,
    options: &Options,
    namer: &Namer,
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
    sampling.tracking.set(
        AttrFlags::BUILD_ID,
        options.names && sampling.tracking.contains(AttrFlags::BUILD_ID),
    );

    let mut notes = Vec::new();
    let (target, workload) = (&supervisor.plan().target, supervisor.workload_pid());
    let sampler = Sampler::open_with(events, &sampling, target, workload, timing, &mut notes)?;
    let features = sampler.features()?;
    let cache = symbols::Options {
        buildid_dir: options.cache.clone(),
        ..symbols::Options::default()
    };
    let mut recorder = Recorder {
        sampler,
        options,
        features,
        kernel: Running::new(Arc::new(LocalHost), cache).into(),
    };
    let unborn = workload.filter(|_| target.is_workload());
    let mut segment = recorder.begin(
        output,
        unborn.map_or(Existing::Target, Existing::BeforeExec),
        &mut notes,
    )?;
    notes
        .into_iter()
        .for_each(|note| tell(Notice::Diagnostic(note)));

    if let Some(priority) = options.realtime_priority {
        sys::process::set_realtime_priority(priority)
            .context(|| format!("cannot take real-time priority {priority}"))?;
    }
    if !timing.delayed {
        recorder.sampler.enable()?;
    }
    supervisor.release(tell)?;
    segment
        .output
        .start()
        .map_err(|cause| options.cannot("replace", cause))?;
    std::thread::scope(|scope| {
        let mut rotator = Rotator::new(scope, options, namer);
        let result = recorder.run(segment, &mut supervisor, &mut rotator, tell);
        if result.is_err() {
            _ = recorder.sampler.disable();
            supervisor.finish();
        }
        result
    })
}

impl Options {
    fn cannot(&self, verb: &str, cause: io::Error) -> Error {
        Error::Io {
            what: format!("cannot {verb} {}", self.destination),
            cause,
        }
    }

    fn stopped(&self, cause: io::Error) -> Error {
        let what = format!(
            "the recording ends here, and can be read this far; cannot write more to {}",
            self.destination
        );
        Error::Io { what, cause }
    }
}

/// The processes that a new file has to describe.
enum Existing {
    Target,
    /// A workload that will report itself when it calls `exec`.
    BeforeExec(i32),
    /// The target's processes and the children that they had in the previous file.
    Descendants(Vec<i32>),
}

struct Recorder<'a> {
    sampler: Sampler,
    options: &'a Options,
    features: Features,
    kernel: Arc<Running>,
}

impl Recorder<'_> {
    fn begin(
        &mut self,
        output: Output,
        existing: Existing,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Segment> {
        let options = self.options;
        // This is done first so that kernel samples have names even if ferf is killed and the machine rebooted.
        if let Some(Err(error)) =
            (self.sampler.sees_kernel() && options.cache.is_some()).then(|| self.kernel.remember())
        {
            notes.push(Diagnostic::warning(format!(
                "cannot put the kernel's symbols into the build-id cache: {error}"
            )));
        }
        if let Some(folder) = output.kcore_dir().filter(|_| options.kcore) {
            self.kernel.save_kcore(&folder).map_err(|error| {
                Error::Failed(format!("cannot copy the kernel's code: {error}"))
            })?;
        }
        let mut records = self.sampler.describe_kernel(&self.kernel, notes);
        let processes = match (existing, self.sampler.processes()) {
            (Existing::BeforeExec(pid), _) => {
                let mut stream = Stream::new(&self.sampler.events()[0].attr, AttrFlags::empty());
                let name = sys::workload::NAME_BEFORE_EXEC.to_bytes();
                stream.push(&Body::Comm(Comm {
                    pid,
                    tid: pid,
                    name,
                    exec: false,
                }));
                records.extend(stream.records);
                Vec::new()
            }
            (_, None) => sys::procfs::processes(),
            (Existing::Target, Some(named)) => named.to_vec(),
            (Existing::Descendants(all), Some(_)) => all,
        };
        records.extend(self.sampler.describe_processes(&processes, notes));

        let capture = options.names.then(|| Capture::new(self.kernel.clone()));
        let segment = Segment::new(
            output,
            self.sampler.events(),
            self.features.clone(),
            options,
            capture,
        );
        let mut segment = segment.map_err(|cause| options.cannot("write to", cause))?;
        segment
            .processes
            .extend(self.sampler.processes().unwrap_or_default());
        segment
            .begin_with(&records)
            .map_err(|cause| options.cannot("write to", cause))?;
        Ok(segment)
    }

    fn run(
        &mut self,
        mut segment: Segment,
        supervisor: &mut Supervisor,
        rotator: &mut Rotator,
        tell: &mut dyn FnMut(Notice),
    ) -> Result<Summary> {
        let options = self.options;
        let (mut round, mut wakeups) = (SHORTEST_ROUND, 0);
        loop {
            self.sampler
                .wait_with(|fds| supervisor.wait(fds, round.min(rotator.time_left())));
            round = if self.sampler.modules_are_changing() {
                SHORTEST_ROUND
            } else {
                LONGEST_ROUND.min(round + round / 2)
            };
            wakeups += 1;
            let goes_on = supervisor.attend(self.sampler.opened(), tell)?;
            // A workload's events end just before it does, and its status is wanted.
            if !goes_on || self.sampler.all_tasks_ended() && !supervisor.plan().target.is_workload()
            {
                break;
            }
            let drained = self
                .sampler
                .drain(&mut segment)
                .and_then(|()| segment.end_round(self.sampler.tally().newest));
            drained.map_err(|cause| options.stopped(cause))?;
            if let Some(limit) = options
                .max_size
                .filter(|&limit| rotator.earlier_size() + segment.size() >= limit)
            {
                tell(Notice::Progress(format!(
                    "size limit reached ({} KB), stopping session",
                    limit / 1024
                )));
                break;
            }
            if rotator.is_due(
                std::mem::take(&mut supervisor.wants_new_file),
                segment.size(),
            ) {
                segment = self.rotate(segment, rotator)?;
            }
            rotator
                .report(false, tell)
                .map_err(|cause| options.stopped(cause))?;
        }
        self.sampler.disable()?;
        self.sampler
            .drain_last(&mut segment)
            .map_err(|cause| options.stopped(cause))?;
        let tally = self.sampler.tally();
        segment
            .end_round(tally.newest)
            .and_then(|()| segment.close(tally))
            .map_err(|cause| options.stopped(cause))?;
        // A runtime may write its names as it ends, so they are read after that.
        let ending = supervisor.finish();
        let written = rotator
            .complete_last(segment, tally.newest, tell)
            .map_err(|cause| options.stopped(cause))?;
        Ok(Summary {
            ending,
            written,
            tally,
            wakeups,
        })
    }

    fn rotate(&mut self, mut segment: Segment, rotator: &mut Rotator) -> Result<Segment> {
        let (options, tally) = (self.options, self.sampler.tally());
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
        self.begin(output, processes, &mut Vec::new())
    }
}
