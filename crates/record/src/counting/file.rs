//! The recording that `stat record` writes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use base::Endian;
use bstr::BString;
use counts::{Aggregation, Count};
use perfdata::stat::{ANY_CPU, ANY_THREAD, Config, Counter, Extras, Mode, StatRecord};
use perfdata::topology::Node;
use perfdata::{Compression, Features, SampleType, Sink, Writer};
use sys::CpuSet;
use sys::sysfs::Sysfs;
use sys::workload::Ended;

use super::Counting;
use super::rows::{Reading, as_count, measure};
use crate::error::IoContext;
use crate::open::{OpenEvent, Place};
use crate::recording::{Destination, Form, Output};
use crate::{Error, Result};

/// A CPU, and an index into the threads.
type Spot = (i32, u32);

pub(super) struct CountsFile {
    name: String,
    output: Output,
    writer: Writer,
    features: Features,
    /// perf counts either on CPUs or on threads.
    is_by_cpu: bool,
    /// Sorted.
    tids: Vec<i32>,
    /// By index of open event and by spot: what has been counted so far.
    totals: BTreeMap<(usize, Spot), Count>,
}

/// An event has one id in the file, whatever the kernel calls its counters.
fn id_of(event: usize) -> u64 {
    event as u64 + 1
}

impl CountsFile {
    /// The previous recording stays in place until [`CountsFile::start`].
    pub fn create(
        destination: &Destination,
        opened: &[OpenEvent],
        counting: &Counting,
        thread_name: impl Fn(i32) -> BString,
    ) -> Result<CountsFile> {
        let (events, features) = describe(opened, counting)?;
        let cannot_create = || format!("cannot create {destination}");
        let output = Output::open(destination, false).context(cannot_create)?;
        let file = output.file.try_clone().context(cannot_create)?;
        let writer = match output.form {
            Form::Pipe => Writer::to_pipe(Box::new(file), events, &features, Compression::None),
            _ => Writer::to_file(file, Endian::NATIVE, events, Compression::None),
        };

        let places = || opened.iter().flat_map(|open| &open.places);
        let tids: BTreeSet<i32> = places().filter_map(|it| Some(it.thread?.tid)).collect();
        let mut file = CountsFile {
            name: destination.to_string(),
            output,
            writer: writer.context(cannot_create)?,
            features,
            is_by_cpu: tids.is_empty(),
            tids: tids.into_iter().collect(),
            totals: BTreeMap::new(),
        };
        let mut threads = vec![(ANY_THREAD, BString::default())];
        if !file.is_by_cpu {
            threads = file.tids.iter().map(|&it| (it, thread_name(it))).collect();
        }
        let records = file.first_records(opened, threads, counting);
        let mut bytes = Vec::new();
        let sink = &mut Sink::new(&mut bytes, Endian::NATIVE);
        if !records.iter().all(|record| record.encode(sink)) {
            return Err(Error::Unsupported(format!(
                "a recording of counts has room for 2,729 threads, and the target has {}; count on \
                 CPUs with -a or -G",
                file.tids.len()
            )));
        }
        file.writer.write(&bytes).context(cannot_create)?;
        Ok(file)
    }

    fn first_records(
        &self,
        opened: &[OpenEvent],
        threads: Vec<(i32, BString)>,
        counting: &Counting,
    ) -> Vec<StatRecord> {
        let all_cpus = self.cpus_of(opened.iter().flat_map(|open| &open.places));
        let mut records = Vec::new();
        for (index, open) in opened.iter().enumerate() {
            let id = id_of(index);
            let event = &open.event;
            if open.places.is_empty() {
                continue;
            }
            if !event.unit.is_empty() {
                let unit = event.unit.as_str().into();
                records.push(StatRecord::Unit { id, unit });
            }
            if let Some(scale) = event.scale {
                records.push(StatRecord::Scale { id, scale });
            }
            let mut cpus = self.cpus_of(open.places.iter());
            if event.tool.is_some() {
                cpus.truncate(1);
            }
            if cpus != all_cpus {
                records.push(StatRecord::EventCpus { id, cpus });
            }
        }
        records.extend([
            StatRecord::Threads(threads),
            StatRecord::Cpus(all_cpus),
            StatRecord::Config(Config {
                mode: mode_of(counting.aggregation).portable_number(),
                interval_ms: counting.interval.unwrap_or_default().as_millis() as u64,
                scales: counting.scale,
            }),
        ]);
        records
    }

    fn cpus_of<'a>(&self, places: impl Iterator<Item = &'a Place>) -> Vec<i32> {
        let cpus: BTreeSet<i32> = places.map(|&place| self.spot(place).0).collect();
        cpus.into_iter().collect()
    }

    /// Beside threads, an event that counts for the whole machine is filed under the first.
    fn spot(&self, place: Place) -> Spot {
        if self.is_by_cpu {
            return (place.cpu.map_or(ANY_CPU, |cpu| cpu as i32), 0);
        }
        let tid = place.thread.map(|thread| thread.tid);
        let index = tid.and_then(|tid| self.tids.binary_search(&tid).ok());
        (ANY_CPU, index.unwrap_or(0) as u32)
    }

    /// Takes the final name.
    pub fn start(&mut self) -> Result<()> {
        let started = self.output.start();
        started.context(|| format!("cannot create {}", self.name))
    }

    /// Adds what was counted in `elapsed`, which is since the round before.
    pub fn add(
        &mut self,
        opened: &[OpenEvent],
        reading: &Reading,
        elapsed: Duration,
        workload: Option<Ended>,
    ) {
        for (index, (open, counts)) in opened.iter().zip(reading).enumerate() {
            let Some(tool) = open.event.tool else {
                for (counter, &count) in open.counters.iter().zip(counts) {
                    self.add_count(index, counter.place, count);
                }
                continue;
            };
            if let Some(time) = measure(tool, elapsed, workload)
                && let Some(&place) = open.places.first()
            {
                self.add_count(index, place, as_count(time, elapsed));
            }
        }
    }

    fn add_count(&mut self, event: usize, place: Place, count: Count) {
        let total = self.totals.entry((event, self.spot(place))).or_default();
        total.value = total.value.saturating_add(count.value);
        total.enabled += count.enabled;
        total.running += count.running;
    }

    /// `time` is since the start.
    pub fn end_round(&mut self, time: Duration, is_final: bool) -> Result<()> {
        let mut bytes = Vec::new();
        let sink = &mut Sink::new(&mut bytes, Endian::NATIVE);
        for (&(event, (cpu, thread)), count) in &self.totals {
            let counter = Counter {
                id: id_of(event),
                cpu,
                thread,
                value: count.value,
                enabled: count.enabled,
                running: count.running,
            };
            StatRecord::Count(counter).encode(sink);
        }
        let time = time.as_nanos() as u64;
        StatRecord::Round { is_final, time }.encode(sink);
        let written = self.writer.write(&bytes).and_then(|()| self.writer.flush());
        self.check(written)
    }

    pub fn finish(mut self) -> Result<()> {
        let finished = self.writer.finish(&self.features);
        self.check(finished)
    }

    fn check(&self, written: io::Result<()>) -> Result<()> {
        written.context(|| format!("cannot write {}", self.name))
    }
}

/// Without the events that are opened nowhere, such as those of a core type that `-C` leaves out.
fn describe(opened: &[OpenEvent], counting: &Counting) -> Result<(Vec<perfdata::Event>, Features)> {
    let mut events = Vec::new();
    let mut cgroups = Vec::new();
    for (index, open) in opened.iter().enumerate() {
        if open.places.is_empty() {
            continue;
        }
        let mut attr = open.event.attr.clone();
        attr.sample_type = SampleType::IDENTIFIER;
        events.push(perfdata::Event {
            attr,
            ids: vec![id_of(index)],
            name: open.event.name.as_str().into(),
            group: None,
        });
        cgroups.push(open.event.cgroup.as_deref().unwrap_or_default().into());
    }

    let all: Vec<_> = opened.iter().map(|open| &open.event).collect();
    let mut features = crate::features::describe(&all, None)?;
    features.set_nodes(&nodes());
    features.set_stat_extras(&Extras {
        mode: mode_of(counting.aggregation),
        cgroups,
    });
    Ok((events, features))
}

fn nodes() -> Vec<Node> {
    let sysfs = Sysfs::local();
    let mut by_node: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for cpu in sysfs.online_cpus().iter() {
        let node = sysfs.cpu_place(cpu).node;
        by_node.entry(node).or_default().push(cpu);
    }
    let mut nodes = Vec::new();
    for (id, cpus) in by_node {
        nodes.push(Node {
            id,
            total_kb: sysfs.node_memory(id, "MemTotal").unwrap_or(0),
            free_kb: sysfs.node_memory(id, "MemFree").unwrap_or(0),
            cpus: CpuSet::from_iter(cpus).to_string(),
        });
    }
    nodes
}

fn mode_of(aggregation: Aggregation) -> Mode {
    match aggregation {
        Aggregation::Whole => Mode::Whole,
        Aggregation::Cpu => Mode::Cpu,
        Aggregation::Core => Mode::Core,
        Aggregation::Cache(_) => Mode::Cache,
        Aggregation::Cluster => Mode::Cluster,
        Aggregation::Die => Mode::Die,
        Aggregation::Socket => Mode::Socket,
        Aggregation::Node => Mode::Node,
        Aggregation::Thread => Mode::Thread,
    }
}
