//! Counters summed into rows, and rows averaged over runs.

use std::collections::BTreeMap;
use std::time::Duration;

use bstr::BString;
use hashbrown::HashMap;
use sys::sysfs::{CpuPlace, Sysfs};
use sys::workload::Ended;

use super::Counting;
use crate::event::{Event, Tool};
use crate::open::{self, OpenEvent};

/// What one row sums up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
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
    /// As they were opened.
    pub events: Vec<Event>,
    pub rows: Vec<Row>,
    pub elapsed: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Count {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Count {
    fn since(self, earlier: Count) -> Count {
        Count {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

impl Row {
    /// Each counter is scaled on its own, since each had its own share of the time.
    fn add(&mut self, count: Count, scale: bool) {
        (self.enabled, self.running) = (self.enabled + count.enabled, self.running + count.running);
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

/// Which row each counter belongs to.
pub(super) struct Layout {
    places: HashMap<open::Place, Place>,
    grain: Grain,
    scale: bool,
    omit_idle: bool,
}

impl Layout {
    /// Threads are named now, since they may be gone at the end.
    pub fn new(opened: &[OpenEvent], counting: &Counting, omit_idle: bool) -> Layout {
        let sysfs = Sysfs::local();
        let place_of = |place: open::Place| match (counting.grain, place.cpu, place.thread) {
            (Grain::Thread, _, Some(thread)) => Place::Thread {
                tid: thread.tid,
                name: sys::procfs::thread_name(thread.tid).unwrap_or_default(),
            },
            (Grain::Whole | Grain::Thread, ..) | (_, None, _) => Place::Whole,
            (Grain::Cpu, Some(cpu), _) => Place::Cpu(cpu),
            (grain, Some(cpu), _) => match (grain, sysfs.cpu_place(cpu)) {
                (
                    Grain::Core,
                    CpuPlace {
                        socket, die, core, ..
                    },
                ) => Place::Core { socket, die, core },
                (Grain::Cache(level), CpuPlace { socket, die, .. }) => {
                    let (level, id) = sysfs.cache_of(cpu, level).unwrap_or_default();
                    Place::Cache {
                        socket,
                        die,
                        level,
                        id,
                    }
                }
                (
                    Grain::Cluster,
                    CpuPlace {
                        socket,
                        die,
                        cluster,
                        ..
                    },
                ) => Place::Cluster {
                    socket,
                    die,
                    cluster,
                },
                (Grain::Die, CpuPlace { socket, die, .. }) => Place::Die { socket, die },
                (Grain::Socket, place) => Place::Socket(place.socket),
                (_, place) => Place::Node(place.node),
            },
        };
        let mut places = HashMap::new();
        for &place in opened.iter().flat_map(|open| &open.places) {
            places.entry(place).or_insert_with(|| place_of(place));
        }
        Layout {
            places,
            grain: counting.grain,
            scale: counting.scale,
            omit_idle,
        }
    }

    /// For the workload, which does not have its name yet.
    pub fn rename(&mut self, thread: i32, to: &[u8]) {
        for place in self
            .places
            .values_mut()
            .filter(|place| matches!(place, Place::Thread { tid, .. } if *tid == thread))
        {
            *place = Place::Thread {
                tid: thread,
                name: to.into(),
            };
        }
    }

    pub fn table(
        &self,
        opened: &[OpenEvent],
        counts: &[Vec<Count>],
        earlier: Option<&[Vec<Count>]>,
        elapsed: Duration,
        workload: Option<Ended>,
    ) -> Table {
        let mut all = Vec::new();
        for (event, open) in opened.iter().enumerate() {
            let value = if open.counters.is_empty() && open.event.tool.is_none() {
                Value::NotSupported
            } else {
                Value::NotCounted
            };
            let mut rows: BTreeMap<&Place, Row> = BTreeMap::new();
            // What ferf measures itself is one number, not one for each CPU.
            let places = if open.event.tool.is_some() {
                &open.places[..open.places.len().min(1)]
            } else {
                &open.places
            };
            for place in places.iter().map(|place| &self.places[place]) {
                let empty = || Row {
                    event,
                    place: place.clone(),
                    cpus: 0,
                    value,
                    enabled: 0,
                    running: 0,
                    spread: None,
                };
                rows.entry(place).or_insert_with(empty).cpus += 1;
            }
            for (index, counter) in open.counters.iter().enumerate() {
                let count = counts[event][index]
                    .since(earlier.map_or(Count::default(), |earlier| earlier[event][index]));
                rows.entry(&self.places[&counter.place])
                    .and_modify(|row| row.add(count, self.scale));
            }
            let measured = open.event.tool.and_then(|tool| match tool {
                Tool::Duration => Some(elapsed),
                Tool::UserTime => Some(workload?.user_time),
                Tool::SystemTime => Some(workload?.system_time),
            });
            if let (Some(time), Some(row)) = (measured, rows.values_mut().next()) {
                let whole = elapsed.as_nanos() as u64;
                row.add(
                    Count {
                        value: time.as_nanos() as u64,
                        enabled: whole,
                        running: whole,
                    },
                    false,
                );
            }
            let is_idle =
                |row: &Row| row.value != Value::NotSupported && row.counted().unwrap_or(0.0) == 0.0;
            let start = all.len();
            all.extend(
                rows.into_values()
                    .filter(|row| !(self.omit_idle && self.grain == Grain::Thread && is_idle(row))),
            );
            if self.grain == Grain::Thread {
                all[start..].sort_by(|a, b| {
                    b.counted()
                        .unwrap_or(-1.0)
                        .total_cmp(&a.counted().unwrap_or(-1.0))
                });
            }
        }
        if !matches!(self.grain, Grain::Whole | Grain::Cpu | Grain::Thread) {
            all.sort_by(|a, b| a.place.cmp(&b.place));
        }
        Table {
            events: opened.iter().map(|open| open.event.clone()).collect(),
            rows: all,
            elapsed,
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
        runs.iter().flat_map(|run| &run.rows).for_each(|row| {
            rows.entry((row.event, row.place.clone()))
                .or_default()
                .push(row)
        });
        let mut mean = runs.last()?.clone();
        mean.elapsed = runs.iter().map(|run| run.elapsed).sum::<Duration>() / runs.len() as u32;
        for row in &mut mean.rows {
            let same = &rows[&(row.event, row.place.clone())];
            let values: Vec<f64> = same.iter().filter_map(|row| row.counted()).collect();
            let spread = Spread::of(&values);
            row.enabled = same.iter().map(|row| row.enabled).sum::<u64>() / same.len() as u64;
            row.running = same.iter().map(|row| row.running).sum::<u64>() / same.len() as u64;
            row.value = if values.is_empty() {
                row.value
            } else {
                Value::Counted(spread.mean)
            };
            row.spread = Some(spread.percent());
        }
        Some(mean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(counts: &[(u64, u64, u64)], scale: bool) -> Row {
        let mut row = Row {
            event: 0,
            place: Place::Whole,
            cpus: 1,
            value: Value::NotCounted,
            enabled: 0,
            running: 0,
            spread: None,
        };
        counts.iter().for_each(|&(value, enabled, running)| {
            row.add(
                Count {
                    value,
                    enabled,
                    running,
                },
                scale,
            )
        });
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
