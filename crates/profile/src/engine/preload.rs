//! Loading the symbols of the first samples' objects side by side.
//!
//! Workers meet the same objects in the same order, so left to themselves all but one would wait for each load.
//! In a short recording, those loads are nearly all the work.

use std::sync::Mutex;

use hashbrown::HashMap;

use super::{Request, Visit, Visitor};
use crate::Resolver;
use crate::describe::KeptPlace;

/// Asks for every address, of a resolver that only takes notes.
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

    /// A job of large samples may end before the program has got going.
    pub fn wants_more(&self) -> bool {
        self.samples < 250
    }
}

impl Visitor for Surveyor {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.samples += 1;
        if self.stack_depth > 0 {
            resolver.leaf_of_stack(visit.sample);
            resolver.stack(visit.sample, self.stack_depth, |_, _| ());
        } else {
            resolver.leaf(visit.sample);
        }
    }
}

pub(super) fn load(request: &Request, places: Vec<KeptPlace>, threads: usize) {
    let mut by_object = HashMap::<u32, Vec<KeptPlace>>::new();
    places
        .into_iter()
        .for_each(|place| by_object.entry(place.object.id()).or_default().push(place));
    let mut tasks: Vec<_> = by_object.into_values().collect();
    tasks.sort_by_key(Vec::len);
    let (threads, tasks) = (threads.min(tasks.len()), Mutex::new(tasks));
    let work = || {
        while let Some(places) = tasks.lock().ok().and_then(|mut tasks| tasks.pop()) {
            places
                .iter()
                .for_each(|place| _ = place.borrow().describe(request.detail));
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
}
