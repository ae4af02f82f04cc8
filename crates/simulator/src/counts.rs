//! What a simulated counter reads: the count that the machine's folder gives, for the share of the
//! time in which the event had a counter.

use perfdata::EventAttr;

use crate::description::{self, Driver, Machine, Pmu, generic_name, value};
use crate::request::Request;

const USUAL_COUNT: u64 = 1_000_000;
/// The time that passes from one reading to the next.
const NANOSECONDS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

/// Intel's `topdown-*` events, which are all read from one register.
pub fn is_topdown_metric(pmu: &Pmu, code: u64) -> bool {
    pmu.driver == Driver::Intel && code & 0xf8ff == 0x8000 && pmu.has_event("slots")
}

/// How many of the general counters these events take at once.
pub fn counters_needed<'a>(
    pmu: &Pmu,
    events: impl Iterator<Item = &'a Request>,
    with_watchdog: bool,
) -> usize {
    let mut codes: Vec<u64> = events
        .filter_map(|event| pmu.code_of(&event.attr))
        .collect();
    if with_watchdog && matches!(pmu.driver, Driver::Intel | Driver::Amd) {
        codes.extend(pmu.code_of(&EventAttr::default()));
    }
    codes.retain(|&code| !is_topdown_metric(pmu, code));
    for fixed in &pmu.fixed {
        if let Some(index) = codes.iter().position(|code| code == fixed) {
            codes.remove(index);
        }
    }
    codes.len()
}

/// What `event` has counted by its `nth` reading. `group` includes it, and `all` that.
pub fn read(
    machine: &Machine,
    pmu: &Pmu,
    event: &Request,
    group: &[Request],
    all: &[Request],
    nth: u64,
) -> Reading {
    let rivals = all
        .iter()
        .filter(|other| other.is_on(pmu) && other.task == event.task && other.cpu == event.cpu);
    let members = group.iter().filter(|member| member.is_on(pmu));
    let needed = counters_needed(pmu, rivals, machine.has_watchdog);

    let mut running = NANOSECONDS;
    if counters_needed(pmu, members, machine.has_watchdog) > pmu.counters {
        running = 0;
    } else if needed > pmu.counters {
        running = running * pmu.counters as u64 / needed as u64;
    }
    let mut value = (u128::from(count(pmu, &event.attr)) * u128::from(running)
        / u128::from(NANOSECONDS)) as u64;

    // The folder gives what was counted on this core type, however long the task was there.
    if event.cpu.is_none() {
        running = running * pmu.share / 100;
    }
    if running == 0 {
        value = 0;
    }
    if !is_level(pmu, event.attr.config) {
        value = value.saturating_mul(nth);
    }
    Reading {
        value,
        enabled: NANOSECONDS * nth,
        running: running * nth,
    }
}

/// An event that reads as a present state, such as a temperature.
fn is_level(pmu: &Pmu, config: u64) -> bool {
    let levels: String = value(&pmu.folder.join("levels")).unwrap_or_default();
    let mut codes = levels.split_whitespace().filter_map(description::hex);
    codes.any(|code| code == config)
}

/// A count may be filed under the event's code, or under a generic name of that code.
fn count(pmu: &Pmu, attr: &EventAttr) -> u64 {
    let code = pmu.code_of(attr).unwrap_or_default();
    let mut names = vec![
        format!("r{code:x}-{:x}", attr.config1),
        format!("r{code:x}"),
    ];
    names.extend(generic_name(attr));
    for (config, name) in (0..).zip(perfdata::event_name::HARDWARE) {
        let generic = EventAttr {
            config,
            ..EventAttr::default()
        };
        if pmu.code_of(&generic) == Some(code) {
            names.push(name.into());
        }
    }
    names
        .iter()
        .find_map(|name| value(&pmu.folder.join("counts").join(name)))
        .unwrap_or(USUAL_COUNT)
}
