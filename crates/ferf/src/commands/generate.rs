//! `ferf generate`: manual pages and shell completions, from the definitions that `--help` shows.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;
use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a manual page for each command into a folder
    Man { folder: PathBuf },
    /// Print the completion script for a shell
    Completions { shell: Shell },
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Command::Man { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
                .with_context(|| format!("cannot write manual pages into {}", folder.display()))?,
            Command::Completions { shell } => {
                // The generator panics when a write fails.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "ferf", &mut script);
                std::io::stdout().write_all(&script)?;
            }
        }
        Ok(Outcome::Complete)
    }
}
