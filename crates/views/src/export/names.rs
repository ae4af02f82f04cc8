//! Functions by name, across recordings. They hold no address, only offsets in stripped files, so
//! no export can leak where something lay in memory.

use std::borrow::Cow;
use std::ops::Range;

use base::BuildId;
use hashbrown::HashMap;
use perfdata::wall::State;
use profile::{
    Catalog, CommId, Declaration, Frame, FrameId, FullName, Namesakes, ObjectEntry, ObjectId,
    Selection, Session, SourceLine, UNKNOWN,
};
use symbols::Position;

use crate::frame_text::{is_jit, unnamed_label};
use crate::numbered::Numbered;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Not a function: a thread's name, as the root of its stacks.
    Thread,
    User,
    Kernel,
    Jit,
    /// Not a function: a wait, after the last function of its stack.
    Wait(State),
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Thread => "thread",
            Kind::User => "user",
            Kind::Kernel => "kernel",
            Kind::Jit => "jit",
            Kind::Wait(state) => state.name(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Binary {
    pub path: Box<str>,
    pub short_name: Box<str>,
    pub build_id: Option<BuildId>,
}

impl Binary {
    pub fn of(entry: &ObjectEntry) -> Binary {
        Binary {
            path: entry.path.clone(),
            short_name: entry.short_name.clone(),
            build_id: entry.object.build_id(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// `None` for a function of a stripped binary, and for all the rest of a binary's unnamed code.
    pub name: Option<Box<str>>,
    signature: Option<Box<str>>,
    declared: Option<Declaration>,
    /// Where a function of a stripped binary starts.
    stripped: Option<Position>,
    pub binary: Option<u32>,
    kind: Kind,
    inlined: bool,
    line: Option<SourceLine>,
}

impl Function {
    fn full_name(&self) -> Option<FullName<'_>> {
        Some(FullName {
            name: self.name.as_deref()?,
            signature: self.signature.as_deref(),
            declared: self.declared.as_ref(),
        })
    }
}

#[derive(Default)]
pub struct Names {
    pub functions: Numbered<Function>,
    pub binaries: Numbered<Binary>,
    /// Each source line of a function has a number of its own.
    pub keeps_lines: bool,
    namesakes: Namesakes,
    /// By function, for those whose plain name is not enough.
    distinct_names: HashMap<u32, Box<str>>,
}

/// A function with its binary, ordered by what it says and not by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Named<'a> {
    /// With what tells it from its namesakes.
    pub name: Option<&'a str>,
    pub binary: Option<&'a Binary>,
    pub kind: Kind,
    pub inlined: bool,
    /// Where a function of a stripped binary starts.
    pub stripped: Option<Position>,
    /// What `name` was made from.
    pub full_name: Option<FullName<'a>>,
    /// See [`Names::keeps_lines`].
    pub line: Option<&'a SourceLine>,
}

impl<'a> Named<'a> {
    /// For formats that show no object. Code without a name goes by its binary's, in brackets.
    pub fn label(&self) -> Cow<'a, str> {
        match (self.name, self.binary) {
            (Some(name), _) => name.into(),
            (None, Some(binary)) => unnamed_label(&binary.short_name, self.stripped).into(),
            (None, None) => UNKNOWN.into(),
        }
    }

    pub fn path(&self) -> &'a str {
        self.binary.map_or(UNKNOWN, |binary| &binary.path)
    }

    pub fn build_id(&self) -> Option<String> {
        Some(self.binary?.build_id?.to_string())
    }
}

impl Names {
    /// A function that comes after a namesake is told from it at once. The earlier one keeps its
    /// name, which a format may have written already, until [`Names::tell_all_apart`].
    fn number(&mut self, function: Function) -> u32 {
        let count = self.functions.len();
        let number = self.functions.number(function);
        let is_new = self.functions.len() > count;
        if is_new && let Some(name) = self.functions[number as usize].full_name() {
            self.namesakes.add(name);
            self.tell_apart(number);
        }
        number
    }

    /// For a frame that is no function.
    pub fn pseudo(&mut self, name: &str, kind: Kind) -> u32 {
        self.number(Function {
            name: Some(name.into()),
            signature: None,
            declared: None,
            stripped: None,
            binary: None,
            kind,
            inlined: false,
            line: None,
        })
    }

    /// Whatever their lines.
    #[inline]
    fn are_one_function(&self, a: u32, b: u32) -> bool {
        if a == b || !self.keeps_lines {
            return a == b;
        }
        let without_line = |number: u32| Named {
            line: None,
            ..self.get(number)
        };
        without_line(a) == without_line(b)
    }

    fn tell_apart(&mut self, number: u32) {
        if let Some(name) = self.functions[number as usize].full_name() {
            let distinct = self.namesakes.distinct_name(name);
            if distinct != name.name {
                self.distinct_names.insert(number, distinct.into());
            }
        }
    }

    /// For the formats that write their names after the last sample.
    pub fn tell_all_apart(&mut self) {
        for number in 0..self.functions.len() as u32 {
            self.tell_apart(number);
        }
    }

    pub fn get(&self, number: u32) -> Named<'_> {
        let function = &self.functions[number as usize];
        let name = self.distinct_names.get(&number).or(function.name.as_ref());
        Named {
            name: name.map(|name| &**name),
            binary: function.binary.map(|it| &self.binaries[it as usize]),
            kind: function.kind,
            inlined: function.inlined,
            stripped: function.stripped,
            full_name: function.full_name(),
            line: function.line.as_ref(),
        }
    }

    pub fn is_inlined(&self, number: u32) -> bool {
        self.functions[number as usize].inlined
    }

    pub fn iter(&self) -> impl Iterator<Item = Named<'_>> {
        (0..self.functions.len() as u32).map(|function| self.get(function))
    }
}

#[derive(Clone, Default)]
struct Known {
    /// In [`Namer::inline_chains`]: the frame's function, and those that it is inlined into.
    functions: Range<u32>,
    selected: bool,
}

/// Turns one session's frames into functions.
pub struct Namer<'a> {
    session: &'a Session,
    selection: &'a Selection,
    /// By frame id. Those that were not met yet have no functions.
    frames: Vec<Known>,
    inline_chains: Vec<u32>,
    binaries: HashMap<ObjectId, u32>,
    threads: HashMap<CommId, u32>,
}

impl<'a> Namer<'a> {
    pub fn new(session: &'a Session, selection: &'a Selection) -> Namer<'a> {
        Namer {
            session,
            selection,
            frames: Vec::new(),
            inline_chains: Vec::new(),
            binaries: HashMap::new(),
            threads: HashMap::new(),
        }
    }

    pub fn thread(&mut self, names: &mut Names, comm: CommId) -> u32 {
        *self
            .threads
            .entry(comm)
            .or_insert_with(|| names.pseudo(&self.session.timeline().comm_name(comm), Kind::Thread))
    }

    /// Whether the selection takes a sample that fell here.
    pub fn selects(&mut self, names: &mut Names, leaf: FrameId) -> bool {
        self.known(names, leaf).selected
    }

    /// Sets `stack` to a sample's functions, from the leaf outward.
    #[inline]
    pub fn stack(
        &mut self,
        names: &mut Names,
        leaf: FrameId,
        chain: impl Iterator<Item = FrameId>,
        stack: &mut Vec<u32>,
    ) {
        stack.clear();
        let leaf = *self
            .functions(names, leaf)
            .last()
            .expect("a frame has a function");
        for frame in chain {
            let functions = self.functions(names, frame);
            // A chain of only the user side does not start where the sample fell.
            if stack.is_empty() && !names.are_one_function(functions[functions.len() - 1], leaf) {
                stack.push(leaf);
            }
            match functions {
                [function] => stack.push(*function),
                _ => stack.extend_from_slice(functions),
            }
        }
        if stack.is_empty() {
            stack.push(leaf);
        }
    }

    /// The innermost first.
    #[inline]
    pub fn functions(&mut self, names: &mut Names, frame: FrameId) -> &[u32] {
        let range = self.known(names, frame).functions;
        &self.inline_chains[range.start as usize..range.end as usize]
    }

    #[inline]
    fn known(&mut self, names: &mut Names, frame: FrameId) -> Known {
        match self.frames.get(frame.0 as usize) {
            Some(known) if !known.functions.is_empty() => known.clone(),
            _ => self.learn(names, frame),
        }
    }

    #[cold]
    fn learn(&mut self, names: &mut Names, frame: FrameId) -> Known {
        let catalog = self.session.catalog();
        let start = self.inline_chains.len() as u32;
        for outer in catalog.outward(frame) {
            let function = self.function(names, &catalog, catalog.frame(outer));
            self.inline_chains.push(names.number(function));
        }
        let selected = self.selection.admits_frame(&catalog, catalog.frame(frame));
        let known = Known {
            functions: start..self.inline_chains.len() as u32,
            selected,
        };
        self.frames.resize(catalog.frames().len(), Known::default());
        self.frames[frame.0 as usize] = known.clone();
        known
    }

    fn function(&mut self, names: &mut Names, catalog: &Catalog, frame: &Frame) -> Function {
        let binary = frame.object.map(|id| {
            *self
                .binaries
                .entry(id)
                .or_insert_with(|| names.binaries.number(Binary::of(catalog.object(id))))
        });
        let kind = if frame.mode.is_kernel() {
            Kind::Kernel
        } else if frame.object.is_some_and(|id| is_jit(catalog.object(id))) {
            Kind::Jit
        } else {
            Kind::User
        };
        let symbol = catalog.symbol_of(frame);
        let name = symbol.map(|symbol| symbol.full_name());
        let line = if names.keeps_lines {
            frame.line.clone()
        } else {
            None
        };
        Function {
            line,
            name: name.map(|it| it.name.into()),
            signature: name.and_then(|it| it.signature).map(Into::into),
            declared: name.and_then(|it| it.declared).cloned(),
            stripped: frame.stripped_function(),
            binary,
            kind,
            inlined: symbol.is_some_and(|symbol| symbol.inlined),
        }
    }
}
