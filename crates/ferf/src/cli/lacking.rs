//! What perf has and ferf lacks, so that a user who types it gets an answer and not a guess.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::flags::refused;

/// Those that stand before the subcommand.
pub fn global_flags() -> [clap::Arg; 6] {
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
const COMMANDS: &[(&str, &str)] = &[
    ("bench", "it has no benchmarks of the kernel"),
    ("daemon", "run `ferf record --switch-output` as a service"),
    ("ftrace", "try `ferf probe` with `ferf record`"),
    ("iostat", "try `ferf stat` with the events of the I/O units"),
    ("kmem", "try `ferf record -e 'kmem:*'`"),
    ("kwork", "try `ferf record -e 'irq:*,workqueue:*'`"),
    (
        "timechart",
        "`ferf export` writes timelines for other viewers",
    ),
];

/// Rewords clap's error where what was typed is perf's.
pub fn explain(error: clap::Error) -> clap::Error {
    match error.kind() {
        ErrorKind::UnknownArgument => explain_flag(error),
        ErrorKind::InvalidSubcommand => explain_command(error),
        _ => error,
    }
}

fn explain_flag(mut error: clap::Error) -> clap::Error {
    if error.get(ContextKind::SuggestedArg).is_none() {
        let tip = "if perf has this flag, ferf does not support it yet";
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error
}

fn explain_command(error: clap::Error) -> clap::Error {
    let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand) else {
        return error;
    };
    let Some((name, advice)) = COMMANDS.iter().find(|(name, _)| name == typed) else {
        return error;
    };
    let message = format!("ferf does not have perf's `{name}`: {advice}\n");
    clap::Error::raw(ErrorKind::InvalidSubcommand, message)
}
