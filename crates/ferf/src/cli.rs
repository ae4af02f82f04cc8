//! The top of the command line: the list of subcommands, and the flags that stand before them.

mod lacking;
mod spelling;

use std::ffi::OsString;

use anyhow::Context;
use clap::{CommandFactory, Parser};

use crate::commands::{
    annotate, archive, buildid_cache, buildid_list, c2c, check, config, data, diff, doctor, evlist,
    export, generate, inject, kallsyms, kvm, list, lock, mem, probe, profile, record, report,
    sched, script, stat, test, top, trace, version,
};
use crate::exit::{self, Outcome};
use crate::{output, recorder};

/// A Linux profiler that stands in for perf
#[derive(Parser)]
#[command(
    name = "ferf",
    version,
    infer_long_args = true,
    args_override_self = true,
    max_term_width = 120,
    args(lacking::global_flags())
)]
pub struct Cli {
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    pub buildid_dir: Option<std::path::PathBuf>,
    /// Accepted: ferf starts no pager
    #[arg(long)]
    no_pager: bool,
    #[command(subcommand)]
    pub command: Command,
}

// Defining the flags of all subcommands takes 3 ms and 4 MB, so only the chosen one gets them.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Sample a command, running processes or the whole machine into perf.data
    Record(Box<record::Args>),
    /// Record and report in one step
    Profile(Box<profile::Args>),
    /// Count events
    Stat(Box<stat::Stat>),
    /// Show the events that this machine has
    List(list::Args),
    /// Show ferf's version
    Version(version::Args),
    /// Say whether ferf has one of perf's optional features
    Check(check::Args),
    /// The program that `profile --demo` records
    #[command(hide = true)]
    DemoWorkload,
    /// Show where a recording's time went
    Report(Box<report::Report>),
    /// Print every sample of a recording
    Script(Box<script::Script>),
    /// Show a function's instructions and source with their samples
    Annotate(Box<annotate::Annotate>),
    /// Make a page, a flame graph, or a file for another program
    Export(Box<export::Export>),
    /// Show what changed between recordings
    Diff(Box<diff::Diff>),
    /// Convert a recording to perf's JSON form
    #[command(subcommand)]
    Data(data::Data),
    /// List a recording's events
    Evlist(evlist::Evlist),
    /// Copy a recording, mending it or adding build ids or JIT code for other tools
    Inject(Box<inject::Inject>),
    /// Show where the time is going right now
    Top(Box<top::Top>),
    /// Record and analyse the scheduler: who waits for a CPU, and for how long
    Sched(Box<sched::Sched>),
    /// Show the system calls of a command, of running processes or of the whole machine
    Trace(Box<trace::Trace>),
    /// Record and analyse the waits for the kernel's locks
    Lock(Box<lock::Lock>),
    /// Record and analyse loads and stores: levels, latencies and the data that they touch
    Mem(Box<mem::Mem>),
    /// Find the cache lines that cores contend for
    C2c(Box<c2c::C2c>),
    /// Profile virtual machines from their host
    Kvm(Box<kvm::Kvm>),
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
    /// Define dynamic tracepoints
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
        let result = match self {
            Command::Annotate(command) => command.run(),
            Command::Archive(arguments) => archive::run(*arguments),
            Command::BuildidCache(arguments) => buildid_cache::run(*arguments),
            Command::BuildidList(arguments) => buildid_list::run(*arguments),
            Command::C2c(command) => command.run(),
            Command::Check(command) => command.run(),
            Command::Config(command) => command.run(),
            Command::Data(command) => command.run(),
            Command::DemoWorkload => profile::demo::work(),
            Command::Diff(command) => command.run(),
            Command::Doctor(arguments) => doctor::run(*arguments),
            Command::Evlist(command) => command.run(),
            Command::Export(command) => command.run(),
            Command::Generate(command) => command.run(Cli::command()),
            Command::Inject(command) => command.run(),
            Command::Kallsyms(arguments) => kallsyms::run(*arguments),
            Command::Kvm(command) => command.run(),
            Command::List(command) => command.run(),
            Command::Lock(command) => command.run(),
            Command::Mem(command) => command.run(),
            Command::Probe(command) => command.run(),
            Command::Profile(command) => command.run(),
            Command::Record(command) => command.run(),
            Command::Report(command) => command.run(),
            Command::Sched(command) => command.run(),
            Command::Script(command) => command.run(),
            Command::Stat(command) => command.run(),
            Command::Test(command) => command.run(),
            Command::Top(command) => command.run(),
            Command::Trace(command) => command.run(),
            Command::Version(command) => command.run(),
        };
        result.map_err(recorder::classify)
    }
}

/// Ends the process on wrong usage or `--help`.
pub fn parse(mut arguments: Vec<OsString>) -> Cli {
    match arguments.get(1).and_then(|first| first.to_str()) {
        Some("-v") => arguments[1] = "version".into(),
        Some("-vv") => _ = arguments.splice(1..2, ["version".into(), "--build-options".into()]),
        Some("--list-cmds") => end_with_list(&command_names()),
        Some("--list-opts") => end_with_list(&flag_names()),
        _ => {}
    }
    Cli::try_parse_from(spelling::normalize(arguments))
        .unwrap_or_else(|error| end_with(&lacking::explain(error)))
}

fn command_names() -> Vec<String> {
    let ferf = Cli::command();
    let shown = ferf.get_subcommands().filter(|it| !it.is_hide_set());
    shown.map(|it| it.get_name().to_owned()).collect()
}

fn flag_names() -> Vec<String> {
    let ferf = Cli::command();
    let shown = ferf.get_arguments().filter(|it| !it.is_hide_set());
    shown
        .filter_map(|it| it.get_long())
        .chain(["help", "version", "list-cmds", "list-opts"])
        .map(|long| format!("--{long}"))
        .collect()
}

/// For shell completions that were written for perf.
fn end_with_list(words: &[String]) -> ! {
    let printed = output::to_stdout(|out| Ok(writeln!(out, "{}", words.join(" "))?));
    exit::now(printed.map(|()| Outcome::Complete))
}

/// `--help` and `--version` are results, whose failed write is an error.
fn end_with(error: &clap::Error) -> ! {
    if error.use_stderr() {
        error.exit()
    }
    exit::now(
        error
            .print()
            .context("standard output")
            .map(|()| Outcome::Complete),
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// For example, that no command has two flags of one name.
    #[test]
    fn the_definitions_pass_claps_own_checks() {
        Cli::command().debug_assert();
    }

    /// Its flags are added late, and the comment on a group of them would take the place of its own
    /// unless its struct repeats that.
    #[test]
    fn a_subcommand_keeps_its_description() {
        for listed in Cli::command().get_subcommands() {
            let mut built = listed.clone();
            built.build();
            assert!(listed.get_about().is_some() || listed.is_hide_set());
            assert_eq!(built.get_about(), listed.get_about());
        }
    }

    /// With those of its own subcommands. One such as `sched record` has the flags of `record`.
    fn refused_flags(command: &clap::Command, ferf: &clap::Command) -> BTreeSet<String> {
        let mut flags = BTreeSet::new();
        for flag in command.get_arguments() {
            if flag.get_help_heading() == Some(crate::flags::REFUSED) {
                flags.extend(flag.get_long().map(|long| format!("`--{long}`")));
            }
        }
        if command.get_name() == ferf.get_name() {
            return flags;
        }
        for inner in command.get_subcommands() {
            let namesake = ferf.find_subcommand(inner.get_name());
            let inherited = namesake.map(|namesake| refused_flags(namesake, ferf));
            let own = refused_flags(inner, ferf);
            let inherited = inherited.filter(|inherited| inherited.is_subset(&own));
            flags.extend(&own - &inherited.unwrap_or_default());
        }
        flags
    }

    #[test]
    fn the_manual_lists_just_the_refused_flags() {
        let page = include_str!("../../../docs/perf.md");
        let (_, table) = page.split_once("| Refused flags |").unwrap();
        let rows = table.lines().skip(2).take_while(|row| row.starts_with('|'));
        let rows: Vec<Vec<&str>> = rows.map(|row| row.split('|').collect()).collect();

        let mut ferf = Cli::command().disable_help_subcommand(true);
        ferf.build();
        let mut faults = Vec::new();
        // `profile` is ferf's own, and has the flags of `record`.
        let commands = ferf
            .get_subcommands()
            .filter(|it| it.get_name() != "profile");
        for command in commands.chain([&ferf]) {
            let name = format!("`{}`", command.get_name());
            let row = rows.iter().find(|row| row[1].contains(&name));
            let words = row.map_or("", |row| row[3]).split([' ', ',', ';']);
            let listed = words.filter(|word| word.starts_with("`--"));
            let refused = refused_flags(command, &ferf);
            if BTreeSet::from_iter(listed.map(str::to_owned)) != refused {
                faults.push(format!("{name} | {}", Vec::from_iter(refused).join(", ")));
            }
        }
        assert!(
            faults.is_empty(),
            "docs/perf.md needs:\n{}",
            faults.join("\n")
        );
    }

    /// They depend on a setting in the workspace's manifest.
    #[test]
    #[should_panic(expected = "must be unique")]
    fn claps_checks_are_compiled_in() {
        let twice = clap::Arg::new("again").long("buildid-dir");
        Cli::command().arg(twice).debug_assert();
    }
}
