//! `ferf report`

use std::io::Write;

use base::Diagnostic;
use profile::{Request, Session, Summary};
use views::report::Layout;
use views::trace_text::TraceText;
use views::{census, dump};

use super::{FilterFlags, HeaderFlags, InputFlags, ReadFlags, TableFlags};
use crate::exit::Outcome;
use crate::progress::with_progress;
use crate::{console, output};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Report {
    #[command(flatten)]
    pub input: InputFlags,
    /// Print text
    #[arg(long)]
    pub stdio: bool,
    /// Accepted: the text has no colours
    #[arg(long, hide = true, value_name = "WHEN", num_args = 0..=1, default_missing_value = "never", value_parser = ["never", "auto"])]
    stdio_color: Option<String>,
    #[command(flatten)]
    pub header: HeaderFlags,
    /// Count the records of each kind
    #[arg(long)]
    pub stats: bool,
    /// List the threads
    #[arg(long)]
    pub tasks: bool,
    /// Show every record
    #[arg(short = 'D', long)]
    pub dump_raw_trace: bool,
    #[command(flatten)]
    pub read: ReadFlags,
    #[command(flatten)]
    pub table: TableFlags,
    #[command(flatten)]
    pub filters: FilterFlags,
    /// The same as --symbol-filter
    #[arg(value_name = "TEXT", conflicts_with = "symbol_filter")]
    pub symbol_part: Option<String>,
}

impl Report {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        self.filters.symbol_filter = self.symbol_part.take().or(self.filters.symbol_filter.take());
        let session = self.read.open(self.input.path())?;
        let request =
            Request { window: self.filters.window(&session.header)?, workers: self.read.workers, ..Request::default() };
        let summary = output::to_stdout(|out| {
            self.header.write(out, &session)?;
            if self.header.header_only {
                return Ok(session.skip());
            }
            if !self.dump_raw_trace && !self.stats && !self.tasks {
                return self.write_tables(out, &session, request);
            }
            let (samples, summary) = if self.dump_raw_trace {
                dump::write(out, &session, request)?
            } else {
                with_progress(!self.read.quiet, |progress| {
                    census::count(&session, Request { progress: Some(progress), ..request })
                })?
            };
            if self.tasks {
                census::write_tasks(out, &session.timeline())?;
            } else {
                census::write_stats(out, &session.header.events, &samples, &summary)?;
            }
            Ok(summary)
        })?;
        Ok(self.read.conclude(&session, &summary))
    }

    fn write_tables(&self, out: &mut dyn Write, session: &Session, request: Request) -> anyhow::Result<Summary> {
        let (traces, quiet) = (TraceText::new(&session.header), self.read.quiet);
        let (spec, layout) = self.table.resolve(&session.header, &traces, self.filters.selection()?)?;
        let (profile, summary) = with_progress(!quiet, |progress| {
            spec.collect(session, &traces, Request { progress: Some(progress), ..request })
        })?;
        if !quiet {
            traces.diagnostics.iter().for_each(console::tell);
            if profile.contexts().is_empty() {
                let which = if self.filters.time.is_some() || self.filters.cpu.is_some() {
                    " that pass the filters"
                } else {
                    ""
                };
                console::tell(&Diagnostic::warning(format!("{} has no samples{which}", session.path.display())));
            }
            if !self.header.header {
                writeln!(out, "# To display the perf.data header info, please use --header/--header-only options.\n#")?;
            }
        }
        views::report::write(out, session, &profile, &spec, &Layout { quiet, ..layout }, summary.lost())?;
        Ok(summary)
    }
}
