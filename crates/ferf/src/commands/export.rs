//! `ferf export`

use std::path::{Path, PathBuf};

use base::text::printable;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use perfdata::Header;
use profile::Request;
use views::export::{Format, Measure, Options, exporter, is_event};

use crate::exit::{Outcome, UsageError};
use crate::flags::{FilterFlags, FrameFlags, InputFlags, ReadFlags};
use crate::progress::with_progress;
use crate::{console, output};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Export {
    /// A recording; repeat it to put several into one export [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    pub force: bool,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// What to write [default: what the output's name ends in]
    #[arg(long, value_parser = PossibleValuesParser::new(Format::ALL.map(|row| row.1)).try_map(|name| Format::named(&name).ok_or("unknown")))]
    pub format: Option<Format>,
    /// What a stack weighs [default: samples in folded and speedscope, else period]
    #[arg(long, value_parser = PossibleValuesParser::new(["samples", "period"]).map(|name| if name == "period" { Measure::Period } else { Measure::Samples }))]
    pub weight: Option<Measure>,
    /// Only this event; may be repeated
    #[arg(short, long, value_name = "NAME")]
    pub event: Vec<String>,
    #[command(flatten)]
    pub picture: PictureFlags,
    #[command(flatten)]
    pub read: ReadFlags,
    #[command(flatten)]
    pub filters: FilterFlags,
}

/// What `export` and the pictures of `diff` share.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct PictureFlags {
    /// The heading [default: the names of the recordings]
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    #[command(flatten)]
    pub frames: FrameFlags,
}

pub fn file_name(path: &Path) -> String {
    printable(
        path.file_name()
            .unwrap_or(path.as_os_str())
            .as_encoded_bytes(),
    )
    .into()
}

impl Export {
    fn format(&self, output: &Path) -> Result<Format, UsageError> {
        let format = self
            .format
            .or_else(|| Format::of_file(output))
            .ok_or_else(|| {
                let names = Format::ALL.map(|row| row.1).join(", ");
                UsageError(format!(
                    "give --format, or -o with a name such as profile.html; the formats are {names}"
                ))
            })?;
        if self.weight.is_some() && !format.adds_samples_up() {
            return Err(UsageError(
                "--weight is for formats that add samples up; this one lists each".into(),
            ));
        }
        if format.is_binary() && output::is_terminal(output) {
            return Err(UsageError(
                "this format is not text; give -o FILE, or send it to a pipe".into(),
            ));
        }
        Ok(format)
    }

    fn check_events(&self, path: &Path, header: &Header) -> anyhow::Result<()> {
        for typed in &self.event {
            let names = || {
                header
                    .events
                    .iter()
                    .map(|event| printable(&event.name))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let is_known = header.events.iter().any(|event| is_event(event, typed));
            anyhow::ensure!(
                is_known,
                "{} has no event {typed}; it has {}",
                path.display(),
                names()
            );
        }
        Ok(())
    }

    pub fn run(mut self) -> anyhow::Result<Outcome> {
        let output = self.output.as_deref().unwrap_or(Path::new("-"));
        let format = self.format(output)?;
        if self.input.is_empty() {
            self.input.push(InputFlags::default().path().into());
        }
        output::refuse_to_replace(&self.input, output)?;
        let more = (self.input.len() > 1).then(|| format!(" and {} more", self.input.len() - 1));
        let options = Options {
            selection: self.filters.selection()?,
            events: self.event.clone(),
            measure: self.weight,
            inlines: !self.picture.frames.no_inline,
            max_stack: self.picture.frames.depth(),
            title: self
                .picture
                .title
                .clone()
                .unwrap_or_else(|| file_name(&self.input[0]) + &more.unwrap_or_default()),
            symfs: self.read.symbols.symfs.clone(),
        };
        output::to_path(output, |out| {
            let (mut exporter, mut outcome) = (exporter(format, &options, out)?, Outcome::Complete);
            // One at a time, so that a fleet's recordings take no more memory than the largest.
            for path in &self.input {
                let session = self.read.open(path)?;
                self.check_events(path, &session.header)?;
                let (window, workers) = (self.filters.window(&session.header)?, self.read.workers);
                let summary = with_progress(!self.read.quiet, |progress| {
                    exporter.read(
                        &session,
                        &Request {
                            window,
                            workers,
                            progress: Some(progress),
                            ..Request::default()
                        },
                    )
                })?;
                if self.read.conclude(&session, &summary) == Outcome::Partial {
                    outcome = Outcome::Partial;
                }
            }
            exporter
                .finish()?
                .iter()
                .filter(|_| !self.read.quiet)
                .for_each(console::tell);
            Ok(outcome)
        })
    }
}
