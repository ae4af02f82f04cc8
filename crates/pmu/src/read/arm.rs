//! Arm's two formats: a list of events for each core, and the specifications of its telemetry
//! solution, which have objects of events and metrics by name.

use serde_json::Value;

use super::{Entry, Problem, parse_number, short_and_long};
use crate::table::{Event, Keep, Metric, Table};

/// Implementer and part number.
pub(super) fn part(root: &Value) -> Option<u64> {
    let number = |value: &Value| parse_number(value.as_str()?);
    if let Some(id) = number(&root["cpuid"]) {
        return Some(id);
    }
    let product = &root["product_configuration"];
    Some(number(&product["implementer"])? << 12 | number(&product["part_num"])?)
}

pub(super) fn read(root: &Value) -> Result<Table, Problem> {
    let mut table = Table::default();
    for (name, entry) in named_entries(&root["events"]) {
        // Some have a name only for the trace unit.
        let Some(code) = entry.number("code")? else {
            continue;
        };
        let (description, long_description) = description(entry);
        let event = Event {
            name: name.to_lowercase(),
            terms: format!("event={code:#x}"),
            topic: entry
                .text("component")
                .unwrap_or("core".into())
                .to_lowercase(),
            description,
            long_description,
            ..Event::default()
        };
        table.add_event(event, Keep::Earlier);
    }

    for (name, entry) in named_entries(&root["metrics"]) {
        let metric = Metric {
            formula: entry.required("formula")?,
            scale: 1.0,
            unit: entry.text("units").unwrap_or_default(),
            description: description(entry).0,
            name,
            ..Metric::default()
        };
        table.add_metric(metric, Keep::Earlier);
    }
    for (group, entry) in named_entries(&root["groups"]["metrics"]) {
        let members = entry.0.get("metrics").and_then(Value::as_array);
        for name in members.into_iter().flatten().filter_map(Value::as_str) {
            if let Some(mut metric) = table.metric(name).cloned() {
                metric.groups = vec![group.clone()];
                table.add_metric(metric, Keep::Earlier);
            }
        }
    }
    Ok(table)
}

fn named_entries(value: &Value) -> Vec<(String, Entry<'_>)> {
    let Value::Object(by_name) = value else {
        return Entry::all(value)
            .filter_map(|entry| Some((entry.text("name")?, entry)))
            .collect();
    };
    let mut entries = Vec::new();
    for (name, value) in by_name {
        let name = base::text::printable(name.as_bytes()).into_owned();
        entries.extend(value.as_object().map(|fields| (name, Entry(fields))));
    }
    entries
}

fn description(entry: Entry) -> (String, String) {
    // This marks the items of a list.
    short_and_long(
        entry
            .text("description")
            .unwrap_or_default()
            .replace("+//0", "-"),
    )
}
