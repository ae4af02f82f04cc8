//! What the commands that open events share: the `record` crate's notices, errors and endings.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use base::Diagnostic;
use record::{Ending, Notice};

use crate::console;
use crate::exit::{Outcome, UsageError};

/// Gives a mistake that only the `record` crate could see the status of wrong usage.
pub fn classify(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(record::Error::Usage(message)) => UsageError(message.clone()).into(),
        _ => error,
    }
}

/// `command` is the subcommand that speaks.
pub fn show(command: &str, notice: Notice) {
    match notice {
        Notice::Diagnostic(diagnostic) => console::tell(&diagnostic),
        Notice::Status(line) => console::line(&line),
        Notice::Progress(line) => {
            console::line(&format!("[ {} {command}: {line} ]", program_name()));
        }
    }
}

/// Scripts look for perf's lines, where ferf is linked as perf.
fn program_name() -> &'static str {
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).ends_with("perf") {
        "perf"
    } else {
        "ferf"
    }
}

/// Pids or tids, as `-p` and `-t` take them.
pub fn id_list(ids: &[i32]) -> String {
    let ids: Vec<String> = ids.iter().map(i32::to_string).collect();
    ids.join(",")
}

/// In the layout of `perf record -vv`.
pub fn show_attributes(event: &record::event::Event) {
    console::line(&format!("perf_event_attr: {}", event.name));
    for (name, value) in views::event_text::attr_fields(&event.attr, event.attr.size()) {
        console::line(&format!("  {name:<32} {value}"));
    }
}

/// The workload's status, as a shell gives it.
pub fn workload_outcome(ending: Ending, quiet: bool) -> Outcome {
    let Some(status) = ending.workload.map(|ended| ended.status) else {
        return Outcome::Complete;
    };
    if status.signal().is_some() && ending.signal.is_none() && !quiet {
        console::tell(&Diagnostic::note(format!(
            "the command was ended by {status}"
        )));
    }
    let code = match status.signal() {
        Some(signal) => 128 + signal,
        None => status.code().unwrap_or(1),
    };
    Outcome::Status(code as u8)
}

/// Like perf, ferf dies of the signal that stopped it once its work is done; callers take that for
/// a clean end.
pub fn conclude(ending: Ending, quiet: bool) -> Outcome {
    match ending.signal {
        Some(signal) => sys::die_by(signal),
        None => workload_outcome(ending, quiet),
    }
}
