//! `ferf annotate`: the instructions of a function, with their samples.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use annotate::{Annotator, Count};
use anyhow::bail;
use base::Diagnostic;
use base::text::{counted, printable};
use browser::{Browser, CodeStyle, MISSING_SOURCES_NAMED, Screen, Subject, has_colour};
use clap::ColorChoice;
use clap::builder::NonEmptyStringValueParser;
use perfdata::{AttrFlags, Event};
use profile::trace::Itrace;
use profile::{Request, Selection, Session};
use views::annotation::{
    Columns, Figure, Layout, Page, PercentType, Sampled, Samples, Spaces, Style, find, overloaded,
};
use views::trace_text::TraceText;

use crate::exit::Outcome;
use crate::flags::refused;
use crate::flags::{
    CodeFlags, DisplayFlags, FilterFlags, InputFlags, ItraceFlags, ReadFlags, TableFlags,
};
use crate::open::tell_damage;
use crate::output;

/// Show a function's instructions and source with their samples
#[derive(clap::Args)]
#[command(args(lacking()))]
pub struct Annotate {
    /// The function, by its full or plain name [default: all that have samples]
    #[arg(id = "function", value_name = "SYMBOL", conflicts_with = "symbol")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    function: Option<String>,
    /// The same, as a flag
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    symbol: Option<String>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    display: DisplayFlags,
    /// Print labels and arrows, as the browser does
    #[arg(long)]
    stdio2: bool,
    /// Colour the figures of hot instructions
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    #[arg(default_missing_value = "always", num_args = 0..=1)]
    stdio_color: ColorChoice,
    /// Show numbers of samples in place of percentages
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show sums of periods in place of percentages
    #[arg(long)]
    show_total_period: bool,
    /// Start with a summary of the hottest source lines
    #[arg(short = 'l', long)]
    print_line: bool,
    /// Do not shorten paths
    #[arg(short = 'P', long)]
    full_paths: bool,
    /// Leave out functions with less than this share of the samples
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0)]
    percent_limit: f64,
    /// What percentages are shares of: local-period, local-hits, global-period or global-hits
    #[arg(long, value_name = "TYPE", default_value = "local-period")]
    percent_type: PercentType,
    /// Show all events side by side, even if they were not recorded as a group
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// Show the members of a group one after the other
    #[arg(long)]
    no_group: bool,
    /// Give no column to an event without samples
    #[arg(long)]
    skip_empty: bool,
    /// Say nothing about functions whose code cannot be found
    #[arg(long)]
    skip_missing: bool,
    /// Accepted: ferf always reads modules
    #[arg(short, long)]
    modules: bool,
    /// Accepted: ferf reads source lines itself
    #[arg(long, value_name = "PROGRAM", hide = true)]
    addr2line: Option<PathBuf>,
    #[command(flatten)]
    code: CodeFlags,
    #[command(flatten)]
    itrace: ItraceFlags,
    #[command(flatten)]
    read: ReadFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

/// What is to be said once the text is written.
#[derive(Default)]
struct Remarks {
    shown: usize,
    diagnostics: BTreeSet<Diagnostic>,
    missing_sources: Vec<String>,
    /// One for each reason.
    failures: Vec<Failure>,
}

struct Failure {
    /// Of the hottest function that failed for this reason.
    error: annotate::Error,
    other_functions: u64,
}

impl Remarks {
    fn add_failure(&mut self, error: annotate::Error) {
        let mut known = self.failures.iter_mut();
        match known.find(|it| it.error.reason == error.reason) {
            Some(first) if first.error.function == error.function => {}
            Some(first) => first.other_functions += 1,
            None => self.failures.push(Failure {
                error,
                other_functions: 0,
            }),
        }
    }
}

impl Failure {
    fn into_message(mut self) -> String {
        if self.other_functions > 0 {
            let others = counted(self.other_functions, "other function");
            self.error.function += &format!(" and {others}");
        }
        self.error.to_string()
    }
}

/// Whether a function has at least `percent` of one of the columns' `totals`.
fn has_share(function: &Sampled, columns: &Columns, totals: &[Count], percent: f64) -> bool {
    columns.events.iter().zip(totals).any(|(&event, total)| {
        let own = function.hits.total(event);
        own.samples > 0 && 100.0 * own.period as f64 / total.period.max(1) as f64 >= percent
    })
}

/// `None` for an event that was sampled by period.
fn frequency_of(event: &Event) -> Option<u64> {
    let attr = &event.attr;
    attr.flags
        .contains(AttrFlags::FREQ)
        .then_some(attr.sample_period)
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 5] {
    [
        refused("dump-raw-trace", Some('D'), "use `ferf script -D`"),
        refused("data-type", None, "`ferf c2c report` and `ferf mem report` name the data that is used"),
        refused("code-with-type", None, "`ferf c2c report` and `ferf mem report` name the data that is used"),
        refused("insn-stat", None, "`ferf script -F +disasm` gives each sample's instruction"),
        refused("type-stat", None, "`ferf c2c report` and `ferf mem report` name the data that is used"),
    ]
}

impl Annotate {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let session = self
            .read
            .open_decoding(self.input.path(), self.itrace.choice(Itrace::ForTotals))?;
        let selection = self.filters.selection()?;
        let request = self.read.request(&session, &self.filters)?;
        if !self.stdio2 && self.display.wants_browser("annotate") {
            return self.browse(session, request, selection);
        }

        let (samples, summary) = self.read.with_progress(request, |request| {
            Samples::collect(&session, &request, &selection)
        })?;
        if let Err(error) = self.print(&session, &samples, &selection) {
            // An error carries its own explanation, which warnings about other objects would bury.
            tell_damage(&session.path, &summary.remarks);
            return Err(error);
        }
        Ok(self.read.conclude(&session, &summary))
    }

    fn print(
        &self,
        session: &Session,
        samples: &Samples,
        selection: &Selection,
    ) -> anyhow::Result<()> {
        let functions = match self.typed() {
            Some(typed) => &find(session, samples, selection, typed)?,
            None => samples.functions(),
        };
        let remarks = output::to_stdout(|out| self.write(out, session, samples, functions))?;
        self.tell(session, remarks)
    }

    fn typed(&self) -> Option<&str> {
        self.function.as_deref().or(self.symbol.as_deref())
    }

    fn code_style(&self) -> CodeStyle {
        let mut style = self.code.style(self.read.symbols.symfs.clone());
        style.figure =
            Figure::chosen(self.show_total_period, self.show_nr_samples).unwrap_or(style.figure);
        style.options.lines = self.print_line;
        style.percent_type = self.percent_type;
        style
    }

    fn browse(
        &self,
        session: Session,
        request: Request,
        selection: Selection,
    ) -> anyhow::Result<Outcome> {
        let flags = TableFlags {
            sort: Some("dso,symbol".into()),
            group: self.group,
            no_group: self.no_group,
            percent_limit: Some(self.percent_limit),
            no_call_graph: true,
            no_branch_stack: true,
            ..TableFlags::default()
        };
        let table = flags.resolve(&session.header, &TraceText::new(&session.header), selection)?;
        let mut screen = Screen::open()?;
        let (subject, summary) =
            Subject::load(&mut screen, session, request, table, self.code_style())?;
        let session = subject.session.clone();

        let browser = match self.typed() {
            Some(typed) => {
                let selection = &subject.spec.selection;
                let profile = &subject.gathered.profile;
                let samples = Samples::from_profile(&session.catalog(), profile, selection);
                let mut found = find(&session, &samples, selection, typed)?;
                found.sort_by_cached_key(|function| function.rank(&[0]));
                Browser::new(&mut screen, subject).starting_in(found)?
            }
            None => Browser::new(&mut screen, subject).starting_in_hottest()?,
        };
        browser.run()?;
        drop(screen);
        Ok(self.read.conclude(&session, &summary))
    }

    fn style(&self) -> Style {
        let CodeStyle {
            figure, encoding, ..
        } = self.code_style();
        Style {
            layout: if self.stdio2 {
                Layout::Labels
            } else {
                Layout::Addresses
            },
            figure,
            percent_type: self.percent_type,
            summary: self.print_line,
            encoding,
            full_paths: self.full_paths,
            colour: match self.stdio_color {
                ColorChoice::Auto => std::io::stdout().is_terminal() && has_colour(),
                choice => choice == ColorChoice::Always,
            },
        }
    }

    fn columns(&self, session: &Session, samples: &Samples) -> Vec<Columns> {
        let group = if self.group || self.no_group {
            Some(self.group)
        } else {
            None
        };
        let mut all = Columns::of(&session.header.events, group);
        if self.skip_empty {
            for columns in &mut all {
                let mut sampled = columns.events.clone();
                sampled.retain(|&event| samples.total(event).samples > 0);
                if !sampled.is_empty() {
                    columns.events = sampled;
                }
            }
        }
        all
    }

    /// By column: what `--percent-limit` is a share of.
    fn totals(&self, samples: &Samples, functions: &[Sampled], columns: &Columns) -> Vec<Count> {
        let mut totals = Vec::new();
        for &event in &columns.events {
            totals.push(match self.typed() {
                Some(_) => functions.iter().map(|it| it.hits.total(event)).sum(),
                None => samples.total(event),
            });
        }
        totals
    }

    fn write(
        &self,
        mut out: &mut dyn Write,
        session: &Session,
        samples: &Samples,
        functions: &[Sampled],
    ) -> anyhow::Result<Remarks> {
        let symbolizer = &session.symbolizer;
        let mut annotator = Annotator::new(symbolizer, self.code_style().options);
        let overloaded = overloaded(symbolizer, samples.functions().iter().chain(functions));
        let style = self.style();
        let mut remarks = Remarks::default();

        let mut columns = self.columns(session, samples);
        let is_idle = functions
            .iter()
            .all(|it| samples.get(&it.routine).is_none());
        if is_idle {
            // Its instructions are shown all the same, but once.
            columns.truncate(1);
            if let Some(typed) = self.typed() {
                remarks
                    .diagnostics
                    .insert(Diagnostic::note(format!("{typed} has no samples")));
            }
        }

        for columns in &columns {
            let totals = self.totals(samples, functions, columns);
            let overall = Count {
                samples: totals.iter().copied().sum::<Count>().samples,
                period: totals[0].period,
            };
            let mut chosen: Vec<&Sampled> = functions.iter().collect();
            chosen.retain(|it| is_idle || has_share(it, columns, &totals, self.percent_limit));
            chosen.sort_by_cached_key(|function| function.rank(&columns.events));

            for Sampled {
                routine,
                name,
                hits,
            } in chosen
            {
                let annotation = match annotator.annotate(routine, hits, &Spaces(session)) {
                    Ok(annotation) => annotation,
                    Err(error) => {
                        remarks.add_failure(error);
                        continue;
                    }
                };
                let mut signature = None;
                if overloaded.contains(name.as_str()) {
                    signature = Some(printable(&symbolizer.signature(&routine.name)).into_owned());
                }
                let page = Page {
                    annotation: &annotation,
                    signature: signature.as_deref(),
                    samples,
                    columns,
                    overall,
                    frequency: frequency_of(&session.header.events[columns.events[0]]),
                    style,
                };
                page.write(&mut out)?;
                remarks.shown += 1;
                remarks.diagnostics.extend(annotation.diagnostics);
                remarks.missing_sources.extend(annotation.missing_sources);
            }
        }
        Ok(remarks)
    }

    /// Fails if nothing could be shown.
    fn tell(&self, session: &Session, remarks: Remarks) -> anyhow::Result<()> {
        let failures: Vec<String> = remarks
            .failures
            .into_iter()
            .map(Failure::into_message)
            .collect();
        if remarks.shown == 0 && !failures.is_empty() {
            bail!(failures.join("\n"));
        }

        let mut all = Vec::from_iter(remarks.diagnostics);
        let most = if self.read.verbose > 0 {
            usize::MAX
        } else {
            MISSING_SOURCES_NAMED
        };
        all.extend(annotate::missing_sources_note(
            &remarks.missing_sources,
            most,
        ));
        if !self.skip_missing {
            all.extend(failures.into_iter().map(Diagnostic::warning));
        }
        if remarks.shown == 0 {
            let which = if self.percent_limit > 0.0 {
                "enough samples for --percent-limit"
            } else {
                "samples"
            };
            let path = session.path.display();
            all.push(Diagnostic::warning(format!(
                "no named function in {path} has {which}"
            )));
        }
        self.read.tell(&all);
        Ok(())
    }
}
