//! The events and metrics that need no files.
//!
//! They stand in text files, in which `TAGS` are those of [`MODELS`] and the first line that has one
//! of a core's tags holds for it. A core that no line names lacks the event or metric.
//!
//! ```text
//! [TOPIC]
//! EVENT | DESCRIPTION
//!   TAGS: TERMS [every PERIOD] [on COUNTERS]
//!
//! [GROUP;GROUP]
//! METRIC [in PARENT] | SCALE AND UNIT | DESCRIPTION
//!   TAGS: FORMULA
//!   TAGS: find EVENT TO SAMPLE
//! ```

use crate::cpu::{Core, Vendor};
use crate::table::{Event, Keep, Metric, Table, parse_counters, split_scale_unit};

pub(crate) struct Model {
    /// For [`crate::CpuId::matches`].
    id: &'static str,
    /// Empty unless the processor has several types of core under one id.
    pmu: &'static str,
    tags: &'static str,
    /// The general counters of one thread.
    pub counters: u32,
    /// The width of the pipeline.
    pub slots: u32,
}

const fn model(
    id: &'static str,
    pmu: &'static str,
    tags: &'static str,
    counters: u32,
    slots: u32,
) -> Model {
    Model {
        id,
        pmu,
        tags,
        counters,
        slots,
    }
}

/// The first that matches holds. Without their E-cores, hybrids may have the plain PMU `cpu`.
#[rustfmt::skip]
const MODELS: &[Model] = &[
    model("GenuineIntel-6-(4E|5E|8E|9E|A5|A6)", "", "skl skylake p-core", 4, 4),
    model("GenuineIntel-6-55-[0-4]", "", "skx skylake p-core", 4, 4),
    model("GenuineIntel-6-55", "", "clx skylake p-core", 4, 4),
    model("GenuineIntel-6-7[DE]", "", "icl sunny p-core", 8, 5),
    model("GenuineIntel-6-8[CD]", "", "tgl sunny p-core", 8, 5),
    model("GenuineIntel-6-A7", "", "rkl sunny p-core", 8, 5),
    model("GenuineIntel-6-6[AC]", "", "icx sunny p-core", 8, 5),
    model("GenuineIntel-6-8F", "", "spr golden p-core", 8, 6),
    model("GenuineIntel-6-CF", "", "emr golden p-core", 8, 6),
    model("GenuineIntel-6-A[DE]", "", "gnr golden p-core", 8, 6),
    model("GenuineIntel-6-BE", "", "adn gracemont e-core", 6, 5),
    model("GenuineIntel-6-AF", "", "srf crestmont e-core", 8, 6),
    model("GenuineIntel-6-(97|9A|B7|BA|BF)", "cpu_atom", "adl-e gracemont e-core", 6, 5),
    model("GenuineIntel-6-(97|9A|B7|BA|BF)", "", "adl golden p-core", 8, 6),
    model("GenuineIntel-6-(AA|AC|B5)", "cpu_atom", "mtl-e crestmont e-core", 8, 6),
    model("GenuineIntel-6-(AA|AC|B5)", "", "mtl golden p-core", 8, 6),
    model("GenuineIntel-6-BD", "cpu_atom", "lnl-e skymont e-core", 8, 8),
    model("GenuineIntel-6-BD", "", "lnl lion p-core", 10, 8),
    model("GenuineIntel-6-C5", "cpu_lowpower", "mtl-e crestmont e-core", 8, 6),
    model("GenuineIntel-6-C[56]", "cpu_atom", "arl-e skymont e-core", 8, 8),
    model("GenuineIntel-6-C[56]", "", "arl lion p-core", 10, 8),
    model("GenuineIntel-6-(CC|D5|E5)", "cpu_atom", "ptl-e skymont e-core", 8, 8),
    model("GenuineIntel-6-(CC|D5|E5)", "", "ptl lion p-core", 10, 8),
    model("AuthenticAMD-23-[3-9A-F][0-9A-F]", "", "zen2", 6, 6),
    model("AuthenticAMD-25-[245]?[0-9A-F]", "", "zen3", 6, 6),
    model("AuthenticAMD-25-[0-9A-F]+", "", "zen4", 6, 6),
    model("AuthenticAMD-26-[12467]?[0-9A-F]", "", "zen5", 6, 8),
    model("AuthenticAMD-26-[0-9A-F]+", "", "zen6", 6, 8),
    model("0x410fd0c0", "", "n1", 6, 4),
    model("0x410fd400", "", "v1", 6, 8),
    model("0x410fd490", "", "n2", 6, 5),
    // Microsoft's Cobalt 100 is an N2 under another id.
    model("0x6d0fd490", "", "n2", 6, 5),
    model("0x410fd4f0", "", "v2", 6, 8),
    model("0x410fd8e0", "", "n3", 6, 5),
    model("0x410fd830", "", "v3", 6, 10),
    model("0x410fd840", "", "v3", 6, 10),
];

pub(crate) fn model_of(core: &Core) -> Option<&'static Model> {
    MODELS
        .iter()
        .find(|model| (model.pmu.is_empty() || model.pmu == core.pmu) && core.id.matches(model.id))
}

pub(crate) fn table(core: &Core) -> Table {
    let mut table = Table::default();
    let Some(model) = model_of(core) else {
        return table;
    };
    let (events, metrics) = match core.id.vendor() {
        Vendor::Intel => (include_str!("intel.events"), include_str!("intel.metrics")),
        Vendor::Amd => (include_str!("amd.events"), include_str!("amd.metrics")),
        Vendor::Arm => (include_str!("arm.events"), include_str!("arm.metrics")),
        Vendor::Other => return table,
    };
    for event in entries(events, model).iter().filter_map(Entry::event) {
        table.add_event(event, Keep::Earlier);
    }
    for metric in entries(metrics, model).iter().filter_map(Entry::metric) {
        table.add_metric(metric, Keep::Earlier);
    }
    table
}

/// An event or a metric, with the lines that hold for one model.
struct Entry {
    section: &'static str,
    head: &'static str,
    lines: Vec<&'static str>,
}

fn entries(text: &'static str, model: &Model) -> Vec<Entry> {
    let is_own = |tag| tag == "all" || model.tags.split(' ').any(|own| own == tag);
    let mut entries: Vec<Entry> = Vec::new();
    let mut section = "";
    for line in text.lines() {
        if let Some(name) = line.strip_prefix('[') {
            section = name.trim_end_matches(']');
        } else if let Some(line) = line.strip_prefix("  ") {
            if let Some((tags, value)) = line.split_once(": ")
                && tags.split(' ').any(is_own)
                && let Some(entry) = entries.last_mut()
            {
                entry.lines.push(value);
            }
        } else if !line.is_empty() && !line.starts_with('#') {
            entries.push(Entry {
                section,
                head: line,
                lines: Vec::new(),
            });
        }
    }
    entries
}

impl Entry {
    fn event(&self) -> Option<Event> {
        let (name, description) = self.head.split_once(" | ")?;
        let line = self.lines.first()?;
        let (line, counters) = line.split_once(" on ").unwrap_or((line, ""));
        let (terms, period) = line.split_once(" every ").unwrap_or((line, ""));
        Some(Event {
            name: name.into(),
            terms: terms.into(),
            period: period.parse().ok(),
            counters: parse_counters(counters),
            topic: self.section.into(),
            description: description.into(),
            ..Event::default()
        })
    }

    fn metric(&self) -> Option<Metric> {
        let (names, rest) = self.head.split_once(" | ")?;
        let (scale_unit, description) = rest.split_once(" | ")?;
        let (scale, unit) = split_scale_unit(scale_unit);
        let mut names = names.split(" in ").map(str::to_owned);
        let formula = self.lines.iter().find(|line| !line.starts_with("find "))?;
        let locator = self
            .lines
            .iter()
            .find_map(|line| line.strip_prefix("find "));
        Some(Metric {
            name: names.next()?,
            formula: formula.to_string(),
            groups: self
                .section
                .split_terminator(';')
                .map(str::to_owned)
                .collect(),
            pmu: None,
            scale,
            unit: unit.into(),
            description: description.into(),
            parent: names.next(),
            locator: locator.map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CpuId;
    use crate::formula::{Formula, Name};

    /// An id for each row of `MODELS`, in their order.
    const IDS: &str = "
        I-5E-3 I-55-4 I-55-7 I-7E-5 I-8C-1 I-A7-1 I-6A-6 I-8F-8 I-CF-2 I-AD-1 I-BE-0 I-AF-3 I-97-2
        I-97-2 I-AA-4 I-AA-4 I-BD-1 I-BD-1 I-C5-2 I-C6-2 I-C6-2 I-CC-2 I-CC-2 A-23-31-0 A-25-1-1
        A-25-11-1 A-26-2-1 A-26-50-0 0x413fd0c1 0x411fd401 0x410fd493 0x6d0fd490 0x410fd4f0
        0x410fd8e0 0x410fd830 0x410fd841";

    #[test]
    fn every_model_has_top_down_and_all_that_its_formulas_name() {
        let ids: Vec<&str> = IDS.split_whitespace().collect();
        assert_eq!(ids.len(), MODELS.len());
        for (id, model) in ids.into_iter().zip(MODELS) {
            let id = id.replacen("I-", "GenuineIntel-6-", 1);
            let core = Core {
                id: CpuId(match id.strip_prefix("A-") {
                    Some(rest) => format!("AuthenticAMD-{rest}"),
                    None => id,
                }),
                pmu: model.pmu.into(),
            };
            assert_eq!(model_of(&core).unwrap().tags, model.tags, "{core:?}");
            let table = table(&core);
            assert!(table.events().count() >= 24, "{core:?}");

            let is_event = |text: &str| {
                let mut words = text.split(['/', ',', ':']);
                // The kernel names the topdown- events.
                text.starts_with("topdown-")
                    || words.any(|word| !table.events_named(word).is_empty())
            };
            let levels: Vec<u32> = table
                .metrics()
                .iter()
                .filter_map(Metric::top_down_level)
                .collect();
            assert!(levels.contains(&1), "{core:?}");
            assert!(levels.contains(&2) || model.tags == "n1", "{core:?}");
            for metric in table.metrics() {
                let formula = Formula::parse(&metric.formula).unwrap();
                let bound = formula.bind(&mut |name| match name {
                    Name::Plain(name) if table.metric(name).is_none() && !is_event(name) => {
                        Err(name.clone())
                    }
                    _ => Ok(Formula::Leaf(())),
                });
                assert_eq!(bound.err(), None, "{} of {}", metric.name, model.tags);
                assert!(
                    metric.locator.as_deref().is_none_or(is_event),
                    "{metric:?} {core:?}"
                );
                assert!(
                    metric
                        .parent
                        .iter()
                        .all(|name| table.metric(name).is_some())
                );
            }
        }
    }
}
