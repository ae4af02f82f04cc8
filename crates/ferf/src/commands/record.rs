//! `ferf record`

mod carry;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::flags::sampling::SamplingFlags;
use base::text::counted;
use perfdata::Compression;
use record::event::{Catalog, Sides};
use record::recording::{Destination, Evidence, Options, Rotation, Summary, Trigger};
use record::{Ending, GuestKernel, Notice};

use crate::console;
use crate::exit::{Outcome, UsageError};
use crate::flags::units::scaled;
use crate::flags::{EventFlags, TargetFlags, TimingFlags, refused};
use crate::flags::{SymbolFlags, cache_dir};
use crate::progress::with_labelled_progress;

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
    #[command(flatten)]
    pub output: OutputFlags,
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
    /// Where names are looked for at the end.
    #[arg(skip)]
    pub symbols: SymbolFlags,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Where to write, or - for standard output; a previous file becomes FILE.old [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Compress with zstd, at level 1 (the default) to 22
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..=22))]
    pub compression_level: Option<i32>,
    /// Store no build ids and no names
    #[arg(short = 'B', long, overrides_with = "buildid")]
    pub no_buildid: bool,
    #[arg(long, hide = true)]
    pub buildid: bool,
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
    /// Make the recording a folder that also holds the kernel's code
    #[arg(long)]
    pub kcore: bool,
    /// Start a new file on SIGUSR2 (`signal`), at a size (10M) or after a time (30s, 5m, 1h, 1d)
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "signal")]
    #[arg(value_parser = parse_trigger)]
    pub switch_output: Option<Trigger>,
    /// Keep only the last N of those files
    #[arg(long, value_name = "N", requires = "switch_output", value_parser = clap::value_parser!(u32).range(1..))]
    pub switch_max_files: Option<u32>,
    /// Add the time to the file's name
    #[arg(long)]
    pub timestamp_filename: bool,
    /// Stop when the recording has this size, such as 500M
    #[arg(long, value_name = "SIZE", value_parser = base::size::parse_with_unit)]
    pub max_size: Option<u64>,
    /// Drain the ring buffers with this real-time priority
    #[arg(short, long, value_name = "PRIORITY", value_parser = clap::value_parser!(i32).range(0..=99))]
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

impl clap::Args for TuningFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flag = |name: &'static str| {
            clap::Arg::new(name)
                .long(name)
                .help("Has no effect")
                .help_heading("Accepted for perf's sake")
        };
        let optional = |name| {
            flag(name)
                .value_name("N")
                .num_args(0..=1)
                .require_equals(true)
        };
        command
            .args(["aio", "threads"].map(optional))
            .args(
                [
                    "affinity",
                    "mmap-flush",
                    "num-thread-synthesize",
                    "proc-map-timeout",
                ]
                .map(|name| flag(name).value_name("VALUE")),
            )
            .arg(flag("timestamp-boundary").action(clap::ArgAction::SetTrue))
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

fn lacking() -> [clap::Arg; 10] {
    const NO_TRACE: &str = "it records no hardware trace";
    const ROTATE: &str =
        "to keep only the latest samples, use --switch-output with --switch-max-files";
    [
        refused("snapshot", Some('S'), NO_TRACE),
        refused("aux-sample", None, NO_TRACE),
        refused("overwrite", None, ROTATE),
        refused("tail-synthesize", None, ROTATE),
        refused(
            "switch-output-event",
            None,
            "use --switch-output with a signal, a size or a time",
        ),
        refused(
            "off-cpu",
            None,
            "use `-e sched:sched_switch -g`, or --switch-events",
        ),
        refused(
            "namespaces",
            None,
            "binaries and JIT maps in containers are found without it",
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

fn parse_trigger(text: &str) -> Result<Trigger, String> {
    let seconds = scaled(text, &[('s', 1), ('m', 60), ('h', 3600), ('d', 86400)]);
    let time = seconds.map(|seconds| Trigger::Time(Duration::from_secs(seconds)));
    let trigger = (text == "signal")
        .then_some(Trigger::Signal)
        .or(time)
        .or(base::size::parse_with_unit(text).ok().map(Trigger::Size));
    trigger.ok_or_else(|| {
        "give `signal`, a size with B, K, M or G, or a time with s, m, h or d".into()
    })
}

impl OutputFlags {
    fn options(&self) -> Result<Options, UsageError> {
        let destination = match &self.output {
            Some(path) if path == Path::new("-") => Destination::StandardOutput,
            path => Destination::Path(path.clone().unwrap_or_else(|| "perf.data".into())),
        };
        if self
            .output
            .as_deref()
            .is_some_and(crate::output::is_terminal)
        {
            return Err(UsageError(
                "a recording is not for a terminal; pipe it into a command, or name a file".into(),
            ));
        }
        let rotation = Rotation {
            trigger: self.switch_output,
            most_files: self.switch_max_files.map(|n| n as usize),
        };
        let settings = crate::config::get();
        let names = !self.no_buildid && (self.buildid || !settings.skip_build_ids);
        let caches = !self.no_buildid_cache && (self.buildid_cache || !settings.skip_cache);
        Ok(Options {
            destination,
            compression: match self.compression_level {
                Some(level @ 1..) => Compression::Zstd { level },
                _ => Compression::None,
            },
            names,
            all_build_ids: self.buildid_all,
            cache: cache_dir(self.buildid_dir.as_ref()).filter(|_| names && caches),
            kcore: self.kcore,
            rotation: (self.switch_output.is_some() || self.timestamp_filename).then_some(rotation),
            max_size: self.max_size,
            realtime_priority: self.realtime.filter(|&priority| priority > 0),
        })
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let ending = self
            .record()?
            .map_or(Ending::default(), |summary| summary.ending);
        Ok(crate::recorder::conclude(ending, self.output.quiet))
    }

    /// `None` for a dry run.
    pub fn record(&self) -> anyhow::Result<Option<Summary>> {
        let catalog = Catalog::local().with_sides(self.sides);
        let events = self.events.events(&catalog, || catalog.default_event())?;
        let target = self.target.target(!self.command.is_empty(), &events)?;
        let mut sampling = self.sampling.sampling(&self.target, &target);
        sampling.guests.clone_from(&self.guests);
        let options = self.output.options()?;
        if self.output.verbose > 0 || self.output.dry_run {
            let configured = record::sampling::attributes(events.clone(), &sampling, &target)?;
            configured
                .iter()
                .filter(|_| self.output.verbose > 0)
                .for_each(crate::recorder::show_attributes);
        }
        if self.output.dry_run {
            return Ok(None);
        }
        let mut plan = self.timing.plan(&self.command, target)?;
        let sources = symbols::Options {
            vmlinux: self.output.vmlinux.clone(),
            buildid_dir: options.cache.clone(),
            // Ending a recording must not wait for a download.
            debuginfod: None,
            ..self.symbols.options()
        };
        let namer = |path: &Path, evidence: Evidence, is_last: bool| {
            let carry = with_labelled_progress(
                "Storing names",
                is_last && !self.output.quiet,
                |progress| {
                    carry::carry_names(path, evidence, &sources, self.output.verbose > 0, progress)
                },
            );
            carry.map_err(|error| format!("{error:#}"))
        };
        let mut tell = |notice| {
            if !self.output.quiet {
                crate::recorder::show("record", notice);
            }
        };
        let summary =
            record::recording::record(events, &sampling, &mut plan, &options, &namer, &mut tell)?;
        if !self.output.quiet {
            summary.tally.diagnostics().iter().for_each(console::tell);
        }
        tell(Notice::Progress(format!(
            "Woken up {} times to write data",
            summary.wakeups
        )));
        tell(Notice::Progress(captured(&summary, &options)));
        Ok(Some(summary))
    }
}

fn captured(summary: &Summary, options: &Options) -> String {
    let megabytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let name = match &options.destination {
        Destination::StandardOutput => "-".to_owned(),
        Destination::Path(path) if options.rotation.is_some() => {
            format!("{}.<timestamp>", path.display())
        }
        Destination::Path(path) => path.display().to_string(),
    };
    let compression = summary
        .written
        .compressed
        .filter(|&(_, packed)| packed > 0)
        .map(|(unpacked, packed)| {
            format!(
                ", compressed (original {:.3} MB, ratio is {:.3})",
                megabytes(unpacked),
                unpacked as f64 / packed as f64
            )
        });
    let (size, samples) = (
        megabytes(summary.written.size),
        counted(summary.tally.samples, "sample"),
    );
    format!(
        "Captured and wrote {size:.3} MB {name} ({samples}){}",
        compression.unwrap_or_default()
    )
}
