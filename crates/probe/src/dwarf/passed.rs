//! Keeping little of a large `.debug_info` in memory while all of it is passed over.

use objfile::dwarf::DebugInfo;

const STEP: usize = 16 << 20;

/// Gives back the pages behind a reader that moves from the start of the section to its end.
pub(super) struct Passed<'a> {
    info: &'a DebugInfo,
    released: usize,
}

impl<'a> Passed<'a> {
    pub fn new(info: &'a DebugInfo) -> Passed<'a> {
        Passed { info, released: 0 }
    }

    pub fn move_to(&mut self, offset: usize) {
        if offset >= self.released + STEP {
            self.info.release(self.released..offset);
            self.released = offset;
        }
    }
}
