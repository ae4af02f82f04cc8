//! Which of the chains that were read a sample was taken in.

use super::Sample;
use super::code::Code;
use super::evidence::{Evidence, Running};
use super::sightings::{Sighting, Sightings};
use crate::Memory;
use crate::memory::is_unchanged;

/// A sample, with its innermost call of the evaluation function.
pub(super) struct Moment<'a> {
    pub sample: &'a Sample<'a>,
    /// An index into the sample's frames.
    pub evaluation: usize,
    pub evidence: Evidence,
    pub running: Option<Running>,
    /// What the place that mostly holds the address of the running frame held.
    pub frame_address: Option<u64>,
}

pub(super) struct Found {
    pub sighting: Sighting,
    /// Of the innermost frame.
    pub line: Option<u32>,
}

impl Moment<'_> {
    pub fn choose(
        &self,
        memory: &dyn Memory,
        sightings: &Sightings,
        latest: Option<&Sighting>,
    ) -> Option<Found> {
        if let Some(Running { code, next }) = &self.running {
            let sighting = self.sighting_of(code, sightings)?;
            return Some(Found {
                line: self.line(code, *next, sighting.frame().offset),
                sighting,
            });
        }
        // Some instructions keep the pointer elsewhere for a while.
        let latest = latest?;
        let frame = latest.frame();
        if !self.evidence.values.contains(&frame.address) || !self.fits_native_frames(latest) {
            return None;
        }
        if !self.evidence.points_into(&frame.code.bytecode) && !self.is_still_in_call(memory) {
            return None;
        }
        Some(Found {
            sighting: latest.clone(),
            line: frame.code.lines.line_at(frame.offset),
        })
    }

    /// The one whose frame the sample was in.
    fn sighting_of(&self, code: &Code, sightings: &Sightings) -> Option<Sighting> {
        let mut held_elsewhere = None;
        for sighting in sightings.of(code, self.sample.time) {
            let address = sighting.frame().address;
            if !self.evidence.values.contains(&address) || !self.fits_native_frames(sighting) {
                continue;
            }
            if self.frame_address == Some(address) {
                return Some(sighting.clone());
            }
            held_elsewhere.get_or_insert(sighting);
        }
        held_elsewhere.cloned()
    }

    /// For a sample that does not hold both the function and its frame, once more reads are of no
    /// help. That is so in the middle of a call or a return, and for a generator that is new.
    pub fn choose_by_neighbours(&self, sightings: &Sightings) -> Option<Found> {
        let Some(Running { code, next }) = &self.running else {
            return self.choose_by_frame(sightings);
        };
        let time = self.sample.time;
        let mut candidates = Vec::new();
        for sighting in sightings.of(code, time) {
            let caller = sighting.caller().map(|caller| caller.frame().address);
            let is_returning = caller.is_some() && caller == self.frame_address;
            if is_returning || sighting.frame().is_in_generator {
                candidates.push(sighting.clone());
            }
        }
        if let Some(address) = self.frame_address {
            let callers = sightings.at(address, time).filter_map(Sighting::caller);
            let is_calling = |caller: &Sighting| {
                let frame = caller.frame();
                let line = code.lines.line_at(next.saturating_sub(2));
                frame.code.serial == code.serial && code.lines.line_at(frame.offset) == line
            };
            candidates.extend(callers.filter(is_calling));
        }
        let sighting = self.only_chain(candidates)?;
        Some(Found {
            line: self.line(code, *next, sighting.frame().offset),
            sighting,
        })
    }

    /// Between the instructions of two functions, there is only the address of a frame.
    fn choose_by_frame(&self, sightings: &Sightings) -> Option<Found> {
        let occupants = sightings.at(self.frame_address?, self.sample.time);
        let occupants: Vec<Sighting> = occupants.cloned().collect();
        if let Some(sighting) = self.only_chain(occupants.clone()) {
            return Some(Found {
                sighting,
                line: None,
            });
        }
        // Whichever of them was being called or left, the time is their caller's too.
        let callers: Option<Vec<Sighting>> = occupants.iter().map(Sighting::caller).collect();
        Some(Found {
            sighting: self.only_chain(callers?)?,
            line: None,
        })
    }

    /// The first that fits the native frames, if all that do have the same functions.
    fn only_chain(&self, mut candidates: Vec<Sighting>) -> Option<Sighting> {
        candidates.retain(|it| self.fits_native_frames(it));
        let first = candidates.first()?;
        if candidates.iter().all(|it| it.is_like(first)) {
            Some(first.clone())
        } else {
            None
        }
    }

    /// Whether the evaluation function had made a call that has not returned yet. Any later call
    /// would have written over the callee's frame.
    fn is_still_in_call(&self, memory: &dyn Memory) -> bool {
        if self.evaluation < 2 {
            return false;
        }
        let frames = &self.sample.frames;
        let range = frames[self.evaluation - 1].stack.start..frames[self.evaluation].stack.end;
        let copy = self.sample.stack.part(range);
        copy.is_some_and(|copy| is_unchanged(memory, &[&copy]))
    }

    /// Whether the sighting was made under the same calls of the evaluation function.
    fn fits_native_frames(&self, sighting: &Sighting) -> bool {
        let natives = &self.sample.frames[self.evaluation..];
        if !natives[0].stack.contains(&sighting.frame().anchor) {
            return false;
        }
        // An anchor past the last native frame lies beyond the copy of the stack.
        let mut natives = natives.iter().peekable();
        for frame in sighting.chain().iter().rev() {
            while natives
                .next_if(|native| native.stack.end <= frame.anchor)
                .is_some()
            {}
            if natives.peek().is_some_and(|native| !native.in_interpreter) {
                return false;
            }
        }
        true
    }

    /// The line of the innermost frame, whose next instruction was at the offset `next`. Where
    /// that leaves doubt, it is the line at the offset `likely`.
    pub fn line(&self, code: &Code, next: u64, likely: u64) -> Option<u32> {
        let lines = &code.lines;
        let before = lines.line_at(next.saturating_sub(2));
        // Between two instructions, the one before `next` may be one that a jump has passed over.
        if self.evaluation > 0 || before == lines.line_at(next) {
            before
        } else {
            lines.line_at(likely).or(before)
        }
    }
}
