//! The oracle for the engine: sort everything, replay it in order, and copy whatever a fork shares.

use std::collections::HashMap;

use base::Endian;
use perfdata::sample::marker;
use perfdata::{Body, CpuMode, Events, Record, RecordKind, Records, SamplePlan, SampleType};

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
    /// The path, and the position of the first address. `None` for unloaded code.
    content: Option<(String, u64)>,
}

#[derive(Clone, Default)]
struct Process {
    maps: Vec<Map>,
    before_exec: Vec<Map>,
}

fn find<'a>(maps: impl DoubleEndedIterator<Item = &'a Map>, address: u64) -> Place {
    let map = maps.rev().find(|map| map.range.contains(&address))?;
    map.content
        .clone()
        .map(|(path, first)| (path, first + address - map.range.start))
}

/// The samples in time order. The kernel has only what KSYMBOL records give it.
pub fn resolve(records: &[u8], endian: Endian, events: &Events) -> Vec<Resolved> {
    let is_sample = |record: &Record| record.kind == RecordKind::SAMPLE;
    let mut sorted: Vec<Record> = Records::new(records, endian)
        .map(|(_, record)| record)
        .collect();
    sorted.sort_by_key(|record| {
        if is_sample(record) {
            events.sample_time(record)
        } else {
            events.sample_id(record).time
        }
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut comms = HashMap::from([(0, "swapper".to_owned())]);
    let (mut processes, mut kernel, mut resolved) =
        (HashMap::<i32, Process>::new(), Vec::new(), Vec::new());
    for record in &sorted {
        match Body::parse(record).unwrap() {
            Body::Mmap(map) => {
                let new = Map {
                    range: map.start..map.start + map.len,
                    content: Some((text(map.path), map.offset)),
                };
                processes.entry(map.pid).or_default().maps.push(new);
            }
            Body::Ksymbol(symbol) => {
                let content = (!symbol.unregister).then(|| (text(symbol.name), symbol.start));
                kernel.push(Map {
                    range: symbol.start..symbol.start + u64::from(symbol.len),
                    content,
                });
            }
            Body::Comm(comm) => {
                comms.insert(comm.tid, text(comm.name));
                if comm.exec {
                    let process = processes.entry(comm.pid).or_default();
                    process.before_exec = std::mem::take(&mut process.maps);
                }
            }
            Body::Fork(task) => {
                match comms.get(&task.parent_tid).cloned() {
                    Some(comm) => comms.insert(task.tid, comm),
                    None => comms.remove(&task.tid),
                };
                if task.pid == task.tid && task.pid != task.parent_pid {
                    let maps = processes
                        .get(&task.parent_pid)
                        .map(|parent| parent.maps.clone())
                        .unwrap_or_default();
                    processes.insert(
                        task.pid,
                        Process {
                            maps,
                            before_exec: Vec::new(),
                        },
                    );
                }
            }
            _ if is_sample(record) => {
                let plan = SamplePlan::new(
                    &events[events.index_of(record).unwrap()].attr,
                    SampleType::all(),
                );
                let sample = plan.decode(record).unwrap();
                let process = processes.entry(sample.pid).or_default();
                let old_program = if sample.mode == CpuMode::Kernel {
                    &process.before_exec[..]
                } else {
                    &[]
                };
                let place = |in_kernel, address| match in_kernel {
                    true => find(kernel.iter(), address),
                    false => find(old_program.iter().chain(&process.maps), address),
                };
                let (mut in_kernel, mut stack) = (false, Vec::new());
                for address in sample.callchain.iter() {
                    match address {
                        marker::KERNEL | marker::USER => in_kernel = address == marker::KERNEL,
                        _ => stack.push(place(in_kernel, address)),
                    }
                }
                let comm = comms
                    .get(&sample.tid)
                    .cloned()
                    .unwrap_or_else(|| format!(":{}", sample.tid));
                let leaf = place(sample.mode == CpuMode::Kernel, sample.ip);
                resolved.push(Resolved {
                    time: sample.time,
                    tid: sample.tid,
                    comm,
                    leaf,
                    stack,
                });
            }
            _ => {}
        }
    }
    resolved
}
