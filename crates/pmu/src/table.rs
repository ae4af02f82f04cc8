//! Events and metrics, whichever file they came from. All their text is safe to print.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// In lower case.
    pub name: String,
    /// Such as `event=0xd1,umask=0x20`.
    pub terms: String,
    /// The name of its PMU without a number, such as `uncore_cha`. `None` for the core.
    pub pmu: Option<String>,
    /// How many events make a sample, unless the user says otherwise.
    pub period: Option<u64>,
    /// A bit for each general counter that can count it. `None` for all.
    pub counters: Option<u32>,
    pub unit: String,
    /// What turns a count into `unit`.
    pub scale: Option<f64>,
    pub topic: String,
    pub description: String,
    /// May be empty.
    pub long_description: String,
    pub is_deprecated: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metric {
    pub name: String,
    /// In perf's syntax. It is parsed when it is used, so a bad one does not cost the others.
    pub formula: String,
    pub groups: Vec<String>,
    /// The core type that it is for. `None` for any.
    pub pmu: Option<String>,
    /// What turns the formula's value into `unit`. Other formulas see the value without it.
    pub scale: f64,
    pub unit: String,
    pub description: String,
    /// In top-down, the metric that this one is a part of.
    pub parent: Option<String>,
    /// The event whose samples show where the cost arises, with its modifiers.
    pub locator: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    /// By name. Several uncore units may have an event of one name.
    events: BTreeMap<String, Vec<Event>>,
    /// In the order of their files.
    metrics: Vec<Metric>,
    /// Where each is in `metrics`, by core type and name in lower case.
    metric_places: BTreeMap<(Option<String>, String), usize>,
}

/// Which definition stays where two have one name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Earlier,
    Later,
}

impl Metric {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups
            .iter()
            .any(|own| own.eq_ignore_ascii_case(group))
    }

    /// 1 for the shares of the whole pipeline, 2 for their parts, and so on.
    pub fn top_down_level(&self) -> Option<u32> {
        self.groups.iter().find_map(|group| {
            let mut prefixes = ["TopdownL", "Topdown_L", "PipelineL"].into_iter();
            prefixes.find_map(|prefix| group.strip_prefix(prefix)?.parse().ok())
        })
    }
}

impl Table {
    /// By name.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.values().flatten()
    }

    /// Case does not matter.
    pub fn events_named(&self, name: &str) -> &[Event] {
        let found = self.events.get(&name.to_ascii_lowercase());
        found.map_or(&[], Vec::as_slice)
    }

    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// Case does not matter.
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        let place = self.metric_places.get(&(None, name.to_ascii_lowercase()))?;
        Some(&self.metrics[*place])
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.metrics.is_empty()
    }

    pub(crate) fn add_event(&mut self, event: Event, keep: Keep) {
        let namesakes = self.events.entry(event.name.clone()).or_default();
        match namesakes.iter_mut().find(|known| known.pmu == event.pmu) {
            Some(known) if keep == Keep::Later => *known = event,
            Some(_) => {}
            None => namesakes.push(event),
        }
    }

    /// A metric that is defined twice is in the groups of both.
    pub(crate) fn add_metric(&mut self, mut metric: Metric, keep: Keep) {
        let key = (metric.pmu.clone(), metric.name.to_ascii_lowercase());
        let place = *self.metric_places.entry(key).or_insert(self.metrics.len());
        let Some(known) = self.metrics.get_mut(place) else {
            self.metrics.push(metric);
            return;
        };
        if keep == Keep::Later {
            std::mem::swap(known, &mut metric);
        }
        known.groups.extend(metric.groups);
        known.groups.sort();
        known.groups.dedup();
    }

    /// Takes over what is not meant for another type of core than that of `core_pmu`.
    pub(crate) fn merge(&mut self, other: Table, core_pmu: &str, keep: Keep) {
        for mut event in other.events.into_values().flatten() {
            event.pmu.take_if(|pmu| pmu == core_pmu);
            if !event.pmu.as_deref().is_some_and(is_core_type) {
                self.add_event(event, keep);
            }
        }
        for mut metric in other.metrics {
            if !metric
                .pmu
                .take()
                .is_some_and(|pmu| is_core_type(&pmu) && pmu != core_pmu)
            {
                self.add_metric(metric, keep);
            }
        }
    }
}

fn is_core_type(pmu: &str) -> bool {
    matches!(pmu, "cpu_core" | "cpu_atom" | "cpu_lowpower")
}

/// Splits perf's `100%` or `6.1e-5MiB` into the factor and the unit.
pub(crate) fn split_scale_unit(text: &str) -> (f64, &str) {
    let len = crate::formula::number_len(text);
    (text[..len].parse().unwrap_or(1.0), text[len..].trim())
}

/// The bits of a list of counters such as `0,1,2,3` or `0-3`. `None` for any other text.
pub(crate) fn parse_counters(text: &str) -> Option<u32> {
    let mut bits = 0;
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        for counter in first.trim().parse::<u32>().ok()?..=last.trim().parse().ok()? {
            bits |= 1u32.checked_shl(counter)?;
        }
    }
    (bits != 0).then_some(bits)
}
