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
    /// The function's start, unless addresses are told apart or the function is not known. In no
    /// map, the address.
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

impl Symbol {
    fn key(&self) -> SymbolKey<'_> {
        SymbolKey {
            object: self.object,
            start: self.start,
            inlined: self.inlined,
            raw_name: &self.raw_name,
        }
    }
}

/// What tells one symbol from another.
#[derive(PartialEq, Eq, Hash)]
struct SymbolKey<'a> {
    object: ObjectId,
    start: Position,
    inlined: bool,
    raw_name: &'a [u8],
}

pub struct ObjectEntry {
    pub object: Arc<Object>,
    /// Both safe to print.
    pub path: Box<str>,
    pub short_name: Box<str>,
}

/// Shared by all workers, which add to it the first time that they meet a function or an address.
#[derive(Default)]
pub struct Catalog {
    frames: Vec<Frame>,
    /// A bit for each frame that is inlined. Walking a stack needs no more of most frames, and this
    /// stays in the processor's cache.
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
        std::iter::successors(Some(id), |&id| self.inlined_into(id))
    }

    #[inline]
    fn inlined_into(&self, id: FrameId) -> Option<FrameId> {
        let is_inlined = self.inlined[id.0 as usize / 64] >> (id.0 % 64) & 1 == 1;
        if is_inlined {
            self.frame(id).inlined_into
        } else {
            None
        }
    }

    pub fn object_of(&self, frame: &Frame) -> Option<&Arc<Object>> {
        frame.object.map(|id| &self.object(id).object)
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
        let object_name = self.short_name_of(frame);
        let Some(symbol) = self.symbol_of(frame) else {
            return (object_name, None, frame.position.0);
        };
        // Other code may lie elsewhere the second time, so its size has to tell namesakes apart.
        let distinction = match self.object(symbol.object).object.kind() {
            ObjectKind::File | ObjectKind::Kernel => symbol.start.0,
            _ => symbol.size,
        };
        (object_name, Some(&symbol.raw_name), distinction)
    }

    pub(crate) fn add_frame(&mut self, frame: Frame) -> FrameId {
        let hash = self.hasher.hash_one(&frame) as u32;
        let known = self.frame_ids.find(spread(hash), |&(its_hash, id)| {
            its_hash == hash && *self.frame(id) == frame
        });
        if let Some(&(_, id)) = known {
            return id;
        }

        let index = self.frames.len();
        self.inlined.resize(index / 64 + 1, 0);
        self.inlined[index / 64] |= u64::from(frame.inlined_into.is_some()) << (index % 64);
        self.frames.push(frame);
        let id = FrameId(index as u32);
        self.frame_ids
            .insert_unique(spread(hash), (hash, id), |&(hash, _)| spread(hash));
        id
    }

    pub(crate) fn add_object(&mut self, object: &Arc<Object>) -> ObjectId {
        if let Some(&id) = self.object_ids.get(&object.id()) {
            return id;
        }
        let id = ObjectId(self.objects.len() as u32);
        self.objects.push(ObjectEntry {
            object: object.clone(),
            path: printable(object.path()).into(),
            short_name: printable(object.short_name()).into(),
        });
        self.object_ids.insert(object.id(), id);
        id
    }

    pub(crate) fn add_symbol(
        &mut self,
        object: ObjectId,
        function: Function,
        inlined: bool,
        time: u64,
        names: &Symbolizer,
    ) -> SymbolId {
        let key = SymbolKey {
            object,
            start: function.start,
            inlined,
            raw_name: function.name,
        };
        let hash = self.hasher.hash_one(&key);
        let known = self
            .symbol_ids
            .find(hash, |&id| self.symbol(id).key() == key);
        if let Some(&id) = known {
            return id;
        }

        let id = SymbolId(self.symbols.len() as u32);
        self.symbols.push(Symbol {
            object,
            name: printable(&names.display_name(function.name)).into(),
            raw_name: function.name.into(),
            start: function.start,
            size: function.size,
            inlined,
            time,
        });
        self.symbol_ids.insert_unique(hash, id, |id| {
            self.hasher.hash_one(self.symbols[id.0 as usize].key())
        });
        id
    }

    pub(crate) fn add_line(&mut self, path: &[u8], number: u32) -> SourceLine {
        let file = match self.files.get(path) {
            Some(file) => file.clone(),
            None => {
                let file = Arc::<str>::from(printable(path));
                self.files.insert(path.into(), file.clone());
                file
            }
        };
        SourceLine { file, number }
    }
}
