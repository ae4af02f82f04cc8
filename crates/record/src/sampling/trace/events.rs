//! Completes the events of a recording with hardware trace.

use base::Diagnostic;
use perfdata::{AttrFlags, BranchSampleType, SampleType};
use sys::sysfs::Sysfs;

use super::{coresight, filter, intel_pt};
use crate::event::{Cpus, Event, Grouping, Trace, TraceFormat};
use crate::open::{Exemption, OpenEvent, kernel_knows, paranoid_allows};
use crate::sample_options::CallGraph;
use crate::sampling::options::{Rate, Sampling};
use crate::{Error, Result, Target, Tasks};

/// What SPE takes where sysfs gives no least interval.
const SPE_INTERVAL: u64 = 4096;

/// Comes before the events are configured for sampling. Returns whether any of them traces.
pub fn adjust(
    events: &mut [Event],
    sampling: &mut Sampling,
    target: &Target,
    notes: &mut Vec<Diagnostic>,
) -> Result<bool> {
    let Some(first) = events.iter().position(|event| event.trace.is_some()) else {
        if sampling.trace.snapshot.is_some() || sampling.trace.pages.is_some() {
            return Err(Error::Usage(
                "-S and the second size of -m are for hardware trace: -e intel_pt//, cs_etm// or \
                 arm_spe//"
                    .into(),
            ));
        }
        return Ok(false);
    };
    refuse_combinations(events, sampling)?;
    // perf's decoders take the first event for the one that traced.
    if events[first].grouping == Grouping::Alone {
        events[..=first].rotate_right(1);
    }
    if sampling.call_graph != CallGraph::None && events.iter().all(|it| it.trace.is_some()) {
        let note = Diagnostic::note("hardware trace records no call chains of its own");
        notes.push(note.with_remedy("`report --itrace=ig` makes them from Intel PT or CoreSight"));
    }

    for event in events {
        if let Some(trace) = event.trace.clone() {
            adjust_event(event, &trace, sampling, target, notes).map_err(|problem| {
                Error::Usage(format!("cannot trace with {}: {problem}", event.name))
            })?;
        }
    }
    // perf 6.1 cannot match the records of a CPU with the trace of a thread. But from Linux 6.3, the
    // ids of CoreSight's units come in records that mean nothing without their CPU.
    if !sampling.per_thread || sys::machine::kernel_version() >= Some((6, 3)) {
        sampling.fields |= SampleType::CPU;
    }
    if !sampling.per_thread {
        sampling.tracking |= AttrFlags::CONTEXT_SWITCH;
    }
    Ok(true)
}

/// The size of the ordinary rings, where it has to leave a user's locked memory to the trace.
pub fn ordinary_ring_pages(opened: &[OpenEvent]) -> Option<usize> {
    const BYTES: usize = 256 << 10;
    let traces = opened.iter().any(|open| open.event.trace.is_some());
    if !traces || Exemption::here().is_held {
        return None;
    }
    Some((BYTES / sys::process::page_size()).max(1))
}

fn refuse_combinations(events: &[Event], sampling: &Sampling) -> Result<()> {
    let traces: Vec<&Trace> = events.iter().filter_map(|it| it.trace.as_ref()).collect();
    let is_rival = |(index, trace): (usize, &&Trace)| {
        trace.format != traces[0].format || traces[..index].iter().any(|it| it.pmu == trace.pmu)
    };
    let unwinds_live = |event: &Event| {
        event.trace.is_none()
            && event.settings.call_graph.unwrap_or(sampling.call_graph) == CallGraph::Auto
    };
    let problem = if traces.iter().enumerate().any(is_rival) {
        "a recording holds the hardware trace of one event; record the others apart"
    } else if sampling.clock.is_some() {
        "hardware trace has a clock of its own, so it excludes -k"
    } else if events.iter().any(unwinds_live) {
        "hardware trace excludes `--call-graph auto`; use fp or dwarf"
    } else {
        return Ok(());
    };
    Err(Error::Usage(problem.into()))
}

fn adjust_event(
    event: &mut Event,
    trace: &Trace,
    sampling: &Sampling,
    target: &Target,
    notes: &mut Vec<Diagnostic>,
) -> std::result::Result<(), String> {
    let attr = &mut event.attr;
    let mut period = 1;
    match trace.format {
        TraceFormat::IntelPt => {
            intel_pt::set_defaults(trace, attr);
            intel_pt::check(trace, attr)?;
            let snapshot = sampling.trace.snapshot.and_then(|it| it.size);
            let sync_period = intel_pt::sync_period(trace, attr);
            if snapshot.is_some_and(|size| size as u64 <= sync_period) {
                let warning = Diagnostic::warning(format!(
                    "a snapshot may hold no place at which decoding can start, since those are \
                     {sync_period} bytes apart"
                ));
                notes.push(warning.with_remedy("enlarge it, or give `psb_period=0`"));
            }
        }
        TraceFormat::CoreSight => {
            let cpus = target
                .cpus
                .clone()
                .unwrap_or_else(|| Sysfs::local().online_cpus());
            let units = coresight::units(trace, &cpus);
            coresight::set_defaults(trace, attr, !sampling.per_thread);
            coresight::check(trace, attr, &units)?;
            if units.len() < cpus.len() {
                let traced: sys::CpuSet = units.iter().map(coresight::Unit::cpu).collect();
                let message = format!("only CPU {traced} has a trace unit, so no other is traced");
                notes.push(Diagnostic::warning(message));
                event.cpus = Cpus::Only(traced);
            }
        }
        TraceFormat::Spe => {
            trace.set_default(attr, "ts_enable", (!sampling.per_thread).into());
            let least = trace.decimal("caps/min_interval");
            period = match (event.settings.frequency, sampling.rate) {
                (None, Some(Rate::Period(period))) => period,
                (None, None) => least.map_or(SPE_INTERVAL, |least| least as u64),
                _ if event.settings.period.is_some() => 0,
                _ => return Err("SPE takes no frequency; give -c N or `period=N`".into()),
            };
        }
    }
    event.settings.period.get_or_insert(period);
    event.settings.call_graph = Some(CallGraph::None);
    event.settings.branches = Some(BranchSampleType::empty());

    if let Some(typed) = &event.filter {
        let most = trace.decimal("nr_addr_filters").unwrap_or(0) as usize;
        event.filter = Some(filter::for_kernel(typed, most, target.tasks != Tasks::All)?);
    }
    Ok(())
}

/// Comes after the events are configured, when the last of them tracks maps and tasks.
pub fn complete(events: &mut Vec<Event>, target: &Target) {
    let mut tracking = AttrFlags::empty();
    let mut follows_kernel_code = false;
    for Event { trace, attr, .. } in events.iter_mut() {
        let Some(trace) = trace else {
            continue;
        };
        tracking |= attr.flags & AttrFlags::CONTEXT_SWITCH;
        attr.flags -= AttrFlags::CONTEXT_SWITCH;
        if trace.format == TraceFormat::Spe {
            tracking |= AttrFlags::MMAP_DATA;
            attr.sample_type |= SampleType::DATA_SRC;
            if trace.term(attr, "pa_enable") != 0 {
                attr.sample_type |= SampleType::PHYS_ADDR;
            }
        } else {
            follows_kernel_code |= !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
        }
    }
    let Some(tracker) = events.last_mut() else {
        return;
    };
    tracker.attr.flags |= tracking;
    if !follows_kernel_code || !may_watch_whole_cpus() {
        return;
    }

    // The kernel's code changes for all, whichever task patches it or loads a program.
    let mut changes = tracker.attr.flags & (AttrFlags::KSYMBOL | AttrFlags::BPF_EVENT);
    if kernel_knows(|attr| attr.flags |= AttrFlags::TEXT_POKE) {
        changes |= AttrFlags::TEXT_POKE;
    }
    if target.tasks == Tasks::All {
        tracker.attr.flags |= changes;
    } else if !changes.is_empty() {
        let mut watcher = tracker.clone();
        let kept = AttrFlags::SAMPLE_ID_ALL | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        watcher.attr.flags = tracker.attr.flags & kept | changes;
        watcher.cpus = Cpus::Whole(Sysfs::local().online_cpus());
        tracker.attr.flags -= changes;
        events.push(watcher);
    }
}

fn may_watch_whole_cpus() -> bool {
    paranoid_allows(0)
}
