//! The draining thread's part: how often it looks, and which switches get a stack.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::Result;
use crate::event::WallPart;
use crate::open::OpenEvent;
use crate::sampling::options::WallLevel;

/// A stack costs the program about 8 µs, so this many take 1.5% of one CPU.
const STACKS_A_SECOND: f64 = 2000.0;
/// The rate of switches is an average over about this many seconds.
const RATE_MEMORY: f64 = 0.2;
/// The mean time between two looks, where those are what finds the stacks of waits.
const READING_INTERVAL: Duration = Duration::from_millis(2);
const DRAINING_INTERVAL: Duration = Duration::from_millis(4);
/// Turning the events of thousands of threads on or off takes at most one part in this many.
const TOGGLING_SHARE: u32 = 20;

/// Goes to the unwinder with each batch. Its times are by the events' clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pulse {
    /// Just before the rings were drained, and just after.
    pub start: u64,
    pub end: u64,
    pub is_enabled: bool,
    /// A ring of switch records was about full.
    pub may_have_lost: bool,
    /// All time so far has to come out with this batch.
    pub settles: bool,
}

pub(in crate::sampling) struct Pace {
    level: WallLevel,
    clock: i32,
    /// Follows the event that carries the switch records.
    is_enabled: Arc<AtomicBool>,
    takes_stacks: bool,
    next_toggle: Instant,
    last_count: Instant,
    switches_a_second: f64,
    random: RandomState,
    draws: u64,
}

impl Pace {
    pub fn new(level: WallLevel, clock: i32, opened: &mut [OpenEvent]) -> Pace {
        let is_enabled = Arc::new(AtomicBool::new(false));
        for open in opened {
            if open.event.settings.wall_part == Some(WallPart::Switches) {
                is_enabled.store(open.starts_itself(), Ordering::Relaxed);
                open.switch = Some(is_enabled.clone());
            }
        }
        Pace {
            level,
            clock,
            is_enabled,
            takes_stacks: true,
            next_toggle: Instant::now(),
            last_count: Instant::now(),
            switches_a_second: 0.0,
            random: RandomState::new(),
            draws: 0,
        }
    }

    pub fn now(&self) -> u64 {
        sys::process::nanoseconds(self.clock)
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled.load(Ordering::Relaxed)
    }

    /// Until the next look. It varies, so as not to keep step with a program's timers.
    pub fn interval(&mut self) -> Duration {
        let mean = match self.level {
            WallLevel::Switches => READING_INTERVAL,
            WallLevel::Stacks | WallLevel::Wakers => DRAINING_INTERVAL,
        };
        mean.mul_f64(0.5 + self.draw())
    }

    /// Takes the number of switches since the last call. Where there are too many, the events that
    /// take stacks are on only in intervals that are chosen at random. Whether a wait gets a stack
    /// then depends on nothing that it is about. A period would not do: the kernel does not hand a
    /// new one to inherited events, and it would keep step with a program's loops.
    pub fn thin(&mut self, switches: f64, opened: &[OpenEvent]) -> Result<()> {
        let now = Instant::now();
        let elapsed = (now - self.last_count).as_secs_f64().max(1e-6);
        self.last_count = now;
        let weight = 1.0 - (-elapsed / RATE_MEMORY).exp();
        self.switches_a_second += weight * (switches / elapsed - self.switches_a_second);

        if !self.is_enabled() {
            // They will be turned on with all the others.
            self.takes_stacks = true;
            return Ok(());
        }
        let takes_stacks = self.draw() * self.switches_a_second < STACKS_A_SECOND;
        if takes_stacks == self.takes_stacks || now < self.next_toggle {
            return Ok(());
        }
        self.takes_stacks = takes_stacks;
        for open in opened {
            let part = open.event.settings.wall_part;
            if matches!(part, Some(WallPart::SwitchStacks | WallPart::WakerStacks)) {
                open.set_enabled(takes_stacks)?;
            }
        }
        // Time in which this thread did not run is no cost of the toggling.
        let counters: usize = opened.iter().map(|open| open.counters.len()).sum();
        let cost = now.elapsed().min(Duration::from_micros(counters as u64));
        self.next_toggle = Instant::now() + cost * TOGGLING_SHARE;
        Ok(())
    }

    /// Between 0 and 1.
    fn draw(&mut self) -> f64 {
        self.draws += 1;
        self.random.hash_one(self.draws) as f64 / u64::MAX as f64
    }
}
