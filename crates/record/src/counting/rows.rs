//! Which row of the table each counter is added to.

use std::collections::BTreeMap;
use std::time::Duration;

use counts::{Aggregation, Count, Place, Row, Table, Value};
use hashbrown::HashMap;
use perfdata::core_types;
use sys::sysfs::{CpuPlace, Sysfs};
use sys::workload::Ended;

use super::Counting;
use crate::event::{Event, Tool};
use crate::open::{self, OpenEvent};

/// For each event, what each of its counters holds.
pub(super) type Reading = Vec<Vec<Count>>;

pub(super) struct Rows {
    places: HashMap<open::Place, Place>,
    aggregation: Aggregation,
    scale: bool,
    /// For each event of the table, the open events that it stands for.
    sets: Vec<Vec<usize>>,
    omits_idle_threads: bool,
}

impl Rows {
    /// Threads are named now, since they may be gone at the end.
    pub fn new(opened: &[OpenEvent], counting: &Counting, omits_idle_threads: bool) -> Rows {
        let mut places = HashMap::new();
        for &place in opened.iter().flat_map(|open| &open.places) {
            places
                .entry(place)
                .or_insert_with(|| row_place(place, counting.aggregation));
        }
        Rows {
            places,
            aggregation: counting.aggregation,
            scale: counting.scale,
            sets: sets_of(opened, counting),
            omits_idle_threads,
        }
    }

    /// For the workload, which does not have its name yet.
    pub fn rename(&mut self, thread: i32, to: &[u8]) {
        for place in self.places.values_mut() {
            if let Place::Thread { tid, name } = place
                && *tid == thread
            {
                *name = to.into();
            }
        }
    }

    pub fn table(
        &self,
        opened: &[OpenEvent],
        reading: &Reading,
        elapsed: Duration,
        workload: Option<Ended>,
    ) -> Table {
        let mut all = Vec::new();
        for (event, set) in self.sets.iter().enumerate() {
            let open = &opened[set[0]];
            let mut rows = match open.event.tool {
                Some(tool) => {
                    let time = measure(tool, elapsed, workload);
                    Vec::from_iter(self.tool_row(event, open, time, elapsed))
                }
                None => self.counter_rows(event, opened, reading),
            };
            if self.aggregation == Aggregation::Thread && self.omits_idle_threads {
                rows.retain(|row| !is_idle(row));
            }
            all.extend(rows);
        }

        self.aggregation.sort(&mut all);
        Table {
            events: self.sets.iter().map(|set| describe(set, opened)).collect(),
            rows: all,
            elapsed,
        }
    }

    fn counter_rows(&self, event: usize, opened: &[OpenEvent], reading: &Reading) -> Vec<Row> {
        let set = &self.sets[event];
        let mut by_place: BTreeMap<open::Place, Count> = BTreeMap::new();
        for &index in set {
            by_place.extend(
                opened[index]
                    .places
                    .iter()
                    .map(|&place| (place, Count::default())),
            );
        }
        // A thread's counters on the core types are on together, and take turns to run.
        for &index in set {
            for (counter, count) in opened[index].counters.iter().zip(&reading[index]) {
                let sum = by_place.entry(counter.place).or_default();
                sum.value = sum.value.saturating_add(count.value);
                sum.running += count.running;
                sum.enabled = sum.enabled.max(count.enabled).max(sum.running);
            }
        }

        let is_supported = set.iter().any(|&index| !opened[index].counters.is_empty());
        let mut rows: BTreeMap<&Place, Row> = BTreeMap::new();
        for (place, count) in by_place {
            let place = &self.places[&place];
            let row = rows
                .entry(place)
                .or_insert_with(|| Row::new(event, place.clone()));
            row.cpus += 1;
            row.add(count, self.scale);
            if !is_supported {
                row.value = Value::NotSupported;
            }
        }
        rows.into_values().collect()
    }

    /// What ferf measures itself is one number, not one for each CPU.
    fn tool_row(
        &self,
        event: usize,
        open: &OpenEvent,
        time: Option<Duration>,
        elapsed: Duration,
    ) -> Option<Row> {
        let mut row = Row::new(event, self.places[open.places.first()?].clone());
        row.cpus = 1;
        if let Some(time) = time {
            row.add(as_count(time, elapsed), false);
        }
        Some(row)
    }
}

fn sets_of(opened: &[OpenEvent], counting: &Counting) -> Vec<Vec<usize>> {
    let names: Vec<&str> = opened.iter().map(|open| open.event.name.as_str()).collect();
    // A sum over only some of the core types would pass for the whole.
    let is_refused = |open: &OpenEvent| open.counters.is_empty() && !open.places.is_empty();
    core_types::sibling_sets(&names, |a, b| {
        counting.joins_core_types
            // A metric belongs to one type of core.
            && opened[a].event.tag.or(opened[b].event.tag).is_none()
            && opened[a].event.cgroup == opened[b].event.cgroup
            && is_refused(&opened[a]) == is_refused(&opened[b])
    })
}

fn describe(set: &[usize], opened: &[OpenEvent]) -> counts::Event {
    let mut event = as_counted(&opened[set[0]].event);
    if set.len() > 1
        && let Some(name) = core_types::plain_name(&event.name)
    {
        event.name = name;
        event.attr = core_types::without_core_type(&event.attr);
    }
    event
}

pub(super) fn measure(tool: Tool, elapsed: Duration, workload: Option<Ended>) -> Option<Duration> {
    match tool {
        Tool::Duration => Some(elapsed),
        Tool::UserTime => Some(workload?.user_time),
        Tool::SystemTime => Some(workload?.system_time),
    }
}

/// A time that ferf measured itself, as a counter would hold it that ran for all of `elapsed`.
pub(super) fn as_count(time: Duration, elapsed: Duration) -> Count {
    Count {
        value: time.as_nanos() as u64,
        enabled: elapsed.as_nanos() as u64,
        running: elapsed.as_nanos() as u64,
    }
}

fn is_idle(row: &Row) -> bool {
    row.value == Value::NotCounted || row.value == Value::Counted(0.0)
}

fn as_counted(event: &Event) -> counts::Event {
    counts::Event {
        name: event.name.clone(),
        attr: event.attr.clone(),
        cgroup: event.cgroup.clone(),
        is_tool: event.tool.is_some(),
        unit: event.unit.clone(),
        scale: event.scale,
        tag: event.tag,
    }
}

fn row_place(counter: open::Place, aggregation: Aggregation) -> Place {
    match (aggregation, counter.cpu, counter.thread) {
        (Aggregation::Thread, _, Some(thread)) => Place::Thread {
            tid: thread.tid,
            name: sys::procfs::thread_name(thread.tid).unwrap_or_default(),
        },
        (Aggregation::Whole, _, _) | (_, None, _) => Place::Whole,
        (_, Some(cpu), _) => place_of_cpu(cpu, aggregation),
    }
}

fn place_of_cpu(cpu: u32, aggregation: Aggregation) -> Place {
    let sysfs = Sysfs::local();
    let CpuPlace {
        node,
        socket,
        die,
        cluster,
        core,
    } = sysfs.cpu_place(cpu);
    match aggregation {
        Aggregation::Whole | Aggregation::Thread => Place::Whole,
        Aggregation::Cpu => Place::Cpu(cpu),
        Aggregation::Core => Place::Core { socket, die, core },
        Aggregation::Cache(level) => {
            let cache = sysfs.cache_of(cpu, level).unwrap_or_default();
            Place::Cache {
                socket,
                die,
                level: cache.level,
                id: cache.id,
            }
        }
        Aggregation::Cluster => Place::Cluster {
            socket,
            die,
            cluster,
        },
        Aggregation::Die => Place::Die { socket, die },
        Aggregation::Socket => Place::Socket(socket),
        Aggregation::Node => Place::Node(node),
    }
}
