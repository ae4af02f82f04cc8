//! `ferf kvm stat`

use std::path::PathBuf;

use record::event::Catalog;
use views::exits::{Cause, Exits, Query};

use crate::commands::record as recording;
use crate::exit::{Outcome, UsageError};
use crate::flags::ReadFlags;
use crate::output;
use crate::progress::with_progress;

/// A guest can leave a million times a second. perf asks for as much.
const RING_PAGES: usize = 1024;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record each time that a guest is left and entered
    #[command(alias = "rec")]
    Record(Box<recording::Args>),
    /// Show the counts and times by reason
    #[command(alias = "rep")]
    Report(Box<Report>),
    #[command(hide = true)]
    Live {
        #[arg(allow_hyphen_values = true)]
        flags: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Report {
    /// The recording
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// What to count: vmexit, mmio or ioport
    #[arg(long, value_name = "WHAT", default_value = "vmexit")]
    event: Cause,
    /// Only this virtual CPU
    #[arg(long, value_name = "N")]
    vcpu: Option<u64>,
    /// Sort by the number of samples, or by their mean time
    #[arg(short, long, value_name = "KEY", default_value = "sample", value_parser = ["sample", "time"])]
    key: String,
    /// Only the guests that these processes run
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    force: bool,
    /// Accepted: the output is always text
    #[arg(long)]
    stdio: bool,
}

impl Command {
    /// `file` is the recording where the subcommand names none.
    pub fn run(self, file: PathBuf) -> anyhow::Result<Outcome> {
        match self {
            Command::Record(mut record) => {
                record.events.add("kvm:kvm_entry,kvm:kvm_exit");
                // Only x86 has ports.
                let catalog = Catalog::local();
                let known = ["kvm:kvm_mmio", "kvm:kvm_pio"]
                    .into_iter()
                    .filter(|name| catalog.parse(name).is_ok());
                known.for_each(|name| record.events.add(name));
                record.sampling.mmap_pages.get_or_insert(RING_PAGES);
                record.output.output.get_or_insert(file);
                record.run()
            }
            Command::Report(report) => report.run(file),
            Command::Live { .. } => {
                let advice = "use `kvm stat record` and `kvm stat report`, or `ferf top -e kvm:kvm_exit -s exit_reason`";
                Err(UsageError(format!(
                    "ferf does not have perf's `kvm stat live`: {advice}"
                ))
                .into())
            }
        }
    }
}

impl Report {
    fn run(self, file: PathBuf) -> anyhow::Result<Outcome> {
        let read = ReadFlags::default();
        let session = read.open(&self.input.unwrap_or(file))?;
        let query = Query {
            cause: self.event,
            vcpu: self.vcpu,
            pids: self.pid,
            by_time: self.key == "time",
        };
        let (exits, summary) =
            with_progress(true, |progress| Exits::collect(&session, &query, progress))?;
        output::to_stdout(|out| Ok(exits.write(out, &query)?))?;
        Ok(read.conclude(&session, &summary))
    }
}
