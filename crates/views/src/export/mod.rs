//! Recordings as pictures, and as files for other programs.

mod firefox;
mod folded;
pub(crate) mod html;
mod json;
pub(crate) mod names;
mod parquet;
mod pprof;
mod speedscope;
pub(crate) mod stacks;
mod stream;
pub(crate) mod svg;
pub(crate) mod tree;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base::Diagnostic;
use base::text::printable;
use perfdata::{Event, attr, features};
use profile::{Request, Selection, Session, Summary, Weight};

use stacks::Stacks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Svg,
    Folded,
    Pprof,
    Firefox,
    Speedscope,
    Json,
    Parquet,
}

impl Format {
    /// Each with its name and the endings of its files. An ending comes before those that it ends in.
    pub const ALL: [(Format, &str, &[&str]); 8] = [
        (Format::Html, "html", &[".html", ".htm"]),
        (Format::Svg, "svg", &[".svg"]),
        (Format::Folded, "folded", &[".folded", ".collapsed"]),
        (
            Format::Pprof,
            "pprof",
            &[".pprof", ".pb.gz", ".pprof.gz", ".pb"],
        ),
        (Format::Firefox, "firefox", &[".firefox.json", ".firefox"]),
        (
            Format::Speedscope,
            "speedscope",
            &[".speedscope.json", ".speedscope"],
        ),
        (Format::Json, "json", &[".json", ".jsonl", ".ndjson"]),
        (Format::Parquet, "parquet", &[".parquet"]),
    ];

    pub fn named(name: &str) -> Option<Format> {
        Format::ALL
            .iter()
            .find(|row| row.1 == name)
            .map(|row| row.0)
    }

    pub fn of_file(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Format::ALL
            .iter()
            .find(|row| row.2.iter().any(|ending| name.ends_with(ending)))
            .map(|row| row.0)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Format::Pprof | Format::Parquet)
    }

    /// The others have one entry for each sample.
    pub fn adds_samples_up(self) -> bool {
        !matches!(self, Format::Firefox | Format::Json | Format::Parquet)
    }
}

/// What a stack weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Samples,
    Period,
}

impl Measure {
    pub(crate) fn of(self, weight: Weight) -> u64 {
        match self {
            Measure::Samples => weight.samples,
            Measure::Period => weight.period,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub selection: Selection,
    /// The events to export, by name. All, if it is empty.
    pub events: Vec<String>,
    /// Each format has its own default.
    pub measure: Option<Measure>,
    pub inlines: bool,
    pub max_stack: usize,
    pub title: String,
    /// Where source files are looked for first.
    pub symfs: Option<PathBuf>,
}

/// Takes one recording after another, and makes one file of them.
pub trait Exporter {
    /// The request gives the window and the progress; the exporter decides the rest.
    fn read(&mut self, session: &Session, request: &Request) -> Result<Summary, profile::Error>;

    fn finish(self: Box<Self>) -> io::Result<Vec<Diagnostic>>;
}

pub type Output<'a> = &'a mut (dyn Write + Send);

pub fn exporter<'a>(
    format: Format,
    options: &'a Options,
    out: Output<'a>,
) -> io::Result<Box<dyn Exporter + 'a>> {
    let (write, by_thread): (WriteStacks, bool) = match format {
        Format::Html => return Ok(Box::new(html::Page::new(options, out)?)),
        Format::Firefox => {
            return Ok(Box::new(stream::Streamed::new(
                options,
                firefox::Firefox::new(options, out),
            )));
        }
        Format::Json => {
            return Ok(Box::new(stream::Streamed::new(
                options,
                json::Lines::new(out),
            )));
        }
        Format::Parquet => {
            return Ok(Box::new(stream::Streamed::new(
                options,
                parquet::Table::new(out)?,
            )));
        }
        Format::Svg => (svg::write, false),
        Format::Folded => (folded::write, false),
        Format::Pprof => (pprof::write, true),
        Format::Speedscope => (speedscope::write, true),
    };
    Ok(Box::new(Summed {
        options,
        out,
        write,
        by_thread,
        stacks: Stacks::default(),
    }))
}

type WriteStacks = fn(Stacks, &Options, Output) -> io::Result<Vec<Diagnostic>>;

/// The formats that need only each distinct stack with its weight.
struct Summed<'a> {
    options: &'a Options,
    out: Output<'a>,
    write: WriteStacks,
    by_thread: bool,
    stacks: Stacks,
}

impl Exporter for Summed<'_> {
    fn read(&mut self, session: &Session, request: &Request) -> Result<Summary, profile::Error> {
        self.stacks
            .read(session, request, self.options, self.by_thread)
    }

    fn finish(self: Box<Self>) -> io::Result<Vec<Diagnostic>> {
        let empty = nothing_exported(self.stacks.entries.is_empty());
        Ok((self.write)(self.stacks, self.options, self.out)?
            .into_iter()
            .chain(empty)
            .collect())
    }
}

fn nothing_exported(is_empty: bool) -> Option<Diagnostic> {
    let warning = Diagnostic::warning("the export holds no samples");
    is_empty.then(|| {
        warning.with_remedy("check the filters; `ferf report --stats` counts what was recorded")
    })
}

/// An event, as far as it is the same in every recording.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EventLabel {
    pub name: String,
    /// Its periods are nanoseconds.
    pub is_clock: bool,
}

impl EventLabel {
    pub fn of(event: &Event) -> EventLabel {
        let is_clock = event.attr.kind == attr::TYPE_SOFTWARE
            && [attr::SW_CPU_CLOCK, attr::SW_TASK_CLOCK].contains(&event.attr.config);
        EventLabel {
            name: printable(&event.name).into(),
            is_clock,
        }
    }
}

/// Whether `typed` names this event, with or without its modifiers.
pub fn is_event(event: &Event, typed: &str) -> bool {
    event
        .name
        .strip_prefix(typed.as_bytes())
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(b":"))
}

impl Options {
    /// By the recording's index of events: the label of each one that is exported.
    fn events_of(&self, session: &Session) -> Vec<Option<EventLabel>> {
        let wanted = |event: &Event| {
            self.events.is_empty() || self.events.iter().any(|typed| is_event(event, typed))
        };
        session
            .header
            .events
            .iter()
            .map(|event| wanted(event).then(|| EventLabel::of(event)))
            .collect()
    }
}

/// Empty where the recording does not say.
fn host_of(session: &Session) -> String {
    printable(
        session
            .header
            .features
            .string(features::HOSTNAME)
            .unwrap_or_default(),
    )
    .into()
}

/// The index of `item`, which is added if it is new. For short lists.
fn index_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            list.push(item);
            list.len() - 1
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_ending_decides() {
        let of = |name| Format::of_file(Path::new(name));
        assert_eq!(of("a.speedscope.json"), Some(Format::Speedscope));
        assert_eq!(of("out/A.JSON"), Some(Format::Json));
        assert_eq!(of("cpu.pb.gz"), Some(Format::Pprof));
        assert_eq!(of("a.svg/b.gz"), None);
    }
}
