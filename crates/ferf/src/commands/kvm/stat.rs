//! `ferf kvm stat`

use std::path::PathBuf;

use analysis::exits::{self, Cause, Query};
use profile::Request;
use record::event::Catalog;
use views::exits::SortBy;

use crate::commands::record as recording;
use crate::exit::{Outcome, UsageError};
use crate::flags::ReadFlags;
use crate::output;
use crate::progress::with_progress;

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
    #[arg(long, value_name = "WHAT", default_value = "vmexit", value_parser = parse_cause)]
    event: Cause,
    /// Only this virtual CPU
    #[arg(long, value_name = "N")]
    vcpu: Option<u64>,
    /// Sort by the number of samples (sample), or by their mean time (time)
    #[arg(short, long, value_name = "KEY", default_value = "sample", value_parser = parse_key)]
    key: SortBy,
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

fn parse_cause(text: &str) -> Result<Cause, &'static str> {
    match text {
        "vmexit" => Ok(Cause::Exit),
        "mmio" => Ok(Cause::Mmio),
        "ioport" => Ok(Cause::Port),
        _ => Err("give vmexit, mmio or ioport"),
    }
}

fn parse_key(text: &str) -> Result<SortBy, &'static str> {
    match text {
        "sample" => Ok(SortBy::Count),
        "time" => Ok(SortBy::MeanTime),
        _ => Err("give sample or time"),
    }
}

impl Command {
    /// `file` is the recording where the subcommand names none.
    pub fn run(self, file: PathBuf) -> anyhow::Result<Outcome> {
        match self {
            Command::Record(record) => record_exits(*record, file),
            Command::Report(report) => report.run(file),
            Command::Live { .. } => {
                let message = "ferf does not have perf's `kvm stat live`: use `kvm stat record` \
                               and `kvm stat report`, or `ferf top -e kvm:kvm_exit -s exit_reason`";
                Err(UsageError(message.into()).into())
            }
        }
    }
}

fn record_exits(mut record: recording::Args, file: PathBuf) -> anyhow::Result<Outcome> {
    record.add_tracepoints("kvm:kvm_entry,kvm:kvm_exit");
    // Only x86 has ports.
    let catalog = Catalog::local();
    for event in ["kvm:kvm_mmio", "kvm:kvm_pio"] {
        if catalog.parse(event).is_ok() {
            record.add_tracepoints(event);
        }
    }
    record.output.output.get_or_insert(file);
    record.run()
}

impl Report {
    fn run(self, file: PathBuf) -> anyhow::Result<Outcome> {
        let read = ReadFlags::default();
        let session = read.open(&self.input.unwrap_or(file))?;
        let query = Query {
            cause: self.event,
            vcpu: self.vcpu,
            pids: self.pid,
        };
        let (exits, summary) = with_progress(true, |progress| {
            let request = Request {
                progress: Some(progress),
                ..Request::default()
            };
            exits::collect(&session, &query, request)
        })?;
        output::to_stdout(|out| Ok(views::exits::write(out, &exits, &query, self.key)?))?;
        Ok(read.conclude(&session, &summary))
    }
}
