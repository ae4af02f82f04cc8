//! Where the dates of files lie among the times of records.
//!
//! No system call reads the records' clock. But a record was made before the round that drained it
//! ended, and after the round before that began.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime};

/// NTP steers the monotonic clock by less than one part in this many.
const DRIFT: i128 = 1000;
/// The rings may have been filling for this long before the first round.
const HEAD_START: Duration = Duration::from_millis(200);
/// A file's date is that of the last timer tick.
pub(super) const TICK: u64 = 10_000_000;

/// Own times are nanoseconds since `origin`.
pub(super) struct RecordClock {
    origin: Instant,
    /// The own times at which the last two rounds ended, the earlier first.
    round_ends: [i128; 2],
    newest: u64,
    /// What an own time may exceed the records' time by.
    offset: Option<RangeInclusive<i128>>,
}

impl RecordClock {
    pub fn new() -> RecordClock {
        RecordClock {
            origin: Instant::now(),
            round_ends: [-(HEAD_START.as_nanos() as i128); 2],
            newest: 0,
            offset: None,
        }
    }

    fn now(&self) -> i128 {
        self.origin.elapsed().as_nanos() as i128
    }

    /// `newest` is the time of the newest record so far.
    pub fn end_round(&mut self, newest: u64) {
        self.end_round_at(self.now(), newest);
    }

    fn end_round_at(&mut self, now: i128, newest: u64) {
        let [before_last, last] = self.round_ends;
        self.round_ends = [last, now];
        if let Some(offset) = &mut self.offset {
            let drift = (now - last) / DRIFT;
            *offset = offset.start() - drift..=offset.end() + drift;
        }
        if newest <= self.newest {
            return;
        }

        self.newest = newest;
        let mut least = before_last - i128::from(newest);
        let mut most = now - i128::from(newest);
        if let Some(known) = &self.offset {
            most = most.min(*known.end());
            least = least.max(*known.start()).min(most);
        }
        self.offset = Some(least..=most);
    }

    /// The earliest and the latest time at which a file with this date can have been written. While
    /// samples flow, the earliest is right to about a tick. `None` for a date in the future, and
    /// before the first record.
    pub fn time_of(&self, date: SystemTime) -> Option<RangeInclusive<u64>> {
        let age = date.elapsed().ok()?.as_nanos() as i128;
        self.time_at(self.now() - age)
    }

    fn time_at(&self, own: i128) -> Option<RangeInclusive<u64>> {
        let offset = self.offset.as_ref()?;
        let time = |offset: &i128| u64::try_from(own - offset).unwrap_or(0);
        Some(time(offset.end())..=time(offset.start()).saturating_add(TICK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    #[test]
    fn the_promptest_record_sets_the_clock() {
        let mut clock = RecordClock::new();
        assert_eq!(clock.time_at(0), None);
        // The records' clock is 5000 ms ahead. The second round's newest record is 1 ms old.
        for (now, newest) in [(100, 5040), (200, 5199), (300, 5210), (400, 5210)] {
            clock.end_round_at((now * MILLISECOND).into(), newest * MILLISECOND);
        }
        let time = clock.time_at((250 * MILLISECOND).into()).unwrap();
        assert_eq!(time.start() / MILLISECOND, 5248);
        assert!(time.contains(&(5250 * MILLISECOND)) && *time.end() < 5400 * MILLISECOND);
    }
}
