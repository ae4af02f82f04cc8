//! The value that each sort key has for a context or a frame.

use std::borrow::Cow;

use compact_str::CompactString;
use profile::{Catalog, Cgroup, CommId, Context, Frame, Timeline, UNKNOWN};
use symbols::Position;

use crate::{frame_text, number};

/// What `[k] ` takes.
const LEVEL_WIDTH: usize = 4;

/// Rows are one where their cells are equal. The order of the fields is the order of rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    pub(super) order: Order,
    /// Short text, such as an address, takes no allocation.
    pub text: CompactString,
    place: Place,
    /// The letter of a symbol's `[k]`.
    pub level: Option<char>,
}

/// What decides the order of cells before their text does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Order {
    /// Names come before addresses.
    is_address: bool,
    number: u64,
}

/// Tells functions of the same name apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place {
    object_rank: u32,
    in_object: u64,
}

impl Cell {
    pub(super) fn plain(text: impl Into<CompactString>) -> Cell {
        Cell::ordered_by(0, text)
    }

    pub(super) fn ordered_by(number: u64, text: impl Into<CompactString>) -> Cell {
        Cell {
            order: Order {
                is_address: false,
                number,
            },
            text: text.into(),
            ..Cell::default()
        }
    }

    /// In characters, with the level.
    #[inline]
    pub fn width(&self) -> usize {
        let text = if self.text.is_ascii() {
            self.text.len()
        } else {
            self.text.chars().count()
        };
        text + self.level.map_or(0, |_| LEVEL_WIDTH)
    }
}

/// The names under which commands, objects and functions are the same in several recordings.
/// `diff` supplies them, so that its cells hold nothing that a rebuild or a rerun changes.
pub(crate) trait CommonNames {
    fn comm<'a>(&'a self, name: &'a str) -> &'a str;
    fn object<'a>(&'a self, name: &'a str) -> &'a str;
    fn function<'a>(&self, catalog: &'a Catalog, frame: &Frame) -> Cow<'a, str>;
}

/// All that a cell may be made from, besides its context or frame.
pub(crate) struct Cells<'a> {
    catalog: &'a Catalog,
    pub(super) timeline: &'a Timeline,
    /// It gives system calls their names.
    pub arch: Option<base::Arch>,
    /// By object id. Objects of one name have one rank.
    object_ranks: Vec<u32>,
    pub full_paths: bool,
    pub nanoseconds: bool,
    pub common_names: Option<&'a dyn CommonNames>,
}

impl<'a> Cells<'a> {
    pub fn new(catalog: &'a Catalog, timeline: &'a Timeline) -> Cells<'a> {
        let names = catalog.objects().iter().map(|entry| &*entry.short_name);
        let mut sorted: Vec<&str> = names.clone().collect();
        sorted.sort_unstable();
        let object_ranks = names
            .map(|name| sorted.partition_point(|other| *other <= name) as u32)
            .collect();

        Cells {
            catalog,
            timeline,
            arch: None,
            object_ranks,
            full_paths: false,
            nanoseconds: false,
            common_names: None,
        }
    }

    pub(super) fn comm_name(&self, comm: CommId) -> CompactString {
        let name = self.timeline.comm_name(comm);
        match self.common_names {
            Some(common) => common.comm(&name).into(),
            None => name.into(),
        }
    }

    fn task(&self, id: i32, name: Option<CommId>) -> Cell {
        let comm = self.comm_name(name.unwrap_or_else(|| self.timeline.last_comm(id)));
        Cell::ordered_by(u64::from(id as u32), format!("{id:7}:{comm}"))
    }

    fn of_cgroup(&self, context: &Context, part: fn(&Cgroup) -> Option<&str>) -> Cell {
        match context.cgroup.map(|id| part(self.timeline.cgroup(id))) {
            Some(Some(text)) => Cell::plain(text),
            Some(None) => Cell::ordered_by(1, "[none]"),
            None => Cell::ordered_by(2, UNKNOWN),
        }
    }

    /// A cell that stands for a frame's function, or for a place in it.
    fn code(&self, frame: &Frame, text: CompactString) -> Cell {
        let is_address = frame.symbol.is_none();
        let in_object = self.catalog.function_key(frame).place;
        let object_rank = frame.object.map(|id| self.object_ranks[id.0 as usize]);
        Cell {
            order: Order {
                is_address,
                number: if is_address { in_object } else { 0 },
            },
            text,
            place: Place {
                object_rank: object_rank.unwrap_or(0),
                in_object,
            },
            level: Some(frame.mode.letter()),
        }
    }

    fn unnamed_code(&self, frame: &Frame, position: Position) -> Cell {
        let text = match position.0 {
            0 => "0000000000000000".into(),
            position => number::full_address(position),
        };
        self.code(frame, text)
    }
}

pub(super) fn comm(cells: &Cells, context: &Context) -> Cell {
    match context.comm {
        Some(comm) => Cell::plain(cells.comm_name(comm)),
        None => Cell::default(),
    }
}

pub(super) fn thread(cells: &Cells, context: &Context) -> Cell {
    cells.task(context.tid, context.thread_name)
}

pub(super) fn process(cells: &Cells, context: &Context) -> Cell {
    cells.task(context.pid, context.process_name)
}

pub(super) fn cgroup(cells: &Cells, context: &Context) -> Cell {
    cells.of_cgroup(context, |cgroup| Some(&cgroup.path))
}

pub(super) fn unit(cells: &Cells, context: &Context) -> Cell {
    cells.of_cgroup(context, |cgroup| cgroup.unit.as_deref())
}

pub(super) fn container(cells: &Cells, context: &Context) -> Cell {
    cells.of_cgroup(context, |cgroup| cgroup.container.as_deref())
}

pub(super) fn cpu(_: &Cells, context: &Context) -> Cell {
    match u64::try_from(context.cpu) {
        Ok(cpu) => Cell::ordered_by(cpu, format!("{cpu:03}")),
        Err(_) => Cell::plain("-001"),
    }
}

pub(super) fn parallelism(_: &Cells, context: &Context) -> Cell {
    let threads = context.parallelism;
    Cell::ordered_by(threads.into(), format!("{threads:11}"))
}

pub(super) fn parent(cells: &Cells, context: &Context) -> Cell {
    match context.parent {
        Some(id) => Cell::plain(cells.catalog.distinct_name(cells.catalog.symbol(id))),
        None => Cell::ordered_by(1, "[other]"),
    }
}

pub(super) fn site(cells: &Cells, context: &Context) -> Cell {
    match context.site {
        Some(frame) => symbol(cells, cells.catalog.frame(frame)),
        None => Cell::default(),
    }
}

pub(super) fn time(cells: &Cells, context: &Context) -> Cell {
    let text = number::seconds(context.time, cells.nanoseconds);
    Cell::ordered_by(context.time, text)
}

pub(super) fn mispredicted(_: &Cells, context: &Context) -> Cell {
    match context.branch {
        Some(branch) if branch.predicted => Cell::plain("N"),
        Some(branch) if branch.mispredicted => Cell::plain("Y"),
        _ => Cell::plain("N/A"),
    }
}

pub(super) fn aborted(_: &Cells, context: &Context) -> Cell {
    let is_aborted = context.branch.is_some_and(|branch| branch.aborted);
    Cell::plain(if is_aborted { "A" } else { "." })
}

pub(super) fn in_transaction(_: &Cells, context: &Context) -> Cell {
    let is_inside = context.branch.is_some_and(|branch| branch.in_transaction);
    Cell::plain(if is_inside { "T" } else { "." })
}

pub(super) fn cycles(_: &Cells, context: &Context) -> Cell {
    match context.branch.unwrap_or_default().cycles {
        0 => Cell::plain("-"),
        cycles => Cell::ordered_by(cycles.into(), cycles.to_string()),
    }
}

pub(super) fn object(cells: &Cells, frame: &Frame) -> Cell {
    let mut name = cells.catalog.short_name_of(frame);
    if let Some(common) = cells.common_names {
        name = common.object(name);
    }
    Cell::ordered_by(u64::from(name == UNKNOWN), name)
}

pub(super) fn same_object(frame: &Frame) -> Option<u64> {
    Some(frame.object.map_or(0, |object| u64::from(object.0) + 1))
}

pub(super) fn symbol(cells: &Cells, frame: &Frame) -> Cell {
    if let Some(common) = cells.common_names {
        return cells.code(frame, common.function(cells.catalog, frame).into());
    }
    match cells.catalog.symbol_of(frame) {
        Some(symbol) => {
            let name = frame_text::name_and_mark(cells.catalog, symbol);
            cells.code(frame, name.into())
        }
        None => cells.unnamed_code(frame, frame.stripped_function().unwrap_or(frame.position)),
    }
}

pub(super) fn same_symbol(frame: &Frame) -> Option<u64> {
    Some((frame.mode as u64) << 32 | u64::from(frame.symbol?.0))
}

pub(super) fn address(cells: &Cells, frame: &Frame) -> Cell {
    let Some(symbol) = cells.catalog.symbol_of(frame) else {
        return cells.unnamed_code(frame, frame.position);
    };
    let name = cells.catalog.distinct_name(symbol);
    let offset = frame_text::offset(cells.catalog, frame);
    cells.code(frame, format!("{name}+{offset:#x}").into())
}

pub(super) fn symbol_size(cells: &Cells, frame: &Frame) -> Cell {
    match cells.catalog.symbol_of(frame) {
        Some(symbol) => Cell::ordered_by(symbol.size, symbol.size.to_string()),
        None => Cell::plain("unknown"),
    }
}

pub(super) fn source_line(cells: &Cells, frame: &Frame) -> Cell {
    // Without a line, the usual text is an offset, which another build does not share.
    if let Some(common) = cells.common_names
        && frame.line.is_none()
    {
        return Cell::plain(common.function(cells.catalog, frame));
    }
    let text = frame_text::source_line(cells.catalog, frame, cells.full_paths);
    Cell::plain(text)
}

pub(super) fn source_file(cells: &Cells, frame: &Frame) -> Cell {
    match &frame.line {
        Some(line) => Cell::plain(frame_text::file_name(line, cells.full_paths)),
        None => Cell::default(),
    }
}
