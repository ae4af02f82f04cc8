//! The timeline's last answers about a few threads. Most samples are like one shortly before.

use std::cell::Cell;

use crate::timeline::{Lasting, Moment};

#[derive(Clone, Copy)]
struct Slot<T> {
    id: i32,
    answer: Lasting<T>,
}

/// By the id of a thread, a process or a machine. It holds only while the timeline does not change.
pub(super) struct Recent<T, const SLOTS: usize>([Cell<Option<Slot<T>>>; SLOTS]);

impl<T: Copy, const SLOTS: usize> Recent<T, SLOTS> {
    pub fn new() -> Self {
        Recent([const { Cell::new(None) }; SLOTS])
    }

    #[inline(always)]
    pub fn get_or_ask(&self, id: i32, moment: Moment, ask: impl FnOnce() -> Lasting<T>) -> T {
        let place = &self.0[id as usize % SLOTS];
        if let Some(slot) = place.get()
            && slot.id == id
            && slot.answer.holds_at(moment)
        {
            return slot.answer.value;
        }
        let answer = ask();
        place.set(Some(Slot { id, answer }));
        answer.value
    }
}
