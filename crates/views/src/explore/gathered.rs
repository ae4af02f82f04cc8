//! A report's profile, together with what annotating any of its functions would need.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};

use annotate::{Count, Routine};
use hashbrown::HashMap;
use profile::{
    Catalog, Collector, Error, Frame, FrameId, Profile, Query, Request, Resolver, Selection,
    Session, Summary, Visit, Visitor, Weight,
};
use symbols::{ObjectKind, ObjectUsage, Position};

use crate::annotation::routine_of;
use crate::report::Spec;
use crate::trace_text::TraceText;
use crate::wall::Split;

/// Stacks of functions, and beside them the sampled instructions. Stacks of instructions would be
/// thirty times as many.
#[derive(Default)]
pub struct Gathered {
    pub profile: Profile,
    /// Of a wall-clock profile: the table of each group of threads' states.
    pub split: Vec<String>,
    pub idle_threads: BTreeSet<i32>,
    instructions: HashMap<Instruction, Weight>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Instruction {
    frame: FrameId,
    position: Position,
    event: usize,
}

/// The samples of one event on one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    /// From the function's start.
    pub offset: u64,
    pub event: usize,
    pub count: Count,
}

impl Gathered {
    /// Reads the whole recording. `request` gives the window, the workers and the progress.
    pub fn collect(
        session: &Session,
        spec: &Spec,
        traces: &TraceText,
        request: Request,
    ) -> Result<(Gathered, Summary), Error> {
        let mut query = spec.query(traces);
        // A zoom may hide the idle ones.
        query.dimensions.tid |= profile::wall::has_states(&session.header);
        let (profile, counters, summary) = Profile::collect_with(session, &query, request, || {
            let selection = &query.selection;
            (InstructionCounter::new(selection), Split::new(selection))
        })?;

        let mut instructions = HashMap::<_, Weight>::new();
        let mut split = Split::new(&query.selection);
        for (counter, part) in counters {
            split.merge(&part);
            for (instruction, weight) in counter.instructions {
                *instructions.entry(instruction).or_default() += weight;
            }
        }
        let gathered = Gathered {
            profile,
            split: split.lines(session),
            idle_threads: split.idle_threads(),
            instructions,
        };
        Ok((gathered, summary))
    }

    /// Reads a session that has no end in sight, and adds to `fresh` as the samples come. `spec`
    /// has no stack rules.
    pub fn follow(
        session: &Session,
        spec: &Spec,
        fresh: &Mutex<Gathered>,
    ) -> Result<Summary, Error> {
        let mut query = spec.query(&TraceText::new(&session.header));
        // With randomized addresses, each new process would bring new unmapped frames.
        query.detail.merge_unmapped = true;
        let request = query.request(Request {
            forget_exited: true,
            workers: NonZero::new(1),
            ..Request::default()
        });

        let (_, summary) = session.run(&request, || Follower {
            query: &query,
            collector: Collector::new(&query),
            counter: InstructionCounter::new(&query.selection),
            outlet: fresh,
        })?;
        Ok(summary)
    }

    /// Adds what the two functions leave of each of `other`'s weights.
    pub(super) fn add(
        &mut self,
        other: &Gathered,
        of_stack: impl Fn(Weight) -> Weight,
        of_instruction: impl Fn(Weight) -> Weight,
    ) {
        self.profile.merge(&other.profile, of_stack);
        for (&instruction, &weight) in &other.instructions {
            let weight = of_instruction(weight);
            if weight != Weight::default() {
                *self.instructions.entry(instruction).or_default() += weight;
            }
        }
    }

    /// Also of another load of the same module, or of the same file in an earlier session.
    pub fn spots(&self, catalog: &Catalog, wanted: &Routine) -> Vec<Spot> {
        let mut starts = HashMap::new();
        let mut spots = Vec::new();
        for (instruction, &weight) in &self.instructions {
            let start = *starts
                .entry(instruction.frame)
                .or_insert_with(|| start_in(catalog, catalog.frame(instruction.frame), wanted));
            if let Some(start) = start {
                spots.push(Spot {
                    offset: instruction.position.0.wrapping_sub(start.0),
                    event: instruction.event,
                    count: count(weight),
                });
            }
        }
        spots
    }

    /// Of one event.
    pub fn total(&self, event: usize) -> Count {
        self.instructions
            .iter()
            .filter(|(instruction, _)| instruction.event == event)
            .map(|(_, &weight)| count(weight))
            .sum()
    }

    /// How many samples each object has, and how many of those have no name.
    pub fn usage(&self, catalog: &Catalog) -> Vec<ObjectUsage> {
        let mut by_object = HashMap::new();
        for (instruction, weight) in &self.instructions {
            let frame = catalog.frame(instruction.frame);
            let used = by_object
                .entry(frame.object)
                .or_insert_with(|| ObjectUsage {
                    object: frame.object.map(|id| catalog.object(id).object.clone()),
                    samples: 0,
                    unnamed: 0,
                });
            used.samples += weight.samples;
            if frame.symbol.is_none() {
                used.unnamed += weight.samples;
            }
        }
        by_object.into_values().collect()
    }
}

fn count(weight: Weight) -> Count {
    Count {
        samples: weight.samples,
        period: weight.period,
    }
}

/// Where the frame's function starts, if that function is `wanted` or another load of it.
fn start_in(catalog: &Catalog, frame: &Frame, wanted: &Routine) -> Option<Position> {
    let ours = &wanted.object;
    let theirs = &catalog.object(frame.object?).object;
    if theirs.machine() != ours.machine()
        || theirs.path() != ours.path()
        || theirs.build_id() != ours.build_id()
    {
        return None;
    }

    let found = routine_of(catalog, frame)?;
    let has_moved = ours.kind() == ObjectKind::Module
        && theirs.link_address(found.start) == ours.link_address(wanted.start);
    let is_in_place = found.start == wanted.start || has_moved;
    if !is_in_place || found.name != wanted.name || found.size != wanted.size {
        return None;
    }
    Some(found.start)
}

struct InstructionCounter<'a> {
    selection: &'a Selection,
    instructions: HashMap<Instruction, Weight>,
}

impl<'a> InstructionCounter<'a> {
    fn new(selection: &'a Selection) -> InstructionCounter<'a> {
        InstructionCounter {
            selection,
            instructions: HashMap::new(),
        }
    }
}

impl Visitor for InstructionCounter<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        if !self.selection.admits_sample(sample, resolver) {
            return;
        }
        let instruction = Instruction {
            frame: resolver.frame(sample.mode, sample.ip),
            position: resolver.position(sample),
            event: visit.event,
        };
        *self.instructions.entry(instruction).or_default() += Weight::of_sample(sample.period);
    }
}

/// Hands over what it has gathered after each batch.
struct Follower<'a> {
    query: &'a Query,
    collector: Collector<'a>,
    counter: InstructionCounter<'a>,
    outlet: &'a Mutex<Gathered>,
}

impl Visitor for Follower<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.collector.sample(visit, resolver);
        self.counter.sample(visit, resolver);
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let full = std::mem::replace(&mut self.collector, Collector::new(self.query));
        let batch = Gathered {
            profile: full.profile,
            instructions: std::mem::take(&mut self.counter.instructions),
            ..Gathered::default()
        };
        let mut outlet = self.outlet.lock().unwrap_or_else(PoisonError::into_inner);
        outlet.add(&batch, |weight| weight, |weight| weight);
        Ok(())
    }
}
