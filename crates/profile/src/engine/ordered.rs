//! The stage for analyses that keep state in time order.
//!
//! Decoding, unwinding and naming are most of the work, and need no state. So workers do them side
//! by side, each reducing a batch of records to small items. Then they take turns to apply their
//! items to the one analysis.

use std::io;
use std::sync::{Mutex, PoisonError};

use perfdata::Sample;

use super::{Error, Order, Request, Summary, Visit, Visitor};
use crate::catalog::FrameId;
use crate::resolver::Resolver;
use crate::session::Session;

/// The parallel half of an ordered analysis: it reduces records to items.
///
/// Each worker has one, which sees only some of the records. It may cache, but which items it
/// pushes must depend on the visited record alone.
pub trait Extractor: Send {
    type Item: Send;

    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Self::Item>);

    /// Called only if the request asks for `other_records`.
    fn other_record(
        &mut self,
        _visit: &Visit,
        _resolver: &mut Resolver,
        _batch: &mut Batch<Self::Item>,
    ) {
    }
}

/// The serial half: a state machine over the items of the whole recording.
///
/// [`Session::run_ordered`] gives it every item, one at a time, in the order of their records'
/// times; records of the same time keep the order of the file. The calls come from several
/// threads, but never overlap, and the other workers wait for them: do what can be done without
/// state in the [`Extractor`].
///
/// A record that was written later than its round promised comes when it is read, so an item's
/// time can lie before that of the one before it. The session's timeline and catalog may be
/// consulted; they know all that the item refers to.
pub trait OrderedAnalysis: Send {
    type Item: Send;

    /// `stack` is the one that was pushed with the item, from the leaf outward, or empty. To keep
    /// it until its weight is known, intern it in a [`crate::StackTable`]. An error is one of
    /// writing output, and ends the pass.
    fn apply(&mut self, item: Self::Item, stack: &[FrameId]) -> io::Result<()>;
}

/// The items that an extractor has made since its last turn.
pub struct Batch<I> {
    /// Each with the depth of its stack.
    items: Vec<(I, usize)>,
    /// The stacks, one after the other.
    frames: Vec<FrameId>,
}

impl<I> Batch<I> {
    #[inline]
    pub fn push(&mut self, item: I) {
        self.items.push((item, 0));
    }

    /// With at most `depth` addresses of the visited sample's stack. The request's fields have to
    /// include [`Resolver::STACK_FIELDS`].
    #[inline]
    pub fn push_with_stack(
        &mut self,
        item: I,
        sample: &Sample,
        resolver: &mut Resolver,
        depth: usize,
    ) {
        let start = self.frames.len();
        resolver.stack(sample, depth, |_, frame| self.frames.push(frame));
        self.items.push((item, self.frames.len() - start));
    }

    fn drain_into(&mut self, analysis: &mut impl OrderedAnalysis<Item = I>) -> io::Result<()> {
        let mut frames = &self.frames[..];
        for (item, depth) in self.items.drain(..) {
            let (stack, rest) = frames.split_at(depth);
            analysis.apply(item, stack)?;
            frames = rest;
        }
        self.frames.clear();
        Ok(())
    }
}

/// One worker's side of the stage.
struct Stage<'a, 'b, X: Extractor, A> {
    extractor: X,
    batch: Batch<X::Item>,
    /// Never contended: batches end one at a time.
    analysis: &'a Mutex<&'b mut A>,
}

impl<X: Extractor, A: OrderedAnalysis<Item = X::Item>> Visitor for Stage<'_, '_, X, A> {
    #[inline]
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.extractor.sample(visit, resolver, &mut self.batch);
    }

    #[inline]
    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.extractor
            .other_record(visit, resolver, &mut self.batch);
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let mut analysis = self.analysis.lock().unwrap_or_else(PoisonError::into_inner);
        self.batch.drain_into(*analysis)
    }
}

impl Session {
    /// Reads the whole recording into `analysis`, in time order whatever the request says, and
    /// gives back the extractors.
    pub fn run_ordered<X: Extractor>(
        &self,
        request: &Request,
        analysis: &mut impl OrderedAnalysis<Item = X::Item>,
        new_extractor: impl Fn() -> X + Sync,
    ) -> Result<(Vec<X>, Summary), Error> {
        let request = Request {
            order: Order::Time,
            ..request.clone()
        };
        let analysis = Mutex::new(analysis);
        let (stages, summary) = self.run(&request, || Stage {
            extractor: new_extractor(),
            batch: Batch {
                items: Vec::new(),
                frames: Vec::new(),
            },
            analysis: &analysis,
        })?;
        let extractors = stages.into_iter().map(|stage| stage.extractor);
        Ok((extractors.collect(), summary))
    }
}
