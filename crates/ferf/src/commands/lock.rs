//! `ferf lock`

mod contention;
mod table_flags;

use std::path::PathBuf;

use analysis::locks::{self, Grouping, Query};
use record::event::Catalog;
use record::sampling::CallGraph;
use views::locks::Figure;

use super::{record as recording, script};
use crate::exit::{Outcome, UsageError};
use crate::flags::{InputFlags, ReadFlags, refused};
use crate::output::Output;
use table_flags::LockTableFlags;

#[derive(clap::Args)]
#[command(arg(lacking()))]
pub struct Lock {
    /// The recording, if the subcommand names none
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The same as the subcommand's --output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The same as the subcommand's --kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// The same as the subcommand's --vmlinux
    #[arg(long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// The same as the subcommand's -v
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// The same as the subcommand's -q
    #[arg(short, long)]
    quiet: bool,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    force: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

/// perf takes it on both sides of an analysis.
fn lacking() -> clap::Arg {
    refused("dump-raw-trace", Some('D'), "use `ferf script -D`")
}

#[derive(clap::Subcommand)]
enum Command {
    /// Record the waits for the kernel's locks, with the kernel's call chains
    #[command(alias = "rec")]
    Record(Box<recording::Args>),
    /// Show who waits for locks and for how long, from a recording or live
    #[command(aliases = ["con", "cont"])]
    #[command(arg(lacking()))]
    Contention(Box<contention::Contention>),
    /// Show the waits for each lock
    #[command(alias = "rep")]
    #[command(arg(lacking()))]
    Report(Box<Report>),
    /// Print every event, like `ferf script`
    Script(Box<script::Script>),
    #[command(hide = true)]
    Info {
        #[arg(allow_hyphen_values = true)]
        flags: Vec<String>,
    },
}

impl Lock {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        let Some(command) = self.command.take() else {
            return Err(
                UsageError("give one of record, contention, report and script".into()).into(),
            );
        };
        match command {
            Command::Record(mut record) => {
                record.output.quiet |= self.quiet;
                record.add_tracepoints(&contention::available_events(&Catalog::local())?.join(","));
                let sampling = &mut record.sampling;
                if sampling.call_graph.is_none() && !sampling.call_chains {
                    sampling.call_graph = Some(CallGraph::FramePointer { max_stack: 0 });
                    sampling.kernel_callchains = !sampling.user_callchains;
                }
                // `perf lock` cannot read a map of the kernel that has a build id.
                sampling.no_buildid_mmap = !sampling.buildid_mmap;
                record.run()
            }
            Command::Contention(mut contention) => {
                contention.table.output = contention.table.output.or(self.output.take());
                self.hand_down(&mut contention.table.input, &mut contention.table.read);
                contention.run()
            }
            Command::Report(mut report) => {
                report.table.output = report.table.output.or(self.output.take());
                self.hand_down(&mut report.table.input, &mut report.table.read);
                report.run()
            }
            Command::Script(mut script) => {
                self.hand_down(&mut script.input, &mut script.read);
                script.run()
            }
            Command::Info { .. } => {
                let message = "ferf does not have perf's `lock info`: `ferf lock contention` lists \
                               the threads with -t, and the locks with -l";
                Err(UsageError(message.into()).into())
            }
        }
    }

    /// perf takes these flags before the subcommand too.
    fn hand_down(self, input: &mut InputFlags, read: &mut ReadFlags) {
        input.input = input.input.take().or(self.input);
        read.symbols.kallsyms = read.symbols.kallsyms.take().or(self.kallsyms);
        read.symbols.vmlinux = read.symbols.vmlinux.take().or(self.vmlinux);
        read.verbose = read.verbose.max(self.verbose);
        read.quiet |= self.quiet;
    }
}

#[derive(clap::Args)]
struct Report {
    /// Give the locks of one name one row
    #[arg(short, long, conflicts_with = "threads")]
    combine_locks: bool,
    /// Give each thread a row, and not each lock
    #[arg(short, long)]
    threads: bool,
    #[command(flatten)]
    table: LockTableFlags,
}

impl Report {
    fn run(self) -> anyhow::Result<Outcome> {
        let grouping = if self.threads {
            Grouping::Thread
        } else if self.combine_locks {
            Grouping::Name
        } else {
            Grouping::Lock
        };
        let query = Query {
            grouping,
            ..Query::default()
        };
        let table = &self.table;
        let session = table.open()?;
        let (contention, summary) = table.read.with_progress(table.read.whole(), |request| {
            locks::collect(&session, &query, request)
        })?;

        use Figure::*;
        let layout = table.layout(
            &[Acquired, Contended, Mean, Total, Longest, Shortest],
            Acquired,
        );
        Output::log(table.output.as_deref())?
            .fill(|out| Ok(views::locks::write_report(out, &contention, &layout)?))?;
        Ok(table.conclude(&session, &contention, &summary))
    }
}
