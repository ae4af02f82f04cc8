//! The top of the command line.

use std::ffi::OsString;

use clap::Parser;

use crate::commands::Command;

/// A Linux profiler that stands in for perf
#[derive(Parser)]
#[command(name = "ferf", version, infer_long_args = true, args_override_self = true)]
pub struct Cli {
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    pub buildid_dir: Option<std::path::PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

/// Ends the process on wrong usage or `--help`.
pub fn parse(arguments: Vec<OsString>) -> Cli {
    Cli::parse_from(crate::commands::recording::normalize(arguments))
}
