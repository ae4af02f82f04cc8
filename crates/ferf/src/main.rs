//! The command line. Analysis lives in the libraries; this crate parses flags and prints.

mod cli;
mod commands;
mod config;
mod console;
mod debuginfod;
mod exit;
mod feed;
mod flags;
mod open;
mod output;
mod progress;
mod recorder;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::parse(std::env::args_os().collect());
    // `config` reads the files itself, and would repeat their mistakes.
    let configured = || config::get().buildid_dir.clone();
    let folder = cli
        .buildid_dir
        .or_else(|| (!matches!(cli.command, cli::Command::Config(_))).then(configured)?);
    folder.into_iter().for_each(flags::set_default_cache_dir);
    exit::status_of(cli.command.run())
}
