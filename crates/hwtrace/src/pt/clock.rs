//! The time of an Intel PT trace, in ticks of the time-stamp counter.
//!
//! A TSC packet gives it whole. MTC packets then count a slower, steady clock, and CYC packets the
//! core's cycles since the last of either.

use super::packet::Packet;

/// What the recording says about the processor's clocks. Zero where it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ratios {
    /// An MTC packet comes when this bit of the steady clock changes.
    pub mtc_shift: u8,
    /// Ticks of the time-stamp counter for each one of the steady clock.
    pub tsc_numerator: u32,
    pub tsc_denominator: u32,
    /// The ratio of the time-stamp counter to the bus's clock.
    pub nominal_bus_ratio: u8,
}

/// Follows the timing packets.
pub struct Clock {
    ratios: Ratios,
    now: Option<u64>,
    /// The time of the last TSC or MTC packet.
    reference: u64,
    cycles_since_reference: u64,
    bus_ratio: u8,
    steady: Option<SteadyClock>,
}

/// The steady clock's count, from a TMA packet on.
struct SteadyClock {
    /// The time of the MTC period in which that packet came.
    origin: u64,
    periods: u64,
    last_mtc: u8,
    /// The bits of `last_mtc` that are known. A TMA packet has only the clock's lowest 16.
    known_bits: u8,
}

impl Clock {
    pub fn new(ratios: Ratios) -> Clock {
        let ratios = Ratios {
            mtc_shift: ratios.mtc_shift & 15,
            ..ratios
        };
        Clock {
            ratios,
            now: None,
            reference: 0,
            cycles_since_reference: 0,
            bus_ratio: 0,
            steady: None,
        }
    }

    /// The time, if the packet has moved it on. Only a TSC packet can move it back.
    pub fn advance(&mut self, packet: &Packet) -> Option<u64> {
        let time = match *packet {
            Packet::Tsc(ticks) => {
                self.steady = None;
                self.set_reference(ticks);
                self.now = Some(ticks);
                return self.now;
            }
            Packet::Tma { ctc, fast_counter } => {
                self.align(ctc, fast_counter);
                return None;
            }
            Packet::Mtc(mtc) => self.count_periods(mtc)?,
            Packet::Cbr(ratio) => {
                self.set_reference(self.now.unwrap_or(0));
                self.bus_ratio = ratio;
                return None;
            }
            Packet::Cyc(cycles) => {
                self.cycles_since_reference = self.cycles_since_reference.wrapping_add(cycles);
                let scaled = self
                    .cycles_since_reference
                    .wrapping_mul(self.ratios.nominal_bus_ratio.into());
                self.reference
                    .wrapping_add(scaled.checked_div(self.bus_ratio.into())?)
            }
            _ => return None,
        };
        if time <= self.now? {
            return None;
        }
        self.now = Some(time);
        self.now
    }

    fn set_reference(&mut self, time: u64) {
        self.reference = time;
        self.cycles_since_reference = 0;
    }

    fn ticks(&self, steady_ticks: u64) -> Option<u64> {
        let scaled = steady_ticks.wrapping_mul(self.ratios.tsc_numerator.into());
        scaled.checked_div(self.ratios.tsc_denominator.into())
    }

    fn align(&mut self, ctc: u16, fast_counter: u16) {
        let shift = self.ratios.mtc_shift;
        let Some(into_period) = self.ticks(u64::from(ctc) & ((1 << shift) - 1)) else {
            return;
        };
        self.steady = Some(SteadyClock {
            origin: self
                .reference
                .wrapping_sub(u64::from(fast_counter) + into_period),
            periods: 0,
            last_mtc: (ctc >> shift) as u8,
            known_bits: (u16::MAX >> shift) as u8,
        });
    }

    fn count_periods(&mut self, mtc: u8) -> Option<u64> {
        let steady = self.steady.as_mut()?;
        steady.periods += u64::from(mtc.wrapping_sub(steady.last_mtc) & steady.known_bits);
        steady.last_mtc = mtc;
        steady.known_bits = u8::MAX;
        let origin = steady.origin;
        let steady_ticks = steady.periods << self.ratios.mtc_shift;
        let time = origin.wrapping_add(self.ticks(steady_ticks)?);
        self.set_reference(time);
        Some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steady_clock_wraps_and_cycles_fill_in() {
        let ratios = Ratios {
            mtc_shift: 3,
            tsc_numerator: 100,
            tsc_denominator: 2,
            nominal_bus_ratio: 12,
        };
        let mut clock = Clock::new(ratios);
        assert_eq!(clock.advance(&Packet::Mtc(1)), None);
        assert_eq!(clock.advance(&Packet::Tsc(10_000)), Some(10_000));
        // Two ticks of 50, and 30 more, into period 255.
        assert_eq!(
            clock.advance(&Packet::Tma {
                ctc: 255 << 3 | 2,
                fast_counter: 30
            }),
            None
        );
        assert_eq!(clock.advance(&Packet::Cbr(24)), None);
        assert_eq!(clock.advance(&Packet::Cyc(100)), Some(10_050));
        assert_eq!(clock.advance(&Packet::Mtc(0)), Some(9_870 + 400));
        assert_eq!(clock.advance(&Packet::Cyc(10)), Some(9_870 + 405));
        assert_eq!(clock.advance(&Packet::Mtc(2)), Some(9_870 + 1_200));
    }
}
