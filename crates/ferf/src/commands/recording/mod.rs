//! Commands that open events on this machine.

mod check;
mod demo;
pub mod flags;
mod list;
mod profile;
pub mod record;
mod spelling;
mod stat;
mod version;

use std::os::unix::process::ExitStatusExt;

use ::record::{Ending, Notice};
use base::Diagnostic;
pub use spelling::normalize;

use crate::console;
use crate::exit::{Outcome, UsageError};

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
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let result = match self {
            Command::Record(args) => args.run(),
            Command::Profile(args) => args.run(),
            Command::Stat(args) => args.run(),
            Command::List(args) => args.run(),
            Command::Check(args) => args.run(),
            Command::Version(args) => args.run(),
            Command::DemoWorkload => demo::work(),
        };
        result.map_err(classify)
    }
}

/// Gives a mistake that only the `record` crate could see the status of wrong usage.
pub fn classify(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(::record::Error::Usage(message)) => UsageError(message.clone()).into(),
        _ => error,
    }
}

/// `command` is the subcommand that speaks.
fn show(command: &str, notice: Notice) {
    match notice {
        Notice::Diagnostic(diagnostic) => console::tell(&diagnostic),
        Notice::Status(line) => console::line(&line),
        Notice::Progress(line) => {
            // Scripts look for perf's lines, where ferf is linked as perf.
            let program = std::env::args_os()
                .next()
                .map(std::path::PathBuf::from)
                .unwrap_or_default();
            console::line(&format!(
                "[ {} {command}: {line} ]",
                if program.ends_with("perf") {
                    "perf"
                } else {
                    "ferf"
                }
            ));
        }
    }
}

/// In the layout of `perf record -vv`.
fn show_attributes(event: &::record::event::Event) {
    console::line(&format!("perf_event_attr: {}", event.name));
    for (name, value) in views::event_text::attr_fields(&event.attr, event.attr.size()) {
        console::line(&format!("  {name:<32} {value}"));
    }
}

/// The workload's status, as a shell gives it.
fn workload_outcome(ending: Ending, quiet: bool) -> Outcome {
    let Some(status) = ending.workload.map(|ended| ended.status) else {
        return Outcome::Complete;
    };
    if status.signal().is_some() && ending.signal.is_none() && !quiet {
        console::tell(&Diagnostic::note(format!(
            "the command was ended by {status}"
        )));
    }
    Outcome::Status(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}

/// Like perf, ferf dies of the signal that stopped it once its work is done; callers take that for a clean end.
pub fn conclude(ending: Ending, quiet: bool) -> Outcome {
    ending.signal.map_or_else(
        || workload_outcome(ending, quiet),
        |signal| sys::die_by(signal),
    )
}
