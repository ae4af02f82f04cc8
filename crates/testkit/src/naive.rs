//! The oracle for the engine: sort everything, replay it in order, and copy whatever a fork shares.

use std::collections::HashMap;

use base::Endian;
use perfdata::sample::marker;
use perfdata::{
    Body, CpuMode, Events, Record, RecordKind, Records, Sample, SamplePlan, SampleType, Task,
};

/// An object's path and a position in it.
pub type Place = Option<(String, u64)>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resolved {
    pub time: u64,
    pub tid: i32,
    pub comm: String,
    pub leaf: Place,
    pub stack: Vec<Place>,
}

#[derive(Clone)]
struct Map {
    range: std::ops::Range<u64>,
    /// Of its first address. `None` for unloaded code.
    place: Place,
}

#[derive(Clone, Default)]
struct Process {
    maps: Vec<Map>,
    before_exec: Vec<Map>,
}

/// The recorded machine at one moment.
#[derive(Default)]
struct Machine {
    comms: HashMap<i32, String>,
    processes: HashMap<i32, Process>,
    kernel: Vec<Map>,
}

/// The samples in time order. The kernel has only what KSYMBOL records give it.
pub fn resolve(records: &[u8], endian: Endian, events: &Events) -> Vec<Resolved> {
    let mut sorted: Vec<Record> = Records::new(records, endian)
        .map(|(_, record)| record)
        .collect();
    sorted.sort_by_key(|record| match record.kind {
        RecordKind::SAMPLE => events.sample_time(record),
        _ => events.sample_id(record).time,
    });

    let mut machine = Machine::default();
    machine.comms.insert(0, "swapper".into());
    let mut resolved = Vec::new();
    for record in &sorted {
        if record.kind == RecordKind::SAMPLE {
            let event = &events[events.index_of(record).unwrap()];
            let plan = SamplePlan::new(&event.attr, SampleType::all());
            resolved.push(machine.resolve(&plan.decode(record).unwrap()));
        } else {
            machine.apply(Body::parse(record).unwrap());
        }
    }
    resolved
}

impl Machine {
    fn apply(&mut self, body: Body) {
        match body {
            Body::Mmap(map) => self.processes.entry(map.pid).or_default().maps.push(Map {
                range: map.start..map.start + map.len,
                place: Some((text(map.path), map.offset)),
            }),
            Body::Ksymbol(symbol) => {
                let range = symbol.start..symbol.start + u64::from(symbol.len);
                let mut place = None;
                if !symbol.unregister {
                    place = Some((text(symbol.name), symbol.start));
                }
                self.kernel.push(Map { range, place });
            }
            Body::Comm(comm) => {
                self.comms.insert(comm.tid, text(comm.name));
                if comm.exec {
                    let process = self.processes.entry(comm.pid).or_default();
                    process.before_exec = std::mem::take(&mut process.maps);
                }
            }
            Body::Fork(task) => self.fork(task),
            _ => {}
        }
    }

    fn fork(&mut self, task: Task) {
        match self.comms.get(&task.parent_tid).cloned() {
            Some(comm) => self.comms.insert(task.tid, comm),
            None => self.comms.remove(&task.tid),
        };
        let is_new_process = task.pid == task.tid && task.pid != task.parent_pid;
        if is_new_process {
            let mut child = Process::default();
            if let Some(parent) = self.processes.get(&task.parent_pid) {
                child.maps = parent.maps.clone();
            }
            self.processes.insert(task.pid, child);
        }
    }

    fn resolve(&self, sample: &Sample) -> Resolved {
        let mut in_kernel = false;
        let mut stack = Vec::new();
        for address in sample.callchain.iter() {
            match address {
                marker::KERNEL => in_kernel = true,
                marker::USER => in_kernel = false,
                _ => stack.push(self.place(sample, in_kernel, address)),
            }
        }
        let comm = self.comms.get(&sample.tid).cloned();
        Resolved {
            time: sample.time,
            tid: sample.tid,
            comm: comm.unwrap_or_else(|| format!(":{}", sample.tid)),
            leaf: self.place(sample, sample.mode == CpuMode::Kernel, sample.ip),
            stack,
        }
    }

    fn place(&self, sample: &Sample, in_kernel: bool, address: u64) -> Place {
        if in_kernel {
            return find(&self.kernel, address);
        }
        let process = self.processes.get(&sample.pid)?;
        let place = find(&process.maps, address);
        // While the kernel runs an exec, the user stack is still the old program's.
        if place.is_none() && sample.mode == CpuMode::Kernel {
            return find(&process.before_exec, address);
        }
        place
    }
}

/// The newest map wins.
fn find(maps: &[Map], address: u64) -> Place {
    let map = maps.iter().rfind(|map| map.range.contains(&address))?;
    let (path, first) = map.place.clone()?;
    Some((path, first + address - map.range.start))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
