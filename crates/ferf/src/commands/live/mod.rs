//! `top`, and the commands for virtual machines.

mod guests;
mod kvm;
mod kvm_stat;
mod top;
mod top_text;

use super::recording::classify;
use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the time is going right now
    Top(Box<top::Top>),
    /// Profile virtual machines from their host
    Kvm(Box<kvm::Kvm>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Command::Top(command) => command.run(),
            Command::Kvm(command) => command.run(),
        }
        .map_err(classify)
    }
}
