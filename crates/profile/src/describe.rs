//! From a place in an object to its frames. This is the slow path, taken once for each distinct address.

use std::sync::Arc;

use perfdata::CpuMode;
use symbols::{Function, Object, Position, SourceFrame};

use crate::{Detail, Frame, FrameId, Session};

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

#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub object: &'a Arc<Object>,
    pub position: Position,
    pub mode: CpuMode,
    pub role: Role,
    pub time: u64,
}

/// A [`Place`] that outlives the lock on the timeline.
pub(crate) struct KeptPlace {
    pub object: Arc<Object>,
    pub rest: (Position, CpuMode, Role, u64),
}

impl KeptPlace {
    pub fn borrow(&self) -> Place<'_> {
        let (position, mode, role, time) = self.rest;
        Place {
            object: &self.object,
            position,
            mode,
            role,
            time,
        }
    }
}

impl<'a> Place<'a> {
    pub fn keep(&self) -> KeptPlace {
        KeptPlace {
            object: self.object.clone(),
            rest: (self.position, self.mode, self.role, self.time),
        }
    }

    /// The function, and the position to ask for lines.
    ///
    /// A return address belongs to the call before it, which may be the last instruction of its function. But a
    /// kernel chain also holds interrupted addresses, unmarked, and a signal handler returns to a function's start.
    pub fn function(&self) -> (Option<Function<'a>>, Position) {
        let here = self.object.function_at(self.position, self.time);
        let call = Position(self.position.0.wrapping_sub(1));
        match here {
            _ if self.role != Role::Return => (here, self.position),
            Some(function) if function.start < self.position => (here, call),
            Some(_) if self.mode.is_kernel() => (here, self.position),
            _ => match self.object.function_at(call, self.time) {
                None if here.is_some() => (here, self.position),
                before => (before, call),
            },
        }
    }

    /// Asks the object, and takes no lock.
    pub fn describe(self, detail: Detail) -> Description<'a> {
        let (function, looked_up) = self.function();
        let inlines = detail.inlines && self.role != Role::Alone && function.is_some();
        let source = match (detail.lines, inlines) {
            (true, _) => self.object.source_frames_at(looked_up, self.time),
            (false, true) => self.object.inlined_calls(looked_up),
            (false, false) => Vec::new(),
        };
        let position = match function {
            _ if detail.addresses || detail.lines => self.position,
            Some(function) => function.start,
            None => self
                .object
                .unnamed_function_at(looked_up)
                .map_or(self.position, |function| function.start),
        };
        let levels = if inlines { source.len().max(1) } else { 1 };
        Description {
            place: self,
            function,
            position,
            source,
            levels,
            lines: detail.lines,
        }
    }
}

/// What is known of a place, before it has frames.
pub(crate) struct Description<'a> {
    place: Place<'a>,
    pub function: Option<Function<'a>>,
    /// That of its frames.
    pub position: Position,
    source: Vec<SourceFrame>,
    /// More than one where it lies in inlined calls.
    pub levels: usize,
    lines: bool,
}

impl Description<'_> {
    /// The innermost frame.
    pub fn enter(&self, session: &Session) -> FrameId {
        let &Description {
            place,
            function,
            position,
            ref source,
            levels,
            lines,
        } = self;
        let mut catalog = session.catalog_mut();
        let object = catalog.add_object(place.object);
        let mut outer = None;
        for level in (0..levels).rev() {
            let source = source.get(level);
            let inlined = source
                .and_then(|source| source.function.as_ref())
                .filter(|_| outer.is_some());
            let named = match inlined {
                Some(name) => Some(Function {
                    start: Position(0),
                    size: 0,
                    name,
                }),
                None if outer.is_some() => continue,
                None => function,
            };
            let symbol = named.map(|named| {
                catalog.add_symbol(
                    object,
                    named,
                    outer.is_some(),
                    place.time,
                    &session.symbolizer,
                )
            });
            let line = source
                .filter(|_| lines)
                .and_then(|source| Some(catalog.add_line(source.file.as_ref()?, source.line?)));
            outer = Some(catalog.add_frame(Frame {
                object: Some(object),
                mode: place.mode,
                position,
                symbol,
                inlined_into: outer,
                line,
            }));
        }
        outer.expect("the outermost level always makes a frame")
    }
}

pub(crate) fn unmapped(session: &Session, mode: CpuMode, address: u64) -> FrameId {
    let frame = Frame {
        object: None,
        mode,
        position: Position(address),
        symbol: None,
        inlined_into: None,
        line: None,
    };
    session.catalog_mut().add_frame(frame)
}
