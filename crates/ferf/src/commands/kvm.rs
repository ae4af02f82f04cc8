//! `ferf kvm`: other commands, with their guests' files and with the host's or the guests' samples left out.

mod stat;

use std::path::PathBuf;

use record::event::Sides;

use super::{buildid_list, diff, report, top};
use crate::commands::record as recording;
use crate::console;
use crate::exit::{Outcome, UsageError};
use crate::flags::SymbolFlags;
use crate::flags::guests::{guest_kernels, hidden_modes};
use crate::flags::refused;

#[derive(clap::Args)]
#[command(arg(refused(
    "guest-code",
    None,
    "give the guest's symbols with --guestkallsyms or --guestvmlinux"
)))]
pub struct Kvm {
    /// Include the host's samples
    #[arg(long, overrides_with = "no_host")]
    host: bool,
    #[arg(long, hide = true)]
    no_host: bool,
    /// Include the guests' samples (the default)
    #[arg(long, overrides_with = "no_guest")]
    guest: bool,
    /// With --host, leave the guests' samples out
    #[arg(long)]
    no_guest: bool,
    /// The recording to read [default: perf.data.guest; with --host, perf.data.kvm; with --no-guest too, perf.data.host]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The recording to write, by default the same
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The same as the subcommand's -v
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// A copy of the guest's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    guestkallsyms: Option<PathBuf>,
    /// A copy of the guest's /proc/modules
    #[arg(long, value_name = "FILE")]
    guestmodules: Option<PathBuf>,
    /// The guest's vmlinux or boot image
    #[arg(long, value_name = "FILE")]
    guestvmlinux: Option<PathBuf>,
    /// Holds each guest's files, in a folder named after the pid that runs it
    #[arg(long, value_name = "DIR")]
    guestmount: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show where the time is going right now
    Top(Box<top::Top>),
    /// Sample into a file
    #[command(alias = "rec")]
    Record(Box<recording::Args>),
    /// Show where a recording's time went
    #[command(alias = "rep")]
    Report(Box<report::Report>),
    /// Show what changed between recordings
    Diff(Box<diff::Diff>),
    /// List a recording's build ids
    BuildidList(buildid_list::Arguments),
    /// Why guests leave for the host, and for how long
    #[command(subcommand)]
    Stat(stat::Command),
}

impl Kvm {
    pub fn run(self) -> anyhow::Result<Outcome> {
        if self.no_guest && !self.host {
            return Err(UsageError("--no-guest leaves nothing; add --host".into()).into());
        }
        let sides = Sides {
            host: self.host,
            guest: !self.no_guest,
        };
        let usual = PathBuf::from(match (sides.host, sides.guest) {
            (true, true) => "perf.data.kvm",
            (true, false) => "perf.data.host",
            (false, _) => "perf.data.guest",
        });
        let file = self.input.or(self.output).unwrap_or(usual);
        let lend = |to: &mut SymbolFlags| {
            for (theirs, ours) in [
                (&mut to.guestkallsyms, self.guestkallsyms),
                (&mut to.guestmodules, self.guestmodules),
                (&mut to.guestvmlinux, self.guestvmlinux),
                (&mut to.guestmount, self.guestmount),
            ] {
                *theirs = theirs.take().or(ours);
            }
        };
        match self.command {
            Command::Top(mut top) => {
                lend(&mut top.names);
                top.sides = Some(sides);
                top.verbose = top.verbose.max(self.verbose);
                top.run()
            }
            Command::Record(mut record) => {
                lend(&mut record.symbols);
                let mut notes = Vec::new();
                record.sides = sides;
                record.guests = guest_kernels(&record.symbols, &mut notes)?;
                if !record.output.quiet {
                    notes.iter().for_each(console::tell);
                }
                record.output.output.get_or_insert(file);
                record.output.verbose = record.output.verbose.max(self.verbose);
                record.run()
            }
            Command::Report(mut report) => {
                lend(&mut report.read.symbols);
                report.input.input.get_or_insert(file);
                report.filters.hidden_modes = hidden_modes(sides);
                report.read.verbose = report.read.verbose.max(self.verbose);
                report.run()
            }
            Command::Diff(mut diff) => {
                lend(&mut diff.read.symbols);
                if diff.files.is_empty() {
                    // perf's default is the host against its guest, so neither side is left out.
                    diff.files = vec!["perf.data.host".into(), "perf.data.guest".into()];
                } else {
                    diff.filters.hidden_modes = hidden_modes(sides);
                }
                diff.read.verbose = diff.read.verbose.max(self.verbose);
                diff.run()
            }
            Command::BuildidList(mut list) => {
                list.input.get_or_insert(file);
                buildid_list::run(list)
            }
            Command::Stat(stat) => stat.run(file),
        }
    }
}
