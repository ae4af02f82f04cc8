//! The one event that ptrace can sample, and what it cannot do.

use std::time::Duration;

use base::Diagnostic;
use perfdata::attr::{SW_CPU_CLOCK, SW_TASK_CLOCK, TYPE_SOFTWARE};
use perfdata::{AttrFlags, EventAttr, SampleType};

use super::registers;
use crate::event::Event;
use crate::sampling::options::{CLOCK_MONOTONIC, Rate, Sampling};
use crate::{Error, Result, Target, Tasks};

const DEFAULT_FREQUENCY: u64 = 99;
const MAX_FREQUENCY: u64 = 2000;
const NANOSECONDS: u64 = 1_000_000_000;

const FIELDS: SampleType = SampleType::IDENTIFIER
    .union(SampleType::IP)
    .union(SampleType::TID)
    .union(SampleType::TIME)
    .union(SampleType::CPU)
    .union(SampleType::PERIOD)
    .union(SampleType::CALLCHAIN)
    .union(SampleType::REGS_USER)
    .union(SampleType::STACK_USER);

/// Takes events whose fields are set, and adds the rate and what the records are to describe.
pub(in crate::sampling) fn complete_event(
    mut events: Vec<Event>,
    sampling: &Sampling,
    target: &Target,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<Event>> {
    if let Some(what) = first_unsupported(&events, sampling, target) {
        return Err(Error::Usage(format!("`--sampler ptrace` cannot {what}")));
    }
    registers::check_architecture()?;

    let event = &mut events[0];
    set_rate(event, sampling, notes)?;
    let attr = &mut event.attr;
    attr.clockid = sampling.clock.unwrap_or(CLOCK_MONOTONIC);
    attr.flags |= AttrFlags::USE_CLOCKID;
    attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::TASK;
    attr.flags |= AttrFlags::COMM | AttrFlags::COMM_EXEC;
    attr.flags |= sampling.tracking & AttrFlags::BUILD_ID;
    // perf finds unwind tables only in the maps that are not executable.
    if attr.sample_type.contains(SampleType::STACK_USER) {
        attr.flags |= AttrFlags::MMAP_DATA;
    }
    Ok(events)
}

/// The end of a sentence about the first thing that only perf events can do.
fn first_unsupported(
    events: &[Event],
    sampling: &Sampling,
    target: &Target,
) -> Option<&'static str> {
    const ONLY_CLOCK: &str = "sample any event but one cpu-clock";
    let [Event { attr, .. }] = events else {
        return Some(ONLY_CLOCK);
    };
    let is_clock =
        attr.kind == TYPE_SOFTWARE && matches!(attr.config, SW_CPU_CLOCK | SW_TASK_CLOCK);
    let wants_only_kernel = attr.flags.contains(AttrFlags::EXCLUDE_USER)
        || sampling.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER);
    let tracks_more = sampling
        .tracking
        .intersects(AttrFlags::CONTEXT_SWITCH | AttrFlags::CGROUP | AttrFlags::NAMESPACES);

    if !is_clock {
        Some(ONLY_CLOCK)
    } else if target.tasks == Tasks::All || target.cpus.is_some() || events[0].cgroup.is_some() {
        Some("watch CPUs or cgroups; give it a command, -p, -t or -u")
    } else if wants_only_kernel || !sampling.guests.is_empty() {
        Some("see the kernel or guests")
    } else if tracks_more || attr.flags.contains(AttrFlags::INHERIT_STAT) {
        Some("record context switches, cgroups, namespaces or counts")
    } else if !FIELDS.contains(attr.sample_type) {
        Some("record more than a sample's time, CPU, user registers and user stack")
    } else if !sampling.existing_maps || sampling.ring_pages.is_some() {
        Some("take --synth or -m: it has no ring buffers, and makes all records itself")
    } else {
        None
    }
}

fn set_rate(event: &mut Event, sampling: &Sampling, notes: &mut Vec<Diagnostic>) -> Result<()> {
    let Event { attr, settings, .. } = event;
    let own = settings.period.map(Rate::Period);
    let own = own.or(settings.frequency.map(Rate::Frequency));
    let hertz = match own.or(sampling.rate) {
        None => DEFAULT_FREQUENCY,
        Some(Rate::Fastest) => MAX_FREQUENCY,
        Some(Rate::Frequency(hertz)) => hertz.max(1),
        Some(Rate::Period(period)) if period >= NANOSECONDS / MAX_FREQUENCY => {
            attr.sample_period = period;
            return Ok(());
        }
        Some(Rate::Period(period)) => NANOSECONDS.div_ceil(period.max(1)),
    };

    if hertz > MAX_FREQUENCY {
        let cause = format!("{hertz} Hz is above the {MAX_FREQUENCY} Hz that ptrace samples at");
        if sampling.strict_frequency {
            return Err(Error::Usage(cause));
        }
        notes.push(Diagnostic::warning(format!("{cause}, so that is used")));
    }
    attr.sample_period = hertz.min(MAX_FREQUENCY);
    attr.flags |= AttrFlags::FREQ;
    attr.sample_type |= SampleType::PERIOD - sampling.omitted_fields;
    Ok(())
}

/// The CPU time that one sample stands for.
pub(super) fn period(attr: &EventAttr) -> Duration {
    if attr.flags.contains(AttrFlags::FREQ) {
        Duration::from_nanos(NANOSECONDS / attr.sample_period)
    } else {
        Duration::from_nanos(attr.sample_period)
    }
}
