//! Counters summed into rows, and rows averaged over runs.

use std::time::Duration;

use bstr::BString;
use hashbrown::HashMap;
use perfdata::EventAttr;

/// An event as it was counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub name: String,
    pub attr: EventAttr,
    pub cgroup: Option<String>,
    /// ferf measured it itself, as it does `duration_time`.
    pub is_tool: bool,
    pub unit: String,
    /// What turns a count into `unit`.
    pub scale: Option<f64>,
    /// By this, metrics refer to it. The same event of several uncore units has one tag.
    pub tag: Option<usize>,
}

/// What one row sums up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    Whole,
    Cpu,
    Core,
    /// Of this level, or the last.
    Cache(Option<u32>),
    Cluster,
    Die,
    Socket,
    Node,
    Thread,
}

impl Aggregation {
    /// Puts rows that are in the order of events and places into the order in which they are shown.
    pub fn sort(self, rows: &mut [Row]) {
        let size = |row: &Row| row.counted().unwrap_or(-1.0);
        match self {
            Aggregation::Whole | Aggregation::Cpu => {}
            Aggregation::Thread => {
                rows.sort_by(|a, b| a.event.cmp(&b.event).then(size(b).total_cmp(&size(a))));
            }
            _ => rows.sort_by(|a, b| a.place.cmp(&b.place)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Whole,
    Cpu(u32),
    Core {
        socket: u32,
        die: u32,
        core: u32,
    },
    Cache {
        socket: u32,
        die: u32,
        level: u32,
        id: u32,
    },
    Cluster {
        socket: u32,
        die: u32,
        cluster: u32,
    },
    Die {
        socket: u32,
        die: u32,
    },
    Socket(u32),
    Node(u32),
    Thread {
        tid: i32,
        name: BString,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// The machine lacks the event.
    NotSupported,
    /// The event never had a counter, or its tasks never ran.
    NotCounted,
    /// Before the event's `scale`.
    Counted(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// An index into the table's events.
    pub event: usize,
    pub place: Place,
    /// How many CPUs it sums up.
    pub cpus: usize,
    pub value: Value,
    /// Nanoseconds for which the event was on, and for which it had a counter.
    pub enabled: u64,
    pub running: u64,
    /// For a mean of several runs, its standard error in percent.
    pub spread: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub events: Vec<Event>,
    pub rows: Vec<Row>,
    pub elapsed: Duration,
}

/// What one counter holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Count {
    pub fn since(self, earlier: Count) -> Count {
        Count {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

impl Row {
    /// A row to which nothing has been added.
    pub fn new(event: usize, place: Place) -> Row {
        Row {
            event,
            place,
            cpus: 0,
            value: Value::NotCounted,
            enabled: 0,
            running: 0,
            spread: None,
        }
    }

    /// Each counter is scaled on its own, since each had its own share of the time.
    pub fn add(&mut self, count: Count, scale: bool) {
        self.enabled = self.enabled.saturating_add(count.enabled);
        self.running = self.running.saturating_add(count.running);
        if count.running > 0 {
            let factor = if scale {
                (count.enabled as f64 / count.running as f64).max(1.0)
            } else {
                1.0
            };
            self.value =
                Value::Counted(self.counted().unwrap_or(0.0) + count.value as f64 * factor);
        }
    }

    pub fn counted(&self) -> Option<f64> {
        if let Value::Counted(value) = self.value {
            Some(value)
        } else {
            None
        }
    }
}

/// A mean and its standard error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub mean: f64,
    pub error: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Spread {
        let count = values.len().max(1) as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>()
            / (count - 1.0).max(1.0);
        Spread {
            mean,
            error: (variance / count).sqrt(),
        }
    }

    pub fn percent(self) -> f64 {
        if self.mean > 0.0 {
            100.0 * self.error / self.mean
        } else {
            0.0
        }
    }
}

impl Table {
    /// Each row's mean over the runs in which it was counted. `None` for no runs.
    pub fn mean_of(runs: &[Table]) -> Option<Table> {
        let mut rows: HashMap<(usize, Place), Vec<&Row>> = HashMap::new();
        for row in runs.iter().flat_map(|run| &run.rows) {
            rows.entry((row.event, row.place.clone()))
                .or_default()
                .push(row);
        }

        let mut mean = runs.last()?.clone();
        mean.elapsed = runs.iter().map(|run| run.elapsed).sum::<Duration>() / runs.len() as u32;
        for row in &mut mean.rows {
            let same = &rows[&(row.event, row.place.clone())];
            let values: Vec<f64> = same.iter().filter_map(|row| row.counted()).collect();
            let spread = Spread::of(&values);
            row.enabled = same.iter().map(|row| row.enabled).sum::<u64>() / same.len() as u64;
            row.running = same.iter().map(|row| row.running).sum::<u64>() / same.len() as u64;
            if !values.is_empty() {
                row.value = Value::Counted(spread.mean);
            }
            row.spread = Some(spread.percent());
        }
        Some(mean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(counts: &[(u64, u64, u64)], scale: bool) -> Row {
        let mut row = Row::new(0, Place::Whole);
        for &(value, enabled, running) in counts {
            row.add(
                Count {
                    value,
                    enabled,
                    running,
                },
                scale,
            );
        }
        row
    }

    #[test]
    fn multiplexed_counters_are_scaled_one_by_one() {
        let counts = [(100, 1000, 250), (7, 1000, 1000), (0, 1000, 0)];
        assert_eq!(sum(&counts, true).value, Value::Counted(407.0));
        assert_eq!(sum(&counts, false).value, Value::Counted(107.0));
        assert_eq!(
            (sum(&counts, true).running, sum(&counts, true).enabled),
            (1250, 3000)
        );
        assert_eq!(sum(&[(0, 1000, 0)], true).value, Value::NotCounted);
    }

    #[test]
    fn runs_give_a_mean_and_its_standard_error() {
        let run = |value| Table {
            events: vec![],
            rows: vec![sum(&[(value, 1, 1)], true)],
            elapsed: Duration::from_secs(value),
        };
        let mean = Table::mean_of(&[run(8), run(12)]).unwrap();
        assert_eq!(
            (
                mean.rows[0].value,
                mean.rows[0].spread,
                mean.elapsed.as_secs()
            ),
            (Value::Counted(10.0), Some(20.0), 10)
        );
        assert_eq!(Table::mean_of(&[run(0)]).unwrap().rows[0].spread, Some(0.0));
    }
}
