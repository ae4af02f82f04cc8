//! What `list` shows of vendors' events and of metrics.

use std::collections::BTreeMap;
use std::io::{self, Write};

use record::event::{Catalog, VendorEvent};
use serde_json::{Value, json};

/// How much is said about each.
#[derive(Clone, Copy)]
pub struct Detail {
    pub description: bool,
    pub long_description: bool,
    /// The encoding, or the formula.
    pub definition: bool,
}

/// A metric, on one type of core.
pub struct ListedMetric<'a> {
    pub metric: pmu::Metric,
    /// `None` unless the CPU is a hybrid.
    core_type: Option<&'a str>,
}

pub fn metrics(catalog: &Catalog) -> Vec<ListedMetric<'_>> {
    let mut all = Vec::new();
    let tables = catalog.core_tables();
    for table in tables {
        let core_type = (tables.len() > 1).then_some(table.core.pmu.as_str());
        let own = table.loaded.table.metrics().iter().cloned();
        all.extend(own.map(|metric| ListedMetric { metric, core_type }));
    }
    for figure in counts::Metric::all() {
        let metric = pmu::Metric {
            name: figure.name.into(),
            formula: figure.formula.into(),
            scale: 1.0,
            description: figure.description(),
            ..pmu::Metric::default()
        };
        all.push(ListedMetric {
            metric,
            core_type: None,
        });
    }
    all.sort_by_cached_key(|listed| listed.metric.name.to_lowercase());
    all
}

fn encoding(VendorEvent { event, pmu }: &VendorEvent) -> String {
    match event.period {
        Some(period) => format!("{pmu}/{},period={period}/", event.terms),
        None => format!("{pmu}/{}/", event.terms),
    }
}

/// With the members that perf has, but for empty ones.
fn without_empty_members(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && *value != "");
    }
    object
}

pub fn event_json(listed: &VendorEvent) -> Value {
    let event = listed.event;
    without_empty_members(json!({
        "EventName": event.name,
        "EventType": "Kernel PMU event",
        "Unit": listed.pmu,
        "Topic": event.topic,
        "BriefDescription": event.description,
        "PublicDescription": event.long_description,
        "Deprecated": event.is_deprecated.then_some("1"),
        "Encoding": encoding(listed),
    }))
}

/// An array of these is a file for `--metrics-file`.
pub fn metric_json(ListedMetric { metric, core_type }: &ListedMetric) -> Value {
    without_empty_members(json!({
        "MetricName": metric.name,
        "MetricGroup": metric.groups.join(";"),
        "MetricExpr": metric.formula,
        "ScaleUnit": format!("{}{}", metric.scale, metric.unit),
        "BriefDescription": metric.description,
        "Unit": core_type,
    }))
}

/// Under their topics.
pub fn print_events(out: &mut dyn Write, events: &[VendorEvent], detail: Detail) -> io::Result<()> {
    let mut topics: BTreeMap<&str, Vec<&VendorEvent>> = BTreeMap::new();
    for listed in events {
        topics.entry(&listed.event.topic).or_default().push(listed);
    }
    for (topic, mut events) in topics {
        events.sort_by_key(|listed| &listed.event.name);
        writeln!(out, "\n{topic}:")?;
        for listed in events {
            let event = listed.event;
            writeln!(out, "  {}", event.name)?;
            let mut text = &event.description;
            if detail.long_description && !event.long_description.is_empty() {
                text = &event.long_description;
            }
            if detail.description {
                print_description(out, text, Some(listed.pmu))?;
            }
            if detail.definition {
                writeln!(out, "        {}", encoding(listed))?;
            }
        }
    }
    Ok(())
}

fn print_description(out: &mut dyn Write, text: &str, pmu: Option<&str>) -> io::Result<()> {
    let unit = pmu.map(|pmu| format!("Unit: {pmu}")).unwrap_or_default();
    let mut parts = vec![text.trim_end_matches('.'), &unit];
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() {
        return Ok(());
    }
    writeln!(out, "       [{}]", parts.join(". "))
}

pub fn print_metrics<'a>(
    out: &mut dyn Write,
    heading: &str,
    metrics: impl IntoIterator<Item = &'a ListedMetric<'a>>,
    detail: Detail,
) -> io::Result<()> {
    writeln!(out, "\n{heading}:")?;
    for ListedMetric { metric, core_type } in metrics {
        writeln!(out, "  {}", metric.name)?;
        if detail.description {
            print_description(out, &metric.description, *core_type)?;
        }
        if detail.definition {
            writeln!(out, "       [{}]", metric.formula)?;
        }
    }
    Ok(())
}

pub fn by_group<'a>(
    metrics: &'a [ListedMetric<'a>],
) -> BTreeMap<&'a str, Vec<&'a ListedMetric<'a>>> {
    let mut groups: BTreeMap<&str, Vec<&ListedMetric>> = BTreeMap::new();
    for listed in metrics {
        for group in &listed.metric.groups {
            groups.entry(group).or_default().push(listed);
        }
    }
    groups
}
