//! Commands that open events on this machine.

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {}
    }
}

/// Rewrites the spellings of perf that clap cannot parse.
pub fn normalize(arguments: Vec<std::ffi::OsString>) -> Vec<std::ffi::OsString> {
    arguments
}
