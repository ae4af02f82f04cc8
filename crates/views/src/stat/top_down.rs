//! Top-down for people: the figures as a tree, and the line that names the bottleneck.

use std::fmt::Write as _;

use counts::{Bottleneck, Derived, Outcome, Table};

use super::numbers::Numbers;

pub(super) fn tree(numbers: &Numbers, metrics: &[Derived], table: &Table) -> String {
    let outcomes = table.derive_overall(metrics);
    let all = metrics.iter().zip(&outcomes);
    let all: Vec<(&Derived, &Outcome)> = all
        .filter_map(|(metric, outcome)| Some((metric, outcome.as_ref()?)))
        .collect();

    let mut parts = Vec::new();
    for own in all.chunk_by(|a, b| a.0.core_type == b.0.core_type) {
        let mut text = String::new();
        if let Some(core_type) = &own[0].0.core_type {
            _ = writeln!(text, " {core_type}:");
        }
        for (metric, outcome) in own {
            text += &line(numbers, metric, outcome);
        }
        parts.push(text);
    }
    parts.join("\n")
}

fn line(numbers: &Numbers, metric: &Derived, outcome: &Outcome) -> String {
    let figure = metric.figure(outcome);
    let definition = &metric.definition;
    let depth = definition.top_down_level().unwrap_or(1).clamp(1, 9) as usize - 1;
    let name = format!("{:indent$}{}", "", definition.name, indent = 2 * depth);
    let number = numbers.figure(&figure);
    match figure.caveat {
        Some(caveat) => format!("{number:>18} %  {name:<42} ({caveat})\n"),
        None => format!("{number:>18} %  {name}\n"),
    }
}

/// `target` is what follows the event in a `record` command for the same work.
pub fn bottleneck_line(bottleneck: &Bottleneck, target: &str) -> String {
    let mut shares = String::new();
    let mut whole = None;
    for share in &bottleneck.path {
        shares += match whole.replace(share.percent) {
            None => "",
            Some(whole) if share.percent > whole / 2.0 => ", mostly ",
            Some(_) => ", of which the largest part is ",
        };
        let name = &share.metric.definition.name;
        _ = write!(shares, "{name} ({:.0}%)", share.percent);
    }
    let finding = match shares.as_str() {
        _ if bottleneck.is_stall => shares,
        "" => "none in the pipeline".into(),
        _ => format!("none in the pipeline, which is {shares}"),
    };

    let event = bottleneck.locator().unwrap_or("cycles");
    let (place, event) = match bottleneck.core_type {
        Some(pmu) => {
            let (name, modifiers) = event.split_once(':').unwrap_or((event, ""));
            (format!(" on {pmu}"), format!("{pmu}/{name}/{modifiers}"))
        }
        None => (String::new(), event.to_owned()),
    };
    format!("Bottleneck{place}: {finding}. To see where: ferf record -e {event} {target}")
}
