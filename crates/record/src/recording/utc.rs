//! Ties the clock of the samples to UTC.

use std::time::{Duration, Instant};

use perfdata::{AttrFlags, Events};

use super::output::since_epoch;

/// The clocks drift apart, so an estimate is made anew after this long.
const ESTIMATE_LIFETIME: Duration = Duration::from_secs(600);
/// A larger change, in nanoseconds, is no drift: the time was set, or the machine slept.
const JUMP: u64 = 1_000_000_000;

pub(super) enum UtcClock {
    /// A clock that user space can read too, and its offset at the start of the file.
    Readable { clock: i32, offset: Option<i64> },
    /// The events' default clock cannot be read. But no record is drained before it is made, so the
    /// least lag of the newest record is the offset, or at most one round more.
    Hidden { newest: u64, best: Option<Estimate> },
}

pub(super) struct Estimate {
    offset: i64,
    made: Instant,
}

/// In nanoseconds since 1970.
pub(super) fn now() -> i64 {
    since_epoch().as_nanos() as i64
}

fn read_offset(clock: i32) -> Option<i64> {
    let reading = sys::process::read_clock(clock).ok()?;
    Some(now() - reading.now.as_nanos() as i64)
}

impl UtcClock {
    pub fn of(events: &Events) -> UtcClock {
        let attr = &events[0].attr;
        if !attr.flags.contains(AttrFlags::USE_CLOCKID) {
            return UtcClock::Hidden {
                newest: 0,
                best: None,
            };
        }
        UtcClock::Readable {
            clock: attr.clockid,
            offset: read_offset(attr.clockid),
        }
    }

    /// Takes the time of the newest record that has been drained.
    pub fn end_round(&mut self, time: u64) {
        let UtcClock::Hidden { newest, best } = self else {
            return;
        };
        if std::mem::replace(newest, time) == time {
            return;
        }
        let offset = now().wrapping_sub_unsigned(time);
        if best
            .as_ref()
            .is_none_or(|best| offset < best.offset || best.made.elapsed() > ESTIMATE_LIFETIME)
        {
            let made = Instant::now();
            *best = Some(Estimate { offset, made });
        }
    }

    /// UTC less the time of the samples, in nanoseconds.
    pub fn offset(&self) -> Option<i64> {
        match self {
            UtcClock::Readable { offset, .. } => *offset,
            UtcClock::Hidden { best, .. } => Some(best.as_ref()?.offset),
        }
    }

    /// Whether the offset has stopped being true.
    pub fn has_jumped(&self) -> bool {
        let UtcClock::Readable {
            clock,
            offset: Some(offset),
        } = *self
        else {
            return false;
        };
        read_offset(clock).is_some_and(|now| now.abs_diff(offset) > JUMP)
    }

    pub fn start_new_file(&mut self) {
        if let UtcClock::Readable { clock, offset } = self {
            *offset = read_offset(*clock);
        }
    }
}
