//! What records say of programs. A program is a process from one `exec` to the next.

use crate::{Body, Mmap};

const PROT_WRITE: u32 = 2;
const MAP_SHARED: u32 = 1;

impl Body<'_> {
    /// The pid, if the record is of a new process or an `exec`.
    pub fn started_program(&self) -> Option<i32> {
        match self {
            Body::Comm(comm) if comm.exec => Some(comm.pid),
            Body::Fork(task)
                if task.pid == task.tid && task.pid != task.parent_pid && !task.synthesized =>
            {
                Some(task.pid)
            }
            _ => None,
        }
    }
}

impl Mmap<'_> {
    /// Whether code is mapped as no loader does it. It may be a JIT compiler's file, or its buffer in
    /// `.data`.
    pub fn may_hold_generated_code(&self) -> bool {
        self.protection & PROT_WRITE != 0 || self.flags & MAP_SHARED != 0
    }
}
