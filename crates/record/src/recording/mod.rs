//! Recording into a file or a pipe.

mod background;
mod binaries;
mod capture;
mod command_lines;
mod completion;
mod copies;
mod early_check;
mod evidence;
mod flight;
mod folder;
mod inventory;
mod jit_dumps;
mod jit_maps;
mod moved_text;
mod options;
mod output;
mod programs;
mod record_clock;
mod rotation;
mod segment;
mod sink;
mod spans;
mod utc;
mod vdso;

use std::sync::Arc;

use base::Diagnostic;
use perfdata::series::Member;
use perfdata::{AttrFlags, Body, Comm, Features, Header, Provenance};
use symbols::LocalHost;
use symbols::kernel::Running;
use sys::Signal;

use capture::Capture;
pub use capture::Evidence;
use completion::Completion;
pub use completion::Publisher;
use early_check::EarlyCheck;
pub use early_check::{ChainVerdict, JudgeChains};
use flight::Flight;
use folder::Folder;
use inventory::{Description, Inventory, ThisMachine};
pub use options::{Options, Retention, Rotation, Trigger, Window};
pub use output::{Destination, is_recording_folder};
pub(crate) use output::{Form, Output};
use rotation::Rotator;
pub use segment::{Namer, Written};
use segment::{Segment, Store};
use sink::{FileSink, Pause, Surroundings};
use utc::UtcClock;

use crate::error::IoContext;
use crate::event::Event;
use crate::sampling::{Sampler, Sampling, StartUnwinder, Tally, Timing};
use crate::supervisor::Supervisor;
use crate::synthesize::Stream;
use crate::{Ending, Error, Notice, Plan, Result};

/// The steps of a recording that need the engine, which this crate does not know.
pub struct Analyses<'a> {
    pub namer: &'a Namer<'a>,
    pub start_unwinder: &'a StartUnwinder<'a>,
    /// `None` where nobody would read the warning.
    pub judge_chains: Option<&'a JudgeChains<'a>>,
    /// For each file of a folder.
    pub publisher: &'a Publisher<'a>,
}

pub struct Summary {
    pub ending: Ending,
    /// The last file.
    pub written: Written,
    pub tally: Tally,
    /// Those in the files. The flight recorder has dropped the rest of the tally's.
    pub samples: u64,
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
    let completion = Completion {
        options,
        namer: analyses.namer,
        publisher: analyses.publisher,
        folder: open_folder(options)?,
        turn: Default::default(),
    };
    let repaired = completion.repair_folder();
    let mut notes = repaired.map_err(|cause| options.cannot("read", cause))?;
    let member = completion
        .folder
        .as_ref()
        .map(|it| it.open_member(utc::now()));
    let output = rotation::open_output(options, member.as_ref())
        .map_err(|cause| options.cannot("create", cause))?;
    if !options.labels.is_empty() && output.form == Form::Pipe {
        return Err(Error::Usage(
            "a pipe cannot carry --label; name a file".into(),
        ));
    }
    if options.rotation.is_some() && output.form != Form::File {
        return Err(Error::Usage(
            "--switch-output and --timestamp-filename need a file to write to".into(),
        ));
    }
    if options.window.is_some() && events.iter().any(|event| event.trace.is_some()) {
        return Err(Error::Usage(
            "--overwrite keeps no hardware trace; -S keeps the latest of it".into(),
        ));
    }
    let timing = Timing {
        delayed: !plan.delay.starts_enabled(),
        pausable: plan.control.is_some(),
    };
    let stdout_is_taken = options.destination == Destination::StandardOutput;
    let mut supervisor = Supervisor::new(plan, stdout_is_taken, &[Signal::USR2])?;
    supervisor.takes_snapshots =
        options.may_switch() && output.form == Form::File || sampling.trace.snapshot.is_some();

    let mut sampling = sampling.clone();
    if !options.names {
        sampling.tracking -= AttrFlags::BUILD_ID;
    }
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
    let mut first = recorder.begin_first(output, member.as_ref(), &existing)?;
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
    if let First::File(segment) = &mut first {
        let started = segment.output.start();
        started.map_err(|cause| options.cannot("replace", cause))?;
    }

    std::thread::scope(|scope| {
        let events = recorder.sampler.events();
        let mut around = Surroundings {
            supervisor: &mut supervisor,
            rotator: Rotator::new(scope, &completion, member),
            early_check: EarlyCheck::new(scope, analyses.judge_chains, events, existing.joined()),
            clock: UtcClock::of(events),
            options,
            tell,
        };
        let result = match first {
            First::File(segment) => recorder.write_files(*segment, &mut around),
            First::Memory(flight, pipe) => recorder.write_dumps(*flight, pipe, &mut around),
        };
        if result.is_err() {
            _ = recorder.sampler.disable();
            supervisor.finish();
        }
        result
    })
}

fn open_folder(options: &Options) -> Result<Option<Folder>> {
    let (Some(retention), Destination::Path(path)) = (options.retention, &options.destination)
    else {
        return Ok(None);
    };
    let max_files = options.rotation.as_ref().and_then(|it| it.max_files);
    match Folder::open(path, retention, max_files, options.cache.clone()) {
        Ok(folder) => Ok(Some(folder)),
        Err(cause) => Err(options.cannot("record into", cause)),
    }
}

/// The processes that the first file has to describe.
enum Existing {
    Target,
    /// A workload that will report itself when it calls `exec`.
    BeforeExec(i32),
}

/// Where the first records go.
enum First<'a> {
    File(Box<Segment>),
    /// With the output, if that is no file and so cannot be opened again.
    Memory(Box<Flight<'a>>, Option<Output>),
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
    ) -> Result<Description> {
        self.save_kernel(output, notes)?;
        Ok(Description {
            kernel: self.sampler.describe_kernel(&self.kernel, notes),
            tasks: self.describe_tasks(existing, notes),
        })
    }

    fn begin_first(
        &mut self,
        output: Output,
        member: Option<&Member>,
        existing: &Description,
    ) -> Result<First<'a>> {
        let options = self.options;
        let events = self.sampler.events();
        if let Some(window) = options.window {
            let flight = Flight::new(options, window, events, self.kernel.clone(), existing);
            let pipe = (output.form != Form::File).then_some(output);
            return Ok(First::Memory(flight.into(), pipe));
        }
        let inventory = options
            .may_switch()
            .then(|| Inventory::of(existing, events));
        let segment = self.begin(output, member, existing, inventory, &UtcClock::of(events));
        let segment = segment.map_err(|cause| options.cannot("write to", cause))?;
        Ok(First::File(segment.into()))
    }

    /// Starts a file with its header and the records for what exists already.
    fn begin(
        &self,
        output: Output,
        member: Option<&Member>,
        existing: &Description,
        inventory: Option<Inventory>,
        clock: &UtcClock,
    ) -> std::io::Result<Segment> {
        let options = self.options;
        let capture = options.names.then(|| match member {
            Some(_) => Capture::repeated(self.kernel.clone()),
            None => Capture::new(self.kernel.clone()),
        });
        let Header {
            events, features, ..
        } = self.header(clock);
        let mut segment = Segment::new(output, &events, features, options, capture)?;
        if let Some(member) = member {
            segment.write_header_to(&member.header_path())?;
        }
        segment.inventory = inventory;
        segment.begin_with(existing)?;
        Ok(segment)
    }

    fn provenance(&self, clock: &UtcClock) -> Provenance {
        Provenance {
            utc_offset: clock.offset(),
            labels: self.options.labels.clone(),
        }
    }

    fn header(&self, clock: &UtcClock) -> Header {
        let events = self.sampler.events();
        let mut features = self.features.clone();
        features.set_provenance(&self.provenance(clock));
        Header {
            endian: features.endian(),
            form: perfdata::Form::Pipe,
            attr_size: events[0].attr.size(),
            events: events.clone(),
            features,
        }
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
        self.save_kcore(output)
    }

    fn save_kcore(&self, output: &Output) -> Result<()> {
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
                let tracking = self.sampler.tracking();
                let mut stream = Stream::new(&self.sampler.events()[0].attr, tracking);
                stream.push(&Body::Comm(Comm {
                    pid,
                    tid: pid,
                    name: sys::workload::NAME_BEFORE_EXEC.to_bytes(),
                    exec: false,
                }));
                crate::synthesize::namespaces(&mut stream, pid, pid);
                stream.records
            }
            Existing::Target => self.sampler.describe_tasks(notes),
        }
    }

    /// Fills `segment`, and the files that `--switch-output` starts after it.
    fn write_files(&mut self, mut segment: Segment, around: &mut Surroundings) -> Result<Summary> {
        let options = self.options;
        while let Some(Pause { requests, .. }) = self.run(&mut segment, around)? {
            segment = self.rotate(segment, requests, around)?;
        }

        let tally = self.sampler.tally();
        segment.set_provenance(&self.provenance(&around.clock));
        segment
            .close(tally)
            .map_err(|cause| options.stopped(cause))?;
        let ending = around.finish_workload();
        let written = around
            .rotator
            .complete_last(segment, tally.newest, around.tell);
        around.supervisor.answer_snapshots(usize::MAX);
        Ok(Summary {
            ending,
            written: written.map_err(|cause| options.stopped(cause))?,
            tally,
            samples: tally.samples,
        })
    }

    /// Drains the rings into `store`. `None` once the recording has ended.
    fn run(&mut self, store: &mut dyn Store, around: &mut Surroundings) -> Result<Option<Pause>> {
        let mut sink = FileSink::new(store, around, self.sampler.events());
        self.sampler.run(&mut sink)?;
        if let Some(pause) = sink.into_pause() {
            return Ok(Some(pause));
        }
        let mut sink = FileSink::new(store, around, self.sampler.events());
        self.sampler.finish(&mut sink)?;
        let tally = self.sampler.tally();
        around.clock.end_round(tally.newest);
        let ended = store.end_round(tally);
        ended.map_err(|cause| self.options.stopped(cause))?;
        Ok(None)
    }

    fn rotate(
        &mut self,
        mut old: Segment,
        requests: usize,
        around: &mut Surroundings,
    ) -> Result<Segment> {
        let options = self.options;
        let stopped = |cause| options.stopped(cause);
        let tally = self.sampler.tally();
        self.sampler.forget_sample_times();
        old.set_provenance(&self.provenance(&around.clock));
        old.close(tally).map_err(stopped)?;
        let mut inventory = old.inventory.take().unwrap_or_default();
        let modules = old.capture.as_ref().map(Capture::modules);
        around
            .rotator
            .retire(old, tally.newest, requests)
            .map_err(stopped)?;

        around.clock.start_new_file();
        let (output, member) = around.rotator.next_output().map_err(stopped)?;
        self.save_kcore(&output)?;
        self.refresh(&mut inventory);
        let mut existing = inventory.describe(self.sampler.events());
        existing.kernel.splice(..0, self.sampler.describe_trace());
        let next = self.begin(
            output,
            member.as_ref(),
            &existing,
            Some(inventory),
            &around.clock,
        );
        let mut next = next.map_err(stopped)?;
        if let (Some(capture), Some(modules)) = (&mut next.capture, modules) {
            capture.inherit_modules(modules);
        }
        Ok(next)
    }

    /// Holds the inventory against the machine.
    fn refresh(&mut self, inventory: &mut Inventory) {
        if !inventory.is_stale() {
            return inventory.sweep(&ThisMachine::new());
        }
        // Whatever there is to say was said for the first file.
        let notes = &mut Vec::new();
        let kernel = self.sampler.describe_kernel(&self.kernel, notes);
        let tasks = match self.sampler.processes() {
            Some(_) => self
                .sampler
                .describe_processes(&inventory.processes(), notes),
            None => self.sampler.describe_tasks(notes),
        };
        *inventory = Inventory::of(&Description { kernel, tasks }, self.sampler.events());
    }

    /// Keeps the latest records in `flight`, and writes them when asked, and at the end.
    fn write_dumps(
        &mut self,
        mut flight: Flight,
        pipe: Option<Output>,
        around: &mut Surroundings,
    ) -> Result<Summary> {
        let options = self.options;
        while let Some(pause) = self.run(&mut flight, around)? {
            let tally = self.sampler.tally();
            if pause.wants_file {
                let header = self.header(&around.clock);
                let started = around
                    .rotator
                    .dump(flight.dump(tally), header, pause.requests);
                started.map_err(|cause| options.stopped(cause))?;
            }
            if flight.wants_renewal() {
                flight.renew(tally, |inventory| self.refresh(inventory));
            }
            around.clock.start_new_file();
        }

        let tally = self.sampler.tally();
        let ending = around.finish_workload();
        let header = self.header(&around.clock);
        let written = around
            .rotator
            .dump_last(flight.dump(tally), &header, pipe, around.tell);
        around.supervisor.answer_snapshots(usize::MAX);
        Ok(Summary {
            ending,
            written: written.map_err(|cause| options.cannot("write to", cause))?,
            tally,
            samples: around.rotator.dumped_samples(),
        })
    }
}
