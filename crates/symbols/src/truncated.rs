//! What stands for the missing callers of a stack that was cut while it was recorded.

use base::MachineId;

use crate::code::{Function, Position};
use crate::embedded::FirstMap;
use crate::object::{Contents, Object, ObjectKind};
use crate::trail::Trail;

const NAME: &[u8] = b"[truncated]";

struct Truncated;

impl Contents for Truncated {
    fn trail(&self) -> Trail {
        Trail::default()
    }

    fn function_at(&self, _: Position, _time: u64) -> Option<Function<'_>> {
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
