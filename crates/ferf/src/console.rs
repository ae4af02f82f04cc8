//! Standard error: everything that ferf adds to perf's output goes here.

use std::io::Write;

use base::text::printable;
use base::{Diagnostic, Severity};

pub fn error(message: &str) {
    labelled("error", message);
}

pub fn tell(diagnostic: &Diagnostic) {
    let label = match diagnostic.severity {
        Severity::Note => "note",
        Severity::Warning => "warning",
    };
    labelled(label, &diagnostic.to_string());
}

pub fn tell_all(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        tell(diagnostic);
    }
}

/// Further lines are indented, so that a line break in a quoted path cannot start a message of its
/// own.
fn labelled(label: &str, message: &str) {
    line(&format!(
        "ferf: {label}: {}",
        message.replace("\n  ", "\n").replace('\n', "\n  ")
    ));
}

/// Prints text that may quote a recording. A closed standard error is no reason to stop.
pub fn line(text: &str) {
    let safe: String = text
        .lines()
        .map(|line| printable(line.as_bytes()) + "\n")
        .collect();
    _ = std::io::stderr().write_all(safe.as_bytes());
}
