//! The terms of Intel PT, and what its decoder has to be told.

use perfdata::EventAttr;
use sys::TimeConversion;

use crate::event::Trace;

/// A term, and the capability that it needs.
const NEEDS: [(&str, &str); 8] = [
    ("cyc", "psb_cyc"),
    ("psb_period", "psb_cyc"),
    ("mtc", "mtc"),
    ("ptw", "ptwrite"),
    ("fup_on_ptw", "ptwrite"),
    ("pwr_evt", "power_event_trace"),
    ("event", "event_trace"),
    ("notnt", "tnt_disable"),
];

/// A term, and the capability whose bits are its valid values.
const CHOICES: [(&str, &str); 3] = [
    ("mtc_period", "mtc_periods"),
    ("psb_period", "psb_periods"),
    ("cyc_thresh", "cycle_thresholds"),
];

fn valid_values(trace: &Trace, capability: &str) -> Vec<u64> {
    let bits = trace.hex(&format!("caps/{capability}")).unwrap_or(0);
    (0..16).filter(|value| bits >> value & 1 == 1).collect()
}

/// As in perf: branches and timestamps, with periods of 3 or the nearest below.
pub fn set_defaults(trace: &Trace, attr: &mut EventAttr) {
    for term in ["tsc", "pt", "branch"] {
        trace.set_default(attr, term, 1);
    }
    let usual = |capability| {
        let values = valid_values(trace, capability);
        values
            .iter()
            .rfind(|&&it| it <= 3)
            .or(values.first())
            .copied()
    };
    if trace.hex("caps/mtc") == Some(1)
        && let Some(period) = usual("mtc_periods")
    {
        trace.set_default(attr, "mtc", 1);
        trace.set_default(attr, "mtc_period", period);
    }
    if trace.hex("caps/psb_cyc") == Some(1)
        && let Some(period) = usual("psb_periods")
    {
        trace.set_default(attr, "psb_period", period);
    }
}

/// The kernel would only say EINVAL.
pub fn check(trace: &Trace, attr: &EventAttr) -> Result<(), String> {
    for (term, capability) in NEEDS {
        if trace.term(attr, term) != 0 && trace.hex(&format!("caps/{capability}")) == Some(0) {
            return Err(format!("this CPU lacks `{term}`; leave the term out"));
        }
    }
    for (term, capability) in CHOICES {
        let value = trace.term(attr, term);
        let valid = valid_values(trace, capability);
        if value != 0 && !valid.contains(&value) {
            let valid: Vec<String> = valid.iter().map(u64::to_string).collect();
            return Err(format!(
                "this CPU has no `{term}={value}`; it has {}",
                if valid.is_empty() {
                    "only 0".into()
                } else {
                    valid.join(", ")
                }
            ));
        }
    }
    Ok(())
}

/// The bytes from one point at which decoding can start to the next.
pub fn sync_period(trace: &Trace, attr: &EventAttr) -> u64 {
    2048 << trace.term(attr, "psb_period").min(15)
}

/// What a recording of Intel PT is like, beyond its event.
pub struct Circumstances<'a> {
    pub clock: Option<TimeConversion>,
    /// Whether it has context switches, and if so whether they are those of whole CPUs.
    pub switches: Option<bool>,
    pub takes_snapshots: bool,
    pub is_per_cpu: bool,
    pub filter: &'a str,
}

/// The words of AUXTRACE_INFO.
pub fn info(trace: &Trace, recording: &Circumstances) -> Vec<u64> {
    let mut words = vec![trace.pmu.kind.into()];
    words.extend(match recording.clock {
        Some(clock) => [clock.shift.into(), clock.multiplier.into(), clock.zero, 1],
        None => [0; 4],
    });
    let switches = match recording.switches {
        None => 0,
        Some(false) => 2,
        Some(true) => 3,
    };
    words.extend([trace.bits_of("tsc"), trace.bits_of("noretcomp"), switches]);
    words.extend([recording.takes_snapshots, recording.is_per_cpu].map(u64::from));

    let ratio = trace.pmu.attribute("tsc_art_ratio").unwrap_or_default();
    let (tsc, crystal) = ratio.split_once(':').unwrap_or_default();
    words.extend([trace.bits_of("mtc"), trace.bits_of("mtc_period")]);
    words.extend([tsc, crystal].map(|number| number.parse().unwrap_or(0)));
    words.push(trace.bits_of("cyc"));
    words.push(trace.decimal("max_nonturbo_ratio").unwrap_or(0) as u64);

    words.push(recording.filter.len() as u64);
    if !recording.filter.is_empty() {
        let mut text = recording.filter.as_bytes().to_vec();
        text.resize((text.len() + 1).next_multiple_of(8), 0);
        words.extend(
            text.as_chunks()
                .0
                .iter()
                .map(|word| u64::from_ne_bytes(*word)),
        );
    }
    words.push(trace.hex("caps/event_trace").unwrap_or(0));
    words
}
