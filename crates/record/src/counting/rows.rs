//! Which row of the table each counter is added to.

use std::collections::BTreeMap;
use std::time::Duration;

use counts::{Aggregation, Count, Place, Row, Table, Value};
use hashbrown::HashMap;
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
        for (event, open) in opened.iter().enumerate() {
            let mut rows = match open.event.tool {
                Some(tool) => {
                    let time = measure(tool, elapsed, workload);
                    Vec::from_iter(self.tool_row(event, open, time, elapsed))
                }
                None => self.counter_rows(event, open, &reading[event]),
            };
            if self.aggregation == Aggregation::Thread {
                if self.omits_idle_threads {
                    rows.retain(|row| !is_idle(row));
                }
                rows.sort_by(|a, b| {
                    b.counted()
                        .unwrap_or(-1.0)
                        .total_cmp(&a.counted().unwrap_or(-1.0))
                });
            }
            all.extend(rows);
        }

        let is_by_event = matches!(
            self.aggregation,
            Aggregation::Whole | Aggregation::Cpu | Aggregation::Thread
        );
        if !is_by_event {
            all.sort_by(|a, b| a.place.cmp(&b.place));
        }
        Table {
            events: opened.iter().map(|open| as_counted(&open.event)).collect(),
            rows: all,
            elapsed,
        }
    }

    fn counter_rows(&self, event: usize, open: &OpenEvent, counts: &[Count]) -> Vec<Row> {
        let mut rows: BTreeMap<&Place, Row> = BTreeMap::new();
        for place in open.places.iter().map(|place| &self.places[place]) {
            let row = rows
                .entry(place)
                .or_insert_with(|| Row::new(event, place.clone()));
            row.cpus += 1;
            if open.counters.is_empty() {
                row.value = Value::NotSupported;
            }
        }
        for (counter, &count) in open.counters.iter().zip(counts) {
            if let Some(row) = rows.get_mut(&self.places[&counter.place]) {
                row.add(count, self.scale);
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
            let count = Count {
                value: time.as_nanos() as u64,
                enabled: elapsed.as_nanos() as u64,
                running: elapsed.as_nanos() as u64,
            };
            row.add(count, false);
        }
        Some(row)
    }
}

fn measure(tool: Tool, elapsed: Duration, workload: Option<Ended>) -> Option<Duration> {
    match tool {
        Tool::Duration => Some(elapsed),
        Tool::UserTime => Some(workload?.user_time),
        Tool::SystemTime => Some(workload?.system_time),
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
