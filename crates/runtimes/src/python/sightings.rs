//! The chains of calls in which each function of a thread was seen last.

use std::sync::Arc;

use hashbrown::HashMap;

use super::code::Code;
use super::walk::PythonFrame;

/// A sighting older than this, in nanoseconds, says nothing about a sample.
const LIFETIME: u64 = 10_000_000_000;
/// The sightings that are remembered for one function, and for one address.
const MOST_ALIKE: usize = 64;
/// The frames that one thread's sightings hold on to, at 40 bytes each. Past this, all are dropped.
const MOST_FRAMES_HELD: usize = 256 << 10;
/// Of each stack, the innermost frames that are entered. The outer ones change seldom.
const ENTERED_FRAMES: usize = 32;
/// A frame that this many different reads in a row have found is taken to be there all the time.
const READS_OF_A_LASTING_FRAME: u32 = 32;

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

    pub fn caller(&self) -> Option<Sighting> {
        Some(Sighting {
            depth: self.depth.checked_sub(1)?,
            ..self.clone()
        })
    }

    /// Whether both are chains of the same functions.
    pub fn is_like(&self, other: &Sighting) -> bool {
        self.depth == other.depth && common_frames(self.chain(), other.chain()) > self.depth
    }

    fn is_recent(&self, now: u64) -> bool {
        now.abs_diff(self.time) <= LIFETIME
    }
}

/// How many outer frames two chains share.
fn common_frames(one: &[PythonFrame], other: &[PythonFrame]) -> usize {
    let pairs = one.iter().zip(other);
    pairs.take_while(|(one, other)| one.is_like(other)).count()
}

/// Lists of sightings, each with the latest last.
type Index = HashMap<u64, Vec<Sighting>>;

#[derive(Default)]
pub(super) struct Sightings {
    /// By the serial of the code.
    by_code: Index,
    by_address: Index,
    latest: Option<Sighting>,
    /// For each frame of the latest read: how many different reads in a row have found it.
    streaks: Vec<u32>,
    /// At most so many, since not every stack that was added is still held.
    frames_held: usize,
}

impl Sightings {
    /// Enters the sighting, and those of its callers.
    pub fn add(&mut self, innermost: &Sighting) {
        self.count_streaks(innermost);
        self.frames_held += innermost.stack.len();
        if self.frames_held > 2 * MOST_FRAMES_HELD {
            self.sweep(innermost.time);
        }
        for depth in innermost.depth.saturating_sub(ENTERED_FRAMES)..=innermost.depth {
            let sighting = Sighting {
                depth,
                ..innermost.clone()
            };
            let frame = sighting.frame();
            enter(&mut self.by_code, frame.code.serial, &sighting);
            enter(&mut self.by_address, frame.address, &sighting);
        }
    }

    fn count_streaks(&mut self, read: &Sighting) {
        let mut common = 0;
        if let Some(previous) = self.latest.replace(read.clone()) {
            // A thread that waits for a CPU gives the same read again and again.
            if previous.is_like(read) && previous.frame().offset == read.frame().offset {
                return;
            }
            common = common_frames(previous.chain(), read.chain());
        }
        self.streaks.truncate(common);
        self.streaks.resize(read.depth + 1, 0);
        for streak in &mut self.streaks {
            *streak = streak.saturating_add(1);
        }
    }

    /// Drops what is old, and all else if that leaves too much.
    pub fn sweep(&mut self, now: u64) {
        let mut held = HashMap::new();
        for index in [&mut self.by_code, &mut self.by_address] {
            index.retain(|_, sightings| {
                sightings.retain(|sighting| sighting.is_recent(now));
                for Sighting { stack, .. } in sightings.iter() {
                    held.insert(stack.as_ptr(), stack.len());
                }
                !sightings.is_empty()
            });
            index.shrink_to_fit();
        }
        self.frames_held = held.values().sum();
        if self.frames_held > MOST_FRAMES_HELD {
            self.by_code = Index::new();
            self.by_address = Index::new();
            self.frames_held = 0;
        }
    }

    /// Those of a function that may hold at the time `now`, the latest first.
    pub fn of(&self, code: &Code, now: u64) -> impl Iterator<Item = &Sighting> {
        self.current(self.by_code.get(&code.serial), now)
    }

    /// The same for the functions whose frames were at an address.
    pub fn at(&self, address: u64, now: u64) -> impl Iterator<Item = &Sighting> {
        self.current(self.by_address.get(&address), now)
    }

    /// Leaves out those from another phase of the program, which had other outer frames.
    fn current<'a>(
        &'a self,
        sightings: Option<&'a Vec<Sighting>>,
        now: u64,
    ) -> impl Iterator<Item = &'a Sighting> {
        let streaks = &self.streaks;
        let count = streaks.partition_point(|&streak| streak >= READS_OF_A_LASTING_FRAME);
        let lasting = &self.latest.as_ref().map_or(&[][..], Sighting::chain)[..count];
        sightings.into_iter().flatten().rev().filter(move |it| {
            let chain = it.chain();
            it.is_recent(now) && common_frames(chain, lasting) == chain.len().min(count)
        })
    }
}

fn enter(index: &mut Index, key: u64, sighting: &Sighting) {
    let frame = sighting.frame();
    let known = index.entry(key).or_default();
    known.retain(|earlier| {
        let earlier = earlier.frame();
        earlier.address != frame.address || earlier.code.serial != frame.code.serial
    });
    if known.len() == MOST_ALIKE {
        known.remove(0);
    }
    known.push(sighting.clone());
}
