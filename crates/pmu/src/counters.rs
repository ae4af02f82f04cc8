//! Which events can be counted at the same time, and groups of them for metrics.
//!
//! The kernel gives a group its counters all at once or not at all, so ratios within a group are
//! exact, and a group that is too large counts nothing. The kernel refuses most of those, but not
//! one that lacks only the counter that the NMI watchdog holds.

use crate::builtin;
use crate::cpu::{Core, Vendor};

/// Bits for counters that count one thing each. Those of the general counters are below them.
const INSTRUCTIONS: u64 = 1 << 32;
const CYCLES: u64 = 1 << 33;
const REFERENCE_CYCLES: u64 = 1 << 34;
const SLOTS: u64 = 1 << 35;
/// Intel's registers beside the counters, which some events need as well.
const OFFCORE_REGISTERS: u64 = 0b11 << 40;
const FRONTEND_REGISTER: u64 = 1 << 42;
const LATENCY_REGISTER: u64 = 1 << 43;

/// What an event counts, as far as that decides where it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Cycles,
    Instructions,
    ReferenceCycles,
    /// Another of the kernel's generic events.
    Generic,
    Raw {
        config: u64,
        config1: u64,
    },
}

/// What one event occupies: one of the bits of each element.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand(Vec<u64>);

/// The counters of one thread of a core.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    vendor: Vendor,
    general: u64,
    has_watchdog: bool,
}

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Code {
    /// Intel's `topdown-*` events, which are read from a register and need `slots` as their leader.
    fn is_share_of_slots(self) -> bool {
        matches!(self, Code::Raw { config: 0x8000..=0x8700, .. } if self.event_number() == 0)
    }

    fn event_number(self) -> u64 {
        match self {
            Code::Raw { config, .. } => config & 0xff,
            _ => 0,
        }
    }
}

impl Counters {
    pub fn of(core: &Core, has_watchdog: bool) -> Counters {
        let vendor = core.id.vendor();
        let count = match builtin::model_of(core) {
            Some(model) => model.counters,
            None if matches!(vendor, Vendor::Amd | Vendor::Arm) => 6,
            None => 4,
        };
        Counters {
            vendor,
            general: (1 << count) - 1,
            has_watchdog,
        }
    }

    /// `listed` is the event in a vendor's table, if it is in one.
    pub fn demand(&self, code: Code, listed: Option<&crate::Event>) -> Demand {
        let general = match listed {
            Some(event) => self.general & event.counters.map_or(u64::MAX, u64::from),
            // Many of Intel's events run only on the first four.
            None if self.vendor == Vendor::Intel => self.general & 0xf,
            None => self.general,
        };
        Demand(match (self.vendor, code) {
            (Vendor::Intel, _) => self.intel_demand(code, general),
            (Vendor::Arm, Code::Cycles | Code::Raw { config: 0x11, .. }) => vec![general | CYCLES],
            // Floating-point operations come too fast for one counter.
            (Vendor::Amd, Code::Raw { config, .. }) if config & 0xf_0000_00ff == 3 => {
                vec![general; 2]
            }
            _ => vec![general],
        })
    }

    fn intel_demand(&self, code: Code, general: u64) -> Vec<u64> {
        const ANY_THREAD: u64 = 1 << 21;
        let (config, config1) = match code {
            _ if code.is_share_of_slots() => return Vec::new(),
            Code::Cycles => (0x3c, 0),
            Code::Instructions => (0xc0, 0),
            Code::ReferenceCycles => (0x300, 0),
            Code::Generic => return vec![general],
            Code::Raw { config, config1 } => (config & !ANY_THREAD, config1),
        };
        match config {
            0x3c => vec![self.general | CYCLES],
            0xc0 => vec![self.general | INSTRUCTIONS],
            0x100 => vec![INSTRUCTIONS],
            0x300 => vec![REFERENCE_CYCLES],
            0x400 => vec![SLOTS],
            0x500 | 0x600 | 0x700 => Vec::new(),
            _ if config1 == 0 => vec![general],
            _ => match code.event_number() {
                0xc6 | 0xad => vec![general, FRONTEND_REGISTER],
                0xcd | 0xd0 => vec![general, LATENCY_REGISTER],
                _ => vec![general, OFFCORE_REGISTERS],
            },
        }
    }

    pub fn fit<'a>(&self, demands: impl IntoIterator<Item = &'a Demand>) -> bool {
        let mut wanted: Vec<u64> = demands
            .into_iter()
            .flat_map(|one| &one.0)
            .copied()
            .collect();
        if self.has_watchdog {
            // It is pinned, and so has the first choice.
            let has_own = matches!(self.vendor, Vendor::Intel | Vendor::Arm);
            wanted.push(if has_own { CYCLES } else { self.general });
        }
        let mut holders = [None; 64];
        (0..wanted.len()).all(|next| assign(next, &wanted, &mut holders, &mut 0))
    }

    /// Groups for metrics, each of which is a list of indexes into `demands`. A metric that fits
    /// has all its events in one group, so an event may be in several. One that does not takes its
    /// events from wherever they are. Unless `merges`, no two metrics share a group.
    pub fn group(&self, demands: &[Demand], metrics: &[Vec<usize>], merges: bool) -> Grouped {
        let fits = |events: &[usize]| self.fit(events.iter().map(|&event| &demands[event]));
        let mut order: Vec<usize> = (0..metrics.len()).collect();
        order.sort_by_cached_key(|&at| (!fits(&metrics[at]), usize::MAX - metrics[at].len()));

        let mut grouped = Grouped {
            groups: Vec::new(),
            homes: vec![Vec::new(); metrics.len()],
        };
        for metric in order {
            let events = &metrics[metric];
            let first = if merges { 0 } else { grouped.groups.len() };
            if events.is_empty() {
                continue;
            }
            if fits(events) {
                grouped.homes[metric] = vec![grouped.place(events, first, &fits); events.len()];
                continue;
            }
            for &event in events {
                let home = grouped.place(&[event], first, &fits);
                grouped.homes[metric].push(home);
            }
        }
        grouped
    }
}

/// Finds `wanted[next]` a counter, moving others where that helps. `seen` has those already tried.
fn assign(next: usize, wanted: &[u64], holders: &mut [Option<usize>; 64], seen: &mut u64) -> bool {
    for counter in 0..64 {
        if wanted[next] & !*seen & 1 << counter == 0 {
            continue;
        }
        *seen |= 1 << counter;
        if holders[counter].is_none_or(|holder| assign(holder, wanted, holders, seen)) {
            holders[counter] = Some(next);
            return true;
        }
    }
    false
}

#[derive(Debug, PartialEq, Eq)]
pub struct Grouped {
    /// The events of each group.
    pub groups: Vec<Vec<usize>>,
    /// For each metric, the group from which it takes each of its events.
    pub homes: Vec<Vec<usize>>,
}

impl Grouped {
    /// Puts `events` into the group, from `first` on, that grows least, or else into a new one.
    fn place(&mut self, events: &[usize], first: usize, fits: &dyn Fn(&[usize]) -> bool) -> usize {
        let mut best: Option<(usize, Vec<usize>)> = None;
        let mut least_growth = usize::MAX;
        for (index, group) in self.groups.iter().enumerate().skip(first) {
            let mut joined = group.clone();
            joined.extend(events.iter().filter(|event| !group.contains(event)));
            let growth = joined.len() - group.len();
            if growth < least_growth && (growth == 0 || fits(&joined)) {
                least_growth = growth;
                best = Some((index, joined));
            }
        }
        let Some((index, joined)) = best else {
            self.groups.push(events.to_vec());
            return self.groups.len() - 1;
        };
        self.groups[index] = joined;
        index
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::CpuId;

    fn counters(id: &str, has_watchdog: bool) -> Counters {
        let core = Core {
            id: CpuId(id.into()),
            pmu: "cpu".into(),
        };
        Counters::of(&core, has_watchdog)
    }

    fn fit(counters: Counters, configs: &[u64]) -> bool {
        let demand = |&config| counters.demand(Code::Raw { config, config1: 0 }, None);
        counters.fit(&configs.iter().map(demand).collect::<Vec<_>>())
    }

    #[test]
    fn fixed_counters_and_the_watchdog_are_reckoned_with() {
        let skylake = [0x3c, 0xc0, 0x10e, 0x19c, 0x2c2, 0x10d];
        assert!(fit(counters("GenuineIntel-6-5E-3", false), &skylake));
        assert!(!fit(counters("GenuineIntel-6-5E-3", true), &skylake));
        let slots = [0x400, 0x8000, 0x8100, 0x8200, 0x8300, 0x8400, 1, 2, 3, 4];
        assert!(fit(counters("GenuineIntel-6-8F-8", true), &slots));
        let zen = [0x76, 1, 2, 4, 5, 6];
        assert!(fit(counters("AuthenticAMD-25-11-1", false), &zen));
        assert!(!fit(counters("AuthenticAMD-25-11-1", true), &zen));
        assert!(fit(
            counters("0x410fd4f0", false),
            &[1, 2, 3, 4, 5, 6, 0x11]
        ));
    }

    #[test]
    fn an_event_moves_aside_for_one_with_less_choice() {
        let counters = counters("GenuineIntel-6-8F-8", false);
        assert!(counters.fit(&[Demand(vec![0b11]), Demand(vec![0b01])]));
        assert!(!counters.fit(&[Demand(vec![0b01]), Demand(vec![0b01])]));
    }

    proptest! {
        #![proptest_config(testkit::seeded(200))]
        #[test]
        fn groups_fit_and_keep_a_metric_together_where_they_can(
            masks in prop::collection::vec(1u64..16, 12),
            metrics in prop::collection::vec(prop::collection::btree_set(0usize..12, 0..7), 1..8),
            merges: bool,
        ) {
            let counters = counters("GenuineIntel-6-5E-3", false);
            let demands: Vec<Demand> = masks.iter().map(|&mask| Demand(vec![mask])).collect();
            let metrics: Vec<Vec<usize>> = metrics.into_iter().map(Vec::from_iter).collect();
            let fits = |events: &[usize]| counters.fit(events.iter().map(|&at| &demands[at]));
            let Grouped { groups, homes } = counters.group(&demands, &metrics, merges);
            prop_assert!(groups.iter().all(|group| fits(group)));
            for (events, homes) in metrics.iter().zip(&homes) {
                prop_assert_eq!(events.len(), homes.len());
                for (event, &home) in events.iter().zip(homes) {
                    prop_assert!(groups[home].contains(event));
                    prop_assert!(home == homes[0] || !fits(events));
                }
            }
        }
    }
}
