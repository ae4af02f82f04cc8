//! `ferf export`

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use base::text::printable;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use perfdata::Header;
use profile::series::Part;
use profile::{Series, Session, Summary};
use views::export::{Exporter, Format, Measure, Options, exporter, is_event};

use super::report::Report;
use crate::exit::{Outcome, UsageError};
use crate::flags::{
    CoreTypeFlags, FilterFlags, FrameFlags, GivenFlags, InputFlags, ItraceFlags, ReadFlags,
    ReshapeFlags, WallFlags,
};
use crate::open::tell_damage;
use crate::recordings::Opener;
use crate::{console, output};

/// Make a page, a flame graph, or a file for another program
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Export {
    #[command(flatten)]
    pub given: GivenFlags,
    /// A recording, the folder of a continuous one, or folded stacks; repeat it to put several into one export [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    pub force: bool,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// What to write [default: what the output's name ends in]
    #[arg(long, value_parser = format_parser())]
    pub format: Option<Format>,
    /// What a stack weighs [default: period; in folded and speedscope, samples unless they are of waits]
    #[arg(long, value_parser = measure_parser())]
    pub weight: Option<Measure>,
    /// Only this event; may be repeated
    #[arg(short, long, value_name = "NAME")]
    pub event: Vec<String>,
    #[command(flatten)]
    pub picture: PictureFlags,
    #[command(flatten)]
    pub itrace: ItraceFlags,
    #[command(flatten)]
    pub core_types: CoreTypeFlags,
    #[command(flatten)]
    pub wall: WallFlags,
    #[command(flatten)]
    pub read: ReadFlags,
    #[command(flatten)]
    pub filters: FilterFlags,
    #[command(flatten)]
    pub reshape: ReshapeFlags,
}

/// What `export` and the pictures of `diff` share.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct PictureFlags {
    /// The heading [default: the names of the recordings]
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    #[command(flatten)]
    pub frames: FrameFlags,
    /// Do not start stacks with their threads' names [default in a picture with too many names]
    #[arg(long, overrides_with = "no_merge_threads")]
    pub merge_threads: bool,
    /// Start stacks with their threads' names, however many there are
    #[arg(long)]
    pub no_merge_threads: bool,
}

impl PictureFlags {
    pub fn merges_threads(&self) -> Option<bool> {
        (self.merge_threads || self.no_merge_threads).then_some(self.merge_threads)
    }
}

fn format_names() -> [&'static str; Format::ALL.len()] {
    Format::ALL.map(|(_, name, _)| name)
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(format_names()).try_map(|name| Format::named(&name).ok_or("unknown"))
}

fn measure_parser() -> impl TypedValueParser<Value = Measure> {
    PossibleValuesParser::new(["samples", "period"]).map(|name| match name.as_str() {
        "period" => Measure::Period,
        _ => Measure::Samples,
    })
}

/// The last part of a path, safe to print.
pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str());
    printable(name.as_encoded_bytes()).into()
}

impl Export {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        let output = self.output.as_deref().unwrap_or(Path::new("-"));
        let format = self.format(output)?;
        if self.input.is_empty() {
            self.input.push(InputFlags::default().path().into());
        }
        output::refuse_to_replace(&self.input, output)?;
        let options = self.options()?;

        output::to_path(output, |out| {
            let mut exporter = exporter(format, &options, out)?;
            let mut outcome = Outcome::Complete;
            // One at a time, so that a fleet's recordings take no more memory than the largest.
            for path in &self.input {
                if self.add_input(&mut *exporter, format, path)? == Outcome::Partial {
                    outcome = Outcome::Partial;
                }
            }
            self.read.tell(&exporter.finish()?);
            Ok(outcome)
        })
    }

    fn format(&self, output: &Path) -> Result<Format, UsageError> {
        let Some(format) = self.format.or(Format::of_file(output)) else {
            let names = format_names().join(", ");
            return Err(UsageError(format!(
                "give --format, or -o with a name such as profile.html; the formats are {names}"
            )));
        };
        if self.weight.is_some() && !format.adds_samples_up() {
            let message = "--weight is for formats that add samples up; this one lists each";
            return Err(UsageError(message.into()));
        }
        if self.picture.merge_threads && !format.can_merge_threads() {
            let message = "--merge-threads is for html, svg and folded";
            return Err(UsageError(message.into()));
        }
        if format.is_binary() && output::is_terminal(output) {
            let message = "this format is not text; give -o FILE, or send it to a pipe";
            return Err(UsageError(message.into()));
        }
        Ok(format)
    }

    fn options(&self) -> anyhow::Result<Options> {
        let mut names = file_name(&self.input[0]);
        if self.input.len() > 1 {
            names += &format!(" and {} more", self.input.len() - 1);
        }
        let mut input_paths = Vec::new();
        for path in &self.input {
            input_paths.push(printable(path.as_os_str().as_encoded_bytes()).into());
        }
        Ok(Options {
            input_paths,
            selection: self.filters.selection()?,
            events: self.event.clone(),
            measure: self.weight,
            inlines: !self.picture.frames.no_inline,
            max_stack: self.picture.frames.depth(),
            reshaping: self.reshape.reshaping(),
            merges_threads: self.picture.merges_threads(),
            report_flags: self
                .given
                .shared::<Export, Report>(&["input", "force", "quiet", "verbose", "workers"]),
            title: self.picture.title.clone().unwrap_or(names),
            symfs: self.read.symbols.symfs.clone(),
        })
    }

    fn add_input(
        &self,
        exporter: &mut dyn Exporter,
        format: Format,
        path: &Path,
    ) -> anyhow::Result<Outcome> {
        let core_types = self.core_types.clone();
        let joins = self.joins_core_types();
        let opener = Opener::new(
            &self.read,
            self.itrace.choice(format.usual_itrace()),
            &self.wall,
            move |session| Ok(core_types.apply(session, joins)),
        );
        if format.is_table()
            && let Some(series) = opener.find_series(path, &self.filters.period()?)?
        {
            return self.add_each_file(exporter, &series);
        }
        let session = opener.open(path, &self.filters)?;
        let summary = self.add_recording(exporter, &session)?;
        Ok(self.read.conclude(&session, &summary))
    }

    fn add_each_file(
        &self,
        exporter: &mut dyn Exporter,
        series: &Series,
    ) -> anyhow::Result<Outcome> {
        if self.filters.time.is_some() {
            let message = "the files of a folder have clocks of their own; use --since and --until";
            return Err(UsageError(message.into()).into());
        }
        let mut outcome = Outcome::Complete;
        let mut told = HashSet::new();
        for member in &series.members {
            match series.open(member) {
                Part::Open {
                    session,
                    is_unfinished,
                } => {
                    let summary = self.add_recording(exporter, &session)?;
                    let mut diagnostics = self.read.diagnostics(&session, &summary);
                    // Most files lack the same names, and the messages differ only in their counts.
                    diagnostics.retain(|it| told.insert(it.message.replace(char::is_numeric, "")));
                    self.read.tell(&diagnostics);
                    if !is_unfinished
                        && tell_damage(&session.path, &summary.remarks) == Outcome::Partial
                    {
                        outcome = Outcome::Partial;
                    }
                }
                Part::Unreadable(cause) => {
                    console::error(&cause);
                    outcome = Outcome::Partial;
                }
                Part::Gone => {}
            }
        }
        Ok(outcome)
    }

    fn add_recording(
        &self,
        exporter: &mut dyn Exporter,
        session: &Session,
    ) -> anyhow::Result<Summary> {
        self.check_events(&session.path, &session.header)?;
        let request = self.read.request(session, &self.filters)?;
        let summary = self
            .read
            .with_progress(request, |request| exporter.read(session, &request))?;
        let reshaping = self.reshape.reshaping();
        self.read.tell(&reshaping.unmatched(&session.catalog()));
        Ok(summary)
    }

    /// Not where `-e` names one, or where each sample is a row that names its own event.
    fn joins_core_types(&self) -> bool {
        let output = self.output.as_deref().unwrap_or(Path::new("-"));
        let names_one = |typed: &String| perfdata::core_types::pmu_of(typed).is_some();
        !matches!(self.format(output), Ok(Format::Json | Format::Parquet))
            && !self.event.iter().any(names_one)
    }

    fn check_events(&self, path: &Path, header: &Header) -> anyhow::Result<()> {
        let events = &header.events;
        for typed in &self.event {
            if !events.iter().any(|event| is_event(event, typed)) {
                let names: Vec<_> = events.iter().map(|it| printable(&it.name)).collect();
                let path = path.display();
                anyhow::bail!("{path} has no event {typed}; it has {}", names.join(", "));
            }
        }
        Ok(())
    }
}
