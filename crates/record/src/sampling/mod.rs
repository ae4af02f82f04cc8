//! Open events that take samples, as a source of whole records in rounds.

mod configure;
mod options;
mod rings;
mod tally;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use base::Diagnostic;
use perfdata::{AttrFlags, Body, BranchSampleType, Events, ReadFormat, Record, SampleId};
use rustix::event::PollFlags;
use symbols::kernel::Running;

pub(crate) use configure::Timing;
pub(crate) use options::parse_stack_size;
pub use options::{
    CallGraph, Level, Rate, Sampling, parse_branch_filter, parse_clock, parse_registers,
};
use rings::Rings;
pub use tally::Tally;

use crate::error::IoContext;
use crate::event::{Event, Grouping};
use crate::open::{OpenEvent, Purpose, open_all};
use crate::synthesize::{self, Modules, Stream};
use crate::{Error, Result, Target};

/// Takes what a round brings.
pub trait Consumer {
    /// One or more whole records.
    fn records(&mut self, run: &[u8]) -> io::Result<()>;

    /// Each record that is not a sample, before the run that holds it.
    fn side_band(&mut self, _record: &Record) {}
}

impl Consumer for Vec<u8> {
    fn records(&mut self, run: &[u8]) -> io::Result<()> {
        self.extend_from_slice(run);
        Ok(())
    }
}

/// A live view calls `open`, `describe` and `enable`, and then `wait` and `drain` in turn.
pub struct Sampler {
    rings: Rings,
    opened: Vec<OpenEvent>,
    events: Events,
    sampling: Sampling,
    /// The processes that were named; `None` for all.
    processes: Option<Vec<i32>>,
    /// `None` where the kernel is not sampled.
    modules: Option<Modules>,
    tally: Tally,
}

/// The attributes as they would be passed to the kernel at the first try.
pub fn attributes(events: Vec<Event>, sampling: &Sampling, target: &Target) -> Result<Vec<Event>> {
    configure::configure(events, sampling, target, Timing::default(), &mut Vec::new())
}

impl Sampler {
    /// Only maps and tasks are tracked until `enable`.
    pub fn open(
        events: Vec<Event>,
        sampling: &Sampling,
        target: &Target,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Sampler> {
        Sampler::open_with(events, sampling, target, None, Timing::default(), notes)
    }

    /// `workload` is the pid of a process that has yet to `exec`.
    pub(crate) fn open_with(
        events: Vec<Event>,
        sampling: &Sampling,
        target: &Target,
        workload: Option<i32>,
        timing: Timing,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Sampler> {
        let scope = target.scope(workload, !sampling.per_thread)?;
        let asked = events.len();
        let events = configure::configure(events, sampling, target, timing, notes)?;
        sys::process::allow_many_files();
        let mut opened = open_all(events, &scope, Purpose::Sampling, notes)?;
        // The chosen CPUs may lack an event's core type.
        if opened[..asked].iter().all(|open| open.counters.is_empty()) {
            return Err(Error::Usage(
                "none of the chosen CPUs has these events".into(),
            ));
        }
        opened.retain(|open| !open.counters.is_empty());
        let rings = Rings::map(&opened, sampling.ring_pages, notes)?;
        // Tracking starts before the tasks are described, so that no change falls between the two.
        for open in opened
            .iter()
            .filter(|open| open.event.attr.flags.contains(AttrFlags::MMAP) && !open.starts_itself())
        {
            open.set_enabled(true)?;
        }
        let sees_kernel = opened.iter().map(|open| &open.event.attr).any(|attr| {
            !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)
                || attr.branch_sample_type.contains(BranchSampleType::KERNEL)
        });
        let mut processes: Option<Vec<i32>> = scope
            .threads
            .map(|threads| threads.iter().map(|thread| thread.pid).collect());
        processes.iter_mut().for_each(Vec::dedup);
        Ok(Sampler {
            rings,
            events: describe_events(&opened)?,
            opened,
            sampling: sampling.clone(),
            processes,
            modules: sees_kernel.then(Modules::default),
            tally: Tally::default(),
        })
    }

    pub fn events(&self) -> &Events {
        &self.events
    }

    /// What the header of a recording would say.
    pub fn features(&self) -> Result<perfdata::Features> {
        let events: Vec<&Event> = self.opened.iter().map(|open| &open.event).collect();
        crate::recording::features::describe(&events, self.sampling.clock)
    }

    pub fn sees_kernel(&self) -> bool {
        self.modules.is_some()
    }

    /// Records for what exists already: the kernel, its modules and BPF programs, guests, threads and their maps.
    pub fn describe(&mut self, kernel: &Running, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        [
            self.describe_kernel(kernel, notes),
            self.describe_tasks(notes),
        ]
        .concat()
    }

    pub fn describe_tasks(&self, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        self.describe_processes(
            &self
                .processes
                .clone()
                .unwrap_or_else(sys::procfs::processes),
            notes,
        )
    }

    pub fn describe_kernel(&mut self, kernel: &Running, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        let tracking = self.tracking();
        let mut stream = Stream::new(&self.events[0].attr, tracking);
        if let Some(modules) = &mut self.modules {
            if synthesize::kernel(&mut stream, kernel, notes) {
                modules.describe(&mut stream);
            }
            if tracking.contains(AttrFlags::BPF_EVENT) {
                synthesize::bpf_programs(&mut stream);
            }
        }
        self.sampling
            .guests
            .iter()
            .for_each(|guest| guest.describe(&mut stream));
        if tracking.contains(AttrFlags::CGROUP) {
            synthesize::cgroups(&mut stream);
        }
        stream.records
    }

    pub fn describe_processes(&self, processes: &[i32], notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        let mut stream = Stream::new(&self.events[0].attr, self.tracking());
        if self.sampling.existing_tasks {
            synthesize::processes(&mut stream, processes, self.sampling.existing_maps, notes);
        }
        stream.records
    }

    /// The processes that were named; `None` where all are watched.
    pub fn processes(&self) -> Option<&[i32]> {
        self.processes.as_deref()
    }

    fn tracking(&self) -> AttrFlags {
        self.events.iter().map(|event| event.attr.flags).collect()
    }

    /// Starts the events that do not wait for the workload's `exec`.
    pub fn enable(&self) -> Result<()> {
        self.opened
            .iter()
            .filter(|open| !open.starts_itself())
            .try_for_each(|open| open.set_enabled(true))
    }

    pub fn disable(&self) -> Result<()> {
        self.opened
            .iter()
            .try_for_each(|open| open.set_enabled(false))
    }

    /// Sleeps until a ring is half full, a signal comes, or `most` has passed.
    pub fn wait(&mut self, most: Duration) {
        self.wait_with(|fds| crate::supervisor::wait_for(fds, most));
    }

    pub(crate) fn wait_with(&mut self, poll: impl FnOnce(&[BorrowedFd]) -> Vec<PollFlags>) {
        let states = poll(&self.rings.fds(&self.opened));
        self.rings.note_hangups(&states);
    }

    /// Whether every watched task, and every child that inherited the events, has ended.
    pub fn all_tasks_ended(&self) -> bool {
        self.rings.all_tasks_ended()
    }

    /// One round: what every ring holds, and the modules that came or went. The caller marks the round's end.
    pub fn drain(&mut self, consumer: &mut impl Consumer) -> io::Result<()> {
        let Sampler {
            rings,
            events,
            tally,
            ..
        } = self;
        let before = tally.newest;
        rings.drain(|run| {
            tally.add(run, events, |record| consumer.side_band(record));
            consumer.records(run)
        })?;
        let mut stream = Stream::new(&self.events[0].attr, self.tracking());
        if let Some(modules) = &mut self.modules {
            modules.describe_changes(&mut stream, before, self.tally.newest);
        }
        pass_on(&stream.records, consumer)
    }

    /// The last round, after `disable`. The kernel reports a loss with its next record, which now never comes.
    pub fn drain_last(&mut self, consumer: &mut impl Consumer) -> io::Result<()> {
        self.drain(consumer)?;
        let counters = self
            .opened
            .iter()
            .filter(|open| open.event.attr.read_format.contains(ReadFormat::LOST));
        let mut lost = 0;
        for open in counters {
            let format = open.event.attr.read_format;
            if format.contains(ReadFormat::GROUP) && open.event.grouping == Grouping::Member {
                continue;
            }
            for counter in &open.counters {
                lost += lost_records(&counter.fd.read(3 + 3 * self.opened.len())?, format);
            }
        }
        let mut stream = Stream::new(&self.events[0].attr, AttrFlags::empty());
        if let (Some(count @ 1..), Some(&id)) = (
            lost.checked_sub(self.tally.lost),
            self.events[0].ids.first(),
        ) {
            // At high rates a kernel may count samples as lost though the ring had room for them.
            let (body, total) = match self.rings.were_full {
                true => (Body::Lost { id, count }, &mut self.tally.lost),
                false => (Body::LostSamples { count }, &mut self.tally.dropped),
            };
            *total += count;
            stream.push_with(
                &body,
                SampleId {
                    time: self.tally.newest,
                    id,
                    ..SampleId::default()
                },
            );
        }
        pass_on(&stream.records, consumer)
    }

    /// Whether shorter rounds would date modules better just now.
    pub fn modules_are_changing(&self) -> bool {
        self.modules.as_ref().is_some_and(Modules::are_changing)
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

/// Hands over records that ferf made, in the way of the kernel's.
fn pass_on(records: &[u8], consumer: &mut impl Consumer) -> io::Result<()> {
    perfdata::Records::new(records, base::Endian::NATIVE)
        .for_each(|(_, record)| consumer.side_band(&record));
    if records.is_empty() {
        Ok(())
    } else {
        consumer.records(records)
    }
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

fn describe_events(opened: &[OpenEvent]) -> Result<Events> {
    let describe = |(index, open): (usize, &OpenEvent)| {
        let ids = open
            .counters
            .iter()
            .map(|counter| counter.fd.id())
            .collect::<io::Result<_>>();
        let members = opened[index + 1..]
            .iter()
            .take_while(|next| next.event.grouping == Grouping::Member)
            .count();
        Ok(perfdata::Event {
            attr: open.event.attr.clone(),
            ids: ids.context(|| format!("cannot read the id of {}", open.event.name))?,
            name: open.event.name.as_str().into(),
            group: match &open.event.grouping {
                Grouping::Leader(name) if members > 0 => Some((name.as_str().into(), 1 + members)),
                _ => None,
            },
        })
    };
    opened
        .iter()
        .enumerate()
        .map(describe)
        .collect::<Result<_>>()
        .map(Events::new)
}
