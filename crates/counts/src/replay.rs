//! From the records of `stat record` back to tables.

use std::collections::BTreeMap;
use std::time::Duration;

use base::text::printable;
use bstr::BString;
use perfdata::stat::{ANY_CPU, ANY_THREAD, Counter, Mode, StatRecord};
use perfdata::topology::{CpuPlace, Node};
use perfdata::{Header, Record};

use crate::{Aggregation, Count, Event, Place, Row, Table, Value};

/// Events times CPUs or threads. 200 events on 1,024 CPUs are a fifth of it.
const MAX_COUNTERS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("a record is too short for its fields")]
    TooShort,
    #[error("a count is of no event or thread of the recording")]
    Stray,
    #[error("it has over {MAX_COUNTERS} counters")]
    TooMany,
    #[error("it has no counts for each CPU; record with -a or -C")]
    NoCpus,
    #[error("it has no counts for each thread; record with -p or -t")]
    NoThreads,
    #[error("it does not say to which {0} each CPU belongs; -A shows each CPU")]
    NoTopology(&'static str),
}

/// The end of an interval, or of the run.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// Since the start.
    pub time: Duration,
    pub is_interval: bool,
}

/// One counter as of the latest round.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub event: usize,
    pub cpu: i32,
    pub tid: i32,
    /// Since the start.
    pub total: Count,
}

/// A CPU, and an index into the threads.
type Spot = (i32, usize);

#[derive(Clone, Copy, Default)]
struct Totals {
    now: Count,
    /// At the end of the round before.
    earlier: Count,
}

/// Takes a recording's records in their order. After each that ends a [`Round`], it can make that
/// round's table.
pub struct Replay<'a> {
    header: &'a Header,
    events: Vec<Event>,
    cpus: Vec<i32>,
    /// By event, where those are not the recording's.
    own_cpus: BTreeMap<usize, Vec<i32>>,
    threads: Vec<(i32, BString)>,
    mode: Option<Mode>,
    /// Whether the recorder scaled multiplexed counts up.
    pub scales: bool,
    /// By event.
    counters: Vec<BTreeMap<Spot, Totals>>,
    counter_count: usize,
    /// The events that perf measured itself and gave no id. Their counts come in this order.
    without_ids: Vec<usize>,
    seen_without_id: usize,
    time: Duration,
    earlier_time: Duration,
    round_has_ended: bool,
    places: Option<Vec<CpuPlace>>,
    nodes: Option<Vec<Node>>,
}

impl<'a> Replay<'a> {
    pub fn new(header: &'a Header) -> Replay<'a> {
        let extras = header.features.stat_extras();
        let cgroups = extras.as_ref().map_or(&[][..], |extras| &extras.cgroups);
        let mut events = Vec::new();
        let mut without_ids = Vec::new();
        for (index, recorded) in header.events.iter().enumerate() {
            let cgroup = cgroups.get(index).filter(|name| !name.is_empty());
            let event = describe(recorded, cgroup);
            if event.is_tool && recorded.ids.is_empty() {
                without_ids.push(index);
            }
            events.push(event);
        }
        Replay {
            header,
            counters: vec![BTreeMap::new(); events.len()],
            events,
            cpus: vec![ANY_CPU],
            own_cpus: BTreeMap::new(),
            threads: vec![(ANY_THREAD, BString::default())],
            mode: extras.map(|extras| extras.mode),
            scales: true,
            counter_count: 0,
            without_ids,
            seen_without_id: 0,
            time: Duration::ZERO,
            earlier_time: Duration::ZERO,
            round_has_ended: false,
            places: header.features.cpu_places(),
            nodes: header.features.nodes(),
        }
    }

    /// After an error, the next record may still be taken.
    pub fn take(&mut self, record: &Record) -> Result<Option<Round>, ReplayError> {
        let Some(record) = StatRecord::parse(record).map_err(|_| ReplayError::TooShort)? else {
            return Ok(None);
        };
        if std::mem::take(&mut self.round_has_ended) {
            self.start_round();
        }
        let events = &self.header.events;
        match record {
            // The counters refer to the maps by index.
            StatRecord::Threads(_) | StatRecord::Cpus(_) if self.counter_count > 0 => {}
            StatRecord::Threads(threads) => self.threads = threads,
            StatRecord::Cpus(cpus) => self.cpus = cpus,
            StatRecord::Config(config) => {
                let version = self.header.features.perf_version();
                self.mode = self.mode.or(Mode::from_number(config.mode, version));
                self.scales = config.scales;
            }
            StatRecord::Unit { id, unit } => {
                if let Some(event) = events.index_of_id(id) {
                    self.events[event].unit = printable(&unit).chars().take(64).collect();
                }
            }
            StatRecord::Scale { id, scale } => {
                if let Some(event) = events.index_of_id(id) {
                    self.events[event].scale = Some(scale);
                }
            }
            StatRecord::EventCpus { id, cpus } => {
                if cpus.len().saturating_mul(events.len()) > MAX_COUNTERS {
                    return Err(ReplayError::TooMany);
                }
                if let Some(event) = events.index_of_id(id) {
                    self.own_cpus.insert(event, cpus);
                }
            }
            StatRecord::Count(counter) => self.take_count(counter)?,
            StatRecord::Round { is_final, time } => {
                self.time = Duration::from_nanos(time);
                self.round_has_ended = true;
                return Ok(Some(Round {
                    time: self.time,
                    is_interval: !is_final,
                }));
            }
        }
        Ok(None)
    }

    fn start_round(&mut self) {
        self.earlier_time = self.time;
        self.seen_without_id = 0;
        for totals in self.counters.iter_mut().flat_map(BTreeMap::values_mut) {
            totals.earlier = totals.now;
        }
    }

    fn take_count(&mut self, counter: Counter) -> Result<(), ReplayError> {
        let mut event = self.header.events.index_of_id(counter.id);
        if event.is_none() && counter.id == 0 {
            event = self.without_ids.get(self.seen_without_id).copied();
            self.seen_without_id += 1;
            // perf repeats some of these for each CPU, and its last counts have no round.
            if event.is_none() && !self.without_ids.is_empty() {
                return Ok(());
            }
        }
        let thread = counter.thread as usize;
        let event = event.ok_or(ReplayError::Stray)?;
        if thread >= self.threads.len() {
            return Err(ReplayError::Stray);
        }

        let spot = (self.cpu_of(event, &counter), thread);
        if !self.counters[event].contains_key(&spot) {
            if self.counter_count == MAX_COUNTERS {
                return Err(ReplayError::TooMany);
            }
            self.counter_count += 1;
        }
        self.counters[event].entry(spot).or_default().now = Count {
            value: counter.value,
            enabled: counter.enabled,
            running: counter.running,
        };
        Ok(())
    }

    fn cpus_of(&self, event: usize) -> &[i32] {
        match self.own_cpus.get(&event) {
            Some(own) if self.has_cpus() => own,
            _ => &self.cpus,
        }
    }

    fn has_cpus(&self) -> bool {
        self.cpus.iter().any(|&cpu| cpu != ANY_CPU)
    }

    /// perf has an id for each counter, in the order of the CPUs. That says which CPU is meant,
    /// whether the record has its number or its index.
    fn cpu_of(&self, event: usize, counter: &Counter) -> i32 {
        let cpus = self.cpus_of(event);
        let ids = &self.header.events[event].ids;
        let index = counter.cpu as usize;
        let own_id = index
            .checked_mul(self.threads.len())
            .and_then(|first| ids.get(first.checked_add(counter.thread as usize)?));
        match cpus.get(index) {
            Some(&cpu) if ids.len() > 1 && own_id == Some(&counter.id) => cpu,
            _ => match cpus {
                [only] if *only != ANY_CPU => *only,
                _ => counter.cpu,
            },
        }
    }

    /// The rows that the recorder showed, or one for each CPU where the recording lacks what those
    /// need.
    pub fn recorded_aggregation(&self) -> Aggregation {
        match self.mode.unwrap_or(Mode::Whole) {
            Mode::Whole => Aggregation::Whole,
            Mode::Thread => Aggregation::Thread,
            Mode::Socket if self.places.is_some() => Aggregation::Socket,
            Mode::Die if self.places.is_some() => Aggregation::Die,
            Mode::Core if self.places.is_some() => Aggregation::Core,
            Mode::Node if self.nodes.is_some() => Aggregation::Node,
            _ => Aggregation::Cpu,
        }
    }

    /// Whether [`Replay::recorded_aggregation`] has had to give a row to each CPU.
    pub fn lacks_recorded_rows(&self) -> bool {
        self.recorded_aggregation() == Aggregation::Cpu && self.mode != Some(Mode::Cpu)
    }

    pub fn event_name(&self, event: usize) -> &str {
        &self.events[event].name
    }

    /// By event, CPU and thread.
    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        let by_event = self.counters.iter().enumerate();
        by_event.flat_map(move |(event, counters)| {
            counters.iter().map(move |(spot, totals)| Reading {
                event,
                cpu: spot.0,
                tid: self.threads[spot.1].0,
                total: totals.now,
            })
        })
    }

    /// What was counted since the round before.
    pub fn interval(&self, aggregation: Aggregation) -> Result<Table, ReplayError> {
        let elapsed = self.time.saturating_sub(self.earlier_time);
        self.table(aggregation, elapsed, |it| it.now.since(it.earlier))
    }

    /// What was counted since the start.
    pub fn totals(&self, aggregation: Aggregation) -> Result<Table, ReplayError> {
        self.table(aggregation, self.time, |it| it.now)
    }

    fn table(
        &self,
        aggregation: Aggregation,
        elapsed: Duration,
        count_of: impl Fn(&Totals) -> Count,
    ) -> Result<Table, ReplayError> {
        let spots = self.cpus.len().saturating_mul(self.threads.len());
        if spots.saturating_mul(self.events.len()) > MAX_COUNTERS {
            return Err(ReplayError::TooMany);
        }
        let mut all = Vec::new();
        for (event, counters) in self.counters.iter().enumerate() {
            let mut counts: Vec<(Spot, Option<Count>)> = Vec::new();
            for (&spot, totals) in counters {
                counts.push((spot, Some(count_of(totals))));
            }
            if counts.is_empty() {
                counts.extend(self.spots_of(event).map(|spot| (spot, None)));
            }

            let mut rows: BTreeMap<Place, Row> = BTreeMap::new();
            for (spot, count) in counts {
                let place = self.place(spot, aggregation)?;
                let row = rows
                    .entry(place.clone())
                    .or_insert_with(|| Row::new(event, place));
                row.cpus += 1;
                match count {
                    Some(count) => row.add(count, self.scales),
                    None if self.events[event].is_tool => {}
                    None => row.value = Value::NotSupported,
                }
            }
            all.extend(rows.into_values());
        }
        aggregation.sort(&mut all);
        Ok(Table {
            events: self.events.clone(),
            rows: all,
            elapsed,
        })
    }

    /// Where an event without counts was to be opened.
    fn spots_of(&self, event: usize) -> impl Iterator<Item = Spot> {
        let cpus = self.cpus_of(event).iter();
        let spots = cpus.flat_map(|&cpu| (0..self.threads.len()).map(move |thread| (cpu, thread)));
        spots.take(if self.events[event].is_tool {
            1
        } else {
            self.cpus.len() * self.threads.len()
        })
    }

    fn place(&self, (cpu, thread): Spot, aggregation: Aggregation) -> Result<Place, ReplayError> {
        if aggregation == Aggregation::Whole {
            return Ok(Place::Whole);
        }
        if aggregation == Aggregation::Thread {
            return match self.threads[thread].clone() {
                (ANY_THREAD, _) => Err(ReplayError::NoThreads),
                (tid, name) => Ok(Place::Thread { tid, name }),
            };
        }
        if !self.has_cpus() {
            return Err(ReplayError::NoCpus);
        }

        // What perf measures itself is on no CPU.
        let cpu = cpu.max(0) as u32;
        let place = |what| {
            let place = self.places.as_ref().and_then(|all| all.get(cpu as usize));
            place.copied().ok_or(ReplayError::NoTopology(what))
        };
        match aggregation {
            Aggregation::Core => {
                let CpuPlace { socket, die, core } = place("core")?;
                Ok(Place::Core { socket, die, core })
            }
            Aggregation::Die => {
                let CpuPlace { socket, die, .. } = place("die")?;
                Ok(Place::Die { socket, die })
            }
            Aggregation::Socket => Ok(Place::Socket(place("socket")?.socket)),
            Aggregation::Node => match self.nodes.iter().flatten().find(|node| node.has(cpu)) {
                Some(node) => Ok(Place::Node(node.id)),
                None => Err(ReplayError::NoTopology("node")),
            },
            Aggregation::Cache(_) => Err(ReplayError::NoTopology("cache")),
            Aggregation::Cluster => Err(ReplayError::NoTopology("cluster")),
            Aggregation::Cpu | Aggregation::Whole | Aggregation::Thread => Ok(Place::Cpu(cpu)),
        }
    }
}

fn describe(recorded: &perfdata::Event, cgroup: Option<&BString>) -> Event {
    let name = printable(&recorded.name).into_owned();
    let plain = name.strip_prefix("tool/").unwrap_or(&name);
    let plain = plain.split(['/', ':']).next().unwrap_or_default();
    let is_tool = matches!(plain, "duration_time" | "user_time" | "system_time");
    Event {
        attr: recorded.attr.clone(),
        cgroup: cgroup.map(|name| printable(name).into_owned()),
        is_tool,
        unit: if is_tool { "ns" } else { "" }.into(),
        name,
        ..Event::default()
    }
}
