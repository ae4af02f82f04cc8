//! Which thread gets which CPU, switch by switch.

use std::io;

use profile::{FrameId, Request, Session, Summary};

use super::Error;
use super::events::{Event, SchedDecoder};
use crate::follow::{self, Follower, Origin, Thread, ThreadId, World};

/// Is told of each switch and each loss, in time order. An error ends the pass.
pub trait Listener: Send {
    fn switch_to(&mut self, origin: Origin, id: ThreadId, thread: &Thread) -> io::Result<()>;

    /// What runs on `origin`'s CPU is not known until its next switch.
    fn lost(&mut self, origin: Origin, count: u64) -> io::Result<()>;
}

/// Reads the whole recording. `request` gives the workers and the progress.
pub fn follow(
    session: &Session,
    request: Request,
    listener: &mut impl Listener,
) -> Result<Summary, Error> {
    let decoder = SchedDecoder::new(&session.header, 0)?.without_runtime();
    let (_, summary) = follow::run(session, request, &decoder, &mut Switches(listener))?;
    Ok(summary)
}

struct Switches<'a, L>(&'a mut L);

impl<L: Listener> Follower for Switches<'_, L> {
    type Event = Event;

    fn event(
        &mut self,
        world: &mut World,
        origin: Origin,
        event: Event,
        _: &[FrameId],
    ) -> io::Result<()> {
        let Event::Switch(switch) = event else {
            return Ok(());
        };
        let id = switch.next.find_in(&mut world.threads);
        self.0.switch_to(origin, id, &world.threads[id])
    }

    fn lost(&mut self, _: &World, origin: Origin, count: u64) -> io::Result<()> {
        self.0.lost(origin, count)
    }
}
