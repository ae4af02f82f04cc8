//! `ferf annotate`: the instructions of a function, with their samples.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use annotate::{Annotator, Count};
use anyhow::bail;
use base::Diagnostic;
use base::text::{counted, printable};
use clap::ColorChoice;
use clap::builder::NonEmptyStringValueParser;
use perfdata::AttrFlags;
use profile::{Request, Session};
use views::annotation::{
    Columns, Figure, Layout, Page, PercentType, Sampled, Samples, Spaces, Style, find, overloaded,
};
use views::trace_text::TraceText;

use crate::exit::Outcome;
use crate::flags::DisplayFlags;
use crate::flags::{CodeFlags, FilterFlags, InputFlags, ReadFlags, TableFlags};
use crate::open::tell_damage;
use crate::progress::with_progress;
use crate::{console, output};
use browser::{Browser, CodeStyle, MISSING_SOURCES_NAMED, Screen, Subject, has_colour};

#[derive(clap::Args)]
pub struct Annotate {
    /// The function, by its full or plain name [default: all that have samples]
    #[arg(id = "function", value_name = "SYMBOL", conflicts_with = "symbol", value_parser = NonEmptyStringValueParser::new())]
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
    #[arg(long, value_name = "WHEN", default_value = "auto", default_missing_value = "always", num_args = 0..=1)]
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
    /// The hottest function that failed for each reason, and how many more did.
    failures: Vec<(annotate::Error, u64)>,
}

impl Annotate {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let session = self.read.open(self.input.path())?;
        let (selection, window) = (
            self.filters.selection()?,
            self.filters.window(&session.header)?,
        );
        let request = Request {
            window,
            workers: self.read.workers,
            ..Request::default()
        };
        if !self.stdio2 && self.display.wants_browser("annotate") {
            return self.browse(session, request);
        }
        let (samples, summary) = with_progress(!self.read.quiet, |progress| {
            Samples::collect(
                &session,
                &Request {
                    progress: Some(progress),
                    ..request
                },
                &selection,
            )
        })?;
        let show = || {
            let found = self
                .typed()
                .map(|typed| find(&session, &samples, &selection, typed))
                .transpose()?;
            let functions = found.as_deref().unwrap_or(samples.functions());
            self.tell(
                &session,
                output::to_stdout(|out| self.write(out, &session, &samples, functions))?,
            )
        };
        // An error carries its own explanation, which warnings about other objects would bury.
        show().inspect_err(|_| _ = tell_damage(&session.path, &summary.remarks))?;
        Ok(self.read.conclude(&session, &summary))
    }

    fn typed(&self) -> Option<&str> {
        self.function.as_deref().or(self.symbol.as_deref())
    }

    fn code_style(&self) -> CodeStyle {
        let mut style = self.code.style(self.read.symbols.symfs.clone());
        style.figure =
            Figure::chosen(self.show_total_period, self.show_nr_samples).unwrap_or(style.figure);
        (style.options.lines, style.percent_type) = (self.print_line, self.percent_type);
        style
    }

    fn browse(&self, session: Session, request: Request) -> anyhow::Result<Outcome> {
        let (group, no_group, percent_limit) =
            (self.group, self.no_group, Some(self.percent_limit));
        let sort = Some("dso,symbol".into());
        let flags = TableFlags {
            sort,
            group,
            no_group,
            percent_limit,
            ..TableFlags::default()
        };
        let flags = TableFlags {
            no_call_graph: true,
            no_branch_stack: true,
            ..flags
        };
        let table = flags.resolve(
            &session.header,
            &TraceText::new(&session.header),
            self.filters.selection()?,
        )?;
        let mut screen = Screen::open()?;
        let (subject, summary) =
            Subject::load(&mut screen, session, request, table, self.code_style())?;
        let (session, selection) = (subject.session.clone(), &subject.spec.selection);
        let found = self.typed().map(|typed| {
            let samples =
                Samples::from_profile(&session.catalog(), &subject.gathered.profile, selection);
            find(&session, &samples, selection, typed)
        });
        let browser = match found.transpose()? {
            Some(mut found) => {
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
        let mut all = Columns::of(
            &session.header.events,
            (self.group || self.no_group).then_some(self.group),
        );
        let has_samples = |event: &usize| samples.total(*event).samples > 0;
        for columns in all
            .iter_mut()
            .filter(|it| self.skip_empty && it.events.iter().any(has_samples))
        {
            columns.events.retain(has_samples);
        }
        all
    }

    fn write(
        &self,
        mut out: &mut dyn Write,
        session: &Session,
        samples: &Samples,
        functions: &[Sampled],
    ) -> anyhow::Result<Remarks> {
        let (mut annotator, style) = (
            Annotator::new(&session.symbolizer, self.code_style().options),
            self.style(),
        );
        let (mut remarks, mut columns) = (Remarks::default(), self.columns(session, samples));
        let is_idle = functions
            .iter()
            .all(|function| samples.get(&function.routine).is_none());
        if is_idle {
            // Its instructions are shown all the same, but once.
            columns.truncate(1);
            remarks.diagnostics.extend(
                self.typed()
                    .map(|typed| Diagnostic::note(format!("{typed} has no samples"))),
            );
        }
        let overloaded = overloaded(
            &session.symbolizer,
            samples.functions().iter().chain(functions),
        );
        for columns in &columns {
            let total = |event: usize| match self.typed() {
                Some(_) => functions
                    .iter()
                    .map(|function| function.hits.total(event))
                    .sum(),
                None => samples.total(event),
            };
            let totals: Vec<Count> = columns.events.iter().map(|event| total(*event)).collect();
            let passes = |function: &&Sampled| {
                let mut counts = columns
                    .events
                    .iter()
                    .map(|event| function.hits.total(*event))
                    .zip(&totals);
                let share =
                    |own: Count, all: &Count| 100.0 * own.period as f64 / all.period.max(1) as f64;
                is_idle
                    || counts
                        .any(|(own, all)| own.samples > 0 && share(own, all) >= self.percent_limit)
            };
            let mut chosen: Vec<&Sampled> = functions.iter().filter(passes).collect();
            chosen.sort_by_cached_key(|function| function.rank(&columns.events));
            let overall = Count {
                samples: totals.iter().copied().sum::<Count>().samples,
                period: totals[0].period,
            };
            let attr = &session.header.events[columns.events[0]].attr;
            let frequency = attr
                .flags
                .contains(AttrFlags::FREQ)
                .then_some(attr.sample_period);
            for function in chosen {
                match annotator.annotate(&function.routine, &function.hits, &Spaces(session)) {
                    Ok(annotation) => {
                        let signature = overloaded.contains(function.name.as_str()).then(|| {
                            printable(&session.symbolizer.signature(&function.routine.name))
                                .into_owned()
                        });
                        Page {
                            annotation: &annotation,
                            signature: signature.as_deref(),
                            samples,
                            columns,
                            overall,
                            frequency,
                            style,
                        }
                        .write(&mut out)?;
                        remarks.shown += 1;
                        remarks.diagnostics.extend(annotation.diagnostics);
                        remarks.missing_sources.extend(annotation.missing_sources);
                    }
                    Err(error) => match remarks
                        .failures
                        .iter_mut()
                        .find(|(first, _)| first.reason == error.reason)
                    {
                        Some((first, more)) => *more += u64::from(first.function != error.function),
                        None => remarks.failures.push((error, 0)),
                    },
                }
            }
        }
        Ok(remarks)
    }

    /// Fails if nothing could be shown.
    fn tell(&self, session: &Session, remarks: Remarks) -> anyhow::Result<()> {
        let describe = |(mut error, more): (annotate::Error, u64)| {
            if more > 0 {
                error.function =
                    format!("{} and {}", error.function, counted(more, "other function"));
            }
            error.to_string()
        };
        let failures: Vec<String> = remarks.failures.into_iter().map(describe).collect();
        if remarks.shown == 0 && !failures.is_empty() {
            bail!(failures.join("\n"));
        }
        let nothing = (remarks.shown == 0).then(|| {
            let which = if self.percent_limit > 0.0 {
                "enough samples for --percent-limit"
            } else {
                "samples"
            };
            Diagnostic::warning(format!(
                "no named function in {} has {which}",
                session.path.display()
            ))
        });
        let most = if self.read.verbose > 0 {
            usize::MAX
        } else {
            MISSING_SOURCES_NAMED
        };
        let missing = annotate::missing_sources_note(&remarks.missing_sources, most);
        let failures = failures
            .into_iter()
            .filter(|_| !self.skip_missing)
            .map(Diagnostic::warning);
        let all = remarks
            .diagnostics
            .into_iter()
            .chain(missing)
            .chain(failures)
            .chain(nothing);
        all.filter(|_| !self.read.quiet)
            .for_each(|diagnostic| console::tell(&diagnostic));
        Ok(())
    }
}
