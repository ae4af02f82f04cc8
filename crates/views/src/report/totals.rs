//! The numbers of a row.

use perfdata::CpuMode;
use profile::Weight;

/// A number that is summed over a row's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Overhead,
    /// The overhead with that of everything called.
    Children,
    System,
    User,
    GuestSystem,
    GuestUser,
    Samples,
    Period,
    /// The share of wall-clock time: a period counts for less the more threads were running.
    Latency,
    ChildrenLatency,
}

impl Measure {
    /// The others are shown as percentages.
    pub fn is_count(self) -> bool {
        matches!(self, Measure::Samples | Measure::Period)
    }

    pub(super) fn includes_children(self) -> bool {
        matches!(self, Measure::Children | Measure::ChildrenLatency)
    }

    pub(super) fn is_latency(self) -> bool {
        matches!(self, Measure::Latency | Measure::ChildrenLatency)
    }
}

/// A row's numbers for one event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub own: Weight,
    pub with_children: u64,
    /// The own period in each of [`MODES`].
    by_mode: [u64; 4],
    latency: u64,
    latency_with_children: u64,
}

const MODES: [CpuMode; 4] = [
    CpuMode::Kernel,
    CpuMode::User,
    CpuMode::GuestKernel,
    CpuMode::GuestUser,
];

impl Totals {
    /// Of samples that fell in the row itself.
    pub(super) fn own(weight: Weight, latency: u64, mode: CpuMode) -> Totals {
        Totals {
            own: weight,
            with_children: weight.period,
            by_mode: MODES.map(|it| if it == mode { weight.period } else { 0 }),
            latency,
            latency_with_children: latency,
        }
    }

    pub fn get(&self, measure: Measure) -> u64 {
        let [system, user, guest_system, guest_user] = self.by_mode;
        match measure {
            Measure::Overhead | Measure::Period => self.own.period,
            Measure::Children => self.with_children,
            Measure::Samples => self.own.samples,
            Measure::Latency => self.latency,
            Measure::ChildrenLatency => self.latency_with_children,
            Measure::System => system,
            Measure::User => user,
            Measure::GuestSystem => guest_system,
            Measure::GuestUser => guest_user,
        }
    }

    pub fn add(&mut self, other: &Totals) {
        self.own += other.own;
        self.latency = self.latency.saturating_add(other.latency);
        self.add_callee(other.with_children, other.latency_with_children);
        for (sum, more) in self.by_mode.iter_mut().zip(other.by_mode) {
            *sum = sum.saturating_add(more);
        }
    }

    /// Adds samples that fell in something that the row calls.
    #[inline]
    pub(super) fn add_callee(&mut self, period: u64, latency: u64) {
        self.with_children = self.with_children.saturating_add(period);
        self.latency_with_children = self.latency_with_children.saturating_add(latency);
    }
}
