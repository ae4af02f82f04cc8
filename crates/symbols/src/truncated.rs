//! What stands for the missing callers of a stack that was cut while it was recorded, and for a
//! stack that was never taken.

use base::MachineId;

use crate::code::{Function, Position};
use crate::embedded::FirstMap;
use crate::object::{Contents, Object, ObjectKind};
use crate::trail::Trail;

const NAME: &[u8] = b"[truncated]";
/// Where the object has its other function, `[no stack]`.
pub const NO_STACK: Position = Position(2);

struct Truncated;

impl Contents for Truncated {
    fn trail(&self) -> Trail {
        Trail::default()
    }

    fn function_at(&self, position: Position, _time: u64) -> Option<Function<'_>> {
        if position == NO_STACK {
            return Some(Function {
                start: NO_STACK,
                size: 1,
                name: b"[no stack]",
            });
        }
        Some(Function {
            start: Position(0),
            size: 2,
            name: NAME,
        })
    }
}

pub(crate) fn object(id: u32) -> Object {
    Object {
        id,
        machine: MachineId::HOST,
        kind: ObjectKind::Anonymous,
        path: NAME.into(),
        short_name: NAME.into(),
        first_map: FirstMap::unrecorded(0..0),
        embedded: None,
        contents: std::sync::Arc::new(Truncated),
    }
}
