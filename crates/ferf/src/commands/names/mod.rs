//! Commands about where names come from.

mod archive;
mod buildid_cache;
pub mod buildid_list;
mod doctor;
mod entry_chains;
mod flags;
mod input;
mod kallsyms;

pub use flags::{SymbolFlags, cache_dir, set_default_cache_dir};
pub use input::{Input, open_session};

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pack a recording with its binaries and debug files, or unpack such an archive
    Archive(Box<archive::Arguments>),
    /// Manage the cache of binaries and kernel symbols
    BuildidCache(Box<buildid_cache::Arguments>),
    /// List the build ids of a recording, a binary or the running kernel
    BuildidList(Box<buildid_list::Arguments>),
    /// Say what limits sampling and names, on this machine or in a recording
    Doctor(Box<doctor::Arguments>),
    /// Look up symbols of the running kernel
    Kallsyms(Box<kallsyms::Arguments>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Command::Archive(arguments) => archive::run(*arguments),
            Command::BuildidCache(arguments) => buildid_cache::run(*arguments),
            Command::BuildidList(arguments) => buildid_list::run(*arguments),
            Command::Doctor(arguments) => doctor::run(*arguments),
            Command::Kallsyms(arguments) => kallsyms::run(*arguments),
        }
    }
}
