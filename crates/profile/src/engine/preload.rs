//! Loading the symbols of the first samples' objects side by side.
//!
//! Workers meet the same objects in the same order, so left to themselves all but one would wait
//! for each load. In a short recording, those loads are nearly all the work.

use std::sync::Mutex;

use hashbrown::HashMap;

use super::{Visit, Visitor, on_threads};
use crate::catalog::Detail;
use crate::describe::OwnedPlace;
use crate::resolver::Resolver;

/// A job of large samples may end before the program has got going, so more than one is surveyed.
const SAMPLES_SURVEYED: usize = 250;

/// Asks for every address that the view will ask for, of a resolver that only takes notes.
pub(super) struct Surveyor {
    stack_depth: usize,
    samples: usize,
}

impl Surveyor {
    pub fn new(stack_depth: usize) -> Surveyor {
        Surveyor {
            stack_depth,
            samples: 0,
        }
    }

    pub fn wants_more(&self) -> bool {
        self.samples < SAMPLES_SURVEYED
    }
}

impl Visitor for Surveyor {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.samples += 1;
        if self.stack_depth > 0 {
            resolver.leaf_of_stack(visit.sample);
            resolver.recorded_stack(visit.sample, self.stack_depth, |_, _| ());
        } else {
            resolver.leaf(visit.sample);
        }
    }
}

/// Describes each place, for the sake of what its object then keeps. Each object goes to one
/// thread, the busiest first.
pub(super) fn load(places: Vec<OwnedPlace>, detail: Detail, threads: usize) {
    let mut by_object = HashMap::<u32, Vec<OwnedPlace>>::new();
    for place in places {
        by_object.entry(place.object.id()).or_default().push(place);
    }
    let mut tasks: Vec<Vec<OwnedPlace>> = by_object.into_values().collect();
    tasks.sort_by_key(Vec::len);

    let threads = threads.min(tasks.len());
    let tasks = Mutex::new(tasks);
    on_threads(threads, || {
        while let Some(places) = tasks.lock().ok().and_then(|mut tasks| tasks.pop()) {
            for place in &places {
                place.borrow().describe(detail);
            }
        }
    });
}
