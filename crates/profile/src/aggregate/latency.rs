//! A profile that knows how many threads were running at each sample, for `--latency`.
//!
//! Workers intern the stacks. The ordered stage follows the context switches, and weighs each
//! stack under the number of threads that ran at the time.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use hashbrown::{HashMap, HashSet};
use perfdata::Body;

use super::{CHAIN, CONTEXT, CollectorAnd, Context, Profile};
use crate::catalog::FrameId;
use crate::engine::{Batch, Error, Extractor, OrderedAnalysis, Request, Summary, Visit, Visitor};
use crate::filter::Selection;
use crate::resolver::Resolver;
use crate::session::Session;
use crate::stacks::{StackId, Weight};

/// A stack in the table of one worker.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct WorkerStack {
    worker: usize,
    stack: StackId,
}

enum Item {
    Sample(WorkerStack, Weight),
    Starts { tid: i32 },
    Stops { tid: i32 },
}

struct Worker<'a, V> {
    number: usize,
    inner: CollectorAnd<'a, V>,
}

impl<V: Visitor> Extractor for Worker<'_, V> {
    type Item = Item;

    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Item>) {
        let worker = self.number;
        let CollectorAnd { collector, visitor } = &mut self.inner;
        collector.intern(visit, resolver, |_, stack, weight| {
            batch.push(Item::Sample(WorkerStack { worker, stack }, weight));
        });
        visitor.sample(visit, resolver);
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Item>) {
        self.inner.other_record(visit, resolver);
        let tid = visit.sample.tid;
        batch.push(match Body::parse(visit.record) {
            Some(Body::Switch(switch)) if switch.out => Item::Stops { tid },
            Some(Body::Switch(_)) if tid > 0 => Item::Starts { tid },
            // A workload is running already when its exec turns the events on.
            Some(Body::Comm(comm)) if comm.exec => Item::Starts { tid: comm.tid },
            // No switch follows an exit.
            Some(Body::Exit(task)) => Item::Stops { tid: task.tid },
            _ => return,
        });
    }
}

#[derive(Default)]
struct Parallelism {
    /// A set and not a count, so that a lost record misleads only until its thread's next switch.
    running: HashSet<i32>,
    /// By stack, and by the number of threads that were running.
    weights: HashMap<(WorkerStack, u32), Weight>,
}

impl OrderedAnalysis for Parallelism {
    type Item = Item;

    fn apply(&mut self, item: Item, _: &[FrameId]) -> io::Result<()> {
        match item {
            Item::Starts { tid } => _ = self.running.insert(tid),
            Item::Stops { tid } => _ = self.running.remove(&tid),
            Item::Sample(stack, weight) => {
                // The sampled thread runs, whatever the switches say.
                let threads = self.running.len().max(1) as u32;
                *self.weights.entry((stack, threads)).or_default() += weight;
            }
        }
        Ok(())
    }
}

pub(super) fn collect<'a, V: Visitor>(
    session: &Session,
    request: &Request,
    selection: &Selection,
    new_worker: impl Fn() -> CollectorAnd<'a, V> + Sync,
) -> Result<(Profile, Vec<V>, Summary), Error> {
    let request = Request {
        other_records: true,
        ..request.clone()
    };
    let next_number = AtomicUsize::new(0);
    let mut parallelism = Parallelism::default();
    let (mut workers, summary) = session.run_ordered(&request, &mut parallelism, || Worker {
        number: next_number.fetch_add(1, Ordering::Relaxed),
        inner: new_worker(),
    })?;
    workers.sort_by_key(|worker| worker.number);

    let mut profile = Profile::default();
    let mut key = Vec::new();
    for ((stack, threads), weight) in parallelism.weights {
        let collector = &workers[stack.worker].inner.collector;
        let interned = &collector.profile;
        interned.table.stack(stack.stack).clone_into(&mut key);

        let mut context = Context {
            parallelism: threads,
            ..interned.contexts[key[CONTEXT] as usize].clone()
        };
        context.hidden |= !selection.admits_parallelism(threads);
        if context.hidden && context.branch.is_none() {
            key.truncate(CHAIN);
        }
        key[CONTEXT] = profile.context_id(&context);
        profile.table.add(&key, weight);
    }

    let visitors = workers.into_iter().map(|worker| worker.inner.visitor);
    Ok((profile, visitors.collect(), summary))
}
