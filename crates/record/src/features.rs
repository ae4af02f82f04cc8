//! What a recording's header says about this machine and this run.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;
use std::time::SystemTime;

use base::Endian;
use perfdata::attr::TYPE_TRACEPOINT;
use perfdata::{BranchSampleType, Features, SampleType, Sink, features};
use sys::CpuSet;
use sys::procfs::CpuInfo;
use sys::sysfs::{CpuPlace, Sysfs};
use sys::tracefs::Tracefs;
use tracefmt::TracingData;

use crate::Result;
use crate::event::Event;

pub(crate) fn describe(events: &[&Event], clock: Option<i32>) -> Result<Features> {
    let mut all = Features::new(Endian::NATIVE);
    let version = concat!("ferf-", env!("CARGO_PKG_VERSION"));
    all.set_string(features::VERSION, version.as_bytes());
    let command_line: Vec<_> = std::env::args_os().map(OsStringExt::into_vec).collect();
    all.set_command_line(&command_line);

    let sysfs = Sysfs::local();
    describe_system(&mut all, &sysfs);
    describe_cpu_model(&mut all, &sysfs);
    describe_topology(&mut all, &sysfs);
    let is_sampled = |field| events.iter().any(|it| it.attr.sample_type.contains(field));
    if is_sampled(SampleType::DATA_SRC) {
        crate::memory_features::describe(&mut all, &sysfs, is_sampled(SampleType::PHYS_ADDR));
    }
    if let Some(clock) = clock {
        describe_clock(&mut all, clock);
    }

    if events.iter().any(|event| records_branches(event)) {
        all.set(features::BRANCH_STACK, Vec::new());
    }
    if events
        .iter()
        .any(|event| event.attr.kind == TYPE_TRACEPOINT)
    {
        all.set(features::TRACING_DATA, tracing_data(events)?);
    }
    Ok(all)
}

/// Not where the branch records stand for a call stack.
fn records_branches(Event { attr, .. }: &Event) -> bool {
    attr.sample_type.contains(SampleType::BRANCH_STACK)
        && !attr
            .branch_sample_type
            .contains(BranchSampleType::CALL_STACK)
}

fn describe_system(all: &mut Features, sysfs: &Sysfs) {
    let system = rustix::system::uname();
    all.set_string(features::HOSTNAME, system.nodename().to_bytes());
    all.set_string(features::OSRELEASE, system.release().to_bytes());
    all.set_string(features::ARCH, system.machine().to_bytes());

    let memory = rustix::system::sysinfo();
    let kilobytes = u128::from(memory.totalram) * u128::from(memory.mem_unit) / 1024;
    all.build(features::TOTAL_MEM, |sink| {
        sink.u64(kilobytes as u64);
    });

    let pmus: Vec<_> = sysfs
        .pmus()
        .into_iter()
        .map(|pmu| (pmu.kind, pmu.name))
        .collect();
    all.set_pmus(&pmus);
}

/// Ties the events' clock to the time of day.
fn describe_clock(all: &mut Features, clock: i32) {
    const VERSION: u32 = 1;
    let Ok(reading) = sys::process::read_clock(clock) else {
        return;
    };
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    all.build(features::CLOCKID, |sink| {
        sink.u64(reading.resolution.as_nanos() as u64);
    });
    all.build(features::CLOCK_DATA, |sink| {
        sink.u32(VERSION).i32(clock);
        sink.u64(wall.as_nanos() as u64)
            .u64(reading.now.as_nanos() as u64);
    });
}

fn describe_cpu_model(all: &mut Features, sysfs: &Sysfs) {
    let info = CpuInfo::read();
    let name_keys = ["model name", "cpu", "Processor", "uarch", "vendor_id"];
    if let Some(name) = name_keys.into_iter().find_map(|key| info.get(key)) {
        all.set_string(features::CPUDESC, name.as_bytes());
    }

    let x86_keys = ["vendor_id", "cpu family", "model", "stepping"];
    let x86_parts: Option<Vec<&str>> = x86_keys.into_iter().map(|key| info.get(key)).collect();
    if let Some(parts) = x86_parts {
        all.set_string(features::CPUID, parts.join(",").as_bytes());
    } else if let Some(cpu) = sysfs.online_cpus().iter().next()
        && let Some(register) = sysfs.cpu_model_register(cpu)
    {
        all.set_string(features::CPUID, register.as_bytes());
    }
}

fn describe_topology(all: &mut Features, sysfs: &Sysfs) {
    let online = sysfs.online_cpus();
    let last = sysfs.present_cpus().iter().chain(online.iter()).max();
    let available = last.map_or(0, |last| last + 1);
    all.set_cpu_counts(available, online.len() as u32);

    let places: Vec<CpuPlace> = (0..available).map(|cpu| sysfs.cpu_place(cpu)).collect();
    all.build(features::CPU_TOPOLOGY, |sink| {
        write_siblings(sink, &online, &places, |place| place.socket);
        write_siblings(sink, &online, &places, |place| {
            [place.socket, place.die, place.core]
        });
        for place in &places {
            sink.u32(place.core).u32(place.socket);
        }
        write_siblings(sink, &online, &places, |place| [place.socket, place.die]);
        for place in &places {
            sink.u32(place.die);
        }
    });
}

/// Writes a list for each set of online CPUs that have the same `key`.
fn write_siblings<K: Ord>(
    sink: &mut Sink,
    online: &CpuSet,
    places: &[CpuPlace],
    key: fn(CpuPlace) -> K,
) {
    let mut sets: BTreeMap<K, Vec<u32>> = BTreeMap::new();
    for cpu in online.iter() {
        sets.entry(key(places[cpu as usize])).or_default().push(cpu);
    }
    sink.u32(sets.len() as u32);
    for cpus in sets.into_values() {
        sink.string(CpuSet::from_iter(cpus).to_string().as_bytes());
    }
}

fn tracing_data(events: &[&Event]) -> Result<Vec<u8>> {
    let tracefs = Tracefs::find()?;
    let mut data = TracingData::new(
        sys::process::page_size() as u32,
        tracefs.read("events/header_page")?,
        tracefs.read("events/header_event")?,
        tracefs.read("printk_formats").unwrap_or_default(),
    );
    let names: BTreeSet<_> = events
        .iter()
        .filter_map(|event| event.tracepoint.as_ref())
        .collect();
    for name in names {
        data.add(name.system.as_bytes(), tracefs.format(name)?);
    }
    Ok(data.to_bytes())
}
