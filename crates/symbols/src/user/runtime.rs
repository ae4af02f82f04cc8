//! Python and Java functions, whose names `record` has read from the running process.
//!
//! Each function gets a range of addresses that no process can have, and an MMAP record whose path
//! holds its name and file. So the names travel in the stream: they survive a pipe and a recorder
//! that is killed, and perf shows them as shared objects. An offset in the range is a line.

use std::sync::Mutex;

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use objfile::SourceFrame;

use crate::code::{Function, Position};
use crate::map::MapInfo;
use crate::object::Contents;
use crate::trail::Trail;

/// Above user space, also with five levels of page tables, and below every kernel.
const FIRST_ADDRESS: u64 = 1 << 57;
/// The addresses of one function.
const SPAN: u64 = 1 << 24;
/// Stands in the record's file offset.
const VERSION: u64 = 1;
/// Between the name and the file.
const SEPARATOR: &str = " @ ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Java,
}

impl Language {
    fn prefix(self) -> &'static str {
        match self {
            Language::Python => "[python] ",
            Language::Java => "[java] ",
        }
    }
}

/// A function, as its MMAP record describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeFunction<'a> {
    pub language: Language,
    pub name: &'a [u8],
    /// Empty where there is none.
    pub file: &'a [u8],
}

impl<'a> RuntimeFunction<'a> {
    pub const MAP_LENGTH: u64 = SPAN;
    pub const MAP_OFFSET: u64 = VERSION;

    /// The start of the map of the recording's `number`th function.
    pub fn map_start(number: u32) -> u64 {
        FIRST_ADDRESS + u64::from(number) * SPAN
    }

    pub fn map_path(&self) -> Vec<u8> {
        let name = self.name.replace(SEPARATOR, " at ");
        let prefix = self.language.prefix().as_bytes();
        // A zero would end the path.
        [prefix, &name, SEPARATOR.as_bytes(), self.file]
            .concat()
            .replace("\0", " ")
    }

    /// The address of a line. The byte before it, which a caller is looked up by, has the same line.
    pub fn address(number: u32, line: Option<u32>) -> u64 {
        let offset = 2 * u64::from(line.unwrap_or(0)) + 1;
        RuntimeFunction::map_start(number) + if offset < SPAN { offset } else { 1 }
    }

    pub fn has_address(address: u64) -> bool {
        (FIRST_ADDRESS..FIRST_ADDRESS + (SPAN << u32::BITS)).contains(&address)
    }

    pub(super) fn of_map(map: &MapInfo<'a>) -> Option<RuntimeFunction<'a>> {
        if map.start.0 < FIRST_ADDRESS || map.len != SPAN || map.offset != VERSION {
            return None;
        }
        for language in [Language::Python, Language::Java] {
            if let Some(rest) = map.path.strip_prefix(language.prefix().as_bytes()) {
                let (name, file) = rest.split_once_str(SEPARATOR)?;
                return Some(RuntimeFunction {
                    language,
                    name,
                    file,
                });
            }
        }
        None
    }

    /// What is shown as its shared object. A Python name does not say its module, so its file does.
    pub(super) fn object_path(&self) -> &'a [u8] {
        match self.language {
            Language::Python => self.file,
            Language::Java => b"[java]",
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Known {
    name: BString,
    file: BString,
}

/// The functions of one Python file, or all of Java, in all processes.
#[derive(Default)]
pub(super) struct RuntimeObject {
    functions: boxcar::Vec<Known>,
    indexes: Mutex<HashMap<Known, usize>>,
}

impl RuntimeObject {
    /// The position at which the function starts.
    pub fn add(&self, function: &RuntimeFunction) -> Position {
        let known = Known {
            name: function.name.into(),
            file: function.file.into(),
        };
        let mut indexes = self.indexes.lock().expect("no panic under the lock");
        let index = indexes
            .entry(known)
            .or_insert_with_key(|known| self.functions.push(known.clone()));
        Position(*index as u64 * SPAN)
    }

    fn known_at(&self, position: Position) -> Option<&Known> {
        self.functions.get(usize::try_from(position.0 / SPAN).ok()?)
    }
}

impl Contents for RuntimeObject {
    fn trail(&self) -> Trail {
        Trail::default()
    }

    fn function_at(&self, position: Position, _time: u64) -> Option<Function<'_>> {
        Some(Function {
            start: Position(position.0 - position.0 % SPAN),
            size: SPAN,
            name: &self.known_at(position)?.name,
        })
    }

    fn functions(&self) -> Vec<Function<'_>> {
        let starts = self
            .functions
            .iter()
            .map(|(index, _)| Position(index as u64 * SPAN));
        starts
            .filter_map(|start| self.function_at(start, 0))
            .collect()
    }

    fn source_frames(&self, position: Position, _time: Option<u64>) -> Vec<SourceFrame> {
        let line = (position.0 % SPAN / 2) as u32;
        match self.known_at(position) {
            Some(known) if line > 0 && !known.file.is_empty() => vec![SourceFrame {
                function: Some(known.name.clone()),
                declared: None,
                file: Some(known.file.clone()),
                line: Some(line),
            }],
            _ => Vec::new(),
        }
    }
}
