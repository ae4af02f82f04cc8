//! `ferf report`

use std::io::Write;

use base::Diagnostic;
use perfdata::CpuMode;
use profile::{Profile, Request, Session, Summary};
use views::report::Layout;
use views::trace_text::TraceText;
use views::{census, dump};

use crate::exit::Outcome;
use crate::flags::DisplayFlags;
use crate::flags::{CodeFlags, FilterFlags, HeaderFlags, InputFlags, ReadFlags, TableFlags};
use crate::progress::with_progress;
use crate::{console, output};
use browser::{Browser, Ending, Screen, Subject};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Report {
    #[command(flatten)]
    pub input: InputFlags,
    #[command(flatten)]
    pub display: DisplayFlags,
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
    pub code: CodeFlags,
    #[command(flatten)]
    pub filters: FilterFlags,
    /// The same as --symbol-filter
    #[arg(value_name = "TEXT", conflicts_with = "symbol_filter")]
    pub symbol_part: Option<String>,
}

impl Report {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        self.filters.symbol_filter = self
            .symbol_part
            .take()
            .or(self.filters.symbol_filter.take());
        self.table.configure_report();
        let session = self.read.open(self.input.path())?;
        let is_table = !self.dump_raw_trace && !self.stats && !self.tasks;
        if is_table
            && !self.header.header
            && !self.header.header_only
            && self.display.wants_browser("report")
        {
            return self.browse(session);
        }
        let request = self.request(&session)?;
        let summary = output::to_stdout(|out| {
            self.header.write(out, &session)?;
            if self.header.header_only {
                return Ok(session.skip());
            }
            if is_table {
                return self.write_tables(out, &session, request);
            }
            let (samples, summary) = if self.dump_raw_trace {
                dump::write(out, &session, request)?
            } else {
                with_progress(!self.read.quiet, |progress| {
                    census::count(
                        &session,
                        Request {
                            progress: Some(progress),
                            ..request
                        },
                    )
                })?
            };
            if self.tasks {
                census::write_tasks(out, &session.timeline())?;
            } else {
                census::write_stats(out, &session.header.events, &samples, &summary)?;
            }
            Ok(summary)
        })?;
        Ok(self.conclude(&session, summary))
    }

    /// Names are not missed on the side that `kvm` leaves out.
    fn conclude(&self, session: &Session, mut summary: Summary) -> Outcome {
        let side = |object: &symbols::Object| {
            if object.machine().is_host() {
                CpuMode::Kernel
            } else {
                CpuMode::GuestKernel
            }
        };
        for used in &mut summary.usage {
            if used
                .object
                .as_ref()
                .is_some_and(|object| self.filters.hidden_modes.contains(&side(object)))
            {
                used.unnamed = 0;
            }
        }
        self.read.conclude(session, &summary)
    }

    fn request(&self, session: &Session) -> anyhow::Result<Request<'static>> {
        Ok(Request {
            window: self.filters.window(&session.header)?,
            workers: self.read.workers,
            ..Request::default()
        })
    }

    fn browse(&self, mut session: Session) -> anyhow::Result<Outcome> {
        let mut screen = Screen::open()?;
        loop {
            let table = self.table.resolve(
                &session.header,
                &TraceText::new(&session.header),
                self.filters.selection()?,
            )?;
            let (request, code) = (
                self.request(&session)?,
                self.code.style(self.read.symbols.symfs.clone()),
            );
            let (subject, summary) = Subject::load(&mut screen, session, request, table, code)?;
            let (read, why_empty) = (
                subject.session.clone(),
                self.why_empty(&subject.session, &subject.gathered.profile),
            );
            if why_empty.is_none()
                && let (Ending::Switch(path), _) = Browser::new(&mut screen, subject).run()?
            {
                session = self.read.open(&path)?;
                continue;
            }
            drop(screen);
            why_empty.iter().for_each(console::tell);
            return Ok(self.conclude(&read, summary));
        }
    }

    fn why_empty(&self, session: &Session, profile: &Profile) -> Option<Diagnostic> {
        let is_filtered = self.filters.time.is_some() || self.filters.cpu.is_some();
        let which = if is_filtered {
            " that pass the filters"
        } else {
            ""
        };
        let none = |whose: &str| {
            Diagnostic::warning(format!(
                "{} has no samples{whose}{which}",
                session.path.display()
            ))
        };
        match profile.contexts() {
            [] => Some(none("")),
            all if !all.iter().all(|context| self.filters.hidden_modes.contains(&context.mode)) => None,
            [first, ..] if first.mode.is_guest() => Some(none(" of the host").with_remedy("leave out --no-guest")),
            _ => Some(none(" of a guest").with_remedy(
                "record with `ferf kvm record` while a guest runs, or see the host's with `ferf kvm --host report`",
            )),
        }
    }

    fn write_tables(
        &self,
        out: &mut dyn Write,
        session: &Session,
        request: Request,
    ) -> anyhow::Result<Summary> {
        let (traces, quiet) = (TraceText::new(&session.header), self.read.quiet);
        let (spec, layout) =
            self.table
                .resolve(&session.header, &traces, self.filters.selection()?)?;
        let (profile, summary) = with_progress(!quiet, |progress| {
            spec.collect(
                session,
                &traces,
                Request {
                    progress: Some(progress),
                    ..request
                },
            )
        })?;
        if !quiet {
            traces.diagnostics.iter().for_each(console::tell);
            if let Some(reason) = self.why_empty(session, &profile) {
                console::tell(&reason);
            } else if !profile.admits_any(&spec.selection, &session.catalog()) {
                console::tell(&Diagnostic::warning(format!(
                    "no sample of {} passes the filters",
                    session.path.display()
                )));
            }
            if !self.header.header {
                writeln!(
                    out,
                    "# To display the perf.data header info, please use --header/--header-only options.\n#"
                )?;
            }
        }
        views::report::write(
            out,
            session,
            &profile,
            &spec,
            &Layout { quiet, ..layout },
            summary.lost(),
        )?;
        Ok(summary)
    }
}
