//! `--metric-only`: a line for each place, with the figures as its columns.

use std::collections::BTreeMap;
use std::time::Duration;

use record::counting::{Figure, Metric, Place, Row, Table};

use super::layout::{Printer, Syntax, decimals, describe, json_labels, json_string, timestamp};

const NARROWEST: usize = 18;

pub fn rows(
    printer: &Printer,
    asked: &[&'static Metric],
    table: &Table,
    time: Option<Duration>,
) -> String {
    let columns = columns(asked, table);
    let mut places: BTreeMap<&Place, (&Row, Vec<Option<Figure>>)> = BTreeMap::new();
    for (row, figures) in table.rows.iter().zip(table.figures()) {
        let (_, line) = places
            .entry(&row.place)
            .or_insert_with(|| (row, vec![None; table.events.len()]));
        line[row.event] = figures.first().map(|figure| figure.without_prefix());
    }
    let mut text = String::new();
    for (row, figures) in places.values() {
        let number = |figure: Figure| printer.numbers.plain(figure.value, decimals(figure.style));
        let cells = columns
            .iter()
            .map(|(event, name)| (name.as_str(), figures[*event].map(number)));
        if printer.syntax == Syntax::Json {
            let cells =
                cells.map(|(name, value)| (name, json_string(value.as_deref().unwrap_or("none"))));
            let members = json_labels(time, row)
                .into_iter()
                .map(|(key, value)| (key as &str, value))
                .chain(cells);
            let members: Vec<_> = members
                .map(|(key, value)| format!("{} : {value}", json_string(key)))
                .collect();
            text += &format!("{{{}}}\n", members.join(", "));
            continue;
        }
        let summary = (printer.intervals > 0).then(|| "summary".to_owned());
        let mut fields = Vec::from_iter(time.map(timestamp).or(summary).map(|time| ("time", time)));
        if let Some((key, name, has_cpus)) = describe(&row.place) {
            fields.push((key, name));
            fields.extend(has_cpus.then(|| ("cpus", row.cpus.to_string())));
        }
        fields.extend(cells.map(|(name, value)| (name, value.unwrap_or_default())));
        let field = |name: &str, value: &str| match &printer.syntax {
            Syntax::Separated(separator) => format!("{value}{separator}"),
            _ => format!(" {value:>0$}", name.len().max(NARROWEST)),
        };
        if text.is_empty()
            && (time.is_none() && printer.syntax == Syntax::Text || printer.wants_heading())
        {
            text.extend(
                fields
                    .iter()
                    .map(|(name, _)| field(name, name))
                    .chain(["\n".into()]),
            );
        }
        text.extend(
            fields
                .iter()
                .map(|(name, value)| field(name, value))
                .chain(["\n".into()]),
        );
    }
    text
}

/// Each with its event. They follow from the events alone, so that every interval has the same ones.
fn columns(asked: &[&'static Metric], table: &Table) -> Vec<(usize, String)> {
    let column = |(index, event): (usize, &record::event::Event)| {
        let metric = Metric::of_event(&event.name)
            .filter(|metric| asked.is_empty() || asked.contains(metric))?;
        let is_plain = !event.name.contains([':', '/']);
        let words = [
            Some(metric.name),
            (!is_plain).then_some(&*event.name),
            event.cgroup.as_deref(),
        ];
        Some((
            index,
            words.into_iter().flatten().collect::<Vec<_>>().join(" "),
        ))
    };
    table.events.iter().enumerate().filter_map(column).collect()
}
