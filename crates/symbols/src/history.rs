//! What only a whole recording shows, and how its times relate to those of files.
//!
//! Paths and pids are used again. Where the recorder has not kept a file, the one on disk belongs
//! to the last who wrote it, and the maps that come later are the only sign that there was one.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bstr::BString;
use hashbrown::HashMap;

const MILLISECOND: i128 = 1_000_000;
const SECOND: i128 = 1000 * MILLISECOND;

/// The times of the first and the last of some records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub first: u64,
    pub last: u64,
}

impl Span {
    fn at(time: u64) -> Span {
        Span {
            first: time,
            last: time,
        }
    }

    fn include(&mut self, time: u64) {
        self.first = self.first.min(time);
        self.last = self.last.max(time);
    }
}

/// The host's programs and their code over a whole recording. It takes records in any order.
#[derive(Debug, Default)]
pub struct History {
    times: Option<Span>,
    /// By path.
    loads: HashMap<BString, Span>,
    /// By pid.
    starts: HashMap<i32, Vec<u64>>,
    last_jit_map: HashMap<i32, u64>,
}

impl History {
    /// Any record. Time 0 is that of what was there before the recording began, and the greatest
    /// that of a record without one.
    pub fn see_time(&mut self, time: u64) {
        if time != 0 && time != u64::MAX {
            self.times.get_or_insert(Span::at(time)).include(time);
        }
    }

    /// A new process, or an `exec`.
    pub fn see_start(&mut self, pid: i32, time: u64) {
        self.starts.entry(pid).or_default().push(time);
    }

    /// An executable map of a file.
    pub fn see_load(&mut self, path: &[u8], time: u64) {
        self.loads
            .entry_ref(bstr::BStr::new(path))
            .or_insert(Span::at(time))
            .include(time);
    }

    /// An executable map of memory without a file.
    pub fn see_jit_memory(&mut self, pid: i32, time: u64) {
        let last = self.last_jit_map.entry(pid).or_default();
        *last = time.max(*last);
    }

    pub(crate) fn times(&self) -> Option<Span> {
        self.times
    }

    pub(crate) fn loads_of(&self, path: &[u8]) -> Option<Span> {
        self.loads.get(bstr::BStr::new(path)).copied()
    }

    /// When the next program with this pid started, after the one of `started`.
    pub(crate) fn next_start(&self, pid: i32, started: u64) -> Option<u64> {
        self.starts
            .get(&pid)?
            .iter()
            .copied()
            .filter(|&time| time > started)
            .min()
    }

    pub(crate) fn has_jit_memory_from(&self, pid: i32, time: u64) -> bool {
        self.last_jit_map
            .get(&pid)
            .is_some_and(|&last| last >= time)
    }
}

/// Reads the whole recording once more. It is called only where a file on disk is in doubt.
#[derive(Clone)]
pub struct ReadHistory(pub Arc<dyn Fn() -> History + Send + Sync>);

impl fmt::Debug for ReadHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReadHistory")
    }
}

/// What is known of the wall-clock time at which a recording's clock was 0.
///
/// A recording has no dates. But its file was made before its first record and last written after
/// its last, and perf's clock starts about when the machine does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clock {
    by_creation: Option<i128>,
    by_last_write: Option<i128>,
    by_boot: Option<i128>,
}

fn nanoseconds(time: SystemTime) -> i128 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |since| since.as_nanos() as i128)
}

/// How far perf's clock may be from the time since boot: it starts a little off, and NTP does not
/// steer it.
fn drift(time: u64) -> i128 {
    2 * SECOND + i128::from(time) / 5000
}

impl Clock {
    /// `booted` is given only for a recording of this machine.
    pub fn new(
        times: Option<Span>,
        created: Option<SystemTime>,
        written: Option<SystemTime>,
        booted: Option<SystemTime>,
    ) -> Clock {
        let mut clock = Clock {
            by_boot: booted.map(nanoseconds),
            ..Clock::default()
        };
        let (Some(times), Some(written)) = (times, written) else {
            return clock;
        };
        let latest = nanoseconds(written) - i128::from(times.last);
        clock.by_last_write = Some(latest);
        // A copy is written in less time than the recording took.
        clock.by_creation = created
            .map(|created| nanoseconds(created) - i128::from(times.first))
            .filter(|&earliest| earliest <= latest + 20 * MILLISECOND);
        // Otherwise it is of an earlier boot, or has another clock.
        clock.by_boot = clock
            .by_boot
            .filter(|&boot| boot <= latest + drift(times.last));
        clock
    }

    /// Whether a file was surely last modified before the recording's `time`.
    pub fn is_surely_before(&self, modified: SystemTime, time: u64) -> bool {
        let Some(boot) = self.by_boot else {
            return false;
        };
        // No record is from the future, so such a time is of another clock or boot.
        if boot + i128::from(time) > nanoseconds(SystemTime::now()) + drift(time) {
            return false;
        }
        let mut zero = boot - drift(time);
        if let Some(by_creation) = self.by_creation
            && by_creation <= boot + drift(time)
        {
            zero = zero.max(by_creation);
        }
        // A file's time lags by a tick, and some file systems have whole seconds only.
        let modified = nanoseconds(modified);
        let lag = if modified % SECOND == 0 {
            2 * SECOND
        } else {
            20 * MILLISECOND
        };
        modified + lag < zero + i128::from(time)
    }

    /// The time from which maps are of a file that was `modified` while the recording ran. `None`
    /// where that cannot be told.
    pub fn first_map_of_new_file(&self, modified: SystemTime, loads: Span) -> Option<u64> {
        let earliest = self.by_creation?;
        let latest = self.by_last_write?;
        let modified = nanoseconds(modified);
        // Both dates lag by up to a tick.
        if i128::from(loads.last) + 20 * MILLISECOND < modified - latest {
            return Some(u64::MAX);
        }
        let likely = match self.by_boot {
            Some(boot) if (earliest..=latest).contains(&boot) => boot,
            _ => earliest.midpoint(latest).max(latest - SECOND / 2),
        };
        // /proc/uptime has hundredths of a second. And a file is mostly written in order to be run,
        // so the last map gets the benefit of the doubt.
        let time = modified - likely - 20 * MILLISECOND;
        Some(time.clamp(0, loads.last.into()) as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Both clocks are given in milliseconds here. The machine was booted at 1,000,000.
    fn wall(milliseconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds) + Duration::from_nanos(1)
    }

    fn span(first: u64, last: u64) -> Span {
        Span {
            first: first * 1_000_000,
            last: last * 1_000_000,
        }
    }

    fn clock(created: u64, written: u64, booted: u64) -> Clock {
        let times = Some(span(50_000, 60_000));
        Clock::new(
            times,
            Some(wall(created)),
            Some(wall(written)),
            Some(wall(booted)),
        )
    }

    #[test]
    fn a_file_is_called_older_only_where_the_dates_prove_it() {
        let time = 55_000 * 1_000_000;
        let original = clock(1_049_800, 1_060_300, 1_000_000);
        assert!(original.is_surely_before(wall(1_054_500), time));
        assert!(!original.is_surely_before(wall(1_054_900), time));

        let copy = clock(2_000_000, 2_000_010, 1_000_000);
        assert!(copy.is_surely_before(wall(1_050_000), time));
        assert!(!copy.is_surely_before(wall(1_055_000), time));

        let earlier_boot = clock(1_049_800, 1_060_300, 3_000_000);
        assert!(!earlier_boot.is_surely_before(wall(1_055_000), time));
    }

    #[test]
    fn a_file_that_was_written_while_recording_is_that_of_the_later_maps() {
        let clock = clock(1_049_800, 1_060_300, 1_000_000);
        let first_map = |loads| clock.first_map_of_new_file(wall(1_055_000), loads);
        assert_eq!(first_map(span(52_000, 56_000)), Some(54_980 * 1_000_000));
        assert_eq!(first_map(span(54_900, 54_900)), Some(54_900 * 1_000_000));
        assert_eq!(first_map(span(51_000, 52_000)), Some(u64::MAX));
    }
}
