//! What the analyses of tracepoints share: events in time order, each with its thread, and with
//! the places where events were lost.
//!
//! An analysis brings a [`Decoder`] and a [`Follower`], and [`run`] joins them on the engine's
//! ordered stage.

mod gaps;
mod threads;

use std::io;

use perfdata::{Body, SampleType};
use profile::{
    Batch, Extractor, FrameId, OrderedAnalysis, Request, Resolver, Session, Summary, Visit, Window,
};

pub use gaps::Gaps;
use gaps::Lookahead;
pub(crate) use threads::ByThread;
pub use threads::{Thread, ThreadId, Threads};

/// When and where a record was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub time: u64,
    pub cpu: i32,
    pub pid: i32,
    pub tid: i32,
}

impl Origin {
    pub fn is_in(self, window: &Window) -> bool {
        window.admits_time(self.time) && window.admits_cpu(self.cpu)
    }
}

/// Who can wait for one thing at a time. The idle threads of all CPUs have one tid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Waiter {
    Thread(ThreadId),
    Idle { cpu: i32 },
}

impl Waiter {
    pub fn of(thread: ThreadId, origin: Origin) -> Waiter {
        match origin.tid {
            0 => Waiter::Idle { cpu: origin.cpu },
            _ => Waiter::Thread(thread),
        }
    }
}

/// Reduces a sample to the little that an analysis needs. Each worker has a clone, which may cache.
pub(crate) trait Decoder: Clone + Send + Sync {
    type Event: Send;

    /// `None` passes the sample over.
    fn decode(&mut self, visit: &Visit, resolver: &mut Resolver) -> Option<Self::Event>;

    /// The same for a record that is no sample.
    fn decode_other(&mut self, _body: &Body) -> Option<Self::Event> {
        None
    }

    /// How many addresses of its call chain this event is to bring along.
    fn stack_depth(&self, _event: &Self::Event) -> usize {
        0
    }
}

/// A state machine over decoded events. It is called in time order, one call at a time; an error is
/// one of writing output, and ends the pass.
pub(crate) trait Follower: Send {
    type Event: Send;

    /// `stack` is from the leaf outward.
    fn event(
        &mut self,
        world: &mut World,
        origin: Origin,
        event: Self::Event,
        stack: &[FrameId],
    ) -> io::Result<()>;

    /// The end of a gap in the events of `origin`'s CPU.
    fn lost(&mut self, _world: &World, _origin: Origin, _count: u64) -> io::Result<()> {
        Ok(())
    }

    /// Comes some ten times a second among live events, and never in a file.
    fn pause(&mut self, _world: &World) -> io::Result<()> {
        Ok(())
    }
}

/// What is known at the moment of an event, whatever the analysis.
#[derive(Default)]
pub struct World {
    pub threads: Threads,
    pub gaps: Gaps,
}

/// Reads the whole recording. `request` gives the workers and the progress.
pub(crate) fn run<D: Decoder>(
    session: &Session,
    request: Request,
    decoder: &D,
    follower: &mut impl Follower<Event = D::Event>,
) -> Result<(World, Summary), profile::Error> {
    let request = Request {
        fields: request.fields | SampleType::RAW,
        other_records: true,
        large_batches: true,
        ..request
    };
    let mut stage = Stage {
        follower,
        world: World::default(),
        lookahead: Lookahead::default(),
    };
    let (_, summary) = session.run_ordered(&request, &mut stage, || Decoding(decoder.clone()))?;
    while stage.advance().map_err(profile::Error::Output)? {}
    Ok((stage.world, summary))
}

struct Item<E> {
    origin: Origin,
    content: Content<E>,
}

enum Content<E> {
    Event(E),
    Name {
        pid: i32,
        tid: i32,
        name: Box<[u8]>,
    },
    Fork {
        pid: i32,
        tid: i32,
        parent_pid: i32,
        parent_tid: i32,
    },
    Lost {
        count: u64,
    },
    /// Of live events. A loss that began before one heartbeat is reported before the next.
    Heartbeat,
}

struct Decoding<D>(D);

impl<D: Decoder> Extractor for Decoding<D> {
    type Item = Item<D::Event>;

    #[inline]
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Self::Item>) {
        let Some(event) = self.0.decode(visit, resolver) else {
            return;
        };
        let depth = self.0.stack_depth(&event);
        let item = Item {
            origin: origin_of(visit),
            content: Content::Event(event),
        };
        if depth == 0 {
            batch.push(item);
        } else {
            batch.push_with_stack(item, visit.sample, resolver, depth);
        }
    }

    fn other_record(&mut self, visit: &Visit, _: &mut Resolver, batch: &mut Batch<Self::Item>) {
        let body = Body::parse(visit.record);
        if let Some(event) = body.as_ref().and_then(|body| self.0.decode_other(body)) {
            batch.push(Item {
                origin: origin_of(visit),
                content: Content::Event(event),
            });
        }
        let content = match body {
            Some(Body::Comm(comm)) => Content::Name {
                pid: comm.pid,
                tid: comm.tid,
                name: comm.name.into(),
            },
            Some(Body::Fork(task)) => Content::Fork {
                pid: task.pid,
                tid: task.tid,
                parent_pid: task.parent_pid,
                parent_tid: task.parent_tid,
            },
            Some(Body::Lost { count, .. }) => Content::Lost { count },
            Some(Body::LostSamples { count: 0 }) => Content::Heartbeat,
            _ => return,
        };
        batch.push(Item {
            origin: origin_of(visit),
            content,
        });
    }
}

#[inline]
fn origin_of(visit: &Visit) -> Origin {
    let sample = visit.sample;
    Origin {
        time: sample.time,
        cpu: sample.cpu,
        pid: sample.pid,
        tid: sample.tid,
    }
}

type ItemWithStack<E> = (Item<E>, Box<[FrameId]>);

struct Stage<'a, F: Follower> {
    follower: &'a mut F,
    world: World,
    lookahead: Lookahead<ItemWithStack<F::Event>>,
}

impl<F: Follower> Stage<'_, F> {
    /// Hands on the oldest item that waits. Returns false if there is none.
    #[inline]
    fn advance(&mut self) -> io::Result<bool> {
        let Some(waiting) = self.lookahead.pop() else {
            return Ok(false);
        };
        let (Item { origin, content }, stack) = waiting.item;
        let world = &mut self.world;
        match content {
            Content::Event(event) => self.follower.event(world, origin, event, &stack)?,
            Content::Name { pid, tid, name } => world.threads.rename(pid, tid, &name),
            Content::Fork {
                pid,
                tid,
                parent_pid,
                parent_tid,
            } => {
                let parent = world.threads.find(parent_pid, parent_tid);
                world.threads.fork(pid, tid, parent);
            }
            Content::Lost { count } => {
                world.gaps.close(origin.time);
                self.follower.lost(world, origin, count)?;
            }
            Content::Heartbeat => {}
        }
        if waiting.gap_follows {
            world.gaps.open();
        }
        Ok(true)
    }
}

impl<F: Follower> OrderedAnalysis for Stage<'_, F> {
    type Item = Item<F::Event>;

    #[inline]
    fn apply(&mut self, item: Self::Item, stack: &[FrameId]) -> io::Result<()> {
        if matches!(item.content, Content::Heartbeat) {
            while self.lookahead.has_items_before_mark() {
                self.advance()?;
            }
            self.lookahead.mark_end();
            return self.follower.pause(&self.world);
        }

        let cpu = item.origin.cpu;
        if matches!(item.content, Content::Lost { .. }) && !self.lookahead.mark_last_of(cpu) {
            self.world.gaps.open();
        }
        self.lookahead.push(cpu, (item, stack.into()));
        if self.lookahead.is_full() {
            self.advance()?;
        }
        Ok(())
    }
}
