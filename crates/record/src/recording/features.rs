//! What a recording's header says about this machine and this run.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

use base::Endian;
use perfdata::{Features, SampleType, Sink, features};
use sys::CpuSet;
use sys::procfs::CpuInfo;
use sys::sysfs::{CpuPlace, Sysfs};
use sys::tracefs::Tracefs;
use tracefmt::TracingData;

use crate::Result;
use crate::event::Event;

pub(crate) fn describe(events: &[&Event], clock: Option<i32>) -> Result<Features> {
    let mut all = Features::new(Endian::NATIVE);
    let (system, sysfs) = (rustix::system::uname(), Sysfs::local());
    all.set_string(features::HOSTNAME, system.nodename().to_bytes());
    all.set_string(features::OSRELEASE, system.release().to_bytes());
    all.set_string(features::ARCH, system.machine().to_bytes());
    all.set_string(
        features::VERSION,
        concat!("ferf-", env!("CARGO_PKG_VERSION")).as_bytes(),
    );
    all.set_command_line(
        &std::env::args_os()
            .map(OsStringExt::into_vec)
            .collect::<Vec<_>>(),
    );
    let memory = rustix::system::sysinfo();
    let kilobytes = u128::from(memory.totalram) * u128::from(memory.mem_unit) / 1024;
    all.build(features::TOTAL_MEM, |sink| _ = sink.u64(kilobytes as u64));
    all.set_pmus(
        &sysfs
            .pmus()
            .into_iter()
            .map(|pmu| (pmu.kind, pmu.name))
            .collect::<Vec<_>>(),
    );
    describe_cpus(&mut all, &sysfs);
    if events.iter().any(|event| {
        let attr = &event.attr;
        attr.sample_type.contains(SampleType::BRANCH_STACK)
            && !attr
                .branch_sample_type
                .contains(perfdata::BranchSampleType::CALL_STACK)
    }) {
        all.set(features::BRANCH_STACK, Vec::new());
    }
    if let Some((clock, Ok((now, resolution)))) =
        clock.map(|clock| (clock, sys::process::read_clock(clock)))
    {
        let wall = super::output::since_epoch();
        all.build(features::CLOCKID, |sink| {
            _ = sink.u64(resolution.as_nanos() as u64)
        });
        all.build(features::CLOCK_DATA, |sink| {
            _ = sink
                .u32(1)
                .i32(clock)
                .words([wall, now].map(|time| time.as_nanos() as u64))
        });
    }
    if events
        .iter()
        .any(|event| event.attr.kind == perfdata::attr::TYPE_TRACEPOINT)
    {
        all.set(features::TRACING_DATA, tracing_data(events)?);
    }
    Ok(all)
}

fn describe_cpus(all: &mut Features, sysfs: &Sysfs) {
    let online = sysfs.online_cpus();
    let available = sysfs
        .present_cpus()
        .iter()
        .chain(online.iter())
        .max()
        .map_or(0, |last| last + 1);
    all.set_cpu_counts(available, online.len() as u32);
    let info = CpuInfo::read();
    if let Some(name) = ["model name", "cpu", "Processor", "uarch", "vendor_id"]
        .into_iter()
        .find_map(|key| info.get(key))
    {
        all.set_string(features::CPUDESC, name.as_bytes());
    }
    let x86: Option<Vec<&str>> = ["vendor_id", "cpu family", "model", "stepping"]
        .into_iter()
        .map(|key| info.get(key))
        .collect();
    if let Some(id) = x86
        .map(|parts| parts.join(","))
        .or_else(|| sysfs.cpu_model_register(online.iter().next()?))
    {
        all.set_string(features::CPUID, id.as_bytes());
    }

    let places: Vec<CpuPlace> = (0..available).map(|cpu| sysfs.cpu_place(cpu)).collect();
    let siblings = |sink: &mut Sink, key: fn(CpuPlace) -> [u32; 3]| {
        let mut sets: BTreeMap<[u32; 3], Vec<u32>> = BTreeMap::new();
        online
            .iter()
            .for_each(|cpu| sets.entry(key(places[cpu as usize])).or_default().push(cpu));
        sink.u32(sets.len() as u32);
        sets.into_values()
            .for_each(|cpus| _ = sink.string(CpuSet::from_iter(cpus).to_string().as_bytes()));
    };
    all.build(features::CPU_TOPOLOGY, |sink| {
        siblings(sink, |place| [place.socket, 0, 0]);
        siblings(sink, |place| [place.socket, place.die, place.core]);
        places
            .iter()
            .for_each(|place| _ = sink.u32(place.core).u32(place.socket));
        siblings(sink, |place| [place.socket, place.die, 0]);
        places.iter().for_each(|place| _ = sink.u32(place.die));
    });
}

fn tracing_data(events: &[&Event]) -> Result<Vec<u8>> {
    let tracefs = Tracefs::find()?;
    let (page, event) = (
        tracefs.read("events/header_page")?,
        tracefs.read("events/header_event")?,
    );
    let strings = tracefs.read("printk_formats").unwrap_or_default();
    let mut data = TracingData::new(sys::process::page_size() as u32, page, event, strings);
    let names: std::collections::BTreeSet<_> = events
        .iter()
        .filter_map(|event| event.tracepoint.as_ref())
        .collect();
    for name in names {
        data.add(name.system.as_bytes(), tracefs.format(name)?);
    }
    Ok(data.to_bytes())
}
