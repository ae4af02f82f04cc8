//! The flags that say how and where the counts are printed.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context;
use record::counting::{Grain, Metric};

use super::layout::{Printer, Syntax};
use super::log::Log;
use super::numbers::Numbers;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// A row for each CPU
    #[arg(short = 'A', long)]
    pub no_aggr: bool,
    /// A row for each core
    #[arg(long)]
    pub per_core: bool,
    /// A row for each cache of the last level, or of L1, L2 or L3
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, value_parser = cache_level)]
    pub per_cache: Option<Option<u32>>,
    /// A row for each cluster of cores
    #[arg(long)]
    pub per_cluster: bool,
    /// A row for each die
    #[arg(long)]
    pub per_die: bool,
    /// A row for each socket
    #[arg(long)]
    pub per_socket: bool,
    /// A row for each NUMA node
    #[arg(long)]
    pub per_node: bool,
    /// A row for each thread, with -p, -t, -u or -a
    #[arg(long)]
    pub per_thread: bool,
    /// Print fields with this separator between them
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
    /// Print only the derived figures, side by side
    #[arg(long)]
    metric_only: bool,
    /// Write to this file instead of standard error
    #[arg(short, long, value_name = "FILE", conflicts_with = "log_fd")]
    output: Option<PathBuf>,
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
    /// Estimate the full count of an event that shared its counter (the default)
    #[arg(long, overrides_with = "no_scale")]
    scale: bool,
    /// Show only what it counted while it had the counter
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
    pub fn printer(&self, grain: Grain, metrics: &[&'static Metric]) -> anyhow::Result<Printer> {
        let syntax = match &self.field_separator {
            Some(separator) => Syntax::Separated(separator.replace("\\t", "\t")),
            None if self.json_output => Syntax::Json,
            None => Syntax::Text,
        };
        let out: Box<dyn Write> = match (&self.output, self.log_fd) {
            _ if self.quiet => Box::new(io::sink()),
            (Some(path), _) if path.as_os_str() != "-" => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                let heading = format!(
                    "# started on {}\n\n",
                    sys::process::format_local_time(now, c"%a %b %e %T %Y")
                );
                // The newest perf leaves this line out of JSON too, which it would break.
                let log = Log::open(
                    path,
                    self.append,
                    if syntax == Syntax::Json { "" } else { &heading },
                );
                Box::new(log.with_context(|| format!("cannot create {}", path.display()))?)
            }
            (_, Some(fd)) => Box::new(
                sys::process::inherited_file(fd)
                    .with_context(|| format!("cannot use --log-fd {fd}"))?,
            ),
            _ => Box::new(io::stderr()),
        };
        // Output for programs is the same in every locale.
        let (thousands, point) = if syntax == Syntax::Text {
            sys::process::number_punctuation()
        } else {
            (String::new(), ".".into())
        };
        let numbers = Numbers {
            thousands: if self.no_big_num {
                String::new()
            } else {
                thousands
            },
            point,
        };
        Ok(Printer {
            out,
            syntax,
            numbers,
            grain,
            marks_summary: self.summary && !self.no_csv_summary,
            clears_screen: self.interval_clear,
            lists_runs: self.table,
            shows_raw: self.verbose > 0,
            only_figures: self.metric_only.then(|| metrics.to_vec()),
            intervals: 0,
        })
    }
}
