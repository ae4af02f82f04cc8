//! `ferf generate`: manual pages and shell completions, from the definitions that `--help` shows.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap_complete::Shell;

use crate::exit::Outcome;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a manual page for each command into a folder
    Man { folder: PathBuf },
    /// Print the completion script for a shell
    Completions { shell: Shell },
}

impl Command {
    /// `ferf` is the definition of the whole command line.
    pub fn run(self, mut ferf: clap::Command) -> anyhow::Result<Outcome> {
        match self {
            Command::Man { folder } => {
                std::fs::create_dir_all(&folder)
                    .with_context(|| format!("cannot create {}", folder.display()))?;
                let mut ferf = ferf.disable_help_subcommand(true);
                ferf.build();
                write_manual(&ferf, &folder)?;
            }
            Command::Completions { shell } => {
                // The generator panics when a write fails.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut ferf, "ferf", &mut script);
                output::to_stdout(|out| Ok(out.write_all(&script)?))?;
            }
        }
        Ok(Outcome::Complete)
    }
}

fn write_manual(command: &clap::Command, folder: &Path) -> anyhow::Result<()> {
    let page = clap_mangen::Man::new(command.clone());
    output::to_path(&folder.join(page.get_filename()), |out| {
        Ok(page.render(out)?)
    })?;
    for subcommand in command.get_subcommands() {
        if !subcommand.is_hide_set() {
            write_manual(subcommand, folder)?;
        }
    }
    Ok(())
}
