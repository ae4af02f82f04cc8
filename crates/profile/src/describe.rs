//! From a place in an object to its frames. This is the slow path, taken once for each distinct
//! address.

use std::num::NonZero;
use std::sync::Arc;

use perfdata::CpuMode;
use symbols::{Function, Object, ObjectKind, Position, SourceFrame};

use crate::catalog::{Catalog, Detail, Frame, FrameId, ObjectId, SourceLine, SymbolId};
use crate::session::Session;

/// What an address is to its sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// An address by itself, which counts for its real function.
    Alone,
    /// The interrupted instruction, in a stack.
    Interrupted,
    /// The instruction after a call.
    Return,
}

/// An address that has been found in a map.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub object: &'a Arc<Object>,
    pub position: Position,
    pub mode: CpuMode,
    pub role: Role,
    pub time: u64,
}

/// A [`Place`] that outlives the lock on the timeline.
pub(crate) struct OwnedPlace {
    pub object: Arc<Object>,
    position: Position,
    mode: CpuMode,
    role: Role,
    time: u64,
}

impl OwnedPlace {
    pub fn borrow(&self) -> Place<'_> {
        Place {
            object: &self.object,
            position: self.position,
            mode: self.mode,
            role: self.role,
            time: self.time,
        }
    }
}

impl<'a> Place<'a> {
    pub fn keep(&self) -> OwnedPlace {
        OwnedPlace {
            object: self.object.clone(),
            position: self.position,
            mode: self.mode,
            role: self.role,
            time: self.time,
        }
    }

    /// The function, and the position to ask for lines.
    ///
    /// A return address belongs to the call before it, which may be the last instruction of its
    /// function. But a kernel chain also holds interrupted addresses, unmarked, and a signal
    /// handler returns to a function's start.
    pub fn function(&self) -> (Option<Function<'a>>, Position) {
        let here = self.object.function_at(self.position, self.time);
        if self.role != Role::Return {
            return (here, self.position);
        }

        let call = Position(self.position.0.wrapping_sub(1));
        if let Some(function) = here {
            if function.start < self.position {
                return (here, call);
            }
            if self.mode.is_kernel() {
                return (here, self.position);
            }
        }
        let before = self.object.function_at(call, self.time);
        if before.is_none() && here.is_some() {
            return (here, self.position);
        }
        (before, call)
    }

    /// Asks the object, and takes no lock.
    pub fn describe(self, detail: Detail) -> Description<'a> {
        let (function, instruction) = self.function();
        let wants_inlines = detail.inlines && self.role != Role::Alone && function.is_some();

        let mut source = if detail.lines {
            self.object.source_frames_at(instruction, self.time)
        } else if wants_inlines {
            self.object.inlined_calls(instruction)
        } else {
            Vec::new()
        };
        if !wants_inlines {
            source.truncate(1);
        }

        let stripped = match function {
            Some(_) => None,
            None => self.stripped_function(instruction),
        };
        let start = function.map(|function| function.start).or(stripped);
        let position = match start {
            Some(start) if !detail.addresses && !detail.lines => start,
            _ => self.position,
        };
        Description {
            place: self,
            function,
            stripped,
            position,
            source,
            wants_lines: detail.lines,
        }
    }

    /// The start of the unwind table's entry. As with symbols, a return address that follows no
    /// function may be the start of one.
    fn stripped_function(&self, instruction: Position) -> Option<Position> {
        let mut found = self.object.unnamed_function_at(instruction);
        if found.is_none() && instruction != self.position {
            found = self.object.unnamed_function_at(self.position);
        }
        Some(found?.start)
    }
}

/// What is known of a place, before it has frames.
pub(crate) struct Description<'a> {
    place: Place<'a>,
    pub function: Option<Function<'a>>,
    /// The start of the function, where only the unwind table knows it.
    stripped: Option<Position>,
    /// That of its frames.
    pub position: Position,
    /// From the innermost inlined call out to the real function. Empty without debug information.
    source: Vec<SourceFrame>,
    wants_lines: bool,
}

impl Description<'_> {
    pub fn is_inlined(&self) -> bool {
        self.source.len() > 1
    }

    pub fn is_anonymous(&self) -> bool {
        self.place.object.kind() == ObjectKind::Anonymous
    }

    /// Adds its frames to the catalog, and gives the innermost.
    pub fn add_frames(&self, session: &Session) -> FrameId {
        let catalog = &mut *session.catalog_mut();
        let object = catalog.add_object(self.place.object);
        let mut outward_in = self.source.iter().rev();
        let time = self.place.time;
        let names = &session.symbolizer;

        let symbol = self
            .function
            .map(|function| catalog.add_symbol(object, function, false, None, time, names));
        let mut frame = self.frame(object, symbol, None);
        frame.line = self.line(catalog, outward_in.next());
        let mut innermost = catalog.add_frame(frame);

        for source in outward_in {
            let Some(name) = &source.function else {
                continue;
            };
            let function = Function {
                start: Position(0),
                size: 0,
                name,
            };
            let declared = source.declared.as_ref();
            let declared = declared.map(|it| catalog.add_declaration(it));
            let symbol = catalog.add_symbol(object, function, true, declared, time, names);
            let mut frame = self.frame(object, Some(symbol), Some(innermost));
            frame.line = self.line(catalog, Some(source));
            innermost = catalog.add_frame(frame);
        }
        innermost
    }

    /// Without its line.
    fn frame(
        &self,
        object: ObjectId,
        symbol: Option<SymbolId>,
        inlined_into: Option<FrameId>,
    ) -> Frame {
        Frame {
            object: Some(object),
            mode: self.place.mode,
            position: self.position,
            symbol,
            inlined_into,
            line: None,
            stripped_offset_plus_one: self.stripped_offset_plus_one(),
        }
    }

    fn stripped_offset_plus_one(&self) -> Option<NonZero<u32>> {
        let offset = self.position.0.checked_sub(self.stripped?.0)?;
        NonZero::new(u32::try_from(offset).ok()?.checked_add(1)?)
    }

    fn line(&self, catalog: &mut Catalog, source: Option<&SourceFrame>) -> Option<SourceLine> {
        if !self.wants_lines {
            return None;
        }
        let source = source?;
        Some(catalog.add_line(source.file.as_ref()?, source.line?))
    }
}

/// The frame of an address that lies in no map.
pub(crate) fn add_unmapped(session: &Session, mode: CpuMode, address: u64) -> FrameId {
    session.catalog_mut().add_frame(Frame {
        object: None,
        mode,
        position: Position(address),
        symbol: None,
        inlined_into: None,
        line: None,
        stripped_offset_plus_one: None,
    })
}
