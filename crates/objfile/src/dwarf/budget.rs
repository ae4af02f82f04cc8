//! A bound on the work and memory that one file's DWARF may ask for.
//!
//! Entries share lists, tables and strings by offset, so a small crafted file can have the same
//! bytes read for each.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gimli::Section;

use super::Dwarf;

/// In bytes of memory, or steps that take as long as reading one.
const AT_LEAST: usize = 64 << 20;
const FOR_EACH_BYTE: usize = 32;
/// Threads would fight over the total if each step were added to it.
const BATCH: usize = 16 << 10;

/// gimli has no error for this; [`Budget::is_spent`] tells it from the real one.
const SPENT: gimli::Error = gimli::Error::TooManyIterations;

/// Shared by all threads that read the file.
#[derive(Default)]
pub(super) struct Budget {
    /// Grows as more sections are unpacked.
    allowed: AtomicUsize,
    spent: AtomicUsize,
}

impl Budget {
    /// Starts to count the cost of one parse.
    pub fn meter(&self, dwarf: &Dwarf) -> Meter<'_> {
        let sections = [
            dwarf.debug_info.reader(),
            dwarf.debug_abbrev.reader(),
            dwarf.debug_line.reader(),
        ];
        let size: usize = sections.iter().map(|section| section.len()).sum();
        self.allowed.fetch_max(
            size.saturating_mul(FOR_EACH_BYTE).saturating_add(AT_LEAST),
            Relaxed,
        );
        Meter {
            budget: self,
            unreported: 0,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.spent.load(Relaxed) > self.allowed.load(Relaxed)
    }
}

/// What one parse has cost so far.
pub(super) struct Meter<'a> {
    budget: &'a Budget,
    unreported: usize,
}

impl Meter<'_> {
    #[inline]
    pub fn spend(&mut self, cost: usize) -> gimli::Result<()> {
        self.unreported += cost;
        if self.unreported < BATCH {
            return Ok(());
        }
        self.budget
            .spent
            .fetch_add(std::mem::take(&mut self.unreported), Relaxed);
        if self.budget.is_spent() {
            Err(SPENT)
        } else {
            Ok(())
        }
    }

    /// Spends all that is left, so that nothing more of the file is read.
    pub fn exhaust(&self) -> gimli::Error {
        self.budget.spent.store(usize::MAX / 2, Relaxed);
        SPENT
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.budget.spent.fetch_add(self.unreported, Relaxed);
    }
}
