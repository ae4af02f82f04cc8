//! The frames and symbols that a recording's addresses turned out to be, each under a small id.
//!
//! Ids depend on which worker came first, so no output may be ordered by them.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::{Arc, OnceLock};

use base::text::{base_name, printable};
use base::{BuildId, MachineId};
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use objfile::demangle::demangle_with_parameters;
use perfdata::CpuMode;
use symbols::{Function, Object, ObjectKind, Position, Symbolizer};

use crate::namesakes::{Declaration, FullName, Namesakes};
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
    /// See [`Frame::stripped_function`]. In this form it takes only what would be padding.
    pub(crate) stripped_offset_plus_one: Option<NonZero<u32>>,
}

impl Frame {
    /// The start of the frame's function, if that has no symbol but an entry in the unwind table.
    /// Every view knows such a function by this position.
    pub fn stripped_function(&self) -> Option<Position> {
        let offset = self.stripped_offset_plus_one?.get() - 1;
        Some(Position(self.position.0 - u64::from(offset)))
    }
}

/// Equal for frames of the same function, also where its module or program was loaded twice.
#[derive(PartialEq, Eq, Hash)]
pub struct FunctionKey<'a> {
    object_name: &'a str,
    raw_name: Option<&'a [u8]>,
    declared: Option<&'a Declaration>,
    /// Tells apart the functions of one object that have the same name, or none.
    pub place: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// Only for an inlined function.
    pub declared: Option<Declaration>,
    /// Few views ask for it, and it costs demangling a second time.
    signature: OnceLock<Option<Box<str>>>,
}

impl Symbol {
    pub fn full_name(&self) -> FullName<'_> {
        let signature = self.signature.get_or_init(|| {
            let is_demangled = *self.raw_name != *self.name.as_bytes();
            if !is_demangled {
                return None;
            }
            let signature = printable(&demangle_with_parameters(&self.raw_name)).into_owned();
            if *signature == *self.name {
                return None;
            }
            Some(signature.into())
        });
        FullName {
            name: &self.name,
            signature: signature.as_deref(),
            declared: self.declared.as_ref(),
        }
    }

    fn key(&self) -> SymbolKey<'_> {
        SymbolKey {
            object: self.object,
            start: self.start,
            inlined: self.inlined,
            raw_name: &self.raw_name,
            declared: self.declared.as_ref(),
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
    declared: Option<&'a Declaration>,
}

pub struct ObjectEntry {
    pub object: Arc<Object>,
    /// Both safe to print.
    pub path: Box<str>,
    pub short_name: Box<str>,
}

/// Equal for the objects of two files of a series if either can stand for both. Each symbol has its
/// own name, so this matters only for the instructions.
#[derive(PartialEq, Eq, Hash)]
struct SameCode {
    kind: ObjectKind,
    machine: MachineId,
    path: Vec<u8>,
    build_id: Option<BuildId>,
    /// Kernel code is known by its runtime addresses.
    placement: Option<u64>,
}

impl SameCode {
    fn of(object: &Object) -> Option<SameCode> {
        let kind = object.kind();
        let build_id = object.build_id();
        let may_differ = match kind {
            ObjectKind::File | ObjectKind::Kernel | ObjectKind::Module => build_id.is_none(),
            ObjectKind::Jit => object.dumped_functions().next().is_some(),
            _ => false,
        };
        if may_differ {
            return None;
        }
        Some(SameCode {
            kind,
            machine: object.machine(),
            path: object.path().into(),
            build_id,
            placement: kind.in_kernel().then(|| object.first_addresses().start),
        })
    }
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
    /// Only in a series: the objects of earlier files that a later one may have again.
    earlier_objects: HashMap<SameCode, ObjectId>,
    /// How many objects have been looked at for that.
    earlier_count: usize,
    files: HashMap<Vec<u8>, Arc<str>>,
    /// Made when it is asked for, and dropped when a symbol is added.
    namesakes: OnceLock<Namesakes>,
    hasher: DefaultHashBuilder,
}

pub const UNKNOWN: &str = "[unknown]";

/// What pictures call code without a name: `[libz.so+0x4a10]` for a function of a stripped binary,
/// by the position that tables show, and `[libz.so]` for the rest of that binary.
pub fn unnamed_label(object_name: &str, stripped_function: Option<Position>) -> String {
    match (stripped_function, object_name.strip_prefix('[')) {
        (None, Some(_)) => object_name.into(),
        (None, None) => format!("[{object_name}]"),
        (Some(start), _) => format!("[{}+{:#x}]", object_name.trim_matches(['[', ']']), start.0),
    }
}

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

    /// In the order of their ids.
    pub(crate) fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    pub fn objects(&self) -> &[ObjectEntry] {
        &self.objects
    }

    /// In the order of their ids.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// A frame and those that it is inlined into, outward. The last is the real function.
    #[inline]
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

    pub fn function_key(&self, frame: &Frame) -> FunctionKey<'_> {
        let symbol = self.symbol_of(frame);
        let place = match symbol {
            None => frame.stripped_function().unwrap_or(frame.position).0,
            Some(symbol) => self.place_of(symbol),
        };
        FunctionKey {
            object_name: self.short_name_of(frame),
            raw_name: symbol.map(|symbol| &*symbol.raw_name),
            declared: symbol.and_then(|symbol| symbol.declared.as_ref()),
            place,
        }
    }

    fn place_of(&self, symbol: &Symbol) -> u64 {
        let object = &self.object(symbol.object).object;
        match object.kind() {
            // A series may span several boots.
            ObjectKind::Kernel if self.earlier_count > 0 && !symbol.inlined => {
                symbol.start.0.wrapping_sub(object.first_addresses().start)
            }
            ObjectKind::File | ObjectKind::Kernel => symbol.start.0,
            // Other code may lie elsewhere the second time.
            _ => symbol.size,
        }
    }

    /// Among all symbols so far. This is for after a pass: each new symbol starts the work anew.
    pub fn namesakes(&self) -> &Namesakes {
        self.namesakes.get_or_init(|| {
            let mut counts = HashMap::<&str, u32>::new();
            for symbol in &self.symbols {
                *counts.entry(&symbol.name).or_default() += 1;
            }
            let mut namesakes = Namesakes::default();
            for symbol in &self.symbols {
                if counts[&*symbol.name] > 1 {
                    namesakes.add(symbol.full_name());
                }
            }
            namesakes
        })
    }

    /// The symbol's name, with what tells it from its [`Catalog::namesakes`].
    pub fn distinct_name<'a>(&self, symbol: &'a Symbol) -> Cow<'a, str> {
        let namesakes = self.namesakes();
        if !namesakes.has(&symbol.name) {
            return Cow::Borrowed(&symbol.name);
        }
        namesakes.distinct_name(symbol.full_name())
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

    /// Every id keeps its meaning, and memory grows only with what the next file has that is new.
    pub(crate) fn start_next_file(&mut self) {
        self.object_ids.clear();
        for (index, entry) in self.objects.iter().enumerate().skip(self.earlier_count) {
            if let Some(code) = SameCode::of(&entry.object) {
                self.earlier_objects.insert(code, ObjectId(index as u32));
            }
        }
        self.earlier_count = self.objects.len();
    }

    pub(crate) fn add_object(&mut self, object: &Arc<Object>) -> ObjectId {
        if let Some(&id) = self.object_ids.get(&object.id()) {
            return id;
        }
        if !self.earlier_objects.is_empty()
            && let Some(&id) = SameCode::of(object).and_then(|it| self.earlier_objects.get(&it))
        {
            self.object_ids.insert(object.id(), id);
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
        declared: Option<Declaration>,
        time: u64,
        names: &Symbolizer,
    ) -> SymbolId {
        let key = SymbolKey {
            object,
            start: function.start,
            inlined,
            raw_name: function.name,
            declared: declared.as_ref(),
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
            declared,
            signature: OnceLock::new(),
        });
        self.namesakes.take();
        self.symbol_ids.insert_unique(hash, id, |id| {
            self.hasher.hash_one(self.symbols[id.0 as usize].key())
        });
        id
    }

    pub(crate) fn add_line(&mut self, path: &[u8], number: u32) -> SourceLine {
        SourceLine {
            file: self.add_file(path),
            number,
        }
    }

    pub(crate) fn add_declaration(&mut self, declared: &symbols::Declaration) -> Declaration {
        Declaration {
            file_name: self.add_file(base_name(&declared.file)),
            line: declared.line,
            column: declared.column,
        }
    }

    fn add_file(&mut self, path: &[u8]) -> Arc<str> {
        let known = self.files.entry_ref(path);
        known.or_insert_with(|| printable(path).into()).clone()
    }
}
