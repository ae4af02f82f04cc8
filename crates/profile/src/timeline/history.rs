//! Values that change with time.

/// A record's place in time. Records of the same time keep the order in which they were written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub time: u64,
    pub order: u64,
}

impl Moment {
    pub const END: Moment = Moment {
        time: u64::MAX,
        order: u64::MAX,
    };
}

/// Each value that something has had, with the moment since which it had it.
pub(super) struct History<T>(Vec<(Moment, T)>);

impl<T> Default for History<T> {
    fn default() -> History<T> {
        History(Vec::new())
    }
}

impl<T: Copy> History<T> {
    /// `since` is not before that of any earlier call.
    pub fn push(&mut self, since: Moment, value: T) {
        // Most histories end after a fork and an `exec`, and a vector would start with room for four.
        if self.0.is_empty() {
            self.0.reserve_exact(2);
        }
        self.0.push((since, value));
    }

    #[inline]
    pub fn at(&self, moment: Moment) -> Option<T> {
        // Most samples come after the last change.
        let &(since, last) = self.0.last()?;
        if since <= moment {
            return Some(last);
        }
        let begun = self.0.partition_point(|(since, _)| *since <= moment);
        self.0[..begun].last().map(|&(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|&(_, value)| value)
    }

    /// Drops the values that had been replaced before `time`.
    pub fn forget_before(&mut self, time: u64) {
        let begun = self.0.partition_point(|(since, _)| since.time < time);
        self.0.drain(..begun.saturating_sub(1));
    }
}
