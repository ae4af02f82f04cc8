//! The loop that drains the rings into a sink, through the unwinder if there is one.

use std::time::Duration;

use base::Endian;
use perfdata::{RecordKind, Records};

use super::Sampler;
use super::options::Snapshot;
use super::sink::{PollFlags, RecordSink};
use super::tally::Tally;
use super::trace::{Delivery, Tracer};
use super::unwinding::Unwinding;
use super::wall::{Pace, Pulse};
use crate::Result;
use crate::synthesize::{Modules, Stream};

/// The rings are drained at least this often, which bounds what the death of ferf can cost.
const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// Rounds start this short, and grow, so that the files of a short-lived process are still there
/// to be captured.
pub(super) const SHORTEST_ROUND: Duration = Duration::from_millis(5);

impl Sampler {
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
