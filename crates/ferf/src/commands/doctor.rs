//! `ferf doctor`

mod machine;
mod recording;
mod self_test;

use std::path::PathBuf;

use crate::exit::Outcome;
use crate::flags::SymbolFlags;

/// Of the JSON that `--json` prints.
const VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// Say where each DSO of this recording gets its symbols, and not what limits this machine
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Run a loop of known length on this machine's counters, and check what they say
    #[arg(long, conflicts_with = "input")]
    self_test: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List missing files too
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Accepted: ferf does not care who owns a file
    #[arg(short, long, hide = true)]
    force: bool,
    #[command(flatten)]
    symbols: SymbolFlags,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    match &arguments.input {
        Some(input) => recording::run(input, &arguments),
        None if arguments.self_test => self_test::run(&arguments),
        None => machine::run(&arguments),
    }
}
