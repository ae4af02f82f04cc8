//! The top of the command line.

mod spelling;

use std::ffi::OsString;

use anyhow::Context;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::commands::{
    annotate, archive, buildid_cache, buildid_list, check, config, diff, doctor, evlist, export,
    generate, inject, kallsyms, kvm, list, probe, profile, record, report, script, stat, test, top,
    version,
};
use crate::exit::{self, Outcome};
use crate::flags::refused;
use crate::{output, recorder};

/// A Linux profiler that stands in for perf
#[derive(Parser)]
#[command(
    name = "ferf",
    version,
    infer_long_args = true,
    args_override_self = true,
    args(lacking_flags())
)]
pub struct Cli {
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    pub buildid_dir: Option<std::path::PathBuf>,
    /// Accepted: ferf starts no pager
    #[arg(long)]
    no_pager: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sample a command, running processes or the whole machine into perf.data
    Record(Box<record::Args>),
    /// Record and report in one step
    Profile(Box<profile::Args>),
    /// Count events
    Stat(Box<stat::Args>),
    /// Show the events that this machine has
    List(list::Args),
    /// Show ferf's version
    Version(version::Args),
    /// Say whether ferf has one of perf's optional features
    Check(check::Args),
    /// The program that `profile --demo` records
    #[command(hide = true)]
    DemoWorkload,
    /// Show where a recording's time went
    Report(Box<report::Report>),
    /// Print every sample of a recording
    Script(Box<script::Script>),
    /// Show a function's instructions and source with their samples
    Annotate(Box<annotate::Annotate>),
    /// Make a page, a flame graph, or a file for another program
    Export(Box<export::Export>),
    /// Show what changed between recordings
    Diff(Box<diff::Diff>),
    /// List a recording's events
    Evlist(evlist::Evlist),
    /// Copy a recording, mending it or adding build ids or JIT code for other tools
    Inject(Box<inject::Inject>),
    /// Show where the time is going right now
    Top(Box<top::Top>),
    /// Profile virtual machines from their host
    Kvm(Box<kvm::Kvm>),
    /// Pack a recording with its binaries and debug files, or unpack such an archive
    Archive(Box<archive::Arguments>),
    /// Manage the cache of binaries and kernel symbols
    BuildidCache(Box<buildid_cache::Arguments>),
    /// List the build ids of a recording, a binary or the running kernel
    BuildidList(Box<buildid_list::Arguments>),
    /// Say what limits sampling and names, on this machine or in a recording
    Doctor(Box<doctor::Arguments>),
    /// Look up symbols of the running kernel
    Kallsyms(Box<kallsyms::Arguments>),
    Probe(Box<probe::Args>),
    /// Check a vmlinux against kallsyms, or run a workload to profile
    Test(Box<test::Arguments>),
    /// Show or change the settings in ~/.perfconfig
    Config(config::Arguments),
    /// Write ferf's manual pages or shell completions
    #[command(subcommand)]
    Generate(generate::Command),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        sys::survive_file_size_limit();
        let result = match self {
            Command::Annotate(command) => command.run(),
            Command::Archive(arguments) => archive::run(*arguments),
            Command::BuildidCache(arguments) => buildid_cache::run(*arguments),
            Command::BuildidList(arguments) => buildid_list::run(*arguments),
            Command::Check(command) => command.run(),
            Command::Config(command) => command.run(),
            Command::DemoWorkload => profile::demo::work(),
            Command::Diff(command) => command.run(),
            Command::Doctor(arguments) => doctor::run(*arguments),
            Command::Evlist(command) => command.run(),
            Command::Export(command) => command.run(),
            Command::Generate(command) => command.run(Cli::command()),
            Command::Inject(command) => command.run(),
            Command::Kallsyms(arguments) => kallsyms::run(*arguments),
            Command::Kvm(command) => command.run(),
            Command::List(command) => command.run(),
            Command::Probe(command) => command.run(),
            Command::Profile(command) => command.run(),
            Command::Record(command) => command.run(),
            Command::Report(command) => command.run(),
            Command::Script(command) => command.run(),
            Command::Stat(command) => command.run(),
            Command::Test(command) => command.run(),
            Command::Top(command) => command.run(),
            Command::Version(command) => command.run(),
        };
        result.map_err(recorder::classify)
    }
}

fn lacking_flags() -> [clap::Arg; 6] {
    const VERBOSE: &str = "give the subcommand -v";
    [
        refused("paginate", Some('p'), "pipe the output into a pager"),
        refused(
            "debugfs-dir",
            None,
            "tracefs is found wherever it is mounted",
        ),
        refused("debug", None, VERBOSE),
        refused("debug-file", None, VERBOSE),
        refused("exec-path", None, "it has no helper programs"),
        refused("html-path", None, "see `ferf help COMMAND`"),
    ]
}

/// perf's other subcommands, each with the nearest that ferf offers.
const LACKING_COMMANDS: [(&str, &str); 13] = [
    ("bench", "it has no benchmarks of the kernel"),
    (
        "c2c",
        "it does not analyse cache lines; `ferf record -d` records data addresses",
    ),
    ("daemon", "run `ferf record --switch-output` as a service"),
    ("data", "`ferf export` converts a recording"),
    ("ftrace", "try `ferf probe` with `ferf record`"),
    ("iostat", "try `ferf stat` with the events of the I/O units"),
    ("kmem", "try `ferf record -e 'kmem:*'`"),
    ("kwork", "try `ferf record -e 'irq:*,workqueue:*'`"),
    ("lock", "try `ferf record -g -e 'lock:*'`"),
    ("mem", "try `ferf record -d -W` with a memory event"),
    ("sched", "try `ferf record -e 'sched:*'` and `ferf script`"),
    (
        "timechart",
        "`ferf export` writes timelines for other viewers",
    ),
    (
        "trace",
        "try `ferf record -e 'raw_syscalls:*'` and `ferf script`",
    ),
];

/// Flags of perf's subcommands for which ferf has no advice. They are no typing mistakes.
const LACKING_FLAGS: &str = "Latency addr-range all-cpus aslr bootconfig branch-history cache clang-opt clang-path cputype
    cycles-hist debug-mode debuginfod disable-order dlarg dlfilter dump-raw-trace dump-unsorted-raw-trace exclude-other
    gen-script graph-function group-sort-idx gtk guest-code guest-data hide-unresolved ignore-callees insn-trace itrace
    mem-mode mmaps modules parent per-event-dump percent-type percore-show-thread pretty range samples sched-stat script
    show-kernel-path show-namespace-events show-on-off-events show-ref-call-graph show-round-events
    show-text-poke-events skip-empty socket-filter stitch-lbr stop-bt stream strip switch-off switch-on target-ns threads
    total-cycles vm-time-correlation xed";

/// Ends the process on wrong usage or `--help`.
pub fn parse(mut arguments: Vec<OsString>) -> Cli {
    match arguments.get(1).and_then(|first| first.to_str()) {
        Some("-v") => arguments[1] = "version".into(),
        Some("-vv") => _ = arguments.splice(1..2, ["version".into(), "--build-options".into()]),
        Some("--list-cmds") => list(|ferf| {
            ferf.get_subcommands()
                .filter(|it| !it.is_hide_set())
                .map(|it| it.get_name().to_owned())
                .collect()
        }),
        Some("--list-opts") => list(|ferf| {
            let flags = ferf
                .get_arguments()
                .filter(|it| !it.is_hide_set())
                .filter_map(|it| it.get_long());
            flags
                .chain(["help", "version", "list-cmds", "list-opts"])
                .map(|long| format!("--{long}"))
                .collect()
        }),
        _ => {}
    }
    Cli::try_parse_from(spelling::normalize(arguments))
        .unwrap_or_else(|error| end_with(&explain(error)))
}

/// For shell completions that were written for perf.
fn list(words: fn(&clap::Command) -> Vec<String>) -> ! {
    let printed =
        output::to_stdout(|out| Ok(writeln!(out, "{}", words(&Cli::command()).join(" "))?));
    exit::now(printed.map(|()| Outcome::Complete))
}

/// `--help` and `--version` are results, whose failed write is an error.
fn end_with(error: &clap::Error) -> ! {
    if error.use_stderr() {
        error.exit()
    }
    exit::now(
        error
            .print()
            .context("standard output")
            .map(|()| Outcome::Complete),
    )
}

fn explain(mut error: clap::Error) -> clap::Error {
    if let (ErrorKind::UnknownArgument, Some(ContextValue::String(typed))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
        && typed
            .strip_prefix("--")
            .is_some_and(|typed| LACKING_FLAGS.split_whitespace().any(|flag| flag == typed))
    {
        let message = format!(
            "ferf does not support perf's {typed} here; --help lists the flags that it has\n"
        );
        return clap::Error::raw(ErrorKind::UnknownArgument, message);
    }
    if error.kind() == ErrorKind::UnknownArgument && error.get(ContextKind::SuggestedArg).is_none()
    {
        let tip = "if perf has this flag, ferf does not support it yet";
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand) else {
        return error;
    };
    match LACKING_COMMANDS.iter().find(|(name, _)| name == typed) {
        Some((name, advice)) => clap::Error::raw(
            ErrorKind::InvalidSubcommand,
            format!("ferf does not have perf's `{name}`: {advice}\n"),
        ),
        None => error,
    }
}
