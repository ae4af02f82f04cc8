//! Text that a program has moved to other memory at the same address, as huge-page loaders do.
//!
//! A recording shows only that anonymous memory took the place of a file's code. No record tells of
//! `munmap`, so where a library lay, that may as well be JIT code after `dlclose`. The main program
//! cannot be unloaded, so only its text is taken to be copied. For libraries, ferf's recorder
//! compares the memory with the file, and maps the file again if they agree.

use std::sync::Arc;

use base::RuntimeAddress;
use perfdata::{FileIdentity, Mmap};
use symbols::{ObjectKind, Placed};

/// The code of a process's main program: the first file that it mapped for execution.
#[derive(Clone, Default)]
pub(super) struct ProgramText {
    /// Shared with the processes that were forked from it.
    maps: Option<Arc<[Placed]>>,
}

impl ProgramText {
    fn maps(&self) -> &[Placed] {
        self.maps.as_deref().unwrap_or_default()
    }

    /// Takes note of each new map of code.
    pub fn see(&mut self, placed: &Placed) {
        if placed.object.kind() != ObjectKind::File {
            return;
        }
        let is_program = match self.maps().first() {
            Some(first) => first.object.id() == placed.object.id(),
            None => true,
        };
        // Each `mprotect` repeats a part of a map.
        let is_known = self
            .maps()
            .iter()
            .any(|known| known.start <= placed.start && placed.end <= known.end);
        if is_program && !is_known {
            self.maps = Some(self.maps().iter().chain([placed]).cloned().collect());
        }
    }

    /// The parts of a new map that hold a copy of the program's code.
    pub fn copies_in(&self, map: &Mmap) -> Vec<Placed> {
        let mut copies = Vec::new();
        for text in self.maps() {
            let start = text.start.max(RuntimeAddress(map.start));
            let end = text
                .end
                .min(RuntimeAddress(map.start.saturating_add(map.len)));
            if start < end && may_be_copy(map) {
                copies.push(Placed {
                    start,
                    end,
                    ..text.clone()
                });
            }
        }
        copies
    }
}

fn may_be_copy(map: &Mmap) -> bool {
    symbols::may_hold_moved_text(map.path) && map.identity != Some(FileIdentity::NOT_A_COPY)
}
