//! The command line. Analysis lives in the libraries; this crate parses flags and prints.

mod cli;
mod commands;
mod config;
mod console;
mod debuginfod;
mod exit;
mod flags;
mod open;
mod output;
mod progress;
mod recorder;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::parse(std::env::args_os().collect());
    let mut cache = cli.buildid_dir;
    // `config` reads the files itself, and would repeat their mistakes.
    if cache.is_none() && !matches!(cli.command, cli::Command::Config(_)) {
        cache = config::get().buildid_dir.clone();
    }
    if let Some(folder) = cache {
        flags::set_default_cache_dir(folder);
    }
    exit::status_of(cli.command.run())
}
