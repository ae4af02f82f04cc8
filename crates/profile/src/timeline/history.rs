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

/// A value, and the moments for which it holds, as far as the timeline has been told.
#[derive(Clone, Copy)]
pub(crate) struct Lasting<T> {
    pub value: T,
    pub since: Moment,
    /// The first moment at which it may not.
    pub until: Moment,
}

impl<T> Lasting<T> {
    pub fn always(value: T) -> Lasting<T> {
        Lasting {
            value,
            since: Moment::default(),
            until: Moment::END,
        }
    }

    #[inline]
    pub fn holds_at(&self, moment: Moment) -> bool {
        self.since <= moment && moment < self.until
    }

    /// What follows from the value, for as long as both hold.
    pub fn and_then<U>(self, follow: impl FnOnce(T) -> Lasting<U>) -> Lasting<U> {
        let next = follow(self.value);
        Lasting {
            value: next.value,
            since: self.since.max(next.since),
            until: self.until.min(next.until),
        }
    }
}

/// The last of `changes`, which are in the order of time, that has come by `moment`.
pub(super) fn last_change<T>(
    changes: &[T],
    moment: Moment,
    moment_of: impl Fn(&T) -> Moment,
) -> Lasting<Option<&T>> {
    let count = changes.partition_point(|change| moment_of(change) <= moment);
    let last = changes[..count].last();
    Lasting {
        value: last,
        since: last.map(&moment_of).unwrap_or_default(),
        until: changes.get(count).map_or(Moment::END, &moment_of),
    }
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

    pub fn at(&self, moment: Moment) -> Option<T> {
        self.around(moment).value
    }

    pub fn around(&self, moment: Moment) -> Lasting<Option<T>> {
        last_change(&self.0, moment, |&(since, _)| since)
            .and_then(|last| Lasting::always(last.map(|&(_, value)| value)))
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
