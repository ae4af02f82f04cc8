//! The command line. Analysis lives in the libraries; this crate parses flags and prints.

mod cli;
mod commands;
mod config;
mod console;
mod debuginfod;
mod exit;
mod flags;
mod http;
mod markers;
mod open;
mod output;
mod progress;
mod recorder;
mod recordings;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;

fn main() -> ExitCode {
    let cli = cli::parse(std::env::args_os().collect());
    if let Err(error) = simulate_machine() {
        return exit::status_of(Err(error));
    }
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

/// `FERF_MACHINE` names a folder that describes a machine, for tests.
fn simulate_machine() -> anyhow::Result<()> {
    let Some(folder) = std::env::var_os("FERF_MACHINE").filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let folder = Path::new(&folder);
    simulator::install(folder).with_context(|| {
        format!(
            "cannot simulate the machine in {}; unset FERF_MACHINE to use the real one",
            folder.display()
        )
    })?;
    console::tell(&base::Diagnostic::warning(
        "FERF_MACHINE is set, so this machine is simulated and its counts are made up",
    ));
    Ok(())
}
