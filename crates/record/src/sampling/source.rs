//! Where a [`super::Sampler`] gets its records: from the kernel, or from ferf's own sampler.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use base::Diagnostic;
use perfdata::AttrFlags;
use rustix::event::PollFlags;

use super::options::Sampling;
use super::ptrace::PtraceSampler;
use super::rings::Rings;
use super::tally::Tally;
use crate::event::Event;
use crate::open::{OpenEvent, Purpose, open_all};
use crate::target::Scope;
use crate::{Error, Result, Target};

pub(super) enum Source {
    Rings(Rings),
    Ptrace(Box<PtraceSampler>),
}

impl Source {
    /// The first `asked` events are the user's, and any other only tracks maps and tasks.
    pub fn open_perf_events(
        events: Vec<Event>,
        asked: usize,
        sampling: &Sampling,
        scope: &Scope,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<(Source, Vec<OpenEvent>)> {
        let mut opened = open_all(events, scope, Purpose::Sampling, notes)?;
        // The chosen CPUs may lack an event's core type.
        if opened[..asked].iter().all(|open| open.counters.is_empty()) {
            return Err(Error::Usage(
                "none of the chosen CPUs has these events".into(),
            ));
        }
        opened.retain(|open| !open.counters.is_empty());
        let pages = sampling
            .ring_pages
            .or(super::trace::ordinary_ring_pages(&opened));
        let rings = Rings::map(&opened, pages, notes)?;

        // Tracking starts before the tasks are described, so no change falls between the two.
        for open in &opened {
            if open.event.attr.flags.contains(AttrFlags::MMAP) && !open.starts_itself() {
                open.set_enabled(true)?;
            }
        }

        Ok((Source::Rings(rings), opened))
    }

    /// `workload` is this process's child.
    pub fn open_ptrace(
        event: Event,
        target: &Target,
        scope: &Scope,
        workload: Option<i32>,
    ) -> Result<(Source, Vec<OpenEvent>)> {
        let starts_itself = event.attr.flags.contains(AttrFlags::ENABLE_ON_EXEC);
        let switch = Arc::new(AtomicBool::new(starts_itself));
        let sampler = PtraceSampler::new(&event.attr, target, scope, workload, switch.clone())?;
        let opened = OpenEvent {
            event,
            places: Vec::new(),
            counters: Vec::new(),
            switch: Some(switch),
        };
        Ok((Source::Ptrace(Box::new(sampler)), vec![opened]))
    }

    /// Called before the first round, once the workload runs.
    pub fn start(&mut self) -> Result<()> {
        match self {
            Source::Rings(_) => Ok(()),
            Source::Ptrace(sampler) => sampler.start(),
        }
    }

    /// Called before the last round.
    pub fn stop(&mut self, tally: &mut Tally) {
        if let Source::Ptrace(sampler) = self {
            sampler.stop(tally);
        }
    }

    /// Returns the most bytes that one buffer held.
    pub fn drain(&mut self, sink: impl FnMut(&[u8]) -> Result<()>) -> Result<usize> {
        match self {
            Source::Rings(rings) => rings.drain(sink),
            Source::Ptrace(sampler) => sampler.drain(sink),
        }
    }

    /// How many bytes one buffer holds.
    pub fn size(&self) -> usize {
        match self {
            Source::Rings(rings) => rings.size(),
            Source::Ptrace(_) => PtraceSampler::CAPACITY,
        }
    }

    pub fn was_full(&self) -> bool {
        matches!(self, Source::Rings(rings) if rings.were_full)
    }

    /// As of the last `drain`.
    pub fn may_have_lost_switches(&self) -> bool {
        matches!(self, Source::Rings(rings) if rings.may_have_lost_switches)
    }

    /// What becomes readable when a round is due early.
    pub fn fds<'a>(&self, events: &'a [OpenEvent]) -> Vec<BorrowedFd<'a>> {
        match self {
            Source::Rings(rings) => rings.fds(events),
            Source::Ptrace(_) => Vec::new(),
        }
    }

    /// Takes what `poll` said of `fds`.
    pub fn note_hangups(&mut self, states: &[PollFlags]) {
        if let Source::Rings(rings) = self {
            rings.note_hangups(states);
        }
    }

    pub fn all_tasks_ended(&self) -> bool {
        match self {
            Source::Rings(rings) => rings.all_tasks_ended(),
            Source::Ptrace(sampler) => sampler.all_tasks_ended(),
        }
    }
}
