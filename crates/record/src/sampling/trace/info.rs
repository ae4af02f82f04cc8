//! The records at the start of a recording from which its trace is decoded.

use base::Endian;
use perfdata::{AttrFlags, RecordKind, Sink, record};
use sys::sysfs::Sysfs;
use sys::{CpuSet, TimeConversion};

use super::{coresight, intel_pt};
use crate::event::TraceFormat;
use crate::open::OpenEvent;

/// TIME_CONV and AUXTRACE_INFO.
pub fn records(
    opened: &[OpenEvent],
    clock: Option<TimeConversion>,
    takes_snapshots: bool,
) -> Vec<u8> {
    let mut records = Vec::new();
    let sink = &mut Sink::new(&mut records, Endian::NATIVE);
    if let Some(clock) = clock {
        let (cycles, mask) = clock.short.unwrap_or_default();
        record::append(sink, RecordKind::TIME_CONV, 0, |sink| {
            sink.words([
                clock.shift.into(),
                clock.multiplier.into(),
                clock.zero,
                cycles,
                mask,
            ]);
            sink.bytes(&[1, clock.short.is_some().into(), 0, 0, 0, 0, 0, 0]);
        });
    }
    if let Some((kind, words)) = describe(opened, clock, takes_snapshots) {
        record::append(sink, RecordKind::AUXTRACE_INFO, 0, |sink| {
            sink.u32(kind).u32(0).words(words);
        });
    }
    records
}

/// perf's number for the format, and the format's own words.
fn describe(
    opened: &[OpenEvent],
    clock: Option<TimeConversion>,
    takes_snapshots: bool,
) -> Option<(u32, Vec<u64>)> {
    let traced = opened.iter().find(|open| open.event.trace.is_some())?;
    let trace = traced.event.trace.as_ref()?;
    let cpus: CpuSet = traced
        .counters
        .iter()
        .filter_map(|it| it.place.cpu)
        .collect();
    let is_per_cpu = !cpus.is_empty();

    Some(match trace.format {
        TraceFormat::IntelPt => {
            let switching = opened
                .iter()
                .find(|open| open.event.attr.flags.contains(AttrFlags::CONTEXT_SWITCH));
            let mut switches = None;
            if is_per_cpu && let Some(open) = switching {
                let is_of_whole_cpus = open.places.iter().all(|it| it.thread.is_none());
                switches = Some(is_of_whole_cpus);
            }
            let recording = intel_pt::Circumstances {
                clock,
                switches,
                takes_snapshots,
                is_per_cpu,
                filter: traced.event.filter.as_deref().unwrap_or_default(),
            };
            (1, intel_pt::info(trace, &recording))
        }
        TraceFormat::CoreSight => {
            let cpus = if is_per_cpu {
                cpus
            } else {
                Sysfs::local().online_cpus()
            };
            let units = coresight::units(trace, &cpus);
            (
                3,
                coresight::info(trace, &traced.event.attr, &units, takes_snapshots),
            )
        }
        TraceFormat::Spe => (4, vec![trace.pmu.kind.into(), is_per_cpu.into()]),
    })
}
