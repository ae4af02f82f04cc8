//! `ferf record`

mod always_on;
mod parquet;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use base::Diagnostic;
use base::text::counted;
use perfdata::Compression;
use record::event::{Catalog, Event, Sides};
use record::recording::{Analyses, Destination, Evidence, Options, Rotation, Summary, Trigger};
use record::sampling::{CallGraph, Method, Sampling};
use record::{Ending, GuestKernel, Notice, Target};

use self::always_on::AlwaysOnFlags;
use self::parquet::ParquetFolder;
use crate::exit::{Outcome, UsageError};
use crate::flags::sampling::SamplingFlags;
use crate::flags::times::TimeOrSize;
use crate::flags::{EventFlags, TargetFlags, TimingFlags, refused};
use crate::flags::{SymbolFlags, WaitFlags, cache_dir};
use crate::markers::TemporaryProbes;
use crate::progress::with_labelled_progress;
use crate::recorder;

/// Tracepoints can fire a million times a second. perf asks for as much.
pub const TRACING_PAGES: usize = 1024;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(args(lacking()))]
pub struct Args {
    #[command(flatten)]
    pub events: EventFlags,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub timing: TimingFlags,
    #[command(flatten)]
    pub sampling: SamplingFlags,
    /// What takes the samples: `perf` events, or `ptrace` where those are forbidden
    #[arg(long, value_name = "KIND", value_parser = Method::parse, help_heading = "Samples")]
    pub sampler: Option<Method>,
    #[command(flatten)]
    pub waits: WaitFlags,
    #[command(flatten)]
    pub output: OutputFlags,
    #[command(flatten)]
    pub always_on: AlwaysOnFlags,
    #[command(flatten)]
    tuning: TuningFlags,
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    pub command: Vec<OsString>,
    /// What `kvm record` adds.
    #[arg(skip)]
    pub sides: Sides,
    #[arg(skip)]
    pub guests: Vec<GuestKernel>,
    /// Without `--sampler`, ptrace is used where perf events are forbidden.
    #[arg(skip)]
    pub falls_back_to_ptrace: bool,
    /// Where names are looked for at the end.
    #[arg(skip)]
    pub symbols: SymbolFlags,
    /// A report follows, which will say how many stacks were cut.
    #[arg(skip)]
    pub is_reported_next: bool,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Output file, - for stdout, or with --switch-output a FOLDER/; an existing file becomes
    /// FILE.old [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Compress with zstd, at level 1 (the default) to 22, or not (0); on with --call-graph auto
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..=22))]
    pub compression_level: Option<i32>,
    /// Store no build ids and no names
    #[arg(short = 'B', long, overrides_with = "buildid")]
    pub no_buildid: bool,
    #[arg(long, hide = true)]
    pub buildid: bool,
    /// Do not store the command lines of the recorded processes
    #[arg(long)]
    pub no_command_lines: bool,
    /// Do not copy binaries into the build-id cache
    #[arg(short = 'N', long, overrides_with = "buildid_cache")]
    pub no_buildid_cache: bool,
    #[arg(long, hide = true)]
    pub buildid_cache: bool,
    /// List and cache every mapped binary, not only those with samples
    #[arg(long)]
    pub buildid_all: bool,
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    pub buildid_dir: Option<PathBuf>,
    /// The running kernel's vmlinux, to take names from
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// Write a directory that also holds a copy of /proc/kcore
    #[arg(long)]
    pub kcore: bool,
    /// Start a new file on SIGUSR2 (`signal`), at a size (10M) or after a time (30s, 5m, 1h, 1d)
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "signal", value_parser = parse_trigger)]
    pub switch_output: Option<Trigger>,
    /// Keep only the last N of those files
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub switch_max_files: Option<u32>,
    /// Append a timestamp to the file name
    #[arg(long)]
    pub timestamp_filename: bool,
    /// Stop when the recording has this size, such as 500M
    #[arg(long, value_name = "SIZE", value_parser = base::size::parse_with_unit)]
    pub max_size: Option<u64>,
    /// Drain the ring buffers with this real-time priority
    #[arg(short, long, value_name = "PRIORITY")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..=99))]
    pub realtime: Option<i32>,
    /// Print no notes, warnings or summary
    #[arg(short, long)]
    pub quiet: bool,
    /// Show the events' attributes
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Check the flags and the events, then stop
    #[arg(long)]
    pub dry_run: bool,
}

/// These only tune how perf works inside, or ask for what ferf always does.
#[derive(Clone, Debug, Default)]
struct TuningFlags;

fn ignored(name: &'static str) -> clap::Arg {
    clap::Arg::new(name)
        .long(name)
        .help("Has no effect")
        .help_heading("Accepted for compatibility with perf")
}

impl clap::Args for TuningFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let mut flags = vec![ignored("timestamp-boundary").action(clap::ArgAction::SetTrue)];
        for name in ["aio", "threads"] {
            flags.push(
                ignored(name)
                    .value_name("N")
                    .num_args(0..=1)
                    .require_equals(true),
            );
        }
        for name in [
            "affinity",
            "mmap-flush",
            "num-thread-synthesize",
            "proc-map-timeout",
        ] {
            flags.push(ignored(name).value_name("VALUE"));
        }
        command.args(flags)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for TuningFlags {
    fn from_arg_matches(_: &clap::ArgMatches) -> Result<TuningFlags, clap::Error> {
        Ok(TuningFlags)
    }

    fn update_from_arg_matches(&mut self, _: &clap::ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}

fn lacking() -> Vec<clap::Arg> {
    const NO_BPF: &str = "it loads no BPF programs; use `ferf probe` with --filter";
    vec![
        refused(
            "aux-sample",
            None,
            "use -S for the latest trace at a signal",
        ),
        refused("clang-path", None, NO_BPF),
        refused("clang-opt", None, NO_BPF),
        refused(
            "setup-filter",
            None,
            "filter tracepoints with --filter, and other samples in `ferf report`",
        ),
        refused("no-samples", Some('n'), "use `-e dummy`, or `ferf stat`"),
        refused("group", None, "put the events in braces: -e '{A,B}'"),
        refused(
            "debuginfod",
            None,
            "set DEBUGINFOD_URLS for the command that reads the recording",
        ),
    ]
}

fn parse_trigger(text: &str) -> Result<Trigger, &'static str> {
    if text == "signal" {
        return Ok(Trigger::Signal);
    }
    match TimeOrSize::parse(text) {
        Some(TimeOrSize::Time(time)) => Ok(Trigger::Time(time)),
        Some(TimeOrSize::Size(size)) => Ok(Trigger::Size(size)),
        None => Err("give `signal`, a size with B, K, M or G, or a time with s, m, h or d"),
    }
}

impl OutputFlags {
    /// `has_trigger_events` implies `--switch-output`.
    fn options(
        &self,
        call_graph: CallGraph,
        has_trigger_events: bool,
    ) -> Result<Options, UsageError> {
        let settings = crate::config::get();
        let names = !self.no_buildid && (self.buildid || !settings.skip_build_ids);
        let caches = !self.no_buildid_cache && (self.buildid_cache || !settings.skip_cache);
        Ok(Options {
            destination: self.destination()?,
            command_lines: !self.no_command_lines,
            compression: match self.compression_level {
                Some(level @ 1..) => Compression::Zstd { level },
                // Whole stacks are long, and much alike.
                None if call_graph == CallGraph::Auto => Compression::Zstd { level: 1 },
                _ => Compression::None,
            },
            names,
            all_build_ids: self.buildid_all,
            cache: if names && caches {
                cache_dir(self.buildid_dir.as_ref())
            } else {
                None
            },
            kcore: self.kcore,
            rotation: self.rotation(has_trigger_events)?,
            max_size: self.max_size,
            realtime_priority: self.realtime.filter(|&priority| priority > 0),
            retention: None,
            window: None,
            trigger_events: Vec::new(),
            labels: Default::default(),
        })
    }

    fn destination(&self) -> Result<Destination, UsageError> {
        match &self.output {
            None => Ok(Destination::Path("perf.data".into())),
            Some(path) if crate::output::is_terminal(path) => Err(UsageError(
                "a recording is not for a terminal; pipe it into a command, or name a file".into(),
            )),
            Some(path) if path == Path::new("-") => Ok(Destination::StandardOutput),
            Some(path) => Ok(Destination::Path(path.clone())),
        }
    }

    fn rotation(&self, has_trigger_events: bool) -> Result<Option<Rotation>, UsageError> {
        let trigger = self
            .switch_output
            .or(has_trigger_events.then_some(Trigger::Signal));
        if trigger.is_none() && self.switch_max_files.is_some() {
            return Err(UsageError(
                "--switch-max-files needs --switch-output".into(),
            ));
        }
        if trigger.is_none() && !self.timestamp_filename {
            return Ok(None);
        }
        Ok(Some(Rotation {
            trigger,
            max_files: self.switch_max_files.map(|count| count as usize),
        }))
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let ending = match self.record()? {
            Some(summary) => summary.ending,
            None => Ending::default(),
        };
        Ok(recorder::conclude(ending, self.output.quiet))
    }

    /// For the commands that record a fixed set of tracepoints, each of whose events is needed.
    pub fn add_tracepoints(&mut self, events: &str) {
        self.events.add(events);
        self.sampling.mmap_pages.get_or_insert(TRACING_PAGES);
    }

    /// `None` for a dry run.
    pub fn record(&self) -> anyhow::Result<Option<Summary>> {
        let catalog = Catalog::local().with_sides(self.sides);
        let mut event_flags = self.events.clone();
        let _probes = TemporaryProbes::add(&mut event_flags, &self.target, &self.command)?;
        let mut events = self.waits.events(&event_flags, &catalog)?;
        let target = self.target.target(!self.command.is_empty(), &events)?;
        let mut sampling = self.sampling.sampling(&self.target, &target);
        sampling.guests.clone_from(&self.guests);
        for note in self.waits.apply(&mut sampling, &catalog)? {
            self.tell(Notice::Diagnostic(note));
        }
        sampling.method = self.choose_sampler(&catalog, &sampling, &target)?;
        if sampling.method == Method::Ptrace {
            events = self.events_for_ptrace(&catalog)?;
        }
        let options = self.options(&catalog, &mut events, &mut sampling)?;

        if self.output.verbose > 0 {
            for event in record::sampling::attributes(events.clone(), &sampling, &target)? {
                recorder::show_attributes(&event);
            }
        }
        if self.output.dry_run {
            record::sampling::attributes(events, &sampling, &target)?;
            return Ok(None);
        }

        let unwatched = target.tasks.unwatched_children();
        let mut plan = self.timing.plan(&self.command, target)?;
        let sources = symbols::Options {
            vmlinux: self.output.vmlinux.clone(),
            buildid_dir: options.cache.clone(),
            // Ending a recording must not wait for a download.
            debuginfod: None,
            ..self.symbols.options()
        };
        let unwinding = live::Unwinding::new(sources.clone());
        let parquet = self
            .always_on
            .parquet_folder(&options)
            .map(|root| ParquetFolder {
                root,
                names: sources.clone(),
            });
        let publisher = |path: &Path, start| match &parquet {
            Some(folder) => folder
                .publish(path, start)
                .map_err(|error| format!("no Parquet file for {}: {error:#}", path.display())),
            None => Ok(()),
        };
        let analyses = Analyses {
            publisher: &publisher,
            namer: &|path, evidence, is_last| self.find_names(path, evidence, &sources, is_last),
            start_unwinder: &|layouts| unwinding.start(layouts),
            judge_chains: if self.output.quiet {
                None
            } else {
                Some(&live::judge_chains)
            },
        };
        let summary = record::recording::record(
            events,
            &sampling,
            &mut plan,
            &options,
            &analyses,
            &mut |notice| self.tell(notice),
        )?;

        let mut diagnostics = summary.tally.diagnostics();
        if !self.is_reported_next {
            diagnostics.extend(unwinding.diagnostics(self.output.verbose > 0));
        }
        diagnostics.extend(unwinding.warning_about_sleepers());
        diagnostics.extend(unwatched.hint(summary.tally.samples));
        for diagnostic in diagnostics {
            self.tell(Notice::Diagnostic(diagnostic));
        }
        let wakeups = summary.tally.wakeups;
        self.tell(Notice::Progress(format!(
            "Woken up {wakeups} times to write data"
        )));
        self.tell(Notice::Progress(captured(&summary, &options)));
        Ok(Some(summary))
    }

    fn options(
        &self,
        catalog: &Catalog,
        events: &mut Vec<Event>,
        sampling: &mut Sampling,
    ) -> anyhow::Result<Options> {
        let output = &self.output;
        let always_on = &self.always_on;
        let mut options = output.options(sampling.call_graph, always_on.has_trigger_events())?;
        // Which binaries ran is known only once the trace is decoded.
        options.all_build_ids |= events.iter().any(|event| event.trace.is_some());
        options.trigger_events = always_on.add_trigger_events(catalog, events)?;
        let has_own_cache = output.buildid_dir.is_some() || output.no_buildid_cache;
        always_on.apply(&mut options, sampling, has_own_cache)?;
        if options.retention.is_some() && output.compression_level.is_none() {
            options.compression = Compression::Zstd { level: 1 };
        }
        Ok(options)
    }

    fn events_for_ptrace(&self, catalog: &Catalog) -> anyhow::Result<Vec<Event>> {
        Ok(self.events.events(catalog, || catalog.parse("cpu-clock"))?)
    }

    fn choose_sampler(
        &self,
        catalog: &Catalog,
        sampling: &Sampling,
        target: &Target,
    ) -> anyhow::Result<Method> {
        if let Some(method) = self.sampler {
            return Ok(method);
        }
        if self.output.dry_run {
            return Ok(Method::PerfEvents);
        }
        let Some(reason) = record::why_perf_events_are_forbidden() else {
            return Ok(Method::PerfEvents);
        };
        let by_ptrace = Sampling {
            method: Method::Ptrace,
            ..sampling.clone()
        };
        let events = self.events_for_ptrace(catalog)?;
        let would_ptrace_serve = record::sampling::attributes(events, &by_ptrace, target).is_ok()
            && !target.tasks.include_another_users();
        if !would_ptrace_serve {
            // Opening the events will say what stands in their way.
            return Ok(Method::PerfEvents);
        }

        if !self.falls_back_to_ptrace {
            let message = format!(
                "cannot open perf events: {reason}; or sample user code with `--sampler ptrace`"
            );
            return Err(record::Error::Forbidden(message).into());
        }
        let costs = "sampling with ptrace, since perf events are forbidden: there are no kernel \
                     frames, the default rate is 99 Hz, and a sampled system call may fail with \
                     EINTR";
        self.tell(Notice::Diagnostic(
            Diagnostic::warning(costs).with_remedy(reason),
        ));
        Ok(Method::Ptrace)
    }

    fn find_names(
        &self,
        path: &Path,
        evidence: Evidence,
        sources: &symbols::Options,
        is_last: bool,
    ) -> Result<symbols::Embedding, String> {
        let shows_progress = is_last && !self.output.quiet;
        let names = with_labelled_progress("Storing names", shows_progress, |progress| {
            live::find_names(path, evidence, sources, self.output.verbose > 0, progress)
        });
        names.map_err(|error| format!("{:#}", anyhow::Error::from(error)))
    }

    fn tell(&self, notice: Notice) {
        if !self.output.quiet {
            recorder::show("record", notice);
        }
    }
}

/// perf's last line.
fn captured(summary: &Summary, options: &Options) -> String {
    let name = match &options.destination {
        Destination::StandardOutput => "-".to_owned(),
        Destination::Path(path) if options.rotation.is_some() && options.retention.is_none() => {
            format!("{}.<timestamp>", path.display())
        }
        Destination::Path(path) => path.display().to_string(),
    };
    let size = megabytes(summary.written.size);
    let mut line = format!("Captured and wrote {size:.3} MB {name}");
    if summary.samples > 0 || summary.tally.trace_bytes.is_none() {
        line += &format!(" ({})", counted(summary.samples, "sample"));
    }

    if let Some((original, compressed @ 1..)) = summary.written.compressed {
        let ratio = original as f64 / compressed as f64;
        let original = megabytes(original);
        line += &format!(", compressed (original {original:.3} MB, ratio is {ratio:.3})");
    }
    line
}

fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
