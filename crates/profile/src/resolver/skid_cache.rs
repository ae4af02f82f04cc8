//! What a worker remembers for mending the stacks of precise samples.

use hashbrown::HashMap;
use perfdata::CpuMode;
use symbols::{Function, Position};

use crate::catalog::{Catalog, Frame, FrameId, ObjectId};
use crate::session::Session;

/// Stands between a function that had returned and the callers that are still known.
const UNKNOWN_CALLER: &[u8] = b"[unknown caller]";

/// The real function of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FunctionKey {
    pub mode: CpuMode,
    pub object: Option<ObjectId>,
    /// `None` where nothing tells the object's functions apart.
    pub start: Option<Position>,
}

/// One address of a stack.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub address: u64,
    pub frame: FrameId,
}

#[derive(Default)]
pub(super) struct SkidCache {
    /// By frame id.
    functions: Vec<Option<FunctionKey>>,
    unknown_callers: HashMap<ObjectId, FrameId>,
    /// Kept only to save an allocation.
    pub chain: Vec<Entry>,
}

impl SkidCache {
    #[inline]
    pub fn function_of(&mut self, session: &Session, frame: FrameId) -> FunctionKey {
        let index = frame.0 as usize;
        if self.functions.len() <= index {
            self.functions.resize(index + 1, None);
        }
        *self.functions[index].get_or_insert_with(|| function_of(&session.catalog(), frame))
    }

    pub fn unknown_caller(
        &mut self,
        session: &Session,
        object: ObjectId,
        mode: CpuMode,
    ) -> FrameId {
        *self.unknown_callers.entry(object).or_insert_with(|| {
            let function = Function {
                start: Position(0),
                size: 0,
                name: UNKNOWN_CALLER,
            };
            let mut catalog = session.catalog_mut();
            let symbol = catalog.add_symbol(object, function, false, None, 0, &session.symbolizer);
            catalog.add_frame(Frame {
                object: Some(object),
                mode,
                position: Position(0),
                symbol: Some(symbol),
                inlined_into: None,
                line: None,
                stripped_offset_plus_one: None,
            })
        })
    }
}

fn function_of(catalog: &Catalog, innermost: FrameId) -> FunctionKey {
    let frame = catalog.frame(catalog.outward(innermost).last().unwrap_or(innermost));
    let start = match (catalog.symbol_of(frame), catalog.object_of(frame)) {
        (Some(symbol), _) => Some(symbol.start),
        (None, Some(object)) => object
            .unnamed_function_at(frame.position)
            .map(|function| function.start),
        (None, None) => None,
    };
    FunctionKey {
        mode: frame.mode,
        object: frame.object,
        start,
    }
}
