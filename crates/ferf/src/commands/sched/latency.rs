//! `ferf sched latency`

use analysis::sched::latency::{self, Query};
use base::Diagnostic;
use base::text::counted;
use views::sched::latency::{Layout, SortKey};

use crate::exit::Outcome;
use crate::flags::{FilterFlags, InputFlags, ReadFlags};
use crate::output;

#[derive(clap::Args)]
pub struct Latency {
    #[command(flatten)]
    pub input: InputFlags,
    /// Sort by these keys: avg, max, switch, runtime, pid
    #[arg(
        short,
        long,
        value_name = "KEYS",
        default_value = "avg,max,switch,runtime"
    )]
    #[arg(value_delimiter = ',', value_parser = parse_key)]
    sort: Vec<SortKey>,
    /// Give each thread a row, and not each command
    #[arg(short, long)]
    pids: bool,
    /// Add the 50th, 90th and 99th percentile of each row's delays
    #[arg(long)]
    percentiles: bool,
    /// Add a histogram of all delays
    #[arg(short = 'H', long)]
    histogram: bool,
    /// Its buckets: powers of two, or steps of 100 us; implies -H
    #[arg(long, value_name = "MODE", value_parser = ["log", "linear"])]
    hist_mode: Option<String>,
    /// Only the delays that end on these CPUs, such as 0,2-5
    #[arg(short = 'C', long = "CPU", alias = "cpu", value_name = "LIST")]
    cpu: Option<String>,
    /// Only the delays that end in this time: START,STOP in seconds
    #[arg(long, value_name = "SPAN")]
    time: Option<String>,
    #[command(flatten)]
    pub read: ReadFlags,
}

fn parse_key(text: &str) -> Result<SortKey, &'static str> {
    match text.trim() {
        "avg" => Ok(SortKey::Mean),
        "max" => Ok(SortKey::Longest),
        "switch" => Ok(SortKey::Switches),
        "runtime" => Ok(SortKey::Runtime),
        "pid" => Ok(SortKey::Tid),
        _ => Err("give avg, max, switch, runtime or pid"),
    }
}

impl Latency {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let session = self.read.open(self.input.path())?;
        let filters = FilterFlags {
            cpu: self.cpu,
            time: self.time,
            ..FilterFlags::default()
        };
        let histogram = self.histogram || self.hist_mode.is_some();
        let query = Query {
            window: filters.window(&session.header)?,
            keeps_distribution: self.percentiles || histogram,
        };
        let (latencies, summary) = self.read.with_progress(self.read.whole(), |request| {
            latency::collect(&session, &query, request)
        })?;

        let layout = Layout {
            sort: self.sort,
            by_thread: self.pids,
            percentiles: self.percentiles,
            histogram,
            is_linear: self.hist_mode.as_deref() == Some("linear"),
        };
        output::to_stdout(|out| Ok(views::sched::latency::write(out, &latencies, &layout)?))?;
        if latencies.unknown > 0 {
            let delays = counted(latencies.unknown, "delay");
            let message = format!("the table lacks {delays} during which events were lost");
            self.read.tell(&[Diagnostic::warning(message)]);
        }
        Ok(self.read.conclude(&session, &summary))
    }
}
