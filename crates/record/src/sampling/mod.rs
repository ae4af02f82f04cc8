//! Open events that take samples, as a source of whole records in rounds.

mod configure;
mod draining;
mod existing;
mod layouts;
mod losses;
mod options;
mod ptrace;
mod rings;
mod sink;
mod source;
mod tally;
mod trace;
mod unwinding;
mod wall;

use std::time::Duration;

use base::Diagnostic;
use perfdata::wall::Role;
use perfdata::{AttrFlags, BranchSampleType, Events, SampleType};

pub(crate) use configure::Timing;
use draining::SHORTEST_ROUND;
use layouts::describe_layouts;
pub use options::{
    CLOCK_MONOTONIC, Level, Method, Rate, Sampling, Snapshot, TraceOptions, Wall, WallLevel,
    parse_clock, parse_registers,
};
pub use sink::{PollFlags, RecordSink, mark_end_of_round};
use source::Source;
pub use tally::Tally;
use trace::Tracer;
pub use trace::parse_address_filters;
use unwinding::Unwinding;
pub use unwinding::{Layouts, StartUnwinder, Unwinder};
use wall::Pace;
pub use wall::{Pulse, WallEvents};

use crate::event::Event;
use crate::open::OpenEvent;
pub use crate::sample_options::{CallGraph, parse_branch_filter};
use crate::synthesize::Modules;
use crate::{Result, Target};

/// Sampling events with their ring buffers.
///
/// Its user calls `open`, has what exists already described, and calls `enable`. Then `run` drains
/// the rings into a sink until that says stop, and may be called again with another. `finish` gives
/// the last records.
pub struct Sampler {
    source: Source,
    /// Where an event writes hardware trace.
    tracer: Option<Tracer>,
    opened: Vec<OpenEvent>,
    _pins: Vec<sys::EventFd>,
    /// As the sink gets their records.
    events: Events,
    unwinding: Option<Unwinding>,
    /// Where waits are recorded.
    pace: Option<Pace>,
    sampling: Sampling,
    /// The processes that were named; `None` for all.
    processes: Option<Vec<i32>>,
    /// `None` where the kernel is not sampled.
    modules: Option<Modules>,
    tally: Tally,
    /// The longest that the next round waits for a ring to fill.
    round: Duration,
}

/// The attributes as they would be passed to the kernel at the first try.
pub fn attributes(events: Vec<Event>, sampling: &Sampling, target: &Target) -> Result<Vec<Event>> {
    configure_all(events, sampling, target, Timing::default(), &mut Vec::new())
}

/// With the events that waits need, if those are recorded.
fn configure_all(
    events: Vec<Event>,
    sampling: &Sampling,
    target: &Target,
    mut timing: Timing,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<Event>> {
    let mut sampling = sampling.clone();
    if sampling.wall.is_some() {
        wall::adjust(&mut sampling, &mut timing, &events, target)?;
    }
    let mut events = configure::configure(events, &sampling, target, timing, notes)?;
    if let Some(wall) = sampling.wall {
        wall::add_events(&mut events, wall)?;
    }
    unwinding::protect_cgroups(&mut events);
    Ok(events)
}

/// Linux 5.7 and later can, if it is built to.
pub fn kernel_samples_cgroups() -> bool {
    crate::open::kernel_knows(|attr| attr.sample_type = SampleType::CGROUP)
}

impl Sampler {
    /// Only maps and tasks are tracked until `enable`.
    pub fn open(
        events: Vec<Event>,
        sampling: &Sampling,
        target: &Target,
        start_unwinder: &StartUnwinder,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Sampler> {
        if let Some(traced) = events.iter().find(|event| event.trace.is_some()) {
            let message = format!(
                "{} is hardware trace, which only `ferf record` takes",
                traced.name
            );
            return Err(crate::Error::Usage(message));
        }
        let timing = Timing::default();
        Sampler::open_with(
            events,
            sampling,
            target,
            None,
            timing,
            start_unwinder,
            notes,
        )
    }

    /// `workload` is the pid of a process that has yet to `exec`.
    pub(crate) fn open_with(
        events: Vec<Event>,
        sampling: &Sampling,
        target: &Target,
        workload: Option<i32>,
        timing: Timing,
        start_unwinder: &StartUnwinder,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Sampler> {
        let scope = target.scope(workload, !sampling.per_thread)?;
        let asked = events.len();
        let mut events = configure_all(events, sampling, target, timing, notes)?;
        sys::process::allow_many_files();
        let (source, mut opened) = match sampling.method {
            Method::PerfEvents => Source::open_perf_events(events, asked, sampling, &scope, notes)?,
            Method::Ptrace => Source::open_ptrace(events.remove(0), target, &scope, workload)?,
        };

        let sees_kernel = opened.iter().map(|open| &open.event.attr).any(|attr| {
            !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)
                || attr.branch_sample_type.contains(BranchSampleType::KERNEL)
        });
        let mut layouts = describe_layouts(&opened, sampling)?;
        let mut pace = None;
        if let Some(wall) = sampling.wall {
            let events = wall::describe(wall, &opened, &layouts.delivered, &scope, target)?;
            pace = Some(Pace::new(wall.level, events.clock, &mut opened));
            layouts.wall = Some(events);
            notes.extend(wall::check_room(&opened, source.size()));
        }
        let mut unwinding = None;
        if pace.is_some() || opened.iter().any(|open| open.event.is_unwound_live()) {
            let pause = match pace {
                Some(_) => Duration::MAX,
                None => unwinding::safe_pause(&opened, source.size()),
            };
            unwinding = Some(Unwinding::new(start_unwinder(layouts.clone())?, pause));
        }
        Ok(Sampler {
            source,
            tracer: Tracer::map(&mut opened, &sampling.trace, notes)?,
            events: layouts.wall.map_or(layouts.delivered, |wall| wall.written),
            unwinding,
            pace,
            _pins: crate::open::pin_counts_to_threads(&opened),
            opened,
            sampling: sampling.clone(),
            processes: scope.processes(),
            modules: sees_kernel.then(Modules::default),
            tally: Tally {
                is_wall_clock: sampling.wall.is_some_and(|it| it.role == Role::WallClock),
                ..Tally::default()
            },
            round: SHORTEST_ROUND,
        })
    }

    pub fn events(&self) -> &Events {
        &self.events
    }

    /// What the header of a recording would say.
    pub fn features(&self) -> Result<perfdata::Features> {
        let mut events: Vec<&Event> = self.opened.iter().map(|open| &open.event).collect();
        events.retain(|event| event.settings.wall_part.is_none() || event.tracepoint.is_none());
        let first = &events[0].attr;
        let clock = first
            .flags
            .contains(AttrFlags::USE_CLOCKID)
            .then_some(first.clockid);
        crate::features::describe(&events, clock)
    }

    pub fn sees_kernel(&self) -> bool {
        self.modules.is_some()
    }

    /// The processes that were named; `None` where all are watched.
    pub fn processes(&self) -> Option<&[i32]> {
        self.processes.as_deref()
    }

    pub(crate) fn tracking(&self) -> AttrFlags {
        self.events.iter().map(|event| event.attr.flags).collect()
    }

    /// Starts the events that do not wait for the workload's `exec`.
    pub fn enable(&self) -> Result<()> {
        for open in &self.opened {
            if !open.starts_itself() {
                open.set_enabled(true)?;
            }
        }
        Ok(())
    }

    pub(crate) fn disable(&self) -> Result<()> {
        for open in &self.opened {
            open.set_enabled(false)?;
        }
        Ok(())
    }

    /// Whether every watched task, and every child that inherited the events, has ended.
    pub fn all_tasks_ended(&self) -> bool {
        self.source.all_tasks_ended()
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn forget_sample_times(&mut self) {
        self.tally.sample_times = None;
    }

    pub(crate) fn opened(&self) -> &[OpenEvent] {
        &self.opened
    }
}
