//! The top of the command line.

use std::ffi::OsString;

use anyhow::Context;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::commands::Command;
use crate::commands::recording::flags::refused;
use crate::exit::{self, Outcome};
use crate::output;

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
    Cli::try_parse_from(crate::commands::recording::normalize(arguments))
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
