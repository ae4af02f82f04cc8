//! perf's format: an array in which events and metrics may be mixed.

use serde_json::Value;

use super::{Entry, Problem, Standard, event};
use crate::table::{Keep, Metric, Table, split_scale_unit};

pub(super) fn read(root: &Value, topic: &str, standard: &Standard) -> Result<Table, Problem> {
    let mut table = Table::default();
    for entry in Entry::all(root) {
        let Some(name) = entry.text("ArchStdEvent") else {
            add(&mut table, entry, topic)?;
            continue;
        };
        let common = standard.0.get(&name.to_lowercase());
        let mut fields = common.ok_or_else(|| entry.invalid("ArchStdEvent"))?.clone();
        fields.extend(entry.0.clone());
        add(&mut table, Entry(&fields), topic)?;
    }
    Ok(table)
}

fn add(table: &mut Table, entry: Entry, topic: &str) -> Result<(), Problem> {
    if entry
        .text("MetricName")
        .or_else(|| entry.text("MetricExpr"))
        .is_some()
    {
        table.add_metric(metric(entry)?, Keep::Later);
    } else if entry.text("EventName").is_some()
        && let Some(event) = event::read(entry, topic)?
    {
        table.add_event(event, Keep::Later);
    }
    Ok(())
}

fn metric(entry: Entry) -> Result<Metric, Problem> {
    let scale_unit = entry.text("ScaleUnit").unwrap_or_default();
    let (scale, unit) = split_scale_unit(&scale_unit);
    let groups = entry.words("MetricGroup");
    // The parts of `tma_retiring` are in `tma_retiring_group`; `tma_L2_group` is a level.
    let mut parents = groups
        .iter()
        .filter_map(|group| group.strip_suffix("_group"));
    let parent = parents.find(|name| !name.starts_with("tma_L"));
    Ok(Metric {
        name: entry.required("MetricName")?,
        formula: entry.required("MetricExpr")?,
        pmu: entry.text("Unit"),
        scale,
        unit: unit.into(),
        description: entry.text("BriefDescription").unwrap_or_default(),
        parent: parent.map(str::to_owned),
        locator: None,
        groups,
    })
}
