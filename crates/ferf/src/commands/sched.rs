//! `ferf sched`

mod latency;
mod map;
mod timehist;

use std::path::PathBuf;

use record::event::Catalog;

use super::{record as recording, script};
use crate::exit::{Outcome, UsageError};
use crate::flags::{InputFlags, ReadFlags, refused};

/// Every kernel has these.
const EVENTS: &str = "sched:sched_switch,sched:sched_stat_runtime,sched:sched_process_fork,\
                      sched:sched_wakeup_new,sched:sched_migrate_task,sched:sched_waking";
/// These need `CONFIG_SCHEDSTATS`. No analysis reads them, but `sched script` shows them.
const STATISTICS: &str = "sched:sched_stat_wait,sched:sched_stat_sleep,sched:sched_stat_iowait";

#[derive(clap::Args)]
#[command(arg(lacking()))]
pub struct Sched {
    /// The recording, if the subcommand names none
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    force: bool,
    /// The same as the subcommand's -v
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

/// perf takes it on both sides of an analysis.
fn lacking() -> clap::Arg {
    refused("dump-raw-trace", Some('D'), "use `ferf script -D`")
}

#[derive(clap::Subcommand)]
enum Command {
    /// Record the scheduler's events on all CPUs
    #[command(alias = "rec")]
    Record(Box<recording::Args>),
    /// Show how long each command waits for a CPU
    #[command(alias = "lat")]
    #[command(arg(lacking()))]
    Latency(Box<latency::Latency>),
    /// Show each turn on a CPU, with the wait before it
    #[command(arg(lacking()))]
    Timehist(Box<timehist::Timehist>),
    /// Show which thread runs on which CPU, switch by switch
    #[command(arg(lacking()))]
    Map(Box<map::Map>),
    /// Print every event, like `ferf script`
    Script(Box<script::Script>),
    #[command(hide = true, aliases = ["rep", "stats"])]
    Replay {
        #[arg(allow_hyphen_values = true)]
        flags: Vec<String>,
    },
}

impl Sched {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        if let Some((input, read)) = self.command.reading_flags() {
            input.input = input.input.take().or(self.input);
            read.verbose = read.verbose.max(self.verbose);
        }
        match self.command {
            Command::Record(mut record) => {
                record.output.verbose = record.output.verbose.max(self.verbose);
                record_scheduler(*record)
            }
            Command::Latency(latency) => latency.run(),
            Command::Timehist(timehist) => timehist.run(),
            Command::Map(map) => map.run(),
            Command::Script(script) => script.run(),
            Command::Replay { .. } => {
                let message = "ferf does not have perf's `sched replay` and `sched stats`";
                Err(UsageError(message.into()).into())
            }
        }
    }
}

impl Command {
    fn reading_flags(&mut self) -> Option<(&mut InputFlags, &mut ReadFlags)> {
        match self {
            Command::Latency(latency) => Some((&mut latency.input, &mut latency.read)),
            Command::Timehist(timehist) => Some((&mut timehist.input, &mut timehist.read)),
            Command::Map(map) => Some((&mut map.input, &mut map.read)),
            Command::Script(script) => Some((&mut script.input, &mut script.read)),
            Command::Record(_) | Command::Replay { .. } => None,
        }
    }
}

fn record_scheduler(mut record: recording::Args) -> anyhow::Result<Outcome> {
    record.add_tracepoints(EVENTS);
    if Catalog::local().parse(STATISTICS).is_ok() {
        record.add_tracepoints(STATISTICS);
    }
    // A thread is switched to and woken in the context of others.
    let target = &mut record.target;
    if !target.names_tasks() {
        target.all_cpus = true;
    }
    record.run()
}
