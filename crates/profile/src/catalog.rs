//! The frames and symbols that a recording's addresses turned out to be, each under a small id.
//!
//! Ids depend on which worker came first, so no output may be ordered by them.

use std::hash::BuildHasher;
use std::sync::Arc;

use base::text::printable;
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use perfdata::CpuMode;
use symbols::{Function, Object, ObjectKind, Position, Symbolizer};

use crate::stacks::spread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SymbolId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId(pub u32);

/// What a view wants to tell apart. Each one that is set costs time and memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// Stacks have a frame for each inlined call.
    pub inlines: bool,
    /// Each instruction is a frame of its own, and not only each function.
    pub addresses: bool,
    /// Frames have a source line. Implies `addresses`.
    pub lines: bool,
    /// All addresses that lie in no map are one frame.
    pub merge_unmapped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// `None` for an address in no map.
    pub object: Option<ObjectId>,
    pub mode: CpuMode,
    /// The function's start, unless addresses are told apart or the function is not known. In no map, the address.
    pub position: Position,
    pub symbol: Option<SymbolId>,
    /// The same address, one inlined call further out.
    pub inlined_into: Option<FrameId>,
    pub line: Option<SourceLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub number: u32,
}

#[derive(Debug)]
pub struct Symbol {
    pub object: ObjectId,
    /// Demangled where that was asked for, and safe to print.
    pub name: Box<str>,
    pub raw_name: Box<[u8]>,
    /// Both are 0 for an inlined function, which is one symbol wherever it was inlined.
    pub start: Position,
    pub size: u64,
    pub inlined: bool,
    /// A time at which it lay at `start`; that matters for JIT code.
    pub time: u64,
}

pub struct ObjectEntry {
    pub object: Arc<Object>,
    /// Both safe to print.
    pub path: Box<str>,
    pub short_name: Box<str>,
}

#[derive(Default)]
pub struct Catalog {
    frames: Vec<Frame>,
    /// A bit for each frame that is inlined. Walking a stack needs no more of most, and this stays in the cache.
    inlined: Vec<u64>,
    /// With a part of each hash, so that neither a miss nor growing has to visit the frames.
    frame_ids: HashTable<(u32, FrameId)>,
    symbols: Vec<Symbol>,
    symbol_ids: HashTable<SymbolId>,
    objects: Vec<ObjectEntry>,
    object_ids: HashMap<u32, ObjectId>,
    files: HashMap<Box<[u8]>, Arc<str>>,
    hasher: DefaultHashBuilder,
}

pub const UNKNOWN: &str = "[unknown]";

impl Catalog {
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    pub fn symbol(&self, id: SymbolId) -> &Symbol {
        &self.symbols[id.0 as usize]
    }

    pub fn object(&self, id: ObjectId) -> &ObjectEntry {
        &self.objects[id.0 as usize]
    }

    pub fn objects(&self) -> &[ObjectEntry] {
        &self.objects
    }

    /// In the order of their ids.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// A frame and those that it is inlined into, outward. The last is the real function.
    pub fn outward(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(id), |&id| {
            (self.inlined[id.0 as usize / 64] >> (id.0 % 64) & 1 == 1)
                .then(|| self.frame(id).inlined_into)?
        })
    }

    pub fn symbol_of(&self, frame: &Frame) -> Option<&Symbol> {
        frame.symbol.map(|id| self.symbol(id))
    }

    pub fn short_name_of(&self, frame: &Frame) -> &str {
        frame
            .object
            .map_or(UNKNOWN, |id| &self.object(id).short_name)
    }

    pub fn path_of(&self, frame: &Frame) -> &str {
        frame.object.map_or(UNKNOWN, |id| &self.object(id).path)
    }

    /// Equal for frames of the same function, also where its module or program was loaded twice.
    pub fn function_key(&self, frame: &Frame) -> (&str, Option<&[u8]>, u64) {
        let stays_put = |id| {
            matches!(
                self.object(id).object.kind(),
                ObjectKind::File | ObjectKind::Kernel
            )
        };
        match self.symbol_of(frame) {
            Some(symbol) if stays_put(symbol.object) => (
                self.short_name_of(frame),
                Some(&symbol.raw_name),
                symbol.start.0,
            ),
            Some(symbol) => (
                self.short_name_of(frame),
                Some(&symbol.raw_name),
                symbol.size,
            ),
            None => (self.short_name_of(frame), None, frame.position.0),
        }
    }

    pub(crate) fn add_frame(&mut self, frame: Frame) -> FrameId {
        let Catalog {
            frames,
            inlined,
            frame_ids,
            hasher,
            ..
        } = self;
        let hash = hasher.hash_one(&frame) as u32;
        let same =
            |&(its_hash, id): &(u32, FrameId)| its_hash == hash && frames[id.0 as usize] == frame;
        let entry = frame_ids
            .entry(spread(hash), same, |&(hash, _)| spread(hash))
            .or_insert_with(|| {
                inlined.resize(frames.len() / 64 + 1, 0);
                inlined[frames.len() / 64] |=
                    u64::from(frame.inlined_into.is_some()) << (frames.len() % 64);
                frames.push(frame);
                (hash, FrameId(frames.len() as u32 - 1))
            });
        entry.get().1
    }

    pub(crate) fn add_object(&mut self, object: &Arc<Object>) -> ObjectId {
        *self.object_ids.entry(object.id()).or_insert_with(|| {
            let (path, short_name) = (
                printable(object.path()).into(),
                printable(object.short_name()).into(),
            );
            self.objects.push(ObjectEntry {
                object: object.clone(),
                path,
                short_name,
            });
            ObjectId(self.objects.len() as u32 - 1)
        })
    }

    pub(crate) fn add_symbol(
        &mut self,
        object: ObjectId,
        function: Function,
        inlined: bool,
        time: u64,
        names: &Symbolizer,
    ) -> SymbolId {
        fn key(symbol: &Symbol) -> (ObjectId, Position, bool, &[u8]) {
            (
                symbol.object,
                symbol.start,
                symbol.inlined,
                &symbol.raw_name,
            )
        }
        let Catalog {
            symbols,
            symbol_ids,
            hasher,
            ..
        } = self;
        let Function {
            start,
            size,
            name: raw_name,
        } = function;
        let wanted = (object, start, inlined, raw_name);
        let same = |id: &SymbolId| key(&symbols[id.0 as usize]) == wanted;
        let entry = symbol_ids.entry(hasher.hash_one(wanted), same, |id| {
            hasher.hash_one(key(&symbols[id.0 as usize]))
        });
        *entry
            .or_insert_with(|| {
                let name = printable(&names.display_name(raw_name)).into();
                symbols.push(Symbol {
                    object,
                    name,
                    raw_name: raw_name.into(),
                    start,
                    size,
                    inlined,
                    time,
                });
                SymbolId(symbols.len() as u32 - 1)
            })
            .get()
    }

    pub(crate) fn add_line(&mut self, file: &[u8], number: u32) -> SourceLine {
        let known = self.files.get(file).cloned();
        let file = known.unwrap_or_else(|| {
            self.files
                .entry(file.into())
                .or_insert(printable(file).into())
                .clone()
        });
        SourceLine { file, number }
    }
}
