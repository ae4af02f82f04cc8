//! One count with its figures, in each syntax.

use std::fmt::Write as _;
use std::time::Duration;

use base::text::printable;
use counts::{Event, Figure, Place, Row, Style, Value};

use super::labels::{JsonObject, PlaceLabel, timestamp};
use super::numbers::Numbers;

/// The width of `# 1.23  insn per cycle`, and of the space where there is no figure.
const FIGURE_WIDTH: usize = 35;

/// A row with all that is printed beside it.
pub(super) struct Line<'a> {
    pub time: Option<Duration>,
    pub row: &'a Row,
    pub event: &'a Event,
    /// `None` where no event of the table has one.
    pub cgroup: Option<&'a str>,
    pub figures: &'a [Figure],
}

impl Line<'_> {
    /// The count in the event's unit, or why there is none.
    fn value(&self) -> Result<f64, &'static str> {
        match self.row.value {
            Value::Counted(count) => Ok(count * self.event.scale.unwrap_or(1.0)),
            Value::NotCounted => Err("<not counted>"),
            Value::NotSupported => Err("<not supported>"),
        }
    }

    fn decimals(&self) -> usize {
        match self.event.scale {
            Some(scale) if scale.fract() != 0.0 => 2,
            _ => 0,
        }
    }

    /// The value as programs read it.
    fn plain_value(&self, decimals: usize) -> String {
        match self.value() {
            Ok(value) => format!("{value:.decimals$}"),
            Err(reason) => reason.into(),
        }
    }

    fn percent_running(&self) -> f64 {
        if self.row.running >= self.row.enabled {
            return 100.0;
        }
        100.0 * self.row.running as f64 / self.row.enabled as f64
    }

    pub fn text(&self, numbers: &Numbers, unit_width: usize) -> String {
        let Event { unit, name, .. } = self.event;
        let mut count = match self.value() {
            Ok(value) => {
                let value = numbers.grouped(value, self.decimals());
                format!("{value:>18} {unit:<unit_width$} {name:<32}")
            }
            Err(reason) => format!("{reason:>18} {unit:<unit_width$} {name:<25}"),
        };
        if let Some(cgroup) = self.cgroup {
            _ = write!(count, " {cgroup}");
        }

        let labels = self.text_labels();
        let first_figure = self
            .figures
            .first()
            .map(|figure| figure_text(figure, numbers));
        let mut text = format!(
            "{labels}{count}{:<FIGURE_WIDTH$}",
            first_figure.unwrap_or_default()
        );
        let indent = count.chars().count();
        for figure in self.figures.iter().skip(1) {
            let figure = figure_text(figure, numbers);
            _ = write!(text, "\n{labels}{:indent$}{figure:<FIGURE_WIDTH$}", "");
        }

        text += &numbers.spread(self.row.spread.unwrap_or(0.0));
        if self.row.running < self.row.enabled {
            _ = write!(text, "  ({}%)", numbers.plain(self.percent_running(), 2));
        }
        text
    }

    fn text_labels(&self) -> String {
        let mut text = String::new();
        if let Some(time) = self.time {
            _ = write!(text, "{} ", timestamp(time));
        }
        let Some(PlaceLabel { name, cpus, .. }) = PlaceLabel::of(self.row) else {
            return text;
        };
        _ = match &self.row.place {
            Place::Thread { tid, name } => write!(text, "{:>16}-{tid:<8} ", printable(name)),
            Place::Cache { .. } | Place::Cluster { .. } => write!(text, "{name:<16} "),
            Place::Core { .. } => write!(text, "{name:<15} "),
            Place::Die { .. } => write!(text, "{name:<12} "),
            Place::Cpu(_) => write!(text, "{name:<10} "),
            _ => write!(text, "{name:<6} "),
        };
        if let Some(cpus) = cpus {
            _ = write!(text, "{cpus:4} ");
        }
        text
    }

    /// `is_summary`: the line follows intervals, and has a word where they have the time.
    pub fn separated(&self, separator: &str, is_summary: bool) -> String {
        let mut fields = Vec::new();
        if let Some(time) = self.time {
            fields.push(timestamp(time));
        } else if is_summary {
            fields.push(format!("{:>16}", "summary"));
        }
        if let Some(label) = PlaceLabel::of(self.row) {
            fields.push(label.name);
            fields.extend(label.cpus.map(|cpus| cpus.to_string()));
        }
        let labels = fields.len();

        fields.push(self.plain_value(self.decimals()));
        fields.push(self.event.unit.clone());
        fields.push(self.event.name.clone());
        fields.extend(self.cgroup.map(str::to_owned));
        fields.extend(self.row.spread.map(|percent| format!("{percent:.2}%")));
        fields.push(self.row.running.to_string());
        fields.push(format!("{:.2}", self.percent_running()));
        if self.figures.is_empty() {
            return fields.join(separator) + separator + separator;
        }

        let mut lines = Vec::new();
        for figure in self.figures {
            let value = Numbers::default().figure(figure);
            let start = fields.join(separator);
            lines.push(format!(
                "{start}{separator}{value}{separator}{}",
                figure.unit
            ));
            // A further figure has a line of its own, with the count's fields empty.
            fields[labels..].fill(String::new());
        }
        lines.join("\n")
    }

    pub fn json(&self) -> String {
        let labels = JsonObject::labelled(self.time, self.row);
        let mut object = labels.clone();
        object.string("counter-value", &self.plain_value(6));
        object.string("unit", &self.event.unit);
        object.string("event", &self.event.name);
        if let Some(cgroup) = self.cgroup {
            object.string("cgroup", cgroup);
        }
        if let Some(percent) = self.row.spread {
            object.number("variance", format!("{percent:.2}"));
        }
        object.number("event-runtime", self.row.running);
        object.number("pcnt-running", format!("{:.2}", self.percent_running()));

        let mut text = finish_with_figure(object, self.figures.first());
        for figure in self.figures.iter().skip(1) {
            text += "\n";
            text += &finish_with_figure(labels.clone(), Some(figure));
        }
        text
    }
}

fn figure_text(figure: &Figure, numbers: &Numbers) -> String {
    let number = numbers.figure(figure);
    let unit = &figure.unit;
    match figure.style {
        Style::Rate | Style::Metric { .. } => match &figure.caveat {
            Some(caveat) => format!(" # {number:>8} {unit} ({caveat})"),
            None => format!(" # {number:>8} {unit}"),
        },
        Style::Ratio => format!(" # {number:>7}  {unit}"),
        Style::Percent => format!(" # {number:>7}% {unit}"),
        Style::FinePercent => format!(" # {number:>8} % {unit}"),
    }
}

fn finish_with_figure(mut object: JsonObject, figure: Option<&Figure>) -> String {
    let value = figure.map_or(0.0, |figure| figure.value);
    if value.is_nan() {
        object.number("metric-value", "null");
    } else {
        object.number("metric-value", format!("{value:.6}"));
    }
    object.string("metric-unit", figure.map_or("", |figure| &figure.unit));
    if let Some(caveat) = figure.and_then(|figure| figure.caveat.as_ref()) {
        object.string("metric-caveat", caveat);
    }
    object.finish()
}
