//! Completes the events' attributes with how they are sampled.

use base::{Arch, Diagnostic};
use perfdata::attr::{SW_DUMMY, TYPE_BREAKPOINT, TYPE_SOFTWARE, TYPE_TRACEPOINT};
use perfdata::{AttrFlags, BranchSampleType, EventAttr, ReadFormat, SampleType};
use sys::sysfs::{Pmu, Sysfs};

use super::options::{Method, Rate, Sampling, local_arch, register_mask};
use super::{ptrace, trace};
use crate::event::{Cpus, Event, Grouping};
use crate::open::kernel_knows;
use crate::sample_options::{CallGraph, MAX_STACK_SIZE};
use crate::{Error, Result, Target, Tasks};

const DEFAULT_FREQUENCY: u64 = 4000;

const TRACKING: AttrFlags = AttrFlags::MMAP
    .union(AttrFlags::MMAP2)
    .union(AttrFlags::COMM)
    .union(AttrFlags::COMM_EXEC)
    .union(AttrFlags::TASK)
    .union(AttrFlags::KSYMBOL);

/// When the events are on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timing {
    /// They start disabled.
    pub delayed: bool,
    /// They may be disabled later.
    pub pausable: bool,
}

/// Returns the events to open: those given, and perhaps one that only tracks maps and tasks.
pub(super) fn configure(
    mut events: Vec<Event>,
    sampling: &Sampling,
    target: &Target,
    timing: Timing,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<Event>> {
    if let Some(tool) = events.iter().find(|event| event.tool.is_some()) {
        return Err(Error::Usage(format!(
            "{} cannot be sampled, only counted by `ferf stat`",
            tool.name
        )));
    }
    if events.is_empty() {
        return Err(Error::Usage("there is no event to sample".into()));
    }

    if sampling.method == Method::Ptrace {
        for event in &mut events {
            set_fields(event, sampling, target)?;
            let starts_itself = target.is_workload() && !timing.delayed;
            event
                .attr
                .flags
                .set(AttrFlags::ENABLE_ON_EXEC, starts_itself);
        }
        return ptrace::complete_event(events, sampling, target, notes);
    }

    let sampling = &mut sampling.clone();
    let traces = trace::adjust(&mut events, sampling, target, notes)?;
    // Maps and tasks then get an event of their own, which stays on while the trace is stopped.
    let timing = Timing {
        pausable: timing.pausable || traces,
        ..timing
    };

    let mut leader_reads = false;
    let mut has_sampler = false;
    for event in &mut events {
        set_fields(event, sampling, target)?;
        set_rate(event, sampling, notes)?;
        let takes_samples = if event.grouping != Grouping::Member {
            leader_reads = event.settings.read_in_samples;
            has_sampler = !(leader_reads && leads_topdown(event));
            has_sampler
        } else {
            !leader_reads || !std::mem::replace(&mut has_sampler, true)
        };
        if !takes_samples {
            // Another's samples carry this event's value, so it takes none of its own.
            event.attr.sample_period = 0;
            event.attr.flags -= AttrFlags::FREQ;
        }
        event.attr.flags.set(
            AttrFlags::ENABLE_ON_EXEC,
            target.is_workload() && !timing.delayed,
        );
    }
    add_tracking(&mut events, sampling, target, timing);
    trace::complete(&mut events, target);
    unify_formats(&mut events);
    Ok(events)
}

/// Intel's `slots` may not sample where top-down events follow it, so the next member does.
fn leads_topdown(event: &Event) -> bool {
    let has_slots = |pmu: &Pmu| pmu.kind == event.attr.kind && pmu.alias("slots").is_some();
    event.grouping != Grouping::Alone
        && event.attr.config == 0x0400
        && Sysfs::local().pmus().iter().any(has_slots)
}

/// perf refuses a file whose events differ in their read format, or in where their id lies.
fn unify_formats(events: &mut [Event]) {
    let counts_losses = kernel_knows(|attr| attr.read_format = ReadFormat::LOST);
    let reads_groups = events
        .iter()
        .any(|event| event.attr.read_format.contains(ReadFormat::GROUP));
    let are_several = events.len() > 1;
    for Event { attr, .. } in events {
        if are_several {
            attr.sample_type |= SampleType::IDENTIFIER;
        }
        attr.read_format.set(ReadFormat::GROUP, reads_groups);
        attr.read_format.set(ReadFormat::LOST, counts_losses);
    }
}

/// The event's own terms come first, then the flags, then the default for its type.
fn chosen_rate(event: &Event, sampling: &Sampling) -> Rate {
    if let Some(period) = event.settings.period {
        return Rate::Period(period);
    }
    if let Some(hertz) = event.settings.frequency {
        return Rate::Frequency(hertz);
    }
    let samples_every_hit =
        matches!(event.attr.kind, TYPE_TRACEPOINT | TYPE_BREAKPOINT) || event.attr.is_dummy();
    match sampling.rate {
        Some(rate) => rate,
        None if samples_every_hit => Rate::Period(1),
        None => match event.settings.usual_period {
            Some(period) => Rate::Period(period),
            None => Rate::Frequency(DEFAULT_FREQUENCY),
        },
    }
}

fn max_sample_rate() -> u64 {
    sys::procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(100_000) as u64
}

fn set_rate(event: &mut Event, sampling: &Sampling, notes: &mut Vec<Diagnostic>) -> Result<()> {
    let wanted = match chosen_rate(event, sampling) {
        Rate::Period(period) => {
            event.attr.sample_period = period;
            return Ok(());
        }
        Rate::Frequency(hertz) => hertz,
        Rate::Fastest => max_sample_rate(),
    };

    let limit = max_sample_rate();
    if wanted > limit {
        let cause =
            format!("{wanted} Hz is above kernel.perf_event_max_sample_rate, which is {limit}");
        let remedy = format!("as root run `sysctl kernel.perf_event_max_sample_rate={wanted}`");
        if sampling.strict_frequency {
            return Err(Error::Forbidden(format!("{cause}; {remedy}")));
        }
        notes.push(
            Diagnostic::warning(format!("{cause}, so {limit} Hz is used")).with_remedy(remedy),
        );
        notes.dedup();
    }
    event.attr.sample_period = wanted.min(limit);
    event.attr.flags |= AttrFlags::FREQ;
    event.attr.sample_type |= SampleType::PERIOD - sampling.omitted_fields;
    Ok(())
}

fn set_fields(event: &mut Event, sampling: &Sampling, target: &Target) -> Result<()> {
    let Event { attr, settings, .. } = event;
    attr.sample_type = SampleType::IP | SampleType::TID | SampleType::TIME | sampling.fields;
    attr.read_format = ReadFormat::ID;
    attr.flags |= AttrFlags::SAMPLE_ID_ALL | sampling.flags;
    if target.tasks == Tasks::All || attr.sample_type.contains(SampleType::RAW) {
        attr.sample_type |= SampleType::CPU;
    }
    if attr.kind == TYPE_TRACEPOINT {
        attr.sample_type |= SampleType::RAW | SampleType::CPU | SampleType::PERIOD;
    }
    attr.sample_type -= sampling.omitted_fields;
    if let Some(time) = settings.time {
        attr.sample_type.set(SampleType::TIME, time);
    }
    // These architectures split the weight into several latencies.
    if matches!(sys::machine::arch(), Some(Arch::X86_64 | Arch::Ppc64))
        && attr.sample_type.contains(SampleType::WEIGHT)
        && kernel_knows(|attr| attr.sample_type = SampleType::WEIGHT_STRUCT)
    {
        attr.sample_type -= SampleType::WEIGHT;
        attr.sample_type |= SampleType::WEIGHT_STRUCT;
    }

    if let Some(inherit) = settings.inherit {
        attr.flags.set(AttrFlags::INHERIT, inherit);
    }
    // A ring of one thread cannot take its children's records, nor a sample hold their counts.
    if sampling.per_thread || settings.read_in_samples {
        attr.flags -= AttrFlags::INHERIT;
    }
    if settings.read_in_samples {
        attr.sample_type |= SampleType::READ | SampleType::ID;
        attr.read_format
            .set(ReadFormat::GROUP, event.grouping != Grouping::Alone);
    }
    if sampling.running_times || attr.flags.contains(AttrFlags::INHERIT_STAT) {
        attr.read_format |= ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    }

    if let Some(level) = sampling.level {
        level.impose(&mut attr.flags);
    }
    if let Some(clock) = sampling.clock {
        attr.flags |= AttrFlags::USE_CLOCKID;
        attr.clockid = clock;
    }
    attr.wakeup_events = sampling.wake_on_every_sample.into();
    attr.branch_sample_type = settings.branches.unwrap_or(sampling.branches);
    attr.sample_regs_user = sampling.user_registers;
    attr.sample_regs_intr = sampling.interrupt_registers;
    set_call_graph(event, sampling)?;

    let attr = &mut event.attr;
    attr.sample_type.set(
        SampleType::BRANCH_STACK,
        !attr.branch_sample_type.is_empty(),
    );
    attr.sample_type
        .set(SampleType::REGS_USER, attr.sample_regs_user != 0);
    attr.sample_type
        .set(SampleType::REGS_INTR, attr.sample_regs_intr != 0);
    Ok(())
}

fn set_call_graph(Event { attr, settings, .. }: &mut Event, sampling: &Sampling) -> Result<()> {
    let mut mode = settings.call_graph.unwrap_or(sampling.call_graph);
    if mode == CallGraph::Auto && attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER) {
        mode = CallGraph::FramePointer { max_stack: 0 };
    }
    settings.call_graph = Some(mode);

    match mode {
        CallGraph::None => {
            attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL | AttrFlags::EXCLUDE_CALLCHAIN_USER;
            return Ok(());
        }
        CallGraph::FramePointer { max_stack } => {
            attr.sample_max_stack = max_stack;
            // A leaf function's caller is only in the link register.
            if local_arch() == Some(Arch::Arm64) {
                attr.sample_regs_user |= 1 << 30;
            }
        }
        CallGraph::Dwarf { stack_size } => {
            copy_stack(attr, settings.stack_size.unwrap_or(stack_size))?;
        }
        CallGraph::Auto => {
            copy_stack(attr, settings.stack_size.unwrap_or(MAX_STACK_SIZE))?;
            // Unwinding may have to follow a sample at once. `Unwinding::pause` saves the wakeups
            // where it need not.
            attr.wakeup_events = 1;
        }
        CallGraph::Lbr if !attr.branch_sample_type.is_empty() => {
            return Err(Error::Usage(
                "`--call-graph lbr` takes the branch records, so it excludes -b and -j".into(),
            ));
        }
        CallGraph::Lbr => {
            use BranchSampleType as B;
            attr.branch_sample_type =
                B::USER | B::CALL_STACK | B::NO_FLAGS | B::NO_CYCLES | B::HW_INDEX;
        }
    }
    attr.sample_max_stack = settings.max_stack.unwrap_or(attr.sample_max_stack);
    attr.sample_type |= SampleType::CALLCHAIN;
    Ok(())
}

pub(super) fn copy_stack(attr: &mut EventAttr, size: u32) -> Result<()> {
    let Some(arch) = local_arch() else {
        return Err(Error::Unsupported(
            "ferf cannot unwind this architecture; use `--call-graph fp`".into(),
        ));
    };
    attr.sample_regs_user |= register_mask(arch);
    attr.sample_stack_user = size;
    attr.sample_type |= SampleType::STACK_USER;
    attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
    Ok(())
}

/// Whether a reader of the event's samples has to know the maps that are not executable.
fn needs_data_maps(event: &Event) -> bool {
    let fields = event.attr.sample_type;
    // Unwind tables lie in such maps, and perf finds them only there.
    let is_unwound_later = fields.contains(SampleType::STACK_USER) && !event.is_unwound_live();
    fields.contains(SampleType::ADDR) || is_unwound_later
}

/// The first event also reports maps and tasks, if it is on wherever and whenever they change.
fn add_tracking(events: &mut Vec<Event>, sampling: &Sampling, target: &Target, timing: Timing) {
    let mut flags = TRACKING | sampling.tracking;
    if events.iter().any(needs_data_maps) {
        flags |= AttrFlags::MMAP_DATA;
    }
    // An older kernel does without these, and names then come from /proc and from the files.
    for flag in [
        AttrFlags::BUILD_ID,
        AttrFlags::KSYMBOL,
        AttrFlags::BPF_EVENT,
    ] {
        if flags.contains(flag) && !kernel_knows(|attr| attr.flags |= flag) {
            flags -= flag;
        }
    }

    let inherits = events
        .iter()
        .any(|event| event.attr.flags.contains(AttrFlags::INHERIT));
    let first = &mut events[0];
    let follows_target = first.cpus == Cpus::Any
        && first.cgroup.is_none()
        && first.attr.flags.contains(AttrFlags::INHERIT) == inherits;
    if follows_target {
        first.attr.flags |= flags & AttrFlags::CONTEXT_SWITCH;
        flags -= AttrFlags::CONTEXT_SWITCH;
    }
    if follows_target && timing == Timing::default() && target.tasks != Tasks::All {
        first.attr.flags |= flags;
        return;
    }

    flags |= first.attr.flags & (AttrFlags::SAMPLE_ID_ALL | AttrFlags::USE_CLOCKID);
    flags.set(AttrFlags::INHERIT, inherits);
    // It takes no samples, but a kernel wants permission for the chains that it might have had.
    flags.set(
        AttrFlags::EXCLUDE_CALLCHAIN_KERNEL,
        first.attr.sample_type.contains(SampleType::CALLCHAIN),
    );
    flags.set(AttrFlags::ENABLE_ON_EXEC, target.is_workload());
    let hardware_only = SampleType::BRANCH_STACK | SampleType::PHYS_ADDR | SampleType::REGS_INTR;
    let attr = EventAttr {
        kind: TYPE_SOFTWARE,
        config: SW_DUMMY,
        sample_period: 1,
        sample_type: first.attr.sample_type - hardware_only - SampleType::READ - SampleType::RAW,
        flags: flags | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV,
        read_format: first.attr.read_format,
        clockid: first.attr.clockid,
        sample_regs_user: first.attr.sample_regs_user,
        sample_stack_user: first.attr.sample_stack_user,
        ..EventAttr::default()
    };
    // A task may map a file on one CPU and run it on another.
    let cpus = if target.tasks == Tasks::All {
        Cpus::Whole(Sysfs::local().online_cpus())
    } else {
        Cpus::Any
    };
    let mut tracking = Event {
        name: "dummy:u".into(),
        attr,
        cpus,
        ..Event::default()
    };
    tracking.settings.call_graph = first.settings.call_graph;
    events.push(tracking);
}
