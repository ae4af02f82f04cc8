//! The draining loop's side of a recording: it stores the rounds, and knows when a file is due.

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use base::{Diagnostic, Endian};
use perfdata::{Events, Record, RecordKind, Records, TracePiece};

use super::early_check::EarlyCheck;
use super::options::Options;
use super::rotation::Rotator;
use super::segment::Store;
use super::utc::UtcClock;
use crate::sampling::{PollFlags, RecordSink, Sampler};
use crate::supervisor::Supervisor;
use crate::{Ending, Notice, Result};

/// What the loop attends to besides its store, from the first file to the last.
pub(super) struct Surroundings<'a, 'plan, 'scope, 'env> {
    pub supervisor: &'a mut Supervisor<'plan>,
    pub rotator: Rotator<'scope, 'env>,
    pub early_check: EarlyCheck<'scope, 'env>,
    pub clock: UtcClock,
    pub options: &'a Options,
    pub tell: &'a mut dyn FnMut(Notice),
}

impl Surroundings<'_, '_, '_, '_> {
    /// A runtime may write its names as it ends, so they are read after this.
    pub fn finish_workload(&mut self) -> Ending {
        if let Some(warning) = self.early_check.finish() {
            (self.tell)(Notice::Diagnostic(warning));
        }
        self.supervisor.finish()
    }
}

/// Why the loop was left, though the recording goes on.
#[derive(Clone, Copy)]
pub(super) struct Pause {
    /// If not, the store wants to be renewed.
    pub wants_file: bool,
    /// The `snapshot` commands that wait for that file.
    pub requests: usize,
}

/// Writes the rounds into one store, until the recording ends or pauses.
pub(super) struct FileSink<'s, 'a, 'plan, 'scope, 'env> {
    store: &'s mut dyn Store,
    around: &'s mut Surroundings<'a, 'plan, 'scope, 'env>,
    events: Events,
    /// The indices of the events whose samples ask for the next file.
    triggers: Vec<usize>,
    /// A signal or an event has asked for it.
    is_wanted: bool,
    pause: Option<Pause>,
}

impl<'s, 'a, 'plan, 'scope, 'env> FileSink<'s, 'a, 'plan, 'scope, 'env> {
    pub fn new(
        store: &'s mut dyn Store,
        around: &'s mut Surroundings<'a, 'plan, 'scope, 'env>,
        events: &Events,
    ) -> Self {
        let mut triggers = Vec::new();
        for (index, event) in events.iter().enumerate() {
            let mut names = around.options.trigger_events.iter();
            if names.any(|name| is_called(&event.name, name)) {
                triggers.push(index);
            }
        }
        FileSink {
            store,
            around,
            events: events.clone(),
            triggers,
            is_wanted: false,
            pause: None,
        }
    }

    /// Call it after the run, whose last records may still hold a trigger.
    pub fn into_pause(self) -> Option<Pause> {
        let mut pause = self.pause?;
        pause.wants_file |= self.is_wanted;
        Some(pause)
    }

    fn has_trigger(&self, run: &[u8]) -> bool {
        Records::new(run, Endian::NATIVE).any(|(_, record)| {
            let event = self.events.index_of(&record);
            record.kind == RecordKind::SAMPLE && event.is_some_and(|it| self.triggers.contains(&it))
        })
    }

    fn note_signal(&mut self) {
        let around = &mut *self.around;
        let was_signalled = std::mem::take(&mut around.supervisor.wants_new_file);
        if !was_signalled || !around.rotator.obeys_signal() {
            return;
        }
        if around.supervisor.takes_snapshots {
            self.is_wanted = true;
        } else {
            let warning = Diagnostic::warning("a pipe or a device gets one dump, at the end");
            (around.tell)(Notice::Diagnostic(
                warning.with_remedy("name a file with -o"),
            ));
        }
    }

    /// With `-S`, if a signal or a command asks for one. Returns how many commands want no more
    /// than that; where files are switched, they also wait for theirs.
    fn take_trace_snapshot(&mut self, sampler: &mut Sampler) -> Result<usize> {
        let supervisor = &self.around.supervisor;
        let is_asked_for = supervisor.wants_new_file || supervisor.new_snapshots > 0;
        if !is_asked_for || sampler.snapshots().is_none() {
            return Ok(0);
        }
        sampler.take_snapshot(self)?;
        if self.around.options.may_switch() {
            return Ok(0);
        }
        Ok(std::mem::take(&mut self.around.supervisor.new_snapshots))
    }

    fn wants_file(&mut self) -> bool {
        self.note_signal();
        let around = &self.around;
        // A file has one offset from UTC.
        let is_out_of_date = around.options.retention.is_some() && around.clock.has_jumped();
        let is_due = self.is_wanted
            || around.supervisor.new_snapshots > 0
            || is_out_of_date
            || around.rotator.is_due(self.store.size());
        is_due && !around.rotator.is_busy()
    }
}

/// An event that had to be narrowed to user code has gained a modifier.
fn is_called(event: &[u8], name: &str) -> bool {
    let rest = event.strip_prefix(name.as_bytes());
    rest.is_some_and(|rest| matches!(rest, b"" | b":u" | b"u"))
}

impl RecordSink for FileSink<'_, '_, '_, '_, '_> {
    fn wait(&mut self, rings: &[BorrowedFd], most: Duration) -> Vec<PollFlags> {
        let most = most.min(self.around.rotator.time_left());
        self.around.supervisor.wait(rings, most)
    }

    fn begin_round(&mut self, sampler: &Sampler) -> Result<ControlFlow<()>> {
        let around = &mut *self.around;
        if !around.supervisor.attend(sampler.opened(), around.tell)? {
            return Ok(ControlFlow::Break(()));
        }
        if sampler.all_tasks_ended() && around.supervisor.ends_with_tasks() {
            return Ok(ControlFlow::Break(()));
        }
        around.rotator.begin_round();
        Ok(ControlFlow::Continue(()))
    }

    fn side_band(&mut self, record: &Record) {
        self.store.see(record);
    }

    fn records(&mut self, run: &[u8]) -> Result<()> {
        self.around.early_check.add(run);
        if !self.triggers.is_empty() && !self.is_wanted {
            self.is_wanted = self.has_trigger(run);
        }
        let written = self.store.write(run);
        written.map_err(|cause| self.around.options.stopped(cause))
    }

    fn trace(&mut self, piece: &TracePiece) -> Result<()> {
        let written = self.store.write_trace(piece);
        written.map_err(|cause| self.around.options.stopped(cause))
    }

    fn end_round(&mut self, sampler: &mut Sampler) -> Result<ControlFlow<()>> {
        let served = self.take_trace_snapshot(sampler)?;
        let around = &mut *self.around;
        let tally = sampler.tally();
        around.clock.end_round(tally.newest);
        self.store
            .end_round(tally)
            .and_then(|()| around.rotator.announce_complete(around.tell))
            .map_err(|cause| around.options.stopped(cause))?;
        let answerable = std::mem::take(&mut around.rotator.answerable);
        around.supervisor.answer_snapshots(answerable + served);

        if let Some(warning) = around.early_check.poll(tally.samples) {
            (around.tell)(Notice::Diagnostic(warning));
        }

        if let Some(limit) = around.options.max_size
            && around.rotator.earlier_size() + self.store.size() >= limit
        {
            let line = format!("size limit reached ({} KB), stopping session", limit / 1024);
            (around.tell)(Notice::Progress(line));
            return Ok(ControlFlow::Break(()));
        }

        let wants_file = self.wants_file();
        let may_renew = self.store.wants_renewal() && !self.is_wanted;
        if !wants_file && !may_renew {
            return Ok(ControlFlow::Continue(()));
        }
        let mut requests = 0;
        if wants_file {
            requests = std::mem::take(&mut self.around.supervisor.new_snapshots);
        }
        self.pause = Some(Pause {
            wants_file,
            requests,
        });
        Ok(ControlFlow::Break(()))
    }
}
