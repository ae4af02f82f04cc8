//! Commands that read a recording, and the flags that they share.

mod annotate;
mod code_flags;
pub mod diff;
mod evlist;
pub mod export;
mod filters;
mod inject;
mod input;
pub mod report;
mod script;
mod table_flags;

pub use code_flags::CodeFlags;
pub use filters::FilterFlags;
pub use input::{HeaderFlags, InputFlags, ReadFlags, tell_damage};
pub use table_flags::{FrameFlags, StackFlags, TableFlags};

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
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
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Command::Report(command) => command.run(),
            Command::Script(command) => command.run(),
            Command::Annotate(command) => command.run(),
            Command::Export(command) => command.run(),
            Command::Diff(command) => command.run(),
            Command::Evlist(command) => command.run(),
            Command::Inject(command) => command.run(),
        }
    }
}
