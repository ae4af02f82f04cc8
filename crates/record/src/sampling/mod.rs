//! Open events that take samples, as a source of whole records in rounds.

mod configure;
mod options;
mod ptrace;
mod rings;
mod sink;
mod source;
mod tally;
mod trace;
mod unwinding;
mod wall;

use std::io;
use std::time::Duration;

use base::{Diagnostic, Endian};
use perfdata::wall::Role;
use perfdata::{
    AttrFlags, Body, BranchSampleType, Events, ReadFormat, RecordKind, Records, SampleId,
    SampleType,
};
use symbols::kernel::Running;

pub(crate) use configure::Timing;
pub use options::{
    Level, Method, Rate, Sampling, Snapshot, TraceOptions, Wall, WallLevel, parse_clock,
    parse_registers,
};
pub use sink::{PollFlags, RecordSink};
use source::Source;
pub use tally::Tally;
pub use trace::parse_address_filters;
use trace::{Delivery, Tracer};
use unwinding::Unwinding;
pub use unwinding::{Layouts, StartUnwinder, Unwinder};
use wall::Pace;
pub use wall::{Pulse, WallEvents};

use crate::error::IoContext;
use crate::event::{Event, Grouping, WallPart};
use crate::open::OpenEvent;
pub use crate::sample_options::{CallGraph, parse_branch_filter};
use crate::synthesize::{self, Modules, Stream};
use crate::{Result, Target};

/// The rings are drained at least this often, which bounds what the death of ferf can cost.
const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// Rounds start this short, and grow, so that the files of a short-lived process are still there
/// to be captured.
const SHORTEST_ROUND: Duration = Duration::from_millis(5);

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
    crate::open::kernel_knows(|attr| attr.sample_type = perfdata::SampleType::CGROUP)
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

    /// Records for the watched threads that exist already, and their maps.
    pub fn describe_tasks(&mut self, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        let processes = self
            .processes
            .clone()
            .unwrap_or_else(sys::procfs::processes);
        self.describe_processes(&processes, notes)
    }

    /// What a file has to start with for its hardware trace to be decoded.
    pub(crate) fn describe_trace(&self) -> Vec<u8> {
        match &self.tracer {
            Some(tracer) => tracer.describe(&self.opened),
            None => Vec::new(),
        }
    }

    /// Records for hardware trace, the kernel, its modules and BPF programs, guests and cgroups.
    pub fn describe_kernel(&mut self, kernel: &Running, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        let tracking = self.tracking();
        let mut stream = Stream::new(&self.events[0].attr, tracking);
        stream.records = self.describe_trace();
        if let Some(modules) = &mut self.modules {
            if synthesize::kernel(&mut stream, kernel, notes) {
                modules.describe(&mut stream);
            }
            if tracking.contains(AttrFlags::BPF_EVENT) {
                synthesize::bpf_programs(&mut stream);
            }
        }
        for guest in &self.sampling.guests {
            guest.describe(&mut stream);
        }
        if tracking.contains(AttrFlags::CGROUP) {
            synthesize::cgroups(&mut stream);
        }
        stream.records
    }

    pub fn describe_processes(
        &mut self,
        processes: &[i32],
        notes: &mut Vec<Diagnostic>,
    ) -> Vec<u8> {
        let mut stream = Stream::new(&self.events[0].attr, self.tracking());
        if self.sampling.existing_tasks {
            synthesize::processes(&mut stream, processes, self.sampling.existing_maps, notes);
        }
        if let Some(unwinding) = &mut self.unwinding {
            unwinding.unwinder.describe(&stream.records);
        }
        stream.records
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

    /// Drains the rings into `sink`, round after round, until it says stop. The events stay on.
    pub fn run(&mut self, sink: &mut impl RecordSink) -> Result<()> {
        self.source.start()?;
        if self.pace.is_some() {
            // This marks the moment from which the threads that exist already are accounted for.
            self.drain_waits(sink, false)?;
        }
        loop {
            let rings_were_idle = self.wait(sink);
            if sink.begin_round(self)?.is_break() {
                break;
            }
            self.drain(sink)?;
            if let Some(unwinding) = &mut self.unwinding {
                let Some(records) = unwinding.next_round(rings_were_idle) else {
                    continue;
                };
                self.deliver(&records, sink)?;
            }
            if sink.end_round(self)?.is_break() {
                break;
            }
        }
        self.flush(sink)
    }

    /// Stops the events, and gives `sink` the last records. It does not end their round.
    pub fn finish(&mut self, sink: &mut impl RecordSink) -> Result<()> {
        self.disable()?;
        self.source.stop(&mut self.tally);
        self.drain(sink)?;
        if self.snapshots().is_some_and(|it| it.at_exit) {
            self.take_snapshot(sink)?;
        }
        if self.pace.is_none() {
            let losses = self.describe_last_losses()?;
            self.pass_on(&losses, sink)?;
        }
        self.flush(sink)
    }

    /// Returns whether the wait ended without a signal from any ring.
    fn wait(&mut self, sink: &mut impl RecordSink) -> bool {
        let mut time_left = self.pace.as_mut().map_or(self.round, Pace::interval);
        if let Some(unwinding) = &self.unwinding {
            let pause = unwinding.pause().min(time_left);
            if !pause.is_zero() {
                sink.wait(&[], pause);
                time_left -= pause;
            }
        }
        let mut fds = self.source.fds(&self.opened);
        let ordinary = fds.len();
        fds.extend(self.tracer.iter().flat_map(|it| it.fds(&self.opened)));
        let states = sink.wait(&fds, time_left);
        self.source.note_hangups(&states);
        if let Some(tracer) = &mut self.tracer {
            tracer.note_hangups(&states[ordinary..]);
        }
        self.tally.wakeups += 1;

        // Short rounds date modules better.
        self.round = if self.modules.as_ref().is_some_and(Modules::are_changing) {
            SHORTEST_ROUND
        } else {
            LONGEST_ROUND.min(self.round + self.round / 2)
        };
        self.pace.is_none() && states.iter().all(PollFlags::is_empty)
    }

    /// Passes on what every ring holds, and the modules that came or went.
    fn drain(&mut self, sink: &mut impl RecordSink) -> Result<()> {
        if self.pace.is_some() {
            return self.drain_waits(sink, false);
        }
        let fullest = self.source.drain(|run| {
            self.tally
                .add(run, &self.events, |record| sink.side_band(record));
            forward(run, &mut self.unwinding, sink)
        })?;
        if let Some((tracer, mut to)) = self.tracer_with(sink) {
            tracer.drain(&mut to)?;
        }
        let changes = self.describe_module_changes();
        self.pass_on(&changes, sink)?;

        match &mut self.unwinding {
            Some(unwinding) => {
                if fullest > self.source.size() / 2 {
                    unwinding.shorten_pause();
                }
                unwinding.unwinder.submit();
            }
            None => self.tally.newest_delivered = self.tally.newest,
        }
        Ok(())
    }

    /// The same where waits are recorded. Samples and losses are counted when they are delivered,
    /// since the sink gets others than the rings had.
    fn drain_waits(&mut self, sink: &mut impl RecordSink, settles: bool) -> Result<()> {
        let changes = self.describe_module_changes();
        self.pass_on(&changes, sink)?;
        let (Some(pace), Some(unwinding)) = (&mut self.pace, &mut self.unwinding) else {
            return Ok(());
        };

        let start = pace.now();
        let mut in_rings = Tally::default();
        let mut switch_records = 0;
        self.source.drain(|run| {
            in_rings.add(run, &self.events, |record| match record.kind {
                RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE => switch_records += 1,
                _ => sink.side_band(record),
            });
            unwinding.unwinder.push(run);
            Ok(())
        })?;
        self.tally.newest = self.tally.newest.max(in_rings.newest);

        unwinding.unwinder.pulse(Pulse {
            start,
            end: pace.now(),
            is_enabled: pace.is_enabled(),
            may_have_lost: self.source.may_have_lost_switches(),
            settles,
        });
        unwinding.unwinder.submit();
        pace.thin(f64::from(switch_records) / 2.0, &self.opened)
    }

    fn describe_module_changes(&mut self) -> Vec<u8> {
        let mut stream = Stream::new(&self.events[0].attr, self.tracking());
        if let Some(modules) = &mut self.modules {
            modules.describe_changes(&mut stream, self.tally.newest);
        }
        stream.records
    }

    /// Hands over records that ferf made, in the way of the kernel's.
    fn pass_on(&mut self, records: &[u8], sink: &mut impl RecordSink) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        for (_, record) in Records::new(records, Endian::NATIVE) {
            sink.side_band(&record);
        }
        forward(records, &mut self.unwinding, sink)
    }

    /// Gives `sink` all that the unwinder still has.
    fn flush(&mut self, sink: &mut impl RecordSink) -> Result<()> {
        if self.pace.is_some() {
            self.drain_waits(sink, true)?;
        }
        let Some(Unwinding { unwinder, .. }) = &mut self.unwinding else {
            return Ok(());
        };
        unwinder.submit();
        unwinder.flush();
        let records = unwinder.take();
        self.deliver(&records, sink)
    }

    /// Gives `sink` records that have passed the unwinder, which puts each batch in time order.
    fn deliver(&mut self, records: &[u8], sink: &mut impl RecordSink) -> Result<()> {
        let Some((_, last)) = Records::new(records, Endian::NATIVE).last() else {
            return Ok(());
        };
        let time = match last.kind {
            RecordKind::SAMPLE => self.events.sample_time(&last),
            _ => self.events.sample_id(&last).time,
        };
        self.tally.newest_delivered = self.tally.newest_delivered.max(time);
        if self.pace.is_some() {
            self.tally.add(records, &self.events, |_| ());
            self.tally.add_starts_of_spans(records, &self.events);
        }
        sink.records(records)
    }

    /// The kernel reports a loss with its next record, which after `disable` never comes.
    fn describe_last_losses(&mut self) -> Result<Vec<u8>> {
        let all = count_lost(&self.opened).context(|| "cannot read the events' losses".into())?;
        let count = all.saturating_sub(self.tally.lost);
        if count == 0 {
            return Ok(Vec::new());
        }
        let id = self.events[0].ids[0];

        // At high rates a kernel may count samples as lost though the ring had room for them.
        let body = if self.source.was_full() {
            self.tally.lost += count;
            Body::Lost { id, count }
        } else {
            self.tally.dropped += count;
            Body::LostSamples { count }
        };
        let sample_id = SampleId {
            time: self.tally.newest,
            id,
            ..SampleId::default()
        };
        let mut stream = Stream::new(&self.events[0].attr, AttrFlags::empty());
        stream.push_with(&body, sample_id);
        Ok(stream.records)
    }

    /// Where hardware trace is kept only in snapshots.
    pub(crate) fn snapshots(&self) -> Option<Snapshot> {
        self.tracer.as_ref()?.snapshot()
    }

    pub(crate) fn take_snapshot(&mut self, sink: &mut impl RecordSink) -> Result<()> {
        match self.tracer_with(sink) {
            Some((tracer, mut to)) => tracer.take_snapshot(&mut to),
            None => Ok(()),
        }
    }

    fn tracer_with<'a, S>(
        &'a mut self,
        sink: &'a mut S,
    ) -> Option<(&'a mut Tracer, Delivery<'a, S>)> {
        let to = Delivery {
            opened: &self.opened,
            events: &self.events,
            tally: &mut self.tally,
            sink,
        };
        Some((self.tracer.as_mut()?, to))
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

fn forward(
    records: &[u8],
    unwinding: &mut Option<Unwinding>,
    sink: &mut impl RecordSink,
) -> Result<()> {
    match unwinding {
        Some(unwinding) => {
            unwinding.unwinder.push(records);
            Ok(())
        }
        None => sink.records(records),
    }
}

/// All the records that the kernel has counted as lost, where it keeps such a count.
fn count_lost(opened: &[OpenEvent]) -> io::Result<u64> {
    let mut lost = 0;
    for open in opened {
        let format = open.event.attr.read_format;
        let is_read_with_leader =
            format.contains(ReadFormat::GROUP) && open.event.grouping == Grouping::Member;
        if !format.contains(ReadFormat::LOST) || is_read_with_leader {
            continue;
        }
        for counter in &open.counters {
            lost += lost_records(&counter.fd.read(3 + 3 * opened.len())?, format);
        }
    }
    Ok(lost)
}

/// Each value that `read` gives is followed by its id and its losses.
fn lost_records(words: &[u64], format: ReadFormat) -> u64 {
    if !format.contains(ReadFormat::GROUP) {
        return words.last().copied().unwrap_or(0);
    }
    words
        .rchunks_exact(3)
        .take(words.first().copied().unwrap_or(0) as usize)
        .map(|value| value[2])
        .sum()
}

fn describe_layouts(opened: &[OpenEvent], sampling: &Sampling) -> Result<Layouts> {
    let sampled = describe_events(opened)?;
    let mut delivered = sampled.to_vec();
    for (event, open) in delivered.iter_mut().zip(opened) {
        if open.event.is_unwound_live() {
            event.attr = unwinding::as_delivered(event.attr.clone(), sampling);
        }
        // They hold the arguments of the system call.
        if open.event.settings.wall_part == Some(WallPart::SwitchStacks) {
            event.attr.sample_type |= SampleType::REGS_USER;
            event.attr.sample_regs_user = open.event.attr.sample_regs_user;
        }
    }
    Ok(Layouts {
        sampled,
        delivered: Events::new(delivered),
        wall: None,
    })
}

fn describe_events(opened: &[OpenEvent]) -> Result<Events> {
    let mut events = Vec::new();
    for (index, open) in opened.iter().enumerate() {
        let ids: io::Result<_> = open
            .counters
            .iter()
            .map(|counter| counter.fd.id())
            .collect();
        let members = opened[index + 1..]
            .iter()
            .take_while(|next| next.event.grouping == Grouping::Member)
            .count();
        events.push(perfdata::Event {
            attr: open.event.attr.clone(),
            ids: ids.context(|| format!("cannot read the id of {}", open.event.name))?,
            name: open.event.name.as_str().into(),
            group: match &open.event.grouping {
                Grouping::Leader(name) if members > 0 => Some((name.as_str().into(), 1 + members)),
                _ => None,
            },
        });
    }
    Ok(Events::new(events))
}
