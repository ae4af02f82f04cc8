//! The flags that say how and where the counts are printed.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context;
use counts::Aggregation;
use record::event::MetricPlan;
use views::stat::{Numbers, Printer, Syntax};

use super::log::Log;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output", group = aggregation_flags())]
pub struct OutputFlags {
    /// A row for each CPU
    #[arg(short = 'A', long)]
    no_aggr: bool,
    /// A row for each core
    #[arg(long)]
    per_core: bool,
    /// A row for each cache of the last level, or of L1, L2 or L3
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true)]
    #[arg(value_parser = cache_level)]
    per_cache: Option<Option<u32>>,
    /// A row for each cluster of cores
    #[arg(long)]
    per_cluster: bool,
    /// A row for each die
    #[arg(long)]
    per_die: bool,
    /// A row for each socket
    #[arg(long)]
    per_socket: bool,
    /// A row for each NUMA node
    #[arg(long)]
    per_node: bool,
    /// A row for each thread, with -p, -t, -u or -a
    #[arg(long)]
    per_thread: bool,
    /// Print CSV with this separator
    #[arg(
        short = 'x',
        long,
        value_name = "SEPARATOR",
        allow_hyphen_values = true
    )]
    field_separator: Option<String>,
    /// Print a JSON object for each row
    #[arg(short, long, conflicts_with = "field_separator")]
    json_output: bool,
    /// Print only the metrics, one line for all
    #[arg(long)]
    metric_only: bool,
    /// Write to this file instead of standard error
    #[arg(short, long, value_name = "FILE", conflicts_with = "log_fd")]
    pub output: Option<PathBuf>,
    /// Add to that file
    #[arg(long)]
    append: bool,
    /// Write to this descriptor instead of standard error
    #[arg(long, value_name = "FD")]
    log_fd: Option<i32>,
    /// Group digits as the locale does (the default)
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    big_num: bool,
    /// Do not group digits
    #[arg(long)]
    no_big_num: bool,
    /// Scale the counts of multiplexed events (the default)
    #[arg(long, overrides_with = "no_scale")]
    scale: bool,
    /// Do not scale them
    #[arg(long)]
    pub no_scale: bool,
    /// Accepted: the events of several PMUs always have rows of their own
    #[arg(long, hide = true)]
    no_merge: bool,
    /// With -I, print the totals at the end
    #[arg(long)]
    pub summary: bool,
    /// With -x, do not mark those totals
    #[arg(long)]
    no_csv_summary: bool,
    /// With -I, clear the screen each time
    #[arg(long)]
    interval_clear: bool,
    /// With -r, show each run's time
    #[arg(long)]
    pub table: bool,
    /// Print nothing
    #[arg(long)]
    pub quiet: bool,
    /// Show the raw counts and times; twice, the events' attributes too
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// No counts are printed, but notes are.
    #[arg(skip)]
    pub is_discarded: bool,
}

fn aggregation_flags() -> clap::ArgGroup {
    clap::ArgGroup::new("aggregation").args([
        "no_aggr",
        "per_core",
        "per_cache",
        "per_cluster",
        "per_die",
        "per_socket",
        "per_node",
        "per_thread",
    ])
}

fn cache_level(text: &str) -> Result<u32, &'static str> {
    let level = text
        .strip_prefix(['L', 'l'])
        .and_then(|level| level.parse().ok());
    level
        .filter(|level| (1..=4).contains(level))
        .ok_or("give a level such as L2")
}

impl OutputFlags {
    pub fn aggregation(&self) -> Aggregation {
        match self.per_cache {
            Some(level) => Aggregation::Cache(level),
            None if self.no_aggr => Aggregation::Cpu,
            None if self.per_core => Aggregation::Core,
            None if self.per_cluster => Aggregation::Cluster,
            None if self.per_die => Aggregation::Die,
            None if self.per_socket => Aggregation::Socket,
            None if self.per_node => Aggregation::Node,
            None if self.per_thread => Aggregation::Thread,
            None => Aggregation::Whole,
        }
    }

    /// `None` where no flag names one.
    pub fn chosen_aggregation(&self) -> Option<Aggregation> {
        Some(self.aggregation()).filter(|&chosen| chosen != Aggregation::Whole)
    }

    pub fn printer(&self, metrics: &MetricPlan) -> anyhow::Result<Printer> {
        let syntax = match &self.field_separator {
            Some(separator) => Syntax::Separated(separator.replace("\\t", "\t")),
            None if self.json_output => Syntax::Json,
            None => Syntax::Text,
        };
        Ok(Printer {
            out: self.open(&syntax)?,
            numbers: self.numbers(&syntax),
            syntax,
            aggregation: self.aggregation(),
            marks_summary: self.summary && !self.no_csv_summary,
            clears_screen: self.interval_clear,
            lists_runs: self.table,
            shows_raw: self.verbose > 0,
            metric_only: self.metric_only.then(|| metrics.figures.clone()),
            metrics: metrics.derived.clone(),
            draws_tree: false,
            intervals: 0,
        })
    }

    pub fn is_to_stderr(&self) -> bool {
        let names_file = self
            .output
            .as_ref()
            .is_some_and(|path| path.as_os_str() != "-");
        !names_file && self.log_fd.is_none_or(|fd| fd == 2)
    }

    fn open(&self, syntax: &Syntax) -> anyhow::Result<Box<dyn Write>> {
        if self.quiet || self.is_discarded {
            return Ok(Box::new(io::sink()));
        }
        if let Some(path) = &self.output
            && path.as_os_str() != "-"
        {
            let log = Log::open(path, self.append, &log_heading(syntax));
            return Ok(Box::new(
                log.with_context(|| format!("cannot create {}", path.display()))?,
            ));
        }
        if let Some(fd) = self.log_fd {
            let file = sys::process::inherited_file(fd);
            return Ok(Box::new(
                file.with_context(|| format!("cannot use --log-fd {fd}"))?,
            ));
        }
        Ok(Box::new(io::stderr()))
    }

    fn numbers(&self, syntax: &Syntax) -> Numbers {
        let mut numbers = Numbers::default();
        // Output for programs is the same in every locale.
        if *syntax == Syntax::Text
            && let Some(locale) = sys::process::number_punctuation()
        {
            numbers.point = locale.point;
            if !self.no_big_num {
                numbers.thousands = locale.thousands;
            }
        }
        numbers
    }
}

fn log_heading(syntax: &Syntax) -> String {
    // The newest perf leaves this line out of JSON too, which it would break.
    if *syntax == Syntax::Json {
        return String::new();
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let date = sys::process::format_local_time(now, c"%a %b %e %T %Y");
    format!("# started on {date}\n\n")
}
