//! The command line. Analysis lives in the libraries; this crate parses flags and prints.

mod cli;
mod commands;
mod console;
mod debuginfod;
mod exit;
mod output;
mod progress;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::parse(std::env::args_os().collect());
    cli.buildid_dir.into_iter().for_each(commands::names::set_default_cache_dir);
    exit::status_of(cli.command.run())
}
