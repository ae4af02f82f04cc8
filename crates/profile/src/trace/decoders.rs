//! Pieces of trace on their way through the workers, which decode them when they have no other job.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use hashbrown::HashMap;
use hwtrace::BlockCache;

use super::decode::{Decoded, Step, Surroundings, decode};
use super::plan::Plan;
use super::side_band::SideBand;
use super::stretches::Piece;
use crate::session::Session;

/// Stands for a piece from [`Decoders::order`] to [`Decoders::take`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Ticket(u64);

#[derive(Default)]
struct State {
    tickets: u64,
    waiting: VecDeque<(Ticket, Piece)>,
    in_progress: usize,
    done: HashMap<Ticket, Decoded>,
    /// Empty lists, kept for their memory.
    spare_steps: Vec<Vec<Step>>,
}

pub(crate) struct Decoders<'a> {
    session: &'a Session,
    plan: &'a Plan,
    /// Set before the first piece is ordered.
    pub(super) side_band: OnceLock<SideBand>,
    state: Mutex<State>,
    one_is_done: Condvar,
}

impl<'a> Decoders<'a> {
    pub(super) fn new(session: &'a Session, plan: &'a Plan) -> Decoders<'a> {
        Decoders {
            session,
            plan,
            side_band: OnceLock::new(),
            state: Mutex::default(),
            one_is_done: Condvar::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn order(&self, piece: Piece) -> Ticket {
        let mut state = self.state();
        state.tickets += 1;
        let ticket = Ticket(state.tickets);
        state.waiting.push_back((ticket, piece));
        ticket
    }

    /// `None` until it is decoded.
    pub(super) fn take(&self, ticket: Ticket) -> Option<Decoded> {
        self.state().done.remove(&ticket)
    }

    pub(super) fn give_back(&self, Decoded { mut steps, .. }: Decoded) {
        steps.clear();
        self.state().spare_steps.push(steps);
    }

    pub fn has_work(&self) -> bool {
        !self.state().waiting.is_empty()
    }

    /// `false` where no piece waits.
    pub fn decode_one(&self, blocks: &mut BlockCache) -> bool {
        let mut state = self.state();
        let Some((ticket, piece)) = state.waiting.pop_front() else {
            return false;
        };
        state.in_progress += 1;
        let steps = state.spare_steps.pop().unwrap_or_default();
        drop(state);

        let surroundings = Surroundings {
            plan: self.plan,
            side_band: self.side_band.get().expect("the recording has been read"),
            timeline: &self.session.timeline(),
        };
        let decoded = decode(&piece, surroundings, blocks, steps);

        let mut state = self.state();
        state.in_progress -= 1;
        state.done.insert(ticket, decoded);
        self.one_is_done.notify_all();
        true
    }

    /// Waits a moment at most, so that the caller notices a pass that is given up.
    pub fn wait_for_one(&self) {
        let state = self.state();
        if state.in_progress > 0 && state.waiting.is_empty() {
            drop(
                self.one_is_done
                    .wait_timeout(state, Duration::from_millis(10)),
            );
        }
    }
}
