//! The chains of calls in which each function of a thread was seen last.

use std::sync::Arc;

use hashbrown::HashMap;

use super::code::Code;
use super::walk::PythonFrame;

/// A sighting older than this, in nanoseconds, says nothing about a sample.
const LIFETIME: u64 = 1_000_000_000;
/// For each function: the frames, at different addresses, that are remembered.
const MOST_FRAMES: usize = 64;
/// Of each stack, the innermost frames that are entered. The outer ones change seldom.
const ENTERED_FRAMES: usize = 32;

#[derive(Clone)]
pub(super) struct Sighting {
    stack: Arc<[PythonFrame]>,
    /// The place of the function in `stack`.
    depth: usize,
    time: u64,
}

impl Sighting {
    /// `None` for an empty stack.
    pub fn of_innermost(stack: Arc<[PythonFrame]>, time: u64) -> Option<Sighting> {
        let depth = stack.len().checked_sub(1)?;
        Some(Sighting { stack, depth, time })
    }

    pub fn frame(&self) -> &PythonFrame {
        &self.stack[self.depth]
    }

    /// From the outermost frame to the function's own.
    pub fn chain(&self) -> &[PythonFrame] {
        &self.stack[..=self.depth]
    }

    pub fn is_recent(&self, now: u64) -> bool {
        now.abs_diff(self.time) <= LIFETIME
    }
}

#[derive(Default)]
pub(super) struct Sightings {
    /// By the address of the code, the latest last.
    by_code: HashMap<u64, Vec<Sighting>>,
    swept: u64,
}

impl Sightings {
    /// Enters the sighting, and those of its callers.
    pub fn add(&mut self, innermost: &Sighting) {
        if self.swept.abs_diff(innermost.time) > LIFETIME {
            self.sweep(innermost.time);
        }
        for depth in innermost.depth.saturating_sub(ENTERED_FRAMES)..=innermost.depth {
            let sighting = Sighting {
                depth,
                ..innermost.clone()
            };
            let frame = sighting.frame();
            let known = self.by_code.entry(frame.code.address).or_default();
            known.retain(|earlier| earlier.frame().address != frame.address);
            if known.len() == MOST_FRAMES {
                known.remove(0);
            }
            known.push(sighting);
        }
    }

    fn sweep(&mut self, now: u64) {
        for sightings in self.by_code.values_mut() {
            sightings.retain(|sighting| sighting.is_recent(now));
        }
        self.by_code.retain(|_, sightings| !sightings.is_empty());
        self.swept = now;
    }

    /// The latest first.
    pub fn of(&self, code: &Code) -> impl Iterator<Item = &Sighting> {
        self.by_code.get(&code.address).into_iter().flatten().rev()
    }
}
