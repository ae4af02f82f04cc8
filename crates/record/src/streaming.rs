//! Measuring a plan without a file: each round of records is handed over as it ends.

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use base::Diagnostic;
use perfdata::{AttrFlags, Body, SampleId};
use symbols::kernel::Running;

use crate::event::Event;
use crate::sampling::{
    PollFlags, RecordSink, Sampler, Sampling, StartUnwinder, Timing, mark_end_of_round,
};
use crate::supervisor::Supervisor;
use crate::synthesize::Stream;
use crate::{Ending, Notice, Plan, Result};

/// Long enough for the kernel to have reported a loss that began before the last heartbeat.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// Open events, and a workload that waits. Its user calls `describe`, `enable` and `run`.
///
/// Besides the kernel's records, the rounds have a heartbeat: a count of no lost samples. It tells
/// an analysis that time passes while nothing happens.
pub struct Streaming<'a> {
    supervisor: Supervisor<'a>,
    sampler: Sampler,
    /// The start of the first round.
    existing: Vec<u8>,
}

impl<'a> Streaming<'a> {
    pub fn open(
        events: Vec<Event>,
        sampling: &Sampling,
        plan: &'a mut Plan,
        start_unwinder: &StartUnwinder,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Streaming<'a>> {
        let timing = Timing {
            delayed: !plan.delay.starts_enabled(),
            pausable: plan.control.is_some(),
        };
        let supervisor = Supervisor::new(plan, false, &[])?;
        let target = &supervisor.plan().target;
        let workload = supervisor.workload_pid();
        let sampler = Sampler::open_with(
            events,
            sampling,
            target,
            workload,
            timing,
            start_unwinder,
            notes,
        )?;
        Ok(Streaming {
            supervisor,
            sampler,
            existing: Vec::new(),
        })
    }

    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    /// Describes the tasks that exist already, and the kernel if its names will be needed.
    pub fn describe(&mut self, kernel: Option<&Running>, notes: &mut Vec<Diagnostic>) {
        if let Some(kernel) = kernel {
            self.existing = self.sampler.describe_kernel(kernel, notes);
        }
        // A workload reports itself when it calls `exec`.
        if !self.supervisor.plan().target.is_workload() {
            self.existing.extend(self.sampler.describe_tasks(notes));
        }
    }

    /// Starts the events, unless the plan delays them.
    pub fn enable(&self) -> Result<()> {
        if self.supervisor.plan().delay.starts_enabled() {
            self.sampler.enable()?;
        }
        Ok(())
    }

    /// Runs the workload, and hands over rounds until the measurement ends or `deliver` says stop.
    pub fn run(
        mut self,
        deliver: &mut dyn FnMut(Vec<u8>) -> ControlFlow<()>,
        tell: &mut dyn FnMut(Notice),
    ) -> Result<Ending> {
        self.supervisor.release(tell)?;
        let mut sink = RoundSink {
            supervisor: &mut self.supervisor,
            deliver,
            tell,
            round: self.existing,
            last_heartbeat: Instant::now(),
            heartbeat_time: 0,
        };
        let mut result = self.sampler.run(&mut sink);
        if result.is_ok() {
            result = self.sampler.finish(&mut sink);
            _ = (sink.deliver)(sink.round);
        }
        let ending = self.supervisor.finish();
        result.map(|()| ending)
    }
}

struct RoundSink<'a, 'plan> {
    supervisor: &'a mut Supervisor<'plan>,
    deliver: &'a mut dyn FnMut(Vec<u8>) -> ControlFlow<()>,
    tell: &'a mut dyn FnMut(Notice),
    round: Vec<u8>,
    last_heartbeat: Instant,
    /// On the events' clock.
    heartbeat_time: u64,
}

impl RoundSink<'_, '_> {
    fn add_heartbeat(&mut self, sampler: &Sampler) {
        // A reader passes on a record only when a later time has been seen.
        self.heartbeat_time = self.heartbeat_time.max(sampler.tally().newest_delivered) + 1;
        self.last_heartbeat = Instant::now();

        let first = &sampler.events()[0];
        let sample_id = SampleId {
            time: self.heartbeat_time,
            id: first.ids[0],
            ..SampleId::default()
        };
        let mut stream = Stream::new(&first.attr, AttrFlags::empty());
        stream.push_with(&Body::LostSamples { count: 0 }, sample_id);
        self.round.extend(stream.records);
    }
}

impl RecordSink for RoundSink<'_, '_> {
    fn wait(&mut self, rings: &[BorrowedFd], most: Duration) -> Vec<PollFlags> {
        self.supervisor.wait(rings, most)
    }

    fn begin_round(&mut self, sampler: &Sampler) -> Result<ControlFlow<()>> {
        let goes_on = self.supervisor.attend(sampler.opened(), self.tell)?;
        let has_ended = sampler.all_tasks_ended() && self.supervisor.ends_with_tasks();
        if goes_on && !has_ended {
            Ok(ControlFlow::Continue(()))
        } else {
            Ok(ControlFlow::Break(()))
        }
    }

    fn records(&mut self, run: &[u8]) -> Result<()> {
        self.round.extend_from_slice(run);
        Ok(())
    }

    fn end_round(&mut self, sampler: &mut Sampler) -> Result<ControlFlow<()>> {
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.add_heartbeat(sampler);
        }
        mark_end_of_round(&mut self.round);
        Ok((self.deliver)(std::mem::take(&mut self.round)))
    }
}
