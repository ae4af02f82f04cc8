//! Exit statuses, which are part of ferf's interface.

use std::io;
use std::process::ExitCode;

use crate::console;

/// How a command ended that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Complete,
    /// Only a part of the input could be read.
    Partial,
    /// The status of a workload, or one that a command documents.
    Status(u8),
}

/// A mistake on the command line that the parser could not see.
#[derive(Debug)]
pub struct UsageError(pub String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

pub fn status_of(result: anyhow::Result<Outcome>) -> ExitCode {
    number_of(result).into()
}

/// For what ends before any command runs.
pub fn now(result: anyhow::Result<Outcome>) -> ! {
    std::process::exit(number_of(result).into())
}

fn number_of(result: anyhow::Result<Outcome>) -> u8 {
    match result {
        Ok(Outcome::Complete) => 0,
        Ok(Outcome::Partial) => 3,
        Ok(Outcome::Status(status)) => status,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            console::error(&format!("{error:#}"));
            if error.is::<UsageError>() { 2 } else { 1 }
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
