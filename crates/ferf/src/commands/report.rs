//! `ferf report`

mod histogram;

use std::io::Write;

use base::Diagnostic;
use perfdata::CpuMode;
use profile::trace::Itrace;
use profile::{Profile, Request, Session, Summary};
use views::memory_maps::MemoryMaps;
use views::record_counts::SampleCounts;
use views::report::Layout;
use views::thread_counts::ThreadCounts;
use views::trace_text::TraceText;
use views::wall::Split;
use views::{dump, record_counts, task_tree};

use crate::exit::{Outcome, UsageError};
use crate::flags::{
    CodeFlags, CoreTypeFlags, DisplayFlags, FilterFlags, HeaderFlags, InputFlags, ItraceFlags,
    ReadFlags, TableFlags, WallFlags,
};
use crate::flags::{lacking_in_report_and_script, refused};
use crate::recordings::Opener;
use crate::{console, output};
use browser::{Browser, Ending, Screen, Subject};

/// Show where a recording's time went
#[derive(clap::Args, Clone, Debug, Default)]
#[command(args(lacking()))]
pub struct Report {
    #[command(flatten)]
    pub input: InputFlags,
    #[command(flatten)]
    pub display: DisplayFlags,
    /// Accepted: the text has no colours
    #[arg(long, hide = true, value_name = "WHEN", value_parser = ["never", "auto"])]
    #[arg(num_args = 0..=1, default_missing_value = "never")]
    stdio_color: Option<String>,
    #[command(flatten)]
    pub header: HeaderFlags,
    /// Count the records of each kind
    #[arg(long)]
    pub stats: bool,
    /// List the threads
    #[arg(long)]
    pub tasks: bool,
    /// List the threads with their memory maps
    #[arg(long, conflicts_with_all = ["stats", "dump_raw_trace"])]
    pub mmaps: bool,
    /// End with each thread's event counts; needs `record -s`
    #[arg(short = 'T', long, conflicts_with_all = ["stats", "tasks", "mmaps", "dump_raw_trace"])]
    pub threads: bool,
    /// Show how long system calls and pairs of probes took, from entry to return
    #[arg(long, conflicts_with_all = ["stats", "tasks", "mmaps", "threads", "dump_raw_trace"])]
    histogram: bool,
    /// Accepted: the names of modules are always loaded
    #[arg(short, long, hide = true)]
    modules: bool,
    /// Accepted: events without samples are always left out
    #[arg(long, hide = true)]
    skip_empty: bool,
    /// Accepted: ferf has one unwinder
    #[arg(long, value_name = "STYLE", hide = true)]
    unwind_style: Option<String>,
    /// Accepted: ferf has one reader of debug information
    #[arg(long, value_name = "STYLE", hide = true)]
    addr2line_style: Option<String>,
    /// Show every record
    #[arg(short = 'D', long)]
    pub dump_raw_trace: bool,
    #[command(flatten)]
    pub itrace: ItraceFlags,
    #[command(flatten)]
    pub core_types: CoreTypeFlags,
    #[command(flatten)]
    pub wall: WallFlags,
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

#[rustfmt::skip]
fn lacking() -> Vec<clap::Arg> {
    let mut flags = vec![
        refused("total-cycles", None, "use -b -s cycles,symbol_from,symbol_to"),
        refused("group-sort-idx", None, "record the event to sort by first in its group"),
        refused("percent-type", None, "give it to `ferf annotate`"),
        refused("pretty", None, "-T has one layout"),
        refused("samples", None, "use `ferf script -S FUNCTION`"),
        refused("socket-filter", None, "give -C the socket's CPUs, which --header -I lists"),
        refused("show-ref-call-graph", None, "record every event with call chains"),
        refused("disable-order", None, "-D gives each record's offset in the file"),
        refused("gtk", None, "`ferf export -o profile.html` makes a page"),
    ];
    flags.extend(lacking_in_report_and_script());
    flags
}

impl Report {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        if self.symbol_part.is_some() {
            self.filters.symbol_filter = self.symbol_part.take();
        }
        self.table.configure_report();
        if self.dump_raw_trace {
            self.itrace.packets_only();
        } else if (self.stats || self.tasks || self.mmaps) && self.itrace.itrace.is_none() {
            self.itrace.no_itrace = true;
        }
        let shows_tables =
            !self.dump_raw_trace && !self.stats && !self.tasks && !self.mmaps && !self.histogram;
        let shows_header = self.header.header || self.header.header_only;
        let browses =
            shows_tables && !shows_header && !self.threads && self.display.wants_browser("report");
        let core_types = self.core_types.clone();
        let usual_samples = if self.table.mem_mode {
            Itrace::of_memory()
        } else {
            Itrace::ForTotals
        };
        let opener = Opener::new(
            &self.read,
            self.itrace.choice(usual_samples),
            &self.wall,
            move |session| Ok(core_types.apply(session, browses)),
        );
        let session = opener.open(self.input.path(), &self.filters)?;
        if session.is_series() && (self.dump_raw_trace || self.tasks || self.mmaps || self.threads)
        {
            let message =
                "-D, -T, --tasks and --mmaps are for one recording; name a file of the folder";
            return Err(UsageError(message.into()).into());
        }

        if browses {
            return self.browse(session, &opener);
        }

        let request = self.read.request(&session, &self.filters)?;
        let summary = output::to_stdout(|out| {
            self.header.write(out, &session)?;
            if self.header.header_only {
                Ok(session.skip())
            } else if self.histogram {
                histogram::write(out, &session, &self.read, &self.filters, request)
            } else if shows_tables {
                self.write_tables(out, &session, request)
            } else {
                self.write_contents(out, &session, request)
            }
        })?;
        Ok(self.conclude(&session, summary))
    }

    fn conclude(&self, session: &Session, mut summary: Summary) -> Outcome {
        // Names are not missed on the side that `kvm` leaves out.
        for used in &mut summary.usage {
            let side = match &used.object {
                Some(object) if object.machine().is_host() => CpuMode::Kernel,
                Some(_) => CpuMode::GuestKernel,
                None => continue,
            };
            if self.filters.hidden_modes.contains(&side) {
                used.unnamed = 0;
            }
        }
        let reshaping = self.table.reshape.reshaping();
        self.read.tell(&reshaping.unmatched(&session.catalog()));
        self.read.conclude(session, &summary)
    }

    fn browse(&self, mut session: Session, opener: &Opener) -> anyhow::Result<Outcome> {
        let mut screen = Screen::open()?;
        loop {
            let traces = TraceText::new(&session.header);
            let selection = self.filters.selection()?;
            let table = self.table.resolve(&session.header, &traces, selection)?;
            let request = self.read.request(&session, &self.filters)?;
            let code = self.code.style(self.read.symbols.symfs.clone());
            let (subject, summary) = Subject::load(&mut screen, session, request, table, code)?;

            let shown = subject.session.clone();
            let why_empty = self.why_empty(&shown, &subject.gathered.profile);
            if why_empty.is_none() {
                let (ending, _) = Browser::new(&mut screen, subject).run()?;
                if let Ending::Switch(path) = ending {
                    session = opener.open(&path, &self.filters)?;
                    continue;
                }
            }

            // What is printed now stays in sight.
            drop(screen);
            if let Some(reason) = &why_empty {
                console::tell(reason);
            }
            return Ok(self.conclude(&shown, summary));
        }
    }

    /// Why there is no row to show, where the reason is not a filter of threads or frames.
    fn why_empty(&self, session: &Session, profile: &Profile) -> Option<Diagnostic> {
        let contexts = profile.contexts();
        let hidden_modes = &self.filters.hidden_modes;
        if contexts.iter().any(|it| !hidden_modes.contains(&it.mode)) {
            return None;
        }

        let path = session.path.display();
        if session.header.features.has_counts() {
            let warning = Diagnostic::warning(format!("{path} has counts, and no samples"));
            return Some(warning.with_remedy("`ferf stat report` shows them"));
        }
        let filters = &self.filters;
        let which = if filters.time.is_some()
            || filters.has_period()
            || filters.cpu.is_some()
            || self.table.hide_unresolved
        {
            " that pass the filters"
        } else {
            ""
        };
        let Some(first) = contexts.first() else {
            return Some(Diagnostic::warning(format!("{path} has no samples{which}")));
        };
        let (side, remedy) = if first.mode.is_guest() {
            ("the host", "leave out --no-guest")
        } else {
            (
                "a guest",
                "record with `ferf kvm record` while a guest runs, \
                 or see the host's with `ferf kvm --host report`",
            )
        };
        let warning = Diagnostic::warning(format!("{path} has no samples of {side}{which}"));
        Some(warning.with_remedy(remedy))
    }

    fn write_tables(
        &self,
        out: &mut dyn Write,
        session: &Session,
        request: Request,
    ) -> anyhow::Result<Summary> {
        let traces = TraceText::new(&session.header);
        let selection = self.filters.selection()?;
        let (spec, layout) = self.table.resolve(&session.header, &traces, selection)?;
        let query = spec.query(&traces);
        let request = Request {
            other_records: self.threads,
            ..request
        };
        let (profile, visitors, summary) = self.read.with_progress(request, |request| {
            Profile::collect_with(session, &query, request, || {
                (ThreadCounts::default(), Split::new(&query.selection))
            })
        })?;
        let mut counts = Vec::new();
        let mut split = Split::new(&query.selection);
        for (count, part) in visitors {
            counts.push(count);
            split.merge(&part);
        }

        let quiet = self.read.quiet;
        if !quiet {
            self.read.tell(&traces.diagnostics);
            if let Some(reason) = self.why_empty(session, &profile) {
                console::tell(&reason);
            } else if !profile.admits_any(&spec.selection, &session.catalog()) {
                let path = session.path.display();
                let warning = format!("no sample of {path} passes the filters");
                console::tell(&Diagnostic::warning(warning));
            }
        }
        if !quiet && !self.header.header {
            writeln!(
                out,
                "# To display the perf.data header info, \
                 please use --header/--header-only options.\n#"
            )?;
        }

        if !quiet {
            for line in split.lines(session) {
                writeln!(out, "# {line}")?;
            }
            let idle = split.idle_threads().len() as u64;
            if idle > 0 {
                let threads = base::text::counted(idle, "thread");
                writeln!(
                    out,
                    "# --hide-idle leaves out the {threads} that only waited for work"
                )?;
            }
        }

        let layout = Layout { quiet, ..layout };
        views::report::write(out, session, &profile, &spec, &layout, summary.lost())?;
        if self.threads {
            self.write_thread_counts(out, session, &ThreadCounts::sum(counts))?;
        }
        Ok(summary)
    }

    fn write_thread_counts(
        &self,
        out: &mut dyn Write,
        session: &Session,
        counts: &ThreadCounts,
    ) -> std::io::Result<()> {
        if counts.is_empty() {
            let path = session.path.display();
            let warning = Diagnostic::warning(format!("{path} has no counts of threads"));
            let remedy = "record with -s, which counts the threads that start and end during \
                          the recording; or use -s tid --show-total-period";
            self.read.tell(&[warning.with_remedy(remedy)]);
        }
        counts.write(out, &session.header.events)
    }

    /// The flags that show the records, and not where the samples fell.
    fn write_contents(
        &self,
        out: &mut (dyn Write + Send),
        session: &Session,
        request: Request,
    ) -> anyhow::Result<Summary> {
        if self.mmaps {
            let (maps, summary) = self
                .read
                .with_progress(request, |request| MemoryMaps::read(session, request))?;
            task_tree::write(out, session, &maps)?;
            return Ok(summary);
        }

        let (samples, summary) = if self.dump_raw_trace {
            dump::write(out, session, request)?
        } else {
            self.read
                .with_progress(request, |request| SampleCounts::read(session, request))?
        };

        if self.tasks {
            task_tree::write(out, session, &MemoryMaps::default())?;
        } else {
            record_counts::write(out, &session.header.events, &samples, &summary)?;
        }
        Ok(summary)
    }
}
