//! The sort keys. Each is one row of [`KEYS`], from which follow its name in `-s`, `-F` and the
//! help, what the engine collects for it, and its column in the text, the browser, `top` and
//! `diff`.

pub(super) mod memory;

use std::sync::Arc;

use perfdata::Header;
use profile::{Context, Frame, Query};

use super::Spec;
use super::cells::{self, Cell, Cells};
use super::labels::{self, SampleWriter};
use super::waits;
use crate::trace_text::TraceText;

/// The user may cut a name short. The first key that starts with it is meant.
pub(super) static KEYS: &[Key] = &[
    Key::PID,
    Key::COMM,
    Key::OBJECT,
    Key::SYMBOL,
    Key::CPU,
    SOURCE_LINE,
    Key::of_frame("srcfile", "Source File", cells::source_file)
        .needs(|query, _| query.detail.lines = true)
        .comparable(),
    Key::of_sample("trace", "Trace output", |_, spec, traces| {
        labels::whole_tracepoint(traces, spec.raw_trace)
    })
    .needs(|query, _| query.detail.addresses = true)
    .holds(Content::Text)
    .unpadded(),
    Key::of_frame("symbol_size", "Symbol size", cells::symbol_size),
    Key::of_context("time", "Time", cells::time)
        .needs(|query, spec| query.dimensions.time_slice = Some(spec.time_slice))
        .fixed_width(|spec| if spec.nanoseconds { 16 } else { 12 }),
    Key::TID,
    Key::TGID,
    ADDRESS,
    Key::of_context("parallelism", "Parallelism", cells::parallelism)
        .needs(|query, _| query.dimensions.parallelism = true),
    Key::PARENT,
    Key::of_sample("cmdline", "Command line", |_, _, _| labels::command_line())
        .requires(labels::check_command_lines)
        .holds(Content::Text)
        .unpadded(),
    Key::OBJECT.at(End::BranchSource, "dso_from", "Source Shared Object"),
    Key::OBJECT.at(End::BranchTarget, "dso_to", "Target Shared Object"),
    Key::SYMBOL
        .at(End::BranchSource, "symbol_from", "Source Symbol")
        .alias("sym_from"),
    Key::SYMBOL
        .at(End::BranchTarget, "symbol_to", "Target Symbol")
        .alias("sym_to"),
    SOURCE_LINE.at(End::BranchSource, "srcline_from", "From Source:Line"),
    SOURCE_LINE.at(End::BranchTarget, "srcline_to", "To Source:Line"),
    ADDRESS.at(End::BranchSource, "addr_from", "Source Address"),
    ADDRESS.at(End::BranchTarget, "addr_to", "Target Address"),
    Key::of_context("mispredict", "Branch Mispredicted", cells::mispredicted).of_branches(),
    Key::of_context("abort", "Transaction abort", cells::aborted).of_branches(),
    Key::of_context("in_tx", "Branch in transaction", cells::in_transaction).of_branches(),
    Key::of_context("cycles", "Basic Block Cycles", cells::cycles).of_branches(),
    Key::of_context("state", "State", waits::state)
        .requires(waits::check_states)
        .comparable(),
    Key::of_context("reason", "Reason", waits::reason)
        .requires(waits::check_states)
        .comparable(),
    Key::of_context("site", "Site", cells::site)
        .needs(waits::ask_for_sites)
        .requires(waits::check_states)
        .holds(Content::Function)
        .unpadded()
        .comparable(),
    Key::of_context("waker", "Waker", waits::waker)
        .requires(waits::check_wakers)
        .comparable(),
    Key::of_context("woken", "Woken", waits::woken)
        .requires(waits::check_wakers)
        .comparable(),
    Key::of_cgroup("cgroup", "Cgroup", cells::cgroup),
    Key::of_cgroup("unit", "Unit", cells::unit),
    Key::of_cgroup("container", "Container", cells::container),
    Key::of_sample("label", "Labels", |_, _, _| labels::recorded_labels()),
];

/// The rows that other code asks for by name.
impl Key {
    /// perf's `pid` is the thread.
    pub const PID: Key = Key::of_context("pid", "    Pid:Command", cells::thread)
        .needs(|query, _| query.dimensions.tid = true)
        .comparable();
    pub const TID: Key = Key::of_context("tid", "    Tid:Command", cells::thread)
        .needs(|query, _| query.dimensions.tid = true)
        .comparable();
    pub const TGID: Key = Key::of_context("tgid", "   Tgid:Command", cells::process)
        .needs(|query, _| query.dimensions.pid = true)
        .comparable();
    pub const COMM: Key = Key::of_context("comm", "Command", cells::comm)
        .needs(|query, _| query.dimensions.comm = true)
        .comparable();
    pub const CPU: Key = Key::of_context("cpu", "CPU", cells::cpu)
        .needs(|query, _| query.dimensions.cpu = true)
        .fixed_width(|_| 3)
        .comparable();
    /// Its cells come from [`profile::StackRules::parent`].
    pub const PARENT: Key = Key::of_context("parent", "Parent symbol", cells::parent);
    pub const OBJECT: Key = Key::of_frame("dso", "Shared Object", cells::object)
        .shared_by(cells::same_object)
        .padded()
        .comparable();
    pub const SYMBOL: Key = Key::of_frame("symbol", "Symbol", cells::symbol)
        .alias("sym")
        .shared_by(cells::same_symbol)
        .holds(Content::Function)
        .comparable();
}

const SOURCE_LINE: Key = Key::of_frame("srcline", "Source:Line", cells::source_line)
    .needs(|query, _| query.detail.lines = true)
    .holds(Content::SourceLine)
    .comparable();
const ADDRESS: Key = Key::of_frame("symoff", "Symbol Offset", cells::address)
    .needs(|query, _| query.detail.addresses = true)
    .holds(Content::Function);

/// The names of all keys, for help and error messages.
pub fn key_names() -> Vec<&'static str> {
    KEYS.iter().map(|key| key.name).collect()
}

/// Those of the keys of loads and stores.
pub fn memory_key_names() -> Vec<&'static str> {
    memory::KEYS.iter().map(|key| key.name).collect()
}

/// Something that tells rows apart.
#[derive(Clone, Debug)]
pub struct Key {
    pub(super) name: &'static str,
    pub(super) alias: Option<&'static str>,
    heading: &'static str,
    pub(super) source: Source,
    /// Asks the engine for what the cells are made from.
    pub(super) needs: fn(&mut Query, &Spec),
    /// Its error says what the recording lacks for this key.
    requires: fn(&Header) -> Result<(), &'static str>,
    /// For a key of frames: which of a sample's frames it looks at.
    pub(super) end: End,
    /// For a key of frames: those with the same number have the same cell, which is made once.
    pub(super) sharing: fn(&Frame) -> Option<u64>,
    pub(super) content: Content,
    /// The column has this width whatever it holds, and its cells are never cut.
    pub(super) fixed_width: Option<fn(&Spec) -> usize>,
    /// As the last column of the text, it is still filled up with spaces. This follows perf.
    pub(super) is_padded: bool,
    needs_branches: bool,
    is_comparable: bool,
    /// `FIELD` or `EVENT.FIELD`, for a key that is a field of a tracepoint.
    field: Option<Arc<str>>,
}

/// Where a key's cells come from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    /// The circumstances of a sample. The function runs once for each distinct context.
    Context(fn(&Cells, &Context) -> Cell),
    /// A place in the code. The function runs once for each distinct frame.
    Frame(fn(&Cells, &Frame) -> Cell),
    /// Anything else in a sample. The function runs once, and what it returns for each sample.
    Sample(fn(&Key, &Spec, &TraceText) -> SampleWriter),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Sampled,
    BranchSource,
    BranchTarget,
}

/// What a column holds, as far as its layout and the browser's actions depend on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Short,
    Function,
    SourceLine,
    /// Free text of any length.
    Text,
    /// A value that stands at the right of its column.
    Field,
}

/// How a row is written.
impl Key {
    const fn new(name: &'static str, heading: &'static str, source: Source) -> Key {
        Key {
            name,
            alias: None,
            heading,
            source,
            needs: |_, _| {},
            requires: |_| Ok(()),
            end: End::Sampled,
            sharing: |_| None,
            content: Content::Short,
            fixed_width: None,
            is_padded: true,
            needs_branches: false,
            is_comparable: false,
            field: None,
        }
    }

    const fn of_context(
        name: &'static str,
        heading: &'static str,
        cell: fn(&Cells, &Context) -> Cell,
    ) -> Key {
        Key::new(name, heading, Source::Context(cell))
    }

    const fn of_cgroup(
        name: &'static str,
        heading: &'static str,
        cell: fn(&Cells, &Context) -> Cell,
    ) -> Key {
        Key::of_context(name, heading, cell)
            .needs(|query, _| query.dimensions.cgroup = true)
            .requires(labels::check_cgroups)
            .comparable()
    }

    const fn of_frame(
        name: &'static str,
        heading: &'static str,
        cell: fn(&Cells, &Frame) -> Cell,
    ) -> Key {
        Key::new(name, heading, Source::Frame(cell)).unpadded()
    }

    const fn of_sample(
        name: &'static str,
        heading: &'static str,
        prepare: fn(&Key, &Spec, &TraceText) -> SampleWriter,
    ) -> Key {
        Key::new(name, heading, Source::Sample(prepare))
    }

    /// A field of the recording's tracepoints. Such keys are not in [`KEYS`].
    pub(super) fn of_field(name: &str) -> Key {
        let mut key = Key::of_sample("", "", |key, spec, traces| {
            labels::tracepoint_field(traces, key.name(), spec.raw_trace)
        });
        key.field = Some(name.into());
        key.needs(|query, _| query.detail.addresses = true)
            .holds(Content::Field)
    }

    /// The same key of frames, for one end of a branch.
    const fn at(mut self, end: End, name: &'static str, heading: &'static str) -> Key {
        self.end = end;
        self.name = name;
        self.alias = None;
        self.heading = heading;
        self.is_comparable = false;
        self.padded().of_branches()
    }

    const fn renamed(mut self, name: &'static str, heading: &'static str) -> Key {
        self.name = name;
        self.heading = heading;
        self
    }

    const fn alias(mut self, alias: &'static str) -> Key {
        self.alias = Some(alias);
        self
    }

    const fn needs(mut self, needs: fn(&mut Query, &Spec)) -> Key {
        self.needs = needs;
        self
    }

    const fn requires(mut self, check: fn(&Header) -> Result<(), &'static str>) -> Key {
        self.requires = check;
        self
    }

    const fn shared_by(mut self, sharing: fn(&Frame) -> Option<u64>) -> Key {
        self.sharing = sharing;
        self
    }

    const fn holds(mut self, content: Content) -> Key {
        self.content = content;
        self
    }

    const fn fixed_width(mut self, width: fn(&Spec) -> usize) -> Key {
        self.fixed_width = Some(width);
        self
    }

    const fn padded(mut self) -> Key {
        self.is_padded = true;
        self
    }

    const fn unpadded(mut self) -> Key {
        self.is_padded = false;
        self
    }

    const fn of_branches(mut self) -> Key {
        self.needs_branches = true;
        self
    }

    /// For a key of contexts or frames whose cells mean the same in another recording.
    const fn comparable(mut self) -> Key {
        self.is_comparable = true;
        self
    }
}

impl Key {
    pub fn name(&self) -> &str {
        self.field.as_deref().unwrap_or(self.name)
    }

    pub fn heading(&self) -> &str {
        match &self.field {
            Some(name) => name.rsplit('.').next().unwrap_or(name),
            None => self.heading,
        }
    }

    /// Fails where the recording lacks what the cells are made from.
    pub fn check_recorded(&self, header: &Header) -> Result<(), String> {
        (self.requires)(header).map_err(|what| format!("the key `{}` needs {what}", self.name))
    }

    /// Whether it needs a recording that was made with `-b`.
    pub fn needs_branches(&self) -> bool {
        self.needs_branches
    }

    /// Whether its cells are the names of functions.
    pub fn holds_names(&self) -> bool {
        self.content == Content::Function
    }

    /// Whether its cells deserve most of a narrow screen.
    pub fn is_wide(&self) -> bool {
        matches!(self.content, Content::Function | Content::Text)
    }

    /// Whether it tells frames apart, so that a row stands for a place in some object.
    pub fn is_of_frames(&self) -> bool {
        matches!(self.source, Source::Frame(_))
    }

    /// Whether all samples of one cell fell in one function.
    pub fn names_one_function(&self) -> bool {
        matches!(self.content, Content::Function | Content::SourceLine)
            && self.end != End::BranchTarget
    }

    /// Whether `diff` takes it.
    pub fn is_comparable(&self) -> bool {
        self.is_comparable
    }

    pub fn comparable_keys() -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(|key| key.is_comparable)
    }

    pub(super) fn sample_writer(&self, spec: &Spec, traces: &TraceText) -> Option<SampleWriter> {
        match self.source {
            Source::Sample(prepare) => Some(prepare(self, spec, traces)),
            Source::Context(_) | Source::Frame(_) => None,
        }
    }

    /// The cell of one sample. `None` for a key whose text only the engine's workers can make.
    pub(crate) fn cell(&self, cells: &Cells, context: &Context, frame: &Frame) -> Option<Cell> {
        match self.source {
            Source::Context(cell) => Some(cell(cells, context)),
            Source::Frame(cell) => Some(cell(cells, frame)),
            Source::Sample(_) => None,
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        self.name == other.name && self.field == other.field
    }
}

impl Eq for Key {}
