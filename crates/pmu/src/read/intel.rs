//! Intel's format. Its metrics are rewritten into perf's syntax and given perf's names.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde_json::Value;

use super::{Entry, Problem, event, short_and_long};
use crate::table::{Keep, Metric, Table};

/// A word of a formula, and `[0]` where it means only the first of several uncore units.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([\w.#]+)(\[0\])?").expect("the pattern is valid"));

pub(super) fn read(root: &Value) -> Result<Table, Problem> {
    let mut table = Table::default();
    for entry in Entry::all(&root["Events"]) {
        let topic = match entry.text("Unit") {
            Some(unit) => format!("uncore {}", unit.to_lowercase()),
            None => "core".into(),
        };
        if let Some(event) = event::read(entry, &topic)? {
            table.add_event(event, Keep::Earlier);
        }
    }
    for entry in Entry::all(&root["Metrics"]) {
        table.add_metric(metric(entry)?, Keep::Earlier);
    }
    Ok(table)
}

fn metric(entry: Entry) -> Result<Metric, Problem> {
    let mut name = entry.required("MetricName")?;
    let mut groups = entry.words("MetricGroup");
    let parent = entry
        .text("ParentCategory")
        .map(|name| top_down_name(&name));
    let is_top_down = entry.text("Category").as_deref() == Some("TMA");
    if is_top_down {
        name = top_down_name(&name);
    }
    if let Some(parent) = &parent {
        groups.push(format!("{parent}_group"));
    }
    let is_root = matches!(
        name.as_str(),
        "tma_frontend_bound" | "tma_bad_speculation" | "tma_backend_bound" | "tma_retiring"
    );
    if (is_root || parent.is_some())
        && let Some(level) = entry.number("Level")?
    {
        groups.push(format!("TopdownL{level}"));
    }

    let mut formula = formula(entry, is_top_down)?;
    let mut unit = entry.text("UnitOfMeasure").unwrap_or_default();
    let mut scale = 1.0;
    // In perf's formulas, which may refer to this one, a share is a fraction.
    if unit == "percent" {
        formula = format!("({formula}) / 100");
        unit = "%".into();
        scale = 100.0;
    }
    let mut locators = entry.words("LocateWith").into_iter();
    let locator = locators.find(|name| !name.contains(['#', ':']));
    Ok(Metric {
        name,
        formula,
        groups,
        pmu: None,
        scale,
        unit,
        description: short_and_long(entry.text("BriefDescription").unwrap_or_default()).0,
        parent,
        locator: locator.map(|name| format!("{}:P", name.to_lowercase().trim_end_matches("_ps"))),
    })
}

fn top_down_name(name: &str) -> String {
    format!("tma_{}", name.to_lowercase())
}

/// With events and constants in place of their aliases.
fn formula(entry: Entry, is_top_down: bool) -> Result<String, Problem> {
    let mut aliases = std::collections::HashMap::new();
    aliases.insert(
        "DURATIONTIMEINSECONDS".to_owned(),
        "duration_time".to_owned(),
    );
    for event in entry.list("Events") {
        aliases.insert(
            event.required("Alias")?,
            event_text(&event.required("Name")?),
        );
    }
    for constant in entry.list("Constants") {
        let text = constant_text(&constant.required("Name")?, is_top_down);
        aliases.insert(constant.required("Alias")?, text);
    }

    let formula = entry.required("Formula")?;
    // Each word may grow to the length of the longest alias.
    let longest = aliases.values().map(String::len).max().unwrap_or(0);
    if longest > 500 || formula.len() > 50_000 {
        return Err(entry.invalid("Formula"));
    }
    let replaced = WORD.replace_all(&formula, |word: &Captures| match aliases.get(&word[1]) {
        Some(event) if word.get(2).is_some() => of_one_unit(event),
        Some(text) => text.clone(),
        None => word[0].to_owned(),
    });
    Ok(replaced.into_owned())
}

/// The mean of the units stands for any one of them.
fn of_one_unit(event: &str) -> String {
    format!("({event} / source_count({event}))")
}

/// From `NAME:c1:SUP` to `NAME@cmask=1@k`. An unknown suffix becomes a term that no PMU has, so that
/// the metric is refused when it is used.
fn event_text(text: &str) -> String {
    let mut parts = text.split(':');
    let name = match parts.next().unwrap_or_default() {
        "TSC" => "msr@tsc@",
        "PERF_METRICS.RETIRING" => r"topdown\-retiring",
        "PERF_METRICS.BAD_SPECULATION" => r"topdown\-bad\-spec",
        "PERF_METRICS.FRONTEND_BOUND" => r"topdown\-fe\-bound",
        "PERF_METRICS.BACKEND_BOUND" => r"topdown\-be\-bound",
        "PERF_METRICS.HEAVY_OPERATIONS" => r"topdown\-heavy\-ops",
        "PERF_METRICS.BRANCH_MISPREDICTS" => r"topdown\-br\-mispredict",
        "PERF_METRICS.FETCH_LATENCY" => r"topdown\-fetch\-lat",
        "PERF_METRICS.MEMORY_BOUND" => r"topdown\-mem\-bound",
        "FREERUN_PKG_ENERGY_STATUS" | "FREERUN_DRAM_ENERGY_STATUS" => "#energy_status",
        name => name,
    };

    let mut terms = Vec::new();
    let mut modifier = "";
    let mut is_one_unit = false;
    for suffix in parts {
        match suffix.to_lowercase().as_str() {
            "sup" => modifier = "k",
            "user" => modifier = "u",
            "one_unit" => is_one_unit = true,
            "perf_metrics" => {}
            other => terms.push(term(other)),
        }
    }
    let event = match (terms.is_empty(), modifier) {
        (true, "") => name.to_owned(),
        (true, _) => format!("{name}:{modifier}"),
        (false, _) => format!("{name}@{}@{modifier}", terms.join(",")),
    };
    if is_one_unit {
        of_one_unit(&event)
    } else {
        event
    }
}

fn term(suffix: &str) -> String {
    let names = [
        ("ocr_msr_val=", "offcore_rsp"),
        ("opc=", "filter_opc"),
        ("tid=", "filter_tid"),
        ("eq", "eq"),
        ("c", "cmask"),
        ("e", "edge"),
        ("i", "inv"),
        ("u", "umask"),
    ];
    for (prefix, name) in names {
        if let Some(value) = suffix.strip_prefix(prefix).and_then(super::parse_number) {
            return format!("{name}={value:#x}");
        }
    }
    suffix.to_owned()
}

fn constant_text(name: &str, is_top_down: bool) -> String {
    let text = match name {
        // The top-down metrics mean the ticks of the whole run by it.
        "SYSTEM_TSC_FREQ" if is_top_down => "msr@tsc@",
        "HYPERTHREADING_ON" => "#smt_on",
        "THREADS_PER_CORE" => "(#num_cpus_online / #num_cores)",
        "CORES_PER_SOCKET" => "(#num_cores / #num_packages)",
        "SOCKET_COUNT" => "#num_packages",
        "CHAS_PER_SOCKET" => "source_count(UNC_CHA_CLOCKTICKS)",
        "DURATIONTIMEINMILLISECONDS" => "(1000 * duration_time)",
        "system.sockets[0].cpus.count * system.socket_count" => "#num_cpus_online",
        _ if name.parse::<f64>().is_ok() => name,
        _ => return format!("#{name}"),
    };
    text.into()
}
