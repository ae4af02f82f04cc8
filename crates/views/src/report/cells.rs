//! The value that a key has for a context or a frame.

use compact_str::CompactString;
use profile::{Catalog, Context, Frame, ObjectEntry, Timeline, UNKNOWN};

use super::classes::Values;
use super::columns::{FrameKey, Key};

/// Rows are one where their cells are equal. The order of the fields is the order of rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    /// Names come before addresses.
    pub(super) rank: (bool, u64),
    /// Short text, such as an address, takes no allocation.
    pub text: CompactString,
    /// Tells functions of the same name apart: the rank of their object's name, and a place in it.
    place: (u32, u64),
    /// The letter of a symbol's `[k]`.
    pub level: Option<char>,
}

impl Cell {
    fn ranked(rank: u64, text: impl Into<CompactString>) -> Cell {
        Cell {
            rank: (false, rank),
            text: text.into(),
            ..Cell::default()
        }
    }

    fn plain(text: impl Into<CompactString>) -> Cell {
        Cell::ranked(0, text)
    }

    /// In characters, with the level.
    pub fn width(&self) -> usize {
        (if self.text.is_ascii() {
            self.text.len()
        } else {
            self.text.chars().count()
        }) + if self.level.is_some() { 4 } else { 0 }
    }
}

pub(super) struct Cells<'a> {
    catalog: &'a Catalog,
    timeline: &'a Timeline,
    /// By object id; those of one name have one rank.
    object_ranks: Vec<u32>,
    full_paths: bool,
    nanoseconds: bool,
}

impl<'a> Cells<'a> {
    pub fn new(
        catalog: &'a Catalog,
        timeline: &'a Timeline,
        full_paths: bool,
        nanoseconds: bool,
    ) -> Cells<'a> {
        let mut names: Vec<&str> = catalog
            .objects()
            .iter()
            .map(|entry| &*entry.short_name)
            .collect();
        names.sort_unstable();
        let rank =
            |entry: &ObjectEntry| names.partition_point(|name| **name <= *entry.short_name) as u32;
        Cells {
            catalog,
            timeline,
            object_ranks: catalog.objects().iter().map(rank).collect(),
            full_paths,
            nanoseconds,
        }
    }

    /// `label` is the part of the context's label that belongs to this key.
    pub fn of_context(&self, key: &Key, context: &Context, label: &[u8]) -> Cell {
        let task = |id: i32| {
            let comm = self.timeline.comm_name(self.timeline.last_comm(id));
            Cell::ranked(id as u32 as u64, format!("{id:7}:{comm}"))
        };
        let branch = context.branch.unwrap_or_default();
        let mark = |on: bool, letter: &str| Cell::plain(if on { letter } else { "." });
        match key {
            Key::Comm => Cell::plain(
                context
                    .comm
                    .map(|comm| self.timeline.comm_name(comm))
                    .unwrap_or_default(),
            ),
            Key::Pid | Key::Tid => task(context.tid),
            Key::Tgid => task(context.pid),
            Key::Cpu if context.cpu < 0 => Cell::plain("-001"),
            Key::Cpu => Cell::ranked(context.cpu as u64, format!("{:03}", context.cpu)),
            Key::Parallelism => Cell::ranked(
                context.parallelism.into(),
                format!("{:11}", context.parallelism),
            ),
            Key::Time => Cell::ranked(
                context.time,
                crate::number::seconds(context.time, self.nanoseconds),
            ),
            Key::Mispredicted if branch.predicted => Cell::plain("N"),
            Key::Mispredicted => Cell::plain(if branch.mispredicted { "Y" } else { "N/A" }),
            Key::Aborted => mark(branch.aborted, "A"),
            Key::InTransaction => mark(branch.in_transaction, "T"),
            Key::Cycles if branch.cycles == 0 => Cell::plain("-"),
            Key::Cycles => Cell::ranked(branch.cycles.into(), branch.cycles.to_string()),
            Key::Trace | Key::Field(_) => Cell::plain(base::text::printable(label)),
            Key::Frame(..) => Cell::default(),
        }
    }

    pub fn of_frames(&self, key: FrameKey) -> Values {
        let likeness = |frame: &&Frame| match (key, frame.symbol) {
            (FrameKey::Object, _) => Some(frame.object.map_or(0, |object| u64::from(object.0) + 1)),
            (FrameKey::Symbol, Some(symbol)) => {
                Some((frame.mode as u64) << 32 | u64::from(symbol.0))
            }
            _ => None,
        };
        Values::new(self.catalog.frames().iter(), likeness, |frame| {
            self.of_frame(key, frame)
        })
    }

    fn of_frame(&self, key: FrameKey, frame: &Frame) -> Cell {
        let catalog = self.catalog;
        let symbol = catalog.symbol_of(frame);
        let (object, _, place) = catalog.function_key(frame);
        let place = (
            frame
                .object
                .map_or(0, |object| self.object_ranks[object.0 as usize]),
            place,
        );
        let named = |text: CompactString| Cell {
            rank: if symbol.is_some() {
                (false, 0)
            } else {
                (true, frame.position.0)
            },
            text,
            place,
            level: Some(frame.mode.letter()),
        };
        match (key, symbol) {
            (FrameKey::Object, _) => Cell::ranked(u64::from(object == UNKNOWN), object),
            (FrameKey::Symbol | FrameKey::Address, None) if frame.position.0 == 0 => {
                named("0000000000000000".into())
            }
            (FrameKey::Symbol | FrameKey::Address, None) => {
                named(crate::number::full_address(frame.position.0))
            }
            (FrameKey::Symbol, Some(symbol)) => {
                named(crate::frame_text::name_and_mark(symbol).into())
            }
            (FrameKey::Address, Some(_)) => {
                named(crate::frame_text::name_and_offset(catalog, frame).into())
            }
            (FrameKey::SymbolSize, None) => Cell::plain("unknown"),
            (FrameKey::SymbolSize, Some(symbol)) => {
                Cell::ranked(symbol.size, symbol.size.to_string())
            }
            (FrameKey::SourceLine, _) => Cell::plain(crate::frame_text::source_line(
                catalog,
                frame,
                self.full_paths,
            )),
            (FrameKey::SourceFile, _) => Cell::plain(frame.line.as_ref().map_or("", |line| {
                crate::frame_text::file_name(line, self.full_paths)
            })),
        }
    }
}
