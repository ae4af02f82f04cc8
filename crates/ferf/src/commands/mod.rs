//! One file per subcommand, in families.

mod config;
mod generate;
mod live;
pub mod names;
mod probe;
pub mod reading;
pub mod recording;
mod test;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Recording(recording::Command),
    #[command(flatten)]
    Reading(reading::Command),
    #[command(flatten)]
    Live(live::Command),
    #[command(flatten)]
    Names(names::Command),
    Probe(Box<probe::Args>),
    /// Check a vmlinux against kallsyms, or run a workload to profile
    Test(Box<test::Arguments>),
    /// Show or change the settings in ~/.perfconfig
    Config(config::Arguments),
    /// Write ferf's manual pages or shell completions
    #[command(subcommand)]
    Generate(generate::Command),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        sys::survive_file_size_limit();
        match self {
            Command::Recording(command) => command.run(),
            Command::Reading(command) => command.run(),
            Command::Live(command) => command.run(),
            Command::Names(command) => command.run(),
            Command::Probe(args) => args.run(),
            Command::Test(command) => command.run(),
            Command::Config(command) => command.run(),
            Command::Generate(command) => command.run(),
        }
    }
}
