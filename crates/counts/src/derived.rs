//! Metrics from tables, whose events were chosen for them.

use std::fmt;

use hashbrown::HashMap;
use pmu::formula::Formula;

use crate::{Figure, Place, Row, Style, Table, Value};

/// A metric whose names are resolved.
#[derive(Clone, Debug)]
pub struct Derived {
    pub definition: pmu::Metric,
    /// On a hybrid CPU, the PMU whose events it uses.
    pub core_type: Option<String>,
    pub formula: Formula<Operand>,
    /// The tag of the event in whose row it stands.
    pub anchor: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// The sum of the events with this tag, before their `scale`.
    Count(usize),
    /// How many counters that sums up.
    Counters(usize),
    Seconds,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// In the metric's unit.
    pub value: Result<f64, Gap>,
    /// The least share of the time for which one of its events had a counter.
    pub coverage: f64,
}

/// Why a metric has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    NotSupported(String),
    NotCounted(String),
    DivisionByZero,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Gap::NotSupported(event) => write!(f, "{event} is not supported"),
            Gap::NotCounted(event) => write!(f, "{event} was not counted"),
            Gap::DivisionByZero => f.write_str("its formula divides by zero"),
        }
    }
}

impl Outcome {
    /// Counters start and stop a little apart even where none is shared.
    pub fn is_estimate(&self) -> bool {
        self.value.is_ok() && self.coverage < 0.995
    }
}

impl Derived {
    /// The name, with the core type where there are several.
    pub fn label(&self) -> String {
        match &self.core_type {
            Some(pmu) => format!("{} ({pmu})", self.definition.name),
            None => self.definition.name.clone(),
        }
    }

    /// As in perf, the unit and then the name.
    pub fn heading(&self) -> String {
        match self.definition.unit.as_str() {
            "" => self.label(),
            unit => format!("{unit}  {}", self.label()),
        }
    }

    pub fn figure(&self, outcome: &Outcome) -> Figure {
        let value = outcome.value.clone().unwrap_or(f64::NAN);
        let unit = &self.definition.unit;
        let decimals = match value.abs() {
            _ if unit.starts_with('%') || unit.starts_with("percent") => 1,
            small if small > 0.0 && small < 0.1 => 2 + (-small.log10()).min(6.0) as usize,
            _ => 2,
        };
        // Shares are differences of counts, and none is shown as -0.0.
        let is_zero = value.abs() < 0.5 * 0.1_f64.powi(decimals as i32);
        let value = if is_zero { 0.0 } else { value };
        let caveat = match &outcome.value {
            Err(gap) => Some(gap.to_string()),
            Ok(_) if outcome.is_estimate() => {
                Some(format!("from {:.0}% of the time", 100.0 * outcome.coverage))
            }
            Ok(_) => None,
        };
        Figure {
            value,
            style: Style::Metric { decimals },
            unit: self.heading().into(),
            caveat,
        }
    }
}

/// The rows of one tag.
#[derive(Default)]
struct Sum {
    value: Option<f64>,
    counters: usize,
    enabled: u64,
    running: u64,
    /// The event of a row, and whether that is not supported.
    event: usize,
    is_unsupported: bool,
    /// A row was on and never had a counter, so the others are not the whole.
    is_starved: bool,
}

impl Sum {
    fn add(&mut self, row: &Row) {
        if let Some(value) = row.counted() {
            *self.value.get_or_insert(0.0) += value;
        }
        self.counters += row.cpus;
        self.enabled = self.enabled.saturating_add(row.enabled);
        self.running = self.running.saturating_add(row.running);
        self.event = row.event;
        self.is_unsupported |= row.value == Value::NotSupported;
        self.is_starved |= row.value == Value::NotCounted && row.enabled > 0;
    }
}

/// By tag.
type Sums = HashMap<usize, Sum>;

impl Table {
    /// For each row, the metrics that stand in it, as indexes into `metrics`.
    pub fn derive(&self, metrics: &[Derived]) -> Vec<Vec<(usize, Outcome)>> {
        let mut all = vec![Vec::new(); self.rows.len()];
        let mut sums: HashMap<(&Place, Option<&str>), Sums> = HashMap::new();
        let mut first_rows = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            let event = &self.events[row.event];
            let Some(tag) = event.tag else {
                continue;
            };
            let key = (&row.place, event.cgroup.as_deref());
            let by_tag = sums.entry(key).or_default();
            if !by_tag.contains_key(&tag) {
                first_rows.push((index, key, tag));
            }
            by_tag.entry(tag).or_default().add(row);
        }
        for (row, key, tag) in first_rows {
            for (index, metric) in metrics.iter().enumerate() {
                if metric.anchor == tag {
                    all[row].push((index, self.evaluate(metric, &sums[&key])));
                }
            }
        }
        all
    }

    /// Each metric over all rows together. `None` for one whose events were left out.
    pub fn derive_overall(&self, metrics: &[Derived]) -> Vec<Option<Outcome>> {
        let mut sums = Sums::new();
        for row in &self.rows {
            if let Some(tag) = self.events[row.event].tag {
                sums.entry(tag).or_default().add(row);
            }
        }
        let outcome = |metric: &Derived| {
            sums.get(&metric.anchor)?;
            Some(self.evaluate(metric, &sums))
        };
        metrics.iter().map(outcome).collect()
    }

    fn evaluate(&self, metric: &Derived, sums: &Sums) -> Outcome {
        let mut gap = None;
        let mut coverage: f64 = 1.0;
        let value = metric.formula.evaluate(&mut |&operand| {
            let (Operand::Count(tag) | Operand::Counters(tag)) = operand else {
                return self.elapsed.as_secs_f64();
            };
            match self.usable_sum(tag, sums) {
                Ok(sum) if operand == Operand::Counters(tag) => sum.counters as f64,
                Ok(sum) => {
                    coverage = coverage.min(sum.running as f64 / sum.enabled as f64);
                    sum.value.unwrap_or(f64::NAN)
                }
                Err(found) => {
                    gap.get_or_insert(found);
                    f64::NAN
                }
            }
        });
        let value = value * metric.definition.scale;
        Outcome {
            value: if value.is_finite() {
                Ok(value)
            } else {
                Err(gap.unwrap_or(Gap::DivisionByZero))
            },
            coverage,
        }
    }

    fn usable_sum<'a>(&self, tag: usize, sums: &'a Sums) -> Result<&'a Sum, Gap> {
        let Some(sum) = sums.get(&tag) else {
            let event = self.events.iter().find(|event| event.tag == Some(tag));
            let name = event.map_or("an event", |event| &event.name);
            return Err(Gap::NotCounted(name.into()));
        };
        let name = &self.events[sum.event].name;
        if sum.is_unsupported {
            return Err(Gap::NotSupported(name.clone()));
        }
        if sum.value.is_none() || sum.is_starved {
            return Err(Gap::NotCounted(name.clone()));
        }
        Ok(sum)
    }
}
