//! Recordings as pictures, and as files for other programs.

mod columns;
mod firefox;
mod folded;
pub(crate) mod html;
mod json;
pub(crate) mod names;
mod parquet;
mod perfetto;
mod pprof;
mod speedscope;
pub(crate) mod stacks;
mod stream;
pub(crate) mod svg;
mod timed;
mod whereabouts;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base::Diagnostic;
use base::text::printable;
use perfdata::wall::Role;
use perfdata::{Event, attr, features};
use profile::trace::Itrace;
use profile::{Query, Request, Reshaping, Selection, Session, Summary, Weight};

use stacks::{Stacks, Waits};
use stream::Streamed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Svg,
    Folded,
    Pprof,
    Firefox,
    Speedscope,
    Perfetto,
    Json,
    Parquet,
}

impl Format {
    /// Each with its name and the endings of its files. An ending comes before those that it ends
    /// in.
    pub const ALL: [(Format, &str, &[&str]); 9] = [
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
        (
            Format::Perfetto,
            "perfetto",
            &[".pftrace", ".perfetto-trace", ".perfetto"],
        ),
        (Format::Json, "json", &[".json", ".jsonl", ".ndjson"]),
        (Format::Parquet, "parquet", &[".parquet"]),
    ];

    pub fn named(name: &str) -> Option<Format> {
        Format::ALL
            .iter()
            .find(|(_, known, _)| *known == name)
            .map(|(format, ..)| *format)
    }

    pub fn of_file(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Format::ALL
            .iter()
            .find(|(.., endings)| endings.iter().any(|ending| name.ends_with(ending)))
            .map(|(format, ..)| *format)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Format::Pprof | Format::Parquet | Format::Perfetto)
    }

    /// What is made of hardware trace unless the user says otherwise.
    pub fn usual_itrace(self) -> Itrace {
        match self {
            Format::Html => Itrace::ForPicture { with_calls: true },
            Format::Svg => Itrace::ForPicture { with_calls: false },
            Format::Perfetto => Itrace::ForCalls,
            _ => Itrace::ForTotals,
        }
    }

    /// The others keep each thread to itself.
    pub fn can_merge_threads(self) -> bool {
        matches!(self, Format::Html | Format::Svg | Format::Folded)
    }

    /// Each sample has its own file's host, labels and time since boot.
    pub fn is_table(self) -> bool {
        matches!(self, Format::Json | Format::Parquet)
    }

    /// The others have one entry for each sample.
    pub fn adds_samples_up(self) -> bool {
        !matches!(
            self,
            Format::Firefox | Format::Perfetto | Format::Json | Format::Parquet
        )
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
    pub reshaping: Reshaping,
    /// Stacks do not start with their threads' names. `None` leaves it to the format.
    pub merges_threads: Option<bool>,
    /// The flags with which `report` sees the exported samples, each with its value if it has one.
    pub report_flags: Option<Vec<Vec<String>>>,
    /// The recordings as they were named, in the order in which they are read.
    pub input_paths: Vec<String>,
    pub title: String,
    /// Where source files are looked for first.
    pub symfs: Option<PathBuf>,
}

/// Every sample, with its whole stack.
impl Default for Options {
    fn default() -> Options {
        Options {
            selection: Selection::default(),
            events: Vec::new(),
            measure: None,
            inlines: true,
            max_stack: usize::MAX,
            reshaping: Reshaping::default(),
            merges_threads: None,
            report_flags: None,
            input_paths: Vec::new(),
            title: String::new(),
            symfs: None,
        }
    }
}

/// Takes one recording after another, and makes one file of them.
///
/// `ferf export` calls [`Exporter::read`] for each input and then [`Exporter::finish`]. A session
/// is gone after its call, so an exporter keeps names and not ids. It may write at any time.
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
    Ok(match format {
        Format::Html => Box::new(html::Page::new(options, out)?),
        Format::Firefox => Box::new(Streamed::new(options, firefox::Firefox::new(options, out))),
        Format::Perfetto => Box::new(Streamed::new(options, perfetto::Perfetto::new(out))),
        Format::Json => Box::new(Streamed::new(options, json::Lines::new(out))),
        Format::Parquet => Box::new(Streamed::new(options, parquet::Table::new(out)?)),
        Format::Svg => Box::new(Summed::new(options, out, svg::write).with_waits(Waits::InFrames)),
        Format::Folded => {
            Box::new(Summed::new(options, out, folded::write).with_waits(Waits::InFrames))
        }
        Format::Pprof => Box::new(
            Summed::new(options, out, pprof::write)
                .by_thread()
                .by_line()
                .with_waits(Waits::InTracks),
        ),
        Format::Speedscope => Box::new(
            Summed::new(options, out, speedscope::write)
                .by_thread()
                .with_waits(Waits::InFrames),
        ),
    })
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

impl<'a> Summed<'a> {
    fn new(options: &'a Options, out: Output<'a>, write: WriteStacks) -> Summed<'a> {
        Summed {
            options,
            out,
            write,
            by_thread: false,
            stacks: Stacks::default(),
        }
    }

    /// Keeps apart the threads that have the same name.
    fn by_thread(mut self) -> Summed<'a> {
        self.by_thread = true;
        self
    }

    fn with_waits(mut self, waits: Waits) -> Summed<'a> {
        self.stacks.waits = waits;
        self
    }

    fn by_line(mut self) -> Summed<'a> {
        self.stacks.names.keeps_lines = true;
        self
    }
}

impl Exporter for Summed<'_> {
    fn read(&mut self, session: &Session, request: &Request) -> Result<Summary, profile::Error> {
        self.stacks
            .read(session, request, self.options, self.by_thread)
    }

    fn finish(self: Box<Self>) -> io::Result<Vec<Diagnostic>> {
        let empty = nothing_exported(self.stacks.entries.is_empty());
        let mut notes = (self.write)(self.stacks, self.options, self.out)?;
        notes.extend(empty);
        Ok(notes)
    }
}

fn nothing_exported(is_empty: bool) -> Option<Diagnostic> {
    if !is_empty {
        return None;
    }
    let warning = Diagnostic::warning("the export holds no samples");
    Some(warning.with_remedy("check the filters; `ferf report --stats` counts what was recorded"))
}

/// An event, as far as it is the same in every recording.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EventLabel {
    pub name: String,
    /// Its periods are nanoseconds.
    pub is_clock: bool,
    /// Its samples stand for spans of running or waiting.
    pub is_wall: bool,
    /// The same, or for the waits that they ended. They differ too much in length to be counted.
    pub has_spans: bool,
}

impl EventLabel {
    pub fn of(event: &Event) -> EventLabel {
        let is_clock = event.attr.kind == attr::TYPE_SOFTWARE
            && [attr::SW_CPU_CLOCK, attr::SW_TASK_CLOCK].contains(&event.attr.config);
        let is_wall = matches!(Role::of(&event.attr), Some(Role::WallClock | Role::OffCpu));
        EventLabel {
            name: printable(&event.name).into(),
            is_clock: is_clock || is_wall,
            is_wall,
            has_spans: Role::of(&event.attr).is_some(),
        }
    }
}

/// Whether `typed` names this event, with or without its modifiers.
pub fn is_event(event: &Event, typed: &str) -> bool {
    let name = event.name.to_string();
    let plain = perfdata::core_types::plain_name(&name);
    [Some(name), plain].into_iter().flatten().any(|name| {
        name.strip_prefix(typed)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(':') || typed.ends_with('/'))
    })
}

impl Options {
    /// What every format asks of the engine: stacks of functions, under their threads' names.
    fn query(&self) -> Query {
        let mut query = Query::new(self.selection.clone());
        query.detail.inlines = self.inlines;
        query.detail.merge_unmapped = true;
        query.dimensions.comm = true;
        query.dimensions.stack_depth = self.max_stack;
        query.rules.reshaping = self.reshaping.clone();
        query
    }

    /// By the recording's index of events: for each one that is exported, its index in `known`.
    /// That list spans all recordings, and gains the labels that are new.
    fn number_events(&self, session: &Session, known: &mut Vec<EventLabel>) -> Vec<Option<usize>> {
        let mut numbers = Vec::new();
        for (index, event) in session.header.events.iter().enumerate() {
            let is_extra = session.trace.as_ref().is_some_and(|it| it.is_extra(index));
            let is_named = self.events.iter().any(|typed| is_event(event, typed));
            if is_named || self.events.is_empty() && !is_extra {
                numbers.push(Some(index_in(known, EventLabel::of(event))));
            } else {
                numbers.push(None);
            }
        }
        numbers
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

/// For formats whose numbers are signed.
fn saturating_i64(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

/// The index of `item`, which is added if it is new. For short lists.
fn index_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    if let Some(index) = list.iter().position(|known| *known == item) {
        return index;
    }
    list.push(item);
    list.len() - 1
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
