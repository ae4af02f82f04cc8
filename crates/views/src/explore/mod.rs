//! The model behind the terminal browser and `top`: one gathering of samples that can be looked at in many ways.

mod decay;
mod flame;
mod shorten;
mod zoom;

use std::io;
use std::sync::{Mutex, PoisonError};

use annotate::{Count, Routine};
pub use decay::Decay;
pub use flame::Flames;
use hashbrown::HashMap;
use profile::{
    Catalog, Collector, Detail, Dimensions, Error, FrameId, Profile, Request, Resolver, Selection,
    Session, Summary, Visit, Visitor, Weight,
};
pub use shorten::shorten;
use symbols::{ObjectKind, ObjectUsage, Position};
pub use zoom::{Task, Zoom};

use crate::annotation::routine_of;
use crate::report::Spec;
use crate::trace_text::TraceText;

/// Stacks of functions, and beside them the sampled instructions. Stacks of instructions would be thirty times as many.
#[derive(Default)]
pub struct Gathered {
    pub profile: Profile,
    instructions: HashMap<(FrameId, Position, usize), Weight>,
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
    /// Reads the whole recording.
    pub fn collect(
        session: &Session,
        spec: &Spec,
        traces: &TraceText,
        request: Request,
    ) -> Result<(Gathered, Summary), Error> {
        let request = Request {
            detail: spec.detail(),
            ..request
        };
        let selection = &spec.selection;
        let (profile, counters, summary) = spec.with_dimensions(traces, |dimensions| {
            Profile::collect_with(session, &request, dimensions, selection, || {
                InstructionCounter::new(selection)
            })
        })?;
        let mut instructions = HashMap::<_, Weight>::new();
        for (key, weight) in counters
            .into_iter()
            .flat_map(|counter| counter.instructions)
        {
            *instructions.entry(key).or_default() += weight;
        }
        Ok((
            Gathered {
                profile,
                instructions,
            },
            summary,
        ))
    }

    /// Reads a session that has no end in sight, and adds to `fresh` as the samples come.
    pub fn follow(
        session: &Session,
        spec: &Spec,
        fresh: &Mutex<Gathered>,
    ) -> Result<Summary, Error> {
        // With randomized addresses, each new process would bring new unmapped frames.
        let detail = Detail {
            merge_unmapped: true,
            ..spec.detail()
        };
        spec.with_dimensions(&TraceText::new(&session.header), |dimensions| {
            let request = Request {
                detail,
                fields: dimensions.fields(),
                forget_exited: true,
                workers: 1.try_into().ok(),
                ..Request::default()
            };
            let selection = &spec.selection;
            let (_, summary) = session.run(&request, || Follower {
                collector: Collector::new(dimensions, selection),
                counter: InstructionCounter::new(selection),
                dimensions,
                outlet: fresh,
            })?;
            Ok(summary)
        })
    }

    fn add(
        &mut self,
        other: &Gathered,
        of_stack: impl Fn(Weight) -> Weight,
        of_spot: impl Fn(Weight) -> Weight,
    ) {
        self.profile.merge(&other.profile, of_stack);
        for (key, weight) in other
            .instructions
            .iter()
            .map(|(key, weight)| (*key, of_spot(*weight)))
        {
            if weight != Weight::default() {
                *self.instructions.entry(key).or_default() += weight;
            }
        }
    }

    /// Also of another load of the same module, or of the same file in an earlier session.
    pub fn spots(&self, catalog: &Catalog, wanted: &Routine) -> Vec<Spot> {
        let (object, mut starts) = (&wanted.object, HashMap::new());
        let mut start_of = |frame: FrameId| {
            *starts.entry(frame).or_insert_with(|| {
                let frame = catalog.frame(frame);
                let other = &catalog.object(frame.object?).object;
                let is_twin = other.machine() == object.machine()
                    && other.path() == object.path()
                    && other.build_id() == object.build_id();
                let it = is_twin.then(|| routine_of(catalog, frame))??;
                let has_moved = object.kind() == ObjectKind::Module
                    && other.link_address(it.start) == object.link_address(wanted.start);
                let is_it = it.name == wanted.name
                    && it.size == wanted.size
                    && (it.start == wanted.start || has_moved);
                is_it.then_some(it.start)
            })
        };
        let spot = |(&(frame, position, event), weight): (&(FrameId, Position, usize), &Weight)| {
            let offset = position.0.wrapping_sub(start_of(frame)?.0);
            Some(Spot {
                offset,
                event,
                count: Count {
                    samples: weight.samples,
                    period: weight.period,
                },
            })
        };
        self.instructions.iter().filter_map(spot).collect()
    }

    /// Of one event.
    pub fn total(&self, event: usize) -> Count {
        let weights = self
            .instructions
            .iter()
            .filter(|((.., its), _)| *its == event)
            .map(|(_, weight)| weight);
        weights
            .map(|weight| Count {
                samples: weight.samples,
                period: weight.period,
            })
            .sum()
    }

    /// How many samples each object has, and how many of those have no name.
    pub fn usage(&self, catalog: &Catalog) -> Vec<ObjectUsage> {
        let mut by_object = HashMap::new();
        for ((frame, ..), weight) in &self.instructions {
            let frame = catalog.frame(*frame);
            let object = || frame.object.map(|id| catalog.object(id).object.clone());
            let new = || ObjectUsage {
                object: object(),
                samples: 0,
                unnamed: 0,
            };
            let used = by_object.entry(frame.object).or_insert_with(new);
            used.samples += weight.samples;
            used.unnamed += if frame.symbol.is_none() {
                weight.samples
            } else {
                0
            };
        }
        by_object.into_values().collect()
    }
}

struct InstructionCounter<'a> {
    selection: &'a Selection,
    instructions: HashMap<(FrameId, Position, usize), Weight>,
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
        let (sample, selection) = (visit.sample, self.selection);
        let is_admitted = selection.admits_thread(sample.pid, sample.tid)
            && !selection.hidden_modes.contains(&sample.mode)
            && (selection.comms.is_empty()
                || selection.admits_comm(&resolver.timeline.comm_name(resolver.comm())));
        if is_admitted {
            let key = (
                resolver.frame(sample.mode, sample.ip),
                resolver.position(sample),
                visit.event,
            );
            *self.instructions.entry(key).or_default() += Weight {
                samples: 1,
                period: sample.period,
            };
        }
    }
}

/// Hands over what it has gathered after each batch.
struct Follower<'a> {
    collector: Collector<'a>,
    counter: InstructionCounter<'a>,
    dimensions: Dimensions<'a>,
    outlet: &'a Mutex<Gathered>,
}

impl Visitor for Follower<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.collector.sample(visit, resolver);
        self.counter.sample(visit, resolver);
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let empty = Collector::new(self.dimensions, self.counter.selection);
        let batch = Gathered {
            profile: std::mem::replace(&mut self.collector, empty).profile,
            instructions: std::mem::take(&mut self.counter.instructions),
        };
        let mut outlet = self.outlet.lock().unwrap_or_else(PoisonError::into_inner);
        outlet.add(&batch, |weight| weight, |weight| weight);
        Ok(())
    }
}
